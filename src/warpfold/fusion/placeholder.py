"""What stands for an array while a fused function is traced."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from warpfold.arrays.dispatch import Builder, Tracer, name_of
from warpfold.arrays.library import library_of
from warpfold.fusion.indexing import index
from warpfold.ops import arguments as read
from warpfold.ops.arguments import operation, show
from warpfold.ops.moves import conjugate
from warpfold.program import build
from warpfold.program.dtypes import DType, format_of, named
from warpfold.program.steps import Shape, Step

ALLOWED = (
    "inside a fused function, arrays allow only shape, ndim, dtype, reshape, astype, conj, basic indexing, "
    "+ - * / and warpfold's operations; do the rest before or after it"
)
CAPTURED = (
    "a fused function uses an array that it captured or made; pass it as an argument (or, if constant, as a list)"
)


class Unsupported(TypeError, AttributeError):
    """Also an AttributeError, so that `hasattr` works on a placeholder."""


def _arithmetic(name: str, *, flipped: bool = False) -> Callable[[Placeholder, Any], Placeholder]:
    def method(self: Placeholder, other: Any) -> Placeholder:
        operands = self.step, _operand(other, self.dtype)
        return Placeholder(_combine(name, *operands[:: -1 if flipped else 1]))

    return method


def _refusal(what: str) -> Callable[..., NoReturn]:
    def method(*arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(f"{what} is not supported: {ALLOWED}")

    return method


class Placeholder(Tracer):
    __slots__ = ("step",)

    def __init__(self, step: Step) -> None:
        self.step = step

    @property
    def shape(self) -> Shape:
        return self.step.shape

    @property
    def ndim(self) -> int:
        return len(self.step.shape)

    @property
    def dtype(self) -> DType:
        return self.step.dtype

    def reshape(self, *shape: Any) -> Placeholder:
        return Placeholder(_reshape(self.step, shape[0] if len(shape) == 1 else shape))

    def astype(self, dtype: Any) -> Placeholder:
        return Placeholder(_astype(self.step, dtype))

    def conj(self) -> Placeholder:
        return Placeholder(conjugate(self.step))

    def __getitem__(self, key: Any) -> Placeholder:
        return Placeholder(index(self.step, key))

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<placeholder for {self.dtype} of shape {self.shape}>"

    def __neg__(self) -> Placeholder:
        _check_arithmetic(self.dtype)
        return Placeholder(build.elementwise("negate", self.step))

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", flipped=True)
    __sub__, __rsub__ = _arithmetic("subtract"), _arithmetic("subtract", flipped=True)
    __mul__, __rmul__ = _arithmetic("multiply"), _arithmetic("multiply", flipped=True)
    __truediv__, __rtruediv__ = _arithmetic("divide"), _arithmetic("divide", flipped=True)

    __bool__ = __int__ = __float__ = __complex__ = __index__ = _refusal(
        "branching on an array's values, or reading one,"
    )
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refusal("comparing values, or branching on them,")
    __pow__ = __rpow__ = __matmul__ = __rmatmul__ = _refusal("this operator")
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refusal("this operator")
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __lshift__ = __rshift__ = _refusal("this operator")
    __abs__ = __invert__ = __pos__ = __round__ = _refusal("this operator")
    __setitem__ = _refusal("assigning to cells")
    __array__ = __array_function__ = _refusal(
        "a NumPy function, or a placeholder in an argument that takes plain values,"
    )
    __hash__ = None  # type: ignore[assignment]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Placeholder:
        """NumPy's way to `scalar * placeholder`."""
        is_arithmetic = ufunc in (np.add, np.subtract, np.multiply, np.divide) and not keywords
        if is_arithmetic and isinstance(operands[0], np.generic | np.ndarray):
            return _arithmetic(ufunc.__name__, flipped=True)(self, operands[0])
        raise TypeError(f"numpy.{ufunc.__name__} is not supported: {ALLOWED}")

    @classmethod
    def __torch_function__(cls, function: Any, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            f"a PyTorch function is not supported: {ALLOWED}. If a tensor was captured, pass it as an argument"
        )

    def __getattr__(self, name: str) -> NoReturn:
        raise Unsupported(f"{name!r} is not supported: {ALLOWED}")

    def take_call(self, builder: Builder, arrays: Sequence[Any], arguments: tuple[Any, ...], out: Any) -> Any:
        if out is not None:
            raise TypeError(
                f"{name_of(builder)}: out= cannot be used inside a fused function; give it to the fused function"
            )
        result = builder(*[_operand(x, None) for x in arrays], *arguments)
        return tuple(map(Placeholder, result)) if isinstance(result, tuple) else Placeholder(result)


def _operand(value: Any, dtype: DType | None) -> Step:
    """A placeholder's step, or numbers as a constant, of `dtype` if one is given."""
    if isinstance(value, Placeholder):
        return value.step
    if library_of(value):
        raise TypeError(CAPTURED)
    numbers = np.array(value := read.pinned(value))
    if numbers.dtype.kind not in "biufc" and not (numbers.ndim == 0 and isinstance(value, int | np.generic)):
        raise TypeError(f"{show(value)} is neither a number nor a list of numbers: {ALLOWED}")
    if dtype is None:
        return build.constant(numbers)
    _check_arithmetic(dtype)
    if numbers.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(f"{show(value)} cannot take dtype {dtype}; cast the array with astype('complex64') first")
    with np.errstate(over="ignore"):
        return build.constant(numbers.astype(dtype))


def _check_arithmetic(dtype: DType) -> None:
    if not format_of(dtype).is_inexact:
        raise TypeError(
            f"arithmetic needs floats of 16 to 64 bits or complex numbers, not {dtype}; cast with astype('float32')"
        )


def _combine(name: str, left: Step, right: Step) -> Step:
    if left.dtype.newbyteorder("=") != right.dtype.newbyteorder("="):
        raise TypeError(f"cannot {name} {left.dtype} and {right.dtype}; cast one of them with astype")
    _check_arithmetic(left.dtype)
    if (shape := build.broadcast_shape(left.shape, right.shape)) is None:
        raise ValueError(f"cannot {name} shapes {left.shape} and {right.shape}, which do not broadcast")
    read.check_size(shape, left.dtype)
    operands = build.broadcast(left, shape), build.broadcast(right, shape)
    return build.elementwise(name, *operands, dtype=left.dtype.newbyteorder("="))


@operation
def _reshape(x: Step, shape: Any) -> Step:
    sizes, cells = read.integers(shape, "shape", -1), math.prod(x.shape)
    known = math.prod([size for size in sizes if size >= 0])
    if sizes.count(-1) == 1 and known:
        sizes = tuple([cells // known if size < 0 else size for size in sizes])
    if -1 in sizes or math.prod(sizes) != cells:
        raise ValueError(f"shape must hold {cells} cells, with at most one -1, not {show(shape)}")
    return build.reshape(x, sizes)


@operation
def _astype(x: Step, dtype: Any) -> Step:
    is_name = isinstance(dtype, str) or type(dtype).__module__ == "torch"
    wanted = named(str(dtype).removeprefix("torch.")) if is_name else np.dtype(dtype)
    if wanted != x.dtype and "opaque" in (format_of(wanted).kind, format_of(x.dtype).kind):
        raise TypeError(
            f"dtype must be bool, an integer, a float of 16 to 64 bits or complex on both sides, not {wanted}"
        )
    return build.cast(x, wanted)
