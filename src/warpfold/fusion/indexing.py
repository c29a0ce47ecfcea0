"""NumPy's basic indexing, as steps."""

import operator
from typing import Any

from warpfold.ops import arguments as read
from warpfold.ops.arguments import show
from warpfold.program import build
from warpfold.program.steps import Slice, Step


def index(x: Step, key: Any) -> Step:
    """`x[key]`, for integers, slices, `...` and None."""
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [k for k, item in enumerate(items) if item is Ellipsis] or [len(items)]
    unnamed = len(x.shape) - sum(item is not None and item is not Ellipsis for item in items)
    if unnamed < 0 or len(ellipses) > 1:
        raise IndexError(f"index {show(key)} has too many entries for shape {x.shape}")
    items[ellipses[0] : ellipses[0] + 1] = [slice(None)] * unnamed
    ranges: list[tuple[int, int, int]] = []
    movable, shape = [], []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        size = x.shape[len(ranges)]
        if isinstance(item, slice):
            ranges.append(_range(item, size))
            shape.append(ranges[-1][2])
        else:
            ranges.append((_cell(item, size), 1, 1))
        movable.append(not isinstance(item, slice) or item.start is not None)
    starts, steps, counts = (tuple([each[k] for each in ranges]) for k in range(3))
    return build.reshape(Slice(counts, x.dtype, (x,), starts, steps, tuple(movable)), shape)


def _range(item: slice, size: int) -> tuple[int, int, int]:
    """The start, step and length of `range(size)[item]`, in arithmetic that symbolic sizes allow."""
    step = 1 if item.step is None else operator.index(item.step)
    if not step:
        raise ValueError("slice step cannot be zero")
    least, most = (0, size) if step > 0 else (-1, size - 1)

    def clamped(given: Any, default: int) -> int:
        if given is None:
            return default
        end = read.index(given)
        return max(end + size, least) if end < 0 else min(end, most)

    first, last = (least, most) if step > 0 else (most, least)
    start, stop = clamped(item.start, first), clamped(item.stop, last)
    count = max((stop - start + step - (1 if step > 0 else -1)) // step, 0)
    return start, step if step == 1 or count > 1 else 1, count


def _cell(item: Any, size: int) -> int:
    if isinstance(item, bool) or not hasattr(item, "__index__") or getattr(item, "ndim", None):
        raise TypeError(
            f"only basic indexing is allowed in a fused function (integers, slices, ... and None), not {show(item)}"
        )
    if not -size <= (cell := read.index(item)) < size:
        raise IndexError(f"index {cell} is out of bounds for an axis of {size} cells")
    return cell % size
