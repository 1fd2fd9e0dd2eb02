"""The Gaussian over several variables."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from spncompile.arrays import Floats
from spncompile.circuit import Requirements
from spncompile.circuit.dsl import Leaf, numbers
from spncompile.errors import CircuitError
from spncompile.leaves.base import Smoothing


class MultivariateGaussian(Leaf):
    """With covariance `sigma`, in the order of `scope`. Parameters: the mean, then the covariance row by row."""

    def __init__(self, mean: ArrayLike, sigma: ArrayLike, scope: Sequence[int]) -> None:
        centre = numbers("a MultivariateGaussian's mean", mean, 1)
        covariance = numbers("a MultivariateGaussian's sigma", sigma, 2)
        super().__init__(scope, [*centre, *covariance.ravel()])
        if (size := len(self.scope)) != len(centre) or covariance.shape != (size, size):
            raise CircuitError(f"a MultivariateGaussian over {size} variables needs {size} means and a square sigma")

    @classmethod
    def takes(cls, variables: int, parameters: int) -> bool:
        return parameters == variables * (variables + 1)

    @classmethod
    def parts(cls, p: Floats) -> tuple[Floats, Floats]:
        """Means (n, d) and covariances (n, d, d)."""
        size = math.isqrt(p.shape[1])
        covariance = p[:, size:].reshape(-1, size, size)
        return p[:, :size], (covariance + covariance.swapaxes(1, 2)) / 2

    @classmethod
    def requirements(cls, p: Floats) -> Requirements:
        yield (abs(p) <= 1e150).all(axis=1), "its parameters must lie within 1e150 of zero"
        mean, covariance = cls.parts(np.clip(p, -1e150, 1e150))
        stdev = np.sqrt(np.maximum(np.diagonal(covariance, axis1=1, axis2=2), 1e-150))
        scale = stdev[:, :, None] * stdev[:, None, :]
        written = p[:, mean.shape[1] :].reshape(covariance.shape)
        yield (abs(written - covariance) <= 1e-5 * scale).all(axis=(1, 2)), "sigma must be symmetric"
        yield np.linalg.eigvalsh(covariance / scale)[:, 0] > 1e-12, "sigma must be positive definite"

    @classmethod
    def log_peak(cls, p: Floats) -> Floats:
        return -np.linalg.slogdet(2 * np.pi * cls.parts(p)[1])[1] / 2

    @classmethod
    def entropy(cls, p: Floats) -> Floats:
        return math.isqrt(p.shape[1]) / 2 - cls.log_peak(p)

    @classmethod
    def refit(cls, p: Floats, statistics: Floats, anchor: Floats, smoothing: Smoothing) -> Floats:
        """From the flow, the totals of the offsets from the anchor, and those of their products' lower triangle."""
        size, means = anchor.shape[1], statistics[:, 1:] / statistics[:, :1]
        offset, (i, j), diagonal = means[:, :size], np.tril_indices(size), np.arange(size)
        squares = np.empty((len(p), size, size))
        squares[:, i, j] = squares[:, j, i] = means[:, size:]
        covariance = squares - offset[:, :, None] * offset[:, None, :]
        rounding = 1e-11 * squares[:, diagonal, diagonal] + 1e-100  # keeps it positive definite
        covariance[:, diagonal, diagonal] += smoothing.stdev**2 + rounding
        return np.hstack([anchor + offset, covariance.reshape(len(p), -1)])
