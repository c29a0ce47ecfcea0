"""Takes a schedule apart into a template, which names its code, and the numbers that one launch passes to it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from warpfold.jit.targets import Target
from warpfold.kernels import template as t
from warpfold.kernels.accesses import Accesses, Masked
from warpfold.kernels.parameters import Parameters
from warpfold.kernels.schedule import SHARED, TABLE, Excerpt, Inner, Loop, Phase, Schedule, Sweep
from warpfold.kernels.structure import in_every_cell, main_read, patch_pitch
from warpfold.program import values
from warpfold.program.index import ZERO, Guard, Nested, Var, border, constant, term
from warpfold.program.lowering import Buffer
from warpfold.program.statement import Statement
from warpfold.program.values import REACH, Apply, Literal, Picked, Position, Read, Sample, SampleAxis, Sum, Value, Where

_NARROW = (1 << 31) - (1 << 16)  # what 32-bit indices hold, with room for literal offsets
_UNROLLED_WINDOWS = 4
_NO_HORIZON = 1 << 62


class Kernel(NamedTuple):
    template: t.Template
    numbers: list[int]
    buffers: list[int]  # the program's buffers, in the order that the kernel takes them
    tasks: int  # on a GPU, threads; or blocks, if their threads share a task


def abstract(schedule: Schedule, buffers: Sequence[Buffer], target: Target) -> Kernel:
    table = Buffer.contiguous((len(schedule.table),), np.dtype(np.uint8))
    parts = [
        part for phase in schedule.phases for part in (phase.statement.target, *values.walk(phase.statement.value))
    ]
    numbers = [part.buffer for part in parts if type(part) is Read and part.buffer != SHARED]
    numbers += [TABLE for part in parts if type(part) is Picked]
    used = {number: table if number == TABLE else buffers[number] for number in numbers}
    parameters = Parameters(
        [n for buffer in used.values() for n in (buffer.origin, buffer.span)],
        [loop.var for loop in schedule.loops],
        None if target.is_gpu else SHARED,
    )
    accesses = Accesses(parameters, used, schedule.loops, target)

    inner, first = schedule.inner, schedule.phases[0]
    inner_loops, _, stage, excerpt, _ = inner or (0, None, None, None, False)
    phases = [first._replace(statement=first.statement._replace(target=stage))] if stage else schedule.phases
    bodies = tuple([_Body(phase, accesses, target, inner).template() for phase in phases])
    counters = tuple([_counter(loop, first, accesses) for loop in schedule.loops])
    prefetched = [
        (accesses.first(read), parameters.number(schedule.horizons.get(read.buffer, _NO_HORIZON)))
        for read in schedule.prefetched
    ]
    sweep = schedule.sweep and _sweep(schedule.sweep, list(used), parameters)
    stretch = _stretch(inner, first.statement, accesses)
    passes = counters[-1].iterations if first.passes else None
    tasks = math.prod([parameters.numbers[counter.blocks.slot] for counter in (counters[:-1] if passes else counters)])
    threads = tasks * math.prod([loop.block or 1 for loop in schedule.loops])
    span = max(buffer.span for buffer in used.values()) * (1 if target.is_gpu else 2)  # a CPU sums an address in parts
    wide = max(parameters.largest, span, threads) >= _NARROW
    template = t.Template(
        counters=counters,
        atoms=tuple(parameters.atoms),
        bodies=bodies,
        buffers=len(used),
        wide=wide,
        thread=parameters.optional(schedule.thread),
        shared_bytes=excerpt.size if excerpt else schedule.shared_bytes,
        slots=len(parameters.numbers),
        prefetched=tuple(prefetched),
        sweep=sweep,
        streamed_bytes=schedule.streamed_bytes,
        inner_loops=inner_loops,
        stretch=stretch,
        passes=passes,
    )
    return Kernel(template, parameters.finished(64 if wide else 32), list(used), threads if target.is_gpu else tasks)


def _counter(loop: Loop, phase: Phase, accesses: Accesses) -> t.Counter:
    number, count, along = accesses.parameters.number, loop.count, None
    if loop.along is not None:
        target = phase.statement.target
        row = target if loop.along == target.buffer else main_read(phase.statement)
        along = accesses.first(row), number(max(loop.aligned - 1, 0))
    blocks = accesses.parameters.divisor(-(-count // (loop.block or 1)))
    block = number(loop.block) if loop.block and not accesses.gpu else loop.block
    is_known = not accesses.gpu and any(loop.step == var.extent for var in (phase.lane, *phase.unrolled))
    iterations, step = number(count), None if loop.step == 1 else loop.step if is_known else number(loop.step)
    return t.Counter(blocks, block, iterations, step, number(loop.var.hi), along)


def _sweep(sweep: Sweep, buffers: list[int], parameters: Parameters) -> t.Sweep:
    pace, lead = map(parameters.number, (round(sweep.pace * 2**t.PACE_PLACES), sweep.lead))
    return t.Sweep(buffers.index(sweep.buffer), pace, lead, sweep.width)


def _stretch(inner: Inner | None, statement: Statement, accesses: Accesses) -> t.Stretch | None:
    if not inner or inner.treatment == "located":
        return None
    source = accesses.by_lane(main_read(statement)) if inner.treatment == "copied" else None
    return t.Stretch(accesses.by_lane(statement.target), source, inner.stage and accesses.by_lane(inner.stage))


class _Body:
    def __init__(self, phase: Phase, accesses: Accesses, target: Target, inner: Inner | None = None) -> None:
        self.inner = inner
        self.phase, self.accesses, self.target, self.gpu = phase, accesses, target, target.is_gpu
        self.parameters = accesses.parameters
        self.gathered: frozenset[Var] = frozenset()  # a sample's cells, while they differ between lanes
        self.is_summing = phase.statement.sums
        self.pixels = 0  # that the lanes hold whole
        if inner and inner.treatment == "located" and (sample := phase.statement.sample):
            x, lane = sample.axes[0].position, phase.lane
            self.pixels = 1 + x.substitute({lane: constant(lane.hi)}).const - x.substitute({lane: ZERO}).const
        self.is_by_pixels = 0 < self.pixels < phase.lane.extent

    def template(self) -> t.Body:
        (_, target, value), lane, unrolled, *_ = self.phase
        parameters, terms = self.parameters, target.address.terms
        parameters.static, parameters.period = {lane, *unrolled}, self.phase.period
        nested = {var for atom in terms if type(atom) is Nested for var in atom.vars}
        across = next((var for var in unrolled if terms.get(var) == target.format.size and var not in nested), None)
        copies = tuple([(parameters.variable(var), var.extent) for var in unrolled])
        node, store = self.node(value), self.accesses.store(target, lane, across)
        is_final = parameters.tests([Guard(term(tap) - tap.hi, 1)] if (tap := self.phase.passes) else [])
        return t.Body(
            parameters.variable(lane), lane.extent, copies, node, store, parameters.optional(across), is_final
        )

    def node(self, value: Value, masked: Masked = Masked.NO) -> t.Node:
        if type(value) is Read:
            if self.is_by_pixels and not self.gathered.isdisjoint(value.address.vars):
                return self.accesses.pixel(value, self.phase.lane, self.pixels)
            if self.gathered and (masked or not self.gathered.isdisjoint(value.address.vars)):
                return self.accesses.channels(value, self.phase.unrolled)
            return self.accesses.load(value, self.phase.lane, masked)
        if type(value) is Literal:
            size = value.format.size
            if self.is_summing and not value.bits:  # what a tap that misses adds; a masked load gives it for free
                return t.Bits((0,) * -(-size // 8), size)
            slots = [self.parameters.number(value.bits >> shift) for shift in range(0, 8 * size, 64)]
            return t.Bits(tuple(slots), size)
        if type(value) is Position:
            return self.parameters.form(value.position)
        if type(value) is Apply:
            return _operation(value, [self.node(operand, masked) for operand in value.operands])
        if type(value) is Where:
            return self.select(value, masked)
        if type(value) is Sum:
            return self.total(value, masked)
        if type(value) is Picked:
            return self.picked(value)
        assert type(value) is Sample
        return self.interpolation(value)

    def select(self, where: Where, masked: Masked) -> t.Node:
        """A CPU branches on guards that all lanes share. A GPU selects, so that its loads are issued together."""
        other, tests = self.node(where.other, masked), self.parameters.tests
        # Each branch has its own copy of the other value, so a chain of choices would double with every link.
        may_branch = not any(type(part) is Where for part in values.walk(where.other))
        branched = [guard for guard in where.guards if may_branch and not self.gpu and self.is_shared(guard)]
        selected = [guard for guard in where.guards if guard not in branched]
        inside = max([masked, *[Masked.WHOLE if self.is_shared(guard) else Masked.BY_LANE for guard in selected]])
        node = self.node(where.value, inside)
        if selected:
            is_costly = may_branch and any(type(part) is Sum for part in values.walk(where.value))
            node = t.Select(tests(selected), node, other, branch=is_costly, masks=True)
            if may_branch and (interior := self.interior_guards(where.value, selected)):
                unmasked = self.node(where.value, masked)
                node = t.Select(tests(interior), unmasked, node, branch=True, masks=False)
        return t.Select(tests(branched), node, other, branch=True, masks=False) if branched else node

    def is_shared(self, guard: Guard) -> bool:
        """Whether all lanes agree on it."""
        return guard.position.vars.isdisjoint((self.phase.lane, *self.gathered))

    def interior_guards(self, value: Value, guards: Sequence[Guard]) -> list[Guard]:
        """What lets a CPU load most tiles, or else most vectors, without a mask; nothing if that saves little."""
        if self.phase.skips_masks and type(value) is Read:
            for cells in (self.phase.lane, *self.phase.unrolled), (self.phase.lane,):
                if all(whole := [in_every_cell(guard, cells) for guard in guards]):
                    return [*filter(None, whole)]
        return []

    def total(self, total: Sum, masked: Masked) -> t.Node:
        if total.tap is self.phase.passes:
            is_first = self.parameters.test(Guard(term(total.tap), 1))
            return t.Running(self.node(total.value, masked), is_first, total.format)
        unrolled = self.phase.unrolled if self.gpu else self.phase.unrolled[-1:]  # others are cheap copies
        copies = [*unrolled, *[each.tap for each in values.sums_in(total)]]
        taps: t.Number | t.Form
        if total.limit is not None:
            taps = self.parameters.form(total.limit)
        elif math.prod([var.extent for var in copies]) <= (64 if self.gpu else 16):
            taps = total.tap.extent
            self.parameters.static.add(total.tap)
        else:
            taps = self.parameters.number(total.tap.extent)
        return t.Total(self.parameters.variable(total.tap), taps, self.node(total.value, masked), total.format)

    def picked(self, picked: Picked) -> t.Node:
        source, row = map(self.accesses.by_lane, (picked.source, Read(TABLE, picked.row, picked.format)))
        count = picked.windows if picked.windows <= _UNROLLED_WINDOWS else self.parameters.number(picked.windows)
        return t.Picked(source, row, count, picked.parts, picked.width, self.target.has_bit_masks)

    def interpolation(self, sample: Sample) -> t.Node:
        parameters, axes, variable = self.parameters, sample.axes, self.parameters.variable
        parameters.static.update(sample.entry)
        matrix, fill, *scattered = map(self.node, (sample.matrix, sample.fill, *sample.scattered))
        if self.pixels or any(self.phase.lane in axis.position.vars for axis in axes):
            self.gathered = frozenset([var for axis in axes for var in (axis.cell, axis.far)])
        # The rare path loops over its taps, unless they are few and cheap or must be loaded together.
        taps = [axis.tap for axis in axes]
        few = math.prod([tap.extent for tap in taps]) <= 8
        is_cheap = self.gpu or not self.gathered or 0 < self.pixels <= 4
        together = 1 if self.inner and self.inner.is_upright else len(axes)  # that takes one row of taps at a time
        unrolled = together if few else 1, together if few and is_cheap else 0
        parameters.static.update(taps[: unrolled[1]])
        anywhere = self.node(sample.anywhere)
        parameters.static.update(taps[: unrolled[0]])
        source, overrun = self.interior(sample)
        room = () if self.pixels else self.accesses.room(sample.source, [*parameters.static, *taps], overrun)
        layout = self.row(sample, overrun) if self.pixels else self.patch(sample)
        self.gathered = frozenset()
        fills_zero = sample.fill == Literal(0, sample.format)
        return t.Interpolation(
            axes=tuple(map(self.axis, axes)),
            unrolled=unrolled,
            interior=_casts(sample.interior, source),
            room=room,
            anywhere=anywhere,
            fill=fill,
            matrix=matrix,
            entry=(variable(sample.entry[0]), variable(sample.entry[1])),
            invert=sample.invert,
            method=sample.interpolation,
            border=sample.border,
            orders=sample.orders,
            format=sample.format,
            scattered=tuple(scattered),
            is_adjoint=sample.is_adjoint,
            fills_zero=fills_zero,
            is_finite=sample.source.format.is_integer and fills_zero,
            layout=layout,
        )

    def interior(self, sample: Sample) -> tuple[t.Node, int]:
        """The load of a tap where all are inside the source, and the bytes that it may read past the last."""
        if self.is_by_pixels:
            return self.accesses.pixel_words(sample.source, self.phase.lane, self.pixels, sample.axes[0].tap)
        if self.gathered and not sample.is_adjoint:
            return self.accesses.words(sample.source)
        return self.node(sample.source), 0

    def axis(self, axis: SampleAxis) -> t.Axis:
        position = self.parameters.form(axis.position)
        cell, far, tap = map(self.parameters.variable, (axis.cell, axis.far, axis.tap))
        return t.Axis(position, cell, far, tap, self.parameters.number(axis.size))

    def row(self, sample: Sample, overrun: int) -> t.Row:
        stride, number = sample.source.address.terms[sample.axes[0].cell], self.parameters.number
        cells = -(-overrun // abs(stride))
        margins = number(cells * (stride < 0)), number(cells * (stride > 0))
        assert self.inner
        excerpt = self.inner.excerpt and self.excerpted(sample, self.inner.excerpt)
        maps_rows = self.inner.is_upright and sample.border != "constant"
        bordered = self.bordered(sample, sample.axes[1]) if maps_rows else None
        return t.Row(self.pixels, margins, excerpt, self.inner.is_upright, bordered)

    def excerpted(self, sample: Sample, excerpt: Excerpt) -> t.Excerpt:
        parameters, static = self.parameters, self.parameters.static
        taps = _casts(excerpt.taps, self.interior(sample._replace(interior=excerpt.taps))[0])
        inside, outside = [_Body(phase, self.accesses, self.target).template() for phase in excerpt[:2]]
        parameters.static, start = static, parameters.variable(excerpt.start)
        return t.Excerpt(inside, outside, start, taps, excerpt.strip, excerpt.side, parameters.number(excerpt.steep))

    def patch(self, sample: Sample) -> t.Patch | None:
        source, pitch = sample.source, patch_pitch(sample)
        rows = next((var for var in self.phase.unrolled if var in sample.axes[1].position.vars), None)
        if self.gpu or not rows:
            return None
        stride = source.address.terms[sample.axes[1].cell]
        row_bytes = 16 if pitch <= 2 else 32
        reach = (t.PATCH_SIDE - 1) * stride + row_bytes + 2 * (stride + pitch) * (sample.interpolation == "cubic")
        room = max(self.accesses.buffers[source.buffer].span - reach + 1, 0)
        cells = tuple([self.bordered(sample, axis) for axis in sample.axes if sample.border != "constant"])
        number = self.parameters.number
        return t.Patch(self.parameters.variable(rows), pitch, row_bytes, number(stride), number(room), cells)

    def bordered(self, sample: Sample, axis: SampleAxis) -> t.Form:
        return self.parameters.form(border(term(axis.far) - REACH, axis.size, sample.border))


def _operation(value: Apply, operands: Sequence[t.Node]) -> t.Operation:
    formats = *[operand.format for operand in value.operands], value.format
    return t.Operation(value.operation, tuple(operands), formats)


def _casts(value: Value, source: t.Node) -> t.Node:
    """A chain of casts, applied to `source`."""
    return _operation(value, [_casts(value.operands[0], source)]) if type(value) is Apply else source
