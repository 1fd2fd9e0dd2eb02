"""A belief about a circuit's parameters, and the tables that tell the kernel where everything is.

A sum has a Dirichlet: one count per child. A leaf over d variables has a Normal-Wishart (m, kappa, Psi, nu), kept as
kappa, nu, m, and the factors of Psi / nu = L D L' by columns, with D in place of L's unit diagonal. The factors are in
units of the leaf's first standard deviations. Every number is a pair: its value, and what rounding has left over.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from spncompile.arrays import Array, Floats, ranges
from spncompile.circuit import PRODUCT, SUM, Circuit
from spncompile.circuit.graph import FIRST_LEAF
from spncompile.circuit.validate import is_decomposable
from spncompile.errors import UnsupportedError
from spncompile.kernel import Type
from spncompile.leaves import Gaussian, MultivariateGaussian
from spncompile.support import require_plain

PRIOR_ROWS = 100  # how much a model that comes without a belief is trusted
KAPPA, NU, MEAN = range(3)
RECORD = "kind", "links", "count", "numbers"  # of a node: where its links and its numbers start
MOST_NUMBERS = 1 << 26
FLOAT32_RANGE = 1e25  # leaves room for the rows that lie far out
JITTER = 1e-10  # on a correlation matrix, which must be positive definite to make a leaf


class Layout:
    """The part that learning does not change."""

    def __init__(self, circuit: Circuit) -> None:
        _require_support(circuit)
        self.circuit, counts = circuit, circuit.link_count
        kind = np.minimum(circuit.kind, FIRST_LEAF)
        sizes = np.select([kind == SUM, kind == PRODUCT], [counts, 0], MEAN + counts * (counts + 3) // 2)
        self.size, self.sum_edges = int(sizes.sum()), int(counts[kind == SUM].sum())
        if self.size > MOST_NUMBERS:
            raise UnsupportedError(f"a belief may have {MOST_NUMBERS:,} numbers, and this one would have {self.size:,}")
        self.widest = int(counts[circuit.leaves].max())
        # The sums' numbers come first, so they also number the edges; the leaves' links do, so they number the units.
        by_kind = np.argsort(kind, kind="stable")
        self.numbers_start, self.links_start = _starts(sizes, by_kind), _starts(counts, by_kind[::-1])
        self.nodes = np.column_stack([kind, self.links_start, counts, self.numbers_start]).astype(np.int32)
        self.links = circuit.links[ranges(circuit.link_start[by_kind[::-1]], counts[by_kind[::-1]])]
        self.units = np.empty(counts[circuit.leaves].sum())
        for family, nodes, _, p in circuit.leaf_groups():
            self.units[self._places(nodes)[0]] = np.sqrt(np.diagonal(_moments(family, p)[1], axis1=1, axis2=2))

    def prior(self) -> tuple[Floats, Floats]:
        """The weakest belief that centres on the circuit's parameters, and what each imagined row adds to it."""
        circuit, weakest, per_row = self.circuit, np.zeros(self.size), np.zeros(self.size)
        reach = _reach(circuit)
        for nodes, weights in circuit.sum_groups():
            places = self.numbers_start[nodes, None] + np.arange(weights.shape[1])
            weakest[places], per_row[places] = weights * weights.shape[1], weights * reach[nodes, None]
        for family, nodes, _, p in circuit.leaf_groups():
            (mean, covariance), (links, means, factors) = _moments(family, p), self._places(nodes)
            units, starts, size = self.units[links], self.numbers_start[nodes], mean.shape[1]
            root = np.linalg.cholesky(covariance / (units[:, :, None] * units[:, None, :]))
            pivots = np.diagonal(root, axis1=1, axis2=2)[:, None, :]
            columns, rows = np.triu_indices(size)
            weakest[factors] = np.where(np.eye(size), pivots**2, root / pivots)[:, rows, columns]
            weakest[means], weakest[starts + KAPPA], weakest[starts + NU] = mean, 1, size + 2
            per_row[starts + KAPPA] = per_row[starts + NU] = reach[nodes]
        return weakest, per_row

    def expected(self, numbers: Floats) -> Circuit:
        """The circuit with the mean weights, means and precisions."""
        circuit, parameters = self.circuit, self.circuit.parameters.copy()
        for nodes, weights in circuit.sum_groups():
            edges = np.arange(weights.shape[1])
            counts = numbers[self.numbers_start[nodes, None] + edges]
            parameters[circuit.parameter_start[nodes, None] + edges] = counts / counts.sum(axis=1, keepdims=True)
        for family, nodes, _, _ in circuit.leaf_groups():
            mean, covariance = self.gaussians(numbers, nodes)
            size = mean.shape[1]
            spread = np.sqrt(covariance) if family is Gaussian else covariance * (1 + JITTER * np.eye(size))
            p = np.hstack([mean, spread.reshape(len(nodes), -1)])
            parameters[circuit.parameter_start[nodes, None] + np.arange(p.shape[1])] = p
        return replace(circuit, parameters=parameters, log_partitions=np.zeros(1))

    def gaussians(self, numbers: Floats, nodes: Array) -> tuple[Floats, Floats]:
        """m and Psi / nu, of leaves of one size."""
        links, means, factors = self._places(nodes)
        size = links.shape[1]
        columns, rows = np.triu_indices(size)
        packed = np.zeros((len(nodes), size, size))
        packed[:, rows, columns] = numbers[factors]
        pivots = np.diagonal(packed, axis1=1, axis2=2)[:, None, :]
        root = np.where(np.eye(size), 1, packed) * np.sqrt(pivots) * self.units[links][:, :, None]
        return numbers[means], root @ root.swapaxes(1, 2)

    def tables(self, real: Type) -> dict[str, Array]:
        """By the names of the kernel's buffers."""
        units = np.column_stack([1 / self.units, np.log(self.units)]).astype(real.dtype)
        return {"nodes": self.nodes.ravel(), "links": self.links, "units": units.ravel()}

    def workspace(self) -> dict[str, int]:
        """Likewise. `vectors` has room for a residual and for each variable that it lacks."""
        nodes, vectors = self.circuit.nodes, self.widest * (2 * self.widest + 1)
        return {"values": nodes, "flows": nodes, "shares": max(self.sum_edges, 1), "vectors": vectors}

    def as_pairs(self, numbers: Floats, real: Type) -> Array:
        """(size, 2), as the kernel keeps them."""
        if real is Type.F32 and max(abs(numbers).max(), self.units.max(), 1 / self.units.min()) > FLOAT32_RANGE:
            raise UnsupportedError(
                f"update in float32 needs means within {FLOAT32_RANGE:g} of zero, and standard deviations from "
                f"{1 / FLOAT32_RANGE:g} to {FLOAT32_RANGE:g}: rescale the data, or use float64"
            )
        rounded = numbers.astype(real.dtype)
        return np.column_stack([rounded, (numbers - rounded).astype(real.dtype)])

    def _places(self, leaves: Array) -> tuple[Array, Array, Array]:
        """Of the links, the means and the factors of leaves of one size."""
        size, means = int(self.circuit.link_count[leaves[0]]), self.numbers_start[leaves, None] + MEAN
        variables = np.arange(size)
        factors = means + size + np.arange(size * (size + 1) // 2)
        return self.links_start[leaves, None] + variables, means + variables, factors


def _require_support(circuit: Circuit) -> None:
    require_plain(circuit, "update")
    if others := sorted(set(circuit.leaf_counts) - {Gaussian.__name__, MultivariateGaussian.__name__}):
        raise UnsupportedError(f"update needs Gaussian or MultivariateGaussian leaves, not {' or '.join(others)}")
    if len(circuit.outputs) > 1:
        raise UnsupportedError(f"update needs one output, not {len(circuit.outputs)}: choose with circuit.output(i)")
    assert is_decomposable(circuit)  # only leaves of a single value may overlap
    owners = np.flatnonzero(circuit.parameter_count)
    owners = owners[np.argsort(circuit.parameter_start[owners], kind="stable")]
    if (is_tied := np.diff(circuit.parameter_start[owners]) < circuit.parameter_count[owners[:-1]]).any():
        first, second = owners[is_tied.argmax() :][:2].tolist()
        raise UnsupportedError(
            f"update needs independent parameters, but nodes {first} and {second} ({circuit.name_of(first)}) are tied"
        )


def _starts(sizes: Array, order: Array) -> Array:
    starts = np.empty(len(sizes), np.int64)
    starts[order] = np.cumsum(sizes[order]) - sizes[order]
    return starts


def _moments(family: type, p: Floats) -> tuple[Floats, Floats]:
    return (p[:, :1], p[:, 1:, None] ** 2) if family is Gaussian else MultivariateGaussian.parts(p)


def _reach(circuit: Circuit) -> Floats:
    """The share of the circuit's own samples that pass through each node."""
    reach = np.zeros(circuit.nodes)
    reach[circuit.outputs] = 1
    for kind, nodes, children in reversed(circuit.blocks):
        np.add.at(reach, children, reach[nodes] @ circuit.weights_of(nodes) if kind == SUM else reach[nodes[0]])
    return reach
