"""Leaves whose density is one formula."""

import numpy as np
from numpy.random import Generator

from spncompile.arrays import Floats
from spncompile.reference import special
from spncompile.reference.distribution import Univariate, columns


class Gaussian(Univariate):
    def __init__(self, p: Floats) -> None:
        super().__init__(p)
        self.mean, self.stdev = columns(p)
        self.mode, self.variance = self.mean, self.stdev**2

    def log_density(self, x: Floats) -> Floats:
        return special.log_normal_density((x - self.mean) / self.stdev) - np.log(self.stdev)

    def log_mass(self, lower: Floats, upper: Floats) -> Floats:
        return self.log_mass_across(lower, upper, upper - lower)

    def log_mass_across(self, lower: Floats, upper: Floats, width: Floats) -> Floats:
        start, end = (lower - self.mean) / self.stdev, (upper - self.mean) / self.stdev
        return special.log_integral(special.log_normal_density, special.normal_tails, start, end, width / self.stdev)

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        return rng.normal(self.mean, self.stdev, shape)

    def entropy(self) -> Floats:
        return np.log(self.stdev) + special.LOG_SQRT_2PI + 0.5


class LogNormal(Univariate):
    def __init__(self, p: Floats) -> None:
        super().__init__(p)
        self.exponent = Gaussian(p)
        centre, spread = self.exponent.mean, self.exponent.variance
        self.mode, self.mean = np.exp(centre - spread), np.exp(centre + spread / 2)
        self.variance = np.expm1(spread) * np.exp(2 * centre + spread)

    def log_density(self, x: Floats) -> Floats:
        return np.where(x > 0, self.exponent.log_density(np.log(x)) - np.log(x), -np.inf)

    def log_mass(self, lower: Floats, upper: Floats) -> Floats:
        return self.exponent.log_mass_across(*_in_logarithms(lower, upper))

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        return np.exp(self.exponent.draw(rng, shape))

    def entropy(self) -> Floats:
        return self.exponent.entropy() + self.exponent.mean


class Exponential(Univariate):
    def __init__(self, p: Floats) -> None:
        super().__init__(p)
        self.rate = p
        self.mode, self.mean, self.variance = np.zeros_like(p), 1 / p, 1 / p**2

    def log_density(self, x: Floats) -> Floats:
        return np.where(x >= 0, np.log(self.rate) - self.rate * x, -np.inf)

    def log_mass(self, lower: Floats, upper: Floats) -> Floats:
        start, end = np.maximum(lower, 0), np.maximum(upper, 0)
        return special.log_complement(-self.rate * (end - start)) - self.rate * start

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        return rng.exponential(self.mean, shape)

    def entropy(self) -> Floats:
        return 1 - np.log(self.rate)


class Gamma(Univariate):
    def __init__(self, p: Floats) -> None:
        super().__init__(p)
        self.shape, self.rate = columns(p)
        self.mode = np.maximum(self.shape - 1, 0) / self.rate
        self.mean, self.variance = self.shape / self.rate, self.shape / self.rate**2

    def log_density(self, x: Floats) -> Floats:
        x = np.where(x == 0, np.finfo(float).eps, x)  # SPFlow's convention keeps the density at 0 finite
        kernel = special.log_gamma_kernel(self.shape, self.rate * x, np.log(self.rate) + np.log(x))
        return np.where(x > 0, kernel - np.log(x), -np.inf)

    def log_mass(self, lower: Floats, upper: Floats) -> Floats:
        return special.log_integral(self._log_density_of_log, self._tails_of_log, *_in_logarithms(lower, upper))

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        return rng.standard_gamma(self.shape, shape) / self.rate

    def entropy(self) -> Floats:
        from scipy.special import digamma

        peak = special.log_gamma_kernel(self.shape, self.shape, np.log(self.shape))
        expected_log = digamma(self.shape)  # of x times the rate
        return expected_log - np.log(self.rate) - peak + self.shape * (np.log(self.shape) - expected_log)

    def _log_density_of_log(self, log_x: Floats) -> Floats:
        return special.log_gamma_kernel(self.shape, self.rate * np.exp(log_x), np.log(self.rate) + log_x)

    def _tails_of_log(self, log_x: Floats) -> special.Tails:
        return special.gamma_tails(self.shape, self.rate * np.exp(log_x), np.log(self.rate) + log_x)


def _in_logarithms(lower: Floats, upper: Floats) -> tuple[Floats, Floats, Floats]:
    """The start, end and width of an interval's positive part, on a logarithmic axis."""
    start, end = np.maximum(lower, 0), np.maximum(upper, 0)
    return np.log(start), np.log(end), np.log1p((end - start) / start)
