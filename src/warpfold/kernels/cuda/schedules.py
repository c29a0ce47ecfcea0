"""The GPU's schedules, chosen by how a statement walks through memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

from warpfold.kernels.cuda.shared_tiles import shared_tiles
from warpfold.kernels.schedule import Phase, Schedule, Tiling
from warpfold.kernels.structure import (
    MAX_STEP,
    aligned_lanes,
    by_stride,
    contiguous_group,
    floor_power,
    main_read,
    sample_vars,
    slope,
    widened,
)
from warpfold.program.index import Index, Var
from warpfold.program.lowering import MAX_ALIGNMENT, Buffer
from warpfold.program.statement import Statement
from warpfold.program.values import Read, Sample

K = dict(
    wide_unroll=1,
    gather_lanes=4,
    gather_items=16,
    sum_lanes=4,
    sum_unroll=1,
    taps=1,
    regs=1,
    reg_a=8,
    reg_b=32,
    reg_max=8,
    sx=16,
    sy=16,
    sl=2,
    sc=4,
    salong=1,
    flat=1,
)


def schedule(statement: Statement, buffers: Sequence[Buffer]) -> Schedule:
    if sample := statement.sample:
        return _sample(statement, sample, buffers)
    statement = widened(statement)
    if not statement.vars:
        return Schedule("rows", [], [Phase(statement, Var(1))])
    read, is_sum = main_read(statement), statement.sums
    if not is_sum and _is_scattered(statement, read):
        return _register_tiles(statement, read, buffers) or shared_tiles(statement, read, buffers)
    return _stream(statement, read, buffers, is_sum)


def _is_scattered(statement: Statement, read: Read) -> bool:
    """Whether a warp that writes consecutive cells would read much shorter runs than another order could."""
    strides, size = by_stride(read, statement.vars), read.format.size
    box, room = {}, 128
    for var in reversed(statement.vars):
        if slope(read.address, var) != 0:
            box[var] = min(var.extent, room)
            room = max(room // box[var], 1)

    def items_in_run(cells: dict[Var, int]) -> int:
        items, span = 1, size
        for var, stride in strides:
            if stride > max(span, 4 * size):
                break
            items, span = items * cells.get(var, 1), span + stride * (cells.get(var, 1) - 1)
        return items

    return items_in_run(box) < min(8, 64 // size) and items_in_run({var: var.extent for var, _ in strides}) >= 16


def _stream(statement: Statement, read: Read, buffers: Sequence[Buffer], is_sum: bool) -> Schedule:
    """Threads follow the target. Each stores a few vectors, along a variable that lets them share index work."""
    inner, target, size = statement.vars[-1], statement.target, read.format.size
    most = MAX_ALIGNMENT // max(size, target.format.size)
    lanes = min(aligned_lanes(target, inner, buffers), most)
    stride = read.address.terms.get(inner, 0)
    channel = next(
        (var for var in statement.vars if read.address.terms.get(var) == size and var.extent * size == stride), None
    )
    if channel and channel.extent <= MAX_STEP and not is_sum:
        tiling = Tiling(statement)  # one aligned window of the source holds every channel
        return _flat("rows", tiling, tiling.tile(inner, lanes), tiling.unroll(channel, MAX_STEP))
    is_wide = lanes * size >= 8 and aligned_lanes(read, inner, buffers) >= lanes
    if is_wide:
        copies = K["wide_unroll"] * most // lanes
    else:
        most = min(most, K["sum_lanes"] if is_sum else K["gather_lanes"])
        if lanes < most and not is_sum and K["flat"]:
            statement, inner = statement.group(_aligned_group(statement, most))
            read = main_read(statement)
        lanes = min(aligned_lanes(statement.target, inner, buffers), most)
        copies = K["sum_unroll"] if is_sum else min(K["gather_items"] // lanes, 8)
    name = (
        "rows"
        if is_wide or slope(read.address, inner) is not None or len(by_stride(read, statement.vars))
        else "general"
    )
    apart = [var for var in statement.vars[:-1] if abs(statement.target.address.terms.get(var, 0)) >= 128]
    taps = [var for var, step in by_stride(read, apart) if step <= 4 * size and var.extent <= MAX_STEP]
    linear = [
        var
        for var in apart
        if var.extent >= copies and all(var is atom or var not in atom.vars for atom in read.address.terms)
    ]
    if taps and K["taps"] and not is_sum:
        tiling = Tiling(statement)
        return _flat(name, tiling, tiling.tile(inner, lanes), tiling.unroll(taps[0], MAX_STEP))
    var = linear[-1] if linear else max(statement.vars, key=lambda var: var.extent)
    gap = var.extent // copies // (lanes if var is inner else 1) * (lanes if var is inner else 1)
    if copies == 1 or not gap or (var is inner and gap < 32 * lanes):
        tiling = Tiling(statement)
        return _flat(name, tiling, tiling.tile(inner, lanes))
    if var is not inner and var in apart:
        tiling = Tiling(statement)
        return _flat(name, tiling, tiling.tile(inner, lanes), tiling.tile(var, copies))
    rest, copy = Var(var.extent - gap * (copies - 1)), Var(copies)
    tiling = Tiling(statement.rewrite(var, Index(0, {rest: 1, copy: gap}), [rest]))
    return _flat(name, tiling, tiling.tile(rest if var is inner else inner, lanes), copy)


def _aligned_group(statement: Statement, lanes: int) -> list[Var]:
    """The fewest of the target's last variables that hold a whole number of vectors, leaving one to unroll."""
    *outer, inner = statement.vars
    group = contiguous_group(statement.target, inner, outer[1:], 1 << 62)
    for first in reversed(range(len(group))):
        if math.prod([var.extent for var in group[first:]]) % lanes == 0:
            return group[first:]
    return [inner]


def _flat(name: str, tiling: Tiling, lane: Var, *unrolled: Var) -> Schedule:
    return Schedule(name, list(tiling.loops.values()), [Phase(tiling.tiled(), lane, unrolled)])


def _register_tiles(statement: Statement, read: Read, buffers: Sequence[Buffer]) -> Schedule | None:
    """Each thread transposes a square in registers, if both its loads and its stores can be wide."""
    along, across = by_stride(read, statement.vars)[0][0], statement.vars[-1]
    lanes = min(aligned_lanes(read, along, buffers), K["reg_max"])
    rows = min(aligned_lanes(statement.target, across, buffers), K["reg_max"])
    if along is across or min(lanes * read.format.size, rows * statement.target.format.size) < 8 or not K["regs"]:
        return None
    if min(along.extent // lanes, across.extent // rows) < 4:
        return None
    tiling = Tiling(statement)
    lane, row = tiling.tile(along, lanes), tiling.tile(across, rows)
    first, second = tiling.loops.pop(along), tiling.loops.pop(across)
    loops = [
        *tiling.loops.values(),
        first._replace(block=K["reg_a"]),
        second._replace(
            block=min(K["reg_b"], second.count & -second.count if second.count < 64 and second.count % 4 == 0 else 8)
        ),
    ]
    return Schedule("tiles", loops, [Phase(tiling.tiled(), lane, (row,))])


def _sample(statement: Statement, sample: Sample, buffers: Sequence[Buffer]) -> Schedule:
    """A block covers a square of the image, so that its taps are near each other at any angle."""
    tiling = Tiling(statement)
    (x, y, *_), channel, is_deep = sample_vars(statement, sample)
    sides = {y: K["sy"], x: K["sx"]}
    unrolled: tuple[Var, ...] = ()
    if sample.scattered:  # no tile may overlap another, since each adds to what is there
        lane, is_deep = Var(1), False
        unrolled = (
            (tiling.unroll(channel, next(n for n in (4, 3, 2, 1) if channel.extent % n == 0)),) if channel else ()
        )
    elif channel and is_deep:
        lanes = min(aligned_lanes(statement.target, channel, buffers), 4)
        lane = tiling.tile(channel, lanes)
        sides = {y: 8, x: 8, channel: 0}
    else:
        along = y if K["salong"] else x
        lane = tiling.tile(
            along, floor_power(min(along.extent if along else 1, K["sl"] if sample.interpolation != "cubic" else 1))
        )
        unrolled = (tiling.unroll(channel, K["sc"]),) if channel else ()
    outer = [loop for var, loop in tiling.loops.items() if var not in sides]
    inner = [
        tiling.loops[var]._replace(block=min(side, floor_power(2 * tiling.loops[var].count - 1)))
        for var, side in sides.items()
        if var
    ]
    if is_deep:
        inner = [loop._replace(block=0) for loop in inner]
    return Schedule("sample", outer + inner, [Phase(tiling.tiled(), lane, unrolled)])
