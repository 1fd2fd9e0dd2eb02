"""Size must not reach the code, the stack or the recursion limit."""

import numpy as np
import pytest
from accuracy import assert_accurate, assert_matches_reference

import spncompile as spn
from benchmarks import models
from spncompile.stages import listing


def test_code_size_follows_the_kinds_of_layer_not_the_edges():
    small, large = (len(listing(models.decision_diagram(60, width), "kernel", "log_likelihood")) for width in (8, 256))
    assert large < 1.5 * small


def test_a_very_deep_expression(target):
    node = spn.Bernoulli(0.5, 0)
    for variable in range(1, 5000):
        node = 0.5 * (node * spn.Bernoulli(0.25, variable)) + 0.5 * (node * spn.Bernoulli(0.75, variable))
    assert_accurate(spn.compile(node, target).log_likelihood(np.ones((2, 5000))), 5000 * np.log(0.5))


@pytest.mark.slow
def test_a_million_sparse_edges(target):
    circuit = models.decision_diagram(300, 1000)
    assert circuit.edges > 1_000_000
    model, x = spn.compile(circuit, target), np.random.default_rng(0).choice([0, 1, np.nan], (65, 300))
    assert_matches_reference(model, x)
    assert_accurate(model.log_likelihood(np.full(300, np.nan)), 0)


@pytest.mark.slow
def test_ten_million_dense_edges():
    circuit = models.hclt(900, 128)
    assert circuit.edges > 10_000_000
    assert_matches_reference(spn.compile(circuit), spn.reference.sample(circuit, 65, seed=0))
