"""Cuts a CPU's tiles into tasks, and says what each prefetches and aligns.

Tasks are small, and each prefetches the next one's memory as it goes. That hides the latency of strided access,
which the hardware's prefetchers cannot foresee.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from warpfold.jit import targets
from warpfold.kernels.cpu import streaming
from warpfold.kernels.cpu.boxes import Box, Walk
from warpfold.kernels.cpu.lines import HORIZON, PAGE, has_whole_lines, is_large, is_reread, overflows, rows_compete
from warpfold.kernels.cpu.passes import in_passes
from warpfold.kernels.cpu.sweeps import sweep_of
from warpfold.kernels.schedule import Inner, Phase, Schedule, Tiling
from warpfold.kernels.structure import LINE, guards, main_read
from warpfold.program.index import Nested
from warpfold.program.statement import Statement
from warpfold.program.values import Read

FEWEST_ALIGNED = 12  # tiles in a row that repay the extra one that aligning them takes
REVISITED = 512 << 10  # bytes of a source that stay cached until they are read again
SUMMED = 64 << 10  # bytes that a task adds up; those of the next are prefetched, and both must stay cached
TARGET_ROWS, REREAD_TILES = Box(0, PAGE), Box(LINE, 1024)


class Boxes(NamedTuple):
    rows: Box
    tiles: Box
    streamed_tiles: Box
    competing_tiles: Box


# Memory wants long runs. A slow level 3 cache does not, and gains if a task and the next both fit level 1.
LONG = Boxes(Box(1024, 1024, scattered=2 * PAGE), Box(512, 256), Box(1024, 128), Box(768, 0))
SHORT = Boxes(Box(512, 512), Box(128, 64), Box(128, 128), Box(256, 0))


def blocked(name: str, tiling: Tiling, phase: Phase, *, transposes: bool = False, period: int = 1) -> Schedule:
    """The schedule that runs a tiling's `phase`. For `period`, see `Walk`."""
    statement, unaligned, walk = tiling.statement, dict(tiling.loops), Walk(tiling, period)
    phase = phase._replace(skips_masks=is_large(statement))
    target, inner, sources = statement.target, statement.vars[-1], fresh_source(phase.statement, transposes)
    plain = Schedule(name, [], [phase], prefetched=[*sources, phase.statement.target] * is_large(statement))
    if passes := in_passes(plain, walk):
        return passes
    sweep = None if transposes or period > 1 else sweep_of(statement)
    if sweep and any(read.buffer == sweep.buffer for read in sources):
        sources, plain = [], plain._replace(prefetched=[phase.statement.target], sweep=sweep)
    is_aligned = align(tiling, target, transposes)
    if transposes:
        align(tiling, walk.read, transposes)
    # A line must not get both kinds of store, so ragged rows stream only if their ends are few.
    is_even = has_whole_lines(target, inner) and tiling.sides.get(inner, 1) * target.format.size % LINE == 0
    is_long = is_aligned and (transposes or streaming.has_long_rows(statement))
    may_stream = (is_even or is_long) and (transposes or streaming.fills_lines(phase, period))
    streams = may_stream and streaming.is_streamed(statement, transposes=transposes)
    staging = plain._replace(prefetched=sources)
    # Even short rows that could stream are as fast or faster through a stage.
    if not (streams and is_long) and (staged := streaming.staged(staging, walk, unaligned, transposes=transposes)):
        return staged
    if not streams and streaming.is_copy(statement, phase):
        loops = walk.in_tasks(tiling.loops, streaming.COPIED)
        return Schedule(name, list(loops.values()), [phase], inner=Inner(1, "copied"))
    boxes = SHORT if targets.host().has_slow_last_cache and not overflows(statement, streaming.NEARLY_FULL) else LONG
    if statement.sums:
        box = _box_of_sums(walk)
    elif transposes:
        box = boxes.streamed_tiles if streams and is_aligned else _box_of_tiles(statement, walk.read, boxes)
    else:  # a source that stays cached leaves the target as the only stream
        box = boxes.rows if sources or walk.revisited > REVISITED else TARGET_ROWS
    streamed = streaming.store_bytes(transposes=transposes, is_aligned=is_aligned) if streams else 0
    schedule = plain._replace(loops=list(walk.in_tasks(tiling.loops, box).values()), streamed_bytes=streamed)
    if transposes or statement.sums:
        return schedule
    is_forward = walk.is_in_order and all(stride > 0 for stride in walk.read.address.terms.values())
    forward = plain.prefetched if is_forward else plain.prefetched[-1:]  # tasks follow the target's order
    return schedule._replace(horizons={read.buffer: _horizon(read, phase) for read in forward})


def fresh_source(statement: Statement, transposes: bool) -> list[Read]:
    """The source, unless it is read many times over: in order, and so cached anyway, or at the cost of a lookup."""
    read, target = main_read(statement), statement.target
    cells, written = [each.span / each.format.size for each in (read, target)]
    unfilled = math.prod([min(size / (at.hi - at.lo + 1), 1) for at, size in guards(statement)])
    looks_up = any(type(atom) is Nested and atom.mode == "lookup" for atom in read.address.terms)
    is_needless = 2 * cells < written * unfilled and (looks_up or not transposes)
    return [] if is_needless or read is target else [read]


def _horizon(read: Read, phase: Phase) -> int:
    """Past all of a phase's unrolled copies, or each would ask for what the next one is already loading."""
    return max([HORIZON, *[read.address.terms.get(var, 0) * var.extent for var in phase.unrolled]])


def _box_of_tiles(statement: Statement, read: Read, boxes: Boxes) -> Box:
    """The caches hold few competing rows, so a task takes one tile of them, unless that splits short rows.

    If the rows overlap, as a signal's frames do, the target is most of the memory. Then it takes one line of each.
    """
    across = statement.vars[-1]
    is_long = is_large(statement) and across.extent * statement.target.format.size > 2 * boxes.tiles.target
    if not (is_long and rows_compete(read.address.terms.get(across, 1))):
        return boxes.tiles
    return REREAD_TILES if is_reread(statement) else boxes.competing_tiles


def _box_of_sums(walk: Walk) -> Box:
    """Small, since they read many times what they write. Each phase of a period reads its own rows."""
    written = min(SUMMED * walk.tiling.statement.target.span // max(walk.read.span, 1), 8192)
    return Box(min(max(16384 // walk.period, 2 * LINE), 1024), 1024, written)


def align(tiling: Tiling, access: Read, transposes: bool) -> bool:
    """Start the tiles along a row of `access` on cache lines, if there are enough of them."""
    terms, size = access.address.terms, access.format.size
    for var in tiling.statement.vars:
        loop = tiling.loops.get(var)
        if loop and loop.along is None and terms.get(var) == size and loop.step * size % LINE == 0:
            # The rows of one tile can only be aligned together.
            aligned = loop.count >= FEWEST_ALIGNED and (not transposes or has_whole_lines(access, var))
            tiling.loops[var] = loop._replace(along=access.buffer, aligned=LINE * aligned)
            return aligned
    return False
