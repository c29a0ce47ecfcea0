"""When a CPU's task takes a sum in passes, one for each value of its slowest tap.

Each tap of a channels-first fold reads a stream of its own, and memory serves a few streams twice as fast as dozens.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from warpfold.kernels.cpu.boxes import Box, Walk
from warpfold.kernels.cpu.lines import is_large
from warpfold.kernels.schedule import Loop, Phase, Schedule
from warpfold.kernels.structure import LINE, main_read
from warpfold.kernels.template import RUNNING_BYTES
from warpfold.program import values
from warpfold.program.index import Guard, Var, term
from warpfold.program.values import Apply, Literal, Read, Sum, Value, where

MANY_STREAMS, APART = 16, 2048  # taps that are fewer bytes apart are as good as one stream
LEAST_TERMS = 4  # in each cell, on average, to repay the trips to the running sums
PASS = Box(1024, 8192, 8192)
SHORTEST_RUN, LONGEST_RUN = 4, 32  # in tiles, of a pass along frames


def in_passes(schedule: Schedule, walk: Walk) -> Schedule | None:
    """The schedule with loops, of which the last counts the passes, if it would read many streams at once."""
    (phase,) = schedule.phases
    _, target, value = phase.statement
    if not (is_large(walk.tiling.statement) and (every := values.sums_in(value))):
        return None
    outer, read = every[0], main_read(phase.statement)
    sums = values.sums_in(outer)
    if outer.limit or every.count(outer) > 1 or _streams(phase, read, sums) < MANY_STREAMS:
        return None
    most = RUNNING_BYTES // outer.format.size // math.prod([var.extent for var in (phase.lane, *phase.unrolled)])
    if len(sums) == 1:
        loops = _along_frames([*walk.tiling.loops.values()], read, most) if _woven(phase) else []
    else:
        loops = [*walk.in_tasks(walk.tiling.loops, PASS).values()] if read.span >= LEAST_TERMS * target.span else []
    if not loops or math.prod([loop.block or 1 for loop in loops]) > most:
        return None
    phase = phase._replace(statement=phase.statement._replace(value=_others_last(value, outer)), passes=outer.tap)
    return schedule._replace(loops=[*loops, Loop(outer.tap)], phases=[phase])


def _others_last(value: Value, outer: Sum) -> Value:
    """`value`, with any other sum, such as a mean's count, taken only in the last pass."""
    if type(value) is Apply:
        return value._replace(operands=tuple([_others_last(operand, outer) for operand in value.operands]))
    if not (sums := values.sums_in(value)) or outer in sums:
        return value
    return where([Guard(term(outer.tap) - outer.tap.hi, 1)], value, Literal(0, value.format))


def _streams(phase: Phase, read: Read, sums: Sequence[Sum]) -> int:
    """How many a tile reads; 0 unless all the taps lie apart."""
    taps = [each.tap for each in sums]
    are_apart = all(abs(read.address.terms.get(tap, 0)) >= APART for tap in taps)
    return math.prod([var.extent for var in (*taps, *_woven(phase))]) if are_apart else 0


def _woven(phase: Phase) -> list[Var]:
    """The unrolled phases of a stride, which each read their own rows."""
    target = phase.statement.target
    return [var for var in phase.unrolled if target.address.terms.get(var) == target.format.size]


def _along_frames(loops: list[Loop], read: Read, tiles: int) -> list[Loop]:
    """Each sample of a long window has a row of frames. A task of up to `tiles` runs along a few of those rows."""
    terms = read.address.terms
    along = next((loop for loop in loops if 0 < terms.get(loop.var, 0) * loop.step <= LINE), None)
    if along is None or along.count < SHORTEST_RUN or not (others := [loop for loop in loops if loop is not along]):
        return []
    *outer, across = others
    along = along.in_blocks(min(LONGEST_RUN, tiles))
    return [*outer, across.in_blocks(tiles // along.block), along]
