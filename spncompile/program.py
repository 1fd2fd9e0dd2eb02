"""The compiler's driver: from a circuit and a query to a kernel that evaluates one tile of rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from spncompile import support
from spncompile.arrays import Floats
from spncompile.circuit import Circuit, as_circuit
from spncompile.errors import InputError, UnsupportedError
from spncompile.kernel import Buffer, Function, Tracer, Type, Value
from spncompile.kernel.ir import argument, uses
from spncompile.kernel.tracer import Variable
from spncompile.lowering import accuracy
from spncompile.lowering.columns import OUT
from spncompile.lowering.dataflow import CODE, FIRST_ROW, ROWS, SEED, Dataflow, Machine, Matrix, Operands, Setting
from spncompile.lowering.queries import QUERIES, Form
from spncompile.memory import collector_paused
from spncompile.mixtures import with_mixtures_as_tables
from spncompile.passes import optimised
from spncompile.schedule import Kernel, Schedule, schedule

PRECISIONS = "float32", "float64"


@dataclass(frozen=True)
class Options:
    precision: Type = Type.F32
    passes: bool = True
    changeable: bool = False


class Source:
    """A circuit with its options. Holds the stages that all its queries share."""

    is_streaming = False  # whether its programs' functions are written whole, rather than made from tasks

    def __init__(self, circuit: Circuit, options: Options) -> None:
        self.circuit, self.options = circuit, options
        self._forms = {Form.WRITTEN: circuit}

    @classmethod
    def of(cls, circuit: Any, precision: str, passes: bool, changeable: bool) -> Source:
        """From a user's arguments."""
        if precision not in PRECISIONS:
            raise UnsupportedError(f"there is no precision {precision!r}; choose from {', '.join(PRECISIONS)}")
        return cls(as_circuit(circuit), Options(Type(precision), passes, changeable))

    def program(self, query: str, row: Type, machine: Machine, label: int | None = None) -> Program:
        return Program(self, query, row, machine, label)

    def rewritten(self, form: Form) -> Circuit:
        if not self.options.passes or self.options.changeable or self.circuit.conditioning:
            return self.circuit
        if form not in self._forms:
            is_mixed = form is Form.MIXED
            self._forms[form] = (
                with_mixtures_as_tables(self.rewritten(Form.OPTIMISED)) if is_mixed else optimised(self.circuit)
            )
        return self._forms[form]


class Program:
    """One query, for rows of one type. Each stage is computed when it is first needed."""

    def __init__(self, source: Source, query: str, row: Type, machine: Machine, label: int | None = None) -> None:
        support.require(source.circuit, query)
        self.source, self.query, self.machine, self.label = source, QUERIES[query], machine, label
        self.row = Type.F64 if Type.F64 in (row, source.options.precision) else Type.F32
        self.values: dict[int, Floats] = self.query.wanted_values(source.circuit, label)
        self.width = self.query.width(source.circuit, self.values)
        self.result = self.row if self.query.gives_values or self.query.is_total else source.options.precision
        if self.query.is_total and machine.team > 1:  # every tile adds to it, with no subtotals
            self.result = Type.F64

    @property
    def key(self) -> tuple[object, ...]:
        """Everything that the schedule depends on."""
        return self.source.circuit.fingerprint, self.source.options, self.query.name, self.row, self.machine, self.label

    def with_parameters(self, source: Source) -> Program:
        """This program for a circuit that must differ only in what goes into the tables of constants."""
        other = Program(source, self.query.name, self.row, self.machine, self.label)
        if not other.schedule.has_code_of(self.schedule):
            raise InputError(
                "the new parameters change the shape of a table (its values, breaks, ties or number of trials), "
                "so the model must be compiled again"
            )
        return other

    def dataflow(self) -> Dataflow:
        circuit, options = self.source.rewritten(self.query.form), self.source.options
        real = accuracy.working_type(circuit, options.precision, options.changeable)
        flow = Dataflow(Setting(self.row, real, self.machine, options.changeable))
        self.query.dataflow(flow, circuit, self.values)
        return flow

    @cached_property
    def schedule(self) -> Schedule:
        with collector_paused():
            return schedule(self.dataflow())

    def function(self, stored: Type | None = None, hints: bool = True, by_column: bool = False) -> Function:
        """Runs the schedule's steps on one tile, whose inputs have the type `stored`."""
        k, matrices = Tracer(hints), self.matrices(stored, by_column)
        if self.schedule.kernels:  # a circuit without sums has no flows
            cursor = k.variable("cursor", Type.I32(1))
            for _ in k.range(k.load(CODE, 0), name="step"):
                self._dispatch(k, cursor, matrices)
        return Function(self.query.name, self.query.summary, self._parameters(k, matrices), k.body)

    def step_function(self, stored: Type) -> Function:
        """Runs the one step that starts at `position`, for a target that deals the steps out to workers."""
        k, matrices, position = Tracer(hints=False), self.matrices(stored), argument("position", Type.I32)
        self._dispatch(k, cursor := k.variable("cursor", position), matrices)
        summary, parameters = "Runs a step on a tile, and gives the next one.", self._parameters(k, matrices)
        return Function("run_step", summary, [position, *parameters], k.body, cursor.get())

    def matrices(self, stored: Type | None, by_column: bool = False) -> dict[str, Matrix]:
        def matrix(buffer: Buffer, by_column: bool = False) -> Matrix:
            return Matrix(buffer, argument(f"{buffer.name}_stride", Type.I32), by_column)

        inputs = {name: matrix(Buffer(name, stored or self.row), by_column) for name in self.query.inputs}
        return inputs | {OUT: matrix(Buffer(OUT, self.result, writable=True))}

    def _parameters(self, k: Tracer, matrices: dict[str, Matrix]) -> list[Buffer | Value]:
        used = uses(k.body)
        offered = [*self.schedule.tables, *self.schedule.workspace, ROWS, SEED, FIRST_ROW]
        offered += [part for matrix in matrices.values() for part in (matrix.buffer, matrix.stride)]
        return [part for part in offered if part in used]

    def _dispatch(self, k: Tracer, cursor: Variable[Value], matrices: dict[str, Matrix]) -> None:
        """Runs the step at the cursor, and moves that on."""
        step, kernels = cursor.get(), self.schedule.kernels
        for case in k.switch(k.load(CODE, step), len(kernels)):
            kernel = kernels[case]
            summary = (kernel.op.__doc__ or "").partition("\n")[0]
            cursor.set(k.call(kernel.name, summary, partial(self._step, k, kernel, step, matrices)))

    def _step(self, k: Tracer, kernel: Kernel, step: Value, matrices: dict[str, Matrix]) -> Value:
        """Runs the tasks of one step, and gives the position of the next."""
        record = k.variable("record", step + 2)
        for _ in k.range(k.load(CODE, step + 1), name="task"):
            operands = Operands(k, kernel.op, kernel.arity, record.get(), self.schedule.setting, matrices)
            kernel.op.trace(operands)
            record.set(operands.end)
        return record.get()
