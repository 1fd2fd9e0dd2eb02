"""`Circuit`: a table of nodes over two shared pools, one of links and one of parameters."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats, group_by, ranges, windows
from spncompile.circuit.conditioning import Conditioning
from spncompile.errors import InputError

SUM, PRODUCT, FIRST_LEAF = range(3)
GROUP_PARAMETERS = 1 << 18  # bounds the temporary arrays of work done a group at a time

Requirements = Iterator[tuple[Any, str]]  # which leaves meet a condition, and the condition in words


class Family:
    """What the structure needs to know of a kind of leaf. `p` holds one leaf's parameters per row."""

    @classmethod
    def takes(cls, variables: int, parameters: int) -> bool:
        """Whether a leaf can have this many variables and parameters."""
        raise NotImplementedError

    @classmethod
    def requirements(cls, p: Floats) -> Requirements:
        """Conditions on parameters that are already known to be finite."""
        yield from ()

    @classmethod
    def normalised(cls, p: Floats) -> tuple[Floats, Floats]:
        """Parameters of total mass one, and the logarithm of the mass that they had."""
        return p, np.zeros(len(p))

    @classmethod
    def only_value(cls, p: Floats) -> Floats:
        """The value that has all of a leaf's mass, or NaN."""
        return np.full(len(p), np.nan)


class LeafGroup(NamedTuple):
    """Leaves of one family and shape."""

    family: Any  # a subclass of Family; each layer above knows more of its methods
    nodes: Array  # (n,)
    variables: Array  # (n, variables per leaf)
    parameters: Floats  # (n, parameters per leaf)


@dataclass(frozen=True, eq=False, repr=False)
class Circuit:
    """An immutable, valid and normalised circuit. Children come before their parents.

    A node's *links* are its children or, for a leaf, its variables; a sum's parameters are its weights. Both are
    ranges of a pool, which nodes may share: sums with the same links are a dense block, and nodes with the same
    parameters are tied.
    """

    kind: Array  # SUM, PRODUCT, or FIRST_LEAF + a position in `families`
    link_start: Array
    link_count: Array
    links: Array
    parameter_start: Array
    parameter_count: Array
    parameters: Floats
    outputs: Array
    log_partitions: Floats  # per output
    families: tuple[type[Family], ...]
    variables: int  # the number of columns in a row
    features: tuple[str, ...] | None = None
    category_names: Mapping[int, tuple[str, ...]] = field(default_factory=dict)  # the texts of the values 0, 1, ...
    conditioning: Conditioning | None = None  # if it models its scope given other columns
    compact: ClassVar[Any] = None  # the HyperSPN that this very circuit was decoded from. No changed copy inherits it

    def __post_init__(self) -> None:
        for array in self._arrays():
            array.flags.writeable = False

    def __repr__(self) -> str:
        outputs = f", {len(self.outputs)} outputs" if len(self.outputs) > 1 else ""
        given = f", given {len(self.inputs):,} by {repr(self.conditioning.network)[1:-1]}" if self.conditioning else ""
        leaves = ", ".join(f"{count:,} {name}" for name, count in self.leaf_counts.items())
        return (
            f"<Circuit: {self.variables:,} variables, {self.edges:,} edges, {len(self.sums):,} sums, "
            f"{np.count_nonzero(self.kind == PRODUCT):,} products, {leaves}{outputs}{given}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Circuit, tuple(getattr(self, field.name) for field in fields(self)), {"compact": self.compact}

    @property
    def nodes(self) -> int:
        return len(self.kind)

    @property
    def edges(self) -> int:
        return int(self.link_count[self.kind < FIRST_LEAF].sum())

    @property
    def work(self) -> int:
        """Multiply-adds per row, roughly."""
        return self.edges + (self.conditioning.network.parameter_count if self.conditioning else 0)

    @property
    def inputs(self) -> list[int]:
        """The columns that a conditional circuit is given."""
        return [own.column for own in self.conditioning.inputs] if self.conditioning else []

    @property
    def sums(self) -> Array:
        return np.flatnonzero(self.kind == SUM)

    @property
    def leaves(self) -> Array:
        return np.flatnonzero(self.kind >= FIRST_LEAF)

    @property
    def leaf_counts(self) -> dict[str, int]:
        counts = np.bincount(self.kind, minlength=FIRST_LEAF + len(self.families))[FIRST_LEAF:].tolist()
        return {family.__name__: count for family, count in zip(self.families, counts, strict=True) if count}

    @property
    def log_partition(self) -> float | Floats:
        """The logarithm of the total mass before normalising; an array if there are several outputs."""
        return float(self.log_partitions[0]) if len(self.outputs) == 1 else self.log_partitions

    @cached_property
    def scope(self) -> Array:
        """The variables that the circuit models, ascending. Any other column is ignored, or is one of its `inputs`."""
        leaves = self.leaves
        return np.unique(self.links[ranges(self.link_start[leaves], self.link_count[leaves])])

    @cached_property
    def parent_counts(self) -> Array:
        """How many edges, and outputs, lead to each node."""
        inner = self.kind < FIRST_LEAF
        starts, first, sharing = np.unique(self.link_start[inner], return_index=True, return_counts=True)
        counts = self.link_count[inner][first]
        children = self.links[ranges(starts, counts)]
        edges = np.bincount(children, np.repeat(sharing, counts), self.nodes).astype(np.int64)
        return edges + np.bincount(self.outputs, minlength=self.nodes)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that affects a result."""
        shape = [array.shape for array in self._arrays()], [family.__name__ for family in self.families], self.variables
        digest = hashlib.sha256(repr(shape).encode())
        for array in self._arrays():
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def has_structure_of(self, other: Circuit) -> bool:
        """Whether the two differ in their parameters at most."""
        columns = "kind", "link_start", "link_count", "links", "parameter_count", "outputs"
        is_alike = (self.families, self.variables, self.inputs) == (other.families, other.variables, other.inputs)
        return is_alike and all(np.array_equal(getattr(self, name), getattr(other, name)) for name in columns)

    def has_names_of(self, other: Circuit) -> bool:
        """Whether no column, and no category, is named one way here and another way there."""
        pairs = [(names, other.category_names.get(column)) for column, names in self.category_names.items()]
        return all(own == theirs for own, theirs in [(self.features, other.features), *pairs] if own and theirs)

    def name_of(self, node: int) -> str:
        """The node's kind: "Sum", "Product", or its leaf family's name."""
        return ("Sum", "Product", *(family.__name__ for family in self.families))[self.kind[node]]

    def links_of(self, node: int) -> Array:
        start = self.link_start[node]
        return self.links[start : start + self.link_count[node]]

    def parameters_of(self, node: int) -> Floats:
        start = self.parameter_start[node]
        return self.parameters[start : start + self.parameter_count[node]]

    def weights_of(self, sums: Array | list[int]) -> Floats:
        """The weights of sums with equally many children, one sum per row."""
        return windows(self.parameters, self.parameter_start[sums], self.link_count[sums[0]])

    @cached_property
    def blocks(self) -> list[tuple[int, list[int], list[int]]]:
        """(kind, nodes, children) for all sums and products, children first. Sums that share links come as one."""
        inner = np.flatnonzero(self.kind < FIRST_LEAF)
        columns = inner, self.kind[inner], self.link_start[inner], self.link_count[inner]
        links = self.links.tolist()
        blocks: dict[int, tuple[int, list[int], list[int]]] = {}
        for node, kind, start, count in zip(*(column.tolist() for column in columns), strict=True):
            key = start if kind == SUM else ~node
            if key in blocks:
                blocks[key][1].append(node)
            else:
                blocks[key] = kind, [node], links[start : start + count]
        return list(blocks.values())

    def leaf_groups(self, leaves: Array | None = None) -> Iterator[LeafGroup]:
        """All leaves, or the given ones, in groups of bounded size."""
        leaves = self.leaves if leaves is None else leaves
        for members in group_by(self.kind[leaves], self.link_count[leaves], self.parameter_count[leaves]):
            first = leaves[members[0]]
            family = self.families[self.kind[first] - FIRST_LEAF]
            for nodes in self._bounded(leaves[members]):
                variables = windows(self.links, self.link_start[nodes], self.link_count[first])
                parameters = windows(self.parameters, self.parameter_start[nodes], self.parameter_count[first])
                yield LeafGroup(family, nodes, variables, parameters)

    def sum_groups(self) -> Iterator[tuple[Array, Floats]]:
        """(nodes, weights) for all sums, in groups of equal arity and bounded size."""
        sums = self.sums
        for members in group_by(self.link_count[sums]):
            for nodes in self._bounded(sums[members]):
                yield nodes, self.weights_of(nodes)

    def sum_edges(self) -> tuple[Array, Array, Floats]:
        """(sum, child, weight) of every weighted edge, by sum and then by position. Flows come in this order."""
        sums = self.sums
        counts = self.link_count[sums]
        children = self.links[ranges(self.link_start[sums], counts)]
        return np.repeat(sums, counts), children, self.parameters[ranges(self.parameter_start[sums], counts)]

    def output(self, index: int) -> Circuit:
        """The circuit of one output alone."""
        if not 0 <= index < len(self.outputs):
            raise InputError(f"there is no output {index}: the circuit has {len(self.outputs)}")
        return replace(self, outputs=self.outputs[[index]], log_partitions=self.log_partitions[[index]]).trimmed()[0]

    def widened(self, variables: int) -> Circuit:
        """The same circuit over rows of more columns."""
        wider = replace(self, variables=variables)
        vars(wider).update(blocks=self.blocks, scope=self.scope)  # these cached properties still hold
        return wider

    def with_columns_of(self, other: Circuit) -> Circuit:
        """For a circuit that was derived from `other`: the same, with that one's width, features and categories."""
        return replace(self, variables=other.variables, features=other.features, category_names=other.category_names)

    def trimmed(self) -> tuple[Circuit, Array]:
        """The circuit without the nodes that no output needs, and the former numbers of those that stay."""
        needed = set(self.outputs.tolist())
        for _, nodes, children in reversed(self.blocks):
            if not needed.isdisjoint(nodes):
                needed.update(children)
        kept = np.sort(np.fromiter(needed, np.int64))
        return self.restricted(kept), kept

    def restricted(self, kept: Array) -> Circuit:
        """The circuit of these nodes, which are ascending and include all their children."""
        if len(kept) == self.nodes:
            return self
        renumbered = np.zeros(self.nodes, np.int32)
        renumbered[kept] = np.arange(len(kept))
        starts, first, link_range = np.unique(self.link_start[kept], return_index=True, return_inverse=True)
        counts = self.link_count[kept[first]]
        links = self.links[ranges(starts, counts)]
        is_child = np.repeat(self.kind[kept[first]] < FIRST_LEAF, counts)
        links[is_child] = renumbered[links[is_child]]
        columns: dict[str, Any] = {
            name: getattr(self, name)[kept] for name in ("kind", "link_count", "parameter_start", "parameter_count")
        }
        link_start = (np.cumsum(counts) - counts)[link_range]
        return replace(self, **columns, link_start=link_start, links=links, outputs=renumbered[self.outputs])

    def listing(self) -> str:
        """One line per node."""
        lines = []
        for node in range(self.nodes):
            links, parameters = self.links_of(node).tolist(), self.parameters_of(node).tolist()
            if self.kind[node] == SUM:
                text = " + ".join(f"{weight:.6g} n{child}" for weight, child in zip(parameters, links, strict=True))
            elif self.kind[node] == PRODUCT:
                text = " * ".join(f"n{child}" for child in links)
            else:
                scope = ", ".join(f"x{variable}" for variable in links)
                text = f"{self.name_of(node)}({scope} | {', '.join(f'{value:.6g}' for value in parameters)})"
            lines.append(f"n{node} = {text}")
        if self.conditioning:
            inputs = ", ".join(f"x{column}" for column in self.inputs)
            lines.append(f"shift {len(self.conditioning.targets)} of these parameters by network({inputs})")
        return "\n".join([*lines, "return " + ", ".join(f"n{node}" for node in self.outputs)])

    def _arrays(self) -> list[Array]:
        own = [value for field in fields(self) if isinstance(value := getattr(self, field.name), np.ndarray)]
        return own + (self.conditioning.arrays() if self.conditioning else [])

    def _bounded(self, nodes: Array) -> list[Array]:
        size = max(1, GROUP_PARAMETERS // int(self.parameter_count[nodes[0]]))
        return [nodes[start : start + size] for start in range(0, len(nodes), size)]
