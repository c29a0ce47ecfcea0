"""Generates a warp's adjoint: the same taps and weights, adding to the source instead of reading it."""

from __future__ import annotations

from collections.abc import Sequence

from warpfold.jit.value import F64, Value, where
from warpfold.kernels.indexing import Point
from warpfold.kernels.sampling import Sampler, Weights, weight_of
from warpfold.kernels.template import Access, Node, Select
from warpfold.program.values import REACH


class Scatterer(Sampler):
    def scatter(self, points: Sequence[Point]) -> None:
        node, lanes = self.node, self.memory.every_lane(points[0])
        firsts, weights = self.locate([self.indexer.index(axis.position, lanes) for axis in node.axes])
        operands = [[bits.view(F64) for bits in self.evaluate(self.memory, part, points)] for part in node.scattered]
        far = self.bound(points, [axis.far for axis in node.axes], [first + REACH for first in firsts])
        with self.code.when(self.is_valid):
            self._taps(far, weights, self.code.constant(F64, 1.0), list(zip(*operands)))

    def _taps(
        self, points: Sequence[Point], weights: Weights, weight: Value, operands: Sequence[Sequence[Value]]
    ) -> None:
        """Go through the taps of each axis that has `weights`. `weight` is the product for the other axes."""
        if not weights:
            for point, (value, *grids) in zip(points, operands):
                self._add(point, weight, value, grids)
            return
        *inner, own = weights

        def visit(tap: Value | int) -> None:
            product = weight * weight_of(own, tap).to(F64) if self.taps > 1 else weight
            self._taps([point.bind(self.node.axes[len(inner)].tap, tap) for point in points], inner, product, operands)

        if len(inner) < self.node.unrolled[0]:
            for tap in range(self.taps):
                visit(tap)
        else:
            with self.code.loop(0, self.indexer.number(self.taps)) as tap_counter:
                visit(tap_counter)

    def _add(self, point: Point, weight: Value, value: Value, grids: Sequence[Value]) -> None:
        source: Node = self.node.anywhere
        mask = ~weight.equals(0)
        while isinstance(source, Select):
            mask &= self.memory.mask(source.tests, point)
            source = source.value
        assert isinstance(source, Access)
        term = weight * value
        for coarse in grids[:-1]:
            dropped = term - (term + coarse - coarse)
            term = where(dropped.equals(dropped), dropped, 0)  # an infinity is all in the coarse sum
        self.memory.add(source, point, (term + grids[-1] - grids[-1]).splat(self.lanes), mask.splat(self.lanes))
