"""Generates the loops of one of a CPU's tasks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import NamedTuple

from warpfold.jit.targets import Target
from warpfold.jit.value import Value, minimum, where
from warpfold.kernels.cpu import stretches
from warpfold.kernels.evaluation import Evaluator
from warpfold.kernels.excerpt_sampling import ExcerptSampler
from warpfold.kernels.indexing import Indexer, Point
from warpfold.kernels.memory import Buffers, Stage
from warpfold.kernels.nest import cells_back, loop_variable, tile_evaluator
from warpfold.kernels.row_sampling import Run
from warpfold.kernels.template import Body, Stretch

_ROWS_AHEAD = 4  # at which a strip prefetches its target


class Task(NamedTuple):
    """Loop k counts variable k, so the variables that are bound say which loop is next."""

    indexer: Indexer
    buffers: Buffers
    target: Target
    firsts: Sequence[Value]  # of each loop's iterations
    stops: Sequence[Value]

    def emit(self) -> None:
        template = self.indexer.template
        if template.shared_bytes:
            self.in_strips()
        elif template.stretch:
            self.in_stretches(template.stretch)
        elif template.inner_loops:
            self.in_rows()
        else:
            self.tiles({}, self.evaluator())

    def in_stretches(self, stretch: Stretch) -> None:
        with self.outer_loops() as outer:
            memory, ends = self.evaluator().memory, self.ends(outer)
            stretches.write(stretch, memory, *ends, lambda stage: self.tiles(outer, self.evaluator(stage)))

    def in_rows(self) -> None:
        """A warp, whose rows are cut into runs."""
        sampler = self.evaluator().row_sampler(*self.ends({}))
        with self.outer_loops() as outer:
            self.tiles_in_runs(outer, sampler.runs(self.ends(outer)[0]))

    def in_strips(self) -> None:
        """A warp, in strips that each have an excerpt of the source. If those would not pay, it is all one strip."""
        code, (*outer, stop), (first, last) = self.indexer.code, self.stops, self.ends({})
        whole, x, later = self.evaluator().excerpt(first, last), len(outer), self.buffers.later
        assert later
        suits, tiles, next_task = whole.suits(), whole.excerpt.strip[0] // whole.row.pixels, later(first)

        def strip_from(start: Value) -> Value:
            end = where(suits, minimum(start + tiles, stop), stop)
            strip = self._replace(firsts=[*self.firsts[:x], start], stops=[*outer, end])
            sampler = strip.evaluator().excerpt(*strip.ends({}))
            beside = first.bind(x, loop_variable(self.indexer, self.indexer.template.counters[x], end))
            following = Point({k: where(end < stop, at, next_task.values[k]) for k, at in beside.values.items()})
            is_worthwhile = suits & ~sampler.is_mostly_fill()
            code.branch(is_worthwhile, lambda: strip.from_excerpt(sampler, following), strip.in_rows)
            return end

        code.advance(self.firsts[x], stop, strip_from)

    def from_excerpt(self, sampler: ExcerptSampler, following: Point) -> None:
        """The last two loops run along y and x."""
        indexer, here, y = self.indexer, sampler.first.or_zero(), len(self.firsts) - 2
        sampler.copy(lambda body, point: self.evaluator(body=body).tile(point))
        below = here.bind(y, here.values[y] + _ROWS_AHEAD).or_zero()
        ahead = {each.buffer: indexer.distance(each.address, here, below) for each, _ in indexer.template.prefetched}
        evaluator, row = self._replace(buffers=self.buffers._replace(ahead=ahead)).evaluator(), sampler.rows(following)
        with self.outer_loops() as outer:
            self.tiles(outer, evaluator.sampling(row(self.ends(outer)[0])))

    def tiles(self, outer: Mapping[int, Value], evaluator: Evaluator) -> None:
        with self.loops(outer, len(self.firsts)) as variables:
            evaluator.tile(Point(variables))

    def tiles_in_runs(self, outer: dict[int, Value], runs: Sequence[Run]) -> None:
        """The next loop, as a loop for each region. In one loop, the rim's code would take the interior's registers."""
        code, stop = self.indexer.code, self.stops[len(outer)]

        def at(iteration: Value) -> dict[int, Value]:
            return {**outer, len(outer): self.variable(iteration, outer)}

        def each_in_turn(first: Value) -> Value:  # every tile is in some region, so this moves on
            for length, sample in runs:
                end = minimum(first + length(Point(at(first))), stop)
                with code.when(first < end), code.loop(first, end) as iteration:
                    hidden = code.opaque(iteration)  # LLVM can take 0.2 s to analyse this counter
                    self.tiles(at(hidden), self.evaluator().sampling(sample))
                first = end
            return first

        code.advance(self.firsts[len(outer)], stop, each_in_turn)

    def evaluator(self, stage: Stage | None = None, body: Body | None = None) -> Evaluator:
        body = body or self.indexer.template.bodies[0]
        return tile_evaluator(self.indexer, self.buffers._replace(stage=stage), body, self.target, gpu=False)

    def ends(self, outer: Mapping[int, Value]) -> tuple[Point, Point]:
        """The first and the last tile of the loops inside `outer`."""
        first, last = dict(outer), dict(outer)
        for k in range(len(outer), len(self.firsts)):
            first[k], last[k] = self.variable(self.firsts[k], first), self.variable(self.stops[k] - 1, last)
        return Point(first), Point(last)

    def outer_loops(self) -> AbstractContextManager[dict[int, Value]]:
        """All but those that a stretch or a row spans."""
        return self.loops({}, len(self.firsts) - self.indexer.template.inner_loops)

    @contextmanager
    def loops(self, outer: Mapping[int, Value], depth: int) -> Iterator[dict[int, Value]]:
        variables = dict(outer)
        with ExitStack() as nest:
            for k in range(len(outer), depth):
                iteration = self.firsts[k]
                if self.indexer.template.counters[k].block:
                    iteration = nest.enter_context(self.indexer.code.loop(iteration, self.stops[k]))
                variables[k] = self.variable(iteration, variables)
            yield variables

    def variable(self, iteration: Value, outer: dict[int, Value]) -> Value:
        counter = self.indexer.template.counters[len(outer)]
        if self.indexer.template.passes and counter.block and counter.step is None:
            # LLVM would step each load's address apart, in far more registers than there are.
            iteration = self.indexer.code.opaque(iteration)
        return loop_variable(self.indexer, counter, iteration, cells_back(self.indexer, self.buffers, counter, outer))
