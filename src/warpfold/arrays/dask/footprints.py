"""Where a box of a warp's result lies in its source. Matrices here act on coordinates in array order."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpfold.arrays.dask.boxes import Box, Grid, longest, subdivided
from warpfold.arrays.dask.halos import stretches
from warpfold.program.matrices import adjugate
from warpfold.program.steps import Shape
from warpfold.program.values import REACH, TAPS
from warpfold.program.warp import Warp

Floats = NDArray[np.float64]
MAX_CHUNKS = 6  # the most source that a chunk of the result should span; a turned cube spans up to 5 of its size
_SLACK = 2.0**-16  # more than the rounding of a kernel's coordinates


def to_source(warp: Warp, stack: NDArray[Any]) -> Floats:
    """The warp's matrices from destination to source, inverted with the arithmetic that the kernels use."""
    if warp.invert:
        scaled, determinant = adjugate(list(np.moveaxis(stack, (-2, -1), (0, 1))))
        with np.errstate(all="ignore"):
            stack = np.moveaxis(np.array(scaled) * (1 / determinant), (0, 1), (-2, -1))
    return _reordered(stack)


def warped_grid(matrices: Floats, source: Grid, size: Shape) -> Grid:
    """Chunks like those of the source, but smaller where they would span much more of it."""
    extents, chunk = [edges[-1] for edges in source], [longest(edges) for edges in source]
    sides = np.array([min(side, n) if side < extent else n for side, extent, n in zip(chunk, extents, size)])
    slopes = np.nan_to_num(np.abs(matrices[..., :-1])).clip(max=REACH).reshape(-1, len(size), len(size))
    while np.minimum(slopes @ (sides - 1) + 1, extents).prod(axis=-1).max() > MAX_CHUNKS * math.prod(chunk):
        axis = np.argmax(slopes.max(axis=(0, 1)) * (sides - 1))
        sides[axis] = -(-sides[axis] // 2)
    grid = [
        edges if (side, n) == (longest(edges), edges[-1]) else subdivided((0, n), side)
        for edges, side, n in zip(source, sides.tolist(), size)
    ]
    return tuple(grid)


class Footprint:
    """The parallelepiped in which a box of the result takes its samples, and the taps around it."""

    def __init__(self, matrix: Floats, box: Box, interpolation: str) -> None:
        # Inverting leaves dust on a row of round numbers, whose taps of weight 1e-16 would tie chunks together.
        rounded = np.round(matrix * 1024) / 1024
        is_exact = np.abs(matrix - rounded) @ [*[cells.stop for cells in box], 1] < 2.0**-36
        self.matrix = np.where(is_exact[:, None], rounded, matrix)
        is_whole = is_exact & (rounded % 1 == 0).all(axis=1)
        self.radius = np.where(is_whole, 0.5, TAPS[interpolation] / 2) + _SLACK * ~is_exact
        self.half = np.array([len(cells) - 1 for cells in box]) / 2
        self.centre = self.matrix @ [*[cells.start + half for cells, half in zip(box, self.half)], 1]
        reach = np.abs(self.matrix[:, :-1]) @ self.half + self.radius
        low, high = np.clip([self.centre - reach, self.centre + reach], -REACH, REACH).tolist()
        past = (lambda x: math.floor(x) + 1) if interpolation == "nearest" else math.ceil  # a tie goes up
        self.positions = tuple([range(a := math.floor(x) + 1, max(past(y), a + 1)) for x, y in zip(low, high)])

    def local_matrix(self, origin: Shape) -> Floats:
        """For the kernel, on an excerpt of the source that starts at `origin`."""
        return _reordered(np.column_stack([self.matrix[:, :-1], self.matrix[:, -1] - origin]))

    def touched(self, source: Grid, border: str) -> Iterator[Box]:
        """The parts of the source's chunks that hold `positions`, but for those that a face of the footprint parts."""
        linear = self.matrix[:, :-1]
        normals: Floats = np.array(adjugate(self.matrix.tolist())[0])[:, :-1]
        reach = np.abs(normals @ linear) @ self.half + np.abs(normals) @ (self.radius + _SLACK)
        is_far = any(max(-cells.start, cells.stop) >= REACH for cells in self.positions)
        for parts in itertools.product(*[stretches(*axis, border) for axis in zip(self.positions, source)]):
            first, last = np.array([[positions[end] for positions, _ in parts] for end in (0, -1)])
            gap = np.abs(normals @ ((first + last) / 2 - self.centre)) - np.abs(normals) @ (last - first) / 2
            if is_far or not (gap > reach).any():
                yield tuple([cells for _, cells in parts])


def _reordered(stack: Floats) -> Floats:
    """Between (x, y, z) and array order."""
    rank = stack.shape[-2]
    return stack[..., ::-1, [*range(rank)[::-1], rank]]
