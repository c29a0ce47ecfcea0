"""What warpfold needs from an array library, and how an array's library is found."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from numpy.typing import NDArray

from warpfold.launch.executable import Gpu
from warpfold.program.dtypes import DType
from warpfold.program.lowering import Buffer
from warpfold.program.recipe import Recipe
from warpfold.program.steps import Shape

Array = Any
Plan = Callable[[Sequence[Array], Array | None], Any]  # a call that is ready for its arrays and its `out`

# The adapter for each class, by name: a library is never imported before the user has done so.
_ADAPTERS = {
    "numpy.ndarray": "numpy",
    "torch.Tensor": "torch",
    "cupy.ndarray": "cupy",
    "dask.array.core.Array": "dask",
    "jaxlib._jax.ArrayImpl": "jax",
    "jax._src.core.Tracer": "jax",
}
_REFUSED = (
    "numpy.ma.MaskedArray",
    "numpy.ma.core.MaskedArray",
    "torch.masked.",
    "scipy.sparse.",
    "cupyx.scipy.sparse.",
    "sparse.",
)


class Library(ABC):
    """A library that warpfold can take arrays from."""

    precedence = 0  # of a call's libraries, the first with the highest makes the plan

    @abstractmethod
    def signature(self, x: Array) -> Hashable:
        """Everything about `x` that a plan depends on, or KeyError to keep no plan. On the path of every call."""

    @abstractmethod
    def shape_and_dtype(self, x: Array) -> tuple[Shape, DType]:
        """Raises TypeError for a kind of array that cannot be read."""

    def for_class(self, kind: type) -> Library:
        """The adapter for one of this library's array classes."""
        return self

    def intercept(self, recipe: Recipe, arrays: Sequence[Array], out: Array | None) -> Plan | None:
        """The plan for a call that must not simply run now, such as one that is recorded or deferred."""
        return None


class Placement(NamedTuple):
    buffer: Buffer
    gpu: int | None = None
    pending: tuple[str, ...] = ()  # elementwise operations between the memory and the values; each undoes itself


class EagerLibrary(Library):
    """A library whose arrays are memory that a kernel can be launched on."""

    @abstractmethod
    def placement(self, x: Array) -> Placement: ...

    @abstractmethod
    def address(self, x: Array) -> int:
        """Of the first cell."""

    def handle(self) -> Callable[[Array], object]:
        """The quickest way to what a launch takes for an array."""
        return self.address

    @abstractmethod
    def allocator(self, like: Array, shape: Shape, dtype: DType) -> Callable[[], Array]:
        """Makes C-contiguous arrays on the device of `like`."""

    def gpu(self, like: Array) -> Gpu:
        raise NotImplementedError

    def host_view(self, x: Array) -> NDArray[Any]:
        """The values of an array in host memory."""
        raise NotImplementedError

    def host_lists(self) -> Callable[[Array], Any]:
        """The quickest way to the same as nested lists."""
        return lambda x: self.host_view(x).tolist()

    def is_writable(self, x: Array) -> bool:
        return True

    def written(self, out: Array) -> None:
        """Tell the library that `out` has changed."""


libraries: dict[type, Library] = {}


def library_of(x: object) -> Library | None:
    """None for what is no array, or only convertible to one."""
    kind: Any = type(x)
    if kind not in libraries and (name := _adapter_for(kind)):
        libraries[kind] = importlib.import_module(f"warpfold.arrays.{name}").LIBRARY.for_class(kind)
    return libraries.get(kind)


@lru_cache  # a matrix that is a list asks on every call
def _adapter_for(kind: type) -> str | None:
    for name in [f"{base.__module__}.{base.__qualname__}" for base in kind.__mro__]:
        if name.startswith(_REFUSED):
            raise TypeError(f"a {kind.__name__} is masked or sparse; pass a plain, dense array")
        if name in _ADAPTERS:
            return _ADAPTERS[name]
    return None
