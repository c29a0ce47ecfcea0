"""PyTorch tensors."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from warpfold.arrays.library import Array, EagerLibrary, Placement, Plan
from warpfold.launch.executable import Gpu
from warpfold.program.dtypes import DType, named
from warpfold.program.lowering import MAX_ALIGNMENT, Buffer
from warpfold.program.recipe import Recipe
from warpfold.program.steps import Shape
from warpfold.runtime import pages


@cache
def numpy_dtype(dtype: torch.dtype) -> DType:
    """The NumPy dtype of the same name, or one that stands in for it and can only be moved."""
    name = str(dtype).removeprefix("torch.")
    try:
        return named(name)
    except TypeError:
        return np.dtype([(name, f"V{dtype.itemsize}")])


def torch_dtype(dtype: DType) -> torch.dtype:
    found = getattr(torch, dtype.names[0] if dtype.names else dtype.name, None)
    if not isinstance(found, torch.dtype) or not dtype.isnative:
        raise TypeError(f"PyTorch has no dtype {dtype}")
    return found


class Torch(EagerLibrary):
    precedence = 1

    def signature(self, x: Array) -> Hashable:
        try:
            alignment = x.is_cuda and x.data_ptr() % MAX_ALIGNMENT
            return (
                x.shape,
                x.stride(),
                x.dtype,
                x.device,
                alignment,
                x.is_conj(),
                x.is_neg(),
                x.requires_grad and torch.is_grad_enabled(),
            )
        except RuntimeError:  # no strides or no memory: planning will say what kind of tensor this is
            return object()

    def shape_and_dtype(self, x: Array) -> tuple[Shape, DType]:
        if x.layout != torch.strided or x.is_nested or x.is_quantized:
            raise TypeError("a sparse, nested or quantized tensor has no plain cells; pass a dense one")
        return tuple(x.shape), numpy_dtype(x.dtype)

    def intercept(self, recipe: Recipe, arrays: Sequence[Array], out: Array | None) -> Plan | None:
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in (*arrays, out)):
            raise TypeError(
                "a tensor needs a gradient, which warpfold does not give yet; detach it or use torch.no_grad()"
            )
        return None

    def placement(self, x: Array) -> Placement:
        if x.device.type not in ("cpu", "cuda") or (x.is_cuda and torch.version.hip):
            raise TypeError(f"a tensor is on device {x.device}; move it to the CPU or an NVIDIA GPU")
        shape, dtype = self.shape_and_dtype(x)
        buffer = Buffer.strided(shape, [stride * dtype.itemsize for stride in x.stride()], dtype, x.data_ptr())
        pending = ("conjugate",) * x.is_conj() + ("negate",) * x.is_neg()
        return Placement(buffer, x.device.index if x.is_cuda else None, pending)

    def address(self, x: Array) -> int:
        return x.data_ptr()  # type: ignore[no-any-return]

    def handle(self) -> Callable[[Array], object]:
        return torch.Tensor.data_ptr

    def allocator(self, like: Array, shape: Shape, dtype: DType) -> Callable[[], Array]:
        allocate = partial(torch.empty, shape, dtype=torch_dtype(dtype), device=like.device)
        size = math.prod(shape) * dtype.itemsize
        if like.is_cuda or size < pages.HUGE_PAGES_FROM:
            return allocate

        def allocate_huge() -> Array:
            result = allocate()
            pages.prefer_huge(result.data_ptr(), size)
            return result

        return allocate_huge

    def gpu(self, like: Array) -> Gpu:
        device = like.device

        def scratch(size: int) -> tuple[object, int]:
            owner = torch.empty(size, dtype=torch.uint8, device=device)
            return owner, owner.data_ptr()

        return Gpu(device.index, partial(torch._C._cuda_getCurrentRawStream, device.index), scratch)

    def host_view(self, x: Array) -> NDArray[Any]:
        x, dtype = x.detach().resolve_conj().resolve_neg(), numpy_dtype(x.dtype)
        return x.unsqueeze(-1).view(torch.uint8).numpy().view(dtype)[..., 0]  # type: ignore[no-any-return]

    def is_writable(self, x: Array) -> bool:
        return not x.is_inference() or torch.is_inference_mode_enabled()

    def written(self, out: Array) -> None:
        torch.autograd.graph.increment_version(out)


LIBRARY = Torch()
