"""The form for speed, and for hardware: each op's code, specialised to each of its tasks in turn."""

from __future__ import annotations

import numpy as np

from spncompile.errors import UnsupportedError
from spncompile.firmware.tasks import Code, Tasks
from spncompile.kernel import Buffer, Function, Tracer, Type, ir
from spncompile.kernel.specialise import Place, Specialiser, Table, without_dead_code
from spncompile.lowering.columns import OUT
from spncompile.lowering.dataflow import CODE, ROWS, Op, Operands
from spncompile.memory import collector_paused
from spncompile.program import Program

MOST_EDGES = 50_000
STATEMENTS_PER_FUNCTION = 1500  # before dead ones go. A C compiler's time grows faster than a function's length
ARITY = ir.argument("arity", Type.I32)


def inline(program: Program) -> Code:
    if (edges := program.source.rewritten(program.query.form).work) > MOST_EDGES:
        raise UnsupportedError(
            f"straight-line code is for at most {MOST_EDGES:,} edges, and this circuit has {edges:,}: optimize for size"
        )
    tasks, specialiser = Tasks(program), Specialiser()
    parts, tables = straight_line(tasks, specialiser, STATEMENTS_PER_FUNCTION), specialiser.tables()
    if len(parts) == 1:
        return tasks.code(parts[0], tables)
    functions = [Function(f"{program.query.name}_part", "", tasks.parameters(part, tables), part) for part in parts]
    return tasks.code([ir.Call(function, ARITY) for function in functions], tables)


@collector_paused()
def straight_line(tasks: Tasks, specialiser: Specialiser, longest: float) -> list[list[ir.Statement]]:
    """In parts of about this many statements, which pass values through the workspace."""
    bodies: dict[Op, list[ir.Statement]] = {}
    shared = {buffer: Table(numbers, buffer) for buffer, numbers in tasks.flow.tables.items()}
    parts = []
    for task in tasks.ordered:
        if task.op not in bodies:
            k, zero = Tracer(hints=False), Type.I32(0)
            task.op.trace(Operands(k, task.op, ARITY, zero, tasks.flow.setting, tasks.matrices, zero))
            bodies[task.op] = k.body
        tables = shared | {CODE: Table(np.array(tasks.record(task)), CODE)}
        if pool := tasks.pool(task.op):
            tables[pool] = Table(tasks.constants(task), Buffer(f"{pool.type.value}_tables", pool.type))
        specialiser.run(bodies[task.op], tables, {ARITY: task.arity, ROWS: 1})
        if len(specialiser.body) > longest:
            parts.append(specialiser.cut())
    live: set[Place | Buffer] = set()
    pruned = [without_dead_code(part, {tasks.matrices[OUT].buffer}, live) for part in (specialiser.cut(), *parts[::-1])]
    return [part for part in reversed(pruned) if part] or [[]]
