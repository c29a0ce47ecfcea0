"""The shuffle schedule, for short rows, interleaved channels and rows with seams.

The pattern of an inner block of cells is worked out once, into a table, and replayed for each outer point. Each
vector of the block is merged from a few windows of the source, each permuted by one instruction. So a border, a
stride or a tiny transposition costs the same as a plain copy, and its numbers are data, not code.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpfold.jit.targets import Target
from warpfold.kernels.cpu.tables import MAX_CELLS, MAX_OFFSET, Table
from warpfold.kernels.schedule import Tiling
from warpfold.kernels.structure import contiguous_group
from warpfold.program import values
from warpfold.program.index import Atom, Index, Nested, Offset, Var, constant, separate, term
from warpfold.program.statement import Statement
from warpfold.program.values import Apply, Literal, Read, Sum, Value, Where, where

MAX_CLASSES = 9
MAX_WINDOWS = 18  # in all, for one vector


class Shuffled(NamedTuple):
    """The block's variables are replaced by `vector`, which counts the table's rows, and `lane`."""

    tiling: Tiling
    statement: Statement
    vector: Var
    lane: Var
    table: bytes
    windows: int


class _Unsuited(Exception):
    pass


def shuffled(statement: Statement, target: Target) -> Shuffled | None:
    """None if the statement has no small block whose pattern repeats, or one that takes too many windows."""
    sizes = {part.format.size for part in values.walk(statement.value)}
    most = min([target.permute_width(size) // size for size in sizes])
    tables = (_shuffled(statement, lanes, target.vector_bytes == 64) for lanes in (most, most // 2) if lanes >= 8)
    return next(filter(None, tables), None)


def _shuffled(statement: Statement, lanes: int, has_bit_masks: bool) -> Shuffled | None:
    *outer, last = statement.vars
    if statement.target.address.terms.get(last) != statement.target.format.size:
        return None
    group = contiguous_group(statement.target, last, outer, math.inf)
    tiling, run, cells = Tiling(statement), list[Var](), 1
    tied = list(knots(statement))
    for var in reversed(group):  # take a run of the target that fills its vectors well
        if cells >= lanes and (-cells % lanes <= cells // 3 or cells * var.extent > MAX_CELLS // 16):
            break
        wanted = -(-4 * lanes // cells)
        if var.extent > 2 * wanted and not any(var in knot for knot in tied):
            side = min(lanes // math.gcd(cells, lanes), 2 * wanted) if cells > 1 else 4 * lanes
            run.insert(0, tiling.tile(var, side))
            cells *= run[0].extent
            break
        run.insert(0, tiling.unroll(var, var.extent))
        cells *= var.extent
    # Variables that share a border with the run join the block. If they are too many, the run's own are enumerated.
    classes, others = list[Var](), list[Var]()
    for knot in sorted(tied, key=_volume):
        inside, outside = [var for var in run if var in knot], [var for var in outer if var in knot and var not in run]
        if inside and outside and _volume(inside) <= MAX_CLASSES and cells * _volume(others + outside) > MAX_CELLS // 2:
            classes += inside
        elif inside:
            others += [tiling.unroll(var, var.extent) for var in outside]
    if cells < lanes or cells * _volume(others) > MAX_CELLS:
        return None
    try:
        return _Block(tiling, others, run, classes, lanes, has_bit_masks).build()
    except _Unsuited:
        return None


def knots(statement: Statement) -> Iterator[frozenset[Var]]:
    """The sets of variables that are tied together by guards, borders and divisions."""
    pending = [atom.vars for atom in statement.expressions()[1]]
    pending += [
        guard.position.vars for part in values.walk(statement.value) if type(part) is Where for guard in part.guards
    ]
    while pending:
        knot = pending.pop()
        if tied := [other for other in pending if not knot.isdisjoint(other)]:
            pending = [other for other in pending if other not in tied] + [knot.union(*tied)]
        else:
            yield knot


class _Block:
    """A row of the table serves one vector. Arrays here have a row for each vector and a column for each lane."""

    def __init__(
        self,
        tiling: Tiling,
        others: Sequence[Var],
        run: Sequence[Var],
        classes: Sequence[Var],
        lanes: int,
        has_bit_masks: bool,
    ) -> None:
        self.tiling, self.classes, self.inner = tiling, classes, frozenset([*others, *run])
        cells, repeats = _volume(run), _volume(others)
        starts = np.minimum(np.arange(0, cells, lanes), cells - lanes)  # a run's last vector overlaps the one before
        places = (np.arange(0, repeats * cells, cells)[:, None] + starts).reshape(-1, 1) + np.arange(lanes)
        self.shape = places.shape
        coordinates = np.unravel_index(places, [var.extent for var in (*others, *run)])
        self.coordinates: dict[Atom, Any] = dict(zip((*others, *run), coordinates))
        self.vector, self.lane = Var(len(places)), Var(lanes)
        self.table, self.has_bit_masks = Table(), has_bit_masks
        self.windows = 0

    def build(self) -> Shuffled:
        statement, value = self.tiling.tiled(), None
        if _volume(self.classes) > MAX_CLASSES:
            raise _Unsuited
        for cell in itertools.product(*[range(var.extent) for var in self.classes]):
            live = np.ones(self.shape, bool)
            for var, at in zip(self.classes, cell):
                live &= self.coordinates[var] == at
            part = self.value(values.substitute(statement.value, dict(zip(self.classes, map(constant, cell)))), live)
            value = part if value is None else self.blend(live, part, value)
        assert value is not None
        offsets, base = self.split(statement.target.address)
        address = base + self.table.lookup(offsets[:, 0], self.vector) + term(self.lane, statement.target.format.size)
        tabled = Statement((), statement.target._replace(address=address), value)
        return Shuffled(self.tiling, tabled, self.vector, self.lane, bytes(self.table.content), self.windows)

    def value(self, value: Value, live: NDArray[np.bool_]) -> Value:
        """`value` from the table, right in the lanes that are `live`."""
        if type(value) is Apply:
            return value._replace(operands=tuple([self.value(operand, live) for operand in value.operands]))
        if type(value) is Read and not self.inner.isdisjoint(value.address.vars):
            return self.read(value, live)
        if type(value) is Where:
            outer = [guard for guard in value.guards if self.inner.isdisjoint(guard.position.vars)]
            holds = np.ones(self.shape, bool)
            for position, size in [guard for guard in value.guards if guard not in outer]:
                at = position.evaluate(self.coordinates)
                holds &= (at >= 0) & (at < size)
            chosen, other = self.value(value.value, live & holds), self.value(value.other, live)
            return where(outer, chosen if len(outer) == len(value.guards) else self.blend(holds, chosen, other), other)
        if type(value) is Sum and value.limit is None and value.tap.extent <= MAX_WINDOWS:
            total: Value = Literal(0, value.format)
            for tap in range(value.tap.extent):
                addend = self.value(values.substitute(value.value, {value.tap: constant(tap)}), live)
                total = Apply("add", (total, addend), value.format)
            return total
        if type(value) not in (Read, Literal):
            raise _Unsuited
        return value

    def read(self, read: Read, live: NDArray[np.bool_]) -> Value:
        """Cover each vector's items with windows from the lowest up. No window leaves the items' own range."""
        size, lanes = read.format.size, self.lane.extent
        offsets, base = self.split(read.address)
        if not live.any():
            return Literal(0, read.format)
        lowest, highest = int(offsets.min(where=live, initial=1 << 62)), int(offsets.max(where=live, initial=-1 << 62))
        if any(stride % size for stride in read.address.terms.values()):
            raise _Unsuited
        if highest - lowest < (lanes - 1) * size:
            return self.read_apart(read, offsets, base, live)
        seams = [atom for atom in read.address.terms if type(atom) is Nested and atom.vars <= self.inner]
        least = 2 if any(map(_is_shifted, seams)) else 1
        left, control, covers = live, np.zeros(self.shape, np.int64), list[tuple[NDArray[Any], NDArray[np.bool_]]]()
        while len(covers) < least or left.any():
            self.count_window()
            start = offsets.min(axis=1, where=left, initial=highest - (lanes - 1) * size)
            within = offsets - start[:, None]
            covered = left & (within < lanes * size)
            np.copyto(control, within, where=covered)
            covers.append((start, covered))
            left = left ^ covered
        in_bytes: NDArray[Any] = control.astype(np.uint8)[..., None] + np.arange(size, dtype=np.uint8)
        picks = self.table.read(in_bytes.reshape(len(control), -1), self.vector, self.lane)
        result: Value | None = None
        for start, covered in covers:
            window = read._replace(address=base + self.table.lookup(start, self.vector) + term(self.lane, size))
            picked = Apply("permute", (window, picks), read.format)
            result = picked if result is None else self.blend(covered, picked, result)
        assert result is not None
        return result

    def read_apart(self, read: Read, offsets: NDArray[Any], base: Index, live: NDArray[np.bool_]) -> Value:
        """A few items, such as one for each channel, that fill no window: each is loaded alone."""
        result: Value | None = None
        for offset in np.unique(offsets[live]).tolist():
            self.count_window()
            item = read._replace(address=base + offset)
            result = item if result is None else self.blend(offsets == offset, item, result)
        assert result is not None
        return result

    def count_window(self) -> None:
        self.windows += 1
        if self.windows > MAX_WINDOWS:
            raise _Unsuited

    def split(self, address: Index) -> tuple[NDArray[np.int64], Index]:
        """An address as the block's own offsets, and a base that depends on the outer variables."""
        inner, outer = separate(address, self.inner, [])
        if inner.hi - inner.lo >= MAX_OFFSET:
            raise _Unsuited
        return np.broadcast_to(inner.evaluate(self.coordinates), self.shape), outer

    def blend(self, mask: NDArray[np.bool_], value: Value, other: Value) -> Value:
        if self.has_bit_masks:
            bits = self.table.read(np.packbits(mask, axis=1, bitorder="little"), self.vector)
        else:
            bits = self.table.read(np.repeat(mask * np.uint8(255), value.format.size, axis=1), self.vector, self.lane)
        return Apply("blend", (bits, value, other), value.format)


def _volume(variables: Iterable[Var]) -> int:
    return math.prod([var.extent for var in variables])


def _is_shifted(atom: Nested) -> bool:
    """Whether a shift moves the seam, so that a lucky shift must not get a kernel with fewer windows."""
    return any(type(part) is Offset for part in atom.index.terms)
