"""LearnSPN's two ways to divide a table: its columns into independent groups, and its rows into clusters."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from spncompile.arrays import Array, group_by
from spncompile.learn import independence
from spncompile.learn.table import Table

MOST_TESTED = {"g": (1 << 20, 1 << 26), "poisson": (10_000, 1 << 20), "rdc": (5_000, 1 << 20)}  # rows, and cells
MOST_LEVELS = 16  # for tests and clusters, rarer categories are one
QUANTILES = 0.25, 0.5, 0.75  # the G-test's bins for numbers
POWER_STEPS, MOST_LLOYD_STEPS = 3, 20


@dataclass(frozen=True, eq=False)
class Cluster:
    rows: Array
    parent: Cluster | None = None
    findings: dict[Any, Any] = field(default_factory=dict)  # about its rows, which serve circuits of all settings


class Divider:
    """Its answers depend on the slice alone, so a tree is the same in whatever order it is grown."""

    def __init__(self, table: Table, test: str, threshold: float, seed: int) -> None:
        self._table, self._test, self._threshold, self._seed = table, test, threshold, seed
        self._x, self._sizes = _coded(table, bins_numbers=False)
        self._tested = _coded(table, True) if test == "g" and not self._sizes.all() else (self._x, self._sizes)
        self._start = np.random.default_rng(seed).standard_normal(MOST_LEVELS * len(self._sizes), np.float32)

    def root(self) -> Slice:
        """With a label, the first clusters are the classes."""
        table = self._table
        everything = Slice(self, Cluster(np.arange(len(table))), np.arange(len(table.columns)))
        if table.label is not None and len(table.columns) > 1:
            classes = group_by(np.nan_to_num(table.x[:, table.label], nan=np.inf))
            everything.division = everything.columns[:0], [everything.parts(list(classes), everything.columns)]
        return everything

    def groups(self, rows: Array, columns: Array) -> list[Array]:
        """The sets of several columns that are connected by dependence."""
        x, sizes = self._tested
        most_rows, most_cells = MOST_TESTED[self._test]
        x = x.take(rows[: min(most_rows, most_cells // len(columns))], 0).take(columns, 1)
        varies = np.fmin.reduce(x) < np.fmax.reduce(x)
        if len(columns := columns[varies]) < 2:
            return []
        x = x.compress(varies, 1)
        if self._test == "g":
            dependent = independence.g_test(x, sizes[columns], self._threshold)
        elif self._test == "poisson":
            dependent = independence.instability_test(x, self._threshold)
        else:
            dependent = independence.rdc(x, sizes[columns], self._seed, self._threshold) >= self._threshold
        return [columns[members] for members in components(dependent)]

    def halves(self, rows: Array, columns: Array) -> list[Array]:
        """Two clusters of rows, or none."""
        x, sizes = self._x.take(rows, 0).take(columns, 1), self._sizes[columns]
        points = independence.centred(x)
        if (sizes != 2).any():
            # A number weighs as much as a fair coin. A category has a coordinate per value.
            spread = np.maximum(2 * points.std(axis=0), 1e-30)
            indicators = independence.one_hot(x[:, sizes > 2], sizes[sizes > 2])
            indicators[np.repeat(np.isnan(x[:, sizes > 2]), sizes[sizes > 2], axis=1)] = np.nan
            parts = points[:, sizes == 2], (points / spread)[:, sizes == 0], independence.centred(indicators) * 0.5**0.5
            points = np.hstack(parts, dtype=np.float32)
        side = _two_means(points, self._start[: points.shape[1]].astype(points.dtype))
        return [] if side is None else [rows[side], rows[~side]]


@dataclass(eq=False)
class Slice:
    """Divided when that is first asked for, so that trees of several depths share their work."""

    divider: Divider
    cluster: Cluster
    columns: Array

    @cached_property
    def division(self) -> tuple[Array, list[list[Slice]]]:
        """A product: of leaves for these columns, and of a mixture over each of these lists."""
        rows, mixtures, is_alone = self.cluster.rows, [], np.ones(len(self.columns), bool)
        for group in self.divider.groups(rows, self.columns):
            if halves := self.divider.halves(rows, group):
                mixtures.append(self.parts(halves, group))
                is_alone[self.columns.searchsorted(group)] = False
        return self.columns[is_alone], mixtures

    def parts(self, clusters: list[Array], columns: Array) -> list[Slice]:
        return [Slice(self.divider, Cluster(rows, self.cluster), columns) for rows in clusters]


def _coded(table: Table, bins_numbers: bool) -> tuple[Array, Array]:
    """The table with codes from 0 for categories, and how many codes each column has: 0 if it holds numbers."""
    x, sizes = table.x.copy(), np.zeros(len(table.columns), np.intp)
    for at, column in enumerate(table.columns):
        if column.type == "binary":
            sizes[at] = 2
            continue
        is_present = ~np.isnan(x[:, at])
        present = x[is_present, at]
        if column.values is not None:
            codes = np.searchsorted(column.values, present)
            ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
            x[is_present, at] = np.minimum(ranks, MOST_LEVELS - 1)[codes]
            sizes[at] = np.clip(len(column.values), 2, MOST_LEVELS)
        elif bins_numbers:
            x[is_present, at] = np.searchsorted(np.quantile(present, QUANTILES), present) if len(present) else 0
            sizes[at] = len(QUANTILES) + 1
    return x.astype(np.float32) if sizes.all() else x, sizes


# Most slices are so small that a library's routine would spend its time on checking them: hence these two.


def components(adjacent: Array) -> list[Array]:
    """Those of more than one vertex."""
    np.fill_diagonal(adjacent, False)
    found, unvisited = [], np.asarray(adjacent.any(axis=0))
    while unvisited.any():
        before, frontier = unvisited.copy(), unvisited.argmax(0, keepdims=True)
        while len(frontier):
            unvisited[frontier] = False
            (frontier,) = (adjacent[frontier].any(axis=0) & unvisited).nonzero()
        found.append((before ^ unvisited).nonzero()[0])
    return found


def _two_means(points: Array, direction: Array) -> Array | None:
    """Lloyd's algorithm on centred points, from a cut across their principal axis. The two means are then in line."""
    for _ in range(POWER_STEPS):
        direction = (points @ direction) @ points
        direction /= abs(direction).max() or 1
    side = points @ direction > 0
    for _ in range(MOST_LLOYD_STEPS):
        if not 0 < (count := int(np.count_nonzero(side))) < len(side):
            return None
        total = side.astype(points.dtype) @ points
        before, side = side, points @ total > float(total @ total) * (1 / count - 1 / (len(side) - count)) / 2
        if side.tobytes() == before.tobytes():
            break
    return before
