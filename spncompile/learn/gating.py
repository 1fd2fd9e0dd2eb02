"""Conditional circuits: a structure over some columns, whose parameters a network of the others learns to shift."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit
from spncompile.circuit.conditioning import Input, encoded
from spncompile.compiled.row_kernel import RowKernel
from spncompile.conditional import condition, shift_limits
from spncompile.errors import DataWarning, InputError
from spncompile.frameworks.torch import NetworkModule, array, torch
from spncompile.learn.conditional_structure import learnt_structure, random_structure
from spncompile.learn.descent import fit
from spncompile.learn.stopping import Split, generator
from spncompile.learn.table import Table, Types, as_table
from spncompile.learn.units import MOST_PARAMETERS
from spncompile.leaves import Bernoulli, Categorical
from spncompile.network import Network
from spncompile.rows import whole_number, within

Columns = int | str | Iterable[int | str]

SETTINGS: dict[str, dict[str, Any]] = {  # of each structure, with their defaults
    "random": {"units": 4, "depth": 2, "repetitions": 4},
    "learnt": {"threshold": 0.3, "min_rows": None},
}
BATCH, LEAST_STEPS, PATIENCE = 128, 20, 8
RATES, FINE_RATES = (0.005, 0.001), (0.001, 0.0001)
JUDGED_SHIFTS = 1 << 22  # at once
FARTHEST_SEEN = 5  # scales from the centre; a rare value must not swamp the other inputs


def conditional(
    data: Any,
    *,
    given: Columns | None = None,
    predict: Columns | None = None,
    types: Types = None,
    structure: str = "random",
    hidden: int | Sequence[int] = 64,
    dropout: float = 0.3,
    weight_decay: float = 3.0,
    epochs: int = 200,
    held_out: float = 0.1,
    seed: int = 0,
    threads: int | None = None,
    **settings: Any,
) -> Circuit:
    """P(the columns `predict` | the columns `given`). Name either, and the other is the rest.

    The `structure` is "random", with `units`, `depth` and `repetitions`, or "learnt", with `threshold` and `min_rows`.
    `hidden` has the widths of the network's hidden layers; with 0, every gate and leaf is a generalised linear model.
    """
    if not isinstance(structure, str) or structure not in SETTINGS:
        raise InputError(f"a conditional circuit's structure is {' or '.join(SETTINGS)}, not {structure!r}")
    if foreign := [name for name in settings if name not in SETTINGS[structure]]:
        raise InputError(f"a {structure} structure has no setting {foreign[0]!r}")
    widths = [whole_number("hidden", width) for width in (hidden if isinstance(hidden, Iterable) else [hidden])]
    regularisers = within("dropout", dropout, 0, 0.99), within("the weight decay", weight_decay, 0, 1e9)
    table, rng = as_table(data, types), generator(seed)
    is_input = _inputs_among(table, given, predict)
    table = _with_known_inputs(table, is_input)
    split, inputs = Split.of(len(table), held_out, rng), [_input(table, at) for at in np.flatnonzero(is_input).tolist()]
    z = encoded(tuple(inputs), table.x)[0].astype(np.float32)
    build: Any = random_structure if structure == "random" else learnt_structure
    plain = build(table, np.flatnonzero(~is_input), z, split, rng, **SETTINGS[structure] | settings)
    network = _trained(plain, table.x, z, [*filter(None, widths)], split, rng, epochs, threads, *regularisers)
    places = table.places
    return condition(table.named(plain), network, [own._replace(column=int(places[own.column])) for own in inputs])


def _inputs_among(table: Table, given: Columns | None, predict: Columns | None) -> Array:
    if (named := given if predict is None else predict) is None or not (given is None or predict is None):
        raise InputError("name either the columns that are given, or those to predict")
    names, positions, is_named = [c.name for c in table.columns], [c.position for c in table.columns], []
    for column in [named] if isinstance(named, str) or not isinstance(named, Iterable) else named:
        if isinstance(column, str) and column in names:
            is_named.append(positions[names.index(column)])
        elif isinstance(column, str) and not column.isdecimal():
            raise InputError(f"the table has no usable column named {column!r}")
        elif (at := whole_number("a column", int(column) if isinstance(column, str) else column)) < table.width:
            is_named.append(at)
        else:
            raise InputError(f"there is no column {at}: the table has {table.width}, counted from 0")
    is_input = np.isin(positions, is_named, invert=given is None)
    if is_input.all() or not is_input.any():
        raise InputError("a conditional circuit needs a column that is given, and another to predict")
    return is_input


def _with_known_inputs(table: Table, is_input: Array) -> Table:
    if not (count := np.count_nonzero(has_gap := np.isnan(table.x[:, is_input]).any(axis=1))):
        return table
    if np.isnan((x := table.x[~has_gap])[:, ~is_input]).all(axis=0).any():
        raise InputError("too few rows have all the columns that are given: fill their gaps, or ignore some")
    warnings.warn(f"{count:,} of {len(table):,} rows lack a column that is given, so are left out", DataWarning, 3)
    return replace(table, x=x)


def _input(table: Table, at: int) -> Input:
    column, x = table.columns[at], table.x[:, at]
    if column.values is not None and (column.category_names or len(column.values) > 2):
        return Input(at, values=tuple(column.values.tolist()))
    spread = max(x.std(), abs(x - x.mean()).max() / FARTHEST_SEEN, 1e-100)
    return Input(at, float(x.mean()), float(spread if x.min() < x.max() else max(abs(x[0]), 1)))


def _trained(
    circuit: Circuit,
    x: Floats,
    z: Array,
    hidden: list[int],
    split: Split,
    rng: np.random.Generator,
    epochs: int,
    threads: int | None,
    dropout: float,
    weight_decay: float,
) -> Network:
    """From shifts of zero, so the result is no worse on the held-out rows than the circuit alone."""
    precision = "float32" if set(circuit.leaf_counts) <= {Bernoulli.__name__, Categorical.__name__} else "float64"
    kernel = RowKernel(circuit, precision=precision, threads=threads)
    widths = [z.shape[1], *hidden, len(kernel.targets)]
    if (size := sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))) > MOST_PARAMETERS:
        raise InputError(f"the network would have {size:,} parameters, but the limit is {MOST_PARAMETERS:,}")
    layers = [(weights.copy(), biases) for weights, biases in Network.random(widths, rng).layers]
    layers[0][0][:, np.ptp(z, axis=0) == 0] = 0  # nothing can be learnt about an input that never varies
    module = NetworkModule(Network.of([*layers[:-1], (0 * layers[-1][0], 0 * layers[-1][1])]))
    limits = shift_limits(circuit)[kernel.targets]
    bounds = None if np.isinf(limits).all() else torch.tensor(limits, dtype=torch.float32)

    def shifts(rows: Array, dropout: float) -> torch.Tensor:
        units = torch.from_numpy(z[rows])
        for layer in module:
            units = layer(units)
            if dropout and isinstance(layer, torch.nn.ReLU):
                units = units * torch.from_numpy((rng.random(units.shape) >= dropout) / np.float32(1 - dropout))
        return units if bounds is None else units.clamp(-bounds, bounds)

    def total(dropout: float, rows: Array) -> torch.Tensor:
        """Its gradient is that of the mean log-likelihood."""
        own = shifts(rows, dropout)
        return (own * torch.from_numpy(kernel.gradients(x[rows], array(own), 1 / len(rows)).shifts).to(own)).sum()

    def judge(rows: Array) -> torch.Tensor:
        parts = np.array_split(rows, 1 + len(rows) * widths[-1] // JUDGED_SHIFTS)
        return torch.from_numpy(np.concatenate([kernel.log_likelihood(x[at], array(shifts(at, 0))) for at in parts]))

    schedule: dict[str, Any] = {"batch": BATCH, "epochs": epochs, "patience": PATIENCE, "least_steps": LEAST_STEPS}
    decay = weight_decay / len(split.learning)
    for share, rates in (dropout, RATES), (0.0, FINE_RATES):  # the noise of dropout would blur a sharp prediction
        fit(module, partial(total, share), judge, split, rng, rates=rates, title="Network", decay=decay, **schedule)
    return module.network
