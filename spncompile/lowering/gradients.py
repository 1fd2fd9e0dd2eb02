"""The gradient of each row's log-likelihood, with respect to its shifts and its values. Both follow from the flows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from spncompile.circuit.conditioning import FIXED
from spncompile.kernel import elementary
from spncompile.lowering.dataflow import Op, Operands, Slot
from spncompile.lowering.scaled import Scaled
from spncompile.lowering.shifts import LeafOp, Shifts, leaf_of
from spncompile.lowering.sweeps import NEGLIGIBLE_FLOW, Downward


def gradients(system: Scaled, shifts: Shifts, down: Downward, x: Sequence[Slot]) -> list[Slot]:
    """One for each source of shifts, and then one for each column. Only shifted leaves give a column any."""
    flow, circuit, sources = system.flow, shifts.circuit, len(shifts.slots) - 1
    parts: dict[int, list[Slot]] = defaultdict(list)

    def credit(node: int, slots: Sequence[Slot]) -> None:
        own = shifts.sources[circuit.parameter_start[node] :][: len(slots)].tolist()
        for source, slot in zip(own, slots, strict=True):
            if source != FIXED:
                parts[source].append(slot)

    for node, weights in shifts.gates.items():
        edges = zip(down.edges[node].slots, weights, strict=True)
        operands = [slot for edge, weight in edges for slot in (edge, *weight.mantissas, *weight.exponents)]
        credit(node, flow.add(GateGradient(), [system.real] * len(weights), operands, (), len(weights)))
    flows: dict[int, list[Slot]] = defaultdict(list)
    for leaf, slot in zip(down.leaves.tolist(), down.flows.tolist(), strict=True):
        flows[leaf].append(slot)
    for formula, node, variable, constants, own in shifts.each_leaf():
        operands, types = [system.added(tuple(flows[node])), x[variable], *own], [system.real] * (len(own) + 1)
        *of_shifts, of_value = flow.add(LeafGradient(formula), types, operands, constants)
        credit(node, of_shifts)
        parts[sources + variable].append(of_value)
    return [system.added(tuple(parts[at])) for at in range(sources + len(x))]


@dataclass(frozen=True)
class GateGradient(Op):
    """Finds the flow along each edge of a gate, less the edge's weight times the gate's flow."""

    def trace(self, t: Operands) -> None:
        outputs, inputs = t.slots(t.arity), t.slots(t.arity * 3)
        whole = t.fold("whole", t.real(0), lambda so_far, term: so_far + inputs.load(term * 3))
        for term in t.terms():
            flow, mantissa, exponent = (inputs.load(term * 3 + at) for at in range(3))
            gradient = elementary.scale(mantissa, exponent + exponent).fma(-whole, flow)
            outputs.store(gradient.where(abs(gradient) > NEGLIGIBLE_FLOW, 0), at=term)


@dataclass(frozen=True)
class LeafGradient(LeafOp):
    """Multiplies a shifted leaf's flow by the gradient of its log density, unless its value is missing."""

    def trace(self, t: Operands) -> None:
        outputs, given, shifts = t.slots(self.size + 1), t.slots(2), t.slots(self.size)
        flow, x = given.load(0), given.load(1)
        counts = (abs(flow) > NEGLIGIBLE_FLOW) & ~x.is_nan()
        slopes = leaf_of(self.formula, t.constants, shifts).gradient(x)
        outputs.store(*((flow * slope).where(counts, 0) for slope in slopes))
