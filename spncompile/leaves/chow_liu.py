"""Chow-Liu trees. A tree is a selective circuit over indicators, so it needs no kernels of its own."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from spncompile.circuit import Node, Product, Sum
from spncompile.circuit.dsl import numbers
from spncompile.errors import CircuitError
from spncompile.leaves.discrete import Categorical, Indicator


class ChowLiuTree(Product):
    """A tree-shaped Bayesian network over the variables in `scope`, each with the values 0, 1, ...

    `tree[i]` is the position in `scope` of variable i's parent, or -1 for the root. As in SPFlow,
    `log_factors[i][own value][parent's value]` is a conditional log probability; the root reads its first column.
    """

    def __init__(self, tree: Sequence[int], log_factors: ArrayLike, scope: Sequence[int]) -> None:
        with np.errstate(over="ignore"):
            factors = np.exp(numbers("a Chow-Liu tree's log_factors", log_factors, 3))
        parents, states = numbers("a Chow-Liu tree's parents", tree, 1).tolist(), factors.shape[1]
        if not len(parents) == len(scope) == len(factors) or factors.shape[2] != states:
            raise CircuitError("a Chow-Liu tree needs one parent and one square table per variable")
        below: dict[float, list[int]] = {}
        for position, parent in enumerate(parents):
            below.setdefault(parent, []).append(position)
        order = below.get(-1, [])[:1]
        for position in order:
            order += below.get(position, [])
        if not order or len(order) < len(parents):
            raise CircuitError(f"the parents {list(tree)} do not form one tree whose root is marked -1")

        given: dict[int, list[Node]] = {}  # a subtree's distribution for each value of its parent
        for position in reversed(order):
            variable, conditionals = scope[position], factors[position].T
            if position not in below:
                given[position] = [Categorical(p, variable) for p in conditionals]
                continue
            branches = [
                Product([Indicator(value, variable), *(given[child][value] for child in below[position])])
                for value in range(states)
            ]
            given[position] = [Sum(weights, branches) for weights in conditionals]
        super().__init__([given[order[0]][0]])
