"""Memory for large results in host memory.

The C library hands a large block back to the system as soon as it is freed, and the system clears every page of
the next one, which takes longer than a kernel does. So once a size is asked for a second time, its blocks are
remembered for a moment, and one that its array has let go of serves the next call.
"""

from __future__ import annotations

import atexit
import collections
import ctypes
import math
import mmap
import os
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

LARGE = 4 << 20
MAX_BLOCKS, MAX_BYTES = 16, 512 << 20  # remembered at once, in use or not
SECONDS = 0.5  # that a block is remembered for after its last call, at least; and at most twice that

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int


class Block(ABC):
    """Memory for one array at a time. It is freed when both this and the array are gone."""

    def __init__(self, size: int) -> None:
        self.size = size

    @abstractmethod
    def is_free(self) -> bool:
        """Whether nothing else refers to the memory."""

    def is_intact(self) -> bool:
        """Whether its last array left it as good as new."""
        return True

    @abstractmethod
    def array(self, shape: tuple[int, ...], dtype: Any) -> Any:
        """An array that owns this memory, like any other."""


class _Shelf:
    """Calls share it without a lock: whoever pops a block from the dictionary has it."""

    def __init__(self) -> None:
        self.blocks: dict[Block, float] = {}  # when each was last used, oldest first
        self.requests = collections.deque[tuple[type[Block], int]](maxlen=MAX_BLOCKS)  # the latest, each once
        self.sweeping, self.closed = threading.Lock(), threading.Event()

    def take(self, kind: type[Block], size: int) -> Block | None:
        for block in reversed(list(self.blocks)):
            is_taken = type(block) is kind and block.size == size and block.is_free() and self.blocks.pop(block, False)
            if is_taken and block.is_free() and block.is_intact():  # another thread may have had it in between
                return block
        if (kind, size) in self.requests:
            return kind(size)
        self.requests.append((kind, size))
        return None

    def put(self, block: Block) -> None:
        self.blocks[block] = time.monotonic()
        total = 0
        for count, each in enumerate(reversed(list(self.blocks))):
            total += each.size
            if count >= MAX_BLOCKS or total > MAX_BYTES:
                self.blocks.pop(each, None)
        self._start_sweeping()

    def close(self) -> None:
        """Python would abort a thread that is still inside an array library's destructor when it exits."""
        self.closed.set()
        self.sweeping.acquire(timeout=5)

    def _start_sweeping(self) -> None:
        if self.blocks and not self.closed.is_set() and self.sweeping.acquire(blocking=False):
            try:
                threading.Thread(target=self._sweep, name="warpfold-recycling", daemon=True).start()
            except RuntimeError:  # no more threads are allowed
                self.blocks.clear()
                self.sweeping.release()

    def _sweep(self) -> None:
        while self.blocks and not self.closed.wait(SECONDS):
            self._forget(time.monotonic() - SECONDS)
        self.sweeping.release()
        self._start_sweeping()

    def _forget(self, before: float) -> None:
        for block, used in list(self.blocks.items()):
            if used < before:
                self.blocks.pop(block, None)


_shelf = _Shelf()
os.register_at_fork(after_in_child=_shelf.__init__)  # type: ignore[misc]  # a child has no sweeper
atexit.register(_shelf.close)


def allocator(kind: type[Block], shape: tuple[int, ...], dtype: Any, fresh: Callable[[], Any]) -> Callable[[], Any]:
    """Makes arrays as `fresh` does, in recycled memory where that pays."""
    size = math.prod(shape) * dtype.itemsize

    def allocate() -> Any:
        if (block := _shelf.take(kind, size)) is None:
            return fresh()
        array = block.array(shape, dtype)
        _shelf.put(block)
        return array

    return allocate if LARGE <= size <= MAX_BYTES else fresh


def prefer_huge_pages(address: int, size: int) -> None:
    """With small pages, the first touch of fresh memory costs several times the work itself."""
    if sys.platform == "linux":
        skipped = -address % mmap.PAGESIZE
        _madvise(address + skipped, size - skipped, mmap.MADV_HUGEPAGE)
