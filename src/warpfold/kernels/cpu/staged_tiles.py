"""A transposition through a stage of many rows, where tiles could not stream straight to the target.

A task reads a few of the source's rows at a time, and spreads them over the stage, whose rows do not compete. Then
it streams each of those to the target.
"""

from __future__ import annotations

from warpfold.jit import targets
from warpfold.kernels.cpu.blocking import FEWEST_ALIGNED, align, fresh_source
from warpfold.kernels.cpu.groups import Grouped, grouped
from warpfold.kernels.cpu.lines import WAYS, is_reread, rows_compete
from warpfold.kernels.cpu.streaming import NEARLY_FULL, STAGE_BYTES, is_streamed, outgrows_caches
from warpfold.kernels.schedule import Inner, Phase, Schedule
from warpfold.kernels.structure import LINE, ceil_power, floor_power, main_read, odd_lines
from warpfold.program.index import Index, Var
from warpfold.program.statement import Statement

SOURCE_BYTES = 256  # that a task reads of each row, counted in the wider of its items and the target's
TARGET_BYTES = 1024  # that it writes of each row
WHOLE_ROW = 1536  # up to which it writes all of a row instead
SHORTEST_ROW = 2 * LINE  # that repays a stage
FAR_ROWS = 128  # items apart in the target
ROWS_STAGE_BYTES = 144 << 10


def staged_tiles(statement: Statement, along: Var, width: int) -> Schedule | None:
    if not _repays_a_stage(statement, along):
        return None
    size, item = statement.target.format.size, main_read(statement).format.size
    stored = LINE if size == ceil_power(size) else width  # padded pixels are packed a vector at a time
    tile = max(width // ceil_power(item), 2), min(stored // ceil_power(size), 16)
    groups = grouped(statement, along, [(16, 16), (SOURCE_BYTES // max(size, item), TARGET_BYTES // size)], tile)
    tiling, along, across, table = groups
    if along.extent * item < SHORTEST_ROW or across.extent <= WAYS:  # so few rows cannot compete
        return None
    if across.extent * size < SHORTEST_ROW and not _rows_join(groups):
        return None
    lane, row = [tiling.tile(var, floor_power(min(var.extent, side))) for var, side in zip((along, across), tile)]
    return _in_tasks(groups, tiling.phase(lane, row)._replace(skips_masks=True))._replace(table=table)


def _repays_a_stage(statement: Statement, along: Var) -> bool:
    """If it would not stay in the caches, unless its rows are so regular that plain tiles stream as well."""
    (*_, across), target, _ = statement
    pitch = target.address.terms.get(along, 0)
    if statement.sums or target.address.terms.get(across) != target.format.size or pitch <= 0:
        return False
    if not targets.host().streams_slowly:
        return _is_ragged(statement, pitch) and outgrows_caches(statement, NEARLY_FULL)
    competes = rows_compete(main_read(statement).address.terms.get(across, 1))
    # A streamed tile is a line wide. Too few are not aligned, but a stage can join them to the next row's.
    is_short = pitch == across.extent * target.format.size and pitch // LINE < FEWEST_ALIGNED
    is_irregular = competes or is_short or is_reread(statement) or not is_streamed(statement, transposes=True)
    return is_irregular and outgrows_caches(statement, 0.5)


def _is_ragged(statement: Statement, pitch: int) -> bool:
    """Whether tiles would split the target's lines. Near rows, odd pixels and frames were slower through a stage."""
    size = statement.target.format.size
    return pitch % LINE != 0 and pitch >= FAR_ROWS * size and size == ceil_power(size) and not is_reread(statement)


def _rows_join(groups: Grouped) -> bool:
    """Whether the target's rows are short and follow each other, and would not compete if the stage had no gaps."""
    target = groups.tiling.statement.target
    length = groups.across.extent * target.format.size
    return target.address.terms.get(groups.along) == length <= WHOLE_ROW and length % (4 * LINE) != 0


def _in_tasks(groups: Grouped, phase: Phase) -> Schedule:
    """The schedule whose tasks each fill a stage. Its last loop runs along the source's rows."""
    (tiling, along, across, _), (row,) = groups, phase.unrolled
    target, size = tiling.statement.target, tiling.statement.target.format.size
    read = main_read(tiling.statement)
    wider = max(size, read.format.size)
    align(tiling, read, transposes=True)
    if _rows_join(groups):
        outer, pitch = tiling.loops.pop(across).in_blocks(across.extent), across.extent * size
    else:
        align(tiling, target, transposes=True)
        longest = WHOLE_ROW if across.extent * size <= WHOLE_ROW else TARGET_BYTES
        outer = tiling.loops.pop(across).in_blocks(-(-longest // (row.extent * size)))
        pitch = odd_lines(outer.block * row.extent * size + 1)  # rows with no gap would be flushed as a single run
    rows = min(max(SOURCE_BYTES // wider, STAGE_BYTES // pitch), ROWS_STAGE_BYTES // pitch)
    inner = tiling.loops.pop(along).in_blocks(rows // phase.lane.extent)
    stage = target._replace(address=Index(0, {inner.var: pitch, phase.lane: pitch, outer.var: size, row: size}))
    loops, ahead = [*tiling.loops.values(), outer, inner], fresh_source(phase.statement, transposes=True)
    return Schedule("tiles", loops, [phase], prefetched=ahead, inner=Inner(2, "staged", stage))
