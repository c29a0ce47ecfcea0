"""Constructors for steps: the shape rules, and nothing built for a step that would do nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpfold.program.dtypes import DType
from warpfold.program.steps import Broadcast, Constant, Elementwise, Pad, Permute, Reshape, Shape, Slice, Step
from warpfold.program.sums import LongTotal, Unpad

Padding = Sequence[tuple[int, int]]  # (before, after) for each of the last axes


def constant(items: NDArray[Any]) -> Step:
    return Constant(items.shape, items.dtype, (), items)


def full(shape: Shape, value: Any, dtype: DType) -> Step:
    return Constant(shape, dtype, (), np.array(value, dtype))


def permute(x: Step, axes: Sequence[int]) -> Step:
    if list(axes) == list(range(len(axes))):
        return x
    return Permute(tuple([x.shape[axis] for axis in axes]), x.dtype, (x,), tuple(axes))


def move_axis(x: Step, source: int, destination: int) -> Step:
    axes = list(range(len(x.shape)))
    axes.insert(destination % len(axes), axes.pop(source))
    return permute(x, axes)


def reshape(x: Step, shape: Sequence[int]) -> Step:
    if type(x) is Reshape:
        x = x.operands[0]
    return x if tuple(shape) == x.shape else Reshape(tuple(shape), x.dtype, (x,))


def broadcast(x: Step, shape: Shape) -> Step:
    if type(x) is Constant and x.items.ndim == 0:
        return Constant(shape, x.dtype, (), x.items)
    return x if shape == x.shape else Broadcast(shape, x.dtype, (x,))


def broadcast_shape(first: Shape, second: Shape) -> Shape | None:
    """The shape that both broadcast to, if there is one."""
    rank = max(len(first), len(second))
    pairs = list(zip((1,) * (rank - len(first)) + first, (1,) * (rank - len(second)) + second))
    return tuple([b if a == 1 else a for a, b in pairs]) if all(a == b or 1 in (a, b) for a, b in pairs) else None


def crop(x: Step, starts: Sequence[int], shape: Shape) -> Step:
    rank = len(shape)
    return x if shape == x.shape else Slice(shape, x.dtype, (x,), tuple(starts), (1,) * rank, (False,) * rank)


def flip(x: Step, axes: Sequence[int]) -> Step:
    steps = tuple([-1 if axis in axes else 1 for axis in range(len(x.shape))])
    starts = tuple([size - 1 if step < 0 else 0 for size, step in zip(x.shape, steps)])
    return Slice(x.shape, x.dtype, (x,), starts, steps, (False,) * len(steps))


def pad(x: Step, padding: Padding, border: str, fill: Step) -> Step:
    widths = [(0, 0)] * (len(x.shape) - len(padding)) + list(padding)
    shape = tuple([before + size + after for size, (before, after) in zip(x.shape, widths)])
    if shape == x.shape:
        return x
    return Pad(shape, x.dtype, (x, broadcast(fill, shape)), tuple([before for before, _ in widths]), border)


def unpad(x: Step, padding: Padding, border: str) -> Step:
    """The adjoint of `pad`."""
    widths = [(0, 0)] * (len(x.shape) - len(padding)) + list(padding)
    shape = tuple([size - before - after for size, (before, after) in zip(x.shape, widths)])
    starts = tuple([before for before, _ in widths])
    if border == "constant" or shape == x.shape:
        return crop(x, starts, shape)
    return Unpad(shape, x.dtype, (x,), starts, border)


def elementwise(operation: str, *operands: Step, dtype: DType | None = None) -> Step:
    first = operands[0]
    return Elementwise(first.shape, first.dtype if dtype is None else dtype, operands, operation)


def multiply(a: Step, b: Step) -> Step:
    return elementwise("multiply", a, b)


def total(x: Step, axis: int) -> Step:
    """The sum along an axis, which is counted from the last."""
    return LongTotal((*x.shape[:axis], *x.shape[axis:][1:]), x.dtype, (x,), axis)


def total_to(x: Step, shape: Shape) -> Step:
    """The adjoint of `broadcast`. Neighbouring axes are summed as one."""
    runs: list[tuple[int, bool]] = []
    for size, kept in zip(x.shape, (1,) * (len(x.shape) - len(shape)) + shape):
        is_summed = bool(kept != size)
        runs.append((runs.pop()[0] * size if runs and runs[-1][1] == is_summed else size, is_summed))
    x = reshape(x, [size for size, _ in runs])
    for axis, (_, is_summed) in enumerate(runs, -len(runs)):
        x = total(x, axis) if is_summed else x
    return reshape(x, shape)


def cast(x: Step, dtype: DType) -> Step:
    return x if x.dtype == dtype else elementwise("cast", x, dtype=dtype)


def conjugate(x: Step) -> Step:
    return elementwise("conjugate", x) if x.dtype.kind == "c" else x
