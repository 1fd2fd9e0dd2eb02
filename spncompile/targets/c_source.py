"""Writes NAME.h and NAME.c: C99 with no library, no heap and no mutable globals."""

from __future__ import annotations

import hashlib
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from spncompile import support
from spncompile.arrays import Array
from spncompile.emit.c import Dialect, VectorDialect, define, literal, scalar_type
from spncompile.entropy import entropy
from spncompile.errors import InputError, UnsupportedError
from spncompile.firmware import Code, code_for
from spncompile.fixed.program import FixedProgram, FixedSource, rounded_up
from spncompile.kernel import Buffer, Type, Value
from spncompile.lowering.dataflow import Machine
from spncompile.lowering.scalar import ScalarMachine
from spncompile.program import Program, Source
from spncompile.templating import render

MACHINE = Machine(table_size=32, largest_table=128, strip_height=4, bundle_height=3)
WITHOUT_DOUBLE = replace(MACHINE, has_double=False)
LARGEST_TILE = 64  # rows, on any processor
NEAR_FLASH = 63 * 1024  # bytes that an AVR's 16-bit pointers reach, after its vectors; its linker lets them wrap
STANDARD_HEADERS = (
    "assert complex ctype errno features fenv float immintrin inttypes iso646 limits locale math setjmp signal "
    "stdarg stdbool stddef stdint stdio stdlib string tgmath time wchar wctype"
)


class Entry(NamedTuple):
    """One query in one section, with the call of its tile function."""

    program: Program
    call: str
    unused: list[str]  # arguments of the entry point that the call does not need

    @property
    def name(self) -> str:
        return entry_name(self.program)

    @property
    def returns_value(self) -> bool:
        return returns_value(self.program)


@dataclass(eq=False)
class Section:
    """The code for one type of row, for a single row or for a batch."""

    row: Type
    is_batch: bool
    is_optional_double: bool
    dialect: Dialect
    entries: list[Entry] = field(default_factory=list)
    workspace: dict[Buffer, int] = field(default_factory=dict)

    @property
    def uses_double(self) -> bool:
        return any(re.search(r"[ (]double[ )]", text) for text in self.dialect.definitions.values())

    @property
    def suffix(self) -> str:
        return "_double" * self.is_optional_double + "_batch" * self.is_batch


@dataclass(eq=False)
class Table:
    name: str
    type: Type
    values: Array
    is_parameter: bool
    sections: list[Section] = field(default_factory=list)


class Unit:
    """A translation unit: each query, in each section."""

    def __init__(self, source: Source, name: str, queries: Sequence[str], label: int | None, machine: Machine) -> None:
        check_request(source, name, queries, label)
        self.source, self.name, self.queries, self.label = source, name, queries, label
        self.tables: list[Table] = []
        self.sections: list[Section] = []
        self.machine, self.is_firmware = machine, isinstance(machine, ScalarMachine)
        if source.options.changeable and self.is_firmware:
            raise UnsupportedError("code for size or for speed is shaped by its parameters, so cannot be changeable")
        rows = row_types(source)
        for row in rows:
            programs = [self._program(query, row, machine) for query in queries if query != "entropy"]
            self._add_section(row, False, row is not rows[0], [self._for_one_row(program) for program in programs])
            self._add_section(row, True, row is not rows[0], programs)

    @property
    def parameters(self) -> list[Table]:
        """The members of NAME_parameters. The widest come first, so that no compiler pads between them."""
        return sorted((table for table in self.tables if table.is_parameter), key=lambda table: -table.type.bits)

    @property
    def table_bytes(self) -> int:
        """Of the tables that are compiled without a macro."""
        return sum(len(t.values) * t.type.bits // 8 for t in self.tables if self.sections[0] in t.sections)

    def parameter_bytes(self) -> bytes:
        tables = (np.asarray(t.values, t.type.dtype.newbyteorder("<")).tobytes() for t in self.parameters)
        return b"".join([self.layout.to_bytes(8, "little"), *tables])

    @property
    def layout(self) -> int:
        """A hash of everything but the parameters' values."""
        code = [list(section.dialect.definitions.values()) for section in self.sections]
        tables = [len(t.values) if t.is_parameter else t.values.tobytes() for t in self.tables]
        return int.from_bytes(hashlib.sha256(repr((code, tables)).encode()).digest()[:7])

    def workspace_bytes(self, batch: Section) -> int:
        """Enough for a batch section's workspace, which includes one for a single row."""
        single = self.sections[self.sections.index(batch) - 1]
        counts = [(buffer, count * LARGEST_TILE + 64) for buffer, count in batch.workspace.items()]
        counts += single.workspace.items()
        return sum(count * buffer.type.bits // 8 + 8 for buffer, count in counts) + 16

    def files(self) -> dict[str, str | bytes]:
        source = self.source
        values = header_values(source, self.name, self.queries)
        values |= {
            "unit": self,
            "largest_tile": LARGEST_TILE,
            "near_flash": NEAR_FLASH,
            "initialiser": self._initialiser,
        }
        values |= {"grid": source.grid if isinstance(source, FixedSource) else None, "rounded_up": rounded_up}
        files: dict[str, str | bytes] = {f"{self.name}.{kind}": render(f"model.{kind}.j2", **values) for kind in "hc"}
        return files | ({f"{self.name}.parameters": self.parameter_bytes()} if source.options.changeable else {})

    def _program(self, query: str, row: Type, machine: Machine) -> Program:
        return self.source.program(query, row, machine, self.label if query == "predict_proba" else None)

    def _for_one_row(self, program: Program) -> Program:
        """The same program, unless it uses double arithmetic that float32 pairs could replace."""
        if self.is_firmware or program.row is Type.F64 or all(t.type is not Type.F64 for t in program.schedule.tables):
            return program
        return self._program(program.query.name, Type.F32, WITHOUT_DOUBLE)

    def _add_section(self, row: Type, is_batch: bool, is_optional_double: bool, programs: list[Program]) -> None:
        prefix = "double_" * is_optional_double + "vector_" * is_batch
        dialect = (VectorDialect if is_batch else Dialect)(self.name, prefix)
        dialect.has_built_ins = self.is_firmware
        section = Section(row, is_batch, is_optional_double, dialect)
        self.sections.append(section)
        for program in programs:
            if is_batch and self.is_firmware:  # a loop over the entry point for one row
                section.entries.append(Entry(program, "", []))
                continue
            has_tasks = self.is_firmware and not self.source.is_streaming
            code = code_for(program) if has_tasks else _general_code(program, is_batch)
            arguments = [self._argument(section, program, code, parameter) for parameter in code.function.parameters]
            tile = define(section.dialect, code.function, f"{code.function.name}_tile")
            call, query = f"{tile}({', '.join(arguments)})", program.query
            given = [*query.inputs, "out", "work", *["count"] * is_batch]
            given += ["parameters"] * self.source.options.changeable
            given += ["seed", "first_row" if is_batch else "row"] * query.is_random
            unused = [name for name in given if not re.search(rf"\b{name}\b", call)]
            section.entries.append(Entry(program, call, unused))
            for buffer, count in code.workspace.items():
                section.workspace[buffer] = max(section.workspace.get(buffer, 0), count)
        section.workspace = dict(sorted(section.workspace.items(), key=lambda item: -item[0].type.bits))  # no padding

    def _argument(self, section: Section, program: Program, code: Code, parameter: Buffer | Value) -> str:
        """What the entry points of model.c.j2 pass to a tile function."""
        query, is_batch = program.query, section.is_batch
        if isinstance(parameter, Buffer) and parameter in code.tables:
            table = self._table(query.name, parameter, code.tables[parameter])
            table.sections.append(section)
            if not is_batch and not table.is_parameter:
                section.dialect.in_rom.add(parameter)
            return f"parameters->{table.name}" if table.is_parameter else f"{self.name}_{table.name}"
        if isinstance(parameter, Buffer) and parameter in code.workspace:
            member = f"work->{parameter.name}"
            return f"({scalar_type(parameter.type)} *){self.name}_v_aligned({member})" if is_batch else member
        strides = dict.fromkeys(query.inputs, self.source.circuit.variables)
        strides["out"] = 0 if query.is_total else program.width
        if isinstance(parameter, Buffer):
            return parameter.name + f" + first * {strides[parameter.name]}" * (is_batch and strides[parameter.name] > 0)
        given = {f"{matrix}_stride": str(stride) for matrix, stride in strides.items()}
        given |= {"rows": "count" if is_batch else "1", "seed": "(int64_t)seed"}
        return (given | {"first_row": "(int64_t)(first_row + first)" if is_batch else "(int64_t)row"})[parameter.detail]

    def _table(self, query: str, buffer: Buffer, values: Array) -> Table:
        """Equal tables are printed once, unless they can change."""
        is_parameter = self.source.options.changeable and buffer.type.is_float
        for table in self.tables:
            is_alike = not is_parameter and (table.type, len(table.values)) == (buffer.type, len(values))
            if table.values is values or (is_alike and table.values.tobytes() == values.tobytes()):
                return table
        name = f"{query}_{buffer.name}"
        earlier = sum(table.name.startswith(name) for table in self.tables)
        self.tables.append(Table(name + f"_{earlier + 1}" * (earlier > 0), buffer.type, values, is_parameter))
        return self.tables[-1]

    def _initialiser(self, table: Table) -> Iterator[str]:
        distinct, positions = np.unique(table.values, return_inverse=True)
        texts = np.array([literal(number, table.type, self.name) + "," for number in distinct.tolist()], object)
        entries, per_line = texts[positions].tolist(), {Type.F64: 4, Type.F32: 8}.get(table.type, 16)
        return (" ".join(entries[start : start + per_line]) for start in range(0, len(entries), per_line))


def _general_code(program: Program, is_batch: bool) -> Code:
    return Code(program.function(hints=is_batch), program.schedule.tables, program.schedule.workspace)


def entry_name(program: Program) -> str:
    """In fixed point, every probability is a logarithm."""
    is_renamed = isinstance(program, FixedProgram) and program.query.name == "predict_proba"
    return "predict_log_proba" if is_renamed else program.query.name


def returns_value(program: Program) -> bool:
    """Whether the entry point for one row returns its result, rather than writing it."""
    return program.width == 1 and program.query.name.startswith("log_")


def row_types(source: Source) -> list[Type]:
    """Of exported entry points. Those for the second, if there is one, are compiled in by a macro."""
    if isinstance(source, FixedSource):
        return [source.grid.type]
    return [Type.F32, Type.F64] if source.options.precision is Type.F32 else [Type.F64]


def check_request(source: Source, name: str, queries: Sequence[str], label: int | None) -> None:
    check_name(name)
    if not queries:
        raise InputError("name at least one query to export")
    if label is not None and "predict_proba" not in queries:
        raise InputError("a label is only for the query predict_proba")
    for query in queries:
        support.require(source.circuit, query)
    if isinstance(source, FixedSource) and "entropy" in queries:
        raise UnsupportedError("entropy needs a float precision")


def header_values(source: Source, name: str, queries: Sequence[str]) -> dict[str, Any]:
    """What the macros of entries.j2 need."""
    return {
        "name": name,
        "circuit": source.circuit,
        "real": source.options.precision if source.options.precision.is_float else Type.F32,
        "entropy": entropy(source.circuit) if "entropy" in queries else None,
        "c_type": scalar_type,
        "literal": lambda number, type: literal(type(number).detail, type, name),
        "wrap": textwrap.wrap,
    }


def check_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise InputError(
            f"the name {name!r} cannot start a C symbol: use a letter, then up to 63 letters, digits or underscores"
        )
    if name.lower() in STANDARD_HEADERS.split():
        raise InputError(f"the name {name!r} cannot be used: {name}.h would hide the standard header")
