"""The pass that learning needs: log-likelihoods on the way up, and on the way down the totals of flows and statistics.

Each output's flow starts from a *seed*, which the caller gives per row and which may have either sign. A total over
the rows of a product of two slots is an entry of an outer product, and is tallied in a register tile.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array, group_by
from spncompile.circuit import SUM, LeafGroup
from spncompile.kernel import Buffer, Type, elementary, narrow
from spncompile.kernel.ir import Correlate, Element, Transfer
from spncompile.leaves import MultivariateGaussian, PiecewiseLinear
from spncompile.leaves.base import Formula, Tabular
from spncompile.lowering import correlated
from spncompile.lowering.bundles import TERMS_PER_TASK, Bundles, runs
from spncompile.lowering.codings import Coding, codings, encode
from spncompile.lowering.columns import BLOCK, read_columns, write_columns
from spncompile.lowering.dataflow import POSITION, ROWS, Dataflow, Op, Operands, RowOp, Slot, bank
from spncompile.lowering.feed import MINUS_INFINITY, ZERO, Feed, Group
from spncompile.lowering.formulas import Formulas
from spncompile.lowering.scaled import UNMARKED, Number, Scaled
from spncompile.lowering.scaled_ops import Combine
from spncompile.lowering.slopes import Slopes, knot_shares
from spncompile.lowering.sweeps import Divide, Downward, Share, interleaved, sweep_down, sweep_up
from spncompile.lowering.tables import ROWS_PER_TASK, FindRows, LookUpRows, by_variable

INPUTS = "x", "seeds"
TILE_TOTALS = 16  # that one register tile of an outer product holds


def totals(real: Type) -> Buffer:
    return Buffer("totals", real, writable=True)


def lower(flow: Dataflow, feed: Feed, hard: bool, with_slopes: bool = False) -> Array:
    """Gives, for each of the kernel's totals, its position in the statistics.

    Past their end come the weights again, for totals that are a flow only once they are multiplied by the weight.
    `with_slopes`, each row's log-likelihoods are followed by the derivatives of their seeded total by its values.
    """
    system, circuit = Scaled(flow, Combine.MAX if hard else Combine.ADD), feed.with_positions()
    columns, seeds = map(read_columns, (flow, flow), INPUTS, (circuit.variables, len(circuit.outputs)))
    leaves = _Leaves(system, feed, Bundles(circuit, columns))
    upward = sweep_up(system, leaves.bundles, for_flows=True)
    logs, slopes = list(map(system.log, upward.outputs)), Slopes(system, columns) if with_slopes else None
    if not slopes:
        write_columns(flow, logs)
    roots = [flow.add(Seed(), [system.real], pair)[0] for pair in zip(logs, seeds, strict=True)]
    down = sweep_down(system, circuit, upward, roots, Share.BEST if hard else Share.PROPORTIONAL, signed=not hard)
    tallies, lone = _Tallies(flow), []
    for kind, nodes, _ in reversed(circuit.blocks):
        if nodes[0] in down.blocks and hard:  # one sum has all the flow, and gives it to one child
            flows, passed = down.blocks[nodes[0]]
            is_taken = flow.add(Divide(), [system.real] * len(nodes), interleaved(flows, flows), (), len(nodes))
            tallies.outer(is_taken, passed, circuit.weights_of(nodes), max(passed))
        elif nodes[0] in down.blocks:
            ratios, values = [down.edges[node].factor for node in nodes], down.edges[nodes[0]].slots
            tallies.outer(ratios, values, circuit.weights_of(nodes) + feed.statistic_count, max(ratios))
        elif kind == SUM:
            lone += [pair for n in nodes for pair in zip(down.edges[n].slots, circuit.parameters_of(n), strict=True)]
    for start in range(0, len(lone), TILE_TOTALS):
        slots, positions = zip(*lone[start : start + TILE_TOTALS], strict=True)
        tallies.outer([flow.constant(1.0)], slots, np.array([positions]), max(slots))
    leaves.tally(tallies, down, slopes)
    positions = tallies.finish()
    if slopes:
        write_columns(flow, [*logs, *slopes.finish()], is_padded=True)  # spare rows have no seed, so they differ
    return positions


class _Table(NamedTuple):
    """Step-function leaves of one variable, side by side."""

    nodes: Array
    rows: Slot  # where the row for the variable's state starts
    statistics: Array  # (states, padded leaves)


class _Leaves:
    """Evaluates the leaves into the bundles, and later tallies the flows that reach them."""

    def __init__(self, system: Scaled, feed: Feed, bundles: Bundles) -> None:
        self.system, self.flow, self.feed, self.bundles = system, system.flow, feed, bundles
        every = list(feed.circuit.leaf_groups())
        others = {int(v) for g in every if not issubclass(g.family, Tabular) for v in np.unique(g.variables)}
        self._joint = [group for group in every if group.family is MultivariateGaussian]
        self._tables: list[_Table] = []
        self._logs = np.zeros(feed.circuit.nodes, np.int64)  # the slot of each step-function leaf's log density
        for variable, groups in sorted(by_variable([g for g in every if issubclass(g.family, Tabular)]).items()):
            for coding in codings(variable, groups, variable not in others, self.flow.setting.row):
                self._look_up(coding)
        self._multiply_tables()
        self._formulas = [_FedFormulas(feed, *parts) for parts in feed.formulas()]
        for formulas in self._formulas:
            formulas.evaluate(system, bundles)
        for group in self._joint:
            correlated.evaluate_from(system, bundles, group, _positions(feed, group.nodes), Type.F64)

    def tally(self, tallies: _Tallies, down: Downward, slopes: Slopes | None) -> None:
        flow, real, columns = self.flow, self.system.real, self.bundles.columns
        flows, ready = self._flows(down)
        for nodes, rows, statistics in self._tables:
            slots = np.pad(flows[nodes], (0, statistics.shape[1] - len(nodes)), "edge").tolist()
            tallies.add(TallyRows(), [rows, *slots], len(slots), [], statistics, ready[nodes].max())
        for formulas in self._formulas:
            count, starts = 1 + formulas.family.statistic_count, self.feed.statistics_at(formulas.nodes)
            op = RowStatistics(formulas.family)
            for at in group_by(formulas.variables):
                nodes, x = formulas.nodes[at], columns[formulas.variables[at[0]]]
                terms = flow.add(op, [real] * count, [x], [formulas.shared_anchors[at[0]]])
                tallies.outer(terms, flows[nodes].tolist(), starts[at] + np.arange(count)[:, None], ready[nodes].max())
                if slopes:
                    variable, anchor = int(formulas.variables[at[0]]), formulas.shared_anchors[at[0]]
                    slopes.add_formulas(formulas.family, variable, anchor, flows[nodes], formulas.coefficients[at])
                for leaf in at if slopes and formulas.family is PiecewiseLinear else ():
                    node, parts = formulas.nodes[leaf], knot_shares(flow, x, formulas.coefficients[leaf])
                    tallies.outer(
                        [int(flows[node])], parts, starts[leaf] + 1 + np.arange(len(parts))[None], ready[node]
                    )
        for _, nodes, variables, _ in self._joint:
            count, starts = (
                self.feed.groups[self.feed.group_of[nodes[0]]].statistics.width,
                self.feed.statistics_at(nodes),
            )
            for node, scope, constants, start in zip(
                nodes, variables, _positions(self.feed, nodes), starts, strict=True
            ):
                inputs, types = [columns[variable] for variable in scope], [real] * (count - 1)
                terms = flow.add(correlated.ExpectedMoments(Type.F64), types, inputs, constants, len(inputs))
                tallies.outer(
                    [int(flows[node])], [flow.constant(1.0), *terms], start + np.arange(count)[None], ready[node]
                )
                if slopes:
                    slopes.add_joint(scope, int(flows[node]), list(terms[: len(scope)]), constants)

    def _flows(self, down: Downward) -> tuple[Array, Array]:
        """Per leaf: the slot of its flow, and the last slot that goes into it."""
        flows, ready = np.zeros((2, self.feed.circuit.nodes), np.int64)
        flows[down.leaves] = down.flows
        np.maximum.at(ready, down.leaves, down.flows)
        is_shared = np.bincount(down.leaves)[down.leaves] > 1
        parts: dict[int, list[Slot]] = defaultdict(list)
        for leaf, slot in zip(down.leaves[is_shared].tolist(), down.flows[is_shared].tolist(), strict=True):
            parts[leaf].append(slot)
        for leaf, slots in parts.items():
            flows[leaf] = self.system.added(tuple(slots))
        return flows, ready

    def _look_up(self, coding: Coding) -> None:
        flow, real = self.flow, self.system.real
        code, *possible = encode(flow, [coding], self.bundles.columns, Type.I32)
        self.bundles.guards += [Number((slot,), (), 0.0, 0.0, UNMARKED) for slot in possible]
        every = np.concatenate([group.nodes for group in coding.leaves])
        all_steps = np.concatenate([_steps(coding, group) for group in coding.leaves])
        for part in (slice(start, start + ROWS_PER_TASK) for start in range(0, len(every), ROWS_PER_TASK)):
            nodes, steps = every[part], all_steps[part].T
            width = len(nodes) + -len(nodes) % BLOCK
            table, statistics = np.full((2, coding.states, width), ZERO, POSITION)  # a missing value has the log 0
            for matrix, starts in (table, self.feed.constants_at(nodes)), (statistics, self.feed.statistics_at(nodes)):
                matrix[:-1, : len(nodes)] = np.where(steps < 0, MINUS_INFINITY, starts + steps)
            (rows,) = flow.add(FindRows(), [Type.I32], [code], constants := table.ravel(), width)
            self._logs[nodes] = flow.add(LookUpRows(), [real] * width, [rows], constants, width)[: len(nodes)]
            self._tables.append(_Table(nodes, rows, statistics))

    def _multiply_tables(self) -> None:
        if not self._tables:
            return
        nodes = np.concatenate([table.nodes for table in self._tables])
        owners, leaves = self.bundles.uses(nodes)
        order, op, types = np.argsort(owners, kind="stable"), Exponentiate(), [self.system.real] * 2
        logs = self._logs[nodes[leaves[order]]].tolist()
        for bundle, start, stop in runs(owners[order], TERMS_PER_TASK):
            self.bundles.include(bundle, Number.from_exp(self.flow.add(op, types, logs[start:stop], (), stop - start)))


def _steps(coding: Coding, group: LeafGroup) -> Array:
    steps = np.where(np.isinf(coding.points), -1, group.family.step_at(group.parameters, coding.points))
    return np.broadcast_to(steps, (len(group.nodes), len(coding.points)))


def _positions(feed: Feed, nodes: Array) -> Array:
    """Of the constants of leaves that have one shape."""
    width = feed.groups[feed.group_of[nodes[0]]].constants.width
    return (feed.constants_at(nodes)[:, None] + np.arange(width)).astype(POSITION)


class _FedFormulas(Formulas):
    def __init__(self, feed: Feed, groups: list[Group], nodes: Array, variables: Array) -> None:
        self.family, self.nodes, self.variables = groups[0].family, nodes, variables
        self.shared_anchors = np.concatenate([group.anchor for group in groups])[feed.rows_among(groups, nodes)]
        self.coefficients = _positions(feed, nodes)


class _Tallies:
    """Tasks that add to the totals. They run in the order in which their flows are found, while those are in cache."""

    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._waiting: list[tuple[Slot, Op, Sequence[Slot], int, list[int], Array]] = []

    def add(
        self, op: Op, inputs: Sequence[Slot], arity: int, integers: list[int], positions: Array, after: Slot
    ) -> None:
        self._waiting.append((after, op, inputs, arity, integers, positions.ravel()))

    def outer(self, left: Sequence[Slot], right: Sequence[Slot], positions: Array, after: Slot) -> None:
        """The total of `left[i] * right[j]` goes to `positions[i, j]`."""
        height = len(left) if len(left) <= 5 else 4  # five by five takes two tiles, not four
        op = Outer(height, TILE_TOTALS // height if len(right) > 4 else 4)
        spare = -len(left) % height, -len(right) % op.width
        left, right = [*left, *[left[0]] * spare[0]], [*right, *[right[0]] * spare[1]]
        padded = np.full((len(left), len(right)), ZERO)
        padded[: len(positions), : positions.shape[1]] = positions
        tiles = (
            padded.reshape(-1, height, len(right) // op.width, op.width).swapaxes(1, 2).reshape(-1, height * op.width)
        )
        stored = np.full((len(tiles), op.size), ZERO)
        stored[:, : tiles.shape[1]] = tiles
        self.add(op, [*left, *right], len(right), [len(left)], stored, after)

    def finish(self) -> Array:
        self._waiting.sort(key=lambda waiting: waiting[0])
        first, parts = 0, []
        for _, op, inputs, arity, integers, positions in self._waiting:
            self._flow.add(op, [], inputs, (), arity, [first, *integers])
            parts += [positions, np.full(-len(positions) % BLOCK, ZERO)]  # each starts on a cache line
            first += len(positions) + len(parts[-1])
        return np.concatenate(parts, dtype=np.intp)


@dataclass(frozen=True)
class Seed(Op):
    """Starts the downward sweep. An impossible row, or a spare row of the tile, counts for nothing."""

    def trace(self, t: Operands) -> None:
        output, inputs = t.slots(1), t.slots(2)
        output.store(inputs.load(1).where((inputs.load(0) > -np.inf) & (t.k.lane < ROWS), 0))


@dataclass(frozen=True)
class Exponentiate(Op):
    """Multiplies densities that are given as logarithms."""

    def trace(self, t: Operands) -> None:
        outputs, logs = t.slots(2), t.slots(t.arity)
        outputs.store(*elementary.split_exp(t.fold("sum", t.real(-0.0), lambda s, i: s + logs.load(i)), t.real))


@dataclass(frozen=True)
class RowStatistics(RowOp):
    """Computes what a value adds to the statistics of its leaves, per unit of flow: nothing, if it is missing."""

    family: type[Formula]

    def trace(self, t: Operands) -> None:
        outputs, x = t.slots(1 + self.family.statistic_count), t.slots(1).load(0, t.row)
        terms = self.family.statistics(self.family.features(x, t.constants[0], t.real))
        outputs.store(t.real(1).unless(x.is_nan(), 0), *(correlated.finite(narrow(term, t.real)) for term in terms))


@dataclass(frozen=True)
class Outer(Op):
    """Adds to the totals the product of every left slot with every right slot, a register tile at a time."""

    unrolls = False
    height: int
    width: int

    @property
    def size(self) -> int:
        return 1 << (self.height * self.width - 1).bit_length()

    def trace(self, t: Operands) -> None:
        first, count = t.integers(2)
        lefts, rights, position = t.slots(count), t.slots(t.arity), t.k.variable("position", first)
        for i in t.k.range(count, step=self.height):
            left = [lefts.element(i + at, t.real) for at in range(self.height)]
            for j in t.k.range(t.arity, step=self.width, name="j"):
                right = [rights.element(j + at, t.real) for at in range(self.width)]
                pairs = [(a, b) for a in left for b in right]
                t.k.body.append(Correlate(Element(totals(t.real), position.get()), tuple((pairs * 2)[: self.size])))
                position.set(position.get() + self.size)


@dataclass(frozen=True)
class TallyRows(Op):
    """Adds the flows of a variable's leaves to the row of their totals that its state chooses."""

    def trace(self, t: Operands) -> None:
        (first,), rows, flows = t.integers(1), t.slots(1).element(0, Type.I32), t.slots(t.arity)
        for block in t.k.range(t.arity, step=BLOCK, name="block"):
            slots = tuple(flows.number(block + column) for column in range(BLOCK))
            t.k.body.append(Transfer(False, totals(t.real), first + block, rows, bank(t.real), slots, adds=True))
