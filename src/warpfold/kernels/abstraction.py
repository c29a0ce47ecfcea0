"""Takes a schedule apart into a template, which names its code, and the numbers that one launch passes to it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from warpfold.jit.targets import Target
from warpfold.jit.value import Divisor
from warpfold.kernels import template as t
from warpfold.kernels.schedule import SHARED, Loop, Phase, Schedule
from warpfold.kernels.structure import MAX_STEP, floor_power, main_read, run_along
from warpfold.program import borders, values
from warpfold.program.index import ZERO, Atom, Guard, Index, Nested, Offset, Var, border, constant
from warpfold.program.lowering import MAX_ALIGNMENT, Buffer
from warpfold.program.values import Apply, Literal, Position, Read, Sample, Sum, Value, Where

_NARROW = (1 << 31) - (1 << 16)  # what 32-bit indices hold, with room for literal offsets
_param = cache(t.Param)  # quicker than making one, and planning makes many
_SMALL = 4  # strides of up to this many items between unrolled copies are compiled in


class Masked(IntEnum):
    """Whether a value is computed even where a guard around it fails, and whether lanes agree on that."""

    NO = 0
    WHOLE = 1
    BY_LANE = 2


class Kernel(NamedTuple):
    template: t.Template
    numbers: list[int]
    buffers: list[int]  # the program's buffers, in the order that the kernel takes them
    tasks: int


def abstract(schedule: Schedule, buffers: Sequence[Buffer], target: Target) -> Kernel:
    return _Abstraction(schedule, buffers, target).kernel()


class _Abstraction:
    def __init__(self, schedule: Schedule, buffers: Sequence[Buffer], target: Target) -> None:
        buffers = (
            [*buffers, Buffer.contiguous((len(schedule.table),), np.dtype(np.uint8))] if schedule.table else buffers
        )
        self.schedule, self.buffers, self.target, self.gpu = schedule, buffers, target, target.is_gpu
        parts = [
            part for phase in schedule.phases for part in (phase.statement.target, *values.walk(phase.statement.value))
        ]
        self.used = list({part.buffer: None for part in parts if type(part) is Read and part.buffer != SHARED})
        self.numbers = [number for k in self.used for number in (buffers[k].origin, buffers[k].span)]
        self.largest = max(self.numbers) * (1 if self.gpu else 2)  # a CPU adds the lanes' part of an address separately
        self.divisors: list[int] = []
        self.variables = {loop.var: k for k, loop in enumerate(schedule.loops)}
        self.granules: dict[Atom, int] = {loop.var: math.gcd(loop.step, loop.var.hi) for loop in schedule.loops}
        self.steps: dict[Atom, int] = {loop.var: loop.step for loop in schedule.loops}
        self.atoms: dict[Nested, int] = {}
        self.atom_forms: list[t.Atom] = []
        self.static: set[Var] = set()  # variables whose values are known when code is generated
        self.varying: frozenset[Var] = frozenset()  # variables, other than the lane, that differ between lanes
        self.lane = Var(1)
        self.unroll_budget = 0

    def kernel(self) -> Kernel:
        schedule = self.schedule
        counters = tuple([self.counter(loop) for loop in schedule.loops])
        bodies = tuple([self.body(phase) for phase in schedule.phases])
        ahead = [self.access(read, read.address) for read in schedule.prefetched]
        tasks = math.prod([-(-loop.count // (loop.block or 1)) for loop in schedule.loops])
        threads = tasks * math.prod([loop.block or 1 for loop in schedule.loops])
        wide = max(self.largest, threads) >= _NARROW
        for slot in self.divisors:
            self.numbers[slot : slot + 3] = Divisor.numbers(self.numbers[slot], 64 if wide else 32)
        thread = self.optional(schedule.thread)
        template = t.Template(
            counters,
            tuple(self.atom_forms),
            bodies,
            len(self.used),
            wide,
            thread,
            schedule.shared_bytes,
            len(self.numbers),
            tuple(ahead),
            schedule.streams,
        )
        return Kernel(template, self.numbers, self.used, threads if self.gpu else tasks)

    def param(self, number: int) -> t.Param:
        self.numbers.append(number)
        return _param(len(self.numbers) - 1)

    def divisor(self, number: int) -> t.Param:
        self.divisors.append(len(self.numbers))
        self.numbers += number, 0, 0
        return t.Param(self.divisors[-1])

    def variable(self, var: Var) -> int:
        return self.variables.setdefault(var, len(self.variables))

    def optional(self, var: Var | None) -> int | None:
        return None if var is None else self.variable(var)

    def counter(self, loop: Loop) -> t.Counter:
        count, along = loop.count, None
        if loop.along is not None:
            statement = self.schedule.phases[0].statement
            read = statement.target if loop.along == statement.target.buffer else main_read(statement)
            along = self.access(read, read.address), self.param(63 * loop.aligned)
        block = self.param(loop.block) if loop.block and not self.gpu else loop.block
        step = self.param(loop.step) if loop.step > 1 else None
        return t.Counter(
            self.divisor(-(-count // (loop.block or 1))),
            block,
            self.param(count),
            step,
            self.param(loop.var.hi),
            along,
        )

    def form(self, index: Index, size: int = 1) -> t.Form:
        const, terms = index.const, list[tuple[int, t.Number]]()
        for atom, coefficient in index.terms.items():
            if type(atom) is Var:
                literal = abs(coefficient) <= _SMALL * size if atom in self.static else abs(coefficient) in (1, size)
                terms.append((self.variable(atom), coefficient if literal else self.param(coefficient)))
            elif type(atom) is Offset:
                const += coefficient * atom.value
            elif type(atom) is Nested:
                terms.append((~self.atom(atom), coefficient if coefficient == size else self.param(coefficient)))
        terms.sort(key=_slowest_first)
        return t.Form(self.param(const), tuple(terms))

    def atom(self, atom: Nested) -> int:
        if atom not in self.atoms:
            index, size, mode = atom.index, atom.size, atom.mode
            self.largest = max(self.largest, index.hi, -index.lo, 2 * size)
            divisor = None
            if mode == "div" or (mode != "lookup" and not borders.is_near(index.lo, index.hi, size, mode)):
                divisor = self.divisor(size if mode == "div" else borders.period(size, mode))
            self.atom_forms.append(t.Atom(self.form(index), self.param(size), mode, divisor))
            self.atoms[atom] = len(self.atom_forms) - 1
        return self.atoms[atom]

    def tests(self, guards: Sequence[Guard], size: int = 1) -> tuple[t.Test, ...]:
        for position, limit in guards:
            self.largest = max(self.largest, position.hi, -position.lo, limit)
        return tuple([t.Test(self.form(position, size), self.param(limit)) for position, limit in guards])

    def body(self, phase: Phase) -> t.Body:
        self.lane, self.static = phase.lane, {phase.lane, *phase.unrolled}
        self.unroll_budget = (64 if self.gpu else 16) // math.prod([var.extent for var in phase.unrolled])
        target = phase.statement.target
        size, terms = target.format.size, target.address.terms
        nested = [atom.vars for atom in terms if type(atom) is Nested]
        across = next(
            (var for var in phase.unrolled if terms.get(var) == size and not any(var in used for used in nested)), None
        )
        unrolled = tuple([(self.variable(var), var.extent) for var in phase.unrolled])
        value = self.node(phase.statement.value, Masked.NO)
        return t.Body(
            self.variable(phase.lane),
            phase.lane.extent,
            unrolled,
            value,
            self.store(target, across),
            self.optional(across),
        )

    def node(self, value: Value, masked: Masked) -> t.Node:
        if type(value) is Read:
            return self.load(value, masked)
        if type(value) is Literal:
            size = value.format.size
            return t.Bits(tuple([self.param(value.bits >> shift) for shift in range(0, 8 * size, 64)]), size)
        if type(value) is Position:
            return self.form(value.position)
        if type(value) is Apply:
            formats = (*[operand.format for operand in value.operands], value.format)
            return t.Operation(value.operation, tuple([self.node(part, masked) for part in value.operands]), formats)
        if type(value) is Where:
            return self.select(value, masked)
        if type(value) is Sum:
            return self.total(value, masked)
        assert type(value) is Sample
        return self.interpolation(value)

    def select(self, where: Where, masked: Masked) -> t.Node:
        """A CPU branches on guards that all lanes share. A GPU selects, so that its loads are issued together."""
        lanes, other = self.varying | {self.lane}, self.node(where.other, masked)
        branched = [guard for guard in where.guards if not self.gpu and lanes.isdisjoint(guard.position.vars)]
        selected = [guard for guard in where.guards if guard not in branched]
        for guard in selected:
            masked = max(masked, Masked.WHOLE if lanes.isdisjoint(guard.position.vars) else Masked.BY_LANE)
        node = self.node(where.value, masked)
        if selected:
            costly = any(type(part) is Sum for part in values.walk(where.value))
            node = t.Select(self.tests(selected), node, other, costly, True)
        return t.Select(self.tests(branched), node, other, True, False) if branched else node

    def total(self, total: Sum, masked: Masked) -> t.Node:
        taps = math.prod([part.tap.extent for part in values.walk(total) if type(part) is Sum])
        count: t.Number | t.Form
        if total.limit is not None:
            count = self.form(total.limit)
        elif taps <= self.unroll_budget:
            count = total.tap.extent
            self.static.add(total.tap)
        else:
            count = self.param(total.tap.extent)
        return t.Total(self.variable(total.tap), count, self.node(total.value, masked), total.format)

    def interpolation(self, sample: Sample) -> t.Node:
        axes = sample.axes
        self.static.update(sample.entry)
        matrix, fill = self.node(sample.matrix, Masked.NO), self.node(sample.fill, Masked.NO)
        scattered = tuple([self.node(part, Masked.NO) for part in sample.scattered])
        if any(self.lane in axis.position.vars for axis in axes):
            self.varying = frozenset([var for axis in axes for var in (axis.cell, axis.far)])
        # The rare path loops over its taps, unless loads must be issued together and are few.
        few = math.prod([axis.tap.extent for axis in axes]) <= 8
        unrolled = len(axes) if few else 1, len(axes) if few and (self.gpu or not self.varying) else 0
        self.static.update(axis.tap for axis in axes[: unrolled[1]])
        anywhere = self.node(sample.anywhere, Masked.NO)
        self.static.update(axis.tap for axis in axes[: unrolled[0]])
        interior, room = self.interior(sample.interior)
        self.varying = frozenset()
        forms = [
            t.Axis(
                self.form(axis.position),
                self.variable(axis.cell),
                self.variable(axis.far),
                self.variable(axis.tap),
                self.param(axis.size),
            )
            for axis in axes
        ]
        entry = self.variable(sample.entry[0]), self.variable(sample.entry[1])
        rows = next((var for var in axes[1].position.vars if var in self.static), None) if not self.gpu else None
        source = sample.source
        is_finite = source.format.is_integer and type(sample.fill) is Literal and not sample.fill.bits
        return t.Interpolation(
            tuple(forms), unrolled, interior, room, anywhere, fill, matrix, entry, sample.invert, sample.interpolation,
            sample.border, sample.orders, sample.format, scattered, is_finite, self.optional(rows), self.patch(sample) if rows else None,
        )  # fmt: skip

    def patch(self, sample: Sample) -> t.Patch | None:
        source = sample.source
        pitch, stride, *deeper = [source.address.terms.get(axis.cell, 0) for axis in sample.axes]
        is_plain = not deeper and source.format.size <= pitch <= 4 and stride > 0
        if not (is_plain and self.target.permutes_bytes and self.lane.extent == t.BLOCK_WIDTH**2):
            return None
        row_bytes = 16 if pitch <= 2 else 32
        further = 2 * (stride + pitch) * (sample.interpolation == "cubic")
        room = self.buffers[source.buffer].span - (t.PATCH_SIDE - 1) * stride - row_bytes - further + 1
        return t.Patch(pitch, row_bytes, self.param(stride), self.param(max(room, 0)))

    def interior(self, value: Value) -> tuple[t.Node, tuple[t.Test, ...]]:
        """A sample's source, with neighbouring taps and channels gathered as words, and the room that words need."""
        if type(value) is Apply:
            operand, room = self.interior(value.operands[0])
            return t.Operation(value.operation, (operand,), (value.operands[0].format, value.format)), room
        assert type(value) is Read
        node = self.load(value, Masked.NO)
        size, terms = value.format.size, value.address.terms
        near = {var: terms[var] for var in self.static if 0 < abs(terms.get(var, 0)) <= _SMALL * size}
        if not node.word or any(step < 0 or step % size for step in near.values()):
            return node, ()
        first = value.address.substitute(dict.fromkeys(near, ZERO))
        extent = size + sum([step * var.hi for var, step in near.items()])
        word = min(floor_power(2 * extent - 1), self.alignment(value.buffer, first) if self.gpu else MAX_ALIGNMENT)
        if word <= size:
            return node, ()
        word = word if self.gpu else max(word, 4)
        taps = self.static | {var for var in terms if type(var) is Var and var not in self.granules} - self.varying
        last = value.address.substitute({var: constant(var.hi * (terms.get(var, 0) > 0)) for var in taps})
        guards = [Guard(last, self.buffers[value.buffer].span - size - -extent % word + 1)] if extent % word else []
        return node._replace(word=word, align=word if self.gpu else 1), self.tests(guards, size)

    def load(self, read: Read, masked: Masked) -> t.Access:
        size, lanes = read.format.size, self.lane.extent
        access = self.access(read, read.address)
        if self.varying and (masked or not self.varying.isdisjoint(read.address.vars)):
            return access._replace(word=size)
        along = run_along(read.address, self.lane)
        if along is None or read.buffer == SHARED or along[1] % size or abs(along[1]) > MAX_STEP * size:
            return access
        start, stride, conditions = along
        step = stride // size
        phase = {
            var: c // size for var, c in start.terms.items() if var in self.static and 0 < c < stride and not c % size
        }
        covered = 1 + sum([items * var.hi for var, items in phase.items()])
        if covered > step or conditions:
            phase, covered = {}, 1
        start = Index(
            start.const + min(stride, 0) * (lanes - 1), {a: c for a, c in start.terms.items() if a not in phase}
        )
        items = lanes * abs(step) or 1
        fits = Guard(start, self.buffers[read.buffer].span - items * size + 1)
        align = math.gcd(self.alignment(read.buffer, start), items * size)
        if (
            self.gpu
            and step == 1
            and lanes > 4
            and (align < 4 or conditions or masked == Masked.BY_LANE)
            and self.buffers[read.buffer].alignment >= 4
        ):
            conditions.append(Guard(start, max(fits.size - 4, 0)))
            return access._replace(
                run=t.Run(self.form(start, size), 1, items, (), self.tests(conditions, size), 4, True)
            )
        if self.gpu:
            overruns = covered < abs(step) and not fits.always
            if conditions or overruns or masked == Masked.BY_LANE or fits.size < 1 or (step and align <= size):
                return access
        elif masked or covered < abs(step):
            if fits.size < 1:
                return access
            conditions.append(fits)
        offsets = tuple([(self.variable(var), items) for var, items in phase.items() if type(var) is Var])
        return access._replace(
            run=t.Run(self.form(start, size), step, items, offsets, self.tests(conditions, size), align)
        )

    def store(self, target: Read, across: Var | None) -> t.Access:
        size, width = target.format.size, across.extent if across else 1
        first = target.address.substitute({across: ZERO}) if across else target.address
        access = self.access(target, first)
        along = run_along(first, self.lane)
        if along is None or target.buffer == SHARED or along[1] not in (width * size, -size) or (self.gpu and along[2]):
            return access
        start, stride, conditions = along
        start += min(stride, 0) * (self.lane.extent - 1)
        whole = width * size * self.lane.extent
        align = math.gcd(self.alignment(target.buffer, start), whole)
        # A loop's last tile, cut short, may be the only one out of alignment. Then it alone is stored by lanes.
        usual = math.gcd(self.alignment(target.buffer, start, self.steps), whole)
        if usual > align and not across:
            align, conditions = usual, [Guard(border(start, usual, "wrap"), 1)]
        run = t.Run(self.form(start, size), stride // size, width * self.lane.extent, (), self.tests(conditions), align)
        return access._replace(run=run)

    def access(self, read: Read, start: Index) -> t.Access:
        size = read.format.size
        if read.buffer == SHARED:
            return t.Access(SHARED, size, self.form(read.address, size), size)
        align = self.alignment(read.buffer, start)
        return t.Access(
            self.used.index(read.buffer),
            size,
            self.form(read.address, size),
            min(align, size) if start is read.address else align,
        )

    def alignment(self, buffer: int, address: Index, granules: Mapping[Atom, int] | None = None) -> int:
        """The power of two that every address is a multiple of. A CPU does not care, so its kernels do not differ."""
        if not self.gpu:
            return 1
        steps = [coefficient * (granules or self.granules).get(atom, 1) for atom, coefficient in address.terms.items()]
        return math.gcd(self.buffers[buffer].alignment, address.const, *steps)


def _slowest_first(term: tuple[int, t.Number]) -> float:
    """Outer loops' terms are added first, so that their sum is hoisted out of the inner loops."""
    return term[0] if term[0] >= 0 else 0.5
