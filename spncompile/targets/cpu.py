"""The `cpu` target: vector code for this processor, built in memory by LLVM."""

from __future__ import annotations

import json
import math
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from spncompile.arrays import Array
from spncompile.kernel import Type
from spncompile.lowering.dataflow import Machine
from spncompile.memory import aligned_zeros
from spncompile.program import Program
from spncompile.targets.base import Engine, building, ffi, pointer
from spncompile.targets.cache import Entry, cached
from spncompile.targets.processor import ENTRY, ENTRY_TYPE, FRAME_HEAD, Processor, host
from spncompile.targets.tabulation import Tabulated, table_shape

FEW_VECTORS = 3  # a batch of up to this many vectors of rows is run a vector at a time
TABLE_BATCH = 4096  # rows; fewer do not repay the search for those that a table of results lacks
MOST_INCOMPLETE = 0.2  # beyond this share of such rows, picking them out costs more than the table saves
NARROW, WIDE, BY_COLUMN = "narrow", "wide", "by column"  # forms of the code; all give the same bits


class CpuEngine(Engine):
    takes_strides = True

    def __init__(self, program: Program, stored: Type) -> None:
        super().__init__(program, stored)
        self._processor = host()
        self._few_rows = FEW_VECTORS * self._processor.instructions.lanes
        self._out_stride = 0 if program.query.is_total else program.width
        self._codes: dict[str, Code] = {}
        self._tables: list[Array] = []
        self._tabulated: CpuEngine | None = None
        self._complete_rows = 0

    @classmethod
    def stored_types(cls, needs_double: bool) -> tuple[Type, ...]:
        return Type.F32, Type.F64, Type.U8, Type.I8, Type.I32, Type.I64

    @classmethod
    def machine(cls, precision: Type) -> Machine:
        return host().machine(precision)

    def run(self, inputs: Sequence[Array], out: Array, seed: int, first_row: int) -> None:
        x = inputs[0]
        if len(x) < TABLE_BATCH or not (tabulated := self._tabulated_for(x)):
            self._evaluate(inputs, out, seed, first_row)
            return
        tabulated._evaluate([x], out)
        others = np.flatnonzero(np.isnan(out))
        if len(others) > len(x) * MOST_INCOMPLETE:
            self._evaluate([x], out)
        elif len(others):
            out[others] = self._results(x[others])

    def _tabulated_for(self, x: Array) -> CpuEngine | None:
        """The engine that reads a table of results, once as many rows have come as it would take to fill one."""
        if not self._table_shape or np.count_nonzero(np.isnan(x[:32]).any(axis=1)) > 32 * MOST_INCOMPLETE:
            return None
        self._complete_rows += len(x)
        if self._tabulated is None and self._complete_rows >= math.prod(self._table_shape):
            self._tabulated = CpuEngine(Tabulated(self.program, self._table_shape, self._results), self.stored)
        return self._tabulated

    @cached_property
    def _table_shape(self) -> list[int] | None:
        return table_shape(self.program)

    def _results(self, x: Array) -> Array:
        out = np.empty((len(x), 1), self.program.result.dtype)
        self._evaluate([np.ascontiguousarray(x, self.stored.dtype)], out)
        return out

    def _evaluate(self, inputs: Sequence[Array], out: Array, seed: int = 0, first_row: int = 0) -> None:
        first, second, rows, size = inputs[0], inputs[-1], len(inputs[0]), inputs[0].itemsize
        by_column = first.strides[1] != size and first.shape[1] > 1
        code = self._code(BY_COLUMN if by_column else WIDE if rows > self._few_rows else NARROW)
        frame = code.prepared(self._tables).frame
        frame[0:5] = (
            first.strides[by_column] // size,
            second.strides[by_column] // size,
            self._out_stride,
            seed,
            first_row,
        )
        code.entry(frame, pointer(first), pointer(second), pointer(out), rows)

    def shortcut(self, is_single: bool) -> Callable[[Array], Any]:
        dtype, from_buffer, empty, local = self.program.result.dtype, ffi.from_buffer, np.empty, threading.local()
        strides = [self.program.source.circuit.variables] * 2 + [1]

        def prepare(form: str) -> tuple[Any, ...]:
            """With a frame of its own, whose strides stay set."""
            code, result = self._code(form), empty(1, dtype)
            thread = Thread(self._tables, code.prepared(self._tables).workspace)
            thread.frame[0:3] = strides
            setattr(local, form, state := (thread.tables, code.entry, thread.frame, pointer(result), result, thread))
            return state

        def score_row(row: Any) -> Any:
            state = getattr(local, NARROW, None)
            _, entry, frame, out, result, _ = state if state and state[0] is self._tables else prepare(NARROW)
            entry(frame, from_buffer(row), out, out, 1)
            return result[0]

        def score_rows(rows: Any) -> Any:
            if len(rows) >= TABLE_BATCH:
                from_buffer(rows)  # refuses what is not contiguous
                self.run([rows], table := empty((len(rows), 1), dtype), 0, 0)
                return table[:, 0]
            state = getattr(local, form := WIDE if len(rows) > self._few_rows else NARROW, None)
            _, entry, frame, unused, _, _ = state if state and state[0] is self._tables else prepare(form)
            results: Any = empty(len(rows), dtype)
            entry(frame, from_buffer(rows), unused, from_buffer(results), len(rows))
            return results

        return score_row if is_single else score_rows

    def replace_constants(self, program: Program) -> None:
        self.program, self._tables = program, aligned(list(program.schedule.tables.values()))

    def _code(self, form: str) -> Code:
        if form not in self._codes:
            with building:
                if form not in self._codes:
                    entry = cached((self.program.key, self.stored, self._processor, form), lambda: self._build(form))
                    self._tables = self._tables or aligned([entry[name] for name in entry if name.startswith("table")])
                    self._codes[form] = Code(self._processor, entry)
        return self._codes[form]

    def _build(self, form: str) -> Entry:
        schedule, processor = self.program.schedule, self._processor
        parts = 1 if form == NARROW else processor.parts(schedule)
        tables = {f"table{at}": table for at, table in enumerate(schedule.tables.values())}
        return built(processor, self.program, self.stored, parts, form == BY_COLUMN) | tables


def built(processor: Processor, program: Program, stored: Type, parts: int, by_column: bool = False) -> Entry:
    """What a `Code` is loaded from."""
    code = processor.object_code(processor.assembly(program, stored, parts, by_column))
    tile = parts * processor.instructions.lanes
    workspace = [(count * tile, buffer.type.value) for buffer, count in program.schedule.workspace.items()]
    return {"object": np.frombuffer(code, np.uint8), "workspace": np.array(json.dumps(workspace))}


class Thread:
    """The memory that one thread runs in."""

    def __init__(self, tables: list[Array], workspace: list[Array]) -> None:
        self.tables, self.workspace = tables, workspace
        addresses = [array.__array_interface__["data"][0] for array in tables + workspace]
        self.frame = ffi.new("int64_t[]", [0] * len(FRAME_HEAD) + addresses)


class Code:
    """Machine code, loaded."""

    def __init__(self, processor: Processor, entry: Entry) -> None:
        self._jit = llvm.create_mcjit_compiler(llvm.parse_assembly(""), processor.target_machine())
        self._jit.add_object_file(llvm.ObjectFileRef.from_data(entry["object"].tobytes()))
        self._jit.finalize_object()
        self.entry = ffi.cast(ENTRY_TYPE, self._jit.get_function_address(ENTRY))
        self._workspace = [(count, np.dtype(type)) for count, type in json.loads(entry["workspace"].item())]
        self._local = threading.local()

    def prepared(self, tables: list[Array]) -> Thread:
        thread: Thread | None = getattr(self._local, "thread", None)
        if thread is None or thread.tables is not tables:
            thread = self._local.thread = Thread(tables, self.workspace())
        return thread

    def workspace(self) -> list[Array]:
        return [aligned_zeros(*shape) for shape in self._workspace]


def aligned(tables: list[Array]) -> list[Array]:
    copies = [aligned_zeros(len(table), table.dtype) for table in tables]
    for copy, table in zip(copies, tables, strict=True):
        copy[:] = table
    return copies
