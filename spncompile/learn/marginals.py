"""LearnSPN's leaves: the smoothed distribution of each column within a cluster of rows."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats, log, log_gamma
from spncompile.circuit import Builder
from spncompile.learn.independence import centred
from spncompile.learn.slices import Cluster
from spncompile.learn.table import BINARY, CATEGORICAL, CONTINUOUS, COUNT, LARGEST_INFERRED_COUNT, Table
from spncompile.leaves import Bernoulli, Categorical, CategoricalDictionary, Gaussian, PiecewiseLinear, Poisson

FEWEST_FOR_A_SHAPE = {"auto": 30, "parametric": math.inf, "piecewise": 1}  # rows
LEAVES = tuple(FEWEST_FOR_A_SHAPE)
PARENT_SHARE = 0.7  # of the prior. The rest is the whole table's, or rare values would fade with each level
MOST_BINS = 16
SMALLEST_SCALE = 1e-30
LABEL_SMOOTHING = 1e-3  # with more, the circuit of a rare class would vote for the common ones


class Estimate(NamedTuple):
    masses: Floats  # of the values of the columns that have finitely many
    means: Floats  # of the columns of numbers
    stdevs: Floats


class Moments(NamedTuple):
    """Of a cluster, for each column of numbers."""

    present: Array
    totals: Floats
    squares: Floats  # of the distances from the mean


class Marginals:
    """A cluster's own rows count beside `smoothing` imaginary ones, which resemble the cluster that it came from."""

    def __init__(self, table: Table, builder: Builder, smoothing: float, leaves: str) -> None:
        self._table, self._builder, self._smoothing, self._leaves = table, builder, smoothing, leaves
        types = np.array(table.types)
        self._is_binary, self._numeric = types == BINARY, np.flatnonzero(np.isin(types, (COUNT, CONTINUOUS)))
        self._numbers = table.x.take(self._numeric, 1)
        self._floors = np.array([resolution_of(column) / 2.5 for column in self._numbers.T])

        # All the values of all the finite columns are numbered in one range. Binary ones are counted as bits.
        self._sizes = np.array([0 if column.values is None else len(column.values) for column in table.columns])
        self._starts, self._owners = np.cumsum(self._sizes) - self._sizes, np.repeat(range(len(types)), self._sizes)
        self._is_label = table.label is not None and self._owners == table.label
        bits, categorical = table.x.compress(self._is_binary, 1), np.flatnonzero(types == CATEGORICAL).tolist()
        self._bits = np.hstack([bits == 0, bits == 1]).view(np.uint8)
        self._bit_levels = np.concatenate([self._starts[self._is_binary], self._starts[self._is_binary] + 1])
        self._levels = np.empty((len(table), len(categorical)), np.int32)
        for at, out in zip(categorical, self._levels.T, strict=True):
            x, values = table.x[:, at], np.asarray(table.columns[at].values)
            out[:] = np.where(x == x, self._starts[at] + values.searchsorted(x), len(self._owners))

        blank = Estimate(1 / self._sizes[self._owners], np.zeros(len(self._floors)), self._floors)
        self._overall = self._updated(blank, Cluster(np.arange(len(table))), 1.0)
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
            estimate = self._updated(Estimate(masses, *estimate[1:]), cluster, self._smoothing)
            self._estimates[cluster] = estimate
        return estimate

    def _updated(self, prior: Estimate, cluster: Cluster, weight: float) -> Estimate:
        rows, weights = cluster.rows, np.where(self._is_label, LABEL_SMOOTHING, weight)
        counts = np.bincount(self._levels.take(rows, 0).ravel(), minlength=len(self._owners) + 1)[:-1]
        counts[self._bit_levels] = self._bits.take(rows, 0).sum(axis=0, dtype=np.min_scalar_type(len(rows)))
        masses = (counts + weights * prior.masses) / (np.bincount(self._owners, counts)[self._owners] + weights)
        if not len(self._numeric):
            return Estimate(masses, *prior[1:])
        present, totals, squares = self._moments(cluster)
        means = np.where(present > 0, totals / np.maximum(present, 1), prior.means)
        freedom = np.maximum(present - 1, 0)
        variances = squares / np.maximum(freedom, 1) * (1 + 1 / np.maximum(present, 1))
        # Averaged as logarithms, so that a far cluster or an outlier in the parent does not swamp this one.
        own, share = np.maximum(np.sqrt(variances), self._floors), freedom / (freedom + min(weight, 2))
        return Estimate(masses, means, own**share * prior.stdevs ** (1 - share))

    def _moments(self, cluster: Cluster) -> Moments:
        if Moments not in cluster.findings:
            x = self._numbers.take(cluster.rows, 0)
            cluster.findings[Moments] = Moments((x == x).sum(axis=0), np.nansum(x, 0), (centred(x) ** 2).sum(axis=0))
        return cluster.findings[Moments]

    def _node(self, cluster: Cluster, at: int, estimate: Estimate) -> int:
        column, add = self._table.columns[at], self._builder.leaf
        if column.values is not None:
            masses = estimate.masses[self._starts[at] :][: self._sizes[at]].tolist()
            if np.array_equal(column.values, range(len(masses))):
                return add(Categorical, [at], masses)
            return add(CategoricalDictionary, [at], [*column.values.tolist(), *masses])
        position, moments = int(self._numeric.searchsorted(at)), self._moments(cluster)
        rows, mean, stdev = int(moments.present[position]), estimate.means[position], estimate.stdevs[position]
        overall_mean, overall_stdev = self._overall.means[position], self._overall.stdevs[position]
        if column.type == COUNT:
            rate = mean + (min(overall_mean, mean + 1) + 0.1 - mean) / (rows + 1)
            plain, tail = Shape(Poisson, [rate]), Shape(Poisson, [overall_mean + overall_stdev])
        else:
            normal = -moments.squares[position] / (2 * stdev**2) - rows * math.log(stdev * math.sqrt(2 * math.pi))
            plain, tail = Shape(Gaussian, [mean, stdev], normal), Shape(Gaussian, [overall_mean, 1.5 * overall_stdev])
        if rows >= FEWEST_FOR_A_SHAPE[self._leaves] and at not in cluster.findings:
            x = np.sort(self._numbers[cluster.rows, position])[:rows]
            is_count, resolution = column.type == COUNT, 2.5 * float(self._floors[position])
            cluster.findings[at] = _frequencies(x, rate) if is_count else _polygon(x, resolution)
        shape: Shape | None = cluster.findings.get(at)
        if shape is None or (self._leaves == "auto" and shape.merit <= plain.merit):
            return add(plain.family, [at], plain.parameters)
        if at not in self._tails:  # a shape has bounded support, so all of a column's share one leaf that has not
            self._tails[at] = add(tail.family, [at], tail.parameters)
        beyond = 2 / (rows + 4)
        return self._builder.sum([add(shape.family, [at], shape.parameters), self._tails[at]], [1 - beyond, beyond])


class Shape(NamedTuple):
    family: type[Poisson | Gaussian | Categorical | PiecewiseLinear]
    parameters: list[float]
    merit: float = 0  # its log-likelihood, less the price of its parameters. That of counts is over the Poisson's


def _merit(gain: float, parameters: int, rows: int) -> float:
    """By the Bayesian information criterion."""
    return gain - parameters * math.log(rows) / 2


def _polygon(x: Floats, resolution: float) -> Shape:
    """Through the middles of a histogram's bins, none of which is finer than the data. `x` is ascending."""
    low, high = float(x[0]) - resolution / 2, float(x[-1]) + resolution / 2
    width = min((high - low) / (math.log2(len(x)) + 1), 2 * _midspread(x) / len(x) ** (1 / 3) or math.inf)
    bins = max(math.ceil(min((high - low) / width, MOST_BINS, (high - low) // resolution)), 1)
    width = (high - low) / bins
    knots = [low - width / 4, *(low + width * (at + 0.5) for at in range(bins)), high + width / 4]
    counts = np.bincount(np.minimum((x - low) / width, bins - 1).astype(np.intp), minlength=bins).tolist()
    area = width * (len(x) - (counts[0] + counts[-1]) / 8)
    heights = [0, *(count / area for count in counts), 0]
    return Shape(
        PiecewiseLinear, [*knots, *heights, 0, 0], _merit(log(np.interp(x, knots, heights)).sum(), bins, len(x))
    )


def _frequencies(x: Floats, rate: float) -> Shape | None:
    """A table of counts. Where they are spread thinly, each lends to its neighbours by a triangular kernel."""
    if x[-1] > LARGEST_INFERRED_COUNT:
        return None
    counts, reach = np.bincount(x.astype(np.intp)), int(_midspread(x) / len(x) ** 0.2)
    masses = np.convolve(counts, np.bartlett(2 * reach + 3)[1:-1])[reach:]
    masses += masses.sum() / len(masses) / len(x)
    masses /= masses.sum()
    values = np.arange(len(counts))
    gain = counts @ (log(masses[values]) - (values * np.log(rate) - rate - log_gamma(values + 1)))
    return Shape(Categorical, masses.tolist(), _merit(gain, int(np.count_nonzero(counts)) // (reach + 1), len(x)))


def _midspread(ascending: Floats) -> float:
    return float(ascending[3 * len(ascending) // 4] - ascending[len(ascending) // 4])


def resolution_of(x: Floats) -> float:
    """The usual gap between a column's values. No density is sharper, so none is infinite where values repeat."""
    values = np.unique(x[x == x])
    size = abs(values).max(initial=0)
    gap = np.median(np.diff(values)) if len(values) > 1 else max(size, 1) / 100
    return max(gap, abs(np.median(values)) * 1e-12 if len(values) else 0, SMALLEST_SCALE)
