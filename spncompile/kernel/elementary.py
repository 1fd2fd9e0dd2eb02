"""exp, log and their parts, from arithmetic and bit operations alone. No target needs a maths library."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from spncompile.kernel.ir import Real, Type, Value
from spncompile.kernel.pair import Pair, narrow, widen
from spncompile.kernel.tracer import R, routine

LOG_4 = math.log(4)
POWER_LIMIT = 0.2501

# Chebyshev interpolants: 4**f on [-1/4, 1/4], and (log(1 + u) - u) / u**2 on [-1/4, 1/2].
POWER_OF_4 = 1, 1.38629436, 0.960893989, 0.444030493, 0.154661894, 0.0428201668
LOG_REST = (
    -0.5,
    0.333333954,
    -0.250001539,
    0.199935925,
    -0.166476441,
    0.144384567,
    -0.131228769,
    0.106256293,
    -0.04738243,
)


def polynomial(x: R, coefficients: Sequence[float]) -> R:
    """Coefficients come lowest power first."""
    result = x.lift(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def _layout(type: Type) -> tuple[int, int]:
    """The number of fraction bits, and the exponent's bias."""
    info = np.finfo(type.dtype)
    return int(info.nmant), info.maxexp - 1


@routine
def exponent(x: Value) -> Value:
    """floor(log2 x) of a normal positive number, and -inf of zero."""
    fraction_bits, bias = _layout(x.type)
    field = (x.bitcast(x.type.integer) >> fraction_bits).to(Type.I32)
    return (field - bias).to(x.type).where(x > 0, -np.inf)


@routine
def mantissa(x: Value) -> Value:
    """x / 2**exponent(x), and 1 for zero."""
    fraction_bits, bias = _layout(x.type)
    return ((x.bitcast(x.type.integer) & ((1 << fraction_bits) - 1)) | (bias << fraction_bits)).bitcast(x.type)


@routine
def scale(x: Value, n: Value) -> Value:
    """x * 2**n for whole n up to the largest exponent. A factor below the normal range may count as zero."""
    fraction_bits, bias = _layout(x.type)
    field = (n + bias).maximum(0).to(Type.I32).to(x.type.integer)
    return x * (field << fraction_bits).bitcast(x.type)


@routine
def floor(x: Value) -> Value:
    whole = x.type(2.0 ** _layout(x.type)[0])  # from here on, floats have no fraction
    shift = (-whole).where(x < 0, whole)
    nearest = ((x + shift) - shift).where(abs(x) < whole, x)
    return (nearest - 1).where(x < nearest, nearest)


def split_exp(x: Real, real: Type) -> tuple[Value, Value]:
    """(m, e) with exp(x) = m * 4**e, where 2e is whole and m is within [0.7, 1.42]. NaN counts as -inf.

    The base is 4 so that e is in range whenever x is.
    """
    rounder = 1.5 * 2.0 ** (_layout(real)[0] - 1)
    e = narrow(x, real).maximum(-np.inf).fma(1 / LOG_4, rounder) - rounder
    return _power_of_4(narrow(x.fma(1 / LOG_4, -widen(e, x.type)), real)), e


@routine
def _power_of_4(f: Value) -> Value:
    """For |f| <= 1/4. Where e is too large to have a fraction, f is noise, and is clipped."""
    taylor = [LOG_4**n / math.factorial(n) for n in range(14)]
    return polynomial(f.maximum(-POWER_LIMIT).minimum(POWER_LIMIT), POWER_OF_4 if f.type is Type.F32 else taylor)


@routine
def exp(x: Value) -> Value:
    bias = _layout(x.type)[1]
    m, e = split_exp(x, x.type)
    e = e.maximum(-bias).minimum(bias)
    half = e.floor()  # two steps reach both ends of the range
    return scale(scale(m, half), e + e - half)


@routine
def log(x: R) -> R:
    """NaN for a negative number."""
    stored = x.type.stored
    fraction_bits, bias = _layout(stored)
    is_tiny, is_huge = x < 2.0 ** (2 - bias), x > 2.0 ** (bias - 2)
    shift = stored(fraction_bits + 2).where(is_tiny, stored(-4).where(is_huge, 0))
    normal = _scaled(x.where(x > 0, 1), shift)
    e = exponent(narrow(normal, stored) * (4 / 3))
    result = x.lift(widen(e - shift, x.type)).fma(math.log(2), log_near_one(_scaled(normal, -e) - 1))
    return result.where(x > 0, x.lift(-np.inf).where(x.equals(0), np.nan)).unless(x.equals(np.inf), x)


def log_near_one(u: R) -> R:
    """log(1 + u), from u = -1/4 to 1/2."""
    if u.type is Type.F32:
        return (u * u).fma(polynomial(u, LOG_REST), u)
    s = u / (u + 2)
    return s * polynomial(s * s, [2 / (2 * n + 1) for n in range(12)])


def _scaled(x: R, n: Value) -> R:
    return cast(R, Pair(scale(x.high, n), scale(x.low, n)) if isinstance(x, Pair) else scale(cast(Value, x), n))


@routine
def log1p(x: Value) -> Value:
    """Dividing by the rounded increment cancels the error of rounding 1 + x."""
    rounded = x + 1
    return (log(rounded) * (x / (rounded - 1))).unless(rounded.equals(1) | x.equals(np.inf), x)


@routine
def sqrt(x: Value) -> Value:
    """Of a positive number."""
    estimate = exp(log(x) * 0.5)
    return (estimate + x / estimate) * 0.5
