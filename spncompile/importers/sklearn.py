"""scikit-learn's Gaussian mixtures and naive Bayes classifiers."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from spncompile.arrays import Array
from spncompile.circuit import Builder, Circuit
from spncompile.errors import UnsupportedError
from spncompile.importers.objects import Features, fitted, rule_for
from spncompile.leaves import Bernoulli, Categorical, Gaussian, Indicator, MultivariateGaussian

_LABEL = "class"

_REASONS = {
    "BayesianGaussianMixture": "its scores are expectations over the parameters, not a normalised density",
    "ComplementNB": "its scores are not probabilities of the rows",
    "MultinomialNB": "it does not model a row's total count, so it is not a distribution over the columns",
    "Pipeline": "a circuit cannot transform its input; convert the last step, and give it transformed rows",
}


def convert(model: Any, features: Features) -> Circuit:
    factors_of = rule_for(model, "sklearn", _FACTORS, _REASONS)
    columns = fitted(model, "n_features_in_")
    if features is None and hasattr(model, "feature_names_in_"):
        features = tuple(model.feature_names_in_)

    builder = Builder()
    factors = factors_of(builder, model)
    if hasattr(model, "classes_"):
        weights = model.class_prior_ if hasattr(model, "class_prior_") else np.exp(model.class_log_prior_)
        factors.append(builder.leaves(Indicator, columns, np.arange(len(weights))[:, None]))
        if features is not None and len(features) == columns:
            features += (_unused(_LABEL, features),)
    else:
        weights = model.weights_
    root = builder.sums(builder.products(np.column_stack(factors)), [weights])

    def locate(node: int) -> str:
        return f"the {type(model).__name__}'s {'weights' if node in root else f'component {node % len(weights)}'}"

    return builder.build(root, features=features, locate=locate)


def _unused(name: str, taken: tuple[str, ...]) -> str:
    while name in taken:
        name += "_"
    return name


def _gaussians(builder: Builder, means: Array, variances: Array) -> list[Array]:
    with np.errstate(invalid="ignore"):
        parameters = np.stack(np.broadcast_arrays(means, np.sqrt(variances)), axis=-1)
    return [builder.leaves(Gaussian, column, parameters[:, column]) for column in range(means.shape[1])]


def _gaussian_mixture(builder: Builder, model: Any) -> list[Array]:
    components, columns = model.means_.shape
    if model.covariance_type in ("diag", "spherical") or columns == 1:
        return _gaussians(builder, model.means_, model.covariances_.reshape(len(model.covariances_), -1))
    covariances = np.broadcast_to(model.covariances_, (components, columns, columns)).reshape(components, -1)
    rows = np.hstack([model.means_, covariances]).tolist()
    return [np.array([builder.leaf(MultivariateGaussian, range(columns), row) for row in rows])]


def _gaussian_bayes(builder: Builder, model: Any) -> list[Array]:
    return _gaussians(builder, model.theta_, model.var_)


def _bernoulli_bayes(builder: Builder, model: Any) -> list[Array]:
    if (threshold := model.binarize) is not None:
        advice = f"pass rows as `x > {threshold}`, and call set_params(binarize=None) before converting"
        if not 0 <= threshold < 1:
            raise UnsupportedError(f"cannot convert a BernoulliNB that thresholds its input: {advice}")
        warnings.warn(f"the circuit equals this BernoulliNB only on values of 0 and 1: {advice}", stacklevel=4)
    chances = np.exp(model.feature_log_prob_).T
    return [builder.leaves(Bernoulli, column, p[:, None]) for column, p in enumerate(chances)]


def _categorical_bayes(builder: Builder, model: Any) -> list[Array]:
    return [builder.leaves(Categorical, column, np.exp(logs)) for column, logs in enumerate(model.feature_log_prob_)]


# Each model is a mixture of products. A rule gives the factors, each with one leaf per component.
_FACTORS: dict[str, Callable[[Builder, Any], list[Array]]] = {
    "BernoulliNB": _bernoulli_bayes,
    "CategoricalNB": _categorical_bayes,
    "GaussianMixture": _gaussian_mixture,
    "GaussianNB": _gaussian_bayes,
}
