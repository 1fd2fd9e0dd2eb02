"""Leaves whose parameters differ from row to row: generalised linear models.

A *shift* is added to a parameter on the scale of its link, so shifts of zero give the leaf as it is written. A leaf
with finitely many values needs no class here: it is a sum over its values, and its logits are shifted like any sum's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar, cast

import numpy as np

from spncompile.arrays import Floats, log
from spncompile.kernel import Constants, Value, elementary
from spncompile.leaves.base import Formula
from spncompile.leaves.counts import Poisson
from spncompile.leaves.discrete import Bernoulli, Categorical, CategoricalDictionary
from spncompile.leaves.gamma import Exponential
from spncompile.leaves.gaussian import Gaussian

MOST_LOG_SHIFT = 12.0  # of a scale, so that far inputs leave it well clear of its rounding errors
LARGEST_COUNT_MEAN = 1e9


class ShiftedLeaf:
    """One leaf in one row, as it is traced. It has a shift for each parameter, and reads its `constants`."""

    family: ClassVar[type[Formula]]
    parameters: tuple[Value, ...]
    mode: Value
    mean: Value
    variance: Value

    def __init__(self, c: Constants, shifts: Sequence[Value]) -> None:
        raise NotImplementedError

    @classmethod
    def constants(cls, p: Floats) -> Floats:
        """By default each parameter, and then the logarithm of the last."""
        return np.hstack([p, log(p[:, -1:])])

    @classmethod
    def limits(cls, p: Floats) -> Floats:
        """How far a network may shift each parameter."""
        return np.full(p.shape, MOST_LOG_SHIFT)

    def log_density(self, features: Sequence[Value]) -> Value:
        """From the family's features, with an anchor of `anchor`."""
        raise NotImplementedError

    def log_peak(self) -> Value:
        anchor = self.mode.like(self.anchor)
        return self.log_density(cast(Any, self.family.features(self.mode, anchor, self.mode.type)))

    def gradient(self, x: Value) -> tuple[Value, ...]:
        """Of the log density: with respect to each shift, and then to x."""
        raise NotImplementedError

    anchor: ClassVar[float] = 0.0  # that leaves x as it is

    @property
    def as_constants(self) -> Constants:
        """For the family's `draw` and `log_mass`."""
        return cast(Constants, _Values(self.parameters))


class _Values:
    def __init__(self, values: Sequence[Value]) -> None:
        self.value = values.__getitem__


class ShiftedGaussian(ShiftedLeaf):
    """The mean moves in units of the written deviation, and the deviation has the log link."""

    family = Gaussian

    def __init__(self, c: Constants, shifts: Sequence[Value]) -> None:
        self._unit, self._log_stdev = c.value(1), shifts[1] + c.value(2)
        self._precision = elementary.exp(-self._log_stdev)
        stdev = 1 / self._precision
        self.mode = self.mean = shifts[0].fma(self._unit, c.value(0))
        self.parameters, self.variance = (self.mean, stdev), stdev * stdev

    @classmethod
    def limits(cls, p: Floats) -> Floats:
        return np.broadcast_to([np.inf, MOST_LOG_SHIFT], p.shape)

    def log_density(self, features: Sequence[Value]) -> Value:
        z = (features[0] - self.mean) * self._precision
        return (z * -0.5).fma(z, self.log_peak())

    def log_peak(self) -> Value:
        return -self._log_stdev - math.log(2 * math.pi) / 2

    def gradient(self, x: Value) -> tuple[Value, ...]:
        z = (x - self.mean) * self._precision
        return z * self._precision * self._unit, z.fma(z, -1), -z * self._precision


class ShiftedPoisson(ShiftedLeaf):
    """The mean has the log link."""

    family = Poisson

    def __init__(self, c: Constants, shifts: Sequence[Value]) -> None:
        self._log_mean = shifts[0] + c.value(1)
        self.mean = self.variance = elementary.exp(shifts[0]) * c.value(0)
        self.parameters, self.mode = (self.mean,), self.mean.floor()

    @classmethod
    def limits(cls, p: Floats) -> Floats:
        return np.minimum(math.log(LARGEST_COUNT_MEAN) - log(p), MOST_LOG_SHIFT)

    def log_density(self, features: Sequence[Value]) -> Value:
        count, log_factorial = features
        return (count * self._log_mean).where(count > 0, 0) - self.mean - log_factorial

    def gradient(self, x: Value) -> tuple[Value, ...]:
        return x - self.mean, x.like(0)


class ShiftedExponential(ShiftedLeaf):
    """The rate has the log link."""

    family, anchor = Exponential, 1.0

    def __init__(self, c: Constants, shifts: Sequence[Value]) -> None:
        self._log_rate, self._rate = shifts[0] + c.value(1), elementary.exp(shifts[0]) * c.value(0)
        self.parameters, self.mode, self.mean = (self._rate,), self._rate.like(0), 1 / self._rate
        self.variance = self.mean * self.mean

    def log_density(self, features: Sequence[Value]) -> Value:
        return features[0].fma(-self._rate, self._log_rate)

    def gradient(self, x: Value) -> tuple[Value, ...]:
        return x.fma(-self._rate, 1), -self._rate


FORMULAS: dict[type, type[ShiftedLeaf]] = {
    shifted.family: shifted for shifted in (ShiftedGaussian, ShiftedPoisson, ShiftedExponential)
}
FINITE = Bernoulli, Categorical, CategoricalDictionary


def limits(family: type, p: Floats) -> Floats:
    """How far each parameter may be shifted: zero if not at all."""
    if family in FORMULAS:
        return FORMULAS[family].limits(p)
    is_listed_value = np.arange(p.shape[1]) < p.shape[1] // 2 * (family is CategoricalDictionary)
    return np.broadcast_to(np.where(is_listed_value | (family not in FINITE), 0, np.inf), p.shape)
