"""A square of a warp's source, held in registers, in which a block's taps are looked up by byte permutes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import and_

from warpfold.jit.shuffles import concatenate, look_up, permute_bytes
from warpfold.jit.value import I8, I32, Value, integer, vector, where
from warpfold.kernels.indexing import Point
from warpfold.kernels.memory import Guards, Memory
from warpfold.kernels.sampling import Sampler
from warpfold.kernels.structure import ceil_power
from warpfold.kernels.template import PATCH_SIDE, Access, Patch
from warpfold.program.values import REACH


class Square:
    """The cells from `firsts` on, as they lie in memory. Each 2×2 of a cubic's taps has its own patch of them."""

    def __init__(self, sampler: Sampler, patch: Patch, firsts: Sequence[Value]) -> None:
        self.sampler, self.patch, self.firsts, self.code = sampler, patch, firsts, sampler.code
        self.side, self.stride = PATCH_SIDE + sampler.taps // 4 * 2, sampler.indexer.number(patch.stride)

    def rows(self, point: Point, right: int, down: int, byte: int) -> list[Value]:
        """Of the patch that lies `right` and `down` from the corner. The channel of `point` is at `byte` in a pixel."""
        offset, _, start = self.sampler.address(point, self.firsts)
        start += right * self.patch.pitch - byte
        return [self._row(offset + self.stride * (down + y), start) for y in range(PATCH_SIDE)]

    def _row(self, offset: Value, literal: int) -> Value:
        return self.sampler.memory.read(self.sampler.source, offset, literal, vector(I32, self.patch.row_bytes // 4), 1)


class BorderedSquare(Square):
    """The same cells under a border rule. Neighbours stay neighbours, so a row is still one load, rearranged."""

    def __init__(self, sampler: Sampler, patch: Patch, firsts: Sequence[Value]) -> None:
        super().__init__(sampler, patch, firsts)
        indexer, steps = sampler.indexer, self.code.lanes(I32, 2 * PATCH_SIDE) + REACH
        far = [steps + first.to(I32) for first in firsts]
        (point,) = sampler.bound([Point({})], [axis.far for axis in sampler.node.axes], far)
        xs, self.ys = [indexer.index(form, point).to(I32) for form in patch.bordered]
        self.columns: dict[int, tuple[Value, Value]] = {}  # for each patch: its least, and how far past that each is
        for right in range(0, self.side - PATCH_SIDE + 1, 2):
            some = xs.pick(range(right, right + PATCH_SIDE))
            self.columns[right] = some.least(), some - some.least()

    def fits(self, points: Sequence[Point]) -> Value:
        """Whether no patch straddles a wrap's seam, or ends past the buffer in the channel of one of `points`."""
        tests = [(first + REACH // 2).below(REACH) for first in self.firsts]  # further out, coordinates are clamped
        room = self.sampler.indexer.number(self.patch.room) + self.stride * (self.side - 1)
        lowest_row = self.ys.pick([min(y, self.side - 1) for y in range(ceil_power(self.side))]).greatest()
        for least, steps in self.columns.values():
            tests += [self.sampler.address(point, [least, lowest_row]).total() < room for point in points]
            if self.sampler.node.border == "wrap":
                tests.append((steps < PATCH_SIDE).all())
        return reduce(and_, tests)

    def rows(self, point: Point, right: int, down: int, byte: int) -> list[Value]:
        (least, steps), pitch, count = self.columns[right], self.patch.pitch, self.patch.row_bytes
        offset, _, start = self.sampler.address(point, [least, least & 0])
        picks = (steps * pitch).to(I8).pick([min(k // pitch, PATCH_SIDE - 1) for k in range(count)])
        picks += self.code.constant(picks.ir.type, [k % pitch for k in range(count)])
        lane_type = self.sampler.indexer.lane_type
        heights = self.sampler.memory.apart(self.ys.to(lane_type) * self.stride.to(lane_type))
        rows = [self._row(offset + height, start - byte) for height in heights[down : down + PATCH_SIDE]]
        return [permute_bytes([row.view(I8)], picks, 4) for row in rows]


class PatchMemory(Memory):
    """Serves a sample's taps from a square, in which the lanes' first taps are at `cells`."""

    def __init__(self, square: Square, cells: Sequence[Value], lowest: int) -> None:
        """`lowest` is the least literal that a channel adds to an address."""
        sampler = square.sampler
        super().__init__(sampler.indexer, sampler.memory.buffers, sampler.memory.body, sampler.memory.target, gpu=False)
        self.sampler, self.square, self.patch, self.cells, self.lowest = sampler, square, square.patch, cells, lowest

    def gather(self, access: Access, point: Point, guards: Guards) -> Value:
        pitch, (x, y) = self.patch.pitch, self.cells
        across, along = (point.unrolled(axis.tap) for axis in self.sampler.node.axes)
        column, row = across % 2, along % 2
        byte = self.sampler.address(point, self.square.firsts).literal - self.lowest
        byte *= byte + access.size <= pitch  # a pixel's channels share a patch
        rows = self.square.rows(point, across - column, along - row, byte)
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
