"""The scaled number system: probabilities as mantissa * 4**exponent, with a range analysis that rules out underflow.

In it a product is a multiplication and a weighted edge is a multiply-add; exp is needed only at leaves, and log only
at the root. Bounds on each mantissa are known at compile time, so rescaling is placed only where they require it, and
a part of the circuit whose values cannot leave the range of a float has no exponents at all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.kernel import Type
from spncompile.lowering.dataflow import POSITION, Dataflow, Slot
from spncompile.lowering.scaled_ops import (
    Add,
    Combine,
    Logarithm,
    LogRatio,
    Multiply,
    Normalise,
    Shape,
    WeightedSum,
)

NEVER, MARKED, UNMARKED = range(3)  # when a mantissa is zero: never, only with an exponent near -inf, or at any time
FUSED_MANTISSAS, FUSED_EXPONENTS = 3, 2  # a sum combines up to this many slots per term itself
ADD, MULTIPLY, NORMALISE = Add(), Multiply(), Normalise()


class Number(NamedTuple):
    """The product of the mantissa slots times 4 to the sum of the exponent slots, not yet computed.

    Unless it is zero, that product of mantissas, and any part of it, lies between 2**low and 2**high.
    """

    mantissas: tuple[Slot, ...]
    exponents: tuple[Slot, ...]
    low: float
    high: float
    zeros: int

    @staticmethod
    def from_exp(slots: Sequence[Slot]) -> Number:
        """The outputs of `split_exp`."""
        return Number((slots[0],), (slots[1],), -0.51, 0.51, NEVER)


class SumPlan(NamedTuple):
    """How a sum was evaluated, which is what the downward sweep needs to divide its flow."""

    positions: Sequence[int]  # of the children that take part
    shape: Shape
    terms: list[Slot]
    weights: Sequence[float] | Array
    top: Sequence[Slot]  # the exponent that the terms were brought to, if any


class Scaled:
    def __init__(self, flow: Dataflow, combine: Combine = Combine.ADD) -> None:
        self.flow, self.combine, self.real = flow, combine, flow.setting.real
        # In bits. Underflow loses at most 2**-126 in float32, which is far below the rounding error of 2**-range.
        self.range = 96.0 if self.real is Type.F32 else 900.0
        # Terms with exponents lie within a span of `range`, so the one with the largest exponent outweighs any that
        # alignment flushes to zero. A weight below 2**least_weight gets an exponent of its own.
        self.least_term, self.most_term, self.least_weight = -0.75 * self.range, 0.25 * self.range, -0.5 * self.range
        self._one, self._zero = flow.constant(1.0), flow.constant(0.0)
        self._changeable = flow.setting.changeable

    def holds(self, low: float, high: float) -> bool:
        """Whether constants between 2**low and 2**high can do without exponents, now and later."""
        return max(-low, high) <= self.range and not self._changeable

    def product(self, factors: Sequence[Number]) -> Number:
        mantissas: tuple[Slot, ...] = ()
        exponents: tuple[Slot, ...] = ()
        low, high, zeros = 0.0, 0.0, NEVER
        for factor in factors:
            if low + factor.low < -self.range or high + factor.high > self.range or len(mantissas) > 64:
                mantissas, exponents, low, high, zeros = self.normalised(Number(mantissas, exponents, low, high, zeros))
                if high + factor.high > self.range:
                    factor = self.normalised(factor)
            mantissas += factor.mantissas
            exponents += factor.exponents
            low += factor.low
            high += factor.high
            zeros = factor.zeros if factor.zeros > zeros else zeros
        if len(mantissas) > FUSED_MANTISSAS:
            mantissas = (self.multiplied(mantissas),)
        return Number(
            mantissas, exponents if len(exponents) <= FUSED_EXPONENTS else (self.added(exponents),), low, high, zeros
        )

    def sum(self, terms: Sequence[Number], weights: Sequence[float] | Array) -> tuple[Number, SumPlan]:
        positions: Sequence[int] = range(len(terms))
        if (floor := self.flow.setting.least_weight) is not None:
            weights, logs = np.array(weights, POSITION), [floor] * len(terms)
        elif self._changeable:
            logs = [-math.inf] * len(terms)
        else:
            if 0 in weights:
                positions = [position for position in positions if weights[position]]
                terms, weights = [terms[at] for at in positions], [weights[at] for at in positions]
            logs = list(map(math.log2, weights))
        _, exponents, lows, highs, zeros = zip(*terms, strict=True)
        lows = tuple(map(float.__add__, lows, logs))
        shared = exponents[0]
        if exponents.count(shared) == len(terms):
            # A term that cannot vanish holds the sum up, however small the others get.
            sure = [low for low, zero in zip(lows, zeros, strict=True) if zero != UNMARKED]
            low = max(sure) if sure else min(lows)
            if low >= -self.range and low - max(highs) >= -self.range:
                shape, slots = self.padded(terms, scaled=False)
                outputs = self.flow.add(_weighted_sum(self.combine, shape), (self.real,), slots, weights, len(terms))
                total = Number((outputs[0],), shared, min(low, 0.0), max(highs), min(zeros))
                return total, SumPlan(positions, shape, slots, weights, ())

        least, most, shifted = self.least_term, self.most_term, min(logs) < self.least_weight
        if shifted:
            weights, logs = split_weights(np.array(weights)).tolist(), [0.0] * len(logs)
        if shifted or min(lows) < least or max(highs) > most:
            terms = [self.narrowed(term, least - weight, most) for term, weight in zip(terms, logs, strict=True)]
            lows, highs = tuple(t.low + w for t, w in zip(terms, logs, strict=True)), tuple(t.high for t in terms)
        shape, slots = self.padded(terms, scaled=True, shifted=shifted)
        outputs = self.flow.add(_weighted_sum(self.combine, shape), (self.real,) * 2, slots, weights, len(terms))
        high = max(highs) + (math.log2(2 * len(terms)) if shifted else 0)
        total = Number((outputs[0],), (outputs[1],), min(*lows, 0.0), high, MARKED)
        return total, SumPlan(positions, shape, slots, weights, outputs[1:])

    def normalised(self, number: Number) -> Number:
        operands = self.added(number.exponents), *number.mantissas
        mantissa, exponent = self.flow.once(NORMALISE, (self.real,) * 2, operands, len(number.mantissas))
        return Number((mantissa,), (exponent,), 0.0, 1.0, NEVER)

    def gathered(self, number: Number) -> Number:
        """With one exponent at most, and room for another mantissa, so that it joins a product at no cost."""
        if len(number.mantissas) >= FUSED_MANTISSAS:
            number = number._replace(mantissas=(self.multiplied(number.mantissas),))
        return number._replace(exponents=number.exponents and (self.added(number.exponents),))

    def log(self, number: Number) -> Slot:
        operands = self.multiplied(number.mantissas), self.added(number.exponents)
        return self.flow.once(Logarithm(), [self.real], operands)[0]

    def log_ratio(self, number: Number, given: Number) -> Slot:
        operands = [slot for part in map(self.normalised, (number, given)) for slot in part.mantissas + part.exponents]
        return self.flow.add(LogRatio(), [self.real], operands)[0]

    def added(self, slots: tuple[Slot, ...]) -> Slot:
        if len(slots) <= 1:
            return slots[0] if slots else self._zero
        return self.flow.once(ADD, (self.real,), slots, len(slots))[0]

    def multiplied(self, slots: tuple[Slot, ...]) -> Slot:
        return slots[0] if len(slots) == 1 else self.flow.once(MULTIPLY, (self.real,), slots, len(slots))[0]

    def narrowed(self, term: Number, least: float, most: float) -> Number:
        """With a mantissa between 2**least and 2**most."""
        return term if term.low >= least and term.high <= most else self.normalised(term)

    def padded(self, terms: Sequence[Number], scaled: bool, shifted: bool = False) -> tuple[Shape, list[Slot]]:
        """Pads the terms to one shape, and lists their slots."""
        mantissas = max([len(term.mantissas) for term in terms])
        ones = (self._one,) * mantissas
        slots: list[Slot] = []
        if not scaled:
            for term in terms:
                slots += (term.mantissas + ones)[:mantissas]
            return _shape(mantissas, 0), slots
        exponents = max([len(term.exponents) for term in terms]) or 1
        zeros = (self._zero,) * exponents
        for term in terms:
            slots += (term.mantissas + ones)[:mantissas] + (term.exponents + zeros)[:exponents]
        return _shape(mantissas, exponents, UNMARKED in [term.zeros for term in terms], shifted), slots


_shape = cache(Shape)
_weighted_sum = cache(WeightedSum)


def split_weights(weights: Floats) -> Floats:
    """A mantissa in [1, 2) and an exponent for each weight, interleaved."""
    fractions, twos = np.frexp(weights)
    return np.column_stack([2 * fractions, np.where(weights > 0, (twos - 1) / 2, -np.inf)]).ravel()
