"""Generates casts and arithmetic, with NumPy's results. Between operations a number is its raw bits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from warpfold.jit.shuffles import interleave, regroup
from warpfold.jit.targets import Target
from warpfold.jit.value import (
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    Type,
    Value,
    bits_in,
    integer,
    maximum,
    minimum,
    pack,
    where,
)
from warpfold.program.dtypes import Format

Parts = list[Value]  # a real number, or a complex number's two parts


class Arithmetic:
    def __init__(self, target: Target) -> None:
        self.target = target

    def decode(self, bits: Value, number: Format) -> Parts:
        """The number to compute with: 16-bit floats become float32."""
        if number.kind == "complex":
            half = number._replace(kind="float", size=number.size // 2)
            return [self.decode(part, half)[0] for part in _halves(bits, half.size)]
        if number.swapped:
            bits = bits.code.intrinsic("bswap", bits)
        if number.kind == "bfloat":
            return [(bits.to(I32, signed=False) << 16).view(F32)]
        if number.kind == "float" and number.size == 2:
            return [bits.view(F16).to(F32) if self.target.converts_half else _half_to_single(bits)]
        if number.kind == "bool":
            return [(~bits.equals(0)).to(I8, signed=False)]
        return [bits.view(float_type(number)) if number.kind == "float" else bits]

    def encode(self, parts: Parts, number: Format, *, is_exact: bool = False) -> Value:
        """If the format is known to hold the number exactly, rounding may be skipped."""
        if number.kind == "complex":
            half = number._replace(kind="float", size=number.size // 2)
            return _joined(self.encode(parts[:1], half), self.encode(parts[1:], half), number.size)
        (value,) = parts
        if number.kind == "bfloat":
            bits = ((value.view(I32) if is_exact else _rounded_for_bfloat(value)) >> 16).to(I16)
        elif number.kind == "float" and number.size == 2:
            bits = self._half(value)
        else:
            bits = value.view(integer(number.size))
        return bits.code.intrinsic("bswap", bits) if number.swapped else bits

    def _half(self, value: Value) -> Value:
        if not self.target.is_gpu:
            return value.to(F16).view(I16) if self.target.converts_half else _single_to_half(value)
        # LLVM's PTX back end aborts on some shuffles of what it knows to be float16.
        halves = [value.code.opaque(value[lane].to(F16).view(I16), "h") for lane in range(value.lanes or 1)]
        return pack(halves) if value.lanes else halves[0]

    def apply(self, name: str, operands: Sequence[Value], formats: Sequence[Format]) -> Value:
        result = formats[-1]
        if name == "conjugate":  # only a sign bit changes, so a NaN keeps its payload
            return operands[0] ^ 1 << (4 * result.size + 7 if result.swapped else 8 * result.size - 1)
        numbers = [self.decode(operand, number) for operand, number in zip(operands, formats)]
        if name == "cast":
            return self.encode(_cast(numbers[0], formats[0], result), result, is_exact=formats[0].size == 1)
        if name == "saturate":
            lowest = -(1 << 8 * result.size - 1) if result.kind == "int" else 0
            numbers[0][0] = minimum(maximum(numbers[0][0], lowest), lowest + (1 << 8 * result.size) - 1)
        if name in ("round", "saturate"):
            return self.encode([_round(numbers[0][0], result, self.target)], result)
        return self.encode(_OPERATIONS[name](*numbers), result)


def float_type(number: Format) -> Type:
    """The type in which a floating or complex format is computed."""
    return F64 if number.size // number.parts == 8 else F32


def _multiply(a: Parts, b: Parts) -> Parts:
    return [a[0] * b[0]] if len(a) == 1 else [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]


def _divide(a: Parts, b: Parts) -> Parts:
    if len(a) == 1:
        return [a[0] / b[0]]
    # Smith's method: scale by the larger part of the divisor, so that no square overflows.
    mostly_real = abs(b[0]) >= abs(b[1])
    large, small = where(mostly_real, *b), where(mostly_real, *b[::-1])
    first, second = where(mostly_real, *a), where(mostly_real, *a[::-1])
    ratio = where(large.equals(0), 0, small / large)
    scale = large + small * ratio
    imaginary = (second - first * ratio) / scale
    return [(first + second * ratio) / scale, where(mostly_real, imaginary, -imaginary)]


_OPERATIONS: dict[str, Callable[..., Parts]] = {
    "add": lambda a, b: [x + y for x, y in zip(a, b)],
    "subtract": lambda a, b: [x - y for x, y in zip(a, b)],
    "multiply": _multiply,
    "divide": _divide,
    "imaginary": lambda a: a[1:],
    "complex": lambda real, imaginary: real + imaginary,
    "finite": lambda a: [where(abs(a[0]) < math.inf, a[0], 0)],
    "finite size": lambda a: [where(abs(a[0]) < math.inf, abs(a[0]), 0)],
    "negate": lambda a: [-x for x in a],
    "average": lambda total, count: [x / maximum(count[0], 1) for x in total],
}


def _cast(parts: Parts, source: Format, result: Format) -> Parts:
    real, signed = parts[0], source.kind == "int"
    if result.kind == "bool":
        return [(~(real.equals(0) & parts[-1].equals(0))).to(I8, signed=False)]
    if result.is_inexact:
        kind = float_type(result)
        if not real.is_float and source.size < 4:
            parts, signed = [real.to(I32, signed=signed)], True  # the conversion that every target has
        converted = [part.to(kind, signed=signed) for part in parts]
        return [*converted, real.code.constant(kind, 0)][: result.parts]
    if real.is_float:
        # Out of range, LLVM's conversion is undefined where NumPy's is just arbitrary.
        through, is_signed = 4 if result.size < 4 or result[:2] == ("int", 4) else 8, result[:2] != ("uint", 8)
        limit = 2.0 ** (8 * through - is_signed)
        fits = (real < limit) & (real >= -limit if is_signed else real > -1)
        real = where(fits, real, 0).to(integer(through), signed=is_signed)
    return [real.to(integer(result.size), signed=signed)]


def _round(value: Value, result: Format, target: Target) -> Value:
    """To the nearest integer, ties to even. A float this large has no fraction, so adding it rounds."""
    large = 1.5 * 2 ** (52 if value.element is F64 else 23)
    if target.is_gpu:  # CUDA 13.0 miscompiles a one-byte store straight from a float's register
        return (value + large - large).to(I32).to(integer(result.size))
    return (value + large).view(integer(bits_in(value.element) // 8)).to(integer(result.size))


def _halves(bits: Value, size: int) -> list[Value]:
    both = bits.view(integer(size))
    return [both.pick(range(k, both.lanes, 2)) if bits.lanes else both[k] for k in (0, 1)]


def _joined(low: Value, high: Value, size: int) -> Value:
    lanes = max(low.lanes, high.lanes)
    if not lanes:
        return pack([low, high]).view(integer(size))[0]
    return regroup(interleave([low.splat(lanes), high.splat(lanes)]), 2 * lanes)[0].view(integer(size))


def _rounded_for_bfloat(value: Value) -> Value:
    bits = value.view(I32)
    return where(value.equals(value), bits + 0x7FFF + (bits >> 16 & 1), bits | 1 << 22)


def _half_to_single(half: Value) -> Value:
    bits = half.to(I32, signed=False)
    magnitude = (bits & 0x7FFF) << 13
    finite = (magnitude.view(F32) * 2.0**112).view(I32)
    return (where(magnitude < 0x7C00 << 13, finite, magnitude | 0xFF << 23) | (bits & 0x8000) << 16).view(F32)


def _single_to_half(value: Value) -> Value:
    magnitude = abs(value).view(I32)
    normal = minimum((magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13, 0x7C00)
    subnormal = (abs(value) + 0.5).view(I32) & 0x7FF  # the sum's last place is the least subnormal
    bits = where(value.equals(value), where(magnitude < 113 << 23, subnormal, normal), 0x7E00)
    return (bits | value.view(I32) >> 16 & 0x8000).to(I16)
