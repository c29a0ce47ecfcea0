"""What a benchmark is made of: an input, warpfold's call, and each peer's way to the same result."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

POOL = 262_147  # random values are slow to draw, so they repeat; a prime period lines up with no axis


@dataclass(frozen=True)
class Input:
    """An array of noise. The layout is "dense", "cropped" (out of longer rows), "stepped" or "transposed"."""

    dtype: str
    shape: tuple[int, ...]
    layout: str = "dense"

    @property
    def itemsize(self):
        return np.dtype(self.dtype).itemsize

    def create(self, device):
        *lead, width = self.shape
        match self.layout:
            case "dense":
                return self._noise(self.shape, device)
            case "cropped":
                return self._noise((*lead, width + 3), device)[..., 1:-2]
            case "stepped":
                return self._noise((*lead, 2 * width), device)[..., ::2]
            case "transposed":
                return self._noise((*lead[:-1], width, lead[-1]), device).transpose(-1, -2)
        raise ValueError(f"unknown layout {self.layout!r}")

    def _noise(self, shape, device):
        count, kind, rng = math.prod(shape), np.dtype(self.dtype).kind, np.random.default_rng(0)
        pool = rng.random(min(count, POOL))
        if kind == "c":
            pool = pool + 1j * pool[::-1]
        elif kind in "iu":
            pool = pool * np.iinfo(self.dtype).max
        pool = pool.astype(self.dtype)
        if device == "cpu":  # NumPy's memory has huge pages, which then serve every contender alike
            return torch.from_numpy(np.resize(pool, shape))
        return torch.from_numpy(pool).to(device).repeat(-(-count // len(pool)))[:count].view(shape)


@dataclass(frozen=True)
class Peer:
    """`function(lib, x, *constants)`, where `lib` is the `Library` of this name."""

    library: str
    function: Callable
    constants: tuple[np.ndarray, ...] | None = None  # where it needs the workload's in another form


@dataclass(frozen=True)
class Workload:
    """The call `function(x, *constants, **options)` and its peers, of which the first is the reference."""

    input: Input
    function: Callable
    options: dict
    peers: dict[str, Peer]
    constants: tuple[np.ndarray, ...] = ()
    tolerance: float = 0  # as a share of the largest value
    outliers: float = 0  # the share of cells that may miss the tolerance
    model_bytes: int = 0  # moved by a `function` that is part of a PyTorch model, and so takes only tensors and no out=


class Case:
    """A workload not yet built: `factory(Input(dtype, shape, layout), **options)`.

    On a GPU the first axis is `gpu` times as long, so that the call outlasts its launch and outgrows the cache.
    """

    def __init__(self, factory, dtype, shape, *, layout="dense", gpu=1, **options):
        self.factory, self.input, self.gpu, self.options = factory, Input(dtype, tuple(shape), layout), gpu, options

    def build(self, device):
        return self.factory(self._input_on(device), **self.options)

    def describe(self, device):
        x = self._input_on(device)
        options = self.options if x.layout == "dense" else {"layout": x.layout, **self.options}
        keywords = "".join(f", {name}={_spelled(value)}" for name, value in options.items())
        return f"Case({_spelled(self.factory)}, {x.dtype!r}, {x.shape}{keywords})"

    def _input_on(self, device):
        first, *rest = self.input.shape
        return replace(self.input, shape=(first * self.gpu, *rest)) if device == "cuda" else self.input


def _spelled(value):
    return f"{value.__module__.rpartition('.')[2]}.{value.__name__}" if callable(value) else repr(value)


def everywhere(function):
    """The peers of a function that is written in the vocabulary that all libraries share."""
    return {name: Peer(name, function) for name in ("PyTorch", "NumPy", "CuPy", "torch.compile", "jax.jit")}
