"""Parameters per row: likelihoods against the reference, and gradients against finite differences."""

import numpy as np
import pytest
from conditional_circuits import SHIFTED, in_row, mixed_circuit
from random_circuits import random_circuit

import spncompile as spn
from spncompile.compiled.row_kernel import RowKernel
from spncompile.passes import merge_equal_nodes


def case(seed):
    """(kernel, x, shifts). The last has dense blocks that are not shifted, under seeds of either sign."""
    rng = np.random.default_rng(seed)
    if seed < 3:
        circuit = random_circuit(rng, 4, SHIFTED, outputs=seed) if seed else mixed_circuit()
        targets = rng.permutation(spn.shiftable(circuit))
    else:
        leaves = [spn.Gaussian(mean, 1, 0) for mean in range(6)]
        circuit = spn.as_circuit([spn.Sum(rng.dirichlet(np.ones(6)), leaves) for _ in range(4)])
        circuit = merge_equal_nodes(circuit)
        targets = circuit.parameter_start[circuit.leaves]
    x = spn.reference.sample(circuit.output(0), 9, seed=seed)
    x[rng.random(x.shape) < 0.2] = np.nan
    return RowKernel(circuit, targets, threads=1), x, rng.normal(size=(len(x), len(targets)))


@pytest.mark.parametrize("seed", range(4))
def test_each_row_has_the_likelihood_of_its_own_circuit(seed):
    kernel, x, shifts = case(seed)
    for row, own, got in zip(x, shifts, kernel.log_likelihood(x, shifts), strict=True):
        network = spn.Network.of([(np.zeros((len(own), 1)), own)])
        circuit = in_row(spn.condition(kernel.circuit, network, [len(row)], kernel.targets), np.append(row, 0))
        np.testing.assert_allclose(got, spn.reference.log_likelihood(circuit, np.append(row, 0)), atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_gradients_match_finite_differences(seed):
    kernel, x, shifts = case(seed)
    logs = kernel.log_likelihood(x, shifts)
    seeds = np.random.default_rng(0).normal(size=logs.shape) * np.isfinite(logs)

    def slope(dx, dshifts):
        ends = [kernel.log_likelihood(x + sign * dx, shifts + sign * dshifts) for sign in (1e-6, -1e-6)]
        return (np.subtract(*np.where(np.isfinite(logs), ends, 0)) * seeds).sum(axis=1) / 2e-6

    got = kernel.gradients(x, shifts, seeds)
    np.testing.assert_array_equal(got.logs, logs)
    np.testing.assert_allclose(got.shifts.T, [slope(0, step) for step in np.eye(shifts.shape[1])], atol=1e-6)
    if seed in (0, 3):
        column = 2 * (seed == 0)
        np.testing.assert_allclose(got.x[:, column], slope(np.eye(x.shape[1])[column], 0), atol=1e-6)


def test_float32_agrees_on_a_deep_circuit_with_far_shifts():
    circuit = spn.learn.hclt(x := np.random.default_rng(0).integers(2, size=(70, 150)), states=3, epochs=0)
    shifts = np.random.default_rng(1).normal(0, 20, (len(x), len(spn.shiftable(circuit)))).astype(np.float32)
    narrow, wide = (RowKernel(circuit, precision=p, threads=1).gradients(x, shifts) for p in ("float32", "float64"))
    np.testing.assert_allclose(narrow.logs, wide.logs, rtol=1e-5)
    np.testing.assert_allclose(narrow.shifts, wide.shifts, atol=1e-3)


def test_an_impossible_row_has_no_gradient():
    got = RowKernel(spn.Poisson(2, 0) * spn.Gaussian(0, 1, 1)).gradients([[0.5, 1], [1, np.inf]], np.zeros((2, 3)))
    assert (got.logs == -np.inf).all()
    assert not got.shifts.any()
    assert not got.x.any()


def test_bad_shifts_are_refused():
    kernel = RowKernel(spn.Bernoulli(0.5, 0))
    with pytest.raises(spn.InputError, match=r"must have the shape \(2, 1\), not \(1, 1\)"):
        kernel.log_likelihood([[0], [1]], [[0]])
    with pytest.raises(spn.InputError, match="not finite"):
        kernel.gradients([[0]], [[np.nan]])
