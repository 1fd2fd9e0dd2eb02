"""`verify`: builds a target, runs it, and holds its answers against the reference evaluator's."""

from __future__ import annotations

import html
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spncompile import reference, support
from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit
from spncompile.circuit.validate import is_decomposable
from spncompile.errors import InputError
from spncompile.fixed.comparison import FixedComparison
from spncompile.fixed.model import FixedModel
from spncompile.lowering.scalar import ScalarMachine
from spncompile.model import Model, model_of
from spncompile.rows import Column, as_column, as_mask, as_rows
from spncompile.targets import engine_type, options_for, source_for
from spncompile.targets.board import BoardEngine
from spncompile.targets.cuda.driver import has_gpu

ABSOLUTE, RELATIVE = 1e-4, 1e-5
GENERATED_ROWS = 512
MOST_SAMPLED_OUTPUTS = 32
ROWS_RUN_ALONE = 32  # a single row takes another path than a batch; in C, the one that firmware uses
STANDARD_ERRORS = 5.5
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
    comparison = FixedComparison(model, x, label) if isinstance(model, FixedModel) else _Comparison(model, x, label)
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


def generated_rows(circuit: Circuit, count: int = GENERATED_ROWS) -> Floats:
    rng = np.random.default_rng(0)
    inputs = _generated_inputs(circuit, count, rng)
    if is_decomposable(circuit):
        parts = np.array_split(inputs, min(len(circuit.outputs), count, MOST_SAMPLED_OUTPUTS))
        x = np.vstack([reference.sample(circuit.output(at), evidence=part, seed=at) for at, part in enumerate(parts)])
    else:  # it has no sampler, and its shared variables are discrete
        x = rng.integers(0, 3, (count, circuit.variables)).astype(float)
    x[rng.random(x.shape) < rng.choice([0, 0, 0.2, 0.8], (count, 1))] = np.nan
    x[:, circuit.inputs] = inputs[:, circuit.inputs]
    odd = np.arange(0, count, 16)
    x[odd, rng.integers(circuit.variables, size=len(odd))] = rng.choice([-1e6, -1, 0.5, 50, 1e12, np.inf], len(odd))
    x[0] = np.nan
    return x


def _generated_inputs(circuit: Circuit, count: int, rng: np.random.Generator) -> Floats:
    """Rows that are missing everything but the inputs of a conditional circuit."""
    x = np.full((count, circuit.variables), np.nan)
    for column, centre, scale, values in circuit.conditioning.inputs if circuit.conditioning else ():
        x[:, column] = rng.choice(values, count) if values else rng.normal(centre, scale, count)
    return x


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


class _Comparison:
    """One method per query. Each gives the errors, as shares of the tolerance."""

    def __init__(self, model: Model, x: Array, label: int | None) -> None:
        self.model, self.circuit, self.x, self.label = model, model.circuit, x, label
        self._alone = 0 if isinstance(model.machine, ScalarMachine) else ROWS_RUN_ALONE
        self._largest = float(np.finfo(model.precision).max)

    def log_likelihood(self) -> Array:
        return self._logs(self._both_ways(self.model.log_likelihood, self.x), self._evidence(self.x))

    def log_conditional(self) -> Array:
        given = sorted({*range(0, self.circuit.variables, 2), *self.circuit.inputs})
        got = self._both_ways(lambda x: self.model.log_conditional(x, given), self.x)
        evidence = self._evidence(np.where(as_mask(self.circuit, given), self.x, np.nan))
        joint = self._evidence(self.x)
        allowed = self._tolerance(np.maximum(abs(evidence), np.nan_to_num(abs(joint), posinf=0)))
        errors = self._errors(got, reference.log_conditional(self.circuit, self.x, given), allowed)
        return np.where(self._is_beyond_range(evidence) | self._is_beyond_range(joint), 0, errors)

    def log_probability(self) -> Array:
        other = np.roll(self.x, 1, axis=0)
        other[:, self.circuit.inputs] = self.x[:, self.circuit.inputs]
        lower, upper = np.where(other < self.x, other, self.x), np.where(self.x < other, other, self.x)
        got = self._both_ways(self.model.log_probability, lower, upper)
        return self._logs(got, reference.log_probability(self.circuit, lower, upper))

    def mpe(self) -> Array:
        """Ties may go either way, so a completion is judged by its score."""
        got, best = self._both_ways(self.model.mpe, self.x), reference.max_product(self.circuit, self.x)
        exact = reference.mpe(self.circuit, self.x)  # a mode that float32 cannot hold counts as the mode itself
        scores = np.array(
            [reference.max_product(self.circuit, np.where(self._are_neighbours(c, exact), exact, c)) for c in got]
        )
        return self._completions(got, self._errors(scores, best, self._tolerance(best)))

    def sample(self) -> Array:
        """Each draw must be possible, and each variable's draws must have the right mean."""
        got = self.model.sample(evidence=self.x, seed=0)
        alone = [self.model.sample(evidence=row, seed=0, first_row=at) for at, row in enumerate(self.x[: self._alone])]
        both = np.array([got, [*alone, *got[len(alone) :]]])
        evidence, (mean, variance) = self._evidence(self.x), reference.moments(self.circuit, self.x)
        is_lost = np.array([self._evidence(drawn) == -np.inf for drawn in both]) & (evidence > -np.inf)
        usual = abs(evidence) < 1e4  # beyond this, the tolerance lets the weights blur
        offsets, noise = (both - mean)[:, usual], (variance + (1e-6 * mean) ** 2 + 1e-18)[usual]
        # Counting the observed squares as well keeps one rare value from passing for a bias.
        errors = np.nansum(offsets, axis=1) / np.sqrt(np.nansum(offsets**2 + noise, axis=1))
        bias = np.nanmax(abs(errors), initial=0) / STANDARD_ERRORS
        return np.maximum(self._completions(both, np.where(is_lost, np.inf, 0)), bias)

    def posteriors(self) -> Array:
        def joined(parts: dict[int, Array]) -> Array:
            return np.concatenate(list(parts.values()), axis=-1)

        got = self._both_ways(lambda x: joined(self.model.posteriors(x)), self.x)
        return self._ratios(got, joined(reference.posteriors(self.circuit, self.x)), self.x)

    def expectation(self) -> Array:
        mean, variance = reference.moments(self.circuit, self.x)
        return self._ratios(self._both_ways(self.model.expectation, self.x), mean, self.x, _spread(mean, variance))

    def moments(self) -> Array:
        mean, variance = reference.moments(self.circuit, self.x)
        got, spread = self._both_ways(lambda x: np.hstack(self.model.moments(x)), self.x), _spread(mean, variance)
        return self._ratios(got, np.hstack([mean, variance]), self.x, np.hstack([spread, 4 * spread**2]))

    def predict_proba(self) -> Array:
        got = self._both_ways(lambda x: self.model.predict_proba(x, self.label), self.x)
        evidence = np.where(np.arange(self.circuit.variables) == self.label, np.nan, self.x)
        return self._ratios(got, reference.predict_proba(self.circuit, self.x, self.label), evidence)

    def flows(self) -> Array:
        evidence = self._evidence(self.x)
        usual = abs(evidence) < 1e3  # one row with a large tolerance would excuse all the others
        expected, got = reference.flows(self.circuit, self.x[usual]), self.model.flows(self.x[usual])
        allowed = self._tolerance(abs(evidence[usual]).max(initial=0)) * np.maximum(expected, 1)
        return (abs(got - expected) / allowed).max(initial=0)

    def entropy(self) -> Array:
        expected = np.float64(reference.entropy(self.circuit))
        return abs(self.model.entropy() - expected) / self._tolerance(expected)

    def _both_ways(self, query: Callable[..., Any], *inputs: Array) -> Array:
        """The results of one batch, and the same with its first rows run alone."""
        together = query(*inputs)
        alone = [query(*row) for row in zip(*(x[: self._alone] for x in inputs), strict=True)]
        return np.array([together, [*alone, *together[len(alone) :]]], float)

    def _evidence(self, x: Array) -> Floats:
        return reference.log_likelihood(self.circuit, x)

    def _logs(self, got: Array, expected: Floats) -> Array:
        errors = self._errors(got, expected, self._tolerance(expected))
        return np.where(self._is_beyond_range(expected) & (got == -np.inf).all(axis=0), 0, errors)

    def _ratios(self, got: Array, expected: Floats, given: Array, scale: Floats | float = 1.0) -> Array:
        evidence = self._evidence(given).reshape(len(given), -1).max(axis=1, keepdims=True)
        errors = self._errors(
            np.where(self._are_neighbours(got, expected), expected, got), expected, self._tolerance(evidence) * scale
        )
        return np.where(self._is_beyond_range(evidence), 0, errors)

    def _completions(self, got: Array, errors: Array) -> Array:
        """Observed values must be kept, and the modelled gaps filled, unless the evidence is impossible."""
        evidence = self._evidence(self.x)
        fillable = np.isin(np.arange(self.circuit.variables), self.circuit.scope) & (evidence > -np.inf)[:, None]
        is_right = np.where(np.isnan(self.x.astype(float)), np.isnan(got) != fillable, got == self.x).all(axis=(0, 2))
        errors = errors.reshape(-1, len(self.x)).max(axis=0)
        return np.where(self._is_beyond_range(evidence), 0, np.where(is_right, errors, np.inf))

    def _are_neighbours(self, got: Array, expected: Floats) -> Array:
        """Whether they differ only by rounding, in code that gives values in the rows' own type."""
        is_narrow = self.model.target in ("c", "hls") and self.x.dtype == np.float32
        return (abs(got - expected) <= 2.0**-21 * abs(expected)) & is_narrow

    def _is_beyond_range(self, log_probability: Floats) -> Array:
        """Possible, but too unlikely for the model's precision, which may then take it for impossible."""
        return (log_probability > -np.inf) & (log_probability < -self._largest * (1 - RELATIVE))

    @staticmethod
    def _tolerance(log_probability: Any) -> Floats:
        return ABSOLUTE + RELATIVE * abs(log_probability)

    @staticmethod
    def _errors(got: Iterable[Array], expected: Array, allowed: Array) -> Array:
        """The worst over the ways of running. A NaN where none belongs counts as an infinite error."""
        agree = (got == expected) | (np.isnan(got) & np.isnan(expected))  # type: ignore[call-overload]
        return np.where(agree, 0, abs(got - expected) / allowed).max(axis=0)


def _spread(mean: Floats, variance: Floats) -> Floats:
    """The scale of an error in a mean: an error in the flows moves it by that share of the standard deviation."""
    return np.sqrt(variance) + 1e-9 * (1 + abs(mean))
