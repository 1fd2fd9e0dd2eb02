"""Step-function leaves in fixed point: a variable becomes a state, and the state chooses a cost."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import LeafGroup
from spncompile.fixed.format import Format, narrowest
from spncompile.fixed.inputs import MISSING, Inputs
from spncompile.fixed.ops import I32, IntegerOp, TableOp, setting_of, store_total
from spncompile.fixed.system import Cost, Fixed
from spncompile.kernel import Index, Type, Value
from spncompile.lowering.bundles import Bundles
from spncompile.lowering.codings import Coding, Join, codings
from spncompile.lowering.dataflow import Operands, Slot
from spncompile.lowering.scalar import is_compact
from spncompile.lowering.tables import fused_codings, joint_tables

MOST_LOOK_UPS = 64  # of one task
GRAIN = 2.0**-34  # nats; multiples of it add exactly, so no bit depends on how tables are grouped
MARK = Type.U16.limits[1]


class Rounded(NamedTuple):
    """Tables of costs, one per bundle, and for each the fields of a `Cost` that follow its slot."""

    bundles: Array
    costs: Array
    facts: Floats


class Entry(NamedTuple):
    code: Slot
    costs: list[int]
    facts: Floats


def evaluate(
    system: Fixed, inputs: Inputs, bundles: Bundles, leaves: dict[int, list[LeafGroup]], others: set[int]
) -> None:
    """Multiplies these leaves into their bundles. `others` are the variables that have other leaves too."""
    machine = system.flow.setting.machine
    every = [
        c for v, groups in leaves.items() for c in codings(v, groups, v not in others, Type.F64, is_compact(machine))
    ]
    every = [c if _is_ranked(inputs, c) else c._replace(encoder=None) for c in every]
    uses = [bundles.uses(np.concatenate([group.nodes for group in coding.leaves])) for coding in every]
    # Each variable is rounded before tables are joined, so that joining them changes no bit.
    rounded = [
        _rounded(system.format, *joint_tables([coding], [use], system.maximising))
        for coding, use in zip(every, uses, strict=True)
    ]
    states = _states(system, inputs, every)

    entries: dict[int, list[Entry]] = defaultdict(list)
    for members in fused_codings(every, [table.bundles for table in rounded], machine.table_size):
        code, table = states[members[0]], rounded[members[0]]
        for member in members[1:]:
            (code,) = system.task(Join(every[member].states), [Type.U8], [code, states[member]])
            table = _joined(system.format, table, rounded[member])
        for bundle, costs, facts in zip(table.bundles.tolist(), table.costs.tolist(), table.facts, strict=True):
            entries[bundle].append(Entry(code, costs, facts))
    spans = {len(entry.costs) for listed in entries.values() for entry in listed}
    common_span = spans.pop() if len(spans) == 1 else 0
    has_zeros = any((table.costs == system.format.cap).any() for table in rounded)
    for bundle, listed in entries.items():
        bundles.factors[bundle] += _look_up(system, listed, common_span, has_zeros)


def _is_ranked(inputs: Inputs, coding: Coding) -> bool:
    """Whether the coding's points are consecutive integers of the input."""
    scale = inputs.grid.scales[coding.variable]
    is_whole = scale.step == 1 and scale.origin == 0 and scale.listed is None
    return is_whole and coding.encoder is not None and coding.encoder.exact == scale.is_strict


def _states(system: Fixed, inputs: Inputs, every: list[Coding]) -> list[Slot]:
    ranked = {c.variable: (int(c.points[0]), int(c.points[-1])) for c in every if c.encoder is not None}
    ranks = inputs.ranks(ranked)

    def searched(coding: Coding) -> Slot:
        starts = inputs.grid.scales[coding.variable].first_from(coding.points).tolist()
        type, x = narrowest(coding.states), inputs.value(coding.variable)
        return system.task(Search(type), [type], [x], starts, len(starts))[0]

    return [searched(coding) if coding.encoder is None else ranks[coding.variable] for coding in every]


def _rounded(form: Format, bundles: Array, logs: Floats) -> Rounded:
    top = logs.max(axis=1, keepdims=True)
    gaps = top - logs
    costs, is_kept = form.costs(gaps), gaps < form.range
    slips = np.where(is_kept, gaps - costs * form.unit, 0)
    low, high = slips.min(axis=1), slips.max(axis=1)
    observed = gaps[:, :-1].clip(max=form.range)
    least = observed.min(axis=1)
    mean = np.average(observed, axis=1, weights=np.exp(least[:, None] - observed))
    usual = np.maximum(least + np.sqrt(np.minimum(least, 1)) / 2, mean) + gaps[:, -1]
    worst = gaps.max(axis=1, where=np.isfinite(gaps), initial=0)
    facts = np.column_stack([top[:, 0] - (low + high) / 2, (high - low) / 2 + GRAIN, np.zeros(len(logs)), worst, usual])
    return Rounded(bundles, costs, np.rint(facts / GRAIN) * GRAIN)


def _joined(form: Format, first: Rounded, second: Rounded) -> Rounded:
    bundles = np.union1d(first.bundles, second.bundles)

    def spread(table: Rounded, rows: Array) -> Array:
        wider = np.zeros((len(bundles), rows.shape[1]), rows.dtype)
        wider[np.searchsorted(bundles, table.bundles)] = rows
        return wider

    costs = spread(first, first.costs)[:, :, None] + spread(second, second.costs)[:, None, :]
    facts = spread(first, first.facts) + spread(second, second.facts)
    return Rounded(bundles, np.minimum(costs, form.cap).reshape(len(bundles), -1), facts)


def _look_up(system: Fixed, entries: list[Entry], common_span: int, has_zeros: bool) -> list[Cost]:
    alike: dict[LookUp, list[list[Entry]]] = defaultdict(lambda: [[]])
    cap, is_small = system.format.cap, is_compact(system.flow.setting.machine)
    marks_cap = is_small and has_zeros and cap > MARK
    for entry in entries:
        largest = max(cost for cost in entry.costs if cost < cap or not marks_cap)
        type, code = Type.U16 if largest < MARK + (not marks_cap) else I32, system.flow.slot_types[entry.code]
        op = LookUp(type, code, common_span, is_small and entry.costs[-1] == 0, marks_cap and type is Type.U16)
        if len(alike[op][-1]) >= min(MOST_LOOK_UPS, I32.limits[1] // (cap if op.marks_cap or type is I32 else MARK)):
            alike[op].append([])
        alike[op][-1].append(entry)
    factors = []
    for op, tasks in alike.items():
        for task in tasks:
            tables = [entry.costs[: len(entry.costs) - op.skips_missing] for entry in task]
            spans = [] if op.span else list(map(len, tables))
            constants = [min(cost, op.entry.limits[1]) for table in tables for cost in table]
            codes = [entry.code for entry in task]
            (slot,) = system.task(op, [system.format.slot], codes, constants, len(task), spans)
            facts = map(math.fsum, zip(*(entry.facts for entry in task), strict=True))
            factors.append(Cost(slot, *facts))
    return factors


@dataclass(frozen=True)
class Search(IntegerOp):
    """Finds between which cuts a value lies."""

    unrolls = False
    type: Type

    def trace(self, t: Operands) -> None:
        output, x = t.slots(1), t.slots(1).load(0, I32)
        output.store(t.constants.search(x).unless(x.equals(MISSING), t.arity).to(self.type))


@dataclass(frozen=True)
class LookUp(TableOp):
    """Adds one table entry per code."""

    code: Type
    span: int  # 0 if each table has a size of its own
    skips_missing: bool  # whether the last entry, which is zero, is left out
    marks_cap: bool  # whether the largest entry stands for the cap

    def trace(self, t: Operands) -> None:
        spans = None if self.span else t.slots(t.arity)
        output, codes, start = t.slots(1), t.slots(t.arity), t.k.variable("start", t.constants.base)

        def entry(term: Index) -> Value:
            code, first = codes.load(term, self.code).to(I32), start.get()
            span = spans.number(term) if spans else I32(self.span - self.skips_missing)
            start.set(first + span)
            cost = t.k.load(t.constants.buffer, first, code).to(I32)
            cost = cost.unless(cost.equals(MARK), setting_of(t).format.cap) if self.marks_cap else cost
            return cost.where(code < span, 0) if self.skips_missing else cost

        store_total(t, output, entry)
