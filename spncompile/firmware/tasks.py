"""A program's tasks in the order that needs least memory, and what both forms of code make of them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array
from spncompile.kernel import Buffer, Function, Type, Value
from spncompile.kernel.ir import Statement, uses
from spncompile.kernel.pair import split
from spncompile.lowering.dataflow import FIRST_ROW, ROWS, SEED, Op, Task, pool
from spncompile.program import Program
from spncompile.schedule import allocate, depth_first, make_room


class Code(NamedTuple):
    function: Function
    tables: dict[Buffer, Array]
    workspace: dict[Buffer, int]  # elements


class Tasks:
    def __init__(self, program: Program) -> None:
        self.program, self.flow = program, program.dataflow()
        flow = self.flow
        order, _ = depth_first(flow)
        self._places, self.workspace = allocate(flow, zip(reversed(order)))
        self.ordered = [flow.tasks[number] for number in order]
        self.matrices = program.matrices(None)
        for task in self.ordered:
            make_room(self.workspace, task.op, task.arity)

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
