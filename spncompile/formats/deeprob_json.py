"""DeeProb's JSON: a NetworkX node-link document, of a circuit or of one Chow-Liu tree."""

from collections import defaultdict
from collections.abc import Iterator

from spncompile.circuit import Builder, Circuit
from spncompile.errors import FormatError
from spncompile.formats.conventions import deeprob_leaf
from spncompile.formats.draft import Features, faults_at, linked
from spncompile.formats.fields import Record, columns, field, integer_rows, typed, vector


def read(document: Record, features: Features) -> Circuit:
    edges = "edges" if "edges" in document else "links"  # NetworkX renamed the list
    ids = [key for (key,) in integer_rows(document, "nodes", ["id"])]
    nodes = document["nodes"]
    if nodes and "weight" in nodes[0]:
        return _read_tree(ids, nodes, integer_rows(document, edges, ["source", "target"]), features)
    draft, root = linked(_definitions(ids, nodes, integer_rows(document, edges, ["target", "idx", "source"])), 0, _add)
    return draft.finish(root, features)


def _definitions(
    ids: list[int], nodes: list[Record], edges: list[list[int]]
) -> Iterator[tuple[int, list[int], Record]]:
    children: defaultdict[int, list[int]] = defaultdict(list)
    for parent, position, child in sorted(edges):
        if position != len(children[parent]):
            raise FormatError(f"node {parent}: the 'idx' of its edges must count 0, 1, 2 and so on, each once")
        children[parent].append(child)
    for key, node in zip(ids, nodes, strict=True):
        yield key, children.pop(key, []), node
    if children:
        raise FormatError(f"an edge leads to node {min(children)}, which is not defined")


def _add(builder: Builder, node: Record, children: list[int]) -> int:
    kind = typed(node, "class", str)
    if kind == "Sum":
        return builder.sum(children, vector(node, "weights"))
    if kind == "Product":
        return builder.product(children)
    if children:
        raise FormatError("a leaf cannot have children")
    return deeprob_leaf(builder, kind, columns(node), typed(node, "params", dict))


def _read_tree(ids: list[int], nodes: list[Record], edges: list[list[int]], features: Features) -> Circuit:
    """As `save_binary_clt_json` writes it: a node per variable, and edges from parent to child."""
    position = {key: index for index, key in enumerate(ids)}
    tree = [-1] * len(ids)
    for parent, child in edges:
        if parent not in position or child not in position or tree[position[child]] >= 0:
            raise FormatError(f"the edge from node {parent} to node {child} does not fit a tree over the nodes")
        tree[position[child]] = position[parent]
    scope, tables = [], []
    for key, node in zip(ids, nodes, strict=True):
        with faults_at(f"node {key}".format):
            scope.append(typed(node, "scope", int))
            tables.append(field(node, "weight"))
    builder = Builder()
    root = deeprob_leaf(builder, "BinaryCLT", scope, {"tree": tree, "params": tables})
    return builder.build([root], features=features, locate=lambda _: "the tree")
