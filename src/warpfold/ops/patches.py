"""`unfold` (im2col) and its adjoint `fold` (col2im)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, SupportsIndex

from warpfold.arrays.dispatch import call
from warpfold.ops import arguments as read
from warpfold.ops.arguments import ArrayT, Fill, Integers, operation, show
from warpfold.ops.windows import Geometry, geometry
from warpfold.program import build
from warpfold.program.dtypes import accumulator, format_of, real_part
from warpfold.program.steps import Step, Windows
from warpfold.program.sums import OverlapAdd

Padding = SupportsIndex | Sequence[Integers] | str
# Under a repeating border, fold visits every padded cell: at most this many for each cell of its arrays.
MAX_HALO = 1024


def unfold(
    x: ArrayT,
    kernel_size: Integers,
    *,
    stride: Integers = 1,
    padding: Padding = 0,
    dilation: Integers = 1,
    groups: SupportsIndex | None = None,
    border: str = "constant",
    fill: Fill = 0,
    channels_last: bool | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Every patch of `x` as a column (im2col). `kernel_size` has one entry for each spatial axis.

    With K taps and L positions, (..., C, *spatial) becomes (..., C·K, L), and with `channels_last=True`
    (..., *spatial, C) becomes (..., L, K·C). `groups=G` gives (..., G, C/G·K, L) or (..., G, L, K·C/G).

    `padding` is an integer, one integer or (before, after) pair for each axis, "valid", "same" or "cover".
    `border` and `fill` say what the padding holds, as in `pad`; `fill` may have a value for each channel.

    >>> wf.unfold(np.arange(6), 3, dilation=2)
    array([[0, 1],
           [2, 3],
           [4, 5]])
    """
    arguments = kernel_size, stride, padding, dilation, groups, border, fill, channels_last
    return call(_unfold, (x,), arguments, out)  # type: ignore[no-any-return]


@operation
def _unfold(
    x: Step,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    border: Any,
    fill: Any,
    channels_last: Any,
) -> Step:
    kernel = read.integers(kernel_size, "kernel_size", 1)
    if not read.is_sequence(kernel_size):
        if len(x.shape) in (2, 3):
            raise ValueError(
                f"kernel_size={kernel[0]} is ambiguous on {len(x.shape)} axes; "
                f"write {kernel} for one spatial axis, or {kernel * 2} for two"
            )
        kernel *= max(len(x.shape) - 2, 1)
    if not 0 < (rank := len(kernel)) <= len(x.shape):
        raise ValueError(
            f"kernel_size must have from 1 to {len(x.shape)} entries, one for each spatial axis, not {show(kernel)}"
        )
    image, is_last = read.channels_first(x, rank, channels_last)
    *batch, channels = image.shape[:-rank]
    shape = geometry(image.shape[-rank:], kernel, stride, padding, dilation)
    grouped = _groups(groups, channels)
    border = read.border_for(border, image.shape[-rank:])
    image = build.pad(image, shape.padding, border, build.constant(read.fill_items(fill, x.dtype, channels, rank)))
    read.check_size(image.shape, x.dtype, "with this padding, the input")
    patches: Step = Windows(
        (*batch, channels, *kernel, *shape.positions), x.dtype, (image,), shape.strides, shape.dilations
    )
    each, taps, positions = channels // math.prod(grouped), math.prod(kernel), math.prod(shape.positions)
    if not is_last:
        return build.reshape(patches, (*batch, *grouped, each * taps, positions))
    patches = build.reshape(patches, (*batch, *grouped, each, *kernel, *shape.positions))
    return build.reshape(_swap_layout(patches, rank), (*batch, *grouped, positions, taps * each))


def fold(
    cols: ArrayT,
    size: Integers,
    kernel_size: Integers,
    *,
    stride: Integers = 1,
    padding: Padding = 0,
    dilation: Integers = 1,
    groups: SupportsIndex | None = None,
    border: str = "constant",
    reduce: str = "sum",
    channels_last: bool | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Add every patch back where `unfold` took it from (col2im, overlap-add). `size` is the spatial shape.

    The result always has a channel axis. Sums are taken in a fixed order, and in float32 for 16-bit floats.
    `reduce="mean"` divides each cell by its number of contributions, which undoes `unfold`.

    >>> wf.fold(np.ones((3, 3)), (5,), (3,))
    array([[1., 2., 3., 2., 1.]])
    """
    arguments = size, kernel_size, stride, padding, dilation, groups, border, reduce, channels_last
    return call(_fold, (cols,), arguments, out)  # type: ignore[no-any-return]


@operation
def _fold(
    cols: Step,
    size: Any,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    border: Any,
    reduce: Any,
    channels_last: Any,
) -> Step:
    size, kernel_size = (
        read.entries(value, name) if read.is_sequence(value) else value
        for name, value in (("size", size), ("kernel_size", kernel_size))
    )
    rank = next((len(value) for value in (size, kernel_size) if isinstance(value, tuple)), 0)
    if not rank:
        raise ValueError(
            f"size or kernel_size must be a sequence, one entry for each spatial axis, not {size!r} and {kernel_size!r}"
        )
    size, kernel = read.per_axis(size, "size", rank, 0), read.per_axis(kernel_size, "kernel_size", rank, 1)
    shape, border = geometry(size, kernel, stride, padding, dilation), read.border_for(border, size)
    number, is_mean = format_of(cols.dtype), read.choice(reduce, "reduce", ("sum", "mean")) == "mean"
    if not (number.is_inexact or (number.is_integer and not is_mean)):
        allowed = "reduce='mean' needs cols of" if is_mean else "cols must hold integers,"
        raise TypeError(f"{allowed} floats of 16 to 64 bits or complex numbers, not dtype {cols.dtype}")
    is_last = channels_last is not None and read.flag(channels_last, "channels_last")
    patches = _patches(cols, shape, groups, is_last)
    read.check_size((*patches.shape[: -2 * rank], *shape.padded), cols.dtype, "with this size and padding, the image")
    if border != "constant":
        cells = math.prod(size) + math.prod(kernel + shape.positions)
        if math.prod(shape.padded) > MAX_HALO * cells:
            raise ValueError(
                f"padding={show(padding)} is past the limit for border {border!r}: {MAX_HALO} times the arrays' size"
            )
    wide = accumulator(cols.dtype)
    image = _overlap_add(build.cast(patches, wide), shape, border)
    if is_mean:
        counts = _overlap_add(build.full(patches.shape, 1, real_part(wide)), shape, border)
        image = build.elementwise("average", image, counts)
    image = build.cast(image, cols.dtype)
    return build.move_axis(image, -rank - 1, -1) if is_last else image


def _patches(cols: Step, shape: Geometry, groups: Any, is_last: bool) -> Step:
    """The columns as (..., C, *taps, *positions)."""
    grouped = () if groups is None else (read.integer(groups, "groups", 1),)
    layout = f"(..., {'G, ' * len(grouped)}{'L, K·C' if is_last else 'C·K, L'})"
    if len(cols.shape) < 2 + len(grouped) or cols.shape[-2 - len(grouped) : -2] != grouped:
        raise ValueError(f"cols must have shape {layout} for groups={groups}")
    batch, (rows, positions) = cols.shape[: -2 - len(grouped)], cols.shape[-2:][:: -1 if is_last else 1]
    if positions != math.prod(shape.positions):
        raise ValueError(
            f"cols {layout} has L = {positions}, but {math.prod(shape.positions)} positions were expected: "
            f"size, kernel_size, stride, padding and dilation give a grid of {shape.positions}"
        )
    each = rows // math.prod(shape.kernel)
    if rows % math.prod(shape.kernel):
        raise ValueError(
            f"cols {layout} has {rows} values a patch; it must be a multiple of kernel_size={shape.kernel}"
        )
    if is_last:
        cols = build.reshape(cols, (*batch, *grouped, *shape.positions, *shape.kernel, each))
        cols = _swap_layout(cols, len(shape.kernel), back=True)
    return build.reshape(cols, (*batch, math.prod(grouped) * each, *shape.kernel, *shape.positions))


def _overlap_add(patches: Step, shape: Geometry, border: str) -> Step:
    padded = (*patches.shape[: -2 * len(shape.kernel)], *shape.padded)
    sums = OverlapAdd(padded, patches.dtype, (patches,), shape.strides, shape.dilations)
    return build.unpad(sums, shape.padding, border)


def _swap_layout(patches: Step, rank: int, *, back: bool = False) -> Step:
    """(..., C, *taps, *positions) to (..., *positions, *taps, C), or back."""
    axes = list(range(len(patches.shape)))
    lead, last = axes[: -2 * rank - 1], axes[-2 * rank - 1 :]
    first = rank if back else 1
    return build.permute(patches, lead + last[first + rank :] + last[first : first + rank] + last[:first])


def _groups(groups: Any, channels: int) -> tuple[int, ...]:
    """The shape of the group axis: none, or one."""
    if groups is None:
        return ()
    if channels % (count := read.integer(groups, "groups", 1)):
        raise ValueError(f"groups must divide the {channels} channels, not be {count}")
    return (count,)
