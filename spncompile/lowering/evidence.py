"""The leaf rules: what the leaves are worth, given values for the variables or intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit
from spncompile.kernel import Type, elementary
from spncompile.leaves import MultivariateGaussian
from spncompile.leaves.base import Formula, Tabular, Univariate
from spncompile.leaves.binned import Binned
from spncompile.leaves.shifted import FORMULAS
from spncompile.lowering import accuracy, correlated, scalar_tables, tables
from spncompile.lowering.bundles import Bundles
from spncompile.lowering.dataflow import Op, Operands, Setting, Slot
from spncompile.lowering.formulas import Formulas
from spncompile.lowering.scalar import ScalarMachine
from spncompile.lowering.scaled import Number, Scaled
from spncompile.lowering.scaled_ops import Combine
from spncompile.lowering.shifts import Shifts, leaf_of


def at_values(system: Scaled, circuit: Circuit, columns: Sequence[Slot], shifts: Shifts | None = None) -> Bundles:
    """Densities. A missing variable is summed out or, if sums take their maximum, set to each leaf's mode."""
    bundles, setting = Bundles(circuit, columns, maximising=system.combine is Combine.MAX), system.flow.setting
    every = list(circuit.leaf_groups(shifts.fixed_leaves if shifts else None))
    stepped = [group for group in every if issubclass(group.family, Tabular)]
    joint = [group for group in every if group.family is MultivariateGaussian]
    formulas = Formulas.gather([group for group in every if issubclass(group.family, Formula)], setting.row)
    others = {int(v) for group in every if not issubclass(group.family, Tabular) for v in np.unique(group.variables)}
    del every
    if shifts:
        others.update(variable for leaves in shifts.leaves for variable in leaves.variables.tolist())
        shifts.attach(bundles)
        shifts.evaluate(system, bundles)

    costs = np.zeros(circuit.nodes)
    for formula in formulas:
        costs[formula.nodes] = formula.costs
    for group in [*joint, *(group for group in stepped if issubclass(group.family, Binned))]:
        costs[group.nodes] = accuracy.leaf_costs(group.family.log_peak(group.parameters), 0.0)
    bundles.mark_costly(accuracy.over_budget(circuit, costs) | setting.changeable)

    (scalar_tables if isinstance(setting.machine, ScalarMachine) else tables).evaluate(system, bundles, stepped, others)
    for formula in formulas:
        formula.evaluate(system, bundles)
    for group in joint:
        correlated.evaluate(system, bundles, group)
    return bundles


def in_intervals(
    system: Scaled, circuit: Circuit, lower: Sequence[Slot], upper: Sequence[Slot], shifts: Shifts | None = None
) -> Bundles:
    """Probabilities of closed intervals."""
    bundles = Bundles(circuit, ())

    def include(op: Op, nodes: Array, variables: Array, constants: Floats, operands: Array) -> None:
        numbers = []
        for variable, own, others in zip(variables.tolist(), constants, operands.tolist(), strict=True):
            slots = system.flow.add(op, [system.real] * 2, [lower[variable], upper[variable], *others], own, len(own))
            numbers.append(Number.from_exp(slots))
        for bundle, leaf in zip(*(column.tolist() for column in bundles.uses(nodes)), strict=True):
            bundles.include(bundle, numbers[leaf])

    for family, nodes, variables, p in circuit.leaf_groups(shifts.fixed_leaves if shifts else None):
        include(Mass(family), nodes, variables[:, 0], family.mass_constants(p), p[:, :0])
    if shifts:
        shifts.attach(bundles)
        for formula, nodes, variables, constants, sources in shifts.leaves:
            include(Mass(formula.family, is_shifted=True), nodes, variables, constants, shifts.slots[sources])
    return bundles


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
        lower, upper = (bounds.load(at, t.row).to(Type.F64) for at in range(2))
        lower, upper = lower.maximum(-np.inf), upper.minimum(np.inf)  # NaN is an open end
        is_bounded = (lower > -np.inf) | (upper < np.inf)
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
class KeepIf(Op):
    """Makes a value missing unless a flag is set."""

    def trace(self, t: Operands) -> None:
        output, inputs = t.slots(1), t.slots(2)
        output.store(inputs.load(0, t.row).where(inputs.load(1, t.row) > 0, np.nan))
