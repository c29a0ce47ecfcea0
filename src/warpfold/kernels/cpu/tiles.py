"""The CPU's schedules that transpose vectors in registers."""

from __future__ import annotations

from itertools import takewhile

from warpfold.kernels.cpu.blocking import blocked
from warpfold.kernels.cpu.copies import strided_sum
from warpfold.kernels.cpu.groups import Cells, grouped
from warpfold.kernels.cpu.lines import WAYS, has_whole_lines, is_large, rows_compete
from warpfold.kernels.cpu.passes import LONGEST_RUN, SHORTEST_RUN
from warpfold.kernels.cpu.patterns import knots
from warpfold.kernels.cpu.staged_tiles import staged_tiles
from warpfold.kernels.cpu.streaming import is_streamed
from warpfold.kernels.schedule import Loop, Schedule, Tiling
from warpfold.kernels.structure import (
    LINE,
    MAX_STEP,
    UNROLL,
    by_stride,
    ceil_power,
    floor_power,
    guards,
    main_read,
    nearest_vars,
    widened,
)
from warpfold.program.index import Var, term
from warpfold.program.statement import Statement, rolled_on_storing
from warpfold.program.values import Read


def transposition(statement: Statement, read: Read, width: int) -> Schedule:
    """Along the source's nearest variable; or the next, if the nearest is a few channels with a gap after them."""
    ((nearest, _), *others), inner = by_stride(read, statement.vars), statement.vars[-1]
    # Each lane has its own store anyway, but a seam would give each its own load too.
    for var in takewhile(lambda var: var is not inner, nearest_vars(read, statement.vars, width // read.format.size)):
        statement = rolled_on_storing(statement, var)
    if staged := staged_tiles(statement, nearest, width):
        return staged
    read = main_read(statement)
    tiles, size = _tiles(statement, read, nearest, width), read.format.size
    for var, distance in others[:1]:
        is_row = var is not inner and distance <= MAX_STEP * size and not distance % size
        if is_row and tiles.phases[0].lane.extent < min(MAX_STEP, var.extent // 2, width // size):
            return _tiles(statement, read, var, width)
    return tiles


def pixel_tiles(statement: Statement, width: int) -> Schedule | None:
    """A transposition of whole pixels of an odd size."""
    pixels = widened(statement, range(3, 16))
    if pixels is statement or len(pixels.vars) < 2 or any(knots(pixels)):
        return None
    read, across = main_read(pixels), pixels.vars[-1]
    along, distance = next(iter(by_stride(read, pixels.vars)), (across, 0))
    if along is across or distance != read.format.size or min(along.extent, across.extent) < 4:
        return None
    return staged_tiles(pixels, along, width) or _tiles(pixels, read, along, width)


def _tiles(statement: Statement, read: Read, along: Var, width: int) -> Schedule:
    """Lanes run along the source's rows, and vectors are transposed in registers. Short axes are grouped first."""
    across, target = statement.vars[-1], statement.target
    streams = is_streamed(statement, transposes=True) and not statement.sums
    lanes, few_lanes, rows = _tile_sides(statement, read, along, width, streams=streams)
    cells = along.extent * across.extent
    rounds = _group_cells(statement, along, few_lanes, rows, streams=streams)
    tiling, along, across, table = grouped(statement, along, rounds, (few_lanes, rows))
    if not has_whole_lines(tiling.statement.target, across):  # then more rows than a vector holds would gain nothing
        rows = min(rows, width // ceil_power(target.format.size))
    has_full_rows = across.extent > MAX_STEP and across.extent * target.format.size >= width
    lane = tiling.tile(along, floor_power(min(along.extent, few_lanes if has_full_rows else lanes)))
    row = (
        tiling.unroll(across, MAX_STEP)
        if across.extent < MAX_STEP
        else tiling.tile(across, floor_power(min(across.extent, rows)))
    )
    phase = strided_sum(tiling, tiling.phase(lane, row), cells) if statement.sums else tiling.phase(lane, row)
    return blocked("tiles", tiling, phase, transposes=True)._replace(table=table)


def _tile_sides(statement: Statement, read: Read, along: Var, width: int, *, streams: bool) -> tuple[int, int, int]:
    """The most lanes; the lanes where rows are full, so that few are written at a time; and the most rows."""
    (*_, across), target, _ = statement
    lanes, rows = (width // ceil_power(access.format.size) for access in (read, target))
    is_plain = is_large(statement) and not statement.sums
    has_few_rows = across.extent <= WAYS  # such rows cannot compete, and are all held in registers
    competes = is_large(statement) and not has_few_rows and rows_compete(read.address.terms.get(across, 1))
    step, pitch = [abs(access.address.terms.get(along, 1)) for access in (read, target)]
    if has_few_rows:
        lanes = min(lanes, rows)  # fewer, if a cast widens them
    elif competes and is_plain:
        lanes = LINE // ceil_power(max(step, read.format.size)) or 1
    if streams and pitch % LINE == 0:  # only a whole line can stream
        rows = max(LINE // ceil_power(target.format.size), rows)
    elif competes and rows_compete(pitch):  # 64 rows of bytes would gain nothing, and take twice as long to compile
        rows = max(min(LINE // ceil_power(target.format.size), 32), rows)
    if target.address.terms.get(across) != target.format.size:
        rows = min(rows, UNROLL)  # each cell has its own store, and thousands of those take seconds to compile
    elif statement.sums or guards(statement):
        rows = min(rows, 16)  # likewise, each row has a load for every tap, and a way around the border
    # Each lane is a row of the target: half a line's worth stay cached, and fewer can stream at once.
    few_lanes = max(lanes // 2, 1) if streams else LINE // 2 // ceil_power(read.format.size)
    return lanes, min(few_lanes, lanes, 16) if is_plain and not competes else lanes, rows


def _group_cells(statement: Statement, along: Var, lanes: int, rows: int, *, streams: bool) -> list[Cells]:
    """The rounds of `grouped`: a few cells for each side, then enough that a last, overlapping tile wastes little."""
    (*_, across), target, _ = statement
    # Lanes that the target interleaves with a few rows are stored whole, as they would not be in a group.
    is_woven = target.address.terms.get(along) == across.extent * target.format.size and across.extent <= MAX_STEP
    is_ragged = along.extent % lanes and not (is_woven and along.extent >= 8)
    in_source = 4 * lanes if is_ragged else 0
    in_target = 32 * rows if streams else 4 * rows if across.extent % rows else 0
    return [(min(in_source, 16), 0 if is_woven else 16), (in_source, in_target)]


def phases(statement: Statement, period: int, most: int) -> Schedule:
    """x = start + period · lane + phase: each phase of a strided sum reads a row, and they interleave in the store."""
    tiling, inner = Tiling(statement), statement.vars[-1]
    lane, phase = Var(floor_power(min(inner.extent // period, most))), Var(period)
    tiling.loops[phase] = Loop(phase)
    unrolled = tiling.unroll(phase, max(floor_power(min(period, most)), MAX_STEP))
    side, within = period * lane.extent, term(lane, period) + tiling.replacements.get(phase, term(phase))
    tiles = -(-inner.extent // side)
    if unrolled is not phase and tiles >= 2 * SHORTEST_RUN and statement.sums and is_large(statement):
        # Within a run of tiles the phases stay the same, so they are worked out once.
        step = Var(-(-tiles // max(-(-tiles // LONGEST_RUN), 2)))
        tiling.loops[step], within, side = Loop(step), within + term(step, side), side * step.extent
    tiling.tile(inner, side, within)
    summed = strided_sum(tiling, tiling.phase(lane, unrolled), inner.extent)
    return blocked("tiles", tiling, summed._replace(period=period * (unrolled is phase)), period=period)
