"""The CPU's schedule whose lanes run along the target's rows."""

from __future__ import annotations

from warpfold.kernels.cpu.blocking import blocked
from warpfold.kernels.cpu.copies import in_copies, over_rows
from warpfold.kernels.cpu.lines import is_large
from warpfold.kernels.cpu.patterns import knots
from warpfold.kernels.cpu.streaming import clearly_overflows, has_long_rows, is_streamed
from warpfold.kernels.schedule import Schedule, Tiling
from warpfold.kernels.structure import LINE, MAX_STEP, UNROLL, floor_power, slope, widest_item
from warpfold.program.statement import Statement
from warpfold.program.values import Read

WIDEST = 512  # bytes that are loaded for one store, which bounds a tile's code


def rows(statement: Statement, read: Read, most: int) -> Schedule:
    """If the source interleaves a few channels, one load serves them all."""
    tiling, inner, size = Tiling(statement), statement.vars[-1], read.format.size
    may_unroll = is_large(statement)  # each length that is unrolled is a kernel of its own
    stride = slope(read.address, inner) or 0
    most = _lanes_for_lines(statement, most, stride)
    lanes = 3 if inner.extent == 3 <= most else floor_power(min(inner.extent, most))
    vectors = -(-inner.extent // lanes)
    channel = next((var for var in statement.vars[:-1] if read.address.terms.get(var) == size), None)
    if channel and channel.extent * size <= abs(stride):  # its items lie between the lanes
        channels, at_once = [tiling.unroll(channel, MAX_STEP)], 2 if channel.extent <= UNROLL else 1
    else:  # with masks or a sum, copies over planes gain more than a longer row
        is_bare = may_unroll and statement.value is read and stride == size
        channels, at_once = [], 2 * UNROLL if is_bare and most * size < LINE else UNROLL
    if vectors > at_once or (lanes == most and not may_unroll):
        phase = tiling.phase(tiling.tile(inner, lanes), *channels)
    else:
        phase = tiling.phase(*tiling.vectors(inner, lanes, at_once), *channels)
    is_masked = not statement.sums and vectors <= 16 and any(inner in knot for knot in knots(statement))
    # Copies would leave several streamed lines open at once.
    streams = inner.extent * statement.target.format.size % LINE == 0 and is_streamed(statement, transposes=False)
    if is_masked and not streams:
        phase = over_rows(tiling, phase) or in_copies(tiling, phase)
    return blocked("rows", tiling, phase)


def _lanes_for_lines(statement: Statement, lanes: int, stride: int) -> int:
    """More lanes, if the rows waste few of them: only a store that fills a cache line can stream."""
    extent, whole = statement.vars[-1].extent, LINE // statement.target.format.size
    if 2 * lanes > whole:
        return lanes
    is_seamed = has_seams(statement)  # each seam costs a load a lane

    def wastes_little(wider: int) -> bool:
        if is_seamed:
            return extent >= 64 * wider
        if not is_large(statement):  # then rows of any length share a kernel, and its loop costs half as much
            return extent >= wider
        return extent >= 16 * wider or extent % wider == 0

    # Twice as many fill a line, unless a cast narrows the items. More are slower where they gain no streaming.
    if 2 * lanes < whole and wastes_little(whole):
        are_cheap = stride > 0 and whole * max(stride, widest_item(statement)) <= WIDEST and not statement.sums
        if are_cheap and _would_stream(statement):
            return whole
    return 2 * lanes if wastes_little(2 * lanes) else lanes


def _would_stream(statement: Statement) -> bool:
    """Directly, and not through a stage."""
    is_long = has_long_rows(statement) and not has_seams(statement)
    return is_streamed(statement, transposes=False) and (is_long or not clearly_overflows(statement))


def has_seams(statement: Statement) -> bool:
    return any(statement.vars[-1] in atom.vars for atom in statement.expressions()[1])
