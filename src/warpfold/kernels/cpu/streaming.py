"""When a CPU writes the target without reading its cache lines first: streamed, through a stage, or by `memcpy`."""

from __future__ import annotations

import math
from collections.abc import Mapping

from warpfold.jit import targets
from warpfold.kernels.cpu.boxes import Box, Walk
from warpfold.kernels.cpu.lines import COMPETING, PAGE, has_whole_lines, is_large, is_reread, overflows
from warpfold.kernels.schedule import Inner, Loop, Phase, Schedule, Tiling
from warpfold.kernels.structure import LINE, UNROLL, by_stride, contiguous_group, main_read, slope
from warpfold.program.index import Var
from warpfold.program.statement import Statement
from warpfold.program.values import Read

LEAST_STREAMED = 4 << 20
NEARLY_FULL = 0.85  # of the caches, which others use too
# Stores in the target's order are merged into lines again, so they stream in pieces that any array is aligned for.
PIECE = 16
LEAST_STAGED, STAGE_BYTES = 1024, 16384
STAGED = [Box(source, 2048, PAGE) for source in (2048, 512, 256, 128)]  # a transposition takes the first that fits
COPIED = Box(0, 65536)


def outgrows_caches(statement: Statement, times: float) -> bool:
    """Whether it would fill them that many times, and its target is more than a small part of that."""
    return statement.target.span >= LEAST_STREAMED and overflows(statement, times)


def is_streamed(statement: Statement, *, transposes: bool) -> bool:
    """Whether the result would not stay in the caches, so that storing past them saves reading it first."""
    if statement.target.span < LEAST_STREAMED or LINE % statement.target.format.size:
        return False
    is_slow = targets.host().streams_slowly
    is_evicted = overflows(statement, NEARLY_FULL)
    if not transposes:  # slow streams cost most where nearly all of the memory is written
        return is_evicted and not (is_slow and is_reread(statement))
    nearest = by_stride(main_read(statement), statement.vars)[:1]
    pitch = next((statement.target.address.terms.get(var, 1) for var, _ in nearest), 1)
    if is_slow:  # rows 1 KB apart compete there too, but not those 3 KB apart
        return is_evicted and pitch % LINE == 0 and pitch % COMPETING != 0 and pitch != COMPETING // 2
    return is_evicted or statement.target.span >= 24 << 20 or pitch % COMPETING == 0


def has_long_rows(statement: Statement) -> bool:
    """Whether their ends are few enough to stream them. A ragged end is stored as usual, and holds up slow streams."""
    (*_, inner), target, _ = statement
    length = inner.extent * target.format.size
    if has_whole_lines(target, inner, PIECE) or not targets.host().streams_slowly:
        return length >= PAGE
    return length >= (3 if clearly_overflows(statement) else 16) * PAGE


def store_bytes(*, transposes: bool, is_aligned: bool) -> int:
    """Of each streamed store. One that does not start on a multiple of them goes through the caches instead.

    In a transposition with aligned tiles those are only the rows' ends, but they hold up slow streams.
    """
    return PIECE if not transposes or (is_aligned and targets.host().streams_slowly) else LINE


def fills_lines(phase: Phase, period: int) -> bool:
    """Whether stores along the target's rows, in pieces, each complete their line before it is flushed."""
    size = phase.statement.target.format.size
    if period > 1 and period > phase.unrolled[-1].extent and period * size % LINE:
        return False
    copies = [(var.extent, phase.statement.target.address.terms.get(var, 1)) for var in phase.unrolled]
    # Too many lines are open at once, or the open ones compete.
    is_crowded = any(
        stride % PAGE == 0 or (count > UNROLL and stride % LINE and stride > PAGE) for count, stride in copies
    )
    return phase.lane.extent * size == LINE and not (is_crowded and targets.host().streams_slowly)


def clearly_overflows(statement: Statement) -> bool:
    """Whether it is clearly too large for the caches. Where streams are slow, a small source makes that larger."""
    waits = targets.host().streams_slowly and main_read(statement).span < statement.target.span
    return outgrows_caches(statement, 3 if waits else 1.15)


def staged(schedule: Schedule, walk: Walk, loops: Mapping[Var, Loop], *, transposes: bool) -> Schedule | None:
    """The schedule with tasks that each fill a stage, if that pays."""
    if not clearly_overflows(walk.tiling.statement):
        return None
    for box in STAGED if transposes else STAGED[:1]:
        shares = walk.in_tasks(loops, box)
        if inner := _contiguous_loops(walk.tiling, shares):
            return schedule._replace(loops=list(shares.values()), inner=inner)
    return None


def _contiguous_loops(tiling: Tiling, loops: Mapping[Var, Loop]) -> Inner | None:
    """The inner loops that write contiguous memory, if it fits a stage and is long enough to have few ragged lines."""
    (*outer, inner), target, _ = tiling.statement
    size, outside = target.format.size, [*outer, inner]
    if target.address.terms.get(inner) != size:
        return None
    for var in reversed(contiguous_group(target, inner, outer, math.inf)):
        cells = min(tiling.sides.get(var, 1) * (loops[var].block or 1), var.extent) if var in loops else var.extent
        if var is not outside[-1] or size * cells > STAGE_BYTES:
            break
        size *= cells
        outside.pop()
        if cells < var.extent:
            break
    if size < LEAST_STAGED or any(tiling.sides.get(var, 1) > 1 for var in outside):
        return None
    return Inner(sum([var not in outside for var in loops]), "staged")


def is_copy(statement: Statement, phase: Phase) -> bool:
    """Whether it moves long runs unchanged, and enough of them to repay a kernel of their own."""
    (*_, inner), target, read = statement
    size = target.format.size
    if type(read) is not Read or type(phase.statement.value) is not Read or phase.unrolled:  # a shuffle picks instead
        return False
    if inner.extent * size < PAGE or not is_large(statement):
        return False
    seams = [atom for atom in statement.expressions()[1] if inner in atom.vars]
    # A seam is noticed by the jump between a run's ends, and those of two wraps could cancel.
    has_few_seams = len(seams) <= 1 and all(a.mode == "wrap" and a.size * size >= 8 * COPIED.target for a in seams)
    return has_few_seams and slope(read.address, inner) == target.address.terms.get(inner) == size
