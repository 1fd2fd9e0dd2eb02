"""Decides where the working precision would break the accuracy rule, |error| <= 1e-4 + 1e-5 |result|.

Errors are counted in roundings of the number one; in float32 the absolute allowance is 1,680 of them. The relative
allowance, 168 per nat, covers any sum of log densities that are all negative. What it does not cover is cancellation:
inside a leaf's formula, or between positive log densities and negative ones. Those are the *costs* below, and they add
up along an induced tree.
"""

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import SUM, Circuit
from spncompile.circuit.graph import FIRST_LEAF
from spncompile.kernel import Type
from spncompile.leaves.binned import Binned
from spncompile.lowering.dataflow import Setting

BUDGET = 1200
COST_PER_POSITIVE_NAT = 12  # of a running total over one task's terms
CREDIT_PER_NEGATIVE_NAT = 40  # a quarter of the relative allowance that a leaf with a low peak brings
ROUNDINGS_PER_SUM = 3  # of a weight, of its product, and of the leaves under it


def leaf_costs(log_peak: Floats, roundoff: Floats | float) -> Floats:
    rate = np.where(log_peak > 0, COST_PER_POSITIVE_NAT, CREDIT_PER_NEGATIVE_NAT)
    return np.maximum(roundoff + rate * log_peak, 0)


def over_budget(circuit: Circuit, costs: Floats) -> Array:
    """Whether each node lies on an induced tree that costs more than the budget. `costs` is zero but at leaves."""
    costs = np.minimum(costs, 2 * BUDGET)
    if costs.sum() <= BUDGET:
        return np.zeros(circuit.nodes, bool)
    below = _costliest_subtrees(circuit, costs)
    through = [0.0] * circuit.nodes
    for output in circuit.outputs:
        through[output] = below[output]
    for kind, nodes, children in reversed(circuit.blocks):
        whole = max([through[node] for node in nodes])
        for child in children:
            cost = whole - below[nodes[0]] + below[child] if kind == SUM else whole
            through[child] = max(through[child], cost)
    return np.array(through) > BUDGET


def working_type(circuit: Circuit, requested: Type, changeable: bool) -> Type:
    """float64 if the roundings in the sums of an induced tree could add up to the allowance.

    Unrelated errors add in squares, but a computation that is repeated repeats its error: within a sum whose weights
    are alike, and among sums that are alike. Changeable weights may become alike at any time. The sums of a network
    cancel, by an amount that depends on the row.
    """
    if requested is Type.F64 or circuit.conditioning:
        return Type.F64
    errors, signatures = np.zeros(circuit.nodes), np.zeros(circuit.nodes, np.int64)
    for nodes, weights in circuit.sum_groups():
        coarse = np.sort(np.zeros(weights.shape, np.int64) if changeable else weights.view(np.int64) >> 40, axis=1)
        is_repeat = coarse[:, 1:] == coarse[:, :-1]
        if not changeable:  # a zero adds no error
            is_repeat &= coarse[:, 1:] != 0
        repeats = np.count_nonzero(is_repeat, axis=1)
        errors[nodes] = ROUNDINGS_PER_SUM + np.sqrt(weights.shape[1]) / 3 + repeats / 6
        signatures[nodes] = (coarse * coarse).sum(axis=1) + 1
    binned = [FIRST_LEAF + at for at, family in enumerate(circuit.families) if issubclass(family, Binned)]
    errors[np.isin(circuit.kind, binned)] = 1  # unlike a probability, a density may lie near one for every value
    _, signature, copies = np.unique(signatures[errors > 0], return_inverse=True, return_counts=True)
    squares = errors**2
    squares[errors > 0] *= copies[signature]

    def exceeds(costs: Floats, limit: float) -> bool:
        return costs.sum() > limit and np.take(_costliest_subtrees(circuit, costs), circuit.outputs).max() > limit

    return Type.F64 if exceeds(squares, BUDGET**2) and exceeds(errors, BUDGET) else requested


def wide_type(setting: Setting, constants: Floats) -> Type:
    """For cancelling arithmetic on these constants, or on any that may replace them."""
    return setting.wide if not setting.changeable and fits_float32(constants).all() else Type.F64


def _costliest_subtrees(circuit: Circuit, own: Floats) -> list[float]:
    """For each node, the largest total of `own` over an induced tree below it."""
    costs = own.tolist()
    for kind, nodes, children in circuit.blocks:
        parts = [costs[child] for child in children]
        below = max(parts) if kind == SUM else sum(parts)
        for node in nodes:
            costs[node] += below
    return costs


def fits_float32(constants: Floats) -> Array:
    """Per row: whether float32 has the range for these numbers, with room to spare for a pair's low part."""
    size = abs(constants)
    return ((size == 0) | (size == np.inf) | ((size >= 1e-30) & (size <= 1e30))).all(axis=-1)
