"""A HyperSPN's structure: a mixture of *replicas*, each a tree of regions over its own order of the variables.

Level 0 has a region per variable, and each further level half as many. Region j joins regions 2j and 2j + 1, and the
last region also takes one that is left over. A region has `units` sums over the element-wise products of its children.
Their logits are a square *sector*, of which level 0 uses the first two columns and the root the first row.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Builder, Circuit
from spncompile.errors import CircuitError
from spncompile.leaves import Categorical

MOST_LOGITS = 1 << 25
LEAST_LOGIT = -600  # below the largest of its sum, so that no weight is too small for a float


@dataclass(frozen=True, eq=False)
class Regions:
    orders: Array  # (replicas, variables): column numbers
    units: int

    def __post_init__(self) -> None:
        if self.orders.ndim != 2 or not self.orders.size or self.units < 2:
            raise CircuitError("a HyperSPN needs a replica, a variable and two units")
        check_size(len(self.orders), self.orders.shape[1], self.units)

    @property
    def levels(self) -> list[int]:
        """The number of regions on each."""
        variables = self.orders.shape[1]
        return [variables >> level for level in range(variables.bit_length())]

    @property
    def slots(self) -> tuple[int, int]:
        """The replicas, and the sectors that each has room for. They lie level by level; the last few are idle."""
        return len(self.orders), 2 * self.orders.shape[1]

    def circuit(self, sectors: Floats, mixture: Floats, **columns: Any) -> Circuit:
        """From logits: (*slots, units, units), and one for each replica. `columns` are as in `Builder.build`."""
        builder, count = Builder(), self.orders.shape[1]
        rows = self.units if count > 1 else 1
        masses = softmax(sectors[:, :count, :rows, :2])
        nodes = builder.leaves(Categorical, self.orders.repeat(rows), masses.reshape(-1, 2)).reshape(masses.shape[:3])
        for regions in self.levels[1:]:
            weights = softmax(sectors[:, count : count + regions, : self.units if regions > 1 else 1])
            nodes, count = _level(builder, nodes, weights), count + regions
        return builder.build(builder.sums(nodes.ravel(), softmax(mixture)[None]), **columns)

    def sources(self) -> tuple[Array, Array]:
        """For each leaf and then each sum of the circuit: where its logits start, in `circuit`'s arguments joined."""
        starts = np.arange(np.prod(self.slots) * self.units).reshape(*self.slots, -1) * self.units
        parts = np.split(starts, np.cumsum(self.levels), axis=1)[:-1]
        leaves, *sums = (part.ravel() for part in (*parts[:-1], parts[-1][:, :, 0]))
        return leaves, np.concatenate([*sums, [starts.size * self.units]])


def softmax(logits: Array) -> Floats:
    """Along the last axis."""
    weights = np.exp(np.maximum(logits.astype(float) - logits.max(axis=-1, keepdims=True), LEAST_LOGIT))
    return weights / weights.sum(axis=-1, keepdims=True)


def check_size(replicas: int, variables: int, units: int) -> None:
    if 2 * replicas * variables * units**2 > MOST_LOGITS:
        raise CircuitError(f"this HyperSPN would have more than {MOST_LOGITS:,} weights: use fewer replicas or units")


def _level(builder: Builder, below: Array, weights: Floats) -> Array:
    """From the nodes of one level, as (replicas, regions, units), to those of the next."""
    replicas, regions, rows, units = weights.shape
    pairs = below[:, : 2 * regions - 2].reshape(replicas, regions - 1, 2, units).swapaxes(2, 3).reshape(-1, 2)
    last = below[:, 2 * regions - 2 :].swapaxes(1, 2).reshape(replicas * units, -1)
    products = np.hstack([builder.products(children).reshape(replicas, -1) for children in (pairs, last)])
    blocks = zip(products.reshape(-1, units), weights.reshape(-1, rows, units), strict=True)
    return np.reshape([builder.sums(*block) for block in blocks], (replicas, regions, rows))
