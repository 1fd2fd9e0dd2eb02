"""A circuit over a few discrete variables is a table with one entry per complete row.

The circuit's own code fills the table, so reading it gives the very same bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spncompile.arrays import Array
from spncompile.kernel import Index, Type, Value
from spncompile.leaves import categories
from spncompile.lowering.columns import read_columns, write_columns
from spncompile.lowering.dataflow import Dataflow, Operands, RealOp, Setting
from spncompile.program import Program

MOST_ENTRIES = 1 << 20  # more would not stay in cache
LARGEST_VALUE = 127  # so that every type of input can hold them all
EDGES_PER_VARIABLE = 6  # a smaller circuit is no slower than finding its entry


def table_shape(program: Program) -> list[int] | None:
    """How many values, from 0 up, each variable has; or None if the program is no candidate for a table."""
    circuit = program.source.circuit
    is_plain = program.query.name == "log_likelihood" and program.width == 1 and not program.source.options.changeable
    if (
        not is_plain
        or not program.result.is_float
        or not circuit.variables <= min(math.log2(MOST_ENTRIES), circuit.edges / EDGES_PER_VARIABLE)
    ):
        return None
    values = categories(circuit)
    if len(values) < circuit.variables or not all(
        np.isin(own, range(LARGEST_VALUE + 1)).all() for own in values.values()
    ):
        return None
    shape = [int(own[-1]) + 1 for own in values.values()]
    return shape if math.prod(shape) <= MOST_ENTRIES else None


class Tabulated(Program):
    """Reads the results of complete rows from a table, and gives NaN for any other row."""

    def __init__(self, program: Program, shape: list[int], evaluate: Callable[[Array], Array]) -> None:
        super().__init__(program.source, program.query.name, program.row, program.machine)
        self._shape, self._evaluate = shape, evaluate

    @property
    def key(self) -> tuple[object, ...]:
        return *super().key, "tabulated"

    def dataflow(self) -> Dataflow:
        shape, flow = self._shape, Dataflow(Setting(self.row, self.result, self.machine))
        results = self._evaluate(np.indices(shape, np.uint8).reshape(len(shape), -1).T)
        columns = read_columns(flow, "x", len(shape))
        write_columns(flow, flow.add(Recall(), [self.result], columns, np.append(shape, results), len(shape)))
        return flow


@dataclass(frozen=True)
class Recall(RealOp):
    """Looks up the result for a row, if each of its values is one that the table has."""

    def trace(self, t: Operands) -> None:
        output, columns = t.slots(1), t.slots(t.arity)
        excess = t.k.variable("excess", t.row(0), varying=True)

        def pack(position: Value, variable: Index) -> Value:
            x, size = columns.load(variable, t.row), t.constants.value(variable).to(t.row)
            value = x.floor().maximum(0).minimum(size - 1)
            excess.set(excess.get() + abs(x - value))
            return position.fma(size, value)

        entry = t.constants.run(t.arity).value(t.fold("position", t.row(0), pack).to(Type.I32))
        output.store(entry.where(excess.get() <= 0, np.nan))
