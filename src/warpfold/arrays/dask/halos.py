"""Which cells of an axis stand behind a range of positions that may lie outside it, under each border."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpfold.arrays.dask.boxes import Edges, chunks_of, common, overlaps, shifted
from warpfold.program import borders


class Excerpt(NamedTuple):
    """A shorter axis that reads as the whole one does, under the same border, at the positions that were asked for."""

    runs: tuple[range, ...]  # of cells, to be joined in this order
    origin: int  # the position of its first cell
    is_mirrored: bool = False


def excerpt(positions: range, size: int, border: str) -> Excerpt:
    first, last = positions[0], positions[-1]
    if border == "constant" or (first >= 0 and last < size):
        cells = common(positions, range(size))
        return Excerpt((cells,), cells.start)
    if border == "edge":
        cells = range(min(max(first, 0), size - 1), min(max(last, 0), size - 1) + 1)
        return Excerpt((cells,), cells.start)
    period = borders.period(size, border)
    if len(positions) < period and border == "wrap":
        cells = shifted(positions, first % size - first)
        return Excerpt(tuple(filter(None, (common(cells, range(size)), range(cells.stop - size)))), first)
    if len(positions) < period and len(cells := _hull(_cells_at(positions, size, border))) < size:
        upright = last // period * period  # where the last copy of the axis that is not a mirror image starts
        return Excerpt((cells,), upright + cells.start) if first < upright + size else Excerpt((cells,), first, True)
    return Excerpt((range(size),), 0)


def stretches(positions: range, edges: Edges, border: str) -> list[tuple[range, range]]:
    """The positions divided by the chunk that they read, each stretch with the cells that it reads."""
    size = edges[-1]
    if border in ("constant", "edge") or size == 1:
        (cells,) = excerpt(positions, size, border).runs
        parts = [part for _, part in overlaps(cells, edges)]
        cuts = [positions.start, *[part.start for part in parts[1:]], positions.stop]
        return list(zip(parts if border == "constant" else chunks_of(tuple(cuts)), parts))
    if len(positions) > 2 * borders.period(size, border):  # every chunk is read, all over the place
        return [(positions, chunk) for chunk in chunks_of(edges)]
    read = _cells_at(positions, size, border)
    changes = np.flatnonzero(np.diff(np.searchsorted(edges, read, "right"))) + 1
    return [(positions[a:b], _hull(read[a:b])) for a, b in itertools.pairwise([0, *changes.tolist(), len(positions)])]


def summands(cells: range, size: int, before: int, after: int, border: str) -> tuple[Excerpt, tuple[int, int]]:
    """For the adjoint of padding: an excerpt of the padded axis, and its padding, that give `cells` the same sums.

    The excerpt's origin is the cell that its first unpadded cell would be, were nothing left out before `cells`.
    """
    depth = max(before, after) + 1 if before or after else 0  # how far from each end the halos land
    is_first, is_last = cells.start < depth, cells.stop > size - depth
    if not (is_first or is_last):
        return Excerpt((shifted(cells, before),), cells.start), (0, 0)
    stop = max(cells.stop, depth) if is_first else depth
    start = min(cells.start, size - depth) if is_last else size - depth
    head, tail = range(before + stop), range(before + start, before + size + after)
    if stop >= start:
        return Excerpt((range(tail.stop),), 0), (before, after)
    if border == "wrap":
        return Excerpt((head, tail), 0 if is_first else start - stop), (before, after)
    return (Excerpt((head,), 0), (before, 0)) if is_first else (Excerpt((tail,), start), (0, after))


def _cells_at(positions: range, size: int, border: str) -> NDArray[np.int64]:
    period = borders.period(size, border)
    return np.asarray(borders.remap(np.arange(positions.start, positions.stop), size, border, period, np))


def _hull(cells: NDArray[np.int64]) -> range:
    return range(int(cells.min()), int(cells.max()) + 1)
