"""Sampling on a CPU, a row at a time. Lanes are a few pixels along x, each with one channel or with several.

The part of a task's row that is inside the source is located first, onto the stack. If each tile worked out its own
coordinates, it would spend much of its time waiting for them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from warpfold.jit.shuffles import concatenate, dealt
from warpfold.jit.value import F64, I32, Value, bits_in, integer, maximum, minimum, vector
from warpfold.kernels.indexing import Point
from warpfold.kernels.memory import Guards, Memory
from warpfold.kernels.numbers import Arithmetic, float_type
from warpfold.kernels.regions import Span, cells_left, regions_of
from warpfold.kernels.sampling import Evaluate, Fetch, Sampler
from warpfold.kernels.structure import ceil_power
from warpfold.kernels.tap_prefetching import ROWS_AHEAD, TapPrefetcher
from warpfold.kernels.template import MAX_ROW, Access, Interpolation, Row, uncast
from warpfold.program.values import REACH

Taps = tuple[Sequence[Value], Sequence[Value]]  # on each axis: the cells of first taps, and the fractions


class Run(NamedTuple):
    """Neighbouring tiles in one region."""

    length: Callable[[Point], Value]  # from this tile on; 0 if it lies in another region
    sample: Fetch


class RowSampler(Sampler):
    def __init__(
        self, node: Interpolation, memory: Memory, arithmetic: Arithmetic, evaluate: Evaluate, first: Point, last: Point
    ) -> None:
        """For the tiles from `first` to `last`."""
        assert isinstance(node.layout, Row)
        super().__init__(node, memory, arithmetic, evaluate, first)
        self.row, self.given = node.layout, memory
        self.memory: _Pixels = _Pixels(self)
        self.lanes, self.at_once = self.memory.body.lanes, arithmetic.target.vector_bytes // 4
        self.order = range(self.at_once) if self.is_double else dealt(self.at_once)
        (self.left, self.top, *_), (right, self.bottom, *_) = self._origin(first), self._origin(last)
        self.right, self.has_interior = right + (self.row.pixels - 1), self.is_valid

    def runs(self, first: Point) -> list[Run]:
        """For the row whose first tile this is."""
        regions = regions_of(self, self.row, self._origin(first)[1:], self.has_interior)
        interior = partial(self._interior, self._added_by(first), self._locate_row(first, *regions.interior))
        runs = (regions.clear, self.fills), (regions.rim, self._rim), (regions.interior, interior)
        return list(itertools.starmap(self._run, runs))

    def _run(self, region: Sequence[Span], sample: Fetch) -> Run:
        def length(tile: Point) -> Value:
            return _pieces(cells_left(region, self._origin(tile)[0]), self.row.pixels)

        return Run(length, partial(self._unpadded, sample))

    def _unpadded(self, sample: Fetch, points: Sequence[Point]) -> list[Value]:
        lanes = [self.memory.meant.index(lane) for lane in range(self.given.body.lanes)]
        return [each.pick(lanes) for each in sample(points)]

    def _rim(self, points: Sequence[Point]) -> list[Value]:
        x, *others = self._origin(points[0])
        xs = self._columns(x)
        firsts, fractions = zip(*[self._locate(row, [xs, *others]) for row in self.matrix])
        weights = self.weights(list(map(self.memory.spread, fractions)))
        loaded = self.taps * len(points) * self.memory.channels * self.source.size
        if self.node.border not in ("constant", "edge") and loaded > 4:
            self._prefetch_repeats(points, [xs, others[0] + ROWS_AHEAD[len(self.matrix)], *others[1:]])
        return self.anywhere(self.memory, points, firsts, weights, self.node.unrolled[1])

    def _columns(self, x: Value) -> Value:
        return self.code.lanes(I32, self.row.pixels) + x if self.row.pixels > 1 else x

    def _prefetch_repeats(self, points: Sequence[Point], positions: Sequence[Value]) -> None:
        """Ask for the first taps of the samples at `positions`. A mirror leaves them no steady distance away."""
        source, axes = uncast(self.node.anywhere), self.node.axes
        firsts = [self._locate(row, positions)[0] + REACH for row in self.matrix]
        for point in self.bound(points, [axis.far for axis in axes], firsts):
            common, _, starts = self.memory.places(source, point.or_zero(), (), 0)
            for start in starts[: self.row.pixels]:
                self.memory.prefetch(source, common + start)

    def touches(self, firsts: Sequence[Value], side: int) -> Value:
        return self.memory.spread(super().touches(firsts, side))

    def _locate_row(self, first: Point, interior: Span) -> list[Value]:
        """Arrays by the column from the left one: the address of each first tap, then each fraction."""
        node, code, at_once, others = self.node, self.code, self.at_once, self._origin(first)[1:]
        self.memory.check(self.right - self.left < MAX_ROW)
        start, stop = maximum(interior[0], self.left), minimum(interior[1] + (self.row.pixels - 1), self.right + 1)
        kinds = [self.indexer.lane_type, *[float_type(node.format)] * len(node.axes) * (self.taps > 1)]
        arrays = [code.stack((MAX_ROW + at_once) * bits_in(kind) // 8) for kind in kinds]

        def locate(k: Value, carried: Sequence[Value]) -> list[Value]:
            column = code.opaque(start - self.left + k * at_once)  # or LLVM would step a pointer for each array
            address, fractions = self._addresses(first, column, [*carried, *others])
            for array, items in zip(arrays, (address, *fractions)):
                code.store(code.item(array, items.element, column), items)
            return [carried[0] + at_once]

        with code.when(start + (self.row.pixels - 1) < stop):
            code.accumulate(_pieces(stop - start, at_once), [self.dealt_columns(start)], locate)
        return arrays

    def dealt_columns(self, start: Value) -> Value:
        """A vector of them in float64, in the order in which their coordinates are quickest to take apart."""
        return self.code.lanes(I32, self.at_once).pick(self.order).to(F64) + start.to(F64)

    def in_order(self, coordinates: Value) -> Value:
        """Of `dealt_columns`."""
        return coordinates.pick([self.order.index(lane) for lane in range(self.at_once)])

    def _addresses(self, first: Point, column: Value, positions: Sequence[Value]) -> tuple[Value, Sequence[Value]]:
        """Of a vector's first taps, and its fractions. Tables find it by its `column`, and this by its `positions`."""
        return self._at(first, self._first_taps(positions))

    def _at(self, first: Point, taps: Taps) -> tuple[Value, Sequence[Value]]:
        (at,) = self.bound([first], [axis.cell for axis in self.node.axes], taps[0])
        return self.indexer.index(self.source.address, at.or_zero()), taps[1]

    def _first_taps(self, positions: Sequence[Value]) -> Taps:
        coordinates = [self.in_order(self._coordinate(row, positions)) for row in self.matrix]
        firsts, fractions = zip(*[self._split(each, is_near=True) for each in coordinates])
        return firsts, fractions

    def _interior(self, added: Value, arrays: Sequence[Value], points: Sequence[Point]) -> list[Value]:
        """The located addresses include what some point `added` to them."""
        self._prefetch(points, added, arrays)
        node, (starts, fractions) = self.node, self._located(arrays, self._origin(points[0])[0])
        weights = self.weights(list(map(self.memory.spread, fractions)))
        corners = [Point({**point.values, **{axis.cell: 0 for axis in node.axes}}) for point in points]
        return self.interpolate(self._gatherer(added, starts), node.interior, corners, weights, node.unrolled[0])

    def _located(self, arrays: Sequence[Value], x: Value) -> tuple[list[Value], list[Value]]:
        """What `_locate_row` has for the tile at `x`: an address for each pixel, and each axis's fractions."""
        code, index, real = self.code, self.indexer.lane_type, float_type(self.node.format)
        (addresses, *fractions), column = arrays, x - self.left
        first = code.item(addresses, index, column)
        starts = [code.load(code.item(first, index, k), index) for k in range(self.row.pixels)]
        return starts, [code.load(code.item(each, real, column), vector(real, self.row.pixels)) for each in fractions]

    def _gatherer(self, added: Value, starts: Sequence[Value]) -> Memory:
        return _Pixels(self, (added, starts))

    def _prefetch(self, points: Sequence[Point], added: Value, arrays: Sequence[Value]) -> None:
        x, y, *_ = self._origin(points[0])
        TapPrefetcher(self, points, self.memory.channels, added).later_rows(x, y, lambda x: self._located(arrays, x)[0])

    def _origin(self, tile: Point) -> list[Value]:
        return [self.indexer.index(axis.position, tile.or_zero()) for axis in self.node.axes]

    def _channels(self, tile: Point) -> list[Point]:
        """A tile's point for each of its unrolled channels."""
        return [tile.bind(name, k) for name, count in self.given.body.unrolled for k in range(count)] or [tile]

    def _added_by(self, point: Point) -> Value:
        """The source's address for the image and the channels of `point`."""
        return self.indexer.index(self.source.address, point.or_zero())


def _pieces(cells: Value, each: int) -> Value:
    """How many pieces cover the cells. `each` is a power of two."""
    return (cells + (each - 1)) >> (each.bit_length() - 1)


class _Pixels(Memory):
    """Indexes and gathers by pixels. Each has a power of two of lanes, since LLVM takes others apart at branches."""

    def __init__(self, sampler: RowSampler, located: tuple[Value, Sequence[Value]] | None = None) -> None:
        """With `located`, what is already in the pixels' addresses, and those addresses."""
        given, lanes = sampler.given, sampler.given.body.lanes
        self.sampler, self.given, self.located = sampler, given, located
        self.channels = lanes // sampler.row.pixels
        self.slots = ceil_power(self.channels)
        self.within = [min(slot, self.channels - 1) for slot in range(self.slots)]
        self.meant = [first + channel for first in range(0, lanes, self.channels) for channel in self.within]
        super().__init__(
            given.indexer, given.buffers, given.body._replace(lanes=len(self.meant)), given.target, gpu=False
        )

    def spread(self, by_pixel: Value) -> Value:
        """Each pixel's value in all of its lanes."""
        return by_pixel.pick([lane // self.slots for lane in range(self.body.lanes)]) if by_pixel.lanes else by_pixel

    def mask(self, guards: Guards, point: Point) -> Value:
        return self.spread(super().mask(guards, point))

    def load(self, access: Access, point: Point, guards: Guards) -> Value:
        if access.word:
            return super().load(access, point, guards)
        loaded = self.given.load(access, point, guards)
        return loaded.pick(self.meant) if loaded.lanes else loaded

    def places(self, access: Access, point: Point, guards: Guards, skipped: int) -> tuple[Value, int, Sequence[Value]]:
        if self.located is None:
            return super().places(access, point, guards, skipped)
        (added, starts), (common, _, literal) = self.located, self.indexer.parts(access.address, point)
        return common - added, literal - skipped, starts

    def gather(self, access: Access, point: Point, guards: Guards) -> Value:
        if self.channels == 1:
            return super().gather(access, point, guards)
        items, first = access.word // access.size, 0
        if items >= 2 * self.channels:  # a word holds all the taps along x
            tap = self.sampler.node.axes[0].tap
            point, first = point.bind(tap, 0), point.unrolled(tap) * self.channels
        common, literal, starts = self.places(access, point, guards, 0)
        words = [self._word(access, common, literal, start) for start in starts[: self.sampler.row.pixels]]
        whole = concatenate(words)
        return whole.pick([k + first + c for k in range(0, whole.lanes, words[0].lanes) for c in self.within])

    def _word(self, access: Access, common: Value, literal: int, start: Value) -> Value:
        item, items = integer(access.size), access.word // access.size
        if items == ceil_power(items) or not self.sampler.arithmetic.target.masks_loads(access.size):
            return self.read(access, common, literal, vector(item, items), 1, start)
        pointer = self.span(access, common + start + literal, access.word)
        return self.code.load_masked(pointer, vector(item, self.slots), self.code.lanes(I32, self.slots) < items)
