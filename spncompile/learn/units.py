"""What HCLT and RAT-SPN start from: a table, and for each of its columns some leaves that differ."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Builder
from spncompile.errors import InputError
from spncompile.learn.expectation import least_stdev_of
from spncompile.learn.table import (
    CATEGORICAL,
    COUNT,
    LARGEST_INFERRED_COUNT,
    Column,
    Table,
    Types,
    as_table,
    position_of,
)
from spncompile.leaves import Categorical, CategoricalDictionary, Gaussian, Poisson
from spncompile.leaves.base import shares

LEVELS = np.arange(256.0)
MOST_PARAMETERS = 1 << 26  # training takes about 100 bytes for each
MOST_ROWS_SURVEYED = 20_000


def are_images(table: Table) -> bool:
    return table.x.dtype == np.uint8 and all(c.values is LEVELS for c in table.columns if c.position != table.label)


def table_for(data: Any, types: Types, label: int | str | None) -> Table:
    """With `x` in the narrowest type that holds it, as it is read in every epoch.

    An array of bytes that uses their range holds images, unless `types` are given: any pixel may take any value.
    """
    is_bytes = type(data) in (np.ndarray, np.memmap) and data.dtype == np.uint8 and data.ndim == 2
    if is_bytes and not types and data.max(initial=0) >= len(LEVELS) // 2:
        columns = [Column(at, None, CATEGORICAL, LEVELS) for at in range(data.shape[1])]
        if (at := None if label is None else position_of(label, [None] * len(columns))) is not None:
            columns[at] = columns[at]._replace(values=np.unique(data[:, at]).astype(float))
        return Table(data, tuple(columns), len(columns), at)
    table = as_table(data, types, label)
    with np.errstate(invalid="ignore", over="ignore"):
        narrowed: list[Array] = [table.x.astype(dtype) for dtype in (np.uint8, np.float32)]
        return replace(table, x=next((x for x in narrowed if np.array_equal(x, table.x, equal_nan=True)), table.x))


def add_units(
    builder: Builder,
    table: Table,
    at: int,
    ranks: Floats,
    sharpness: float,
    rng: np.random.Generator,
    stdev: float | None = None,
) -> Array:
    """A leaf for each rank between 0 and 1: the column's distribution, drawn by `sharpness` towards that quantile.

    The last leaf of a column of counts gives every count some probability. `stdev` overrides that of Gaussians.
    """
    column, x = table.columns[at], table.x[:: -(-len(table) // MOST_ROWS_SURVEYED), at].astype(float)
    if np.isnan(x).all():
        x = table.x[:, at].astype(float)
    x, values, tail = x[x == x], column.values, []
    if values is None:
        centres = x.mean() + sharpness * (np.quantile(x, ranks) - x.mean())
        if column.type != COUNT:
            stdev = stdev or np.hypot(x.std() * np.sqrt(1 - sharpness**2), least_stdev_of(x))
            means = centres + 0.1 * stdev * rng.normal(size=len(ranks))
            return builder.leaves(Gaussian, at, np.column_stack([means, np.full(len(ranks), stdev)]))
        if (top := np.nanmax(table.x[:, at])) > LARGEST_INFERRED_COUNT or len(ranks) == 1:
            return builder.leaves(
                Poisson, at, np.minimum(centres * rng.uniform(0.9, 1.1, len(ranks)) + 0.1, 1e8)[:, None]
            )
        values, ranks, tail = np.arange(top + 1.0), ranks[:-1], [builder.leaf(Poisson, [at], [x.mean() + 0.1])]
    overall = shares(np.bincount(np.searchsorted(values, x), minlength=len(values))[None], 0.01 * len(x) + 1)
    above, reach = np.cumsum(overall), 1 / (len(ranks) + 1)
    distance = np.maximum(np.maximum(above - overall - ranks[:, None], ranks[:, None] - above), 0)
    near = shares(overall / (1 + (distance / reach) ** 4), 0)
    masses = shares((sharpness * near + (1 - sharpness) * overall) * rng.uniform(0.8, 1.2, near.shape), 0)
    if np.array_equal(values, range(len(values))):
        return np.append(builder.leaves(Categorical, at, masses), np.array(tail, int))
    return builder.leaves(CategoricalDictionary, at, np.hstack(np.broadcast_arrays(values, masses)))


def check_size(table: Table, leaves: int, weights: int) -> None:
    """Before a circuit with that many leaves for each column is built."""
    per_leaf = sum(2 if column.values is None else len(column.values) for column in table.columns)
    if (parameters := leaves * per_leaf + weights) > MOST_PARAMETERS:
        raise InputError(f"these settings would take {parameters:,} parameters, but the limit is {MOST_PARAMETERS:,}")


def random_weights(rng: np.random.Generator, sums: int, children: int) -> Floats:
    return shares(rng.uniform(0.6, 1.4, (sums, children)), 0)


def batch_for(rows: int) -> int | None:
    """About 25 batches an epoch; a small table is taken whole."""
    return None if rows < 1000 else max(250, min(rows // 25, 4096))
