"""Scalars and SIMD vectors in generated code. One Python expression serves a GPU thread and a CPU's lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from operator import or_
from typing import TYPE_CHECKING, Any

from llvmlite import ir

if TYPE_CHECKING:
    from warpfold.jit.function import Function

Type = Any  # an llvmlite type
BOOL, I8, I16, I32, I64, I128 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64, 128))
F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()
POINTER = ir.PointerType()


def integer(size: int) -> Type:
    """The integer type of `size` bytes."""
    return ir.IntType(8 * size)


def bits_in(element: Type) -> int:
    return int(element.width if isinstance(element, ir.IntType) else element.intrinsic_name[1:])


def vector(element: Type, lanes: int) -> Type:
    """`lanes` of `element`; a scalar if `lanes` is 0."""
    return ir.VectorType(element, lanes) if lanes else element


def _binary(on_integers: str, on_floats: str = "", *, flipped: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        left, right = self.pair(other)[:: -1 if flipped else 1]
        return self.code.pure(on_floats if self.is_float else on_integers, left, right)

    return method


def _comparison(symbol: str, on_integers: str = "icmp_signed") -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        return self.code.pure("fcmp_ordered" if self.is_float else on_integers, symbol, *self.pair(other))

    return method


class Value:
    """An LLVM value. A scalar that meets a vector takes its lanes and element type. Integers are signed."""

    __slots__ = ("code", "element", "ir", "is_float", "lanes")

    def __init__(self, code: Function, value: Any) -> None:
        self.code, self.ir = code, value
        self.lanes: int = value.type.count if isinstance(value.type, ir.VectorType) else 0
        self.element: Type = value.type.element if self.lanes else value.type
        self.is_float = isinstance(self.element, ir.HalfType | ir.FloatType | ir.DoubleType)

    __add__ = __radd__ = _binary("add", "fadd")
    __mul__ = __rmul__ = _binary("mul", "fmul")
    __sub__, __rsub__ = _binary("sub", "fsub"), _binary("sub", "fsub", flipped=True)
    __truediv__, __rtruediv__ = _binary("", "fdiv"), _binary("", "fdiv", flipped=True)
    __and__, __or__, __xor__ = _binary("and_"), _binary("or_"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("lshr")
    signed_shift = _binary("ashr")  # a floor, even of a negative number, where `>>` fills with zeros
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    equals = _comparison("==")
    below = _comparison("<", "icmp_unsigned")  # 0 ≤ self < other, in one comparison

    def __floordiv__(self, divisor: int) -> Value:
        """Of a non-negative integer. A number that is only known at run time needs a `Divisor`."""
        return self.code.pure("udiv", *self.pair(divisor)) if isinstance(divisor, int) else NotImplemented

    def __mod__(self, divisor: int) -> Value:
        return self - self // divisor * divisor if isinstance(divisor, int) else NotImplemented

    def __neg__(self) -> Value:
        return self.code.pure("fneg" if self.is_float else "neg", self)

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.code.intrinsic("fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("a generated value is only known at run time")

    def __getitem__(self, lane: int) -> Value:
        return self.code.pure("extract_element", self, self.code.constant(I32, lane)) if self.lanes else self

    @property
    def has_wide_lanes(self) -> bool:
        """Whether they must be handled in halves, since LLVM would move each through two scalar registers."""
        return bool(self.lanes) and self.element is I128 and not self.code.is_for_gpu

    def pair(self, other: Operand) -> tuple[Value, Value]:
        """Both values in one type."""
        if not isinstance(other, Value):
            other = self.code.constant(self.element, other)
        if other.lanes and not self.lanes:
            return self.to(other.element).splat(other.lanes), other
        return self, other.to(self.element).splat(self.lanes)

    def splat(self, lanes: int) -> Value:
        """A scalar in every lane. A vector stays as it is."""
        return self if self.lanes or not lanes else pack([self]).pick([0] * lanes)

    def to(self, element: Type, *, signed: bool = True) -> Value:
        """The same number in another type."""
        if element is self.element:
            return self
        wider = bits_in(element) > bits_in(self.element)
        if not isinstance(element, ir.IntType):
            how = ("fpext" if wider else "fptrunc") if self.is_float else "sitofp" if signed else "uitofp"
        elif self.is_float:
            how = "fptosi" if signed else "fptoui"
        else:
            how = ("sext" if signed else "zext") if wider else "trunc"
        return self.code.pure(how, self, vector(element, self.lanes))

    def view(self, element: Type) -> Value:
        """The same bits in another type, with as many lanes as they fill."""
        if element is self.element:
            return self
        lanes = max(self.lanes, 1) * bits_in(self.element) // bits_in(element)
        return self.code.pure("bitcast", self, vector(element, lanes if self.lanes or lanes > 1 else 0))

    def pick(self, order: Sequence[int], other: Value | None = None) -> Value:
        """The lanes named by `order`, counting on through those of `other`."""
        order = tuple(order)
        if order == tuple(range(self.lanes)):
            return self
        second = self if other is None else other
        if self.has_wide_lanes:
            halves = [2 * lane + half for lane in order for half in (0, 1)]
            return self.view(I64).pick(halves, second.view(I64)).view(self.element)
        emit = self.code.builder.shuffle_vector
        return self.code.once((self, second, order), lambda: Value(self.code, emit(self.ir, second.ir, _mask(order))))

    def _reduced(self, operation: str) -> Value:
        name = f"vector.reduce.{operation}.v{self.lanes}{self.element.intrinsic_name}"
        return self.code.intrinsic(name, self, result=self.element) if self.lanes else self

    def greatest(self) -> Value:
        return self._reduced("smax")

    def least(self) -> Value:
        return self._reduced("smin")

    def any(self) -> Value:
        # A GPU's lanes are scalars, which would have to be packed into bits first.
        if self.lanes <= (4 if self.code.is_for_gpu else 1):
            return reduce(or_, [self[lane] for lane in range(self.lanes or 1)])
        return ~self.view(ir.IntType(self.lanes))[0].equals(0)

    def all(self) -> Value:
        return ~(~self).any()


Operand = Value | int | float


def where(condition: Value, value: Operand, other: Operand) -> Value:
    if isinstance(value, Value):
        first, second = value.pair(other)
    else:
        assert isinstance(other, Value)
        second, first = other.pair(value)
    first, second = first.splat(condition.lanes), second.splat(condition.lanes)
    if first.has_wide_lanes:
        twice = condition.pick([lane // 2 for lane in range(2 * first.lanes)]) if condition.lanes else condition
        return where(twice, first.view(I64), second.view(I64)).view(I128)
    return condition.code.pure("select", condition, first, second)


def minimum(value: Value, other: Operand) -> Value:
    """The lesser of the two, or `other` for a NaN."""
    return where(value < other, value, other)


def maximum(value: Value, other: Operand) -> Value:
    """The greater of the two, or `other` for a NaN."""
    return where(value > other, value, other)


def multiply_add(a: Value, b: Operand, c: Operand) -> Value:
    """a · b + c, in one instruction where the target has it."""
    terms = [term if isinstance(term, Value) else a.code.constant(a.element, term) for term in (a, b, c)]
    lanes = max(term.lanes for term in terms)
    return a.code.intrinsic("fmuladd", *[term.splat(lanes) for term in terms])


def pack(items: Sequence[Value]) -> Value:
    """Scalars as the lanes of a vector."""
    code = items[0].code
    if items[0].element is I128 and not code.is_for_gpu:
        return pack([item.view(I64)[half] for item in items for half in (0, 1)]).view(I128)
    packed = code.constant(vector(items[0].element, len(items)), ir.Undefined)
    for lane, item in enumerate(items):
        packed = code.pure("insert_element", packed, item, code.constant(I32, lane))
    return packed


class Divisor:
    """A run-time divisor with the multiplier and shift that divide non-negative integers by it."""

    def __init__(self, value: Value, multiplier: Value, shift: Value) -> None:
        self.value, self.multiplier, self.shift = value, multiplier, shift

    @staticmethod
    def numbers(divisor: int, bits: int) -> tuple[int, int, int]:
        """The arguments for dividing signed integers of `bits` bits."""
        shift = (divisor - 1).bit_length()
        return divisor, -(-(1 << (bits - 1 + shift)) // divisor), shift

    def __rfloordiv__(self, dividend: Value) -> Value:
        narrow = self.multiplier.element
        wide = ir.IntType(2 * narrow.width)
        product = (dividend.to(narrow) << 1).to(wide, signed=False) * self.multiplier.to(wide, signed=False)
        quotient: Value = (product >> narrow.width).to(narrow) >> self.shift
        return quotient.to(dividend.element, signed=False)

    def __rmod__(self, dividend: Value) -> Value:
        return dividend - self.__rfloordiv__(dividend) * self.value


@lru_cache(maxsize=1024)
def _mask(order: tuple[int, ...]) -> Any:
    return ir.Constant(vector(I32, len(order)), list(order))
