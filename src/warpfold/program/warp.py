"""The affine warp step, and the matrix algebra that the host's checks and the kernels share."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpfold.program import borders
from warpfold.program.dtypes import format_of
from warpfold.program.index import Guard, Index, Offset, Var, border, constant, term
from warpfold.program.steps import Coordinates, Pull, Step, bordered
from warpfold.program.values import REACH, TAPS, Apply, Literal, Sample, SampleAxis, Value, where

MAX_SIDE = REACH // 2
Matrix = Sequence[Sequence[Any]]  # of floats, arrays or generated values


@dataclass(eq=False)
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


@dataclass(eq=False)
class Warp(Resampling):
    """Operands: images (..., C, *spatial), the matrices, and the fill in the result's shape."""

    origin: tuple[int, ...] = ()  # of a chunk in the whole result; in the matrix, it would round differently

    def value(self, at: Coordinates, pull: Pull) -> Value:
        lead = len(at) - len(self.origin)
        moved = [*at[:lead], *[i + term(Offset(first, MAX_SIDE)) for i, first in zip(at[lead:], self.origin)]]
        return self.sample(self.operands[0], pull(self.operands[2], at), moved, pull)


@dataclass(eq=False)
class Inverse(Step):
    """The inverses of affine matrices; zeros for one that has none. Only a warp's derivatives need them as an array."""

    sums = repeats = True

    def value(self, at: Coordinates, pull: Pull) -> Value:
        rank, result = self.shape[-2], Literal(0, format_of(self.dtype))
        cells = [[(*at[:-2], constant(i), constant(j)) for j in range(rank + 1)] for i in range(rank)]
        scaled, determinant = adjugate([[_Number(pull(self.operands[0], cell)) for cell in row] for row in cells])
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


@dataclass(eq=False)
class Matrices(Step):
    """The first d rows of the matrices that the caller gave. If they are in host memory, each call checks them."""

    invert: bool

    def source(self, at: Coordinates) -> Coordinates:
        return at

    def check(self, given: NDArray[Any]) -> None:
        rank = self.shape[-2]
        if given.size <= 64:  # Python's floats are quicker than NumPy for a few
            for matrix in given.astype(float, copy=False).reshape(-1, given.shape[-2], rank + 1).tolist():
                if True in _faults(matrix, rank, self.invert):
                    break
            else:
                return
        with np.errstate(all="ignore"):
            faults = _faults(np.moveaxis(given, (-2, -1), (0, 1)).astype(np.float64, order="C"), rank, self.invert)
        for wrong, complaint in zip(faults, _COMPLAINTS):
            if np.any(wrong):
                index = tuple(np.argwhere(wrong)[0].tolist())
                raise ValueError(
                    f"warp_affine: matrix{list(index) if index else ''} = {given[index].tolist()} {complaint}"
                )

    def refuse_square(self, place: str) -> None:
        if self.operands[0].shape != self.shape:
            raise ValueError(f"a square matrix cannot be checked {place}; pass matrix[..., :{self.shape[-2]}, :]")


_COMPLAINTS = (
    "is not finite",
    "is not affine: the last row of a square matrix must be (0, ..., 0, 1)",
    "is singular: it must have an inverse, unless inverse=True says that it already maps destination to source",
)


def _faults(matrix: Any, rank: int, invert: bool) -> tuple[Any, Any, Any]:
    """Whether a matrix, or each of an array of them, deserves each of the complaints."""
    nothing = 0.0
    for row in matrix:
        for entry in row:
            nothing += entry * 0  # NaN unless every entry is finite
    is_projective = is_singular = False
    for row in matrix[rank:]:
        is_projective = sum([abs(entry - (k == rank)) > 1e-6 for k, entry in enumerate(row)]) > 0
    if invert:
        is_singular = abs(adjugate(matrix[:rank])[1]) < sys.float_info.min
    return nothing != 0, is_projective, is_singular


def adjugate(matrix: Matrix) -> tuple[Matrix, Any]:
    """The inverse of a 2×3 or 3×4 affine matrix times its determinant, and that determinant."""
    if len(matrix) == 2:
        (a, b, x), (c, d, y) = matrix
        return [[d, -b, b * y - d * x], [-c, a, c * x - a * y]], a * d - b * c
    others = (1, 2), (2, 0), (0, 1)
    linear = [[matrix[p][r] * matrix[q][s] - matrix[p][s] * matrix[q][r] for p, q in others] for r, s in others]
    rows = [[*row, -(row[0] * matrix[0][3] + row[1] * matrix[1][3] + row[2] * matrix[2][3])] for row in linear]
    return rows, linear[0][0] * matrix[0][0] + linear[0][1] * matrix[1][0] + linear[0][2] * matrix[2][0]
