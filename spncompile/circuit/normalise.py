"""Gives every node a total mass of one, keeping the circuit's distribution."""

from dataclasses import replace

import numpy as np

from spncompile.arrays import Array, Floats, log
from spncompile.circuit.graph import PRODUCT, Circuit
from spncompile.circuit.validate import Namer
from spncompile.errors import CircuitError

SMALLEST_WEIGHT = 1e-316  # below this, a float has too few digits
ROUNDING = 1e-4  # writers round their weights; within this, they are used as written


def normalised(circuit: Circuit, name: Namer) -> Circuit:
    if _is_normalised(circuit):
        return circuit
    log_mass = np.zeros(circuit.nodes)
    pool = _Pool(circuit)
    for family, leaves, _, p in circuit.leaf_groups():
        parameters, log_mass[leaves] = family.normalised(p)
        pool.assign(leaves.tolist(), parameters)
    for kind, nodes, children in circuit.blocks:
        if kind == PRODUCT:
            log_mass[nodes] = log_mass[children].sum()
        else:
            written = circuit.weights_of(nodes)
            weights, log_mass[nodes] = _normalised_sums(written, log_mass[children])
            if (lost := (weights < SMALLEST_WEIGHT) & (weights < written / 2) & (log_mass[children] > -np.inf)).any():
                row, child = np.argwhere(lost)[0]
                raise CircuitError(
                    f"{name(nodes[row])} cannot be normalised: the share of its child {child} is too small for a float"
                )
            pool.assign(nodes, weights)
    if np.isneginf(log_mass[circuit.outputs]).any():
        raise CircuitError("the circuit gives probability zero to everything")
    return replace(
        circuit,
        parameter_start=pool.starts,
        parameters=np.concatenate(pool.rows),
        log_partitions=circuit.log_partitions + log_mass[circuit.outputs],
    )


def _is_normalised(circuit: Circuit) -> bool:
    with np.errstate(over="ignore"):
        return all((abs(weights.sum(axis=1) - 1) <= ROUNDING).all() for _, weights in circuit.sum_groups()) and all(
            (abs(group.family.normalised(group.parameters)[1]) <= ROUNDING).all() for group in circuit.leaf_groups()
        )


def _normalised_sums(weights: Floats, child_log_mass: Floats) -> tuple[Floats, Floats]:
    """A sum with no mass gets equal weights; its parents then give it a weight of zero."""
    common = child_log_mass.max(initial=np.finfo(float).min)  # taken out first, so that tied rows stay equal
    terms = log(weights) + (child_log_mass - common)
    total = np.logaddexp.reduce(terms, axis=1, keepdims=True)
    alive = total > -np.inf
    shares = np.where(alive, np.exp(terms - np.where(alive, total, 0)), 1 / weights.shape[1])
    return shares, total[:, 0] + common


class _Pool:
    """The new parameters. Tied nodes stay tied where normalising treats them alike."""

    def __init__(self, circuit: Circuit) -> None:
        self.rows: list[Floats] = []
        self.starts: Array = np.zeros(circuit.nodes, np.int64)
        self._former_starts = circuit.parameter_start.tolist()
        self._latest: dict[int, tuple[int, Floats]] = {}
        self._size = 0

    def assign(self, nodes: list[int], rows: Floats) -> None:
        for node, row in zip(nodes, rows, strict=True):
            former = self._former_starts[node]
            if former not in self._latest or not np.array_equal(self._latest[former][1], row):
                self._latest[former] = self._size, row
                self.rows.append(row)
                self._size += len(row)
            self.starts[node] = self._latest[former][0]
