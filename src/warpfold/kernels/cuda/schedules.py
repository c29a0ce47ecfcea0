"""The GPU's schedules, chosen by how a statement walks through memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

from warpfold.kernels.cuda import sample_schedules
from warpfold.kernels.cuda.hardware import SECTOR, THREADS, WARP
from warpfold.kernels.cuda.overlaps import overlapped
from warpfold.kernels.cuda.shared_tiles import shared_tiles
from warpfold.kernels.schedule import Loop, Phase, Schedule, Tiling
from warpfold.kernels.shearing import overlap_of
from warpfold.kernels.structure import (
    MAX_STEP,
    aligned_lanes,
    by_stride,
    contiguous_group,
    floor_power,
    guards,
    main_read,
    phase_period,
    slope,
    terms_of,
    widened,
)
from warpfold.program.index import Index, Var, term
from warpfold.program.lowering import MAX_ALIGNMENT, Buffer
from warpfold.program.statement import Statement, absorbed
from warpfold.program.values import Read

# Up to this many, a thread for each cell ends about as soon as the launch does, and one kernel serves every size.
FEW_CELLS = 1 << 18
THREAD_BYTES = 32  # in flight for each thread, enough to hide the latency of memory


def schedule(statement: Statement, buffers: Sequence[Buffer]) -> Schedule:
    if sample := statement.sample:
        return sample_schedules.schedule(statement, sample)
    if math.prod([var.extent for var in statement.vars]) <= FEW_CELLS:
        return _flat(Tiling(statement), Var(1))
    statement = absorbed(widened(statement), MAX_ALIGNMENT)
    if not statement.vars:  # one pixel
        return _flat(Tiling(statement), Var(1))
    read = main_read(statement)
    if patches := overlapped(statement, read):
        return patches
    if (period := phase_period(read, statement.vars[-1]) or 0) >= WARP and statement.vars[-1].extent >= 8 * period:
        return _phases(statement, period, buffers)
    is_dense = _run(statement, read, 16 * THREADS) * read.format.size >= 64  # or a block wastes what it fetches
    if is_dense and not statement.sums and (woven := _woven(statement, read, buffers)):
        return woven
    if _is_scattered(statement, read, is_dense):
        return shared_tiles(statement, read, buffers)
    return _rows(statement, read, buffers)


def _phases(statement: Statement, period: int, buffers: Sequence[Buffer]) -> Schedule:
    """x = start + period · frame + phase: adding up frames that lie far apart transposes frames and phases."""
    inner = statement.vars[-1]
    frames = floor_power(min(inner.extent // period, WARP))
    overlaps_much = -inner.extent % (frames * period) > inner.extent // 3
    frame, phase = Var(frames // 2 if overlaps_much else frames), Var(period)
    start = Var(inner.extent - frame.extent * period + 1)
    statement = statement.rewrite(inner, Index(0, {start: 1, frame: period, phase: 1}), [frame, phase])
    tiles = shared_tiles(statement, main_read(statement), buffers)
    return tiles._replace(loops=[*tiles.loops, Loop(start, frame.extent * period)])


def _most_lanes(statement: Statement, read: Read) -> int:
    return MAX_ALIGNMENT // max(read.format.size, statement.target.format.size)


def _woven(statement: Statement, read: Read, buffers: Sequence[Buffer]) -> Schedule | None:
    """A few channels that only one side interleaves: a thread takes all of them, and shuffles in registers."""
    *outer, inner = statement.vars
    target, size, terms = statement.target, read.format.size, read.address.terms
    tiling, most = Tiling(statement), _most_lanes(statement, read)
    lanes = min(aligned_lanes(target, inner, buffers), most)
    for channel in outer if lanes * target.format.size >= 4 else ():
        if terms.get(channel) == size and channel.extent <= MAX_STEP and terms.get(inner) == channel.extent * size:
            return _flat(tiling, tiling.tile(inner, lanes), tiling.unroll(channel, MAX_STEP))
    is_odd = inner.extent % 2 and inner.extent * target.format.size > 6  # so many single words would be stored apart
    if outer and inner.extent <= MAX_STEP and target.format.size <= 2 and not is_odd:
        in_flight = floor_power(THREAD_BYTES // (inner.extent * target.format.size))
        lanes = min(aligned_lanes(read, outer[-1], buffers), most, in_flight)
        if lanes * size >= 4:
            return _flat(tiling, tiling.tile(outer[-1], lanes), tiling.unroll(inner, MAX_STEP))
    return None


def _is_scattered(statement: Statement, read: Read, is_dense: bool) -> bool:
    """Whether a warp or a block that writes consecutive cells would read much shorter runs than it could."""
    stride = slope(read.address, statement.vars[-1])
    if stride is None:
        return False
    if _is_reread(statement, read) and 0 < abs(stride) <= SECTOR // 2:
        return (read.format.size, abs(stride)) == (4, 16)  # a load of every fourth word takes four trips to the cache
    by_warp = _run(statement, read, 4 * WARP)
    is_short = by_warp < min(8, 64 // read.format.size) or not is_dense
    return is_short and _run(statement, read, math.inf) >= max(min(16, 64 // read.format.size), 2 * by_warp)


def _is_reread(statement: Statement, read: Read) -> bool:
    """Whether most loads come from the cache."""
    return 2 * read.span < statement.target.address.hi


def _run(statement: Statement, read: Read, cells: float) -> int:
    """The neighbouring items of the source that this many consecutive cells of the target read."""
    size, box = read.format.size, {}
    for var in reversed(statement.vars):
        box[var] = int(min(var.extent, cells)) if slope(read.address, var) != 0 else 1
        cells = max(cells / box[var], 1)
    items, span = 1, size
    for var, stride in by_stride(read, statement.vars):
        if stride <= max(span + min(span * 2, SECTOR), 4 * size):  # as in a crop, short gaps are fetched anyway
            items, span = items * box[var], span + stride * (box[var] - 1)
    return items


def _rows(statement: Statement, read: Read, buffers: Sequence[Buffer]) -> Schedule:
    """Threads follow the target. Each stores a few vectors, along a variable that lets them share index work."""
    inner, size, most = statement.vars[-1], read.format.size, _most_lanes(statement, read)
    lanes = min(aligned_lanes(statement.target, inner, buffers), most)
    is_reread = _is_reread(statement, read)
    if lanes * size >= 8 and aligned_lanes(read, inner, buffers) >= lanes:
        return _unrolled(statement, read, inner, lanes, most // lanes * (1 + is_reread))
    # Long rows of narrow items are loaded as words and shifted. Otherwise each lane has its own load, and more
    # lanes would spread a warp's loads over more lines.
    can_shift = size <= 2 and slope(read.address, inner) == size and not statement.sums
    row_bytes = inner.extent * size if can_shift else 0
    if lanes < most and row_bytes >= 400 and (rows := _aligned_rows(statement, most, buffers)):
        return rows
    most = most if row_bytes >= 1024 and lanes == most else min(most, 4)
    lanes = min(lanes, most)
    if statement.sums:
        cells = 8 if size <= 2 and terms_of(statement) <= 4 else 4
        return _unrolled(statement, read, inner, lanes, cells // lanes)
    copies = THREAD_BYTES // (most * size)
    if lanes < most:
        shares_guards = is_reread and bool(guards(statement))
        return _across_rows(statement, most, max(copies, 1) * (1 + shares_guards))
    for var, stride in by_stride(read, _far_apart(statement)):
        if stride <= 4 * size <= 8 and var.extent <= MAX_STEP:  # neighbouring narrow taps share most of their loads
            tiling = Tiling(statement)
            return _flat(tiling, tiling.tile(inner, lanes), tiling.unroll(var, MAX_STEP))
    return _unrolled(statement, read, inner, lanes, copies)


def _aligned_rows(statement: Statement, lanes: int, buffers: Sequence[Buffer]) -> Schedule | None:
    """Long rows that start anywhere. Each row's vectors are moved back into alignment, but for its first and last."""
    tiling, inner, target = Tiling(statement), statement.vars[-1], statement.target
    if target.address.terms.get(inner) != target.format.size or buffers[target.buffer].alignment < MAX_ALIGNMENT:
        return None
    lane = tiling.tile(inner, lanes)
    tiling.loops[inner] = tiling.loops[inner]._replace(along=target.buffer, aligned=lanes * target.format.size)
    return _flat(tiling, lane)


def _across_rows(statement: Statement, lanes: int, copies: int) -> Schedule:
    """Rows that hold no whole number of vectors are joined until they do, so that stores are wide and aligned."""
    *outer, inner = statement.vars
    group = contiguous_group(statement.target, inner, outer, math.inf)
    if len(group) == 1:
        return _unrolled(statement, main_read(statement), inner, floor_power(min(lanes, inner.extent)), copies // 2)
    for first in reversed(range(1, len(group))):
        if math.prod([var.extent for var in group[first:]]) % lanes == 0:
            statement, whole = statement.group(group[first:])
            return _unrolled(statement, main_read(statement), whole, lanes, copies)
    rows = lanes // math.gcd(math.prod([var.extent for var in group[1:]]), lanes)
    # The last rows overlap those before, which is wasted work and may be out of alignment.
    count, options = group[0].extent, [copies, 4] if copies > 4 else [copies]
    options = [n for n in options if count >= rows * n and -count % (rows * n) <= count // 2]
    if not options:  # narrow stores cost less than index work that no copies share
        return _unrolled(statement, main_read(statement), inner, 1, 8 if copies > 2 else 4)
    copies = options[0]
    start, copy, row = Var(group[0].extent - rows * copies + 1), Var(copies), Var(rows)
    statement = statement.rewrite(group[0], Index(0, {start: 1}) + term(copy, rows) + term(row), [start, row])
    statement, whole = statement.group([row, *group[1:]])
    tiling = Tiling(statement)
    tiling.loops[start] = tiling.loops[start]._replace(step=rows * copies)
    return _flat(tiling, tiling.tile(whole, lanes), copy)


def _unrolled(statement: Statement, read: Read, inner: Var, lanes: int, copies: int) -> Schedule:
    """Vectors along `inner`, in `copies` that lie at least a warp's store apart."""
    tiling = Tiling(statement)
    apart = [var for var in _far_apart(statement) if var.extent >= copies]
    if copies > 1 and apart:
        return _flat(tiling, tiling.tile(inner, lanes), tiling.tile(_cheapest(statement, read, apart), copies))
    var = max(statement.vars, key=lambda var: var.extent)
    gap = var.extent // (max(copies, 1) * WARP * lanes) * WARP * lanes
    if copies <= 1 or gap < 4 * WARP * lanes:
        return _flat(tiling, tiling.tile(inner, lanes))
    rest, copy = Var(var.extent - gap * (copies - 1)), Var(copies)
    tiling = Tiling(statement.rewrite(var, Index(0, {rest: 1, copy: gap}), [rest]))
    return _flat(tiling, tiling.tile(rest if var is inner else inner, lanes), copy)


def _cheapest(statement: Statement, read: Read, choices: Sequence[Var]) -> Var:
    """The variable along which copies share the most index work."""
    linear = [var for var in choices if all(var is atom or var not in atom.vars for atom in read.address.terms)]
    guarded = {var for guard in guards(statement) for var in guard.position.vars}
    # Copies that pass the same guards share those too. In a channels-last fold they gain more by sharing patches.
    free = [] if overlap_of(statement, read) else [var for var in linear if var not in guarded]
    return (free or linear or choices)[-1]


def _far_apart(statement: Statement) -> list[Var]:
    """The outer variables that step by at least a warp's store in the target."""
    return [var for var in statement.vars[:-1] if abs(statement.target.address.terms.get(var, 0)) >= 4 * WARP]


def _flat(tiling: Tiling, lane: Var, *unrolled: Var) -> Schedule:
    return Schedule("rows", list(tiling.loops.values()), [Phase(tiling.tiled(), lane, unrolled)])
