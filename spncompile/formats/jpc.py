"""Juice's text `.jpc`. PyJuice uses the same suffix for a pickle."""

import math

from spncompile import leaves
from spncompile.circuit import Circuit, Leaf
from spncompile.errors import FormatError
from spncompile.formats.draft import Features
from spncompile.formats.lines import LineReader, counted


def read(text: str, features: Features, node_count: int) -> Circuit:
    reader = LineReader()
    draft, nodes = reader.draft, reader.nodes

    def leaf(family: type[Leaf], fields: list[str]) -> int:
        return draft.leaf(family, reader.scope(fields[0]), [float(value) for value in fields[1:]])

    def categorical(fields: list[str]) -> int:
        return draft.leaf(leaves.Categorical, reader.scope(fields[0]), reader.weights(fields[1:]))

    def binomial(fields: list[str]) -> int:
        variable, trials, log_probability = fields
        return draft.leaf(leaves.Binomial, reader.scope(variable), [float(trials), math.exp(float(log_probability))])

    def weighted_sum(fields: list[str]) -> int:
        items = counted(fields, 2)
        return draft.sum([nodes[child] for child in items[0::2]], reader.weights(items[1::2]))

    root = reader.read(
        text,
        {
            "L": ("literal", reader.literal),
            "I": ("variable value", lambda fields: leaf(leaves.Indicator, fields)),
            "G": ("variable mean deviation", lambda fields: leaf(leaves.Gaussian, fields)),
            "C": ("variable {log-probability}", categorical),
            "B": ("variable trials log-probability", binomial),
            "P": ("count {child}", lambda fields: draft.product([nodes[child] for child in counted(fields, 1)])),
            "S": ("count {child log-weight}", weighted_sum),
        },
    )
    if len(nodes) < node_count:
        raise FormatError(f"{draft.here()}: the file is cut: it ends after {len(nodes)} of its {node_count} nodes")
    return reader.finish(root, features)
