"""What makes a circuit conditional: a network that reads some columns of a row, and shifts the parameters by them."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats

if TYPE_CHECKING:
    from spncompile.circuit.graph import Circuit
    from spncompile.network import Network

FARTHEST_INPUT = 1e6  # in units of its scale. Within this, no sum in the network overflows or loses its digits
FIXED = -1  # the source of a parameter that nothing shifts


class Input(NamedTuple):
    """A column as the network sees it: `(x - centre) / scale` or, if it has `values`, an indicator for each."""

    column: int
    centre: float = 0.0
    scale: float = 1.0
    values: tuple[float, ...] = ()

    @property
    def width(self) -> int:
        return len(self.values) or 1


@dataclass(frozen=True, eq=False)
class Conditioning:
    network: Network
    inputs: tuple[Input, ...]
    targets: Array  # for each output of the network, the position of the parameter that it shifts
    limits: Floats  # for each output, the size to which it is clipped

    def arrays(self) -> list[Array]:
        """Everything that affects a result."""
        inputs = (np.array([own.column, own.centre, own.scale, *own.values]) for own in self.inputs)
        return [*chain.from_iterable(self.network.layers), *inputs, self.targets]


def sources_of(targets: Array, parameters: int) -> Array:
    """For each parameter, the output that shifts it."""
    sources = np.full(parameters, FIXED)
    sources[targets] = np.arange(len(targets))
    return sources


def are_shifted(circuit: Circuit, sources: Array) -> Array:
    """Whether each node has a parameter that is."""
    before = np.append(0, np.cumsum(sources != FIXED))
    return before[circuit.parameter_start + circuit.parameter_count] > before[circuit.parameter_start]


def encoded(inputs: tuple[Input, ...], x: Array) -> tuple[Floats, Array]:
    """What the network reads, and whether each row is *known*: no input is missing, unlisted or too far out."""
    parts, is_known = [], np.ones(len(x), bool)
    with np.errstate(over="ignore"):
        for column, centre, scale, values in inputs:
            own = x[:, [column]].astype(float)
            parts.append(part := own == values if values else (own - centre) / scale)
            is_known &= (part if values else abs(part) <= FARTHEST_INPUT).any(axis=1)
    return np.where(is_known[:, None], np.hstack(parts), 0.0), is_known
