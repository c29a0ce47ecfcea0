"""Decides how each read and write of a tile is made: as one window of memory, as words, or a lane at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum

from warpfold.jit.targets import Target
from warpfold.kernels import template as t
from warpfold.kernels.parameters import SMALL, Parameters
from warpfold.kernels.schedule import SHARED, Loop
from warpfold.kernels.structure import MAX_STEP, ceil_power, piece_lanes, run_along
from warpfold.program.index import ZERO, Atom, Guard, Index, Var, border, constant
from warpfold.program.lowering import MAX_ALIGNMENT, Buffer
from warpfold.program.values import Read


class Masked(IntEnum):
    """Whether a value is computed even where a guard around it fails, and whether lanes agree on that."""

    NO = 0
    WHOLE = 1
    BY_LANE = 2


class Accesses:
    def __init__(
        self, parameters: Parameters, buffers: Mapping[int, Buffer], loops: Sequence[Loop], target: Target
    ) -> None:
        """`buffers` are those that the kernel takes, in its order."""
        self.parameters, self.buffers, self.target, self.gpu = parameters, buffers, target, target.is_gpu
        self._positions = {number: k for k, number in enumerate(buffers)} | {SHARED: SHARED}
        self._made: dict[tuple[int, Index], t.Access] = {}
        # What each loop's variable is a multiple of: in all tiles but the last, and in all.
        self._steps: dict[Atom, int] = {loop.var: loop.step for loop in loops}
        self._granules: dict[Atom, int] = {
            loop.var: 1 if loop.aligned else math.gcd(loop.step, loop.var.hi) for loop in loops
        }
        self._moved_to = max([loop.aligned for loop in loops if self.gpu], default=0)  # the usual store's alignment

    def by_lane(self, read: Read, step: int = 0) -> t.Access:
        """For `step`, see `Parameters.form`."""
        size = read.format.size
        align = size if read.buffer == SHARED and self.gpu else min(self._alignment(read.buffer, read.address), size)
        return t.Access(self._positions[read.buffer], size, self.parameters.form(read.address, read, step), align)

    def load(self, read: Read, lane: Var, masked: Masked) -> t.Access:
        return self._with_run(read, self._window(read, lane, masked))

    def first(self, read: Read) -> t.Access:
        """An access whose address, where the tile's own variables are 0, is at or near that of `read`."""
        return self._made.get((read.buffer, read.address)) or self.by_lane(read)

    def _with_run(self, read: Read, run: t.Run | None) -> t.Access:
        if run is None or run.conditions or run.kind == "masked":
            access = self.by_lane(read)._replace(run=run)
        else:
            access = t.Access(self._positions[read.buffer], read.format.size, run.start, run.align, run)
        self._made[read.buffer, read.address] = access
        return access

    def _window(self, read: Read, lane: Var, masked: Masked) -> t.Run | None:
        size, along = read.format.size, run_along(read.address, lane)
        if along is None or read.buffer == SHARED or along[1] % size or abs(along[1]) > MAX_STEP * size:
            return None
        start, stride, conditions = along
        step, static = stride // size, self.parameters.static
        # Unrolled copies that lie between the lanes, such as a pixel's channels, share one window.
        between = range(size, abs(stride), size)
        phase = {var: c // size for var, c in start.terms.items() if var in static and c in between}
        covered = 1 + sum([items * var.hi for var, items in phase.items()])
        if covered > abs(step) or conditions:
            phase, covered = {}, 1
        lowest = start.const + min(stride, 0) * (lane.extent - 1)
        start = Index(lowest, {atom: c for atom, c in start.terms.items() if atom not in phase})
        items, buffer = lane.extent * abs(step) or 1, self.buffers[read.buffer]
        has_gaps = covered < abs(step)
        if has_gaps and not self.gpu:  # the window ends with the last item that is needed
            items -= abs(step) - covered
        fits, room = Guard(start, buffer.span - items * size + 1), None
        align = math.gcd(self._alignment(read.buffer, start), items * size)
        kind: t.Loading = "plain"
        is_irregular = bool(conditions) or masked == Masked.BY_LANE
        if fits.size < 1:
            return None
        if not self.gpu:
            if masked and step == 1 and self.target.masks_loads(size):
                kind = "masked"
            elif masked or (phase and not fits.always):
                room = fits  # what a failed guard covers is loaded too, in these lanes or for another copy
                kind = "plain" if conditions else "overreaching"
        elif step == 1 and lane.extent > 4 and (align < 4 or is_irregular) and buffer.alignment >= 4:
            room, align, kind = Guard(start, max(fits.size - 4, 0)), 4, "shifted"
        elif is_irregular or (step and align <= size) or ((has_gaps or phase) and not fits.always):
            return None
        offsets = tuple([(self.parameters.variable(var), n) for var, n in phase.items() if type(var) is Var])
        form, tests = self._start(start, read, stride), self.parameters.tests(conditions)
        return t.Run(
            form, step, items, offsets, (*tests, self.parameters.test(room, form)) if room else tests, align, kind
        )

    def channels(self, read: Read, unrolled: Sequence[Var]) -> t.Access:
        """A gather that may be masked. On a CPU it takes a pixel's channels as one word."""
        size, near = read.format.size, self._near(read)
        is_pixel = not self.gpu and [*near.values()] == [size] and not near.keys().isdisjoint(unrolled)
        word = size + sum([step * var.hi for var, step in near.items()]) * is_pixel
        fits = word == ceil_power(word) or ceil_power(word) <= min(self.buffers[read.buffer].span, 8)
        return self.by_lane(read)._replace(word=word if fits else size)

    def words(self, read: Read) -> tuple[t.Access, int]:
        """A gather that takes neighbouring taps and channels as one word, and the bytes that it reads past them."""
        access, size, near = self.by_lane(read), read.format.size, self._near(read)
        extent = size + sum([step * var.hi for var, step in near.items()])
        first = read.address.substitute(dict.fromkeys(near, ZERO))
        word = min(ceil_power(extent), self._alignment(read.buffer, first) if self.gpu else MAX_ALIGNMENT)
        if word <= size or any(step < 0 or step % size for step in near.values()):
            return access._replace(word=size), 0
        word = word if self.gpu else max(word, 4)
        return access._replace(word=word, align=word if self.gpu else 1), -extent % word

    def pixel(self, read: Read, lane: Var, pixels: int) -> t.Access:
        """A load for each of the `pixels` whose channels are the lanes."""
        first = read._replace(address=read.address.substitute({lane: ZERO}))
        word = lane.extent // pixels * read.format.size
        return self.by_lane(first, word)._replace(word=word)

    def pixel_words(self, read: Read, lane: Var, pixels: int, x: Var) -> tuple[t.Access, int]:
        """The same in words that fill a register, with all taps along `x` if they fit; and the bytes read past them."""
        access = self.pixel(read, lane, pixels)
        is_joined = pixels > 1 and read.address.terms.get(x) == access.word and x.extent * access.word <= 64
        extent = access.word * (x.extent if is_joined else 1)
        return access._replace(word=ceil_power(extent)), ceil_power(extent) - extent

    def _near(self, read: Read) -> dict[Var, int]:
        """The unrolled variables that move `read` by a few items, each with its bytes a step."""
        terms, most = read.address.terms, SMALL * read.format.size
        if read.format.size == 3:  # whose neighbours would straddle the halves of a word
            return {}
        return {var: terms[var] for var in self.parameters.static if 0 < abs(terms.get(var, 0)) <= most}

    def room(self, read: Read, inner: Sequence[Var], overrun: int) -> tuple[t.Test, ...]:
        """The test that `overrun` bytes of the buffer follow the last item that the `inner` variables reach."""
        if not overrun:
            return ()
        moved = {atom: c for atom, c in read.address.terms.items() if not atom.vars.isdisjoint(inner)}
        last = read.address.substitute({atom: constant(atom.hi * (c > 0)) for atom, c in moved.items()})
        fits = Guard(last, self.buffers[read.buffer].span - read.format.size - overrun + 1)
        return (self.parameters.test(fits, self.parameters.form(last, read)),)

    def store(self, target: Read, lane: Var, across: Var | None) -> t.Access:
        """`across` is the unrolled variable that is contiguous in the target, if there is one."""
        width = across.extent if across else 1
        # Shared memory is padded by single words, so only narrow items gain by being stored together.
        if target.buffer == SHARED and self.gpu and (lane.extent == 1 or target.format.size >= 4):
            return self.by_lane(target)
        first = target.address.substitute({across: ZERO}) if across else target.address
        access = self._with_run(target, self._store_run(target, first, lane, width))
        if not self.gpu and (pieces := piece_lanes(first, lane, width * target.format.size)):
            return access._replace(word=pieces * width * target.format.size)
        return access._replace(align=self._alignment(target.buffer, first)) if across else access

    def _store_run(self, target: Read, first: Index, lane: Var, width: int) -> t.Run | None:
        size, along = target.format.size, run_along(first, lane)
        if along is None or along[1] not in (width * size, -size) or (self.gpu and along[2]):
            return None
        start, stride, conditions = along
        start += min(stride, 0) * (lane.extent - 1)
        whole = width * size * lane.extent
        align = math.gcd(self._alignment(target.buffer, start), whole)
        # A loop's last tile, cut short, may be the only one out of alignment. Then it alone is stored by lanes.
        usual = self._moved_to or math.gcd(self._alignment(target.buffer, start, self._steps), whole)
        if usual > align and width == 1:
            align, conditions = usual, [Guard(border(start, usual, "wrap"), 1)]
        form, tests = self._start(start, target, stride), self.parameters.tests(conditions)
        return t.Run(form, stride // size, width * lane.extent, (), tests, align)

    def _start(self, start: Index, access: Read, stride: int) -> t.Form:
        """Of a run whose lanes lie `stride` apart. On a CPU, its loop then has a register and a multiply fewer."""
        return self.parameters.form(start, access, 0 if self.gpu else stride)

    def _alignment(self, buffer: int, address: Index, granules: Mapping[Atom, int] | None = None) -> int:
        """The power of two that every address is a multiple of. A CPU does not care, so its kernels do not differ."""
        if not self.gpu:
            return 1
        steps = [coefficient * (granules or self._granules).get(atom, 1) for atom, coefficient in address.terms.items()]
        return math.gcd(MAX_ALIGNMENT if buffer == SHARED else self.buffers[buffer].alignment, address.const, *steps)
