"""What the leaves are worth, given an interval for each variable."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit
from spncompile.kernel import Type, Value, elementary
from spncompile.leaves.base import Univariate
from spncompile.leaves.discrete import Discrete
from spncompile.leaves.shifted import FORMULAS
from spncompile.lowering.bundles import Bundles
from spncompile.lowering.dataflow import Op, Operands, Setting, Slot, Slots
from spncompile.lowering.scaled import UNMARKED, Number, Scaled
from spncompile.lowering.shifts import Shifts, leaf_of

MOST_LISTED = 16  # a discrete leaf of so few values is a weighted sum, which needs no exp or log


def in_intervals(
    system: Scaled, circuit: Circuit, lower: Sequence[Slot], upper: Sequence[Slot], shifts: Shifts | None = None
) -> Bundles:
    """Probabilities of closed intervals."""
    bundles, flow = Bundles(circuit, ()), system.flow

    def masses(op: Op, variables: Array, constants: Floats, operands: Array) -> list[Number]:
        return [
            Number.from_exp(flow.add(op, [system.real] * 2, [lower[variable], upper[variable], *others], own, len(own)))
            for variable, own, others in zip(variables.tolist(), constants, operands.tolist(), strict=True)
        ]

    @cache
    def flags(variable: int, *values: float) -> list[Number]:
        bounds, count = [lower[variable], upper[variable]], len(values)
        slots = flow.add(Inside(), [system.real] * (count + 2), bounds, values, count)
        return [Number((slot,), (), 0.0, 0.0, UNMARKED) for slot in slots]

    def sums(variables: Array, values: Floats, log_masses: Floats) -> list[Number]:
        columns = variables, np.broadcast_to(values, log_masses.shape), np.exp(log_masses)
        leaves = zip(*(column.tolist() for column in columns), strict=True)
        return [system.sum(flags(variable, *listed), [1.0, sum(own), *own])[0] for variable, listed, own in leaves]

    for family, nodes, variables, p in circuit.leaf_groups(shifts.fixed_leaves if shifts else None):
        if issubclass(family, Discrete) and not flow.setting.changeable and _are_weights(logs := family.log_masses(p)):
            bundles.include_leaves(nodes, sums(variables[:, 0], family.values(p), logs))
        else:
            bundles.include_leaves(nodes, masses(Mass(family), variables[:, 0], family.mass_constants(p), p[:, :0]))
    if shifts:
        shifts.attach(bundles)
        for formula, nodes, variables, constants, sources in shifts.leaves:
            op = Mass(formula.family, is_shifted=True)
            bundles.include_leaves(nodes, masses(op, variables, constants, shifts.slots[sources]))
    return bundles


def _are_weights(log_masses: Floats) -> bool:
    """Whether each leaf has few, and none that would underflow."""
    return log_masses.shape[1] <= MOST_LISTED and log_masses.min(initial=0, where=log_masses > -np.inf) > -700


@dataclass(frozen=True)
class Mass(Op):
    """Finds a leaf's probability of an interval. Its tails nearly cancel, so this is always in float64."""

    unrolls = False
    family: type[Univariate]
    is_shifted: bool = False

    def constant_type(self, setting: Setting) -> Type:
        return Type.F64

    def trace(self, t: Operands) -> None:
        outputs, bounds, c = t.slots(2), t.slots(2), t.constants
        if self.is_shifted:
            c = leaf_of(FORMULAS[self.family], c, t.slots(self.family.size)).as_constants
        lower, upper, is_bounded = _interval(t, bounds)
        mass = t.k.variable("mass", lower.like(0))
        with t.k.when(is_bounded.any()):
            is_empty = (upper < lower) | lower.equals(np.inf) | upper.equals(-np.inf)
            log_mass = self.family.log_mass(t.k, lower.unless(is_empty, 0), upper.unless(is_empty, 0), c)
            mass.set(log_mass.unless(is_empty, -np.inf).where(is_bounded, 0))
        outputs.store(*elementary.split_exp(mass.get(), t.real))


@dataclass(frozen=True)
class Point(Op):
    """Gives the one value of an interval, which is missing if it has more."""

    def trace(self, t: Operands) -> None:
        output, bounds = t.slots(1), t.slots(2)
        lower = bounds.load(0, t.row)
        output.store(lower.where(lower.equals(bounds.load(1, t.row)), np.nan))


@dataclass(frozen=True)
class Inside(Op):
    """Flags an interval that is open, or else one that holds all these values, or else each value that it holds."""

    unrolls = False

    def constant_type(self, setting: Setting) -> Type:
        return Type.F64

    def trace(self, t: Operands) -> None:
        outputs, values, one = t.slots(t.arity + 2), t.constants, t.real(1)
        lower, upper, is_bounded = _interval(t, t.slots(2))
        holds_all = (lower <= values.value(0)) & (values.value(t.arity - 1) <= upper)
        outputs.store(one.where(~is_bounded, 0), one.where(is_bounded & holds_all, 0))
        for at in t.k.range(t.arity):
            value = values.value(at)
            outputs.store(one.where((lower <= value) & (value <= upper) & ~holds_all, 0), at=at + 2)


def _interval(t: Operands, bounds: Slots) -> tuple[Value, Value, Value]:
    """The ends, of which NaN is an open one, and whether either bounds anything."""
    lower, upper = (bounds.load(at, t.row).to(Type.F64) for at in range(2))
    lower, upper = lower.maximum(-np.inf), upper.minimum(np.inf)
    return lower, upper, (lower > -np.inf) | (upper < np.inf)
