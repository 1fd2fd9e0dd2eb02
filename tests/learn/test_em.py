"""EM against the textbook algorithm, closed forms, and its own guarantee of progress."""

import numpy as np
import pytest
from random_circuits import random_circuit
from scipy import stats

import spncompile as spn
from spncompile.circuit import Builder
from spncompile.compiled.flow_kernel import FlowKernel
from spncompile.errors import DataWarning
from spncompile.learn import OnlineEM, em
from spncompile.learn.stopping import Split, generator
from spncompile.passes import optimised

EXACT = {"held_out": 0, "pseudocount": 0, "least_stdev": 0, "precision": "float64"}


def leaf_parameters(circuit):
    return np.array([circuit.parameters_of(leaf) for leaf in circuit.leaves])


def gaussians(*means):
    return spn.Sum([1 / len(means)] * len(means), [spn.Gaussian(mean, 1, 0) for mean in means])


def clusters(rows, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(np.where(rng.random((rows, 1)) < 0.3, -3, 2), 0.5)


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_a_step_never_lowers_the_score(seed, hard):
    rng = np.random.default_rng(seed)
    kernel = FlowKernel(random_circuit(rng, 4, proper=True), hard, "float64")
    x = spn.reference.sample(kernel.circuit, 400, seed=seed)
    x[rng.random(x.shape) < 0.15] = np.nan
    scores = []
    for _ in range(4):
        scores.append((statistics := kernel.statistics(x)).log_likelihood)
        kernel.set_parameters(kernel.refit(statistics))
    assert scores[0] < scores[1] and (np.diff(scores) > -1e-6).all()


def test_on_a_flat_mixture_it_is_the_textbook_algorithm():
    x, means = clusters(500), np.array([-1.0, 0.5, 1.0])
    shares = stats.norm.pdf(x, means)
    for hard, r in (False, shares / shares.sum(axis=1, keepdims=True)), (True, np.eye(3)[shares.argmax(axis=1)]):
        fitted, mean = em(gaussians(*means), x, hard=hard, epochs=1, **EXACT), (r * x).sum(axis=0) / r.sum(axis=0)
        stdev = np.sqrt((r * (x - mean) ** 2).sum(axis=0) / r.sum(axis=0))
        np.testing.assert_allclose(fitted.sum_edges()[2], r.mean(axis=0))
        np.testing.assert_allclose(leaf_parameters(fitted), np.column_stack([mean, stdev]))


@pytest.mark.parametrize("hard", [False, True])
def test_a_selective_circuit_reaches_the_counts_in_one_step(hard):
    rng = np.random.default_rng(0)
    x = np.cumsum(rng.choice(4, (900, 3), p=[0.5, 0.2, 0.2, 0.1]), axis=1) % 4
    tree = spn.ChowLiuTree([-1, 0, 1], np.log(rng.dirichlet(np.ones(4), (3, 4)).mT), [0, 1, 2])
    circuit = optimised(spn.as_circuit(tree))  # in which the middle sums are a dense block

    def frequency(*columns):
        _, inverse, counts = np.unique(x[:, columns], axis=0, return_inverse=True, return_counts=True)
        return counts[inverse] / len(x)

    fitted = em(circuit, x, hard=hard, epochs=1, **EXACT)
    expected = np.log(frequency(0, 1) * frequency(1, 2) / frequency(1))
    np.testing.assert_allclose(spn.reference.log_likelihood(fitted, x), expected)


@pytest.mark.parametrize(
    ("leaf", "fit"),
    [
        (spn.Bernoulli(0.4, 0), lambda x: [x.mean()]),
        (spn.Categorical([0.5, 0.2, 0.3], 0), lambda x: np.bincount(x.astype(int)) / len(x)),
        (spn.CategoricalDictionary({0.1: 0.5, 7: 0.5}, 0), lambda x: [0.1, 7, (x < 1).mean(), (x > 1).mean()]),
        (spn.Binomial(9, 0.3, 0), lambda x: [9, x.mean() / 9]),
        (spn.Poisson(4, 0), lambda x: [x.mean()]),
        (spn.Geometric(0.3, 0), lambda x: [1 / x.mean()]),
        (spn.Gaussian(1e6, 0.01, 0), lambda x: [x.mean(), x.std()]),
        (spn.LogNormal(1, 0.5, 0), lambda x: [np.log(x).mean(), np.log(x).std()]),
        (spn.Exponential(3, 0), lambda x: [1 / x.mean()]),
        (spn.Gamma(2.5, 3, 0), lambda x: [(fit := stats.gamma.fit(x, floc=0))[0], 1 / fit[2]]),
        (
            spn.Histogram([0, 1, 3], [0.5, 0.25], scope=0),
            lambda x: [0, 0, 1, 3, (x < 1).mean(), (x >= 1).mean() / 2, 0.5, 2],
        ),
    ],
    ids=lambda case: type(case).__name__,
)
def test_a_lone_leaf_gets_its_maximum_likelihood(leaf, fit):
    x = spn.reference.sample(leaf, 200, seed=0)
    fitted = em(leaf, np.vstack([x, [[np.nan]]]), epochs=1, **EXACT)
    np.testing.assert_allclose(fitted.parameters_of(0), fit(x[:, 0]), 1e-7)


def test_a_multivariate_gaussian_with_missing_values_gets_the_regression_estimate():
    x = np.random.default_rng(0).multivariate_normal([5, -2], [[2, 1], [1, 3]], 300)
    x[200:, 1] = np.nan
    kernel = FlowKernel(spn.MultivariateGaussian([0, 0], np.eye(2), [0, 1]))
    for _ in range(60):
        kernel.set_parameters(kernel.refit(kernel.statistics(x)))
    (slope, intercept), mean, variance = np.polyfit(*x[:200].T, 1), x[:, 0].mean(), x[:, 0].var()
    spread = (x[:200, 1] - slope * x[:200, 0]).var() + slope**2 * variance
    expected = [mean, slope * mean + intercept, variance, slope * variance, slope * variance, spread]
    np.testing.assert_allclose(kernel.parameters, expected, 1e-7)


def test_tied_leaves_pool_their_variables():
    builder, x = Builder(), np.random.default_rng(0).normal([0, 3], 1, (100, 2))
    tied = builder.store([[0.0, 1.0]])
    circuit = builder.build([builder.product([builder.leaves(spn.Gaussian, at, tied)[0] for at in range(2)])])
    np.testing.assert_allclose(leaf_parameters(em(circuit, x, epochs=1, **EXACT)), [[x.mean(), x.std()]] * 2)


def test_a_weight_counts_as_that_many_rows():
    x, counts = clusters(40), np.arange(40) % 3
    weighted = em(gaussians(-1, 1), x, weights=counts, epochs=2, **EXACT)
    repeated = em(gaussians(-1, 1), np.repeat(x, counts, axis=0), epochs=2, **EXACT)
    np.testing.assert_allclose(weighted.parameters, repeated.parameters)


@pytest.mark.parametrize("options", [{}, {"hard": True}, {"batch": 100}, {"online": True}], ids=str)
def test_each_kind_finds_the_clusters_and_repeats_itself(options):
    fitted, again = (em(gaussians(-1, 1), clusters(2000), epochs=10, **options) for _ in range(2))
    np.testing.assert_allclose(leaf_parameters(fitted), [[-3, 0.5], [2, 0.5]], atol=0.06)
    np.testing.assert_allclose(fitted.sum_edges()[2], [0.3, 0.7], atol=0.03)
    assert fitted.fingerprint == again.fingerprint


def test_online_em_with_whole_steps_is_soft_em():
    x, stream = clusters(100), OnlineEM(gaussians(-1, 1), decay=0, pseudocount=0, least_stdev=0)
    assert stream.update(x) == pytest.approx(spn.reference.log_likelihood(gaussians(-1, 1), x).sum())
    stream.update(x)
    np.testing.assert_allclose(stream.circuit.parameters, em(gaussians(-1, 1), x, epochs=2, **EXACT).parameters)


def test_a_circuit_that_counts_as_many_updates_moves_by_one_small_step():
    stream = OnlineEM(spn.Bernoulli(0.2, 0), updates=998, pseudocount=0)
    stream.update([[1.0]] * 32)
    assert stream.circuit.parameters[0] == pytest.approx(0.2 + 0.8 * 1000**-0.7)


def test_a_mini_batch_moves_the_parameters_part_of_the_way():
    kernel = FlowKernel(spn.Categorical([0.5, 0.25, 0.25], 0))
    moved = kernel.refit(kernel.statistics([[1], [1], [2]]), pseudocount=0.3, step=0.1)
    np.testing.assert_allclose(moved, 0.9 * kernel.parameters + 0.1 * (np.array([0, 2, 1]) + 0.1) / 3.3)


def test_held_out_rows_stop_a_model_that_overfits():
    x = np.random.default_rng(0).normal(size=(60, 1))
    start, fresh = gaussians(*np.linspace(-2, 2, 20)), np.random.default_rng(1).normal(size=(2000, 1))
    stopped, unchecked = (em(start, x, epochs=200, held_out=share) for share in (0.3, 0))
    assert spn.reference.log_likelihood(stopped, fresh).mean() > spn.reference.log_likelihood(unchecked, fresh).mean()


@pytest.mark.parametrize("rows", [1, 50])
def test_defaults_allow_unseen_values_and_bound_densities(rows):
    leaves = spn.Gaussian(0, 1, 0), spn.Categorical([0.5, 0.5], 1), spn.Poisson(1, 2), spn.Gamma(2, 1, 3)
    circuit = spn.Product([*leaves, spn.MultivariateGaussian([0, 0], np.eye(2), [4, 5]), spn.Exponential(1, 6)])
    fitted = em(circuit, np.tile([3, 0, 0, 2, 1, 1, np.nan], (rows, 1)))
    seen, unseen = spn.reference.log_likelihood(fitted, [[3, 0, 0, 2, 1, 1, 1], [4, 1, 5, 3, 0, 2, 1]])
    assert 0 < seen < 30 and np.isfinite(unseen)


def test_impossible_rows_are_reported():
    with pytest.warns(DataWarning, match="1 rows probability zero"):
        assert em(spn.Bernoulli(0.5, 0), [[1], [1], [0], [7]], **EXACT).parameters[0] == pytest.approx(2 / 3)
    with pytest.raises(spn.InputError, match="every row"):
        em(spn.Bernoulli(0.5, 0), [[7]])


@pytest.mark.parametrize(
    "options",
    [
        {"x": np.zeros((0, 1))},
        {"batch": 0},
        {"pseudocount": -1},
        {"held_out": 1},
        {"weights": [-1]},
        {"least_stdev": -1},
    ],
    ids=str,
)
def test_bad_settings_are_refused(options):
    with pytest.raises(spn.InputError):
        em(gaussians(0, 1), **{"x": [[0.0]]} | options)


def test_a_wild_value_among_the_held_out_rows_neither_widens_the_leaves_nor_stops_training():
    x = np.random.default_rng(0).normal(size=(500, 1))
    x[Split.of(500, 0.1, generator(0)).judging[0]] = 999_999
    assert spn.learn.em(spn.Gaussian(3, 5, 0), x).parameters == pytest.approx([0, 1], abs=0.1)


@pytest.mark.parametrize("setting", ["weights", "held_out", "least_stdev"])
def test_text_in_place_of_a_number_is_refused(setting):
    with pytest.raises(spn.InputError, match="must be"):
        spn.learn.em(spn.Gaussian(0, 1, 0), [[0.0]], **{setting: "some"})
