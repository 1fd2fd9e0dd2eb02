"""The passes up and down a circuit. Values are (nodes, rows) arrays of logarithms."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit
from spncompile.circuit.conditioning import are_shifted, sources_of
from spncompile.reference import continuous, discrete, multivariate, segments
from spncompile.reference.conditional import Shifts
from spncompile.reference.distribution import Distribution
from spncompile.reference.layers import Products, Sums, layers

CHUNK_VALUES = 1 << 23  # the size of the largest array made for a chunk of rows

DISTRIBUTIONS: dict[str, Callable[[Floats], Distribution]] = {
    "Indicator": discrete.indicator,
    "Bernoulli": discrete.bernoulli,
    "Categorical": discrete.categorical,
    "CategoricalDictionary": discrete.categorical_dictionary,
    "Binomial": discrete.binomial,
    "Poisson": discrete.Poisson,
    "Geometric": discrete.Geometric,
    "Gaussian": continuous.Gaussian,
    "LogNormal": continuous.LogNormal,
    "Exponential": continuous.Exponential,
    "Gamma": continuous.Gamma,
    "Uniform": segments.Uniform,
    "Histogram": segments.Histogram,
    "PiecewiseLinear": segments.PiecewiseLinear,
    "MultivariateGaussian": multivariate.MultivariateGaussian,
}
LEAVES_AT_ONCE = 1 << 10


class Leaves(NamedTuple):
    nodes: Array  # (leaves,)
    variables: Array  # (leaves, variables of a leaf)
    distribution: Any  # which kind of Distribution it is depends on what the query admits

    def seen(self, x: Floats) -> Floats:
        """Each leaf's own columns: (leaves, rows, variables of a leaf)."""
        return x.T[self.variables].mT


class Sweeps:
    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self.layers: list[Any] = list(layers(circuit))  # of `Products` and `Sums`, and once rows are `given`, `Gates`
        self.is_known: Any = np.True_  # for each row that is given: whether the network has an answer
        targets = circuit.conditioning.targets if circuit.conditioning else np.zeros(0, int)
        is_shifted = are_shifted(circuit, sources_of(targets, len(circuit.parameters)))[circuit.leaves]
        self.leaves, self._shifted = (
            [
                Leaves(nodes[part], variables[part], DISTRIBUTIONS[family.__name__](p[part]))
                for family, nodes, variables, p in circuit.leaf_groups(circuit.leaves[chosen])
                for part in _slices(len(nodes), LEAVES_AT_ONCE)
            ]
            for chosen in (~is_shifted, is_shifted)
        )

    def given(self, x: Floats) -> "Sweeps":
        """For these rows alone, with the parameters that a conditional circuit has in each."""
        if not self.circuit.conditioning:
            return self
        given, shifts = copy(self), Shifts(self.circuit, x)
        given.layers, given.is_known = list(map(shifts.layer, self.layers)), shifts.is_known
        given.leaves = self.leaves + [own._replace(distribution=shifts.leaves(own.nodes)) for own in self._shifted]
        return given

    def chunks(self, rows: Array) -> Iterator[Floats]:
        """A few rows at a time in float64, column by column. There is at least one chunk, so results have a shape."""
        edges = (layer.children.size * layer.nodes[0].size for layer in self.layers)
        tables = (leaves.distribution.size for leaves in self.leaves)
        shifts = self.circuit.conditioning.network.widths if self.circuit.conditioning else ()
        per_row = max(self.circuit.nodes, self.circuit.variables, *edges, *tables, *shifts)
        for part in _slices(max(len(rows), 1), max(1, CHUNK_VALUES // per_row)):
            yield np.array(rows[part], np.float64, order="F")

    def up(self, rows: int, leaf: Callable[[Leaves], Floats], mix: str) -> Floats:
        """The value of every node. Products add, and sums use their method `mix`."""
        values = np.empty((self.circuit.nodes, rows))
        for leaves in self.leaves:
            values[leaves.nodes] = leaf(leaves)
        for layer in self.layers:
            inputs = values[layer.children]
            values[layer.nodes] = inputs.sum(axis=1) if isinstance(layer, Products) else getattr(layer, mix)(inputs)
        values[self.circuit.outputs] = np.where(self.is_known, values[self.circuit.outputs], -np.inf)
        return values

    def log_likelihoods(self, x: Floats) -> Floats:
        return self.up(len(x), lambda leaves: leaves.distribution.log_likelihood(leaves.seen(x)), "mixture")

    def log_probabilities(self, lower: Floats, upper: Floats) -> Floats:
        def leaf(leaves: Leaves) -> Floats:
            return leaves.distribution.log_probability(leaves.seen(lower), leaves.seen(upper))

        return self.up(len(lower), leaf, "mixture")

    def log_bests(self, x: Floats) -> Floats:
        return self.up(len(x), lambda leaves: leaves.distribution.log_best(leaves.seen(x)), "maximum")

    def at_outputs(self, values: Floats) -> Floats:
        """(rows, outputs), or (rows,) if there is one."""
        outputs = self.circuit.outputs
        return values[outputs].T if len(outputs) > 1 else values[outputs[0]].copy()

    def answers(self, values: Floats) -> Floats:
        """Likewise, with NaN where an input is not known."""
        return np.where(self.is_known, self.at_outputs(values).T, np.nan).T

    def flows(self, x: Floats, visit: Callable[[Sums, Floats], None] | None = None) -> tuple[Floats, Array]:
        """The probability that the induced tree holds each node, and which rows are impossible.

        `visit` sees each layer of sums with the flows on its edges: (blocks, sums, arity, rows).
        """
        values = self.log_likelihoods(x)
        flows = np.zeros_like(values)
        flows[self.circuit.outputs] = 1
        for layer in reversed(self.layers):
            if isinstance(layer, Products):
                np.add.at(flows, layer.children, flows[layer.nodes][:, None])
                continue
            on_edges = flows[layer.nodes][:, :, None] * layer.shares(values[layer.children])
            np.add.at(flows, layer.children, on_edges.sum(axis=1))
            if visit:
                visit(layer, on_edges)
        return flows, self.at_outputs(values) == -np.inf

    def complete(
        self,
        x: Floats,
        values: Floats,
        score: Callable[[Floats, Floats], Floats],
        fill: Callable[[Distribution, Floats], Floats],
    ) -> Floats:
        """Walks down one induced tree per possible row, and lets its leaves fill the missing values.

        Each sum follows its child of highest `score(log weights, children's values)`.
        """
        reached = np.zeros(values.shape, bool)
        reached[self.circuit.outputs] = self.at_outputs(values) > -np.inf
        for layer in reversed(self.layers):
            if isinstance(layer, Products):
                product, row = np.nonzero(reached[layer.nodes])
                reached[layer.children[product], row[:, None]] = True
            else:
                block, node, row = np.nonzero(reached[layer.nodes])
                scores = score(layer.log_weights_at(block, node, row), values[layer.children[block], row[:, None]])
                reached[layer.children[block, scores.argmax(axis=1)], row] = True
        completed = x.copy()
        for leaves in self.leaves:
            seen = leaves.seen(x)
            leaf, row, position = np.nonzero(reached[leaves.nodes][..., None] & np.isnan(seen))
            fillings = np.broadcast_to(fill(leaves.distribution, seen), seen.shape)
            completed[row, leaves.variables[leaf, position]] = fillings[leaf, row, position]
        return completed


def _slices(length: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, length, step)]
