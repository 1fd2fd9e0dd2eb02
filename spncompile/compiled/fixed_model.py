"""A model that computes in fixed point, but takes and gives floats."""

from __future__ import annotations

from typing import Any

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.compiled.batches import Batches, available_cores
from spncompile.compiled.model import Model, squeezed
from spncompile.fixed.ops import SATURATED
from spncompile.fixed.program import FixedProgram, FixedSource, Proof
from spncompile.rows import Column, as_column, as_rows


class FixedModel(Model):
    """A result that the integer code flags as saturated is -inf, and whatever is conditioned on it is NaN."""

    _source: FixedSource

    def __init__(self, source: FixedSource, target: str, threads: int | None, options: dict[str, Any]) -> None:
        super().__init__(source, target, threads, options)
        self._fixed: dict[tuple[str, int | None], FixedProgram] = {}
        self.proof()  # an error that cannot be reached is refused at once

    @property
    def precision(self) -> str:
        return "fixed"

    def proof(self, query: str = "log_likelihood", label: Column | None = None) -> Proof:
        """The bound on a query's error, and the log probability below which it may saturate."""
        return self._program(query, None if label is None else as_column(self.circuit, label)).proof

    def integers(self, x: Any) -> Array:
        """The rows as the exported code takes them."""
        rows, single = as_rows(self.circuit, x)
        return self._source.grid.quantised(rows)[0 if single else ...]

    def quantised(self, x: Any) -> Floats:
        """The rows that those integers stand for, for which the bound holds. A value out of range is infinite."""
        rows, single = as_rows(self.circuit, x)
        return self._source.grid.values(self._source.grid.quantised(rows))[0 if single else ...]

    def log_likelihood(self, x: Any) -> Any:
        rows, single = as_rows(self.circuit, x)
        return squeezed(self._logs("log_likelihood", rows), single)

    def mpe(self, x: Any) -> Floats:
        rows, single = as_rows(self.circuit, x)
        filled = self._source.grid.values(self._run("mpe", [rows]))
        is_filled = np.isnan(rows) & self._are_finite(rows, None)
        return np.where(is_filled, filled, rows)[0 if single else ...]

    def predict_proba(self, x: Any, label: Column | None = None) -> Array:
        rows, single = as_rows(self.circuit, x)
        chances = np.exp(self._logs("predict_proba", rows, None if label is None else as_column(self.circuit, label)))
        total = chances.sum(axis=1, keepdims=True)
        return (chances / np.where(total > 0, total, np.nan))[0 if single else ...]

    def _logs(self, query: str, rows: Array, label: int | None = None) -> Floats:
        units = self._run(query, [rows], label)
        is_sound = (units != SATURATED) & self._are_finite(rows, label)
        return np.where(is_sound, units * self._program(query, label).proof.format.unit, -np.inf)

    def _are_finite(self, rows: Array, label: int | None) -> Array:
        """No integer stands for an infinity, which is impossible whatever the leaves' floors."""
        evidence = rows[:, self.circuit.scope[self.circuit.scope != label]]
        return ~np.isinf(evidence).any(axis=1).reshape(-1, 1)

    def _run(self, query: str, inputs: Any, label: int | None = None) -> Array:
        batches = self._batches_for(query, np.dtype(np.int32), label)
        return batches.run([self._source.grid.quantised(inputs[0]).astype(batches.engine.stored.dtype, copy=False)])

    def _build(self, query: str, dtype: np.dtype[Any], label: int | None) -> Batches:
        program = self._program(query, label)
        return Batches(self._engine_type(program, program.row), self.threads or available_cores())

    def _program(self, query: str, label: int | None) -> FixedProgram:
        if (query, label) not in self._fixed:
            self._fixed[query, label] = FixedProgram(self._source, query, self.machine, label)
        return self._fixed[query, label]
