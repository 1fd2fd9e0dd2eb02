"""The circuit that a network starts from, over the columns `predicted`. All its leaves can be shifted.

`z` has what the network will read in each row. A structure is learnt from the rows `split.learning`.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from spncompile.arrays import Array, ranges
from spncompile.circuit import Circuit
from spncompile.errors import InputError
from spncompile.learn import independence
from spncompile.learn.random_regions import random_regions
from spncompile.learn.slices import MOST_TESTED, Divider, components
from spncompile.learn.stopping import Split
from spncompile.learn.structure import MOST_COLUMNS, Settings, circuit_of_slices
from spncompile.learn.table import BINARY, COUNT, Table
from spncompile.learn.units import check_size
from spncompile.leaves import Bernoulli, Poisson
from spncompile.passes import Rewrite
from spncompile.rows import whole_number, within

SMOOTHING, RIDGE = 2.0, 10.0  # imagined rows


def random_structure(
    table: Table,
    predicted: Array,
    z: Array,
    split: Split,
    rng: np.random.Generator,
    units: int,
    depth: int,
    repetitions: int,
) -> Circuit:
    units, depth = whole_number("units", units, least=1), whole_number("depth", depth, least=1)
    repetitions, regions = whole_number("repetitions", repetitions, least=1), min(2 ** min(depth, 30), len(predicted))
    check_size(_part(table, predicted, split), repetitions * units, repetitions * max(regions - 2, 1) * units**3)
    return _with_linear_leaves(random_regions(table, predicted, units, depth, repetitions, None, rng), table)


def _with_linear_leaves(circuit: Circuit, table: Table) -> Circuit:
    """A binary column or a count then needs one shift per leaf, and not one for each of its values."""
    rewrite, types = Rewrite(circuit), np.array(table.types)
    for family, nodes, variables, p in circuit.leaf_groups():
        for kind, linear in (BINARY, Bernoulli), (COUNT, Poisson):
            if (own := types[variables[:, 0]] == kind).any():
                leaves = rewrite.builder.leaves(linear, variables[own, 0], family.moments(p[own])[0][:, None])
                for node, leaf in zip(nodes[own].tolist(), leaves.tolist(), strict=True):
                    rewrite.new[node] = leaf
    for block in circuit.blocks:
        rewrite.copy(*block)
    return rewrite.finish().trimmed()[0]


def learnt_structure(
    table: Table,
    predicted: Array,
    z: Array,
    split: Split,
    rng: np.random.Generator,
    threshold: float,
    min_rows: int | None,
) -> Circuit:
    """LearnSPN, in which columns are split if they are independent given the inputs."""
    if len(predicted) > MOST_COLUMNS:
        raise InputError(f"a learnt structure takes at most {MOST_COLUMNS:,} columns, not {len(predicted):,}")
    part, threshold = _part(table, predicted, split), within("threshold", threshold, 0, 1)
    least = max(len(part) // 8, 30) if min_rows is None else whole_number("min_rows", min_rows, least=1)
    root = _ConditionalDivider(part, z[split.learning], threshold, int(rng.integers(1 << 32))).root()
    circuit = circuit_of_slices(part, root, Settings(SMOOTHING, least, threshold), "parametric", lambda: None)
    links, scopes = circuit.links.copy(), ranges(circuit.link_start[circuit.leaves], circuit.link_count[circuit.leaves])
    links[scopes] = predicted[links[scopes]]
    return replace(circuit, links=links, variables=len(table.columns))


def _part(table: Table, predicted: Array, split: Split) -> Table:
    columns = tuple(table.columns[at] for at in predicted)
    return replace(table, x=table.x[np.ix_(split.learning, predicted)], columns=columns)


class _ConditionalDivider(Divider):
    """Tests the residuals of a ridge regression on the inputs, within each slice."""

    def __init__(self, table: Table, z: Array, threshold: float, seed: int) -> None:
        super().__init__(table, "rdc", threshold, seed)
        self._z = z

    def groups(self, rows: Array, columns: Array) -> list[Array]:
        most_rows, most_cells = MOST_TESTED["rdc"]
        rows = rows[: min(most_rows, most_cells // len(columns))]
        y, z = self._x[np.ix_(rows, columns)].astype(float), independence.centred(self._z[rows].astype(float))
        if len(columns := columns[varies := np.fmin.reduce(y) < np.fmax.reduce(y)]) < 2:
            return []
        y = y[:, varies]
        y -= z @ np.linalg.solve(z.T @ z + RIDGE * np.eye(z.shape[1]), z.T @ independence.centred(y))
        dependence = independence.rdc(y, np.zeros(len(columns), int), self._seed, self._threshold)
        return [columns[members] for members in components(dependence >= self._threshold)]
