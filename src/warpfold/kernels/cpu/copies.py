"""Unrolls a phase over a few planes or rows, so that they share the work of its masks, taps and tables."""

from __future__ import annotations

import math

from warpfold.kernels.cpu.lines import PAGE, is_large
from warpfold.kernels.cpu.patterns import knots
from warpfold.kernels.schedule import Phase, Tiling
from warpfold.kernels.structure import LINE, UNROLL, main_read
from warpfold.program.index import Var

SHORT_ROW, PATCH_VECTORS = 48, 9  # bytes, and vectors; longer rows and more of them were no faster than planes


def in_copies(tiling: Tiling, phase: Phase, most: int = UNROLL, tied: frozenset[Var] | None = None) -> Phase:
    """The phase, unrolled along a variable that no mask, border or table depends on, so that the copies share those."""
    if not is_large(tiling.statement):
        return phase
    knotted, strides = frozenset[Var]().union(*knots(tiling.statement)), tiling.statement.target.address.terms
    tied = knotted if tied is None else tied
    free = [var for var, loop in reversed(tiling.loops.items()) if loop.var is var and var not in tied]
    # Copies along a table's bordered rows are a last resort, unless those rows are so short that they share lines.
    for var in sorted(free, key=lambda var: var in knotted and strides.get(var, 0) >= 4 * LINE):
        if strides.get(var, 1) % PAGE == 0 and not tiling.statement.sums:
            continue  # the copies' stores would evict each other
        if copies := next((n for n in range(most, 1, -1) if -var.extent % n <= var.extent // 8), 0):
            copy = tiling.tile(var, copies)
            statement = phase.statement.replace({var: tiling.replacements[var]}, ())
            return Phase(statement, phase.lane, (copy, *phase.unrolled))
    return phase


def over_rows(tiling: Tiling, phase: Phase) -> Phase | None:
    """A short row's phase, unrolled over the next few rows if they share its masks, as those of a small patch do."""
    (*outer, inner), target, _ = statement = tiling.statement
    if inner in tiling.loops or inner.extent * target.format.size > SHORT_ROW or not is_large(statement):
        return None
    tied, unrolled = next(knot for knot in knots(statement) if inner in knot), phase.unrolled
    for var in [var for var in reversed(outer) if var not in tiling.sides]:  # channels may be unrolled already
        if var in tied or math.prod([each.extent for each in (var, *unrolled)]) > PATCH_VECTORS:
            break
        unrolled = tiling.unroll(var, var.extent), *unrolled
    return None if unrolled is phase.unrolled else phase._replace(unrolled=unrolled)


def strided_sum(tiling: Tiling, phase: Phase, cells: int) -> Phase:
    """Much of a short row's time goes to finding its taps, so a few planes share that. The row has `cells` cells."""
    is_cheap = main_read(phase.statement).format.size >= 4  # to compile; smaller items may have no masked loads
    return in_copies(tiling, phase, UNROLL if cells <= 32 and is_cheap else 2 if cells <= 64 else 1)
