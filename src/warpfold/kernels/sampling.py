"""Generates a warp's interpolation. Every path through it gives the same bits, so no layout or tiling can matter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import and_

import numpy as np

from warpfold.jit.value import F64, I32, Value, maximum, multiply_add, where
from warpfold.kernels import indexing
from warpfold.kernels.coordinates import anchored, split_anchored, split_double, transformed
from warpfold.kernels.indexing import Point
from warpfold.kernels.memory import Memory
from warpfold.kernels.numbers import Arithmetic, Parts, float_type
from warpfold.kernels.template import Access, Interpolation, Node, uncast
from warpfold.program.matrices import adjugate
from warpfold.program.values import REACH, TAPS

Evaluate = Callable[[Memory, Node, Sequence[Point]], list[Value]]
Fetch = Callable[[Sequence[Point]], list[Value]]
Weights = Sequence[list[Value]]  # of each tap, on each axis
_KEYS = -0.75
_POLYNOMIALS: dict[int, list[list[float]]] = {  # each tap's weight in the fraction, highest power first
    2: [[-1, 1], [1, 0]],
    4: [
        [_KEYS, -2 * _KEYS, _KEYS, 0],
        [_KEYS + 2, -_KEYS - 3, 0, 1],
        [-_KEYS - 2, 2 * _KEYS + 3, -_KEYS, 0],
        [-_KEYS, _KEYS, 0, 0],
    ],
}


class Sampler:
    def __init__(
        self, node: Interpolation, memory: Memory, arithmetic: Arithmetic, evaluate: Evaluate, point: Point
    ) -> None:
        """`point` is any of a tile's points: they share a matrix."""
        self.node, self.memory, self.arithmetic, self.evaluate = node, memory, arithmetic, evaluate
        self.code, self.indexer, self.lanes = memory.code, memory.indexer, memory.body.lanes
        self.taps = TAPS[node.method]
        self.bias = 0.5 * (self.taps == 1)  # the nearest cell is a floor too
        self.is_double = is_double(node)
        self.sizes = [self.indexer.number(axis.size, I32) for axis in node.axes]
        self.matrix = self._matrix(point)
        first, *others = [entry for row in self.matrix for entry in row]
        self.is_valid = reduce(lambda total, entry: multiply_add(entry, 0, total), others, first * 0).equals(0)

    @property
    def climb(self) -> Value:
        """The rows of the source that a row of samples crosses with each step."""
        return sum([abs(row[0]) for row in self.matrix[2:]], abs(self.matrix[1][0]))

    @property
    def fills_exactly(self) -> bool:
        """Whether a sample with no tap in the source must be set to the fill, since a blend of that may round."""
        return self.node.border == "constant" and self.taps > 1 and not self.node.fills_zero

    def sample(self, points: Sequence[Point]) -> list[Value]:
        """The samples at points that differ only in their channel."""
        lanes = self.memory.every_lane(points[0])
        return self.gathered(points, [self.indexer.index(axis.position, lanes) for axis in self.node.axes])

    def gathered(self, points: Sequence[Point], positions: Sequence[Value], ahead: int = 0) -> list[Value]:
        """With `ahead`, each load also asks for the taps that many rows down."""
        node, code, taps = self.node, self.code, self.taps
        firsts, weights = self.locate(positions)
        inside = self.bound(points, [axis.cell for axis in node.axes], firsts)
        is_interior = (self.lies_inside(firsts, taps) & self.indexer.holds(node.room, inside[0])).all()

        def elsewhere() -> list[Value]:
            return code.choose(
                self.is_valid & self.touches(firsts, taps).any() if node.border == "constant" else self.is_valid,
                lambda: self.anywhere(self.memory, points, firsts, weights, node.unrolled[1]),
                lambda: self.fills(points),
            )

        memory = self.memory.prefetching({self.source.buffer: self.distance_to_row(ahead)}) if ahead else self.memory
        interior = partial(self.interpolate, memory, node.interior, inside, weights, node.unrolled[0])
        return code.choose(self.is_valid & is_interior, interior, elsewhere, likely=True)

    def distance_to_row(self, rows: int) -> Value:
        """About how many bytes on in the source the samples lie that are some `rows` further down, to prefetch."""
        return self._distance([split_anchored(anchored([row[1] * rows + 0.5], []))[0] for row in self.matrix])

    def stride(self, axis: int) -> Value:
        return self._distance([self.code.constant(I32, each == axis) for each in range(len(self.matrix))])

    def _distance(self, steps: Sequence[Value]) -> Value:
        """The bytes that these steps along each axis move in the source."""
        cells = [axis.cell for axis in self.node.axes]
        here, there = [self.bound([Point({})], cells, at)[0].or_zero() for at in ([step & 0 for step in steps], steps)]
        return self.indexer.distance(self.source.address, here, there)

    @property
    def source(self) -> Access:
        return uncast(self.node.interior)

    def anywhere(
        self, memory: Memory, points: Sequence[Point], firsts: Sequence[Value], weights: Weights, unrolled: int
    ) -> list[Value]:
        """Under the border rule. A lane with no tap in the source is the fill itself, not a blend of it."""
        far = self.bound(points, [axis.far for axis in self.node.axes], [first + REACH for first in firsts])
        samples = self.interpolate(memory, self.node.anywhere, far, weights, unrolled)
        if not self.fills_exactly:
            return samples
        return [where(self.touches(firsts, self.taps), *pair) for pair in zip(samples, self.fills(points))]

    def fills(self, points: Sequence[Point]) -> list[Value]:
        fills = self.evaluate(self.memory, self.node.fill, points)
        return [(fill & 0 if any(self.node.orders) else fill).splat(self.lanes) for fill in fills]

    def anchored(self, row: Sequence[Value], positions: Sequence[Value]) -> Value:
        """The fixed-point coordinate whose floor is the cell of the nearest tap at or before the sample."""
        return anchored([*row[:-1], row[-1] + self.bias] if self.bias else row, positions)

    def locate(self, positions: Sequence[Value]) -> tuple[Sequence[Value], Weights]:
        """On each axis of the source: the cell of the first tap, and the taps' weights."""
        firsts, fractions = zip(*[self._locate(row, positions) for row in self.matrix])
        return firsts, self.weights(fractions)

    def bound(self, points: Sequence[Point], names: Sequence[int], cells: Sequence[Value]) -> list[Point]:
        kind = self.indexer.lane_type if cells[0].lanes else self.indexer.scalar_type
        return [
            Point({**point.values, **{name: cell.to(kind) for name, cell in zip(names, cells)}}) for point in points
        ]

    def address(self, point: Point, cells: Sequence[Value]) -> indexing.Parts:
        """Of one cell of the source, in the channel of `point`."""
        (at,) = self.bound([point], [axis.cell for axis in self.node.axes], cells)
        return self.indexer.parts(self.source.address, Point({**at.values, **{axis.tap: 0 for axis in self.node.axes}}))

    def lies_inside(self, firsts: Sequence[Value], side: int) -> Value:
        """Whether the source holds all of the square that starts at `firsts`."""
        return reduce(and_, [first.below(maximum(size - (side - 1), 0)) for first, size in zip(firsts, self.sizes)])

    def touches(self, firsts: Sequence[Value], side: int) -> Value:
        """Whether the source holds any of it."""
        return reduce(and_, [(first + (side - 1)).below(size + (side - 1)) for first, size in zip(firsts, self.sizes)])

    def weights(self, fractions: Sequence[Value]) -> Weights:
        return [_weights(t, self.taps, order) for t, order in zip(fractions, self.node.orders)]

    def interpolate(
        self, memory: Memory, source: Node, points: Sequence[Point], weights: Weights, unrolled: int
    ) -> list[Value]:
        """The taps of the first `unrolled` axes are unrolled, and those of the others are loops."""
        fetch = partial(self.evaluate, memory, source)
        if self.taps == 1:
            return [bits.splat(self.lanes) for bits in fetch(points)]
        return self.encoded(self._blend(fetch, points, weights, unrolled))

    def encoded(self, parts: Parts) -> list[Value]:
        """The bits of each point, from every part of every point."""
        each = self.node.format.parts
        return [self.arithmetic.encode(parts[i : i + each], self.node.format) for i in range(0, len(parts), each)]

    def _matrix(self, point: Point) -> Sequence[Sequence[Value]]:
        """From destination to source."""
        node, rank = self.node, len(self.node.axes)
        rows = [[point.bind(node.entry[0], i).bind(node.entry[1], j) for j in range(rank + 1)] for i in range(rank)]
        matrix = [[bits[0].view(F64) for bits in self.evaluate(self.memory, node.matrix, row)] for row in rows]
        if not node.invert:
            return matrix
        scaled, determinant = adjugate(matrix)
        return [[entry * (1 / determinant) for entry in row] for row in scaled]

    def _locate(self, row: Sequence[Value], positions: Sequence[Value]) -> tuple[Value, Value]:
        """On one axis of the source: the cell of the first tap, and the fraction that the weights depend on."""
        return self._split(self._coordinate(row, positions))

    def _coordinate(self, row: Sequence[Value], positions: Sequence[Value]) -> Value:
        return transformed(row, positions) if self.is_double else self.anchored(row, positions)

    def _split(self, coordinate: Value, *, is_near: bool = False) -> tuple[Value, Value]:
        cell, fraction = (split_double if self.is_double else split_anchored)(coordinate, is_near=is_near)
        return cell - (self.taps - 1) // 2, fraction

    def _blend(self, fetch: Fetch, points: Sequence[Point], weights: Weights, unrolled: int) -> Parts:
        """Every part of every point, interpolated along each axis that has `weights`."""
        node = self.node
        if not weights:
            return [
                part.splat(self.lanes) for bits in fetch(points) for part in self.arithmetic.decode(bits, node.format)
            ]
        *inner, own = weights

        def taken(tap: Value | int) -> Parts:
            return self._blend(fetch, [point.bind(node.axes[len(inner)].tap, tap) for point in points], inner, unrolled)

        if len(inner) < unrolled:
            return self._weighted(taken, own)

        def add_turn(turn: Value, sums: Parts) -> Parts:
            tap = where(turn < 2, 1 - turn, turn) if self.taps == 4 else turn  # in the order of `_weighted`
            return self._plus_tap(weight_of(own, tap), taken(tap), sums)

        zero = self.code.constant(own[0].element, -0.0).splat(self.lanes)
        return self.code.accumulate(
            self.indexer.number(self.taps), [zero] * (len(points) * node.format.parts), add_turn
        )

    def _weighted(self, taken: Callable[[int], Parts], weights: Sequence[Value]) -> Parts:
        """The sum over one axis's taps, starting with the one whose weight is never zero."""
        first, *others = (1, 0, 2, 3) if self.taps == 4 else (0, 1)
        sums = [part * weights[first] for part in taken(first)]
        for tap in others:
            sums = self._plus_tap(weights[tap], taken(tap), sums)
        return sums

    def _plus_tap(self, weight: Value, parts: Parts, sums: Parts) -> Parts:
        """A tap of weight zero adds nothing, even if it holds a NaN or an infinity."""
        added = [multiply_add(weight, part, total) for part, total in zip(parts, sums)]
        return added if self.node.is_finite else [where(weight.equals(0), *pair) for pair in zip(sums, added)]


def is_double(node: Interpolation) -> bool:
    """Whether it needs its fractions in float64, and so its coordinates in floating point."""
    return TAPS[node.method] > 1 and float_type(node.format) is F64


def weight_of(weights: Sequence[Value], tap: Value | int) -> Value:
    if isinstance(tap, int):
        return weights[tap]
    return reduce(lambda weight, k: where(tap.equals(k), weights[k], weight), range(1, len(weights)), weights[0])


def _weights(t: Value, taps: int, order: int) -> list[Value]:
    """The taps' weights, or a derivative of them, at the fraction `t`. Where it is 0, they are exact."""
    if taps < 4 and not order:
        return [1 - t, t][:taps]
    weights = []
    for polynomial in _POLYNOMIALS[taps]:
        first, *others = np.polyder(polynomial, order).tolist() or [0]
        weights.append(reduce(lambda total, c: multiply_add(t, total, c), others, t.pair(float(first))[1]))
    return weights
