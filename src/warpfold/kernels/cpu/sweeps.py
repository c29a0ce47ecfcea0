"""When a CPU prefetches a sum's source in the order of its addresses, instead of load by load.

A row of a channels-last fold takes a small piece of every patch in a few rows of patches. Memory serves those pieces
at a third of the rate at which it serves whole patches, one after the other.
"""

from __future__ import annotations

import math

from warpfold.kernels.cpu.lines import HORIZON, is_large
from warpfold.kernels.schedule import Sweep
from warpfold.kernels.shearing import overlap_of
from warpfold.kernels.structure import LINE, main_read, terms_of
from warpfold.program import values
from warpfold.program.index import Index, Nested, Var
from warpfold.program.statement import Statement

# Bytes that may wait in the caches between the sweep and their loads. Larger planes are streams enough by themselves.
IN_PATCHES, IN_PLANES = 256 << 10, 16 << 10
FEW_TERMS, MOST_TERMS = 4, 50  # in each cell; with more, one store asks for more lines than can be on their way


def sweep_of(statement: Statement) -> Sweep | None:
    """One that stays ahead of every load, if the source is dense and roughly in the target's order."""
    taps = [each.tap for each in values.sums_in(statement.value)]
    if not (taps and is_large(statement) and (terms := terms_of(statement)) <= MOST_TERMS):
        return None
    read, target, variables = main_read(statement), statement.target, (*statement.vars, *taps)
    pace = _rate(read.address, variables[0]) / (_rate(target.address, variables[0]) or math.inf)
    width = -(-terms * read.format.size // target.format.size)
    if not width / 2 < pace <= 1.1 * width:  # most of its prefetches would repeat, or it would run through gaps
        return None
    # How far the loads move away from a sweep at that pace, over each variable.
    drifts = [(_rate(read.address, var) - pace * _rate(target.address, var)) * var.hi for var in variables]
    if sum(map(abs, drifts)) > _most_waiting(statement):
        return None
    first_load, first_store = [access.address.evaluate(dict.fromkeys(variables, 0)) for access in (read, target)]
    rounding = sum([abs(stride) for atom, stride in read.address.terms.items() if type(atom) is Nested])
    lead = first_load - pace * first_store + sum([max(drift, 0) for drift in drifts]) + rounding
    return Sweep(read.buffer, pace, int(lead) + HORIZON, width)


def _most_waiting(statement: Statement) -> float:
    """Any number of bytes, if many patches overlap in steps of less than a line, which loads would mostly waste."""
    if not (overlap := overlap_of(statement, read := main_read(statement))):
        return IN_PLANES
    return math.inf if terms_of(statement) > FEW_TERMS and overlap.period * read.format.size < LINE else IN_PATCHES


def _rate(index: Index, var: Var) -> float:
    """How far it moves with each step of `var`, on average."""
    rate: float = index.terms.get(var, 0)
    for atom, coefficient in index.terms.items():
        if type(atom) is Nested and atom.mode != "wrap":
            rate += coefficient * _rate(atom.index, var) / (atom.size if atom.mode == "div" else 1)
    return rate
