"""Decides where the working precision would break the accuracy rule, |error| <= 1e-4 + 1e-5 |result|.

Errors are counted in roundings of the number one; in float32 the absolute allowance is 1,680 of them. The relative
allowance, 168 per nat, covers any sum of log densities that are all negative. What it does not cover is cancellation:
inside a leaf's formula, or between positive log densities and negative ones. Those are the *costs* below, and they add
up along an induced tree.
"""

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import SUM, Circuit
from spncompile.kernel import Type
from spncompile.leaves.binned import Binned

BUDGET = 1200
COST_PER_POSITIVE_NAT = 12  # of a running total over one task's terms
CREDIT_PER_NEGATIVE_NAT = 40  # a quarter of the relative allowance that a leaf with a low peak brings
MOST_ROUNDED_FACTORS = 3000  # each may be off by up to a rounding, typically a quarter of one, and all alike if tied


def leaf_costs(log_peak: Floats, roundoff: Floats | float) -> Floats:
    rate = np.where(log_peak > 0, COST_PER_POSITIVE_NAT, CREDIT_PER_NEGATIVE_NAT)
    return np.maximum(roundoff + rate * log_peak, 0)


def over_budget(circuit: Circuit, costs: Floats) -> Array:
    """Whether each node lies on an induced tree that costs more than the budget. `costs` is zero but at leaves."""
    costs = np.minimum(costs, 2 * BUDGET)
    if costs.sum() <= BUDGET:
        return np.zeros(circuit.nodes, bool)
    below = _costliest_subtrees(circuit, costs.tolist(), 0)
    through = [0.0] * circuit.nodes
    for output in circuit.outputs:
        through[output] = below[output]
    for kind, nodes, children in reversed(circuit.blocks):
        whole = max([through[node] for node in nodes])
        for child in children:
            cost = whole - below[nodes[0]] + below[child] if kind == SUM else whole
            through[child] = max(through[child], cost)
    return np.array(through) > BUDGET


def working_type(circuit: Circuit, requested: Type) -> Type:
    """float64 for a circuit in which the roundings of the weights and tables alone could add up to the allowance."""
    if requested is Type.F64 or circuit.nodes <= MOST_ROUNDED_FACTORS:
        return requested
    binned = np.isin(circuit.kind, [2 + at for at, family in enumerate(circuit.families) if issubclass(family, Binned)])
    factors = _costliest_subtrees(circuit, binned.astype(float).tolist(), 1)
    return Type.F64 if max(factors[output] for output in circuit.outputs) > MOST_ROUNDED_FACTORS else requested


def _costliest_subtrees(circuit: Circuit, costs: list[float], per_sum: float) -> list[float]:
    for kind, nodes, children in circuit.blocks:
        parts = [costs[child] for child in children]
        cost = max(parts) + per_sum if kind == SUM else sum(parts)
        for node in nodes:
            costs[node] = cost
    return costs


def fits_float32(constants: Floats) -> Array:
    """Per row: whether float32 has the range for these numbers, with room to spare for a pair's low part."""
    size = abs(constants)
    return ((size == 0) | (size == np.inf) | ((size >= 1e-30) & (size <= 1e30))).all(axis=-1)
