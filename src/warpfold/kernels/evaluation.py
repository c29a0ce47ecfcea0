"""Generates the code for one tile of a kernel: its value at each unrolled point, and the stores."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from warpfold.jit.shuffles import blend, permute_bytes
from warpfold.jit.value import I8, I32, I64, Value, integer, pack, vector, where
from warpfold.kernels import running
from warpfold.kernels.block_sampling import BlockSampler
from warpfold.kernels.excerpt_sampling import ExcerptSampler
from warpfold.kernels.gathering import Gatherer
from warpfold.kernels.indexing import Point
from warpfold.kernels.memory import Guards, Memory
from warpfold.kernels.numbers import Arithmetic
from warpfold.kernels.row_sampling import RowSampler
from warpfold.kernels.sampling import Fetch, Sampler, is_double
from warpfold.kernels.scattering import Scatterer
from warpfold.kernels.stepping import SteppedSampler
from warpfold.kernels.structure import ceil_power
from warpfold.kernels.template import (
    Access,
    Bits,
    Form,
    Interpolation,
    Node,
    Operation,
    Picked,
    Row,
    Running,
    Select,
    Total,
    interpolation,
)
from warpfold.kernels.upright_sampling import UprightSampler

_DISTANCE_BYTES = 8


class Evaluator:
    """Works on all of a tile's points at once, so that they share loops and branches."""

    def __init__(self, memory: Memory, arithmetic: Arithmetic, sample: Fetch | None = None) -> None:
        """`sample` stands in for the general way to sample."""
        self.memory, self.arithmetic, self.sample = memory, arithmetic, sample
        self.code, self.indexer, self.body = memory.code, memory.indexer, memory.body

    def tile(self, origin: Point) -> None:
        body = self.body
        unrolled = sorted(body.unrolled, key=lambda pair: pair[0] == body.across)
        names = [name for name, _ in unrolled]
        cells = itertools.product(*[range(extent) for _, extent in unrolled])
        points = [Point({**origin.values, **dict(zip(names, cell))}) for cell in cells]
        if isinstance(body.value, Interpolation) and body.value.scattered:
            Scatterer(body.value, self.memory, self.arithmetic, self._values_in, points[0]).scatter(points)
            return
        vectors = self.vectors(body.value, points, ())
        width = 1 if body.across is None else unrolled[-1][1]
        with self.code.when(self.indexer.holds(body.is_final, origin)) if body.is_final else nullcontext():
            for first in range(0, len(points), width):
                self.memory.store(points[first], vectors[first : first + width])

    def vectors(self, node: Node, points: Sequence[Point], guards: Guards) -> list[Value]:
        return [value.splat(self.body.lanes) for value in self.values(node, points, guards)]

    def values(self, node: Node, points: Sequence[Point], guards: Guards) -> list[Value]:
        """The bits of `node` at each point: a vector, or a scalar where all lanes agree."""
        if isinstance(node, Access):
            return [self.memory.load(node, point, guards) for point in points]
        if isinstance(node, Form):
            return [self.indexer.index(node, self.memory.every_lane(point)).to(I32) for point in points]
        if isinstance(node, Bits):
            words = pack([self.indexer.number(slot, I64) for slot in node.slots])
            return [words.view(integer(8 * len(node.slots)))[0].to(integer(ceil_power(node.size)))] * len(points)
        if isinstance(node, Operation):
            operands = [self.values(operand, points, guards) for operand in node.operands]
            if node.name == "blend":
                return [blend(*each, lanes=self.body.lanes) for each in zip(*operands)]
            return [self.arithmetic.apply(node.name, each, node.formats) for each in zip(*operands)]
        if isinstance(node, Select):
            return self._select(node, points, guards)
        if isinstance(node, Total):
            return self._total(node, points, guards)
        if isinstance(node, Running):
            return running.add(node, self.vectors(node.value, points, guards), points[0], self.memory, self.arithmetic)
        if isinstance(node, Picked):
            return self._picked(node, points)
        return (self.sample or self.sampler(node, points[0]).sample)(points)

    def sampler(self, node: Interpolation, point: Point) -> Sampler:
        kind = Gatherer if node.is_adjoint else BlockSampler if node.layout else Sampler
        return kind(node, self.memory, self.arithmetic, self._values_in, point)

    def row_sampler(self, first: Point, last: Point) -> RowSampler:
        """For a task's tiles, from `first` to `last`."""
        node = interpolation(self.body.value)
        assert node and isinstance(node.layout, Row)
        kind = UprightSampler if node.layout.is_upright else RowSampler if is_double(node) else SteppedSampler
        return kind(node, self.memory, self.arithmetic, self._values_in, first, last)

    def sampling(self, sample: Fetch) -> Evaluator:
        return Evaluator(self.memory, self.arithmetic, sample)

    def excerpt(self, first: Point, last: Point) -> ExcerptSampler:
        node = interpolation(self.body.value)
        assert node is not None
        return ExcerptSampler(node, self.memory, self.arithmetic, self._values_in, first, last)

    def _values_in(self, memory: Memory, node: Node, points: Sequence[Point]) -> list[Value]:
        return Evaluator(memory, self.arithmetic).values(node, points, ())

    def _select(self, node: Select, points: Sequence[Point], guards: Guards) -> list[Value]:
        """Points that have the same mask share a branch, and so whatever else they have in common."""
        alike: dict[Value, list[Point]] = {}
        for point in points:
            alike.setdefault(self.memory.mask(node.tests, point), []).append(point)
        found = {
            point: value
            for mask, some in alike.items()
            for point, value in zip(some, self._chosen(node, mask, some, guards))
        }
        return [found[point] for point in points]

    def _chosen(self, node: Select, mask: Value, points: Sequence[Point], guards: Guards) -> list[Value]:
        other = partial(self.vectors, node.other, points, guards)

        def selected() -> list[Value]:
            values = self.vectors(node.value, points, (*guards, *node.tests) if node.masks else guards)
            return [where(mask, *pair) for pair in zip(values, other())] if node.masks else values

        return self.code.choose(mask.any(), selected, other) if node.branch else selected()

    def _picked(self, node: Picked, points: Sequence[Point]) -> list[Value]:
        """The points share a row of the table."""
        memory, lanes, size = self.memory, self.body.lanes, node.source.size
        row, _, first = self.indexer.parts(node.row.address, points[0])
        picks = memory.read(node.row, row, first, vector(I8, lanes * size), 1)
        mask_bytes = -(-lanes // 8) if node.has_bit_masks else lanes * size
        mask_type = integer(mask_bytes) if node.has_bit_masks else vector(I8, mask_bytes)
        starts = [self.indexer.parts(node.source.address, point) for point in points]

        def window(number: Value | int) -> tuple[Value, list[Value]]:
            record = row + number * (node.parts * _DISTANCE_BYTES + mask_bytes)
            *places, last = [first + lanes * size + k * _DISTANCE_BYTES for k in range(node.parts + 1)]
            distances, kind = [memory.read(node.row, record, at, I64, 1) for at in places], vector(I8, node.width)
            items = [[memory.read(node.source, at.scalar, at.literal, kind, 1, d) for d in distances] for at in starts]
            mask = memory.read(node.row, record, last, mask_type, 1)
            return mask, [permute_bytes(parts, picks, size) for parts in items]

        def merge(number: Value | int, merged: Sequence[Value]) -> list[Value]:
            mask, picked = window(number + 1)
            return [blend(mask, *pair, lanes=lanes) for pair in zip(picked, merged)]

        merged = window(0)[1]
        if not isinstance(node.windows, int):
            return self.code.accumulate(self.indexer.number(node.windows) - 1, merged, merge)
        for number in range(node.windows - 1):
            merged = merge(number, merged)
        return merged

    def _total(self, node: Total, points: Sequence[Point], guards: Guards) -> list[Value]:
        def add_taps(taps: Sequence[Value | int], sums: Sequence[Value]) -> list[Value]:
            terms = self.vectors(node.value, [point.bind(node.tap, tap) for tap in taps for point in points], guards)
            sums = list(sums)
            for k, term in zip(itertools.cycle(range(len(sums))), terms):
                sums[k] = self.arithmetic.apply("add", (sums[k], term), [node.format] * 3)
            return sums

        for point in points:
            self.indexer.hoist(point)
        sums = [self.code.constant(integer(node.format.size), 0).splat(self.body.lanes)] * len(points)
        if isinstance(node.taps, int):
            at_once = node.taps if interpolation(node) else 1  # a warp's channels share their coordinates
            for tap in range(0, node.taps, at_once):
                sums = add_taps(range(tap, tap + at_once), sums)
            return sums
        if isinstance(node.taps, Form):
            limits = [self.indexer.index(node.taps, self.memory.every_lane(point)) for point in points]
            count = pack([limit.greatest().to(self.indexer.scalar_type) for limit in limits]).greatest()
        else:
            count = self.indexer.number(node.taps)
        # If LLVM saw the counter, it would step each load's address apart, in more registers than a CPU has.
        gpu, opaque = self.memory.gpu, self.code.opaque
        return self.code.accumulate(count, sums, lambda tap, sums: add_taps([tap if gpu else opaque(tap)], sums))
