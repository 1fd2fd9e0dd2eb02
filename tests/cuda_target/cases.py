"""Circuits for each form of kernel, and the places where kernels can run."""

import numpy as np
import pytest
from random_circuits import ALL, MULTIVARIATE, random_leaf

import spncompile as spn
from benchmarks import models
from spncompile.kernel import Type
from spncompile.program import Program, Source
from spncompile.targets.cuda.driver import has_gpu
from spncompile.targets.cuda.kernels import MACHINE, Kernel

COUNTS = 0, 1, 63, 65, 1000
QUERIES = (
    *("log_likelihood", "log_conditional", "log_probability", "mpe", "sample"),
    *("posteriors", "expectation", "moments", "predict_proba", "flows"),
)
ON_GPU = [pytest.mark.gpu, pytest.mark.skipif(not has_gpu(), reason="there is no GPU")]
TARGETS = [pytest.param("cuda-emulated", marks=pytest.mark.cuda), pytest.param("cuda", marks=ON_GPU)]


def small():
    """For a lone warp."""
    first = spn.Bernoulli(0.2, 0) * spn.Gaussian(0, 1, 1) * spn.Categorical([0.1, 0.2, 0.7], 2)
    second = spn.Bernoulli(0.9, 0) * spn.Gaussian(1000000.1234, 0.01, 1) * spn.Categorical([0.5, 0.5, 0], 2)
    return spn.as_circuit(0.4 * first + 0.6 * second)


def every_leaf(families=ALL, components=12):
    """For a team of warps, each with its own scratch. Column 0 is discrete."""
    rng, scopes, columns = np.random.default_rng(1), [], 0
    for family in (families := ["Bernoulli", *families]):
        scopes.append(list(range(columns, columns + 3)) if family in MULTIVARIATE else columns)
        columns += np.size(scopes[-1])
    products = [
        spn.Product([random_leaf(rng, *leaf, proper=True) for leaf in zip(families, scopes, strict=True)])
        for _ in range(components)
    ]
    return spn.as_circuit(spn.Sum(rng.dirichlet(np.ones(components)), products))


def dense():
    """For a team, with strips of dense blocks and rows of large tables."""
    return models.hclt(4, 56, 130)


def wide():
    """Its levels can keep several blocks busy, and its rows are read a column at a time."""
    return models.gaussian_mixture(130, 100)


def kernel_of(circuit, query="log_likelihood"):
    source = Source.of(circuit, "float32", passes=True, changeable=False)
    return Kernel("model", Program(source, query, Type.F32, MACHINE), Type.F32)
