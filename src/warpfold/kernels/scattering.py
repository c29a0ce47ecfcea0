"""Generates a warp's adjoint: the same taps and weights, adding to the source instead of reading it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from operator import or_

from warpfold.jit.shuffles import concatenate, interleave
from warpfold.jit.value import I32, POINTER, Value, maximum, minimum, vector, where
from warpfold.kernels.indexing import Point
from warpfold.kernels.numbers import float_type
from warpfold.kernels.sampling import Sampler, Weights, weight_of
from warpfold.kernels.template import Access, Node, Select, Test
from warpfold.program.values import REACH

_PREFETCH_ROWS, _PREFETCH_BYTES = 8, 2048  # ahead in the source, and in the samples
Term = tuple[Point, Value]  # where the lanes add, and what


class Scatterer(Sampler):
    def scatter(self, points: Sequence[Point]) -> None:
        node, code, lanes = self.node, self.code, self.memory.every_lane(points[0])
        if not self.memory.gpu:
            self._clear_at_start(points)
        firsts, weights = self.locate([self.indexer.index(axis.position, lanes) for axis in node.axes])
        kind = float_type(node.format)
        if self.taps == 1:
            weights = [[code.constant(kind, 1.0)]] * len(firsts)
        memory = self.memory.prefetching(dict.fromkeys(range(self.indexer.template.buffers), _PREFETCH_BYTES))
        parts = [[bits.view(kind) for bits in self.evaluate(memory, part, points)] for part in node.scattered]
        operands = list(zip(*parts))

        def into(source: Node, names: Sequence[int], unrolled: int, firsts: Sequence[Value], weights: Weights) -> None:
            at = self.bound(points, names, firsts)
            self._add(source, self._terms(source, at, weights, unrolled, code.constant(kind, 1.0), operands))

        def interior() -> None:
            moved = zip(*map(self._moved_in, firsts, weights, self.sizes)) if moves_in else (firsts, weights)
            into(node.interior, [axis.cell for axis in node.axes], node.unrolled[0], *moved)

        def anywhere() -> None:
            into(node.anywhere, [axis.far for axis in node.axes], 0, [first + REACH for first in firsts], weights)

        is_constant = node.border == "constant"
        moves_in = is_constant and not self.memory.gpu  # adding zeros is quicker than a branch for each lane
        with code.when(self.is_valid & self.touches(firsts, self.taps).any() if is_constant else self.is_valid):
            fits = self.lies_inside([size & 0 for size in self.sizes] if moves_in else firsts, self.taps)
            code.branch(fits.all(), interior, anywhere)

    def _clear_at_start(self, points: Sequence[Point]) -> None:
        """A task's first tile clears its planes, which also brings them into the cache."""
        code, index, source = self.code, self.indexer.index, self.source
        size = math.prod(
            [self.indexer.number(axis.size) for axis in self.node.axes], start=self.indexer.number(source.size)
        )
        with code.when(reduce(or_, [index(axis.position, points[0].or_zero()) for axis in self.node.axes]).equals(0)):
            for point in points:
                plane = self.memory.span(source, index(source.address, point.or_zero()), size)
                code.call("memset", POINTER, plane, code.constant(I32, 0), size)

    def _moved_in(self, first: Value, weights: Sequence[Value], size: Value) -> tuple[Value, list[Value]]:
        """One axis's taps, moved inside the source. Cells keep their weights, and those that had none get zero."""
        moved = minimum(maximum(first, 0), size - self.taps)
        shifted = [self.code.constant(weights[0].element, 0.0)] * self.taps
        for new, old in itertools.product(range(self.taps), repeat=2):
            shifted[new] = where((moved - first).equals(old - new), weights[old], shifted[new])
        return moved, shifted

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
            product = weight * weight_of(own, tap).to(weight.element)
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
                if lane % 8 == 0:
                    code.prefetch(code.offset(pointer, ahead))
                term = code.load(code.offset(staged[common, offsets, end], lane * size), kind)
                code.store(pointer, code.load(pointer, kind) + term)


def _on_grid(term: Value, grids: Sequence[Value]) -> Value:
    """`term` rounded to the last grid, less what the one before it holds."""
    for coarse in grids[:-1]:
        dropped = term - (term + coarse - coarse)
        term = where(dropped.equals(dropped), dropped, 0)  # an infinity is all in the coarse sum
    return term + grids[-1] - grids[-1] if grids else term
