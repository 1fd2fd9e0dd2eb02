"""LearnSPN's leaves: the smoothed distribution of each column within a cluster of rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats, log, log_gamma
from spncompile.circuit import Builder
from spncompile.learn.independence import centred
from spncompile.learn.slices import Cluster
from spncompile.learn.table import BINARY, CATEGORICAL, CONTINUOUS, COUNT, LARGEST_INFERRED_COUNT, Table
from spncompile.leaves import Bernoulli, Categorical, CategoricalDictionary, Gaussian, PiecewiseLinear, Poisson

LEAVES = "auto", "parametric", "piecewise"
PARENT_SHARE = 0.7  # of the prior. The rest is the whole table's, or rare values would fade with each level
FEWEST_FOR_A_SHAPE = 30
MOST_BINS = 16
SMALLEST_SCALE = 1e-30


class Estimate(NamedTuple):
    masses: Floats  # of the values of the columns that have finitely many
    means: Floats  # of the columns of numbers
    stdevs: Floats


class Marginals:
    """A cluster's own rows count beside `smoothing` imaginary ones, which resemble the cluster that it came from."""

    def __init__(self, table: Table, builder: Builder, smoothing: float, leaves: str) -> None:
        self._table, self._builder, self._smoothing, self._leaves = table, builder, smoothing, leaves
        types = np.array(table.types)
        self._is_binary, self._numeric = types == BINARY, np.flatnonzero(np.isin(types, (COUNT, CONTINUOUS)))
        self._numbers = table.x[:, self._numeric]
        self._floors = np.array([_resolution(column) / 2.5 for column in self._numbers.T])

        # All the values of all the finite columns are numbered in one range. Binary ones are counted as bits.
        self._sizes = np.array([0 if column.values is None else len(column.values) for column in table.columns])
        self._starts, self._owners = np.cumsum(self._sizes) - self._sizes, np.repeat(range(len(types)), self._sizes)
        bits, categorical = table.x.compress(self._is_binary, 1), np.flatnonzero(types == CATEGORICAL).tolist()
        self._bits = np.hstack([bits == 0, bits == 1]).view(np.uint8)
        self._bit_levels = np.concatenate([self._starts[self._is_binary], self._starts[self._is_binary] + 1])
        self._levels = np.empty((len(table), len(categorical)), np.int32)
        for at, out in zip(categorical, self._levels.T, strict=True):
            x, values = table.x[:, at], np.asarray(table.columns[at].values)
            out[:] = np.where(x == x, self._starts[at] + values.searchsorted(x), len(self._owners))

        blank = Estimate(1 / self._sizes[self._owners], np.zeros(len(self._floors)), self._floors)
        self._overall = self._updated(blank, np.arange(len(table)), 1.0)
        self._estimates: dict[Cluster | None, Estimate] = {None: self._overall}
        self._tails: dict[int, int] = {}

    def nodes(self, cluster: Cluster, columns: Array) -> list[int]:
        """Adds a node for each column."""
        estimate, binary = self._estimate(cluster), columns[self._is_binary[columns]]
        ones = estimate.masses[self._starts[binary] + 1, None]
        nodes = self._builder.leaves(Bernoulli, binary, ones).tolist() if len(binary) else []
        return nodes + [self._node(cluster, at, estimate) for at in columns[~self._is_binary[columns]].tolist()]

    def _estimate(self, cluster: Cluster | None) -> Estimate:
        unknown = []
        while cluster is not None and cluster not in self._estimates:
            unknown.append(cluster)
            cluster = cluster.parent
        estimate = self._estimates[cluster]
        for cluster in reversed(unknown):
            masses = PARENT_SHARE * estimate.masses + (1 - PARENT_SHARE) * self._overall.masses
            estimate = self._updated(Estimate(masses, *estimate[1:]), cluster.rows, self._smoothing)
            self._estimates[cluster] = estimate
        return estimate

    def _updated(self, prior: Estimate, rows: Array, weight: float) -> Estimate:
        counts = np.bincount(self._levels.take(rows, 0).ravel(), minlength=len(self._owners) + 1)[:-1]
        counts[self._bit_levels] = self._bits.take(rows, 0).sum(axis=0, dtype=np.min_scalar_type(len(rows)))
        masses = (counts + weight * prior.masses) / (np.bincount(self._owners, counts)[self._owners] + weight)
        if not len(self._numeric):
            return Estimate(masses, *prior[1:])
        x = self._numbers[rows]
        present = np.count_nonzero(x == x, axis=0)
        means = np.where(present > 0, np.nansum(x, axis=0) / np.maximum(present, 1), prior.means)
        freedom = np.maximum(present - 1, 0)
        variances = (centred(x) ** 2).sum(axis=0) / np.maximum(freedom, 1) * (1 + 1 / np.maximum(present, 1))
        # Averaged as logarithms, so that a far cluster or an outlier in the parent does not swamp this one.
        own, share = np.maximum(np.sqrt(variances), self._floors), freedom / (freedom + min(weight, 2))
        return Estimate(masses, means, own**share * prior.stdevs ** (1 - share))

    def _node(self, cluster: Cluster, at: int, estimate: Estimate) -> int:
        column, add = self._table.columns[at], self._builder.leaf
        if column.values is not None:
            masses = estimate.masses[self._starts[at] :][: self._sizes[at]].tolist()
            if np.array_equal(column.values, range(len(masses))):
                return add(Categorical, [at], masses)
            return add(CategoricalDictionary, [at], [*column.values.tolist(), *masses])
        position = int(self._numeric.searchsorted(at))
        x = self._numbers[cluster.rows, position]
        x, mean, stdev = x[x == x], estimate.means[position], estimate.stdevs[position]
        overall_mean, overall_stdev = self._overall.means[position], self._overall.stdevs[position]
        tries_shape = len(x) >= {"auto": FEWEST_FOR_A_SHAPE, "piecewise": 1, "parametric": np.inf}[self._leaves]
        shape: Shape | None
        if column.type == COUNT:
            rate = mean + (min(overall_mean, mean + 1) + 0.1 - mean) / (len(x) + 1)
            plain, tail = Shape(Poisson, [rate]), Shape(Poisson, [overall_mean + overall_stdev])
            shape = _frequencies(x, rate) if tries_shape else None
        else:
            plain, tail = Shape(Gaussian, [mean, stdev]), Shape(Gaussian, [overall_mean, 1.5 * overall_stdev])
            shape = _polygon(x, 2.5 * self._floors[position], mean, stdev) if tries_shape else None
        if shape is None or (self._leaves == "auto" and shape.merit <= 0):
            return add(plain.family, [at], plain.parameters)
        if at not in self._tails:  # a shape has bounded support, so all of a column's share one leaf that has not
            self._tails[at] = add(tail.family, [at], tail.parameters)
        beyond = 2 / (len(x) + 4)
        return self._builder.sum([add(shape.family, [at], shape.parameters), self._tails[at]], [1 - beyond, beyond])


class Shape(NamedTuple):
    family: type[Poisson | Gaussian | Categorical | PiecewiseLinear]
    parameters: list[float]
    merit: float = 0  # its log-likelihood over the plain family's, less the price of its parameters


def _merit(gain: float, parameters: int, rows: int) -> float:
    """By the Bayesian information criterion."""
    return gain - parameters * np.log(rows) / 2


def _polygon(x: Floats, resolution: float, mean: float, stdev: float) -> Shape:
    """Through the middles of a histogram's bins, none of which is finer than the data."""
    low, high = x.min() - resolution / 2, x.max() + resolution / 2
    width = min((high - low) / (np.log2(len(x)) + 1), 2 * _midspread(x) / len(x) ** (1 / 3) or np.inf)
    bins = int(np.clip(np.ceil((high - low) / width), 1, max(min(MOST_BINS, (high - low) // resolution), 1)))
    width = (high - low) / bins
    knots = np.concatenate([[low - width / 4], low + width * (np.arange(bins) + 0.5), [high + width / 4]])
    heights = np.zeros(bins + 2)
    heights[1:-1] = np.bincount(np.minimum((x - low) / width, bins - 1).astype(np.intp), minlength=bins)
    heights /= np.trapezoid(heights, knots)
    normal = -((x - mean) ** 2).sum() / (2 * stdev**2) - len(x) * np.log(stdev * np.sqrt(2 * np.pi))
    gain = log(np.interp(x, knots, heights)).sum() - normal
    return Shape(PiecewiseLinear, [*knots.tolist(), *heights.tolist(), 0, 0], _merit(gain, bins, len(x)))


def _frequencies(x: Floats, rate: float) -> Shape | None:
    """A table of counts. Where they are spread thinly, each lends to its neighbours by a triangular kernel."""
    if x.max() > LARGEST_INFERRED_COUNT:
        return None
    counts, reach = np.bincount(x.astype(np.intp)), int(_midspread(x) / len(x) ** 0.2)
    masses = np.convolve(counts, np.bartlett(2 * reach + 3)[1:-1])[reach:]
    masses += masses.sum() / len(masses) / len(x)
    masses /= masses.sum()
    values = np.arange(len(counts))
    gain = counts @ (log(masses[values]) - (values * np.log(rate) - rate - log_gamma(values + 1)))
    return Shape(Categorical, masses.tolist(), _merit(gain, int(np.count_nonzero(counts)) // (reach + 1), len(x)))


def _midspread(x: Floats) -> float:
    ascending = np.sort(x)
    return ascending[3 * len(x) // 4] - ascending[len(x) // 4]


def _resolution(x: Floats) -> float:
    """The usual gap between a column's values. No density is sharper, so none is infinite where values repeat."""
    values = np.unique(x[x == x])
    size = abs(values).max(initial=0)
    gap = np.median(np.diff(values)) if len(values) > 1 else max(size, 1) / 100
    return max(gap, abs(np.median(values)) * 1e-12 if len(values) else 0, SMALLEST_SCALE)
