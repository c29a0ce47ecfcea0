"""Adds up patches whose rows each lie in one piece, as those of a channels-last fold do.

For one tap, neighbouring cells read different patches, which lie far apart. So a tile's sum is sheared to run over
the patches that reach it instead. Each is one contiguous load, masked to the cells that it covers.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from warpfold.kernels.schedule import Phase, Tiling
from warpfold.kernels.structure import contiguous_group, main_read
from warpfold.program import values
from warpfold.program.index import Guard, Index, Nested, Substitution, Var, constant, flatten, term
from warpfold.program.statement import Statement
from warpfold.program.values import Apply, Literal, Read, Sum, Value, Where, where


class Overlap(NamedTuple):
    """How patches overlap along the target's rows."""

    row: list[Var]  # the variables of a row: a position, and maybe a stride's phase and a channel
    tap: Var
    pitch: int  # items from one patch to the next, in the source
    period: int  # and in a row

    @property
    def is_deep(self) -> bool:
        """Whether so many patches reach each cell that a tile meets few more."""
        return self.tap.extent > 2 * self.period


def overlap_of(statement: Statement, read: Read) -> Overlap | None:
    (*outer, inner), target, value = statement
    terms, size = read.address.terms, read.format.size
    sums = [each for each in values.sums_in(value) if each.tap in terms]
    if not sums or sums[-1].limit or target.address.terms.get(inner) != target.format.size:
        return None
    tap, row = sums[-1].tap, contiguous_group(target, inner, outer, math.inf)
    for first in reversed(range(len(row))):
        pitch = max([stride for atom, stride in terms.items() if row[first] in atom.vars], default=0)
        if 0 < -terms[tap] < pitch and pitch % size == terms[tap] % size == 0:  # the next tap is in the patch before
            return Overlap(row[first:], tap, pitch // size, (pitch + terms[tap]) // size)
    return None


def sheared(statement: Statement, overlap: Overlap, side: int) -> tuple[Tiling, Phase] | None:
    """A tiling by `side` cells of a row, and a phase with those as lanes, if that makes its loads contiguous."""
    statement, row = statement.group(overlap.row)
    if not 1 < side <= row.extent:
        return None
    tiling, tap = Tiling(statement), overlap.tap
    cell = tiling.tile(row, side)
    read = main_read(tiled := tiling.tiled())
    size, moving = read.format.size, _moving(read.address, cell)
    pitch, period = overlap.pitch * size, overlap.period * size
    # A cell's tap 0 is in some `patch`, at `within` bytes. The counter goes back from the patch of the last cell.
    patch = Index(0, {atom: 1 for atom, stride in moving.terms.items() if stride == pitch})
    within = moving - patch * pitch
    counter = Var(tap.extent + ((side - 1) * size + within.hi) // period)
    own_tap = term(counter) + patch - patch.substitute({cell: constant(side - 1)})
    replacements: Substitution = {tap: own_tap}
    is_contiguous = _moving(read.address.substitute(replacements), cell).terms == {cell: size}
    if not (is_contiguous and within.lo == 0 and within.hi < period):
        return None

    def shear(value: Value) -> Value:
        if type(value) is Apply:
            return value._replace(operands=tuple(map(shear, value.operands)))
        if type(value) is not Sum or value.tap is not tap:
            return value._replace(value=shear(value.value)) if isinstance(value, Sum | Where) else value
        terms = values.rebuild(value.value, lambda index: index.substitute(replacements))
        # Both guards are written in terms of the cell itself, so that no vector is divided.
        terms = values.rebuild(terms, lambda index: index, lambda guard: _undivided(guard, cell))
        is_a_tap = Guard(flatten([within, own_tap], [1, period]), tap.extent * period)
        return Sum(counter, None, where([is_a_tap], terms, Literal(0, value.format)), value.format)

    return tiling, Phase(tiled._replace(value=shear(tiled.value)), cell)


def _moving(index: Index, var: Var) -> Index:
    return Index(0, {atom: stride for atom, stride in index.terms.items() if var in atom.vars})


def _undivided(guard: Guard, var: Var) -> Guard:
    """0 ≤ e // d + k < n as 0 ≤ e + k · d < n · d, if that quotient is all that moves with `var`."""
    position, size = guard
    match list(_moving(position, var).terms.items()):
        case [(Nested(mode="div") as quotient, 1)]:
            return Guard((position - term(quotient)) * quotient.size + quotient.index, size * quotient.size)
    return guard
