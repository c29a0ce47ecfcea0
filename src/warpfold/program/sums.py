"""The adjoints of the steps that move values, as gathers: each cell sums the cells that would have read it."""

import math
from functools import cached_property

from warpfold.program import index as ix
from warpfold.program.dtypes import format_of
from warpfold.program.index import Guard, Index, Var
from warpfold.program.steps import Coordinates, Pull, Reshape, Step, padded_axes, slice_start
from warpfold.program.values import Literal, Sum, Value, where

_BRANCHES = 32
Counter = tuple[Var, Index | None]  # a sum's variable, and its limit if it has one


class OverlapAdd(Step):
    """(..., *taps, *positions) to (..., *spatial): every patch added where it came from."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    sums = repeats = True

    def value(self, at: Coordinates, pull: Pull) -> Value:
        (patches,) = self.operands
        rank = len(self.strides)
        counters, taps, positions, guards, on_grid = list[Counter](), [], [], list[Guard](), []
        for axis, (stride, dilation) in enumerate(zip(self.strides, self.dilations), -rank):
            kernel, count = patches.shape[axis - rank], patches.shape[axis]
            if kernel * dilation <= 2 * count * stride:
                counter, tap, position = _solutions(at[axis], dilation, stride, kernel)
            else:  # few patches, so most taps would miss: try each patch instead
                counter, position, tap = _solutions(at[axis], stride, dilation, count)
            on_grid.append(Guard(ix.border(at[axis], math.gcd(stride, dilation), "wrap"), 1))
            guards += Guard(tap, kernel), Guard(position, count)
            counters.append((counter, None))
            taps.append(tap)
            positions.append(position)
        total = _sum(counters, guards, pull(patches, [*at[:-rank], *taps, *positions]), self)
        return where(on_grid, total, Literal(0, total.format))  # no tap reaches any other cell


def _solutions(cell: Index, a: int, b: int, limit: int) -> tuple[Var, Index, Index]:
    """A counter, and the (i, j) that it runs through: all with a · i + b · j = `cell` and 0 ≤ i < `limit`."""
    common = math.gcd(a, b)
    spacing = b // common
    counter = Var(-(-limit // spacing))
    first = ix.border(ix.divide(cell, common) * pow(a // common, -1, spacing), spacing, "wrap")
    j = ix.divide(cell if a == 1 else cell - first * a, b) - ix.term(counter, a // common)
    return counter, first + ix.term(counter, spacing), j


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


class Unslice(Step):
    """Zeros, with the operand where a `Slice` with these fields would have taken it from."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    movable: tuple[bool, ...]

    def value(self, at: Coordinates, pull: Pull) -> Value:
        (taken,) = self.operands
        coordinates, guards = [], list[Guard]()
        axes = zip(at, self.starts, self.steps, self.movable, taken.shape, self.shape)
        for i, start, step, movable, count, size in axes:
            distance = (i - slice_start(start, step, movable, count, size)) * (1 if step > 0 else -1)
            coordinates.append(ix.divide(distance, abs(step)))
            guards += Guard(ix.border(distance, abs(step), "wrap"), 1), Guard(coordinates[-1], count)
        return _sum([], guards, pull(taken, coordinates), self)


class Total(Step):
    """The sum along one axis, in order."""

    axis: int  # counted from the last
    sums = repeats = True

    def value(self, at: Coordinates, pull: Pull) -> Value:
        counter, place = Var(self.operands[0].shape[self.axis]), len(at) + 1 + self.axis
        return _sum([(counter, None)], [], pull(self.operands[0], [*at[:place], ix.term(counter), *at[place:]]), self)


class LongTotal(Total):
    """The same sum of an axis of any length, as a tree of short ones, which can run in parallel and round less."""

    sums = repeats = False

    def value(self, at: Coordinates, pull: Pull) -> Value:
        return pull(self._tree, at)

    @cached_property
    def _tree(self) -> Step:
        x = self.operands[0]
        before, after = x.shape[: self.axis], x.shape[self.axis :][1:]
        while (length := x.shape[self.axis]) > _BRANCHES:
            # Terms are far apart and sums are neighbours, so that lanes and threads read contiguous memory.
            sums = -(-length // _BRANCHES)
            terms = -(-length // sums)
            padded = (*before, terms * sums, *after)
            x = Unslice(padded, x.dtype, (x,), (0,) * len(padded), (1,) * len(padded), (False,) * len(padded))
            x = Reshape((*before, terms, sums, *after), x.dtype, (x,))
            x = Total((*before, sums, *after), x.dtype, (x,), self.axis - 1)
        return Total(self.shape, x.dtype, (x,), self.axis)


def _edge_readers(cell: Index, size: int, before: int, after: int) -> tuple[Var, Index, Index, Guard]:
    """An end cell is read by a run of positions, and any other by itself alone."""
    is_first = ix.border(cell * -1 + 1, 2, "edge")
    is_last = ix.border(cell - (size - 2), 2, "edge")
    counter, count = Var(before + after + 1), is_first * before + is_last * after + 1
    position = cell - is_first * before + ix.term(counter)
    return counter, count, position, Guard(count - ix.term(counter) - 1, counter.extent)


def _sum(counters: list[Counter], guards: list[Guard], value: Value, step: Step) -> Value:
    value = where(guards, value, Literal(0, format_of(step.dtype)))
    for counter, limit in reversed(counters):
        if counter.extent > 1:
            value = Sum(counter, limit, value, value.format)
    return value
