"""Feeds a table of any size, type and layout to an engine: in place where it can, and on several threads."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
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
        self._dtype, self._is_total = engine.stored.dtype, engine.program.query.is_total
        self._seconds_per_row = 1e-9 + 1e-11 * engine.program.source.circuit.edges

    def run(self, inputs: Sequence[Array], seed: int = 0, first_row: int = 0) -> Array:
        program, rows = self.engine.program, len(inputs[0])
        width, dtype = program.width, program.result.dtype
        inputs = [x.view(np.uint8) if x.dtype == np.bool_ else x for x in inputs]
        is_ready = [self._is_ready(x) for x in inputs]
        out = np.zeros(width) if self._is_total else np.empty((rows, width), dtype)
        seconds = rows * self._seconds_per_row
        if all(is_ready) and seconds < THREADED_SECONDS and not self._is_total:
            self._timed(inputs, out, seed, first_row)
            return out

        threads = self._threads if seconds >= THREADED_SECONDS else 1
        size = min(PIECE_SECONDS / self._seconds_per_row, rows / threads / (4 if seconds > 0.01 and threads > 1 else 1))
        if not all(is_ready):
            size = min(size, COPIED_BYTES / (inputs[0].shape[1] * self._dtype.itemsize))
        piece, claims, totals = max(1, -int(-size // TILE)) * TILE, count(), threading.Lock()

        def work() -> None:
            while (start := next(claims) * piece) < rows:
                parts = [x[start : start + piece] for x in inputs]
                parts = [
                    x if ready else np.array(x, self._dtype, order="C")
                    for x, ready in zip(parts, is_ready, strict=True)
                ]
                part = np.zeros(width, dtype) if self._is_total else out[start : start + piece]
                self._timed(parts, part, seed, first_row + start)
                if self._is_total:
                    with totals:
                        np.add(out, part, out=out)

        def stop() -> None:
            nonlocal rows
            rows = 0

        _in_parallel(work, stop, min(threads, -(-rows // piece)))
        return out

    def _timed(self, inputs: Sequence[Array], out: Array, seed: int, first_row: int) -> None:
        if not (rows := len(inputs[0])):
            return
        start = time.perf_counter()
        self.engine.run(inputs, out, seed, first_row)
        if rows >= 2 * TILE:  # a build or a pause must not pass for the usual speed, so the estimate rises slowly
            self._seconds_per_row = min((time.perf_counter() - start) / rows, 2 * self._seconds_per_row)

    def _is_ready(self, x: Array) -> bool:
        if x.dtype != self._dtype or not x.flags.aligned:
            return False
        if x.flags.c_contiguous or not self.engine.takes_strides:
            return x.flags.c_contiguous
        return (x.shape[1] == 1 or x.strides[1] == x.itemsize) and abs(x.strides[0]) < LONGEST_STRIDE


def _in_parallel(work: Callable[[], None], stop: Callable[[], None], threads: int) -> None:
    """The calling thread works too, so it never waits for a helper that has not started."""
    helpers = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        stop()
        for helper in helpers:
            if not helper.cancel():
                helper.result()


@cache
def _pool(process: int) -> "ThreadPoolExecutor":
    """One per process, because a fork copies no threads."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max(available_cores(), 2), "spncompile")
