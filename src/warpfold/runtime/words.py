"""A record of 64-bit words, as generated code sees it."""

from __future__ import annotations

from warpfold.jit.value import I64, POINTER, Operand, Value


class Words:
    def __init__(self, pointer: Value) -> None:
        self.code, self.pointer = pointer.code, pointer

    def at(self, word: Value | int) -> Value:
        return self.code.offset(self.pointer, word * 8)

    def __getitem__(self, word: Value | int) -> Value:
        return self.code.load(self.at(word), I64, 8)

    def __setitem__(self, word: Value | int, value: Operand) -> None:
        self.code.store(self.at(word), self._word(value), 8)

    def follow(self, word: Value | int) -> Words:
        return Words(self.code.load(self.at(word), POINTER, 8))

    def atomic(self, operation: str, word: int, value: Operand) -> Value:
        operand = self._word(value)
        return Value(self.code, self.code.builder.atomic_rmw(operation, self.at(word).ir, operand.ir, "seq_cst"))

    def peek(self, word: int) -> Value:
        return Value(self.code, self.code.builder.load_atomic(self.at(word).ir, "seq_cst", 8, typ=I64))

    def change(self, word: int, old: int, new: int) -> Value:
        """Whether the word held `old`, and so now holds `new`."""
        outcome = self.code.builder.cmpxchg(self.at(word).ir, I64(old), I64(new), "seq_cst")
        return Value(self.code, self.code.builder.extract_value(outcome, 1))

    def _word(self, value: Operand) -> Value:
        return value if isinstance(value, Value) else self.code.constant(I64, value)
