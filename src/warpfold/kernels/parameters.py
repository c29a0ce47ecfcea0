"""Takes the numbers out of indices and into a kernel's parameter block."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache

from warpfold.jit.value import Divisor
from warpfold.kernels import template as t
from warpfold.program import borders
from warpfold.program.index import Atom, Guard, Index, Nested, Offset, Var
from warpfold.program.values import Read

SMALL = 4  # strides of up to this many items between unrolled copies are compiled in
_param = cache(t.Param)  # quicker than making one, and planning makes many


class Parameters:
    def __init__(self, numbers: list[int], loop_variables: Iterable[Var], fixed: int | None) -> None:
        """The strides of the buffer `fixed` are all compiled in."""
        self.numbers, self.fixed = numbers, fixed
        self.largest = 0  # of the values that index arithmetic compares or divides
        self.static: set[Var] = set()  # variables whose values are known when code is generated
        self.period = 0  # a divisor that is known then too
        self.atoms: list[t.Atom] = []
        self._variables = {var: k for k, var in enumerate(loop_variables)}
        self._atom_numbers: dict[Nested, int] = {}
        self._divisors: list[int] = []
        self._strides: dict[int, dict[tuple[Atom, int], t.Param]] = {}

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

    def form(self, index: Index, access: Read | None = None, step: int = 0) -> t.Form:
        """With `access`, an address in its buffer. A buffer's addresses share slots, and so share arithmetic.

        `step` is a stride that the code depends on anyway, and so needs no slot.
        """
        size, slots = (access.format.size, self._strides.setdefault(access.buffer, {})) if access else (1, {})
        const, variables, is_fixed = index.const, self._variables, access and access.buffer == self.fixed
        terms, nested = list[tuple[int, t.Number]](), list[tuple[int, t.Number]]()
        for key in index.terms.items():
            atom, coefficient = key
            if type(atom) is Offset:
                const += coefficient * atom.value
                continue
            is_literal = abs(coefficient) <= SMALL * size if atom in self.static else abs(coefficient) in (1, size)
            factor: t.Number = coefficient
            if not (is_literal or is_fixed or coefficient == step):
                factor = slots.get(key) or slots.setdefault(key, self.number(coefficient))
            if type(atom) is Var:
                terms.append((variables.setdefault(atom, len(variables)), factor))
            elif type(atom) is Nested:
                nested.append((~self._atom(atom), factor))
        terms.sort()  # outer loops' terms are added first, so that their sum is hoisted out of the inner loops
        return t.Form(self.number(const), (*terms[:1], *nested, *terms[1:]))

    def test(self, guard: Guard, form: t.Form | None = None) -> t.Test:
        """`form` is the guard's position, if that already has one."""
        position, limit = guard
        self.largest = max(self.largest, position.hi, -position.lo, limit)
        return t.Test(form or self.form(position), self.number(limit))

    def tests(self, guards: Sequence[Guard]) -> tuple[t.Test, ...]:
        return tuple(map(self.test, guards))

    def _atom(self, atom: Nested) -> int:
        if atom not in self._atom_numbers:
            index, size, mode = atom.index, atom.size, atom.mode
            self.largest = max(self.largest, index.hi, -index.lo, 2 * size)
            divisor: t.Number | None = None
            if mode == "div" or (mode != "lookup" and not borders.is_near(index.lo, index.hi, size, mode)):
                period = size if mode == "div" else borders.period(size, mode)
                divisor = period if period == self.period else self.divisor(period)
            self.atoms.append(t.Atom(self.form(index), self.number(size), mode, divisor))
            self._atom_numbers[atom] = len(self.atoms) - 1
        return self._atom_numbers[atom]
