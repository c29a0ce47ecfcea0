"""Generates a warp's coordinates and interpolation."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add, and_

from warpfold.jit.value import F32, F64, I32, I64, Value, maximum, minimum, multiply_add, where
from warpfold.kernels.indexing import Point
from warpfold.kernels.memory import Guards, Memory
from warpfold.kernels.numbers import Arithmetic, Parts, float_type
from warpfold.kernels.template import Interpolation, Node
from warpfold.program.values import REACH, TAPS
from warpfold.program.warp import adjugate

Evaluate = Callable[[Node, Sequence[Point], Guards], list[Value]]

# A float64 near _ANCHOR is a fixed-point number: its mantissa holds coordinate + REACH, to 22 binary places.
# So a coordinate costs one multiply-add, needs no conversion, and does not depend on how the image is tiled.
_PLACES = 22
_ANCHOR = 3.0 * REACH
_ANCHOR_HIGH_WORD = struct.unpack("<ii", struct.pack("<d", _ANCHOR))[1]
_FARTHEST = REACH - (1 << 11)
_KEYS = -0.75


class Sampler:
    def __init__(self, node: Interpolation, memory: Memory, arithmetic: Arithmetic, evaluate: Evaluate) -> None:
        self.node, self.memory, self.arithmetic, self.evaluate = node, memory, arithmetic, evaluate
        self.code, self.indexer, self.lanes = memory.code, memory.indexer, memory.body.lanes
        self.taps = TAPS[node.method]

    def sample(self, points: Sequence[Point]) -> list[Value]:
        """The samples at points that differ only in their channel."""
        node, code, indexer, taps = self.node, self.code, self.indexer, self.taps
        matrix, is_valid = self._matrix(points[0])
        positions = [indexer.index(axis.position, self.memory.every_lane(points[0])) for axis in node.axes]
        firsts, fractions = zip(*[self._locate(row, positions) for row in matrix])
        weights = [self._weights(fraction) for fraction in fractions]
        sizes = [indexer.number(axis.size, I32) for axis in node.axes]

        def at(names: Sequence[int], shift: int) -> list[Point]:
            kind = indexer.lane_type if firsts[0].lanes else indexer.scalar_type
            cells = {name: (first + shift).to(kind) for name, first in zip(names, firsts)}
            return [Point({**point.values, **cells}) for point in points]

        inside = at([axis.cell for axis in node.axes], 0)
        fits = [first.below(maximum(size - (taps - 1), 0)) for first, size in zip(firsts, sizes)]
        is_interior = is_valid & reduce(and_, fits, indexer.holds(node.room, inside[0])).all()

        def elsewhere() -> list[Value]:
            matters = is_valid
            if node.border == "constant":
                touches = [(first + (taps - 1)).below(size + (taps - 1)) for first, size in zip(firsts, sizes)]
                matters &= reduce(and_, touches).any()
            far = at([axis.far for axis in node.axes], REACH)
            return code.choose(
                matters,
                lambda: self._interpolate(node.anywhere, far, weights, node.unrolled[1]),
                lambda: [fill.splat(self.lanes) for fill in self.evaluate(node.fill, points, ())],
            )

        return code.choose(
            is_interior,
            lambda: self._interpolate(node.interior, inside, weights, node.unrolled[0]),
            elsewhere,
            likely=True,
        )

    def _matrix(self, point: Point) -> tuple[Sequence[Sequence[Value]], Value]:
        """The destination-to-source matrix, and whether it is finite."""
        node, rank = self.node, len(self.node.axes)
        rows = [[point.bind(node.entry[0], i).bind(node.entry[1], j) for j in range(rank + 1)] for i in range(rank)]
        matrix = [[bits[0].view(F64) for bits in self.evaluate(node.matrix, row, ())] for row in rows]
        if node.invert:
            scaled, determinant = adjugate(matrix)
            factor = 1 / determinant
            matrix = [[entry * factor for entry in row] for row in scaled]
        return matrix, reduce(add, [entry * 0 for row in matrix for entry in row]).equals(0)

    def _locate(self, row: Sequence[Value], positions: Sequence[Value]) -> tuple[Value, Value]:
        """On one axis of the source: the cell of the first tap, and the fraction that the weights depend on."""
        is_double = self.taps > 1 and float_type(self.node.format) is F64
        coordinate = row[-1] if is_double else row[-1] + (_ANCHOR + 0.5 * (self.taps == 1))
        for entry, position in zip(row[-2::-1], positions[::-1]):
            coordinate = multiply_add(entry, position.to(I32).to(F64), coordinate)
        cell, fraction = _split_double(coordinate) if is_double else _split_anchored(coordinate)
        return cell - (self.taps - 1) // 2, fraction

    def _weights(self, t: Value) -> list[Value]:
        if self.taps < 4:
            return [1 - t, t][: self.taps]
        s = 1 - t
        inner = [
            multiply_add(multiply_add(u, u.pair(_KEYS + 2)[1], u.pair(-_KEYS - 3)[1]), u * u, u.pair(1)[1])
            for u in (t, s)
        ]
        return [t * s * _KEYS * s, *inner, t * s * _KEYS * t]

    def _interpolate(
        self, source: Node, points: Sequence[Point], weights: Sequence[list[Value]], unrolled: int
    ) -> list[Value]:
        if self.taps == 1:
            return [bits.splat(self.lanes) for bits in self.evaluate(source, points, ())]
        parts = self._blend(source, points, weights, unrolled)
        each = len(parts) // len(points)
        return [self.arithmetic.encode(parts[i : i + each], self.node.format) for i in range(0, len(parts), each)]

    def _blend(self, source: Node, points: Sequence[Point], weights: Sequence[list[Value]], unrolled: int) -> Parts:
        """Every part of every point, interpolated along the last of the axes that have `weights`, then the rest."""
        if not weights:
            values = self.evaluate(source, points, ())
            return [
                part.splat(self.lanes) for bits in values for part in self.arithmetic.decode(bits, self.node.format)
            ]
        *inner, own = weights
        nearest = (self.taps - 1) // 2  # the one tap whose weight is never zero

        def taken(tap: Value | int) -> Parts:
            return self._blend(
                source, [point.bind(self.node.axes[len(inner)].tap, tap) for point in points], inner, unrolled
            )

        def add_tap(tap: Value | int, sums: Parts) -> Parts:
            weight = (
                own[tap]
                if isinstance(tap, int)
                else reduce(lambda w, k: where(tap.equals(k), own[k], w), range(self.taps), own[0])
            )
            # A tap of weight zero adds nothing, even if it holds a NaN or an infinity.
            return [
                where(weight.equals(0), total, multiply_add(weight, part, total))
                for part, total in zip(taken(tap), sums)
            ]

        if len(inner) < unrolled:
            sums = [part * own[nearest] for part in taken(nearest)]
            for tap in range(self.taps):
                sums = sums if tap == nearest else add_tap(tap, sums)
            return sums
        zero = self.code.constant(own[0].element, -0.0).splat(self.lanes)
        count = len(points) * (1 + (self.node.format.kind == "complex"))
        return self.code.accumulate(self.indexer.number(self.taps), [zero] * count, add_tap)


def _split_anchored(coordinate: Value) -> tuple[Value, Value]:
    """The floor and the float32 fraction of `coordinate` − _ANCHOR."""
    words = coordinate.view(I32)
    low, high = (words.pick(range(k, words.lanes, 2)) if coordinate.lanes else words[k] for k in (0, 1))
    slack = _FARTHEST >> 32 - _PLACES
    high = minimum(maximum(high, _ANCHOR_HIGH_WORD - slack), _ANCHOR_HIGH_WORD + slack)
    cell = (high << 32 - _PLACES | low >> _PLACES) - (_ANCHOR_HIGH_WORD << 32 - _PLACES)
    two = 0x40000000  # the float32 whose last place is 2 ** -22
    return cell, (low & (1 << _PLACES) - 1 | two).view(F32) - 2


def _split_double(coordinate: Value) -> tuple[Value, Value]:
    """The floor and the fraction, which is under 1 even just below a whole number."""
    coordinate = minimum(maximum(coordinate, -_FARTHEST), _FARTHEST)
    rounded = coordinate + 1.5 * 2**52
    excess = coordinate - (rounded - 1.5 * 2**52)
    is_below = excess + 1 < 1
    return rounded.view(I64).to(I32) + is_below.to(I32), where(is_below, excess + 1, maximum(excess, 0))
