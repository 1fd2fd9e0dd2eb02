"""The `c` target: builds the very files that `export` writes, and calls their entry points."""

from __future__ import annotations

import os
import platform
import threading
from collections.abc import Sequence
from functools import cache

import cffi
import numpy as np

from spncompile.arrays import Array
from spncompile.emit.c import scalar_type
from spncompile.kernel import Type
from spncompile.lowering.dataflow import Machine
from spncompile.lowering.scalar import optimised_for
from spncompile.memory import aligned_zeros
from spncompile.program import Program
from spncompile.targets.base import Engine, pointer
from spncompile.targets.c_source import MACHINE, Unit, entry_name, returns_value
from spncompile.targets.cache import Entry, cached
from spncompile.targets.toolchain import build_library, find_compiler, flags, load_library, run

NAME = "model"


class CEngine(Engine):
    """A single row goes through the scalar entry point, as in firmware; more go through the batch one."""

    takes_strides = False

    def __init__(self, program: Program, stored: Type) -> None:
        super().__init__(program, stored)
        self._is_double = stored is Type.F64 and program.source.options.precision is Type.F32
        entry = cached((program.key, compiler_identity(compiler())), self._build)
        self._parameters = [entry["parameters"]] * program.source.options.changeable
        self._workspace_bytes = int(entry["workspace"])
        self._local = threading.local()

        ffi, query = cffi.FFI(), program.query
        symbol = f"{NAME}_{entry_name(program)}" + "_double" * self._is_double
        self._returns = returns_value(program)
        inputs, random = ["void *"] * (len(self._parameters) + len(query.inputs)), ["int64_t"] * 2 * query.is_random
        single = ", ".join(inputs + random + ["void *"] * (2 - self._returns))
        ffi.cdef(f"{scalar_type(program.result) if self._returns else 'void'} {symbol}({single});")
        ffi.cdef(f"void {symbol}_batch({', '.join([*inputs, 'size_t', *random, 'void *', 'void *'])});")
        self._library = load_library(ffi, entry["library"])
        self._single, self._batch = getattr(self._library, symbol), getattr(self._library, symbol + "_batch")

    @classmethod
    def stored_types(cls, needs_double: bool) -> tuple[Type, ...]:
        return (Type.F64,) if needs_double else (Type.F32, Type.F64)

    @classmethod
    def machine(cls, precision: Type, optimize: str | None = None) -> Machine:
        return optimised_for(optimize, precision) or MACHINE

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
        return Unit(self.program.source, NAME, [self.program.query.name], self.program.label, self.program.machine)

    def _build(self) -> Entry:
        unit = self._unit()
        section = next(s for s in unit.sections if s.is_batch and s.is_optional_double == self._is_double)
        macros = [f"-D{NAME}_BATCH", *[f"-D{NAME}_DOUBLE"] * self._is_double]
        library = build_library([*compiler(), *macros, "-fPIC", f"{NAME}.c"], unit.files())
        parameters = np.frombuffer(unit.parameter_bytes(), np.uint8)
        return {"library": library, "parameters": parameters, "workspace": np.array(unit.workspace_bytes(section))}


def compiler(level: str = "-O2") -> tuple[str, ...]:
    """$CC or the usual one, with its flags; $CFLAGS comes last, so that it can overrule them."""
    command = find_compiler(
        "CC",
        ("cc", "gcc", "clang"),
        "this target needs a C compiler, and {!r} was not found: install gcc or clang, or set $CC. "
        "Target 'cpu' and exporting need none",
    )
    native = ["-march=native"] if platform.machine().lower() in ("x86_64", "amd64") else []
    return *command, "-std=c99", level, *native, *flags("CFLAGS")


@cache
def compiler_identity(command: tuple[str, ...]) -> tuple[object, ...]:
    """Its predefined macros give its version, and what "native" means here."""
    return command, sorted(run([*command, "-E", "-dM", "-x", "c", os.devnull]).splitlines())
