"""Double-length arithmetic from float32 alone, for processors on which `double` is slow or absent.

Products are split with a bit mask, so that every partial product is exact, and a compiler that fuses a multiply with
an add changes nothing. Overflow gives NaN.
"""

from __future__ import annotations

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.kernel.ir import Real, Type, Value


class Pair(Real):
    """`high + low`, where `low` is at most the rounding error of `high`."""

    type = Type.PAIR

    def __init__(self, high: Value, low: Value | None = None) -> None:
        self.high, self.low = high, high.type(0) if low is None else low
        self.varying = high.varying

    def lift(self, other: Real | float) -> Pair:
        if isinstance(other, Pair):
            return other
        if isinstance(other, Value):
            return Pair(other)
        return Pair(*map(Type.F32, split(np.array([other], float)).tolist()))

    def __add__(self, other: Real | float) -> Pair:
        other = self.lift(other)
        high, low = _exact_sum(self.high, other.high), _exact_sum(self.low, other.low)
        first = _renormalised(high.high, high.low + low.high)
        return _renormalised(first.high, first.low + low.low)

    def __mul__(self, other: Real | float) -> Pair:
        other = self.lift(other)
        (a, b), (c, d) = _halves(self.high), _halves(other.high)
        middle = _exact_sum(a * d, b * c)
        top = _renormalised(a * c, middle.high)
        return _renormalised(top.high, top.low + (middle.low + b * d) + (self.high * other.low + self.low * other.high))

    def __truediv__(self, other: Real | float) -> Pair:
        other = self.lift(other)
        estimate = self.high / other.high
        return _renormalised(estimate, (self - other * estimate).high / other.high)

    def __neg__(self) -> Pair:
        return Pair(-self.high, -self.low)

    def __lt__(self, other: Real | float) -> Value:
        other = self.lift(other)
        return (self.high < other.high) | (self.high.equals(other.high) & (self.low < other.low))

    def __le__(self, other: Real | float) -> Value:
        return (self < other) | self.equals(other)

    def equals(self, other: Real | float) -> Value:
        other = self.lift(other)
        return self.high.equals(other.high) & self.low.equals(other.low)

    def is_nan(self) -> Value:
        return self.high.is_nan()

    def where(self, condition: Value, otherwise: Real | float) -> Pair:
        other = self.lift(otherwise)
        return Pair(self.high.where(condition, other.high), self.low.where(condition, other.low))

    def floor(self) -> Pair:
        high = self.high.floor()
        return _renormalised(high, self.low.floor().where(high.equals(self.high), 0))

    def to(self, type: Type) -> Real:
        return self if type is Type.PAIR else self.high.to(type)


def widen(x: Value, type: Type) -> Real:
    return Pair(x) if type is Type.PAIR else x.to(type)


def narrow(x: Real, type: Type) -> Value:
    result = x.to(type)
    assert isinstance(result, Value)
    return result


def split(numbers: Floats) -> Array:
    """The high and low part of each number, interleaved.

    A number that float32 cannot hold keeps a low part other than zero, so that comparisons with it stay exact.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        high = numbers.astype(np.float32)
        rest = np.where(np.isfinite(high), numbers - high, 0)
    low = np.sign(rest) * np.maximum(abs(rest), np.finfo(np.float32).smallest_subnormal)
    return np.stack([high, low.astype(np.float32)], axis=-1).ravel()


def _exact_sum(a: Value, b: Value) -> Pair:
    total = a + b
    from_b = total - a
    return Pair(total, (a - (total - from_b)) + (b - from_b))


def _renormalised(large: Value, small: Value) -> Pair:
    total = large + small
    return Pair(total, small - (total - large))


def _halves(x: Value) -> tuple[Value, Value]:
    upper = (x.bitcast(Type.I32) & -(1 << 12)).bitcast(Type.F32)
    return upper, x - upper
