"""A *bundle* is a set of leaves that are evaluated together, because only their product is needed."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from spncompile.arrays import Array, ranges
from spncompile.circuit import PRODUCT, Circuit
from spncompile.leaves.base import Tabular
from spncompile.lowering.dataflow import Slot

TERMS_PER_TASK = 64  # bounds the rounding error of a running total


class Bundles:
    """The bundles of a circuit, and the factors that evaluating their leaves has given each so far."""

    def __init__(self, circuit: Circuit, columns: Sequence[Slot], maximising: bool = False) -> None:
        self.circuit, self.columns = circuit, columns
        self.maximising = maximising  # whether a missing variable takes its leaf's mode, or is summed out
        self.of_node: dict[int, int] = {}  # for a product, its fused leaves; for a leaf, itself alone
        self.unfused: dict[int, list[int]] = {}  # the other children of each product that has a bundle
        self.guards: list[Any] = []  # factors of the whole circuit: zero for rows that no leaf allows
        self.gates: dict[int, list[Any]] = {}  # the weights of the sums that have them per row (`shifts.py`)
        known = self._collect()
        self.factors: list[list[Any]] = [[] for _ in known]  # numbers of whichever system evaluates them
        self.is_costly = [False] * len(known)

        leaves = np.fromiter(chain.from_iterable(known), np.int64)
        order = np.argsort(leaves, kind="stable")
        self._owners = np.repeat(np.arange(len(known)), list(map(len, known)))[order]
        self._starts = np.searchsorted(leaves[order], np.arange(circuit.nodes + 1))

    def uses(self, leaves: Array) -> tuple[Array, Array]:
        """For every use of these leaves: its bundle, and the leaf's position in `leaves`."""
        starts = self._starts[leaves]
        counts = self._starts[leaves + 1] - starts
        return self._owners[ranges(starts, counts)], np.repeat(np.arange(len(leaves)), counts)

    def include(self, bundle: int, factor: Any) -> None:
        self.factors[bundle].append(factor)

    def include_leaves(self, leaves: Array, factors: Sequence[Any]) -> None:
        """Each leaf's factor, in every bundle that has the leaf."""
        for bundle, leaf in zip(*(column.tolist() for column in self.uses(leaves)), strict=True):
            self.include(bundle, factors[leaf])

    def mark_costly(self, nodes: Array) -> None:
        for node, bundle in self.of_node.items():
            self.is_costly[bundle] |= bool(nodes[node])

    def _collect(self) -> dict[tuple[int, ...], int]:
        circuit = self.circuit
        is_leaf = circuit.kind > PRODUCT
        is_table = np.array([False, False, *(issubclass(family, Tabular) for family in circuit.families)])[circuit.kind]
        # Computing a leaf again in each of many small products would cost more than reading it.
        is_popular = (is_leaf & ~is_table & (circuit.parent_counts > 2)).tolist()
        leaf = is_leaf.tolist()
        known: dict[tuple[int, ...], int] = {}
        alone = [node for node in circuit.outputs.tolist() if leaf[node]]
        for kind, nodes, children in circuit.blocks:
            leaves = [child for child in children if leaf[child]]
            if kind == PRODUCT and leaves and (len(leaves) > 2 or not any(is_popular[child] for child in leaves)):
                self.of_node[nodes[0]] = known.setdefault(tuple(leaves), len(known))
                self.unfused[nodes[0]] = [child for child in children if not leaf[child]]
            else:
                alone += leaves
        for node in alone:
            self.of_node[node] = known.setdefault((node,), len(known))
        return known


def runs(keys: Array, longest: int) -> Iterator[tuple[int, int, int]]:
    """(key, start, stop) for each run of equal keys, with a long run cut into equal pieces."""
    bounds = [0, *(np.flatnonzero(np.diff(keys)) + 1).tolist(), len(keys)]
    for key, start, stop in zip(keys[bounds[:-1]].tolist() if len(keys) else [], bounds, bounds[1:], strict=False):
        pieces = -((start - stop) // longest)
        for piece in range(pieces):
            yield key, start + (stop - start) * piece // pieces, start + (stop - start) * (piece + 1) // pieces
