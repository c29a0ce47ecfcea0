"""Recycled memory for NumPy, through its interface for allocators (NEP 49), so that results still own their data.

Each block is an allocator with one spare allocation, which it gives out for its size and takes back when it is freed.
Its functions are generated code, since NumPy frees arrays at times when no Python code may run.
"""

from __future__ import annotations

import contextvars
import ctypes
import math
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy._core import multiarray

from warpfold.jit.cache import support_function
from warpfold.jit.function import VOID, Function
from warpfold.jit.value import I64, POINTER, Value
from warpfold.runtime import recycling
from warpfold.runtime.words import Words

# The words of a PyDataMem_Handler, whose first bytes are its name and whose 128th its version. Ours follow.
_VERSION, _CONTEXT, _MALLOC, _CALLOC, _REALLOC, _FREE, _SIZE, _SPARE, _CAPSULE_NAME = range(15, 24)
_WORDS = _CAPSULE_NAME + 2
_SET_HANDLER = 304  # in NumPy's table of C functions


def allocator(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], Any]:
    fresh, size = partial(np.empty, shape, dtype), math.prod(shape) * dtype.itemsize
    if size < recycling.LARGE or dtype.kind == "U":  # NumPy wants strings zeroed
        return fresh
    _functions()  # now, since LLVM aborts if it finds no memory later
    recycled = recycling.allocator(_Block, size, (shape, dtype), fresh)
    # A program that has set an allocator of its own wants that memory.
    return lambda: recycled() if multiarray.get_handler_name() == "default_allocator" else fresh()


class _Block(recycling.Block):
    def __init__(self, size: int) -> None:
        super().__init__(size)
        new_handler, self._set_handler = _functions()
        self._handler = new_handler(size)
        self._references = sys.getrefcount(self._handler)

    def is_free(self) -> bool:
        return sys.getrefcount(self._handler) == self._references  # an array refers to its allocator

    def address(self) -> int:
        return int(self.array(((self.size,), np.uint8)).ctypes.data)  # that array's memory becomes the spare

    def array(self, layout: tuple[tuple[int, ...], Any]) -> Any:
        shape, dtype = layout
        context = contextvars.Context()  # so that not even an interrupt can leave the allocator current
        context.run(self._set_handler, self._handler)
        return context.run(np.empty, shape, dtype)


@cache
def _functions() -> tuple[Callable[[int], object], Callable[[object], object]]:
    """Ours that makes an allocator, and NumPy's that makes one current in this context."""
    opened = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    table = opened(("PyCapsule_GetPointer", ctypes.pythonapi))(multiarray._ARRAY_API, None)
    address = support_function(("allocator",), _generate)
    new_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_size_t)(address)
    return new_handler, ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(table[_SET_HANDLER])


def _generate(module: Any, name: str) -> None:
    """`name(size)` returns the capsule of a new allocator."""
    functions = {_MALLOC: _malloc, _CALLOC: _calloc, _REALLOC: _realloc, _FREE: _free}
    code = Function(module, name, [I64], POINTER)
    handler = Words(code.call("calloc", POINTER, code.constant(I64, _WORDS), code.constant(I64, 8)))
    with code.when(code.address(handler.pointer).equals(0)):
        code.finish(code.call("PyErr_NoMemory", POINTER))
    for first, text in ((0, b"warpfold"), (_VERSION, bytes(7) + b"\1"), (_CAPSULE_NAME, b"mem_handler")):
        for word, start in enumerate(range(0, len(text), 8), first):
            handler[word] = int.from_bytes(text[start : start + 8], "little")
    handler[_CONTEXT], handler[_SIZE] = handler.pointer, code.arguments[0]
    for word, generate in functions.items():
        handler[word] = generate(module)
    code.finish(code.call("PyCapsule_New", POINTER, handler.pointer, handler.at(_CAPSULE_NAME), _destructor(module)))


def _malloc(module: Any) -> Value:
    code = Function(module, "allocate", [POINTER, I64], I64, internal=True)
    handler, size = Words(code.arguments[0]), code.arguments[1]
    with code.when(size.equals(handler[_SIZE])), code.when((spare := handler.atomic("xchg", _SPARE, 0)) > 0):
        code.finish(spare)
    return code.finish(code.call("aligned_alloc", I64, code.constant(I64, 64), (size + 63) & -64))


def _calloc(module: Any) -> Value:
    code = Function(module, "allocate_zeros", [POINTER, I64, I64], POINTER, internal=True)
    return code.finish(code.call("calloc", POINTER, *code.arguments[1:]))


def _realloc(module: Any) -> Value:
    code = Function(module, "reallocate", [POINTER, POINTER, I64], POINTER, internal=True)
    return code.finish(code.call("realloc", POINTER, *code.arguments[1:]))


def _free(module: Any) -> Value:
    code = Function(module, "release", [POINTER, I64, I64], internal=True)
    handler, memory, size = Words(code.arguments[0]), *code.arguments[1:]
    is_spare = size.equals(handler[_SIZE])  # unless the array was resized
    code.call("free", VOID, *code.choose(is_spare, lambda: [handler.atomic("xchg", _SPARE, memory)], lambda: [memory]))
    return code.finish()


def _destructor(module: Any) -> Value:
    code = Function(module, "destroy", [POINTER], internal=True)
    (capsule,) = code.arguments
    handler = Words(
        code.call("PyCapsule_GetPointer", POINTER, capsule, code.call("PyCapsule_GetName", POINTER, capsule))
    )
    code.call("free", VOID, handler[_SPARE])
    code.call("free", VOID, code.address(handler.pointer))
    return code.finish()
