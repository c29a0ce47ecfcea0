"""The axes that a recipe never mixes, such as a batch, and the recipe for one shard of them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from warpfold.program.recipe import Recipe, in_order
from warpfold.program.steps import (
    Broadcast,
    Constant,
    Elementwise,
    Input,
    Pad,
    Permute,
    Positions,
    Reshape,
    Roll,
    Slice,
    Step,
    Windows,
)
from warpfold.program.sums import OverlapAdd, Total, Unpad, Unslice
from warpfold.program.warp import Inverse, Matrices, Resampling

# Its position in each step that has it. Cut them all into n equal parts, and part k reads only part k.
SeparateAxis = dict[Step, int]
_Place = tuple[Step, int]


def separate_axes(recipe: Recipe) -> list[SeparateAxis]:
    steps = in_order([*recipe.inputs, *recipe.outputs])
    groups = {(step, k): [(step, k)] for step in steps for k in range(len(step.shape))}
    mixed: set[_Place] = set()
    for step in steps:
        mixed.update([(step, k) for k in _mixed_axes(step)])
        for number, operand in enumerate(step.operands):
            carried = _carried(step, number)
            mixed.update([(operand, k) for k in range(len(operand.shape)) if k not in carried.values()])
            for own, theirs in carried.items():
                if (kept := groups[operand, theirs]) is not (joined := groups[step, own]):
                    kept += joined
                    groups.update(dict.fromkeys(joined, kept))
    distinct = {id(group): group for group in groups.values()}.values()
    return [dict(group) for group in distinct if mixed.isdisjoint(group) and len(dict(group)) == len(group)]


def shard(recipe: Recipe, cuts: Sequence[tuple[SeparateAxis, int]]) -> Recipe:
    """The recipe for one part, when each axis is cut into a number of parts that divides all of its lengths."""
    copies: dict[Step, Step] = {}
    for step in in_order([*recipe.inputs, *recipe.outputs]):
        parts = {axis[step]: count for axis, count in cuts if step in axis}
        shape = tuple([size // parts.get(k, 1) for k, size in enumerate(step.shape)])
        copies[step] = dataclasses.replace(step, shape=shape, operands=tuple([copies[x] for x in step.operands]))
    inputs, outputs = (tuple([copies[step] for step in side]) for side in (recipe.inputs, recipe.outputs))
    return recipe._replace(inputs=inputs, outputs=outputs)  # type: ignore[arg-type]


def _mixed_axes(step: Step) -> set[int]:
    """The axes of a step's result on which a cell must know where in the whole it lies."""
    axes = set(range(len(step.shape)))
    if type(step) is Positions:
        return {step.axis % len(axes)}
    if type(step) in (Input, Broadcast) or (type(step) is Constant and step.items.ndim == 0):
        return set()
    return axes - set(_carried(step, 0)) if step.operands else axes


def _carried(step: Step, number: int) -> dict[int, int]:
    """For each axis of the result that simply runs along an axis of operand `number`, that axis."""
    shape, source = step.shape, step.operands[number].shape
    axes: Sequence[int] = range(len(shape))
    match step:
        case Permute():
            return dict(enumerate(step.axes))
        case Reshape():  # the slowest axes of each group that is regrouped together
            starts = {math.prod(source[:k]): k for k, size in enumerate(source) if size > 1}
            return {k: starts[cells] for k in axes if shape[k] > 1 and (cells := math.prod(shape[:k])) in starts}
        case Broadcast():
            return {k: j for j, k in enumerate(axes[len(shape) - len(source) :]) if source[j] == shape[k]}
        case Total():
            return dict(enumerate([k for k in range(len(source)) if k != step.axis % len(source)]))
        case Slice() | Unslice():
            axes = [k for k in axes if shape[k] == source[k] and step.steps[k] == 1]
        case Roll():
            axes = [k for k in axes if not step.shifts[k]]
        case Elementwise() | Pad() | Unpad():
            axes = [k for k in axes if shape[k] == source[k]]
        case Windows() | OverlapAdd():
            axes = range(min(len(shape), len(source)) - len(step.strides))
        case Resampling():  # the matrices have no channel axis
            axes = axes[: -step.rank - (number == 1)]
        case Inverse() | Matrices():
            axes = axes[:-2]
        case _:
            axes = ()
    return {k: k for k in axes}
