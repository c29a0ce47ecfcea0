"""Sampling on a CPU from an excerpt of the source; see `cpu.excerpts`. It has no rim, and gives the same bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import and_
from typing import NamedTuple

from warpfold.jit.value import F64, I64, Value, maximum, minimum, pack, where
from warpfold.kernels.indexing import Point
from warpfold.kernels.memory import Memory
from warpfold.kernels.numbers import Arithmetic
from warpfold.kernels.row_sampling import RowSampler
from warpfold.kernels.sampling import Evaluate, Fetch, Sampler
from warpfold.kernels.stepping import Steps
from warpfold.kernels.template import Body, Interpolation, Row
from warpfold.program.values import REACH

_ENLARGING = 0.5  # cells of the source for each step, under which there is little to copy


class Range(NamedTuple):
    """Of the cells that first taps lie in, on one axis. Both ends are included."""

    low: Value
    high: Value

    def clamped(self, least: Value | int, most: Value) -> Range:
        return Range(*[minimum(maximum(end, least), most) for end in self])


class ExcerptSampler(RowSampler):
    def __init__(
        self, node: Interpolation, memory: Memory, arithmetic: Arithmetic, evaluate: Evaluate, first: Point, last: Point
    ) -> None:
        assert isinstance(node.layout, Row) and node.layout.excerpt
        self.excerpt, self.first = node.layout.excerpt, first
        self.direct = Sampler(node, memory, arithmetic, evaluate, first)
        super().__init__(node._replace(interior=self.excerpt.taps), memory, arithmetic, evaluate, first, last)
        self.reached = self.box = self._reached(self.left)
        self.is_clamped = node.border in ("constant", "edge")  # then all cells further out are alike
        if self.is_clamped:
            self.box = [cells.clamped(-self.taps, size) for cells, size in zip(self.reached, self.sizes)]

    def suits(self) -> Value:
        """Whether each strip of the tiles has an excerpt that fits, and is likely to gain by it."""
        (columns, rows), room = self.excerpt.strip, self.excerpt.side - self.taps - 2
        tests = [abs(row[0]) * columns + abs(row[1]) * rows < room for row in self.matrix]
        # Further out, coordinates are clamped. Those of x = 0 are what `Steps` are added to.
        tests += [(end + REACH // 2).below(REACH) for cells in self._reached(self.left & 0) for end in cells]
        enlarges = abs(self.matrix[0][0]) + self.climb < _ENLARGING
        gains = enlarges | (self.climb * 100 >= self.indexer.number(self.excerpt.steep).to(F64))
        if self.node.border != "constant":
            gains |= ~reduce(and_, [self.lies_inside(corner, self.taps) for corner in zip(*self.reached)])
        return reduce(and_, tests, self.is_valid & gains & ~self.is_mostly_fill())

    def is_mostly_fill(self) -> Value:
        """Then most tiles need no samples at all."""
        inside, whole = [(x.high - x.low + 1) * (y.high - y.low + 1) for x, y in (self.box, self.reached)]
        return (inside * 3 < whole) & (self.node.border == "constant")

    def copy(self, emit: Callable[[Body, Point], None]) -> None:
        """Fill the excerpt: in vectors where its columns are the source's, and cell by cell beside those."""
        code, (x, y), excerpt, width = self.code, self.node.axes, self.excerpt, self.sizes[0].to(I64)
        (left, right), (top, bottom) = [(low.to(I64), high.to(I64) + self.taps) for low, high in self.box]

        def beside(column: Value) -> Value:
            return where(column.below(width), width, column)

        with code.loop(top, bottom) as row:
            at = {**self.first.values, y.cell: row - top, y.far: row + REACH}

            def copy_vector(column: Value) -> Value:
                start = minimum(column, width - excerpt.inside.lanes)
                emit(excerpt.inside, Point({**at, x.cell: start - left, excerpt.start: start}))
                return column + excerpt.inside.lanes

            def copy_cell(column: Value) -> Value:
                emit(excerpt.outside, Point({**at, x.cell: column - left, x.far: column + REACH}))
                return beside(column + 1)

            for start, stop, step in [
                (maximum(left, 0), minimum(right, width), copy_vector),
                (beside(left), right, copy_cell),
            ]:
                with code.when(start < stop):
                    code.advance(start, stop, step)

    def rows(self, following: Point) -> Callable[[Point], Fetch]:
        """What samples the row from a tile on. Meanwhile it prefetches for the strip that starts at `following`."""
        self.ahead = self._ahead(following)
        self.steps = None if self.is_double else Steps(self, [(1, 0), (0, 1)], self.excerpt.strip[0])

        def sampler(first: Point) -> Fetch:
            arrays = self._locate_row(first, (self.left, self.right + 1))
            return partial(self._unpadded, partial(self._interior, self._added_by(first), arrays))

        return sampler

    def _reached(self, left: Value) -> list[Range]:
        """Rounding is monotonic, so the corners have the extremes."""
        corners = pack([left, self.right] * 2), pack([self.top, self.top, self.bottom, self.bottom])
        firsts = [self._locate(row, corners)[0] for row in self.matrix]
        return [Range(cells.least(), cells.greatest()) for cells in firsts]

    def _addresses(self, first: Point, column: Value, positions: Sequence[Value]) -> tuple[Value, Sequence[Value]]:
        firsts, fractions = self.steps.located(column, positions[1:]) if self.steps else self._first_taps(positions)
        lows = [low for low, _ in self.box]
        cells = [first - low for first, low in zip(firsts, lows)]
        if self.fills_exactly:
            touches = self.direct.touches([cell + low for cell, low in zip(cells, lows)], self.taps)
            fractions = [where(touches, fraction, 0) for fraction in fractions]
        if self.is_clamped:
            cells = [minimum(maximum(cell, 0), high - low) for cell, (low, high) in zip(cells, self.box)]
        return self._at(first, (cells, fractions))

    def _ahead(self, following: Point) -> Callable[[Point], list[Value]]:
        """For each tile, addresses as far into the next strip's source as the tile is into this strip."""
        direct, corners, box = self.direct, [self._origin(tile) for tile in (self.first, following)], []
        for row, (low, high), size in zip(self.matrix, self.reached, self.sizes):
            here, there = [self._locate(row, corner)[0] for corner in corners]
            box.append(Range(low + (there - here), high + (there - here) + self.taps).clamped(0, size))
        (left, right), (top, bottom) = box
        planes = dict.fromkeys(
            [direct.address(each.or_zero(), [left, top]).scalar for each in self._channels(following)]
        )
        length, height = direct.stride(0) * (right - left + 2 * self.row.pixels), (bottom - top).to(I64)
        columns, rows = self.right - self.left + 1, self.bottom - self.top + 1
        across, down = self.code.pure("sdiv", length << 8, columns), self.code.pure("sdiv", height << 8, rows)  # 256ths

        def addresses(tile: Point) -> list[Value]:
            x, y = self._origin(tile)
            along, row = ((x - self.left) * across).signed_shift(8), (y - self.top) * down >> 8
            return [plane + (row + k) * direct.stride(1) + along for plane in planes for k in range(2)]

        return addresses

    def _prefetch(self, points: Sequence[Point], added: Value, arrays: Sequence[Value]) -> None:
        for address in self.ahead(points[0]):
            self.memory.prefetch(self.direct.source, address)
