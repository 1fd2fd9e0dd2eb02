"""What the leaves are worth, given values for the variables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spncompile.circuit import Circuit
from spncompile.leaves import MultivariateGaussian
from spncompile.leaves.base import Formula, Tabular
from spncompile.leaves.binned import Binned
from spncompile.lowering import accuracy, correlated, scalar_tables, tables
from spncompile.lowering.bundles import Bundles
from spncompile.lowering.dataflow import Op, Operands, Slot
from spncompile.lowering.formulas import Formulas
from spncompile.lowering.scalar import ScalarMachine
from spncompile.lowering.scaled import Scaled
from spncompile.lowering.scaled_ops import Combine
from spncompile.lowering.shifts import Shifts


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


@dataclass(frozen=True)
class KeepIf(Op):
    """Makes a value missing unless a flag is set."""

    def trace(self, t: Operands) -> None:
        output, inputs = t.slots(1), t.slots(2)
        output.store(inputs.load(0, t.row).where(inputs.load(1, t.row) > 0, np.nan))
