"""A small mixture for each leaf family, with rows that lie off every kink."""

import numpy as np

import spncompile as spn

COUNTS, REALS = [0, 1, 2, 1, np.nan], [0.3, 1.7, 2.4, 0.9, np.nan]
CASES = {  # a leaf for each of two components, and values of their variable
    "Indicator": ([spn.Indicator(0, 0), spn.Indicator(1, 0)], [0, 1, 1, 0, np.nan]),
    "Bernoulli": ([spn.Bernoulli(0.2, 0), spn.Bernoulli(0.7, 0)], [0, 1, 1, 0, np.nan]),
    "Categorical": ([spn.Categorical([0.2, 0.3, 0.5], 0), spn.Categorical([0.6, 0, 0.3, 0.1], 0)], COUNTS),
    "CategoricalDictionary": ([spn.CategoricalDictionary({0: p, 1: 0.3, 2: 0.7 - p}, 0) for p in (0.1, 0.5)], COUNTS),
    "Binomial": ([spn.Binomial(2, 0.3, 0), spn.Binomial(5, 0.6, 0)], COUNTS),
    "Poisson": ([spn.Poisson(0.5, 0), spn.Poisson(3, 0)], COUNTS),
    "Geometric": ([spn.Geometric(0.2, 0), spn.Geometric(0.7, 0)], np.add(COUNTS, 1)),
    "Gaussian": ([spn.Gaussian(-1, 2, 0), spn.Gaussian(2, 0.5, 0)], REALS),
    "LogNormal": ([spn.LogNormal(-1, 2, 0), spn.LogNormal(0.5, 0.5, 0)], REALS),
    "Exponential": ([spn.Exponential(0.5, 0), spn.Exponential(3, 0)], REALS),
    "Gamma": ([spn.Gamma(0.7, 0.5, 0), spn.Gamma(4, 3, 0)], REALS),
    "Uniform": ([spn.Uniform(0, 2, 0), spn.Uniform(0.5, 3, 0)], REALS),
    "Histogram": (
        [
            spn.Histogram([0, 1, 2], [0.3, 0.9], scope=0),
            spn.Histogram([0, 0.5, 2, 3], [1, 0.01, 0.4], scope=0, floor=0.1),
        ],
        REALS,
    ),
    "PiecewiseLinear": (
        [
            spn.PiecewiseLinear([0, 0.5, 1, 2, 2, 3], [0, 0.5, 0.25, 0.25, 0.1, 0.3], scope=0),
            spn.PiecewiseLinear([0.5, 2], [0.9, 0.1], scope=0, outside=[0.1, 0.2]),
        ],
        REALS,
    ),
}
CONTINUOUS = "Gaussian", "LogNormal", "Exponential", "Gamma", "Uniform", "Histogram", "PiecewiseLinear"
NAMES = [*CASES, "MultivariateGaussian"]


def case(name):
    """(circuit, rows, continuous columns)."""
    if name in CASES:
        (a, b), values = CASES[name]
        circuit = 0.4 * a * spn.Gaussian(0, 1, 1) + 0.6 * b * spn.Gaussian(1, 2, 1)
        return circuit, np.column_stack([values, [0.5, np.nan, -1, 2, 0.1]]), [0, 1] if name in CONTINUOUS else [1]
    a = spn.MultivariateGaussian([0, 1, -1], [[2, 0.5, 0.3], [0.5, 1, -0.2], [0.3, -0.2, 0.7]], [2, 0, 1])
    b = spn.MultivariateGaussian([1, 0], [[1, -0.6], [-0.6, 3]], [0, 1]) * spn.Gaussian(0, 1, 2)
    return 0.4 * a + 0.6 * b, np.column_stack([REALS, [0.5, np.nan, -1, 2, np.nan], [1, 0, -1, 0.2, 0.4]]), [0, 1, 2]
