"""The operations that evaluate leaves with a formula, and the features of a variable that they share."""

from __future__ import annotations

from dataclasses import dataclass

from spncompile.fixed.inputs import MISSING
from spncompile.fixed.ops import I32, IntegerOp, capped, setting_of
from spncompile.kernel import Buffer, Index, Type, Value, integer
from spncompile.lowering.dataflow import Op, Operands

U32, I64 = Type.U32, Type.I64
FULL_SCALE = 1 << 30  # of a feature; and the z whose square is the cap
SHIFT_MASK = 31  # the low bits of a square's factor hold its shift
LOG_UNIT = 2.0**-24  # of the logarithm as a feature
LOG_SLIP = integer.LOG_ERROR + LOG_UNIT
LOG_FACTORIALS = Buffer("log_factorials", I32)


@dataclass(frozen=True)
class Logarithm(Op):
    """Takes the logarithm of a positive input, and gives -1 for any other."""

    def trace(self, t: Operands) -> None:
        output, x = t.slots(1), t.slots(1).load(0, I32)
        log = integer.log(x.maximum(1).to(U32)).maximum(0) >> (integer.LOG_BITS - 24)
        output.store(log.where(x > 0, x.where(x.equals(MISSING), -1)))


@dataclass(frozen=True)
class LogFactorial(Op):
    """Looks up the logarithm of a count's factorial."""

    def trace(self, t: Operands) -> None:
        t.slots(1).store(t.k.load(LOG_FACTORIALS, 0, t.slots(1).load(0, I32).maximum(0)))


@dataclass(frozen=True)
class Stretch(IntegerOp):
    """Brings an input to full scale."""

    def trace(self, t: Operands) -> None:
        output, x = t.slots(1), t.slots(1).load(0, I32)
        output.store((x.maximum(-1) * t.constants.value(0)).unless(x.equals(MISSING), MISSING))


@dataclass(frozen=True)
class Square(IntegerOp):
    """Adds the costs of Gaussians: each the square of a scaled distance from its centre."""

    unrolls = False
    maximising: bool
    is_of_logarithm: bool

    def trace(self, t: Operands) -> None:
        output, inputs, form = t.slots(1), t.slots(t.arity), setting_of(t).format

        def add(total: Value, term: Index) -> Value:
            x, c = inputs.load(term, I32), t.constants.run(term * (4 - self.maximising))
            is_missing, factor = x.equals(MISSING), c.value(2).to(U32)
            distance, shift = x.to(U32) - c.value(0).to(U32), factor & SHIFT_MASK
            reach = U32(FULL_SCALE) >> shift
            is_near = distance + reach <= reach + reach
            stretched = (distance << shift) + c.value(1).to(U32)
            z = integer.high_product(stretched.minimum(0 - stretched) << 1, factor)
            square = (integer.high_product(z, z) >> (28 - form.bits)).minimum(form.cap).to(I32)
            square = square.where(is_near & (x >= 0) if self.is_of_logarithm else is_near, form.cap)
            if self.maximising:
                return capped(t, total + square.unless(is_missing, 0))
            level = c.value(3)
            return capped(t, total + square.unless(is_missing, level) - level.minimum(0))

        output.store(t.fold("cost", I32(0), add).to(t.real))


@dataclass(frozen=True)
class Linear(IntegerOp):
    """Adds the costs of leaves whose log density is linear in their features."""

    unrolls = False
    features: int
    starts_at_one: bool
    has_zero: bool  # whether the cost of zero is given apart

    def trace(self, t: Operands) -> None:
        output, inputs, cap = t.slots(1), t.slots(t.arity * self.features), setting_of(t).format.cap
        width = 3 + self.features + self.has_zero

        def add(total: Value, term: Index) -> Value:
            c = t.constants.run(term * width)
            features = [inputs.load(term * self.features + at, I32) for at in range(self.features)]
            x, form = features[0], c.value(2).to(I64) * FULL_SCALE
            for at, feature in enumerate(features):
                form = form + c.value(3 + at).to(I64) * feature.to(I64)
            cost = (form.maximum(0) >> c.value(1).to(I64)).minimum(cap).to(I32)
            cost = cost.unless(x.equals(0), c.value(width - 1)) if self.has_zero else cost
            return capped(
                t, total + cost.where(x >= int(self.starts_at_one), cap).unless(x.equals(MISSING), c.value(0))
            )

        output.store(t.fold("cost", I32(0), add).to(t.real))


@dataclass(frozen=True)
class Lines(IntegerOp):
    """Finds the cost of a piecewise-linear density."""

    unrolls = False

    def trace(self, t: Operands) -> None:
        output, x, form = t.slots(1), t.slots(1).load(0, I32), setting_of(t).format
        starts, feet, bases, shifts, levels, missing = (t.constants.run(t.arity * at, t.arity) for at in range(6))
        piece = starts.search(x)
        foot, shift = feet.value(piece), shifts.value(piece)
        run = x.maximum(foot).to(U32) - x.minimum(foot).to(U32)
        height = bases.value(piece).to(U32) + (run << shift.maximum(0).to(U32) >> (0 - shift).maximum(0).to(U32))
        log = integer.log(height).maximum(0) >> (integer.LOG_BITS - form.fraction)
        cost = capped(t, (levels.value(piece) - log).maximum(0))
        output.store(cost.unless(x.equals(MISSING), missing.value(0)).to(t.real))
