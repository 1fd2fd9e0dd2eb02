"""What a target gives to a `Model`."""

import mmap
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import cffi
import numpy as np

from spncompile.arrays import Array
from spncompile.kernel import Type
from spncompile.lowering.dataflow import Machine
from spncompile.program import Program

CACHE_LINE, HUGE_PAGE = 64, 2 << 20

ffi = cffi.FFI()

# Held while code is built. A fork waits for it, so that a child never inherits a half-finished build or LLVM's lock.
building = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=building.acquire, after_in_parent=building.release, after_in_child=building.release)


class Engine:
    """One query as native code, for input of one type. It may be called from many threads at once."""

    takes_strides: ClassVar[bool]  # whether rows may lie any distance apart

    def __init__(self, program: Program, stored: Type) -> None:
        self.program, self.stored = program, stored

    @classmethod
    def stored_types(cls, needs_double: bool) -> tuple[Type, ...]:
        """What it can read without a copy, for a program that does or does not insist on float64 rows."""
        raise NotImplementedError

    @classmethod
    def machine(cls, precision: Type) -> Machine:
        raise NotImplementedError

    def run(self, inputs: Sequence[Array], out: Array, seed: int, first_row: int) -> None:
        """Each row of the inputs is contiguous, and so is all of `out`."""
        raise NotImplementedError

    def row_scorer(self) -> Callable[[Array], Any]:
        """The quickest way from one contiguous row to a single result."""
        raise NotImplementedError

    def replace_constants(self, program: Program) -> None:
        """Takes over the constants of a program that differs in nothing else."""
        raise NotImplementedError


def pointer(array: Array) -> Any:
    return ffi.cast("void *", array.__array_interface__["data"][0])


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
