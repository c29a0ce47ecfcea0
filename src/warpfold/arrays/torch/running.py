"""Running a recipe on tensors: at once, or as the operator `torch.ops.warpfold.run` when something is tracing."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property, lru_cache
from typing import Any, Self

import torch
from torch import Tensor

from warpfold.arrays import eager
from warpfold.arrays.library import Plan
from warpfold.arrays.torch.memory import dispatches_itself, signature, torch_dtype
from warpfold.errors import blame
from warpfold.program import text
from warpfold.program.recipe import Recipe, in_order
from warpfold.program.warp import Matrices

NAMESPACE: Any = torch.library.Library("warpfold", "DEF")  # type: ignore[no-untyped-call]
# A CUDA graph would replay the values that a host tensor beside GPU ones had when it was captured.
OVERLOADS = {"run": (), "run.with_host_inputs": (torch.Tag.cudagraph_unsafe,)}


class Runner:
    """A recipe that runs on tensors, unseen by autograd. It always gives a tuple."""

    def __init__(self, recipe: Recipe, *, checks_matrices: bool = False) -> None:
        self.recipe, self.checks_matrices = recipe._replace(is_tuple=True), checks_matrices
        self._plans: dict[Hashable, Plan] = {}

    @classmethod
    def loaded(cls, recipe: str, sizes: Sequence[Any]) -> Self:
        """From the operator's arguments."""
        load: Any = _load if all(type(size) is int for size in sizes) else _load.__wrapped__  # a symbol is no key
        return load(cls, recipe, tuple(sizes))  # type: ignore[no-any-return]

    def run(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if not is_traced(tensors):
            return self.launch(tensors)
        overloads = torch.ops.warpfold.run
        operator = overloads.default if len({x.device for x in tensors}) == 1 else overloads.with_host_inputs
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(operator(list(tensors), *self._text))

    def launch(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        try:
            key: Hashable = tuple(map(signature, tensors))
        except KeyError:  # planning will say what is wrong
            key = None
        if (plan := self._plans.get(key)) is None:
            with blame(self.recipe.name):
                plan = self._plans[key] = eager.plan(self.recipe, tensors, None, checks_matrices=self.checks_matrices)
        return plan(tensors, None)  # type: ignore[no-any-return]

    @cached_property
    def _text(self) -> tuple[str, list[Any]]:
        return text.dumps(self.recipe)


def is_traced(tensors: Sequence[Tensor]) -> bool:
    """Whether a call must go through the dispatcher: a mode is listening there, or a tensor has no memory."""
    if torch._C._len_torch_dispatch_stack():
        return True
    return any(x.is_meta or x._is_zerotensor() or dispatches_itself(type(x)) for x in tensors)


@lru_cache(maxsize=1024)
def _load(kind: Any, recipe: str, sizes: tuple[int, ...]) -> Any:
    loaded = text.loads(recipe, sizes)
    # Traced matrices go unchecked, but nothing may silently drop the last row of a square one.
    stacks = [step for step in in_order(loaded.outputs) if type(step) is Matrices]
    is_square = any(step.shape != step.operands[0].shape for step in stacks)
    return kind(loaded, checks_matrices=is_square)


def _launch(tensors: list[Tensor], recipe: str, sizes: list[int]) -> list[Tensor]:
    return list(Runner.loaded(recipe, sizes).launch(tensors))


def _allocate(tensors: list[Tensor], recipe: str, sizes: list[int]) -> list[Tensor]:
    loaded, first = text.loads(recipe, sizes), tensors[0]
    for x in tensors:
        if x.device.type != "cpu" and x.device != first.device:
            raise ValueError(
                f"{loaded.name}: the first array is on {first.device} but another is on {x.device}; move it"
            )
    return [first.new_empty(step.shape, dtype=torch_dtype(step.dtype)) for step in loaded.outputs]


for _name, _tags in OVERLOADS.items():
    NAMESPACE.define(
        f"{_name}(Tensor[] tensors, str recipe, SymInt[] sizes) -> Tensor[]", tags=(torch.Tag.pt2_compliant_tag, *_tags)
    )
    NAMESPACE.impl(_name, _launch, "CompositeExplicitAutograd")
    torch.library.register_fake(f"warpfold::{_name}", _allocate, lib=NAMESPACE)
