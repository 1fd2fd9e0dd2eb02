"""Draws a circuit with Graphviz: node by node if it is small, otherwise layer by layer."""

import math
from collections import Counter, defaultdict
from os import PathLike
from pathlib import Path
from typing import Any

import graphviz

from spncompile.circuit import PRODUCT, SUM, Circuit
from spncompile.circuit.levels import levels
from spncompile.errors import InputError, ToolchainError
from spncompile.files import replacing
from spncompile.inspection import circuit_of, counted, variable_name

SOURCE_SUFFIXES = (".dot", ".gv")
PICTURE_SUFFIXES = (".svg", ".png", ".pdf")

# Beyond these, a picture is too crowded to read.
MAX_EDGES = 100
MAX_LEAVES = 32
MAX_LAYERS = 8
MAX_LISTED = 4

COLOURS = {"Sum": "#cfe2f7", "Product": "#fbe3c0"}
MIXED_COLOUR, LEAF_COLOUR = "#e8e4ee", "#d9efd5"
BOX = {"shape": "box", "style": "filled,rounded"}


def plot(circuit: Any, path: str | PathLike[str]) -> None:
    """Writes a picture, or Graphviz source, according to the suffix of `path`."""
    path, circuit = Path(path), circuit_of(circuit)
    suffix = path.suffix.lower()
    if suffix not in SOURCE_SUFFIXES + PICTURE_SUFFIXES:
        raise InputError(f"{path}: a plot's name must end in one of {', '.join(PICTURE_SUFFIXES + SOURCE_SUFFIXES)}")
    graph = graphviz.Digraph(
        node_attr={"fontname": "Helvetica", "fontsize": "11", "style": "filled", "color": "#555555"},
        edge_attr={"fontname": "Helvetica", "fontsize": "9", "arrowsize": "0.6", "color": "#777777"},
    )
    if circuit.edges + len(circuit.outputs) <= MAX_EDGES and len(circuit.leaves) <= MAX_LEAVES:
        _draw_nodes(graph, circuit)
    else:
        _draw_layers(graph, circuit)
    content = graph.source.encode() if suffix in SOURCE_SUFFIXES else _rendered(graph, suffix)
    with replacing(path) as stream:
        stream.write(content)


def _rendered(graph: graphviz.Digraph, suffix: str) -> bytes:
    try:
        return graph.pipe(format=suffix[1:], quiet=True)
    except graphviz.ExecutableNotFound:
        raise ToolchainError(
            f"a {suffix} plot needs the program `dot`: install the system package graphviz, or write a .dot file"
        ) from None
    except graphviz.CalledProcessError as error:
        raise ToolchainError(f"Graphviz's `dot` failed: {error.stderr.decode(errors='replace').strip()}") from None


def _draw_nodes(graph: graphviz.Digraph, circuit: Circuit) -> None:
    for node in range(circuit.nodes):
        kind, links, parameters = circuit.kind[node], circuit.links_of(node).tolist(), circuit.parameters_of(node)
        if kind in (SUM, PRODUCT):
            sign = "+" if kind == SUM else "\N{MULTIPLICATION SIGN}"
            colour = COLOURS[circuit.name_of(node)]
            graph.node(f"n{node}", sign, shape="circle", width="0.35", fixedsize="true", fillcolor=colour)
            for position, child in enumerate(links):
                graph.edge(f"n{node}", f"n{child}", f" {parameters[position]:.3g}" if kind == SUM else None)
        else:
            names = ", ".join(variable_name(circuit, variable) for variable in links[:MAX_LISTED])
            lines = [names + ", ..." * (len(links) > MAX_LISTED), circuit.name_of(node)]
            if len(parameters) <= MAX_LISTED:
                lines.append(", ".join(f"{value:.3g}" for value in parameters))
            graph.node(f"n{node}", _label(lines), fillcolor=LEAF_COLOUR, **BOX)
    if len(circuit.outputs) > 1:
        for position, node in enumerate(circuit.outputs):
            graph.node(f"output{position}", f"output {position}", shape="plaintext", style="")
            graph.edge(f"output{position}", f"n{node}")


def _draw_layers(graph: graphviz.Digraph, circuit: Circuit) -> None:
    """A box per leaf family and per run of levels. An arrow stands for all the edges between two boxes."""
    level = levels(circuit)
    levels_per_box = max(1, math.ceil(max(level) / MAX_LAYERS))
    names = [circuit.name_of(node) for node in range(circuit.nodes)]
    box = [f"layer{(own - 1) // levels_per_box}" if own else name for own, name in zip(level, names, strict=True)]
    contents: dict[str, Counter[str]] = defaultdict(Counter)
    edges: Counter[tuple[str, str]] = Counter()
    for _, nodes, children in circuit.blocks:
        contents[box[nodes[0]]][names[nodes[0]]] += len(nodes)
        for child in children:
            edges[box[nodes[0]], box[child]] += len(nodes)

    for family, count in circuit.leaf_counts.items():
        graph.node(family, f"{count:,} {family}", fillcolor=LEAF_COLOUR, **BOX)
    for layer, kinds in contents.items():
        lines = [counted(count, kind.lower()) for kind, count in sorted(kinds.items(), reverse=True)]
        if within := edges.pop((layer, layer), 0):
            lines.append(f"{counted(within, 'edge')} within")
        colour = COLOURS[next(iter(kinds))] if len(kinds) == 1 else MIXED_COLOUR
        graph.node(layer, _label(lines), fillcolor=colour, **BOX)
    for (parent, child_box), count in edges.items():
        graph.edge(parent, child_box, f" {count:,}", penwidth=f"{0.5 + 4 * math.sqrt(count / circuit.edges):.2f}")


def _label(lines: list[str]) -> str:
    """Plain text. Graphviz would otherwise act on backslashes, entities and enclosing angle brackets."""
    return graphviz.nohtml(r"\n".join(graphviz.escape(line.replace("&", "&amp;")) for line in lines))
