"""The function around a CPU kernel: `kernel(numbers, pointers, first task, last task)`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from warpfold.jit.function import Function
from warpfold.jit.targets import Target
from warpfold.jit.value import I64, POINTER, Value, maximum, minimum
from warpfold.kernels import running
from warpfold.kernels.cpu import stretches
from warpfold.kernels.evaluation import Evaluator
from warpfold.kernels.indexing import Indexer, Point
from warpfold.kernels.memory import Buffers, Stage
from warpfold.kernels.nest import cells_back, first_iterations, loop_variable, tile_evaluator
from warpfold.kernels.template import Template


def begin(module: Any, name: str, template: Template, *, gpu: bool, checked: bool) -> tuple[Indexer, Buffers]:
    """A function for the host. In the checked mode, one more pointer follows the buffers'."""
    code = Function(module, name, [POINTER, POINTER, I64, I64])
    numbers, table = code.arguments[:2]

    def pointer(k: int) -> Value:
        return code.at_entry(("pointer", k), lambda: code.load(code.offset(table, 8 * k), POINTER, 8))

    pointers = [pointer(k) for k in range(template.buffers)]
    fault = pointer(len(pointers)) if checked else None
    return Indexer(code, template, numbers, gpu=gpu), Buffers(pointers, fault=fault)


def generate(template: Template, target: Target, checked: bool, module: Any, name: str) -> None:
    indexer, buffers = begin(module, name, template, gpu=False, checked=checked)
    code = indexer.code
    first, stop = [task * indexer.number(template.passes or 1) for task in code.arguments[2:]]
    with code.loop(first, stop) as task:
        if template.passes:
            running.begin_pass(indexer)
        _Task(indexer, _prefetching(indexer, buffers, task), target, task).emit()
    if template.streamed_bytes or template.stretch:
        code.builder.fence("seq_cst")  # streamed stores are not ordered with the store that reports the end
    code.finish()


class _Task:
    """Loop k counts variable k, so the variables that are bound say which loop is next."""

    def __init__(self, indexer: Indexer, buffers: Buffers, target: Target, task: Value) -> None:
        self.indexer, self.buffers, self.target, self.template = indexer, buffers, target, indexer.template
        self.firsts, (self.body,) = first_iterations(indexer, task), self.template.bodies

    def emit(self) -> None:
        if not self.template.inner_loops and not self.template.stretch:
            self.tiles({}, self.evaluator())
            return
        with self.loops({}, len(self.firsts) - self.template.inner_loops) as outer:
            first, last = dict(outer), dict(outer)
            for k in range(len(outer), len(self.firsts)):
                first[k], last[k] = self.variable(self.firsts[k], first), self.variable(self.stop(k) - 1, last)
            evaluator, ends = self.evaluator(), (Point(first), Point(last))
            if stretch := self.template.stretch:
                stretches.write(
                    stretch, evaluator.memory, *ends, lambda stage: self.tiles(outer, self.evaluator(stage))
                )
            else:
                self.tiles_in_runs(outer, evaluator.runs(*ends))

    def tiles(self, outer: Mapping[int, Value], evaluator: Evaluator) -> None:
        with self.loops(outer, len(self.firsts)) as variables:
            evaluator.tile(Point(variables))

    def tiles_in_runs(
        self, outer: dict[int, Value], runs: Sequence[tuple[Callable[[Point], Value], Evaluator]]
    ) -> None:
        """The next loop, as a loop for each region. In one loop, the rim's code would take the interior's registers."""
        code, stop = self.indexer.code, self.stop(len(outer))

        def at(iteration: Value) -> dict[int, Value]:
            return {**outer, len(outer): self.variable(iteration, outer)}

        def each_in_turn(first: Value) -> Value:  # every tile is in some region, so this moves on
            for length, evaluator in runs:
                end = minimum(first + length(Point(at(first))), stop)
                with code.when(first < end), code.loop(first, end) as iteration:
                    self.tiles(at(code.opaque(iteration)), evaluator)  # LLVM can take 0.2 s to analyse this counter
                first = end
            return first

        code.advance(self.firsts[len(outer)], stop, each_in_turn)

    def evaluator(self, stage: Stage | None = None) -> Evaluator:
        return tile_evaluator(self.indexer, self.buffers._replace(stage=stage), self.body, self.target, gpu=False)

    @contextmanager
    def loops(self, outer: Mapping[int, Value], depth: int) -> Iterator[dict[int, Value]]:
        variables = dict(outer)
        with ExitStack() as nest:
            for k in range(len(outer), depth):
                iteration = self.firsts[k]
                if self.template.counters[k].block:
                    iteration = nest.enter_context(self.indexer.code.loop(iteration, self.stop(k)))
                variables[k] = self.variable(iteration, variables)
            yield variables

    def stop(self, k: int) -> Value:
        counter, number = self.template.counters[k], self.indexer.number
        return minimum(self.firsts[k] + number(counter.block or 1), number(counter.iterations))

    def variable(self, iteration: Value, outer: dict[int, Value]) -> Value:
        counter = self.template.counters[len(outer)]
        if self.template.passes and counter.block and counter.step is None:
            # LLVM would step each load's address apart, in far more registers than there are.
            iteration = self.indexer.code.opaque(iteration)
        return loop_variable(self.indexer, counter, iteration, cells_back(self.indexer, self.buffers, counter, outer))


def _prefetching(indexer: Indexer, buffers: Buffers, task: Value) -> Buffers:
    """The buffers, with the way to the next task's memory."""
    template = indexer.template
    if not template.prefetched:
        return buffers
    starts = _task_start(indexer, task), _task_start(indexer, task + 1)
    here, there = [Point(dict(enumerate(start))).or_zero() for start in starts]
    ahead = {
        access.buffer: minimum(
            indexer.index(access.address, there) - indexer.index(access.address, here), indexer.number(horizon)
        )
        for access, horizon in template.prefetched
    }
    moves = [(b - a, indexer.number(each.last)) for a, b, each in zip(*starts, template.counters)]

    def later(point: Point) -> Point:
        moved = {k: minimum(maximum(move + point.values[k], 0), last) for k, (move, last) in enumerate(moves)}
        return Point({**point.values, **moved})

    return buffers._replace(ahead=ahead, later=later)


def _task_start(indexer: Indexer, task: Value) -> list[Value]:
    """The first cell of a task; past the last task, still some cell."""
    loops = zip(indexer.template.counters, first_iterations(indexer, task))
    return [minimum(loop_variable(indexer, counter, first), indexer.number(counter.last)) for counter, first in loops]
