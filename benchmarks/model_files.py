"""A mixture of independent coins, written in each format that `load` reads. `p` is (components, variables)."""

import json
from collections.abc import Callable, Iterator
from itertools import count
from math import log
from pathlib import Path

import numpy as np

from spncompile.formats import spnc

Coins = list[list[float]]


def coins(edges: int, variables: int = 16, seed: int = 0) -> Coins:
    return np.random.default_rng(seed).uniform(0.01, 0.99, (max(edges // (variables + 1), 2), variables)).tolist()


def _numbered(p: Coins) -> Iterator[tuple[int, list[tuple[int, int, float]]]]:
    """Each product's id, and its leaves' ids, variables and chances. The root is node 0."""
    ids = count(1)
    for row in p:
        leaves = [(next(ids), variable, chance) for variable, chance in enumerate(row)]
        yield next(ids), leaves


def _nodes(p: Coins) -> Iterator[tuple[int, str, list[int], list[int], list[float]]]:
    """Children first: id, kind, children, scope and parameters."""
    scope, products = list(range(len(p[0]))), []
    for product, leaves in _numbered(p):
        yield from ((leaf, "Bernoulli", [], [variable], [chance]) for leaf, variable, chance in leaves)
        yield product, "Product", [leaf for leaf, _, _ in leaves], scope, []
        products.append(product)
    yield 0, "Sum", products, scope, [1 / len(p)] * len(p)


def spflow_json(p: Coins) -> str:
    built = {}
    for id, kind, children, scope, values in _nodes(p):
        own = {"p": values[0]} if not children else {"children": list(map(built.pop, children))}
        built[id] = {kind: {"id": id, "scope": scope, **own, **({"weights": values} if kind == "Sum" else {})}}
    return json.dumps(built[0])


def spflow_text(p: Coins) -> str:
    products = (" * ".join(f"Bernoulli(V{variable}|p={chance})" for variable, chance in enumerate(row)) for row in p)
    return "(" + " + ".join(f"{1 / len(p)}*(({product}))" for product in products) + ")"


def spflow_graph(p: Coins) -> str:
    products = list(_numbered(p))
    lines = ["SumNode_0 SumNode(" + ", ".join(f"{1 / len(p)}*ProductNode_{id}" for id, _ in products) + "){"]
    for id, leaves in products:
        lines.append(f"ProductNode_{id} ProductNode({', '.join(f'BernoulliNode_{leaf[0]}' for leaf in leaves)}){{")
        lines += [*(f"BernoulliNode_{leaf} Bernoulli(V{v}|p={chance})" for leaf, v, chance in leaves), "}"]
    return "\n".join([*lines, "}"])


def deeprob_json(p: Coins) -> str:
    nodes, links = [], []
    for id, kind, children, scope, values in _nodes(p):
        own = {"weights": values} if kind == "Sum" else {} if children else {"params": {"p": values[0]}}
        nodes.append({"class": kind, "scope": scope, "id": id, **own})
        links += [{"idx": at, "source": child, "target": id} for at, child in enumerate(children)]
    return json.dumps({"directed": True, "nodes": nodes, "links": links})


def sparc_json(p: Coins) -> str:
    nodes = [
        {"id": id, "kind": kind.lower(), "children": children}
        | ({"params": values} if children else {"scope": scope, "p": values[0]})
        for id, kind, children, scope, values in _nodes(p)
    ]
    return json.dumps({"format": "gcw-circuit-v1", "root": 0, "nodes": nodes})


def jpc(p: Coins) -> str:
    lines = [
        f"{kind[0]} {id} 0 {len(children)} "
        + " ".join(f"{child} {log(values[0])}" if values else str(child) for child in children)
        if children
        else f"C {id} 0 {scope[0] + 1} {log(1 - values[0])} {log(values[0])}"
        for id, kind, children, scope, values in _nodes(p)
    ]
    return "\n".join([f"jpc {len(lines)}", *lines, ""])


def psdd(p: Coins) -> str:
    """Its products have two children, so each is a chain."""
    lines, elements = [], []
    for _, leaves in _numbered(p):
        lines += [f"T {leaf} 0 {variable + 1} {log(chance)}" for leaf, variable, chance in leaves]
        first, rest, *others = (str(leaf) for leaf, _, _ in leaves)
        for leaf in others:
            lines.append(f"D {leaf}d 0 1 {leaf} {rest} 0")
            rest = f"{leaf}d"
        elements.append(f"{first} {rest} {-log(len(p))}")
    lines.append(f"D 0 0 {len(p)} {' '.join(elements)}")
    return "\n".join([f"psdd {len(lines)}", *lines, ""])


def spnc_binary(p: Coins) -> bytes:
    def body(kind: str, children: list[int], scope: list[int], values: list[float]) -> dict:
        if not children:
            return {"categorical": {"column": scope[0], "p": [1 - values[0], values[0]]}}
        return {kind.lower(): {"children": children} | ({"weights": values} if values else {})}

    nodes = [{"id": id, **body(*rest)} for id, *rest in _nodes(p)]
    return spnc.schema().Message.new_message(model={"root": 0, "columns": len(p[0]), "nodes": nodes}).to_bytes()


WRITERS: dict[str, Callable[[Coins], str | bytes]] = {
    "SPFlow JSON": spflow_json,
    "SPFlow text": spflow_text,
    "SPFlow graph": spflow_graph,
    "DeeProb JSON": deeprob_json,
    "sparc JSON": sparc_json,
    "SPNC binary": spnc_binary,
    "PSDD": psdd,
    "Juice .jpc": jpc,
}


def write(path: Path, format: str, p: Coins) -> None:
    content = WRITERS[format](p)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
