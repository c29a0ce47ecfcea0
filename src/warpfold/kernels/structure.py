"""How a statement's variables move through memory: the facts that schedules are chosen by."""

import math
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from warpfold.program import values
from warpfold.program.borders import BORDERS
from warpfold.program.dtypes import Format
from warpfold.program.index import ZERO, Guard, Index, Nested, Var, separate, term
from warpfold.program.lowering import Buffer
from warpfold.program.statement import Statement
from warpfold.program.values import Literal, Read, Sample, Value, Where

LINE = 64  # bytes of a CPU's cache line
MAX_STEP = 8  # items between lanes, up to which one load and a shuffle beat a load a lane
UNROLL = 4  # vectors in one iteration on a CPU, where they share index work


class SampleVars(NamedTuple):
    spatial: list[Var | None]  # x first; None for an axis of one cell
    channel: Var | None  # of the variables that share coordinates, the nearest in the source; unless a sum has one
    is_interleaved: bool  # whether channels are contiguous in the source


def sample_vars(statement: Statement, sample: Sample) -> SampleVars:
    spatial = [next(iter(axis.position.vars), None) for axis in sample.axes]
    taken = {*spatial, *[var for index in values.indices(sample.matrix) for var in index.vars]}
    source, free = sample.source, [var for var in statement.vars if var not in taken and not statement.sums]
    channel, stride = next(iter(by_stride(source, free)), (None, 0))
    return SampleVars(spatial, channel, channel is not None and stride == source.format.size)


def patch_pitch(sample: Sample) -> int:
    """The bytes between the source's columns, if a square of it can be held in registers; else 0."""
    pitch, stride, *deeper = [sample.source.address.terms.get(axis.cell, 0) for axis in sample.axes]
    is_narrow = sample.source.format.size <= pitch <= 4 and sample.format.size <= 4
    return pitch if is_narrow and stride > 0 and not deeper else 0


def widened(statement: Statement, sizes: Container[int] = (2, 4, 8, 16)) -> Statement:
    """A statement that only picks whole pixels, of one of these `sizes` in bytes, as one that picks single items."""
    if not statement.vars:
        return statement
    (*outer, inner), target, value = statement
    size = target.format.size
    item = Format("opaque", inner.extent * size)
    if item.size not in sizes or any(inner in atom.vars for atom in statement.expressions()[1]):
        return statement

    def widen(value: Value) -> Value | None:
        if type(value) is Read and value.address.terms.get(inner) == size:
            return value._replace(format=item)
        if type(value) is Literal:
            return Literal(sum([value.bits << shift for shift in range(0, 8 * item.size, 8 * size)]), item)
        if type(value) is Where and not any(inner in position.vars for position, _ in value.guards):
            chosen, other = widen(value.value), widen(value.other)
            return chosen and other and Where(value.guards, chosen, other, item)
        if type(value) is Sample and value.interpolation == "nearest" and not value.scattered:
            interior, anywhere, fill = map(widen, (value.interior, value.anywhere, value.fill))
            places = [*values.indices(value.matrix), *[axis.position for axis in value.axes]]
            if interior and anywhere and type(fill) is Literal and not any(inner in place.vars for place in places):
                return value._replace(interior=interior, anywhere=anywhere, fill=fill, format=item)
        return None

    pixels = target.address.terms.get(inner) == size and widen(value)
    return Statement((), target._replace(format=item), pixels).replace({inner: ZERO}, outer) if pixels else statement


def widest_item(statement: Statement) -> int:
    """The size of the largest item that the statement computes with."""
    return max([part.format.size for part in values.walk(statement.value)])


def terms_of(statement: Statement) -> int:
    """The most that a cell adds up."""
    return math.prod([each.tap.extent for each in values.sums_in(statement.value)])


def guards(statement: Statement) -> list[Guard]:
    return [guard for part in values.walk(statement.value) if type(part) is Where for guard in part.guards]


def phase_period(read: Read, var: Var) -> int | None:
    """The divisor s, if `read` steps to a neighbouring item with every s-th value of `var`, as a strided fold does."""
    quotients = [atom for atom in read.address.terms if type(atom) is Nested and atom.mode == "div"]
    for atom in quotients:
        is_next_item = read.address.terms[atom] in range(read.format.size, 5 * read.format.size, read.format.size)
        if is_next_item and atom.index.terms.get(var) == 1 and 2 * atom.size <= var.extent:
            return atom.size
    return None


def main_read(statement: Statement) -> Read:
    """The read that moves the most memory; the target if there is none."""
    reads = [part for part in values.walk(statement.value) if type(part) is Read and part.buffer >= 0]
    return max(reads, key=lambda read: read.span, default=statement.target)


def slope(index: Index, var: Var, known: dict[Nested, int | None] | None = None) -> int | None:
    """How far `index` moves with `var`, away from the seams of its borders; None if it has no steady rate."""
    total, known = 0, {} if known is None else known
    for atom, coefficient in index.terms.items():
        if atom is var:
            total += coefficient
        elif var in atom.vars:
            assert type(atom) is Nested
            if atom not in known:  # atoms share their parts, and each is visited once
                known[atom] = slope(atom.index, var, known)
            if atom.mode == "div" and atom.size >= 32 * abs(known[atom] or atom.size):
                continue  # a quotient that changes so rarely is just another seam
            inner = known[atom] if atom.mode in BORDERS else None
            if inner is None:
                return None
            total += coefficient * inner
    return total


def by_stride(read: Read, variables: Sequence[Var]) -> list[tuple[Var, int]]:
    """The variables that move `read` at a steady rate, each with its bytes a step, nearest first."""
    slopes = [(var, slope(read.address, var)) for var in reversed(variables)]
    return sorted([(var, abs(rate)) for var, rate in slopes if rate], key=lambda pair: pair[1])


def nearest_vars(read: Read, variables: Sequence[Var], cells: int) -> list[Var]:
    """The first variables `by_stride`, until they cover this many cells."""
    near: list[Var] = []
    for var, _ in by_stride(read, variables):
        if math.prod([each.extent for each in near]) < cells:
            near.append(var)
    return near


def contiguous_group(read: Read, first: Var, others: Sequence[Var], enough: float) -> list[Var]:
    """`first` and those of `others` that continue it in `read`, slowest first, until they cover `enough` cells."""
    group, cells, terms = [first], first.extent, read.address.terms
    while cells < enough and first in terms:
        following = next((var for var in others if terms.get(var) == terms[first] * cells), None)
        if following is None:
            break
        group.insert(0, following)
        cells *= following.extent
    return group


def aligned_lanes(read: Read, var: Var, buffers: Sequence[Buffer]) -> int:
    """The most consecutive values of `var` that one aligned access to `read` can serve."""
    size, terms = read.format.size, read.address.terms
    if terms.get(var) != size:
        return 1
    others = [coefficient for atom, coefficient in terms.items() if atom is not var]
    return max(math.gcd(buffers[read.buffer].alignment, read.address.const, var.extent * size, *others) // size, 1)


def run_along(address: Index, lane: Var) -> tuple[Index, int, list[Guard]] | None:
    """`address` as (its value in lane 0, bytes between lanes, the conditions for that), if lanes are evenly spaced."""
    if all(type(atom) is not Nested or lane not in atom.vars for atom in address.terms):
        terms = dict(address.terms)
        stride = terms.pop(lane, 0)
        return Index(address.const, terms), stride, []
    conditions: list[Guard] = []
    within, start = separate(address, frozenset((lane,)), conditions)
    if any(atom is not lane for atom in within.terms) or any(condition.never for condition in conditions):
        return None
    return start + within.const, within.terms.get(lane, 0), [guard for guard in conditions if not guard.always]


def in_every_cell(guard: Guard, cells: Iterable[Var]) -> Guard | None:
    """One guard for all values of the variables `cells`, if they cross no seam and most tiles pass it whole."""
    conditions: list[Guard] = []
    within, start = separate(guard.position, frozenset(cells), conditions)
    reach = within.hi - within.lo
    if 3 * reach >= guard.size or not all(condition.always for condition in conditions):
        return None
    return Guard(start + within.lo, guard.size - reach)


def piece_lanes(address: Index, lane: Var, stride: int) -> int:
    """If `address` cuts the lanes into equal pieces, in each of which they lie `stride` apart: how many; else 0."""
    sizes = [atom.size for atom in address.terms if type(atom) is Nested and lane in atom.vars]
    if not (piece := next((size for size in sizes if lane.extent % size == 0), 0)):
        return 0
    within, number = Var(piece), Var(lane.extent // piece)
    split = address.substitute({lane: term(number, piece) + term(within)}).terms
    is_steady = split.get(within) == stride and not any(within in atom.vars for atom in split if atom is not within)
    return piece if is_steady else 0


def odd_lines(least: int) -> int:
    """A pitch of at least so many bytes, at which rows do not compete for a CPU's caches."""
    return (-(-least // LINE) | 1) * LINE


def ceil_power(least: int) -> int:
    """The smallest power of two from `least` up."""
    return 1 << (least - 1).bit_length()


def floor_power(limit: int) -> int:
    """The largest power of two up to `limit`, or 1."""
    return 1 << max(limit, 1).bit_length() - 1
