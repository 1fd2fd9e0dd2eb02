"""Parameters that differ from row to row. Their *shifts* are slots, whether a network computes them or they are read.

A sum with shifts is a *gate*. Its weights become scaled numbers that multiply its terms, so both sweeps take it for
an ordinary sum. A shifted leaf with finitely many values is a gate over indicators. Only formulas need more ops.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats, log, ranges, windows
from spncompile.circuit import PRODUCT, Builder, Circuit, LeafGroup
from spncompile.circuit.conditioning import FIXED, are_shifted
from spncompile.kernel import Constants, Index, Type, Value, elementary
from spncompile.leaves import Indicator
from spncompile.leaves.shifted import FINITE, FORMULAS, ShiftedLeaf
from spncompile.lowering.bundles import TERMS_PER_TASK, Bundles, runs
from spncompile.lowering.dataflow import Dataflow, Operands, RealOp, Slot, Slots
from spncompile.lowering.formulas import Features
from spncompile.lowering.randomness import generator
from spncompile.lowering.scaled import NEVER, Number, Scaled


class Leaves(NamedTuple):
    """Shifted leaves with one formula."""

    formula: type[ShiftedLeaf]
    nodes: Array
    variables: Array
    constants: Floats
    sources: Array  # (leaves, parameters)


class Shifts:
    """`slots[sources[i]]` shifts the circuit's parameter i. `known` is zero in the rows that have no answer."""

    def __init__(
        self, flow: Dataflow, circuit: Circuit, sources: Array, slots: Sequence[Slot], known: Number | None = None
    ) -> None:
        self.flow, self.known = flow, known
        self.circuit, self.sources = _with_finite_leaves_as_gates(circuit, sources)
        self.slots = np.array([*slots, flow.constant(0.0)])  # the last is for FIXED
        self.is_shifted = are_shifted(self.circuit, self.sources)

    @property
    def fixed_leaves(self) -> Array:
        return np.flatnonzero((self.circuit.kind > PRODUCT) & ~self.is_shifted)

    @cached_property
    def leaves(self) -> list[Leaves]:
        def shifted(group: LeafGroup) -> Leaves:
            formula, sources = FORMULAS[group.family], self.sources_of(group.nodes)
            return Leaves(formula, group.nodes, group.variables[:, 0], formula.constants(group.parameters), sources)

        nodes = np.flatnonzero((self.circuit.kind > PRODUCT) & self.is_shifted)
        return list(map(shifted, self.circuit.leaf_groups(nodes)))

    @cached_property
    def gates(self) -> dict[int, list[Number]]:
        """The weights of each gate."""
        gates, real = {}, self.flow.setting.real
        for nodes, weights in self.circuit.sum_groups():
            is_gate, count = self.is_shifted[nodes], weights.shape[1]
            if not is_gate.any():
                continue
            op = TwoWayGate() if count == 2 else Gate()
            bits = 0.51 + math.log2(count)  # the upper bound is loose, to hold for the total of the terms too
            shifts, logs = self.slots[self.sources_of(nodes[is_gate])].tolist(), log(weights[is_gate]).tolist()
            for node, inputs, constants in zip(nodes[is_gate].tolist(), shifts, logs, strict=True):
                slots = self.flow.add(op, [real] * 2 * count, inputs, constants, count * (count != 2))
                gates[node] = [Number((m,), (m + 1,), -bits, bits, NEVER) for m in slots[::2]]
        return gates

    def sources_of(self, nodes: Array) -> Array:
        """Of nodes with equally many parameters."""
        return windows(self.sources, self.circuit.parameter_start[nodes], self.circuit.parameter_count[nodes[0]])

    def each_leaf(self) -> Iterator[tuple[type[ShiftedLeaf], int, int, list[float], list[Slot]]]:
        """Its formula, node, variable, constants and shifts."""
        for formula, *columns, sources in self.leaves:
            lists = [column.tolist() for column in (*columns, self.slots[sources])]
            yield from zip([formula] * len(sources), *lists, strict=True)

    def attach(self, bundles: Bundles) -> None:
        bundles.gates = self.gates
        bundles.guards += [self.known] if self.known else []

    def evaluate(self, system: Scaled, bundles: Bundles) -> None:
        """Multiplies the densities of the shifted leaves into their bundles."""
        for formula, nodes, variables, constants, sources in self.leaves:
            types, (distinct, position) = [system.real] * formula.family.feature_count, np.unique_inverse(variables)
            features = [
                self.flow.add(Features(formula.family), types, [bundles.columns[variable]], [formula.anchor])
                for variable in distinct.tolist()
            ]
            inputs = np.hstack([np.array(features)[position], self.slots[sources]])
            owners, leaves = bundles.uses(nodes)
            order, op = np.argsort(owners, kind="stable"), ShiftedDensity(formula, bundles.maximising)
            for bundle, start, stop in runs(owners[order], TERMS_PER_TASK):
                at = leaves[order[start:stop]]
                slots = self.flow.add(op, types[:1] * 2, inputs[at].ravel().tolist(), constants[at].ravel(), len(at))
                bundles.include(bundle, Number.from_exp(slots))


def in_order_of_use(circuit: Circuit, sources: Array) -> Array:
    """The sources that the circuit reads, as its upward sweep first needs them."""
    is_leaf, nodes = (circuit.kind > PRODUCT).tolist(), []
    for _, parents, children in circuit.blocks:
        nodes += [child for child in children if is_leaf[child]] + parents
    nodes += circuit.outputs.tolist()
    used = sources[ranges(circuit.parameter_start[nodes], circuit.parameter_count[nodes])]
    used = used[used != FIXED]
    return used[np.sort(np.unique(used, return_index=True)[1])]


def _with_finite_leaves_as_gates(circuit: Circuit, sources: Array) -> tuple[Circuit, Array]:
    """Every node keeps its number, so the indicators come last. That suits the sweeps, which take all leaves first."""
    circuit = replace(circuit, conditioning=None)
    shifted = circuit.leaves[are_shifted(circuit, sources)[circuit.leaves]]
    if not (groups := [group for group in circuit.leaf_groups(shifted) if group.family in FINITE]):
        return circuit, sources
    builder, indicators, children = Builder(circuit), dict[tuple[int, float], int](), []
    for family, nodes, variables, p in groups:
        values = np.broadcast_to(family.values(p), (len(nodes), family.values(p).shape[1])).tolist()
        for variable, own in zip(variables[:, 0].tolist(), values, strict=True):
            for value in own:
                if (variable, value) not in indicators:
                    indicators[variable, value] = builder.leaf(Indicator, [variable], [value])
            children.append([indicators[variable, value] for value in own])
    kept, parts, links = len(builder), [sources, np.full(len(indicators), FIXED)], iter(children)
    for family, nodes, _, p in groups:
        masses = np.exp(family.log_masses(p))
        for weights in masses.tolist():
            builder.sum(next(links), weights)
        own = windows(sources, circuit.parameter_start[nodes], p.shape[1])  # a Bernoulli's is for its last value
        parts.append(np.insert(own, 0, FIXED, axis=1)[:, -masses.shape[1] :].ravel())
    whole, rows = builder.rebuild(circuit.outputs.tolist()), np.arange(kept)
    rows[np.concatenate([group.nodes for group in groups])] = np.arange(kept, whole.nodes)
    names = "kind", "link_start", "link_count", "parameter_start", "parameter_count"
    return replace(whole, **{name: getattr(whole, name)[rows] for name in names}), np.concatenate(parts)


@dataclass(frozen=True)
class Gate(RealOp):
    """Finds a gate's weights: the softmax of the shifts plus the written log weights, as scaled numbers."""

    def trace(self, t: Operands) -> None:
        outputs, shifts = t.slots(t.arity * 2), t.slots(t.arity)

        def logit(term: Index) -> Value:
            return shifts.load(term) + t.constants.value(term)

        def exponentiate(total: Value, term: Index) -> Value:
            mantissa, exponent = elementary.split_exp(logit(term) - top, t.real)
            outputs.store(mantissa, exponent, at=term * 2)
            return total + elementary.scale(mantissa, exponent + exponent)

        top = t.fold("top", t.real(-np.inf), lambda so_far, term: logit(term).maximum(so_far))
        share = t.k.variable("share", 1 / t.fold("total", t.real(0), exponentiate)).get()
        for term in t.terms():
            outputs.store(outputs.load(term * 2) * share, at=term * 2)


@dataclass(frozen=True)
class TwoWayGate(RealOp):
    """Finds the weights of a gate over two children, with one exponential."""

    def trace(self, t: Operands) -> None:
        outputs, shifts = t.slots(4), t.slots(2)
        lead = (shifts.load(1) + t.constants.value(1)) - (shifts.load(0) + t.constants.value(0))
        mantissa, exponent = elementary.split_exp(-abs(lead), t.real)
        share = 1 / (elementary.scale(mantissa, exponent + exponent) + 1)
        for at, is_behind in enumerate((lead > 0, lead <= 0)):
            outputs.store((mantissa * share).where(is_behind, share), exponent.where(is_behind, 0), at=2 * at)


@dataclass(frozen=True)
class LeafOp(RealOp):
    """An op on shifted leaves."""

    role, unrolls = "constants", False
    formula: type[ShiftedLeaf]

    @property
    def size(self) -> int:
        """Shifts per leaf. There is one constant more."""
        return self.formula.family.size


def leaf_of(formula: type[ShiftedLeaf], c: Constants, shifts: Slots, first: Index = 0) -> ShiftedLeaf:
    return formula(c, [shifts.load(first + at) for at in range(formula.family.size)])


@dataclass(frozen=True)
class ShiftedDensity(LeafOp):
    """Multiplies the densities of shifted leaves, as the exponential of a sum."""

    maximising: bool

    def trace(self, t: Operands) -> None:
        count = self.formula.family.feature_count
        outputs, inputs = t.slots(2), t.slots(t.arity * (width := count + self.size))

        def add(total: Value, term: Index) -> Value:
            features = [inputs.load(term * width + at) for at in range(count)]
            leaf = leaf_of(self.formula, t.constants.run(term * (self.size + 1)), inputs, term * width + count)
            if_missing = leaf.log_peak() if self.maximising else 0
            return total + leaf.log_density(features).unless(features[0].is_nan(), if_missing)

        outputs.store(*elementary.split_exp(t.fold("sum", t.real(0), add), t.real))


@dataclass(frozen=True)
class ShiftedMoments(LeafOp):
    """Gives a shifted leaf's mean, or its mode, and its variance."""

    mode: bool

    def trace(self, t: Operands) -> None:
        outputs, leaf = t.slots(2), leaf_of(self.formula, t.constants, t.slots(self.size))
        outputs.store((leaf.mode if self.mode else leaf.mean).to(t.row), leaf.variance.to(t.row))


@dataclass(frozen=True)
class ShiftedDraw(LeafOp):
    """Draws from a shifted leaf, if the flow of some row has reached it."""

    def trace(self, t: Operands) -> None:
        (site,), output, flow, keys, shifts = t.integers(1), t.slots(1), t.slots(1), t.slots(2), t.slots(self.size)
        output.store(t.row(0))
        with t.k.when((flow.load() > 0).any()):
            random, c = generator(t, keys, site, Type.F64), leaf_of(self.formula, t.constants, shifts).as_constants
            output.store(self.formula.family.draw(t.k, random, c).to(t.row))
