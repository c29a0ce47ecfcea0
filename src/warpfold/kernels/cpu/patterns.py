"""The iterations of a loop that meet borders and seams alike, and so can share the rows of a table."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpfold.kernels.structure import guards
from warpfold.program.index import Index, Nested, Var, term
from warpfold.program.statement import Statement


class Patterns(NamedTuple):
    """`var` in tiles of `side` cells. A run of tiles that meet no seam has one pattern, and any other tile its own."""

    var: Var
    side: int
    tile: Var
    numbers: NDArray[Any]  # of each tile's pattern
    firsts: NDArray[Any]  # of each pattern, its first and its last tile
    lasts: NDArray[Any]
    tiled: dict[Any, Index]

    def cells(self) -> NDArray[Any]:
        """For each pattern, the first value of `var` in its first tile."""
        return np.asarray(np.minimum(self.firsts * self.side, self.var.extent - self.side))

    def stride(self, address: Index) -> int:
        """How far `address` moves from one tile to the next of the same pattern."""
        terms = address.substitute(self.tiled).terms
        borders = [(atom, c) for atom, c in terms.items() if type(atom) is Nested and atom.mode != "div"]
        return terms.get(self.tile, 0) + sum([c * atom.index.terms.get(self.tile, 0) for atom, c in borders])


def patterns(statement: Statement, var: Var, side: int) -> Patterns:
    tile = Var(-(-var.extent // side))
    tiled: dict[Any, Index] = {var: Index(0, {tile: side}) + term(Var(side))}
    tiles = np.arange(tile.extent)
    differs = tiles == 0  # from the tile before
    differs[-1] |= var.extent % side > 0
    if tile.extent > 3:
        for position, size, mode in _seams(statement.replace(tiled, ()), tile):
            differs[1:] |= _differs(position, size, mode, tile, tiles)
    else:
        differs[:] = True
    firsts = np.flatnonzero(differs)
    return Patterns(var, side, tile, np.cumsum(differs) - 1, firsts, np.append(firsts[1:], len(tiles)) - 1, tiled)


def period(statement: Statement, var: Var) -> int:
    """The cells of `var` after which its remainders repeat, as those of a strided fold do."""
    atoms = [atom for atom in statement.expressions()[1] if atom.mode in ("div", "wrap") and var in atom.vars]
    return math.lcm(*[atom.size for atom in atoms if 2 * atom.size <= var.extent])


def knots(statement: Statement) -> Iterator[frozenset[Var]]:
    """The sets of variables that are tied together by guards, borders and divisions."""
    pending = [atom.vars for atom in statement.expressions()[1]]
    pending += [guard.position.vars for guard in guards(statement)]
    while pending:
        knot = pending.pop()
        if tied := [other for other in pending if not knot.isdisjoint(other)]:
            pending = [other for other in pending if other not in tied] + [knot.union(*tied)]
        else:
            yield knot


def _seams(statement: Statement, tile: Var) -> list[tuple[Index, int, str]]:
    """The positions that move with `tile`, each with the size at whose multiples something happens, and what."""
    seams = [(atom.index, atom.size, atom.mode) for atom in statement.expressions()[1]]
    seams += [(position, size, "guard") for position, size in guards(statement)]
    return [seam for seam in seams if tile in seam[0].vars]


def _differs(position: Index, size: int, mode: str, tile: Var, tiles: NDArray[Any]) -> Any:
    """For each tile after the first, whether it or the one before has a seam, or one lies between them."""
    known = Index(0, {atom: c for atom, c in position.terms.items() if not atom.vars}).evaluate({})  # shifts and crops
    rest = Index(position.const + known, {a: c for a, c in position.terms.items() if a.vars and a is not tile})
    if tile in rest.vars:
        return True
    moved = tiles * position.terms[tile]
    low, high = (moved + rest.lo) // size, (moved + rest.hi) // size
    is_clear = low == high if mode in ("div", "wrap", "guard") else (low == 0) & (high == 0)
    return ~(is_clear[1:] & is_clear[:-1]) | (low[1:] != low[:-1])
