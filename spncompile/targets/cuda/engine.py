"""Builds the kernel and launcher that `export` writes, and calls their entry points."""

import os
import threading
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any

import cffi

from spncompile.arrays import Array
from spncompile.device_rows import DeviceRows
from spncompile.errors import DeviceError, InputError
from spncompile.kernel import Type
from spncompile.lowering.dataflow import Machine
from spncompile.program import Program
from spncompile.targets.base import GpuEngine, pointer
from spncompile.targets.cache import Entry, cached
from spncompile.targets.cuda import driver
from spncompile.targets.cuda.kernels import MACHINE, Kernel
from spncompile.targets.cuda.source import Unit
from spncompile.targets.toolchain import build_library, find_compiler, flags, load_library, run

NAME = "model"
OUT_OF_MEMORY, INVALID_DEVICE = 2, 101  # of cudaError_t


class CudaEngine(GpuEngine):
    takes_strides = False

    def __init__(self, program: Program, stored: Type) -> None:
        super().__init__(program, stored)
        command = self.compiler()
        entry = cached((program.key, stored, command, self.compiler_identity(command)), lambda: self._build(command))

        self._ffi, query = cffi.FFI(), program.query
        symbol, count, random = f"{NAME}_{query.name}", len(query.inputs), "int64_t, int64_t, " * query.is_random
        self._ffi.cdef(f"""
            int {NAME}_create(void **); int {NAME}_destroy(void *); int {NAME}_load(void *, void *, size_t);
            int {NAME}_wait(void *, uintptr_t); int {NAME}_gpu(void *); const char *{NAME}_status_text(int);
            int {symbol}(void *, {"void *, " * count} size_t, {random} void *);
            int {symbol}_device(void *, {"uintptr_t, ptrdiff_t, " * count} size_t, {random} uintptr_t, uintptr_t);
        """)
        # The library holds a CUDA runtime, which must outlive whatever it has handed to the driver.
        self._library = library = load_library(self._ffi, entry["library"], getattr(os, "RTLD_NODELETE", 0))
        self._from_host, self._on_device = getattr(library, symbol), getattr(library, f"{symbol}_device")
        self._lock, created = threading.RLock(), self._ffi.new("void **")
        self._check(library.model_create(created))
        self._model = created[0]
        weakref.finalize(self, _destroy, library, self._model, os.getpid()).atexit = False
        if "tables" in entry:
            self._load(entry["tables"])

    @classmethod
    def stored_types(cls, needs_double: bool) -> tuple[Type, ...]:
        return Type.F32, Type.F64, Type.U8, Type.I8, Type.I32, Type.I64

    @classmethod
    def machine(cls, precision: Type) -> Machine:
        return MACHINE

    @classmethod
    def check_available(cls) -> None:
        cls.compiler()

    @classmethod
    def compiler(cls) -> tuple[str, ...]:
        """For the GPUs that are present; $NVCCFLAGS comes last, so that it can overrule the flags."""
        codes = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in driver.architectures()]
        return *nvcc(), "-std=c++17", "-O2", *codes, "-Xcompiler=-fPIC", *flags("NVCCFLAGS"), f"{NAME}.cu"

    @classmethod
    def compiler_identity(cls, command: tuple[str, ...]) -> object:
        return _version(command[0])

    def run(self, inputs: Sequence[Array], out: Array, seed: int, first_row: int) -> None:
        random = (seed, first_row) * self.program.query.is_random
        with self._lock:
            self._check(self._from_host(self._model, *map(pointer, inputs), len(inputs[0]), *random, pointer(out)))

    def run_on_device(self, inputs: Sequence[DeviceRows], out: DeviceRows, seed: int, first_row: int) -> None:
        stream, random = inputs[0].stream, (seed, first_row) * self.program.query.is_random
        matrices = [number for x in inputs for number in (x.address, x.stride)]
        with self._lock:
            for other in {x.stream for x in (*inputs, out)} - {stream}:
                self._check(self._library.model_wait(self._model, other))
            self._check(self._on_device(self._model, *matrices, len(inputs[0]), *random, out.address, stream))
            self._check(self._library.model_wait(self._model, stream))

    def device_array(self, like: Array, copy: bool) -> Any:
        return driver.device_array(self._library.model_gpu(self._model), like, copy)

    def replace_constants(self, program: Program) -> None:
        self.program = program
        self._load(self._unit().tables)

    def _unit(self) -> Unit:
        return Unit(NAME, [Kernel(NAME, self.program, self.stored)])

    def _build(self, command: Sequence[str]) -> Entry:
        unit = self._unit()
        sources = {name: text for name, text in unit.files().items() if isinstance(text, str)}
        return {"library": build_library(command, sources)} | ({} if unit.embeds_tables else {"tables": unit.tables})

    def _load(self, tables: Array) -> None:
        with self._lock:
            self._check(self._library.model_load(self._model, pointer(tables), tables.nbytes))

    def _check(self, status: int) -> None:
        if status == OUT_OF_MEMORY:
            raise DeviceError(driver.NO_MEMORY)
        if status == INVALID_DEVICE:
            raise InputError("the rows are on another GPU than the one that was current when this query was first used")
        if status:
            text = self._ffi.string(self._library.model_status_text(status))
            raise DeviceError(f"CUDA failed with status {status}: {bytes(text).decode()}")  # type: ignore[arg-type]


def nvcc() -> list[str]:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    return find_compiler(
        "NVCC",
        ["nvcc", *(f"{home}/bin/nvcc" for home in homes if home)],
        "target 'cuda' needs NVIDIA's compiler, and {!r} was not found: install the CUDA toolkit, or set $NVCC. "
        "Exporting needs none",
    )


@cache
def _version(compiler: str) -> str:
    return run([compiler, "--version"])


def _destroy(library: Any, model: Any, owner: int) -> None:
    if os.getpid() == owner:  # a forked child has no right to its parent's context
        library.model_destroy(model)
