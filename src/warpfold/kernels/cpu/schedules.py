"""The CPU's schedules, chosen by how a statement walks through memory."""

from __future__ import annotations

import math

from warpfold.jit.targets import Target
from warpfold.kernels.cpu.blocking import TASK_BYTES, blocked, is_streamed, prefetched
from warpfold.kernels.cpu.shuffle import Shuffled, knots, shuffled
from warpfold.kernels.cpu.tables import Table
from warpfold.kernels.schedule import Loop, Phase, Schedule, Tiling
from warpfold.kernels.structure import (
    MAX_STEP,
    by_stride,
    contiguous_group,
    floor_power,
    main_read,
    phase_period,
    sample_vars,
    slope,
    widened,
    widest_item,
)
from warpfold.kernels.template import BLOCK_WIDTH
from warpfold.program.index import Guard, Index, Var, border, term
from warpfold.program.statement import Statement, absorbed
from warpfold.program.values import Literal, Read, Sample, Where

UNROLL = 4  # vectors in one iteration, where they share index work
SAMPLE_TILE = 1024, 64  # cells in a task, along x and along y


def schedule(statement: Statement, target: Target) -> Schedule:
    if sample := statement.sample:
        return (_scatter if sample.scattered else _sample)(statement, sample, target.vector_bytes)
    statement = widened(absorbed(statement, target.vector_bytes))
    if not statement.vars:
        return Schedule("rows", [], [Phase(statement, Var(1))])
    read, inner, lanes = main_read(statement), statement.vars[-1], target.vector_bytes // widest_item(statement)
    if period := phase_period(read, inner):
        return _phases(statement, period, lanes)
    size, stride = read.format.size, slope(read.address, inner)
    nearest, distance = next(iter(by_stride(read, statement.vars)), (inner, 0))
    is_row = stride is not None and abs(stride) <= MAX_STEP * size and not stride % size
    if stride and abs(stride) > distance and inner.extent < min(8, nearest.extent):
        is_row = False  # too short, and another variable does better
    if not is_row and nearest is not inner and distance <= 4 * size:
        tiles = _tiles(statement, read, nearest, target.vector_bytes)
        is_narrow = 4 * tiles.phases[0].lane.extent <= lanes and inner.extent < MAX_STEP  # on both sides
        return _shuffle(table) if is_narrow and (table := shuffled(statement, target)) else tiles
    is_ragged = (
        not is_row or inner.extent < lanes or (any(inner in knot for knot in knots(statement)) and not statement.sums)
    )
    if is_ragged and (table := shuffled(statement, target)):
        return _shuffle(table)
    if is_row:
        return _rows(statement, read, lanes)
    tiling = Tiling(statement)
    return blocked("general", tiling, tiling.tile(inner, floor_power(min(inner.extent, 8))), (), transposes=False)


def _rows(statement: Statement, read: Read, most: int) -> Schedule:
    """Lanes run along the target's rows. If the source interleaves a few channels, one load serves them all."""
    tiling, inner, size = Tiling(statement), statement.vars[-1], read.format.size
    lanes = 3 if inner.extent == 3 <= most else floor_power(min(inner.extent, most))
    stride, vectors = slope(read.address, inner) or 0, -(-inner.extent // lanes)
    for var in statement.vars[:-1]:
        if read.address.terms.get(var) == size and var.extent * size <= stride:
            return blocked("rows", tiling, tiling.tile(inner, lanes), [tiling.unroll(var, MAX_STEP)], transposes=False)
    if vectors > UNROLL or (lanes == most and inner.extent % lanes):
        return blocked("rows", tiling, tiling.tile(inner, lanes), [], transposes=False)
    lane, copy = Var(lanes), Var(vectors)  # a short row is unrolled whole, and its last vector may overlap
    del tiling.loops[inner]
    tiling.replacements[inner] = border(term(copy, lanes), inner.extent - lanes + 1, "edge") + term(lane)
    return blocked("rows", tiling, lane, [copy], transposes=False)


def _shuffle(table: Shuffled) -> Schedule:
    """Replay a table for each outer point, or if it is small for a few at once, which share its loads."""
    statement, unrolled, outer = table.statement, tuple[Var, ...](), list(table.tiling.loops.values())
    volume = table.vector.extent * table.lane.extent * statement.target.format.size
    if outer and outer[-1].step == 1 and outer[-1].count >= UNROLL and table.windows <= 8 and volume <= TASK_BYTES // 2:
        start, copy = Var(outer[-1].count - UNROLL + 1), Var(UNROLL)
        statement = statement.replace({outer[-1].var: Index(0, {start: 1, copy: 1})}, ())
        outer[-1], unrolled, volume = Loop(start, UNROLL), (copy,), volume * UNROLL
    loops = [Loop(table.vector, 1, table.vector.extent)]
    for depth, loop in enumerate(reversed(outer)):
        block = min(loop.count, -(-TASK_BYTES // volume))
        loops.insert(0, loop._replace(block=block if depth < 3 else 0))
        volume *= block
    phase = Phase(statement, table.lane, unrolled)
    return Schedule("shuffle", loops, [phase], prefetched=prefetched(statement), table=table.table)


def _tiles(statement: Statement, read: Read, along: Var, width: int) -> Schedule:
    """Lanes run along the source's rows, and vectors are transposed in registers. Short axes are grouped first."""
    across, target = statement.vars[-1], statement.target
    lanes, rows = width // read.format.size, width // target.format.size
    if target.address.terms.get(across) != target.format.size:
        rows = min(rows, UNROLL)  # each cell has its own store, and thousands of those take seconds to compile
    free = [var for var in statement.vars if var not in (along, across)]
    sources = contiguous_group(read, along, free, 4 * lanes if along.extent % lanes else 0)
    wanted = 16 * rows if is_streamed(statement, transposes=True) else 4 * rows if across.extent % rows else 0
    statement, across = statement.group(
        contiguous_group(target, across, [var for var in free if var not in sources], wanted)
    )
    statement, along = statement.group(sources)
    table = Table()
    tiling = Tiling(table.tabulate(table.tabulate(statement, along), across))
    lane = tiling.tile(along, floor_power(min(along.extent, lanes)))
    row = (
        tiling.unroll(across, MAX_STEP)
        if across.extent < MAX_STEP
        else tiling.tile(across, floor_power(min(across.extent, rows)))
    )
    return blocked("tiles", tiling, lane, [row], transposes=True)._replace(table=bytes(table.content))


def _phases(statement: Statement, period: int, most: int) -> Schedule:
    """x = start + period · lane + phase: each phase of a strided sum reads a row, and they interleave in the store."""
    tiling, inner = Tiling(statement), statement.vars[-1]
    lane, phase = Var(floor_power(min(inner.extent // period, most))), Var(period)
    tiling.loops[phase] = Loop(phase)
    unrolled = tiling.unroll(phase, max(floor_power(min(period, most)), MAX_STEP))
    tiling.tile(inner, period * lane.extent, term(lane, period) + tiling.replacements.get(phase, term(phase)))
    return blocked("tiles", tiling, lane, [unrolled], transposes=False, period=period)


def _sample(statement: Statement, sample: Sample, width: int) -> Schedule:
    """Lanes cover a block of cells whose coordinates a few channels share, or run along many contiguous channels."""
    tiling = Tiling(statement)
    (x, y, *_), channel, is_deep = sample_vars(statement, sample)
    along, unrolled = channel if is_deep else x, []
    lane = tiling.tile(
        along, floor_power(min(along.extent if along else 1, width // max(sample.format.size, 1 if is_deep else 4)))
    )
    if channel and not is_deep:
        unrolled.append(tiling.unroll(channel, UNROLL))
    if y and not is_deep and 1 < lane.extent // BLOCK_WIDTH <= y.extent:
        unrolled.append(tiling.tile(y, lane.extent // BLOCK_WIDTH))
    sides = {y: 16, x: 16, channel: channel.extent} if channel and is_deep else {y: SAMPLE_TILE[1], x: SAMPLE_TILE[0]}
    outer = [loop for var, loop in tiling.loops.items() if var not in sides]
    inner = [tiling.loops[var]._replace(block=-(-side // tiling.loops[var].step)) for var, side in sides.items() if var]
    return Schedule("sample", outer + inner, [Phase(tiling.tiled(), lane, tuple(unrolled))])


def _scatter(statement: Statement, sample: Sample, width: int) -> Schedule:
    """A task owns whole planes. No tile may overlap another, so the last of a row adds zeros past the row's end."""
    (x, *others), channel, _ = sample_vars(statement, sample)
    lane = Var(width // sample.format.size if x else 1)
    if x:
        tile = Var(-(-x.extent // lane.extent))
        (samples,), position = sample.scattered, Index(0, {tile: lane.extent, lane: 1})
        inside = Where((Guard(term(x), x.extent),), samples, Literal(0, sample.format), sample.format)
        statement, x = statement._replace(value=sample._replace(scattered=(inside,))).rewrite(x, position, [tile]), tile
    tiling, planes = Tiling(statement), math.prod([var.extent for var in statement.vars if var not in (x, *others)])
    unrolled = (tiling.unroll(channel, UNROLL),) if channel and channel.extent <= UNROLL and planes >= 64 else ()
    loops = [loop._replace(block=loop.count) if var in (x, *others) else loop for var, loop in tiling.loops.items()]
    return Schedule("sample", loops, [Phase(tiling.tiled(), lane, unrolled)])
