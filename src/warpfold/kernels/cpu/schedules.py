"""The CPU's schedules, chosen by how a statement walks through memory."""

from __future__ import annotations

from warpfold.jit.targets import Target
from warpfold.kernels.cpu import sample_schedules
from warpfold.kernels.cpu.blocking import blocked
from warpfold.kernels.cpu.copies import in_copies
from warpfold.kernels.cpu.lines import is_large
from warpfold.kernels.cpu.patterns import knots
from warpfold.kernels.cpu.rows import has_seams, rows
from warpfold.kernels.cpu.shuffle import shuffled
from warpfold.kernels.cpu.sweeps import FEW_TERMS, sweep_of
from warpfold.kernels.cpu.tiles import phases, pixel_tiles, transposition
from warpfold.kernels.schedule import Loop, Phase, Schedule, Tiling
from warpfold.kernels.shearing import overlap_of, sheared
from warpfold.kernels.structure import (
    MAX_STEP,
    by_stride,
    floor_power,
    main_read,
    phase_period,
    slope,
    terms_of,
    widened,
    widest_item,
)
from warpfold.program.index import Var
from warpfold.program.statement import Statement, absorbed
from warpfold.program.values import Read


def schedule(statement: Statement, target: Target, is_upright: bool = False) -> Schedule:
    """Where lanes would be left empty or meet seams, a shuffle is tried, and taken if it needs few enough windows."""
    width = target.vector_bytes
    if sample := statement.sample:
        return sample_schedules.schedule(statement, sample, target, is_upright)
    given, statement = statement, absorbed(widened(statement), width, 16 if target.permutes_bytes else 2)
    if not statement.vars:
        return Schedule("rows", [], [Phase(statement, Var(1))])
    if tiles := pixel_tiles(statement, width):
        return tiles
    read, inner, lanes = main_read(statement), statement.vars[-1], width // widest_item(statement)
    if patches := _patches(statement, read, lanes, target):
        return patches
    if _has_short_phases(statement, read, target) and (table := _shuffle(statement, target, 1)):
        return table
    if period := phase_period(read, inner):
        is_sparse = 2 * inner.extent <= lanes * period
        return (is_sparse and _shuffle(statement, target, 1)) or phases(statement, period, lanes)
    size = read.format.size
    nearest, distance = next(iter(by_stride(read, statement.vars)), (inner, 0))
    if _has_rows(statement, read, nearest, distance, target):
        if _has_many_seams(statement, read, lanes, target):
            return _shuffle(statement, target, 1) or rows(statement, read, lanes)
        uneven = 1.5 if target.permutes_bytes and inner.extent != 3 else 3
        accesses = 1 if inner.extent == floor_power(inner.extent) else uneven  # for each row
        table = _shuffle(statement, target, 0.7 * accesses / inner.extent) if 2 * inner.extent <= lanes else None
        return table or rows(statement, read, lanes)
    if nearest is not inner and distance <= 4 * size:
        tiles = transposition(statement, read, width)
        filled, across = [var.extent for var in (tiles.phases[0].lane, tiles.phases[0].unrolled[-1])]
        is_sparse = 4 * filled <= lanes and 4 * filled * across < lanes**2
        return (is_sparse and _shuffle(statement, target, 1.5 / filled)) or tiles
    table, parts = _shuffle(statement, target, 1), statement.target.format.size // given.target.format.size
    if not table and parts > 1:  # pixels with gaps between them may still lie whole items apart
        table = _shuffle(given, target, 1 / parts)
    return table or _general(statement)


def _has_rows(statement: Statement, read: Read, nearest: Var, distance: int, target: Target) -> bool:
    """Whether lanes along the target's rows beat lanes along the source's `nearest` variable, `distance` apart."""
    inner, size = statement.vars[-1], read.format.size
    stride = slope(read.address, inner)
    if stride is None or stride % size or (step := abs(stride) // size) > MAX_STEP:
        return False
    if step * size <= distance:
        return True
    if inner.extent < min(8, nearest.extent):
        # Such short rows are slow, but a tile that groups them across a border would look up each row's guards.
        is_grouped = nearest is not statement.vars[-2]
        return is_grouped and is_large(statement) and any(nearest in knot for knot in knots(statement))
    # Before AVX-512, picking every fourth item takes many shuffles. Only odd pixels would waste more in tiles.
    is_sparse = step >= 4 and distance == size <= 4 and (nearest.extent > step or step in (4, 8))
    return not (is_sparse and nearest.extent * size >= 16 and target.vector_bytes < 64 and is_large(statement))


def _has_many_seams(statement: Statement, read: Read, lanes: int, target: Target) -> bool:
    """Whether a row's vectors would often be loaded a lane at a time. Masks make a constant border no seam."""
    inner = statement.vars[-1]
    # A seam's vector takes a load a lane, which this many vectors between seams make up for.
    enough = 2 * lanes if (lanes <= 8 or is_large(statement)) and not target.permutes_bytes else 128
    if inner.extent // lanes >= enough:
        return False
    if has_seams(statement):
        return True
    size = read.format.size
    if statement.sums:
        are_shared = inner.extent >= lanes or terms_of(statement) > 25  # by many cells, or by many rows of taps
        has_cheap_masks = target.has_bit_masks or not is_large(statement) or (size >= 4 and are_shared)
    elif target.masks_loads(size):  # the masks of small items take several vectors to work out
        has_cheap_masks = size >= 4 or inner.extent > 4 * lanes
    else:
        has_cheap_masks = is_large(statement) and (size > 8 or inner.extent > lanes)
    return not has_cheap_masks and any(inner in knot for knot in knots(statement))


def _has_short_phases(statement: Statement, read: Read, target: Target) -> bool:
    """Whether it is a fold of short rows and a short stride, whose masks would take longer than its terms."""
    if not statement.sums or target.masks_loads(read.format.size) or not is_large(statement):
        return False
    *outer, inner = statement.vars
    if period := phase_period(read, inner):
        return period <= 3 and inner.extent <= 32
    is_phase = inner.extent <= 3 and outer and slope(read.address, outer[-1]) == read.format.size
    return bool(is_phase) and inner.extent * outer[-1].extent <= 32


def _general(statement: Statement) -> Schedule:
    tiling, inner = Tiling(statement), statement.vars[-1]
    return blocked("general", tiling, tiling.phase(tiling.tile(inner, floor_power(min(inner.extent, 8)))))


def _patches(statement: Statement, read: Read, lanes: int, target: Target) -> Schedule | None:
    """A sheared sum, for patches that overlap deeply, or else for strided ones of one channel, a few rows at once."""
    overlap = overlap_of(statement, read)
    if not (overlap and (overlap.is_deep or (len(overlap.row) == 1 and overlap.period > 1))):
        return None
    repays_masks = target.has_bit_masks or (target.masks_loads(read.format.size) and overlap.tap.extent > 4)
    if not repays_masks and (table := _shuffle(statement, target, 1)):
        return table
    if not (found := sheared(statement, overlap, lanes) or sheared(statement, overlap, lanes // 2)):
        return None
    tiling, phase = found
    return blocked("rows", tiling, phase if overlap.is_deep else in_copies(tiling, phase))


def _shuffle(statement: Statement, target: Target, most: float) -> Schedule | None:
    """Replay a table for each outer point; for a few at once if its loads or a short loop would be most of the work."""
    if not (table := shuffled(statement, target, most)):
        return None
    tiling, phase = table.tiling, Phase(table.statement, table.lane)
    needs_one_sweep = terms_of(statement) > FEW_TERMS and sweep_of(statement)  # each copy would have its own
    if not needs_one_sweep and (table.windows > 2 or table.vector.extent <= 2 or not target.permutes_bytes):
        phase = in_copies(tiling, phase, tied=table.tied)
    tiling.loops[table.vector] = Loop(table.vector)
    return blocked("shuffle", tiling, phase)._replace(table=table.table)
