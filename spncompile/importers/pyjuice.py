"""PyJuice's node vectors. Each is cut into blocks, and an edge joins two whole blocks."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit, Family, post_order
from spncompile.errors import CircuitError
from spncompile.importers.layers import Layers
from spncompile.importers.objects import Features, class_name, floats, integers, rule_for, sigmoid
from spncompile.leaves import Bernoulli, Categorical, Gaussian, Indicator

_REASONS = dict.fromkeys(["External", "ExternalParamsSumNodes"], "its values arrive with each call")


def convert(model: Any, features: Features) -> Circuit:
    if class_name(model, "pyjuice") == "TensorCircuit":
        model.update_parameters()  # training changes only the compiled copy
        model = model.root_ns
    elif getattr(model, "_param_range", None) is not None:
        warnings.warn("PyJuice's nodes do not follow training: convert the compiled TensorCircuit", stacklevel=3)

    layers = Layers()
    done: dict[Any, Array] = {}
    for nodes in post_order([model], lambda nodes: getattr(nodes, "chs", ())):
        rule = rule_for(nodes, "pyjuice", _NODES, _REASONS)
        layers.begin(f"PyJuice's {type(nodes).__name__}")
        done[nodes] = rule(layers, nodes, [done[child] for child in nodes.chs])
    return layers.build(done[model], features)


def _parameters(nodes: Any) -> Floats:
    """A tied vector holds none of its own."""
    if (parameters := nodes.get_source_ns().get_params()) is None:
        raise CircuitError(f"PyJuice's {type(nodes).__name__} has no parameters: train it or call init_parameters()")
    return floats(parameters)


def _table(nodes: Any) -> Floats:
    return _parameters(nodes).reshape(nodes.num_nodes, -1)


def _discrete_logistic(nodes: Any) -> Floats:
    """Equal bins over the range, with the two tails in the outer bins."""
    centre, scale = np.hsplit(_table(nodes), 2)
    low, high = nodes.dist.val_range
    edges = np.linspace(low, high, nodes.dist.num_cats + 1)
    edges[[0, -1]] = -np.inf, np.inf
    z = (edges - centre) / scale
    return sigmoid(z[:, 1:]) * sigmoid(-z[:, :-1]) * -np.expm1(-np.diff(z))  # a difference of sigmoids, uncancelled


_LEAVES: dict[str, tuple[type[Family], Callable[[Any], Floats]]] = {
    "Bernoulli": (Bernoulli, _table),
    "Categorical": (Categorical, _table),
    "DiscreteLogistic": (Categorical, _discrete_logistic),
    "Gaussian": (Gaussian, _table),
    "Indicator": (Indicator, _table),
    "Literal": (Indicator, lambda nodes: np.full((nodes.num_nodes, 1), float(nodes.dist.lit))),
}


def _inputs(layers: Layers, nodes: Any, children: list[Array]) -> Array:
    family, parameters_of = rule_for(nodes.dist, "pyjuice", _LEAVES, _REASONS)
    (variable,) = nodes.scope.to_list()
    return layers.leaves(family, variable, parameters_of(nodes), nodes.get_source_ns())


def _products(layers: Layers, nodes: Any, children: list[Array]) -> Array:
    size = nodes.block_size if nodes.is_block_sparse() else 1
    picks = zip(children, integers(nodes.edge_ids).T, strict=True)
    return layers.products([child.reshape(-1, size)[pick].ravel() for child, pick in picks])


def _sums(layers: Layers, nodes: Any, children: list[Array]) -> Array:
    """Blocks that read the same child blocks become one dense block."""
    child_blocks = np.concatenate(children).reshape(-1, nodes.ch_block_size)
    own_block, child_block = integers(nodes.edge_ids)
    tiles = _parameters(nodes)
    edges_of: list[list[int]] = [[] for _ in range(nodes.num_node_blocks)]
    for edge in np.argsort(child_block, kind="stable").tolist():
        edges_of[own_block[edge]].append(edge)
    readers: dict[tuple[int, ...], list[int]] = {}
    for block, edges in enumerate(edges_of):
        readers.setdefault(tuple(child_block[edges].tolist()), []).append(block)
    if () in readers:
        raise CircuitError(f"block {readers[()][0]} of PyJuice's SumNodes has no edges")

    result = np.empty((nodes.num_node_blocks, nodes.block_size), np.int64)
    for read, blocks in readers.items():
        weights = np.block([list(tiles[edges_of[block]]) for block in blocks])
        totals = abs(weights).sum(axis=1, keepdims=True)  # PyJuice normalises on compiling; signs stay, to be refused
        np.divide(weights, totals, out=weights, where=np.isfinite(totals) & (totals > 0))
        sums = layers.sums(child_blocks[list(read)].ravel(), weights, (nodes.get_source_ns(), read))
        result[blocks] = sums.reshape(len(blocks), -1)
    return result.ravel()


_NODES = {"InputNodes": _inputs, "ProdNodes": _products, "SumNodes": _sums}
