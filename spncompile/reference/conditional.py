"""The nodes of a conditional circuit, as they are in each row of a chunk."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit
from spncompile.circuit.conditioning import FIXED, encoded, sources_of
from spncompile.reference import continuous, discrete, special
from spncompile.reference.distribution import Distribution
from spncompile.reference.layers import Products, Sums, log_terms


def _normalised(logits: Floats, axis: int) -> Floats:
    relative, _ = special.from_top(logits, axis)
    return relative - np.expand_dims(special.log_sum(relative, axis), axis)


def _finite(values: Floats, logits: Floats) -> discrete.Finite:
    return discrete.Finite(values, _normalised(logits, axis=1))


# From the parameters as they are written, and their shifts.
LINKS: dict[str, Callable[[Floats, Floats], Distribution]] = {
    "Bernoulli": lambda p, s: _finite(np.arange(2.0), np.hstack([np.log1p(-p), np.log(p) + s])),
    "Categorical": lambda p, s: _finite(np.arange(p.shape[1], dtype=float), np.log(p) + s),
    "CategoricalDictionary": lambda p, s: _finite(np.hsplit(p, 2)[0], np.hsplit(np.log(p) + s, 2)[1]),
    "Poisson": lambda p, s: discrete.Poisson(p * np.exp(s)),
    "Exponential": lambda p, s: continuous.Exponential(p * np.exp(s)),
    "Gaussian": lambda p, s: continuous.Gaussian(
        np.column_stack([p[:, 0] + p[:, 1] * s[:, 0], p[:, 1] * np.exp(s[:, 1])])
    ),
}


class Gates(NamedTuple):
    """Like `Sums`, but the weights have an axis of rows, and are logarithms because they may be far too small."""

    nodes: Array
    children: Array
    log_weights: Floats  # (blocks, sums, arity, rows)

    def mixture(self, inputs: Floats) -> Floats:
        return special.log_sum(self.log_weights + inputs[:, None], axis=2)

    def maximum(self, inputs: Floats) -> Floats:
        return (self.log_weights + inputs[:, None]).max(axis=2)

    def shares(self, inputs: Floats) -> Floats:
        return np.nan_to_num(special.softmax(log_terms(self.log_weights, inputs[:, None], axis=2), axis=2))

    def log_weights_at(self, block: Array, node: Array, row: Array) -> Floats:
        return self.log_weights[block, node, :, row]


class PerRow(Distribution):
    """Each leaf in each row is a leaf of its own, which sees one row."""

    def __init__(self, each: Any, leaves: int, rows: int) -> None:
        self._each, self._shape = each, (leaves, rows)

    def log_likelihood(self, x: Floats) -> Floats:
        return self._each.log_likelihood(x.reshape(-1, 1, 1)).reshape(self._shape)

    def log_best(self, x: Floats) -> Floats:
        return self._each.log_best(x.reshape(-1, 1, 1)).reshape(self._shape)

    def log_probability(self, lower: Floats, upper: Floats) -> Floats:
        return self._each.log_probability(lower.reshape(-1, 1, 1), upper.reshape(-1, 1, 1)).reshape(self._shape)

    def modes(self, x: Floats) -> Floats:
        return self._each.mode.reshape(x.shape)

    def draws(self, x: Floats, rng: Generator) -> Floats:
        return self._each.draws(x.reshape(-1, 1, 1), rng).reshape(x.shape)

    def moments(self, x: Floats) -> tuple[Floats, Floats]:
        return self._each.mean.reshape(x.shape), self._each.variance.reshape(x.shape)

    def masses(self, chosen: Array, values: Floats) -> Floats:
        """(chosen leaves, rows, values), of leaves with finitely many."""
        own, shares = (a.reshape(*self._shape, a.shape[1])[chosen] for a in (self._each.values, self._each.shares))
        return shares @ (own[:, :1].mT == values)

    def entropy(self) -> Floats:
        return self._each.entropy().reshape(self._shape)


class Shifts:
    """What the network makes of some rows."""

    def __init__(self, circuit: Circuit, x: Floats) -> None:
        conditioning = circuit.conditioning
        assert conditioning
        inputs, self.is_known = encoded(conditioning.inputs, x)
        outputs = conditioning.network(inputs).clip(-conditioning.limits, conditioning.limits)
        self._circuit, self._shifts = circuit, np.vstack([outputs.T, np.zeros(len(x))])  # the last is for FIXED
        self._sources = sources_of(conditioning.targets, len(circuit.parameters))

    def layer(self, layer: Products | Sums) -> Products | Sums | Gates:
        if isinstance(layer, Products) or ((sources := self._sources_of(layer.nodes)) == FIXED).all():
            return layer
        written, is_gate = np.log(layer.weights)[..., None], (sources != FIXED).any(axis=2)[..., None, None]
        gates = _normalised(written + self._shifts[sources], axis=2)
        return Gates(layer.nodes, layer.children, np.where(is_gate, gates, written))

    def leaves(self, nodes: Array) -> PerRow:
        """Of one family and shape."""
        circuit, shifts = self._circuit, self._shifts[self._sources_of(nodes)].mT  # (leaves, rows, parameters)
        p = np.repeat(circuit.parameters[self._positions(nodes)], shifts.shape[1], axis=0)
        return PerRow(LINKS[circuit.name_of(nodes[0])](p, shifts.reshape(p.shape)), *shifts.shape[:2])

    def _positions(self, nodes: Array) -> Array:
        return self._circuit.parameter_start[nodes][..., None] + np.arange(self._circuit.parameter_count[nodes.flat[0]])

    def _sources_of(self, nodes: Array) -> Array:
        return self._sources[self._positions(nodes)]
