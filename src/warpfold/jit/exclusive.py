"""Work with LLVM, shielded from other threads, forks and signal handlers."""

import ctypes
import inspect
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from types import FrameType
from typing import ParamSpec, TypeVar

import llvmlite.binding as llvm

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_SIGACTION_BYTES = 256  # more than any system's struct
_libc = ctypes.CDLL(None)

# Held during all work with LLVM, so that a child process never inherits it half done.
lock = threading.RLock()
# llvmlite's own lock is also held by its other users, such as Numba. Handlers run last to first, so ours comes first.
for _held in (getattr(llvm.ffi.lib._lock, "_lock", lock), lock):
    os.register_at_fork(before=_held.acquire, after_in_parent=_held.release, after_in_child=_held.release)


def uses_llvm(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """An interrupt inside llvmlite, or one of its finalizers, can free an object twice or leave its lock held."""

    @wraps(function)
    def shielded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with lock, _signals_deferred():
            return function(*args, **kwargs)

    return shielded


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Python's handlers run at the end. A mask would not hold them back, since another thread would take the signal."""
    numbers = signal.valid_signals() if threading.current_thread() is threading.main_thread() else ()
    handlers = {int(number): handler for number in numbers if callable(handler := signal.getsignal(number))}
    caught, is_over = set[int](), False

    def catch(number: int, frame: FrameType | None) -> None:
        if is_over:  # another handler raised before this one was put back
            handlers[number](number, frame)
        else:
            caught.add(number)

    try:
        for number in handlers:
            _install(number, catch)
        yield
    finally:
        with ExitStack() as due:  # each handler runs, even if one before it raises
            try:
                for number, handler in handlers.items():
                    _install(number, handler)
            finally:
                is_over = True
                for number in sorted(caught, reverse=True):
                    due.callback(_deliver, number)


def _install(number: int, handler: Callable[[int, FrameType | None], object]) -> None:
    """In Python's table alone. The system keeps its flags, and any native handler that a library put in front."""
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    _libc.sigaction(number, None, action)
    try:
        with suppress(ValueError):  # in a subinterpreter, where no handler runs
            signal.signal(number, handler)
    finally:
        _libc.sigaction(number, action, None)


def _deliver(number: int) -> None:
    """Raising the signal again would wake an event loop a second time."""
    if callable(handler := signal.getsignal(number)):
        handler(number, inspect.currentframe())
