"""Running a recipe on tensors: at once, or as the operator `torch.ops.warpfold.run` when something is tracing."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from warpfold.arrays import eager
from warpfold.arrays.library import Plan
from warpfold.arrays.torch.memory import dispatches_itself, is_before_dispatch, numpy_dtype, signature
from warpfold.errors import blame
from warpfold.program import text
from warpfold.program.recipe import Recipe


class Runner:
    """A recipe that runs on tensors, unseen by autograd. It always gives a tuple."""

    def __init__(self, recipe: Recipe, *, checks_matrices: bool = False) -> None:
        self.recipe, self.checks_matrices = recipe._replace(is_tuple=True), checks_matrices
        self._plans: dict[Hashable, Plan] = {}

    def run(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if not is_traced(tensors):
            return self.launch(tensors)
        overloads = torch.ops.warpfold.run
        operator = overloads.default if len({x.device for x in tensors}) == 1 else overloads.with_host_inputs
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(operator(list(tensors), *self._text))

    def launch(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return self.plan(tensors)(tensors, None)  # type: ignore[no-any-return]

    def plan(self, tensors: Sequence[Tensor]) -> Plan:
        try:
            key: Hashable = tuple(map(signature, tensors))
        except KeyError:  # planning will say what is wrong
            key = None
        if (plan := self._plans.get(key)) is None:
            with blame(self.recipe.name):
                self._check(tensors)
                plan = self._plans[key] = eager.plan(self.recipe, tensors, None, checks_matrices=self.checks_matrices)
        return plan

    def _check(self, tensors: Sequence[Tensor]) -> None:
        """Nothing else guards a graph that `make_fx` traced."""
        given = [(tuple(x.shape), numpy_dtype(x.dtype)) for x in tensors]
        if given != (traced := [(step.shape, step.dtype) for step in self.recipe.inputs]):
            raise ValueError(f"this call was traced for tensors of {traced}, not {given}; trace it again")

    @cached_property
    def _text(self) -> tuple[str, list[Any]]:
        return text.dumps(self.recipe)


def is_traced(tensors: Sequence[Tensor]) -> bool:
    """Whether a call must go through the dispatcher: a mode is listening there, or a tensor has no memory."""
    if torch._C._len_torch_dispatch_stack() or is_before_dispatch():
        return True
    return any(x.is_meta or x._is_zerotensor() or dispatches_itself(type(x)) for x in tensors)
