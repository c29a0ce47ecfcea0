"""Takes the numbers out of indices and into a kernel's parameter block."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache

from warpfold.jit.value import Divisor
from warpfold.kernels import template as t
from warpfold.program import borders
from warpfold.program.index import Guard, Index, Nested, Offset, Var

SMALL = 4  # strides of up to this many items between unrolled copies are compiled in
_param = cache(t.Param)  # quicker than making one, and planning makes many


class Parameters:
    def __init__(self, numbers: list[int], loop_variables: Iterable[Var]) -> None:
        self.numbers = numbers
        self.largest = 0  # of the values that index arithmetic compares or divides
        self.static: set[Var] = set()  # variables whose values are known when code is generated
        self.atoms: list[t.Atom] = []
        self._variables = {var: k for k, var in enumerate(loop_variables)}
        self._atom_numbers: dict[Nested, int] = {}
        self._divisors: list[int] = []

    def finished(self, bits: int) -> list[int]:
        """The parameter block, for indices of this width."""
        for slot in self._divisors:
            self.numbers[slot : slot + 3] = Divisor.numbers(self.numbers[slot], bits)
        return self.numbers

    def number(self, value: int) -> t.Param:
        self.numbers.append(value)
        return _param(len(self.numbers) - 1)

    def divisor(self, value: int) -> t.Param:
        self._divisors.append(len(self.numbers))
        self.numbers += value, 0, 0
        return _param(self._divisors[-1])

    def variable(self, var: Var) -> int:
        return self._variables.setdefault(var, len(self._variables))

    def optional(self, var: Var | None) -> int | None:
        return None if var is None else self.variable(var)

    def form(self, index: Index, size: int = 1) -> t.Form:
        """`size` is that of the items, if `index` is an address."""
        const, terms = index.const, list[tuple[int, t.Number]]()
        for atom, coefficient in index.terms.items():
            if type(atom) is Var:
                is_literal = abs(coefficient) <= SMALL * size if atom in self.static else abs(coefficient) in (1, size)
                terms.append((self.variable(atom), coefficient if is_literal else self.number(coefficient)))
            elif type(atom) is Offset:
                const += coefficient * atom.value
            elif type(atom) is Nested:
                terms.append((~self._atom(atom), coefficient if coefficient == size else self.number(coefficient)))
        terms.sort(key=_slowest_first)
        return t.Form(self.number(const), tuple(terms))

    def tests(self, guards: Sequence[Guard], size: int = 1) -> tuple[t.Test, ...]:
        for position, limit in guards:
            self.largest = max(self.largest, position.hi, -position.lo, limit)
        return tuple([t.Test(self.form(position, size), self.number(limit)) for position, limit in guards])

    def _atom(self, atom: Nested) -> int:
        if atom not in self._atom_numbers:
            index, size, mode = atom.index, atom.size, atom.mode
            self.largest = max(self.largest, index.hi, -index.lo, 2 * size)
            divisor = None
            if mode == "div":
                divisor = self.divisor(size)
            elif mode != "lookup" and not borders.is_near(index.lo, index.hi, size, mode):
                divisor = self.divisor(borders.period(size, mode))
            self.atoms.append(t.Atom(self.form(index), self.number(size), mode, divisor))
            self._atom_numbers[atom] = len(self.atoms) - 1
        return self._atom_numbers[atom]


def _slowest_first(term: tuple[int, t.Number]) -> float:
    """Outer loops' terms are added first, so that their sum is hoisted out of the inner loops."""
    return term[0] if term[0] >= 0 else 0.5
