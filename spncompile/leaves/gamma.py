"""Waiting times."""

import numpy as np

from spncompile.arrays import Floats, log, log_gamma
from spncompile.circuit import Requirements
from spncompile.kernel import Constants, Random, Real, Tracer, Type, Value, elementary, special
from spncompile.leaves.base import EPSILON, Formula, Smoothing


class _WaitingTime(Formula):
    """The last parameter is a rate."""

    @classmethod
    def requirements(cls, p: Floats) -> Requirements:
        yield (p > 0).all(axis=1), "its parameters must be positive"
        yield ((p >= 1e-100) & (p <= 1e100)).all(axis=1), "its parameters must lie between 1e-100 and 1e100"

    @classmethod
    def support(cls, p: Floats) -> tuple[Floats, Floats]:
        return np.zeros(len(p)), np.full(len(p), np.inf)

    @classmethod
    def anchor(cls, p: Floats) -> Floats:
        return p[:, -1]


class Exponential(_WaitingTime):
    """With rate `l`."""

    size = statistic_count = 1

    def __init__(self, l: float, scope: int) -> None:
        super().__init__(scope, [l])

    @classmethod
    def mode(cls, p: Floats) -> Floats:
        return np.zeros(len(p))

    @classmethod
    def log_peak(cls, p: Floats) -> Floats:
        return log(p[:, 0])

    @classmethod
    def moments(cls, p: Floats) -> tuple[Floats, Floats]:
        return 1 / p[:, 0], p[:, 0] ** -2.0

    @classmethod
    def entropy(cls, p: Floats) -> Floats:
        return 1 - cls.log_peak(p)

    @classmethod
    def features(cls, x: Real, anchor: Real, real: Type) -> tuple[Real, ...]:
        return ((x * anchor).to(real).unless(x < 0, np.inf),)

    @classmethod
    def coefficients(cls, p: Floats, anchor: Floats) -> Floats:
        return np.column_stack([-p[:, 0] / anchor, cls.log_peak(p)])

    @classmethod
    def log_density(cls, k: Tracer, features: tuple[Real, ...], c: Constants) -> Real:
        return features[0].fma(c[0], c[1])

    @classmethod
    def refit(cls, p: Floats, statistics: Floats, anchor: Floats, smoothing: Smoothing) -> Floats:
        mean = np.maximum(statistics[:, 1] / statistics[:, 0] / anchor, smoothing.stdev[:, 0])
        return 1 / mean.clip(1e-99, 1e99)[:, None]

    @classmethod
    def draw(cls, k: Tracer, random: Random, c: Constants) -> Value:
        return random.exponential() / c.value(0)

    @classmethod
    def log_mass(cls, k: Tracer, lower: Value, upper: Value, c: Constants) -> Value:
        rate, start = c.value(0), lower.maximum(0)
        return special.log1mexp(rate * (upper - start).maximum(0)) - rate * start


class Gamma(_WaitingTime):
    """With shape `alpha` and rate `beta`. As in SPFlow, x = 0 is read as 2**-52, where the density is finite."""

    size = feature_count = statistic_count = 2

    def __init__(self, alpha: float, beta: float, scope: int) -> None:
        super().__init__(scope, [alpha, beta])

    @classmethod
    def requirements(cls, p: Floats) -> Requirements:
        yield from super().requirements(p)
        yield (p[:, 0] >= 1e-8) & (p[:, 0] <= 1e8), "alpha must lie between 1e-8 and 1e8"

    @classmethod
    def mode(cls, p: Floats) -> Floats:
        return np.maximum(p[:, 0] - 1, 0) / p[:, 1]

    @classmethod
    def log_peak(cls, p: Floats) -> Floats:
        (alpha, beta), mode = p.T, cls.mode(p)
        x = beta * np.where(mode > 0, mode, EPSILON)
        return (alpha - 1) * log(x) - x + log(beta) - log_gamma(alpha)

    @classmethod
    def moments(cls, p: Floats) -> tuple[Floats, Floats]:
        alpha, beta = p.T
        return alpha / beta, alpha / beta**2

    @classmethod
    def entropy(cls, p: Floats) -> Floats:
        from scipy.special import digamma

        alpha, beta = p.T
        return alpha - log(beta) + log_gamma(alpha) + (1 - alpha) * digamma(alpha)

    @classmethod
    def features(cls, x: Real, anchor: Real, real: Type) -> tuple[Real, ...]:
        x = x.unless(x.equals(0), EPSILON)
        return *Exponential.features(x, anchor, real), elementary.log(x).to(real)

    @classmethod
    def coefficients(cls, p: Floats, anchor: Floats) -> Floats:
        alpha, beta = p.T
        return np.column_stack([-beta / anchor, alpha * log(beta) - log_gamma(alpha), alpha - 1])

    @classmethod
    def log_density(cls, k: Tracer, features: tuple[Real, ...], c: Constants) -> Real:
        return features[1].fma(c[2], Exponential.log_density(k, features, c))

    @classmethod
    def refit(cls, p: Floats, statistics: Floats, anchor: Floats, smoothing: Smoothing) -> Floats:
        """The shape solves log(alpha) - digamma(alpha) = gap, by Newton's method on its inverse."""
        from scipy.special import digamma, polygamma

        mean = 1 / Exponential.refit(p, statistics, anchor, smoothing)[:, 0]
        gap = np.maximum(log(mean) - statistics[:, 2] / statistics[:, 0], 1e-8)
        alpha = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        for _ in range(4):
            alpha = 1 / (1 / alpha + (log(alpha) - digamma(alpha) - gap) / (alpha - alpha**2 * polygamma(1, alpha)))
        alpha = np.minimum(alpha, (mean / np.maximum(smoothing.stdev[:, 0], 1e-4 * mean)) ** 2).clip(1e-8, 1e8)
        return np.column_stack([alpha, (alpha / mean).clip(1e-100, 1e100)])

    @classmethod
    def roundoff(cls, p: Floats, anchor: Floats) -> Floats:
        alpha, beta = p.T
        unbounded = alpha < 1  # the density near zero exceeds any peak
        return np.where(unbounded, np.inf, 4 * alpha * (1 + abs(log(alpha / beta))))

    @classmethod
    def draw(cls, k: Tracer, random: Random, c: Constants) -> Value:
        """Marsaglia and Tsang's rejection method; a shape below one is raised by one, then corrected."""
        alpha = c.value(0)
        d = (alpha + 1).where(alpha < 1, alpha) - 1 / 3
        spread = 1 / elementary.sqrt(9 * d)

        def propose() -> tuple[Value, Value]:
            z = random.normal()
            root = z.fma(spread, 1)
            v = root * root * root
            return d * v, (v > 0) & (-random.exponential() < z * z / 2 + d * (1 - v + elementary.log(v)))

        correction = elementary.exp(-random.exponential() / alpha).where(alpha < 1, 1)
        return random.first_accepted(propose) * correction / c.value(1)

    @classmethod
    def log_mass(cls, k: Tracer, lower: Value, upper: Value, c: Constants) -> Value:
        alpha, beta = c.value(0), c.value(1)
        low, high = lower.maximum(0) * beta, upper.maximum(0) * beta
        width = (upper.maximum(0) - lower.maximum(0)) * beta
        middle = low + width / 2
        midpoint_rule = special.log_gamma_density(alpha, middle) + elementary.log(width)
        is_narrow = width * (1 + (alpha + 1) / middle) < 1e-3
        tails = (special.log_gamma_tails(k, alpha, end) for end in (low, high))
        least_gap = (width * (1 - alpha / low)).where(low > 2 * alpha + 2, 0)  # the hazard rate is at least this
        return midpoint_rule.where(is_narrow, special.log_between(next(tails), next(tails), least_gap))
