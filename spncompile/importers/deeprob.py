"""DeeProb's node graphs, and its RAT-SPNs, whose layers are laid out as (region, unit)."""

from typing import Any

import numpy as np

from spncompile.arrays import Array
from spncompile.circuit import Circuit
from spncompile.formats.conventions import deeprob_leaf
from spncompile.importers.layers import PADDING, Layers
from spncompile.importers.nodes import convert_graph
from spncompile.importers.objects import Features, class_name, floats, integers, rule_for, softmax
from spncompile.leaves import Gaussian


def convert(model: Any, features: Features) -> Circuit:
    if class_name(model, "deeprob") not in ("BernoulliRatSpn", "GaussianRatSpn", "RatSpn"):
        return convert_graph(model, features, "deeprob", deeprob_leaf, root_attribute="spn_")
    layers, nodes = Layers(), np.empty(0)
    for layer in model.base_layer, *model.layers, model.root_layer:
        layers.begin(f"DeeProb's {type(layer).__name__}")
        nodes = rule_for(layer, "deeprob", _LAYERS, {})(layers, layer, nodes)
    return layers.build(nodes, features)


def _regions(layers: Layers, layer: Any, leaves: Array) -> Array:
    """`leaves` is (region, unit, variable). A short region is filled up with leaves that are then ignored."""
    if layer.pad:
        leaves = np.where(integers(layer.pad_mask), PADDING, leaves)
    return layers.products(np.moveaxis(leaves, -1, 0))


def _gaussians(layers: Layers, layer: Any, below: Array) -> Array:
    parameters = np.stack([floats(layer.loc), floats(layer.scale)], axis=-1)
    return _regions(layers, layer, layers.leaves(Gaussian, integers(layer.mask)[:, None], parameters, layer))


def _bernoullis(layers: Layers, layer: Any, below: Array) -> Array:
    return _regions(layers, layer, layers.bernoullis(integers(layer.mask)[:, None], floats(layer.logits), layer))


def _sums(layers: Layers, layer: Any, below: Array) -> Array:
    return layers.sums(below, softmax(floats(layer.weight)), layer)


_LAYERS = {
    "BernoulliLayer": _bernoullis,
    "GaussianLayer": _gaussians,
    "ProductLayer": lambda layers, layer, below: layers.outer_products([below[0::2], below[1::2]]),
    "RootLayer": lambda layers, layer, below: _sums(layers, layer, below.ravel()),
    "SumLayer": _sums,
}
