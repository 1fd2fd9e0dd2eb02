"""Gamma functions and tail probabilities, in logarithms so that they hold far from the mode."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spncompile.kernel.elementary import exp, log, log1p, polynomial
from spncompile.kernel.ir import Value
from spncompile.kernel.tracer import Index, R, Tracer, routine

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156
STIRLING_FROM = 8  # where that series is exact to rounding

# A Chebyshev interpolant of Q(z) exp(z**2 / 2) / t in 2t - 1, where Q is the normal upper tail and t = 4 / (4 + z).
NORMAL_TAIL = (
    0.18882128260393766, 0.15197416049296986, 0.09678435018562132, 0.04663046449016037, 0.015099143719911575,
    0.0018850472358860912, -0.000869923047402114, -0.00040770455279482115, 3.3335723690176773e-05,
    5.7773381091339235e-05, -4.754267894996255e-07, -8.784988440422674e-06, 1.744587712137196e-07,
    1.4776505374660427e-06, -1.4872011688387835e-07, -2.5255323808822146e-07, 5.755795093706158e-08,
    3.707088771504552e-08, -1.3572599260148918e-08, -3.2772394922064035e-09, 1.5672032286543583e-09,
)  # fmt: skip


class Tails(NamedTuple):
    """The log probabilities below and above a point."""

    below: Value
    above: Value

    def swapped(self) -> Tails:
        return Tails(self.above, self.below)


def log_sum(k: Tracer, count: Index, term: Callable[[Value], Value]) -> Value:
    """log(sum(exp(term(i)))). Each term is traced twice."""
    first = term(k.tile.type(0))
    largest, total = k.variable("largest", first), k.variable("total", first.like(0))
    for i in k.range(count):
        largest.set(term(i).maximum(largest.get()))
    for i in k.range(count):
        total.set(total.get() + exp(term(i) - largest.get()))
    return largest.get() + log(total.get())


@routine
def log1mexp(x: Value) -> Value:
    """log(1 - exp(-x)) for x >= 0."""
    is_small = x < 0.01
    return log(x.where(is_small, 1 - exp(-x))) + polynomial(x, [0, -1 / 2, 1 / 24, 0, -1 / 2880]).where(is_small, 0)


def log_between(low: Tails, high: Tails, least_gap: Value | float = 0) -> Value:
    """The log probability between two points, as the difference of whichever tails are the smaller.

    `least_gap` is a lower bound on the difference of their logarithms, for where rounding would hide it.
    """
    on_left = high.below < low.above
    outer, inner = high.below.where(on_left, low.above), low.below.where(on_left, high.above)
    return outer + log1mexp((outer - inner).maximum(least_gap))


@routine
def _log_normal_tail(z: Value) -> Value:
    t = 4 / (z + 4)
    return log(t * polynomial(t.fma(2, -1), NORMAL_TAIL)) - z * 0.5 * z


def log_normal_mass(low: Value, high: Value, width: Value) -> Value:
    """Of the standard normal. The width is given apart, because the ends may have lost it to rounding."""

    def tails(z: Value) -> Tails:
        outer = _log_normal_tail(abs(z))
        inner = log1mexp(-outer)
        return Tails(outer.where(z < 0, inner), inner.where(z < 0, outer))

    middle = low + width * 0.5
    midpoint_rule = log(width) - middle * 0.5 * middle - LOG_SQRT_2PI
    between = log_between(tails(low), tails(high), (width * low.maximum(-high)).maximum(0))
    return midpoint_rule.where(width * (abs(middle) + 1) < 1e-3, between)


def _stirling_remainder(x: R) -> R:
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, STIRLING)


@routine
def log_gamma(x: R) -> R:
    """Of a positive number."""
    is_small = x < STIRLING_FROM
    rising = x
    for step in range(1, STIRLING_FROM):
        rising = rising * (x + step)
    z = (x + STIRLING_FROM).where(is_small, x)
    result = (z - 0.5) * (log(z) - 1) + (LOG_SQRT_2PI - 0.5) + _stirling_remainder(z) - log(rising.where(is_small, 1))
    return result.unless(x.equals(1) | x.equals(2), 0)  # sparse counts would repeat any error there


@routine
def log_gamma_ratio(a: Value, h: Value) -> Value:
    """log(gamma(a + h) / (gamma(a) a**h)), for a >= 1 and 0 <= h <= 10,000. Nothing cancels when a is large."""
    rising, z = h / a + 1, a + STIRLING_FROM
    for step in range(1, STIRLING_FROM):
        rising = rising * (h / (a + step) + 1)
    shifted = (z + h - 0.5) * log1p(h / z) - h + (_stirling_remainder(z + h) - _stirling_remainder(z))
    return shifted + h * log(z / a) - log(rising)


@routine
def log_gamma_density(a: Value, x: Value) -> Value:
    """Of shape a and rate one. For a large shape, the terms that would cancel are combined first."""
    log_x, u = log(x), (x - a) / a
    log_ratio = log1p(u).where(u > -0.5, log_x - log(a))
    combined = a * (log_ratio - u) + log(a) * 0.5 - LOG_SQRT_2PI - _stirling_remainder(a)
    return (a * log_x - x - log_gamma(a)).where(a < STIRLING_FROM, combined) - log_x


def log_gamma_tails(k: Tracer, a: Value, x: Value) -> Tails:
    """Of the gamma distribution with shape a >= 0 and rate one, at x >= 0. Either may be infinite."""
    all_below = a.equals(0) | x.equals(np.inf)
    all_above = ~all_below & (a.equals(np.inf) | x.equals(0))
    a, x = (value.unless(all_below | all_above, 1) for value in (a, x))
    on_left = x < a + 1
    series = _gamma_series(k, a, x.where(on_left, 0))
    fraction = _gamma_fraction(k, a.unless(on_left, 1), x.unless(on_left, 2))
    near = log_gamma_density(a, x) + log(x) + log(series.where(on_left, fraction))
    far = log1mexp(-near.minimum(0))
    return Tails(
        near.where(on_left, far).unless(all_below, 0).unless(all_above, -np.inf),
        far.where(on_left, near).unless(all_above, 0).unless(all_below, -np.inf),
    )


def _gamma_series(k: Tracer, a: Value, x: Value) -> Value:
    """The sum over n of x**n / (a (a + 1) ... (a + n))."""
    term, total, shape = (k.variable(name, start, True) for name, start in (("term", 1 / a), ("sum", 1 / a), ("a", a)))
    for _ in k.repeat(lambda: (term.get() > total.get() * (x.type.epsilon / 4)).any()):
        shape.set(shape.get() + 1)
        term.set(term.get() * x / shape.get())
        total.set(total.get() + term.get())
    return total.get()


def _gamma_fraction(k: Tracer, a: Value, x: Value) -> Value:
    """Legendre's continued fraction for the upper tail, by Lentz's method."""
    start = x - a + 1
    c, d = k.variable("c", start.like(np.inf)), k.variable("d", 1 / start, True)
    value, n = k.variable("fraction", 1 / start, True), k.variable("n", x.type(0))
    unsettled = k.variable("unsettled", start > 0, True)
    for _ in k.repeat(lambda: unsettled.get().any()):
        n.set(n.get() + 1)
        numerator, denominator = n.get() * (a - n.get()), n.get().fma(2, start)
        c.set(denominator + numerator / c.get())
        d.set(1 / numerator.fma(d.get(), denominator))
        change = c.get() * d.get()
        value.set(value.get() * change.where(unsettled.get(), 1))
        unsettled.set(unsettled.get() & (abs(change - 1) > 8 * x.type.epsilon))
    return value.get()
