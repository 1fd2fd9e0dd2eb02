"""cirkit's compiled circuits. A layer is a stack of *folds*, each a vector of units; a rule converts one fold."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit
from spncompile.errors import UnsupportedError
from spncompile.importers.layers import Layers
from spncompile.importers.objects import Features, class_name, exp, floats, integers, rule_for, sigmoid
from spncompile.leaves import Binomial, Categorical, Gaussian

_REAL_SEMIRINGS = "LSESumSemiring", "SumProductSemiring"
_REASONS = {
    "Circuit": "a symbolic circuit holds no trained values; convert the result of cirkit's compile",
    "TorchConstantValueLayer": "convert the circuit before integration, and marginalise with NaN",
    "TorchEvidenceLayer": "convert the circuit before evidence is applied, and pass the evidence in the rows",
}


class _Fold(NamedTuple):
    layer: Any
    inputs: Array  # (operands, units), or a leaf layer's variable
    parameters: dict[str, Floats]
    origin: Hashable


def convert(model: Any, features: Features) -> Circuit:
    return rule_for(model, "cirkit", {"TorchCircuit": _circuit}, _REASONS)(model, features)


def _circuit(model: Any, features: Features) -> Circuit:
    *steps, last = model.address_book
    if unreal := {step.module.semiring.__name__ for step in steps}.difference(_REAL_SEMIRINGS):
        raise UnsupportedError(f"cannot convert a circuit in cirkit's {unreal.pop()}: it needs signed arithmetic")
    layers = Layers()
    done: list[Array] = []
    for step in steps:
        layer = step.module
        rule = rule_for(layer, "cirkit", _LAYERS, _REASONS)
        layers.begin(f"cirkit's {type(layer).__name__}")
        values = {name: floats(graph()) for name, graph in layer.params.items()}
        origins = [_origins(graph) for graph in layer.params.values()]
        folds = []
        for index, inputs in enumerate(_gather(done, step)[0] if step.in_module_ids else integers(layer.scope_idx)):
            parameters = {name: value[index] for name, value in values.items()}
            folds.append(rule(layers, _Fold(layer, inputs, parameters, tuple(origin[index] for origin in origins))))
        done.append(np.stack(folds))
    return layers.build(_gather(done, last)[0], features)


def _gather(done: list[Array], step: Any) -> list[Array]:
    """A step's arguments. Each picks from the folds of earlier steps, by a tensor or by a tuple of slices."""
    return [
        np.concatenate([done[source] for source in sources])[pick if isinstance(pick, tuple) else integers(pick)]
        for sources, pick in zip(step.in_module_ids, step.in_fold_idx, strict=True)
    ]


def _origins(graph: Any) -> Array:
    """For each fold of a parameter, a hash of the stored tensors that it is computed from."""
    done: list[Array] = []
    for step in graph.address_book:
        node = step.module
        if step.in_module_ids:
            sources = np.column_stack(_gather(done, step)).tolist()
        elif class_name(node, "cirkit") == "TorchPointerParameter":
            picks = range(node.num_folds) if node.fold_idx is None else node.fold_idx
            sources = [[id(node.deref()), pick] for pick in picks]
        else:
            sources = [[id(node), fold] for fold in range(node.num_folds)]
        done.append(np.array([hash(tuple(source)) for source in sources]))
    return done[-1]


def _categorical(layers: Layers, fold: _Fold) -> Array:
    """Logits and embeddings are unnormalised tables, whose mass ends up in the partition function."""
    ((name, table),) = fold.parameters.items()
    return layers.leaves(Categorical, fold.inputs, exp(table) if name == "logits" else table, fold.origin)


def _binomial(layers: Layers, fold: _Fold) -> Array:
    ((name, chance),) = fold.parameters.items()
    columns = np.broadcast_arrays(fold.layer.total_count, sigmoid(chance) if name == "logits" else chance)
    return layers.leaves(Binomial, fold.inputs, np.column_stack(columns), fold.origin)


def _gaussian(layers: Layers, fold: _Fold) -> Array:
    p = fold.parameters
    leaves = layers.leaves(Gaussian, fold.inputs, np.column_stack([p["mean"], p["stddev"]]), fold.origin)
    if "log_partition" not in p:
        return leaves
    return layers.mixtures(leaves[:, None], exp(p["log_partition"])[:, None], (fold.origin, "mass"))


def _dense(layers: Layers, fold: _Fold, children: Array) -> Array:
    return layers.sums(children, fold.parameters["weight"], fold.origin)


def _sum(layers: Layers, fold: _Fold) -> Array:
    """cirkit expands a mixture per unit into a row of diagonal matrices, which would multiply the edges."""
    weights, (operands, units) = fold.parameters["weight"], fold.inputs.shape
    if len(weights) == units:
        diagonals = np.einsum("khk->kh", weights.reshape(units, operands, units))
        if np.count_nonzero(diagonals) == np.count_nonzero(weights):
            return layers.mixtures(fold.inputs.T, diagonals, fold.origin)
    return _dense(layers, fold, fold.inputs.ravel())


def _tensor_dot(layers: Layers, fold: _Fold) -> Array:
    """The units are a matrix, and every column goes through the same weights."""
    return _dense(layers, fold, fold.inputs.reshape(fold.parameters["weight"].shape[1], -1).T).ravel()


_LAYERS: dict[str, Callable[[Layers, _Fold], Array]] = {
    "TorchBinomialLayer": _binomial,
    "TorchCategoricalLayer": _categorical,
    "TorchEmbeddingLayer": _categorical,
    "TorchGaussianLayer": _gaussian,
    "TorchHadamardLayer": lambda layers, fold: layers.products(fold.inputs),
    "TorchKroneckerLayer": lambda layers, fold: layers.outer_products(fold.inputs),
    "TorchSumLayer": _sum,
    "TorchCPTLayer": lambda layers, fold: _dense(layers, fold, layers.products(fold.inputs)),
    "TorchTuckerLayer": lambda layers, fold: _dense(layers, fold, layers.outer_products(fold.inputs)),
    "TorchTensorDotLayer": _tensor_dot,
}
