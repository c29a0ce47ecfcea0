"""Generates loads and stores. Values are vectors of raw bits, one item a lane."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from warpfold.jit.shuffles import concatenate, dealt, interleave, regroup
from warpfold.jit.targets import Target
from warpfold.jit.value import F64, I32, I64, Type, Value, bits_in, integer, minimum, pack, vector, where
from warpfold.kernels.indexing import Indexer, Point
from warpfold.kernels.schedule import SHARED
from warpfold.kernels.structure import LINE, ceil_power
from warpfold.kernels.template import PACE_PLACES, Access, Body, Form, Param, Run, Test
from warpfold.kernels.weaving import Weaver

FAULT_BYTES = 1 << 16  # the checked mode's buffer: a flag, and a place for bad accesses to go instead
Guards = Sequence[Test]  # around the value being computed; where one fails, a load must stay safe but may be wrong


class Stage(NamedTuple):
    """Where a part of the target is written first."""

    memory: Value
    start: Value  # the address that its first byte stands for
    size: Value


class Buffers(NamedTuple):
    pointers: Sequence[Value]  # to each buffer's first cell
    shared: Value | None = None
    fault: Value | None = None  # in the checked mode
    ahead: Mapping[int, Value | int] = {}  # for some buffers, how far from each access to prefetch
    later: Callable[[Point], Point] | None = None  # the same place in the next task
    stage: Stage | None = None


class Memory:
    def __init__(self, indexer: Indexer, buffers: Buffers, body: Body, target: Target, *, gpu: bool) -> None:
        self.code, self.indexer, self.buffers, self.body, self.gpu = indexer.code, indexer, buffers, body, gpu
        self.target = target

    def prefetching(self, ahead: Mapping[int, Value | int]) -> Memory:
        """The same, but on a CPU each load from one of these buffers also asks for what lies that far on."""
        if self.gpu:
            return self
        return Memory(self.indexer, self.buffers._replace(ahead=ahead), self.body, self.target, gpu=False)

    def _aimed(self, access: Access, form: Form, point: Point) -> Memory:
        """The same, for an access at `form`. If a table places it, it has its own distance to the next task."""
        later = self.buffers.later
        if later and access.buffer in self.buffers.ahead and self.indexer.moves_by_table(form):
            return self.prefetching({access.buffer: self.indexer.distance(form, point, later(point))})
        return self

    def every_lane(self, point: Point) -> Point:
        return point.bind(self.body.lane, self.code.lanes(self.indexer.lane_type, self.body.lanes))

    def mask(self, guards: Guards, point: Point) -> Value:
        """Where `guards` hold: in each lane, or as a scalar if lanes agree."""
        if not self.gpu or any(isinstance(value, Value) and value.lanes for value in point.values.values()):
            return self.indexer.holds(guards, self.every_lane(point))
        # A GPU's lanes are scalars anyway, and as such are shared with the loads and with neighbouring points.
        lanes = [self.indexer.holds(guards, point.bind(self.body.lane, k)) for k in range(self.body.lanes)]
        return lanes[0] if len(set(lanes)) == 1 else pack(lanes)

    def load(self, access: Access, point: Point, guards: Guards) -> Value:
        """The items of all lanes, or a scalar if they are the same one."""
        run = access.run
        if access.word:
            return self.gather(access, self.every_lane(point), guards)
        if run is None:
            return self._load_each(access, point, guards, unrolled=self.gpu or self.body.lanes <= 16)
        if run.kind == "masked" and self.buffers.fault is not None:  # the same items, each one checked
            return self._load_each(access, point, guards, unrolled=False)

        def by_run(guards: Guards) -> Value:
            return self._aimed(access, run.start, point)._load_run(access, run, point, guards)

        if not run.conditions:
            return by_run(guards)
        is_short = self.body.lanes <= 8 and run.kind != "overreaching"  # a rare way would only crowd the usual one
        return self.code.choose(
            self.indexer.holds(run.conditions, point),
            lambda: [by_run(guards if run.kind == "masked" else ()).splat(self.body.lanes)],
            lambda: [self._load_each(access, point, guards, unrolled=self.gpu or is_short)],
            likely=True,
        )[0]

    def store(self, point: Point, vectors: Sequence[Value]) -> None:
        """Store one vector, or one for each value of the variable `across` the lanes."""
        access, code = self.body.target, self.code
        weaver, vectors = self._weaver(access).as_pixels(vectors)
        interleaved = weaver.joined(vectors)

        def by_run() -> None:
            assert access.run is not None
            start = self.indexer.parts(access.run.start, point)
            pieces = [vectors[0].pick(range(self.body.lanes)[::-1])] if access.run.step < 0 else interleaved
            if not self.gpu and len(pieces) * pieces[0].lanes * weaver.size in (16, 32):
                pieces = [concatenate(pieces)]
            for k, piece in enumerate(pieces):
                distance = k * piece.lanes * weaver.size
                self._write(weaver, start.scalar, start.literal + distance, piece, _aligned(access.run.align, distance))

        def by_lane() -> None:
            length = access.word // weaver.size or len(vectors)
            for k, row in enumerate(regroup(interleaved, length)):
                here = point.bind(self.body.lane, k * length // len(vectors))
                address = self.indexer.parts(access.address, here)
                self._aimed(access, access.address, here)._write(
                    weaver, address.scalar, address.literal, row, access.align
                )

        if access.run is None:
            by_lane()
        elif access.run.conditions:
            code.branch(self.indexer.holds(access.run.conditions, point), by_run, by_lane, likely=True)
        else:
            by_run()

    def add(self, access: Access, point: Point, terms: Value, guards: Guards) -> None:
        """Add each lane's term to its place, where `guards` hold. GPU threads share places; CPU threads share none."""
        code, point = self.code, self.every_lane(point)
        common, offsets, literal = address = self.indexer.parts(access.address, point)
        if guards or offsets is None:
            common, offsets, literal = self.indexer.number(0), address.total().splat(terms.lanes), 0
        for lane, (offset, term) in enumerate(zip(self.apart(offsets), self.apart(terms))):
            with code.when(self.indexer.holds(guards, point)[lane]) if guards else nullcontext():
                align = access.size if self.gpu else 1
                pointer = self._pointer(access.buffer, common, literal, access.size, align, offset)
                if self.gpu:
                    code.builder.atomic_rmw("fadd", pointer.ir, term.ir, "monotonic")
                else:
                    code.store(pointer, code.load(pointer, term.element) + term)

    def prefetch(self, access: Access, offset: Value) -> None:
        self.code.prefetch(self.code.offset(self._base(access.buffer), offset))

    def span(self, access: Access, offset: Value, size: Value | int) -> Value:
        """A pointer to `size` bytes."""
        return self._pointer(access.buffer, offset, 0, size, 1)

    def check(self, condition: Value) -> None:
        """In the checked mode, report a fault unless `condition` holds."""
        if self.buffers.fault is not None:
            with self.code.when(~condition):
                self.code.store(self.buffers.fault, self.code.constant(I32, 1))

    def _load_run(self, access: Access, run: Run, point: Point, guards: Guards) -> Value:
        offset, _, literal = start = self.indexer.parts(run.start, point)
        if run.kind == "masked":
            kind, mask = vector(integer(access.size), run.items), self.mask(guards, point).splat(run.items)
            pointer = self._pointer(access.buffer, offset, literal, _bytes_in(kind), 1)
            self._prefetch_ahead(access.buffer, pointer, _bytes_in(kind), is_masked=True)
            return self.code.load_masked(pointer, kind, mask)
        if guards:
            offset, literal = where(self.indexer.holds(guards, point), start.total(), 0), 0
        if run.kind == "shifted":
            return self._load_shifted(access, start.total(), run.items * access.size // 4)
        if not run.step:
            return _padded(self.read(access, offset, literal, integer(access.size), run.align))
        first = sum(items * point.unrolled(name) for name, items in run.phase)
        length = run.items * access.size
        self._prefetch_ahead(access.buffer, self.span(access, offset + literal, length), length)
        read = partial(self.prefetching({}).read, access, offset)  # its pieces do not ask again
        return self._weaver(access).picked(lambda at, kind: read(literal + at, kind, run.align), run, first)

    def _weaver(self, access: Access) -> Weaver:
        return Weaver(self.target, access.size, self.body.lanes, gpu=self.gpu)

    def _load_shifted(self, access: Access, offset: Value, count: int) -> Value:
        """`count` words from any address, on a GPU, where loads must be aligned."""
        words = [self.read(access, offset & -4, 4 * k, I32, 4) for k in range(count + 1)]
        shift = (offset << 3).to(I32)
        shifted = [self.code.intrinsic("fshr", high, low, shift) for low, high in pairwise(words)]
        return pack(shifted).view(integer(access.size))

    def _load_each(self, access: Access, point: Point, guards: Guards, *, unrolled: bool) -> Value:
        def item(lane: Value | int) -> Value:
            here = point.bind(self.body.lane, lane)
            offset, _, literal = address = self.indexer.parts(access.address, here)
            if guards:
                offset, literal = where(self.indexer.holds(guards, here), address.total(), 0), 0
            return _padded(self.read(access, offset, literal, integer(access.size), access.align))

        return self._by_lane(item, ceil_power(access.size), unrolled)

    def _by_lane(self, item: Callable[[Value | int], Value], size: int, unrolled: bool) -> Value:
        code, lanes = self.code, self.body.lanes
        if unrolled:
            return pack([item(lane) for lane in range(lanes)])
        items = code.at_entry(("lanes", lanes * size), lambda: code.stack(lanes * size))
        with code.loop(0, self.indexer.number(lanes)) as lane:
            code.store(code.offset(items, lane * size), item(lane))
        return code.load(items, vector(integer(size), lanes))

    def gather(self, access: Access, point: Point, guards: Guards) -> Value:
        """Load a word a lane and pick the item out of it. Items that share a word share the loads."""
        item, word = ceil_power(access.size), ceil_power(access.word)
        within = self.indexer.parts(access.address, point).literal % access.word if word > item else 0
        if word > access.word:
            return (self._odd_words(access, self._offsets(access, point, guards, within)) >> 8 * within).to(
                integer(item)
            )
        common, literal, starts = self.places(access, point, guards, within)
        piece = min(word, max(item, 4))  # a word is taken apart in lanes of this size
        read = partial(self.read, access, common, literal, align=access.align)
        if word == piece:
            chosen = pack([read(integer(word), more=start) for start in starts])
        elif word == 8:
            order = dealt(len(starts))
            kind = I64 if self.gpu else F64  # LLVM folds only a float's load into the instruction that joins two
            halves = pack([read(kind, more=starts[lane]) for lane in order]).view(I32)
            chosen = halves.pick([2 * order.index(lane) + within // 4 for lane in range(len(starts))])
        else:
            words = [read(vector(integer(piece), word // piece), more=start) for start in starts]
            chosen = regroup(interleave(words), len(words))[within // piece]
        return (chosen >> 8 * (within % piece)).to(integer(item)) if piece > item else chosen

    def _odd_words(self, access: Access, offsets: Value) -> Value:
        """Each is loaded as a power of two of bytes, which the buffer must hold: from earlier, near its end."""
        size = ceil_power(access.word)
        starts = minimum(offsets, self.length(access.buffer) - size)
        words = pack([self.read(access, self.indexer.number(0), 0, integer(size), 1, at) for at in self.apart(starts)])
        return words >> (offsets - starts) * 8

    def places(self, access: Access, point: Point, guards: Guards, skipped: int) -> tuple[Value, int, Sequence[Value]]:
        """The lanes' addresses, less `skipped` bytes: a scalar and a literal that they share, and each one's rest."""
        common, offsets, literal = self.indexer.parts(access.address, point)
        if offsets is not None and not guards:
            return common, literal - skipped, self.apart(offsets)
        return self.indexer.number(0), 0, self.apart(self._offsets(access, point, guards, skipped))

    def _offsets(self, access: Access, point: Point, guards: Guards, skipped: int) -> Value:
        address, lanes = self.indexer.parts(access.address, point), self.body.lanes
        first = address._replace(literal=address.literal - skipped).total().splat(lanes)
        return where(self.indexer.holds(guards, point), first, 0).splat(lanes)

    def apart(self, whole: Value) -> list[Value]:
        """A vector's lanes as scalars. On a CPU a trip through the stack is cheaper than extracting each."""
        code, size = self.code, bits_in(whole.element) // 8

        def through_stack() -> list[Value]:
            slot = self.spilled(whole)
            return [code.load(code.offset(slot, k * size), whole.element, size) for k in range(whole.lanes)]

        return [whole[k] for k in range(whole.lanes)] if self.gpu else code.once(("apart", whole), through_stack)

    def spilled(self, whole: Value) -> Value:
        """A pointer to a copy on the stack, which LLVM will really load from."""
        slot = self.code.stack(_bytes_in(whole.ir.type))
        self.code.store(slot, whole, 64)
        return self.code.opaque(slot)

    def read(
        self, access: Access, offset: Value, literal: int, kind: Type, align: int, more: Value | None = None
    ) -> Value:
        pointer = self._pointer(access.buffer, offset, literal, _bytes_in(kind), align, more)
        self._prefetch_ahead(access.buffer, pointer, _bytes_in(kind))
        if access.buffer == SHARED and not self.gpu:  # an excerpt does not change while a tile is sampled
            return self.code.once(("load", pointer, kind), lambda: self.code.load(pointer, kind, align))
        load = self.code.load if access.buffer == SHARED else self.code.load_constant
        if self._moves_as_words(kind):
            return load(pointer, vector(I32, _bytes_in(kind) // 4), align).view(kind.element)
        return load(pointer, kind, align)

    def _prefetch_ahead(self, buffer: int, pointer: Value, size: int, *, is_masked: bool = False) -> None:
        """A row may end in a line that no load begins in, so a wide or masked load asks for its last byte too."""
        if buffer in self.buffers.ahead:
            may_end_row = (is_masked or size > 32) and buffer != self.body.target.buffer
            for line in [*range(0, size, LINE), *[size - 1] * may_end_row]:
                self.code.prefetch(self.code.offset(self.code.offset(pointer, self.buffers.ahead[buffer]), line))

    def _sweep(self, address: Value, size: int) -> None:
        """Prefetch the share of the source that goes with a store."""
        if sweep := self.indexer.template.sweep:
            start = (address * self.indexer.number(sweep.pace) >> PACE_PLACES) + self.indexer.number(sweep.lead)
            for line in range(0, size * sweep.width, LINE):
                self.code.prefetch(self.code.offset(self.code.offset(self._base(sweep.buffer), start), line))

    def _moves_as_words(self, kind: Type) -> bool:
        """PTX has its widest accesses only for 32-bit lanes."""
        return self.gpu and _bytes_in(kind) % 4 == 0 and bits_in(getattr(kind, "element", kind)) < 32

    def _write(self, weaver: Weaver, offset: Value, literal: int, value: Value, align: int) -> None:
        code, buffer, size = self.code, self.body.target.buffer, value.lanes * weaver.size
        pointer = self._pointer(buffer, offset, literal, size, align)
        self._sweep(offset + literal, size)

        def through_cache() -> None:
            self._prefetch_ahead(buffer, pointer, size)
            for distance, piece in weaver.stores(value):
                words = piece.view(I32) if self._moves_as_words(piece.ir.type) else piece
                code.store(code.offset(pointer, distance), words, align)

        def past_caches() -> None:
            for k, piece in enumerate(regroup([value.view(I32)], unit // 4)):
                code.stream(code.offset(pointer, unit * k), code.opaque(piece, "v") if unit < size else piece)

        if (unit := self.indexer.template.streamed_bytes) and size == LINE:
            code.branch((code.address(pointer) & unit - 1).equals(0), past_caches, through_cache)
        else:
            through_cache()

    def _base(self, buffer: int) -> Value:
        """The pointer that addresses count from."""
        if buffer == SHARED:
            assert self.buffers.shared is not None
            return self.buffers.shared
        if stage := self._stage(buffer):
            return self.code.offset(stage.memory, -stage.start)
        first, origin = self.buffers.pointers[buffer], self.indexer.number(Param(2 * buffer), I64)
        return self.code.at_entry(("base", buffer), lambda: self.code.offset(first, -origin))

    def _stage(self, buffer: int) -> Stage | None:
        return self.buffers.stage if buffer == self.body.target.buffer else None

    def length(self, buffer: int) -> Value:
        return self.indexer.number(
            self.indexer.template.shared_bytes if buffer == SHARED else Param(2 * buffer + 1), I64
        )

    def _pointer(
        self, buffer: int, offset: Value, literal: int, size: Value | int, align: int, more: Value | None = None
    ) -> Value:
        code, fault = self.code, self.buffers.fault
        base = self._base(buffer)
        if more is not None and self.gpu:
            offset, more = offset + more, None
        # A GPU's 32-bit offsets are all inside the buffer, and extending them without a sign is cheaper.
        pointer = code.offset(code.offset(base, offset.to(I64, signed=False)), literal)
        if more is not None:
            pointer = code.offset(pointer, more)
        if fault is None:
            return pointer
        lowest, span = (stage.memory, stage.size) if (stage := self._stage(buffer)) else (base, self.length(buffer))
        distance = code.address(pointer) - code.address(lowest)
        is_good = (distance >= 0) & (distance <= span - size) & (code.address(pointer) & align - 1).equals(0)
        self.check(is_good)
        return where(is_good, pointer, code.offset(fault, 64))


def _padded(item: Value) -> Value:
    return item.to(integer(ceil_power(bits_in(item.element) // 8)), signed=False)


def _bytes_in(kind: Type) -> int:
    return int(getattr(kind, "count", 1)) * bits_in(getattr(kind, "element", kind)) // 8


def _aligned(align: int, distance: int) -> int:
    """The alignment that is left `distance` bytes on."""
    return min(align, distance & -distance) if distance else align
