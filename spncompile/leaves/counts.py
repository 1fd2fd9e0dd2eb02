"""Families over unbounded whole numbers."""

import numpy as np

from spncompile.arrays import Floats, log, log_gamma
from spncompile.circuit import Requirements
from spncompile.kernel import Constants, Random, Real, Tracer, Type, Value, elementary, special
from spncompile.leaves.base import Formula, Smoothing, shares

LARGE_MEAN = 10  # where a Poisson draw changes from inversion to rejection


def _is_not_count(x: Real) -> Value:
    return (x < 0) | (x.floor() < x)


def _ceiling(x: Value) -> Value:
    return -(-x).floor()


class Poisson(Formula):
    size = statistic_count = 1
    feature_count = 2

    def __init__(self, mean: float, scope: int) -> None:
        super().__init__(scope, [mean])

    @classmethod
    def requirements(cls, p: Floats) -> Requirements:
        yield (p[:, 0] >= 0) & (p[:, 0] <= 1e8), "mean must lie between 0 and 1e8"

    @classmethod
    def mode(cls, p: Floats) -> Floats:
        return np.floor(p[:, 0])

    @classmethod
    def log_peak(cls, p: Floats) -> Floats:
        mode = cls.mode(p)
        return mode * log(np.maximum(p[:, 0], 1)) - p[:, 0] - log_gamma(mode + 1)

    @classmethod
    def moments(cls, p: Floats) -> tuple[Floats, Floats]:
        return p[:, 0], p[:, 0]

    @classmethod
    def entropy(cls, p: Floats) -> Floats:
        """Summed directly for small means; beyond them, the asymptotic series is exact to rounding."""
        from scipy.special import entr, xlogy

        small, large, counts = np.minimum(p, 200), np.maximum(p[:, 0], 200), np.arange(400.0)
        direct = entr(np.exp(xlogy(counts, small) - small - log_gamma(counts + 1))).sum(axis=1)
        series = log(2 * np.pi * np.e * large) / 2 - np.polyval([9 / 80, 19 / 360, 1 / 24, 1 / 12, 0], 1 / large)
        return np.where(p[:, 0] <= 200, direct, series)

    @classmethod
    def support(cls, p: Floats) -> tuple[Floats, Floats]:
        return np.zeros(len(p)), np.where(p[:, 0] > 0, np.inf, 0)

    @classmethod
    def features(cls, x: Real, anchor: Real, real: Type) -> tuple[Real, ...]:
        count = x.to(real)
        return count, special.log_gamma(count + 1).unless(_is_not_count(x), np.inf)

    @classmethod
    def coefficients(cls, p: Floats, anchor: Floats) -> Floats:
        return np.hstack([log(p), -p])

    @classmethod
    def log_density(cls, k: Tracer, features: tuple[Real, ...], c: Constants) -> Real:
        count, log_factorial = features
        return count.fma(c[0], c[1]).where(count > 0, c[1]) - log_factorial

    @classmethod
    def refit(cls, p: Floats, statistics: Floats, anchor: Floats, smoothing: Smoothing) -> Floats:
        rows, total = np.hsplit(statistics + smoothing.pseudocount, 2)
        return np.minimum(total / rows, 1e8)

    @classmethod
    def roundoff(cls, p: Floats, anchor: Floats) -> Floats:
        return 3 * p[:, 0] * (1 + np.log1p(p[:, 0]))

    @classmethod
    def draw(cls, k: Tracer, random: Random, c: Constants) -> Value:
        mean = c.value(0)
        result = k.variable("count", cls._draw_small(k, random, mean.where(mean < LARGE_MEAN, 0)))
        with k.when((mean >= LARGE_MEAN).any()):
            result.set(result.get().where(mean < LARGE_MEAN, cls._draw_large(random, mean.maximum(LARGE_MEAN))))
        return result.get()

    @classmethod
    def _draw_small(cls, k: Tracer, random: Random, mean: Value) -> Value:
        """Inversion: spends a uniform number on the masses of 0, 1, 2, ..."""
        first = elementary.exp(-mean)
        mass, left = k.variable("mass", first), k.variable("left", random.uniform() - first)
        count, step = k.variable("count", mean.like(0)), k.variable("step", mean.type(0))

        def is_going() -> Value:
            return (left.get() >= 0) & (mass.get() > mean.type.epsilon / 64)  # rounding may leave a little unspent

        for _ in k.repeat(lambda: is_going().any()):
            count.set((count.get() + 1).where(is_going(), count.get()))
            step.set(step.get() + 1)
            mass.set(mass.get() * mean * (1 / step.get()))
            left.set(left.get() - mass.get())
        return count.get()

    @classmethod
    def _draw_large(cls, random: Random, mean: Value) -> Value:
        """Hörmann's transformed rejection."""
        b = elementary.sqrt(mean).fma(2.53, 0.931)
        a = b.fma(0.02483, -0.059)

        def propose() -> tuple[Value, Value]:
            u, v = random.uniform() - 0.5, random.uniform()
            margin = 0.5 - abs(u)
            count = ((2 * a / margin + b) * u + mean + 0.43).floor()
            hat = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)
            under = elementary.log(hat) <= special.log_gamma_density(count + 1, mean)
            return count, (count >= 0) & ((margin >= 0.013) | (v <= margin)) & under

        return random.first_accepted(propose)

    @classmethod
    def log_mass(cls, k: Tracer, lower: Value, upper: Value, c: Constants) -> Value:
        def tails(last: Value) -> special.Tails:
            """Of the counts up to `last`, and beyond it."""
            return special.log_gamma_tails(k, last + 1, c.value(0)).swapped()

        first, last = _ceiling(lower).maximum(0), upper.floor().maximum(-1)
        first_mass = special.log_gamma_density(first + 1, c.value(0))  # far out, the two tails round to one number
        return first_mass.maximum(special.log_between(tails(first - 1), tails(last))).where(first <= last, -np.inf)


class Geometric(Formula):
    """The number of trials of probability `p` up to and including the first success: 1, 2, ..."""

    size = statistic_count = 1

    def __init__(self, p: float, scope: int) -> None:
        super().__init__(scope, [p])

    @classmethod
    def requirements(cls, p: Floats) -> Requirements:
        yield (p[:, 0] >= 1e-100) & (p[:, 0] <= 1), "p must lie between 1e-100 and 1"

    @classmethod
    def mode(cls, p: Floats) -> Floats:
        return np.ones(len(p))

    @classmethod
    def log_peak(cls, p: Floats) -> Floats:
        return log(p[:, 0])

    @classmethod
    def moments(cls, p: Floats) -> tuple[Floats, Floats]:
        return 1 / p[:, 0], (1 - p[:, 0]) / p[:, 0] ** 2

    @classmethod
    def entropy(cls, p: Floats) -> Floats:
        return np.nan_to_num(cls._rate(p)[:, 0]) * (1 - p[:, 0]) / p[:, 0] - cls.log_peak(p)

    @classmethod
    def support(cls, p: Floats) -> tuple[Floats, Floats]:
        return np.ones(len(p)), np.where(p[:, 0] < 1, np.inf, 1)

    @classmethod
    def anchor(cls, p: Floats) -> Floats:
        return p[:, 0]

    @classmethod
    def features(cls, x: Real, anchor: Real, real: Type) -> tuple[Real, ...]:
        return (((x - 1) * anchor).to(real).unless(_is_not_count(x) | (x < 1), np.inf),)

    @classmethod
    def coefficients(cls, p: Floats, anchor: Floats) -> Floats:
        return np.column_stack([-cls._rate(p)[:, 0] / anchor, cls.log_peak(p)])

    @classmethod
    def log_density(cls, k: Tracer, features: tuple[Real, ...], c: Constants) -> Real:
        return features[0].fma(c[0], c[1]).unless(features[0].equals(0), c[1])

    @classmethod
    def refit(cls, p: Floats, statistics: Floats, anchor: Floats, smoothing: Smoothing) -> Floats:
        successes_and_failures = np.column_stack([statistics[:, 0], statistics[:, 1] / anchor])
        return np.maximum(shares(successes_and_failures, smoothing.pseudocount)[:, :1], 1e-100)

    @classmethod
    def draw_constants(cls, p: Floats) -> Floats:
        return cls._rate(p)

    @classmethod
    def draw(cls, k: Tracer, random: Random, c: Constants) -> Value:
        return (random.exponential() / c.value(0)).floor() + 1

    @classmethod
    def mass_constants(cls, p: Floats) -> Floats:
        return cls._rate(p)

    @classmethod
    def log_mass(cls, k: Tracer, lower: Value, upper: Value, c: Constants) -> Value:
        rate, first = c.value(0), _ceiling(lower).maximum(1)
        count, skipped = upper.floor() - first + 1, (rate * (first - 1)).where(first > 1, 0)
        return (special.log1mexp(rate * count) - skipped).where(count > 0, -np.inf)

    @staticmethod
    def _rate(p: Floats) -> Floats:
        """The decay in log probability per failure."""
        with np.errstate(divide="ignore"):
            return -np.log1p(-p)
