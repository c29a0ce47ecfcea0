"""Boxes and grids across a reshape. Only a box that is one run of row-major positions keeps its form."""

import itertools
import math
from typing import NamedTuple

from warpfold.arrays.dask.boxes import Box, Grid, common, edges_at, longest, subdivided, uncut, whole
from warpfold.program.index import row_major
from warpfold.program.steps import Reshape, Roll, Shape, Step


class Cover(NamedTuple):
    """A box in a group of reshaped axes, widened until it can be taken from a box of the operand."""

    run: Box  # holds the box, and is one run of positions
    source: Box  # in the operand; holds that run, and is one itself
    skipped: int  # cells of `source` before `run`


def groups(shape: Shape, source: Shape) -> list[tuple[slice, slice]]:
    """The shortest runs of axes of a result and of its operand that hold the same cells. Neither is empty."""
    ends = [{math.prod(sizes[:k]): k for k in range(len(sizes) + 1)} for sizes in (shape, source)]
    stops = [(0, 0), *[(stop, ends[1][cells]) for cells, stop in ends[0].items() if cells in ends[1]]]
    return [(slice(a, b), slice(c, d)) for (a, c), (b, d) in itertools.pairwise(stops)]


def cover(box: Box, shape: Shape, source: Shape) -> Cover:
    run = _run_around(_positions(box, shape), shape)
    around = _run_around(positions := _positions(run, shape), source)
    return Cover(run, around, positions.start - _positions(around, source).start)


def halves(box: Box, shape: Shape, source: Shape) -> tuple[Box, Box]:
    """`box` cut in two, as near as can be to the middle of its cover."""
    around = cover(box, shape, source).source
    outer, axis = _first_long_axis(around), _first_long_axis(box)
    middle = _positions(around, source).start + len(around[outer]) // 2 * row_major(source)[outer]
    cells = box[axis]
    count = min(max((middle - _positions(box, shape).start) // row_major(shape)[axis], 1), len(cells) - 1)
    return (*box[:axis], cells[:count], *box[axis + 1 :]), (*box[:axis], cells[count:], *box[axis + 1 :])


def regridded(grid: Grid, shape: Shape) -> Grid:
    """Chunks for a group of reshaped axes: runs of positions, of about the size of the operand's chunks."""
    source, most = tuple([edges[-1] for edges in grid]), math.prod(map(longest, grid))
    if most == math.prod(shape):
        return uncut(shape)
    axis, stride = _axis_to_cut(source, most)
    rows, cuts = range(0, math.prod(source), stride * source[axis]), subdivided(grid[axis], most // stride)
    positions = [row + cut * stride for row in rows for cut in cuts]
    axis, stride = _axis_to_cut(shape, most)
    if math.prod(shape[:axis]) == 1:
        edges = edges_at([position // stride for position in positions], shape[axis])
    else:
        edges = subdivided((0, shape[axis]), most // stride)
    return *[tuple(range(size + 1)) for size in shape[:axis]], edges, *uncut(shape[axis + 1 :])


def flat_roll(step: Step) -> tuple[Step, int] | None:
    """The array and the shift, if `step` is an array that was flattened, rolled and given its shape back."""
    match step:
        case Reshape(operands=(Roll(shifts=(int(shift),), operands=(Reshape(operands=(x,)),)),)):
            return (x, shift) if x.shape == step.shape else None
    return None


def axis_rolls(box: Box, shape: Shape, shift: int) -> list[tuple[Box, Shape]]:
    """`box` in parts, on each of which a roll of the flattened array is a roll of each axis, by the shifts given."""
    if len(shape) == 1:
        return [(box, (shift,))]
    rows, cells = divmod(shift, shape[-1])
    sides = (common(box[-1], range(cells)), rows + 1), (common(box[-1], range(cells, shape[-1])), rows)
    return [
        ((*part, side), (*shifts, cells))
        for side, carried in sides
        if side
        for part, shifts in axis_rolls(box[:-1], shape[:-1], carried)
    ]


def _axis_to_cut(shape: Shape, most: int) -> tuple[int, int]:
    """The first axis whose stride is at most `most`, and that stride."""
    return next((axis, stride) for axis, stride in enumerate(row_major(shape)) if stride <= most)


def _positions(box: Box, shape: Shape) -> range:
    """From the first cell of `box` to the last, in row-major order."""
    first, last = (sum([cells[end] * stride for cells, stride in zip(box, row_major(shape))]) for end in (0, -1))
    return range(first, last + 1)


def _run_around(positions: range, shape: Shape) -> Box:
    box: list[range] = []
    for size, stride in zip(shape, row_major(shape)):
        box.append(range(positions[0] // stride % size, positions[-1] // stride % size + 1))
        if len(box[-1]) > 1:
            break
    return *box, *whole(shape[len(box) :])


def _first_long_axis(box: Box) -> int:
    return next(axis for axis, cells in enumerate(box) if len(cells) > 1)
