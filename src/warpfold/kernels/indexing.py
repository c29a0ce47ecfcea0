"""Generates the arithmetic of a template's indices."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

from warpfold.jit import value as generated
from warpfold.jit.function import Function
from warpfold.jit.value import BOOL, I32, I64, Divisor, Type, Value, pack
from warpfold.kernels.template import Form, Number, Param, Template, Test
from warpfold.program.borders import remap


class Point:
    """Values for variables: integers while unrolled, else generated scalars, or vectors that differ by lane."""

    def __init__(self, values: Mapping[int, Value | int]) -> None:
        self.values = values

    def unrolled(self, variable: int) -> int:
        """The value of a variable that is known now, or that has just one."""
        value = self.values.get(variable, 0)
        assert isinstance(value, int)
        return value

    def bind(self, variable: int, value: Value | int) -> Point:
        return Point({**self.values, variable: value})

    def or_zero(self) -> Point:
        """The point, with 0 for any variable that it lacks."""
        return Point(defaultdict(int, self.values))


class Parts(NamedTuple):
    """An index as a sum, so that what unrolled copies have in common is computed once."""

    scalar: Value
    vector: Value | None
    literal: int

    def total(self) -> Value:
        dynamic = self.scalar if self.vector is None else self.vector + self.scalar
        return dynamic + self.literal if self.literal else dynamic


class Indexer:
    def __init__(self, code: Function, template: Template, numbers: Value, *, gpu: bool) -> None:
        self.code, self.template, self.numbers = code, template, numbers
        self.lane_type = I64 if template.wide else I32
        self.scalar_type = self.lane_type if gpu else I64

    def number(self, number: Number, kind: Type = None) -> Value:
        code, kind = self.code, kind or self.scalar_type
        if isinstance(number, int):
            return code.constant(kind, number)
        slot = number.slot
        return code.at_entry((slot, kind), lambda: code.load_constant(code.offset(self.numbers, 8 * slot), kind, 8))

    def divisor(self, first: Param) -> Divisor:
        multiplier, shift = (self.number(Param(first.slot + k), self.lane_type) for k in (1, 2))
        return Divisor(self.number(first), multiplier, shift)

    def parts(self, form: Form, point: Point) -> Parts:
        scalar, vector, literal = self.number(form.const), None, 0
        for name, coefficient in form.terms:
            value = point.values[name] if name >= 0 else self._atom(~name, point)
            if isinstance(value, int):
                if isinstance(coefficient, int):
                    literal += coefficient * value
                elif value:
                    scalar += self.number(coefficient) * value
                continue
            product = value if coefficient == 1 else value * self.number(coefficient)
            if product.lanes:
                vector = product if vector is None else vector + product
            else:
                scalar += product
        return Parts(scalar, vector, literal)

    def index(self, form: Form, point: Point) -> Value:
        return self.parts(form, point).total()

    def distance(self, form: Form, here: Point, there: Point) -> Value:
        return self.index(form, there) - self.index(form, here)

    def hoist(self, point: Point) -> None:
        """Work out each atom that `point` decides, so that the branches and loops that follow share it."""
        known = set(point.values)
        for number, atom in enumerate(self.template.atoms):
            if all(name in known for name, _ in atom.form.terms):
                known.add(~number)
                self._atom(number, point)

    def moves_by_table(self, form: Form) -> bool:
        """Whether it has a lookup by a loop's variable, or by an atom, which may hold one."""
        atoms = [self.template.atoms[~name] for name, _ in form.terms if name < 0]
        keys = [name for atom in atoms if atom.mode == "lookup" for name, _ in atom.form.terms]
        return any(name < len(self.template.counters) for name in keys)

    def holds(self, tests: Sequence[Test], point: Point) -> Value:
        results = [self.index(test.form, point).below(self.number(test.size)) for test in tests]
        return reduce(and_, results) if results else self.code.constant(BOOL, 1)

    def _atom(self, number: int, point: Point) -> Value:
        def emit() -> Value:
            atom = self.template.atoms[number]
            if atom.mode == "lookup":
                return self._look_up(self.parts(atom.form, point))
            position = self.index(atom.form, point)
            divisor = self.divisor(atom.divisor) if isinstance(atom.divisor, Param) else atom.divisor
            if atom.mode == "div":
                assert divisor is not None
                return position // divisor
            return remap(position, self.number(atom.size), atom.mode, divisor, generated)  # type: ignore[no-any-return]

        return self.code.once((number, point), emit)

    def _look_up(self, position: Parts) -> Value:
        """In the table, which follows the numbers. A guard looks up every lane."""
        code, places = self.code, position.total()

        def entries(place: Value, kind: Type) -> Value:
            return code.load_constant(
                code.offset(code.offset(self.numbers, 8 * self.template.slots), place * 4), kind, 4
            )

        if not places.lanes:
            found = entries(places, I32)
        elif position.vector is code.lanes(self.lane_type, places.lanes):
            found = entries(position.scalar + position.literal, generated.vector(I32, places.lanes))
        else:
            found = pack([entries(places[lane], I32) for lane in range(places.lanes)])
        return found.to(places.element, signed=False)
