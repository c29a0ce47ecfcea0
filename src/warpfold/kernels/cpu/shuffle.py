"""The shuffle schedule, for short rows, interleaved channels and rows with seams.

The pattern of an inner block of cells is worked out once, into a table, and replayed for each outer point. Each
vector of the block is merged from a few windows of the source, each permuted by one instruction. So a border, a
stride or a tiny transposition costs the same as a plain copy, and its numbers are data, not code.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpfold.jit.shuffles import BLOCK_BYTES, NO_BYTE
from warpfold.jit.targets import Target
from warpfold.kernels.cpu.patterns import Patterns, knots, patterns, period
from warpfold.kernels.cpu.rounds import in_rounds
from warpfold.kernels.cpu.tables import MAX_CELLS, MAX_OFFSET, Table
from warpfold.kernels.schedule import Loop, Tiling
from warpfold.kernels.structure import contiguous_group, floor_power, widest_item
from warpfold.program.index import Atom, Guard, Index, Nested, Offset, Var, combine, separate, term
from warpfold.program.statement import Statement
from warpfold.program.values import Apply, Literal, Picked, Read, Sum, Value, Where, where

MAX_TILES = 1 << 17  # of a loop whose patterns are looked up


class Shuffled(NamedTuple):
    """The block's variables are replaced by `vector`, which counts its vectors, and `lane`."""

    tiling: Tiling
    statement: Statement
    vector: Var
    lane: Var
    tied: frozenset[Var]  # the variables that the table depends on
    table: bytes
    windows: int  # the most for one vector of one read


class _Unsuited(Exception):
    pass


def shuffled(statement: Statement, target: Target, most: float) -> Shuffled | None:
    """None if the statement has no small block whose pattern repeats, or one with over `most` windows an item."""
    lanes = target.shuffle_bytes // widest_item(statement)
    *outer, last = statement.vars
    if statement.target.address.terms.get(last) != statement.target.format.size:
        return None
    group = contiguous_group(statement.target, last, outer, math.inf)
    lanes = floor_power(min(lanes, math.prod([var.extent for var in group])))
    try:
        return _Block(statement, group, lanes, target, most).build() if lanes >= 4 else None
    except _Unsuited:
        return None


def _run(
    statement: Statement, group: Sequence[Var], lanes: int, tied: Sequence[frozenset[Var]], spare: float
) -> dict[Var, int]:
    """The sides of a run of the target that fills its vectors well, slowest first.

    It takes in more seams only if it would otherwise waste more than `spare` lanes a cell.
    """
    sides, cells = dict[Var, int](), 1
    for var in reversed(group):
        knot = next((knot for knot in tied if var in knot), None)
        adds_seams = knot and knot.isdisjoint(sides)
        if cells >= lanes and -cells % lanes <= cells * (spare if adds_seams else 0.25):
            break
        side, wanted = var.extent, -(-lanes * (16 if knot else 4) // cells)  # a lookup needs more to repay it
        if side > 2 * wanted:
            unit = period(statement, var)
            if (filling := math.lcm(unit, lanes // math.gcd(cells, lanes))) <= 2 * wanted:
                unit = filling
            side = min(-(-side // (min(side // wanted, MAX_TILES) * unit)) * unit, side)
        sides, cells = {var: side, **sides}, cells * side
        if side < var.extent:
            break
    return sides


class _Block:
    """Arrays here have an axis for each tied tap, then each tied loop's patterns, then the vectors and the lanes."""

    def __init__(self, statement: Statement, group: Sequence[Var], lanes: int, target: Target, most: float) -> None:
        self.target, self.tiling, self.table = target, Tiling(statement), Table()
        tied = list(knots(statement))
        sides = _run(statement, group, lanes, tied, spare=1 if target.permutes_bytes else 0.5)
        self.tied = frozenset().union(*[knot for knot in tied if not knot.isdisjoint(sides)])
        self.loops: list[Patterns] = []
        run = []
        for var in statement.vars:
            side = sides.get(var, 1)
            if var in self.tied and side < var.extent:
                if var.extent > MAX_TILES * side:
                    raise _Unsuited
                self.loops.append(patterns(statement, var, side))
                self.tiling.loops[var], self.tiling.sides[var] = Loop(self.loops[-1].tile), side
                if var in sides:
                    run.append(var)
            elif var in sides:
                run.append(self.tiling.unroll(var, side))
        cells = math.prod(sides.values())
        self.vector, self.lane = Var(-(-cells // lanes)), Var(lanes)
        self.shape = (*[len(loop.firsts) for loop in self.loops], self.vector.extent, lanes)
        self.most_cells = min(max(statement.work() // 128, MAX_CELLS), 4 * MAX_CELLS)  # a large call repays more
        if math.prod(self.shape) > self.most_cells:
            raise _Unsuited
        # A run's last vector overlaps the one before it.
        places = np.minimum(np.arange(0, cells, lanes), cells - lanes)[:, None] + np.arange(lanes)
        self.coordinates: dict[Atom, Any] = dict(zip(run, np.unravel_index(places, tuple(sides.values()))))
        self.axes = [term(self.vector)]  # the index along each axis but the last
        for axis, loop in reversed(list(enumerate(self.loops, -len(self.shape)))):
            self.coordinates[loop.var] = self.coordinates.get(loop.var, 0) + _along(axis, loop.cells())
            self.axes.insert(0, self.table.lookup(loop.numbers, term(loop.tile)))
        self.inner = self.tied | frozenset(run)
        self.allowed, self.windows = most * cells / self.vector.extent, 0

    def build(self) -> Shuffled:
        _, target, value = self.tiling.tiled()
        value = self.value(value, np.ones(self.shape, bool))
        offsets, base, _ = self.split(target.address, self.shape)
        if np.ptp(offsets) >= MAX_OFFSET:
            raise _Unsuited
        start = self.table.lookup(offsets[..., 0].ravel(), self.row(self.shape))
        target = target._replace(address=base + start + term(self.lane, target.format.size))
        table, tied = bytes(self.table.content), self.tied
        return Shuffled(self.tiling, Statement((), target, value), self.vector, self.lane, tied, table, self.windows)

    def value(self, value: Value, live: NDArray[np.bool_]) -> Value:
        """`value` from the table, right in the lanes that are `live`."""
        if type(value) is Apply:
            return value._replace(operands=tuple([self.value(operand, live) for operand in value.operands]))
        if type(value) is Read and not self.inner.isdisjoint(value.address.vars):
            return self.read(value, live)
        if type(value) is Where:
            return self.choice(value, live)
        if type(value) is Sum:
            return self.total(value, live)
        if type(value) not in (Read, Literal):
            raise _Unsuited
        return value

    def choice(self, choice: Where, live: NDArray[np.bool_]) -> Value:
        outer, holds = self.tested(choice.guards, live.shape)
        chosen, other = self.value(choice.value, live & holds), self.value(choice.other, live)
        if len(outer) < len(choice.guards):
            lane = None if self.target.has_bit_masks else self.lane
            mask = self.table.read(self.masks(holds, choice.format.size), self.row(live.shape), lane)
            chosen = Apply("blend", (mask, chosen, other), choice.format)
        return where(outer, chosen, other)

    def tested(self, guards: Sequence[Guard], shape: tuple[int, ...]) -> tuple[list[Guard], NDArray[np.bool_]]:
        """The guards that lie outside the block, and where all the others hold."""
        outer, holds = [], np.ones(shape, bool)
        for guard in guards:
            if self.inner.isdisjoint(guard.position.vars):
                outer.append(guard)
            else:
                at = guard.position.evaluate(self.coordinates)
                holds &= (at >= 0) & (at < guard.size)
        return outer, holds

    def total(self, total: Sum, live: NDArray[np.bool_]) -> Value:
        tap = total.tap
        if tap not in self.tied:
            return total._replace(value=self.value(total.value, live))
        if tap.extent * live.size > self.most_cells:
            raise _Unsuited
        live = np.broadcast_to(live, (tap.extent, *live.shape))
        with self.along(tap, tap, _along(-live.ndim, np.arange(tap.extent))):
            if type(total.value) is not Where or not (read := self.only_read(total.value)):
                return total._replace(value=self.value(total.value, live), limit=None)
            outer, holds = self.tested(total.value.guards, live.shape)
            offsets = self.split(read.address, live.shape)[0] * (-1 if read.address.terms.get(tap, 0) < 0 else 1)
        taps = in_rounds(offsets, live & holds, self.parts(read), self.target.window_bytes - read.format.size)
        if len(taps) > tap.extent * self.most_windows(read):
            raise _Unsuited
        counter, terms = Var(len(taps)), total.value._replace(guards=(Guard(term(tap), tap.extent),))
        with self.along(counter, tap, taps):
            needs_mask = self.target.window_bytes > BLOCK_BYTES  # or the permute itself zeroes the idle lanes
            value = self.value(terms if needs_mask else terms.value, taps >= 0)
        self.windows = max(self.windows, -(-counter.extent // tap.extent))
        return where(outer, Sum(counter, None, value, total.format), terms.other)

    def only_read(self, choice: Where) -> Read | None:
        """The block's read that a term is a cast of, if it is otherwise zero."""
        value = choice.value
        while type(value) is Apply and value.operation == "cast":
            (value,) = value.operands
        if type(value) is not Read or self.inner.isdisjoint(value.address.vars):
            return None
        return value if choice.other == Literal(0, choice.format) else None

    @contextmanager
    def along(self, counter: Var, tap: Var, taps: NDArray[Any]) -> Iterator[None]:
        """Arrays have one more axis, which `counter` counts, and along which `tap` takes these values."""
        outside = self.coordinates, self.axes
        self.coordinates, self.axes = {**self.coordinates, tap: taps}, [term(counter), *self.axes]
        yield
        self.coordinates, self.axes = outside

    def parts(self, read: Read) -> int:
        """Of a vector, each with a window of its own."""
        return max(self.lane.extent * read.format.size // self.target.window_bytes, 1)

    def most_windows(self, read: Read) -> float:
        return max(self.allowed / self.parts(read), 2)

    def read(self, read: Read, live: NDArray[np.bool_]) -> Value:
        """Cover each vector's items with windows, from the lowest up."""
        size = read.format.size
        if not live.any():
            return Literal(0, read.format)
        offsets, base, (nearest, farthest) = self.split(read.address, live.shape)
        # Every window stays between the lowest and the highest item that is read anyway, in each tile of its pattern.
        lowest = (offsets + nearest).min(where=live, initial=1 << 62) - nearest
        highest = (offsets + farthest).max(where=live, initial=-1 << 62) - farthest
        room = int(np.min(highest - lowest))
        if room < 0 or any(stride % size for stride in read.address.terms.values()):
            raise _Unsuited
        width, parts = min(floor_power(room + size), self.target.window_bytes), self.parts(read)
        seams = [atom for atom in read.address.terms if type(atom) is Nested and atom.vars <= self.inner]
        fewest = 2 if any(map(_is_shifted, seams)) else 1
        left, control, windows = live, np.full(live.shape, NO_BYTE), list[list[NDArray[np.uint8]]]()
        while len(windows) < fewest or left.any():
            if len(windows) + 1 > self.most_windows(read):
                raise _Unsuited
            starts = np.where(left, offsets, highest).reshape(*live.shape[:-1], parts, -1).min(axis=-1)
            starts = np.minimum(starts, highest + size - width)
            within = offsets - starts.repeat(self.lane.extent // parts, axis=-1)
            covered = left & (within < width)
            np.copyto(control, within, where=covered)
            windows.append([starts.reshape(-1, parts).view(np.uint8), self.masks(covered, size)])
            left = left ^ covered
        self.windows = max(self.windows, len(windows))
        picks = (control.astype(np.uint8)[..., None] + np.arange(size, dtype=np.uint8)).reshape(
            -1, self.lane.extent * size
        )
        row = self.table.read(np.concatenate([picks, *itertools.chain(*windows)], axis=1), self.row(live.shape))
        return Picked(read._replace(address=base), row.address, len(windows), parts, width, read.format)

    def split(self, address: Index, shape: tuple[int, ...]) -> tuple[NDArray[np.int64], Index, tuple[Any, Any]]:
        """An address as the block's own offsets and a base; and for each pattern, the range that its tiles add."""
        inner, base = separate(address, self.inner, [])
        offsets, nearest, farthest = inner.evaluate(self.coordinates), 0, 0
        for axis, loop in enumerate(self.loops, -len(self.shape)):
            stride = loop.stride(inner)
            first, last = _along(axis, loop.firsts * stride), _along(axis, loop.lasts * stride)
            offsets, base = offsets - first, base + term(loop.tile, stride)
            nearest, farthest = nearest + np.minimum(first, last), farthest + np.maximum(first, last)
        return np.broadcast_to(offsets, shape), base, (nearest, farthest)

    def row(self, shape: tuple[int, ...]) -> Index:
        """The number of the current vector's row, in a table of all of an array's vectors."""
        return combine([(index, math.prod(shape[axis + 1 : -1])) for axis, index in enumerate(self.axes)])

    def masks(self, lanes: NDArray[np.bool_], size: int) -> NDArray[np.uint8]:
        """A row for each vector: a bit a lane, or else an item of `size` bytes."""
        rows = lanes.reshape(-1, self.lane.extent)
        if self.target.has_bit_masks:
            return np.packbits(rows, axis=1, bitorder="little")
        return rows.repeat(size, axis=1) * np.uint8(255)


def _along(axis: int, items: NDArray[Any]) -> NDArray[Any]:
    """`items` on an axis that is counted from the last."""
    return items.reshape(-1, *[1] * (-axis - 1))


def _is_shifted(atom: Nested) -> bool:
    """Whether a shift moves the seam, so that a lucky shift must not get a kernel with fewer windows."""
    return any(type(part) is Offset for part in atom.index.terms)
