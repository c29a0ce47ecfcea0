"""One kernel's work, `for vars: target = value`, and the changes of variables that simplify it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from warpfold.program import values
from warpfold.program.index import ZERO, Guard, Index, Nested, Offset, Substitution, Var, border, term, unflatten
from warpfold.program.values import Read, Sample, Sum, Value


class Statement(NamedTuple):
    vars: tuple[Var, ...]  # slowest first in the target
    target: Read
    value: Value

    def replace(self, replacements: Substitution, variables: Iterable[Var]) -> Statement:
        """The statement over new `variables`."""
        return self.rebuild(lambda index: index.substitute(replacements), variables)

    def rebuild(self, change: Callable[[Index], Index], variables: Iterable[Var]) -> Statement:
        target = Read(self.target.buffer, change(self.target.address), self.target.format)
        return Statement(tuple(variables), target, values.rebuild(self.value, change))

    def rewrite(self, var: Var, index: Index, variables: Sequence[Var]) -> Statement:
        """The statement with `var` written as `index`, a function of `variables`, which take its place."""
        at = self.vars.index(var)
        return self.replace({var: index}, (*self.vars[:at], *variables, *self.vars[at + 1 :]))

    def group(self, members: Sequence[Var]) -> tuple[Statement, Var]:
        """The statement with one variable that runs over all of `members`, slowest first."""
        if len(members) == 1:
            return self, members[0]
        whole = Var(math.prod([member.extent for member in members]))
        coordinates = unflatten(term(whole), [member.extent for member in members])
        variables = [whole if var is members[-1] else var for var in self.vars if var not in members[:-1]]
        return self.replace(dict(zip(members, coordinates)), variables), whole

    @property
    def sample(self) -> Sample | None:
        return next((part for part in values.walk(self.value) if type(part) is Sample), None)

    @property
    def sums(self) -> bool:
        return any(type(part) is Sum for part in values.walk(self.value))

    def work(self) -> int:
        """A rough cost, in bytes of a plain copy."""
        each = self.target.format.size
        for part in values.walk(self.value):
            if type(part) is Sum:
                each *= part.tap.extent
            elif type(part) is Sample:
                each = 4 * math.prod([axis.tap.extent for axis in part.axes]) * max(each, 2)
        return each * math.prod([var.extent for var in self.vars])

    def expressions(self) -> tuple[list[Index], list[Nested]]:
        """Every index in the statement, at any depth, and every nested atom."""
        found = [self.target.address, *values.indices(self.value)]
        atoms: dict[Nested, None] = {}
        for index in found:
            for atom in index.terms:
                if type(atom) is Nested and atom not in atoms:
                    atoms[atom] = None
                    found.append(atom.index)
        return found, list(atoms)


def simplify(statement: Statement) -> Statement:
    """Choose variables that leave the fewest divisions and the longest runs."""
    sample = statement.sample
    fixed = {var for axis in sample.axes for var in axis.position.vars} if sample else set()
    while True:
        found, atoms = statement.expressions()
        splits = _splits(atoms, set(statement.vars) - fixed)
        if not splits:
            return _merge_adjacent(statement, found)
        variables = [part for var in statement.vars for part in splits.get(var, (var,))]
        replacements: Substitution = {var: Index(0, {a: b.extent, b: 1}) for var, (a, b) in splits.items()}
        statement = statement.replace(replacements, variables)


def absorbed(statement: Statement, vector_bytes: int, shortest: int = 16) -> Statement:
    """Take a last axis that fills no vectors into the wraps and guards of the axis before it, to join the two.

    3 · wrap(x + s, W) + c is wrap(3x + c + 3s, 3W). Without this, rolling an RGB image copies rows of three bytes.
    An axis under `shortest` is left to a shuffle or to unrolling.
    """
    if len(statement.vars) < 2:
        return statement
    x, channel = statement.vars[-2:]
    count = channel.extent
    if x.extent < shortest or count * statement.target.format.size % vector_bytes == 0 or count > vector_bytes:
        return statement

    def into_wrap(index: Index) -> Index:
        step = index.terms.get(channel, 0)
        for atom, coefficient in index.terms.items():
            if type(atom) is Nested and atom.mode == "wrap" and x in atom.vars and coefficient == step * count:
                joined = border(atom.index * count + term(channel), atom.size * count, "wrap")
                return index - Index(0, {atom: coefficient, channel: step}) + joined * step
        return index

    def into_guard(guard: Guard) -> Guard:
        return Guard(guard.position * count + term(channel), guard.size * count) if x in guard.position.vars else guard

    changed = statement._replace(value=values.rebuild(statement.value, into_wrap, into_guard))
    merged = _merge_adjacent(changed, changed.expressions()[0])
    return statement if channel in merged.vars else merged


def rolled_on_storing(statement: Statement, var: Var) -> Statement:
    """If `var` is read only through a roll: the same work in the source's order, with the seam in the target."""
    found, atoms = statement.expressions()
    users = [index for index in found[1:] if var in index.terms]
    rolls = [atom for atom in atoms if [atom.index] == users and (atom.mode, atom.size) == ("wrap", var.extent)]
    if len(rolls) != 1 or abs(sign := users[0].terms[var]) != 1 or users[0].vars != {var}:
        return statement
    shift = -sign * users[0].evaluate({var: 0}) % var.extent
    stored = border(term(var, sign) + term(Offset(shift, var.hi)), var.extent, "wrap")
    return statement.replace({rolls[0]: term(var), var: stored}, statement.vars)


def _splits(atoms: Iterable[Nested], splittable: set[Var]) -> dict[Var, tuple[Var, Var]]:
    """Variables that straddle a divisor and divide evenly, each with the (outer, inner) pair that replaces it."""
    splits = {}
    for atom in atoms:
        if atom.mode in ("div", "wrap"):
            for var, coefficient in atom.index.terms.items():
                inner, remainder = divmod(atom.size, abs(coefficient))
                if type(var) is not Var or var not in splittable or remainder:
                    continue
                if 1 < inner < var.extent and var.extent % inner == 0:
                    splits[var] = Var(var.extent // inner), Var(inner)
    return splits


def _merge_adjacent(statement: Statement, found: Sequence[Index]) -> Statement:
    """Join each run of variables that step through every index as one."""
    runs: list[list[Var]] = []
    for var in statement.vars:
        if runs and all(index.terms.get(runs[-1][-1], 0) == index.terms.get(var, 0) * var.extent for index in found):
            runs[-1].append(var)
        else:
            runs.append([var])
    if len(runs) == len(statement.vars):
        return statement
    replacements: Substitution = {}
    variables = []
    for *outer, whole in runs:
        if outer:
            merged = Var(math.prod([var.extent for var in (*outer, whole)]))
            replacements.update(dict.fromkeys(outer, ZERO))
            replacements[whole] = term(merged)
            whole = merged
        variables.append(whole)
    return statement.replace(replacements, variables)
