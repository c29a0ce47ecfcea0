"""What the kernels know about each NumPy dtype."""

import importlib
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

DType = np.dtype[Any]
INT32: DType = np.dtype(np.int32)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
_ML_DTYPES = "bfloat", "bcomplex", "complex32", "float4", "float6_", "float8_", "int2", "int4", "uint2", "uint4"


class Format(NamedTuple):
    """How the bits of an item are read as a number."""

    kind: str  # "bool", "int", "uint", "float", "bfloat", "complex", or "opaque" for what can only be moved
    size: int
    swapped: bool = False

    @property
    def name(self) -> str:
        return self.kind if self.kind == "bool" else f"{self.kind}{8 * self.size}"

    @property
    def parts(self) -> int:
        """The real numbers in one item."""
        return 2 if self.kind == "complex" else 1

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_inexact(self) -> bool:
        return self.kind in ("float", "bfloat", "complex")


@lru_cache(maxsize=256)
def format_of(dtype: DType) -> Format:
    if dtype.name == "bfloat16":
        return Format("bfloat", 2)
    kind = {"b": "bool", "i": "int", "u": "uint", "f": "float", "c": "complex"}.get(dtype.kind, "opaque")
    if dtype.char not in "?bBhHiIlLqQefdFD":  # long doubles, and the small floats that other packages add
        kind = "opaque"
    return Format(kind, dtype.itemsize, kind != "opaque" and not dtype.isnative)


def named(name: str) -> DType:
    """`numpy.dtype`, which also knows the names of ml_dtypes. That package is slow to import, so it waits till here."""
    if name.startswith(_ML_DTYPES):
        importlib.import_module("ml_dtypes")
    return np.dtype(name)


def accumulator(dtype: DType) -> DType:
    """The dtype in which sums of `dtype` are taken."""
    number = format_of(dtype)
    return FLOAT32 if number.is_inexact and number.size == 2 else dtype.newbyteorder("=")


def real_part(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def unit_size(dtype: DType) -> int:
    """The bytes that a kernel moves at once. Items of an unusual size are moved as several units."""
    return min(dtype.itemsize & -dtype.itemsize, 16)
