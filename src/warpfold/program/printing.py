"""Statements as people read them."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from warpfold.program import values
from warpfold.program.index import Atom, Index, Nested, Offset
from warpfold.program.lowering import Buffer
from warpfold.program.statement import Statement
from warpfold.program.values import Apply, Literal, Position, Read, Sample, Sum, Value, Where

_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


def bytes_moved(statement: Statement, buffers: Sequence[Buffer]) -> tuple[int, int]:
    """The bytes read and written, counting each cell once however often caches serve it."""
    read: Counter[int] = Counter()
    for part in values.walk(statement.value):
        if type(part) is Read:
            read[part.buffer] += math.prod([var.extent for var in part.address.vars]) * part.format.size
    held = {k: min(math.prod(buffers[k].shape) * buffers[k].dtype.itemsize, buffers[k].span) for k in read}
    written = math.prod([var.extent for var in statement.vars]) * statement.target.format.size
    return sum([min(count, held[k]) for k, count in read.items()]), written


def describe(statement: Statement, buffer_names: Sequence[str]) -> str:
    printer = _Printer(buffer_names)
    loops = ", ".join([f"{printer.atom(var)} < {var.extent}" for var in statement.vars])
    assignment = f"{printer.value(statement.target)} = {printer.value(statement.value)}"
    return "\n    ".join([f"for {loops or 'one cell'}:", *printer.definitions, assignment])


class _Printer:
    def __init__(self, buffer_names: Sequence[str]) -> None:
        self.buffer_names = buffer_names
        self.names: dict[Atom, str] = {}
        self.definitions: list[str] = []  # of atoms too long to repeat
        self.variables = 0

    def value(self, value: Value) -> str:
        if type(value) is Read:
            return f"{self.buffer_names[value.buffer]}[{self.index(value.address, value.format.size)}]"
        if type(value) is Literal:
            return _number(value)
        if type(value) is Position:
            return f"({self.index(value.position)})"
        if type(value) is Apply:
            operands = [self.value(operand) for operand in value.operands]
            if value.operation in _SYMBOLS:
                return f"({f' {_SYMBOLS[value.operation]} '.join(operands)})"
            return f"{value.format.name if value.operation == 'cast' else value.operation}({', '.join(operands)})"
        if type(value) is Where:
            guards = " and ".join([f"0 ≤ {self.index(position)} < {size}" for position, size in value.guards])
            return f"({self.value(value.value)} if {guards} else {self.value(value.other)})"
        if type(value) is Sum:
            return f"sum({self.value(value.value)} for {self.atom(value.tap)} < {value.tap.extent})"
        assert type(value) is Sample
        for axis, name in zip(value.axes, "xyz"):
            self.names[axis.cell], self.names[axis.tap] = name, ""
        cells = ", ".join("xyz"[: len(value.axes)])
        positions = ", ".join([self.index(axis.position) for axis in value.axes])
        matrix = "inverse matrix" if value.invert else "matrix"
        self.definitions.append(f"{cells} = {matrix} · ({positions}, 1), border {value.border}")
        return f"{value.interpolation}({self.value(value.interior)})"

    def index(self, index: Index, size: int = 1) -> str:
        """In items of `size` bytes, where that is whole."""
        const = index.const + sum([c * atom.value for atom, c in index.terms.items() if type(atom) is Offset])
        terms = [(c, self.atom(atom)) for atom, c in index.terms.items() if type(atom) is not Offset]
        terms = sorted([term for term in terms if term[1]], key=lambda term: -abs(term[0]))
        unit = math.gcd(size, const, *[c for c, _ in terms])
        parts = [{1: name, -1: f"-{name}"}.get(c // unit, f"{c // unit}·{name}") for c, name in terms]
        parts += [str(const // unit)] * bool(const or not parts)
        return " + ".join(parts).replace("+ -", "- ") + (f" in units of {unit} bytes" if unit < size else "")

    def atom(self, atom: Atom) -> str:
        if atom not in self.names:
            if type(atom) is Nested:
                text = f"{atom.mode}({self.index(atom.index)}, {atom.size})"
                if len(text) > 60:
                    self.definitions.append(f"e{len(self.definitions)} = {text}")
                    text = f"e{len(self.definitions) - 1}"
            else:
                text = "ijklmnpqrstu"[self.variables] if self.variables < 12 else f"v{self.variables}"
                self.variables += 1
            self.names[atom] = text
        return self.names[atom]


def _number(literal: Literal) -> str:
    number = literal.format
    if number.kind == "opaque" or number.swapped:
        return hex(literal.bits)
    return str(np.frombuffer(literal.bits.to_bytes(number.size, "little"), number.name)[0])
