"""XLA's foreign function interface (`xla/ffi/api/c_api.h`), as far as a handler that is written in Python needs it."""

from __future__ import annotations

import atexit
import ctypes
import time
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from warpfold.jit import value
from warpfold.jit.cache import support_function
from warpfold.jit.exclusive import lock, uses_llvm
from warpfold.jit.function import VOID, Function

_VERSION = 0, 1  # the oldest that XLA takes; nothing below has moved since
_METADATA = 1  # the extension with which XLA asks a handler for its version instead of running it
_CANCELLED, _INTERNAL = 1, 13
_UNFINISHED = 1  # no error has this address


def _struct(**fields: Any) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


def _extensible(**fields: Any) -> Any:
    return _struct(struct_size=c_size_t, extension=c_void_p, **fields)


_Version = _extensible(major=c_int, minor=c_int)
_Metadata = _struct(struct_size=c_size_t, version=_Version, traits=ctypes.c_uint32)
_Extension = _struct(struct_size=c_size_t, kind=c_int, next=c_void_p, metadata=POINTER(_Metadata))
_Buffer = _extensible(dtype=c_int, data=c_size_t)
_Buffers = _extensible(count=c_int64, kinds=c_void_p, items=POINTER(POINTER(_Buffer)))
_Span = _struct(start=c_void_p, length=c_size_t)
_Strings = _extensible(count=c_int64, kinds=c_void_p, names=c_void_p, items=POINTER(POINTER(_Span)))
_NewError = _extensible(message=c_char_p, code=c_int)
_StreamQuery = _extensible(context=c_void_p, answer=c_size_t)
_OrdinalQuery = _extensible(context=c_void_p, answer=c_int32)
_Service = ctypes.PYFUNCTYPE(c_void_p, c_void_p)  # each returns at once, so the GIL is kept
_Api = _extensible(
    version=_Version,
    internal=c_void_p,
    new_error=_Service,
    _errors_and_registration=c_void_p * 3,
    get_stream=_Service,
    _state_memory_and_threads=c_void_p * 12,
    get_ordinal=_Service,
)
_Frame = _extensible(
    api=POINTER(_Api), context=c_void_p, stage=c_int, operands=_Buffers, results=_Buffers, attributes=_Strings
)


class Frame:
    """One execution of a custom call. It is valid only until the handler returns."""

    def __init__(self, address: int) -> None:
        self._raw = _Frame.from_address(address)

    def operands(self) -> list[int]:
        return _addresses(self._raw.operands)

    def results(self) -> list[int]:
        return _addresses(self._raw.results)

    def attributes(self) -> list[bytes]:
        """In the order of their names. All must be strings."""
        strings = self._raw.attributes
        return [ctypes.string_at(span[0].start, span[0].length) for span in strings.items[: strings.count]]

    def stream(self) -> int:
        return self._ask(self._raw.api[0].get_stream, _StreamQuery, "stream")

    def ordinal(self) -> int:
        return self._ask(self._raw.api[0].get_ordinal, _OrdinalQuery, "GPU")

    def _ask(self, service: Any, kind: Any, subject: str) -> int:
        query = kind(ctypes.sizeof(kind), None, self._raw.context)
        if service(ctypes.byref(query)):
            raise RuntimeError(f"XLA did not say which {subject} to use")
        return int(query.answer)

    def serve(self, run: Callable[[Frame], None]) -> int:
        """Answer XLA. Returns the address of an error, or 0."""
        try:
            if self._raw.extension and (extension := _Extension.from_address(self._raw.extension)).kind == _METADATA:
                metadata = extension.metadata[0]
                metadata.version = _Version(ctypes.sizeof(_Version), None, *_VERSION)
                metadata.traits = 0  # in particular, not to be recorded in a CUDA graph
            else:
                run(self)
        except Exception as error:
            details = _new_error(f"warpfold: {type(error).__name__}: {error}", _INTERNAL)
            return int(self._raw.api[0].new_error(ctypes.byref(details)))
        return 0


def _addresses(buffers: Any) -> list[int]:
    return [buffer[0].data for buffer in buffers.items[: buffers.count]]


def _new_error(message: str, code: int) -> Any:
    return _NewError(ctypes.sizeof(_NewError), None, message.encode(errors="replace"), code)


def handler(name: str, run: Callable[[Frame], None]) -> int:
    """The address of an XLA handler that calls `run`. An exception fails the computation.

    Ctrl-C can strike a ctypes callback outside any `try`, and its result is then garbage. So the callback stores its
    outcome instead, and a few generated instructions around it report one that was never stored.
    """

    def serve(frame: int, outcome: Any) -> None:
        outcome[0] = Frame(frame).serve(run)

    callback = CFUNCTYPE(None, c_void_p, POINTER(c_size_t))(serve)
    interrupted = _new_error("warpfold: the call was interrupted", _CANCELLED)
    # The last two count the calls under way, and say whether Python is exiting.
    links = (c_void_p * 4)(ctypes.cast(callback, c_void_p), ctypes.addressof(interrupted))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((callback, interrupted, links)))  # XLA never lets go of a handler

    @atexit.register
    def close() -> None:
        """A thread that enters a finalising Python never returns, and XLA would wait for it for ever."""
        links[3] = 1
        while True:
            time.sleep(0.001)  # first, so that the flag is seen before the count is read
            if not links[2]:
                return

    def generate(module: Any, symbol: str) -> None:
        code = Function(module, symbol, [value.POINTER], value.I64)

        def follow(pointer: value.Value, offset: int) -> value.Value:
            return code.load(code.offset(pointer, offset), value.POINTER, 8)

        (frame,), outcome = code.arguments, code.stack(8)
        table = value.Value(code, ir.GlobalVariable(module, value.I8, name))
        table.ir.type = value.POINTER
        code.store(outcome, code.constant(value.I64, _UNFINISHED), 8)
        calls = code.offset(table, 16).ir
        code.builder.atomic_rmw("add", calls, value.I64(1), "seq_cst")
        with code.when(code.load(code.offset(table, 24), value.I64, 8).equals(0)):
            code.call(follow(table, 0), VOID, frame, outcome)
        code.builder.atomic_rmw("sub", calls, value.I64(1), "seq_cst")
        with code.when(code.load(outcome, value.I64, 8).equals(_UNFINISHED)):
            new_error = follow(follow(frame, _Frame.api.offset), _Api.new_error.offset)
            code.store(outcome, code.call(new_error, value.I64, follow(table, 8)), 8)
        code.finish(code.load(outcome, value.I64, 8))

    with lock:
        uses_llvm(llvm.add_symbol)(name, ctypes.addressof(links))
        return support_function(("XLA handler", name), generate)
