"""Derivatives of recipes, which are recipes too. Reverse mode is forward mode, transposed."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import reduce

from warpfold.program import build
from warpfold.program.adjoints import transpose
from warpfold.program.dtypes import FLOAT64, INT32, format_of, real_part
from warpfold.program.recipe import Recipe, in_order
from warpfold.program.steps import Elementwise, Input, Pad, Positions, Step
from warpfold.program.warp import Inverse, Warp
from warpfold.program.warp_adjoint import WarpAdjoint


def jvp(recipe: Recipe, varied: Sequence[int]) -> Recipe:
    """From the inputs, then a tangent for each of the `varied` ones, to a tangent for each output."""
    seeds = [Input(recipe.inputs[k].shape, recipe.inputs[k].dtype, ()) for k in varied]
    tangents: dict[Step, Step | None] = {recipe.inputs[k]: seed for k, seed in zip(varied, seeds)}
    for step in in_order(recipe.outputs):
        given = [tangents.get(operand) for operand in step.operands]
        if any(given) and format_of(step.dtype).kind not in ("bool", "int", "uint"):
            tangents[step] = _tangent(step, given)
    outputs = [tangents.get(step) or build.full(step.shape, 0, step.dtype) for step in recipe.outputs]
    return Recipe(recipe.name, (*recipe.inputs, *seeds), tuple(outputs), True)


def vjp(recipe: Recipe, varied: Sequence[int]) -> Recipe:
    """From the inputs, then a cotangent for each output, to a cotangent for each of the `varied` inputs.

    This is the plain transpose, as JAX has it. For PyTorch's convention, conjugate the cotangents on both sides.
    """
    count = len(recipe.inputs)
    return transpose(jvp(recipe, varied), range(count, count + len(varied)))


def _tangent(step: Step, tangents: Sequence[Step | None]) -> Step | None:
    first = tangents[0]
    if type(step) is Elementwise:
        return _elementwise_tangent(step, tangents)
    if type(step) is Warp or type(step) is WarpAdjoint:
        return _warp_tangent(step, first, tangents[1])
    assert first is not None  # no fill has a tangent
    if type(step) is Inverse:
        return _inverse_tangent(step, first)
    return _applied(step, first)


def _applied(step: Step, tangent: Step) -> Step:
    """The linear part of `step`, applied to `tangent` in place of its first operand."""
    others = step.operands[1:]
    if type(step) in (Pad, Warp):
        others = (*others[:-1], build.full(step.shape, 0, step.dtype))
    return dataclasses.replace(step, operands=(tangent, *others))


def _elementwise_tangent(step: Elementwise, tangents: Sequence[Step | None]) -> Step | None:
    if len(tangents) == 1 or step.operation == "average":
        return tangents[0] and _applied(step, tangents[0])
    (a, b), (da, db) = step.operands, tangents
    if step.operation == "add":
        return _sum([da, db])
    if step.operation == "subtract":
        return _sum([da, db and build.elementwise("negate", db)])
    if step.operation == "multiply":
        return _sum([da and build.multiply(da, b), db and build.multiply(db, a)])
    numerator = _sum([da, db and build.elementwise("negate", build.multiply(db, step))])
    return numerator and build.elementwise("divide", numerator, b)


def _warp_tangent(step: Warp | WarpAdjoint, values: Step | None, matrices: Step | None) -> Step | None:
    """A change of the matrix moves each sample, which changes it by the source's slope."""
    terms = [values and _applied(step, values)]
    if matrices and step.interpolation != "nearest":
        if step.invert:
            matrices = _inverse_tangent(Inverse(matrices.shape, FLOAT64, (step.operands[1],)), matrices)
        sampled = step if type(step) is Warp else step.operands[0]
        for axis in range(step.rank):
            slope = dataclasses.replace(step, orders=tuple([n + (k == axis) for k, n in enumerate(step.orders)]))
            moved = _displacement(matrices, axis, sampled)
            terms.append(
                build.multiply(moved, slope) if type(step) is Warp else _applied(slope, build.multiply(moved, sampled))
            )
    return _sum(terms)


def _displacement(matrices: Step, axis: int, like: Step) -> Step:
    """Row `axis` of the matrices times (x, y[, z], 1), for each cell of `like`, one axis at a time."""
    *batch, rank, _ = matrices.shape
    size, dtype = like.shape[-rank:], real_part(like.dtype)

    def entry(column: int) -> Step:
        cell = build.crop(matrices, (*[0] * len(batch), axis, column), (*batch, 1, 1))
        return build.cast(build.reshape(cell, (*batch, *[1] * (rank + 1))), dtype)

    total = entry(rank)
    for column in reversed(range(rank)):
        shape = (*batch, 1, *[side if k == rank - 1 - column else 1 for k, side in enumerate(size)])
        positions = build.cast(Positions(shape, INT32, (), -1 - column), dtype)
        term = build.multiply(build.broadcast(entry(column), shape), positions)
        both = build.broadcast_shape(total.shape, shape) or shape
        total = build.elementwise("add", build.broadcast(total, both), build.broadcast(term, both))
    return build.cast(build.broadcast(total, like.shape), like.dtype)


def _inverse_tangent(inverse: Step, tangent: Step) -> Step:
    """For N = M⁻¹, dN = −N · dM · N, where each matrix has a last row that is left out."""
    *batch, rank, _ = inverse.shape
    corner, square = (0,) * len(inverse.shape), (*batch, rank, rank)
    translation = build.crop(tangent, (*corner[:-1], rank), (*batch, rank, 1))
    translation = build.pad(translation, [(rank, 0)], "constant", build.full((), 0, FLOAT64))
    right = build.elementwise("add", _product(build.crop(tangent, corner, square), inverse), translation)
    return build.elementwise("negate", _product(build.crop(inverse, corner, square), right))


def _product(left: Step, right: Step) -> Step:
    *batch, rows, inner = left.shape
    shape = (*batch, rows, inner, right.shape[-1])
    left, right = build.reshape(left, (*batch, rows, inner, 1)), build.reshape(right, (*batch, 1, *right.shape[-2:]))
    return build.total(build.multiply(build.broadcast(left, shape), build.broadcast(right, shape)), -2)


def _sum(terms: Sequence[Step | None]) -> Step | None:
    present = [term for term in terms if term]
    return reduce(lambda a, b: build.elementwise("add", a, b), present) if present else None
