"""The hidden Chow-Liu tree: a hidden state beside each variable, and a tree over the states."""

from __future__ import annotations

from typing import Any

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Builder, Circuit, post_order
from spncompile.compiled.flow_kernel import FlowKernel
from spncompile.errors import InputError
from spncompile.learn.expectation import train
from spncompile.learn.independence import g_statistics
from spncompile.learn.stopping import Split, Trained, best_size, generator
from spncompile.learn.table import Table, Types
from spncompile.learn.units import add_units, batch_for, check_size, random_weights, table_for
from spncompile.rows import whole_number

STATES = 2, 4, 8, 16, 32
MOST_COLUMNS = 4096  # every pair is measured
SURVEYED_ROWS, MOST_BINS, BINS_IN_ALL = 5000, 8, 8192  # for the mutual information
SHARPNESS = 0.9


def hclt(
    data: Any,
    *,
    types: Types = None,
    label: int | str | None = None,
    states: int | None = None,
    epochs: int = 40,
    held_out: float = 0.1,
    seed: int = 0,
    threads: int | None = None,
) -> Circuit:
    """Finds the tree, and trains it by EM. Unless it is given, the number of `states` is chosen on held-out rows.

    A `label` is the root of the tree.
    """
    table, rng = table_for(data, types, label), generator(seed)
    if len(table.columns) > MOST_COLUMNS:
        raise InputError(f"an HCLT takes at most {MOST_COLUMNS:,} columns, not {len(table.columns):,}")
    sizes = STATES if states is None else [whole_number("states", states, least=1)]
    check_size(table, sizes[-1], len(table.columns) * sizes[-1] ** 2)
    split = Split.of(len(table), held_out, rng)
    parents = chow_liu_tree(mutual_information(table.x[rng.permutation(split.learning)[:SURVEYED_ROWS]]), table.label)

    def trained(states: int) -> Trained:
        kernel = FlowKernel(hidden_tree(table, parents, states, rng), threads=threads)
        batch, title = batch_for(len(split.learning)), f"HCLT, {states} states"
        return train(kernel, table.x, split, rng, batch=batch, epochs=epochs, title=title)

    return table.named(best_size(sizes, len(table) ** 0.5 / 6, table.x.size, trained))


def mutual_information(x: Array) -> Floats:
    """Of every two columns, in nats per row, with the values of each in a few bins of similar counts."""
    codes, sizes = np.full(x.shape, np.nan), np.ones(x.shape[1], int)
    bins = min(MOST_BINS, BINS_IN_ALL // x.shape[1])
    for at, column in enumerate(x.T):
        values, codes_of_values = np.unique(present := column[column == column], return_inverse=True)
        if len(values) > bins:
            cuts = np.unique(np.quantile(present, np.arange(1, bins) / bins, method="lower"))
            codes_of_values = np.searchsorted(cuts, present)
        codes[column == column, at], sizes[at] = codes_of_values, codes_of_values.max(initial=0) + 1
    return g_statistics(codes, sizes)[0] / (2 * len(x))


def chow_liu_tree(information: Floats, root: int | None = None) -> Array:
    """The parents in the maximum spanning tree, with -1 at the root. By default that is the tree's centre."""
    from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

    tree = minimum_spanning_tree(np.triu(information.max() + 1 - information, 1))
    if root is None:
        end = breadth_first_order(tree, 0, directed=False)[0][-1]
        order, parents = breadth_first_order(tree, end, directed=False)
        longest_path = [order[-1]]
        while longest_path[-1] != end:
            longest_path.append(parents[longest_path[-1]])
        root = longest_path[len(longest_path) // 2]
    return np.maximum(breadth_first_order(tree, root, directed=False)[1], -1)


def hidden_tree(table: Table, parents: Array, states: int, rng: np.random.Generator) -> Circuit:
    """Untrained. A variable without children shares its parent's state."""
    children: dict[int, list[int]] = {}
    for variable, parent in enumerate(parents.tolist()):
        children.setdefault(parent, []).append(variable)
    builder, ranks, given_parent = Builder(), (np.arange(states) + 0.5) / states, dict[int, Any]()
    for variable in post_order(children[-1], lambda variable: children.get(variable, [])):
        nodes: Any = add_units(builder, table, variable, ranks, SHARPNESS, rng)
        if variable in children:
            nodes = builder.products(np.column_stack([nodes, *map(given_parent.pop, children[variable])]))
        if variable in children or parents[variable] < 0:
            nodes = builder.sums(nodes, random_weights(rng, 1 if parents[variable] < 0 else states, states))
        given_parent[variable] = nodes
    return builder.build(given_parent[children[-1][0]])
