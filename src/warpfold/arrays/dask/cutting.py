"""A box of a step, as smaller steps on the boxes of the inputs that it reads."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from warpfold.arrays.dask import halos, reshaping
from warpfold.arrays.dask.boxes import Box, Grid, is_cut, longest, shape_of, shifted, slices, whole
from warpfold.arrays.dask.footprints import Floats, Footprint
from warpfold.arrays.dask.halos import Excerpt
from warpfold.arrays.dask.layer import MAX_EXCESS, Key, Layer
from warpfold.arrays.library import Array
from warpfold.program import build
from warpfold.program.steps import (
    Broadcast,
    Constant,
    Elementwise,
    Pad,
    Permute,
    Reshape,
    Roll,
    Shape,
    Slice,
    Step,
    Windows,
)
from warpfold.program.sums import OverlapAdd, Unpad
from warpfold.program.warp import Matrices, Warp


class Known(NamedTuple):
    """What is known of a recipe's steps before anything is computed."""

    arrays: Mapping[Step, Array]  # for those that are Dask arrays
    grids: Mapping[Step, Grid]
    matrices: Mapping[Step, Floats]  # for each warp whose source has spatial chunks


class Cutter:
    def __init__(self, known: Known, layer: Layer, only: Collection[Key] | None = None) -> None:
        """With `only`, other chunks are left out, and the cells that depend on them are arbitrary."""
        self.known, self.layer, self.only = known, layer, only
        self._taken: dict[tuple[Step, Box], Step] = {}

    def take(self, step: Step, box: Box) -> Step:
        if (step, box) not in self._taken:
            self._taken[step, box] = self._cut(step, box)
        return self._taken[step, box]

    def _cut(self, step: Step, box: Box) -> Step:
        if not all(box):
            return _zeros(shape_of(box), step)
        if step in self.known.arrays:
            return self.layer.read(self.known.arrays[step], box, step, self.only)
        if type(step) is Constant:
            return _like(step, box, items=step.items[slices(box)] if step.items.ndim else step.items)
        x = step.operands[0]
        match step:
            case Elementwise():
                return _like(step, box, *[self.take(operand, box) for operand in step.operands])
            case Permute():
                return _like(step, box, self.take(x, tuple([box[step.axes.index(k)] for k in range(len(box))])))
            case Broadcast():
                own = [range(1) if n == 1 else cells for n, cells in zip(x.shape, box[len(box) - len(x.shape) :])]
                return build.broadcast(self.take(x, tuple(own)), shape_of(box))
            case Matrices():
                matrices = _like(step, (*box[:-2], *whole(step.shape[-2:])), self.take(x, _with_all(box[:-2], x)))
                return _cropped(matrices, box, [*[cells.start for cells in box[:-2]], 0, 0])
            case Reshape() if is_cut(self.known.grids[step]) and (rolled := reshaping.flat_roll(step)):
                parts = reshaping.axis_rolls(box, step.shape, rolled[1])
                return self._tiled(box, [(Roll(step.shape, step.dtype, rolled[:1], by), part) for part, by in parts])
            case Reshape():
                return self._reshape(step, x, box)
            case Slice():
                return self._slice(step, x, box)
            case Roll():
                return self._roll(step, x, box)
            case Pad():
                return self._pad(step, x, box)
            case Unpad():
                return self._unpad(step, x, box)
            case Windows():
                return self._windows(step, x, box)
            case OverlapAdd():
                return self._overlap_add(step, x, box)
            case Warp():
                return self._warp(step, x, box)
        raise NotImplementedError(f"a {type(step).__name__} step cannot run on Dask arrays")

    def _reshape(self, step: Reshape, x: Step, box: Box) -> Step:
        covers = []
        for own, other in reshaping.groups(step.shape, x.shape):
            covers.append(cover := reshaping.cover(box[own], step.shape[own], x.shape[other]))
            chunk = math.prod(map(longest, self.known.grids[x][other]))
            if math.prod(shape_of(cover.source)) > max(MAX_EXCESS * math.prod(shape_of(box[own])), 2 * chunk):
                parts = reshaping.halves(box[own], step.shape[own], x.shape[other])
                return self._tiled(box, [(step, (*box[: own.start], *part, *box[own.stop :])) for part in parts])
        run = tuple([cells for cover in covers for cells in cover.run])
        source = self.take(x, tuple([cells for cover in covers for cells in cover.source]))
        if math.prod(source.shape) > math.prod(shape_of(run)):
            source = build.reshape(source, [math.prod(shape_of(cover.source)) for cover in covers])
            counts = tuple([math.prod(shape_of(cover.run)) for cover in covers])
            source = build.crop(source, [cover.skipped for cover in covers], counts)
        return _cropped(build.reshape(source, shape_of(run)), box, [cells.start for cells in run])

    def _slice(self, step: Slice, x: Step, box: Box) -> Step:
        ends = [(a + cells[0] * by, a + cells[-1] * by) for cells, a, by in zip(box, step.starts, step.steps)]
        source = self.take(x, tuple([range(min(pair), max(pair) + 1) for pair in ends]))
        return _like(step, box, source, starts=tuple([pair[0] - min(pair) for pair in ends]))

    def _roll(self, step: Roll, x: Step, box: Box) -> Step:
        """The kernel rolls the axes that are whole. On the others, the box is simply taken from elsewhere."""
        kept = tuple([shift if len(cells) == n else None for shift, cells, n in zip(step.shifts, box, x.shape)])
        positions = [shifted(cells, (own or 0) - (shift or 0)) for cells, own, shift in zip(box, kept, step.shifts)]
        source = self._excerpt(x, [halos.excerpt(*axis, "wrap") for axis in zip(positions, x.shape)])
        return _like(step, box, source, shifts=kept) if any(kept) else source

    def _pad(self, step: Pad, x: Step, box: Box) -> Step:
        positions = tuple([shifted(cells, -before) for cells, before in zip(box, step.before)])
        excerpts = [halos.excerpt(*axis, step.border) for axis in zip(positions, x.shape)]
        source = self._excerpt(x, excerpts)
        fill = self.take(step.operands[1], box) if step.border == "constant" else _zeros((), x)
        if 0 in source.shape:
            return fill
        padding = [
            (max(own.origin - cells.start, 0), max(cells.stop - own.origin - n, 0))
            for own, cells, n in zip(excerpts, positions, source.shape)
        ]
        origin = [own.origin - before for own, (before, _) in zip(excerpts, padding)]
        return _cropped(build.pad(source, padding, step.border, fill), positions, origin)

    def _unpad(self, step: Unpad, x: Step, box: Box) -> Step:
        axes = zip(box, step.shape, step.before, x.shape)
        excerpts, padding = zip(*[halos.summands(c, n, b, padded - n - b, step.border) for c, n, b, padded in axes])
        sums = build.unpad(self._excerpt(x, excerpts), padding, step.border)
        return _cropped(sums, box, [own.origin for own in excerpts])

    def _windows(self, step: Windows, x: Step, box: Box) -> Step:
        rank = len(step.strides)
        axes = zip(box[-2 * rank : -rank], step.dilations, box[-rank:], step.strides)
        cells = [range(taps[0] * d + at[0] * s, taps[-1] * d + at[-1] * s + 1) for taps, d, at, s in axes]
        return _like(step, box, self.take(x, (*box[: -2 * rank], *cells)))

    def _overlap_add(self, step: OverlapAdd, x: Step, box: Box) -> Step:
        rank = len(step.strides)
        kernel, positions, covered = x.shape[-2 * rank : -rank], [], list(box[:-rank])
        axes = zip(box[-rank:], kernel, step.dilations, step.strides, x.shape[-rank:])
        for cells, taps, dilation, stride, count in axes:
            # No fewer patches than a cell in the interior has, or the kernel would add them in another order.
            least = min(-(-taps * dilation // (2 * stride)), count)
            first = -(((taps - 1) * dilation - cells.start) // stride)
            first = max(min(first, cells.start // stride, count - least), 0)
            positions.append(range(first, min(max(cells[-1] // stride + 1, first + least), count)))
            covered.append(range(first * stride, cells.stop))
        sums = _like(step, tuple(covered), self.take(x, (*box[:-rank], *whole(kernel), *positions)))
        return _cropped(sums, box, [cells.start for cells in covered])

    def _warp(self, step: Warp, images: Step, box: Box) -> Step:
        rank, (_, stack, fills) = step.rank, step.operands
        batch, planes, fill = box[: -rank - 1], box[:-rank], self.take(fills, box)
        origin = tuple([cells.start for cells in box[-rank:]])
        if not is_cut(grid := self.known.grids[images][-rank:]):
            operands = self.take(images, _with_all(planes, images)), self.take(stack, _with_all(batch, stack)), fill
            return _like(step, box, *operands, origin=origin)
        matrix, *others = self.known.matrices[step][slices(batch)].reshape(-1, rank, rank + 1)
        if any(other.tobytes() != matrix.tobytes() for other in others):  # each image has a footprint of its own
            singles = itertools.product(*[[range(k, k + 1) for k in cells] for cells in batch])
            return self._tiled(box, [(step, (*single, *box[-rank - 1 :])) for single in singles])
        if not np.isfinite(matrix).all():
            return fill
        footprint = Footprint(matrix, box[-rank:], step.interpolation)
        excerpts = [halos.excerpt(*axis, step.border) for axis in zip((*planes, *footprint.positions), images.shape)]
        if not all(own.runs[0] for own in excerpts) or not (touched := list(footprint.touched(grid, step.border))):
            return fill
        only = self._keys_read(images, [(*planes, *cells) for cells in touched])
        source = Cutter(self.known, self.layer, only)._excerpt(images, excerpts)
        local = build.constant(footprint.local_matrix(tuple([own.origin for own in excerpts[-rank:]])))
        local = build.broadcast(local, (*shape_of(batch), *local.shape))
        return _like(step, box, source, local, fill, invert=False, origin=origin)

    def _keys_read(self, step: Step, boxes: Sequence[Box]) -> set[Key]:
        trial = Cutter(self.known, self.layer.scratch(), self.only)
        return set().union(*[trial.layer.keys_read(trial.take(step, box)) for box in boxes])

    def _excerpt(self, step: Step, excerpts: Sequence[Excerpt]) -> Step:
        placed = [list(zip(itertools.accumulate(map(len, own.runs), initial=0), own.runs)) for own in excerpts]
        tiles = [
            (tuple([start for start, _ in parts]), self.take(step, tuple([cells for _, cells in parts])))
            for parts in itertools.product(*placed)
        ]
        joined = self.layer.join(tuple([sum(map(len, own.runs)) for own in excerpts]), tiles)
        mirrored = [axis for axis, own in enumerate(excerpts) if own.is_mirrored]
        return build.flip(joined, mirrored) if mirrored else joined

    def _tiled(self, box: Box, parts: Sequence[tuple[Step, Box]]) -> Step:
        """`box`, from parts that are each taken from a step."""
        tiles = [
            (tuple([own.start - cells.start for own, cells in zip(part, box)]), self.take(step, part))
            for step, part in parts
        ]
        return self.layer.join(shape_of(box), tiles)


def _like(step: Step, box: Box, *operands: Step, **fields: Any) -> Step:
    return dataclasses.replace(step, shape=shape_of(box), operands=operands, **fields)


def _cropped(step: Step, box: Box, origin: Sequence[int]) -> Step:
    """`box`, of a step whose first cell is at `origin`."""
    return build.crop(step, [cells.start - first for cells, first in zip(box, origin)], shape_of(box))


def _with_all(leading: Box, step: Step) -> Box:
    return *leading, *whole(step.shape[len(leading) :])


def _zeros(shape: Shape, like: Step) -> Step:
    return Constant(shape, like.dtype, (), np.zeros((), like.dtype))
