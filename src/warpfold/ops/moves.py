"""The operations that only move values: permute, roll, flip and pad."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from warpfold.arrays.dispatch import call
from warpfold.ops import arguments as read
from warpfold.ops.arguments import ArrayT, Fill, Integers, operation, show
from warpfold.program import build
from warpfold.program.dtypes import format_of
from warpfold.program.steps import Roll, Step


def permute(x: ArrayT, axes: Integers | None = None, *, conj: bool = False, out: ArrayT | None = None) -> ArrayT:
    """`numpy.transpose` as a new contiguous array: axis k of the result is axis `axes[k]` of `x`.

    `axes=None` reverses the axes. `conj=True` conjugates complex values in the same pass.

    >>> wf.permute(np.arange(6).reshape(2, 3))
    array([[0, 3],
           [1, 4],
           [2, 5]])
    """
    return call(_permute, (x,), (axes, conj), out)  # type: ignore[no-any-return]


@operation
def _permute(x: Step, axes: Any, conj: Any) -> Step:
    rank = len(x.shape)
    order = range(rank)[::-1] if axes is None else read.axes(axes, "axes", rank)
    if len(order) != rank:
        raise ValueError(f"axes must name all {rank} axes, not {show(order)}")
    return build.permute(conjugate(x) if read.flag(conj, "conj") else x, order)


def conjugate(x: Step) -> Step:
    if format_of(x.dtype).kind != "complex" and "complex" in str(x.dtype):
        raise TypeError(f"conj needs complex64 or complex128, not {x.dtype}")
    return build.conjugate(x)


def roll(x: ArrayT, shift: Integers, axis: Integers | None = None, *, out: ArrayT | None = None) -> ArrayT:
    """`numpy.roll` in one pass, on any number of axes: cells that leave one end enter at the other.

    `axis=None` rolls the flattened array. One shift serves every axis; several need as many axes.

    >>> wf.roll(np.arange(5), 2)
    array([3, 4, 0, 1, 2])
    """
    return call(_roll, (x,), (shift, axis), out)  # type: ignore[no-any-return]


@operation
def _roll(x: Step, shift: Any, axis: Any) -> Step:
    amounts = read.integers(shift, "shift")
    rolled = build.reshape(x, (math.prod(x.shape),)) if axis is None else x
    axes = (0,) if axis is None else read.axes(axis, "axis", len(x.shape), distinct=False)
    if len(amounts) not in (1, len(axes)):
        raise ValueError(f"shift={show(amounts)} needs one axis for each shift, not axis={show(axis)}")
    shifts: list[int | None] = [None] * len(rolled.shape)
    for k, amount in zip(axes, amounts * len(axes)):
        shifts[k] = (shifts[k] or 0) + amount
    return build.reshape(Roll(rolled.shape, x.dtype, (rolled,), tuple(shifts)), x.shape)


def flip(x: ArrayT, axis: Integers | None = None, *, out: ArrayT | None = None) -> ArrayT:
    """`numpy.flip` as a new contiguous array. `axis=None` flips every axis.

    >>> wf.flip(np.arange(4))
    array([3, 2, 1, 0])
    """
    return call(_flip, (x,), (axis,), out)  # type: ignore[no-any-return]


@operation
def _flip(x: Step, axis: Any) -> Step:
    return build.flip(x, range(len(x.shape)) if axis is None else read.axes(axis, "axis", len(x.shape)))


def pad(
    x: ArrayT,
    pad_width: Integers | Sequence[Integers],
    *,
    border: str = "constant",
    fill: Fill = 0,
    out: ArrayT | None = None,
) -> ArrayT:
    """`numpy.pad`. `pad_width` is one width, one (before, after) pair, or a pair for each axis.

    `border` is "constant", "edge", "reflect", "symmetric" or "wrap". `fill`, for "constant", is a scalar or one
    value for each cell of an unpadded last axis.

    >>> wf.pad(np.array([1, 2, 3]), (2, 1), border="reflect")
    array([3, 2, 1, 2, 3, 2])
    """
    return call(_pad, (x,), (pad_width, border, fill), out)  # type: ignore[no-any-return]


@operation
def _pad(x: Step, pad_width: Any, border: Any, fill: Any) -> Step:
    rank = len(x.shape)
    if isinstance(pad_width, dict):
        named = dict(zip(read.axes(list(pad_width), "pad_width", rank), pad_width.values()))
        pad_width = [read.per_axis(named.get(axis, 0), "pad_width", 2, 0) for axis in range(rank)]
    entries = list(read.entries(pad_width, "pad_width")) if read.is_sequence(pad_width) else [pad_width]
    if not any(map(read.is_sequence, entries)) and (entries or rank):
        entries = [entries]
    pairs = [read.integers(entry, "pad_width", 0) for entry in entries]
    if len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        raise ValueError(
            f"pad_width must be one width, one (before, after) pair or {rank} pairs, not {show(pad_width)}"
        )
    widths = [(pair[0], pair[-1]) for pair in pairs * rank][:rank]
    border = read.border_for(border, [size for size, width in zip(x.shape, widths) if any(width)])
    channels = x.shape[-1] if rank and not any(widths[-1]) else None
    return build.pad(x, widths, border, build.constant(read.fill_items(fill, x.dtype, channels)))
