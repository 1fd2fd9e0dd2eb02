"""Feeds a table of any size, type and layout to an engine: in place where it can, and on several threads."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from spncompile.arrays import Array
from spncompile.kernel import Type
from spncompile.targets.base import Engine

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

TILE = 128  # pieces are multiples of every engine's tile
COPIED_BYTES = 1 << 19  # a converted piece stays in cache
LONGEST_STRIDE = (1 << 31) // TILE  # offsets within a tile have 32 bits
PIECE_SECONDS = 0.05  # so that an interrupt is heard
PIECES_PER_THREAD = 8  # so that a thread that starts late, or is slowed, holds up little
THREADED_SECONDS = 0.0003  # quicker work is done before another thread has woken


def stored_type(dtype: np.dtype[Any], offered: Sequence[Type]) -> Type:
    """The offered type that is `dtype`, or else a float type that holds its values."""
    own = np.dtype(np.uint8) if dtype == np.bool_ else dtype
    exact = next((type for type in offered if type.dtype == own), None)
    return exact or (Type.F32 if np.can_cast(dtype, np.float32) and Type.F32 in offered else Type.F64)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Batches:
    """Runs one engine, and learns how long a row takes in order to divide the work well."""

    def __init__(self, engine: Engine, threads: int) -> None:
        self.engine, self._threads = engine, threads
        self.shortcuts = {is_single: engine.shortcut(is_single) for is_single in (False, True)}
        program = engine.program
        self._dtype, self._result = engine.stored.dtype, program.result.dtype
        self._width, self._is_total = program.width, program.query.is_total
        self._seconds_per_row = 1e-9 + 1e-11 * program.source.circuit.work

    def is_brief(self, x: Array) -> bool:
        """Whether one call on this thread, with no conversion, is the best way to run these rows."""
        is_short = len(x) == 1 or len(x) * self._seconds_per_row < THREADED_SECONDS
        return is_short and len(x) > 0 and self._has_rows(x)

    def run(self, inputs: Sequence[Array], seed: int = 0, first_row: int = 0) -> Array:
        rows = len(inputs[0])
        out = np.zeros(self._width) if self._is_total else np.empty((rows, self._width), self._result)
        if all(map(self.is_brief, inputs)):
            self._timed(inputs, out, seed, first_row)
        elif rows:
            self._run_pieces([x.view(np.uint8) if x.dtype == np.bool_ else x for x in inputs], out, seed, first_row)
        return out

    def _run_pieces(self, inputs: list[Array], out: Array, seed: int, first_row: int) -> None:
        rows, columns = inputs[0].shape
        seconds = rows * self._seconds_per_row
        threads = self._threads if seconds >= THREADED_SECONDS else 1
        by_column = all(map(self._has_columns, inputs))
        size = min(
            PIECE_SECONDS / self._seconds_per_row,
            rows / threads / (PIECES_PER_THREAD if seconds > 0.002 and threads > 1 else 1),
        )
        if not by_column and not all(map(self._has_rows, inputs)):
            size = min(size, COPIED_BYTES / (columns * self._dtype.itemsize))
        starts = range(0, rows, max(1, -int(-size // TILE)) * TILE)
        pieces = deque(pairwise(sorted({*starts, rows - rows % TILE * by_column, rows})))
        totals = threading.Lock()

        def run_piece(start: int, stop: int) -> None:
            parts = [x[start:stop] for x in inputs]
            if not by_column or (stop - start) % TILE:
                parts = [x if self._has_rows(x) else np.array(x, self._dtype, order="C") for x in parts]
            results = np.zeros(self._width) if self._is_total else out[start:stop]
            self._timed(parts, results, seed, first_row + start)
            if self._is_total:
                with totals:
                    np.add(out, results, out=out)

        in_parallel(run_piece, pieces, min(threads, len(starts)))

    def _timed(self, inputs: Sequence[Array], out: Array, seed: int, first_row: int) -> None:
        start, rows = time.perf_counter(), len(inputs[0])
        self.engine.run(inputs, out, seed, first_row)
        if rows >= 2 * TILE:  # a build or a pause must not pass for the usual speed, so the estimate rises slowly
            self._seconds_per_row = min((time.perf_counter() - start) / rows, 2 * self._seconds_per_row)

    def _has_rows(self, x: Array) -> bool:
        """Whether the engine can read this table row by row, as it is."""
        flags = x.flags
        if x.dtype != self._dtype or not flags.aligned:
            return False
        if flags.c_contiguous or not self.engine.takes_strides:
            return flags.c_contiguous
        return (x.shape[1] == 1 or x.strides[1] == x.itemsize) and abs(x.strides[0]) < LONGEST_STRIDE

    def _has_columns(self, x: Array) -> bool:
        """Whether it can read it column by column, as a data frame has it, and that is worth the code."""
        is_readable = self.engine.takes_strides and x.dtype == self._dtype and x.flags.aligned and not self._has_rows(x)
        return (
            is_readable
            and len(x) >= 8 * TILE
            and x.strides[0] == x.itemsize
            and abs(x.strides[1]) * x.shape[1] < x.itemsize << 31
        )


def in_parallel(run: Callable[[int, int], None], pieces: deque[tuple[int, int]], threads: int) -> None:
    """The calling thread works too, so it never waits for a helper that has not started."""

    def work() -> None:
        while True:
            try:
                piece = pieces.popleft()
            except IndexError:
                return
            run(*piece)

    helpers = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        pieces.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()


@cache
def _pool(process: int) -> "ThreadPoolExecutor":
    """One per process, because a fork copies no threads."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max(available_cores(), 2), "spncompile")
