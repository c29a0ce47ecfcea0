"""Generates the shuffles between items as they lie in memory and as they lie in lanes.

Items of an odd size, such as RGB pixels, are padded to a power of two while they are in lanes. Where no instruction
picks single bytes from all of a vector's blocks, LLVM finds long ways around that. There each block is loaded by
itself, and shuffles stay inside it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_

from warpfold.jit.shuffles import BLOCK_BYTES, concatenate, every_nth, interleave, interleave_in_blocks, regroup
from warpfold.jit.targets import Target
from warpfold.jit.value import I8, I32, Type, Value, integer, vector
from warpfold.kernels.structure import ceil_power, floor_power
from warpfold.kernels.template import Run

Window = Callable[[int, Type], Value]  # loads what lies so many bytes into it


class Weaver:
    def __init__(self, target: Target, size: int, lanes: int, *, gpu: bool) -> None:
        """For vectors of so many `lanes`, whose items have `size` bytes in memory."""
        self.target, self.size, self.padded, self.lanes, self.gpu = target, size, ceil_power(size), lanes, gpu

    def picked(self, window: Window, run: Run, first: int) -> Value:
        """The items of a run, of which the lowest is item `first` of its window."""
        step, order = abs(run.step), range(self.lanes)[:: 1 if run.step > 0 else -1]
        if not self._is_easy(run) and self._weaves_in_blocks(step):
            return every_nth(self._blocks(window, run.items, self.lanes * step), first, step).pick(order)
        # A window of an odd length is loaded in even pieces, and the last overlaps the one before it.
        each = run.items if self.gpu else floor_power(min(run.items, 64 // self.size))
        pieces = [self._items(window, min(at, run.items - each), each) for at in range(0, run.items, each)]
        wanted, whole = [first + lane * step for lane in order], len(pieces) * each
        return concatenate(pieces).pick([at if at < whole - each else at + whole - run.items for at in wanted])

    def as_pixels(self, vectors: Sequence[Value]) -> tuple[Weaver, Sequence[Value]]:
        """What `joined` would interleave, maybe as one vector of wider items, with the weaver for those.

        So few bytes have just been words, and as such they are joined without crossing blocks.
        """
        if self.gpu or (self.size, self.lanes) != (1, 8) or len(vectors) not in (3, 4):
            return self, vectors
        words = reduce(or_, [each.to(I32, signed=False) << 8 * k for k, each in enumerate(vectors)])
        return Weaver(self.target, len(vectors), self.lanes, gpu=False), [words]

    def joined(self, vectors: Sequence[Value]) -> Sequence[Value]:
        """Lane 0 of each vector, then lane 1 of each, and so on."""
        if (count := len(vectors)) == 1:
            return vectors
        is_uneven = count != ceil_power(count)
        return (interleave_in_blocks if is_uneven and self._weaves_in_blocks(count) else interleave)(vectors)

    def stores(self, items: Value) -> list[tuple[int, Value]]:
        """The items as they lie in memory, in pieces to be stored in this order, each so many bytes on."""
        if self.size == self.padded:
            return [(0, items)]
        kept = [lane * self.padded + k for lane in range(items.lanes) for k in range(self.size)]
        if not self._pads_in_blocks(items.lanes):
            return [(0, items.view(I8).pick(kept))]
        # The first block is packed to its start and the last to its end, whose spare bytes are then overwritten.
        half, opaque = len(kept) // 2, items.code.opaque
        order = [kept[min(k, half - 1)] for k in range(BLOCK_BYTES)]
        order += [kept[max(k, -half)] for k in range(-BLOCK_BYTES, 0)]
        packed = opaque(opaque(items.view(I8), "v").pick(order), "v").view(I32)  # or LLVM would cross the blocks
        first, last = regroup([packed], BLOCK_BYTES // 4)
        return [(len(kept) - BLOCK_BYTES, last), (0, first.pick(range(half // 4)))]

    def _items(self, window: Window, first: int, count: int) -> Value:
        size, start = self.size, first * self.size
        if size == self.padded:
            return window(start, vector(integer(size), count))
        places = [item * size + k % size for item in range(count) for k in range(self.padded)]
        if not self._pads_in_blocks(count):
            return window(start, vector(I8, size * count)).pick(places).view(integer(self.padded))
        overlap = 2 * BLOCK_BYTES - size * count
        both = concatenate([window(start + at, vector(I8, BLOCK_BYTES)) for at in (0, BLOCK_BYTES - overlap)])
        padded = both.pick([at + overlap * (k >= BLOCK_BYTES) for k, at in enumerate(places)])
        return both.code.opaque(padded, "v").view(integer(self.padded))  # or LLVM merges it into a transposition

    def _blocks(self, window: Window, length: int, count: int) -> list[Value]:
        """The first `count` items. If the window's `length` ends inside a block, that is loaded earlier and shifted."""
        each, blocks = BLOCK_BYTES // self.size, []
        for at in range(0, count, each):
            early = max(at + each - length, 0)
            blocks.append(self._items(window, at - early, each).pick([min(k + early, each - 1) for k in range(each)]))
        return blocks

    def _is_easy(self, run: Run) -> bool:
        """Whether LLVM does as well by itself: with a few channels of words, or with every other item alone."""
        return abs(run.step) <= (4 if self.size == 4 else 1 if run.phase else 2)

    def _weaves_in_blocks(self, count: int) -> bool:
        """When `count` vectors are interleaved."""
        fits = self.lanes * self.size % BLOCK_BYTES == 0 and (count & -count) * self.size <= BLOCK_BYTES
        return fits and not self.gpu and self.target.shuffles_in_blocks(self.size)

    def _pads_in_blocks(self, count: int) -> bool:
        """When `count` items of 3 or 6 bytes fill two blocks. `opaque` takes only what a register holds."""
        fits = count * self.padded == 2 * BLOCK_BYTES and count * self.size % 8 == 0 and self.padded < BLOCK_BYTES
        return fits and not self.gpu and self.target.shuffles_in_blocks(1)
