"""Evaluates leaves that have a formula: in the working precision where that is accurate, and otherwise wide."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from spncompile.arrays import Array, Floats, group_by
from spncompile.circuit import LeafGroup
from spncompile.kernel import Index, Real, Type, elementary, narrow, widen
from spncompile.leaves.base import Formula
from spncompile.leaves.piecewise import PiecewiseLinear, SingleLines
from spncompile.lowering import accuracy
from spncompile.lowering.bundles import TERMS_PER_TASK, Bundles, runs
from spncompile.lowering.dataflow import Op, Operands, RealOp, RowOp, Setting, Slot
from spncompile.lowering.scalar import ScalarMachine
from spncompile.lowering.scaled import Number, Scaled


class Formulas:
    """The leaves of one family that have equally many parameters."""

    def __init__(self, groups: Sequence[LeafGroup], row: Type) -> None:
        self.family: type[Formula] = groups[0].family
        if self.family is PiecewiseLinear and row is Type.F32:
            self.family = SingleLines
        self.nodes = np.concatenate([group.nodes for group in groups])
        self.variables = np.concatenate([group.variables[:, 0] for group in groups])
        self.p = np.concatenate([group.parameters for group in groups])
        self.anchors = self.family.anchor(self.p)
        self.shared_anchors = np.empty(len(self.p))
        with np.errstate(all="ignore"):  # what overflows here is evaluated wide
            for at in group_by(self.variables):
                self.shared_anchors[at] = row.dtype.type(self.family.shared_anchor(self.anchors[at]))
            self.coefficients = self.family.coefficients(self.p, self.shared_anchors)
            roundoff = self.family.roundoff(self.p, self.shared_anchors)
        fits = accuracy.fits_float32(np.column_stack([self.coefficients, self.anchors, self.shared_anchors]))
        self.log_peak = self.family.log_peak(self.p)
        self.costs = accuracy.leaf_costs(self.log_peak, np.where(fits, roundoff, np.inf))

    @classmethod
    def gather(cls, groups: Sequence[LeafGroup], row: Type) -> list[Formulas]:
        alike: dict[tuple[type, int], list[LeafGroup]] = defaultdict(list)
        for group in groups:
            alike[group.family, group.parameters.shape[1]].append(group)
        return [cls(members, row) for members in alike.values()]

    def evaluate(self, system: Scaled, bundles: Bundles) -> None:
        owners, leaves = bundles.uses(self.nodes)
        order = np.lexsort((self.variables[leaves], owners))
        owners, leaves = owners[order], leaves[order]
        is_wide = np.array(bundles.is_costly)[owners]
        if not is_wide.all() and self.family is SingleLines:  # leaves of any size share one kernel
            self._evaluate_apart(system, bundles, owners[~is_wide], leaves[~is_wide], system.real)
        elif not is_wide.all():
            self._evaluate_narrow(system, bundles, owners[~is_wide], leaves[~is_wide])
        if is_wide.any():
            self._evaluate_apart(system, bundles, owners[is_wide], leaves[is_wide])

    def _evaluate_narrow(self, system: Scaled, bundles: Bundles, owners: Array, leaves: Array) -> None:
        variables, first, position = np.unique(self.variables[leaves], return_index=True, return_inverse=True)
        types, op = [system.real] * self.family.feature_count, Features(self.family)
        features = [
            system.flow.add(op, types, [bundles.columns[variable]], [anchor])
            for variable, anchor in zip(variables.tolist(), self.shared_anchors[leaves[first]].tolist(), strict=True)
        ]
        inputs, constants = np.array(features)[position], self._with_peaks(self.coefficients, bundles)[leaves]
        alike: dict[tuple[Slot, ...], list[tuple[int, Floats]]] = defaultdict(list)
        for bundle, start, stop in runs(owners, TERMS_PER_TASK):
            alike[tuple(inputs[start:stop].ravel().tolist())].append((bundle, constants[start:stop]))
        height = system.flow.setting.machine.bundle_height
        for slots, members in alike.items():
            for batch in (members[at : at + height] for at in range(0, len(members), height)):
                density = Density(self.family, constants.shape[1], len(batch), bundles.maximising)
                table = np.hstack([part for _, part in batch])
                outputs = system.flow.add(density, [system.real] * 2 * len(batch), slots, table.ravel(), len(table))
                for at, (bundle, _) in enumerate(batch):
                    bundles.include(bundle, Number.from_exp(outputs[2 * at :]))

    def _evaluate_apart(
        self, system: Scaled, bundles: Bundles, owners: Array, leaves: Array, type: Type | None = None
    ) -> None:
        """With no feature shared, and by default in wide arithmetic."""
        own = np.column_stack([self.anchors, self.family.coefficients(self.p, self.anchors)])
        constants = self._with_peaks(own, bundles)[leaves]
        wide = type or accuracy.wide_type(system.flow.setting, constants)
        op, width = WideDensity(self.family, wide, bundles.maximising), [constants.shape[1]]
        inputs: list[Slot] = np.asarray(bundles.columns)[self.variables[leaves]].tolist()
        for bundle, start, stop in runs(owners, TERMS_PER_TASK * (1 if type else 16)):
            part = constants[start:stop].ravel()
            slots = system.flow.add(op, [system.real] * 2, inputs[start:stop], part, stop - start, width)
            bundles.include(bundle, Number.from_exp(slots))

    def _with_peaks(self, constants: Floats, bundles: Bundles) -> Floats:
        return np.column_stack([constants, self.log_peak]) if bundles.maximising else constants


@dataclass(frozen=True)
class Features(RowOp):
    """Computes the functions of a variable that all its leaves need."""

    family: type[Formula]

    def trace(self, t: Operands) -> None:
        outputs, x = t.slots(self.family.feature_count), t.slots(1).load(0, t.row)
        outputs.store(*(narrow(part, t.real) for part in self.family.features(x, t.constants[0], t.real)))


@dataclass(frozen=True)
class Density(RealOp):
    """Multiplies the densities of leaves, as the exponential of a sum."""

    unrolls = False
    family: type[Formula]
    width: int  # constants per leaf
    height: int  # bundles over the same variables, which share the loading of the features
    maximising: bool

    @property
    def accumulators(self) -> int:
        return self.height

    def trace(self, t: Operands) -> None:
        count = self.family.feature_count
        outputs, inputs = t.slots(2 * self.height), t.slots(t.arity * count)
        sums = [t.k.variable("sum", widen(t.real(0), t.real), varying=True) for _ in range(self.height)]
        for term in t.terms():
            features = tuple(inputs.load(term * count + at) for at in range(count))
            is_missing, first = features[0].is_nan(), term * (self.width * self.height)
            skips = (
                isinstance(t.setting.machine, ScalarMachine) and not self.maximising
            )  # one branch for all the bundles
            with t.k.when((~is_missing).any()) if skips else nullcontext():
                for position, total in enumerate(sums):
                    c = t.constants.run(first + self.width * position, self.width)
                    density = self.family.log_density(t.k, features, c)
                    if_missing = c[self.width - 1] if self.maximising else 0
                    total.set(total.get() + (density if skips else density.unless(is_missing, if_missing)))
        for position, total in enumerate(sums):
            outputs.store(*elementary.split_exp(total.get(), t.real), at=2 * position)


@dataclass(frozen=True)
class WideDensity(Op):
    """Multiplies the densities of leaves whose terms cancel, each from its own anchor and in wide arithmetic."""

    unrolls = False
    family: type[Formula]
    type: Type
    maximising: bool

    def constant_type(self, setting: Setting) -> Type:
        return self.type

    def trace(self, t: Operands) -> None:
        (width,), outputs, inputs = t.integers(1), t.slots(2), t.slots(t.arity)

        def add(total: Real, term: Index) -> Real:
            x, c = inputs.load(term, t.row), t.constants.run(term * width)
            features = self.family.features(widen(x, self.type), c[0], self.type)
            density = self.family.log_density(t.k, features, c.run(1, width - (1 + self.maximising)))
            return total + density.unless(x.is_nan(), c[width - 1] if self.maximising else 0)

        outputs.store(*elementary.split_exp(t.fold("sum", widen(t.real(0), self.type), add), t.real))
