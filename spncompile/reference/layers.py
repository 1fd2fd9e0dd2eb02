"""Sums and products, batched so that NumPy does the looping."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import SUM, Circuit
from spncompile.circuit.levels import levels
from spncompile.reference import special

LAYER_EDGES = 1 << 12  # keeps a layer's temporary arrays in the cache


class Products(NamedTuple):
    nodes: Array  # (products,)
    children: Array  # (products, arity)


class Sums(NamedTuple):
    """Dense blocks of one shape. A lone sum is a block of one. `inputs` are (blocks, arity, rows)."""

    nodes: Array  # (blocks, sums)
    children: Array  # (blocks, arity)
    weights: Floats  # (blocks, sums, arity)

    def mixture(self, inputs: Floats) -> Floats:
        """A block shares one scale. A sum that comes near underflow on that scale is redone on its own."""
        relative, top = special.from_top(inputs, axis=1)
        totals = self.weights @ np.exp(relative)
        result = np.log(totals) + top
        block, node, row = np.nonzero((totals < special.TINY) & (inputs > -np.inf).any(axis=1, keepdims=True))
        result[block, node, row] = special.log_sum(np.log(self.weights[block, node]) + inputs[block, :, row], axis=1)
        return result

    def maximum(self, inputs: Floats) -> Floats:
        return (np.log(self.weights)[..., None] + inputs[:, None]).max(axis=2)

    def entropy(self, inputs: Floats) -> Floats:
        surprise = np.where(self.weights > 0, -self.weights * np.log(self.weights), 0)
        return self.weights @ inputs + surprise.sum(axis=2, keepdims=True)

    def shares(self, inputs: Floats) -> Floats:
        """(blocks, sums, arity, rows): each edge's part of its sum, or zero if the sum is zero."""
        terms = log_terms(np.log(self.weights)[..., None], inputs[:, None], axis=2)
        return np.nan_to_num(special.softmax(terms, axis=2))

    def log_weights_at(self, block: Array, node: Array, row: Array) -> Floats:
        return np.log(self.weights[block, node])


def log_terms(log_weights: Floats, inputs: Floats, axis: int) -> Floats:
    """log(weight * input), up to a constant per sum. Taking that out first keeps the weights' effect on an outlier."""
    return special.from_top(np.where(log_weights > -np.inf, inputs, -np.inf), axis)[0] + log_weights


def layers(circuit: Circuit) -> Iterator[Products | Sums]:
    """Children first. No layer depends on itself."""
    level, alike = levels(circuit), defaultdict(list)
    for kind, nodes, children in circuit.blocks:
        alike[level[nodes[0]], kind, len(nodes), len(children)].append(nodes + children)
    for (_, kind, size, arity), blocks in sorted(alike.items()):
        step = max(1, LAYER_EDGES // (size * arity))
        for start in range(0, len(blocks), step):
            table = np.array(blocks[start : start + step])
            parents, links = table[:, :size], table[:, size:]
            if kind == SUM:
                weights = circuit.parameters[circuit.parameter_start[parents][..., None] + np.arange(arity)]
                yield Sums(parents, links, weights)
            else:
                yield Products(parents[:, 0], links)
