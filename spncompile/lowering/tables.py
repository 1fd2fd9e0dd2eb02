"""Evaluates step-function leaves. The leaves of one product over a few variables become a single look-up."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats, group_by
from spncompile.circuit import LeafGroup
from spncompile.kernel import Index, Type, Value, elementary
from spncompile.kernel.ir import Transfer
from spncompile.lowering.bundles import TERMS_PER_TASK, Bundles, runs
from spncompile.lowering.codings import Coding, codings, encode, table_span
from spncompile.lowering.columns import BLOCK
from spncompile.lowering.dataflow import Operands, RealOp, bank
from spncompile.lowering.scaled import NEVER, UNMARKED, Number, Scaled

MOST_WORD_CODES = 96  # more codes than this stay in the first-level cache only as bytes
ROWS_PER_TASK = 8 * BLOCK
CANDIDATES = 48  # how far to look for a variable that occurs in the same products


class Entries(NamedTuple):
    """Look-ups: the bundle that each belongs to, the slot of its code, and its table of log densities."""

    bundles: Array
    codes: Array
    tables: Floats


def evaluate(system: Scaled, bundles: Bundles, groups: list[LeafGroup], others: set[int]) -> None:
    """Multiplies the leaves of `groups` into their bundles. `others` are the variables that have other leaves too."""
    flow, machine = system.flow, system.flow.setting.machine
    leaves = by_variable(groups)
    every = [
        coding
        for variable in sorted(leaves)
        for coding in codings(variable, leaves.pop(variable), variable not in others, flow.setting.row)
    ]
    uses = [bundles.uses(np.concatenate([group.nodes for group in coding.leaves])) for coding in every]

    fused = list(fused_codings(every, [owners for owners, _ in uses], machine.table_size))
    sizes = [math.prod(every[member].states for member in members) for members in fused]
    common_span = table_span(max([size for size in sizes if size <= machine.table_size], default=0))
    small_code = Type.U8 if len(fused) > MOST_WORD_CODES else Type.I32
    by_span: dict[int, list[Entries]] = defaultdict(list)
    for members, size in zip(fused, sizes, strict=True):
        group = [every[member] for member in members]
        code, *possible = encode(
            flow, group, bundles.columns, small_code if size <= machine.largest_table else Type.I32
        )
        bundles.guards += [Number((slot,), (), 0.0, 0.0, UNMARKED) for slot in possible]
        owners, tables = joint_tables(group, [uses[member] for member in members], bundles.maximising)
        entries = Entries(owners, np.full(len(owners), code), tables)
        if size > machine.largest_table:
            entries = _look_up_rows(system, bundles, entries)
        span = max(common_span, table_span(size)) if size <= machine.largest_table else size
        if len(entries.tables):
            by_span[span].append(entries._replace(tables=entries.tables[:, np.minimum(np.arange(span), size - 1)]))
    for parts in by_span.values():
        look_up(system, bundles, Entries(*map(np.concatenate, zip(*parts, strict=True))))


def by_variable(groups: list[LeafGroup]) -> dict[int, list[LeafGroup]]:
    """Empties the list, so that one copy of the parameters is alive at a time."""
    found: dict[int, list[LeafGroup]] = defaultdict(list)
    while groups:
        family, nodes, variables, p = groups.pop()
        for at in group_by(variables[:, 0]):
            found[int(variables[at[0], 0])].append(LeafGroup(family, nodes[at], variables[at], p[at]))
    return found


def fused_codings(every: list[Coding], owners: list[Array], table_size: int) -> Iterator[list[int]]:
    """Groups of codings that share one code. Each greedily takes the variables that occur most with it."""
    is_small = [coding.encoder is not None and 2 * coding.states <= table_size for coding in every]
    yield from ([at] for at, small in enumerate(is_small) if not small)
    where = {at: frozenset(owners[at].tolist()) for at, small in enumerate(is_small) if small}
    waiting = sorted(where, key=lambda at: (len(where[at]), -min(where[at])))
    while waiting:
        group = [waiting.pop()]
        size, covered = every[group[0]].states, where[group[0]]
        while 2 * size <= table_size:
            shared = {
                position: len(covered & where[waiting[position]])
                for position in range(len(waiting) - 1, max(len(waiting) - CANDIDATES, 0) - 1, -1)
                if size * every[waiting[position]].states <= table_size
                and every[waiting[position]].encoder == every[group[0]].encoder
            }
            if not any(shared.values()):
                break
            group.append(waiting.pop(max(shared, key=shared.__getitem__)))
            size, covered = size * every[group[-1]].states, covered | where[group[-1]]
        yield group


def joint_tables(group: list[Coding], uses: list[tuple[Array, Array]], maximising: bool) -> tuple[Array, Floats]:
    """The bundles that have leaves in the group, and for each their total log density in every joint state."""
    owners = np.unique(np.concatenate([owners for owners, _ in uses]))
    joint = np.zeros((len(owners), 1))
    for coding, (own, leaves) in zip(group, uses, strict=True):
        densities = np.concatenate([_densities(coding.points, part, maximising) for part in coding.leaves])
        coding.leaves.clear()
        marginal, rows = np.zeros((len(owners), coding.states)), np.searchsorted(owners, own)
        if len(set(own.tolist())) == len(own):
            marginal[rows] = densities[leaves]
        else:  # a consistent product may meet a variable twice
            np.add.at(marginal, rows, densities[leaves])
        joint = (joint[:, :, None] + marginal[:, None, :]).reshape(len(owners), -1)
    return owners, joint


def _densities(points: Floats, group: LeafGroup, maximising: bool) -> Floats:
    table = np.zeros((len(group.nodes), len(points) + 1))
    table[:, :-1] = group.family.log_density_at(group.parameters, points)
    if math.isinf(points[0]):
        table[:, [0, -2]] = -np.inf
    table[:, -1] = (group.family.log_peak if maximising else group.family.log_missing)(group.parameters)
    return table


def _ranges(tables: Floats) -> tuple[list[float], list[float], list[bool]]:
    """Per table: the bounds of its entries other than zero, in bits and on either side of one; and if it has zeros."""
    is_zero = np.isneginf(tables)
    low, high = tables.min(axis=1, initial=0, where=~is_zero), tables.max(axis=1, initial=0)
    return (low / math.log(2)).tolist(), (high / math.log(2)).tolist(), np.atleast_1d(is_zero.any(axis=1)).tolist()


def look_up(system: Scaled, bundles: Bundles, entries: Entries, skips_missing: bool = False) -> None:
    """Multiplies probabilities where their product is sure to stay in range, and otherwise adds logarithms."""
    order = np.argsort(entries.bundles, kind="stable")
    codes, tables = entries.codes[order].tolist(), entries.tables[order]
    lows, highs, has_zeros = _ranges(tables)
    span = tables.shape[1]
    linear, logarithmic = (
        LookUp(span, system.flow.slot_types[codes[0]], logs, skips_missing) for logs in (False, True)
    )

    def emit(bundle: int, start: int, stop: int) -> None:
        low, high, part = sum(lows[start:stop]), sum(highs[start:stop]), slice(start, stop)
        if system.holds(low, high):
            (slot,) = system.flow.add(linear, [system.real], codes[part], np.exp(tables[part]).ravel(), stop - start)
            bundles.include(bundle, Number((slot,), (), low, high, UNMARKED if any(has_zeros[part]) else NEVER))
        elif bundles.is_costly[bundle] and stop - start > 8:  # short totals have small rounding errors
            emit(bundle, start, (start + stop) // 2)
            emit(bundle, (start + stop) // 2, stop)
        else:
            slots = system.flow.add(logarithmic, [system.real] * 2, codes[part], tables[part].ravel(), stop - start)
            bundles.include(bundle, Number.from_exp(slots))

    for bundle, start, stop in runs(entries.bundles[order], TERMS_PER_TASK):
        emit(bundle, start, stop)


def _look_up_rows(system: Scaled, bundles: Bundles, entries: Entries) -> Entries:
    """Reads many large tables on one code side by side, which beats a gather for each. Returns what it left."""
    lows, highs, has_zeros = _ranges(entries.tables)
    chosen = [at for at, bounds in enumerate(zip(lows, highs, strict=True)) if system.holds(*bounds)]
    chosen = chosen if len(chosen) % BLOCK >= BLOCK // 4 else chosen[: len(chosen) - len(chosen) % BLOCK]
    for start in range(0, len(chosen), ROWS_PER_TASK):
        block = chosen[start : start + ROWS_PER_TASK]
        width = len(block) + -len(block) % BLOCK
        rows = np.zeros((entries.tables.shape[1], width), system.real.dtype)
        rows[:, : len(block)] = np.exp(entries.tables[block]).T
        table = rows.ravel()
        starts = system.flow.add(FindRows(), [Type.I32], [int(entries.codes[0])], table, width)
        slots = system.flow.add(LookUpRows(), [system.real] * width, starts, table, width)
        for at, slot in zip(block, slots, strict=False):
            number = Number((slot,), (), lows[at], highs[at], UNMARKED if has_zeros[at] else NEVER)
            bundles.include(entries.bundles[at], number)
    return Entries(*(np.delete(column, chosen, axis=0) for column in entries))


@dataclass(frozen=True)
class LookUp(RealOp):
    """Combines one table entry per code: as a product, or as the exponential of a sum."""

    span: int
    code_type: Type
    in_logs: bool
    skips_missing: bool  # whether the tables leave out a last entry, of probability one

    def trace(self, t: Operands) -> None:
        outputs, codes = t.slots(1 + self.in_logs), t.slots(t.arity)

        def entry(term: Index) -> Value:
            start = t.constants.base + term * self.span
            code, is_padded = (
                codes.load(term, self.code_type).to(Type.I32),
                self.span <= t.setting.machine.largest_table,
            )
            found = t.k.load(t.constants.buffer, start, code, self.span if is_padded else None)
            return found.where(code < self.span, 1 - self.in_logs) if self.skips_missing else found

        if self.in_logs:
            outputs.store(*elementary.split_exp(t.fold("sum", t.real(-0.0), lambda s, i: s + entry(i)), t.real))
        else:
            outputs.store(t.fold("product", t.real(1), lambda product, term: product * entry(term)))


@dataclass(frozen=True)
class FindRows(RealOp):
    """Finds where the row that a code chooses starts in a table, and asks the cache for it."""

    runs_ahead = True

    def trace(self, t: Operands) -> None:
        starts, code = t.slots(1), t.slots(1)
        starts.store(code.load(0, Type.I32) * t.arity)
        for first in t.k.range(t.arity, step=BLOCK, name="first") if t.k.hints else ():
            t.k.prefetch(t.constants.buffer, t.constants.base + first, starts.element(0, Type.I32))


@dataclass(frozen=True)
class LookUpRows(RealOp):
    """Reads the chosen row of a table, one slot per column."""

    def trace(self, t: Operands) -> None:
        outputs, rows, table = t.slots(t.arity), t.slots(1).element(0, Type.I32), t.constants
        for first in t.k.range(t.arity, step=BLOCK, name="first"):
            slots = tuple(outputs.number(first + column) for column in range(BLOCK))
            t.k.body.append(Transfer(True, table.buffer, table.base + first, rows, bank(t.real), slots))
