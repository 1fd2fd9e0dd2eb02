"""The kernel that learning runs on, against the reference evaluator and finite differences."""

import pickle

import numpy as np
import pytest
from random_circuits import FINITE, random_circuit, random_rows

import spncompile as spn
from benchmarks import models
from spncompile.arrays import ranges
from spncompile.compiled.flow_kernel import FlowKernel


def reference_flows(circuit, x):
    """Per weight, with those of tied sums added."""
    sums = circuit.sums
    return np.bincount(ranges(circuit.parameter_start[sums], circuit.link_count[sums]), spn.reference.flows(circuit, x))


def typical_rows(rng, circuit, count):
    x = spn.reference.sample(circuit.output(0), count, seed=1)
    x[rng.random(x.shape) < 0.2] = np.nan
    return x


@pytest.mark.parametrize("seed", range(10))
def test_likelihoods_and_flows_match_the_reference_before_and_after_new_parameters(seed):
    rng = np.random.default_rng(seed)
    kernel = FlowKernel(random_circuit(rng, 5, proper=True) if seed % 3 else random_circuit(rng, 5, FINITE), threads=2)
    x = typical_rows(rng, kernel.circuit, 150)
    for _ in range(2):
        statistics, expected = kernel.statistics(x), spn.reference.log_likelihood(kernel.circuit, x)
        np.testing.assert_allclose(kernel.log_likelihood(x)[:, 0], expected, 1e-5, 1e-5)
        np.testing.assert_allclose(statistics.log_likelihood, expected.sum(), 1e-5)
        np.testing.assert_allclose(kernel.flows(statistics), reference_flows(kernel.circuit, x), 1e-5, 1e-5)
        kernel.set_parameters(kernel.refit(statistics, 0.1, 0.05))


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("circuit", [lambda: models.hclt(16, 19, 40), lambda: models.rat_spn(12, 2, 2, 5)])
def test_dense_blocks(circuit, precision):
    kernel = FlowKernel(circuit(), precision=precision)
    x = typical_rows(np.random.default_rng(0), kernel.circuit, 333)
    np.testing.assert_allclose(kernel.flows(kernel.statistics(x)), reference_flows(kernel.circuit, x), 2e-4, 1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_awkward_rows_leave_the_statistics_finite(seed):
    rng = np.random.default_rng(seed)
    kernel = FlowKernel(random_circuit(rng, 4))
    x = random_rows(rng, kernel.circuit, 200)
    assert np.isfinite(kernel.statistics(x).totals).all()
    is_possible = kernel.log_likelihood(x)[:, 0] > -np.inf
    assert not kernel.statistics(x[~is_possible]).totals.any()


def test_statistics_add_up_across_batches_and_copies_of_the_kernel():
    rng = np.random.default_rng(0)
    kernel = FlowKernel(random_circuit(rng, 4, ("Gaussian", "MultivariateGaussian", "Categorical")))
    x = typical_rows(rng, kernel.circuit, 300)
    kernel.set_parameters(kernel.refit(kernel.statistics(x), 0.1, 0.1))
    parts, whole = (
        kernel.statistics(x[:77]) + pickle.loads(pickle.dumps(kernel)).statistics(x[77:]),
        kernel.statistics(x),
    )
    assert parts.rows == 300 and parts.log_likelihood == pytest.approx(whole.log_likelihood)
    np.testing.assert_allclose(parts.totals, whole.totals, 1e-10, 1e-10)
    assert not kernel.statistics(x[:0]).totals.any()


@pytest.mark.parametrize("seed", range(3))
def test_seeded_flows_are_the_gradient_of_the_seeded_likelihood(seed):
    rng = np.random.default_rng(seed)
    kernel = FlowKernel(random_circuit(rng, 4, ("Gaussian",), outputs=5))
    x, seeds, start = typical_rows(rng, kernel.circuit, 70), rng.normal(size=(70, 5)), kernel.parameters
    flows = kernel.flows(kernel.statistics(x, seeds))
    direction, scores = np.pad(rng.normal(size=len(flows)), (0, len(start) - len(flows))), []
    for step in 1e-6, -1e-6:
        kernel.set_parameters(start * np.exp(step * direction))
        scores.append((kernel.log_likelihood(x) * seeds).sum())
    assert (scores[0] - scores[1]) / 2e-6 == pytest.approx(flows @ direction[: len(flows)], rel=1e-5, abs=1e-4)


def test_bad_seeds_and_parameters_are_refused():
    kernel = FlowKernel(0.5 * spn.Bernoulli(0.2, 0) + 0.5 * spn.Bernoulli(0.7, 0), hard=True)
    for seeds in [1.0], [1, np.nan], [1, -1]:
        with pytest.raises(spn.InputError, match="weights"):
            kernel.statistics([[0], [1]], seeds)
    with pytest.raises(spn.InputError, match="4 parameters"):
        kernel.set_parameters(np.ones(3))


def test_threads_share_the_refit_and_get_the_same_parameters(monkeypatch):
    monkeypatch.setattr("spncompile.compiled.flow_kernel.FEWEST_TO_SHARE", 0)
    monkeypatch.setattr("spncompile.compiled.flow_kernel.PIECE", 50)
    x = spn.reference.sample(circuit := models.hclt(9, 5, 7), 300, seed=0)
    alone, shared = kernels = [FlowKernel(circuit, precision="float64", threads=threads) for threads in (1, 3)]
    for kernel in kernels * 2:
        kernel.set_parameters(kernel.refit(kernel.statistics(x), 1.0))
    np.testing.assert_allclose(shared.parameters, alone.parameters, 1e-9)
    np.testing.assert_allclose(shared.log_likelihood(x)[:, 0], spn.reference.log_likelihood(shared.circuit, x))
