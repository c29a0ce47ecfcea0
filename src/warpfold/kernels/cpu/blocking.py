"""How a CPU kernel meets the caches: what is prefetched, aligned, streamed or copied.

Tasks are small, and each prefetches the next one's memory as it goes. That hides the latency of strided access,
which the hardware's prefetchers cannot foresee.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from warpfold.jit import targets
from warpfold.kernels.cpu.boxes import LINE, PAGE, Box, Walk
from warpfold.kernels.schedule import Inner, Loop, Phase, Schedule, Tiling
from warpfold.kernels.structure import by_stride, contiguous_group, main_read, slope
from warpfold.program.index import Var
from warpfold.program.statement import Statement
from warpfold.program.values import Read
from warpfold.runtime import caches

LARGE = 2 << 20  # bytes; see `is_large`
# Stores in the target's order are merged into lines again, so they stream in pieces that any array is aligned for.
PIECE = 16
COMPETING = 2048  # rows a multiple of this apart compete for a few sets of each cache, which holds little of them
LEAST_STREAMED = 4 << 20
LEAST_STAGED, STAGE_BYTES = 1024, 16384
HORIZON = 2048  # where each side is one forward stream; lines asked for 16 KB ahead made cached copies a third slower
ROWS, TILES, STREAMED_TILES = Box(1024, 1024), Box(512, 256), Box(1024, 128)
CACHED, IN_ORDER = 512 << 10, Box(0, PAGE)  # a source that is read again from the cache leaves one stream, the target
STAGED = [Box(source, 2048, PAGE) for source in (2048, 512, 256, 128)]  # the first that fits a stage
COPIED = Box(0, 65536)


def is_large(statement: Statement) -> bool:
    """Whether it repays prefetches, and a kernel that is made for its sizes. Smaller calls share a few plain ones."""
    return statement.work() >= LARGE


def rows_compete(stride: int) -> bool:
    """Whether the rows of one tile evict each other, so that each line must be used up when it is loaded."""
    is_nearly_competing = stride > LINE and min(stride % COMPETING, -stride % COMPETING) <= 4
    return stride % 512 == 0 or is_nearly_competing


def is_streamed(statement: Statement, *, transposes: bool) -> bool:
    """Whether the result would not stay in the caches, so that storing past them saves reading it first."""
    address = statement.target.address
    if (size := address.hi - address.lo) < LEAST_STREAMED:
        return False
    overflows = _overflows(statement, 0.9)
    if not transposes:
        return overflows
    pitches = [address.terms.get(var, 1) for var, _ in by_stride(main_read(statement), statement.vars)[:1]]
    competes = any(pitch % COMPETING == 0 for pitch in pitches)
    if targets.host().streams_slowly:
        return overflows and not competes and all(pitch % LINE == 0 for pitch in pitches)
    return overflows or size >= 24 << 20 or competes


def _overflows(statement: Statement, times: float) -> bool:
    """Whether the source and the target together would fill the caches that many times."""
    source, target = [access.address.hi - access.address.lo for access in (main_read(statement), statement.target)]
    return target >= LEAST_STREAMED and source + target >= times * caches.last_level_bytes()


def _fresh_source(statement: Statement, transposes: bool) -> list[Read]:
    """The source, unless its rows are read in order and many times over, and so are cached without a prefetch."""
    read, target = main_read(statement), statement.target
    cells, written = [(each.address.hi - each.address.lo) / each.format.size for each in (read, target)]
    return [read] if (2 * cells >= written or transposes) and read is not target else []


def blocked(name: str, tiling: Tiling, phase: Phase, *, transposes: bool = False, period: int = 1) -> Schedule:
    """The schedule that runs a tiling's `phase`. For `period`, see `Walk`."""
    statement, unaligned, walk = tiling.statement, dict(tiling.loops), Walk(tiling, period)
    phase = phase._replace(skips_masks=is_large(statement))
    target, inner, sources = statement.target, statement.vars[-1], _fresh_source(phase.statement, transposes)
    is_aligned = _align(tiling, target, transposes)
    if transposes:
        _align(tiling, walk.read, transposes)
    # A line must not get both kinds of store, so ragged rows stream only if their ends are few.
    is_even = has_whole_lines(target, inner) and tiling.sides.get(inner, 1) * target.format.size % LINE == 0
    is_long = is_aligned and (transposes or inner.extent * target.format.size >= PAGE)
    splits_lines = period > 1 and period > phase.unrolled[-1].extent and period * target.format.size % LINE
    fills_lines = transposes or (phase.lane.extent * target.format.size == LINE and not splits_lines)
    streams = (is_even or is_long) and fills_lines and is_streamed(statement, transposes=transposes)
    may_stage = _overflows(statement, 3 if targets.host().streams_slowly else 1.5)
    if may_stage and not (streams and is_long):  # even short rows are as fast or faster that way
        for box in STAGED if transposes else STAGED[:1]:
            loops = walk.in_tasks(unaligned, box)
            if staged := _staged(tiling, loops):
                return Schedule(name, list(loops.values()), [phase], prefetched=sources, inner=staged)
    if not streams and _is_copy(statement, phase):
        loops = walk.in_tasks(tiling.loops, COPIED)
        return Schedule(name, list(loops.values()), [phase], inner=Inner(1, "copied"))
    if transposes:
        box = STREAMED_TILES if streams and is_aligned else _box_of_tiles(statement, walk.read)
    else:
        box = ROWS if sources or walk.revisited > CACHED else IN_ORDER
    loops = walk.in_tasks(tiling.loops, _box_of_sums(period) if statement.sums else box)
    prefetched = [*sources, phase.statement.target] * is_large(statement)
    streamed = 0 if not streams else LINE if transposes else PIECE
    schedule = Schedule(name, list(loops.values()), [phase], prefetched=prefetched, streamed_bytes=streamed)
    is_forward = walk.is_in_order and all(stride > 0 for stride in walk.read.address.terms.values())
    return schedule._replace(horizon=_horizon(prefetched, phase)) if is_forward and not statement.sums else schedule


def _horizon(prefetched: Sequence[Read], phase: Phase) -> int:
    """Past all of a phase's unrolled copies, or each would ask for what the next one is already loading."""
    return max([HORIZON] + [read.address.terms.get(var, 0) * var.extent for read in prefetched for var in phase.unrolled])


def _box_of_tiles(statement: Statement, read: Read) -> Box:
    """The caches hold few competing rows, so no more than one tile's are prefetched."""
    across = statement.vars[-1]
    is_long = is_large(statement) and across.extent * statement.target.format.size > 2 * TILES.target
    return Box(768, 0) if is_long and rows_compete(abs(read.address.terms.get(across, 1))) else TILES


def _box_of_sums(period: int) -> Box:
    """Small, since they read several times what they write. Each phase of a period reads its own rows."""
    return Box(min(max(16384 // period, 2 * LINE), 1024), 1024, 8192)


def _is_copy(statement: Statement, phase: Phase) -> bool:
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


def _staged(tiling: Tiling, loops: Mapping[Var, Loop]) -> Inner | None:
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


def _align(tiling: Tiling, access: Read, transposes: bool) -> bool:
    """Start the tiles along a row of `access` on cache lines, if there are enough of them to repay the extra one."""
    terms, size = access.address.terms, access.format.size
    for var in tiling.statement.vars:
        loop = tiling.loops.get(var)
        if loop and loop.along is None and terms.get(var) == size and loop.step * size % LINE == 0:
            # The rows of one tile can only be aligned together.
            aligned = loop.count >= 12 and (not transposes or has_whole_lines(access, var))
            tiling.loops[var] = loop._replace(along=access.buffer, aligned=LINE * aligned)
            return aligned
    return False


def has_whole_lines(access: Read, along: Var) -> bool:
    """Whether all rows start at the same place in a cache line."""
    return all(stride % LINE == 0 for atom, stride in access.address.terms.items() if atom is not along)
