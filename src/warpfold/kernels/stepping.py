"""Locates a row of a warp's samples on a CPU by additions, from tables of what x adds to each coordinate.

The tables serve every row of a task. They keep cells and fractions apart, so that any slope fits 32 bits, and the
fractions are exact in float32. The results are those of `coordinates.anchored`, in under half the instructions.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import sub

from warpfold.jit.value import F32, F64, I32, I64, Value, bits_in, vector
from warpfold.kernels.coordinates import PLACES, anchored, low_word, split_anchored
from warpfold.kernels.indexing import Point
from warpfold.kernels.memory import Memory
from warpfold.kernels.numbers import Arithmetic
from warpfold.kernels.row_sampling import RowSampler
from warpfold.kernels.sampling import Evaluate
from warpfold.kernels.template import MAX_ROW, Interpolation
from warpfold.program.values import REACH

Scale = Sequence[Value | int]  # what one cell along each axis of the source counts for


class SteppedSampler(RowSampler):
    def __init__(
        self, node: Interpolation, memory: Memory, arithmetic: Arithmetic, evaluate: Evaluate, first: Point, last: Point
    ) -> None:
        super().__init__(node, memory, arithmetic, evaluate, first, last)
        self.steps = Steps(self, [[*map(self.stride, range(len(self.matrix)))]], MAX_ROW)
        # Otherwise a row's coordinates at x = 0 could lie beyond the range of the fixed point.
        self.has_interior &= (abs(self.matrix[0][0]) + self.climb) * self.right.to(F64) < REACH / 4

    def _addresses(self, first: Point, column: Value, positions: Sequence[Value]) -> tuple[Value, Sequence[Value]]:
        (offsets,), fractions = self.steps.located(column, positions[1:])
        return offsets + self._added_by(first), fractions


class Steps:
    def __init__(self, sampler: RowSampler, scales: Sequence[Scale], most: int) -> None:
        """For vectors that start in any of the sampler's columns, of which there are at `most` so many."""
        self.sampler, self.code, self.scales = sampler, sampler.code, scales
        self.lanes, self.kind, self.length = sampler.at_once, sampler.indexer.lane_type, most + sampler.at_once
        self.cells = [self.code.stack(self.length * bits_in(self.kind) // 8) for _ in scales]
        self.fractions = [self.code.stack(2 * self.length * 4) for _ in sampler.matrix]
        vectors = (sampler.right - sampler.left + (2 * self.lanes - 1)) // self.lanes
        self.code.accumulate(vectors, [sampler.dealt_columns(sampler.left)], self._tabulate)

    def _tabulate(self, number: Value, xs: Sequence[Value]) -> list[Value]:
        """A tie is rounded to even, so a row that starts at an odd fixed-point number has fractions of its own."""
        code, cells, column = self.code, [], number * self.lanes
        for table, (slope, *_) in zip(self.fractions, self.sampler.matrix):
            starts = [code.constant(F64, places * 2.0**-PLACES) for places in (0, 1)]
            even, odd = [self.sampler.in_order(anchored([slope, start], xs)) for start in starts]
            cell, fraction = split_anchored(even, is_near=True)
            tie = (low_word(odd) - low_word(even) - 1).to(F32) * 2.0**-PLACES
            code.store(code.item(table, F32, column), fraction)
            code.store(code.item(table, F32, column + self.length), fraction + tie)
            cells.append(cell)
        for table, scale in zip(self.cells, self.scales):
            code.store(code.item(table, self.kind, column), self._scaled(cells, scale))
        return [xs[0] + self.lanes]

    def located(self, column: Value, others: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        """Of a vector in the row at `others`: its first taps in each scale, and its fractions on each axis.

        Its `column` is counted from the left one.
        """
        code, sampler, firsts, borrows, fractions, sums = self.code, self.sampler, [], [], [], []
        for table, row in zip(self.fractions, sampler.matrix):
            start = sampler.anchored(row[1:], others)
            cell, fraction = split_anchored(start, is_near=True)
            steps = code.item(code.item(table, F32, (low_word(start) & 1).to(I64) * self.length), F32, column)
            excess = code.load(steps, vector(F32, self.lanes)) + (fraction - 1)
            firsts.append(cell + (1 - (sampler.taps - 1) // 2))
            borrows.append(excess.view(I32).signed_shift(31))  # all ones where the fractions did not reach a cell
            fractions.append(excess + (borrows[-1] & code.constant(F32, 1.0).view(I32)).view(F32))
        for table, scale in zip(self.cells, self.scales):
            steps = code.load(code.item(table, self.kind, column), vector(self.kind, self.lanes))
            borrowed = [borrow.to(self.kind) & unit for borrow, unit in zip(borrows, scale)]
            sums.append(reduce(sub, borrowed, steps + self._scaled(firsts, scale)))
        return sums, fractions

    def _scaled(self, cells: Sequence[Value], scale: Scale) -> Value:
        first, *others = [cell.to(self.kind) * unit for cell, unit in zip(cells, scale)]
        return sum(others, first)
