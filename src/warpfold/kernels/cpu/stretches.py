"""Generates the two ways to write a contiguous stretch of the target without reading its cache lines first."""

from collections.abc import Callable

from warpfold.jit.value import I8, POINTER, Value, minimum, vector, where
from warpfold.kernels.cpu.lines import PAGE
from warpfold.kernels.cpu.staged_tiles import ROWS_STAGE_BYTES
from warpfold.kernels.cpu.streaming import STAGE_BYTES
from warpfold.kernels.indexing import Point
from warpfold.kernels.memory import Memory, Stage
from warpfold.kernels.structure import LINE
from warpfold.kernels.template import Access, Stretch

_SLOW_LEAD = 31  # bytes
_ROWS_AHEAD = 8  # a store that has to wait for its line holds up all the streamed ones behind it


def write(stretch: Stretch, memory: Memory, first: Point, last: Point, compute: Callable[[Stage | None], None]) -> None:
    """Write the tiles from `first` to `last`. `compute` stores them one by one, in a stage if given one."""
    body = memory.body
    extents = {**dict(body.unrolled), body.lane: body.lanes}
    first = Point({**first.values, **dict.fromkeys(extents, 0)})
    last = Point({**last.values, **{name: extent - 1 for name, extent in extents.items()}})
    if stretch.stage:
        _streamed_rows(stretch.target, stretch.stage, memory, first, last, compute)
        return
    start, end = (memory.indexer.index(stretch.target.address, point) for point in (first, last))
    size = end - start + stretch.target.size
    target = memory.span(stretch.target, start, size)
    if (source := stretch.source) is None:
        memory.check(size <= STAGE_BYTES)
        _streamed(target, size, lambda stage: compute(Stage(stage, start, size)))
        return
    low, high = (memory.indexer.index(source.address, point) for point in (first, last))
    # On Zen 3, `memcpy` is ten times slower if the target lies a few bytes further into its page than the source.
    lead = memory.code.address(target) - memory.code.address(memory.span(source, low, 1)) & PAGE - 1
    memory.code.branch(
        (high - low).equals(end - start) & ~(lead - 1).below(_SLOW_LEAD),
        lambda: _copy(target, memory.span(source, low, size), size),
        lambda: compute(None),
    )


def _streamed(target: Value, size: Value, fill: Callable[[Value], None]) -> None:
    """Have a stage on the stack filled, and flush it."""
    code, skew = target.code, target.code.address(target) & LINE - 1
    stage = code.offset(code.stack(STAGE_BYTES + LINE), skew)
    code.prefetch(target)
    code.prefetch(code.offset(target, size - 1))
    fill(stage)
    _flush(target, stage, size)


def _streamed_rows(
    target: Access, stage: Access, memory: Memory, first: Point, last: Point, compute: Callable[[Stage], None]
) -> None:
    """Have a stage of many rows filled, and flush each. The last loop and the lanes both step from row to row."""
    code, indexer, body = memory.code, memory.indexer, memory.body
    along = len(indexer.template.counters) - 1
    first_row_end = last.bind(along, first.values[along]).bind(body.lane, 0)
    start, row_end, end = (indexer.index(stage.address, point) for point in (first, first_row_end, last))
    size, whole = row_end - start + stage.size, end - start + stage.size
    memory.check(whole <= ROWS_STAGE_BYTES)
    block = code.heap(ROWS_STAGE_BYTES)
    compute(Stage(block, start, whole))
    rows = indexer.number(body.lanes) + last.values[along] - first.values[along]
    is_joined = whole.equals(rows * size)  # the stage has no gaps only if the target has none
    rows, size = where(is_joined, 1, rows), where(is_joined, whole, size)
    with code.loop(0, rows) as row:
        later = first.bind(body.lane, minimum(row + _ROWS_AHEAD, rows - 1))
        _prefetch_ragged_ends(memory.span(target, indexer.index(target.address, later), size), size)
        here, there = (indexer.index(access.address, first.bind(body.lane, row)) for access in (stage, target))
        _flush(memory.span(target, there, size), code.offset(block, here - start), size)


def _prefetch_ragged_ends(target: Value, size: Value) -> None:
    """Only those, since a line that is streamed must not be read first."""
    code = target.code
    for edge in target, code.offset(target, size):
        with code.when(~(code.address(edge) & LINE - 1).equals(0)):
            code.prefetch(edge)


def _flush(target: Value, stage: Value, size: Value) -> None:
    """Store whole lines past the caches, and the ragged ends through them."""
    code = target.code
    head = minimum(-code.address(target) & LINE - 1, size)
    lines = (size - head) >> LINE.bit_length() - 1
    with code.when(lines > 0), code.loop(0, lines) as line:
        at = head + line * LINE
        code.stream(code.offset(target, at), code.load(code.offset(stage, at), vector(I8, LINE)))
    tail = head + lines * LINE
    _copy(target, stage, head)
    _copy(code.offset(target, tail), code.offset(stage, tail), size - tail)


def _copy(target: Value, source: Value, size: Value) -> None:
    target.code.call("memcpy", POINTER, target, source, size)
