"""Generates a warp's source coordinates, each as a cell and a fraction."""

import struct
from collections.abc import Sequence

from warpfold.jit.value import F32, F64, I32, I64, Value, maximum, minimum, multiply_add, where
from warpfold.program.values import REACH

# A float64 near _ANCHOR is a fixed-point number: its mantissa holds coordinate + REACH, to 22 binary places.
# So a coordinate costs one multiply-add and no conversion, and is as precise far from the origin as near it.
PLACES = 22
_ANCHOR = 3.0 * REACH
_ANCHOR_HIGH_WORD: int = struct.unpack("<ii", struct.pack("<d", _ANCHOR))[1]
_FARTHEST = REACH - (1 << 11)


def transformed(row: Sequence[Value], positions: Sequence[Value]) -> Value:
    """A row of an affine matrix times (`positions`, 1). The slowest axes come first, to be hoisted out of loops."""
    coordinate = row[-1]
    for entry, position in zip(row[-2::-1], positions[::-1]):
        coordinate = multiply_add(entry, position if position.is_float else position.to(I32).to(F64), coordinate)
    return coordinate


def anchored(row: Sequence[Value], positions: Sequence[Value]) -> Value:
    """The same in fixed point."""
    return transformed([*row[:-1], row[-1] + _ANCHOR], positions)


def fixed_point(row: Sequence[Value], positions: Sequence[Value]) -> Value:
    """The same as a 64-bit integer, in units of the last place. Beyond REACH it is arbitrary, but no nearer."""
    return maximum(anchored(row, positions).view(I64), 0) - (_ANCHOR_HIGH_WORD << 32)


def low_word(coordinate: Value) -> Value:
    """Of a fixed-point coordinate: its fraction, and the last ten bits of its floor."""
    return _word(coordinate, 0)


def split_anchored(coordinate: Value, *, is_near: bool = False) -> tuple[Value, Value]:
    """The floor and the float32 fraction of a fixed-point coordinate, which is clamped unless it `is_near`."""
    low, high = _word(coordinate, 0), _word(coordinate, 1)
    if not is_near:
        slack = _FARTHEST >> 32 - PLACES
        high = minimum(maximum(high, _ANCHOR_HIGH_WORD - slack), _ANCHOR_HIGH_WORD + slack)
    return (high << 32 - PLACES | low >> PLACES) - (_ANCHOR_HIGH_WORD << 32 - PLACES), fraction_of(low)


def cell_of(fixed: Value) -> Value:
    return fixed.signed_shift(PLACES)


def fraction_of(fixed: Value) -> Value:
    two = 0x40000000  # the float32 whose last place is 2 ** -22
    return (fixed & (1 << PLACES) - 1 | two).view(F32) - 2


def split_double(coordinate: Value, *, is_near: bool = False) -> tuple[Value, Value]:
    """The floor and the float64 fraction, which is under 1 even just below a whole number."""
    if not is_near:
        coordinate = minimum(maximum(coordinate, -_FARTHEST), _FARTHEST)
    rounded = coordinate + 1.5 * 2**52
    excess = coordinate - (rounded - 1.5 * 2**52)
    is_below = excess + 1 < 1
    return rounded.view(I64).to(I32) + is_below.to(I32), where(is_below, excess + 1, maximum(excess, 0))


def span_of(conditions: Sequence[tuple[Value, Value, Value]], size: Value) -> tuple[Value, Value]:
    """The start and stop of the integers t below `size` with each |slope · t + offset| ≤ radius. NaN rules none out."""
    end = size.to(F64)
    low, high = end.pair(0.0)[1], end - 1
    for slope, offset, radius in conditions:
        step = 1 / slope
        reach = where(step < 0, -radius, radius)
        low, high = maximum((-reach - offset) * step, low), minimum((reach - offset) * step, high)
    return size - maximum(end - low, 0).to(I32), maximum(high + 1, 0).to(I32)


def _word(coordinate: Value, which: int) -> Value:
    words = coordinate.view(I32)
    return words.pick(range(which, words.lanes, 2)) if coordinate.lanes else words[which]
