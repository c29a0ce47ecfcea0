"""NumPy's basic indexing, as steps."""

import operator
from typing import Any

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
    ranges: list[range] = []
    movable, shape = [], []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        cells = range(x.shape[len(ranges)])
        if isinstance(item, slice):
            ranges.append(cells[item])
            shape.append(len(ranges[-1]))
        else:
            ranges.append(range(start := _cell(item, len(cells)), start + 1))
        movable.append(not isinstance(item, slice) or item.start is not None)
    starts, steps = (
        tuple([cells.start for cells in ranges]),
        tuple([cells.step if len(cells) > 1 else 1 for cells in ranges]),
    )
    return build.reshape(Slice(tuple(map(len, ranges)), x.dtype, (x,), starts, steps, tuple(movable)), shape)


def _cell(item: Any, size: int) -> int:
    if isinstance(item, bool) or not hasattr(item, "__index__") or getattr(item, "ndim", None):
        raise TypeError(
            f"only basic indexing is allowed in a fused function (integers, slices, ... and None), not {show(item)}"
        )
    if not -size <= (cell := operator.index(item)) < size:
        raise IndexError(f"index {cell} is out of bounds for an axis of {size} cells")
    return cell % size
