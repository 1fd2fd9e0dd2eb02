"""sparc's JSON: a flat list of nodes with ids."""

import reprlib

import numpy as np

from spncompile import leaves
from spncompile.circuit import Builder, Circuit
from spncompile.errors import FormatError
from spncompile.formats.draft import Features, linked
from spncompile.formats.fields import Record, columns, integer_rows, number, typed, vector, wrong_type

FORMAT = "gcw-circuit-v1"
MAX_CATEGORIES = 1 << 16  # a discrete logistic becomes a table of this many entries at most


def read(document: Record, features: Features) -> Circuit:
    if document["format"] != FORMAT:
        raise wrong_type("format", repr(FORMAT), document["format"])
    definitions = []
    for (key,), node in zip(integer_rows(document, "nodes", ["id"]), document["nodes"], strict=True):
        if not isinstance(children := node.get("children", []), list):
            raise FormatError(f"node {key}: {wrong_type('children', 'a list', children)}")
        definitions.append((key, children, node))
    draft, root = linked(definitions, typed(document, "root", int), _add)
    return draft.finish(root, features)


def _add(builder: Builder, node: Record, children: list[int]) -> int:
    match kind := typed(node, "kind", str):
        case "sum":
            return builder.sum(children, vector(node, "params"))
        case "product":
            return builder.product(children)
        case _ if children:
            raise FormatError(f"a node of kind {reprlib.repr(kind)} cannot have children")
        case "categorical":
            return builder.leaf(leaves.Categorical, columns(node), vector(node, "params"))
        case "bernoulli":
            return builder.leaf(leaves.Bernoulli, columns(node), [number(node, "p")])
        case "literal" | "indicator":
            return builder.leaf(leaves.Indicator, columns(node), [number(node, "value")])
        case "gaussian":
            return builder.leaf(leaves.Gaussian, columns(node), [number(node, "mean"), number(node, "std")])
        case "discrete_logistic":
            table = _logistic_table(number(node, "mu"), number(node, "s"), typed(node, "num_cats", int))
            return builder.leaf(leaves.Categorical, columns(node), table)
    raise FormatError(f"{reprlib.repr(kind)} is not a kind of sparc node")


def _logistic_table(location: float, scale: float, categories: int) -> list[float]:
    """The logistic distribution rounded to the nearest category, with each tail going to the category at its end."""
    if not (scale > 0 and 2 <= categories <= MAX_CATEGORIES):
        raise FormatError(f"a discrete logistic needs a positive 's', and from 2 to {MAX_CATEGORIES:,} categories")
    with np.errstate(all="ignore"):  # validation refuses whatever is not finite
        cuts = (np.arange(categories - 1) + 0.5 - location) / scale
        low, high = np.append(-np.inf, cuts), np.append(cuts, np.inf)
        # sigmoid(high) - sigmoid(low) as a product, which does not cancel in the upper tail
        gap = np.concatenate([[1.0], np.full(categories - 2, -np.expm1(-1 / scale)), [1.0]])
        return (gap / (1 + np.exp(-high)) / (1 + np.exp(low))).tolist()
