"""Leaves that give mass to separate values."""

import numpy as np
from numpy.random import Generator

from spncompile.arrays import Floats
from spncompile.reference import special
from spncompile.reference.distribution import Univariate, choose, columns, locate, pick, total


class Finite(Univariate):
    """A table of ascending values and their log probabilities, both (leaves, values)."""

    def __init__(self, values: Floats, log_masses: Floats) -> None:
        super().__init__(log_masses)
        self.values = np.array(np.broadcast_to(values, log_masses.shape), float, order="C")
        self.log_masses = np.ascontiguousarray(log_masses)
        self.shares = special.softmax(log_masses, axis=1)
        self.mode = pick(self.values, log_masses.argmax(axis=1, keepdims=True))
        self.mean = self.mode + total(self.shares * (self.values - self.mode))
        self.variance = total(self.shares * (self.values - self.mean) ** 2)

    def log_density(self, x: Floats) -> Floats:
        position = locate(self.values, x)
        return np.where(pick(self.values, position) == x, pick(self.log_masses, position), -np.inf)

    def log_mass(self, lower: Floats, upper: Floats) -> Floats:
        values = self.values[:, :, None]
        inside = (lower[:, None] <= values) & (values <= upper[:, None])
        return special.log_sum(np.where(inside, self.log_masses[:, :, None], -np.inf), axis=1)

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        return np.broadcast_to(pick(self.values, choose(self.shares, rng, shape)), shape)

    def entropy(self) -> Floats:
        return _entropy(self.log_masses)


def indicator(p: Floats) -> Finite:
    return Finite(p, np.zeros_like(p))


def bernoulli(p: Floats) -> Finite:
    return Finite(np.arange(2.0), np.hstack([np.log1p(-p), np.log(p)]))


def categorical(p: Floats) -> Finite:
    return Finite(np.arange(p.shape[1], dtype=float), np.log(p))


def categorical_dictionary(p: Floats) -> Finite:
    values, masses = np.hsplit(p, 2)
    return Finite(values, np.log(masses))


def binomial(p: Floats) -> Finite:
    from scipy.special import betaln, xlog1py, xlogy

    trials, chance = columns(p)
    wins = np.arange(trials.max() + 1)
    losses = trials - wins
    log_masses = xlogy(wins, chance) + xlog1py(losses, -chance) - betaln(wins + 1, losses + 1) - np.log1p(trials)
    return Finite(wins, np.where(losses >= 0, log_masses, -np.inf))


class Poisson(Univariate):
    def __init__(self, p: Floats) -> None:
        super().__init__(p)
        self.mode, self.mean, self.variance = np.floor(p), p, p

    def log_density(self, x: Floats) -> Floats:
        return np.where((x >= 0) & (x == np.floor(x)), _log_poisson(self.mean, np.maximum(x, 0)), -np.inf)

    def log_mass(self, lower: Floats, upper: Floats) -> Floats:
        first, last = np.maximum(np.ceil(lower), 0), np.floor(upper)
        between, _ = special.log_between(self._tails(first), self._tails(last + 1))
        # Counts beyond 2**53 have no distinct successor, so the tails of a single one are equal.
        return np.where(first <= last, np.fmax(between, self.log_density(first)), -np.inf)

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        return rng.poisson(self.mean, shape).astype(float)

    def entropy(self) -> Floats:
        def of(mean: float) -> Floats:
            reach = 10 * np.sqrt(mean) + 30
            counts = np.arange(max(0, np.floor(mean - reach)), mean + reach)
            return _entropy(_log_poisson(np.array([[mean]]), counts))

        return np.vstack([of(mean) for mean in self.mean[:, 0]])

    def _tails(self, count: Floats) -> special.Tails:
        """Of fewer events than `count`, and of the rest: whether that event comes after time `mean`, or by then."""
        early, late = special.gamma_tails(np.maximum(count, 1), self.mean, np.log(self.mean))
        ends = [count <= 0, count == np.inf]
        return special.Tails(np.select(ends, [-np.inf, 0.0], late), np.select(ends, [0.0, -np.inf], early))


class Geometric(Univariate):
    def __init__(self, p: Floats) -> None:
        super().__init__(p)
        self.chance = p
        self.mode, self.mean, self.variance = np.ones_like(p), 1 / p, (1 - p) / p**2

    def log_density(self, x: Floats) -> Floats:
        return np.where((x >= 1) & (x == np.floor(x)), self._log_failures(x - 1) + np.log(self.chance), -np.inf)

    def log_mass(self, lower: Floats, upper: Floats) -> Floats:
        first = np.maximum(np.ceil(lower), 1)
        trials = np.floor(upper) - first + 1
        return self._log_failures(first - 1) + special.log_complement(self._log_failures(trials))

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        return np.floor(rng.standard_exponential(shape) / -np.log1p(-self.chance)) + 1

    def entropy(self) -> Floats:
        return -self._log_failures((1 - self.chance) / self.chance) - np.log(self.chance)

    def _log_failures(self, count: Floats) -> Floats:
        return np.where(count > 0, count * np.log1p(-self.chance), 0)


def _log_poisson(mean: Floats, count: Floats) -> Floats:
    positive = special.log_gamma_kernel(np.maximum(count, 1), mean, np.log(mean)) - np.log(count)
    return np.where(count > 0, positive, -mean)


def _entropy(log_masses: Floats) -> Floats:
    return -total(np.where(log_masses > -np.inf, np.exp(log_masses) * log_masses, 0))
