"""Faults that have been reported against similar tools, each with its right answer."""

import math

import numpy as np
import pytest
from accuracy import assert_accurate

import spncompile as spn
from spncompile import Bernoulli as B
from spncompile import Categorical as Cat
from spncompile import Gaussian as N
from spncompile import Indicator as Is

NAN, INF = math.nan, math.inf


def mixture(first=0.25):
    return first * B(0.2, 0) * B(0.5, 1) + (1 - first) * B(0.6, 0) * B(0.1, 1)


def never_zero():
    return 0.5 * Cat([0, 1], 0) + 0.5 * Cat([0, 1], 0)


def doubled(node, times):
    for _ in range(times):
        node = spn.Sum([0.5, 0.5], [node, node])
    return node


LIKELIHOODS = {
    "image-sized product": (spn.Product(B(0.1, i) for i in range(400)), [[1] * 400], [-921.0340371976]),
    "far outlier": (0.5 * N(0, 1, 0) + 0.5 * N(1, 1, 0), [[100]], [-4902.1120857138]),
    "all children impossible": (never_zero(), [[0]], [-INF]),
    "one child impossible": (0.5 * never_zero() + 0.5 * Cat([0.25, 0.75], 0), [[0]], [-2.0794415417]),
    "zero weight": (0 * N(50, 1, 0) + 1 * N(0, 1, 0), [[50]], [-1250.9189385332]),
    "tiny deviation": (N(0, 1e-8, 0), [[0], [1]], [17.5017422107, -5e15]),
    "precision beyond float32": (N(0, 1e-30, 0), [[0]], [68.1586142566]),
    "density above one": (spn.PiecewiseLinear([0, 0.25, 0.5], [0, 4, 0], scope=0), [[0.25]], [1.3862943611]),
    "unnormalised table": (Cat([1, 2, 3], 0), [[NAN], [2]], [0, -0.6931471806]),
    "infinite constant": (Cat([0, 1], 0), [[0], [1]], [-INF, 0]),
    "missing": (mixture(), [[1, 1], [1, NAN], [NAN, NAN]], [-2.6592600369, -0.6931471806, 0]),
    "unseen categories": (
        Cat([0.25, 0.75], 0),
        [[-1], [-0.5], [0.5], [2], [1e30], [INF], [-INF], [1e-40], [-0.0]],
        [-INF] * 8 + [-1.3862943611],
    ),
    "shared nodes": (doubled(N(0, 1, 0), 64), [[0]], [-0.9189385332]),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_likelihood(name, target):
    circuit, rows, expected = LIKELIHOODS[name]
    model = spn.compile(circuit, target)
    for x in np.array(rows, np.float32), np.array(rows, np.float64):
        assert_accurate(model.log_likelihood(np.tile(x, (70, 1))), np.tile(expected, 70))
        assert_accurate(np.array([model.log_likelihood(row) for row in x]), expected)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_constants_keep_all_their_digits(target, precision):
    model = spn.compile(N(1000000.1234, 0.01, 0), target, precision)
    assert_accurate(model.log_likelihood([1000000.1234]), 3.6862316528)
    assert_accurate(model.log_likelihood(np.float32([1000000.125])), 3.6862316528 - 0.16**2 / 2)


def test_fortran_order_and_slices(target):
    model = spn.compile(B(0.9, 0) * B(0.8, 1), target)
    assert_accurate(model.log_likelihood(np.asfortranarray([[1.0, 0], [1, 0]])), -1.7147984281)
    assert_accurate(model.log_likelihood(np.array([[1.0, 7, 0, 7]] * 6)[::2, ::2]), -1.7147984281)
    with pytest.raises(spn.InputError, match="3 columns, but the model has 2"):
        model.log_likelihood(np.zeros((2, 3)))


def test_mpe_maximises_on_the_way_up(target):
    circuit = 0.6 * Is(0, 0) * (0.5 * Is(0, 1) + 0.5 * Is(1, 1)) + 0.4 * Is(1, 0) * Is(0, 1)
    assert spn.compile(circuit, target).mpe([NAN, NAN]).tolist() == [1, 0]


def test_conditional_samples_follow_the_posterior(target):
    circuit = 0.8 * B(0.1, 0) * Is(0, 1) + 0.2 * B(0.9, 0) * Is(1, 1)
    drawn = spn.compile(circuit, target).sample(200_000, evidence=[1, NAN], seed=0)
    assert (drawn[:, 0] == 1).all()
    assert drawn[:, 1].mean() == pytest.approx(9 / 13, abs=0.004)


def test_histograms_answer_every_query(target):
    model = spn.compile(spn.Histogram([0, 1, 4], [0.5, 1 / 6], scope=0), target)
    drawn = model.sample(200_000, seed=0)
    assert (drawn < 1).mean() == pytest.approx(0.5, abs=0.004)
    assert drawn.mean() == pytest.approx(1.5, abs=0.01)
    assert model.expectation([NAN]) == pytest.approx(1.5)
    assert_accurate(model.log_probability([-INF], [1]), math.log(0.5))


def test_conditionals_agree_by_every_route(target):
    model = spn.compile(mixture(), target)
    routes = (
        np.exp(model.log_conditional([[1, 0], [1, 1]], given=[0])),
        model.posteriors([1, NAN])[1],
        model.predict_proba([1, 0], label=1),
    )
    np.testing.assert_allclose(routes, [[0.86, 0.14]] * 3, atol=1e-6)


def test_shared_nodes_take_linear_time_in_every_query():
    model = spn.compile(doubled(N(0, 1, 0), 64))
    assert model.mpe([NAN]) == 0
    np.testing.assert_allclose(model.moments([NAN]), [[0], [1]], atol=1e-9)
    assert model.sample(50_000, seed=0).std() == pytest.approx(1, abs=0.02)
    np.testing.assert_allclose(model.flows([[0.0]]), np.full(128, 0.5), atol=1e-5)
    assert_accurate(model.log_probability([0], [INF]), math.log(0.5))


def test_two_models_in_one_process(target):
    models = [spn.compile(N(mean, 1, 0), target) for mean in (0, 1)]
    assert_accurate(np.array([model.log_likelihood([0.0]) for model in models]), [-0.9189385332, -1.4189385332])


def test_close_scores_far_from_zero_keep_their_order(target):
    classes = [N(0, 1, 0), N(20 - math.sqrt(401), 1, 0)]
    assert spn.compile(classes, target).predict_proba([20.0])[0] == pytest.approx(0.6224593312, abs=1e-4)


def test_parameters_change_without_recompiling(target):
    model = spn.compile(mixture(), target, changeable=True)
    assert_accurate(model.log_likelihood([1, NAN]), -0.6931471806)
    model.set_parameters(mixture(0.75))
    assert_accurate(model.log_likelihood([1, NAN]), -1.2039728043)
