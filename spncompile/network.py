"""`Network`: a small multilayer perceptron, as the arrays that are saved, trained and compiled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from spncompile.arrays import Floats
from spncompile.errors import CircuitError


class Layer(NamedTuple):
    weights: Floats  # (outputs, inputs)
    biases: Floats  # (outputs,)


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Immutable affine layers, with a ReLU after each but the last. One layer alone is a linear model."""

    layers: tuple[Layer, ...]

    def __post_init__(self) -> None:
        if not self.layers:
            raise CircuitError("a network needs a layer")
        for at, (weights, biases) in enumerate(self.layers):
            if weights.ndim != 2 or biases.shape != weights.shape[:1] or not weights.size:
                raise CircuitError(f"layer {at} of the network needs a matrix of weights, and a bias for each row")
            if at and weights.shape[1] != (given := len(self.layers[at - 1].biases)):
                raise CircuitError(f"layer {at} of the network takes {weights.shape[1]} inputs, but is given {given}")
            if not (np.isfinite(weights).all() and np.isfinite(biases).all()):
                raise CircuitError(f"layer {at} of the network has a parameter that is not finite")
            weights.flags.writeable = biases.flags.writeable = False

    @staticmethod
    def of(layers: Sequence[tuple[ArrayLike, ArrayLike]]) -> Network:
        """From copies of (weights, biases)."""
        try:
            copies = tuple(Layer(np.array(weights, float), np.array(biases, float)) for weights, biases in layers)
        except (TypeError, ValueError, OverflowError):
            raise CircuitError("a network is a list of layers, each a matrix of weights and a list of biases") from None
        return Network(copies)

    @staticmethod
    def random(widths: Sequence[int], rng: np.random.Generator) -> Network:
        """Uniform within one over the root of a layer's inputs. `widths` starts with that of the input."""
        drawn = (rng.uniform(-1, 1, (outputs, inputs + 1)) / inputs**0.5 for inputs, outputs in pairwise(widths))
        return Network.of([(both[:, :-1], both[:, -1]) for both in drawn])

    def __repr__(self) -> str:
        return f"<Network: {' -> '.join(map(str, self.widths))}>"

    @property
    def widths(self) -> list[int]:
        """Of the input, and of each layer's output."""
        return [self.layers[0].weights.shape[1], *(len(layer.biases) for layer in self.layers)]

    @property
    def parameter_count(self) -> int:
        return sum(layer.weights.size + layer.biases.size for layer in self.layers)

    def __call__(self, x: ArrayLike, dtype: DTypeLike = float) -> Floats:
        """Along the last axis of `x`."""
        values = np.asarray(x, dtype)
        for at, (weights, biases) in enumerate(self.layers):
            values = (np.maximum(values, 0) if at else values) @ np.asarray(weights.T, dtype) + np.asarray(
                biases, dtype
            )
        return values
