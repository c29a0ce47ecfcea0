"""A recipe over a batch of its inputs, for `vmap`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from warpfold.program import build
from warpfold.program.recipe import Recipe, in_order
from warpfold.program.steps import Broadcast, Input, Permute, Step

# What a new first axis adds to the fields that have an entry for every axis. Other fields count axes from the last.
_UNTOUCHED = {"starts": 0, "steps": 1, "movable": False, "shifts": None, "before": 0}


def batched(recipe: Recipe, axes: Sequence[int | None], size: int) -> Recipe:
    """Input k has one more axis, of `size`, at `axes[k]`, unless that is None. Every output has it first."""
    inputs, copies = [], dict[Step, Step]()
    for x, axis in zip(recipe.inputs, axes):
        if axis is None:
            inputs.append(x)
        else:
            inputs.append(Input((*x.shape[:axis], size, *x.shape[axis:]), x.dtype, ()))
            copies[x] = build.move_axis(inputs[-1], axis, 0)

    def with_batch(step: Step) -> Step:
        return copies.get(step) or build.broadcast(step, (size, *step.shape))

    for step in in_order(recipe.outputs):
        if any(operand in copies for operand in step.operands):
            operands = tuple(map(with_batch, step.operands))
            fields: dict[str, Any] = {
                name: (entry, *getattr(step, name)) for name, entry in _UNTOUCHED.items() if hasattr(step, name)
            }
            if type(step) is Permute:
                fields["axes"] = (0, *[axis + 1 for axis in step.axes])
            elif type(step) is Broadcast:
                shape = step.operands[0].shape
                operands = (build.reshape(operands[0], (size, *[1] * (len(step.shape) - len(shape)), *shape)),)
            copies[step] = dataclasses.replace(step, shape=(size, *step.shape), operands=operands, **fields)
    return Recipe(recipe.name, tuple(inputs), tuple(map(with_batch, recipe.outputs)), recipe.is_tuple)
