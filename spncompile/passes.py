"""Rewrites that keep every answer about the variables. Each is one sweep over the circuit."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import repeat

import numpy as np

from spncompile.arrays import Array, ranges
from spncompile.circuit import PRODUCT, SUM, Builder, Circuit
from spncompile.circuit.builder import Stored

DENSE_SUMS = 4  # this many sums over the same children are worth keeping as a block
LEAST_DENSITY = 0.1  # an edge of a lone sum costs about ten of a block's
SMALLEST_WEIGHT = 1e-150  # two of these can still be multiplied


def remove_zero_edges(circuit: Circuit, in_blocks: bool = False) -> Circuit:
    """A block loses the sums and children that only zeros lead to. Other zeros go if it is sparse, or if told to."""
    if all(weights.all() for _, weights in circuit.sum_groups()):
        return circuit
    is_needed = reached_by_weight(circuit)
    rewrite = Rewrite(circuit)
    for kind, nodes, children in circuit.blocks:
        if not (live := [node for node in nodes if is_needed[node]]):
            continue
        weights = circuit.weights_of(live) if kind == SUM else None
        if weights is None or weights.all():
            rewrite.copy(kind, live, children)
            continue
        is_used = weights.any(axis=0)
        is_dense = not in_blocks and len(live) >= DENSE_SUMS and (weights[:, is_used] > 0).mean() > LEAST_DENSITY
        if is_dense and is_used.all():
            rewrite.copy(kind, live, children)
            continue
        for rows in [slice(None)] if is_dense else [slice(at, at + 1) for at in range(len(live))]:
            is_kept = weights[rows].any(axis=0)
            kept = rewrite.renamed(np.compress(is_kept, children).tolist())
            ties = zip(circuit.parameter_start[live[rows]].tolist(), repeat(is_kept.tobytes()))
            stored = rewrite.builder.store(weights[rows][:, is_kept], ties)
            for node, copy in zip(live[rows], rewrite.builder.sums(kept, stored), strict=True):
                rewrite.new[node] = copy
    return rewrite.finish().trimmed()[0]


def reached_by_weight(circuit: Circuit) -> Array:
    """Whether a path without zero weights leads to each node."""
    is_needed = np.zeros(circuit.nodes, bool)
    is_needed[circuit.outputs] = True
    for kind, nodes, children in reversed(circuit.blocks):
        if live := [node for node in nodes if is_needed[node]]:
            is_needed[np.compress(circuit.weights_of(live).any(axis=0), children) if kind == SUM else children] = True
    return is_needed


def merge_equal_nodes(circuit: Circuit) -> Circuit:
    """Also gathers the sums that have the same children into a block, which recovers dense layers from flat files."""
    rewrite = Rewrite(circuit)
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


def remove_lone_children(circuit: Circuit) -> Circuit:
    """Leads edges past each node that only passes on its one child."""
    is_lone = (circuit.kind <= PRODUCT) & (circuit.link_count == 1)
    sums = np.flatnonzero(is_lone & (circuit.kind == SUM))
    is_lone[sums] = circuit.parameters[circuit.parameter_start[sums]] == 1
    if not (nodes := np.flatnonzero(is_lone).tolist()):
        return circuit
    new = list(range(circuit.nodes))
    for node, child in zip(nodes, circuit.links[circuit.link_start[nodes]].tolist(), strict=True):
        new[node] = new[child]
    return _redirected(circuit, new, {})


def flatten(circuit: Circuit) -> Circuit:
    """Opens a product under a product, or a sum under a sum, that has no other parent. Dense blocks stay."""
    kinds, parents = circuit.kind.tolist(), circuit.parent_counts.tolist()
    single = {nodes[0]: children for _, nodes, children in circuit.blocks if len(nodes) == 1}
    opened: set[int] = set()

    def terms_of(node: int, factor: float) -> list[tuple[int, float]]:
        weights = circuit.parameters_of(node).tolist() if kinds[node] == SUM else [1.0] * len(single[node])
        return [(child, factor * weight) for child, weight in zip(single[node], weights, strict=True)]

    def can_open(child: int, parent: int) -> bool:
        return kinds[child] == kinds[parent] and parents[child] == 1 and child in single

    def flattened(node: int) -> list[tuple[int, float]]:
        terms, pending = [], terms_of(node, 1.0)[::-1]
        while pending:
            child, weight = pending.pop()
            if can_open(child, node) and min(weight, *circuit.parameters_of(child), 1) >= SMALLEST_WEIGHT:
                opened.add(child)
                pending += terms_of(child, weight)[::-1]
            else:
                terms.append((child, weight))
        return terms

    candidates = [node for node, children in reversed(single.items()) if any(can_open(c, node) for c in children)]
    grown = {node: flattened(node) for node in candidates if node not in opened}  # from the top, so in linear time
    if not opened:
        return circuit
    rewrite = Rewrite(circuit)
    for kind, nodes, children in circuit.blocks:
        if (node := nodes[0]) in grown:
            renamed, weights = rewrite.renamed([child for child, _ in grown[node]]), [w for _, w in grown[node]]
            rewrite.new[node] = (
                rewrite.builder.sum(renamed, weights) if kind == SUM else rewrite.builder.product(renamed)
            )
        elif node not in opened:
            rewrite.copy(kind, nodes, children)
    return rewrite.finish().restricted(np.setdiff1d(rewrite.new, list(opened)))


PASSES: tuple[Callable[[Circuit], Circuit], ...] = (remove_zero_edges, remove_lone_children, merge_equal_nodes, flatten)


def optimised(circuit: Circuit) -> Circuit:
    return reduce(lambda current, rewrite: rewrite(current), PASSES, circuit)


class Rewrite:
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
