"""JAX arrays and tracers. A call on them is always a computation of XLA's, which runs our kernels on its buffers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import jax
import numpy as np
from numpy.typing import NDArray

from warpfold.arrays import eager
from warpfold.arrays.jax import primitive
from warpfold.arrays.library import Array, EagerLibrary, Placement, Plan, libraries
from warpfold.program import build
from warpfold.program.dtypes import DType
from warpfold.program.lowering import Buffer
from warpfold.program.recipe import Recipe
from warpfold.program.steps import Shape, Step


class Jax(EagerLibrary):
    """Its memory is read directly only as an operand of another library's array, such as a NumPy image's matrix."""

    precedence = 3

    def signature(self, x: Array) -> Hashable:
        return x.shape, x.dtype, None if _is_traced(x) else x.sharding, jax.enable_x64.value

    def shape_and_dtype(self, x: Array) -> tuple[Shape, DType]:
        if not isinstance(x.dtype, np.dtype) or x.dtype == jax.dtypes.float0:
            raise TypeError(f"dtype {x.dtype} has no plain cells; pass numbers, such as jax.random.key_data(key)")
        if jax.dtypes.itemsize_bits(x.dtype) < 8 and x.dtype != bool:
            raise TypeError(f"JAX packs dtype {x.dtype} into less than a byte; cast it to a dtype of 8 bits or more")
        if not all(isinstance(size, int) for size in x.shape):
            raise TypeError(f"shape {x.shape} is symbolic; export the function for fixed shapes")
        return x.shape, x.dtype

    def intercept(self, recipe: Recipe, arrays: Sequence[Array], out: Array | None) -> Plan | None:
        is_ours = _is_jax(arrays[0]) or any(map(_is_traced, arrays))
        if out is not None and (is_ours or _is_jax(out)):
            raise TypeError("out= cannot be used with JAX arrays, which are immutable; use the result")
        if is_ours:
            return _plan(recipe, arrays)
        if any(_is_jax(x) and not _is_in_host_memory(x) for x in arrays):
            raise ValueError("an operand is a JAX array on a GPU, but the first array is not JAX's; convert one")
        return None

    def placement(self, x: Array) -> Placement:
        device = _default_device() if _is_traced(x) else min(x.devices(), key=lambda device: device.id)
        if device.platform != "cpu" and "cuda" not in device.client.platform_version.lower():
            raise TypeError(f"an array is on {device!r}; move it to the CPU or an NVIDIA GPU")
        gpu = None if device.platform == "cpu" else device.local_hardware_id
        return Placement(Buffer.contiguous(x.shape, x.dtype), gpu)

    def address(self, x: Array) -> int:
        return int(self.host_view(x).ctypes.data)

    def handle(self) -> Callable[[Array], object]:
        return self.host_view

    def allocator(self, like: Array, shape: Shape, dtype: DType) -> NoReturn:
        raise AssertionError("XLA allocates the results")

    def host_view(self, x: Array) -> NDArray[Any]:
        return np.asarray(x, order="C")


def _plan(recipe: Recipe, arrays: Sequence[Array]) -> Plan:
    in_host_memory = [k for k, x in enumerate(arrays) if _is_in_host_memory(x)]
    checks = eager.matrix_checks(recipe, arrays, in_host_memory, "on a GPU or while JAX traces it")
    is_on_gpu = not _is_traced(arrays[0]) and 0 not in in_host_memory
    imports: list[tuple[int, Callable[[Array], Array]]] = []
    for k, x in enumerate(arrays):
        if not _is_jax(x) or (is_on_gpu and k in in_host_memory):
            if k not in in_host_memory:
                raise TypeError(f"a {type(x).__name__} beside a JAX array must be in host memory; convert it to JAX's")
            imports.append((k, _importer(x, recipe.inputs[k].dtype)))
    outputs = [_held(step, may_narrow=not _is_jax(arrays[0])) for step in recipe.outputs]
    function, is_tuple = primitive.jitted(recipe._replace(outputs=tuple(outputs))), recipe.is_tuple

    def run(arrays: Sequence[Array], out: Array | None) -> Any:
        for check in checks:
            check(arrays)
        operands = list(arrays)
        for k, convert in imports:
            operands[k] = convert(operands[k])
        results = function(*operands)
        return tuple(results) if is_tuple else results[0]

    return run


def _importer(like: Array, dtype: DType) -> Callable[[Array], NDArray[Any]]:
    """Copies a host array, since XLA reads it later. What JAX would round or refuse travels as bytes."""
    library = libraries[type(like)]
    assert isinstance(library, EagerLibrary)
    if _is_held(dtype):
        return lambda x: library.host_view(x).copy()
    return lambda x: library.host_view(x).copy()[..., None].view(np.uint8)


def _held(result: Step, *, may_narrow: bool) -> Step:
    """A result in a dtype that JAX has. That of a NumPy array narrows as the array would have, on entering JAX."""
    if _is_held(result.dtype):
        return result
    if not _is_held(narrow := jax.dtypes.canonicalize_dtype(result.dtype)):
        raise TypeError(f"JAX has no dtype {result.dtype} for the result; cast it to one that it has")
    if not may_narrow:
        raise TypeError(f"the result has dtype {result.dtype}; turn on jax_enable_x64, or cast it to {narrow}")
    return build.cast(result, narrow)


def _is_held(dtype: DType) -> bool:
    """Whether JAX keeps values of this dtype as they are, one to an item."""
    is_known = dtype.isnative and dtype.char not in "gG" and jax.numpy.issubdtype(dtype, np.number)
    if not is_known:
        return dtype == np.bool_
    return jax.dtypes.itemsize_bits(dtype) >= 8 and jax.dtypes.canonicalize_dtype(dtype) == dtype


def _default_device() -> Any:
    """A tracer has no device yet, so `explain` supposes this one."""
    chosen = jax.default_device.value  # a device, the name of a platform, or None
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def _is_jax(x: Array) -> bool:
    return libraries[type(x)] is LIBRARY


def _is_traced(x: Array) -> bool:
    return isinstance(x, jax.core.Tracer)


def _is_in_host_memory(x: Array) -> bool:
    library = libraries[type(x)]
    return not _is_traced(x) and isinstance(library, EagerLibrary) and library.placement(x).gpu is None


LIBRARY = Jax()
