"""The kernel IR that the HLS target prints, with the ranges of its integers."""

from __future__ import annotations

import math

import numpy as np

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


def of_netlist(netlist: Netlist, program: Program, prefix: str) -> Code:
    """One statement for each value. The tables are global, and their names start with the prefix."""
    b, body, buffers = netlist.builder, list[ir.Statement](), dict[Table, Buffer]()
    row, out = Buffer("x", program.row), Buffer(OUT, program.result, writable=True)
    copies: dict[Value, Value] = {}

    def pinned(element: ir.Element) -> Value:
        body.append(ir.Pin(result := ir.argument("", element.buffer.type), element))
        return result

    for value in netlist.values:
        args = tuple(copies.get(arg, arg) for arg in value.args)
        if value.op == "input":
            copy = pinned(ir.Element(row, I32(value.detail))).to(value.type)
        elif value.op == "table":
            low, high = b.bounds_of(value)
            type = next(type for type in ENTRY_TYPES if type.limits[0] <= low and high <= type.limits[1])
            buffer = buffers.setdefault(value.detail, Buffer(f"{prefix}table{len(buffers)}", type))
            copy = pinned(ir.Element(buffer, args[0].to(I32) & len(value.detail.entries) - 1)).to(value.type)
        else:
            copy = Value(value.op, value.type, False, args)
        copies[value], b.bounds[copy] = copy, b.bounds_of(value)
        body.append(ir.Let(copy))
    body += [ir.Store(ir.Element(out, I32(at)), copies.get(value, value)) for at, value in enumerate(netlist.outputs)]
    parameters: list[Buffer | Value] = [row, out] if any(value.op == "input" for value in netlist.values) else [out]
    tables = {buffer: np.array(table.entries, buffer.type.dtype) for table, buffer in buffers.items()}
    return Code(Function(program.query.name, "", parameters, body), tables, {})


def unrolled(tasks: Tasks) -> tuple[Code, Builder]:
    """For floating point, which keeps its branches and so is no netlist."""
    specialiser, ranges = Specialiser(expands=True), Builder()
    (body,) = straight_line(tasks, specialiser, math.inf)
    ranges.bounds = specialiser.folder.bounds
    return tasks.code(body, specialiser.tables()), ranges


def ranges_in(code: Code) -> Builder:
    """Of code that loops over its tables: whatever is read from one lies between its least and its greatest entry."""
    ranges = Builder()
    spans = {buffer: (table.min().item(), table.max().item()) for buffer, table in code.tables.items()}
    for function in [code.function, *(s.function for s in ir.walk(code.function.body) if isinstance(s, ir.Call))]:
        for pin in (s for s in ir.walk(function.body) if isinstance(s, ir.Pin) and not s.result.type.is_float):
            if isinstance(pin.source, ir.Element) and pin.source.buffer in spans:
                ranges.bounds[pin.result] = spans[pin.source.buffer]
        for value in values_in(function):
            if not value.type.is_float and (value.op in OPERATORS or value.op == "select"):
                ranges.analyse(value)
    return ranges
