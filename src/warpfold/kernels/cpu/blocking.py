"""How a CPU kernel meets the caches: the box of iterations in a task, and what is prefetched, aligned or streamed.

Tasks are small, and each prefetches the next one's memory as it goes. That hides the latency of strided access,
which the hardware's prefetchers cannot foresee.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from warpfold.kernels.schedule import Loop, Phase, Schedule, Tiling
from warpfold.kernels.structure import by_stride, main_read
from warpfold.program.index import Var
from warpfold.program.statement import Statement
from warpfold.program.values import Read

LINE = 64
MAX_NEST = 6  # loops inside a task; deeper nests are slow to compile
TASK_BYTES, STREAM_TASK_BYTES = 4096, 16384  # written by one task, at least; more if each side is a single stream


class Runs(NamedTuple):
    """The contiguous bytes that a task should cover on each side."""

    source: int
    target: int


ROWS, TILES, STREAMED_TILES = Runs(2048, 512), Runs(512, 256), Runs(1024, 128)


def is_streamed(statement: Statement, *, transposes: bool) -> bool:
    """Whether the result is too large to stay in the caches, so that storing past them saves reading it first."""
    address = statement.target.address
    if (size := address.hi - address.lo) < 4 << 20:
        return False
    # Rows a large power of two apart compete for a few sets of each cache, which then holds little of them.
    near = [var for var, _ in by_stride(main_read(statement), statement.vars)]
    apart = near[:1] if transposes else [var for var in near[1:2] if var.extent >= 8 and var not in statement.vars[-2:]]
    return any(address.terms.get(var, 1) % 2048 == 0 for var in apart) or size >= (24 if transposes else 64) << 20


def prefetched(statement: Statement) -> list[Read]:
    """The target, and the source unless it is read many times over and so is cached anyway."""
    read, target = main_read(statement), statement.target
    is_fresh = (
        2 * (read.address.hi - read.address.lo) * target.format.size
        >= (target.address.hi - target.address.lo) * read.format.size
    )
    return [read, target] if is_fresh and read is not target else [target]


def blocked(
    name: str, tiling: Tiling, lane: Var, unrolled: Sequence[Var], *, transposes: bool, period: int = 1
) -> Schedule:
    """`period` is how many cells of the target's rows each item of the source's rows accounts for, if several."""
    statement = tiling.statement
    read, target = main_read(statement), statement.target
    is_aligned = _align(tiling, target, transposes)
    if transposes:
        _align(tiling, read, transposes)
    # A line must not get both kinds of store, so short rows stream only if they all happen to be aligned.
    has_whole_lines = is_aligned or _has_whole_lines(target, statement.vars[-1])
    streams = has_whole_lines and is_streamed(statement, transposes=transposes)
    runs = ROWS if not transposes else STREAMED_TILES if streams and is_aligned else TILES
    loops = in_tasks(tiling, runs, period)
    tiled = tiling.tiled()
    return Schedule(name, loops, [Phase(tiled, lane, tuple(unrolled))], prefetched=prefetched(tiled), streams=streams)


def in_tasks(tiling: Tiling, runs: Runs, period: int = 1) -> list[Loop]:
    """The loops, each with its share of the box that one task covers."""
    statement = tiling.statement
    read, target, in_target = main_read(statement), statement.target, statement.vars[::-1]
    cells = {var: var.extent for var in in_target}
    for var, loop in tiling.loops.items():  # a shuffle's loop may count whole tiles
        cells[var] = loop.step if loop.step > 1 else -(-var.extent // loop.count)
    in_source = [var for var, _ in by_stride(read, statement.vars)] if period == 1 else in_target
    _grow(cells, in_source, runs.source * period // read.format.size)
    _grow(cells, in_target, runs.target // target.format.size)
    task_bytes = STREAM_TASK_BYTES if in_source == [var for var in in_target if var in in_source] else TASK_BYTES
    for var in in_target:
        others = math.prod(cells.values()) // cells[var] * target.format.size
        cells[var] = max(cells[var], min(var.extent, task_bytes // others))

    loops, nested = list[Loop](), 0
    for var, loop in reversed(tiling.loops.items()):
        blocks = max(var.extent // cells[var], 1) if var in in_target else 1
        block = -(-loop.count // blocks)
        is_nested = nested < MAX_NEST and (block > 1 or len(tiling.loops) <= MAX_NEST)
        loops.insert(0, loop._replace(block=block if is_nested else 0))
        nested += is_nested
    return loops


def _align(tiling: Tiling, access: Read, transposes: bool) -> bool:
    """Start the tiles along a row of `access` on cache lines, if there are enough of them to repay the extra one."""
    terms, size = access.address.terms, access.format.size
    for var in tiling.statement.vars:
        loop = tiling.loops.get(var)
        if loop and loop.along is None and terms.get(var) == size and loop.step * size % LINE == 0:
            # The rows of one tile can only be aligned together.
            aligned = loop.count >= 12 and (not transposes or _has_whole_lines(access, var))
            tiling.loops[var] = loop._replace(along=access.buffer, aligned=LINE * aligned)
            return aligned
    return False


def _has_whole_lines(access: Read, along: Var) -> bool:
    """Whether all rows start at the same place in a cache line."""
    return all(stride % LINE == 0 for atom, stride in access.address.terms.items() if atom is not along)


def _grow(cells: dict[Var, int], order: Sequence[Var], wanted: int) -> None:
    """Widen a box along the variables in `order` until they span `wanted` cells."""
    for var in order:
        cells[var] = max(cells[var], min(var.extent, wanted))
        wanted = -(-wanted // cells[var])
        if wanted <= 1:
            return
