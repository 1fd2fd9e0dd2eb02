"""Two matters of memory that cost much time if they are left to the defaults."""

import gc
import mmap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from spncompile.arrays import Array

CACHE_LINE, HUGE_PAGE = 64, 2 << 20


@contextmanager
def collector_paused() -> Iterator[None]:
    """Parsing and compiling make many containers and no cycles. Searching for some would take 40% of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def aligned_zeros(count: int, dtype: np.dtype[Any]) -> Array:
    """Starts on a cache line. A large array gets huge pages, which spare it misses in the TLB and in the cache."""
    size = count * dtype.itemsize
    is_large = size >= HUGE_PAGE // 16 and hasattr(mmap, "MADV_HUGEPAGE")
    alignment = HUGE_PAGE if is_large else CACHE_LINE
    if is_large:
        pages = mmap.mmap(-1, size + 2 * alignment, mmap.MAP_PRIVATE)
        with suppress(OSError):  # not every kernel has them
            pages.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(pages, np.uint8) if is_large else np.zeros(size + alignment, np.uint8)
    start = -memory.__array_interface__["data"][0] % alignment
    return memory[start : start + size].view(dtype)
