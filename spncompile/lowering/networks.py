"""Computes the shifts of a conditional circuit. A layer of its network is the matrix product of a dense block."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spncompile.arrays import Floats
from spncompile.circuit import Circuit
from spncompile.circuit.conditioning import FARTHEST_INPUT, Input, sources_of
from spncompile.kernel import Index, Value
from spncompile.lowering.dataflow import Dataflow, Op, Operands, RealOp, Slot
from spncompile.lowering.dense import DenseBlocks
from spncompile.lowering.scaled import UNMARKED, Number, Scaled
from spncompile.lowering.shifts import Shifts, in_order_of_use

OUTPUTS_AT_ONCE = 48  # so that the shifts are used while they are in cache, and few wait in memory


def shifts_of(flow: Dataflow, circuit: Circuit, columns: Sequence[Slot]) -> Shifts:
    assert circuit.conditioning
    system, network, limits = Scaled(flow), circuit.conditioning.network, circuit.conditioning.limits
    dense, real, one = DenseBlocks(system), flow.setting.real, flow.constant(1.0)

    def layer(weights: Floats, biases: Floats, inputs: Sequence[Slot]) -> Sequence[Slot]:
        return dense.matrix_product(np.column_stack([weights, biases]), [*inputs, one])

    encodings = [_encoded(flow, own, columns[own.column]) for own in circuit.conditioning.inputs]
    known = Number((system.multiplied(tuple(slots[0] for slots in encodings)),), (), 0.0, 0.0, UNMARKED)
    units: Sequence[Slot] = [slot for slots in encodings for slot in slots[1:]]
    for weights, biases in network.layers[:-1]:
        sums = layer(weights, biases, units)
        units = flow.add(Rectify(), [real] * len(sums), sums, (), len(sums))

    sources, shifts = sources_of(circuit.conditioning.targets, len(circuit.parameters)), np.zeros(len(limits), int)
    order, last = in_order_of_use(circuit, sources), network.layers[-1]
    for part in np.split(order, range(OUTPUTS_AT_ONCE, len(order), OUTPUTS_AT_ONCE)) if len(order) else ():
        shifts[part] = layer(last.weights[part], last.biases[part], units)
        if len(part := part[limits[part] < np.inf]):
            shifts[part] = flow.add(Clip(), [real] * len(part), shifts[part].tolist(), limits[part], len(part))
    return Shifts(flow, circuit, sources, shifts.tolist(), known)


def _encoded(flow: Dataflow, own: Input, x: Slot) -> Sequence[Slot]:
    """Whether the value is known, as one or zero, and then what the network reads."""
    types = [flow.setting.real] * (1 + own.width)
    if own.values:
        return flow.add(Indicate(), types, [x], own.values, len(own.values))
    return flow.add(Standardise(), types, [x], [own.centre, own.scale])


@dataclass(frozen=True)
class Standardise(RealOp):
    """Centres and scales an input of the network, unless it is missing or too far out."""

    def trace(self, t: Operands) -> None:
        outputs, x = t.slots(2), t.slots(1).load(0, t.row).to(t.real)
        z = (x - t.constants.value(0)) / t.constants.value(1)
        is_known = abs(z) <= FARTHEST_INPUT
        outputs.store(t.real(1).where(is_known, 0), z.where(is_known, 0))


@dataclass(frozen=True)
class Indicate(RealOp):
    """Compares an input of the network with each of its values."""

    def trace(self, t: Operands) -> None:
        known, outputs, x = t.slots(1), t.slots(t.arity), t.slots(1).load(0, t.row).to(t.real)

        def indicate(matches: Value, term: Index) -> Value:
            outputs.store(match := t.real(1).where(x.equals(t.constants.value(term)), 0), at=term)
            return matches + match

        known.store(t.fold("matches", t.real(0), indicate))


@dataclass(frozen=True)
class Rectify(Op):
    """Turns the negative sums of a hidden layer into zeros."""

    def trace(self, t: Operands) -> None:
        outputs, sums = t.slots(t.arity), t.slots(t.arity)
        for term in t.terms():
            outputs.store(sums.load(term).maximum(0), at=term)


@dataclass(frozen=True)
class Clip(RealOp):
    """Keeps shifts within their limits."""

    def trace(self, t: Operands) -> None:
        outputs, shifts = t.slots(t.arity), t.slots(t.arity)
        for term in t.terms():
            limit = t.constants.value(term)
            outputs.store(shifts.load(term).minimum(limit).maximum(-limit), at=term)
