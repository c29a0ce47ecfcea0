"""Huge pages for fresh results: with small ones, page faults cost several times the work itself."""

import ctypes
import mmap
import sys

HUGE_PAGES_FROM = 4 << 20
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int


def prefer_huge(address: int, size: int) -> None:
    if sys.platform == "linux":
        skipped = -address % mmap.PAGESIZE
        _madvise(address + skipped, size - skipped, mmap.MADV_HUGEPAGE)
