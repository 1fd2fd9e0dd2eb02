"""The format of a cost, and the table with which two costs are combined."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.kernel import Buffer, Tracer, Type, Value

MOST_BITS = 28  # so that seven costs can be added in an int32
MOST_FRACTION_BITS = 24


@dataclass(frozen=True)
class Format:
    """A *cost* is a whole number of units, from 0 to `cap`, by which a log probability lies below its bound."""

    fraction: int  # a nat is 2**fraction units
    bits: int

    @property
    def unit(self) -> float:
        return 2.0**-self.fraction

    @property
    def cap(self) -> int:
        return (1 << self.bits) - 1

    @property
    def range(self) -> float:
        """In nats."""
        return self.cap * self.unit

    @property
    def slot(self) -> Type:
        return narrowest(self.cap)

    def costs(self, nats: Floats) -> Array:
        """Rounded, and saturated."""
        return np.rint(np.minimum(nats, self.range) / self.unit).astype(np.int64)

    @cached_property
    def softplus(self) -> Softplus:
        return Softplus(self.fraction)


class Softplus:
    """log(1 + exp(-d)), as straight lines between knots. It is what a sum gains over its larger term."""

    def __init__(self, fraction: int) -> None:
        unit, knots_per_nat = 2.0**-fraction, max(0, (fraction - 4) // 2)  # then the chords stay within half a unit
        self.shift = fraction - knots_per_nat
        width = 2.0**-knots_per_nat
        d = np.arange(math.ceil(math.log(2 / unit) / width) + 1) * width
        sag = width**2 / 16 / (2 + 2 * np.cosh(d))  # half of a chord's height above the curve
        knots = np.rint((np.logaddexp(0, -d) - sag) / unit)
        knots[-1] = 0
        self.last = (len(knots) - 1) << self.shift
        self.table = np.append(knots, 0).astype(narrowest(knots[0]).dtype)
        self.buffer = Buffer("softplus", narrowest(knots[0]))

        # A line minus a convex curve is least at an end, and greatest there or where the two are parallel.
        slopes = np.maximum(-np.diff(knots) * unit / width, 1e-300)
        parallel = np.log(1 / slopes - 1).clip(d[:-1], d[1:])
        gaps = [knots * unit - np.logaddexp(0, -d)]
        gaps.append(knots[:-1] * unit - slopes * (parallel - d[:-1]) - np.logaddexp(0, -parallel))
        self.error = float(max(abs(gap).max() for gap in gaps)) + unit / 2

    def sum(self, k: Tracer, a: Value, b: Value) -> Value:
        """The cost of the sum of two probabilities."""
        least = a.minimum(b)
        gap = (a.maximum(b) - least).minimum(self.last)
        knot, mask = gap >> self.shift, (1 << self.shift) - 1
        left, right = (k.load(self.buffer, at, knot).to(Type.I32) for at in (0, 1))
        return least - (left - (((left - right) * (gap & mask) + (mask + 1) // 2) >> self.shift))


def narrowest(largest: float) -> Type:
    """For numbers from 0 to this."""
    return next(type for type in (Type.U8, Type.U16, Type.I32) if largest <= type.limits[1])
