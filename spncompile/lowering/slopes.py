"""The derivative of a row's log-likelihood by each of its values: over the leaves, flow times the log density's slope.

The slopes of formulas are derived from their traces. Step functions and counts have none.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from spncompile.arrays import Array
from spncompile.circuit.graph import Family
from spncompile.kernel import Index, Type, Value, narrow
from spncompile.kernel.derivative import derivative
from spncompile.leaves import Geometric, MultivariateGaussian, PiecewiseLinear, Poisson
from spncompile.leaves.base import Formula
from spncompile.lowering.correlated import finite
from spncompile.lowering.dataflow import Dataflow, Op, Operands, RealOp, RowOp, Setting, Slot
from spncompile.lowering.scaled import Scaled


def has_slopes(family: type[Family]) -> bool:
    return issubclass(family, Formula | MultivariateGaussian) and family not in (Poisson, Geometric)


class Slopes:
    """Collects the terms of each column. Constants are positions in the feed."""

    def __init__(self, system: Scaled, columns: list[Slot]) -> None:
        self._system, self._flow, self._columns = system, system.flow, columns
        self._terms: dict[int, list[Slot]] = defaultdict(list)

    def add_formulas(self, family: type[Formula], variable: int, anchor: float, flows: Array, constants: Array) -> None:
        if has_slopes(family):
            real, x = self._system.real, self._columns[variable]
            features = self._flow.add(FeatureSlopes(family), [real] * 2 * family.feature_count, [x], [anchor])
            op, inputs = DensitySlopes(family, constants.shape[1]), [*features, *flows.tolist()]
            self._terms[variable] += self._flow.add(op, [real], inputs, constants.ravel(), len(flows))

    def add_joint(self, scope: Array, flow: Slot, offsets: list[Slot], constants: Array) -> None:
        """`offsets` are from the anchor, with each missing value at its conditional mean."""
        inputs = [flow, *offsets, *(self._columns[variable] for variable in scope)]
        slots = self._flow.add(JointSlopes(), [self._system.real] * len(scope), inputs, constants, len(scope))
        for variable, slot in zip(scope.tolist(), slots, strict=True):
            self._terms[variable].append(slot)

    def finish(self) -> list[Slot]:
        return [self._system.added(tuple(self._terms[variable])) for variable in range(len(self._columns))]


def knot_shares(flow: Dataflow, x: Slot, constants: Array) -> Sequence[Slot]:
    """Of a piecewise-linear leaf: the derivatives of its log density by the logarithms of its heights."""
    knots = len(constants) // 5 - 2
    return flow.add(KnotShares(), [flow.setting.real] * knots, [x], constants, knots)


@dataclass(frozen=True)
class KnotShares(RealOp):
    """Divides a piecewise-linear density between the two knots around the value."""

    def trace(self, t: Operands) -> None:
        outputs, x = t.slots(t.arity), t.slots(1).load(0, t.row).to(t.real)
        before, share = PiecewiseLinear.knot_before(x, t.constants.run(0, (t.arity + 2) * 5))
        before, share = t.k.variable("before", before).get(), t.k.variable("share", finite(share)).get()
        for knot in t.k.range(t.arity, name="knot"):
            rest = (1 - share).where((before + 1).equals(knot) & (before >= 0), 0)
            outputs.store(share.where(before.equals(knot), rest), at=knot)


@dataclass(frozen=True)
class FeatureSlopes(RowOp):
    """Computes the features of a variable, and then their derivatives."""

    family: type[Formula]

    def trace(self, t: Operands) -> None:
        outputs, x = t.slots(2 * self.family.feature_count), t.slots(1).load(0, t.row)
        features = [narrow(part, t.real) for part in self.family.features(x, t.constants[0], t.real)]
        outputs.store(*features, *(derivative(feature, {x: x.like(1)}) for feature in features))


@dataclass(frozen=True)
class DensitySlopes(RealOp):
    """Adds up, over leaves of one variable, the flow times the derivative of the log density."""

    unrolls = False
    family: type[Formula]
    width: int  # constants per leaf

    def trace(self, t: Operands) -> None:
        count = self.family.feature_count
        output, inputs, flows = t.slots(1), t.slots(2 * count), t.slots(t.arity)
        known = {inputs.load(at): inputs.load(count + at) for at in range(count)}

        def add(total: Value, leaf: Index) -> Value:
            density = self.family.log_density(t.k, tuple(known), t.constants.run(leaf * self.width, self.width))
            return total + finite(flows.load(leaf) * derivative(cast(Value, density), known))

        output.store(t.fold("slope", t.real(0), add).unless(inputs.load(0).is_nan(), 0))


@dataclass(frozen=True)
class JointSlopes(Op):
    """Multiplies a multivariate Gaussian's flow by minus its precision matrix times the offset from its mean."""

    unrolls = False

    def constant_type(self, setting: Setting) -> Type:
        return Type.F64

    def trace(self, t: Operands) -> None:
        k, d = t.k, t.arity
        outputs, flow, offsets, columns = t.slots(d), t.slots(1).load(), t.slots(d), t.slots(d)
        stdev, whitening, shift = map(t.constants.run, (d + 1, d * (d + 2) + 1, d * (d + 1) * 2 + 1))
        for i in k.range(d):
            outputs.store(flow.like(0), at=i)
        for i in k.range(d):
            whitened = k.variable("whitened", Type.F64(0), varying=True)
            for j in k.range(i + 1, name="j"):
                standard = (offsets.load(j).to(Type.F64) - shift.value(j)) / stdev.value(j)
                whitened.set(standard.fma(whitening.value(i * d + j), whitened.get()))
            for j in k.range(i + 1, name="j"):
                term = (whitened.get() * whitening.value(i * d + j) / stdev.value(j)).to(t.real)
                outputs.store(outputs.load(j) - finite(term * flow).unless(columns.load(j, t.row).is_nan(), 0), at=j)
