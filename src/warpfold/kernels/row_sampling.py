"""Sampling on a CPU, a row at a time. Lanes are a few pixels along x, each with one channel or with several.

A task's row is located first, a vector of pixels at a time, onto the stack. If each tile worked out its own few
coordinates, it would spend much of its time waiting for them.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from warpfold.jit.shuffles import concatenate
from warpfold.jit.value import I32, Type, Value, bits_in, integer, vector, where
from warpfold.kernels.indexing import Point
from warpfold.kernels.memory import Guards, Memory
from warpfold.kernels.numbers import float_type
from warpfold.kernels.sampling import Sampler
from warpfold.kernels.structure import ceil_power
from warpfold.kernels.template import MAX_ROW, Access

_AT_ONCE = 16  # pixels that are located in one vector
_ALL_FILL, _ON_EDGE = -1, -2  # in place of the address of a pixel whose taps are not all inside the source
_PREFETCH_ROWS = 4


class RowSampler(Sampler):
    def locate_row(self, first: Point, last: Point) -> list[Value]:
        """What the `first` tile adds to addresses; then by x, the address of each first tap and each fraction."""
        node, code = self.node, self.code
        (start, *others), (end, *_) = self._positions(first), self._positions(last)
        self.memory.check(end - start + node.pixels <= MAX_ROW)
        kinds = [self.indexer.lane_type, *[float_type(node.format)] * len(node.axes) * (self.taps > 1)]
        sizes = [bits_in(kind) // 8 for kind in kinds]
        arrays = [code.offset(code.stack((MAX_ROW + _AT_ONCE) * size), start * -size) for size in sizes]
        with code.loop(0, (end - start + (node.pixels + _AT_ONCE - 1)) >> _AT_ONCE.bit_length() - 1) as k:
            x = start + k * _AT_ONCE
            positions = [code.lanes(I32, _AT_ONCE) + x, *others]
            firsts, fractions = zip(*[self._locate(row, positions) for row in self.matrix])
            at = self.bound([first], [axis.cell for axis in node.axes], firsts)[0].or_zero()
            is_interior = self.lies_inside(firsts, self.taps) & self.indexer.holds(node.room, at) & self.is_valid
            is_seen = self.is_valid & self.touches(firsts, self.taps) if node.border == "constant" else self.is_valid
            mark = where(is_seen, code.constant(kinds[0], _ON_EDGE), _ALL_FILL)
            addresses = where(is_interior, self.indexer.index(self.source.address, at), mark)
            for array, size, items in zip(arrays, sizes, (addresses, *fractions)):
                code.store(code.offset(array, x * size), items)
        return [self._added_by(first), *arrays]

    def sample(self, points: Sequence[Point]) -> list[Value]:
        """The samples at points that differ only in their channels."""
        node, code, given = self.node, self.code, self.memory
        (added, addresses, *fractions), x = given.buffers.located, self._positions(points[0])[0]
        self.memory = pixels = _Pixels(self, given)
        self.lanes = pixels.body.lanes

        def located(array: Value, kind: Type) -> Value:
            return code.offset(array, x * (bits_in(kind) // 8))

        def interior() -> list[Value]:
            again, size = code.opaque(located(addresses, marks.element)), bits_in(marks.element) // 8
            starts = [code.load(code.offset(again, k * size), marks.element) for k in range(node.pixels)]
            ahead, stride = self.distance_to_row(_PREFETCH_ROWS) - added, self.row_stride
            for base, y, start in itertools.product(map(self._added_by, points), range(self.taps), starts):
                given.prefetch(self.source, base + ahead + stride * y + start)
            kind, owners = float_type(node.format), [lane // pixels.slots for lane in range(self.lanes)]
            spread = [code.load(located(array, kind), vector(kind, node.pixels)).pick(owners) for array in fractions]
            corners = [Point({**point.values, **{axis.cell: 0 for axis in node.axes}}) for point in points]
            memory = _Pixels(self, given, (added, starts))
            return self.interpolate(memory, node.interior, corners, self.weights(spread), node.unrolled[0])

        def on_edge() -> list[Value]:
            lanes = pixels.every_lane(points[0])
            firsts, weights = self.locate([self.indexer.index(axis.position, lanes) for axis in node.axes])
            return self.anywhere(pixels, points, firsts, weights, node.unrolled[1])

        def elsewhere() -> list[Value]:
            return code.choose(marks.equals(_ALL_FILL).all(), lambda: self.fills(points), on_edge)

        marks = code.load(located(addresses, self.indexer.lane_type), vector(self.indexer.lane_type, node.pixels))
        samples = code.choose((marks >= 0).all(), interior, elsewhere, likely=True)
        return [each.pick([pixels.meant.index(lane) for lane in range(given.body.lanes)]) for each in samples]

    def _positions(self, point: Point) -> list[Value]:
        return [self.indexer.index(axis.position, point.or_zero()) for axis in self.node.axes]

    def _added_by(self, point: Point) -> Value:
        """The source's address for the image and the channels of `point`."""
        return self.indexer.index(self.source.address, point.or_zero())


class _Pixels(Memory):
    """Gathers a pixel at a time. Each has a power of two of lanes, since LLVM takes other vectors apart at branches."""

    def __init__(
        self, sampler: RowSampler, given: Memory, located: tuple[Value, Sequence[Value]] | None = None
    ) -> None:
        """With `located`, what is already in the pixels' addresses, and those addresses."""
        self.sampler, self.given, self.located, lanes = sampler, given, located, given.body.lanes
        self.channels = lanes // sampler.node.pixels
        self.slots = ceil_power(self.channels)
        self.within = [min(slot, self.channels - 1) for slot in range(self.slots)]
        self.meant = [first + channel for first in range(0, lanes, self.channels) for channel in self.within]
        super().__init__(given.indexer, given.buffers, given.body._replace(lanes=len(self.meant)), gpu=False)

    def every_lane(self, point: Point) -> Point:
        lanes = self.code.constant(vector(self.indexer.lane_type, len(self.meant)), self.meant)
        return point.bind(self.body.lane, lanes)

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
        starts = starts if self.located else starts[:: self.slots]
        words = [self._word(access, common, literal, start) for start in starts]
        whole = concatenate(words)
        return whole.pick([k + first + c for k in range(0, whole.lanes, words[0].lanes) for c in self.within])

    def _word(self, access: Access, common: Value, literal: int, start: Value) -> Value:
        item, items = integer(access.size), access.word // access.size
        if items == ceil_power(items) or not self.sampler.arithmetic.target.masks_loads(access.size):
            return self.read(access, common, literal, vector(item, items), 1, start)
        pointer = self.span(access, common + start + literal, access.word)
        return self.code.load_masked(pointer, vector(item, self.slots), self.code.lanes(I32, self.slots) < items)
