"""When a CPU's task takes a sum in passes, one for each value of its slowest tap.

Each tap of a channels-first fold reads a stream of its own, and memory serves a few streams twice as fast as dozens.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from warpfold.kernels.cpu.boxes import Box, Walk
from warpfold.kernels.cpu.lines import LINE, is_large
from warpfold.kernels.schedule import Loop, Phase, Schedule
from warpfold.kernels.structure import main_read
from warpfold.kernels.template import RUNNING_BYTES
from warpfold.program import values
from warpfold.program.index import Var
from warpfold.program.values import Read, Sum

MANY_STREAMS, APART = 16, 2048  # taps that are fewer bytes apart are as good as one stream
PASS = Box(1024, 8192, 8192)
SHORTEST_RUN, LONGEST_RUN = 4, 32  # in tiles, of a pass along frames


def in_passes(schedule: Schedule, walk: Walk) -> Schedule | None:
    """The schedule with loops, of which the last counts the passes, if it would read many streams at once."""
    (phase,) = schedule.phases
    sums = [part for part in values.walk(phase.statement.value) if type(part) is Sum]
    if not (sums and is_large(walk.tiling.statement) and _streams(phase, sums) >= MANY_STREAMS):
        return None
    outer, read, target = sums[0], main_read(phase.statement), phase.statement.target
    most = RUNNING_BYTES // outer.format.size // math.prod([var.extent for var in (phase.lane, *phase.unrolled)])
    if len(sums) == 1:
        loops = _along_frames([*walk.tiling.loops.values()], read, most) if _woven(phase) else []
    else:  # a pass must add enough to repay its trip to the running sums
        loops = [*walk.in_tasks(walk.tiling.loops, PASS).values()] if read.span >= 4 * target.span else []
    if not loops or math.prod([loop.block or 1 for loop in loops]) > most:
        return None
    return schedule._replace(loops=[*loops, Loop(outer.tap)], phases=[phase._replace(passes=outer.tap)])


def _streams(phase: Phase, sums: Sequence[Sum]) -> int:
    """How many a tile reads; 0 unless the sums are one nest of whole loops, and all their taps lie apart."""
    terms, taps = main_read(phase.statement).address.terms, [each.tap for each in sums]
    is_nest = not sums[0].limit and all(inner in values.walk(sums[0]) for inner in sums)
    are_apart = all(abs(terms.get(tap, 0)) >= APART for tap in taps)
    return math.prod([var.extent for var in (*taps, *_woven(phase))]) if is_nest and are_apart else 0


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
