"""The adjoints of `Windows` and `Pad`, as gathers: each cell sums the cells that would have read it."""

import math
from dataclasses import dataclass

from warpfold.program import index as ix
from warpfold.program.dtypes import format_of
from warpfold.program.index import Guard, Index, Var
from warpfold.program.steps import Coordinates, Pull, Step, padded_axes
from warpfold.program.values import Literal, Sum, Value, where

Counter = tuple[Var, Index | None]  # a sum's variable, and its limit if it has one


@dataclass(eq=False)
class OverlapAdd(Step):
    """(..., *taps, *positions) to (..., *spatial): every patch added where it came from."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    sums = repeats = True

    def value(self, at: Coordinates, pull: Pull) -> Value:
        (patches,) = self.operands
        rank = len(self.strides)
        counters, taps, positions, guards = list[Counter](), [], [], list[Guard]()
        for axis, (stride, dilation) in enumerate(zip(self.strides, self.dilations), -rank):
            kernel, count = patches.shape[axis - rank], patches.shape[axis]
            if kernel * dilation <= 2 * count * stride:
                counter, tap, position = _solutions(at[axis], dilation, stride, kernel)
            else:  # few patches, so most taps would miss: try each patch instead
                counter, position, tap = _solutions(at[axis], stride, dilation, count)
            on_grid = Guard(ix.border(at[axis], math.gcd(stride, dilation), "wrap"), 1)
            guards += on_grid, Guard(tap, kernel), Guard(position, count)
            counters.append((counter, None))
            taps.append(tap)
            positions.append(position)
        return _sum(counters, guards, pull(patches, [*at[:-rank], *taps, *positions]), self)


def _solutions(cell: Index, a: int, b: int, limit: int) -> tuple[Var, Index, Index]:
    """A counter, and the (i, j) that it runs through: all with a · i + b · j = `cell` and 0 ≤ i < `limit`."""
    common = math.gcd(a, b)
    spacing = b // common
    counter = Var(-(-limit // spacing))
    first = ix.border(ix.divide(cell, common) * pow(a // common, -1, spacing), spacing, "wrap")
    j = ix.divide(cell if a == 1 else cell - first * a, b) - ix.term(counter, a // common)
    return counter, first + ix.term(counter, spacing), j


@dataclass(eq=False)
class Unpad(Step):
    """Each cell plus the cells of the halo that a `Pad` with this border would have copied from it."""

    before: tuple[int, ...]
    border: str
    sums = True

    def value(self, at: Coordinates, pull: Pull) -> Value:
        (padded,) = self.operands
        coordinates, counters, guards = list(at), list[Counter](), list[Guard]()
        for axis in padded_axes(self.shape, padded.shape):
            size, before, length = self.shape[axis], self.before[axis], padded.shape[axis]
            readers = _edge_readers if self.border == "edge" or size == 1 else self._periodic_readers
            counter, limit, position, guard = readers(at[axis], size, before, length - size - before)
            coordinates[axis] = position + before
            counters.append((counter, limit))
            guards += guard, Guard(position + before, length)
        return _sum(counters, guards, pull(padded, coordinates), self)

    def _periodic_readers(self, cell: Index, size: int, before: int, after: int) -> tuple[Var, None, Index, Guard]:
        """The padded axis is a row of copies of the array, some mirrored, and each reads `cell` once."""
        length = size - (self.border == "reflect")  # reflected copies share their end cells
        first = -before // length
        counter = Var((size + after - 1) // length - first + 1)
        start = (ix.term(counter) + first) * length
        within = ix.border(cell + start, size, self.border)
        return counter, None, start + within, Guard(within, length)


def _edge_readers(cell: Index, size: int, before: int, after: int) -> tuple[Var, Index, Index, Guard]:
    """An end cell is read by a run of positions, and any other by itself alone."""
    is_first = ix.border(cell * -1 + 1, 2, "edge")
    is_last = ix.border(cell - (size - 2), 2, "edge")
    counter, count = Var(before + after + 1), is_first * before + is_last * after + 1
    return (
        counter,
        count,
        cell - is_first * before + ix.term(counter),
        Guard(count - ix.term(counter) - 1, counter.extent),
    )


def _sum(counters: list[Counter], guards: list[Guard], value: Value, step: Step) -> Value:
    value = where(guards, value, Literal(0, format_of(step.dtype)))
    for counter, limit in reversed(counters):
        if counter.extent > 1:
            value = Sum(counter, limit, value, value.format)
    return value
