"""The normal distribution, and the distribution of its exponential."""

import math

import numpy as np

from spncompile.arrays import Floats, log
from spncompile.circuit import Requirements
from spncompile.kernel import Constants, Random, Real, Tracer, Type, Value, elementary, special
from spncompile.leaves.base import EPSILON, Formula, Smoothing


class Gaussian(Formula):
    size = statistic_count = 2

    def __init__(self, mean: float, stdev: float, scope: int) -> None:
        super().__init__(scope, [mean, stdev])

    @classmethod
    def requirements(cls, p: Floats) -> Requirements:
        yield p[:, 1] > 0, "stdev must be positive"
        yield (
            (p[:, 1] >= 1e-150) & (abs(p) <= 1e150).all(axis=1),
            "stdev must be at least 1e-150, and neither above 1e150",
        )

    @classmethod
    def mode(cls, p: Floats) -> Floats:
        return p[:, 0]

    @classmethod
    def log_peak(cls, p: Floats) -> Floats:
        return -log(p[:, 1]) - special.LOG_SQRT_2PI

    @classmethod
    def moments(cls, p: Floats) -> tuple[Floats, Floats]:
        return p[:, 0], p[:, 1] ** 2

    @classmethod
    def entropy(cls, p: Floats) -> Floats:
        return 0.5 - cls.log_peak(p)

    @classmethod
    def anchor(cls, p: Floats) -> Floats:
        return p[:, 0]

    @classmethod
    def shared_anchor(cls, anchors: Floats) -> float:
        return float(np.sort(anchors)[len(anchors) // 2])

    @classmethod
    def features(cls, x: Real, anchor: Real, real: Type) -> tuple[Real, ...]:
        return ((x - anchor).to(real),)

    @classmethod
    def coefficients(cls, p: Floats, anchor: Floats) -> Floats:
        slope = math.sqrt(0.5) / p[:, 1]
        return np.column_stack([slope, (anchor - p[:, 0]) * slope, Gaussian.log_peak(p)])

    @classmethod
    def log_density(cls, k: Tracer, features: tuple[Real, ...], c: Constants) -> Real:
        z = features[0].fma(c[0], c[1])
        return (-z).fma(z, c[2])

    @classmethod
    def statistics(cls, features: tuple[Real, ...]) -> tuple[Real, ...]:
        return features[0], features[0] * features[0]

    @classmethod
    def refit(cls, p: Floats, statistics: Floats, anchor: Floats, smoothing: Smoothing) -> Floats:
        offset, square = statistics[:, 1:].T / statistics[:, 0]
        variance = np.maximum(square - offset**2, EPSILON * square) + smoothing.stdev[:, 0] ** 2
        return np.column_stack([anchor + offset, np.sqrt(variance.clip(1e-200, 1e200))])

    @classmethod
    def roundoff(cls, p: Floats, anchor: Floats) -> Floats:
        too_wide = p[:, 1] > 1e18  # an x that overflows float32 would still have a result in range
        return np.where(too_wide, np.inf, 2 * abs(p[:, 0] - anchor) / p[:, 1])

    @classmethod
    def draw(cls, k: Tracer, random: Random, c: Constants) -> Value:
        return random.normal().fma(c.value(1), c.value(0))

    @classmethod
    def log_mass(cls, k: Tracer, lower: Value, upper: Value, c: Constants) -> Value:
        mean, stdev = c.value(0), c.value(1)
        return special.log_normal_mass((lower - mean) / stdev, (upper - mean) / stdev, (upper - lower) / stdev)


class LogNormal(Formula):
    """log x is normal, with this `mean` and `stdev`."""

    size = statistic_count = 2

    def __init__(self, mean: float, stdev: float, scope: int) -> None:
        super().__init__(scope, [mean, stdev])

    @classmethod
    def requirements(cls, p: Floats) -> Requirements:
        yield from Gaussian.requirements(p)
        yield (abs(p[:, 0]) <= 100) & (p[:, 1] <= 10), "mean must lie within 100 of zero, and stdev be at most 10"

    @classmethod
    def mode(cls, p: Floats) -> Floats:
        return np.exp(p[:, 0] - p[:, 1] ** 2)

    @classmethod
    def log_peak(cls, p: Floats) -> Floats:
        return Gaussian.log_peak(p) - p[:, 0] + p[:, 1] ** 2 / 2

    @classmethod
    def moments(cls, p: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(p[:, 0] + p[:, 1] ** 2 / 2)
        return mean, np.expm1(p[:, 1] ** 2) * mean**2

    @classmethod
    def entropy(cls, p: Floats) -> Floats:
        return Gaussian.entropy(p) + p[:, 0]

    @classmethod
    def support(cls, p: Floats) -> tuple[Floats, Floats]:
        return np.full(len(p), np.nextafter(0, 1)), np.full(len(p), np.inf)

    @classmethod
    def features(cls, x: Real, anchor: Real, real: Type) -> tuple[Real, ...]:
        return (elementary.log(x).to(real).unless(x <= 0, np.inf),)

    @classmethod
    def coefficients(cls, p: Floats, anchor: Floats) -> Floats:
        """Completing the square absorbs the factor 1/x: in log x, this is a Gaussian centred on the mode."""
        slope = math.sqrt(0.5) / p[:, 1]
        return np.column_stack([slope, (p[:, 1] ** 2 - p[:, 0]) * slope, cls.log_peak(p)])

    @classmethod
    def log_density(cls, k: Tracer, features: tuple[Real, ...], c: Constants) -> Real:
        return Gaussian.log_density(k, features, c)

    @classmethod
    def statistics(cls, features: tuple[Real, ...]) -> tuple[Real, ...]:
        return Gaussian.statistics(features)

    @classmethod
    def refit(cls, p: Floats, statistics: Floats, anchor: Floats, smoothing: Smoothing) -> Floats:
        median = np.exp((statistics[:, 1:2] / statistics[:, :1]).clip(-100, 100))
        relative = np.minimum(smoothing.stdev / median, 0.1)
        return Gaussian.refit(p, statistics, anchor, smoothing._replace(stdev=relative)).clip([-100, 0], [100, 10])

    @classmethod
    def roundoff(cls, p: Floats, anchor: Floats) -> Floats:
        return 4 * (abs(p[:, 0]) + p[:, 1] ** 2) / p[:, 1]

    @classmethod
    def draw(cls, k: Tracer, random: Random, c: Constants) -> Value:
        return elementary.exp(Gaussian.draw(k, random, c))

    @classmethod
    def log_mass(cls, k: Tracer, lower: Value, upper: Value, c: Constants) -> Value:
        lower, upper, mean, stdev = lower.maximum(0), upper.maximum(0), c.value(0), c.value(1)
        low, high = ((elementary.log(x) - mean) / stdev for x in (lower, upper))
        width = elementary.log1p((upper - lower) / lower) / stdev
        return special.log_normal_mass(low, high, width).where(upper > 0, -np.inf)
