"""The steps that recipes are made of. Each says how to pull an index of its result back to its operands.

Shape rules use only arithmetic, so sizes may be symbolic until a recipe is lowered.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, dataclass_transform

from numpy.typing import NDArray

from warpfold.program import index as ix
from warpfold.program.dtypes import DType, format_of
from warpfold.program.index import ZERO, Guard, Index, Offset
from warpfold.program.values import Apply, Position, Value, where

Shape = tuple[int, ...]
Coordinates = Sequence[Index]
Pull = Callable[["Step", Coordinates], Value]


@dataclass_transform(eq_default=False)
class _Fields:
    """Each subclass is a dataclass. It has no `repr`, which would print a shared operand once for each use."""

    def __init_subclass__(cls) -> None:
        dataclass(eq=False, repr=False)(cls)


class Step(_Fields):
    """An array that is defined by its operands. Steps compare by identity and are never changed once built."""

    shape: Shape
    dtype: DType
    operands: tuple[Step, ...]

    sums: ClassVar[bool] = False  # a cell costs several reads, so computing it twice is worth avoiding
    repeats: ClassVar[bool] = False  # pulls each cell of an operand, or an operand for each cell, many times

    def value(self, at: Coordinates, pull: Pull) -> Value:
        """The cell at `at`, given the way to get the cells of operands."""
        return pull(self.operands[0], self.source(at))

    def source(self, at: Coordinates) -> Coordinates:
        """For a step that only moves values: the operand's cell that lands at `at`."""
        raise NotImplementedError

    def destination(self, at: Coordinates) -> Coordinates | None:
        """Where the operand's cell `at` lands, for a step that puts each cell in exactly one place."""
        return None


class Input(Step):
    """An array argument of the call."""


class Constant(Step):
    """Numbers that are part of the recipe. A single one stands for an array of any shape."""

    items: NDArray[Any]


class Positions(Step):
    """Each cell's own coordinate on one axis."""

    axis: int  # counted from the last

    def value(self, at: Coordinates, pull: Pull) -> Value:
        return Position(at[self.axis])


class Permute(Step):
    axes: tuple[int, ...]

    def source(self, at: Coordinates) -> Coordinates:
        coordinates = [ZERO] * len(at)
        for axis, coordinate in zip(self.axes, at):
            coordinates[axis] = coordinate
        return coordinates

    def destination(self, at: Coordinates) -> Coordinates:
        return [at[axis] for axis in self.axes]


class Reshape(Step):
    def source(self, at: Coordinates) -> Coordinates:
        return _regroup(at, self.shape, self.operands[0].shape)

    def destination(self, at: Coordinates) -> Coordinates:
        return _regroup(at, self.operands[0].shape, self.shape)


class Broadcast(Step):
    repeats = True

    def source(self, at: Coordinates) -> Coordinates:
        shape = self.operands[0].shape
        return [ZERO if size == 1 else coordinate for coordinate, size in zip(at[len(at) - len(shape) :], shape)]


class Slice(Step):
    """Cell i is the operand's start + i · step. A start on a `movable` axis has no say in which kernel runs."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    movable: tuple[bool, ...]

    def source(self, at: Coordinates) -> Coordinates:
        axes = zip(at, self.starts, self.steps, self.movable, self.shape, self.operands[0].shape)
        return [i * step + slice_start(start, step, movable, *sizes) for i, start, step, movable, *sizes in axes]

    def destination(self, at: Coordinates) -> Coordinates | None:
        if self.shape != self.operands[0].shape:
            return None
        return [i if step > 0 else i * -1 + (size - 1) for i, step, size in zip(at, self.steps, self.shape)]


class Roll(Step):
    shifts: tuple[int | None, ...]  # None on an axis that is not rolled

    def source(self, at: Coordinates) -> Coordinates:
        return self._shifted(at, -1)

    def destination(self, at: Coordinates) -> Coordinates:
        return self._shifted(at, 1)

    def _shifted(self, at: Coordinates, sign: int) -> Coordinates:
        return [
            i if shift is None else ix.border(i + ix.term(Offset(sign * shift % size, size - 1)), size, "wrap")
            for i, shift, size in zip(at, self.shifts, self.shape)
        ]


class Pad(Step):
    """Operands: the array, and the fill in the shape of the result."""

    before: tuple[int, ...]
    border: str

    def value(self, at: Coordinates, pull: Pull) -> Value:
        array, fill = self.operands
        positions = {axis: at[axis] - self.before[axis] for axis in padded_axes(array.shape, self.shape)}
        return bordered(array, at, positions, self.border, pull(fill, at), pull)


class Windows(Step):
    """(..., *spatial) to (..., *taps, *positions): every patch of the last axes."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    repeats = True

    def source(self, at: Coordinates) -> Coordinates:
        rank = len(self.strides)
        pairs = zip(at[-2 * rank : -rank], self.dilations, at[-rank:], self.strides)
        return [*at[: -2 * rank], *[ix.combine(((tap, d), (position, s))) for tap, d, position, s in pairs]]


class Elementwise(Step):
    """An operation on operands of the result's shape; `kernels.numbers` gives the names their meaning."""

    operation: str

    def value(self, at: Coordinates, pull: Pull) -> Value:
        return Apply(self.operation, tuple([pull(operand, at) for operand in self.operands]), format_of(self.dtype))


def slice_start(start: int, step: int, is_movable: bool, count: int, size: int) -> Index:
    """The start of a slice that takes `count` of `size` cells."""
    if not is_movable:
        return ix.constant(start)
    reach = (count - 1) * step
    least = max(-reach, 0)
    return ix.term(Offset(start - least, size - 1 - abs(reach))) + least


def padded_axes(inner: Shape, outer: Shape) -> list[int]:
    return [axis for axis, (a, b) in enumerate(zip(inner, outer)) if a != b]


def bordered(array: Step, at: Coordinates, positions: dict[int, Index], border: str, fill: Value, pull: Pull) -> Value:
    """The cell of `array` at `at`, but on some axes at `positions`, which may lie outside it."""
    coordinates, guards = list(at), []
    for axis, position in positions.items():
        if border == "constant":
            guards.append(Guard(position, array.shape[axis]))
            coordinates[axis] = position
        else:
            coordinates[axis] = ix.border(position, array.shape[axis], border)
    return fill if any(guard.never for guard in guards) else where(guards, pull(array, coordinates), fill)


def _regroup(at: Coordinates, shape: Shape, into: Shape) -> Coordinates:
    """Coordinates in `shape` as coordinates in `into`. Only axes that are regrouped together are mixed."""
    coordinates: list[Index] = []
    start = 0
    cells = reached = 1
    for stop, size in enumerate(shape, 1):
        cells *= size
        first = len(coordinates)
        last, covered = first, reached
        while covered < cells:
            covered, last = covered * into[last], last + 1
        if covered == cells:
            position = at[start] if stop - start == 1 else ix.flatten(at[start:stop], ix.row_major(shape[start:stop]))
            while first < last - 1 and into[first] == 1:  # a position outside the array must not wrap onto these
                coordinates.append(ZERO)
                first += 1
            coordinates += ix.unflatten(position, into[first:last])
            start, reached = stop, covered
    assert reached == math.prod(into)
    return coordinates + [ZERO] * (len(into) - len(coordinates))
