"""`RowKernel`: a circuit compiled for parameters that come with each row, and for each row's gradients."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spncompile import support
from spncompile.arrays import Array
from spncompile.circuit import Circuit
from spncompile.circuit.conditioning import sources_of
from spncompile.circuit.validate import is_decomposable
from spncompile.compiled.batches import Batches, available_cores
from spncompile.conditional import checked_targets, shiftable
from spncompile.errors import InputError, UnsupportedError
from spncompile.lowering import evidence
from spncompile.lowering.columns import read_columns, write_columns
from spncompile.lowering.dataflow import Dataflow, Setting
from spncompile.lowering.gradients import gradients
from spncompile.lowering.queries import Query
from spncompile.lowering.readouts import RootFlow
from spncompile.lowering.scaled import Scaled
from spncompile.lowering.shifts import Shifts
from spncompile.lowering.sweeps import Share, sweep_down, sweep_up
from spncompile.program import Program, Source
from spncompile.rows import as_rows, whole_number
from spncompile.targets.base import building
from spncompile.targets.cpu import CpuEngine


class RowGradients(NamedTuple):
    """Of each row's log-likelihoods, each times its seed. They are zero for an impossible row."""

    logs: Array  # (rows, outputs): the log-likelihoods themselves
    shifts: Array  # (rows, targets)
    x: Array  # (rows, variables), through the leaves that are shifted


class RowKernel:
    """Column i of the shifts moves `circuit.parameters[targets[i]]`, as an output of a conditional circuit's network
    does, but without limits. Rows and shifts are narrowed to the precision, in which all the arithmetic is done.
    """

    def __init__(self, circuit: Any, targets: Any = None, precision: str = "float64", threads: int | None = None):
        self._source = Source.of(circuit, precision, passes=False, changeable=False)
        self.circuit, self.precision = self._source.circuit, precision
        support.require_plain(self.circuit, "a RowKernel")
        if not is_decomposable(self.circuit):
            raise UnsupportedError("flows need a decomposable circuit, but some product's children share a variable")
        self.targets = checked_targets(self.circuit, shiftable(self.circuit) if targets is None else targets)
        self._threads = available_cores() if threads is None else whole_number("threads", threads, least=1)

    def log_likelihood(self, x: Any, shifts: Any) -> Array:
        """(rows, outputs)."""
        return self._upward.run(self._checked(x, shifts))

    def gradients(self, x: Any, shifts: Any, seeds: Any = 1.0) -> RowGradients:
        """`seeds`, of either sign, broadcast to (rows, outputs)."""
        (rows, shifts), outputs = self._checked(x, shifts), len(self.circuit.outputs)
        if not np.isfinite(seeds := self._numbers("the seeds", seeds)).all():
            raise InputError("the seeds must be finite")
        try:
            seeded = np.hstack([rows, np.broadcast_to(seeds, (len(rows), outputs))])
        except ValueError:
            raise InputError(f"the seeds must fit the shape {len(rows), outputs}, not {np.shape(seeds)}") from None
        return RowGradients(*np.hsplit(self._both.run([seeded, shifts]), [outputs, outputs + len(self.targets)]))

    @np.errstate(over="ignore")
    def _numbers(self, what: str, values: Any) -> Array:
        try:
            return np.asarray(values, self.precision, order="C")
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"{what} must be numbers") from None

    def _checked(self, x: Any, shifts: Any) -> list[Array]:
        rows, shifts = self._numbers("x", as_rows(self.circuit, x)[0]), self._numbers("the shifts", shifts)
        if shifts.shape != (shape := (len(rows), len(self.targets))):
            raise InputError(f"the parameters of the rows must have the shape {shape}, not {shifts.shape}")
        if not np.isfinite(shifts).all():
            raise InputError("a parameter of the circuit is not finite; if it is being trained, lower the rate")
        return [rows, shifts]

    @cached_property
    def _upward(self) -> Batches:
        return self._built(with_gradients=False)

    @cached_property
    def _both(self) -> Batches:
        return self._built(with_gradients=True)

    def _built(self, with_gradients: bool) -> Batches:
        with building:
            program = _Program(self._source, self.targets, with_gradients)
            return Batches(CpuEngine(program, program.row), self._threads)


class _Program(Program):
    """For gradients, a row of `x` ends in its seeds."""

    def __init__(self, source: Source, targets: Array, with_gradients: bool) -> None:
        self.source, self._targets, self._with_gradients = source, targets, with_gradients
        self.row = self.result = source.options.precision
        self.machine, self.label, circuit = CpuEngine.machine(self.row), None, source.circuit
        name = "row_gradients" if with_gradients else "row_log_likelihood"
        self.query = Query(name, "Evaluates rows that bring their own parameters.", lambda _: (), ("x", "shifts"))
        self.width = len(circuit.outputs) + (len(targets) + circuit.variables) * with_gradients

    @property
    def key(self) -> tuple[object, ...]:
        return *super().key, self._targets.tobytes()

    def dataflow(self) -> Dataflow:
        circuit: Circuit = self.source.circuit
        system = Scaled(flow := Dataflow(Setting(self.row, self.row, self.machine)))
        columns = read_columns(flow, "x", circuit.variables + len(circuit.outputs) * self._with_gradients)
        x, seeds = columns[: circuit.variables], columns[circuit.variables :]
        sources = sources_of(self._targets, len(circuit.parameters))
        shifts = Shifts(flow, circuit, sources, read_columns(flow, "shifts", len(self._targets)))
        upward = sweep_up(system, evidence.at_values(system, shifts.circuit, x, shifts), self._with_gradients)
        results = list(map(system.log, upward.outputs))
        if self._with_gradients:
            possible = [flow.add(RootFlow(tallied=False), [system.real], [log])[0] for log in results]
            roots = list(map(system.multiplied, zip(possible, seeds, strict=True)))
            down = sweep_down(system, shifts.circuit, upward, roots, Share.PROPORTIONAL, signed=True)
            results += gradients(system, shifts, down, x)
        write_columns(flow, results)
        return flow
