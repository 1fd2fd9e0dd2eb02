"""The `hls` target: a Vitis HLS project, and the C simulation of its source."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import cffi

from spncompile.arrays import Array
from spncompile.emit.c import define, literal
from spncompile.emit.hls import HlsDialect
from spncompile.errors import InputError
from spncompile.firmware import Code
from spncompile.hardware.design import DEFAULT_CLOCK, Design, HardwareMachine
from spncompile.hardware.estimate import is_shared, values_in
from spncompile.hardware.parts import DEFAULT_PART, Part
from spncompile.hardware.vectors import ROWS, vectors
from spncompile.kernel import Buffer, Type, Value
from spncompile.lowering.dataflow import Machine
from spncompile.program import Program, Source
from spncompile.targets import Files, fpga
from spncompile.targets.base import Engine, pointer
from spncompile.targets.c import NAME, CEngine, compiler, compiler_identity
from spncompile.targets.cache import Entry, cached
from spncompile.targets.toolchain import build_library, load_library
from spncompile.templating import render

WIDEST_BYTES = {"axis": 512, "m_axi": 128}  # of a transfer, for each interface


class Port(NamedTuple):
    """A row, or its results, as equal transfers. The last is padded."""

    type: Type
    transfers: int
    per_transfer: int

    @classmethod
    def of(cls, type: Type, count: int, interface: str) -> Port:
        transfers = math.ceil(count * type.bits / 8 / WIDEST_BYTES[interface])
        share = math.ceil(count / transfers)
        return cls(type, transfers, 1 << (share - 1).bit_length() if interface == "m_axi" else share)


class HlsSource:
    """NAME.h and NAME.c."""

    def __init__(self, design: Design, name: str, interface: str) -> None:
        program, (code, ranges, unit) = design.program, design.listing(f"{name}_")
        dialect = HlsDialect(name, ranges, unit)
        local = set(code.function.parameters)
        tables = {
            f"{name}_" * (buffer in local) + buffer.name: (buffer, table) for buffer, table in code.tables.items()
        }
        named = {buffer: symbol for symbol, (buffer, _) in tables.items()}
        arguments = [named.get(p, p.name) if isinstance(p, Buffer) else "1" for p in code.function.parameters]
        self.rows = Port.of(program.row, program.source.circuit.variables, interface)
        self.results = Port.of(program.result, program.width, interface)
        self.least_interval = max(self.rows.transfers, self.results.transfers)
        self.values: dict[str, Any] = fpga.template_values(design, name) | {
            "interface": interface,
            "depth": ROWS,
            "rows": self.rows,
            "results": self.results,
            "interval": max(design.reuse, self.least_interval),
            "limits": _limits(code, dialect.unit, design.reuse) if design.reuse > 1 and not design.is_engine else {},
            "tables": tables,
            "workspace": code.workspace,
            "call": f"{define(dialect, code.function, 'datapath')}({', '.join(arguments)})",
            "reads_row": "x" in arguments,
            "definitions": dialect.definitions.values(),
            "listed": lambda numbers, type: ", ".join(literal(number, type, name) for number in numbers.tolist()),
        }

    def files(self) -> dict[str, str | bytes]:
        return {f"{self.values['name']}.{kind}": self.render(f"model.{kind}") for kind in "hc"}

    def render(self, template: str, **others: Any) -> str:
        return render(f"hls/{template}.j2", **self.values, **others)


def _limits(code: Code, unit: str | None, reuse: int) -> dict[str, int]:
    """How many of each operator it takes to do a row's work in so many clocks."""

    def operators(value: Value) -> list[str]:
        if value.op == "sum":
            return [f"function instances={unit}"]
        prefix = {Type.F32: "f", Type.F64: "d"}.get(value.type, "")
        return [f"operation instances={prefix}{op}" for op in (("mul", "add") if value.op == "fma" else (value.op,))]

    counts = Counter(operator for value in filter(is_shared, values_in(code.function)) for operator in operators(value))
    return {operator: math.ceil(count / reuse) for operator, count in sorted(counts.items())}


def files(
    source: Source,
    name: str,
    queries: Sequence[str],
    label: int | None,
    reuse: int = 1,
    part: str = DEFAULT_PART,
    clock: float = DEFAULT_CLOCK,
    interface: str = "axis",
) -> Files:
    if not isinstance(interface, str) or interface not in WIDEST_BYTES:
        raise InputError(f"there is no interface {interface!r}; choose from {', '.join(WIDEST_BYTES)}")
    chip = Part.named(part)

    def write(design: Design) -> Files:
        unit = HlsSource(design, name, interface)
        form = "as a table-driven engine" if design.is_engine else "unrolled"
        project = Files(unit.files())
        project.report = fpga.report(design, chip, form, least_interval=unit.least_interval)
        project[f"{name}_tb.c"] = unit.render("test_bench.c", vectors=vectors(design.program))
        project["hls_config.cfg"] = unit.render("hls_config.cfg", part=chip.name)
        project[f"{name}.tcl"] = unit.render("build.tcl", part=chip.name)
        project[f"README_{name}.md"] = unit.render("README.md", report=project.report)
        return project

    return fpga.project(source, name, queries, label, HardwareMachine.of(reuse, clock), chip, write)


class HlsEngine(Engine):
    """Calls the top function as the test bench does. Rows of doubles get ports of doubles, so they are not rounded."""

    takes_strides = False
    stored_types = CEngine.stored_types

    def __init__(self, program: Program, stored: Type) -> None:
        super().__init__(program, stored)
        command = [*compiler("-O0"), "-ffp-contract=off", "-fPIC"]  # straight-line code is slow to optimise
        entry = cached(("hls", program.key, compiler_identity(tuple(command))), lambda: self._build(command))
        ffi = cffi.FFI()
        ffi.cdef("void simulate(void *, size_t, void *);")
        self._library = load_library(ffi, entry["library"])

    @classmethod
    def machine(cls, precision: Type, **options: Any) -> Machine:
        return HardwareMachine.of(**options)

    def run(self, inputs: Sequence[Array], out: Array, seed: int, first_row: int) -> None:
        self._library.simulate(pointer(inputs[0]), len(out), pointer(out))

    def _build(self, command: list[str]) -> Entry:
        unit = HlsSource(Design(self.program), NAME, "axis")
        sources = unit.files() | {"simulate.c": unit.render("simulate.c")}
        return {"library": build_library([*command, f"{NAME}.c", "simulate.c"], sources)}
