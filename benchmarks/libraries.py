"""The array libraries behind one vocabulary, so that a workload is written once for all of them.

Each word is that library's cheapest ordinary spelling, a view if it has one. `bind` makes the result dense at the end.
"""

import importlib
from functools import cache, partial

import cv2
import torch
import torch.nn.functional as F

import warpfold as wf


class Library:
    """The vocabulary in NumPy's spelling; subclasses say where they differ."""

    module = "numpy"
    devices = ("cpu",)
    eager = True
    wait = None  # how to wait for a result, if its work is not on PyTorch's stream

    def __init__(self):
        self.xp = importlib.import_module(self.module)

    def adopt(self, tensor):
        """This library's array over the tensor's memory."""
        return self.xp.from_dlpack(tensor)

    def bind(self, function, tensors):
        """A call without arguments that returns `function`'s result as a C-contiguous array."""
        return partial(self.compile(lambda *arrays: self.dense(function(self, *arrays))), *map(self.adopt, tensors))

    def compile(self, function):
        return function

    def dense(self, x):
        return self.xp.ascontiguousarray(x)

    def cast(self, x, dtype):
        return x.astype(dtype, order="C", copy=False)

    def conj(self, x):
        return self.xp.conjugate(x, out=self.xp.empty(x.shape, x.dtype))

    def permute(self, x, axes):
        return x.transpose(axes)

    def roll(self, x, shift, axis):
        return self.xp.roll(x, shift, axis)

    def flip(self, x, axis):
        return self.xp.flip(x, axis)

    def pad(self, x, widths, border="constant"):
        return self.xp.pad(x, widths, border)

    def zeros(self, shape, like):
        return self.xp.zeros(shape, like.dtype)

    def slide(self, x, axis, size, stride, dilation=1):
        """Replaces an axis with a window's positions along it, and appends an axis of its taps."""
        shape, strides = [*x.shape, size], [*x.strides, x.strides[axis] * dilation]
        shape[axis] = (shape[axis] - (size - 1) * dilation - 1) // stride + 1
        strides[axis] *= stride
        return self.xp.lib.stride_tricks.as_strided(x, tuple(shape), tuple(strides))


class NumPy(Library):
    def adopt(self, tensor):
        return tensor.numpy()


class CuPy(Library):
    module = "cupy"
    devices = ("cuda",)


class PyTorch(Library):
    module = "torch"
    devices = ("cpu", "cuda")

    def adopt(self, tensor):
        return tensor

    def dense(self, x):
        return x.contiguous()

    def cast(self, x, dtype):
        return x.to(getattr(torch, dtype), memory_format=torch.contiguous_format)

    def conj(self, x):
        return x.conj()

    def permute(self, x, axes):
        return x.permute(axes)

    def pad(self, x, widths, border="constant"):
        flat = [width for pair in reversed(widths) for width in pair]
        while flat[-2:] == [0, 0]:  # all modes but "constant" refuse to hear of the leading axes
            flat = flat[:-2]
        return F.pad(x, flat, {"edge": "replicate", "wrap": "circular"}.get(border, border))

    def zeros(self, shape, like):
        return like.new_zeros(shape)

    def slide(self, x, axis, size, stride, dilation=1):
        x = x.unfold(axis, (size - 1) * dilation + 1, stride)
        return x[..., ::dilation] if dilation > 1 else x


class TorchCompile(PyTorch):
    eager = False

    def compile(self, function):
        torch.compiler.reset()  # workloads share code objects, and after eight variants of one it would run eagerly
        # Tuning is never read from disk: `precompile` would have stored what looked best on a crowded GPU.
        return torch.compile(function, dynamic=False, options={"autotune_local_cache": False})


class Jax(Library):
    module = "jax.numpy"
    devices = ("cpu", "cuda")
    eager = False

    def __init__(self):
        super().__init__()
        self.jax = importlib.import_module("jax")

    def wait(self, result):
        result.block_until_ready()

    def adopt(self, tensor):
        return super().adopt(tensor.clone(memory_format=torch.contiguous_format))  # JAX has no strides

    def bind(self, function, tensors):
        # Only where it is needed, because it also widens index arithmetic.
        self.jax.config.update("jax_enable_x64", tensors[0].dtype in (torch.float64, torch.complex128, torch.int64))
        return super().bind(function, tensors)

    def compile(self, function):
        return self.jax.jit(function)

    def dense(self, x):
        return x

    def cast(self, x, dtype):
        return x.astype(dtype)

    def conj(self, x):
        return x.conj()

    def slide(self, x, axis, size, stride, dilation=1):
        starts = self.xp.arange(0, x.shape[axis] - (size - 1) * dilation, stride)
        windows = self.xp.take(x, starts[:, None] + dilation * self.xp.arange(size), axis, mode="clip")
        return self.xp.moveaxis(windows, axis + 1, -1)


class Fused(Library):
    """The vocabulary inside `wf.fuse`."""

    module = "warpfold"

    def dense(self, x):
        return x

    def cast(self, x, dtype):
        return x.astype(dtype)

    def permute(self, x, axes):
        return wf.permute(x, axes)

    def pad(self, x, widths, border="constant"):
        return wf.pad(x, widths, border=border)


LIBRARIES = {"NumPy": NumPy, "CuPy": CuPy, "PyTorch": PyTorch, "torch.compile": TorchCompile, "jax.jit": Jax}


@cache
def library(name):
    """Imports a library on first use, so that a run pays only for the peers that it times."""
    return LIBRARIES[name]()


def match_threads():
    """Gives the peers as many threads as warpfold has."""
    torch.set_num_threads(wf.get_num_threads())
    cv2.setNumThreads(wf.get_num_threads())
