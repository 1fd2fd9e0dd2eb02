"""Keeps parameters out of a plan, so that a circuit is planned once and learnt many times over.

The *feed* is a vector of the constants that follow from the parameters: weights, the log densities of steps, and the
coefficients of formulas. A task holds positions in it, so filling a kernel's tables is one gather. The *statistics* are
a second vector, into which the kernel's totals are scattered. In all three vectors, a group is a matrix.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spncompile.arrays import Array, Floats, group_by, windows
from spncompile.circuit import PRODUCT, Circuit
from spncompile.circuit.graph import FIRST_LEAF
from spncompile.kernel import Type
from spncompile.leaves import MultivariateGaussian, PiecewiseLinear
from spncompile.leaves.base import Formula, Tabular
from spncompile.lowering import correlated
from spncompile.lowering.dataflow import POSITION

ZERO, MINUS_INFINITY = RESERVED = range(2)  # positions in the feed. Among the statistics, they take what is not wanted
RESERVED_VALUES = 0, -np.inf
GROUP_PARAMETERS = 1 << 16  # so that the temporary arrays of a group stay in cache
LEAST_WEIGHT = {Type.F32: -32.0, Type.F64: -300.0}  # bits


@dataclass(frozen=True)
class Span:
    """A matrix within a vector."""

    start: int
    rows: int
    width: int

    @property
    def stop(self) -> int:
        return self.start + self.rows * self.width

    def of(self, vector: Array) -> Array:
        return vector[self.start : self.stop].reshape(self.rows, self.width)


@dataclass
class Group:
    """Sums with equally many children, or leaves of one family and shape. Tied nodes share a row."""

    family: Any  # None for sums
    variables: Array  # (rows, variables per leaf), of one of each row's leaves
    parameters: Span
    anchor: Floats  # per row: what a formula's variable is measured from. It never changes, so statistics can be added
    constants: Span = Span(0, 0, 0)
    statistics: Span = Span(0, 0, 0)

    @property
    def counts_outcomes(self) -> bool:
        """Whether its statistics are the flow of each edge or step. If not, the first is the flow of the leaf."""
        return self.family is None or issubclass(self.family, Tabular)


class Feed:
    def __init__(self, circuit: Circuit, real: Type, with_knots: bool = False) -> None:
        """`with_knots`, the flow of a piecewise-linear leaf is followed by the part that each knot accounts for."""
        self.real, self.least_weight = real, LEAST_WEIGHT[real]
        self.groups: list[Group] = []  # the sums come first
        self.group_of, self.row_of = np.full(circuit.nodes, -1), np.zeros(circuit.nodes, np.int64)
        self.circuit = self._regrouped(circuit)
        self._anchor_formulas()
        self.size = self.statistic_count = len(RESERVED)
        for group in self.groups:
            rows, width = self._constants(group, group.parameters.of(self.circuit.parameters)).shape
            group.constants = Span(self.size, rows, width)
            group.statistics = Span(self.statistic_count, rows, _statistic_count(group, width, with_knots))
            self.size, self.statistic_count = group.constants.stop, group.statistics.stop
        self.weights = sum(group.parameters.rows * group.parameters.width for group in self.groups if not group.family)

    def fill(self, feed: Array, parameters: Floats, group: Group) -> None:
        with np.errstate(over="ignore"):
            group.constants.of(feed)[:] = self._constants(group, group.parameters.of(parameters))

    def with_positions(self) -> Circuit:
        """The circuit with, for each weight, its position in the feed. That is also its position in the statistics."""
        positions: Array = np.arange(self.weights, dtype=POSITION) + len(RESERVED)
        return replace(self.circuit, parameters=positions)

    def constants_at(self, nodes: Array) -> Array:
        """Where each node's constants start."""
        return self._starts([group.constants for group in self.groups], nodes)

    def statistics_at(self, nodes: Array) -> Array:
        return self._starts([group.statistics for group in self.groups], nodes)

    def _starts(self, spans: list[Span], nodes: Array) -> Array:
        start, width = np.array([(span.start, span.width) for span in spans])[self.group_of[nodes]].T
        return start + width * self.row_of[nodes]

    def _constants(self, group: Group, p: Floats) -> Floats:
        if group.family is None:
            return np.maximum(p, 2.0**self.least_weight)
        if group.family is MultivariateGaussian:
            return np.hstack([correlated.constants_of(p), p[:, : group.anchor.shape[1]] - group.anchor])
        if issubclass(group.family, Tabular):
            return group.family.log_steps(p)
        return group.family.coefficients(p, group.anchor)

    def _regrouped(self, circuit: Circuit) -> Circuit:
        """The same circuit, with the parameters of each group side by side."""
        owners = np.flatnonzero(circuit.kind != PRODUCT)
        starts, pool, size = np.zeros(circuit.nodes, np.int64), [], 0
        for members in group_by(circuit.kind[owners], circuit.parameter_count[owners]):
            nodes = owners[members]
            kind, width = int(circuit.kind[nodes[0]]), int(circuit.parameter_count[nodes[0]])
            family = circuit.families[kind - FIRST_LEAF] if kind >= FIRST_LEAF else None
            former, first, rows = np.unique(circuit.parameter_start[nodes], return_index=True, return_inverse=True)
            p, most = windows(circuit.parameters, former, width), max(1, GROUP_PARAMETERS // width)
            scope = int(circuit.link_count[nodes[0]]) if family else 0
            variables = windows(circuit.links, circuit.link_start[nodes[first]], scope)
            anchor = p[:, :scope].copy() if family is MultivariateGaussian else np.zeros(len(p))
            starts[nodes] = size + width * rows
            self.group_of[nodes], self.row_of[nodes] = len(self.groups) + rows // most, rows % most
            for part in (slice(at, at + most) for at in range(0, len(p), most)):
                self.groups.append(Group(family, variables[part], span := Span(size, *p[part].shape), anchor[part]))
                size = span.stop
            pool.append(p.ravel())
        return replace(circuit, parameter_start=starts, parameters=np.concatenate(pool))

    def formulas(self) -> list[tuple[list[Group], Array, Array]]:
        """For each family and shape of formula: its groups, its leaves, and their variables."""
        alike: dict[tuple[type, int], list[int]] = defaultdict(list)
        for at, group in enumerate(self.groups):
            if group.family and issubclass(group.family, Formula):
                alike[group.family, group.parameters.width].append(at)
        circuit, found = self.circuit, []
        for members in alike.values():
            nodes = np.flatnonzero(np.isin(self.group_of, members))
            found.append(([self.groups[at] for at in members], nodes, circuit.links[circuit.link_start[nodes]]))
        return found

    def rows_among(self, groups: list[Group], nodes: Array) -> Array:
        """Of these leaves, when the rows of their consecutive groups are put together."""
        first = groups[0].parameters
        return (self.circuit.parameter_start[nodes] - first.start) // first.width

    def _anchor_formulas(self) -> None:
        """One anchor per variable or, where leaves are tied across variables, one for all."""
        for groups, nodes, variables in self.formulas():
            family, owners = groups[0].family, np.concatenate([group.variables[:, 0] for group in groups])
            anchors = np.concatenate([family.anchor(g.parameters.of(self.circuit.parameters)) for g in groups])
            is_tied_across = (owners[self.rows_among(groups, nodes)] != variables).any()
            for at in group_by(owners * (not is_tied_across)):
                anchors[at] = self.real.dtype.type(family.shared_anchor(anchors[at]))
            for group in groups:
                group.anchor, anchors = np.split(anchors, [group.parameters.rows])


def _statistic_count(group: Group, constants: int, with_knots: bool) -> int:
    if with_knots and group.family is PiecewiseLinear:
        return group.parameters.width // 2
    if group.family is MultivariateGaussian:
        return (group.anchor.shape[1] + 1) * (group.anchor.shape[1] + 2) // 2
    return constants if group.counts_outcomes else 1 + group.family.statistic_count
