"""A program's tasks in the order that needs least memory, and what both forms of code make of them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array
from spncompile.kernel import Buffer, Constants, Function, Index, Tracer, Type, Value
from spncompile.kernel.ir import Statement, uses
from spncompile.kernel.pair import split
from spncompile.lowering.dataflow import FIRST_ROW, ROWS, SEED, Matrix, Op, Operands, Setting, Task, pool, scratch
from spncompile.program import Program
from spncompile.schedule import _allocate, _depth_first


class Code(NamedTuple):
    function: Function
    tables: dict[Buffer, Array]
    workspace: dict[Buffer, int]  # elements


class Tasks:
    def __init__(self, program: Program) -> None:
        self.program, self.flow = program, program.dataflow()
        flow = self.flow
        order = _depth_first(flow, [list({flow.producers[slot]: None for slot in t.inputs}) for t in flow.tasks])
        self._places, self.workspace = _allocate(flow, zip(reversed(order)))
        self.ordered = [flow.tasks[number] for number in order]
        self.matrices = program._matrices(None)
        self.shared_tables: dict[Buffer, Array] = getattr(program, "shared_tables", {})
        for task in self.ordered:
            if room := task.op.scratch(task.arity):
                buffer, size = scratch(room[0]), room[1] * (1 + (room[0] is Type.PAIR))
                self.workspace[buffer] = max(self.workspace.get(buffer, 0), size)

    def record(self, task: Task) -> list[int]:
        return [*task.integers, *(self._places[slot] for slot in (*task.outputs, *task.inputs))]

    def pool(self, op: Op) -> Buffer | None:
        type = op.constant_type(self.flow.setting)
        return type and pool(op, type)

    @np.errstate(over="ignore")  # a constant beyond the type's range becomes infinite
    def constants(self, task: Task) -> Array:
        type = task.op.constant_type(self.flow.setting) or Type.I32
        return (split(np.asarray(task.constants)) if type is Type.PAIR else np.asarray(task.constants)).astype(
            type.dtype
        )

    def code(self, body: list[Statement], tables: dict[Buffer, Array]) -> Code:
        """Without the tables and the parts of the workspace that the body does not use."""
        used, query = uses(body), self.program.query
        tables = {buffer: table for buffer, table in tables.items() if buffer in used}
        workspace = {buffer: size for buffer, size in self.workspace.items() if buffer in used}
        return Code(Function(query.name, query.summary, self.parameters(body, tables), body), tables, workspace)

    def parameters(self, body: list[Statement], tables: dict[Buffer, Array]) -> list[Buffer | Value]:
        used = uses(body)
        offered = [*tables, *self.workspace, ROWS, SEED, FIRST_ROW, *(m.buffer for m in self.matrices.values())]
        return [part for part in offered if part in used]


class Record(Operands):
    """A task whose arity and constants are not in its record."""

    def __init__(
        self, k: Tracer, op: Op, arity: Index, start: Value, base: Value, setting: Setting, matrices: dict[str, Matrix]
    ) -> None:
        self.k, self.setting, self.matrices, self.arity = k, setting, matrices, arity
        self.real, self.row = setting.real, setting.row
        self._base, self._taken = start, 0
        if type := op.constant_type(setting):
            self.constants = Constants(k, pool(op, type), type, base, arity)
