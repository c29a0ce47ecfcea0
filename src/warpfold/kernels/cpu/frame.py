"""The function around a CPU kernel: `kernel(numbers, pointers, first task, last task)`."""

from contextlib import ExitStack
from typing import Any

from warpfold.jit.function import Function
from warpfold.jit.targets import Target
from warpfold.jit.value import I64, POINTER, Value, minimum
from warpfold.kernels.indexing import Indexer
from warpfold.kernels.memory import Buffers
from warpfold.kernels.nest import emit_tile, first_iterations, loop_variable
from warpfold.kernels.template import Template


def begin(module: Any, name: str, template: Template, *, gpu: bool, checked: bool) -> tuple[Indexer, Buffers]:
    """A function for the host. In the checked mode, one more pointer follows the buffers'."""
    code = Function(module, name, [POINTER, POINTER, I64, I64])
    numbers, table = code.arguments[:2]

    def pointer(k: int) -> Value:
        return code.at_entry(("pointer", k), lambda: code.load(code.offset(table, 8 * k), POINTER, 8))

    pointers = [pointer(k) for k in range(template.buffers)]
    return Indexer(code, template, numbers, gpu=gpu), Buffers(
        pointers, fault=pointer(len(pointers)) if checked else None
    )


def generate(template: Template, target: Target, checked: bool, module: Any, name: str) -> None:
    indexer, buffers = begin(module, name, template, gpu=False, checked=checked)
    code = indexer.code
    with code.loop(*code.arguments[2:]) as task, ExitStack() as nest:
        variables = {}
        for k, (counter, iteration) in enumerate(zip(template.counters, first_iterations(indexer, task))):
            if counter.block:
                stop = minimum(iteration + indexer.number(counter.block), indexer.number(counter.iterations))
                iteration = nest.enter_context(code.loop(iteration, stop))
            variables[k] = loop_variable(indexer, counter, iteration)
        emit_tile(indexer, buffers, template.bodies[0], variables, target, gpu=False)
    code.finish()
