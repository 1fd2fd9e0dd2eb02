"""Turns the flows at the leaves into answers about each variable."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats, group_by, ranges
from spncompile.circuit import Circuit, LeafGroup
from spncompile.kernel import Index, Type, Value
from spncompile.kernel.elementary import LOG_4
from spncompile.leaves import MultivariateGaussian
from spncompile.leaves.base import Univariate
from spncompile.lowering import correlated
from spncompile.lowering.codings import table_span
from spncompile.lowering.columns import OUT
from spncompile.lowering.dataflow import ROWS, Op, Operands, RealOp, RowOp, Setting, Slot
from spncompile.lowering.dense import DenseBlocks
from spncompile.lowering.randomness import Sites, generator
from spncompile.lowering.scaled import Scaled
from spncompile.lowering.scaled_ops import Combine, Shape, Terms
from spncompile.lowering.shifts import ShiftedDraw, ShiftedMoments, Shifts
from spncompile.lowering.sweeps import Downward


class Reached(NamedTuple):
    """Leaves of one family over one variable, and the flows into them."""

    family: type[Univariate]
    p: Floats
    leaves: Array  # for each flow, a row of `p`
    flows: list[Slot]


class Joint(NamedTuple):
    """What one multivariate or shifted leaf says about one of its variables."""

    flow: Slot
    value: Slot
    variance: Slot


class Readout:
    def __init__(
        self,
        system: Scaled,
        circuit: Circuit,
        down: Downward,
        x: Sequence[Slot],
        root: Slot,
        sites: Sites | None,
        shifts: Shifts | None,
    ) -> None:
        self.system, self.flow, self.setting = system, system.flow, system.flow.setting
        self.x, self.root, self.sites, self.dense = x, root, sites, DenseBlocks(system)
        self.reached: dict[int, list[Reached]] = defaultdict(list)
        self.joint: dict[int, list[Joint]] = defaultdict(list)
        order = np.argsort(down.leaves, kind="stable")
        self._flows, self._starts = down.flows[order], np.searchsorted(down.leaves[order], np.arange(circuit.nodes + 1))
        leaves = np.unique(down.leaves)
        if shifts:
            leaves = leaves[~shifts.is_shifted[leaves]]
            self._add_shifted(shifts)
        for group in circuit.leaf_groups(leaves):
            if group.family is MultivariateGaussian:
                self._add_joint(group)
                continue
            for at in group_by(group.variables[:, 0]):
                reached = Reached(group.family, group.parameters[at], *self._flows_into(group.nodes[at]))
                self.reached[int(group.variables[at[0], 0])].append(reached)

    def completion(self, variable: int) -> Slot:
        """The variable's value or, if it is missing, the mode of or a draw from the one leaf that has flow."""
        x, row = self.x[variable], [self.setting.row]
        parts, joint = self.reached[variable], self.joint[variable]
        for part in joint:
            (x,) = self.flow.add(Adopt(), row, [x, part.flow, part.value])
        if not parts:
            return x
        # Choices are numbered from 0 across the parts. Flows are 0 or 1, so their weighted sum is the choice.
        tables = list(self._choices(parts))
        firsts = np.cumsum([0] + [len(constants) for _, constants, _ in tables]).tolist()
        numbers = np.concatenate([choices + first for (_, _, choices), first in zip(tables, firsts, strict=False)])
        flows = np.concatenate([part.flows for part in parts])
        choice = self.flow.constant(0.0)
        if numbers.any():
            (choice,) = self.dense.matrix_product(numbers[None, numbers > 0], flows[numbers > 0].tolist())
        for (family, constants, _), first in zip(tables, firsts, strict=False):
            span = table_span(constants.size) if constants.size <= self.setting.machine.table_size else 0
            padded = np.pad(constants.ravel(), (0, max(span - constants.size, 0)))
            integers, keys = ([self.sites.take()], self.sites.keys) if self.sites else ([], ())
            operands, integers = [x, choice, self.root, *keys], [first, len(constants), *integers]
            (x,) = self.flow.add(Complete(family, span), row, operands, padded, constants.shape[1], integers)
        return x

    def posterior(self, variable: int, values: Floats) -> list[Slot]:
        parts = self.reached[variable]
        masses = np.concatenate([np.exp(part.family.log_density_at(part.p, values))[part.leaves] for part in parts])  # type: ignore[attr-defined]
        masses /= masses.sum(axis=1, keepdims=True)
        estimates = self.dense.matrix_product(masses.T, [slot for part in parts for slot in part.flows])
        with np.errstate(over="ignore"):
            comparable = np.where(values.astype(self.setting.row.dtype) == values, values, np.nan)
        return list(self._report(Observed.MATCH, variable, estimates, comparable))

    def moments(self, variable: int, with_variance: bool) -> list[Slot]:
        types = [self.setting.real] + [self.setting.row] * (1 + with_variance)
        components = [part[: len(types)] for part in self.joint[variable]]
        if parts := self.reached[variable]:
            moments = np.concatenate([np.column_stack(part.family.moments(part.p))[part.leaves] for part in parts])
            largest = self.setting.row.largest  # an infinity would turn a flow of zero into NaN
            constants = moments[:, : 1 + with_variance].clip(-largest, largest).ravel()
            flows = [slot for part in parts for slot in part.flows]
            components.append(tuple(self.flow.add(Mix(False, with_variance), types, flows, constants, len(flows))))
        if len(components) > 1 or not parts:
            operands = [slot for component in components for slot in component]
            components = [tuple(self.flow.add(Mix(True, with_variance), types, operands, (), len(components)))]
        estimates = components[0][1:] if self.joint[variable] or parts else [self.flow.constant(np.nan, types[1])] * 2
        kinds = [Observed.VALUE, Observed.ZERO][: 1 + with_variance]
        return [self._report(kind, variable, [slot], [0.0])[0] for kind, slot in zip(kinds, estimates, strict=False)]

    def _report(
        self, kind: Observed, variable: int, slots: Sequence[Slot], values: Array | list[float]
    ) -> Sequence[Slot]:
        types = [self.flow.slot_types[slot] for slot in slots]
        return self.flow.add(Report(kind), types, [self.x[variable], self.root, *slots], values, len(slots))

    def _choices(self, parts: list[Reached]) -> Iterator[tuple[type[Univariate] | None, Floats, Array]]:
        """Tables of constants, and the row that each flow chooses. The commonest mode is row 0, and costs nothing."""
        if self.sites:
            yield from ((part.family, part.family.draw_constants(part.p), part.leaves) for part in parts)
            return
        modes = np.concatenate([self._modes(part)[part.leaves] for part in parts])
        if self.setting.changeable:
            yield None, modes[:, None], np.arange(len(modes))
            return
        distinct, choices, counts = np.unique(modes, return_inverse=True, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        yield None, distinct[order, None], np.argsort(order)[choices]

    def _modes(self, part: Reached) -> Floats:
        """In the rows' type. A mode on the edge of its support is rounded inward."""
        modes, inside = part.family.mode(part.p), part.family.beside_mode(part.p)
        with np.errstate(over="ignore"):
            nearest, inward = modes.astype(self.setting.row.dtype), np.sign(inside - modes)
        stepped = np.nextafter(nearest, np.copysign(np.inf, inward).astype(nearest.dtype))
        return np.where(np.sign(nearest - modes) * inward < 0, stepped, nearest).astype(float)

    def _flows_into(self, nodes: Array) -> tuple[Array, list[Slot]]:
        counts = self._starts[nodes + 1] - self._starts[nodes]
        return np.repeat(np.arange(len(nodes)), counts), self._flows[ranges(self._starts[nodes], counts)].tolist()

    def _flow_into(self, node: int) -> Slot:
        return self.system.added(tuple(self._flows[self._starts[node] : self._starts[node + 1]].tolist()))

    def _add_shifted(self, shifts: Shifts) -> None:
        row, is_best = [self.setting.row], self.system.combine is Combine.MAX
        for formula, node, variable, constants, slots in shifts.each_leaf():
            flow = self._flow_into(node)
            value, variance = self.flow.add(ShiftedMoments(formula, is_best), row * 2, slots, constants)
            if self.sites:
                operands, site = [flow, *self.sites.keys, *slots], [self.sites.take()]
                (value,) = self.flow.add(ShiftedDraw(formula), row, operands, constants, integers=site)
            self.joint[variable].append(Joint(flow, value, variance))

    def _add_joint(self, group: LeafGroup) -> None:
        for at, variables in enumerate(group.variables.tolist()):
            flow = self._flow_into(group.nodes[at])
            slots = correlated.complete(self.flow, [self.x[v] for v in variables], group.parameters[at], self.sites)
            for position, variable in enumerate(variables):
                self.joint[variable].append(Joint(flow, slots[position], slots[len(variables) + position]))


@dataclass(frozen=True)
class RootFlow(Op):
    """Starts the downward sweep: one for a possible row, and zero otherwise."""

    tallied: bool  # then spare rows of the tile count for nothing, and an impossible row spoils the totals

    def trace(self, t: Operands) -> None:
        output, log_likelihood = t.slots(1), t.slots(1).load()
        flow = t.real(1).where(log_likelihood > -np.inf, np.nan if self.tallied else 0)
        output.store(flow.where(t.k.lane < ROWS, 0) if self.tallied else flow)


@dataclass(frozen=True)
class Complete(RowOp):
    """Fills a missing value from the chosen leaf: with a draw, or with its mode."""

    unrolls = False
    family: type[Univariate] | None  # None for modes
    span: int  # of the table, if it is small enough for registers

    def trace(self, t: Operands) -> None:
        first, count, *site = t.integers(2 + (self.family is not None))
        output, inputs = t.slots(1), t.slots(3)
        keys = t.slots(2 * len(site))
        x, choice = inputs.load(0, t.row), inputs.load(1).to(Type.I32) - first
        is_mine = x.is_nan() & (inputs.load(2) > 0) & (choice >= 0) & (choice < count)
        output.store(x)
        with t.k.when(is_mine.any()):
            c = replace(t.constants, span=self.span or None).run(choice.where(is_mine, 0) * t.arity, t.arity)
            value = self.family.draw(t.k, generator(t, keys, site[0], t.row), c) if self.family else c.value(0)
            output.store(value.where(is_mine, x))


@dataclass(frozen=True)
class Adopt(Op):
    """Fills a missing value from a multivariate or shifted leaf, in the rows that chose it."""

    def trace(self, t: Operands) -> None:
        output, inputs = t.slots(1), t.slots(3)
        x = inputs.load(0, t.row)
        output.store(inputs.load(2, t.row).where(x.is_nan() & (inputs.load(1) > 0), x))


@dataclass(frozen=True)
class Mix(Op):
    """Finds the total flow, mean and variance of a mixture. Squares are taken about the mean, so nothing cancels."""

    from_slots: bool  # whether the components' moments are in slots or constants
    with_variance: bool

    def constant_type(self, setting: Setting) -> Type | None:
        return None if self.from_slots else setting.row

    def trace(self, t: Operands) -> None:
        count = 1 + self.with_variance
        width = 1 + count * self.from_slots
        outputs, inputs = t.slots(1 + count), t.slots(t.arity * width)
        total = t.k.variable("total", t.row(0), varying=True)

        def flow(term: Index) -> Value:
            return inputs.load(term * width).to(t.row)

        def moment(term: Index, order: int) -> Value:
            if self.from_slots:  # a component without flow may hold NaN
                return inputs.load(term * width + order, t.row).where(flow(term) > 0, 0)
            return t.constants.value(term * count + (order - 1))

        def add_mean(so_far: Value, term: Index) -> Value:
            weight = flow(term)
            total.set(total.get() + weight)
            return weight.fma(moment(term, 1), so_far)

        def add_spread(so_far: Value, term: Index) -> Value:
            weight, offset = flow(term), moment(term, 1) - mean
            if t.row is Type.F64:
                return weight.fma(offset.fma(offset, moment(term, 2)), so_far)
            drift.set(weight.fma(offset, drift.get()))  # the mean's own rounding may exceed a narrow deviation
            return (weight * offset).fma(offset, weight.fma(moment(term, 2), so_far))

        mean = t.k.variable("mean", t.fold("sum", t.row(0), add_mean) / total.get()).get()
        outputs.store(total.get().to(t.real), mean)
        if self.with_variance:
            drift = t.k.variable("drift", t.row(0), varying=True)
            spread, shift = t.fold("sum", t.row(0), add_spread) / total.get(), drift.get() / total.get()
            outputs.store((-shift).fma(shift, spread), at=2)


class Observed(Enum):
    """What is reported for a variable that is not missing."""

    VALUE = "value"
    ZERO = "zero"
    MATCH = "match"  # 1 if it equals a constant, and otherwise 0


@dataclass(frozen=True)
class Report(RowOp):
    """Gives the estimate for a missing variable, the certain answer for an observed one, or NaN if impossible."""

    observed: Observed

    def trace(self, t: Operands) -> None:
        outputs, given, estimates = t.slots(t.arity), t.slots(2), t.slots(t.arity)
        x, is_possible = given.load(0, t.row), given.load(1) > 0
        for term in t.terms():
            certain = x if self.observed is Observed.VALUE else t.row(0)
            if self.observed is Observed.MATCH:
                certain = t.real(1).where(x.equals(t.constants.value(term)), 0)
            outputs.store(
                estimates.load(term, certain.type).where(x.is_nan(), certain).where(is_possible, np.nan), at=term
            )


@dataclass(frozen=True)
class Tally(RealOp):
    """Adds the flows along a sum's edges, over the rows of the tile, to the output."""

    def trace(self, t: Operands) -> None:
        (first,), factor, flows = t.integers(1), t.slots(1).load(), t.slots(t.arity)
        out = t.matrices[OUT].buffer
        for term in t.terms():
            t.k.accumulate(out, first + term, (flows.load(term) * t.constants.value(term) * factor).total())


@dataclass(frozen=True)
class Softmax(RealOp):
    """Turns scaled numbers, each with a constant factor, into shares of their total: NaN if that is zero."""

    def trace(self, t: Operands) -> None:
        outputs, terms = t.slots(t.arity), Terms(t, Shape(1, 1, shifted=True), t.constants)
        total, top = terms.combined(Combine.ADD)
        total = t.k.variable("total", total.where(top * LOG_4 > -np.inf, np.nan)).get()
        for term in t.terms():
            outputs.store(terms.aligned(term, top) * terms.weight(term) / total, at=term)
