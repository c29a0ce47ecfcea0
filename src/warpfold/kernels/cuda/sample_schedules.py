"""The GPU's schedules for a warp and its adjoint."""

from __future__ import annotations

from warpfold.kernels.schedule import Loop, Phase, Schedule, Tiling
from warpfold.kernels.structure import ceil_power, floor_power, sample_vars
from warpfold.program.index import Var, term
from warpfold.program.lowering import MAX_ALIGNMENT
from warpfold.program.statement import Statement
from warpfold.program.values import Sample


def schedule(statement: Statement, sample: Sample) -> Schedule:
    """A block covers a square of the image, so that its taps are near each other at any angle."""
    tiling = Tiling(statement)
    (x, y, *_), channel, is_interleaved = sample_vars(statement, sample)
    if channel and is_interleaved and channel.extent > 4 and not sample.scattered:
        lane = tiling.tile(channel, min(4, MAX_ALIGNMENT // statement.target.format.size))
        loops = sorted(tiling.loops, key=lambda var: var is channel)
        return Schedule("sample", [tiling.loops[var] for var in loops], [Phase(tiling.tiled(), lane)])
    channels = min(channel.extent, 4) if channel else 1
    rows = _rows_of_samples(sample, channels)
    if sample.scattered:  # no tile may overlap another, since each adds to what is there
        rows, channels = 1, next(n for n in range(channels, 0, -1) if not channel or channel.extent % n == 0)
    lane, within = Var(floor_power(min(y.extent // 2 if y else 1, rows))), Var(2)
    is_wide = sample.scattered or sample.interpolation == "nearest"
    sides = {y: 4, x: 32 if is_wide else 16}
    if y and lane.extent > 1:  # a warp's threads take neighbouring rows in each load
        tiling.tile(y, lane.extent * within.extent, term(lane, within.extent) + term(within))
        tiling.loops[within] = Loop(within)
        sides = {y: sides[y], within: within.extent, x: sides[x]}
    unrolled = (tiling.unroll(channel, channels),) if channel else ()
    outer = [loop for var, loop in tiling.loops.items() if var not in sides]
    inner = [
        tiling.loops[var]._replace(block=min(side, ceil_power(tiling.loops[var].count)))
        for var, side in sides.items()
        if var
    ]
    return Schedule("sample", outer + inner, [Phase(tiling.tiled(), lane, unrolled)])


def _rows_of_samples(sample: Sample, channels: int) -> int:
    """For each thread, whose pixels share its matrix. With a single row, no load would serve several channels."""
    size = sample.source.format.size
    if sample.interpolation == "cubic":
        return 1 if sample.is_adjoint else 2
    if sample.interpolation == "nearest" and channels == 1 and size <= 2 and not sample.is_adjoint:
        return 8
    return 4 if channels == 1 or size == 1 else 2
