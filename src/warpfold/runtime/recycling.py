"""Memory for large results in host memory.

The C library hands a large block back to the system as soon as it is freed, and the system clears every page of
the next one, which takes longer than a kernel does. So once a size is asked for a second time, its blocks are
remembered for a moment, and one that its array has let go of serves the next call.
"""

from __future__ import annotations

import _thread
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
_MAX_REQUESTS = 16  # different ones between a size's first and second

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
    def address(self) -> int:
        """Of the memory, while it is free and intact."""

    @abstractmethod
    def array(self, layout: Any) -> Any:
        """An array that owns this memory, like any other."""


class _Shelf:
    """Calls share it without a lock: whoever pops a block from the dictionary has it."""

    def __init__(self) -> None:
        self.blocks: dict[Block, float] = {}  # when each was last used, oldest first
        self.requests = collections.deque[tuple[type[Block], int]](maxlen=_MAX_REQUESTS)
        self.sweeping, self.closed = threading.Lock(), threading.Event()

    def take(self, kind: type[Block], size: int) -> Block | None:
        """None the first time that a size is asked for."""
        blocks = list(self.blocks)[::-1]
        for block in blocks:
            if block.size == size and type(block) is kind and block.is_free() and self._claim(block):
                return block
        spare = max(2 * size, MAX_BYTES // 4)  # memory is about to grow, so little should lie idle beside it
        for block in blocks:
            if block.is_free() and (spare := spare - block.size) < 0:
                self._discard(block)
        if (kind, size) not in self.requests:
            self.requests.append((kind, size))
            return None
        block = kind(size)
        prefer_huge_pages(block.address(), size)
        return block

    def put(self, block: Block) -> None:
        self.blocks[block] = time.monotonic()
        total = 0
        for count, each in enumerate(reversed(list(self.blocks))):
            total += each.size
            if count >= MAX_BLOCKS or total > MAX_BYTES:
                self.blocks.pop(each, None)
        if not self.sweeping.locked() and not self.closed.is_set():
            try:
                _thread.start_new_thread(self._sweep, ())  # unlike a Thread, it is not waited for
            except RuntimeError:  # no more threads are allowed
                self.blocks.clear()

    def forget(self, before: float = math.inf) -> None:
        for block, used in list(self.blocks.items()):
            if used < before:
                self._discard(block)

    def close(self) -> None:
        """Stop the sweeper. Python would abort if it were inside an array library's destructor at exit."""
        self.closed.set()
        self.sweeping.acquire()

    def _claim(self, block: Block) -> bool:
        """Take a block off the shelf, and say whether its memory is ours."""
        return self.blocks.pop(block, None) is not None and block.is_free() and block.is_intact()

    def _discard(self, block: Block) -> None:
        if self._claim(block):  # the C library may keep what it is given back
            _advise(block.address(), block.size, mmap.MADV_DONTNEED)

    def _sweep(self) -> None:
        # The outer loop is for a block that came just as the inner one ended, and so started no sweeper.
        while self.blocks and not self.closed.is_set() and self.sweeping.acquire(blocking=False):
            try:
                while self.blocks and not self.closed.wait(SECONDS):
                    self.forget(time.monotonic() - SECONDS)
            finally:
                self.sweeping.release()


_shelf = _Shelf()
os.register_at_fork(after_in_child=_shelf.__init__)  # type: ignore[misc]  # a child has no sweeper
atexit.register(_shelf.close)


def allocator(kind: type[Block], size: int, layout: Any, fresh: Callable[[], Any]) -> Callable[[], Any]:
    """Makes large arrays as `fresh` does, in recycled memory where that pays. Each kind has its own `layout`."""

    def allocate() -> Any:
        try:
            if size > MAX_BYTES or (block := _shelf.take(kind, size)) is None:
                return fresh()
            array = block.array(layout)
            _shelf.put(block)
            return array
        except (MemoryError, RuntimeError):  # PyTorch's is the second
            _shelf.forget()
        return fresh()

    return allocate


def prefer_huge_pages(address: int, size: int) -> None:
    """With small pages, the first touch of fresh memory costs several times the work itself."""
    if sys.platform == "linux":
        _advise(address, size, mmap.MADV_HUGEPAGE)


def _advise(address: int, size: int, advice: int) -> None:
    """On the pages that lie wholly inside the range."""
    skipped = -address % mmap.PAGESIZE
    _madvise(address + skipped, max(size - skipped, 0) & -mmap.PAGESIZE, advice)
