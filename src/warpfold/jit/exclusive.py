"""Work with LLVM, shielded from other threads, forks and signal handlers."""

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
    handlers = {int(each): handler for each in signal.valid_signals() if callable(handler := signal.getsignal(each))}
    caught, is_over = set[int](), False

    def catch(number: int, frame: FrameType | None) -> None:
        if is_over:  # another handler raised before this one was put back
            handlers[number](number, frame)
        else:
            caught.add(number)

    def install(number: int, handler: Callable[[int, FrameType | None], object]) -> None:
        with suppress(ValueError):  # off the main thread, where no handler runs
            signal.signal(number, handler)

    try:
        for number in handlers:
            install(number, catch)
        yield
    finally:
        with ExitStack() as due:  # each handler runs, even if one before it raises
            try:
                for number, handler in handlers.items():
                    install(number, handler)
            finally:
                is_over = True
                for number in caught:
                    due.callback(handlers[number], number, inspect.currentframe())
