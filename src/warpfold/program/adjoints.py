"""The transpose of a recipe that is linear in some of its inputs: its steps' adjoints, in reverse."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator

from warpfold.program import build
from warpfold.program.dtypes import accumulator, format_of, real_part
from warpfold.program.recipe import Recipe, in_order
from warpfold.program.steps import Broadcast, Elementwise, Input, Pad, Permute, Reshape, Roll, Slice, Step, Windows
from warpfold.program.sums import OverlapAdd, Total, Unpad, Unslice
from warpfold.program.warp import Matrices, Warp
from warpfold.program.warp_adjoint import WarpAdjoint


def transpose(recipe: Recipe, linear: Collection[int]) -> Recipe:
    """From the other inputs, then a cotangent for each output, to a cotangent for each of the `linear` inputs.

    A 16-bit cotangent is widened by the first sum that it meets, and rounded once, at the end.
    """
    steps, varies = in_order(recipe.outputs), {recipe.inputs[k] for k in linear}
    dependent: set[Step] = set(varies)
    for step in steps:
        if not dependent.isdisjoint(step.operands):
            dependent.add(step)
    seeds = [Input(step.shape, step.dtype, ()) for step in recipe.outputs]
    cotangents: dict[Step, Step] = {}

    def add(step: Step, cotangent: Step) -> None:
        earlier = cotangents.get(step)
        cotangents[step] = build.elementwise("add", _wide(earlier), _wide(cotangent)) if earlier else cotangent

    for step, seed in zip(recipe.outputs, seeds):
        add(step, seed)
    for step in reversed(steps):
        if step in cotangents and step in dependent and step.operands:
            if type(step) is Elementwise:
                for operand, cotangent in _elementwise_adjoints(step, cotangents[step], dependent):
                    add(operand, cotangent)
            else:
                add(step.operands[0], _adjoint(step, cotangents[step]))
    wanted = [recipe.inputs[k] for k in linear]
    outputs = [
        build.cast(cotangents[x], x.dtype) if x in cotangents else build.full(x.shape, 0, x.dtype) for x in wanted
    ]
    return Recipe(recipe.name, (*[x for x in recipe.inputs if x not in varies], *seeds), tuple(outputs), True)


def _adjoint(step: Step, g: Step) -> Step:
    """The cotangent of the first operand, given the step's own."""
    shape = step.operands[0].shape
    if 0 in shape or 0 in step.shape:
        return build.full(shape, 0, g.dtype)
    match step:
        case Permute(axes=axes):
            return build.permute(g, sorted(range(len(axes)), key=axes.__getitem__))
        case Reshape():
            return build.reshape(g, shape)
        case Roll(shifts=shifts):
            return Roll(shape, g.dtype, (g,), tuple([None if shift is None else -shift for shift in shifts]))
        case Slice(starts=starts, steps=steps, movable=movable):
            return Unslice(shape, g.dtype, (g,), starts, steps, movable)
        case Unslice(starts=starts, steps=steps, movable=movable):
            return Slice(shape, g.dtype, (g,), starts, steps, movable)
        case Matrices():
            return build.pad(g, [(0, shape[-2] - g.shape[-2]), (0, 0)], "constant", build.full((), 0, g.dtype))
        case Pad(before=before, border=border):
            return build.unpad(g if border == "constant" else _wide(g), _widths(before, shape, step.shape), border)
        case Unpad(before=before, border=border):
            return build.pad(g, _widths(before, step.shape, shape), border, build.full((), 0, g.dtype))
        case Windows(strides=strides, dilations=dilations):
            return OverlapAdd(shape, accumulator(g.dtype), (_wide(g),), strides, dilations)
        case OverlapAdd(strides=strides, dilations=dilations):
            return Windows(shape, g.dtype, (g,), strides, dilations)
        case Broadcast():
            return build.total_to(_wide(g), shape)
        case Total(axis=axis):
            return build.broadcast(build.reshape(g, (*shape[:axis], 1, *shape[axis:][1:])), shape)
        case Warp():
            return WarpAdjoint(shape, accumulator(g.dtype), (_wide(g), step.operands[1]), *step.settings)
        case WarpAdjoint():
            operands = build.cast(g, step.dtype), step.operands[1], build.full(shape, 0, step.dtype)
            return Warp(shape, step.dtype, operands, *step.settings)
    raise AssertionError(f"{type(step).__name__} is not linear")


def _elementwise_adjoints(step: Elementwise, g: Step, dependent: set[Step]) -> Iterator[tuple[Step, Step]]:
    for position, operand in enumerate(step.operands):
        if operand not in dependent:
            continue
        match step.operation:
            case "cast":
                is_as_precise = (
                    accumulator(g.dtype) == accumulator(operand.dtype) and g.dtype.itemsize >= operand.dtype.itemsize
                )
                yield operand, g if is_as_precise else build.cast(g, accumulator(operand.dtype))
            case "add" | "subtract":
                yield operand, build.elementwise("negate", g) if position and step.operation == "subtract" else g
            case "multiply" | "divide" | "average":
                dtype, other = accumulator(g.dtype), step.operands[1 - position]
                factor = build.cast(other, real_part(dtype) if step.operation == "average" else dtype)
                yield operand, build.elementwise(step.operation, _wide(g), factor)
            case _:  # negating and conjugating are their own adjoints
                yield operand, dataclasses.replace(step, dtype=g.dtype, operands=(g,))


def _wide(g: Step) -> Step:
    if format_of(g.dtype).kind == "opaque":
        raise TypeError(f"the gradient would add values of dtype {g.dtype}, which can only be moved; cast them first")
    return build.cast(g, accumulator(g.dtype))


def _widths(before: tuple[int, ...], inner: tuple[int, ...], outer: tuple[int, ...]) -> list[tuple[int, int]]:
    return [(first, whole - size - first) for first, size, whole in zip(before, inner, outer)]
