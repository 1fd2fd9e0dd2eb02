"""Rewrites that keep every answer about the variables. Each is one sweep over the circuit."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from spncompile.arrays import Array, ranges
from spncompile.circuit import PRODUCT, SUM, Builder, Circuit
from spncompile.circuit.builder import Stored

DENSE_SUMS = 4  # this many sums over the same children are worth keeping as a block
SMALLEST_WEIGHT = 1e-150  # two of these can still be multiplied


def remove_zero_edges(circuit: Circuit) -> Circuit:
    """A dense block keeps its zeros, unless most of its weights are."""
    if all(weights.all() for _, weights in circuit.sum_groups()):
        return circuit
    rewrite = _Rewrite(circuit)
    for kind, nodes, children in circuit.blocks:
        weights = circuit.weights_of(nodes) if kind == SUM else None
        if weights is None or weights.all() or (len(nodes) >= DENSE_SUMS and (weights > 0).mean() > 0.25):
            rewrite.copy(kind, nodes, children)
            continue
        for node, row in zip(nodes, weights, strict=True):
            kept = [children[position] for position in np.flatnonzero(row)]
            rewrite.new[node] = rewrite.builder.sum(rewrite.renamed(kept), row[row > 0].tolist())
    return rewrite.finish().trimmed()[0]


def merge_equal_nodes(circuit: Circuit) -> Circuit:
    """Also gathers the sums that have the same children into a block, which recovers dense layers from flat files."""
    rewrite = _Rewrite(circuit)
    rewrite.new = _first_equal_leaves(circuit).tolist()
    pool, starts = circuit.parameters, circuit.parameter_start.tolist()
    known: dict[tuple[int, ...], int] = {}  # by (kind, *children): a product, or the first sum of a block
    members: dict[int, dict[int, int]] = {}  # of each block, by the hash of their weights
    grown = False
    for kind, nodes, children in circuit.blocks:
        renamed = rewrite.renamed(children)
        first = known.setdefault((kind, *(renamed if kind == SUM else sorted(renamed))), nodes[0])
        if kind == PRODUCT:
            rewrite.new[nodes[0]] = first
            continue
        if first == nodes[0] and len(nodes) == 1:
            continue  # most sums are alone, and their weights need not be read
        size = len(children)
        block = members.setdefault(first, {hash(pool[starts[first] : starts[first] + size].tobytes()): first})
        for node in nodes:
            weights = pool[starts[node] : starts[node] + size].tobytes()
            twin = block.setdefault(hash(weights), node)
            if twin == node or pool[starts[twin] : starts[twin] + size].tobytes() == weights:
                rewrite.new[node] = twin
            grown |= first != nodes[0]
    if not grown and rewrite.new == list(range(circuit.nodes)):
        return circuit
    return _redirected(
        circuit, rewrite.new, {node: first for first, block in members.items() for node in block.values()}
    )


def flatten(circuit: Circuit) -> Circuit:
    """Removes one-child nodes, and opens a product under a product, or a sum under a sum, that has no other parent."""
    parents = circuit.parent_counts.tolist()
    pool, starts = circuit.parameters, circuit.parameter_start.tolist()
    rewrite = _Rewrite(circuit)
    alias = rewrite.new
    lone: dict[int, tuple[int, list[int], list[float]]] = {}  # the nodes outside dense blocks
    for kind, nodes, children in circuit.blocks:
        node = nodes[0]
        if len(nodes) == 1 or len(children) == 1:
            for node in nodes:
                weights = pool[starts[node] : starts[node] + len(children)].tolist() if kind == SUM else []
                if len(children) == 1 and weights in ([], [1.0]):
                    alias[node] = alias[children[0]]
                    parents[alias[node]] += parents[node] - 1
                else:
                    lone[node] = kind, rewrite.renamed(children), weights

    opened: set[int] = set()
    for node in reversed(lone):
        kind, children, weights = lone[node]
        if node in opened or not any(parents[c] == 1 and c in lone and lone[c][0] == kind for c in children):
            continue
        terms, pending = [], list(zip(children, weights or [1.0] * len(children), strict=True))[::-1]
        while pending:
            child, weight = pending.pop()
            inner_kind, inner, inner_weights = lone.get(child, (None, [], []))
            if inner_kind == kind and parents[child] == 1 and min([weight, *inner_weights]) >= SMALLEST_WEIGHT:
                opened.add(child)
                pending += zip(
                    inner[::-1], [weight * w for w in inner_weights[::-1]] or [1.0] * len(inner), strict=True
                )
            else:
                terms.append((child, weight))
        lone[node] = kind, [child for child, _ in terms], [weight for _, weight in terms]
    if not opened:
        return circuit if alias == list(range(circuit.nodes)) else _redirected(circuit, alias, {})

    for kind, nodes, children in circuit.blocks:
        if len(nodes) > 1 and len(children) > 1:
            rewrite.copy(kind, nodes, children)
            continue
        for node in nodes:
            if node not in lone:
                alias[node] = alias[children[0]]
            elif node not in opened:
                _, terms_of, weights = lone[node]
                renamed = rewrite.renamed(terms_of)
                alias[node] = rewrite.builder.sum(renamed, weights) if kind == SUM else rewrite.builder.product(renamed)
    return rewrite.finish().restricted(np.setdiff1d(alias, list(opened)))


PASSES: tuple[Callable[[Circuit], Circuit], ...] = (remove_zero_edges, merge_equal_nodes, flatten)


def optimised(circuit: Circuit) -> Circuit:
    return reduce(lambda current, rewrite: rewrite(current), PASSES, circuit)


class _Rewrite:
    """Builds a circuit on top of another. `new` says which node takes the place of each."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit, self.builder = circuit, Builder(circuit)
        self.new = list(range(circuit.nodes))

    def renamed(self, nodes: list[int]) -> list[int]:
        return list(map(self.new.__getitem__, nodes))

    def copy(self, kind: int, nodes: list[int], children: list[int]) -> None:
        if (renamed := self.renamed(children)) == children:
            return
        if kind == PRODUCT:
            self.new[nodes[0]] = self.builder.product(renamed)
            return
        weights = Stored(self.circuit.parameter_start[nodes].tolist(), len(children))
        for node, copy in zip(nodes, self.builder.sums(renamed, weights), strict=True):
            self.new[node] = copy

    def finish(self) -> Circuit:
        return self.builder.rebuild(self.renamed(self.circuit.outputs.tolist()))


def _redirected(circuit: Circuit, new: list[int], leaders: dict[int, int]) -> Circuit:
    """With every edge to a node led to `new[node]`, an earlier one, and with some sums sharing their leader's links."""
    target, inner = np.array(new, np.int32), np.flatnonzero(circuit.kind <= PRODUCT)
    starts, first = np.unique(circuit.link_start[inner], return_index=True)
    edges = ranges(starts, circuit.link_count[inner[first]])
    links, link_start = circuit.links.copy(), circuit.link_start.copy()
    links[edges] = target[links[edges]]
    link_start[list(leaders)] = link_start[list(leaders.values())]
    return replace(circuit, links=links, link_start=link_start, outputs=target[circuit.outputs]).restricted(
        np.unique(target)
    )


def _first_equal_leaves(circuit: Circuit) -> Array:
    """For each leaf an equal one, no later than itself; any other node maps to itself."""
    first = np.arange(circuit.nodes)
    for _, nodes, variables, parameters in circuit.leaf_groups():
        rows = np.hstack([variables, parameters])
        _, leaders, equal = np.unique(rows.view(f"V{rows.shape[1] * 8}")[:, 0], return_index=True, return_inverse=True)
        first[nodes] = nodes[leaders[equal]]
    return first
