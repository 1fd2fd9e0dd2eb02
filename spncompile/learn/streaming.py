"""Learns a Gaussian circuit in one pass over a table, by Bayesian moment matching."""

from __future__ import annotations

import math
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Builder, Circuit
from spncompile.errors import InputError
from spncompile.learn.moment_matching import Online
from spncompile.learn.table import Table, Types, as_table
from spncompile.leaves import Gaussian, MultivariateGaussian
from spncompile.progress import progress
from spncompile.rows import whole_number

STRUCTURES = "gmm", "random"
COMPONENTS = {"gmm": (1, 2, 4, 8, 16, 32, 64), "random": (2, 4, 8, 16)}
WIDTH, OTHER_WIDTHS = 0.5, (1.0, 0.25)  # of a leaf at the start, in standard deviations of its columns
DEEPEST_TRIED = 2  # halvings of the scope, unless the leaves would then be wider than this:
WIDEST_TRIED = 64
LEAF_COST = 100  # a row's time at a leaf, besides one for each of its parameters
DEAREST_TRIED, DEAREST = 30_000, 10_000_000
TRIAL_ROWS = 10_000  # the candidates are compared after so many
JUDGING_ROWS = 5_000


class Shape(NamedTuple):
    components: int
    depth: int  # how often the scope is halved; zero for a GMM
    width: float = WIDTH

    def cost(self, variables: int) -> float:
        scope = math.ceil(variables / 2**self.depth)
        leaves = max((2 * self.components) ** self.depth, self.components)
        return leaves * (LEAF_COST + (scope + 1) * (scope + 4) / 2)


class Trial(NamedTuple):
    merit: float
    shape: Shape
    learner: Online


def online(
    data: Any,
    *,
    structure: str | None = None,
    components: int | None = None,
    types: Types = None,
    held_out: float = 0.1,
    seed: int = 0,
) -> Circuit:
    """Settings that are not given are chosen on held-out rows, from which the best candidate then learns too.

    A "gmm" is one sum over `components` full-covariance leaves. In a "random" circuit each sum has that many products,
    which halve its variables at random.
    """
    table = _numeric(as_table(data, types))
    shapes = _shapes(len(table.columns), structure, components)
    training, judging = (part.x for part in table.split(held_out, seed))
    centre, spread = np.nanmean(table.x, axis=0), np.nanstd(table.x, axis=0)
    spread = np.where(spread > 1e-14 * abs(centre) + 1e-100, spread, np.maximum(abs(centre), 1))  # constant columns

    def tried(shape: Shape) -> Trial:
        learner = Online(_start(shape, training, centre, spread, np.random.default_rng(seed)), prior_rows=0)
        learner.update(training[:TRIAL_ROWS])
        delivered = Online(learner.circuit(), prior_rows=1e12)  # a belief this strong is its Gaussians
        return Trial(float(delivered.log_likelihood(judging[:JUDGING_ROWS]).sum()), shape, learner)

    def best_of(shapes: list[Shape], *earlier: Trial) -> Trial:
        trials = map(tried, progress(shapes, "choosing settings", unit="candidate"))
        return max(chain(earlier, trials), key=lambda trial: trial.merit)

    winner = best_of(shapes if len(judging) else shapes[:1])
    best = best_of([winner.shape._replace(width=width) for width in OTHER_WIDTHS], winner).learner
    best.update(training[TRIAL_ROWS:])
    best.update(judging)
    return table.named(best.circuit())


def _numeric(table: Table) -> Table:
    if table.label is not None:
        raise InputError("online learning has no label")
    for column in table.columns:
        if column.category_names:
            title = column.position if column.name is None else repr(column.name)
            raise InputError(f"online learning needs numbers, but column {title} has categories: ignore that column")
    return table


def _shapes(variables: int, structure: str | None, components: int | None) -> list[Shape]:
    """The candidates, cheapest first."""
    if structure not in (None, *STRUCTURES):
        raise InputError(f"there is no structure {structure!r}; choose from {', '.join(STRUCTURES)}")
    least = max(1, math.ceil(math.log2(variables / WIDEST_TRIED)))
    depths = {"gmm": [0], "random": [*range(least, max(least, DEEPEST_TRIED) + 1)]}
    shapes = {
        Shape(count, min(depth, int(math.log2(variables))))
        for kind in ([structure] if structure else STRUCTURES)
        for count in (COMPONENTS[kind] if components is None else [whole_number("components", components, 1)])
        for depth in depths[kind]
    }
    ordered = sorted(shapes, key=lambda shape: (shape.cost(variables), shape))
    if (cheapest := ordered[0].cost(variables)) > DEAREST:
        raise InputError(f"the circuit would be too large: use fewer than {ordered[0].components:,} components")
    return [shape for shape in ordered if shape.cost(variables) <= max(DEAREST_TRIED, cheapest)]


def _start(shape: Shape, x: Floats, centre: Floats, spread: Floats, random: np.random.Generator) -> Circuit:
    """Equal weights, and round leaves that sit on rows of the table."""
    builder = Builder()

    def leaf(scope: Array, row: Floats) -> int:
        mean, stdev = np.where(np.isnan(row), centre, row)[scope], shape.width * spread[scope]
        if len(scope) == 1:
            return builder.leaf(Gaussian, scope.tolist(), [*mean, *stdev])
        return builder.leaf(MultivariateGaussian, scope.tolist(), [*mean, *np.diag(stdev**2).ravel()])

    def product(scope: Array, depth: int, row: Floats) -> int:
        halves = map(np.sort, np.array_split(random.permutation(scope), 2))
        return builder.product([mixture(half, depth - 1) if depth > 1 else leaf(half, row) for half in halves])

    def mixture(scope: Array, depth: int) -> int:
        rows = x[random.choice(len(x), shape.components, replace=len(x) < shape.components)]
        children = [product(scope, depth, row) if depth else leaf(scope, row) for row in rows]
        return builder.sum(children, [1 / len(children)] * len(children))

    return builder.build([mixture(np.arange(x.shape[1]), shape.depth)])
