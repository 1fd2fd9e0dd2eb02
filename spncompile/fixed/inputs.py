"""Reads the caller's integers, and checks that they are in range."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from spncompile.fixed.format import narrowest
from spncompile.fixed.grid import Grid
from spncompile.fixed.ops import I32, IntegerOp, input_at, setting_of
from spncompile.fixed.system import Cost, Fixed
from spncompile.kernel import Type
from spncompile.lowering.dataflow import Operands, Slot

MISSING = I32.limits[0]  # in a slot that holds a value
MOST_COLUMNS = 64  # of one task


class Inputs:
    def __init__(self, system: Fixed, grid: Grid) -> None:
        self.system, self.grid = system, grid
        self.guards: list[Cost] = []  # factors of the whole circuit: the cap for a row that is out of range
        self._values: dict[int, Slot] = {}

    def ranks(self, ranges: dict[int, tuple[int, int]]) -> dict[int, Slot]:
        """For each variable, its position in a range. One past the end means missing."""
        alike: dict[tuple[int, int, bool], list[int]] = defaultdict(list)
        for variable, (first, last) in ranges.items():
            alike[first, last, self.grid.scales[variable].is_strict].append(variable)
        ranks: dict[int, Slot] = {}
        for (first, last, is_strict), variables in alike.items():
            for part in (variables[at : at + MOST_COLUMNS] for at in range(0, len(variables), MOST_COLUMNS)):
                op = Admit(narrowest(last - first + 2), is_ranked=True, is_strict=is_strict)
                ranks.update(zip(part, self._admit(op, part, first, last), strict=True))
        return ranks

    def value(self, variable: int) -> Slot:
        """As an int32, held to the variable's range."""
        if variable not in self._values:
            scale = self.grid.scales[variable]
            op = Admit(I32, is_ranked=False, is_strict=scale.is_strict)
            (self._values[variable],) = self._admit(op, [variable], scale.low, scale.high)
        return self._values[variable]

    def _admit(self, op: Admit, variables: list[int], first: int, last: int) -> list[Slot]:
        types = [op.type] * len(variables) + [self.system.format.slot] * op.is_strict
        slots = self.system.task(op, types, (), [first, last], len(variables), variables)
        self.guards += [Cost(slot, 0.0) for slot in slots[len(variables) :]]
        return list(slots[: len(variables)])


@dataclass(frozen=True)
class Admit(IntegerOp):
    """Reads columns, holding each to a range."""

    unrolls = False
    type: Type
    is_ranked: bool
    is_strict: bool  # then a last output is the cap if some value was outside, and otherwise zero

    def trace(self, t: Operands) -> None:
        columns, outputs, guard = t.slots(t.arity), t.slots(t.arity), t.slots(int(self.is_strict))
        first, last, setting = t.constants.value(0), t.constants.value(1), setting_of(t)
        penalty = t.k.variable("penalty", I32(0), varying=True) if self.is_strict else None
        for term in t.terms():
            x = input_at(t, columns.number(term))
            held, is_missing = x.maximum(first).minimum(last), x.equals(setting.missing)
            state = (held.unless(is_missing, last + 1) - first) if self.is_ranked else held.unless(is_missing, MISSING)
            outputs.store(state.to(self.type), at=term)
            if penalty:
                penalty.set(penalty.get().where(is_missing | held.equals(x), setting.format.cap))
        if penalty:
            guard.store(penalty.get().to(t.real))
