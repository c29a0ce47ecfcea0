"""What every kernel's frame needs: which iterations a task has, and the tile at each."""

from warpfold.jit.targets import Target
from warpfold.jit.value import Value, maximum, minimum
from warpfold.kernels.evaluation import Evaluator
from warpfold.kernels.indexing import Indexer, Point
from warpfold.kernels.memory import Buffers, Memory
from warpfold.kernels.numbers import Arithmetic
from warpfold.kernels.template import Body, Counter


def first_iterations(indexer: Indexer, task: Value) -> list[Value]:
    """For each loop, the iteration at which `task` starts."""
    firsts = []
    for k, counter in reversed(list(enumerate(indexer.template.counters))):
        divisor = indexer.divisor(counter.blocks)
        block, task = (task % divisor, task // divisor) if k else (task, task)
        firsts.append(block * indexer.number(counter.block) if counter.block else block)
    return firsts[::-1]


def loop_variable(indexer: Indexer, counter: Counter, iteration: Value, back: Value | None = None) -> Value:
    """Where a loop's tile starts, if tiles are moved `back` by some cells. The first and last stay inside."""
    if counter.step is None:
        return iteration
    start = iteration * indexer.number(counter.step)
    return minimum(start if back is None else maximum(start - back, 0), indexer.number(counter.last))


def emit_tile(
    indexer: Indexer, buffers: Buffers, body: Body, variables: dict[int, Value], target: Target, *, gpu: bool
) -> None:
    memory = Memory(indexer, buffers, body, gpu=gpu)
    Evaluator(memory, Arithmetic(target)).tile(Point(variables))
