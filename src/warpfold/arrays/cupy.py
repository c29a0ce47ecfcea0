"""CuPy arrays."""

from collections.abc import Callable, Hashable

import cupy
import numpy as np

from warpfold.arrays.library import Array, EagerLibrary, Placement
from warpfold.launch.executable import Gpu
from warpfold.program.dtypes import DType
from warpfold.program.lowering import MAX_ALIGNMENT, Buffer
from warpfold.program.steps import Shape


class CuPy(EagerLibrary):
    def signature(self, x: Array) -> Hashable:
        memory = x.data
        return CuPy, x.shape, x.strides, x.dtype, memory.device_id, memory.ptr % MAX_ALIGNMENT

    def shape_and_dtype(self, x: Array) -> tuple[Shape, DType]:
        return x.shape, x.dtype

    def placement(self, x: Array) -> Placement:
        return Placement(Buffer.strided(x.shape, x.strides, x.dtype, x.data.ptr), x.device.id)

    def address(self, x: Array) -> int:
        return x.data.ptr  # type: ignore[no-any-return]

    def allocator(self, like: Array, shape: Shape, dtype: DType) -> Callable[[], Array]:
        ordinal = like.device.id
        return lambda: _empty(shape, dtype, ordinal)

    def gpu(self, like: Array) -> Gpu:
        ordinal = like.device.id

        def scratch(size: int) -> tuple[object, int]:
            owner = _empty((size,), np.dtype(np.uint8), ordinal)
            return owner, owner.data.ptr

        return Gpu(ordinal, lambda: cupy.cuda.get_current_stream(ordinal).ptr, scratch)


def _empty(shape: Shape, dtype: DType, ordinal: int) -> Array:
    if cupy.cuda.runtime.getDevice() == ordinal:
        return cupy.ndarray(shape, dtype)
    with cupy.cuda.Device(ordinal):
        return cupy.ndarray(shape, dtype)


LIBRARY = CuPy()
