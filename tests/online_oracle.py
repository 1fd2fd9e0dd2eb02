"""Bayesian moment matching as the textbook has it: dense matrices, inverses, and every induced tree enumerated."""

import itertools
from collections import namedtuple

import numpy as np
from scipy import stats

from spncompile.updating.belief import KAPPA, NU

Leaf = namedtuple("Leaf", "m kappa psi nu")


def beliefs(learner):
    """A learner's state by node: a sum's counts, or a `Leaf`."""
    layout, numbers = learner.layout, learner.belief.sum(axis=1, dtype=float)
    circuit, found = layout.circuit, {}
    for node in circuit.sums.tolist():
        found[node] = numbers[layout.numbers_start[node] :][: circuit.link_count[node]]
    for node in circuit.leaves.tolist():
        (m,), (covariance,) = layout.gaussians(numbers, np.array([node]))
        kappa, nu = numbers[layout.numbers_start[node] + np.array([KAPPA, NU])]
        found[node] = Leaf(m, kappa, covariance * nu, nu)
    return found


def student(leaf, x):
    seen, freedom = ~np.isnan(x), leaf.nu - len(x) + 1
    shape = leaf.psi * (leaf.kappa + 1) / (leaf.kappa * freedom)
    return stats.multivariate_t(leaf.m[seen], shape[seen][:, seen], freedom).pdf(x[seen]) if seen.any() else 1.0


def induced_trees(circuit, node):
    """Each as a list of (sum, position) and (leaf, None)."""
    if circuit.name_of(node) not in ("Sum", "Product"):
        return [[(node, None)]]
    below = [induced_trees(circuit, child) for child in circuit.links_of(node).tolist()]
    if circuit.name_of(node) == "Product":
        return [[*itertools.chain(*parts)] for parts in itertools.product(*below)]
    return [[(node, j), *tree] for j, trees in enumerate(below) for tree in trees]


def updated(circuit, state, x):
    """The row's log predictive density, and the state after it."""
    factors = {(n, None): student(state[n], x[circuit.links_of(n)]) for n in circuit.leaves.tolist()}
    factors |= {(n, j): alpha / state[n].sum() for n in circuit.sums.tolist() for j, alpha in enumerate(state[n])}
    trees = induced_trees(circuit, int(circuit.outputs[0]))
    masses = np.array([np.prod([factors[part] for part in tree]) for tree in trees])
    flows = dict.fromkeys(factors, 0.0)
    for tree, mass in zip(trees, masses / masses.sum(), strict=True):
        for part in tree:
            flows[part] += mass
    after = {n: matched_leaf(state[n], x[circuit.links_of(n)], flows[n, None]) for n in circuit.leaves.tolist()}
    for n in circuit.sums.tolist():
        after[n] = matched_counts(state[n], np.array([flows[n, j] for j in range(len(state[n]))]))
    return np.log(masses.sum()), after


def matched_counts(alpha, flows):
    if np.count_nonzero(alpha) < 2:
        return alpha
    weights, counts = np.array([1 - flows.sum(), *flows]), np.vstack([alpha, alpha + np.eye(len(alpha))])
    totals = counts.sum(axis=1, keepdims=True)
    mean, square = weights @ (counts / totals), weights @ (counts * (counts + 1) / (totals * (totals + 1)))
    return mean * ((mean * (1 - mean)).sum() / (square - mean**2).sum() - 1)


def matched_leaf(leaf, x, flow):
    """Matches moments over the observed variables, and keeps the distribution of the others given those."""
    seen = ~np.isnan(x)
    if not (d := seen.sum()):
        return leaf
    m, kappa, psi, nu = prior = Leaf(leaf.m[seen], leaf.kappa, leaf.psi[seen][:, seen], leaf.nu)
    r = x[seen] - m
    conjugate = Leaf(m + r / (kappa + 1), kappa + 1, psi + kappa / (kappa + 1) * np.outer(r, r), nu + 1)
    parts = [(weight, c, c.nu * np.linalg.inv(c.psi)) for weight, c in ((1 - flow, prior), (flow, conjugate))]
    mean = sum(weight * c.m for weight, c, _ in parts)
    covariance = np.linalg.inv(sum(weight * precision for weight, _, precision in parts))
    t = q = 0
    for weight, c, precision in parts:
        g = covariance @ precision
        t += weight * ((np.trace(g @ g) + np.trace(g) ** 2) / c.nu + np.trace((g - np.eye(d)) @ (g - np.eye(d))))
        q += weight * (d / c.kappa + (c.m - mean) @ precision @ (c.m - mean))
    regression, new_nu = leaf.psi[:, seen] @ np.linalg.inv(psi), max(d * (d + 1) / t, len(x) + 2)
    whole = leaf.psi / nu + regression @ (covariance - psi / nu) @ regression.T
    return Leaf(leaf.m + regression @ (mean - m), d / q, new_nu * whole, new_nu)
