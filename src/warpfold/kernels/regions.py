"""Cuts a row of a warp's tiles into regions: inside the source, clear of it, and on its rim."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from warpfold.jit.value import F64, I32, I64, Value, maximum, minimum, where
from warpfold.kernels.coordinates import span_of, transformed
from warpfold.kernels.sampling import Sampler
from warpfold.kernels.template import Row
from warpfold.program.values import REACH

# The interior tests nothing, so these are far more than a coordinate can be off by: in cells, for its fixed point,
# and in the matrix's entries, for their products with positions of up to REACH.
_ROUNDING, _RELATIVE_ROUNDING = 2.0**-10, 2.0**-16
Span = tuple[Value, Value]  # a start and a stop, of the x at which tiles begin


class Regions(NamedTuple):
    """Each tile begins in exactly one of them."""

    clear: Sequence[Span]  # all fill: outside a constant border, or anywhere if the matrix is invalid
    rim: Sequence[Span]
    interior: Sequence[Span]  # every tap is inside the source, and so is every wide load


def regions_of(
    sampler: Sampler, row: Row, others: Sequence[Value], has_interior: Value, axes: int | None = None
) -> Regions:
    """Of the row that lies at `others` on the axes after x. With `axes`, only so many of the source's count."""
    code, number, half_tile = sampler.code, sampler.indexer.number, (row.pixels - 1) / 2
    inside, seen = [], []
    for axis, ((slope, *rest, shift), size) in enumerate(zip(sampler.matrix[:axes], sampler.sizes)):
        half = size.to(F64) * 0.5
        before, after = [number(0 if axis else cells).to(F64) * 0.5 for cells in row.margins]
        # From the source's centre to the first tile's, and from there to its farthest tap.
        offset = transformed([*rest, slope * half_tile + shift + 0.5 - half], others)
        rounding = _ROUNDING + sum(map(abs, rest), abs(slope)) * _RELATIVE_ROUNDING
        reach = abs(slope) * half_tile + (sampler.taps - 1) / 2 + rounding
        room = half - reach - after - before
        inside.append((slope, offset + after - before, room))
        seen.append((slope, offset, half + reach))
        has_interior &= room > 0  # which also rules out an overflow

    def span(conditions: Sequence[tuple[Value, Value, Value]], exists: Value) -> Span:
        start, stop = span_of(conditions, code.constant(I32, REACH))
        return start.to(I64), where(exists, stop, 0).to(I64)

    first, last = span(inside, has_interior)
    start, stop = span(seen if sampler.node.border == "constant" else [], sampler.is_valid)
    return Regions(
        clear=[(number(0), start), (stop, number(2 * REACH))],
        rim=[(start, minimum(first, stop)), (maximum(last, start), stop)],
        interior=[(first, last)],
    )


def cells_left(region: Sequence[Span], x: Value) -> Value:
    """From `x` to the end of the region's span that holds it; 0 if none does."""
    return reduce(maximum, [where(x < start, 0, stop - x) for start, stop in region], x & 0)
