"""Sampling on a CPU, for matrices that only scale and shift.

Then every row has the same taps along x. So a task locates those once, blends each row of the source along x once, and
keeps the last few such rows to blend along y. The terms and their order are the usual ones, and so are the bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from warpfold.jit.value import I32, I64, Value, bits_in, integer, maximum, minimum, vector, where
from warpfold.kernels.indexing import Point
from warpfold.kernels.memory import Memory
from warpfold.kernels.numbers import Arithmetic, Parts, float_type
from warpfold.kernels.regions import regions_of
from warpfold.kernels.row_sampling import RowSampler, Run, Taps
from warpfold.kernels.sampling import Evaluate
from warpfold.kernels.structure import ceil_power, odd_lines
from warpfold.kernels.tap_prefetching import TapPrefetcher
from warpfold.kernels.template import MAX_ROW, Interpolation, Node
from warpfold.program.values import REACH

_ROWS_AHEAD = 2  # of the result, whose source is prefetched


class UprightSampler(RowSampler):
    def __init__(
        self, node: Interpolation, memory: Memory, arithmetic: Arithmetic, evaluate: Evaluate, first: Point, last: Point
    ) -> None:
        super().__init__(node, memory, arithmetic, evaluate, first, last)
        code, pixels, (end, _) = self.code, self.row.pixels, self._origin(last)
        memory.check(~self.is_valid | (self.matrix[0][1].equals(0) & self.matrix[1][0].equals(0)))
        regions = regions_of(self, self.row, [self.top], self.has_interior, axes=1)
        ((start, _), (_, stop)), (interior,) = regions.rim, regions.interior
        self.seen = start, stop  # the tiles that have a tap in the source's columns
        self.spans = [(maximum(low, self.left), minimum(high, end + 1)) for low, high in (self.seen, interior)]
        self.added, self.arrays = self._added_by(first), self._locate_row(first, interior)
        self.points = self._channels(first)

        # A kept row has a plane for each part of each channel, and one that says which cells must be the fill itself.
        item = float_type(node.format) if self.taps > 1 else integer(ceil_power(node.format.size))
        self.kind, self.parts = vector(item, self.lanes), len(self.points) * (node.format.parts if self.taps > 1 else 1)
        self.item_bytes = bits_in(item) // 8
        self.pixel_bytes = self.lanes // pixels * self.item_bytes
        self.plane_bytes = odd_lines((MAX_ROW + 2 * pixels) * self.pixel_bytes)
        self.kept = code.heap(self.taps * (self.parts + 1) * self.plane_bytes)
        self.kept_rows = code.stack(4 * self.taps)  # which row of the source each is, at first none
        code.store(self.kept_rows, code.constant(I32, 2 * REACH).splat(self.taps))

    def runs(self, first: Point) -> list[Run]:
        code, y, height = self.code, self._origin(first)[1], self.sizes[1]
        (row, fraction), (later, _) = [self._locate(self.matrix[1], [self.left, y + k]) for k in (0, _ROWS_AHEAD)]
        ahead = where(self.matrix[1][1] < 0, minimum(later - row, -_ROWS_AHEAD), maximum(later - row, _ROWS_AHEAD))
        is_seen = (row + (self.taps - 1)).below(height + (self.taps - 1)) | (self.node.border != "constant")
        with code.when(is_seen), code.loop(row, row + self.taps) as needed:
            place, source_row = code.item(self.kept_rows, I32, needed & self.taps - 1), self._bordered(needed)
            with code.when(~code.load(place, I32).equals(source_row)):
                code.store(place, source_row)
                self._keep(source_row, needed, self.stride(1) * (self._bordered(needed + ahead) - source_row))
        start, stop = self.seen[0], where(is_seen, self.seen[1], 0)
        clear = [(start & 0, start), (stop, self.indexer.number(2 * REACH))]
        return [self._run(clear, self.fills), self._run([(start, stop)], partial(self._along_y, row, fraction))]

    def _bordered(self, row: Value) -> Value:
        """The row of the source that the border reads for it. So rows outside have an interior too, and may repeat."""
        if not self.row.bordered:
            return row
        far = Point({self.node.axes[1].far: row.to(I64) + REACH})
        return self.indexer.index(self.row.bordered, far).to(I32)

    def _keep(self, row: Value, kept_as: Value, ahead: Value) -> None:
        """Blend a row of the source along x: its interior, then the rim on either side."""
        code, pixels, ((start, stop), (first, last)) = self.code, self.row.pixels, self.spans
        has_interior = (first < last) & row.below(self.sizes[1])

        def store(x: Value, parts: Parts, touches: Value) -> None:
            planes = [*parts, *[touches.splat(self.lanes).to(integer(self.item_bytes))] * self.fills_exactly]
            for plane, part in enumerate(planes):
                code.store(self._place(kept_as, plane, x), part)

        def inside(x: Value) -> Value:
            store(at := minimum(x, last - 1), self._inside(row, at, ahead), code.constant(I32, -1))
            return x + pixels

        def beside(x: Value) -> Value:
            return where(has_interior & (x >= first), maximum(x, last + (pixels - 1)), x)

        def outside(x: Value) -> Value:
            store(x, *self._outside(row, x))
            return beside(x + pixels)

        with code.when(has_interior):
            code.advance(first, last + (pixels - 1), inside)
        with code.when((start < stop) & (beside(start) < stop + (pixels - 1))):
            code.advance(beside(start), stop + (pixels - 1), outside)

    def _inside(self, row: Value, x: Value, ahead: Value) -> Parts:
        (across, down), (starts, fractions) = self.node.axes, self._located(self.arrays[:2], x)
        points = [Point({**point.values, across.cell: 0, down.cell: row.to(I64), down.tap: 0}) for point in self.points]
        TapPrefetcher(self, points, self.memory.channels, self.added).spaced([ahead], starts)
        memory = self._gatherer(self.added, starts)
        return self._along_x(memory, self.node.interior, points, fractions, self.node.unrolled[0])

    def _outside(self, row: Value, x: Value) -> tuple[Parts, Value]:
        """The blends under the border rule, and whether each has a tap in the source's columns."""
        across, down = self.node.axes
        first, fraction = self._locate(self.matrix[0], [self._columns(x), self.top])
        points = [Point({**point.values, down.far: row.to(I64) + REACH, down.tap: 0}) for point in self.points]
        far = self.bound(points, [across.far], [first + REACH])
        parts = self._along_x(self.memory, self.node.anywhere, far, [fraction], self.node.unrolled[1])
        return parts, self.touches([first], self.taps)

    def _along_x(
        self, memory: Memory, source: Node, points: Sequence[Point], fractions: Sequence[Value], unrolled: int
    ) -> Parts:
        if self.taps == 1:
            return self.interpolate(memory, source, points, [], unrolled)
        weights = self.weights(list(map(self.memory.spread, fractions)))
        return self._blend(partial(self.evaluate, memory, source), points, weights, unrolled)

    def _along_y(self, row: Value, fraction: Value, points: Sequence[Point]) -> list[Value]:
        x = self._origin(points[0])[0]

        def taken(tap: Value | int) -> Parts:
            return [self.code.load(self._place(row + tap, plane, x), self.kind) for plane in range(self.parts)]

        if self.taps == 1:
            return taken(0)
        samples = self.encoded(self._weighted(taken, self.weights([fraction, fraction])[1]))
        if not self.fills_exactly:
            return samples
        touches = self.code.load(self._place(row, self.parts, x), vector(integer(self.item_bytes), self.lanes)) < 0
        return [where(touches, *pair) for pair in zip(samples, self.fills(points))]

    def _place(self, row: Value, plane: int, x: Value) -> Value:
        start = self.code.offset(self.kept, (row & self.taps - 1).to(I64) * ((self.parts + 1) * self.plane_bytes))
        start = self.code.offset(start, self.left * -self.pixel_bytes)
        return self.code.offset(self.code.offset(start, x * self.pixel_bytes), plane * self.plane_bytes)

    def _first_taps(self, positions: Sequence[Value]) -> Taps:
        """In the source's first row."""
        (columns, _), fractions = super()._first_taps(positions)
        return [columns, columns & 0], fractions
