"""The geometry that `unfold` and `fold` share: kernel, stride, dilation and padding on each spatial axis."""

from __future__ import annotations

from typing import Any, NamedTuple

from warpfold.ops import arguments as read
from warpfold.ops.arguments import show
from warpfold.program.steps import Shape


class Geometry(NamedTuple):
    kernel: Shape
    strides: Shape
    dilations: Shape
    padding: tuple[tuple[int, int], ...]
    padded: Shape
    positions: Shape


def geometry(size: Shape, kernel: Shape, stride: Any, padding: Any, dilation: Any) -> Geometry:
    rank = len(size)
    strides, dilations = read.per_axis(stride, "stride", rank, 1), read.per_axis(dilation, "dilation", rank, 1)
    spans = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilations)]
    if isinstance(padding, str):
        name = read.choice(padding, "padding", ("valid", "same", "cover"))
        widths = tuple([_named_padding(name, *axis) for axis in zip(size, spans, strides)])
    else:
        widths = _given_padding(padding, rank)
    padded = tuple([before + n + after for n, (before, after) in zip(size, widths)])
    if any(span > length for span, length in zip(spans, padded)):
        raise ValueError(
            f"kernel_size={show(kernel)} with dilation {show(dilations)} spans {show(tuple(spans))} cells, "
            f"which must fit in the padded size {show(padded)}"
        )
    positions = tuple([(length - span) // step + 1 for length, span, step in zip(padded, spans, strides)])
    # A step that is never taken may be of any size, but must not reach the kernels.
    strides = tuple([min(step, length) for step, length in zip(strides, padded)])
    dilations = tuple([min(step, length) for step, length in zip(dilations, padded)])
    return Geometry(kernel, strides, dilations, widths, padded, positions)


def _given_padding(padding: Any, rank: int) -> tuple[tuple[int, int], ...]:
    entries = read.entries(padding, "padding") if read.is_sequence(padding) else [padding] * rank
    pairs = [read.integers(entry, "padding", 0) * (1 if read.is_sequence(entry) else 2) for entry in entries]
    if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
        raise ValueError(
            f"padding must have one entry for each of {rank} spatial axes, an integer or a (before, after) pair, "
            f"such as {((1, 0),) * rank}; not {show(padding)}"
        )
    return tuple([(before, after) for before, after in pairs])


def _named_padding(name: str, size: int, span: int, stride: int) -> tuple[int, int]:
    if name == "same":
        total = max((-(-size // stride) - 1) * stride + span - size, 0)
        return total // 2, total - total // 2
    if name == "cover":
        return 0, span - size if size < span else (span - size) % stride
    return 0, 0
