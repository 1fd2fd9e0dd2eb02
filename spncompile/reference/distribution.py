"""What the reference asks of a group of like leaves."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.random import Generator

from spncompile.arrays import Array, Floats


class Distribution(ABC):
    """`x` is (leaves, rows, variables of a leaf), and each result is conditioned on the entries that are not NaN."""

    def __init__(self, p: Floats) -> None:
        self.size = p.size  # of the largest temporary array, per row

    @abstractmethod
    def log_likelihood(self, x: Floats) -> Floats:
        """(leaves, rows), with the missing values integrated out."""

    @abstractmethod
    def log_best(self, x: Floats) -> Floats:
        """(leaves, rows), with the missing values at their modes."""

    @abstractmethod
    def modes(self, x: Floats) -> Floats:
        """Broadcasts to the shape of `x`, like the results of `draws` and `moments`. Only missing entries count."""

    @abstractmethod
    def draws(self, x: Floats, rng: Generator) -> Floats: ...

    @abstractmethod
    def moments(self, x: Floats) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def entropy(self) -> Floats:
        """(leaves, 1)."""


class Univariate(Distribution):
    """A subclass sets three columns, one entry per leaf, and has three functions of (leaves, rows) arrays."""

    mode: Floats
    mean: Floats
    variance: Floats

    @abstractmethod
    def log_density(self, x: Floats) -> Floats:
        """Only the results for finite x are used."""

    @abstractmethod
    def log_mass(self, lower: Floats, upper: Floats) -> Floats:
        """Only the results for intervals that hold some finite number are used."""

    @abstractmethod
    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats: ...

    def log_likelihood(self, x: Floats) -> Floats:
        return self._observed(x[..., 0], missing=0.0)

    def log_best(self, x: Floats) -> Floats:
        return self._observed(x[..., 0], missing=self.log_density(self.mode))

    def log_probability(self, lower: Floats, upper: Floats) -> Floats:
        low, high = np.fmax(lower[..., 0], -np.inf), np.fmin(upper[..., 0], np.inf)
        is_empty = (low > high) | (low == np.inf) | (high == -np.inf)
        return np.select([is_empty, np.isinf(low) & np.isinf(high)], [-np.inf, 0.0], self.log_mass(low, high))

    def modes(self, x: Floats) -> Floats:
        return self.mode[..., None]

    def draws(self, x: Floats, rng: Generator) -> Floats:
        return self.draw(rng, x.shape[:2])[..., None]

    def moments(self, x: Floats) -> tuple[Floats, Floats]:
        return self.mean[..., None], self.variance[..., None]

    def _observed(self, x: Floats, missing: Floats | float) -> Floats:
        # Overflow is the only way to a NaN density at a finite x, and fmax turns that into -inf.
        density = np.fmax(self.log_density(x), -np.inf)
        return np.where(np.isfinite(x), density, np.where(np.isnan(x), missing, -np.inf))


def columns(p: Floats) -> Floats:
    """Unpacks into one (leaves, 1) array per parameter."""
    return p.T[:, :, None]


def total(terms: Floats) -> Floats:
    """Each leaf's sum, as a column."""
    return terms.sum(axis=1, keepdims=True)


def pick(table: Floats, positions: Array) -> Floats:
    """Each leaf's entries at that leaf's positions."""
    return np.take(table, positions + table.shape[1] * np.arange(len(table))[:, None])


def locate(points: Floats, x: Floats) -> Array:
    """The position of the last of each leaf's ascending points that x has reached, or else 0. A binary search."""
    position, span = np.zeros((len(points), 1), np.intp), points.shape[1]
    while half := span // 2:
        position = position + half * (pick(points, position + half) <= x)
        span -= half
    return position


def choose(masses: Floats, rng: Generator, shape: tuple[int, ...]) -> Array:
    """Random positions, in proportion to each leaf's masses."""
    ends = np.cumsum(masses, axis=1)
    return locate(np.hstack([np.zeros((len(masses), 1)), ends[:, :-1]]) / ends[:, -1:], rng.random(shape))
