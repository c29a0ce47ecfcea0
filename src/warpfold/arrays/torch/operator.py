"""`torch.ops.warpfold.run`, the one operator that traced graphs hold. Its recipe is text."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _dispatch_isTensorSubclassLike, _has_torch_function, _is_tracing
from torch._C._autograd import _profiler_enabled

from warpfold.arrays.library import Plan
from warpfold.arrays.torch.gradients import Rule, is_recorded
from warpfold.arrays.torch.memory import is_before_dispatch, signature, torch_dtype
from warpfold.arrays.torch.running import is_traced
from warpfold.program import text
from warpfold.program.recipe import in_order
from warpfold.program.warp import Matrices

_LIBRARY: Any = torch.library.Library("warpfold", "DEF")  # type: ignore[no-untyped-call]
# A CUDA graph would replay the values that a host tensor beside GPU ones had when it was captured.
_OVERLOADS = {"run": (), "run.with_host_inputs": (torch.Tag.cudagraph_unsafe,)}
_MAX_RULES = 1024
_direct_plans: dict[Hashable, Plan] = {}


@lru_cache(maxsize=_MAX_RULES)
def _rule(recipe: str, *sizes: int) -> Rule:
    loaded = text.loads(recipe, sizes)
    # Traced matrices go unchecked, but nothing may silently drop the last row of a square one.
    stacks = [step for step in in_order(loaded.outputs) if type(step) is Matrices]
    return Rule(loaded, checks_matrices=any(step.shape != step.operands[0].shape for step in stacks))


def _launch(tensors: list[Tensor], recipe: str, sizes: list[int]) -> list[Tensor]:
    return list(_rule(recipe, *sizes).launch(tensors))


def _differentiable(tensors: list[Tensor], recipe: str, sizes: list[Any]) -> list[Tensor]:
    load = _rule if all(type(size) is int for size in sizes) else _rule.__wrapped__  # a symbol is no key
    return list(load(recipe, *sizes).apply(tensors))


def _allocate(tensors: list[Tensor], recipe: str, sizes: list[int]) -> list[Tensor]:
    loaded, first = text.loads(recipe, sizes), tensors[0]
    for x in tensors:
        if x.device.type != "cpu" and x.device != first.device:
            raise ValueError(
                f"{loaded.name}: the first array is on {first.device} but another is on {x.device}; move it"
            )
    return [first.new_empty(step.shape, dtype=torch_dtype(step.dtype)) for step in loaded.outputs]


def _is_watched(tensors: Sequence[Tensor]) -> bool:
    """Whether something listens that a tensor's signature would not show."""
    if type(tensors) is not list or _has_torch_function(tensors) or any(map(_dispatch_isTensorSubclassLike, tensors)):
        return True
    return _profiler_enabled() or _is_tracing() or is_before_dispatch()


def _directly(dispatch: Callable[..., Any], tensors: Sequence[Tensor], recipe: str, sizes: Sequence[int]) -> Any:
    """Skip the dispatcher if nothing is listening there. After a kernel has emptied the caches, it takes 0.1 ms."""
    if _are_functorch_transforms_active():  # which cannot follow an autograd.Function inside an operator
        return _differentiable(list(tensors), recipe, list(sizes))
    if _is_watched(tensors):
        return dispatch(tensors, recipe, sizes)
    try:
        plan = _direct_plans.get(key := (recipe, *sizes, *map(signature, tensors)))
    except (KeyError, TypeError):  # a tensor without memory, or a symbolic size
        return dispatch(tensors, recipe, sizes)
    if plan is None:
        if is_recorded(tensors) or is_traced(tensors) or any(type(size) is not int for size in sizes):
            return dispatch(tensors, recipe, sizes)
        if len(_direct_plans) >= _MAX_RULES:
            _direct_plans.clear()
        plan = _direct_plans[key] = _rule(recipe, *sizes).plan(tensors)
    return list(plan(tensors, None))


def register() -> None:
    for name, tags in _OVERLOADS.items():
        schema = f"{name}(Tensor[] tensors, str recipe, SymInt[] sizes) -> Tensor[]"
        _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
        _LIBRARY.impl(name, _launch, "CompositeExplicitAutograd")
        _LIBRARY.impl(name, _differentiable, "Autograd")
        torch.library.register_fake(f"warpfold::{name}", _allocate, lib=_LIBRARY)
    for overload in (torch.ops.warpfold.run.default, torch.ops.warpfold.run.with_host_inputs):
        overload._op = partial(_directly, overload._op)
