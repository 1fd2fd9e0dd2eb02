"""`inspect`: a circuit's sizes and properties, and what the passes make of it."""

import html
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spncompile.circuit import PRODUCT, SUM, Circuit, as_circuit
from spncompile.circuit.levels import levels
from spncompile.circuit.normalise import ROUNDING
from spncompile.circuit.validate import is_decomposable
from spncompile.hyper import HyperSPN
from spncompile.leaves import Histogram
from spncompile.network import Network
from spncompile.passes import PASSES
from spncompile.selectivity import first_overlapping_sum

LISTED = 6  # items of a long list
NAME_LENGTH = 40


class Saving(NamedTuple):
    """What one pass removed. A negative number is an addition."""

    name: str
    nodes: int
    edges: int

    def __str__(self) -> str:
        changes = (f"{-count:+,} {noun}" for count, noun in [(self.nodes, "nodes"), (self.edges, "edges")] if count)
        return f"{self.name}: {', '.join(changes)}"


@dataclass(frozen=True, repr=False)
class Report:
    variables: int
    names: tuple[str, ...]  # of the variables that the circuit models
    category_names: dict[str, tuple[str, ...]]
    inputs: tuple[str, ...]  # of a conditional circuit
    network: Network | None
    outputs: int
    sums: int
    products: int
    leaves: dict[str, int]
    edges: int
    depth: int
    parameters: int  # tied ones count once
    compact: HyperSPN | None
    dense_blocks: dict[tuple[int, int], int]  # how many there are of each shape, (sums, children)
    decomposable: bool
    overlapping_sum: int | None  # one whose children could not be proved disjoint
    log_partitions: tuple[float, ...]
    unnormalised_histograms: int
    floored_histograms: int
    savings: tuple[Saving, ...]

    complete = consistent = True  # or it would not be a Circuit

    @property
    def nodes(self) -> int:
        return self.sums + self.products + sum(self.leaves.values())

    @property
    def selective(self) -> bool:
        """Whether that is proved."""
        return self.overlapping_sum is None

    def __repr__(self) -> str:
        return "\n".join(f"{label:<15}{text}" for label, text in self._rows())

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (f"<tr>{cell('th', label)}{cell('td', html.escape(text))}</tr>" for label, text in self._rows())
        return f"<table>{''.join(rows)}</table>"

    def _rows(self) -> Iterator[tuple[str, str]]:
        ignored = self.variables - len(self.names) - len(set(self.inputs))
        yield "variables", f"{self.variables:,}: {_listed(self.names)}" + f" ({ignored:,} ignored)" * (ignored > 0)
        if self.network:
            yield "given", f"{len(self.inputs):,}: {_listed(self.inputs)}"
            widths = " -> ".join(map("{:,}".format, self.network.widths))
            yield "network", f"{widths}, with {counted(self.network.parameter_count, 'parameter')}"
        for position, (name, texts) in enumerate(self.category_names.items()):
            yield "" if position else "categories", f"{name}: {_listed(map(_shown, texts))}"
        if self.outputs > 1:
            yield "outputs", f"{self.outputs:,}"
        yield "nodes", f"{self.nodes:,}, with {counted(self.sums, 'sum')} and {counted(self.products, 'product')}"
        yield "leaves", ", ".join(f"{count:,} {family}" for family, count in self.leaves.items())
        yield "edges", f"{self.edges:,}"
        yield "depth", f"{self.depth:,}"
        yield "parameters", f"{self.parameters:,}"
        if self.compact:
            yield "HyperSPN", repr(self.compact)[11:-1]
        blocks = (f"{count:,} of {sums} x {children}" for (sums, children), count in self.dense_blocks.items())
        yield "dense blocks", _listed(blocks) or "none"
        yield "complete", "yes"
        yield "consistent", "yes"
        yield "decomposable", "yes" if self.decomposable else "no: only likelihoods, conditionals and intervals apply"
        yield (
            "selective",
            "yes" if self.selective else f"not proved: node {self.overlapping_sum}'s children may overlap",
        )
        if any(self.log_partitions):
            yield "log partition", _listed(f"{value:.10g}" for value in self.log_partitions)
        if self.unnormalised_histograms:
            yield "unnormalised", f"{counted(self.unnormalised_histograms, 'histogram')}, used as given in likelihoods"
        if self.floored_histograms:
            yield "floored", f"{counted(self.floored_histograms, 'histogram')}, with a positive likelihood everywhere"
        changes = [str(saving) for saving in self.savings if saving.nodes or saving.edges]
        for position, change in enumerate(changes or ["remove nothing"]):
            yield "" if position else "passes", change


def inspect(model: Any) -> Report:
    """Of a circuit, an expression or a compiled model."""
    circuit = circuit_of(model)
    _, untied = np.unique(circuit.parameter_start[circuit.kind != PRODUCT], return_index=True)
    unnormalised, floored = _unusual_histograms(circuit)
    return Report(
        variables=circuit.variables,
        names=tuple(variable_name(circuit, variable) for variable in circuit.scope.tolist()),
        category_names={variable_name(circuit, at): names for at, names in circuit.category_names.items()},
        inputs=tuple(variable_name(circuit, variable) for variable in circuit.inputs),
        network=circuit.conditioning.network if circuit.conditioning else None,
        outputs=len(circuit.outputs),
        sums=len(circuit.sums),
        products=int(np.count_nonzero(circuit.kind == PRODUCT)),
        leaves=circuit.leaf_counts,
        edges=circuit.edges,
        depth=max(levels(circuit)),
        parameters=int(circuit.parameter_count[circuit.kind != PRODUCT][untied].sum()),
        compact=circuit.compact,
        dense_blocks=_dense_blocks(circuit),
        decomposable=is_decomposable(circuit),
        overlapping_sum=first_overlapping_sum(circuit),
        log_partitions=tuple(circuit.log_partitions.tolist()),
        unnormalised_histograms=unnormalised,
        floored_histograms=floored,
        savings=tuple(_savings(circuit)),
    )


def circuit_of(model: Any) -> Circuit:
    return as_circuit(getattr(model, "circuit", model))


def variable_name(circuit: Circuit, variable: int) -> str:
    return _shown(circuit.features[variable] if circuit.features else f"x{variable}")


def _shown(name: str) -> str:
    """Fit for display: short, and free of control characters, which a model file could aim at a terminal."""
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name[:NAME_LENGTH])
    return shown + "..." * (len(name) > NAME_LENGTH)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _listed(items: Iterable[str]) -> str:
    everything = list(items)
    return ", ".join(everything[:LISTED]) + ", ..." * (len(everything) > LISTED)


def _dense_blocks(circuit: Circuit) -> dict[tuple[int, int], int]:
    """Sums over the same children are a block, even if a flat file wrote each of them out."""
    sums_over: Counter[tuple[int, ...]] = Counter()
    for kind, nodes, children in circuit.blocks:
        if kind == SUM:
            sums_over[tuple(children)] += len(nodes)
    shapes = ((sums, len(children)) for children, sums in sums_over.items())
    return dict(Counter(shape for shape in shapes if min(shape) > 1).most_common())


def _unusual_histograms(circuit: Circuit) -> tuple[int, int]:
    """How many do not integrate to one, and how many have a floor."""
    unnormalised = floored = 0
    for family, _, _, p in circuit.leaf_groups():
        if family is Histogram:
            floor, breaks, densities, _ = Histogram.parts(p)
            unnormalised += int(np.count_nonzero(abs(np.vecdot(densities, np.diff(breaks)) - 1) > ROUNDING))
            floored += int(np.count_nonzero(floor))
    return unnormalised, floored


def _savings(circuit: Circuit) -> Iterator[Saving]:
    for rewrite in () if circuit.conditioning else PASSES:
        before, circuit = circuit, rewrite(circuit)
        yield Saving(rewrite.__name__.replace("_", " "), before.nodes - circuit.nodes, before.edges - circuit.edges)
