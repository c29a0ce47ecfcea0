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
from warpfold.program.values import Apply, Literal, Sum, Value, Where, where


class Overlap(NamedTuple):
    """How patches overlap along the target's rows."""

    row: list[Var]  # the variables of a row: a position, and maybe a stride's phase and a channel
    tap: Var
    pitch: int  # bytes from one patch to the next, in the source
    period: int  # and what they advance by in a row

    def is_deep(self, size: int) -> bool:
        """Whether so many patches reach each cell that a tile meets few more, for items of `size` bytes."""
        return self.tap.extent * size > 2 * self.period


def overlap_of(statement: Statement) -> Overlap | None:
    (*outer, inner), target, value = statement
    terms = main_read(statement).address.terms
    sums = [part for part in values.walk(value) if type(part) is Sum and part.tap in terms]
    if not sums or sums[-1].limit or target.address.terms.get(inner) != target.format.size:
        return None
    tap, row = sums[-1].tap, contiguous_group(target, inner, outer, math.inf)
    for first in reversed(range(len(row))):
        pitch = max([stride for atom, stride in terms.items() if row[first] in atom.vars], default=0)
        if 0 < -terms[tap] < pitch:
            return Overlap(row[first:], tap, pitch, pitch + terms[tap])
    return None


def sheared(statement: Statement, overlap: Overlap, side: int) -> tuple[Tiling, Phase] | None:
    """A tiling by `side` cells of a row, and a phase with those as lanes. None if patches have gaps."""
    statement, row = statement.group(overlap.row)
    if row.extent < side:
        return None
    tiling, (_, tap, pitch, period) = Tiling(statement), overlap
    cell = tiling.tile(row, side)
    _, address, (_, size, *_) = main_read(tiled := tiling.tiled())
    moving = _moving(address, cell)
    patch = Index(0, {atom: 1 for atom, stride in moving.terms.items() if stride == pitch})
    within = moving - patch * pitch
    counter = Var(tap.extent + ((side - 1) * size + within.hi) // period)
    old = term(counter) + patch - patch.substitute({cell: constant(side - 1)})
    replacements: Substitution = {tap: old}
    if within.lo or within.hi >= period or _moving(address.substitute(replacements), cell).terms != {cell: size}:
        return None

    def shear(value: Value) -> Value:
        if type(value) is Apply:
            return value._replace(operands=tuple(map(shear, value.operands)))
        if type(value) is not Sum or value.tap is not tap:
            return value._replace(value=shear(value.value)) if isinstance(value, Sum | Where) else value
        terms = values.rebuild(value.value, lambda index: index.substitute(replacements))
        terms = values.rebuild(terms, lambda index: index, lambda guard: _undivided(guard, cell))
        is_a_tap = Guard(flatten([within, old], [1, period]), tap.extent * period)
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
