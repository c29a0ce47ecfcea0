"""Generates the sums that a CPU keeps from one pass over a task's tiles to the next.

Every pass meets the same tiles in the same order, so each simply takes the next place. Terms are added in the same
order as in a single pass, and give the same bits.
"""

from collections.abc import Sequence

from warpfold.jit.value import I64, Value, where
from warpfold.kernels.indexing import Indexer, Point
from warpfold.kernels.memory import Memory
from warpfold.kernels.numbers import Arithmetic
from warpfold.kernels.template import RUNNING_BYTES, Running


def begin_pass(indexer: Indexer) -> None:
    indexer.code.store(_bytes_taken(indexer), indexer.number(0, I64), 8)


def add(node: Running, terms: Sequence[Value], point: Point, memory: Memory, arithmetic: Arithmetic) -> list[Value]:
    """Add a tile's terms to what the earlier passes left, and keep that for the next."""
    code, counter, size = memory.code, _bytes_taken(memory.indexer), terms[0].lanes * node.format.size
    kept, taken = code.at_entry("running sums", lambda: code.heap(RUNNING_BYTES)), code.load(counter, I64, 8)
    code.store(counter, taken + len(terms) * size, 8)
    memory.check(taken + len(terms) * size <= RUNNING_BYTES)
    zero = code.constant(terms[0].element, 0)
    carries, sums = where(memory.indexer.holds([node.is_first], point), zero, ~zero), []
    for k, term in enumerate(terms):
        place = code.offset(code.offset(kept, taken), k * size)
        sums.append(arithmetic.apply("add", (code.load(place, term.ir.type) & carries, term), [node.format] * 3))
        code.store(place, sums[-1])
    return sums


def _bytes_taken(indexer: Indexer) -> Value:
    return indexer.code.at_entry("bytes taken", lambda: indexer.code.stack(8))
