"""Holds a floating-point model to the accuracy rule, against the reference evaluator."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from spncompile import reference
from spncompile.arrays import Array, Floats
from spncompile.compiled.model import Model
from spncompile.lowering.scalar import ScalarMachine
from spncompile.reference.trials import ABSOLUTE, RELATIVE
from spncompile.rows import as_mask

ROWS_RUN_ALONE = 32  # a single row takes another path than a batch; in C, the one that firmware uses
STANDARD_ERRORS = 5.5


class FloatComparison:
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
