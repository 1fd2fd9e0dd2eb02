"""The queries that fixed point answers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Floats
from spncompile.circuit import Circuit, LeafGroup
from spncompile.fixed import formulas, tables
from spncompile.fixed.grid import COUNTS, Grid, leaves_by_variable
from spncompile.fixed.inputs import Inputs
from spncompile.fixed.ops import I32, U8, Complete, Ratio, Result, Within
from spncompile.fixed.system import Cost, Fixed
from spncompile.leaves import Indicator
from spncompile.leaves.base import Tabular
from spncompile.lowering.bundles import Bundles
from spncompile.lowering.dataflow import Slot
from spncompile.lowering.sweeps import Passed, descend, sweep_up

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
    system, unit, roots = r.system, r.system.format.unit, sweep_up(r.system, _evaluated(r)[0]).outputs
    columns = [
        system.task(Result(), [I32], [system.slot_of(root)], [_units(root.offset, system), system.limit(root)])[0]
        for root in roots
    ]
    fits = all(abs(root.offset) / unit + system.format.cap < I32.limits[1] for root in roots)
    return Answer(columns, max(map(system.bound, roots)) + unit / 2 if fits else math.inf, roots)


def predict_proba(r: Request) -> Answer:
    """The logarithms of the class probabilities."""
    system, (bundles, leaves) = r.system, _evaluated(r)
    if r.values:
        ((label, values),) = r.values.items()
        classes = [sweep_up(system, _labelled(bundles, leaves[label], value)).outputs[0] for value in values.tolist()]
    else:
        priors, roots = r.circuit.log_partitions - r.circuit.log_partitions.max(), sweep_up(system, bundles).outputs
        classes = [root._replace(offset=root.offset + float(prior)) for root, prior in zip(roots, priors, strict=True)]
    total, _ = system.sum(classes, [1.0] * len(classes))
    total_limit, columns = system.limit(total) - round(CLASS_NATS / system.format.unit), list[Slot]()
    for own in classes:
        is_in_range = total.offset - own.offset < system.format.range
        constants = [_units(own.offset - total.offset, system), system.limit(own)] if is_in_range else [0, -1]
        columns += system.task(Ratio(), [I32], [system.slot_of(own), system.slot_of(total)], [*constants, total_limit])
    return Answer(columns, 2 * system.bound(total) + system.format.unit / 2, [total], CLASS_NATS)


def mpe(r: Request) -> Answer:
    """The best completion may be underrated by the bound, and the chosen one overrated by as much."""
    system, (bundles, leaves) = r.system, _evaluated(r)
    upward = sweep_up(system, bundles, for_flows=True)
    (root,) = upward.outputs
    (is_possible,) = system.task(Within(), [U8], [system.slot_of(root)], [system.limit(root)])

    def divide(nodes: list[int], children: list[int], flags: list[Slot]) -> Passed:
        for choice, flag in zip(map(upward.sums.__getitem__, nodes), flags, strict=True):
            yield [children[position] for position in choice.positions], system.follow(flag, choice)

    reached, columns = defaultdict(list), list[Slot]()
    for leaf, flag in np.column_stack(descend(r.circuit, [is_possible], system.any, divide)).tolist():
        reached[leaf].append(flag)
    for variable, scale in enumerate(r.grid.scales):
        by_mode: dict[int, list[Slot]] = defaultdict(list)
        for family, nodes, _, p in leaves.get(variable, []):
            for node, mode in zip(nodes.tolist(), scale.nearest(family.mode(p)).tolist(), strict=True):
                by_mode[mode] += reached[node]
        usual = max(by_mode, key=lambda mode: len(by_mode[mode]), default=r.grid.missing)
        others = [(mode, system.any(slots)) for mode, slots in by_mode.items() if mode != usual and slots]
        inputs, modes = [is_possible, *(slot for _, slot in others)], [usual, *(mode for mode, _ in others)]
        columns += system.task(Complete(), [system.flow.setting.row], inputs, modes, len(others), [variable])
    return Answer(columns, 2 * system.bound(root), [root])


QUERIES: dict[str, Callable[[Request], Answer]] = {
    query.__name__: query for query in (log_likelihood, mpe, predict_proba)
}


def _evaluated(r: Request) -> tuple[Bundles, dict[int, list[LeafGroup]]]:
    """The bundles, with every leaf but the label's multiplied in; and the leaves of each variable."""
    bundles, inputs = Bundles(r.circuit, ()), Inputs(r.system, r.grid)
    leaves = leaves_by_variable([part for group in r.circuit.leaf_groups() for part in _regular(group)])
    stepped: dict[int, list[LeafGroup]] = defaultdict(list)
    smooth: dict[int, list[LeafGroup]] = defaultdict(list)
    for variable, groups in leaves.items():
        for group in groups if variable not in r.values else ():
            (stepped if issubclass(group.family, Tabular) else smooth)[variable].append(group)
    tables.evaluate(r.system, inputs, bundles, stepped, set(smooth))
    formulas.evaluate(r.system, inputs, bundles, smooth)
    bundles.guards += inputs.guards
    return bundles, leaves


def _labelled(bundles: Bundles, leaves: list[LeafGroup], value: float) -> Bundles:
    """With the label's leaves as constants. What does not depend on them is computed once, as equal tasks are."""
    labelled = copy(bundles)
    labelled.factors = [[*factors] for factors in bundles.factors]
    for family, nodes, _, p in leaves:
        logs = family.log_density_at(p, np.array([value]))[:, 0].tolist()
        labelled.include_leaves(nodes, [Cost(None, log) for log in logs])
    return labelled


def _units(nats: float, system: Fixed) -> int:
    return min(max(round(nats / system.format.unit), -I32.limits[1]), I32.limits[1])


def _regular(group: LeafGroup) -> Iterator[LeafGroup]:
    """With a count that has only one value as an indicator, because its formula has an infinite slope."""
    if group.family not in COUNTS:
        yield group
        return
    low, high = group.family.support(group.parameters)
    for family, p, chosen in ((Indicator, low[:, None], low == high), (group.family, group.parameters, low < high)):
        yield LeafGroup(family, group.nodes[chosen], group.variables[chosen], p[chosen])
