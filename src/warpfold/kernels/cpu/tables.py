"""Numbers that are worked out when a call is planned, and that its kernel reads instead of computing them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpfold.kernels.schedule import TABLE
from warpfold.program.dtypes import Format
from warpfold.program.index import Guard, Index, Nested, Var, separate, term
from warpfold.program.statement import Statement
from warpfold.program.values import Read

MAX_CELLS = 32768  # that a table covers, which bounds its size and the time to plan it
MAX_OFFSET = 1 << 31


class Table:
    def __init__(self) -> None:
        self.content = bytearray()

    def lookup(self, offsets: NDArray[Any], at: Index, unit: int = 1) -> Index:
        """`offsets[at]`, which must span less than MAX_OFFSET, in steps of `unit`."""
        lowest = int(offsets.min())
        entries = (offsets - lowest) // unit
        position = at + self._append(entries.astype(np.uint32)) // 4
        return term(Nested(position, max(int(entries.max()), 1) + 1, "lookup"), unit) + lowest

    def read(self, rows: NDArray[np.uint8], at: Index, lane: Var | None = None) -> Read:
        """`rows[at]`: as one item, or shared out among the lanes."""
        width = rows.shape[1]
        size = width // lane.extent if lane else width
        address = at * width + self._append(rows)
        return Read(TABLE, address + term(lane, size) if lane else address, Format("opaque", size))

    def tabulate(self, statement: Statement, var: Var) -> Statement:
        """The statement with lookups for the divisions of `var`, which stands for a group of variables."""

        def tabulated(index: Index) -> Index:
            conditions: list[Guard] = []
            inner, outer = separate(index, frozenset((var,)), conditions)
            if conditions or all(atom is var for atom in inner.terms) or inner.hi - inner.lo >= MAX_OFFSET:
                return index
            offsets = inner.evaluate({var: np.arange(var.extent)})
            unit = 1 if (np.diff(offsets) % 64).any() else 64  # rows that start alike in a cache line may stream
            return outer + self.lookup(offsets, term(var), unit)

        is_divided = any(atom.mode == "div" and var in atom.vars for atom in statement.expressions()[1])
        return statement.rebuild(tabulated, statement.vars) if is_divided and var.extent <= MAX_CELLS else statement

    def _append(self, items: NDArray[Any]) -> int:
        start = len(self.content)
        self.content += items.tobytes() + bytes(-items.nbytes % 64)
        return start
