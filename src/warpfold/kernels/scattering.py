"""Generates a warp's adjoint: the same taps and weights, adding to the source instead of reading it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from warpfold.jit.shuffles import concatenate, interleave
from warpfold.jit.value import Value, vector, where
from warpfold.kernels.indexing import Point
from warpfold.kernels.numbers import float_type
from warpfold.kernels.sampling import Sampler, Weights, weight_of
from warpfold.kernels.template import Access, Node, Select, Test
from warpfold.program.values import REACH

_PREFETCH_ROWS = 8
Term = tuple[Point, Value]  # where the lanes add, and what


class Scatterer(Sampler):
    def scatter(self, points: Sequence[Point]) -> None:
        node, lanes = self.node, self.memory.every_lane(points[0])
        firsts, weights = self.locate([self.indexer.index(axis.position, lanes) for axis in node.axes])
        kind = float_type(node.format)
        parts = [[bits.view(kind) for bits in self.evaluate(self.memory, part, points)] for part in node.scattered]
        operands = list(zip(*parts))

        def into(source: Node, names: Sequence[int], shift: int, unrolled: int) -> None:
            at = self.bound(points, names, [first + shift for first in firsts])
            self._add(source, self._terms(source, at, weights, unrolled, self.code.constant(kind, 1.0), operands))

        def elsewhere() -> None:
            with self.code.when(self.touches(firsts, self.taps).any()) if node.border == "constant" else nullcontext():
                into(node.anywhere, [axis.far for axis in node.axes], REACH, 0)

        with self.code.when(self.is_valid):
            interior = partial(into, node.interior, [axis.cell for axis in node.axes], 0, node.unrolled[0])
            self.code.branch(self.lies_inside(firsts, self.taps).all(), interior, elsewhere)

    def _terms(
        self,
        source: Node,
        points: Sequence[Point],
        weights: Weights,
        unrolled: int,
        weight: Value,
        operands: Sequence[Sequence[Value]],
    ) -> list[Term]:
        """For the taps of each axis that has `weights`; those of a loop are added in it. `weight` is the others'."""
        if not weights:
            terms = [_on_grid(where(weight.equals(0), 0, weight * value), grids) for value, *grids in operands]
            return [(point, term.splat(self.lanes)) for point, term in zip(points, terms)]
        *inner, own = weights

        def visit(tap: Value | int) -> list[Term]:
            at = [point.bind(self.node.axes[len(inner)].tap, tap) for point in points]
            product = weight * weight_of(own, tap).to(weight.element) if self.taps > 1 else weight
            return self._terms(source, at, inner, unrolled, product, operands)

        if len(inner) < unrolled:
            return [term for tap in range(self.taps) for term in visit(tap)]
        with self.code.loop(0, self.indexer.number(self.taps)) as counter:
            self._add(source, visit(counter))
        return []

    def _add(self, source: Node, terms: Sequence[Term]) -> None:
        guards: list[Test] = []
        while isinstance(source, Select):
            guards += source.tests
            source = source.value
        assert isinstance(source, Access)
        if self.memory.gpu or guards:
            for point, term in terms:
                self.memory.add(source, point, term, guards)
        elif terms:
            self._add_in_runs(source, terms)

    def _add_in_runs(self, source: Access, terms: Sequence[Term]) -> None:
        """Add each lane's neighbouring terms at once. Lanes take turns four apart, since neighbours share cells."""
        code, memory, ahead = self.code, self.memory, self.distance_to_row(_PREFETCH_ROWS)
        runs: dict[tuple[Value, Value | None, int], list[Value]] = {}  # by the address after each
        addresses = [self.indexer.parts(source.address, memory.every_lane(point)) for point, _ in terms]
        for (common, offsets, literal), (_, term) in sorted(zip(addresses, terms), key=lambda pair: pair[0].literal):
            runs[common, offsets, literal + source.size] = [*runs.pop((common, offsets, literal), ()), term]
        staged = {end: memory.spilled(concatenate(interleave(run))) for end, run in runs.items()}
        for lane in sorted(range(self.lanes), key=lambda lane: lane % 4):
            for (common, offsets, end), run in runs.items():
                kind, size = vector(run[0].element, len(run)), len(run) * source.size
                own = common if offsets is None else common + memory.apart(offsets)[lane]
                pointer = memory.span(source, own + (end - size), size)
                if lane % 2 == 0:
                    code.prefetch(code.offset(pointer, ahead))
                term = code.load(code.offset(staged[common, offsets, end], lane * size), kind)
                code.store(pointer, code.load(pointer, kind) + term)


def _on_grid(term: Value, grids: Sequence[Value]) -> Value:
    """`term` rounded to the last grid, less what the one before it holds."""
    for coarse in grids[:-1]:
        dropped = term - (term + coarse - coarse)
        term = where(dropped.equals(dropped), dropped, 0)  # an infinity is all in the coarse sum
    return term + grids[-1] - grids[-1] if grids else term
