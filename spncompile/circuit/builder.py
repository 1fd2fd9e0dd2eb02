"""`Builder`: the one way in which readers, importers, the DSL and passes make a `Circuit`."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from spncompile.arrays import Array, Floats
from spncompile.circuit.graph import FIRST_LEAF, PRODUCT, SUM, Circuit, Family
from spncompile.circuit.normalise import normalised
from spncompile.circuit.validate import (
    Namer,
    check_category_names,
    check_features,
    check_parameters,
    check_scopes,
    check_table,
    namer,
)
from spncompile.errors import CircuitError, UnsupportedError

Key = TypeVar("Key", bound=Hashable)

_pack_row = struct.Struct("5q").pack  # several times faster than extending an array item by item


class Stored(NamedTuple):
    """Rows of parameters that are already in the pool. Nodes made from the same rows are tied."""

    starts: Sequence[int]
    width: int


class Builder:
    """Collects nodes, children first. Each method returns the numbers of the nodes that it adds."""

    def __init__(self, base: Circuit | None = None) -> None:
        """With a `base`, that circuit's nodes are present under their own numbers."""
        if base and base.conditioning:
            raise UnsupportedError("a conditional circuit cannot be rewritten: it would lose its network")
        self._base = base
        self._families = list(base.families) if base else []
        self._table = array("q")  # five columns per node, as in `_add`
        self._links = array("i", base.links.tobytes() if base else b"")
        self._parameters = array("d")
        self._tied: dict[Hashable, int] = {}
        self._count = base.nodes if base else 0
        self._first_parameter = len(base.parameters) if base else 0

    def __len__(self) -> int:
        return self._count

    def leaf(self, family: type[Family], variables: Sequence[int], parameters: Sequence[float]) -> int:
        """One leaf, with its parameters in the family's flat layout."""
        start = self._first_parameter + len(self._parameters)
        self._parameters.fromlist([*parameters])
        return self._add(self._kind(family), self._link(variables), len(variables), start, len(parameters))

    def leaves(self, family: type[Family], variables: ArrayLike, parameters: ArrayLike | Stored) -> Array:
        """Many leaves: `variables` is a number, (n,) or (n, variables per leaf), and `parameters` is (n, size)."""
        rows, scopes = self.store(parameters), np.asarray(variables)
        if scopes.ndim < 2:
            scopes = np.broadcast_to(scopes, len(rows.starts))[:, None]
        starts = self._link(scopes.ravel().tolist()) + scopes.shape[1] * np.arange(len(scopes))
        return self._add_many(self._kind(family), starts, scopes.shape[1], rows.starts, rows.width)

    def product(self, children: Sequence[int]) -> int:
        return self._add(PRODUCT, self._link(children), len(children), 0, 0)

    def products(self, children: ArrayLike) -> Array:
        """One product per row of `children`."""
        rows = np.asarray(children)
        starts = self._link(rows.ravel().tolist()) + rows.shape[1] * np.arange(len(rows))
        return self._add_many(PRODUCT, starts, rows.shape[1], 0, 0)

    def sum(self, children: Sequence[int], weights: Sequence[float]) -> int:
        start = self._first_parameter + len(self._parameters)
        self._parameters.fromlist([*weights])
        return self._add(SUM, self._link(children), len(children), start, len(weights))

    def sums(self, children: Sequence[int] | Array, weights: ArrayLike | Stored) -> list[int]:
        """A dense block: one sum over the same `children` per row of `weights`."""
        rows, links = self.store(weights), self._link(children)
        return [self._add(SUM, links, len(children), start, rows.width) for start in rows.starts]

    def store(self, parameters: ArrayLike | Stored, ties: Iterable[Hashable] | None = None) -> Stored:
        """Puts a matrix in the pool, so that several calls of `sums` or `leaves` can share it.

        `ties` has a key for each row. A row whose key has come before gives way to that earlier row.
        """
        if isinstance(parameters, Stored):
            return parameters
        rows = np.ascontiguousarray(parameters, np.float64)
        start = self._first_parameter + len(self._parameters)
        self._parameters.frombytes(rows.tobytes())
        starts = [start + row * rows.shape[1] for row in range(len(rows))]
        return Stored(starts if ties is None else list(map(self._tied.setdefault, ties, starts)), rows.shape[1])

    def build(
        self,
        outputs: Sequence[int] | Array,
        *,
        features: Sequence[str] | None = None,
        variables: int = 0,
        category_names: Mapping[int, tuple[str, ...]] | None = None,
        log_scale: ArrayLike = 0.0,
        locate: Callable[[int], str] | None = None,
    ) -> Circuit:
        """Validates and normalises. Nodes that no output needs are dropped.

        A row has one column per feature; without names, at least `variables` columns. `log_scale` is the logarithm
        of a factor on each output. `locate(node)` names a node for messages, such as "node 7 on line 12".
        """
        circuit = replace(self._assemble(outputs, log_scale), category_names=category_names or {})
        return checked(replace(circuit, variables=variables, features=check_features(features)), locate)

    def rebuild(self, outputs: Sequence[int]) -> Circuit:
        """Finishes a rewrite of the base circuit that is known to keep its distribution. No node is dropped."""
        assert self._base is not None
        return self._assemble(outputs, self._base.log_partitions).with_columns_of(self._base)

    def _assemble(self, outputs: Sequence[int] | Array, log_scale: ArrayLike) -> Circuit:
        kind, link_start, link_count, parameter_start, parameter_count = np.array(self._table).reshape(-1, 5).T
        parameters: Floats = np.frombuffer(self._parameters)
        if base := self._base:
            kind = np.concatenate([base.kind, kind])
            link_start = np.concatenate([base.link_start, link_start])
            link_count = np.concatenate([base.link_count, link_count])
            parameter_start = np.concatenate([base.parameter_start, parameter_start])
            parameter_count = np.concatenate([base.parameter_count, parameter_count])
            parameters = np.concatenate([base.parameters, parameters]) if len(parameters) else base.parameters
        return Circuit(
            kind=kind.astype(np.uint8),
            link_start=link_start.astype(np.int64),
            link_count=link_count.astype(np.int64),
            links=np.array(self._links, np.int32),
            parameter_start=parameter_start.astype(np.int64),
            parameter_count=parameter_count.astype(np.int64),
            parameters=parameters,
            outputs=np.array(outputs, np.int32),
            log_partitions=np.zeros(len(outputs)) + np.asarray(log_scale),
            families=tuple(self._families),
            variables=0,
        )

    def _kind(self, family: type[Family]) -> int:
        if family not in self._families:
            self._families.append(family)
        return FIRST_LEAF + self._families.index(family)

    def _link(self, links: Iterable[int]) -> int:
        start = len(self._links)
        try:
            self._links.fromlist([*links])
        except OverflowError:
            raise CircuitError(f"node {len(self)} has a variable or a child whose number is out of range") from None
        return start

    def _add(self, kind: int, link_start: int, link_count: int, parameter_start: int, parameter_count: int) -> int:
        self._table.frombytes(_pack_row(kind, link_start, link_count, parameter_start, parameter_count))
        self._count += 1
        return self._count - 1

    def _add_many(self, *columns: ArrayLike) -> Array:
        rows = np.empty((np.broadcast(*columns).size, len(columns)), np.int64)
        for at, column in enumerate(columns):
            rows[:, at] = column
        self._table.frombytes(rows.tobytes())
        self._count += len(rows)
        return np.arange(self._count - len(rows), self._count)


def checked(circuit: Circuit, locate: Callable[[int], str] | None = None) -> Circuit:
    """A trustworthy circuit made from arrays of any origin, or a `CircuitError` that names the node at fault."""
    check_table(circuit, namer(circuit, np.arange(circuit.nodes), locate))
    circuit, former = circuit.trimmed()
    name: Namer = namer(circuit, former, locate)
    check_parameters(circuit, name)
    check_scopes(circuit, name)
    columns = max(circuit.variables, int(circuit.scope[-1]) + 1)
    if circuit.features is not None and len(circuit.features) < columns:
        raise CircuitError(f"the circuit has {columns} variables, but only {len(circuit.features)} are named")
    if (columns := max(columns, len(circuit.features or ()))) != circuit.variables:
        circuit = circuit.widened(columns)
    check_category_names(circuit)
    return normalised(circuit, name)


def post_order(roots: Iterable[Key], children: Callable[[Key], Iterable[Key]]) -> Iterator[Key]:
    """Each node of a graph once, children first, without recursion. A cycle is a `CircuitError`."""
    finished: dict[Key, bool] = {}
    path: list[Key] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in finished:
                finished[node] = False
                path.append(node)
                pending.append(iter(children(node)))
                break
            if not finished[node]:
                raise CircuitError(f"node {node} is its own descendant: a circuit cannot have a cycle")
        else:
            pending.pop()
            if path:
                finished[path[-1]] = True
                yield path.pop()
