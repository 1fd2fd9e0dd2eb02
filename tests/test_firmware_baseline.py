"""The baseline that firmware is measured against computes the same likelihoods."""

from dataclasses import replace

import corpus
import numpy as np
import pytest

import spncompile as spn
from benchmarks import firmware_baseline as baseline
from spncompile import boards

pytestmark = pytest.mark.slow
MOST_EDGES = 3000  # gcc takes minutes over the largest
LARGE = replace(boards.BOARDS["cortex-m4"], flash=4 << 20)


def check(board, circuit, x, complete):
    arguments = board, baseline.files(circuit, complete=complete), "model.c"
    results, _ = boards.run(*arguments, baseline.call(circuit), [x], "size", libraries=baseline.LIBRARIES)
    expected = spn.reference.log_likelihood(circuit, x)
    np.testing.assert_allclose(np.where(results[:, 0] < -1e29, -np.inf, results[:, 0]), expected, 1e-5, 2e-4)
    used = boards.stack_used(*arguments, baseline.call(circuit), [x], "size", libraries=baseline.LIBRARIES)
    assert used.max() <= boards.measure(*arguments, "size", libraries=baseline.LIBRARIES).stack


def depends_on_rounded_knots(circuit, x):
    """Where a density falls to zero, float32 knots cannot tell how far a row is from the end."""
    parameters = circuit.parameters.copy()
    for family, nodes, _, p in circuit.leaf_groups():
        if family is spn.PiecewiseLinear:
            parameters[circuit.parameter_start[nodes, None] + np.arange(p.shape[1])] = p.astype(np.float32)
    exact, rounded = (spn.reference.log_likelihood(c, x) for c in (circuit, replace(circuit, parameters=parameters)))
    return ~np.isclose(exact, rounded, rtol=0, atol=1e-4)


@pytest.mark.parametrize("file", corpus.model_files(main_only=True))
def test_the_corpus(file):
    circuit = file.load()
    if "MultivariateGaussian" in circuit.leaf_counts:
        with pytest.raises(ValueError, match="univariate"):
            baseline.files(circuit)
    elif circuit.edges > MOST_EDGES:
        assert baseline.files(circuit)["model.c"].count("noinline") > 1
    else:
        x = file.cases()[0].astype(np.float32)
        unfair = depends_on_rounded_knots(circuit, x)
        assert unfair.mean() < 0.1
        x = x[~unfair]
        check(LARGE, circuit, x[:: len(x) // 64 + 1], complete=False)
        if circuit.edges < 300:
            check("cortex-m0", circuit, x[~np.isnan(x).any(axis=1)][:16], complete=True)
