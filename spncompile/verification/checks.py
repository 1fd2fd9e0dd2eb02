"""`verify`: builds a target, runs it, and holds its answers against the reference evaluator's."""

from __future__ import annotations

import html
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spncompile import support
from spncompile.arrays import Array
from spncompile.compiled.fixed_model import FixedModel
from spncompile.compiled.model import Model, model_of
from spncompile.errors import InputError
from spncompile.reference.trials import generated_rows
from spncompile.rows import Column, as_column, as_rows
from spncompile.targets import engine_type, options_for, source_for
from spncompile.targets.board import BoardEngine
from spncompile.targets.cuda.driver import has_gpu
from spncompile.verification.fixed import FixedComparison
from spncompile.verification.floating import FloatComparison

SPEED_SECONDS = 0.3  # the longest batch that is timed
EMULATED = "cuda-emulated"
EMULATED_TARGETS = EMULATED, "hls", "verilog"
PLACES = {
    "cuda": "run on a GPU",
    EMULATED: "emulated on the CPU in both thread orders, not run on a GPU",
    "hls": "C simulation, not synthesised",
    "verilog": "simulated in Verilator with random stalls, not run on an FPGA",
}


class Check(NamedTuple):
    query: str
    rows: int
    worst: float  # the largest error, as a share of what the accuracy rule allows
    worst_row: int | None
    remarks: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return self.worst <= 1

    def __str__(self) -> str:
        return "\n    ".join([self._verdict(), *self.remarks])

    def _verdict(self) -> str:
        if self.passed:
            return f"{self.query}: ok on {self.rows:,} rows; the largest error is {self.worst:.1%} of the tolerance"
        place = "" if self.worst_row is None else f" at row {self.worst_row}"
        return f"{self.query}: MISMATCH{place} of {self.rows:,} rows; the error is {self.worst:.3g} times the tolerance"


@dataclass(frozen=True, repr=False)
class Report:
    """True if every check passed."""

    target: str
    precision: str
    checks: tuple[Check, ...]
    rows_per_second: float | None  # of the likelihood, on one thread and on the checked rows; None if emulated
    board: str | None = None

    @property
    def is_emulated(self) -> bool:
        return self.target in EMULATED_TARGETS or self.board is not None

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        place = PLACES.get(self.target, "run on this machine")
        place = f"on an emulated {self.board}, not on hardware" if self.board else place
        head = f"{'passed' if self else 'FAILED'}: target {self.target}, {self.precision}, {place}"
        speed = [] if self.rows_per_second is None else [f"speed: {self.rows_per_second:,.0f} likelihoods per second"]
        return "\n  ".join([head, *map(str, self.checks), *speed])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def verify(
    circuit: Any,
    x: Any = None,
    target: str = "c",
    precision: str | None = None,
    queries: Sequence[str] = ("log_likelihood",),
    *,
    max_error: float | None = None,
    label: Column | None = None,
    streaming: bool = False,
    **options: Any,
) -> Report:
    """Without `x`, rows are drawn from the circuit, and some get missing values or outliers.

    `log_conditional` is given every other column, and `log_probability` the intervals between neighbouring rows.
    Without a GPU, target "cuda" is emulated, and the report says so. `options` are the target's own.
    """
    target = EMULATED if target == "cuda" and not has_gpu() else target
    engine_type(target)
    source = source_for(circuit, target, precision, max_error, passes=True, changeable=False, streaming=streaming)
    model = model_of(source, target, 1, options_for(target, options), widens_values=target in ("cpu", "cuda", EMULATED))
    for query in (queries := [queries] if isinstance(queries, str) else queries):
        support.require(model.circuit, query)
    rows = generated_rows(model.circuit) if x is None else as_rows(model.circuit, x)[0]
    if not len(rows) or not queries:
        raise InputError("there is nothing to verify: give at least one row and one query")
    column = None if label is None else as_column(model.circuit, label)
    board = options.get("board")
    variants = _variants(rows, model.precision)[-1 if board else 0 :]
    checks = [max((check(model, query, v, column) for v in variants), key=lambda c: c.worst) for query in queries]
    speed = None if target in EMULATED_TARGETS or board else _speed(model, variants[-1])
    return Report(target, model.precision, tuple(checks), speed, board)


def check(model: Model, query: str, x: Array, label: int | None = None) -> Check:
    support.require(model.circuit, query)
    label = label if query == "predict_proba" else None
    proof = model.proof(query, label) if isinstance(model, FixedModel) else None
    comparison = FixedComparison(model, x, label) if isinstance(model, FixedModel) else FloatComparison(model, x, label)
    with np.errstate(all="ignore"):
        shares = np.nan_to_num(getattr(comparison, query)(), nan=np.inf, posinf=np.inf)
    boards = [engine for engine in model.engines(query) if isinstance(engine, BoardEngine)]
    counts = np.array([count for engine in boards for count in engine.counts])
    remarks = [] if proof is None else [str(proof)]
    if len(counts):
        remarks.append(f"{counts.mean():,.0f} {boards[0].board.counts} per inference, and {counts.max():,} at most")
    if np.ndim(shares) == 0:
        return Check(query, len(x), float(shares), None, tuple(remarks))
    per_row = shares.reshape(len(x), -1).max(axis=1)
    return Check(query, len(x), float(per_row.max()), int(per_row.argmax()), tuple(remarks))


def _variants(rows: Array, precision: str) -> list[Array]:
    """The rows as given, and in the type that the code reads when it is deployed."""
    with np.errstate(over="ignore"):
        return [rows] if precision in ("fixed", rows.dtype.name) else [rows, rows.astype(precision)]


def _speed(model: Model, rows: Array) -> float:
    """On batches that grow until one takes long enough to time."""
    best = 0.0
    for count in (64, 64, 1024, 1 << 14, 1 << 14, 1 << 14):
        if count > 64 and count > best * SPEED_SECONDS:
            break
        batch, start = np.resize(rows, (count, rows.shape[1])), time.perf_counter()
        model.log_likelihood(batch)
        best = max(best, count / (time.perf_counter() - start))
    return best
