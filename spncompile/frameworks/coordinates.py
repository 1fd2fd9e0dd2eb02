"""Coordinates in which any real numbers are valid parameters, and the log-likelihood's gradient in them.

Each gradient follows from the sufficient statistics that EM uses, so no density is written again here. Every array
has one sum or leaf per row. A probability of zero stays zero, whatever its coordinate says.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import digamma, expit, logit

from spncompile import leaves
from spncompile.arrays import Floats
from spncompile.leaves.base import shares

WIDEST_LOGIT = 30  # of a chance, so that it does not round to one
WIDEST_LOG = 200  # so that no rate or deviation overflows


class Coordinates:
    """Of a family without sufficient statistics: it has none, and its leaves stay as they are."""

    def of(self, p: Floats) -> Floats:
        return p[:, :0]

    def parameters(self, free: Floats, first: Floats) -> Floats:
        """`first` gives whatever is not learnt."""
        return first

    def gradient(self, p: Floats, totals: Floats, anchor: Floats) -> Floats:
        """`totals` and `anchor` are as in `Univariate.refit`."""
        return p[:, :0]


class Logits(Coordinates):
    """Of weights, or of the masses of categories."""

    def of(self, p: Floats) -> Floats:
        return _log_or_zero(p)

    def parameters(self, free: Floats, first: Floats) -> Floats:
        logits = np.ascontiguousarray((free if first.all() else np.where(first > 0, free, -np.inf)).T)
        logits = np.exp(logits - logits.max(axis=0))  # NumPy reduces short rows slowly, and long columns fast
        return (logits / logits.sum(axis=0)).T

    def gradient(self, p: Floats, totals: Floats, anchor: Floats) -> Floats:
        return totals - p * np.einsum("ij->i", totals)[:, None]


class ListedLogits(Logits):
    def of(self, p: Floats) -> Floats:
        return super().of(np.hsplit(p, 2)[1])

    def parameters(self, free: Floats, first: Floats) -> Floats:
        values, masses = np.hsplit(first, 2)
        return np.hstack([values, super().parameters(free, masses)])

    def gradient(self, p: Floats, totals: Floats, anchor: Floats) -> Floats:
        return super().gradient(np.hsplit(p, 2)[1], totals, anchor)


class BinLogits(Logits):
    """Of the bins' masses, whose total stays what it was."""

    def of(self, p: Floats) -> Floats:
        return super().of(leaves.Histogram.bins(p)[2])

    def parameters(self, free: Floats, first: Floats) -> Floats:
        floor, breaks, densities, points = leaves.Histogram.parts(first)
        masses = densities * (widths := np.diff(breaks))
        masses = super().parameters(free, masses) * masses.sum(axis=1, keepdims=True)
        return np.hstack([floor, breaks, np.divide(masses, widths, out=densities.copy(), where=widths > 0), points])

    def gradient(self, p: Floats, totals: Floats, anchor: Floats) -> Floats:
        floor, _, densities, _ = leaves.Histogram.parts(p)
        return super().gradient(leaves.Histogram.bins(p)[2], totals[:, 1:-1] * (densities > floor), anchor)


class KnotLogits(Logits):
    """Of the masses of the triangles that peak at the knots, whose total stays what it was."""

    def of(self, p: Floats) -> Floats:
        return super().of(self._masses(p))

    def parameters(self, free: Floats, first: Floats) -> Floats:
        (x, y), masses = leaves.PiecewiseLinear.knots(first), self._masses(first)
        moved = super().parameters(free, masses) * masses.sum(axis=1, keepdims=True)
        return np.hstack([x, y * np.divide(moved, masses, out=np.ones_like(y), where=masses > 0), first[:, -2:]])

    def gradient(self, p: Floats, totals: Floats, anchor: Floats) -> Floats:
        masses = self._masses(p)
        return super().gradient(shares(masses, 0), totals[:, 1:] * (masses > 0), anchor)

    def _masses(self, p: Floats) -> Floats:
        x, y = leaves.PiecewiseLinear.knots(p)
        return y * (np.diff(x, prepend=x[:, :1]) + np.diff(x, append=x[:, -1:])) / 2


class Chance(Coordinates):
    """The logit of the last parameter, which is the chance of a success."""

    def of(self, p: Floats) -> Floats:
        return np.nan_to_num(logit(p[:, -1:]), posinf=0, neginf=0)

    def parameters(self, free: Floats, first: Floats) -> Floats:
        chance, is_certain = expit(free.clip(-WIDEST_LOGIT, WIDEST_LOGIT)), np.isin(first[:, -1:], (0, 1))
        return np.hstack([first[:, :-1], np.where(is_certain, first[:, -1:], chance)])

    def gradient(self, p: Floats, totals: Floats, anchor: Floats) -> Floats:
        successes, trials = self._counts(p, totals, anchor)
        return (successes - trials * p[:, -1])[:, None]

    def _counts(self, p: Floats, totals: Floats, anchor: Floats) -> tuple[Floats, Floats]:
        return totals[:, 1], totals[:, 0] + totals[:, 1]


class BinomialChance(Chance):
    def _counts(self, p: Floats, totals: Floats, anchor: Floats) -> tuple[Floats, Floats]:
        return totals @ np.arange(totals.shape[1]), totals.sum(axis=1) * p[:, 0]


class GeometricChance(Chance):
    def _counts(self, p: Floats, totals: Floats, anchor: Floats) -> tuple[Floats, Floats]:
        return totals[:, 0], totals[:, 0] + totals[:, 1] / anchor


class Logs(Coordinates):
    def of(self, p: Floats) -> Floats:
        return _log_or_zero(p)

    def parameters(self, free: Floats, first: Floats) -> Floats:
        return _positive(free) * (first > 0)


class PoissonLogs(Logs):
    def gradient(self, p: Floats, totals: Floats, anchor: Floats) -> Floats:
        return totals[:, 1:] - totals[:, :1] * p


class ExponentialLogs(Logs):
    def gradient(self, p: Floats, totals: Floats, anchor: Floats) -> Floats:
        return totals[:, :1] - totals[:, 1:] / anchor[:, None] * p


class GammaLogs(Logs):
    def gradient(self, p: Floats, totals: Floats, anchor: Floats) -> Floats:
        (alpha, beta), (flow, scaled, logs) = p.T, totals.T
        by_shape = alpha * (logs - flow * (digamma(alpha) - np.log(beta)))
        return np.column_stack([by_shape, flow * alpha - scaled / anchor * beta])


class MeanAndLogStdev(Coordinates):
    def of(self, p: Floats) -> Floats:
        return np.column_stack([p[:, 0], np.log(p[:, 1])])

    def parameters(self, free: Floats, first: Floats) -> Floats:
        return np.column_stack([free[:, 0], _positive(free[:, 1])])

    def gradient(self, p: Floats, totals: Floats, anchor: Floats) -> Floats:
        (flow, offsets, squares), shift, variance = totals.T, p[:, 0] - anchor, p[:, 1] ** 2
        residuals = offsets - flow * shift
        return np.column_stack([residuals / variance, (squares - shift * (offsets + residuals)) / variance - flow])


class MeanAndFactor(Coordinates):
    """The mean, then the lower triangle of the covariance's Cholesky factor, with the logarithm of its diagonal."""

    def of(self, p: Floats) -> Floats:
        mean, covariance = leaves.MultivariateGaussian.parts(p)
        i, j = np.tril_indices(mean.shape[1])
        factor = np.linalg.cholesky(covariance)[:, i, j]
        factor[:, i == j] = np.log(factor[:, i == j])
        return np.hstack([mean, factor])

    def parameters(self, free: Floats, first: Floats) -> Floats:
        factor = np.zeros_like(leaves.MultivariateGaussian.parts(first)[1])
        (i, j), (mean, triangle) = np.tril_indices(factor.shape[1]), np.hsplit(free, [factor.shape[1]])
        factor[:, i, j] = np.where(i == j, _positive(triangle), triangle)
        return np.hstack([mean, (factor @ factor.mT).reshape(len(free), -1)])

    def gradient(self, p: Floats, totals: Floats, anchor: Floats) -> Floats:
        mean, covariance = leaves.MultivariateGaussian.parts(p)
        (i, j), scatter = np.tril_indices(mean.shape[1]), np.empty_like(covariance)
        flow, offsets, products = np.hsplit(totals, [1, 1 + mean.shape[1]])
        shift, factor = mean - anchor, np.linalg.cholesky(covariance)
        residuals = (offsets - flow * shift)[:, :, None]
        scatter[:, i, j] = scatter[:, j, i] = products
        scatter -= residuals * shift[:, None] + shift[:, :, None] * offsets[:, None]
        precision = np.linalg.inv(covariance)
        by_factor = (precision @ (scatter - flow[:, None] * covariance) @ precision @ factor)[:, i, j]
        return np.hstack([(precision @ residuals)[:, :, 0], by_factor * np.where(i == j, factor[:, i, j], 1)])


_COORDINATES: dict[Any, Coordinates] = {
    None: Logits(),
    leaves.Categorical: Logits(),
    leaves.CategoricalDictionary: ListedLogits(),
    leaves.Histogram: BinLogits(),
    leaves.PiecewiseLinear: KnotLogits(),
    leaves.Bernoulli: Chance(),
    leaves.Binomial: BinomialChance(),
    leaves.Geometric: GeometricChance(),
    leaves.Poisson: PoissonLogs(),
    leaves.Exponential: ExponentialLogs(),
    leaves.Gamma: GammaLogs(),
    leaves.Gaussian: MeanAndLogStdev(),
    leaves.LogNormal: MeanAndLogStdev(),
    leaves.MultivariateGaussian: MeanAndFactor(),
}


def coordinates_of(family: Any) -> Coordinates:
    """The family of sums is None."""
    return _COORDINATES.get(family, Coordinates())


def _log_or_zero(p: Floats) -> Floats:
    return np.log(np.where(p > 0, p, 1))


def _positive(logs: Floats) -> Floats:
    return np.exp(logs.clip(-WIDEST_LOG, WIDEST_LOG))
