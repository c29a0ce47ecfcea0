"""Sampling on a CPU, with lanes arranged as a block four cells wide, whose taps lie close together at any angle.

Unless the warp shrinks the image by more than about 1.4, all taps of a 4×4 block lie in 8×8 cells of the source.
That patch is loaded into registers and the taps are looked up there by byte permutes, which takes less than half the
instructions of gathering them.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from operator import add, and_, or_

from warpfold.jit.shuffles import concatenate, interleave, look_up
from warpfold.jit.value import F64, I8, I32, Value, integer, minimum, multiply_add, vector, where
from warpfold.kernels.coordinates import PLACES, fixed_point, fraction_of, low_word, transformed
from warpfold.kernels.indexing import Parts, Point
from warpfold.kernels.memory import Guards, Memory
from warpfold.kernels.sampling import Sampler
from warpfold.kernels.structure import ceil_power
from warpfold.kernels.template import BLOCK_WIDTH, PATCH_SIDE, Access, Patch

_PREFETCH_ROWS = 16


class BlockSampler(Sampler):
    def sample(self, points: Sequence[Point]) -> list[Value]:
        """The samples of a tile as many rows high as a block."""
        body, wanted = self.memory.body, range(self.lanes)
        self.lanes = ceil_power(self.lanes)
        self.memory = Memory(self.indexer, self.memory.buffers, body._replace(lanes=self.lanes), gpu=False)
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
            firsts = [_cell(corner) - (self.taps - 1) // 2 for corner in corners]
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

    def address(self, point: Point, cells: Sequence[Value]) -> Parts:
        """Of one cell of the source, in the channel of `point`."""
        (at,) = self.bound([point], [axis.cell for axis in self.node.axes], cells)
        return self.indexer.parts(self.source.address, Point({**at.values, **{axis.tap: 0 for axis in self.node.axes}}))

    def _within(self) -> list[Value]:
        """Each lane's (x, y) in its block."""
        lane = self.code.lanes(I32, self.lanes)
        return [(lane & BLOCK_WIDTH - 1).to(F64), (lane >> BLOCK_WIDTH.bit_length() - 1).to(F64)]

    def _least(self, row: Sequence[Value]) -> Value:
        """A block's least coordinate on one axis of the source, less that of its first lane, and a little less."""
        return (minimum(row[0], 0) + minimum(row[1], 0)) * (BLOCK_WIDTH - 1) - 2.0**-16

    def _prefetch(self, start: Value) -> None:
        """Ask for a few rows of the source. A slanted path through memory is more than the hardware can foresee."""
        stride = self.row_stride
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
        starts, side = [self.address(point, firsts) for point in channels], PATCH_SIDE + self.taps // 4 * 2
        is_ordered = all(name >= 0 for name, _ in self.source.address.terms)  # as rolled channels would not be
        extremes = (starts[0], starts[-1]) if is_ordered else starts
        fits = reduce(and_, [start.total().below(room) for start in extremes])

        def looked_up(*, on_edge: bool) -> list[Value]:
            # Lanes are measured from the patch's corner, for which 32 bits are plenty.
            fixed = [
                low_word(self.anchored(row, positions)) - (corner.to(I32) & -1 << PLACES)
                for row, corner in zip(self.matrix, corners)
            ]
            cells, weights = [each >> PLACES for each in fixed], self.weights(list(map(fraction_of, fixed)))
            memory = _PatchMemory(self, patch, firsts, cells, min(start.literal for start in starts))
            if on_edge:
                return self.anywhere(memory, channels, list(map(add, cells, firsts)), weights, 2)
            return self.interpolate(memory, node.interior, channels, weights, 2)

        def elsewhere() -> list[Value]:
            # Shrunk, wide pixels lie a cache line or more apart, and each must be asked for.
            gathered = partial(self.gathered, channels, positions, ahead=BLOCK_WIDTH * (patch.pitch > 2))
            if node.border != "constant":
                return gathered()
            return code.choose(fits & self.touches(firsts, side), partial(looked_up, on_edge=True), gathered)

        is_interior = fits & self.lies_inside(firsts, side)
        return code.choose(is_interior, partial(looked_up, on_edge=False), elsewhere, likely=True)


class _PatchMemory(Memory):
    """Serves a sample's taps from the patch that starts at `firsts`, in which the lanes' first taps are at `cells`."""

    def __init__(
        self, sampler: BlockSampler, patch: Patch, firsts: Sequence[Value], cells: Sequence[Value], lowest: int
    ) -> None:
        super().__init__(sampler.indexer, sampler.memory.buffers, sampler.memory.body, gpu=False)
        self.sampler, self.patch, self.firsts, self.cells, self.lowest = sampler, patch, firsts, cells, lowest

    def gather(self, access: Access, point: Point, guards: Guards) -> Value:
        pitch, row_bytes = self.patch.pitch, self.patch.row_bytes
        column, row = (point.unrolled(axis.tap) for axis in self.sampler.node.axes)
        offset, _, start = self.sampler.address(point, self.firsts)
        (right, column), (down, row) = divmod(column, 2), divmod(row, 2)  # each 2×2 of a cubic's taps has its own patch
        # A pixel's channels share a patch.
        byte = start - self.lowest if start - self.lowest + access.size <= pitch else 0
        stride, kind = self.indexer.number(self.patch.stride), vector(I32, row_bytes // 4)
        rows = [
            self.read(access, offset + stride * (2 * down + y), start - byte + 2 * right * pitch, kind, 1)
            for y in range(PATCH_SIDE)
        ]
        x, y = self.cells
        if pitch == 1:  # one word holds all four taps
            word, byte = self._words(rows, x, y), 2 * row + column
        elif pitch == 2:  # or both neighbours
            word, byte = self._words(rows, x, y + row), byte + column * pitch
        else:  # a lookup reaches four of these rows, and every lane needs one even and one odd
            even, odd = self._words(rows[::2], x + column, y + 1 >> 1), self._words(rows[1::2], x + column, y >> 1)
            word = where((y & 1).equals(0), *(even, odd)[:: -1 if row else 1])
        return (word >> 8 * byte).to(integer(ceil_power(access.size)))

    def _words(self, rows: Sequence[Value], x: Value, y: Value) -> Value:
        """For each lane, four bytes from its pixel on. If pixels are bytes, the last two are from the row below."""
        half, pitch = len(rows) // 2, self.patch.pitch
        table = concatenate(rows[:half]), concatenate(rows[half:])
        if pitch == 4:
            return look_up(*table, y * PATCH_SIDE + x)
        starts = (y * self.patch.row_bytes + (x + x + x if pitch == 3 else x * pitch)).view(I8)
        steps = [0, 1, self.patch.row_bytes, self.patch.row_bytes + 1] if pitch == 1 else [0, 1, 2, 3]
        indices = starts.pick([lane & ~3 for lane in range(starts.lanes)]) + self.code.constant(
            starts.ir.type, steps * x.lanes
        )
        return look_up(*table, indices).view(I32)


def _cell(fixed: Value) -> Value:
    return fixed.code.pure("ashr", *fixed.pair(PLACES))


def _identity(point: Point) -> frozenset[tuple[int, Value | int]]:
    return frozenset(point.values.items())
