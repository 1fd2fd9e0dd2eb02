"""The operations of the scaled number system, in which a probability is mantissa * 4**exponent."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from functools import reduce
from typing import NamedTuple

import numpy as np

from spncompile.kernel import Constants, Index, Value, elementary
from spncompile.lowering.dataflow import CACHE_LINE, Op, Operands, RealOp, Slots

PREFETCH_DISTANCE = 512  # constants; it covers the latency of main memory


class Combine(Enum):
    """What a sum node does with its weighted children."""

    ADD = "add"
    MAX = "max"

    def step(self, so_far: Value, value: Value, weight: Value) -> Value:
        return value.fma(weight, so_far) if self is Combine.ADD else (value * weight).maximum(so_far)


class Shape(NamedTuple):
    """The form that all the terms of a task share."""

    mantissas: int
    exponents: int
    unmarked_zeros: bool = False  # a term may be zero although its exponent does not say so
    shifted: bool = False  # each weight comes with an exponent of its own

    def __str__(self) -> str:
        return (
            f"m{self.mantissas}"
            + f"e{self.exponents}" * self.is_scaled
            + "z" * self.unmarked_zeros
            + "s" * self.shifted
        )

    @property
    def is_scaled(self) -> bool:
        return self.exponents > 0


class Terms:
    """A task's terms: each a product of mantissa slots, a sum of exponent slots, and perhaps a weight."""

    def __init__(self, t: Operands, shape: Shape, weights: Constants | None) -> None:
        self.t, self.shape, self.weights = t, shape, weights
        self._width = shape.mantissas + shape.exponents
        self._slots = t.slots(t.arity * self._width)

    def mantissa(self, term: Index) -> Value:
        return reduce(Value.__mul__, self._load(term, 0, self.shape.mantissas))

    def exponent(self, term: Index) -> Value:
        e = reduce(Value.__add__, self._load(term, self.shape.mantissas, self._width))
        if self.shape.shifted and self.weights:
            e = e + self.weights.value(term * 2 + 1)
        return e.where(self.mantissa(term) > 0, -np.inf) if self.shape.unmarked_zeros else e

    def weight(self, term: Index) -> Value:
        assert self.weights
        return self.weights.value(term * (1 + self.shape.shifted))

    def largest_exponent(self) -> Value:
        """Finite, so that it can be subtracted from -inf."""
        lowest = self.t.real(-self.t.real.largest)
        return self.t.fold("top", lowest, lambda top, term: self.exponent(term).maximum(top))

    def aligned(self, term: Index, top: Value | None) -> Value:
        """The term over 4**top, without its weight's mantissa."""
        if top is None:
            return self.mantissa(term)
        below = self.exponent(term) - top
        return elementary.scale(self.mantissa(term), below + below)

    def combined(self, combine: Combine) -> tuple[Value, ...]:
        top = self.largest_exponent() if self.shape.is_scaled else None
        total = self.t.fold("sum", self.t.real(0), lambda s, i: combine.step(s, self.aligned(i, top), self.weight(i)))
        return (total,) if top is None else (total, top)

    def _load(self, term: Index, start: int, stop: int) -> list[Value]:
        return [self._slots.load(term * self._width + position) for position in range(start, stop)]


def _fold_slots(t: Operands, name: str, inputs: Slots, unit: float, join: Callable[[Value, Value], Value]) -> Value:
    return t.fold(name, t.real(unit), lambda so_far, term: join(so_far, inputs.load(term)))


@dataclass(frozen=True)
class Multiply(Op):
    """Multiplies slots."""

    def trace(self, t: Operands) -> None:
        t.slots(1).store(_fold_slots(t, "product", t.slots(t.arity), 1, Value.__mul__))


@dataclass(frozen=True)
class Add(Op):
    """Adds slots."""

    def trace(self, t: Operands) -> None:
        t.slots(1).store(_fold_slots(t, "sum", t.slots(t.arity), -0.0, Value.__add__))


@dataclass(frozen=True)
class Normalise(Op):
    """Multiplies mantissas, and moves the product's magnitude into an exponent."""

    def trace(self, t: Operands) -> None:
        outputs, before = t.slots(2), t.slots(1)
        product = _fold_slots(t, "product", t.slots(t.arity), 1, Value.__mul__)
        outputs.store(elementary.mantissa(product), elementary.exponent(product).fma(0.5, before.load()))


@dataclass(frozen=True)
class WeightedSum(RealOp):
    """Evaluates a sum node, bringing its terms to the largest of their exponents."""

    combine: Combine
    shape: Shape

    def trace(self, t: Operands) -> None:
        outputs = t.slots(1 + self.shape.is_scaled)
        outputs.store(*Terms(t, self.shape, t.constants).combined(self.combine))


@dataclass(frozen=True)
class Align(Op):
    """Brings the inputs of a dense block to one exponent, that of the largest."""

    shape: Shape

    def trace(self, t: Operands) -> None:
        shared, outputs, terms = t.slots(1), t.slots(t.arity), Terms(t, self.shape, None)
        if self.shape.is_scaled:
            top = terms.largest_exponent()
            for term in t.terms():
                outputs.store(terms.aligned(term, top), at=term)
            shared.store(top)
            return
        largest = t.fold("largest", t.real(0), lambda so_far, term: terms.mantissa(term).maximum(so_far))
        magnitude = elementary.exponent(largest)
        factor = t.k.variable("factor", elementary.scale(largest.like(1), -magnitude.where(largest > 0, 0))).get()
        for term in t.terms():
            outputs.store(terms.mantissa(term) * factor, at=term)
        shared.store(magnitude * 0.5)


@dataclass(frozen=True)
class Dense(RealOp):
    """Multiplies slots by a matrix, keeping a strip of sums in registers."""

    combine: Combine
    height: int

    @property
    def accumulators(self) -> int:
        return self.height

    def trace(self, t: Operands) -> None:
        (count,) = t.integers(1)
        outputs, inputs = t.slots(count), t.slots(t.arity)
        for first in t.k.range(count, step=self.height, name="first"):
            strip = t.constants.run(first * t.arity)
            if self.height % CACHE_LINE == 0:  # this changes nothing, but shows a compiler that wide loads are aligned
                strip = replace(strip, base=strip.base & -CACHE_LINE)
            sums = [t.k.variable("sum", t.real(0), varying=True) for _ in range(self.height)]
            for term in t.terms():
                value = inputs.load(term)
                strip.prefetch(term * self.height + PREFETCH_DISTANCE)
                for row, total in enumerate(sums):
                    total.set(self.combine.step(total.get(), value, strip.value(term * self.height + row)))
            outputs.store(*(total.get() for total in sums), at=first)


@dataclass(frozen=True)
class Recheck(RealOp):
    """Redoes, term by term, the sums of a dense block that came out too small to trust."""

    unrolls = False
    combine: Combine
    shape: Shape

    def trace(self, t: Operands) -> None:
        (count,) = t.integers(1)
        outputs, shared, estimates = t.slots(count * 2), t.slots(1), t.slots(count)
        terms = Terms(t, self.shape, None)
        for node in t.k.range(count, name="node"):
            estimate, top = estimates.load(node), shared.load()
            doubtful = estimate < t.constants.value(0)
            outputs.store(estimate, top, at=node * 2)
            with t.k.when(doubtful.any()):
                terms.weights = t.constants.run(node * t.arity * 2 + 1)
                mantissa, exponent = terms.combined(self.combine)
                outputs.store(mantissa.where(doubtful, estimate), exponent.where(doubtful, top), at=node * 2)


def _log(mantissa: Value, exponent: Value) -> Value:
    return exponent.fma(elementary.LOG_4, elementary.log(mantissa))


@dataclass(frozen=True)
class Logarithm(Op):
    """Takes the natural logarithm of a scaled number."""

    def trace(self, t: Operands) -> None:
        output, number = t.slots(1), t.slots(2)
        output.store(_log(number.load(0), number.load(1)))


@dataclass(frozen=True)
class LogRatio(Op):
    """Takes the logarithm of one normalised number over another: NaN if that one is zero."""

    def trace(self, t: Operands) -> None:
        output, numbers = t.slots(1), t.slots(4)
        (m, e), (given_m, given_e) = ((numbers.load(at), numbers.load(at + 1)) for at in (0, 2))
        is_zero, given_is_zero = (exponent * elementary.LOG_4 <= -np.inf for exponent in (e, given_e))
        output.store(_log(m / given_m, e - given_e).unless(is_zero, -np.inf).unless(given_is_zero, np.nan))
