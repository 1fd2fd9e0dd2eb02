"""The kernel IR that the HLS target prints, with the ranges of its integers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spncompile.firmware.compact import compact
from spncompile.firmware.inline import straight_line
from spncompile.firmware.tasks import Code, Tasks
from spncompile.hardware.estimate import values_in
from spncompile.hardware.netlist import I32, Builder, Netlist, Table
from spncompile.kernel import Buffer, Function, Type, Value, ir
from spncompile.kernel.folding import OPERATORS
from spncompile.kernel.specialise import Specialiser
from spncompile.lowering.columns import OUT
from spncompile.program import Program

ENTRY_TYPES = Type.U8, Type.I8, Type.U16, Type.I16, I32, Type.U32, Type.I64


class Listing(NamedTuple):
    code: Code
    ranges: Builder
    unit: Function | None = None  # what computes the code's sums


def of_netlist(netlist: Netlist, unit: Netlist | None, program: Program, prefix: str) -> Listing:
    """The tables are global, and their names start with the prefix."""
    row, out, buffers = Buffer("x", program.row), Buffer(OUT, program.result, writable=True), dict[Table, Buffer]()

    def memory(table: Table) -> Buffer:
        low, high = min(table.entries), max(table.entries)
        type = next(type for type in ENTRY_TYPES if type.limits[0] <= low and high <= type.limits[1])
        return buffers.setdefault(table, Buffer(f"{prefix}table{len(buffers)}", type))

    body, outputs = _statements(netlist, memory, lambda column: ir.Element(row, I32(column)))
    body += [ir.Store(ir.Element(out, I32(at)), value) for at, value in enumerate(outputs)]
    parameters: list[Buffer | Value] = [row, out] if any(value.op == "input" for value in netlist.values) else [out]
    shared = None
    if unit:
        pair = [ir.argument(name, I32) for name in "ab"]
        steps, (result,) = _statements(unit, memory, pair.__getitem__)
        shared = Function("sum", "The cost of the sum of two probabilities.", [*pair], steps, result)
    tables = {buffer: np.array(table.entries, buffer.type.dtype) for table, buffer in buffers.items()}
    return Listing(Code(Function(program.query.name, "", parameters, body), tables, {}), netlist.builder, shared)


def _statements(
    netlist: Netlist, memory: Callable[[Table], Buffer], input: Callable[[int], ir.Element | Value]
) -> tuple[list[ir.Statement], list[Value]]:
    """One for each value; and the outputs."""
    b, body, copies = netlist.builder, list[ir.Statement](), dict[Value, Value]()

    def read(source: ir.Element | Value) -> Value:
        if isinstance(source, Value):
            return source
        body.append(ir.Pin(result := ir.argument("", source.buffer.type), source))
        return result

    for value in netlist.values:
        args = tuple(copies.get(arg, arg) for arg in value.args)
        if value.op == "input":
            copy = read(input(value.detail)).to(value.type)
        elif value.op == "table":
            address = args[0].to(I32) & len(value.detail.entries) - 1
            copy = read(ir.Element(memory(value.detail), address)).to(value.type)
        else:
            copy = Value(value.op, value.type, False, args)
        copies[value], b.bounds[copy] = copy, b.bounds_of(value)
        body.append(ir.Let(copy))
    return body, [copies.get(value, value) for value in netlist.outputs]


def unrolled(tasks: Tasks) -> Listing:
    """For floating point, which keeps its branches and so is no netlist."""
    specialiser, ranges = Specialiser(expands=True), Builder()
    (body,) = straight_line(tasks, specialiser, math.inf)
    ranges.bounds = specialiser.folder.bounds
    return Listing(tasks.code(body, specialiser.tables()), ranges)


def engine(program: Program) -> Listing:
    """It loops over its tables, and whatever it reads from one lies between that one's least and greatest entry."""
    code, ranges = compact(program), Builder()
    spans = {buffer: (table.min().item(), table.max().item()) for buffer, table in code.tables.items()}
    for function in [code.function, *(s.function for s in ir.walk(code.function.body) if isinstance(s, ir.Call))]:
        for pin in (s for s in ir.walk(function.body) if isinstance(s, ir.Pin) and not s.result.type.is_float):
            if isinstance(pin.source, ir.Element) and pin.source.buffer in spans:
                ranges.bounds[pin.result] = spans[pin.source.buffer]
        for value in values_in(function):
            if not value.type.is_float and (value.op in OPERATORS or value.op == "select"):
                ranges.analyse(value)
    return Listing(code, ranges)
