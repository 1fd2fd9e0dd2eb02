"""The leaf families. Each is one class, which holds everything the compiler knows about it."""

from spncompile.circuit import Leaf
from spncompile.leaves.binned import Histogram, Uniform
from spncompile.leaves.chow_liu import ChowLiuTree
from spncompile.leaves.counts import Geometric, Poisson
from spncompile.leaves.discrete import Bernoulli, Binomial, Categorical, CategoricalDictionary, Indicator, categories
from spncompile.leaves.gamma import Exponential, Gamma
from spncompile.leaves.gaussian import Gaussian, LogNormal
from spncompile.leaves.multivariate import MultivariateGaussian
from spncompile.leaves.piecewise import PiecewiseLinear

FAMILIES: dict[str, type[Leaf]] = {
    family.__name__: family
    for family in (
        Indicator,
        Bernoulli,
        Categorical,
        CategoricalDictionary,
        Binomial,
        Poisson,
        Geometric,
        Gaussian,
        LogNormal,
        Exponential,
        Gamma,
        Uniform,
        Histogram,
        PiecewiseLinear,
        MultivariateGaussian,
    )
}

__all__ = [
    "FAMILIES",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "CategoricalDictionary",
    "ChowLiuTree",
    "Exponential",
    "Gamma",
    "Gaussian",
    "Geometric",
    "Histogram",
    "Indicator",
    "LogNormal",
    "MultivariateGaussian",
    "PiecewiseLinear",
    "Poisson",
    "Uniform",
    "categories",
]
