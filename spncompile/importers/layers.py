"""What the tensor libraries have in common. A layer is an array of node numbers, shaped like the library's tensor."""

from bisect import bisect_right
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from spncompile.arrays import Array, Floats
from spncompile.circuit import Builder, Circuit, Family
from spncompile.circuit.builder import Stored
from spncompile.importers.objects import Features, sigmoid
from spncompile.leaves import Bernoulli, Categorical

PADDING = -1  # in place of a node: the constant one, over no variable
_SATURATED_LOGIT = 20  # beyond this, a float64 p no longer holds 1 - p to float32's precision


class Layers:
    """Adds whole layers. An `origin` names where parameters come from; equal ones of one origin are tied."""

    def __init__(self) -> None:
        self.builder = Builder()
        self._first_nodes: list[int] = []
        self._names: list[str] = []
        self._stored: dict[Hashable, tuple[Floats, Stored]] = {}

    def begin(self, name: str) -> None:
        """Messages about the nodes added from now on use this name."""
        self._first_nodes.append(len(self.builder))
        self._names.append(f"layer {len(self._names)}, {name}")

    def leaves(self, family: type[Family], variables: ArrayLike, parameters: Floats, origin: Hashable) -> Array:
        """The last axis of `parameters` holds one leaf's; `variables` is broadcast over the others."""
        shape = parameters.shape[:-1]
        rows = self._tied(parameters.reshape(-1, parameters.shape[-1]), origin)
        return self.builder.leaves(family, np.broadcast_to(variables, shape).ravel(), rows).reshape(shape)

    def bernoullis(self, variables: ArrayLike, logits: Floats, origin: Hashable) -> Array:
        if logits.max() > _SATURATED_LOGIT:
            return self.leaves(Categorical, variables, sigmoid(logits[..., None] * [-1, 1]), origin)
        return self.leaves(Bernoulli, variables, sigmoid(logits[..., None]), origin)

    def products(self, operands: Sequence[Array] | Array) -> Array:
        """Element by element, with broadcasting."""
        factors = np.stack(np.broadcast_arrays(*operands), axis=-1)
        rows = factors.reshape(-1, len(operands))
        if len(operands) > 1 and PADDING not in rows:
            return self.builder.products(rows).reshape(factors.shape[:-1])
        return np.reshape([self._product(row[row != PADDING].tolist()) for row in rows], factors.shape[:-1])

    def outer_products(self, operands: Sequence[Array] | Array) -> Array:
        """Every combination along the last axis, the first operand varying slowest."""
        choices = np.indices([operand.shape[-1] for operand in operands])
        return self.products([operand[..., choice.ravel()] for operand, choice in zip(operands, choices, strict=True)])

    def sums(self, children: Array, weights: Floats, origin: Hashable) -> Array:
        """Dense blocks: (..., inputs) and (..., outputs, inputs) give (..., outputs), with broadcasting."""
        shape = np.broadcast_shapes(children.shape[:-1], weights.shape[:-2])
        outputs, inputs = weights.shape[-2:]
        stored = self._tied(weights.reshape(-1, inputs), origin)
        starts = np.broadcast_to(np.reshape(stored.starts, weights.shape[:-1]), (*shape, outputs))
        children = np.broadcast_to(children, (*shape, inputs))
        result = np.full((*shape, outputs), PADDING)
        for block in np.ndindex(shape):
            if (children[block] != PADDING).any():  # only normalised sums are ever padded
                result[block] = self.builder.sums(children[block].tolist(), Stored(starts[block].tolist(), inputs))
        return result

    def mixtures(self, children: Array, weights: Floats, origin: Hashable) -> Array:
        """One sum over each last axis."""
        return self.sums(children, weights[..., None, :], origin)[..., 0]

    def build(self, outputs: Array, features: Features, log_scale: ArrayLike = 0.0) -> Circuit:
        return self.builder.build(outputs.ravel(), features=features, log_scale=log_scale, locate=self._locate)

    def _product(self, factors: list[int]) -> int:
        if len(factors) > 1:
            return self.builder.product(factors)
        return factors[0] if factors else PADDING

    def _tied(self, rows: Floats, origin: Hashable) -> Stored:
        if origin not in self._stored or not np.array_equal(self._stored[origin][0], rows):
            self._stored[origin] = rows, self.builder.store(rows)
        return self._stored[origin][1]

    def _locate(self, node: int) -> str:
        return self._names[bisect_right(self._first_nodes, node) - 1]
