"""Expectation-maximisation: soft or hard, on all the rows at once, in mini-batches, or on a stream."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit
from spncompile.compiled.flow_kernel import FlowKernel, Statistics
from spncompile.errors import DataWarning, InputError
from spncompile.learn.marginals import resolution_of
from spncompile.learn.stopping import Epochs, Split, Trained, generator
from spncompile.learn.table import is_wild
from spncompile.rows import whole_number, within

PSEUDOCOUNT = 1.0
ONLINE_BATCH, ONLINE_DECAY = 32, 0.7
FIRST_STEP, LAST_STEP = 0.6, 0.05  # of the way to a mini-batch's best parameters
LEAST_RELATIVE_STDEV = 1e-3


def em(
    circuit: Any,
    x: Any,
    *,
    weights: Any = None,
    hard: bool = False,
    batch: int | None = None,
    online: bool = False,
    epochs: int = 100,
    patience: int = 5,
    held_out: float = 0.1,
    pseudocount: float = PSEUDOCOUNT,
    least_stdev: Any = None,
    seed: int = 0,
    precision: str | None = None,
    threads: int | None = None,
) -> Circuit:
    """The circuit with its weights and leaves refitted to the rows: those of the epoch that was best on held-out rows.

    With a `batch`, each one moves the parameters part of the way, and less in each epoch. If `online`, the statistics
    are a running average instead. `weights` are per row or, for a circuit with several outputs, per row and output.
    A Dask array or frame stays on its workers.
    """
    kernel, rng = _kernel_for(x)(circuit, hard, precision, threads), generator(seed)
    rows = kernel.rows(x)
    split = Split.of(len(rows), held_out, rng)
    seeds = kernel.seeds(weights, len(rows))
    if (seeds < 0).any():
        raise InputError("no row's weight may be negative")
    require_possible_rows(seeded_logs(kernel, rows, seeds))
    schedule: dict[str, Any] = {"batch": batch, "online": online, "epochs": epochs, "patience": patience}
    return train(kernel, rows, split, rng, seeds, pseudocount=pseudocount, least_stdev=least_stdev, **schedule).circuit


def require_possible_rows(logs: Array) -> None:
    if (impossible := np.count_nonzero(logs == -np.inf)) == len(logs):
        raise InputError("the circuit gives every row probability zero, so there is nothing to learn from")
    if impossible:
        warnings.warn(f"the circuit gives {impossible:,} rows probability zero, so they teach nothing", DataWarning, 3)


def _kernel_for(x: Any) -> type[FlowKernel]:
    if not hasattr(x, "__dask_graph__"):
        return FlowKernel

    from spncompile.cluster import ClusterKernel

    return ClusterKernel


def train(
    kernel: FlowKernel,
    x: Array,
    split: Split,
    rng: np.random.Generator,
    seeds: Floats | None = None,
    *,
    batch: int | None,
    epochs: int,
    online: bool = False,
    patience: int = 5,
    pseudocount: float = PSEUDOCOUNT,
    least_stdev: Any = None,
    title: str = "EM",
) -> Trained:
    every_seed = kernel.seeds(seeds, len(x))
    if batch is not None or online:
        batch = whole_number("batch", ONLINE_BATCH if batch is None else batch, least=1)
    stdevs, judges = _least_stdevs(kernel, x, least_stdev), fit_to_judge(kernel, x, split.judging)
    judging = x[judges]
    stream = OnlineEM(kernel, pseudocount=pseudocount, least_stdev=stdevs)
    counter = Epochs(kernel, lambda: seeded_logs(kernel, judging, every_seed[judges]), epochs, patience, title)
    caution, last_best = 1.0, None
    for epoch in counter:
        if counter.best == last_best:  # the noise of the batches outweighs what they teach
            caution /= 2
        batches, last_best = split.batches(batch, rng), counter.best
        step = caution * FIRST_STEP * (LAST_STEP / FIRST_STEP) ** (epoch / max(epochs - 1, 1))
        step += (1 - step) / len(batches) ** 2  # all the way, for the whole table
        for rows in batches:
            if online:
                stream.update(x[rows], every_seed[rows])
                continue
            statistics = kernel.statistics(x[rows], every_seed[rows])
            kernel.set_parameters(kernel.refit(statistics, pseudocount / len(batches), stdevs, step))
    return Trained(kernel.circuit, counter.best)


class OnlineEM:
    """Stepwise EM on a stream. After t updates, a batch enters the average of the statistics with (t + 2)**-decay.

    The circuit counts as that many `updates`, so a trained one can be made slow to forget. Unless `least_stdev` is
    given, it suits the first batch.
    """

    def __init__(
        self,
        circuit: Any,
        *,
        decay: float = ONLINE_DECAY,
        updates: int = 0,
        pseudocount: float = PSEUDOCOUNT,
        least_stdev: Any = None,
    ) -> None:
        self._decay, self._pseudocount = within("decay", decay, 0, 1), within("pseudocount", pseudocount, 0, 1e9)
        self._least_stdev, self._updates, self._rows = least_stdev, whole_number("updates", updates), 0
        self._kernel = circuit if isinstance(circuit, FlowKernel) else FlowKernel(circuit)
        self._average: Statistics | None = None
        self._first, self._share_of_first = self._kernel.parameters, 1.0  # they stand in for the first average

    @property
    def circuit(self) -> Circuit:
        return self._kernel.circuit

    def update(self, x: Any, weights: Any = None) -> float:
        """Learns from a batch of rows, and gives the total log-likelihood that they had before."""
        kernel, statistics = self._kernel, self._kernel.statistics(x, weights)
        if not statistics.rows:
            return 0.0
        if self._average is None:
            self._least_stdev = _least_stdevs(kernel, kernel.rows(x), self._least_stdev)
        step = (self._updates + 2) ** -self._decay
        fresh = statistics * (step / statistics.rows)
        self._average = fresh if self._average is None else self._average * (1 - step) + fresh
        self._updates, self._rows = self._updates + 1, self._rows + int(statistics.rows)
        self._share_of_first *= 1 - step
        fitted = kernel.refit(self._average, self._pseudocount / self._rows, self._least_stdev)
        kernel.set_parameters(fitted + self._share_of_first * (self._first - fitted))
        return statistics.log_likelihood


def seeded_logs(kernel: FlowKernel, x: Array, seeds: Floats) -> Floats:
    return (np.where(seeds == 0, 0, kernel.log_likelihood(x)) * seeds).sum(axis=1)


def least_stdev_of(column: Array) -> float:
    """No density is sharper than the values are recorded, so none is infinite where they repeat."""
    usual = column[np.isfinite(column) & ~is_wild(column)].astype(float)
    return max(resolution_of(usual) / 2.5, LEAST_RELATIVE_STDEV * usual.std() if len(usual) else 0)


def _numeric_variables(kernel: FlowKernel) -> set[int]:
    return {v for group in kernel.groups if not group.counts_outcomes for v in np.unique(group.variables).tolist()}


def fit_to_judge(kernel: FlowKernel, x: Array, rows: Array) -> Array:
    """Without those that have a wild value, as one of them would outvote all the others for the widest circuit."""
    is_unfit, table = np.zeros(len(rows), bool), x[rows]
    for variable in _numeric_variables(kernel):
        is_unfit |= is_wild(table[:, variable])
    return rows if is_unfit.all() else rows[~is_unfit]


def _least_stdevs(kernel: FlowKernel, x: Array, given: Any) -> Floats:
    stdevs = np.zeros(x.shape[1])
    if given is None:
        for variable in _numeric_variables(kernel):
            stdevs[variable] = least_stdev_of(x[:, variable])
        return stdevs
    if (
        (given := np.asarray(given)).dtype.kind not in "iuf"
        or given.shape not in ((), stdevs.shape)
        or not (given >= 0).all()
    ):
        raise InputError("least_stdev must be one number or one per variable, and not negative")
    return stdevs + given
