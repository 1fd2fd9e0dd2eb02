"""Turns a sum over tables of one variable into a table. It keeps the distribution, but not the maxima of MPE."""

import numpy as np

from spncompile.arrays import Floats, log
from spncompile.circuit import PRODUCT, SUM, Circuit
from spncompile.leaves.discrete import Categorical, Discrete
from spncompile.passes import SMALLEST_WEIGHT, Rewrite

SPARE_VALUES = 256  # the most zeros that a leaf may gain by being written out
FUSED_VALUES = 8  # tables this small share look-ups, so many of them cost little


class Mixture(Discrete):
    """Parameters: the masses of 0, 1, ..., then the value when x is missing, which rounding keeps from being one."""

    @classmethod
    def values(cls, p: Floats) -> Floats:
        return Categorical.values(p[:, :-1])

    @classmethod
    def log_masses(cls, p: Floats) -> Floats:
        return log(p[:, :-1])

    @classmethod
    def log_missing(cls, p: Floats) -> Floats:
        return log(p[:, -1])


def with_mixtures_as_tables(circuit: Circuit) -> Circuit:
    is_leaf = (circuit.kind > PRODUCT).tolist()
    mixed = {c for kind, _, children in circuit.blocks if kind == SUM and is_leaf[children[0]] for c in children}
    tables = _tables(circuit, [node for node in sorted(mixed) if is_leaf[node]])
    if not tables:
        return circuit
    rewrite = Rewrite(circuit)
    for kind, nodes, children in circuit.blocks:
        if kind == SUM and all(child in tables for child in children):
            rows, weights = [tables[child] for child in children], circuit.weights_of(nodes)
            size = max(map(len, rows))
            # Reading a large table costs as much as several multiply-adds.
            if (len(nodes) <= 2 * len(children) or size <= FUSED_VALUES + 1) and _can_multiply(weights):
                padded = np.array(
                    [np.insert(row, -1, [0] * (size - len(row))) if len(row) < size else row for row in rows]
                )
                variable = circuit.links_of(children[0])[0]
                for node, leaf in zip(nodes, rewrite.builder.leaves(Mixture, variable, weights @ padded), strict=True):
                    rewrite.new[node] = int(leaf)
                continue
        rewrite.copy(kind, nodes, children)
    return rewrite.finish().trimmed()[0]


def _tables(circuit: Circuit, leaves: list[int]) -> dict[int, Floats]:
    """Those of the leaves that can be written as a `Mixture`, so written."""
    tables: dict[int, Floats] = {}
    for family, nodes, _, p in circuit.leaf_groups(np.array(leaves, int)):
        if not issubclass(family, Discrete):
            continue
        values = family.values(p)
        if np.isin(values, np.arange(values.shape[1] + SPARE_VALUES)).all():
            log_masses = family.log_density_at(p, np.arange(values.max() + 1))
            if (np.isneginf(log_masses) | (log_masses >= np.log(SMALLEST_WEIGHT))).all():
                tables.update(zip(nodes.tolist(), np.column_stack([np.exp(log_masses), np.ones(len(p))]), strict=True))
    return tables


def _can_multiply(weights: Floats) -> bool:
    return bool(((weights == 0) | (weights >= SMALLEST_WEIGHT)).all())
