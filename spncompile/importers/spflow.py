"""SPFlow 1.x. A module's nodes are laid out like its output: (feature, channel, repetition)."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit, Family, post_order
from spncompile.errors import CircuitError, UnsupportedError
from spncompile.importers.layers import PADDING, Layers
from spncompile.importers.objects import Features, class_name, exp, floats, integers, rule_for, sigmoid, softmax
from spncompile.leaves import (
    Binomial,
    Categorical,
    Exponential,
    Gamma,
    Gaussian,
    Histogram,
    LogNormal,
    Poisson,
    Uniform,
)
from spncompile.leaves.chow_liu import add_chow_liu_tree

_CLASSIFIERS = {"Einet": "num_classes", "NaiveBayes": "num_classes", "RatSPN": "n_root_nodes"}
_WRAPPERS = {"ConvPc": "inputs", "ImageWrapper": "module"} | dict.fromkeys(_CLASSIFIERS, "root_node")
_REASONS = {
    "Geometric": "it counts failures from 0, and spncompile's Geometric counts trials from 1",
    **dict.fromkeys(["SignedCategorical", "SignedSum", "SOCS"], "it needs signed arithmetic"),
    **dict.fromkeys(["Hypergeometric", "Laplace", "NegativeBinomial"], "spncompile has no such leaf"),
}


def convert(model: Any, features: Features) -> Circuit:
    root, log_priors = model, np.zeros(1)
    if (classes := _CLASSIFIERS.get(class_name(model, "spflow"))) and getattr(model, classes) > 1:
        root, log_priors = model.root_node.inputs, floats(model.root_node.log_weights).ravel()

    layers = Layers()
    done: dict[Any, list[Array]] = {}
    for module in post_order([root], _inputs):
        layers.begin(f"SPFlow's {type(module).__name__}")
        result = _rule(module)(layers, module, [operand for child in _inputs(module) for operand in done[child]])
        done[module] = result if isinstance(result, list) else [result]
    outputs = np.concatenate([part[part != PADDING] for part in done[root]])
    return layers.build(outputs, features, log_priors)


def _rule(module: Any) -> "_Rule":
    return rule_for(module, "spflow", _MODULES, _REASONS)


def _inputs(module: Any) -> list[Any]:
    """Not `children()`: a model also registers modules that are not its inputs."""
    _rule(module)  # an unknown class is refused before anything is read from it
    if (name := class_name(module, "spflow")) in _LEAVES:
        if module.is_conditional:
            raise UnsupportedError(f"cannot convert SPFlow's conditional {name}: a network computes its parameters")
        return []
    inputs = getattr(module, _WRAPPERS.get(name, "inputs"))
    return list(inputs) if type(inputs).__name__ == "ModuleList" else [inputs]


def _origin(module: Any) -> Hashable:
    return tuple(map(id, module.parameters(recurse=False))) or module


def _axis(module: Any) -> int:
    """SPFlow's tensors start with an axis of rows."""
    return module.dim - 1


def _weights(module: Any, axes: str) -> Floats:
    """Each class has its own order of axes, so `axes` rearranges them in `einsum`'s notation."""
    return np.einsum(axes, exp(floats(module.log_weights)))


def _columns(module: Any) -> Array:
    return np.reshape(module.scope.query, (-1, 1, 1))


def _leaves(layers: Layers, module: Any, family: type[Family], parameters: Floats) -> Array:
    return layers.leaves(family, _columns(module), parameters, _origin(module))


def _parametric(family: type[Family], names: str, layers: Layers, module: Any, operands: list[Array]) -> Array:
    return _leaves(layers, module, family, np.stack([floats(getattr(module, name)) for name in names.split()], axis=-1))


def _categorical(layers: Layers, module: Any, operands: list[Array]) -> Array:
    return _leaves(layers, module, Categorical, softmax(floats(module.logits)))


def _bernoulli(layers: Layers, module: Any, operands: list[Array]) -> Array:
    return layers.bernoullis(_columns(module), floats(module.logits), _origin(module))


def _binomial(layers: Layers, module: Any, operands: list[Array]) -> Array:
    return _leaves(layers, module, Binomial, np.stack([floats(module.total_count), sigmoid(floats(module.logits))], -1))


def _uniform(layers: Layers, module: Any, operands: list[Array]) -> Array:
    """PyTorch's upper end is open."""
    return _leaves(
        layers, module, Uniform, np.stack([floats(module.low), np.nextafter(floats(module.high), -np.inf)], -1)
    )


def _histogram(layers: Layers, module: Any, operands: list[Array]) -> Array:
    """SPFlow's floor holds only inside the breaks, so it goes into the densities."""
    breaks, masses = floats(module.bin_edges), softmax(floats(module.logits))
    densities = np.maximum(masses / np.diff(breaks), module._min_prob / np.diff(breaks).max())
    rows = [Histogram(breaks, heights, scope=0).parameters for heights in densities.reshape(-1, len(breaks) - 1)]
    return _leaves(layers, module, Histogram, np.reshape(rows, (*masses.shape[:-1], -1)))


def _tree(layers: Layers, module: Any, operands: list[Array]) -> Array:
    """The first feature carries the whole tree."""
    parents, tables = module.parents.tolist(), floats(module.log_cpt)
    if parents.count(-1) > 1:
        raise CircuitError("SPFlow's CLTree has no structure yet: fit it first")
    nodes = np.full(tables.shape[:3], PADDING)
    for channel, repetition in np.ndindex(nodes.shape[1:]):
        factors = tables[:, channel, repetition]
        nodes[0, channel, repetition] = add_chow_liu_tree(layers.builder, parents, factors, module.scope.query)
    return nodes


def _split_consecutive(layers: Layers, module: Any, operands: list[Array]) -> list[Array]:
    (nodes,) = operands
    size = len(nodes) // module.num_splits
    return np.split(nodes, range(size, nodes.shape[_axis(module)], size), _axis(module))


def _factorize(layers: Layers, module: Any, operands: list[Array]) -> Array:
    """The random partition of each repetition is in `indices`: (input feature, output feature, repetition)."""
    (nodes,), member = operands, floats(module.indices) > 0
    result = np.full((member.shape[1], nodes.shape[1], member.shape[2]), PADDING)
    nodes = np.broadcast_to(nodes, (len(nodes), *result.shape[1:]))
    for feature, repetition in np.argwhere(member.any(axis=0)):
        result[feature, :, repetition] = layers.products(nodes[member[:, feature, repetition], :, repetition])
    return result


def _outer_product(layers: Layers, module: Any, operands: list[Array]) -> Array:
    return layers.outer_products([operand.swapaxes(1, 2) for operand in operands]).swapaxes(1, 2)


def _dense(layers: Layers, module: Any, children: Array, weights: Floats) -> Array:
    """`weights` is (feature, repetition, output, input)."""
    return layers.sums(children.swapaxes(-1, -2), weights, _origin(module)).swapaxes(-1, -2)


def _sum(layers: Layers, module: Any, operands: list[Array]) -> Array:
    return _dense(layers, module, operands[0], _weights(module, "fior->froi"))


def _linsum(layers: Layers, module: Any, operands: list[Array]) -> Array:
    return _dense(layers, module, layers.products(operands), _weights(module, "fori->froi"))


def _einsum(layers: Layers, module: Any, operands: list[Array]) -> Array:
    weights = _weights(module, "forij->froij")
    return _dense(layers, module, _outer_product(layers, module, operands), weights.reshape(*weights.shape[:3], -1))


def _elementwise_sum(layers: Layers, module: Any, operands: list[Array]) -> Array:
    sums = _dense(layers, module, np.stack(np.broadcast_arrays(*operands), axis=2), _weights(module, "fcoir->fcroi"))
    return sums.reshape(len(sums), -1, sums.shape[-1])


def _mix_repetitions(layers: Layers, module: Any, operands: list[Array]) -> Array:
    return layers.mixtures(operands[0], exp(floats(module.log_weights)), _origin(module))[..., None]


def _sum_convolution(layers: Layers, module: Any, operands: list[Array]) -> Array:
    """Square patches of a square image share their weights. An image smaller than a patch uses its first pixel's."""
    (nodes,), weights, size = operands, _weights(module, "oiyxr->yxroi"), module.kernel_size
    if (side := math.isqrt(len(nodes))) < size:
        return _dense(layers, module, nodes, weights[0, 0])
    patches = nodes.reshape(side // size, size, side // size, size, *nodes.shape[1:])
    sums = _dense(layers, module, patches, weights[:, None])
    return sums.reshape(len(nodes), *sums.shape[-2:])


def _product_convolution(layers: Layers, module: Any, operands: list[Array]) -> Array:
    (nodes,), window = operands, (module.kernel_size_h, module.kernel_size_w)
    image = nodes.reshape(module._input_h, module._input_w, *nodes.shape[1:])
    image = np.pad(image, [(module.padding_h,) * 2, (module.padding_w,) * 2, (0, 0), (0, 0)], constant_values=PADDING)
    image = image[: module._output_h * window[0], : module._output_w * window[1]]
    products = layers.products([image[y :: window[0], x :: window[1]] for y, x in np.ndindex(window)])
    return products.reshape(-1, *nodes.shape[1:])


_Rule = Callable[[Layers, Any, list[Array]], Array | list[Array]]  # a split gives several operands

_LEAVES: dict[str, _Rule] = {
    "Bernoulli": _bernoulli,
    "Binomial": _binomial,
    "Categorical": _categorical,
    "CLTree": _tree,
    "Exponential": partial(_parametric, Exponential, "rate"),
    "Gamma": partial(_parametric, Gamma, "concentration rate"),
    "Histogram": _histogram,
    "LogNormal": partial(_parametric, LogNormal, "loc scale"),
    "Normal": partial(_parametric, Gaussian, "loc scale"),
    "Poisson": partial(_parametric, Poisson, "rate"),
    "Uniform": _uniform,
}
_MODULES: dict[str, _Rule] = {
    **_LEAVES,
    **dict.fromkeys(_WRAPPERS, lambda layers, module, operands: operands),
    "Cat": lambda layers, module, operands: np.concatenate(operands, _axis(module)),
    "SplitByIndex": lambda layers, module, operands: [operands[0][integers(part)] for part in module._gather_indices],
    "SplitConsecutive": _split_consecutive,
    "SplitInterleaved": lambda layers, module, operands: [operands[0][integers(m) > 0] for m in module.split_masks],
    "ElementwiseProduct": lambda layers, module, operands: layers.products(operands),
    "Factorize": _factorize,
    "OuterProduct": _outer_product,
    "ProdConv": _product_convolution,
    "Product": lambda layers, module, operands: layers.products(operands[0])[None],
    "EinsumLayer": _einsum,
    "ElementwiseSum": _elementwise_sum,
    "LinsumLayer": _linsum,
    "RepetitionMixingLayer": _mix_repetitions,
    "Sum": _sum,
    "SumConv": _sum_convolution,
}
