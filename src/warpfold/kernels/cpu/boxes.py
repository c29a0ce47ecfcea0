"""The box of iterations that one of a CPU's tasks covers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

from warpfold.kernels.cpu.lines import PAGE, is_large
from warpfold.kernels.cpu.patterns import period
from warpfold.kernels.schedule import Loop, Tiling
from warpfold.kernels.structure import by_stride, main_read
from warpfold.program.index import Var

MAX_NEST = 6  # loops inside a task; deeper nests are slow to compile


class Box(NamedTuple):
    """The bytes that a task should cover at least."""

    source: int  # contiguous there
    target: int
    in_order: int = 16384  # in all, if each side is a single stream
    scattered: int = PAGE  # in all, if not


class Walk:
    """How a tiled statement goes through its source and its target."""

    def __init__(self, tiling: Tiling, period: int) -> None:
        """`period` is how many cells of the target's rows each item of the source's rows accounts for, if several."""
        self.tiling, self.period, self.read = tiling, period, main_read(tiling.statement)
        self._in_target = tiling.statement.vars[::-1]
        self._strides = dict(by_stride(self.read, tiling.statement.vars))
        self.is_in_order = [*self._strides] == [var for var in self._in_target if var in self._strides]

    @property
    def revisited(self) -> int:
        """The most bytes of the source that the target's order runs through before it comes back to them."""
        strides = [(var, self._strides[var]) for var in self._in_target if var in self._strides]
        passes = [var.extent * a for (var, a), (_, b) in itertools.combinations(strides, 2) if b <= a]
        return max(passes, default=0)

    def in_tasks(self, loops: Mapping[Var, Loop], box: Box) -> dict[Var, Loop]:
        """The loops, each with its share of the box."""
        cells, shares, nested = self._sides(box), dict(loops), 0
        for var, loop in reversed(list(loops.items())):
            block = -(-loop.count // (max(var.extent // cells[var], 1) if var in cells else 1))
            if var in cells and var not in self._strides:
                block = self._in_periods(var, block, loop.count)
            # A loop of one iteration lets more sizes share a kernel, but as the innermost it can halve the speed.
            is_idle_innermost = loop.count == 1 and not nested and is_large(self.tiling.statement)
            is_nested = nested < MAX_NEST and (block > 1 or len(loops) <= MAX_NEST) and not is_idle_innermost
            shares[var] = loop._replace(block=block if is_nested else 0)
            nested += is_nested
        return shares

    def _in_periods(self, var: Var, block: int, count: int) -> int:
        """A task can prefetch for the next only if both start at the same phase of a stride."""
        tiles = (cells := period(self.tiling.statement, var)) // math.gcd(cells, self.tiling.sides.get(var, 1))
        return min(block + -block % tiles, count) if block >= tiles else block

    def _sides(self, box: Box) -> dict[Var, int]:
        """A tile, widened along the source, then along the target's rows, then until the box is full."""
        size, has_phases = self.tiling.statement.target.format.size, self.period > 1
        cells = {var: self.tiling.sides.get(var, 1) for var in self._in_target}

        def widen(var: Var, side: int) -> None:
            cells[var] = max(cells[var], min(var.extent, side))

        for var, stride in self._strides.items():
            widen(var, -(-box.source // stride))
        row = max(box.target // size, box.source * self.period // self.read.format.size * has_phases)
        for var in cells:
            widen(var, row)
            row = -(-row // cells[var])
        whole = (box.in_order if self.is_in_order or has_phases else box.scattered) // size
        for var in cells:
            widen(var, whole * cells[var] // math.prod(cells.values()))
        return cells
