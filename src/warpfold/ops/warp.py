"""`warp_affine`."""

from __future__ import annotations

import math
from typing import Any

from warpfold.arrays.dispatch import call
from warpfold.ops import arguments as read
from warpfold.ops.arguments import ArrayT, Fill, Integers, operation, show
from warpfold.program import build
from warpfold.program.dtypes import FLOAT32, FLOAT64, DType, accumulator, format_of
from warpfold.program.steps import Constant, Shape, Step
from warpfold.program.values import TAPS
from warpfold.program.warp import MAX_SIDE, Matrices, Warp


def warp_affine(
    x: ArrayT,
    matrix: Any,
    size: Integers | None = None,
    *,
    inverse: bool = False,
    cycle: bool = False,
    interpolation: str = "linear",
    border: str = "constant",
    fill: Fill = 0,
    channels_last: bool | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Resample images under 2×3 matrices, or volumes under 3×4 ones.

    `matrix` acts on (x, y[, z], 1), with x along the last spatial axis and pixel centres at integers. It maps source
    to destination, as OpenCV's does, or destination to source with `inverse=True`. Its leading axes broadcast against
    the batch; with `cycle=True`, image n takes matrix n % M. `size` is the result's spatial shape, in array order.

    `interpolation` is "nearest", "linear" or "cubic". `border` and `fill` say what lies outside, as in `pad`.

    >>> wf.warp_affine(np.array([[10.0, 20, 30]]), [[1, 0, 0.5], [0, 1, 0]])
    array([[ 5., 15., 25.]])
    """
    arguments = size, inverse, cycle, interpolation, border, fill, channels_last
    return call(_warp_affine, (x, matrix), arguments, out)  # type: ignore[no-any-return]


@operation
def _warp_affine(
    x: Step,
    matrix: Step,
    size: Any,
    inverse: Any,
    cycle: Any,
    interpolation: Any,
    border: Any,
    fill: Any,
    channels_last: Any,
) -> Step:
    matrices = _matrices(matrix, invert=not read.flag(inverse, "inverse"))
    rank = matrices.shape[-2]
    images, is_last = read.channels_first(x, rank, channels_last)
    batch, channels, source = images.shape[: -rank - 1], images.shape[-rank - 1], images.shape[-rank:]
    size = source if size is None else read.per_axis(size, "size", rank, 0)
    if any(side > MAX_SIDE for side in (*source, *size)):
        raise ValueError(f"no side of x or size may be past the limit of 2**28, but size is {show(size)}")
    interpolation = read.choice(interpolation, "interpolation", tuple(TAPS))
    border = read.border_for(border, () if 0 in size else source)
    blend = x.dtype if interpolation == "nearest" else _blend_dtype(x.dtype, interpolation)
    fills = build.constant(read.fill_items(fill, x.dtype, channels, rank).astype(blend))
    stack = build.cast(matrices, FLOAT64)
    if read.flag(cycle, "cycle"):
        stack = _cycled(stack, batch)
    if (both := build.broadcast_shape(batch, stack.shape[:-2])) is None:
        raise ValueError(
            f"matrix has leading axes {stack.shape[:-2]}, but the batch is {batch}; they must broadcast, or cycle=True"
        )
    shape = (*both, channels, *size)
    result = build.broadcast(fills, shape)
    if 0 not in source:
        images = build.broadcast(build.cast(images, blend), (*both, channels, *source))
        operands = images, build.broadcast(stack, (*both, rank, rank + 1)), result
        result = Warp(shape, blend, operands, matrices.invert, interpolation, border, (0,) * rank)
    rounding = "saturate" if interpolation == "cubic" else "round"  # only a cubic overshoots
    is_rounded = blend != x.dtype and format_of(x.dtype).is_integer
    result = build.elementwise(rounding, result, dtype=x.dtype) if is_rounded else build.cast(result, x.dtype)
    if len(x.shape) == rank and not both:
        return build.reshape(result, size)
    return build.move_axis(result, -rank - 1, -1) if is_last else result


def _matrices(matrix: Step, *, invert: bool) -> Matrices:
    if matrix.shape[-2:] not in ((2, 3), (3, 3), (3, 4), (4, 4)):
        raise ValueError(
            f"matrix must be (..., 2, 3) for images, (..., 3, 4) for volumes or square, not {matrix.shape}"
        )
    if format_of(matrix.dtype).kind in ("complex", "opaque"):
        raise TypeError(f"matrix must hold real numbers of up to 64 bits, not dtype {matrix.dtype}")
    rank = matrix.shape[-1] - 1
    matrices = Matrices((*matrix.shape[:-2], rank, rank + 1), matrix.dtype, (matrix,), invert)
    if type(matrix) is Constant:
        matrices.check(matrix.items)
    return matrices


def _cycled(stack: Step, batch: Shape) -> Step:
    """The matrices repeated or cut short, to one for each image."""
    if len(stack.shape) != 3 or not stack.shape[0]:
        raise ValueError(
            f"cycle=True needs a matrix stack with one leading axis of length 1 or more, not {stack.shape[:-2]}"
        )
    count, entries = math.prod(batch), stack.shape[1:]
    stack = build.pad(stack, [(0, max(count - stack.shape[0], 0)), (0, 0), (0, 0)], "wrap", build.full((), 0, FLOAT64))
    return build.reshape(build.crop(stack, (0, 0, 0), (count, *entries)), (*batch, *entries))


def _blend_dtype(dtype: DType, interpolation: str) -> DType:
    number = format_of(dtype)
    if number.is_inexact:
        return accumulator(dtype)
    if number.is_integer and (number.size <= 2 or number[:2] == ("int", 4)):
        return FLOAT32 if number.size <= 2 else FLOAT64
    raise TypeError(f"interpolation={interpolation!r} cannot blend dtype {dtype}; use 'nearest', or cast to a float")
