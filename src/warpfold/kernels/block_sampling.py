"""Sampling on a CPU, with lanes arranged as a block four cells wide, whose taps lie close together at any angle.

Unless the warp shrinks the image by more than about 1.4, all taps of a 4×4 block lie in 8×8 cells of the source.
That patch is loaded into registers and the taps are looked up there by byte permutes, which takes less than half the
instructions of gathering them.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from operator import add, and_, or_

from warpfold.jit.shuffles import interleave
from warpfold.jit.value import F64, I32, Value, integer, minimum, multiply_add, vector, where
from warpfold.kernels.coordinates import PLACES, cell_of, fixed_point, fraction_of, low_word, transformed
from warpfold.kernels.indexing import Point
from warpfold.kernels.memory import Memory
from warpfold.kernels.patches import BorderedSquare, PatchMemory, Square
from warpfold.kernels.sampling import Sampler
from warpfold.kernels.structure import ceil_power
from warpfold.kernels.template import BLOCK_WIDTH, PATCH_SIDE, Patch

_PREFETCH_ROWS = 16


class BlockSampler(Sampler):
    def sample(self, points: Sequence[Point]) -> list[Value]:
        """The samples of a tile as many rows high as a block."""
        body, wanted = self.memory.body, range(self.lanes)
        self.lanes = ceil_power(self.lanes)
        self.memory = Memory(
            self.indexer, self.memory.buffers, body._replace(lanes=self.lanes), self.memory.target, gpu=False
        )
        first = points[0].bind(body.lane, 0)
        origin = [self.indexer.index(axis.position, first) for axis in self.node.axes]
        if self.node.border == "constant":
            blocks = partial(self._by_blocks, points, origin)
            rows = self.code.choose(self._misses(origin), lambda: self.fills(points), blocks)
        else:
            rows = self._by_blocks(points, origin)
        return [row.pick(wanted) for row in rows]

    def _misses(self, origin: Sequence[Value]) -> Value:
        """Whether the tile at `origin` is surely clear of the source."""
        halves, is_clear = (self.lanes / 2, self.lanes / 2 / BLOCK_WIDTH), []
        for row, size in zip(self.matrix, self.sizes):
            middle, reach = row[-1] - size.to(F64) * 0.5, size.to(F64) * 0.5 + self.taps
            for entry, half in zip(row[:-1], halves):
                middle, reach = multiply_add(entry, half, middle), multiply_add(abs(entry), half + 1, reach)
            is_clear.append(abs(transformed([*row[:-1], middle], origin)) > reach)
        return reduce(or_, is_clear)

    def _by_blocks(self, points: Sequence[Point], origin: Sequence[Value]) -> list[Value]:
        node, code, indexer, lanes = self.node, self.code, self.indexer, self.lanes
        patch = node.layout
        assert isinstance(patch, Patch)
        blocks, size = lanes // BLOCK_WIDTH, ceil_power(node.format.size)
        channels = [point for point in points if point.values[patch.rows] == 0]
        results = [code.stack(blocks * lanes * size) for _ in channels]
        corners = [fixed_point([*row[:-1], row[-1] + (self._least(row) + self.bias)], origin) for row in self.matrix]
        (x, y), ahead = self._within(), self.distance_to_row(_PREFETCH_ROWS)

        def sample_block(block: Value, carried: list[Value]) -> list[Value]:
            xs, *corners = carried
            positions = [xs, y + origin[1].to(F64)]
            firsts = [cell_of(corner) - (self.taps - 1) // 2 for corner in corners]
            for point in channels:
                self._prefetch(self.address(point, firsts).scalar + ahead)
            samples = self._from_patch(patch, channels, corners, firsts, positions)
            for result, sample in zip(results, samples):
                code.store(code.offset(result, block * (lanes * size)), sample)
            steps = [fixed_point([row[0] * BLOCK_WIDTH], []) for row in self.matrix]
            return [xs + BLOCK_WIDTH, *map(add, corners, steps)]

        code.accumulate(indexer.number(blocks), [x + origin[0].to(F64), *corners], sample_block)
        rows = {}
        for point, result in zip(channels, results):
            stored = [
                code.load(code.offset(result, k * lanes * size), vector(integer(size), lanes)) for k in range(blocks)
            ]
            for down, row in enumerate(interleave(stored, BLOCK_WIDTH)):
                rows[_identity(point.bind(patch.rows, down))] = row
        return [rows[_identity(point)] for point in points]

    def _within(self) -> list[Value]:
        """Each lane's (x, y) in its block."""
        lane = self.code.lanes(I32, self.lanes)
        return [(lane & BLOCK_WIDTH - 1).to(F64), (lane >> BLOCK_WIDTH.bit_length() - 1).to(F64)]

    def _least(self, row: Sequence[Value]) -> Value:
        """A block's least coordinate on one axis of the source, less that of its first lane, and a little less."""
        return (minimum(row[0], 0) + minimum(row[1], 0)) * (BLOCK_WIDTH - 1) - 2.0**-16

    def _prefetch(self, start: Value) -> None:
        """Ask for a few rows of the source. A slanted path through memory is more than the hardware can foresee."""
        stride = self.stride(1)
        for y in range(BLOCK_WIDTH):
            self.memory.prefetch(self.source, start + stride * y)

    def _from_patch(
        self,
        patch: Patch,
        channels: Sequence[Point],
        corners: Sequence[Value],
        firsts: Sequence[Value],
        positions: Sequence[Value],
    ) -> list[Value]:
        node, code = self.node, self.code
        spreads = [(abs(row[0]) + abs(row[1])) * (BLOCK_WIDTH - 1) < PATCH_SIDE - 2.01 for row in self.matrix]
        room = where(reduce(and_, spreads, self.is_valid), self.indexer.number(patch.room), 0)
        starts, square = [self.address(point, firsts) for point in channels], Square(self, patch, firsts)
        is_ordered = all(name >= 0 for name, _ in self.source.address.terms)  # as rolled channels would not be
        extremes = (channels[0], channels[-1]) if is_ordered else channels
        fits = reduce(and_, [self.address(point, firsts).total().below(room) for point in extremes])

        def looked_up(square: Square, *, needs_fill: bool = False) -> list[Value]:
            # Lanes are measured from the patch's corner, for which 32 bits are plenty.
            fixed = [
                low_word(self.anchored(row, positions)) - (corner.to(I32) & -1 << PLACES)
                for row, corner in zip(self.matrix, corners)
            ]
            cells, weights = [each >> PLACES for each in fixed], self.weights(list(map(fraction_of, fixed)))
            memory = PatchMemory(square, cells, min(start.literal for start in starts))
            if needs_fill:
                return self.anywhere(memory, channels, list(map(add, cells, firsts)), weights, 2)
            return self.interpolate(memory, node.interior, channels, weights, 2)

        def elsewhere() -> list[Value]:
            # Shrunk, wide pixels lie a cache line or more apart, and each must be asked for.
            gathered = partial(self.gathered, channels, positions, ahead=BLOCK_WIDTH * (patch.pitch > 2))
            if node.border == "constant":
                on_rim = partial(looked_up, square, needs_fill=True)
                return code.choose(fits & self.touches(firsts, square.side), on_rim, gathered)
            bordered = BorderedSquare(self, patch, firsts)
            return code.choose((room > 0) & bordered.fits(extremes), partial(looked_up, bordered), gathered)

        is_interior = fits & self.lies_inside(firsts, square.side)
        return code.choose(is_interior, partial(looked_up, square), elsewhere, likely=True)


def _identity(point: Point) -> frozenset[tuple[int, Value | int]]:
    return frozenset(point.values.items())
