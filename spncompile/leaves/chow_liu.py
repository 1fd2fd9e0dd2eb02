"""Chow-Liu trees. A tree is a selective circuit over indicators, so it needs no kernels of its own."""

import reprlib
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from spncompile.circuit import Leaf, Node, Product, Sum
from spncompile.circuit.dsl import numbers
from spncompile.errors import CircuitError
from spncompile.leaves.discrete import Categorical, Indicator

Made = TypeVar("Made")


class ChowLiuTree(Product):
    """A tree-shaped Bayesian network over the variables in `scope`, each with the values 0, 1, ...

    `tree[i]` is the position in `scope` of variable i's parent, or -1 for the root. As in SPFlow,
    `log_factors[i][own value][parent's value]` is a conditional log probability; the root reads its first column.
    """

    def __init__(self, tree: Sequence[int], log_factors: ArrayLike, scope: Sequence[int]) -> None:
        super().__init__([add_chow_liu_tree(_Expressions(), tree, log_factors, scope)])


class _Maker(Protocol[Made]):
    """A `Builder`, which makes node numbers, or its counterpart that makes expressions."""

    def leaf(self, family: type[Leaf], variables: Sequence[int], parameters: Sequence[float]) -> Made: ...
    def product(self, children: Sequence[Made]) -> Made: ...
    def sum(self, children: Sequence[Made], weights: Sequence[float]) -> Made: ...


class _Expressions:
    def leaf(self, family: Any, variables: Sequence[int], parameters: Sequence[float]) -> Node:
        return family(parameters[0] if family is Indicator else parameters, variables[0])

    def product(self, children: Sequence[Node]) -> Node:
        return Product(children)

    def sum(self, children: Sequence[Node], weights: Sequence[float]) -> Node:
        return Sum(weights, children)


def add_chow_liu_tree(maker: _Maker[Made], tree: ArrayLike, log_factors: ArrayLike, scope: Sequence[int]) -> Made:
    """Adds the nodes of a `ChowLiuTree` with these arguments, and returns its root."""
    with np.errstate(over="ignore"):
        factors = np.exp(numbers("a Chow-Liu tree's log_factors", log_factors, 3))
    parents, states = numbers("a Chow-Liu tree's parents", tree, 1).tolist(), factors.shape[1]
    if not len(parents) == len(scope) == len(factors) or not factors.shape[2] == states > 0:
        raise CircuitError("a Chow-Liu tree needs one parent and one square table per variable")
    below: dict[float, list[int]] = {}
    for position, parent in enumerate(parents):
        below.setdefault(parent, []).append(position)
    order = below.get(-1, [])[:1]
    for position in order:
        order += below.get(position, [])
    if not order or len(order) < len(parents):
        raise CircuitError(f"the parents {reprlib.repr(tree)} do not form one tree whose root is marked -1")

    # A missing value gives a leaf the factor one, not its rounded table's total; so that total moves to the parent.
    with np.errstate(all="ignore"):  # validation refuses whatever is not finite
        for position in set(order[1:]) - below.keys():
            totals = factors[position].sum(axis=0)
            factors[position] /= totals
            factors[int(parents[position])] *= totals[:, None]

    conditionals = factors.swapaxes(1, 2).tolist()
    del conditionals[order[0]][1:]
    given: dict[int, list[Made]] = {}  # a subtree's distribution for each value of its parent
    for position in reversed(order):
        variable = [scope[position]]
        if position not in below:
            given[position] = [maker.leaf(Categorical, variable, p) for p in conditionals[position]]
            continue
        branches = [
            maker.product(
                [maker.leaf(Indicator, variable, [value]), *(given[child][value] for child in below[position])]
            )
            for value in range(states)
        ]
        given[position] = [maker.sum(branches, weights) for weights in conditionals[position]]
    return given[order[0]][0]
