"""The function around a CPU kernel: `kernel(numbers, pointers, first task, last task)`."""

from collections import defaultdict
from contextlib import ExitStack
from typing import Any

from warpfold.jit.function import Function
from warpfold.jit.targets import Target
from warpfold.jit.value import I64, POINTER, Value, minimum
from warpfold.kernels.indexing import Indexer, Point
from warpfold.kernels.memory import Buffers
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
    with code.loop(*code.arguments[2:]) as task, ExitStack() as nest:
        here, there = _task_start(indexer, task), _task_start(indexer, task + 1)
        ahead = {
            each.buffer: indexer.index(each.address, there) - indexer.index(each.address, here)
            for each in template.prefetched
        }
        variables: dict[int, Value] = {}
        for k, (counter, iteration) in enumerate(zip(template.counters, first_iterations(indexer, task))):
            back = cells_back(indexer, buffers, counter, variables)
            if counter.block:
                stop = minimum(iteration + indexer.number(counter.block), indexer.number(counter.iterations))
                iteration = nest.enter_context(code.loop(iteration, stop))
            variables[k] = loop_variable(indexer, counter, iteration, back)
        tile_evaluator(indexer, buffers._replace(ahead=ahead), template.bodies[0], target, gpu=False).tile(
            Point(variables)
        )
    if template.streams:
        code.builder.fence("seq_cst")  # streamed stores are not ordered with the store that reports the end
    code.finish()


def _task_start(indexer: Indexer, task: Value) -> Point:
    """The first cell of a task; past the last task, still some cell."""
    loops = zip(indexer.template.counters, first_iterations(indexer, task))
    starts = [minimum(loop_variable(indexer, counter, first), indexer.number(counter.last)) for counter, first in loops]
    return Point(defaultdict(int, enumerate(starts)))
