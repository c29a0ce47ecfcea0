"""Generates a warp's adjoint: the same taps and weights, adding to the source instead of reading it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from warpfold.jit.value import Value, where
from warpfold.kernels.indexing import Point
from warpfold.kernels.numbers import float_type
from warpfold.kernels.sampling import Sampler, Weights, weight_of
from warpfold.kernels.template import Access, Node, Select, Test
from warpfold.program.values import REACH


class Scatterer(Sampler):
    def scatter(self, points: Sequence[Point]) -> None:
        node, lanes = self.node, self.memory.every_lane(points[0])
        firsts, weights = self.locate([self.indexer.index(axis.position, lanes) for axis in node.axes])
        kind = float_type(node.format)
        parts = [[bits.view(kind) for bits in self.evaluate(self.memory, part, points)] for part in node.scattered]
        operands = list(zip(*parts))

        def into(source: Node, names: Sequence[int], shift: int, unrolled: int) -> Callable[[], None]:
            at = self.bound(points, names, [first + shift for first in firsts])
            return lambda: self._taps(source, at, weights, unrolled, self.code.constant(kind, 1.0), operands)

        with self.code.when(self.is_valid):
            self.code.branch(
                self.lies_inside(firsts, self.taps).all(),
                into(node.interior, [axis.cell for axis in node.axes], 0, node.unrolled[0]),
                into(node.anywhere, [axis.far for axis in node.axes], REACH, 0),
            )

    def _taps(
        self,
        source: Node,
        points: Sequence[Point],
        weights: Weights,
        unrolled: int,
        weight: Value,
        operands: Sequence[Sequence[Value]],
    ) -> None:
        """Go through the taps of each axis that has `weights`. `weight` is the product for the other axes."""
        if not weights:
            for point, (value, *grids) in zip(points, operands):
                self._add(source, point, _on_grid(where(weight.equals(0), 0, weight * value), grids))
            return
        *inner, own = weights

        def visit(tap: Value | int) -> None:
            at = [point.bind(self.node.axes[len(inner)].tap, tap) for point in points]
            product = weight * weight_of(own, tap).to(weight.element) if self.taps > 1 else weight
            self._taps(source, at, inner, unrolled, product, operands)

        if len(inner) < unrolled:
            for tap in range(self.taps):
                visit(tap)
        else:
            with self.code.loop(0, self.indexer.number(self.taps)) as counter:
                visit(counter)

    def _add(self, source: Node, point: Point, terms: Value) -> None:
        guards: list[Test] = []
        while isinstance(source, Select):
            guards += source.tests
            source = source.value
        assert isinstance(source, Access)
        self.memory.add(source, point, terms.splat(self.lanes), guards)


def _on_grid(term: Value, grids: Sequence[Value]) -> Value:
    """`term` rounded to the last grid, less what the one before it holds."""
    for coarse in grids[:-1]:
        dropped = term - (term + coarse - coarse)
        term = where(dropped.equals(dropped), dropped, 0)  # an infinity is all in the coarse sum
    return term + grids[-1] - grids[-1] if grids else term
