"""Joins a transposition's short axes into two longer ones: a row of the source, and a row of the target."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from warpfold.kernels.cpu.tables import MAX_CELLS, Table
from warpfold.kernels.schedule import Tiling
from warpfold.kernels.structure import contiguous_group, guards, main_read
from warpfold.program.index import Var
from warpfold.program.statement import Statement

Cells = tuple[int, int]  # along the source's rows, and along the target's


class Grouped(NamedTuple):
    tiling: Tiling
    along: Var  # contiguous in the source
    across: Var  # contiguous in the target
    table: bytes  # of where each cell of a group lies on the other side


def grouped(statement: Statement, along: Var, rounds: Sequence[Cells], tile: Cells) -> Grouped:
    """Both sides may continue along one variable, so they take turns: in each round, until they have so many cells.

    `tile` has the sides of the tiles that will be cut from them.
    """
    (*_, across), target, _ = statement
    read, sources, targets = main_read(statement), [along], [across]
    # One that meets a border stays out of any group, where each row would have to look its guards up.
    is_alone = across.extent >= 8 and any(across in position.vars for position, _ in guards(statement))
    for source_cells, target_cells in rounds:
        sources = contiguous_group(read, along, [var for var in statement.vars if var not in targets], source_cells)
        free = [var for var in statement.vars if var not in sources and not is_alone]
        targets = contiguous_group(target, across, free, target_cells)
    statement, across = statement.group(_tabulable(targets, tile[1]))
    statement, along = statement.group(_tabulable(sources, tile[0]))
    table = Table()
    tiling = Tiling(table.tabulate(table.tabulate(statement, along), across))
    return Grouped(tiling, along, across, bytes(table.content))


def _tabulable(group: list[Var], side: int) -> list[Var]:
    """A group without its slowest variable, if that makes it too long for a table and the rest fills a tile."""
    rest = math.prod([var.extent for var in group[1:]])
    return group[1:] if rest * group[0].extent > MAX_CELLS and rest >= side > 1 else group
