"""Boxes of cells, and the grids that divide an array into them."""

import itertools
from bisect import bisect_right
from collections.abc import Iterable, Sequence

from warpfold.program.steps import Shape

Box = tuple[range, ...]  # consecutive cells on each axis
Edges = tuple[int, ...]  # of the chunks on one axis, rising from 0 to its size
Grid = tuple[Edges, ...]


def whole(shape: Shape) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def shifted(cells: range, distance: int) -> range:
    return range(cells.start + distance, cells.stop + distance)


def common(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def slices(box: Box) -> tuple[slice, ...]:
    return tuple([slice(cells.start, cells.stop) for cells in box])


def edges_at(cuts: Iterable[int], size: int) -> Edges:
    """Cuts that repeat, or miss the axis, are left out."""
    return 0, *sorted({cut for cut in cuts if 0 < cut < size}), size


def uncut(shape: Shape) -> Grid:
    return tuple([(0, size) for size in shape])


def is_cut(grid: Grid) -> bool:
    return any(len(edges) > 2 for edges in grid)


def chunks_of(edges: Edges) -> list[range]:
    return list(itertools.starmap(range, itertools.pairwise(edges)))


def longest(edges: Edges) -> int:
    return max(map(len, chunks_of(edges)))


def subdivided(edges: Edges, most: int) -> Edges:
    """With no chunk longer than `most`."""
    return edges_at([cut for chunk in chunks_of(edges) for cut in chunk[::most]], edges[-1])


def overlaps(cells: range, edges: Sequence[int]) -> list[tuple[int, range]]:
    """The number of each chunk that holds some of `cells`, and the cells that it holds."""
    numbers = range(bisect_right(edges, cells[0]) - 1, bisect_right(edges, cells[-1]))
    return [(k, held) for k in numbers if (held := common(cells, range(edges[k], edges[k + 1])))]
