"""Reading the arguments that several operations share."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import re
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, TypeVar

import numpy as np
from numpy.typing import NDArray

from warpfold.arrays.dispatch import name_of
from warpfold.errors import blame
from warpfold.program import build
from warpfold.program.borders import BORDERS
from warpfold.program.dtypes import DType
from warpfold.program.steps import Shape, Step

ArrayT = TypeVar("ArrayT")
Integers = SupportsIndex | Sequence[SupportsIndex]
Fill = complex | Sequence[complex] | Any
BuilderT = TypeVar("BuilderT", bound=Callable[..., Step])

MAX_RANK = 64
MAX_ENTRIES = 1024  # of a per-axis argument; `roll` may name an axis many times
MAX_BYTES = 1 << 60  # of a result or any step on the way to it, so that no address overflows
show = reprlib.repr
_SYMBOLS = {"SymInt": int, "SymFloat": float}


def operation(builder: BuilderT) -> BuilderT:
    """Marks the function that builds an operation's steps. Its errors gain the operation's name and its input."""

    @functools.wraps(builder)
    def named(x: Step, *arguments: Any) -> Step:
        try:
            result = builder(x, *arguments)
            check_size(result.shape, result.dtype)
        except (TypeError, ValueError):
            with blame(name_of(builder), f" (input: {x.dtype}, shape {x.shape})"):
                raise
        return result

    return named  # type: ignore[return-value]


def check_size(shape: Shape, dtype: DType, cause: str = "the result") -> None:
    if len(shape) > MAX_RANK and cause == "the result":
        raise ValueError(f"the result would have {len(shape)} axes; the limit is {MAX_RANK}")
    # A bound on a symbolic size would clash with an export's unbounded one.
    if math.prod([size for size in shape if type(size) is int and size]) * dtype.itemsize > MAX_BYTES:
        raise ValueError(f"{cause} would have shape {show(shape)}, which is past the limit of 2**60 bytes")


def is_sequence(value: Any) -> bool:
    """Whether `value` holds several values, as opposed to being one. Arrays and tensors can be either."""
    if hasattr(value, "ndim"):
        return bool(value.ndim)
    return hasattr(value, "__iter__") and not isinstance(value, str | bytes | set | dict)


def index(value: Any) -> int:
    """`operator.index`, except that a size that torch.compile left open stays open."""
    return value if type(value).__name__ == "SymInt" else operator.index(value)


def pinned(value: Any) -> Any:
    """A number or nested lists of them, with any symbol replaced by its value, for which alone the call compiles."""
    if type(value) in (list, tuple):
        return type(value)(map(pinned, value))
    number = _SYMBOLS.get(type(value).__name__)
    return number(value) if number else value


def entries(sequence: Any, name: str) -> tuple[Any, ...]:
    """The values in a sequence, which may be a range or an iterator without end."""
    taken = tuple(sequence if type(sequence) in (tuple, list) else itertools.islice(sequence, MAX_ENTRIES + 1))
    if len(taken) > MAX_ENTRIES:
        raise ValueError(f"{name} has more entries than the limit of {MAX_ENTRIES}")
    return taken


def integer(value: Any, name: str, least: int | None = None) -> int:
    try:
        number = index(value)
    except TypeError:
        raise TypeError(f"{name} takes integers, not {show(value)}") from None
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def integers(value: Any, name: str, least: int | None = None) -> tuple[int, ...]:
    """One integer or a sequence of them."""
    return tuple([integer(item, name, least) for item in (entries(value, name) if is_sequence(value) else (value,))])


def per_axis(value: Any, name: str, rank: int, least: int) -> tuple[int, ...]:
    """One integer for all of `rank` axes, or one for each."""
    numbers = integers(value, name, least)
    if not is_sequence(value):
        return numbers * rank
    if len(numbers) != rank:
        raise ValueError(f"{name} must be one integer or {rank}, one for each spatial axis, not {show(numbers)}")
    return numbers


def axes(value: Any, name: str, rank: int, *, distinct: bool = True) -> tuple[int, ...]:
    given: tuple[int, ...] = pinned(integers(value, name))
    if not all(-rank <= axis < rank for axis in given):
        raise np.exceptions.AxisError(f"{name} must lie between {-rank} and {rank - 1}, not {show(value)}")
    numbers = tuple([axis % rank for axis in given])
    if distinct and len(set(numbers)) < len(numbers):
        raise ValueError(f"{name} must name each axis at most once, not {show(given)}")
    return numbers


def choice(value: Any, name: str, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {show(value)}")
    return str(value)


def flag(value: Any, name: str) -> bool:
    if not isinstance(value := pinned(value), int | np.bool_ | np.integer) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {show(value)}")
    return bool(value)


def border_for(border: Any, sizes: Sequence[int]) -> str:
    """The border for extending axes of these sizes."""
    if choice(border, "border", BORDERS) != "constant" and 0 in sizes:
        raise ValueError(f"border {border!r} has no cell to repeat on an empty axis; use 'constant'")
    return str(border)


def fill_items(fill: Any, dtype: DType, channels: int | None, spatial_rank: int = 0) -> NDArray[Any]:
    """`fill` in `dtype`: a scalar, or one value for each of `channels`, followed by `spatial_rank` axes of length 1."""
    if type(fill := pinned(fill)) is int and not fill:
        return np.zeros((), dtype)  # the one fill that every dtype has
    is_tensor = hasattr(fill, "tolist") and not isinstance(fill, np.ndarray | np.generic)
    # A range or a broadcast array can be too long to look at.
    shape = (len(fill[: (channels or 0) + 1]),) if type(fill) is range else getattr(fill, "shape", ())
    if shape in ((), (channels,)):
        shape = (items := _exactly(fill.tolist() if is_tensor else fill, dtype)).shape
    if shape not in ((), (channels,)):
        allowed = "a scalar" if channels is None else f"a scalar or {channels} values, one for each channel"
        raise ValueError(f"fill must be {allowed}, not {show(fill)}")
    return items[(..., *[None] * spatial_rank * items.ndim)]


def _exactly(fill: Any, dtype: DType) -> NDArray[Any]:
    """`fill` in `dtype`, which may round a fraction but change nothing else."""
    if dtype.kind in "mMSU" or dtype.names or dtype.type is np.void:
        try:
            return np.array(fill, dtype)
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"fill must be a value of dtype {dtype}, not {show(fill)}") from None
    given = np.array(fill, object)  # Python's own numbers, so that none is rounded on the way
    numbers = [item.item() if isinstance(item, np.generic) else item for item in given.flat]
    if not all(hasattr(item, "__float__") or (isinstance(item, complex) and dtype.kind == "c") for item in numbers):
        raise TypeError(f"fill must be numbers that dtype {dtype} can hold, not {show(fill)}")
    if dtype.kind == "b" or "int" in dtype.name:
        bits = int(re.sub(r"\D", "", dtype.name) or 1)  # of the name, since ml_dtypes has integers under a byte
        least = -(1 << bits - 1) if dtype.name.startswith("int") else 0
        most = least + (1 << bits) - 1
        if not all(least <= item <= most and item == int(item) for item in numbers):
            raise ValueError(f"fill must be whole numbers from {least} to {most} for dtype {dtype}, not {show(fill)}")
        return np.array([int(item) for item in numbers], dtype).reshape(given.shape)
    with np.errstate(over="ignore"):
        try:
            return np.array(fill).astype(dtype)
        except OverflowError:
            raise ValueError(f"fill must be numbers that dtype {dtype} can hold, not {show(fill)}") from None


def channels_first(x: Step, rank: int, channels_last: Any) -> tuple[Step, bool]:
    """An image of `rank` spatial axes as (..., C, *spatial), and whether its channels came last."""
    if len(x.shape) < rank:
        raise ValueError(f"x needs at least {rank} axes, one for each spatial axis")
    is_last = channels_last is not None and flag(channels_last, "channels_last")
    if len(x.shape) == rank:
        return build.reshape(x, (1, *x.shape)), is_last
    if channels_last is None and rank > 1 and x.shape[-1] <= 4 and all(size > 4 for size in x.shape[-rank - 1 : -1]):
        raise ValueError("x looks like channels-last images; pass channels_last=True if it is, or False if not")
    return build.move_axis(x, -1, -rank - 1) if is_last else x, is_last
