"""The GPU's schedule for a channels-last fold, whose neighbouring cells read patches that lie far apart.

Each thread adds up one cell, so that the patches that a block has begun stay in the level 1 cache. Large patches are
sheared. In an image a block spans a few rows, which read the same patches. The thresholds were fitted on an H100.
"""

from __future__ import annotations

from warpfold.kernels.cuda.hardware import SECTOR, THREADS
from warpfold.kernels.schedule import Loop, Phase, Schedule
from warpfold.kernels.shearing import Overlap, overlap_of, sheared
from warpfold.kernels.structure import ceil_power, contiguous_group, terms_of
from warpfold.program import values
from warpfold.program.index import Var
from warpfold.program.statement import Statement
from warpfold.program.values import Read

BLOCK_ROWS = 8
MOST_CHANNELS = 16  # with more, the usual vectors along the channels are as fast


def overlapped(statement: Statement, read: Read) -> Schedule | None:
    if not (overlap := overlap_of(statement, read)):
        return None
    overlap = _with_whole_row(statement, read, overlap)
    has_rows = len(values.sums_in(statement.value)) > 1  # of taps
    side = 8 if overlap.tap.extent * overlap.period >= 16 else 4
    if _repays_shearing(overlap, has_rows) and (found := sheared(statement, overlap, side)):
        tiling, (statement, cell, *_) = found
        loops, cells = [*tiling.loops.values()], [Loop(cell, block=side)]
    elif has_rows and _crowds_the_cache(statement, read, overlap):
        statement, _ = statement.group(overlap.row)
        loops, cells, side = [*map(Loop, statement.vars)], [], 1
    else:
        return None
    loops = _in_blocks(loops, THREADS // side) if has_rows else loops
    return Schedule("rows", loops + cells, [Phase(statement, Var(1))])


def _with_whole_row(statement: Statement, read: Read, overlap: Overlap) -> Overlap:
    """Padding lets a stride's phase reach the next patch, and so pass for the position along a row."""
    first, *_ = row = overlap.row
    whole = contiguous_group(statement.target, first, statement.vars, first.extent + 1)
    is_position = read.address.terms.get(whole[0]) == overlap.pitch * read.format.size
    return overlap._replace(row=whole + row[1:]) if is_position else overlap


def _repays_shearing(overlap: Overlap, has_rows: bool) -> bool:
    """Whether the patches are too large for the cache to serve a gather, or so regular that they share its banks."""
    if overlap.pitch % 16 == 0:
        return overlap.tap.extent >= max(2 * overlap.period, 4)
    return overlap.is_deep and overlap.tap.extent > (5 if has_rows else 3)


def _crowds_the_cache(statement: Statement, read: Read, overlap: Overlap) -> bool:
    """Whether more cells for each thread would cost more in lines than they save in a stride's index work."""
    row, _, pitch, period = overlap
    if pitch == period * (terms := terms_of(statement)):  # no stride, so a period is the channels
        return period <= (MOST_CHANNELS if terms > 4 else 1)
    has_vectors = read.address.terms.get(row[-1]) == read.format.size
    return not has_vectors and len(row) <= 2 and period <= 4 and pitch * read.format.size >= SECTOR * period


def _in_blocks(loops: list[Loop], iterations: int) -> list[Loop]:
    """The last loop runs along a row. A stride may have split the one over rows into two."""
    *outer, along = loops
    rows = 1
    for k in reversed(range(len(outer))):
        outer[k] = _blocked(outer[k], BLOCK_ROWS // rows)
        rows *= outer[k].block
        if rows == BLOCK_ROWS or outer[k].block < outer[k].count:
            break
    return [*outer, _blocked(along, iterations // rows)]


def _blocked(loop: Loop, most: int) -> Loop:
    """In blocks of a power of two, the last of which leaves few threads idle."""
    block = min(ceil_power(loop.count), most)
    while -loop.count % block > loop.count // 6:
        block //= 2
    return loop._replace(block=block)
