"""Evaluates step-function leaves for one row at a time, with tables that are not padded for vector registers."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from spncompile.circuit import LeafGroup
from spncompile.kernel import Tracer, Type, Value
from spncompile.lowering.bundles import Bundles
from spncompile.lowering.codings import Coding, Join, Search, codings
from spncompile.lowering.dataflow import Dataflow, Operands, RowOp, Slot
from spncompile.lowering.scalar import is_compact
from spncompile.lowering.scaled import UNMARKED, Number, Scaled
from spncompile.lowering.tables import Entries, by_variable, fused_codings, joint_tables, look_up


def evaluate(system: Scaled, bundles: Bundles, groups: list[LeafGroup], others: set[int]) -> None:
    """As `tables.evaluate`."""
    flow, setting = system.flow, system.flow.setting
    is_small, leaves = is_compact(setting.machine), sorted(by_variable(groups).items())
    every = [coding for v, own in leaves for coding in codings(v, own, v not in others, setting.row, is_small)]
    uses = [bundles.uses(np.concatenate([group.nodes for group in coding.leaves])) for coding in every]
    guard = flow.constant(1.0)
    alike: dict[tuple[int, bool], list[Entries]] = defaultdict(list)
    for members in fused_codings(every, [owners for owners, _ in uses], setting.machine.table_size):
        group = [every[member] for member in members]
        code, guard = _state(flow, group[0], bundles.columns[group[0].variable], guard)
        for coding in group[1:]:
            state, guard = _state(flow, coding, bundles.columns[coding.variable], guard)
            (code,) = flow.add(Join(coding.states), [Type.U8], [code, state])
        owners, tables = joint_tables(group, [uses[member] for member in members], bundles.maximising)
        skips_missing = is_small and not tables[:, -1].any()
        entries = Entries(owners, np.full(len(owners), code), tables[:, :-1] if skips_missing else tables)
        alike[tables.shape[1], skips_missing].append(entries)
    if guard != flow.constant(1.0):
        bundles.guards.append(Number((guard,), (), 0.0, 0.0, UNMARKED))
    for (_, skips_missing), parts in alike.items():
        look_up(system, bundles, Entries(*map(np.concatenate, zip(*parts, strict=True))), skips_missing)


def _state(flow: Dataflow, coding: Coding, x: Slot, guard: Slot) -> tuple[Slot, Slot]:
    """With the guard, which becomes zero if the value is impossible."""
    type, points = Type.U8 if coding.states <= 256 else Type.I32, coding.points
    if coding.encoder is None:
        return flow.add(Search(0, type), [type], [x], points, len(points), [len(points)])[0], guard
    is_plain = coding.encoder.exact or is_compact(flow.setting.machine) or points[-1] < 0
    op = (Rank if is_plain else QuickRank)(coding.encoder.exact, type)
    state, guard = flow.add(op, [type, flow.setting.real], [x, guard], [points[0], len(points)])
    return state, guard


@dataclass(frozen=True)
class Rank(RowOp):
    """Finds a value's place among consecutive whole numbers, and checks that it is possible."""

    exact: bool  # whether only those numbers are possible, or all finite ones
    type: Type

    def trace(self, t: Operands) -> None:
        outputs, inputs = t.slots(2), t.slots(2)
        x, first, count = inputs.load(0, t.row), t.constants.value(0), t.constants.value(1)
        state, guard = self.placed(t.k, x, first, count, inputs.load(1))
        outputs.store(state.to(self.type), guard)

    def placed(self, k: Tracer, x: Value, first: Value, count: Value, so_far: Value) -> tuple[Value, Value]:
        place, is_usual = self._matched(x, first, count) if self.exact else self._floored(x, first, count)
        state, guard = k.variable("state", place, varying=True), k.variable("guard", so_far)
        with k.when((~is_usual).any()):
            state.set(count.to(Type.I32))
            guard.set(guard.get().where(x.is_nan(), 0))
        return state.get(), guard.get()

    @staticmethod
    def _matched(x: Value, first: Value, count: Value) -> tuple[Value, Value]:
        """Adding 1.5 times the first float without a fraction leaves a whole number in the low bits."""
        rounder = 1.5 * 2.0 ** np.finfo(x.type.dtype).nmant
        shifted, bits = x + rounder, Type.U32 if x.type is Type.F32 else Type.U64
        place = shifted.bitcast(bits) - (first + rounder).bitcast(bits)
        return place.to(Type.I32), (place < count.to(Type.I32).to(bits)) & (shifted - rounder).equals(x)

    @staticmethod
    def _floored(x: Value, first: Value, count: Value) -> tuple[Value, Value]:
        held = x.maximum(first).minimum(first + count - 1)
        whole = held.to(Type.I32)
        place = (whole - 1).where(held < whole.to(x.type), whole) - first.to(Type.I32)
        return place, (x - x).equals(0)


@dataclass(frozen=True)
class QuickRank(Rank):
    """For bins. Floats that are not negative are in the order of their bits, so one comparison finds those in range."""

    def placed(self, k: Tracer, x: Value, first: Value, count: Value, so_far: Value) -> tuple[Value, Value]:
        bits = Type.U32 if x.type is Type.F32 else Type.U64
        low, high = first.where(first > 0, 0).bitcast(bits), (first + count).bitcast(bits)
        is_inside = x.bitcast(bits) - low < high - low
        state, guard = k.variable("state", Type.I32(0), varying=True), k.variable("guard", so_far)
        with k.when(is_inside.any()):
            state.set(x.to(Type.I32) - first.to(Type.I32))
        with k.when((~is_inside).any()):
            place, is_possible = super().placed(k, x, first, count, so_far)
            state.set(place)
            guard.set(is_possible)
        return state.get(), guard.get()
