"""The affine warp step, and the steps that make its matrices."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partialmethod
from typing import Any

from numpy.typing import NDArray

from warpfold.program import borders, matrices
from warpfold.program.dtypes import format_of
from warpfold.program.index import Guard, Index, Offset, Var, border, constant, term
from warpfold.program.recipe import in_order
from warpfold.program.steps import Constant, Coordinates, Input, Pull, Step, bordered
from warpfold.program.values import REACH, TAPS, Apply, Literal, Sample, SampleAxis, Value, where

MAX_SIDE = REACH // 2


class Resampling(Step):
    """What a warp and its adjoints share. The second operand is float64 matrices, (..., d, d + 1)."""

    invert: bool
    interpolation: str
    border: str
    orders: tuple[int, ...]  # how often the source is differentiated along x, y and z

    @property
    def rank(self) -> int:
        return self.operands[1].shape[-2]

    @property
    def settings(self) -> tuple[bool, str, str, tuple[int, ...]]:
        return self.invert, self.interpolation, self.border, self.orders

    @property
    def taps(self) -> int:
        """The side of the square of cells that is read at once."""
        return TAPS[self.interpolation]

    def sample(self, images: Step, fill: Value, at: Coordinates, pull: Pull) -> Sample:
        rank, taps = self.rank, self.taps
        axes = [
            SampleAxis(position, Var(max(size - taps + 1, 1)), Var(2 * REACH), Var(taps), size)
            for position, size in zip(at[-rank:], images.shape[-rank:])
        ]
        inside = [Index(0, {axis.cell: 1}) + term(axis.tap) for axis in axes]
        outside = {k: _first_tap(axis, self.border) + term(axis.tap) for k, axis in enumerate(axes, -rank)}
        row, column = Var(rank), Var(rank + 1)
        return Sample(
            tuple(reversed(axes)),
            pull(images, [*at[:-rank], *inside]),
            bordered(images, at, outside, self.border, fill, pull),
            fill,
            pull(self.operands[1], [*at[: -rank - 1], term(row), term(column)]),
            (row, column),
            *self.settings,
            fill.format,
        )


def _first_tap(axis: SampleAxis, mode: str) -> Index:
    """Where it lies. A periodic border brings it near the source, so that all taps share one division."""
    first, lead = term(axis.far) - REACH, axis.tap.hi * (mode != "wrap")
    if mode in ("constant", "edge") or axis.size == 1:
        return first
    return border(first + lead, borders.period(axis.size, mode), "wrap") - lead


class Warp(Resampling):
    """Operands: images (..., C, *spatial), the matrices, and the fill in the result's shape."""

    origin: tuple[int, ...] = ()  # of a chunk in the whole result; in the matrix, it would round differently

    def value(self, at: Coordinates, pull: Pull) -> Value:
        lead = len(at) - len(self.origin)
        moved = [*at[:lead], *[i + term(Offset(first, MAX_SIDE)) for i, first in zip(at[lead:], self.origin)]]
        return self.sample(self.operands[0], pull(self.operands[2], at), moved, pull)


class Inverse(Step):
    """The inverses of affine matrices; zeros for one that has none. Only a warp's derivatives need them as an array."""

    sums = repeats = True

    def value(self, at: Coordinates, pull: Pull) -> Value:
        rank, result = self.shape[-2], Literal(0, format_of(self.dtype))
        cells = [[(*at[:-2], constant(i), constant(j)) for j in range(rank + 1)] for i in range(rank)]
        scaled, determinant = matrices.adjugate(
            [[_Number(pull(self.operands[0], cell)) for cell in row] for row in cells]
        )
        chosen: Value = result
        for i, j in itertools.product(range(rank), range(rank + 1)):
            chosen = where([Guard(at[-2] - i, 1), Guard(at[-1] - j, 1)], scaled[i][j].value, chosen)
        return Apply("finite", (Apply("divide", (chosen, determinant.value), result.format),), result.format)


class _Number:
    """Lets `adjugate` build a value expression."""

    def __init__(self, value: Value) -> None:
        self.value = value

    def _apply(self, operation: str, *others: _Number) -> _Number:
        return _Number(Apply(operation, tuple([number.value for number in (self, *others)]), self.value.format))

    __add__, __sub__ = partialmethod(_apply, "add"), partialmethod(_apply, "subtract")
    __mul__, __neg__ = partialmethod(_apply, "multiply"), partialmethod(_apply, "negate")


class Matrices(Step):
    """The first d rows of the matrices that the caller gave. If they are in host memory, each call checks them."""

    invert: bool

    def source(self, at: Coordinates) -> Coordinates:
        return at

    def check(self, given: NDArray[Any]) -> None:
        matrices.check(given, self.invert)

    def refuse_square(self, place: str) -> None:
        if self.operands[0].shape != self.shape:
            raise ValueError(f"a square matrix cannot be checked {place}; pass matrix[..., :{self.shape[-2]}, :]")


def may_be_upright(outputs: Sequence[Step]) -> bool:
    """Whether all the warps that they need only scale and shift, provided that the caller's `Matrices` do."""
    return all(_may_be_upright(step) for step in in_order(outputs) if isinstance(step, Resampling))


def _may_be_upright(warp: Resampling) -> bool:
    stack = warp.operands[1]
    while stack.operands and type(stack) is not Matrices:  # these steps only cast the matrices and deal them out
        stack = stack.operands[0]
    if type(stack) is Matrices:
        if any(type(step) is Input for step in in_order([stack])):
            return warp.rank == 2
        stack = stack.operands[0]
    return type(stack) is Constant and stack.items.ndim >= 2 and matrices.are_upright(stack.items)
