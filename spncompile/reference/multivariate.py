"""The Gaussian over several variables, any of which may be missing."""

import math

import numpy as np
from numpy.random import Generator

from spncompile.arrays import Floats
from spncompile.reference import special
from spncompile.reference.distribution import Distribution, total


class MultivariateGaussian(Distribution):
    def __init__(self, p: Floats) -> None:
        super().__init__(p)
        size = math.isqrt(p.shape[1])
        written = p[:, size:].reshape(-1, size, size)
        self.mean, self.covariance = p[:, None, :size], (written + written.mT) / 2

    def log_likelihood(self, x: Floats) -> Floats:
        given = _Conditioned(self, x)
        return np.where(given.missing, 0, given.log_densities()).sum(axis=-1)

    def log_best(self, x: Floats) -> Floats:
        return _Conditioned(self, x).log_densities().sum(axis=-1)

    def modes(self, x: Floats) -> Floats:
        return _Conditioned(self, x).completed(0.0)

    def draws(self, x: Floats, rng: Generator) -> Floats:
        return _Conditioned(self, x).completed(rng.standard_normal(x.shape))

    def moments(self, x: Floats) -> tuple[Floats, Floats]:
        given = _Conditioned(self, x)
        return given.completed(0.0), given.in_scope_order(np.matmul(given.factor**2, given.missing[..., None]))

    def entropy(self) -> Floats:
        stdevs = np.linalg.cholesky(self.covariance).diagonal(axis1=1, axis2=2)
        return total(np.log(stdevs) + special.LOG_SQRT_2PI + 0.5)


class _Conditioned:
    """x = mean + factor @ z for independent normals z. The observed variables come first, and so fix their own z."""

    def __init__(self, leaves: MultivariateGaussian, x: Floats) -> None:
        self.mean = leaves.mean
        self.order = np.argsort(np.isnan(x), axis=-1, stable=True)
        leaf = np.arange(len(x))[:, None, None, None]
        self.factor = np.linalg.cholesky(leaves.covariance[leaf, self.order[..., :, None], self.order[..., None, :]])
        centred = np.take_along_axis(x - leaves.mean, self.order, axis=-1)
        self.missing = np.isnan(centred)
        self.z = np.zeros(x.shape)
        for i in range(x.shape[-1]):
            unexplained = centred[..., i] - np.vecdot(self.factor[..., i, :i], self.z[..., :i])
            self.z[..., i] = np.where(self.missing[..., i], 0, unexplained / self.factor[..., i, i])

    def log_densities(self) -> Floats:
        """Of each variable, given those before it."""
        stdevs = self.factor.diagonal(axis1=-2, axis2=-1)
        return np.fmax(special.log_normal_density(self.z) - np.log(stdevs), -np.inf)

    def completed(self, noise: Floats | float) -> Floats:
        return self.mean + self.in_scope_order(self.factor @ np.where(self.missing, noise, self.z)[..., None])

    def in_scope_order(self, vectors: Floats) -> Floats:
        return np.take_along_axis(vectors[..., 0], np.argsort(self.order, axis=-1), axis=-1)
