"""Integer index expressions that simplify as they are built.

    Index = const + Σ coefficient · Atom
    Atom  = Var | Offset | Nested, which is a quotient, a border or a table lookup of an Index

Every expression knows its bounds, which is how `divide`, `border` and `Guard` see that they have nothing to do.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from warpfold.program import borders


class Var:
    """A variable that takes the values 0 to `extent` − 1."""

    __slots__ = ("extent", "hi", "vars")

    def __init__(self, extent: int) -> None:
        self.extent, self.hi = extent, extent - 1
        self.vars: frozenset[Var] = frozenset((self,))


class Offset:
    """A number from 0 to `hi` that simplification may not look at, so that every shift and crop shares a kernel."""

    __slots__ = ("hi", "value")
    vars: frozenset[Var] = frozenset()

    def __init__(self, value: int, hi: int) -> None:
        self.value, self.hi = value, hi


class Nested:
    """An atom that is a function of another index.

    By `mode`: "div" is a quotient, "lookup" an entry of the kernel's table, below `size`, and any other a border.
    """

    __slots__ = ("_hash", "hi", "index", "mode", "size", "vars")

    def __init__(self, index: Index, size: int, mode: str) -> None:
        # Sums and products may wrap around in a kernel, but not on the way into an atom.
        if max(index.hi, -index.lo) >> 62:
            raise ValueError("padding and steps this large take an index past the limit of 2**62")
        self.index, self.size, self.mode, self.vars = index, size, mode, index.vars
        self.hi = index.hi // size if mode == "div" else size - 1
        self._hash = hash((index.const, frozenset(index.terms.items()), size, mode))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if type(other) is not Nested or (self._hash, self.size, self.mode) != (other._hash, other.size, other.mode):
            return False
        if (self.index.const, self.index.terms) != (other.index.const, other.index.terms):
            return False
        other.index = self.index  # atoms share their parts, so comparing those again would take exponential time
        return True

    def of(self, index: Index) -> Index:
        """The same function of another index."""
        if self.mode == "lookup":
            return term(Nested(index, self.size, self.mode))
        return divide(index, self.size) if self.mode == "div" else border(index, self.size, self.mode)


Atom = Var | Offset | Nested  # each takes values from 0 to its `hi`
Substitution = dict[Atom, "Index"]


class Index:
    """An affine combination of atoms, with inclusive bounds `lo` and `hi`. Never changed once built."""

    __slots__ = ("const", "hi", "lo", "terms")
    const: int
    terms: dict[Atom, int]
    lo: int
    hi: int

    def __init__(self, const: int, terms: dict[Atom, int]) -> None:
        lo = hi = const
        for atom, coefficient in terms.items():
            if coefficient > 0:
                hi += coefficient * atom.hi
            else:
                lo += coefficient * atom.hi
        self.const, self.terms, self.lo, self.hi = const, terms, lo, hi

    @property
    def vars(self) -> frozenset[Var]:
        return Offset.vars.union(*[atom.vars for atom in self.terms])

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, Index):
            return combine(((self, 1), (other, 1))) if other.terms else self + other.const
        return Index(self.const + other, self.terms) if other else self

    def __sub__(self, other: Index | int) -> Index:
        return combine(((self, 1), (other, -1))) if isinstance(other, Index) else self + -other

    def __mul__(self, factor: int) -> Index:
        return self if factor == 1 else combine(((self, factor),))

    def substitute(self, replacements: Substitution) -> Index:
        """Replace atoms and simplify again. Rebuilt atoms are noted in `replacements`, so each is rebuilt once."""
        kept, parts = {}, []
        for atom, coefficient in self.terms.items():
            if atom not in replacements and type(atom) is Nested and not atom.vars.isdisjoint(replacements):
                replacements[atom] = atom.of(atom.index.substitute(replacements))
            if atom in replacements:
                parts.append((replacements[atom], coefficient))
            else:
                kept[atom] = coefficient
        return _rejoin(combine([(Index(self.const, kept), 1), *parts])) if parts else self

    def evaluate(self, values: dict[Atom, Any]) -> Any:
        """The value at integers, or arrays of them, given for each variable. Atoms are noted in `values`."""
        total = self.const
        for atom, coefficient in self.terms.items():
            if type(atom) is Offset:
                values[atom] = atom.value
            elif type(atom) is Nested and atom not in values:
                values[atom] = _apply(atom.index.evaluate(values), atom.size, atom.mode)
            total = total + coefficient * values[atom]
        return total


class Guard(NamedTuple):
    """The condition 0 ≤ `position` < `size`."""

    position: Index
    size: int

    @property
    def always(self) -> bool:
        return self.position.lo >= 0 and self.position.hi < self.size

    @property
    def never(self) -> bool:
        return self.position.hi < 0 or self.position.lo >= self.size or self.size <= 0


ZERO = Index(0, {})


def constant(value: int) -> Index:
    return Index(value, {})


def term(atom: Atom, coefficient: int = 1) -> Index:
    """An atom as an index. One that can only be zero is left out."""
    return Index(0, {atom: coefficient}) if atom.hi and coefficient else ZERO


def combine(parts: Iterable[tuple[Index, int]]) -> Index:
    """The sum of indices times factors."""
    const = 0
    terms: dict[Atom, int] = {}
    for index, factor in parts:
        const += index.const * factor
        for atom, coefficient in index.terms.items():
            terms[atom] = terms.get(atom, 0) + coefficient * factor
    if 0 in terms.values():
        terms = {atom: coefficient for atom, coefficient in terms.items() if coefficient}
    return Index(const, terms)


def divide(index: Index, divisor: int) -> Index:
    """The floor of `index` / `divisor`."""
    if divisor == 1:
        return index
    rest = _without_multiples(index, divisor)
    terms = {atom: c // divisor for atom, c in index.terms.items() if c % divisor == 0}
    if rest.hi >= divisor:
        quotient = Nested(rest, divisor, "div")
        terms[quotient] = terms.get(quotient, 0) + 1
    return Index((index.const - rest.const) // divisor, {atom: c for atom, c in terms.items() if c})


def border(index: Index, size: int, mode: str) -> Index:
    """The cell that `index` reads on an axis of `size` cells, under any border but "constant"."""
    if size == 1:
        return ZERO
    if not index.terms:
        return constant(int(_apply(index.const, size, mode)))
    if not borders.is_near(index.lo, index.hi, size, mode) or mode == "wrap":
        index = _without_multiples(index, borders.period(size, mode))
    return index if index.lo >= 0 and index.hi < size else term(Nested(index, size, mode))


def flatten(coordinates: Sequence[Index], strides: Sequence[int]) -> Index:
    """Σ coordinate · stride."""
    return _rejoin(combine(zip(coordinates, strides)))


def unflatten(index: Index, shape: Sequence[int]) -> list[Index]:
    """The coordinates of a row-major position."""
    coordinates = []
    for size in shape[:0:-1]:
        coordinates.append(border(index, size, "wrap"))
        index = divide(index, size)
    return [index, *reversed(coordinates)] if shape else []


def row_major(shape: Sequence[int], itemsize: int = 1) -> tuple[int, ...]:
    """The strides of a C-contiguous array."""
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= size
    return tuple(reversed(strides))


def separate(
    index: Index, inner: frozenset[Var], conditions: list[Guard], known: dict[Index, tuple[Index, Index]] | None = None
) -> tuple[Index, Index]:
    """Write `index` as (a function of the `inner` variables) + (a function of the others).

    An atom that mixes the two separates only while `inner` carries it across no seam. The guards on the outer
    variables that say so are added to `conditions`. `known` has the parts that were already separated.
    """
    known = {} if known is None else known
    inside: dict[Atom, int] = {}
    outside: dict[Atom, int] = {}
    inner_parts, outer_parts = [], []
    for atom, coefficient in index.terms.items():
        if atom.vars.isdisjoint(inner):
            outside[atom] = coefficient
        elif type(atom) is not Nested or atom.vars <= inner:
            inside[atom] = coefficient
        elif atom.mode == "lookup":
            conditions.append(Guard(ZERO, 0))
        else:
            if atom.index not in known:
                known[atom.index] = separate(atom.index, inner, conditions, known)
            within, start = known[atom.index]
            within, start = within - within.lo, start + within.lo
            cell = border(start, atom.size, "wrap") if atom.mode in ("div", "wrap") else start
            conditions.append(Guard(cell, atom.size - within.hi))
            if atom.mode == "div":
                outer_parts.append((divide(start, atom.size), coefficient))
            else:
                inner_parts.append((within, coefficient))
                outer_parts.append((cell, coefficient))
    if not outer_parts:
        return Index(0, inside), Index(index.const, outside)
    return combine([(Index(0, inside), 1), *inner_parts]), combine([(Index(index.const, outside), 1), *outer_parts])


def _rejoin(index: Index) -> Index:
    """Put `e` back for each n · (e // n) + e % n."""
    for atom, coefficient in index.terms.items():
        if type(atom) is Nested and atom.mode == "wrap":
            quotient = Nested(atom.index, atom.size, "div")
            if index.terms.get(quotient) == coefficient * atom.size:
                pieces = Index(0, {atom: 1, quotient: atom.size})
                return _rejoin(combine(((index, 1), (pieces, -coefficient), (atom.index, coefficient))))
    return index


def _without_multiples(index: Index, modulus: int) -> Index:
    """An index congruent to `index` whose lower bound lies in [0, modulus)."""
    rest = Index(index.const, {atom: c for atom, c in index.terms.items() if c % modulus})
    return rest - rest.lo // modulus * modulus


def _apply(position: Any, size: int, mode: str) -> Any:
    if mode == "div":
        return position // size
    return borders.remap(position, size, mode, None if mode == "edge" else borders.period(size, mode), np)
