"""Turns a variable's value into a small integer *state*, on which all its step-function leaves are constant."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import LeafGroup
from spncompile.kernel import Index, Type, Value
from spncompile.leaves.discrete import Discrete
from spncompile.lowering.dataflow import Dataflow, Op, Operands, RowOp, Slot

LARGEST_INTEGER = 1 << 17  # codes are computed in floats, and must stay exact
CUTS_PER_SEARCH = 256  # leaves share a search up to this size; beyond it, their tables would grow quadratically


class Coding(NamedTuple):
    """The states of one variable. `points` has a value from each; one more state, the last, means missing."""

    variable: int
    leaves: list[LeafGroup]
    points: Floats
    encoder: Encode | None  # None if the state is found by search

    @property
    def states(self) -> int:
        return len(self.points) + 1


def codings(
    variable: int, leaves: list[LeafGroup], is_alone: bool, row: Type, is_small: bool = False
) -> Iterator[Coding]:
    """`is_alone` says that the variable has no other leaves, so that a value outside these rules out the row."""
    shared = 0 if is_small else CUTS_PER_SEARCH

    def is_compact(points: Floats) -> bool:
        """Whether giving every leaf an entry for each of these points wastes little."""
        return len(points) <= shared or len(points) <= 4 * np.average(
            [len(g.family.cuts(g.parameters[:1])) for g in leaves], weights=[len(g.nodes) for g in leaves]
        )

    is_discrete = [issubclass(group.family, Discrete) for group in leaves]
    if is_alone and all(is_discrete):
        values = np.unique(np.concatenate([group.family.values(group.parameters).ravel() for group in leaves]))
        if _are_close_integers(values) and is_compact(values):
            yield Coding(variable, leaves, np.arange(values[0], values[-1] + 1), Encode(exact=True))
            return
    cuts = _cuts(leaves)
    if not is_compact(cuts):
        yield from _separate_codings(variable, leaves, row, shared)
    elif _are_close_integers(cuts) and not any(is_discrete):
        yield Coding(variable, leaves, np.arange(cuts[0] - 1, cuts[-1] + 1), Encode(exact=False))
    else:
        yield Coding(variable, leaves, _search_points(cuts, row), None)


def _separate_codings(variable: int, leaves: list[LeafGroup], row: Type, shared: int) -> Iterator[Coding]:
    for family, nodes, variables, p in leaves:
        step = max(1, shared // len(family.cuts(p[:1])))
        for part in (slice(start, start + step) for start in range(0, len(p), step)):
            group = LeafGroup(family, nodes[part], variables[part], p[part])
            yield Coding(variable, [group], _search_points(_cuts([group]), row), None)


def encode(flow: Dataflow, group: Sequence[Coding], columns: Sequence[Slot], type: Type) -> Sequence[Slot]:
    """The joint state of the group, its first member varying slowest; and perhaps a 0 for rows that are impossible."""
    first = group[0]
    if first.encoder is None:
        size = table_span(len(first.points))
        cuts = np.pad(first.points, (0, size - len(first.points)), constant_values=np.nan)
        op = Search(size if size <= flow.setting.machine.largest_table else 0, type)
        return flow.add(op, [type], [columns[first.variable]], cuts, size, [len(first.points)])
    origin, bounds = 0.0, []
    for coding in group:
        origin = origin * coding.states + coding.points[0]
        bounds += [coding.points[0], coding.points[-1], coding.points[-1] + 1, coding.states]
    inputs = [columns[coding.variable] for coding in group]
    return flow.add(replace(first.encoder, type=type), [type, flow.setting.real], inputs, [origin, *bounds], len(group))


def table_span(entries: int) -> int:
    return max(4, 1 << (entries - 1).bit_length())


def _cuts(leaves: list[LeafGroup]) -> Floats:
    return np.unique(np.concatenate([group.family.cuts(group.parameters) for group in leaves]))


def _are_close_integers(values: Floats) -> bool:
    first, last = float(values[0]), float(values[-1])
    is_close = max(-first, last) <= LARGEST_INTEGER and last - first <= max(250, 4 * len(values))
    return is_close and bool((values == np.floor(values)).all())


def _search_points(cuts: Floats, row: Type) -> Array:
    """Each cut, rounded up to the rows' type so that comparing with it is exact. Infinities get states of their own."""
    with np.errstate(over="ignore", under="ignore"):
        nearest = cuts.astype(row.dtype)
        rounded = np.where(nearest < cuts, np.nextafter(nearest, np.inf), nearest)
    return np.union1d(rounded.astype(float), [-np.inf, -row.largest, np.inf])


@dataclass(frozen=True)
class Encode(RowOp):
    """Packs the states of a few whole-number variables into a code, and checks that their values are possible."""

    exact: bool  # whether only the whole numbers in range are possible, or all finite numbers
    type: Type = Type.I32

    def trace(self, t: Operands) -> None:
        outputs, inputs = t.slots(2), t.slots(t.arity)
        excess = t.k.variable("excess", t.row(0), varying=True)

        def pack(code: Value, member: Index) -> Value:
            x = inputs.load(member, t.row)
            first, last, missing, states = (t.constants.value(member * 4 + 1 + at) for at in range(4))
            if self.exact:
                state = x.floor().minimum(missing).maximum(first)  # the minimum turns NaN into `missing`
                excess.set(abs(x - state.minimum(last)).maximum(excess.get()))
            else:
                state = x.floor().minimum(last).maximum(first).unless(x.is_nan(), missing)
                excess.set(abs(x).maximum(excess.get()))
            return code.fma(states, state)

        code = t.fold("packed", t.row(0), pack) - t.constants.value(0)
        is_possible = excess.get() <= (0 if self.exact else t.row.largest)
        outputs.store(code.to(Type.I32).to(self.type), t.real(1).where(is_possible, 0))


@dataclass(frozen=True)
class Search(RowOp):
    """Finds between which cuts a value lies."""

    unrolls = False
    span: int  # of the table of cuts, if it is small enough for registers
    type: Type

    def trace(self, t: Operands) -> None:
        (missing,), output, x = t.integers(1), t.slots(1), t.slots(1).load(0, t.row)
        output.store(replace(t.constants, span=self.span or None).search(x).unless(x.is_nan(), missing).to(self.type))


@dataclass(frozen=True)
class Join(Op):
    """Packs one more variable's state into a code."""

    states: int

    def trace(self, t: Operands) -> None:
        output, inputs = t.slots(1), t.slots(2)
        code, state = (inputs.load(at, Type.U8).to(Type.I32) for at in range(2))
        output.store((code * self.states + state).to(Type.U8))
