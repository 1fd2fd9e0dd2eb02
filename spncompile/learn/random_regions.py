"""RAT-SPN: dense layers over random halvings of the variables, as a density or as a classifier."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Builder, Circuit
from spncompile.compiled.flow_kernel import FlowKernel, Statistics
from spncompile.errors import InputError
from spncompile.learn.expectation import train
from spncompile.learn.stopping import Epochs, Split, Trained, best_size, generator
from spncompile.learn.table import CONTINUOUS, Column, Table, Types
from spncompile.learn.units import add_units, are_images, batch_for, check_size, random_weights, table_for
from spncompile.leaves import Categorical, CategoricalDictionary, Gaussian, Indicator, Poisson
from spncompile.leaves.base import shares
from spncompile.rows import whole_number, within

UNITS = 2, 4, 8, 16
DENSITY_SHARPNESS, CLASSIFIER_SHARPNESS = 0.7, 0.1
BATCH, FEWEST_STEPS, RATE, PATIENCE = 256, 20, 0.01, 8
SHARPENING_EPOCHS = 10


def ratspn(
    data: Any,
    *,
    types: Types = None,
    label: int | str | None = None,
    classes: Any = None,
    units: int | None = None,
    depth: int = 2,
    repetitions: int = 8,
    epochs: int = 30,
    discrimination: float = 0.8,
    dropout: float = 0.2,
    held_out: float = 0.1,
    seed: int = 0,
    threads: int | None = None,
) -> Circuit:
    """A density, trained by EM. Unless it is given, the number of `units` per region is chosen on held-out rows.

    With a `label` column it is a classifier, and with `classes`, a number from 0 up per row, it is one that has an
    output per class. Those are trained by Adam on `discrimination` times the cross-entropy, plus the rest times the
    negative log-likelihood per variable, with a share `dropout` of the values missing.
    """
    if label is not None and classes is not None:
        raise InputError("give either a label column or the classes, not both")
    table, rng = table_for(data, types, label), generator(seed)
    stdev, is_of_images = None, are_images(table)
    if (classes is not None or table.label is not None) and is_of_images:
        stdev = float(table.x[:: -(-len(table) // 1000)].std(axis=0).max()) or None  # or a dark pixel would count more
        columns = (c if at == table.label else Column(at, None, CONTINUOUS) for at, c in enumerate(table.columns))
        table = replace(table, columns=tuple(columns))
    targets = _targets(table, classes)
    variables = np.array([at for at in range(len(table.columns)) if at != table.label], int)
    if not len(variables):
        raise InputError("a classifier needs a column besides its label")
    depth, repetitions = whole_number("depth", depth, least=1), whole_number("repetitions", repetitions, least=1)
    sizes = UNITS if units is None else [whole_number("units", units, least=1)]
    regions = min(2 ** min(depth, 30), len(variables))
    check_size(table, repetitions * sizes[-1], repetitions * max(regions - 2, 1) * sizes[-1] ** 3)
    objective = within("discrimination", discrimination, 0, 1), within("dropout", dropout, 0, 0.99)
    known = np.arange(len(table)) if targets is None else np.flatnonzero(targets >= 0)
    split = Split(*(known[part] for part in Split.of(len(known), held_out, rng)))
    counts = None if targets is None else np.bincount(targets[known], minlength=_least_classes(table)) + 0.5

    def trained(units: int) -> Trained:
        circuit = random_regions(table, variables, units, depth, repetitions, counts, rng, stdev)
        batch, title = batch_for(len(split.learning)), f"RAT-SPN, {units} units"
        if targets is None:
            kernel = FlowKernel(circuit, threads=threads)
            return train(kernel, table.x, split, rng, batch=batch, epochs=epochs, title=title)
        kernel = FlowKernel(circuit, precision="float64" if table.x.dtype == float else "float32", threads=threads)
        best = _discriminate(kernel, table.x, targets, split, rng, epochs, *objective, title)
        if is_of_images:
            return best
        # Adam leaves the Gaussians wide, which suits many overlapping columns but blurs classes that lie apart.
        seeds = targets[:, None] == np.arange(len(circuit.outputs))
        train(kernel, table.x, split, rng, seeds, batch=batch, epochs=min(epochs, SHARPENING_EPOCHS), title=title)
        sharpened = _discriminate(kernel, table.x, targets, split, rng, epochs, *objective, title)
        return max(best, sharpened, key=lambda trained: trained.score)

    circuit = best_size(sizes, len(table) ** 0.5 / 8, table.x.size, trained)
    return table.named(circuit if table.label is None else _with_label(circuit, table))


def random_regions(
    table: Table,
    variables: Array,
    units: int,
    depth: int,
    repetitions: int,
    counts: Array | None,
    rng: np.random.Generator,
    stdev: float | None = None,
) -> Circuit:
    """Untrained, with an output for each class that `counts` has, or else one."""
    builder, sharpness = Builder(), DENSITY_SHARPNESS if counts is None else CLASSIFIER_SHARPNESS
    leaves = np.zeros((len(table.columns), repetitions, units), int)
    for at in variables.tolist():
        leaves[at] = add_units(builder, table, at, rng.random(repetitions * units), sharpness, rng, stdev).reshape(
            -1, units
        )

    def region(scope: Array, repetition: int, depth: int) -> Any:
        """The region's nodes, before any sums over them."""
        if depth == 0 or len(scope) == 1:
            return builder.products(leaves[np.sort(scope), repetition].T)
        left, right = (mixed(half, repetition, depth - 1) for half in np.array_split(rng.permutation(scope), 2))
        return builder.products(np.stack(np.meshgrid(left, right, indexing="ij"), axis=-1).reshape(-1, 2))

    def mixed(scope: Array, repetition: int, depth: int) -> Any:
        nodes = region(scope, repetition, depth)
        return nodes if depth == 0 or len(scope) == 1 else builder.sums(nodes, random_weights(rng, units, len(nodes)))

    tops = np.concatenate([region(variables, repetition, depth) for repetition in range(repetitions)])
    outputs = builder.sums(tops, random_weights(rng, 1 if counts is None else len(counts), len(tops)))
    log_priors = 0.0 if counts is None else np.log(counts / counts.sum())
    return builder.build(outputs, variables=len(table.columns), log_scale=log_priors)


def _least_classes(table: Table) -> int:
    return 2 if table.label is None else len(_label_values(table))


def _label_values(table: Table) -> Floats:
    values = table.columns[table.label or 0].values
    assert values is not None
    return values


def _targets(table: Table, classes: Any) -> Array | None:
    """Each row's class, or -1 if it is missing."""
    if table.label is not None:
        labels = table.x[:, table.label]
        return np.where(labels == labels, np.searchsorted(_label_values(table), labels), -1)
    if classes is None:
        return None
    numbers = np.asarray(classes)
    if numbers.shape != (len(table),) or not np.isin(numbers, range(1 << 16)).all():
        raise InputError(f"classes must be {len(table):,} whole numbers from 0 to 65,535, one for each row")
    return numbers.astype(int)


def _with_label(circuit: Circuit, table: Table) -> Circuit:
    """One output, in which the label's value chooses among the classes."""
    builder = Builder(circuit)
    indicators = builder.leaves(Indicator, table.label or 0, _label_values(table)[:, None])
    branches = builder.products(np.column_stack([indicators, circuit.outputs]))
    return builder.build(builder.sums(branches, np.exp(circuit.log_partitions)[None]), variables=circuit.variables)


def _discriminate(
    kernel: FlowKernel,
    x: Array,
    targets: Array,
    split: Split,
    rng: np.random.Generator,
    epochs: int,
    discrimination: float,
    dropout: float,
    title: str,
) -> Trained:
    log_priors, variables = kernel.circuit.log_partitions, len(kernel.circuit.scope)

    def log_posteriors(rows: Array) -> Floats:
        joint = kernel.log_likelihood(rows) + log_priors
        return joint - np.logaddexp.reduce(joint, axis=1, keepdims=True)

    def judge() -> Floats:
        return np.take_along_axis(log_posteriors(x[split.judging]), targets[split.judging, None], axis=1)

    adam, counter = _Adam(kernel), Epochs(kernel, judge, epochs, PATIENCE, title)
    size = min(BATCH, max(len(split.learning) // FEWEST_STEPS, 16))
    for epoch in counter:
        for at in split.batches(size, rng):
            rows = np.where(rng.random(x[at].shape, np.float32) < dropout, np.float32(np.nan), x[at])
            is_class = targets[at, None] == np.arange(len(log_priors))
            seeds = (
                discrimination * (is_class - np.exp(log_posteriors(rows))) + (1 - discrimination) / variables * is_class
            )
            adam.step(kernel.statistics(rows, seeds), RATE * (1 - epoch / epochs))
    return Trained(kernel.circuit, counter.best)


class _Adam:
    """Climbs in logits, in log rates, and in Gaussian means over their deviations, which stay as they are."""

    def __init__(self, kernel: FlowKernel) -> None:
        self._kernel, self._steps = kernel, 0
        self._moments: list[list[Any]] = [[0.0, 0.0] for _ in kernel.groups]

    def step(self, statistics: Statistics, rate: float) -> None:
        self._steps += 1
        parameters = self._kernel.parameters.copy()
        for group, moments in zip(self._kernel.groups, self._moments, strict=True):
            p, totals = group.parameters.of(parameters), group.statistics.of(statistics.totals)
            if group.family is Gaussian:
                gradient = (totals[:, 1] - totals[:, 0] * (p[:, 0] - group.anchor)) / p[:, 1]
                p[:, 0] += rate * p[:, 1] * self._direction(moments, gradient)
            elif group.family is Poisson:
                p[:, 0] *= np.exp(
                    rate / np.sqrt(1 + p[:, 0]) * self._direction(moments, totals[:, 1] - totals[:, 0] * p[:, 0])
                )
                np.clip(p, 1e-6, 1e8, out=p)
            else:
                assert group.family in (None, Categorical, CategoricalDictionary)
                masses = p[:, -totals.shape[1] :]
                gradient = totals - masses * totals.sum(axis=1, keepdims=True)
                masses[:] = shares(masses * np.exp(rate * self._direction(moments, gradient)), 1e-9)
        self._kernel.set_parameters(parameters)

    def _direction(self, moments: list[Any], gradient: Floats) -> Floats:
        moments[:] = mean, square = 0.9 * moments[0] + 0.1 * gradient, 0.999 * moments[1] + 0.001 * gradient**2
        return mean * (np.sqrt(1 - 0.999**self._steps) / (1 - 0.9**self._steps)) / (np.sqrt(square) + 1e-8)
