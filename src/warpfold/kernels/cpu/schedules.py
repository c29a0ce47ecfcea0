"""The CPU's schedules, chosen by how a statement walks through memory."""

from __future__ import annotations

from collections.abc import Sequence

from warpfold.jit.targets import Target
from warpfold.kernels.schedule import Loop, Phase, Schedule, Tiling, by_phase
from warpfold.kernels.structure import (
    MAX_STEP,
    by_stride,
    contiguous_group,
    floor_power,
    main_read,
    phase_period,
    sample_vars,
    slope,
    widest_item,
)
from warpfold.kernels.template import BLOCK_WIDTH
from warpfold.program.index import Var
from warpfold.program.statement import Statement
from warpfold.program.values import Read, Sample

K = dict(sl=1, sx=1024, sy=64, run=1024, srun=1024, task=32768, sc=4)
MAX_NEST = 6  # loops inside a task; deeper nests are slow to compile
TASK_BYTES = 32 << 10  # written by one task, enough to hide the cost of starting it
RUN_BYTES = 1024  # contiguous on either side within a task, enough for the hardware to prefetch
SAMPLE_TILE = 128, 16  # cells along x and along each other axis, whose taps stay in cache at any angle


def schedule(statement: Statement, target: Target) -> Schedule:
    width = target.vector_bytes
    if sample := statement.sample:
        return _sample(statement, sample, width)
    if not statement.vars:
        return Schedule("rows", [], [Phase(statement, Var(1))])
    read, inner = main_read(statement), statement.vars[-1]
    size, stride = read.format.size, slope(read.address, inner)
    nearest, distance = next(iter(by_stride(read, statement.vars)), (inner, 0))
    if period := phase_period(read, inner):
        return _phases(statement, read, period, width)
    if stride is not None and abs(stride) <= MAX_STEP * size and not stride % size:
        is_short = inner.extent < min(8, nearest.extent) and abs(stride) > distance
        if not (stride and is_short):
            return _rows(statement, read, width)
    if nearest is not inner and distance <= 4 * size:
        return _tiles(statement, read, nearest, width)
    tiling = Tiling(statement)
    return _blocked("general", tiling, read, tiling.tile(inner, floor_power(min(inner.extent, 8))))


def _rows(statement: Statement, read: Read, width: int) -> Schedule:
    """Lanes run along the target's rows. If the source interleaves a few channels, one load serves them all."""
    tiling, inner, size = Tiling(statement), statement.vars[-1], read.format.size
    lanes = inner.extent if inner.extent == 3 else floor_power(min(inner.extent, width // widest_item(statement)))
    stride = slope(read.address, inner) or 0
    channels = [
        var for var in statement.vars[:-1] if read.address.terms.get(var) == size and var.extent * size <= stride
    ]
    return _blocked(
        "rows", tiling, read, tiling.tile(inner, lanes), *[tiling.unroll(var, MAX_STEP) for var in channels[:1]]
    )


def _tiles(statement: Statement, read: Read, along: Var, width: int) -> Schedule:
    """Lanes run along the source's rows, and vectors are transposed in registers. Short axes are grouped first."""
    across, target = statement.vars[-1], statement.target
    lanes, rows = width // read.format.size, width // target.format.size
    free = [var for var in statement.vars if var not in (along, across)]
    sources = contiguous_group(read, along, free, 4 * lanes if along.extent % lanes else 0)
    free = [var for var in free if var not in sources]
    statement, across = statement.group(contiguous_group(target, across, free, 4 * rows if across.extent % rows else 0))
    statement, along = statement.group(sources)
    tiling = Tiling(statement)
    lane = tiling.tile(along, floor_power(min(along.extent, lanes)))
    row = (
        tiling.unroll(across, MAX_STEP)
        if across.extent < MAX_STEP
        else tiling.tile(across, floor_power(min(across.extent, rows)))
    )
    return _blocked("tiles", tiling, main_read(statement), lane, row)


def _phases(statement: Statement, read: Read, period: int, width: int) -> Schedule:
    """Each phase of a strided sum reads contiguous items, and the phases are interleaved as they are stored."""
    inner, most = statement.vars[-1], width // widest_item(statement)
    lanes = floor_power(min(inner.extent // period, most))
    tiling, lane, phase = by_phase(statement, inner, period, lanes, max(floor_power(min(period, most)), MAX_STEP))
    return _blocked("tiles", tiling, read, lane, phase)


def _sample(statement: Statement, sample: Sample, width: int) -> Schedule:
    """Lanes run along x and share their coordinates among a few channels, or run along many contiguous channels."""
    tiling = Tiling(statement)
    (x, *others), channel, is_deep = sample_vars(statement, sample)
    along = channel if is_deep else x
    lanes = int(K["sl"] * width) // (sample.format.size if is_deep else max(sample.format.size, 4))
    lane = tiling.tile(along, floor_power(min(along.extent if along else 1, lanes)))
    unrolled = (tiling.unroll(channel, K["sc"]),) if channel and not is_deep else ()
    if others[0] and not is_deep and 1 < lane.extent // BLOCK_WIDTH <= others[0].extent:
        unrolled += (tiling.tile(others[0], lane.extent // BLOCK_WIDTH),)
    sides = {var: K["sy"] for var in reversed(others) if var}
    if x:
        sides[x] = K["sy" if is_deep else "sx"]
    if channel and is_deep:
        sides[channel] = channel.extent
    outer = [loop for var, loop in tiling.loops.items() if var not in sides]
    inner = [tiling.loops[var]._replace(block=-(-side // tiling.loops[var].step)) for var, side in sides.items()]
    return Schedule("sample", outer + inner, [Phase(tiling.tiled(), lane, unrolled)])


def _blocked(name: str, tiling: Tiling, read: Read, lane: Var, *unrolled: Var) -> Schedule:
    """Give each task a box of iterations that covers long runs of both the source and the target."""
    statement = tiling.statement
    cells = {
        var: tiling.loops[var].step if var in tiling.loops else var.extent for var in (*statement.vars, *tiling.loops)
    }
    in_target = statement.vars[::-1]
    _grow(cells, [var for var, _ in by_stride(read, statement.vars)], K["srun"] // read.format.size)
    _grow(cells, in_target, K["run"] // statement.target.format.size)
    volume = statement.target.format.size
    for count in cells.values():
        volume *= count
    for var in in_target:
        if volume >= K["task"]:
            break
        volume //= cells[var]
        cells[var] = min(var.extent, -(-K["task"] // volume))
        volume *= cells[var]
    loops, nested = [], 0
    for var, loop in reversed(tiling.loops.items()):
        count = loop.count
        block = count if var not in in_target else -(-count // max(count * loop.step // cells[var], 1))  # even blocks
        is_nested = nested < MAX_NEST and (block > 1 or len(tiling.loops) <= MAX_NEST)
        loops.append(Loop(loop.var, loop.step, block if is_nested else 0))
        nested += is_nested
    return Schedule(name, loops[::-1], [Phase(tiling.tiled(), lane, unrolled)])


def _grow(cells: dict[Var, int], order: Sequence[Var], wanted: int) -> None:
    """Widen a box along the variables in `order` until they span `wanted` cells."""
    for var in order:
        cells[var] = max(cells[var], min(var.extent, wanted))
        wanted = -(-wanted // cells[var])
        if wanted == 1:
            return
