"""The queries that fixed point answers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Floats
from spncompile.circuit import PRODUCT, Circuit, LeafGroup
from spncompile.fixed import formulas, tables
from spncompile.fixed.grid import COUNTS, Grid, leaves_by_variable
from spncompile.fixed.inputs import Inputs
from spncompile.fixed.ops import I32, IntegerOp, Ratio, Result, cost_at, input_at, setting_of
from spncompile.fixed.system import Choice, Cost, Fixed
from spncompile.kernel import Type
from spncompile.leaves import Indicator
from spncompile.leaves.base import Tabular
from spncompile.lowering.bundles import Bundles
from spncompile.lowering.dataflow import Op, Operands, Slot

U8 = Type.U8
CLASS_NATS = 16  # a class is flagged only if it is this much less likely than the row


class Request(NamedTuple):
    system: Fixed
    circuit: Circuit
    grid: Grid
    values: dict[int, Floats]  # of the label, if there is one


class Answer(NamedTuple):
    columns: list[Slot]
    error: float  # in nats
    roots: list[Cost]  # what the format must have the range for
    spare: float = 0.0  # nats of range that a result must leave free


def log_likelihood(r: Request) -> Answer:
    system, unit, roots = r.system, r.system.format.unit, Sweep(r).up()
    columns = [
        system.task(Result(), [I32], [system.slot_of(root)], [_units(root.offset, system), system.limit(root)])[0]
        for root in roots
    ]
    fits = all(abs(root.offset) / unit + system.format.cap < I32.limits[1] for root in roots)
    return Answer(columns, max(map(system.bound, roots)) + unit / 2 if fits else math.inf, roots)


def predict_proba(r: Request) -> Answer:
    """The logarithms of the class probabilities."""
    system, sweep = r.system, Sweep(r)
    if r.values:
        (values,) = r.values.values()
        classes = [sweep.up(value)[0] for value in values.tolist()]
    else:
        priors = (r.circuit.log_partitions - r.circuit.log_partitions.max()).tolist()
        classes = [root._replace(offset=root.offset + prior) for root, prior in zip(sweep.up(), priors, strict=True)]
    total, _ = system.sum(classes, [1.0] * len(classes))
    total_limit, columns = system.limit(total) - round(CLASS_NATS / system.format.unit), list[Slot]()
    for own in classes:
        is_in_range = total.offset - own.offset < system.format.range
        constants = [_units(own.offset - total.offset, system), system.limit(own)] if is_in_range else [0, -1]
        columns += system.task(Ratio(), [I32], [system.slot_of(own), system.slot_of(total)], [*constants, total_limit])
    return Answer(columns, 2 * system.bound(total) + system.format.unit / 2, [total], CLASS_NATS)


def mpe(r: Request) -> Answer:
    """The best completion may be underrated by the bound, and the chosen one overrated by as much."""
    system, sweep = r.system, Sweep(r)
    (root,) = sweep.up()
    (is_possible,) = system.task(Within(), [U8], [system.slot_of(root)], [system.limit(root)])
    reached, columns = sweep.down(is_possible), list[Slot]()
    for variable, scale in enumerate(r.grid.scales):
        by_mode: dict[int, list[Slot]] = defaultdict(list)
        for family, nodes, _, p in sweep.leaves.get(variable, []):
            for node, mode in zip(nodes.tolist(), scale.nearest(family.mode(p)).tolist(), strict=True):
                by_mode[mode] += reached.get(node, [])
        usual = max(by_mode, key=lambda mode: len(by_mode[mode]), default=r.grid.missing)
        others = [(mode, _any(system, slots)) for mode, slots in by_mode.items() if mode != usual and slots]
        inputs, modes = [is_possible, *(slot for _, slot in others)], [usual, *(mode for mode, _ in others)]
        columns += system.task(Complete(), [system.flow.setting.row], inputs, modes, len(others), [variable])
    return Answer(columns, 2 * system.bound(root), [root])


QUERIES: dict[str, Callable[[Request], Answer]] = {
    query.__name__: query for query in (log_likelihood, mpe, predict_proba)
}


class Sweep:
    """The leaves are evaluated once. The sweep up may then be repeated for each value of a label."""

    def __init__(self, r: Request) -> None:
        self.system, self.circuit = r.system, r.circuit
        self.bundles, inputs = Bundles(r.circuit, ()), Inputs(r.system, r.grid)
        self.leaves = leaves_by_variable([part for group in r.circuit.leaf_groups() for part in _regular(group)])
        self._label = [group for variable in r.values for group in self.leaves.pop(variable, [])]
        stepped, smooth = (
            {v: own for v, groups in self.leaves.items() if (own := [g for g in groups if _is_stepped(g) == wanted])}
            for wanted in (True, False)
        )
        looked_up = tables.evaluate(r.system, inputs, self.bundles, stepped, set(smooth))
        computed = formulas.evaluate(r.system, inputs, self.bundles, smooth)
        self._factors = [looked_up.get(at, []) + computed.get(at, []) for at in range(len(self.bundles.factors))]
        self._guards, self._choices = inputs.guards, dict[int, Choice]()

    def up(self, label: float | None = None) -> list[Cost]:
        system, bundles, factors = self.system, self.bundles, [*self._factors]
        for group in self._label:
            logs = group.family.log_density_at(group.parameters, np.array([label]))[:, 0].tolist()
            for bundle, leaf in zip(*(column.tolist() for column in bundles.uses(group.nodes)), strict=True):
                factors[bundle] = [*factors[bundle], Cost(None, logs[leaf])]
        value = {
            node: system.product(factors[at]) for node, at in bundles.of_node.items() if node not in bundles.unfused
        }
        for kind, nodes, children in self.circuit.blocks:
            for node in nodes:
                if kind != PRODUCT:
                    weights = self.circuit.parameters_of(node).tolist()
                    value[node], self._choices[node] = system.sum([value[child] for child in children], weights)
                elif node in bundles.unfused:
                    value[node] = system.product(
                        factors[bundles.of_node[node]] + [value[c] for c in bundles.unfused[node]]
                    )
                else:
                    value[node] = system.product([value[child] for child in children])
        return [system.product([value[node], *self._guards]) for node in self.circuit.outputs.tolist()]

    def down(self, root: Slot) -> dict[int, list[Slot]]:
        reached: dict[int, list[Slot]] = defaultdict(list, {int(self.circuit.outputs[0]): [root]})
        for kind, nodes, children in reversed(self.circuit.blocks):
            for node in filter(reached.__contains__, nodes):
                flag = _any(self.system, reached.pop(node))
                positions, choice = (range(len(children)), None) if kind == PRODUCT else self._choices[node]
                flags: Sequence[Slot] = [flag] * len(positions)
                if choice is not None:
                    op = Follow(self.system.flow.slot_types[choice])
                    flags = self.system.task(op, [U8] * len(positions), [flag, choice], (), len(positions))
                for position, own in zip(positions, flags, strict=True):
                    reached[children[position]].append(own)
        return reached


def _any(system: Fixed, flags: list[Slot]) -> Slot:
    return flags[0] if len(flags) == 1 else system.task(Either(), [U8], flags, (), len(flags))[0]


def _units(nats: float, system: Fixed) -> int:
    return min(max(round(nats / system.format.unit), -I32.limits[1]), I32.limits[1])


def _is_stepped(group: LeafGroup) -> bool:
    return issubclass(group.family, Tabular)


def _regular(group: LeafGroup) -> Iterator[LeafGroup]:
    """With a count that has only one value as an indicator, because its formula has an infinite slope."""
    if group.family not in COUNTS:
        yield group
        return
    low, high = group.family.support(group.parameters)
    for family, p, chosen in ((Indicator, low[:, None], low == high), (group.family, group.parameters, low < high)):
        yield LeafGroup(family, group.nodes[chosen], group.variables[chosen], p[chosen])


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
