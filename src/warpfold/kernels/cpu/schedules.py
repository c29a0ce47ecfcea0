"""The CPU's schedules, chosen by how a statement walks through memory."""

from __future__ import annotations

import math
from itertools import takewhile

from warpfold.jit.targets import Target
from warpfold.kernels.cpu import sample_schedules
from warpfold.kernels.cpu.blocking import blocked, is_large, is_streamed, rows_compete
from warpfold.kernels.cpu.boxes import LINE, PAGE
from warpfold.kernels.cpu.patterns import knots
from warpfold.kernels.cpu.shuffle import shuffled
from warpfold.kernels.cpu.tables import MAX_CELLS, Table
from warpfold.kernels.schedule import Loop, Phase, Schedule, Tiling
from warpfold.kernels.shearing import overlap_of, sheared
from warpfold.kernels.structure import (
    MAX_STEP,
    UNROLL,
    by_stride,
    ceil_power,
    contiguous_group,
    floor_power,
    main_read,
    nearest_vars,
    phase_period,
    slope,
    widened,
    widest_item,
)
from warpfold.program.index import Var, term
from warpfold.program.statement import Statement, absorbed, rolled_on_storing
from warpfold.program.values import Read


def schedule(statement: Statement, target: Target) -> Schedule:
    """Where lanes would be left empty or meet seams, a shuffle is tried, and taken if it needs few enough windows."""
    width = target.vector_bytes
    if sample := statement.sample:
        return sample_schedules.schedule(statement, sample, target)
    given, statement = statement, absorbed(widened(statement), width, 16 if target.permutes_bytes else 2)
    if not statement.vars:
        return Schedule("rows", [], [Phase(statement, Var(1))])
    if tiles := _pixel_tiles(statement, width):
        return tiles
    read, inner, lanes = main_read(statement), statement.vars[-1], width // widest_item(statement)
    if patches := _patches(statement, read, lanes):
        return patches
    if period := phase_period(read, inner):
        is_sparse = 2 * inner.extent <= lanes * period
        return (is_sparse and _shuffle(statement, target, 1)) or _phases(statement, period, lanes)
    size, stride = read.format.size, slope(read.address, inner)
    nearest, distance = next(iter(by_stride(read, statement.vars)), (inner, 0))
    is_row = stride is not None and abs(stride) <= MAX_STEP * size and not stride % size
    if stride and abs(stride) > distance and inner.extent < min(8, nearest.extent):
        is_row = False  # too short, and another variable does better
    if is_row:
        if _has_many_seams(statement, read, lanes, target):
            return _shuffle(statement, target, 1) or _rows(statement, read, lanes)
        loads = (1 if inner.extent == floor_power(inner.extent) else 1.5) / inner.extent  # that rows need for an item
        return (2 * inner.extent <= lanes and _shuffle(statement, target, 0.7 * loads)) or _rows(statement, read, lanes)
    if nearest is not inner and distance <= 4 * size:
        tiles = _transposition(statement, read, width)
        filled, rows = [var.extent for var in (tiles.phases[0].lane, tiles.phases[0].unrolled[-1])]
        is_sparse = 4 * filled <= lanes and 4 * filled * rows < lanes**2
        return (is_sparse and _shuffle(statement, target, 1.5 / filled)) or tiles
    table, parts = _shuffle(statement, target, 1), statement.target.format.size // given.target.format.size
    if not table and parts > 1:  # pixels with gaps between them may still lie whole items apart
        table = _shuffle(given, target, 1 / parts)
    return table or _general(statement)


def _has_many_seams(statement: Statement, read: Read, lanes: int, target: Target) -> bool:
    """Whether a row's vectors would often be loaded a lane at a time. Masks make a constant border no seam."""
    inner = statement.vars[-1]
    vectors = 2 * lanes if is_large(statement) and not target.permutes_bytes else 128  # that repay a seam's loads
    if inner.extent >= vectors * lanes:
        return False
    if any(inner in atom.vars for atom in statement.expressions()[1]):
        return True
    if target.masks_loads(size := read.format.size):  # the masks of small items take several vectors to work out
        has_cheap_masks = size >= 4 or inner.extent > 4 * lanes
    else:
        has_cheap_masks = is_large(statement) and (size > 8 or inner.extent > lanes)
    return not (statement.sums or has_cheap_masks) and any(inner in knot for knot in knots(statement))


def _general(statement: Statement) -> Schedule:
    tiling, inner = Tiling(statement), statement.vars[-1]
    return blocked("general", tiling, tiling.phase(tiling.tile(inner, floor_power(min(inner.extent, 8)))))


def _rows(statement: Statement, read: Read, most: int) -> Schedule:
    """Lanes run along the target's rows. If the source interleaves a few channels, one load serves them all."""
    tiling, inner, size = Tiling(statement), statement.vars[-1], read.format.size
    may_unroll = is_large(statement)  # each length that is unrolled is a kernel of its own
    wastes_little = inner.extent >= 32 * most or (may_unroll and inner.extent % (2 * most) == 0)
    if wastes_little and 2 * most * statement.target.format.size <= LINE:
        most *= 2  # only a store that fills a cache line can stream
    lanes = 3 if inner.extent == 3 <= most else floor_power(min(inner.extent, most))
    stride, vectors = slope(read.address, inner) or 0, -(-inner.extent // lanes)
    between = [var for var in statement.vars[:-1] if read.address.terms.get(var) == size]  # the lanes, in the source
    if between and between[0].extent * size <= abs(stride):
        phase = tiling.phase(tiling.tile(inner, lanes), tiling.unroll(between[0], MAX_STEP))
    elif vectors > UNROLL or (lanes == most and not may_unroll):
        phase = tiling.phase(tiling.tile(inner, lanes))
    else:
        phase = tiling.phase(*tiling.vectors(inner, lanes, UNROLL))
    is_masked = not statement.sums and vectors <= 16 and any(inner in knot for knot in knots(statement))
    return blocked("rows", tiling, _in_copies(tiling, phase) if is_masked else phase)


def _patches(statement: Statement, read: Read, lanes: int) -> Schedule | None:
    """A sheared sum, for patches that overlap deeply, or else for strided ones of one channel, a few rows at once."""
    overlap = overlap_of(statement, read)
    if not (overlap and (overlap.is_deep or (len(overlap.row) == 1 and overlap.period > 1))):
        return None
    if not (found := sheared(statement, overlap, lanes) or sheared(statement, overlap, lanes // 2)):
        return None
    tiling, phase = found
    return blocked("rows", tiling, phase if overlap.is_deep else _in_copies(tiling, phase))


def _in_copies(tiling: Tiling, phase: Phase, most: int = UNROLL, tied: frozenset[Var] | None = None) -> Phase:
    """The phase, unrolled along a variable that no mask, border or table depends on, so that the copies share those."""
    if not is_large(tiling.statement):
        return phase
    tied = frozenset[Var]().union(*knots(tiling.statement)) if tied is None else tied
    for var in reversed([var for var, loop in tiling.loops.items() if loop.var is var and var not in tied]):
        if tiling.statement.target.address.terms.get(var, 1) % PAGE == 0 and not tiling.statement.sums:
            continue  # the copies' stores would evict each other
        if copies := next((n for n in range(most, 1, -1) if -var.extent % n <= var.extent // 8), 0):
            copy = tiling.tile(var, copies)
            statement = phase.statement.replace({var: tiling.replacements[var]}, ())
            return Phase(statement, phase.lane, (copy, *phase.unrolled))
    return phase


def _strided_sum(tiling: Tiling, phase: Phase, cells: int) -> Phase:
    """Much of a short row's time goes to finding its taps, so a few planes share that. The row has `cells` cells."""
    is_cheap = main_read(phase.statement).format.size >= 4  # to compile; smaller items may have no masked loads
    return _in_copies(tiling, phase, UNROLL if cells <= 32 and is_cheap else 2 if cells <= 64 else 1)


def _shuffle(statement: Statement, target: Target, most: float) -> Schedule | None:
    """Replay a table for each outer point; for a few at once if its loads or a short loop would be most of the work."""
    if not (table := shuffled(statement, target, most)):
        return None
    tiling, phase = table.tiling, Phase(table.statement, table.lane)
    if table.windows > 2 or table.vector.extent <= 2 or not target.permutes_bytes:
        phase = _in_copies(tiling, phase, tied=table.tied)
    tiling.loops[table.vector] = Loop(table.vector)
    return blocked("shuffle", tiling, phase)._replace(table=table.table)


def _transposition(statement: Statement, read: Read, width: int) -> Schedule:
    """Along the source's nearest variable; or the next, if the nearest is a few channels with a gap after them."""
    ((nearest, _), *others), inner = by_stride(read, statement.vars), statement.vars[-1]
    # Each lane has its own store anyway, but a seam would give each its own load too.
    for var in takewhile(lambda var: var is not inner, nearest_vars(read, statement.vars, width // read.format.size)):
        statement = rolled_on_storing(statement, var)
    read = main_read(statement)
    tiles, size = _tiles(statement, read, nearest, width), read.format.size
    for var, distance in others[:1]:
        is_row = var is not inner and distance <= MAX_STEP * size and not distance % size
        if is_row and tiles.phases[0].lane.extent < min(MAX_STEP, var.extent // 2, width // size):
            return _tiles(statement, read, var, width)
    return tiles


def _pixel_tiles(statement: Statement, width: int) -> Schedule | None:
    """A transposition of whole pixels of an odd size."""
    pixels = widened(statement, range(3, 16))
    if pixels is statement or len(pixels.vars) < 2 or any(knots(pixels)):
        return None
    read, across = main_read(pixels), pixels.vars[-1]
    along, distance = next(iter(by_stride(read, pixels.vars)), (across, 0))
    is_transposed = along is not across and distance == read.format.size and min(along.extent, across.extent) >= 4
    return _tiles(pixels, read, along, width) if is_transposed else None


def _tiles(statement: Statement, read: Read, along: Var, width: int) -> Schedule:
    """Lanes run along the source's rows, and vectors are transposed in registers. Short axes are grouped first."""
    across, target = statement.vars[-1], statement.target
    lanes, rows = (width // ceil_power(access.format.size) for access in (read, target))
    streams = is_streamed(statement, transposes=True)
    competes = is_large(statement) and rows_compete(abs(read.address.terms.get(across, 1)))
    if competes and not statement.sums:
        lanes = max(LINE // ceil_power(read.format.size), lanes)
    if competes or (streams and target.address.terms.get(along, 1) % LINE == 0):  # only a whole line can stream
        rows = max(LINE // ceil_power(target.format.size), rows)
    if target.address.terms.get(across) != target.format.size:
        rows = min(rows, UNROLL)  # each cell has its own store, and thousands of those take seconds to compile
    elif statement.sums:
        rows = min(rows, 16)  # likewise, each row has a load for every tap
    is_narrowed = is_large(statement) and not (competes or statement.sums)  # so fewer rows are written at a time
    few_lanes = min(lanes // 2 or 1, 16) if is_narrowed else lanes
    cells = along.extent * across.extent
    sources, targets = _groups(statement, read, along, few_lanes, rows, streams=streams)
    statement, across = statement.group(targets)
    statement, along = statement.group(sources)
    table = Table()
    tiling = Tiling(table.tabulate(table.tabulate(statement, along), across))
    has_full_rows = across.extent > MAX_STEP and across.extent * target.format.size >= width
    lane = tiling.tile(along, floor_power(min(along.extent, few_lanes if has_full_rows else lanes)))
    row = (
        tiling.unroll(across, MAX_STEP)
        if across.extent < MAX_STEP
        else tiling.tile(across, floor_power(min(across.extent, rows)))
    )
    phase = _strided_sum(tiling, tiling.phase(lane, row), cells) if statement.sums else tiling.phase(lane, row)
    return blocked("tiles", tiling, phase, transposes=True)._replace(table=bytes(table.content))


def _groups(statement: Statement, read: Read, along: Var, lanes: int, rows: int, *, streams: bool) -> list[list[Var]]:
    """The variables that a tile's lanes run through in the source, and those that its rows do in the target."""
    (*_, across), target, _ = statement
    # Lanes that the target interleaves with a few rows are stored whole, as they would not be in a group.
    is_woven = target.address.terms.get(along) == across.extent * target.format.size and across.extent <= MAX_STEP
    is_ragged = along.extent % lanes and not (is_woven and along.extent >= 8)
    in_source = 4 * lanes if is_ragged else 0
    in_target = 16 * rows if streams else 4 * rows if across.extent % rows else 0
    sources, targets = [along], [across]
    # Both sides may continue along one variable, so each first gets a few cells.
    for source_cells, target_cells in (min(in_source, 16), 0 if is_woven else 16), (in_source, in_target):
        sources = contiguous_group(read, along, [var for var in statement.vars if var not in targets], source_cells)
        targets = contiguous_group(target, across, [var for var in statement.vars if var not in sources], target_cells)
    return [_tabulable(sources, lanes), _tabulable(targets, rows)]


def _tabulable(group: list[Var], side: int) -> list[Var]:
    """A group without its slowest variable, if that makes it too long for a table and the rest fills a tile."""
    rest = math.prod([var.extent for var in group[1:]])
    return group[1:] if rest * group[0].extent > MAX_CELLS and rest >= side > 1 else group


def _phases(statement: Statement, period: int, most: int) -> Schedule:
    """x = start + period · lane + phase: each phase of a strided sum reads a row, and they interleave in the store."""
    tiling, inner = Tiling(statement), statement.vars[-1]
    lane, phase = Var(floor_power(min(inner.extent // period, most))), Var(period)
    tiling.loops[phase] = Loop(phase)
    unrolled = tiling.unroll(phase, max(floor_power(min(period, most)), MAX_STEP))
    tiling.tile(inner, period * lane.extent, term(lane, period) + tiling.replacements.get(phase, term(phase)))
    return blocked("tiles", tiling, _strided_sum(tiling, tiling.phase(lane, unrolled), inner.extent), period=period)
