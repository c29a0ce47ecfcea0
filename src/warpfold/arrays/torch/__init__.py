"""PyTorch. A call launches at once unless autograd, `torch.func` or a tracer has to see it."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from warpfold.arrays.library import Array, Library, Plan
from warpfold.arrays.torch import operator
from warpfold.arrays.torch.gradients import Rule, is_recorded, needs_gradient
from warpfold.arrays.torch.memory import Tensors, dispatches_itself, torch_dtype
from warpfold.arrays.torch.running import is_traced
from warpfold.errors import blame
from warpfold.program import build
from warpfold.program.recipe import Recipe
from warpfold.program.steps import Input


class Torch(Tensors):
    precedence = 1

    def for_class(self, kind: type) -> Library:
        return _STAND_INS if dispatches_itself(kind) else self

    def intercept(self, recipe: Recipe, arrays: Sequence[Array], out: Array | None) -> Plan | None:
        tensors = [x for x in (*arrays, out) if isinstance(x, Tensor)]
        if not is_recorded(tensors) and not is_traced(tensors):
            return None
        if not isinstance(arrays[0], Tensor) or not isinstance(out, Tensor | None):
            raise TypeError("a tensor needs a gradient or is being traced, so the first array and out must be tensors")
        if out is not None and recipe.is_tuple:
            raise TypeError("out= cannot be used when the result is a tuple")
        has_others = not all(isinstance(x, Tensor) for x in arrays)
        rule = Rule(_in_native_order(recipe) if has_others else recipe, checks_matrices=True)

        def run(arrays: Sequence[Array], out: Array | None) -> Any:
            results = rule.apply(list(map(_as_tensor, arrays)) if has_others else arrays)
            return results if recipe.is_tuple else results[0]

        def run_into(arrays: Sequence[Array], out: Any) -> Any:
            with blame(recipe.name):
                if any(needs_gradient(x) for x in (*arrays, out) if isinstance(x, Tensor)):
                    raise ValueError("out= cannot be used when a tensor needs a gradient; leave it out, or detach")
            return _copied(recipe.name, run(arrays, None), out)

        return run if out is None else run_into


class _StandIns(Torch):
    """Fake tensors and their like, whose sizes may be symbols. No call on one is remembered."""

    def signature(self, x: Array) -> Hashable:
        raise KeyError


def _as_tensor(x: Array) -> Tensor:
    """Another library's array is copied, since no version counter would tell of a change before the backward pass."""
    if isinstance(x, Tensor):
        return x
    if not isinstance(x, np.ndarray):
        return torch.utils.dlpack.from_dlpack(x).clone()
    copy = np.array(x, x.dtype.newbyteorder("="), order="C")
    if copy.dtype.isbuiltin == 2:  # of ml_dtypes, which PyTorch does not know
        return torch.from_numpy(copy.view(f"u{copy.itemsize}")).view(torch_dtype(copy.dtype))
    return torch.from_numpy(copy)


def _in_native_order(recipe: Recipe) -> Recipe:
    """The recipe for what `_as_tensor` makes of its inputs."""
    inputs = tuple([Input(x.shape, x.dtype.newbyteorder("="), ()) for x in recipe.inputs])
    outputs = recipe.applied([build.cast(new, old.dtype) for new, old in zip(inputs, recipe.inputs)])
    return recipe._replace(inputs=inputs, outputs=tuple(outputs))


def _copied(name: str, result: Tensor, out: Tensor) -> Tensor:
    if out.dtype != result.dtype:
        raise TypeError(f"{name}: out must have dtype {result.dtype}, not {out.dtype}")
    if out.shape != result.shape or out.device != result.device:
        raise ValueError(
            f"{name}: out must have shape {tuple(result.shape)} on {result.device}, "
            f"not {tuple(out.shape)} on {out.device}"
        )
    return out.copy_(result)


LIBRARY, _STAND_INS = Torch(), _StandIns()
operator.register()
