"""Prefetches on a CPU for a warp's later rows, whose taps lie about a steady distance past those of this one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from warpfold.jit.value import Value
from warpfold.kernels.indexing import Point
from warpfold.kernels.sampling import Sampler
from warpfold.kernels.structure import LINE, floor_power

# By the number of axes. A row of a volume crosses many more lines, so the cache holds fewer rows.
ROWS_AHEAD, _STEEP = {2: 4, 3: 2}, {2: 0.6, 3: 0.15}
_SPACING = 16  # bytes between prefetches along x
_MOST_SHARING = 4  # rows for which a steep warp prefetches once
_DEEP = 128  # bytes of a pixel, whose lines would be evicted if they came more than a row ahead
_CACHED = 4 << 20  # bytes of a source that is likely to be, and is then a fifth faster with few prefetches


class TapPrefetcher:
    def __init__(self, sampler: Sampler, points: Sequence[Point], channels: int, added: Value) -> None:
        """For a tile with so many `channels` in its lanes, whose located addresses include what some point `added`."""
        self.sampler, self.rank = sampler, len(sampler.matrix)
        addresses = [sampler.indexer.parts(sampler.source.address, point.or_zero()) for point in points]
        # Channels that share a cache line count as one plane.
        self.planes = [*dict.fromkeys([at.scalar - added + int(at.literal / LINE) * LINE for at in addresses])]
        self.depth = len(points) * channels * sampler.source.size
        self.cells_apart = -(-_SPACING * len(self.planes) // self.depth)

    def later_rows(self, x: Value, y: Value, located: Callable[[Value], Sequence[Value]]) -> None:
        """For the tile at (x, y). Its addresses are `located` twice, or all would be held in registers meanwhile."""
        sampler, ahead = self.sampler, ROWS_AHEAD[self.rank]
        # If the warp is steep or skips rows, nearly every tap has a line of its own. A steep one's next rows share it.
        sharing = floor_power(min(self.cells_apart, _MOST_SHARING))
        is_sparse = (sampler.climb > _STEEP[self.rank]) & (y & sharing - 1).equals(0)
        is_sparse |= abs(sampler.matrix[1][1]) > 1.3
        with sampler.code.when(is_sparse & (sampler.memory.length(sampler.source.buffer) > _CACHED)):
            rows, starts = self._rows_of_taps(ahead + sharing - 1), located(sampler.code.opaque(x))
            for plane, row, start in itertools.product(self.planes, rows, starts):
                self._prefetch(plane + row + start)
        rows = self._rows_of_taps(min(ahead, max(_DEEP // self.depth, 1)))
        is_deep = self.depth >= _DEEP and self.rank == 2  # then the row before has asked for all of the upper taps
        self.spaced(rows[-1:] if is_deep else rows, located(x))

    def spaced(self, rows: Sequence[Value], starts: Sequence[Value]) -> None:
        """A few of the cells that lie `rows` bytes past the `starts`. The rows take turns."""
        starts = starts[:: self.cells_apart]
        for plane, turn in itertools.product(self.planes, range(max(len(starts), len(rows)))):
            self._prefetch(plane + rows[turn % len(rows)] + starts[turn % len(starts)])

    def _rows_of_taps(self, ahead: int) -> list[Value]:
        """The bytes from a first tap to each row of the taps that lie so many rows further down."""
        rows = [self.sampler.distance_to_row(ahead)]
        for axis in range(1, self.rank):
            rows = [row + self.sampler.stride(axis) * tap for row in rows for tap in range(self.sampler.taps)]
        return rows

    def _prefetch(self, address: Value) -> None:
        self.sampler.memory.prefetch(self.sampler.source, address)
