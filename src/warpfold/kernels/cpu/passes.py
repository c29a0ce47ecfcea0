"""When a CPU's task takes a sum in passes, one for each value of its slowest tap.

Each tap of a channels-first fold reads a stream of its own, and memory serves a few streams twice as fast as dozens.
"""

from __future__ import annotations

import math

from warpfold.kernels.cpu.boxes import Box, Walk
from warpfold.kernels.cpu.lines import is_large
from warpfold.kernels.schedule import Loop, Phase
from warpfold.kernels.template import RUNNING_BYTES
from warpfold.program import values
from warpfold.program.values import Sum

MANY_STREAMS, APART = 16, 2048  # taps that are fewer bytes apart are as good as one stream
PASS = Box(1024, 8192, 8192)


def in_passes(walk: Walk, phase: Phase) -> tuple[list[Loop], Phase] | None:
    """The loops, of which the last counts the passes, if the phase would read many streams at once."""
    sums = [part for part in values.walk(phase.statement.value) if type(part) is Sum]
    if len(sums) < 2 or not is_large(walk.tiling.statement):
        return None
    outer, read, target = sums[0], walk.read, phase.statement.target
    is_nest = not outer.limit and all(inner in values.walk(outer) for inner in sums)
    are_apart = all(abs(read.address.terms.get(each.tap, 0)) >= APART for each in sums)
    woven = [var for var in phase.unrolled if target.address.terms.get(var) == target.format.size]  # a stride's phases
    streams = math.prod([var.extent for var in (*woven, *[each.tap for each in sums])])
    if not (is_nest and are_apart and streams >= MANY_STREAMS and read.span >= 4 * target.span):
        return None
    loops = [*walk.in_tasks(walk.tiling.loops, PASS).values(), Loop(outer.tap)]
    cells = math.prod([var.extent for var in (phase.lane, *phase.unrolled)] + [loop.block or 1 for loop in loops])
    return (loops, phase._replace(passes=outer.tap)) if cells * outer.format.size <= RUNNING_BYTES else None
