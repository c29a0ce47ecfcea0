"""When a CPU samples a warp from excerpts of its source, and how they are laid out.

An excerpt is a copy of the cells that one strip of the result reaches. Its rows do not compete for the caches, its
border is written out, and small taps lie together.
"""

from __future__ import annotations

import math

from warpfold.kernels.cpu.lines import competing_period
from warpfold.kernels.schedule import SHARED, Excerpt, Phase
from warpfold.kernels.structure import LINE, MAX_STEP, UNROLL, SampleVars, ceil_power, floor_power, odd_lines
from warpfold.program import values
from warpfold.program.dtypes import Format
from warpfold.program.index import ZERO, Index, Var, term
from warpfold.program.statement import Statement
from warpfold.program.values import REACH, Apply, Literal, Read, Sample, Value, Where

FEWEST_PIXELS = 1 << 18  # that repay a longer compile, and make enough tasks of a strip's height
SHORTEST_SIDE = 16  # a thinner strip would use little of its excerpt
STRIP_ROWS = 64
DEEPEST = 32  # bytes of a tile's channels, beyond which an excerpt outgrows the level 2 cache
NEVER = 1 << 30  # steeper than any matrix whose strips fit
WORD = 16  # bytes that one load gathers


def repays_excerpts(statement: Statement, sample: Sample, found: SampleVars) -> bool:
    """Whether there are matrices for which they are clearly faster."""
    spatial, channel, is_interleaved = found
    if len(spatial) != 2 or statement.sums or any(sample.orders):
        return False
    pixels = math.prod([-(-var.extent // UNROLL) if var is channel else var.extent for var in statement.vars])
    if pixels < FEWEST_PIXELS or not all(var and var.extent >= SHORTEST_SIDE for var in spatial):
        return False
    gains = _enlarges(sample, found) or sample.border != "constant" or _steep(sample, found) < NEVER
    depth = sample.format.size * min(channel.extent if channel else 1, MAX_STEP if is_interleaved else UNROLL)
    return gains and depth <= DEEPEST and _column_bytes(sample) <= MAX_STEP * sample.source.format.size


def excerpt_of(
    sample: Sample, found: SampleVars, channel: Var | None, width: int, *, by_pixels: bool = False
) -> Excerpt:
    """For a tile that holds all of `channel`: in its lanes if it goes `by_pixels`, or else unrolled."""
    (x, y), (cell, casts) = sample.axes, _uncast(sample)
    size, count = ceil_power(cell.format.size), channel.extent if channel else 1
    strip = 128 if count * size <= 4 else 64, STRIP_ROWS
    side, lane = sum(strip), Var(floor_power(min(width // size, x.size)))
    is_woven = by_pixels or (count > 1 and count * size * x.tap.extent <= WORD)
    has_room = count == 1 or (count <= UNROLL and _enlarges(sample, found))  # in the caches, for twice the bytes
    has_pairs = has_room and not is_woven and y.tap.extent == 2 and 4 * size <= WORD
    below = Var(1 + has_pairs)  # each cell is followed by the one below it, so that one word holds all four taps
    pixel = size * (count if is_woven else below.extent)
    pitch = odd_lines((side + 2 * lane.extent) * pixel)  # a vector may overhang on either side
    plane = odd_lines(side * pitch + LINE)
    at = Index(lane.extent * pixel, {x.cell: pixel, y.cell: pitch})
    at += term(channel, size if is_woven else plane) if channel else ZERO

    one = Statement((), Read(SHARED, at + term(below, size), Format("opaque", size)), cell)
    one = one.replace({x.tap: ZERO, y.tap: term(below)}, ())
    start, unrolled = Var(x.size - lane.hi), tuple([var for var in (channel, below) if var and var.hi])
    many = one.replace({x.far: term(start) + term(lane) + REACH, x.cell: Index(0, {x.cell: 1, lane: 1})}, ())
    taps: Value = Read(SHARED, at + term(x.tap, pixel) + term(y.tap, size if below.hi else pitch), cell.format)
    for cast in reversed(casts):
        taps = cast._replace(operands=(taps,))
    return Excerpt(
        inside=Phase(_as_they_lie(many, lane, channel) if channel else many, lane, unrolled),
        outside=Phase(one, Var(1), unrolled),
        start=start,
        taps=taps,
        strip=strip,
        side=side,
        size=plane * (1 if is_woven else count),
        steep=_steep(sample, found),
    )


def _steep(sample: Sample, found: SampleVars) -> int:
    """The source's rows for each 100 steps, from which copying them costs less than their competition.

    It falls as the rows have fewer sets of the cache between them, and as a copied line serves more pixels.
    """
    channel, pitch = found.channel, sample.source.address.terms.get(sample.axes[1].cell, 1)
    if _joins_taps(sample, channel):
        return 0
    planes = min(channel.extent, UNROLL) if channel and _has_planes(sample, channel) else 1
    crowding = competing_period(pitch) * planes // _column_bytes(sample)
    return max(100 - crowding // 21, 30) if crowding >= 128 else NEVER  # fitted on Zen 3


def _has_planes(sample: Sample, channel: Var) -> bool:
    return abs(sample.source.address.terms.get(channel, 0)) > LINE


def _column_bytes(sample: Sample) -> int:
    return abs(sample.source.address.terms.get(sample.axes[0].cell, 1))


def _enlarges(sample: Sample, found: SampleVars) -> bool:
    """Whether the result is so much larger than the source that its matrices probably leave little to copy."""
    is_larger = all(var and var.extent >= 3 * axis.size for var, axis in zip(found.spatial, sample.axes))
    # float64 has no tables of coordinates to gain by, and a single tap no loads to save.
    return is_larger and sample.format.size <= 4 and sample.interpolation != "nearest"


def _joins_taps(sample: Sample, channel: Var | None) -> bool:
    """Whether the source is planes of bytes, whose taps an excerpt gathers in half the loads or fewer."""
    taps = sample.axes[0].tap.extent
    is_joined = taps > 1 and _has_planes(sample, channel) if channel else taps == 2
    return is_joined and _uncast(sample)[0].format.size == 1


def _uncast(sample: Sample) -> tuple[Value, list[Apply]]:
    """A cell under the border rule, and the casts that are left to its taps: all, unless the fill needs them first."""
    casts = [part for part in values.walk(sample.interior) if type(part) is Apply]
    cell, raw = sample.anywhere, sample.source.format
    read = next(part for part in values.walk(cell) if type(part) is Read)
    if type(cell) is not Where:
        return read, casts
    if cell.other == Literal(0, sample.format) and all(cast.operation == "cast" for cast in casts):
        return Where(cell.guards, read, Literal(0, raw), raw), casts
    return cell, []


def _as_they_lie(copy: Statement, lane: Var, channel: Var) -> Statement:
    """If every access interleaves the channels alike: the same bytes, in vectors that need no shuffle."""
    size = copy.target.format.size
    pixel, reads = channel.extent * size, [part for part in values.walk(copy.value) if type(part) is Read]
    for _, address, item in (copy.target, *reads):
        if (address.terms.get(lane), address.terms.get(channel), item.size) != (pixel, size, size):
            return copy
    change = Index(0, {lane: size - pixel, channel: lane.hi * size})
    return copy.rebuild(lambda index: index + change if channel in index.terms else index, ())
