"""Machine code by key: from the disk cache or the compiler, and loaded into this process."""

import ctypes
import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir

from warpfold.jit import disk, targets
from warpfold.jit.exclusive import lock, uses_llvm
from warpfold.jit.targets import Target

Generator = Callable[[Any, str], None]  # adds the function of the given name to a module


class CacheInfo(NamedTuple):
    """How many kernels this process has built, and how many it has read from disk."""

    compiled: int
    loaded: int


_PYTHON_API = (
    "PyLong_AsVoidPtr", "PyEval_SaveThread", "PyEval_RestoreThread", "Py_IncRef", "PyErr_NoMemory",
    "PyThread_start_new_thread", "PyThread_allocate_lock", "PyThread_acquire_lock", "PyThread_release_lock",
    "PyCapsule_New", "PyCapsule_GetName", "PyCapsule_GetPointer",
)  # fmt: skip
_counts = {"compiled": 0, "loaded": 0}
_addresses: dict[Hashable, int] = {}


def cache_info() -> CacheInfo:
    """The number of kernels that this process has `compiled`, and `loaded` from the disk cache.

    >>> wf.cache_info()._fields
    ('compiled', 'loaded')
    """
    return CacheInfo(**_counts)


def machine_code(key: Hashable, target: Target, generate: Generator, *, counted: bool = True) -> tuple[str, bytes]:
    """The function's name and code. The `repr` of `key` must determine what `generate` does."""
    with lock:
        entry = disk.entry_name(repr((key, target)))
        name, code, source = f"warpfold_{entry}", disk.read(entry), "loaded"
        if code is None:
            with _collector_paused():
                code, source = _compiled(generate, name, target), "compiled"
            disk.write(entry, code)
        _counts[source] += counted
        return name, code


def _compiled(generate: Generator, name: str, target: Target) -> bytes:
    module = ir.Module()
    generate(module, name)
    return targets.binary(module, target)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A module's many objects would set off a full collection, which takes 0.2 s once PyTorch is imported."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def host_function(key: Hashable, generate: Generator, *, counted: bool = True, optimizes: bool = True) -> int:
    """The address of a function for this CPU. It stays valid for the life of the process."""
    if address := _addresses.get(key):  # a key is slow to hash, so it is looked up once
        return address
    with lock:
        if key not in _addresses:
            _load(key, *machine_code(key, targets.host()._replace(optimizes=optimizes), generate, counted=counted))
        return _addresses[key]


def support_function(key: Hashable, generate: Generator) -> int:
    """The same for code that is no kernel. Optimising it would save nanoseconds, and double a first call's time."""
    return host_function(key, generate, counted=False, optimizes=False)


@uses_llvm
def _load(key: Hashable, name: str, code: bytes) -> None:
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _addresses[key] = engine.get_function_address(name)


@cache
def _engine() -> Any:
    for name in _PYTHON_API:  # which generated code may call
        llvm.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
    # llvmlite's memory manager keeps a kernel's code and constants together. LLVM's may put large arrays between.
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), targets.machine(targets.host()), use_lmm=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # threads may still be in its code when Python exits
    return engine
