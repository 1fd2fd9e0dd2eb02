"""The `cpu` target: vector code for this processor, built in memory by LLVM."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from spncompile.arrays import Array
from spncompile.kernel import Type
from spncompile.lowering.dataflow import Machine
from spncompile.program import Program
from spncompile.targets.base import Engine, aligned_zeros, building, ffi, pointer
from spncompile.targets.cache import Entry, cached
from spncompile.targets.processor import ENTRY, ENTRY_TYPE, FRAME_HEAD, Processor, host

FEW_VECTORS = 3  # a batch of up to this many vectors of rows is run a vector at a time


class CpuEngine(Engine):
    takes_strides = True

    def __init__(self, program: Program, stored: Type) -> None:
        super().__init__(program, stored)
        self._processor = host()
        self._few_rows = FEW_VECTORS * self._processor.instructions.lanes
        self._out_stride = 0 if program.query.is_total else program.width
        self._codes: dict[bool, _Code] = {}  # with narrow tiles and with wide ones; both give the same bits
        self._tables: list[Array] = []

    @classmethod
    def stored_types(cls, needs_double: bool) -> tuple[Type, ...]:
        return Type.F32, Type.F64, Type.U8, Type.I8, Type.I32, Type.I64

    @classmethod
    def machine(cls, precision: Type) -> Machine:
        return host().machine(precision)

    def run(self, inputs: Sequence[Array], out: Array, seed: int, first_row: int) -> None:
        first, second, rows = inputs[0], inputs[-1], len(inputs[0])
        code = self._code(is_wide=rows > self._few_rows)
        strides = first.strides[0] // first.itemsize, second.strides[0] // second.itemsize, self._out_stride
        thread = code.prepared(self._tables)
        thread.frame[0:5] = *strides, seed, first_row
        code.entry(thread.frame, pointer(first), pointer(second), pointer(out), rows)

    def row_scorer(self) -> Callable[[Array], Any]:
        code, from_buffer, result_type = self._code(is_wide=False), ffi.from_buffer, self.program.result.dtype
        entry, local = code.entry, threading.local()

        def score(row: Any) -> Any:
            try:
                tables, frame, out, result, _ = local.state
            except AttributeError:
                tables = None
            if tables is not self._tables:
                thread, result = code.prepared(self._tables), np.zeros(1, result_type)
                tables, frame, out, result, _ = local.state = (
                    thread.tables,
                    thread.frame,
                    pointer(result),
                    result,
                    thread,
                )
            entry(frame, from_buffer(row), out, out, 1)  # with one row, the strides do not matter
            return result[0]

        return score

    def replace_constants(self, program: Program) -> None:
        self.program, self._tables = program, _aligned(list(program.schedule.tables.values()))

    def _code(self, is_wide: bool) -> _Code:
        if is_wide not in self._codes:
            with building:
                if is_wide not in self._codes:
                    key = self.program.key, self.stored, self._processor, is_wide
                    entry = cached(key, lambda: self._build(is_wide))
                    self._tables = self._tables or _aligned([entry[name] for name in entry if name.startswith("table")])
                    self._codes[is_wide] = _Code(self._processor, entry)
        return self._codes[is_wide]

    def _build(self, is_wide: bool) -> Entry:
        schedule, processor = self.program.schedule, self._processor
        parts = processor.parts(schedule) if is_wide else 1
        code = processor.object_code(processor.assembly(self.program, self.stored, parts))
        tile = parts * processor.instructions.lanes
        workspace = [(count * tile, buffer.type.value) for buffer, count in schedule.workspace.items()]
        tables = {f"table{at}": table for at, table in enumerate(schedule.tables.values())}
        return {"object": np.frombuffer(code, np.uint8), "workspace": np.array(json.dumps(workspace)), **tables}


class _Thread:
    """The memory that one thread runs in."""

    def __init__(self, tables: list[Array], workspace: list[Array]) -> None:
        self.tables, self.workspace = tables, workspace
        addresses = [array.__array_interface__["data"][0] for array in tables + workspace]
        self.frame = ffi.new("int64_t[]", [0] * len(FRAME_HEAD) + addresses)


class _Code:
    """Machine code, loaded."""

    def __init__(self, processor: Processor, entry: Entry) -> None:
        self._jit = llvm.create_mcjit_compiler(llvm.parse_assembly(""), processor.target_machine())
        self._jit.add_object_file(llvm.ObjectFileRef.from_data(entry["object"].tobytes()))
        self._jit.finalize_object()
        self.entry = ffi.cast(ENTRY_TYPE, self._jit.get_function_address(ENTRY))
        self._workspace = [(count, np.dtype(type)) for count, type in json.loads(entry["workspace"].item())]
        self._local = threading.local()

    def prepared(self, tables: list[Array]) -> _Thread:
        thread: _Thread | None = getattr(self._local, "thread", None)
        if thread is None or thread.tables is not tables:
            thread = self._local.thread = _Thread(tables, [aligned_zeros(*shape) for shape in self._workspace])
        return thread


def _aligned(tables: list[Array]) -> list[Array]:
    copies = [aligned_zeros(len(table), table.dtype) for table in tables]
    for copy, table in zip(copies, tables, strict=True):
        copy[:] = table
    return copies
