"""Sums, tails and integrals as logarithms, accurate far below the smallest float."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats

LOG_SQRT_2PI = math.log(2 * math.pi) / 2
TINY = 1e-250  # anything lost to underflow is negligible beside a larger result


class Tails(NamedTuple):
    """The log probabilities on the two sides of a point."""

    below: Floats
    above: Floats


def from_top(terms: Floats, axis: int) -> tuple[Floats, Floats]:
    """The terms less their largest, and that largest. It is finite even if they are all -inf."""
    top = terms.max(axis=axis, keepdims=True, initial=np.finfo(float).min)
    return terms - top, top


def log_sum(terms: Floats, axis: int) -> Floats:
    relative, top = from_top(terms, axis)
    return np.log(np.exp(relative).sum(axis=axis)) + top.squeeze(axis)


def softmax(terms: Floats, axis: int) -> Floats:
    """NaN where all terms are -inf."""
    shares = np.exp(from_top(terms, axis)[0])
    return shares / shares.sum(axis=axis, keepdims=True)


def log_complement(log_p: Floats) -> Floats:
    return np.where(log_p < -1, np.log1p(-np.exp(log_p)), np.log(-np.expm1(log_p)))


def log_between(start: Tails, end: Tails) -> tuple[Floats, Array]:
    """The log probability between two points, and where it is a difference of nearly equal numbers."""
    leftwards = end.below < start.above
    whole, excess = np.where(leftwards, end.below, start.above), np.where(leftwards, start.below, end.above)
    ratio = np.fmin(excess - whole, 0)
    return whole + log_complement(ratio), ratio > -0.01


def log_integral(
    log_density: Callable[[Floats], Floats], tails: Callable[[Floats], Tails], start: Floats, end: Floats, width: Floats
) -> Floats:
    """From the tails, or by quadrature where they cancel. `width` is `end - start`, but known more accurately."""
    difference, is_narrow = log_between(tails(start), tails(end))
    points, weights = np.polynomial.legendre.leggauss(8)
    terms = [
        log_density(start + width * (1 + point) / 2) + np.log(weight / 2)
        for point, weight in zip(points, weights, strict=True)
    ]
    quadrature = log_sum(np.array(terms), axis=0) + np.log(width)
    return np.where(is_narrow & np.isfinite(quadrature), quadrature, difference)


def log_normal_density(z: Floats) -> Floats:
    return -(z / 2) * z - LOG_SQRT_2PI


def normal_tails(z: Floats) -> Tails:
    from scipy.special import log_ndtr

    return Tails(log_ndtr(z), log_ndtr(-z))


def log_gamma_kernel(shape: Floats, x: Floats, log_x: Floats) -> Floats:
    """log(x^shape exp(-x) / Gamma(shape)), measured from its peak at x = shape so that large terms do not cancel."""
    from scipy.special import gammaln

    stirling = np.log(shape) / 2 - LOG_SQRT_2PI - np.polyval([1 / 1260, 0, -1 / 360, 0, 1 / 12, 0], 1 / shape)
    peak = np.where(shape < 100, shape * np.log(shape) - shape - gammaln(shape), stirling)
    excess = (x - shape) / shape
    near, far = shape * (np.log1p(excess) - excess), shape * (log_x - np.log(shape)) - (x - shape)
    return peak + np.where(abs(excess) < 0.5, near, far)


def gamma_tails(shape: Floats, x: Floats, log_x: Floats) -> Tails:
    """Of the gamma distribution with rate one.

    Beyond four deviations SciPy's functions lose digits for large shapes, and then underflow. There the outer tail is
    nearly exponential in log x, which suits Gauss-Laguerre quadrature.
    """
    from scipy.special import gammainc, gammaincc

    below, above, distance = gammainc(shape, x), gammaincc(shape, x), x - shape
    integral = np.zeros(distance.shape)
    for point, weight in zip(*np.polynomial.laguerre.laggauss(48), strict=True):
        step = point / distance
        integral += weight * np.exp(-x * (np.expm1(step) - step))
    outer = log_gamma_kernel(shape, x, log_x) + np.log(integral / abs(distance))
    outer = np.where(np.isnan(outer), -np.inf, outer)
    inner = log_complement(outer)
    is_far = (distance**2 > 16 * np.maximum(shape, 1)) | (below < TINY)
    return Tails(
        np.where(is_far, np.where(distance < 0, outer, inner), np.log(below)),
        np.where(is_far, np.where(distance < 0, inner, outer), np.log(above)),
    )
