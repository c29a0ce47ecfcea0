"""The chunks of each step, given those of its operands. Any grid is right; these keep a task's reads few and small."""

from collections.abc import Callable, Mapping

from warpfold.arrays.dask import reshaping
from warpfold.arrays.dask.boxes import Edges, Grid, edges_at, is_cut, longest, subdivided, uncut
from warpfold.arrays.dask.footprints import Floats, warped_grid
from warpfold.program.steps import Broadcast, Elementwise, Pad, Permute, Reshape, Roll, Slice, Step, Windows
from warpfold.program.sums import OverlapAdd, Unpad
from warpfold.program.warp import Matrices, Warp


def grid_of(step: Step, grids: Mapping[Step, Grid], matrices: Callable[[Warp], Floats]) -> Grid:
    shape, operands = step.shape, [grids[x] for x in step.operands]
    if 0 in shape or not any(map(is_cut, operands)):
        return uncut(shape)
    grid = operands[0]
    match step:
        case Roll():
            return grid
        case Permute():
            return tuple([grid[axis] for axis in step.axes])
        case Elementwise():
            return _joined(operands)
        case Matrices():
            return *grid[:-2], *uncut(shape[-2:])
        case Broadcast():
            return tuple(map(edges_at, (*uncut(shape[: len(shape) - len(grid)]), *grid), shape))
        case Reshape() if rolled := reshaping.flat_roll(step):
            return grids[rolled[0]]
        case Reshape():
            pairs = reshaping.groups(shape, step.operands[0].shape)
            return tuple([edges for own, other in pairs for edges in reshaping.regridded(grid[other], shape[own])])
        case Slice():
            return tuple(map(_sliced, grid, step.starts, step.steps, shape))
        case Pad():
            return tuple(map(_padded, grid, step.before, shape))
        case Unpad():
            return tuple(map(_sliced, grid, step.before, [1] * len(shape), shape))
        case Windows():
            rank = len(step.strides)
            positions = map(_sliced, grid[-rank:], [0] * rank, step.strides, shape[-rank:])
            return *grid[:-rank], *uncut(shape[-2 * rank : -rank]), *positions
        case OverlapAdd():
            rank = len(step.strides)
            cuts = [[cut * stride for cut in edges[:-1]] for edges, stride in zip(grid[-rank:], step.strides)]
            return *grid[: -2 * rank], *map(edges_at, cuts, shape[-rank:])
        case Warp():
            rank, batch = step.rank, _joined([grid[: -step.rank - 1], operands[1][:-2]])
            if not is_cut(grid[-rank:]):
                return *batch, grid[-rank - 1], *uncut(shape[-rank:])
            spatial = warped_grid(matrices(step), grid[-rank:], shape[-rank:])
            return *_views_apart(step, batch), grid[-rank - 1], *spatial
    raise NotImplementedError(f"a {type(step).__name__} step cannot run on Dask arrays")


def _joined(grids: list[Grid]) -> Grid:
    return tuple([edges_at(set().union(*axis), axis[0][-1]) for axis in zip(*grids)])


def _sliced(edges: Edges, start: int, step: int, count: int) -> Edges:
    cuts = [-((start - cut) // step) if step > 0 else (start - cut) // -step + 1 for cut in edges[1:-1]]
    return edges_at(cuts, count)


def _padded(edges: Edges, before: int, size: int) -> Edges:
    """A halo joins the chunk at its end, unless it is longer than a chunk itself."""
    if len(edges) == 2:
        return 0, size
    side, stop = longest(edges), before + edges[-1]
    inner = [before + cut for cut in edges[1:-1]]
    return edges_at([*range(side, before, side), *inner, *range(stop + side, size, side)], size)


def _views_apart(warp: Warp, batch: Grid) -> Grid:
    """Many views of one image each get a chunk, since together they may span all of it."""
    images = warp.operands[0]
    if type(images) is not Broadcast:
        return batch
    given = (1,) * len(images.shape) + images.operands[0].shape
    return tuple([subdivided(edges, 1) if n == 1 else edges for edges, n in zip(batch, given[-len(images.shape) :])])
