"""The function around a CPU kernel: `kernel(numbers, pointers, first task, last task)`.

It returns whether it had the memory to run.
"""

from typing import Any

from warpfold.jit.function import Function
from warpfold.jit.targets import Target
from warpfold.jit.value import BOOL, I64, POINTER, Value, maximum, minimum
from warpfold.kernels import running
from warpfold.kernels.cpu.tasks import Task
from warpfold.kernels.indexing import Indexer, Point
from warpfold.kernels.memory import Buffers
from warpfold.kernels.nest import first_iterations, loop_variable
from warpfold.kernels.template import Template


def begin(module: Any, name: str, template: Template, *, gpu: bool, checked: bool) -> tuple[Indexer, Buffers]:
    """A function for the host. In the checked mode, one more pointer follows the buffers'."""
    code = Function(module, name, [POINTER, POINTER, I64, I64], BOOL)
    numbers, table = code.arguments[:2]

    def pointer(k: int) -> Value:
        return code.at_entry(("pointer", k), lambda: code.load(code.offset(table, 8 * k), POINTER, 8))

    pointers = [pointer(k) for k in range(template.buffers)]
    fault = pointer(len(pointers)) if checked else None
    return Indexer(code, template, numbers, gpu=gpu), Buffers(pointers, fault=fault)


def generate(template: Template, target: Target, checked: bool, module: Any, name: str) -> None:
    indexer, buffers = begin(module, name, template, gpu=False, checked=checked)
    code = indexer.code
    if template.shared_bytes:
        buffers = buffers._replace(shared=code.heap(template.shared_bytes))
    first, stop = [task * indexer.number(template.passes or 1) for task in code.arguments[2:]]
    with code.when(code.has_memory()), code.loop(first, stop) as task:
        if template.passes:
            running.begin_pass(indexer)
        firsts = first_iterations(indexer, task)
        stops = [
            minimum(start + indexer.number(counter.block or 1), indexer.number(counter.iterations))
            for start, counter in zip(firsts, template.counters)
        ]
        Task(indexer, _prefetching(indexer, buffers, task), target, firsts, stops).emit()
    if template.streamed_bytes or template.stretch:
        code.builder.fence("seq_cst")  # streamed stores are not ordered with the store that reports the end
    code.finish(code.has_memory())


def _prefetching(indexer: Indexer, buffers: Buffers, task: Value) -> Buffers:
    """The buffers, with the way to the next task's memory."""
    template = indexer.template
    if not template.prefetched:
        return buffers
    starts = _task_start(indexer, task), _task_start(indexer, task + 1)
    here, there = [Point(dict(enumerate(start))).or_zero() for start in starts]
    ahead = {
        access.buffer: minimum(indexer.distance(access.address, here, there), indexer.number(horizon))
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
