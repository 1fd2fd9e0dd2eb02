"""The gradients that both frameworks wrap, against finite differences of the reference."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from frameworks.cases import NAMES, case
from random_circuits import CONTINUOUS, random_circuit

import spncompile as spn
from spncompile.circuit import Builder
from spncompile.frameworks.differentiable import Differentiable
from spncompile.leaves import FAMILIES


def differences(function, at, step=1e-6):
    nudges = step * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([function(at + nudge) - function(at - nudge) for nudge in nudges], at.shape) / (2 * step)


def assert_gradients(core, x, columns, rtol=1e-7):
    rng = np.random.default_rng(0)
    free, seeds = (
        core.initial + rng.normal(0, 0.2, core.initial.shape),
        rng.normal(size=(len(x), len(core.first.outputs))),
    )

    def total(circuit, rows):
        return (spn.reference.log_likelihood(circuit, rows).reshape(seeds.shape) * seeds).sum()

    def moved(values):
        (rows := x.copy())[:, columns] = values
        return total(circuit, rows)

    found, circuit, slopes = core.gradients(x, free, seeds, of_x=True), core.circuit(free), np.zeros(x.shape)
    slopes[:, columns] = differences(moved, x[:, columns])
    assert found.total == pytest.approx(total(circuit, x), rel=1e-12)
    np.testing.assert_allclose(found.free, differences(lambda free: total(core.circuit(free), x), free), rtol, 1e-7)
    np.testing.assert_allclose(found.x, slopes, rtol, 1e-7)


def test_every_family_has_a_case():
    assert set(NAMES) == set(FAMILIES)


@pytest.mark.parametrize("name", NAMES)
def test_gradients_match_finite_differences(name):
    circuit, x, columns = case(name)
    core = Differentiable(circuit, threads=1)
    np.testing.assert_allclose(core.circuit(core.initial).parameters, core.first.parameters, atol=1e-14)
    assert_gradients(core, x, columns)


def test_tied_blocks_and_several_outputs():
    builder = Builder()
    gaussians, weights = builder.store([[0, 1], [2, 0.5]]), builder.store([[0.25, 0.75], [0.6, 0.4]])
    left, right = (builder.sums(builder.leaves(spn.Gaussian, at, gaussians), weights) for at in (0, 2))
    core = Differentiable(builder.build(builder.sums(builder.products(np.column_stack([left, right])), weights)), 1)
    assert (core.logit_count, len(core.initial)) == (4, 8)
    assert core.positions(np.array([0, 1, 2, 3, 4, 5])).tolist() == [4, 6, 0, 2, 4, 6]
    assert_gradients(pickle.loads(pickle.dumps(core)), np.random.default_rng(0).normal(size=(5, 3)), [0, 1, 2])


@pytest.mark.parametrize("seed", range(3))
def test_random_circuits(seed):
    rng = np.random.default_rng(seed)
    core = Differentiable(random_circuit(rng, 3, CONTINUOUS, depth=2), threads=1)
    x = spn.reference.sample(core.first, 6, seed=seed)
    assert_gradients(core, np.where(rng.random(x.shape) < 0.2, np.nan, x), [0, 1, 2], rtol=1e-5)


def test_rows_beyond_one_tile_and_thread():
    circuit, x, _ = case("Gamma")
    core = Differentiable(circuit, threads=2)
    few, many = (core.gradients(rows, core.initial, of_x=True) for rows in (x, np.tile(x, (61, 1))))
    np.testing.assert_allclose(many.free, 61 * few.free)
    np.testing.assert_array_equal(many.x, np.tile(few.x, (61, 1)))


def test_an_impossible_row_adds_nothing():
    circuit, x, _ = case("Exponential")
    core = Differentiable(circuit, threads=1)
    without, found = (core.gradients(rows, core.initial, of_x=True) for rows in (x, np.vstack([x, [-1, 0]])))
    np.testing.assert_allclose(found.free, without.free)
    assert (found.total, found.x[-1].tolist()) == (-np.inf, [0, 0])


def test_what_is_certain_stays_so():
    core = Differentiable(spn.Bernoulli(1, 0) * spn.Poisson(0, 1) * spn.Categorical([0.5, 0, 0.5], 2), threads=1)
    x, free = np.array([[1.0, 0, 0], [0, 0, 0], [1, 1, 0], [1, 0, 1]]), core.initial + 3
    np.testing.assert_allclose(core.log_likelihood(x, free)[:, 0], [np.log(0.5), -np.inf, -np.inf, -np.inf])
    assert sorted(core.gradients(x, free).free) == pytest.approx([-0.5, 0, 0, 0, 0.5])


def test_a_weight_of_zero_is_exact():
    builder = Builder()
    core = Differentiable(builder.build(builder.sums(builder.leaves(spn.Indicator, 0, np.c_[:4]), 1 - np.eye(4))), 1)
    logs = core.log_likelihood(np.c_[:4], core.initial)
    np.testing.assert_allclose(logs, np.where(np.eye(4), -np.inf, -np.log(3)))


def test_parameters_that_are_not_finite_are_refused():
    core = Differentiable(spn.Gaussian(0, 1, 0))
    with pytest.raises(spn.InputError, match="not finite"):
        core.log_likelihood(np.zeros((1, 1)), np.array([np.nan, 0]))


@pytest.mark.parametrize("name", ["torch", "tensorflow"])
def test_a_missing_framework_is_named(name):
    code = f"import sys; sys.modules[{name!r}] = None; import spncompile.frameworks.{name}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"pip install 'spncompile[{name}]'" in done.stderr


def test_float32_parameters_may_move_far_from_their_start():
    core, x = Differentiable(spn.Gaussian(0, 1, 0)), np.array([[1000.125], [999.75], [1000.0625]], np.float32)
    free, z = np.array([1000, np.log(0.125)], np.float32), np.array([1, -2, 0.5])
    np.testing.assert_allclose(core.gradients(x, free).free, [z.sum() / 0.125, (z**2 - 1).sum()], rtol=1e-5)
    logs = core.log_likelihood(x, free)
    assert logs.dtype == np.float32
    np.testing.assert_allclose(logs[:, 0], -(z**2) / 2 - np.log(0.125 * np.sqrt(2 * np.pi)), rtol=1e-5)


@pytest.mark.parametrize("shape", [(2,), (1, 2)])
@pytest.mark.parametrize("seed", [np.nan, np.inf])
def test_a_seed_that_is_not_finite_shows_in_the_gradients(shape, seed):
    core = Differentiable(spn.Gaussian(0, 1, 0))
    gradients = core.gradients(np.ones((1, 1)), np.zeros(shape), np.full((1, 1), seed), of_x=True)
    np.testing.assert_array_equal(gradients.free, np.full(shape, np.nan), strict=True)
    assert np.isnan(gradients.x).all()
