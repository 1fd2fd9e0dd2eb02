"""The `c` target: builds the very files that `export` writes, and calls their entry points."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cffi
import numpy as np

from spncompile.arrays import Array
from spncompile.emit.c import scalar_type
from spncompile.errors import ToolchainError
from spncompile.files import write_all
from spncompile.kernel import Type
from spncompile.lowering.dataflow import Machine
from spncompile.memory import aligned_zeros
from spncompile.program import Program
from spncompile.targets.base import Engine, pointer
from spncompile.targets.c_source import MACHINE, Unit, returns_value
from spncompile.targets.cache import Entry, cached

NAME = "model"


class CEngine(Engine):
    """A single row goes through the scalar entry point, as in firmware; more go through the batch one."""

    takes_strides = False

    def __init__(self, program: Program, stored: Type) -> None:
        super().__init__(program, stored)
        self._is_double = stored is Type.F64 and program.source.options.precision is Type.F32
        entry = cached((program.key, _compiler_identity(_compiler())), self._build)
        self._parameters = [entry["parameters"]] * program.source.options.changeable
        self._workspace_bytes = int(entry["workspace"])
        self._local = threading.local()

        ffi, query = cffi.FFI(), program.query
        symbol = f"{NAME}_{query.name}" + "_double" * self._is_double
        self._returns = returns_value(program)
        inputs, random = ["void *"] * (len(self._parameters) + len(query.inputs)), ["int64_t"] * 2 * query.is_random
        single = ", ".join(inputs + random + ["void *"] * (2 - self._returns))
        ffi.cdef(f"{scalar_type(program.result) if self._returns else 'void'} {symbol}({single});")
        ffi.cdef(f"void {symbol}_batch({', '.join([*inputs, 'size_t', *random, 'void *', 'void *'])});")
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            (path := Path(folder, "model.so")).write_bytes(entry["library"].tobytes())
            self._library = ffi.dlopen(str(path))
        self._single, self._batch = getattr(self._library, symbol), getattr(self._library, symbol + "_batch")

    @classmethod
    def stored_types(cls, needs_double: bool) -> tuple[Type, ...]:
        return (Type.F64,) if needs_double else (Type.F32, Type.F64)

    @classmethod
    def machine(cls, precision: Type) -> Machine:
        return MACHINE

    def run(self, inputs: Sequence[Array], out: Array, seed: int, first_row: int) -> None:
        if not hasattr(self._local, "workspace"):
            self._local.workspace = aligned_zeros(self._workspace_bytes, np.dtype(np.uint8))
        arrays = [*self._parameters, *inputs]
        leading, work = map(pointer, arrays), pointer(self._local.workspace)
        random = (seed, first_row) if self.program.query.is_random else ()
        if len(inputs[0]) > 1:
            self._batch(*leading, len(inputs[0]), *random, pointer(out), work)
        elif self._returns:
            out[...] = self._single(*leading, work)
        else:
            self._single(*leading, *random, pointer(out), work)

    def replace_constants(self, program: Program) -> None:
        self.program = program
        self._parameters = [np.frombuffer(self._unit().parameter_bytes(), np.uint8)]

    def _unit(self) -> Unit:
        return Unit(self.program.source, NAME, [self.program.query.name], self.program.label)

    def _build(self) -> Entry:
        unit = self._unit()
        section = next(s for s in unit.sections if s.is_batch and s.is_optional_double == self._is_double)
        macros = [f"-D{NAME}_BATCH", *[f"-D{NAME}_DOUBLE"] * self._is_double]
        with tempfile.TemporaryDirectory() as folder:
            write_all(Path(folder), unit.files())
            _run([*_compiler(), *macros, "-shared", "-fPIC", f"{NAME}.c", "-o", "model.so"], folder)
            library = np.fromfile(Path(folder, "model.so"), np.uint8)
        parameters = np.frombuffer(unit.parameter_bytes(), np.uint8)
        return {"library": library, "parameters": parameters, "workspace": np.array(unit.workspace_bytes(section))}


def _compiler() -> tuple[str, ...]:
    """$CC or the usual one, with its flags; $CFLAGS comes last, so that it can overrule them."""
    command = shlex.split(os.environ.get("CC", "")) or [next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")]
    if not (path := shutil.which(command[0])):
        raise ToolchainError(
            f"target 'c' needs a C compiler, and {command[0]!r} was not found: install gcc or clang, or set $CC. "
            "Target 'cpu' and exporting need none"
        )
    native = ["-march=native"] if platform.machine().lower() in ("x86_64", "amd64") else []
    return (
        str(Path(path).absolute()),
        *command[1:],
        "-std=c99",
        "-O2",
        *native,
        *shlex.split(os.environ.get("CFLAGS", "")),
    )


@cache
def _compiler_identity(command: tuple[str, ...]) -> tuple[object, ...]:
    """Its predefined macros give its version, and what "native" means here."""
    return command, sorted(_run([*command, "-E", "-dM", "-x", "c", os.devnull]).splitlines())


def _run(command: list[str], folder: str | None = None) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line] or done.stderr.splitlines()
        raise ToolchainError(f"{command[0]} failed: {errors[0] if errors else f'exit status {done.returncode}'}")
    return done.stdout
