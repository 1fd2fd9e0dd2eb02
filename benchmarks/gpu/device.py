"""The GPU, or its emulation, for the benchmark. It needs no PyCUDA, which a bare machine may not have."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cffi
import numpy as np

from benchmarks.baseline import leaf_expressions, straight_line
from benchmarks.measure import seconds
from spncompile import Circuit
from spncompile.device_rows import LEGACY_STREAM, DeviceRows
from spncompile.targets import engine_type
from spncompile.targets.toolchain import build_library, load_library

ffi = cffi.FFI()
ffi.cdef("""
    int allocate(uintptr_t *, size_t); int release(uintptr_t); int transfer(uintptr_t, uintptr_t, size_t, int);
    int copy(uintptr_t, uintptr_t, size_t); int multiply_add(size_t, int);
    int baseline(uintptr_t, size_t, int, uintptr_t);
""")
DEVICE, BASELINE = (Path(__file__).with_name(name).read_text() for name in ("device.cu", "baseline.cu"))


class Device:
    def __init__(self, target: str) -> None:
        self.target = target
        self._library = self._build({"model.cu": DEVICE})

    @contextmanager
    def holding(self, x: np.ndarray) -> Iterator[DeviceRows]:
        _check(self._library.allocate(address := ffi.new("uintptr_t *"), x.nbytes))
        _check(self._library.transfer(address[0], x.ctypes.data, x.nbytes, True))
        yield DeviceRows(None, address[0], x.shape, x.dtype, x.shape[-1], LEGACY_STREAM)
        _check(self._library.release(address[0]))

    def fetch(self, rows: DeviceRows) -> np.ndarray:
        x = np.empty(rows.shape, rows.dtype)
        _check(self._library.transfer(x.ctypes.data, rows.address, x.nbytes, False))
        return x

    def roofs(self, size: int) -> tuple[float, float]:
        """Bytes and multiply-adds per second, measured on `size` bytes."""
        threads, turns, library = size // 256, 4096, self._library
        with self.holding(np.zeros(2 * size, np.uint8)) as memory:
            copying, computing = seconds(
                lambda: _check(library.copy(memory.address, memory.address + size, size)),
                lambda: _check(library.multiply_add(threads, turns)),
            )
        return 2 * size / copying, 16 * turns * threads / computing

    def baseline(self, circuit: Circuit) -> Callable[[DeviceRows, DeviceRows], None]:
        lines = [
            f"const float v{at} = {text.format(*(f'v{operand}' for operand in operands))};"
            for at, (text, operands) in enumerate(straight_line(circuit, leaf_expressions(circuit)))
        ]
        lines.append(f"out[thread_number()] = v{len(lines) - 1};")
        library = self._build({"model.cu": BASELINE, "device.cu": DEVICE, "operations.h": "\n".join(lines)})
        return lambda x, out: _check(library.baseline(x.address, len(x), x.stride, out.address))

    def _build(self, files: dict[str, str]) -> Any:
        return load_library(ffi, build_library(engine_type(self.target).compiler(), files), ffi.RTLD_NODELETE)


def _check(status: int) -> None:
    if status:
        raise RuntimeError(f"CUDA failed with status {status}")
