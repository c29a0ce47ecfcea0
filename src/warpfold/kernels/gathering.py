"""Generates a 2-D warp's adjoint as a gather: each cell of the source sums the samples that have a tap on it.

Those samples lie in a parallelogram, which is walked row by row. Only its bounds are worked out here. Each weight
is the warp's own, so the bounds need only be wide enough.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from warpfold.jit.value import F64, I32, Value, maximum, minimum, multiply_add, where
from warpfold.kernels.coordinates import span_of
from warpfold.kernels.indexing import Point
from warpfold.kernels.numbers import Parts, float_type
from warpfold.kernels.sampling import Sampler, weight_of


class Band(NamedTuple):
    """The samples (x, y) with |a · x + b · y + c| ≤ `radius`."""

    a: Value
    b: Value
    c: Value
    radius: Value


class Gatherer(Sampler):
    """The axes' positions are cells of the warp's source, and their sizes are those of its result."""

    def sample(self, points: Sequence[Point]) -> list[Value]:
        code, number, (width, height) = self.code, self.node.format, self.sizes
        cells = [
            self.indexer.index(axis.position, self.memory.every_lane(points[0])).to(I32) for axis in self.node.axes
        ]
        bands = [self._band(row, cell) for row, cell in zip(self.matrix, cells)]
        half_width = width.to(F64) * 0.5
        columns = Band(code.constant(F64, 1.0), code.constant(F64, 0.0), -half_width, half_width)
        # With the image's own edges among the bands, a thin parallelogram costs only the rows in which it meets them.
        top, bottom = span_of([_shadow(*pair) for pair in combinations([*bands, columns], 2)], height)
        zeros = [code.constant(float_type(number), 0.0).splat(self.lanes)] * (len(points) * number.parts)

        def add_row(row: Value, totals: Parts) -> Parts:
            y = top + row
            left, right = span_of([(a, multiply_add(b, y.to(F64), c), radius) for a, b, c, radius in bands], width)
            sums = code.accumulate(
                (right - left).greatest(),
                zeros,
                lambda column, sums: self._added(sums, points, cells, (left + column, y)),
            )
            return [total + part for total, part in zip(totals, sums)]

        totals = code.choose(
            self.is_valid, lambda: code.accumulate((bottom - top).greatest(), zeros, add_row), lambda: zeros
        )
        return self.encoded(totals)

    def _band(self, row: Sequence[Value], cell: Value) -> Band:
        """The samples whose taps reach `cell` on one axis of the source, with room for any rounding."""
        scale = 1 / maximum(maximum(abs(row[0]), abs(row[1])), 1)  # so that no product overflows
        a, b, c = (entry * scale for entry in row)
        extent = abs(a) * self.sizes[0].to(F64) + abs(b) * self.sizes[1].to(F64) + abs(c)
        radius = multiply_add(extent, 2.0**-46, scale * (self.taps / 2 + 2.0**-12))
        return Band(a, b, c - cell.to(F64) * scale, radius)

    def _added(self, sums: Parts, points: Sequence[Point], cells: Sequence[Value], at: Sequence[Value]) -> Parts:
        """`sums`, plus what the sample `at` owes to `cells`: nothing, if it is past the end or has no tap there."""
        weight = self.code.constant(float_type(self.node.format), 1.0)
        for position, size, cell, first, weights in zip(at, self.sizes, cells, *self.locate(at)):
            own = weight * weight_of(weights, cell - first).to(weight.element) if self.taps > 1 else weight
            weight = where((cell - first).below(self.taps) & (position < size), own, 0)
        inside = [minimum(position, size - 1) for position, size in zip(at, self.sizes)]
        samples = self.evaluate(
            self.memory, self.node.interior, self.bound(points, [axis.cell for axis in self.node.axes], inside)
        )
        terms = [part for bits in samples for part in self.arithmetic.decode(bits, self.node.format)]
        return [where(weight.equals(0), total, multiply_add(weight, term, total)) for total, term in zip(sums, terms)]


def _shadow(first: Band, second: Band) -> tuple[Value, Value, Value]:
    """The rows in which two bands meet, as the (slope, offset, radius) of a condition on y."""
    radius = abs(second.a) * first.radius + abs(first.a) * second.radius
    return second.a * first.b - first.a * second.b, second.a * first.c - first.a * second.c, radius
