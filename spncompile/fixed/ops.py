"""The operations on costs. Each computes in int32, whatever its slots and tables are stored as."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from spncompile.fixed.format import Format
from spncompile.kernel import Index, Type, Value
from spncompile.lowering.dataflow import ROWS, Op, Operands, Setting, Slots, scratch
from spncompile.lowering.scalar import ScalarMachine

I32, U8 = Type.I32, Type.U8
SATURATED = I32.limits[0]  # a result: the row is impossible, too unlikely for the format, or outside the inputs' range


@dataclass(frozen=True, kw_only=True)
class FixedSetting(Setting):
    format: Format
    missing: int  # the input that marks a missing value


def setting_of(t: Operands) -> FixedSetting:
    assert isinstance(t.setting, FixedSetting)
    return t.setting


def cost_at(slots: Slots, position: Index = 0) -> Value:
    return slots.load(position).to(I32)


def capped(t: Operands, cost: Value) -> Value:
    return cost.minimum(setting_of(t).format.cap)


def store_total(t: Operands, output: Slots, addend: Callable[[Index], Value]) -> None:
    output.store(capped(t, t.fold("cost", I32(0), lambda total, term: total + addend(term))).to(t.real))


def input_at(t: Operands, column: Value) -> Value:
    """Straight from the caller's row."""
    x = t.matrices["x"]
    is_alone = isinstance(t.setting.machine, ScalarMachine)
    return t.k.load(x.buffer, column, None if is_alone else t.k.lane.minimum(ROWS - 1) * x.stride).to(I32)


@dataclass(frozen=True)
class IntegerOp(Op):
    """An op whose constants are int32."""

    def constant_type(self, setting: Setting) -> Type:
        return I32


@dataclass(frozen=True)
class TableOp(Op):
    """An op whose constants are costs, stored as narrowly as they allow."""

    role = "costs"
    entry: Type

    def constant_type(self, setting: Setting) -> Type:
        return self.entry

    def weighted(self, t: Operands, inputs: Slots, term: Index) -> Value:
        return capped(t, cost_at(inputs, term) + t.constants.value(term).to(I32))


@dataclass(frozen=True)
class Add(Op):
    """Multiplies probabilities, by adding their costs."""

    def trace(self, t: Operands) -> None:
        output, inputs = t.slots(1), t.slots(t.arity)
        store_total(t, output, lambda term: cost_at(inputs, term))


@dataclass(frozen=True)
class Sum(TableOp):
    """Adds weighted probabilities, in pairs, so that each passes through few roundings."""

    unrolls = False

    def scratch(self, arity: int) -> tuple[Type, int]:
        return I32, 2 * arity - 1

    def trace(self, t: Operands) -> None:
        k, queue, output, inputs = t.k, scratch(I32), t.slots(1), t.slots(t.arity)
        for term in t.terms():
            k.store(queue, term, self.weighted(t, inputs, term))
        for pair in k.range(t.arity - 1, name="pair"):
            first, second = k.load(queue, pair * 2), k.load(queue, pair * 2 + 1)
            k.store(queue, pair + t.arity, setting_of(t).format.softplus.sum(k, first, second))
        output.store(k.load(queue, t.arity * 2 - 2).to(t.real))


@dataclass(frozen=True)
class SumOfTwo(TableOp):
    """Adds two weighted probabilities."""

    unrolls = False

    def trace(self, t: Operands) -> None:
        output, inputs = t.slots(1), t.slots(2)
        first, second = (self.weighted(t, inputs, term) for term in range(2))
        output.store(setting_of(t).format.softplus.sum(t.k, first, second).to(t.real))


@dataclass(frozen=True)
class Best(TableOp):
    """Finds the largest weighted probability, and which term has it."""

    unrolls = False
    choice: Type

    def trace(self, t: Operands) -> None:
        outputs, inputs = t.slots(2), t.slots(t.arity)
        least = t.k.variable("least", I32(setting_of(t).format.cap), varying=True)
        winner = t.k.variable("winner", I32(0), varying=True)
        for term in t.k.range(t.arity):
            cost, so_far = self.weighted(t, inputs, term), least.get()
            winner.set(term.where(cost < so_far, winner.get()))
            least.set(cost.minimum(so_far))
        outputs.store(least.get().to(t.real), winner.get().to(self.choice))


@dataclass(frozen=True)
class Result(IntegerOp):
    """Turns a cost into a log probability, or flags it."""

    def trace(self, t: Operands) -> None:
        output, cost = t.slots(1), cost_at(t.slots(1))
        output.store((t.constants.value(0) - cost).where(cost <= t.constants.value(1), SATURATED))


@dataclass(frozen=True)
class Ratio(IntegerOp):
    """Gives the log probability of a class, from its cost and that of all classes together; or flags it."""

    def trace(self, t: Operands) -> None:
        output, inputs, (offset, limit, total_limit) = t.slots(1), t.slots(2), map(t.constants.value, range(3))
        cost, total = cost_at(inputs, 0), cost_at(inputs, 1)
        output.store((offset - cost + total).minimum(0).where((cost <= limit) & (total <= total_limit), SATURATED))


@dataclass(frozen=True)
class Within(IntegerOp):
    """Says whether a cost is within its limit."""

    def trace(self, t: Operands) -> None:
        t.slots(1).store(U8(1).where(cost_at(t.slots(1)) <= t.constants.value(0), 0))


@dataclass(frozen=True)
class Follow(Op):
    """Passes a sum's flag, that it is on the best tree, to the child that it chose."""

    unrolls = False
    choice: Type

    def trace(self, t: Operands) -> None:
        outputs, inputs = t.slots(t.arity), t.slots(2)
        flag, choice = inputs.load(0, U8), inputs.load(1, self.choice).to(I32)
        for term in t.k.range(t.arity):
            outputs.store(flag.where(choice.equals(term), 0), at=term)


@dataclass(frozen=True)
class Either(Op):
    """Says whether any flag is set."""

    def trace(self, t: Operands) -> None:
        output, flags = t.slots(1), t.slots(t.arity)
        output.store(t.fold("any", I32(0), lambda so_far, term: so_far | flags.load(term, U8).to(I32)).to(U8))


@dataclass(frozen=True)
class Complete(IntegerOp):
    """Fills a missing value with the mode of the flagged leaf."""

    unrolls = False

    def trace(self, t: Operands) -> None:
        (column,), output, is_possible, flags = t.integers(1), t.slots(1), t.slots(1).load(0, U8), t.slots(t.arity)
        modes, x = t.constants, input_at(t, column)
        mode = t.fold("mode", modes.value(0), lambda m, i: modes.value(i + 1).where(flags.load(i, U8) > 0, m))
        output.store(mode.where(x.equals(setting_of(t).missing) & (is_possible > 0), x).to(t.row))
