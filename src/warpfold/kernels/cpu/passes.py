"""When a CPU's task takes a sum in passes, one for each value of its slowest tap.

Each tap of a channels-first fold reads a stream of its own, and memory serves a few streams twice as fast as dozens.
"""

from __future__ import annotations

import math

from warpfold.kernels.cpu.boxes import Box, Walk
from warpfold.kernels.cpu.lines import LINE, is_large
from warpfold.kernels.schedule import Loop, Phase
from warpfold.kernels.structure import main_read
from warpfold.kernels.template import RUNNING_BYTES
from warpfold.program import values
from warpfold.program.values import Read, Sum

MANY_STREAMS, APART = 16, 2048  # taps that are fewer bytes apart are as good as one stream
PASS = Box(1024, 8192, 8192)
SHORTEST_RUN, LONGEST_RUN = 4, 32  # in tiles, of a pass along frames


def in_passes(walk: Walk, phase: Phase) -> tuple[list[Loop], Phase] | None:
    """The loops, of which the last counts the passes, if the phase would read many streams at once."""
    sums = [part for part in values.walk(phase.statement.value) if type(part) is Sum]
    if not sums or not is_large(walk.tiling.statement):
        return None
    outer, read, target = sums[0], main_read(phase.statement), phase.statement.target
    is_nest = not outer.limit and all(inner in values.walk(outer) for inner in sums)
    are_apart = all(abs(read.address.terms.get(each.tap, 0)) >= APART for each in sums)
    woven = [var for var in phase.unrolled if target.address.terms.get(var) == target.format.size]  # a stride's phases
    streams = math.prod([var.extent for var in (*woven, *[each.tap for each in sums])])
    if not (is_nest and are_apart and streams >= MANY_STREAMS):
        return None
    most = RUNNING_BYTES // outer.format.size // math.prod([var.extent for var in (phase.lane, *phase.unrolled)])
    if len(sums) == 1:
        loops = _along_frames([*walk.tiling.loops.values()], read, most) if woven else []
    else:
        loops = [*walk.in_tasks(walk.tiling.loops, PASS).values()] if read.span >= 4 * target.span else []
    fits = loops and math.prod([loop.block or 1 for loop in loops]) <= most
    return ([*loops, Loop(outer.tap)], phase._replace(passes=outer.tap)) if fits else None


def _along_frames(loops: list[Loop], read: Read, tiles: int) -> list[Loop]:
    """Each sample of a long window has a row of frames. A task of up to `tiles` runs along a few of those rows."""
    terms = read.address.terms
    along = next((loop for loop in loops if 0 < terms.get(loop.var, 0) * loop.step <= LINE), None)
    if along is None or along.count < SHORTEST_RUN or not (others := [loop for loop in loops if loop is not along]):
        return []
    *outer, across = others
    along = along.in_blocks(min(LONGEST_RUN, tiles))
    return [*outer, across.in_blocks(tiles // along.block), along]
