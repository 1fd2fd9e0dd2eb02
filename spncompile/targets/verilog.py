"""The `verilog` target: the fully pipelined design as one module, and its simulation in Verilator."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cffi
import numpy as np

from spncompile import resources
from spncompile.arrays import Array
from spncompile.emit import verilog
from spncompile.errors import DeviceError
from spncompile.files import write_all
from spncompile.hardware.design import DEFAULT_CLOCK, Design, HardwareMachine
from spncompile.hardware.parts import DEFAULT_PART, Part
from spncompile.hardware.vectors import vectors
from spncompile.kernel import Type
from spncompile.lowering.dataflow import Machine
from spncompile.program import Program, Source
from spncompile.targets import Files, fpga
from spncompile.targets.base import Engine, pointer
from spncompile.targets.c import NAME
from spncompile.targets.cache import Entry, cached
from spncompile.targets.toolchain import LIBRARY, find_compiler, load_library, run
from spncompile.templating import render

FAULTS = {-1: "stopped giving results", -2: "changed a result that was waiting", -3: "gave a result for no row"}


def _module(design: Design, name: str) -> tuple[dict[str, Any], str]:
    """The values of the templates, and the module's text."""
    program, pipeline = design.program, design.pipeline
    variables = program.source.circuit.variables
    values = fpga.template_values(design, name) | {"pipeline": pipeline, "number": verilog.number}
    values |= {"row_bits": variables * program.row.bits, "result_bits": program.width * program.result.bits}
    datapath = verilog.datapath(pipeline, variables, program.row.bits, program.result.bits)
    return values, render("verilog/module.v.j2", **values, datapath=datapath)


def files(
    source: Source,
    name: str,
    queries: Sequence[str],
    label: int | None,
    part: str = DEFAULT_PART,
    clock: float = DEFAULT_CLOCK,
) -> Files:
    chip = Part.named(part)

    def write(design: Design) -> Files:
        (values, module), slowest = _module(design, name), design.pipeline.nanoseconds
        remarks = [f"one operator alone takes about {slowest:.1f} ns on a slow part"] * (slowest > design.clock)
        project = Files({f"{values['top']}.v": module})
        project[f"{values['top']}_tb.v"] = render("verilog/test_bench.v.j2", **values, vectors=vectors(design.program))
        project.report = fpga.report(design, chip, "fully pipelined", *remarks)
        return project

    return fpga.project(source, name, queries, label, HardwareMachine.of(1, clock), chip, write)


class VerilogEngine(Engine):
    """Registers start with random bits, and both ends of the stream stall at random, to test the handshake."""

    takes_strides = False

    def __init__(self, program: Program, stored: Type) -> None:
        super().__init__(program, stored)
        self._harness = (resources.folder("runtime") / "verilator" / "harness.cpp").read_text()
        entry = cached(("verilog", program.key, self._harness, run([*_verilator(), "--version"])), self._build)
        ffi = cffi.FFI()
        ffi.cdef("int64_t simulate(void *, size_t, size_t, void *, size_t, bool);")
        self._library = load_library(ffi, entry["library"])

    @classmethod
    def machine(cls, precision: Type, **options: Any) -> Machine:
        return HardwareMachine.of(1, **options)

    @classmethod
    def check_available(cls) -> None:
        _verilator()

    def run(self, inputs: Sequence[Array], out: Array, seed: int, first_row: int) -> None:
        self.simulate(inputs[0], out, stalls=True)

    def simulate(self, rows: Array, out: Array, stalls: bool) -> int:
        """Gives the number of clocks."""
        clocks = self._library.simulate(pointer(rows), rows[0].nbytes, len(rows), pointer(out), out[0].nbytes, stalls)
        if clocks < 0:
            raise DeviceError(f"the simulated design {FAULTS[clocks]}")
        return int(clocks)

    def _build(self) -> Entry:
        _, module = _module(Design(self.program), NAME)
        command = [*_verilator(), "--cc", "--exe", "--build", "--prefix", "Design", "-o", LIBRARY, "--Mdir", "build"]
        command += ["-CFLAGS", "-fPIC -fvisibility=hidden", "-LDFLAGS", "-shared", "--output-split", "0"]
        command += ["-MAKEFLAGS", "OPT_FAST=-O0 OPT_GLOBAL=-O0"]  # the build would take far longer than the run
        with tempfile.TemporaryDirectory() as folder:
            paths = write_all(Path(folder), {"design.v": module, "harness.cpp": self._harness})
            run([*command, *map(str, paths)], folder)
            return {"library": np.fromfile(Path(folder, "build", LIBRARY), np.uint8)}


def _verilator() -> list[str]:
    complaint = "target 'verilog' runs in Verilator, and {!r} was not found: install it, or set $VERILATOR. "
    return find_compiler("VERILATOR", ["verilator"], complaint + "Exporting does not need it")
