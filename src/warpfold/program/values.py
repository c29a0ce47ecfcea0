"""Value expressions: what a kernel computes for one cell, with every step of a chain folded in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from warpfold.program.dtypes import Format
from warpfold.program.index import Guard, Index, Var

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
REACH = 1 << 29  # a warp clamps coordinates to this distance, so that its integer arithmetic cannot overflow


class Read(NamedTuple):
    """The item at a byte address in a buffer."""

    buffer: int
    address: Index
    format: Format

    @property
    def span(self) -> int:
        """The bytes from its lowest address to its highest."""
        return self.address.hi - self.address.lo


class Literal(NamedTuple):
    bits: int
    format: Format


class Position(NamedTuple):
    """An index as an int32."""

    position: Index
    format: Format = Format("int", 4)


class Apply(NamedTuple):
    """An elementwise operation."""

    operation: str
    operands: tuple[Value, ...]
    format: Format


class Where(NamedTuple):
    """`value` where all the guards hold, else `other`. Nothing is read for `value` where they fail."""

    guards: tuple[Guard, ...]
    value: Value
    other: Value
    format: Format


class Sum(NamedTuple):
    """The sum of `value` over `tap`, in order. Taps from `limit` on are known to be zero."""

    tap: Var
    limit: Index | None
    value: Value
    format: Format


class Picked(NamedTuple):
    """Lanes that are picked out of a few windows of memory, as a row of the schedule's table says.

    The row holds each byte's place in its window, then for each window its distance from `source` and its lanes.
    Where a vector has several parts, each has its own distances.
    """

    source: Read
    row: Index
    windows: int
    parts: int
    width: int  # of a window, in bytes
    format: Format


class SampleAxis(NamedTuple):
    position: Index  # the destination coordinate
    cell: Var  # where the first tap lies, when every tap is inside the source
    far: Var  # where the first tap lies, plus REACH, wherever that is
    tap: Var
    size: int


class Sample(NamedTuple):
    """Interpolation of a source at the point that an affine matrix gives. Axes are in the matrix's order, x first."""

    axes: tuple[SampleAxis, ...]
    interior: Value  # the source at cell + tap
    anywhere: Value  # the source at far − REACH + tap, under its border rule
    fill: Value
    matrix: Value  # the entry at `entry`, a (row, column) pair
    entry: tuple[Var, Var]
    invert: bool
    interpolation: str
    border: str
    orders: tuple[int, ...]  # of differentiation
    format: Format
    scattered: tuple[Value, ...] = ()  # for the adjoint: the value to add to the source at each tap, and its grids
    is_adjoint: bool = False  # for the adjoint as a gather: positions are in the warp's source, cells in its result

    @property
    def source(self) -> Read:
        """The read under the casts of `interior`."""
        return next(part for part in walk(self.interior) if type(part) is Read)


Value = Read | Literal | Position | Apply | Where | Sum | Picked | Sample


def where(guards: Sequence[Guard], value: Value, other: Value) -> Value:
    """A `Where` without the guards that bounds already decide."""
    if any(guard.never for guard in guards):
        return other
    live = tuple(guard for guard in guards if not guard.always)
    if live and type(value) is Where and type(other) is Literal and value.other == other:
        return Where(live + value.guards, value.value, other, value.format)
    return Where(live, value, other, value.format) if live else value


def walk(value: Value) -> Iterator[Value]:
    """`value` and every value inside it."""
    pending = [value]
    while pending:
        yield (value := pending.pop())
        if type(value) is Apply:
            pending += value.operands[::-1]
        elif type(value) is Where:
            pending += value.other, value.value
        elif type(value) is Sum:
            pending.append(value.value)
        elif type(value) is Picked:
            pending.append(value.source)
        elif type(value) is Sample:
            pending += *value.scattered, value.matrix, value.fill, value.anywhere, value.interior


def sums_in(value: Value) -> list[Sum]:
    """The outermost first."""
    return [part for part in walk(value) if type(part) is Sum]


def indices(value: Value) -> Iterator[Index]:
    """Every index that `value` uses directly or through the values inside it."""
    for part in walk(value):
        if type(part) is Read:
            yield part.address
        elif type(part) is Position:
            yield part.position
        elif type(part) is Where:
            yield from (guard.position for guard in part.guards)
        elif type(part) is Sum and part.limit is not None:
            yield part.limit
        elif type(part) is Sample:
            yield from (axis.position for axis in part.axes)


def rebuild(
    value: Value, change: Callable[[Index], Index], change_guard: Callable[[Guard], Guard] | None = None
) -> Value:
    """`value` with each of its indices changed; those of guards by `change_guard`, if it is given."""
    if type(value) is Read:
        return Read(value.buffer, change(value.address), value.format)
    if type(value) is Position:
        return Position(change(value.position))
    if type(value) is Apply:
        operands = [rebuild(part, change, change_guard) for part in value.operands]
        return Apply(value.operation, tuple(operands), value.format)
    if type(value) is Where:
        guards = [
            change_guard(each) if change_guard else Guard(change(each.position), each.size) for each in value.guards
        ]
        return where(guards, rebuild(value.value, change, change_guard), rebuild(value.other, change, change_guard))
    if type(value) is Sum:
        limit = value.limit and change(value.limit)
        return Sum(value.tap, limit, rebuild(value.value, change, change_guard), value.format)
    if type(value) is Picked:  # no change concerns the variables of its row
        return value._replace(source=value.source._replace(address=change(value.source.address)))
    if type(value) is Sample:
        return value._replace(
            axes=tuple([axis._replace(position=change(axis.position)) for axis in value.axes]),
            interior=rebuild(value.interior, change),
            anywhere=rebuild(value.anywhere, change),
            fill=rebuild(value.fill, change),
            matrix=rebuild(value.matrix, change),
            scattered=tuple([rebuild(part, change) for part in value.scattered]),
        )
    return value
