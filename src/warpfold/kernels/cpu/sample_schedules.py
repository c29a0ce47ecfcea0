"""The CPU's schedules for a warp and its adjoint."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from warpfold.jit.targets import Target
from warpfold.kernels.cpu.excerpts import excerpt_of, repays_excerpts
from warpfold.kernels.cpu.lines import COMPETING, PAGE
from warpfold.kernels.cpu.patterns import knots
from warpfold.kernels.cpu.streaming import PIECE, is_streamed
from warpfold.kernels.schedule import Excerpt, Inner, Loop, Phase, Schedule, Tiling
from warpfold.kernels.structure import (
    LINE,
    MAX_STEP,
    UNROLL,
    SampleVars,
    by_stride,
    floor_power,
    patch_pitch,
    sample_vars,
    widened,
)
from warpfold.kernels.template import BLOCK_WIDTH, MAX_ROW
from warpfold.program import values
from warpfold.program.index import Guard, Index, Nested, Var, border, divide, term
from warpfold.program.statement import Statement
from warpfold.program.values import Literal, Read, Sample, Where

TASK_COLUMNS, TASK_ROWS, LOCATED_ROWS, LOCATED_SLICES = 256, 64, 16, 4  # larger tasks left some of 16 threads idle
UPRIGHT_ROWS = 32  # of a task, which blends the source's rows at its top a second time
Sides = Mapping[Var | None, int]  # of a task's box, in cells, slowest first


def schedule(statement: Statement, sample: Sample, target: Target, is_upright: bool) -> Schedule:
    """Blocks where their taps fit a patch, and rows where they must be gathered or the matrices are upright."""
    has_rows = sample.axes[0].cell in sample.source.address.terms and sample.axes[0].size > 1
    statement = widened(statement, (2, 3, 4) if has_rows else ())  # two pixels of 3 bytes hold a whole word
    found, width = sample_vars(statement, sample := statement.sample or sample), target.vector_bytes
    if sample.scattered:
        return _scatter(statement, sample, found, width)
    (x, y, *_), channel, _ = found
    lanes = _lanes(sample, channel, width)
    if not x or not has_rows:
        tiling, static = _planes(statement, found, lanes)
        return Schedule("sample", _in_box(tiling, {y: TASK_ROWS, x: TASK_COLUMNS}), [tiling.phase(*static)])
    is_upright = is_upright and y is not None and not statement.sums
    has_patches = target.permutes_bytes and patch_pitch(sample) and not is_upright
    if has_patches and y and y.extent >= BLOCK_WIDTH and x.extent >= lanes:
        return _blocks(statement, found, lanes)
    pixels = channel and _pixels(statement, sample, found, width, is_upright)
    return pixels or _rows(statement, sample, found, width, is_upright)


def _planes(statement: Statement, found: SampleVars, most: int, period: int = 1) -> tuple[Tiling, list[Var]]:
    """A lane for cells along x, and a variable for a few unrolled channels that share their coordinates."""
    tiling, ((x, *_), channel, is_interleaved) = Tiling(statement), found
    lane = tiling.tile(x, floor_power(min(x.extent if x else 1, most)) // period * period, unit=period)
    if not channel:
        return tiling, [lane]
    groups = 1 if is_interleaved and channel.extent <= MAX_STEP else -(-channel.extent // UNROLL)
    return tiling, [lane, tiling.unroll(channel, -(-channel.extent // groups))]


def _rows(statement: Statement, sample: Sample, found: SampleVars, width: int, is_upright: bool) -> Schedule:
    (x, y, *deeper), channel, _ = found
    lanes = _lanes(sample, channel, width)
    has_excerpts = not is_upright and repays_excerpts(statement, sample, found)
    if channel and not (has_excerpts or is_upright) and _planes_compete(statement, sample, channel):
        found, channel = found._replace(channel=None), None
    tiling, (lane, *unrolled) = _planes(statement, found, lanes, math.gcd(_period(statement.target, x, lanes), lanes))
    phase = tiling.phase(lane, *unrolled)
    inside: Sides = {}
    if channel and channel in tiling.loops and _is_within_pixels(channel, statement, sample):
        inside = {channel: channel.extent}
    elif is_upright:
        return _in_bands(tiling, phase, found)
    elif has_excerpts and (tiled := phase.statement.sample):
        return _in_bands(tiling, phase, found, excerpt_of(tiled, found, next(iter(unrolled), None), width))
    sides = {**dict.fromkeys(deeper, LOCATED_SLICES), y: LOCATED_ROWS, **inside, x: MAX_ROW}
    return _located(tiling, phase, sides, Inner(1, "located"))


def _lanes(sample: Sample, channel: Var | None, width: int) -> int:
    if sample.interpolation == "nearest" and sample.format.size <= 2 and not channel:
        return 16  # fewer loads would not repay the loop
    return width // max(sample.format.size, 4)


def _planes_compete(statement: Statement, sample: Sample, channel: Var) -> bool:
    """Whether the columns of several planes, which a steep warp walks down, would evict each other."""
    strides = [sample.source.address.terms.get(var, 1) for var in (channel, sample.axes[1].cell)]
    shares_rim = sample.border != "constant"  # which is slow
    is_planar = not (shares_rim or _is_within_pixels(channel, statement, sample))
    return is_planar and not any(stride % COMPETING for stride in strides)


def _is_within_pixels(channel: Var, statement: Statement, sample: Sample) -> bool:
    """Whether either side has the channels closer together than the columns, so that they share cache lines."""
    across = sample.axes[0]
    nearest = (
        by_stride(sample.source, [channel, across.cell]),
        by_stride(statement.target, [channel, *across.position.vars]),
    )
    return any(strides and strides[0][0] is channel for strides in nearest)


def _blocks(statement: Statement, found: SampleVars, lanes: int) -> Schedule:
    (x, y), channel, _ = found
    tiling, static = _planes(statement, found, lanes, _period(statement.target, x, lanes))
    rows = tiling.tile(y, BLOCK_WIDTH)
    cells = math.prod([var.extent for var in statement.vars if var is not channel])
    sides = {y: min(max(cells // (64 * TASK_COLUMNS), 8), TASK_ROWS), x: TASK_COLUMNS}  # 64 tasks, if it can
    phase, target = tiling.phase(*static, rows), statement.target.address.terms
    has_planes = channel and abs(target.get(channel, 0)) > LINE  # more streams of stores than the hardware follows
    ahead = _operands(phase) + [phase.statement.target] * bool(has_planes)
    horizon = BLOCK_WIDTH * max([abs(read.address.terms.get(rows, 0)) for read in ahead], default=0)
    return _prefetching(Schedule("sample", _in_box(tiling, sides), [phase]), ahead, horizon)


def _prefetching(schedule: Schedule, reads: Sequence[Read], horizon: int) -> Schedule:
    return schedule._replace(prefetched=reads, horizons={read.buffer: horizon for read in reads})


def _operands(phase: Phase) -> list[Read]:
    """The reads of other images, which the samples are combined with."""
    sample, reads = phase.statement.sample, [part for part in values.walk(phase.statement.value) if type(part) is Read]
    assert sample
    position = sample.axes[0].position.vars - {phase.lane}
    return [read for read in reads if not position.isdisjoint(read.address.vars)]


def _period(target: Read, x: Var | None, most: int) -> int:
    """The cells after which the target cuts a row, as a split into patches does; 1 if no tile can hold them whole."""
    cuts = [atom.size for atom in target.address.terms if type(atom) is Nested and atom.index.terms == {x: 1}]
    return cuts[0] if x and cuts and cuts[0] <= most and x.extent % cuts[0] == 0 else 1


def _pixels(statement: Statement, sample: Sample, found: SampleVars, width: int, is_upright: bool) -> Schedule | None:
    """Lanes run along interleaved channels, and on through the next few pixels if the target is laid out alike."""
    (x, y, *_), channel, _ = found
    assert x and channel
    source, target, count, most = sample.source, statement.target, channel.extent, LINE // sample.format.size
    if source.address.terms.get(channel) != source.format.size or any(channel in knot for knot in knots(statement)):
        return None
    terms, item, size = target.address.terms, target.format.size, count * source.format.size
    is_alike = (terms.get(channel), terms.get(x)) == (item, count * item)
    if sample.format.size == 3:  # whole pixels already, and an odd size, which only `Memory.gather` pads
        return None
    # With AVX2, narrow pixels take more shuffles to widen as they lie than to part into planes.
    narrow = 4 if width > 32 else 12 if sample.interpolation == "cubic" else 8
    if not (size >= LINE or count > 12 or (is_alike and size > narrow)):
        return None
    tiling = Tiling(statement)
    if is_alike and count <= most:
        pixels = floor_power(min(most // count, x.extent, 16))
        lane = Var(pixels * count)
        tiling.tile(x, pixels, divide(term(lane), count))
        tiling.replacements[tiling.unroll(channel, count)] = border(term(lane), count, "wrap")
        phase = tiling.phase(lane)
        if pixels > 1 and is_upright:
            return _in_bands(tiling, phase, found)
        if pixels > 1 and repays_excerpts(statement, sample, found):
            excerpt = excerpt_of(sample, found, channel, width, by_pixels=True)
            taps = values.rebuild(excerpt.taps, lambda index: index.substitute(tiling.replacements))
            return _in_bands(tiling, phase, found, excerpt._replace(taps=taps))
    else:
        phase = tiling.phase(*tiling.vectors(channel, floor_power(min(count, most)), UNROLL))
    inside: Sides = {channel: count} if channel in tiling.loops else {}
    sides = {y: LOCATED_ROWS, x: min(max(2 * PAGE // size, 16), MAX_ROW), **inside}
    has_lines = is_alike and count * item % LINE == 0  # such deep pixels wait for memory, not for arithmetic
    streams = has_lines and is_streamed(statement._replace(value=source), transposes=False)
    return _located(tiling, phase, sides, Inner(1 + len(inside), "located"))._replace(streamed_bytes=PIECE * streams)


def _in_bands(tiling: Tiling, phase: Phase, found: SampleVars, excerpt: Excerpt | None = None) -> Schedule:
    """Tasks whose rows share work: they have excerpts, or else upright matrices."""
    x, y = found.spatial
    assert y
    most, columns = (excerpt.strip[1], TASK_COLUMNS) if excerpt else (UPRIGHT_ROWS, MAX_ROW)
    inner = Inner(1, "located", excerpt=excerpt, is_upright=not excerpt)
    return _located(tiling, phase, {y: tiling.loops[y].in_blocks(most).block, x: columns}, inner)


def _located(tiling: Tiling, phase: Phase, sides: Sides, inner: Inner) -> Schedule:
    located = Schedule("sample", _in_box(tiling, sides), [phase], inner=inner)
    return _prefetching(located, [*_operands(phase), phase.statement.target], 1024)


def _in_box(tiling: Tiling, sides: Sides) -> list[Loop]:
    """The loops, with those of a task's box last."""
    inside = [(tiling.loops[var], -(-side // tiling.sides.get(var, 1))) for var, side in sides.items() if var]
    outside = [loop for var, loop in tiling.loops.items() if var not in sides]
    return outside + [loop._replace(block=tiles) for loop, tiles in inside]


def _scatter(statement: Statement, sample: Sample, found: SampleVars, width: int) -> Schedule:
    """A task owns whole planes. No tile may overlap another, so the last of a row adds zeros past the row's end."""
    (x, *others), channel, _ = found
    lane = Var(width // sample.format.size if x else 1)
    if x:
        tile = Var(-(-x.extent // lane.extent))
        (samples,), position = sample.scattered, Index(0, {tile: lane.extent, lane: 1})
        inside = Where((Guard(term(x), x.extent),), samples, Literal(0, sample.format), sample.format)
        statement, x = statement._replace(value=sample._replace(scattered=(inside,))).rewrite(x, position, [tile]), tile
    tiling, planes = Tiling(statement), math.prod([var.extent for var in statement.vars if var not in (x, *others)])
    unrolled = (tiling.unroll(channel, UNROLL),) if channel and channel.extent <= UNROLL and planes >= 64 else ()
    loops = [loop._replace(block=loop.count) if var in (x, *others) else loop for var, loop in tiling.loops.items()]
    return Schedule("sample", loops, [tiling.phase(lane, *unrolled)])
