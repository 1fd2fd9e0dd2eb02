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
        if "PiecewiseLinear" in circuit.leaf_counts:  # float32 knots cannot tell which side of one such a row is on
            moved = [spn.reference.log_likelihood(circuit, x.astype(float) * (1 + step)) for step in (-1e-7, 1e-7)]
            x = x[np.isclose(*moved, rtol=0, atol=1e-3)]
            assert len(x) > 64
        check(LARGE, circuit, x[:: len(x) // 64 + 1], complete=False)
        if circuit.edges < 300:
            check("cortex-m0", circuit, x[~np.isnan(x).any(axis=1)][:16], complete=True)
