"""`Online`: a Gaussian circuit that keeps learning, by Bayesian moment matching."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit
from spncompile.compiled import updater
from spncompile.errors import InputError
from spncompile.files import write_all
from spncompile.program import Source
from spncompile.progress import progress
from spncompile.rows import as_rows
from spncompile.targets import c_update
from spncompile.updating.belief import PRIOR_ROWS, Layout

NUMBERS_PER_CALL = 1 << 24  # rows times the belief's size; between calls the bar moves and Ctrl-C is heard


class Online:
    """A belief about a circuit's parameters. It starts at the circuit's own, as if they came from `prior_rows` rows.

    It can be copied and pickled. Only one thread may use it while it is updated.
    """

    def __init__(self, circuit: Any, prior_rows: float = PRIOR_ROWS, precision: str = "float64") -> None:
        if not isinstance(prior_rows, int | float | np.integer | np.floating) or not 0 <= prior_rows <= 1e12:
            raise InputError(f"prior_rows must be a number from 0 to 1e12, not {prior_rows!r}")
        checked = Source.of(circuit, precision, passes=False, changeable=False)
        self.layout = Layout(checked.circuit)
        weakest, per_row = self.layout.prior()
        self.belief = self.layout.as_pairs(weakest + prior_rows * per_row, checked.options.precision)

    def update(self, x: Any) -> Array:
        """Learns from each row in turn, and gives the log-likelihood that it had just before."""
        return self._run("update", x)

    def log_likelihood(self, x: Any) -> Array:
        """Averaged over the belief, so the leaves are Student's t."""
        return self._run("score", x)

    def circuit(self) -> Circuit:
        """An ordinary circuit, with the belief's mean weights, means and precisions."""
        return self.layout.expected(self._numbers())

    def export(self, folder: str | Path, name: str = "model", precision: str = "float32") -> list[Path]:
        """Writes C that goes on from this very belief, and gives the paths."""
        real = Source.of(self.layout.circuit, precision, passes=False, changeable=False).options.precision
        return write_all(Path(folder), c_update.written(self.layout, name, real, self._numbers()))

    def _numbers(self) -> Floats:
        return self.belief.sum(axis=1, dtype=float)

    def _run(self, kernel: str, x: Any) -> Array:
        rows, is_single = as_rows(self.layout.circuit, x)
        out, step = np.empty(len(rows), self.belief.dtype), max(1, NUMBERS_PER_CALL // self.layout.size)
        starts = range(0, len(rows), step)
        for start in progress(starts, kernel, unit="row", unit_scale=step) if len(starts) > 1 else starts:
            with np.errstate(over="ignore"):
                part = np.ascontiguousarray(rows[start : start + step], self.belief.dtype)
            out[start : start + step] = updater.run(kernel, self.layout, self.belief, part)
        return out[0] if is_single else out
