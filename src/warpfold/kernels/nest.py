"""What every kernel's frame needs: which iterations a task has, and the tile at each."""

from warpfold.jit.targets import Target
from warpfold.jit.value import Value, maximum, minimum
from warpfold.kernels.evaluation import Evaluator
from warpfold.kernels.indexing import Indexer, Point
from warpfold.kernels.memory import Buffers, Memory
from warpfold.kernels.numbers import Arithmetic
from warpfold.kernels.template import Body, Counter, Param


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


def cells_back(indexer: Indexer, buffers: Buffers, counter: Counter, outer: dict[int, Value]) -> Value | None:
    """For a loop whose tiles are aligned: how far past the alignment its row starts, at the `outer` variables."""
    if counter.along is None:
        return None
    access, mask = counter.along
    start = indexer.index(access.address, Point(outer).or_zero()) - indexer.number(Param(2 * access.buffer))
    address = start + indexer.code.address(buffers.pointers[access.buffer])
    return (address & indexer.number(mask)) >> access.size.bit_length() - 1


def tile_evaluator(indexer: Indexer, buffers: Buffers, body: Body, target: Target, *, gpu: bool) -> Evaluator:
    return Evaluator(Memory(indexer, buffers, body, target, gpu=gpu), Arithmetic(target))
