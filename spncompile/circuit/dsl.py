"""Circuits as Python expressions, in SPFlow's spelling: `0.4 * (a * b) + 0.6 * c`."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spncompile.arrays import Floats
from spncompile.circuit.builder import Builder, post_order
from spncompile.circuit.graph import Circuit, Family
from spncompile.errors import CircuitError


class Node:
    """An immutable expression. It can be passed wherever a `Circuit` can."""

    children: tuple[Node, ...] = ()
    __array_ufunc__ = None  # so that `np.float64(0.4) * node` comes to `__rmul__`

    def __mul__(self, other: Node | float) -> Node:
        if isinstance(other, Real):
            return _Weighted([other], [self])
        if not isinstance(other, Node):
            return NotImplemented
        # In `0.4 * a * b` the weight belongs to the whole term.
        if isinstance(self, _Weighted):
            return _Weighted(self.weights, [_Times([self.children[0], other])])
        return _Times([self, other])

    def __rmul__(self, weight: float) -> Node:
        return self * weight if isinstance(weight, Real) else NotImplemented

    def __add__(self, other: Node) -> Node:
        return _Plus([1, 1], [self, other]) if isinstance(other, Node) else NotImplemented

    def __radd__(self, other: int) -> Node:
        return self if isinstance(other, int) and other == 0 else NotImplemented  # the start of the built-in `sum`

    def __repr__(self) -> str:
        return f"<{'Sum' if isinstance(self, Sum) else 'Product'} of {len(self.children)}>"

    @cached_property
    def circuit(self) -> Circuit:
        return _build([self])

    @property
    def variables(self) -> int:
        return self.circuit.variables

    @property
    def log_partition(self) -> float:
        return float(self.circuit.log_partitions[0])


class Product(Node):
    def __init__(self, children: Iterable[Node]) -> None:
        self.children = _nodes(children)


class Sum(Node):
    def __init__(self, weights: ArrayLike, children: Iterable[Node]) -> None:
        self.weights = tuple(numbers("weights", weights, 1).tolist())
        self.children = _nodes(children)
        if len(self.weights) != len(self.children):
            raise CircuitError(f"a Sum has {len(self.weights)} weights for {len(self.children)} children")


class Leaf(Node, Family):
    """An instance is one leaf; its class is the family."""

    def __init__(self, scope: int | Iterable[int], parameters: Iterable[float]) -> None:
        try:
            self.scope = tuple(map(operator.index, scope if isinstance(scope, Iterable) else [scope]))
        except TypeError:
            raise CircuitError(f"a leaf's scope must be a column number or a list of them, not {scope!r}") from None
        self.parameters = tuple(numbers(f"the parameters of a {type(self).__name__}", list(parameters), 1).tolist())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} over {list(self.scope)}: {', '.join(f'{p:g}' for p in self.parameters[:8])}>"


class _Times(Product):
    """`a * b`. A chain of them is one product."""


class _Plus(Sum):
    """`a + b`. A chain of them, with the weights on its terms, is one sum."""


class _Weighted(Sum):
    """`0.4 * a`."""


def as_circuit(model: Circuit | Node | Sequence[Node]) -> Circuit:
    """The circuit of an expression. A list of expressions gives a circuit with one output each."""
    if isinstance(model, Circuit):
        return model
    if isinstance(model, Node):
        return model.circuit
    if isinstance(model, list | tuple):
        return _build(_nodes(model))
    raise CircuitError(
        f"expected a circuit, not a {type(model).__name__}: read a file with spncompile.load, "
        "or another library's model with spncompile.convert"
    )


def numbers(what: str, values: Any, dimensions: int) -> Floats:
    """A user's argument as an array."""
    try:
        array = np.asarray(values, np.float64)
        if array.ndim == dimensions:
            return array
    except (TypeError, ValueError, OverflowError):
        pass
    shape = ("a number", "a list of numbers", "a matrix of numbers", "a list of matrices")[dimensions]
    raise CircuitError(f"{what} must be {shape}")


def _nodes(children: Iterable[Node]) -> tuple[Node, ...]:
    nodes = tuple(children)
    for node in nodes:
        if not isinstance(node, Node):
            raise CircuitError(f"a child must be a leaf, a Sum or a Product, not a {type(node).__name__}")
    return nodes


def _build(roots: Sequence[Node]) -> Circuit:
    uses = Counter(roots)
    for node in post_order(roots, lambda node: node.children):
        uses.update(node.children)

    def operands(node: Node) -> Iterator[tuple[float, Node]]:
        """(weight, child) pairs, with a chain of operators opened unless a part of it is used elsewhere."""
        chain = type(node) if isinstance(node, _Plus | _Times) else None
        if chain is None:
            yield from zip(getattr(node, "weights", [1.0] * len(node.children)), node.children, strict=True)
            return
        pending = list(reversed(node.children))
        while pending:
            child = pending.pop()
            if type(child) is chain and uses[child] == 1:
                pending += reversed(child.children)
            elif isinstance(child, _Weighted) and chain is _Plus:
                yield child.weights[0], child.children[0]
            else:
                yield 1.0, child

    builder = Builder()
    number: dict[Node, int] = {}
    for node in post_order(roots, lambda node: (child for _, child in operands(node))):
        if isinstance(node, Leaf):
            number[node] = builder.leaf(type(node), node.scope, node.parameters)
            continue
        terms = list(operands(node))
        children = [number[child] for _, child in terms]
        is_sum = isinstance(node, Sum)
        number[node] = builder.sum(children, [weight for weight, _ in terms]) if is_sum else builder.product(children)
    return builder.build([number[root] for root in roots])
