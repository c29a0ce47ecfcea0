"""NumPy arrays."""

import ctypes
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpfold.arrays.library import Array, EagerLibrary, Placement
from warpfold.program.dtypes import DType
from warpfold.program.lowering import Buffer
from warpfold.program.steps import Shape
from warpfold.runtime import numpy_blocks


class NumPy(EagerLibrary):
    def signature(self, x: Array) -> Hashable:
        return x.shape, x.strides, x.dtype

    def shape_and_dtype(self, x: Array) -> tuple[Shape, DType]:
        if x.dtype.hasobject:
            raise TypeError(f"dtype {x.dtype} holds Python objects; pass an array of a fixed-size dtype")
        return x.shape, x.dtype

    def placement(self, x: Array) -> Placement:
        return Placement(Buffer.strided(x.shape, x.strides, x.dtype, self.address(x)))

    def address(self, x: Array) -> int:
        # The pointer follows the object's header. `x.ctypes.data` takes five times as long to say so.
        return ctypes.c_size_t.from_address(id(x) + object.__basicsize__).value

    def handle(self) -> Callable[[Array], object]:
        return lambda x: x

    def allocator(self, like: Array, shape: Shape, dtype: DType) -> Callable[[], Array]:
        return numpy_blocks.allocator(shape, dtype)

    def host_view(self, x: Array) -> NDArray[Any]:
        return np.asarray(x)

    def host_lists(self) -> Callable[[Array], Any]:
        return np.ndarray.tolist

    def is_writable(self, x: Array) -> bool:
        return bool(x.flags.writeable)


LIBRARY = NumPy()
