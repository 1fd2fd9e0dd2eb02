"""What a family over one variable provides.

Methods that take `p` run at compile time, on one leaf's parameters per row. Methods that take `k` are traced into
kernel IR; each reads the `Constants` that a compile-time partner prepared.
"""

from typing import ClassVar, NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Leaf
from spncompile.kernel import Constants, Random, Real, Tracer, Type, Value

EPSILON = 2.0**-52


class Smoothing(NamedTuple):
    """What keeps a refitted leaf from ruling a value out, or from collapsing onto one."""

    pseudocount: float  # imagined rows, spread evenly over the outcomes
    stdev: Floats  # (leaves, variables): a least spread


class Univariate(Leaf):
    size: ClassVar[int]  # parameters per leaf, where that is fixed

    @classmethod
    def refit(cls, p: Floats, statistics: Floats, anchor: Floats, smoothing: Smoothing) -> Floats:
        """The likeliest parameters, for leaves that rows have reached. Without sufficient statistics, the same.

        A `Tabular` gets the flow on each of its steps. A `Formula` gets its flow, then the totals of its `statistics`.
        """
        return p

    @classmethod
    def takes(cls, variables: int, parameters: int) -> bool:
        return variables == 1 and parameters == cls.size

    @classmethod
    def mode(cls, p: Floats) -> Floats:
        raise NotImplementedError

    @classmethod
    def beside_mode(cls, p: Floats) -> Floats:
        """A point on the side of the mode where the density does not drop at once."""
        return cls.mode(p)

    @classmethod
    def log_peak(cls, p: Floats) -> Floats:
        """The log density at the mode."""
        raise NotImplementedError

    @classmethod
    def moments(cls, p: Floats) -> tuple[Floats, Floats]:
        """Mean and variance."""
        raise NotImplementedError

    @classmethod
    def entropy(cls, p: Floats) -> Floats:
        raise NotImplementedError

    @classmethod
    def support(cls, p: Floats) -> tuple[Floats, Floats]:
        """Closed bounds outside which the density is zero."""
        return np.full(len(p), -np.inf), np.full(len(p), np.inf)

    @classmethod
    def draw_constants(cls, p: Floats) -> Floats:
        return p

    @classmethod
    def draw(cls, k: Tracer, random: Random, c: Constants) -> Value:
        raise NotImplementedError

    @classmethod
    def mass_constants(cls, p: Floats) -> Floats:
        return p

    @classmethod
    def log_mass(cls, k: Tracer, lower: Value, upper: Value, c: Constants) -> Value:
        """The log probability of a closed interval with lower <= upper, in float64."""
        raise NotImplementedError


class Tabular(Univariate):
    """A density that is a step function. The compiler turns it into a table."""

    @classmethod
    def cuts(cls, p: Floats) -> Floats:
        """Ascending points such that all these densities are constant from each up to, but excluding, the next."""
        raise NotImplementedError

    @classmethod
    def log_density_at(cls, p: Floats, x: Floats) -> Floats:
        """(leaves, points), for ascending points."""
        steps = cls.step_at(p, x)
        return np.where(steps < 0, -np.inf, np.take_along_axis(cls.log_steps(p), steps, axis=1))

    @classmethod
    def log_steps(cls, p: Floats) -> Floats:
        """(leaves, steps): the log density on each step."""
        raise NotImplementedError

    @classmethod
    def step_at(cls, p: Floats, x: Floats) -> Array:
        """The step that each ascending point lies on, or -1 for none. A single row stands for all the leaves."""
        raise NotImplementedError

    @classmethod
    def log_missing(cls, p: Floats) -> Floats:
        """What summing the variable out gives."""
        return np.zeros(len(p))


class Formula(Univariate):
    """A density that is computed: `features` once per variable, then `log_density` once per leaf."""

    feature_count: ClassVar[int] = 1
    statistic_count: ClassVar[int] = 0

    @classmethod
    def statistics(cls, features: tuple[Real, ...]) -> tuple[Real, ...]:
        """What a row adds to the sufficient statistics, per unit of flow."""
        return features[: cls.statistic_count]

    @classmethod
    def anchor(cls, p: Floats) -> Floats:
        """A shift or scale that suits each leaf, applied to x before it is narrowed."""
        return np.zeros(len(p))

    @classmethod
    def shared_anchor(cls, anchors: Floats) -> float:
        """One anchor for all the leaves of a variable."""
        return float(anchors.min())

    @classmethod
    def features(cls, x: Real, anchor: Real, real: Type) -> tuple[Real, ...]:
        """Functions of x, of type `real`. The first is NaN exactly when x is."""
        raise NotImplementedError

    @classmethod
    def coefficients(cls, p: Floats, anchor: Floats) -> Floats:
        raise NotImplementedError

    @classmethod
    def log_density(cls, k: Tracer, features: tuple[Real, ...], c: Constants) -> Real:
        """NaN, which overflow can cause, counts as -inf."""
        raise NotImplementedError

    @classmethod
    def roundoff(cls, p: Floats, anchor: Floats) -> Floats:
        """The error that cancellation causes in `log_density` near the mode, in rounding errors of the number one."""
        return np.zeros(len(p))


def weighted_moments(weights: Floats, means: Floats, variances: Floats | float) -> tuple[Floats, Floats]:
    """The mean and variance of one mixture per row."""
    parts = shares(weights, 0)
    mean = (parts * means).sum(axis=1)
    return mean, (parts * (variances + (means - mean[:, None]) ** 2)).sum(axis=1)


def cumulative(masses: Floats) -> Floats:
    """The probability before each entry, per row. Entries after the last with mass get one, so no draw reaches them."""
    totals = np.cumsum(masses, axis=1)
    return np.column_stack([np.zeros(len(masses)), totals[:, :-1] / totals[:, -1:]])


def shares(counts: Array, pseudocount: float, allowed: Array | None = None) -> Floats:
    """Probabilities from the counts of each row, with the pseudocount spread over the outcomes that are allowed."""
    if allowed is None:
        smoothed = counts + pseudocount / counts.shape[1]
    else:
        smoothed = (counts + pseudocount / allowed.sum(axis=1, keepdims=True)) * allowed
    smoothed /= smoothed.sum(axis=1, keepdims=True)
    return smoothed
