"""Tensors as memory: what a launch needs to know of one, and how to make one."""

import math
import sys
import weakref
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch._C import _are_functorch_transforms_active, _len_torch_dispatch_stack, _len_torch_function_stack
from torch._C._dynamo import guards
from torch._C._functorch import is_functorch_wrapped_tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from warpfold.arrays.library import Array, EagerLibrary, Placement
from warpfold.launch.executable import Gpu
from warpfold.program.dtypes import DType, named
from warpfold.program.index import row_major
from warpfold.program.lowering import MAX_ALIGNMENT, Buffer
from warpfold.program.steps import Shape
from warpfold.runtime import recycling

_CPU, _PRE_DISPATCH = torch.device("cpu"), torch._C.DispatchKey.PreDispatch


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


def is_before_dispatch() -> bool:
    """Whether a tracer records operators before the dispatcher sees them, as `make_fx(pre_dispatch=True)` does."""
    return torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)


def signature(x: Array) -> Hashable:
    try:
        pointer, dtype = x.data_ptr(), x.dtype
        return (
            x.shape,
            x.is_contiguous() or x.stride(),
            dtype,
            x.is_cpu or x.device,
            pointer % MAX_ALIGNMENT if pointer else None,
            dtype.is_complex and x.is_conj(),
            x.is_neg(),
            x.requires_grad and torch.is_grad_enabled(),
            # More than -1 if forward mode, a dispatch mode or `torch.func` is listening.
            forward_ad._current_level + _len_torch_dispatch_stack() + _are_functorch_transforms_active(),
            _len_torch_function_stack() > 0 and is_before_dispatch(),
        )
    except RuntimeError:  # no memory or no strides
        if is_functorch_wrapped_tensor(x):
            return x.shape, x.dtype
        raise KeyError from None


def dispatches_itself(kind: Any) -> bool:
    """Whether a class of tensors gives operators its own meaning, so that its memory, if any, is not its values."""
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


class Tensors(EagerLibrary):
    signature = staticmethod(signature)

    def shape_and_dtype(self, x: Array) -> tuple[Shape, DType]:
        if x.layout != torch.strided or x.is_nested or x.is_quantized:
            raise TypeError("a sparse, nested or quantized tensor has no plain cells; pass a dense one")
        if dispatches_itself(type(x)) and not isinstance(x, FakeTensor | FunctionalTensor):
            raise TypeError(f"a {type(x).__name__} has no plain cells of its own; pass the tensor that it wraps")
        if torch._C._is_tracing():
            raise TypeError("torch.jit.trace cannot record this call; use torch.compile or torch.export")
        return tuple(x.shape), numpy_dtype(x.dtype)

    def placement(self, x: Array) -> Placement:
        if x.device.type not in ("cpu", "cuda") or (x.is_cuda and torch.version.hip):
            raise TypeError(f"a tensor is on device {x.device}; move it to the CPU or an NVIDIA GPU")
        shape, dtype = self.shape_and_dtype(x)
        if not torch._C._has_storage(x):
            raise TypeError("a tensor has no memory, as under is_grads_batched= or vectorize=; use torch.func.vmap")
        if x.numel() and not (x.untyped_storage().nbytes() and x.data_ptr()):
            raise TypeError("a tensor's memory was freed; pass one that holds its values")
        buffer = Buffer.strided(shape, [stride * dtype.itemsize for stride in x.stride()], dtype, x.data_ptr())
        pending = ("conjugate",) * x.is_conj() + ("negate",) * x.is_neg()
        return Placement(buffer, x.device.index if x.is_cuda else None, pending)

    def address(self, x: Array) -> int:
        return x.data_ptr()  # type: ignore[no-any-return]

    def handle(self) -> Callable[[Array], object]:
        return torch.Tensor.data_ptr

    def allocator(self, like: Array, shape: Shape, dtype: DType) -> Callable[[], Array]:
        allocate = _allocator(like.device, shape, torch_dtype(dtype))
        size = math.prod(shape) * dtype.itemsize
        if like.is_cuda or size < recycling.LARGE:
            return allocate

        def allocate_huge() -> Array:
            result = allocate()
            recycling.prefer_huge_pages(result.data_ptr(), size)
            return result

        return recycling.allocator(_Block, size, (tuple(shape), row_major(shape), torch_dtype(dtype)), allocate_huge)

    def gpu(self, like: Array) -> Gpu:
        device = like.device

        def scratch(size: int) -> tuple[object, int]:
            owner = torch.empty(size, dtype=torch.uint8, device=device)
            return owner, owner.data_ptr()

        return Gpu(device.index, partial(torch._C._cuda_getCurrentRawStream, device.index), scratch)

    def host_view(self, x: Array) -> NDArray[Any]:
        if (dtype := numpy_dtype(x.dtype)).isbuiltin == 1:  # PyTorch converts NumPy's own dtypes, and much faster
            return x.numpy(force=True)  # type: ignore[no-any-return]
        x = x.detach().resolve_conj().resolve_neg()
        return x.unsqueeze(-1).view(torch.uint8).numpy().view(dtype)[..., 0]  # type: ignore[no-any-return]

    def host_lists(self) -> Callable[[Array], Any]:
        return torch.Tensor.tolist

    def is_writable(self, x: Array) -> bool:
        return not x.is_inference() or torch.is_inference_mode_enabled()

    def written(self, out: Array) -> None:
        torch.autograd.graph.increment_version(out)


class _Block(recycling.Block):
    def __init__(self, size: int) -> None:
        super().__init__(size)
        # Results take the model's dtype and storage. It is the one tensor that an idle block counts.
        self._model = _allocator(_CPU, (size,), torch.uint8)()
        with torch._C.DisableTorchFunction():  # a mode might keep what it sees, and be counted too
            self._storage = self._model.untyped_storage()
        self._address, self._idle = self._storage.data_ptr(), self._users()

    def _users(self) -> tuple[int, int]:
        """Of the storage: in tensors, and in Python."""
        return torch._C._storage_Use_Count(self._storage._cdata), sys.getrefcount(self._storage)

    def is_free(self) -> bool:
        return self._users() == self._idle

    def is_intact(self) -> bool:
        storage = self._storage  # which may have been resized, moved to shared memory, fixed in size or marked
        is_same = (storage.data_ptr(), storage.nbytes(), storage.resizable()) == (self._address, self.size, True)
        return is_same and not vars(storage) and not weakref.getweakrefcount(storage)

    def address(self) -> int:
        return int(self._address)

    def array(self, layout: tuple[Shape, Shape, torch.dtype]) -> Array:
        shape, strides, dtype = layout
        if self._model.dtype != dtype:
            with torch._C.DisableTorchFunction():
                self._model = _allocator(_CPU, (0,), dtype)().set_(self._storage)
        return guards._reinterpret_tensor(self._model, shape, strides, 0)  # type: ignore[attr-defined]


def _allocator(device: torch.device, shape: Shape, dtype: torch.dtype) -> Callable[[], Array]:
    """Where it can, as Inductor's code does: `torch.empty` spends most of its time reading its arguments."""
    if device.type == "cuda" and torch.cuda.device_count() > 1:  # Inductor's way would use the current device
        return partial(torch.empty, shape, dtype=dtype, device=device)
    strides = row_major([max(size, 1) for size in shape])
    return partial(getattr(guards, f"_empty_strided_{device.type}"), tuple(shape), strides, dtype)
