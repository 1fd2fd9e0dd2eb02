"""Circuits that are built to defeat float32: cancellation, underflow and the ends of the range."""

import math

import numpy as np
import pytest
from accuracy import assert_accurate, assert_matches_reference

import spncompile as spn
from spncompile.circuit import Builder

rng = np.random.default_rng


def check(circuit, x, target):
    model = spn.compile(circuit, target)
    with np.errstate(over="ignore"):
        for rows in np.asarray(x, np.float64), np.asarray(x, np.float32):
            assert_matches_reference(model, rows)


@pytest.mark.parametrize(
    ("variables", "stdev"), [(20, 0.1), (60, 0.1), (64, 0.085), (10, 1e-4), (3000, 0.1), (400, 0.33)]
)
def test_positive_and_negative_log_densities_cancel(variables, stdev, target):
    """The leaves are alike, so their rounding errors add up instead of averaging out."""
    circuit = spn.Product(spn.Gaussian(0.3, stdev, i) for i in range(variables))
    break_even = 0.3 + stdev * math.sqrt(-2 * math.log(stdev * math.sqrt(2 * math.pi)))
    check(circuit, np.repeat(break_even + stdev * rng(0).normal(0, 0.003, (200, 1)), variables, axis=1), target)


def test_sharp_gaussians_cancel_against_tables(target):
    sharp = [spn.Gaussian(0, 1e-8, i) for i in range(40)]
    circuit = spn.Product([*sharp, *(spn.Bernoulli(0.5, 40 + i) for i in range(1010))])
    check(circuit, np.hstack([np.zeros((20, 40)), rng(0).integers(2, size=(20, 1010))]), target)


@pytest.mark.parametrize("distance", [30, 550, 3e3, 1e5, 1e9])
def test_components_far_apart(distance, target):
    circuit = 0.5 * spn.Gaussian(0.1, 1, 0) + 0.3 * spn.Gaussian(-distance, 1, 0) + 0.2 * spn.Gaussian(distance, 1, 0)
    check(circuit, rng(0).choice([-distance, 0, distance], (300, 1)) + rng(1).normal(0, 3, (300, 1)), target)


@pytest.mark.parametrize("p", [0.1, 0.5, 1e-4, 1e-9])
def test_thousands_of_equal_factors(p, target):
    x = np.vstack([np.zeros(5000), np.ones(5000), np.full(5000, np.nan), rng(0).random((5, 5000)) < p])
    check(spn.Product(spn.Bernoulli(p, i) for i in range(5000)), x, target)


@pytest.mark.parametrize("steps", [1400, 6000])
def test_a_long_chain_with_tied_weights(steps):
    builder = Builder()
    transition = builder.store([[0.7, 0.3], [0.1, 0.9]])
    states = builder.leaves(spn.Bernoulli, 0, [[0.2], [0.9]])
    for step in range(1, steps):
        emitted = builder.leaves(spn.Bernoulli, step, [[0.2], [0.9]])
        states = builder.products(np.column_stack([builder.sums(states, transition), emitted]))
    x = np.vstack([np.full(steps, np.nan), rng(0).integers(2, size=(3, steps))])
    assert_matches_reference(spn.compile(builder.build([builder.sum(states, [0.5, 0.5])])), x)


LEAVES = {
    "wide Gaussian": (spn.Gaussian(0, 1e30, 0), [0, 1e30, 3e38, 1e40, 1e48, 1e60]),
    "end of the range": (spn.Gaussian(0, 1, 0), [1e19, 2.3e19, 2.6e19, 2.7e19, 1e30, 1e300]),
    "narrower than float32": (spn.Gaussian(1.1, 1e-15, 0), [1.1, np.nextafter(1.1, 2), 1.1 + 1e-14]),
    "narrower than any float32": (spn.Gaussian(0, 1e-100, 0), [0, 1e-100, 1e-90, 1e-45]),
    "large Poisson": (spn.Poisson(1e6, 0), [0, 999_000, 1e6, 1_003_000, 1e30, 3e38, 1e6 + 0.5]),
    "middling Poisson": (spn.Poisson(60, 0), range(200)),
    "empty Poisson": (spn.Poisson(0, 0), [0, 1, 2, -1]),
    "peaked Gamma": (spn.Gamma(1e5, 10, 0), [9900, 1e4, 10_050.5, 0, 1e-40, 1e35]),
    "unbounded Gamma": (spn.Gamma(0.01, 1e-3, 0), [0, 1e-44, 1e-300, 1, 1e39, -1]),
    "narrow LogNormal": (spn.LogNormal(20, 1e-4, 0), np.exp(20 + 1e-4 * np.arange(-5, 6))),
    "LogNormal near zero": (spn.LogNormal(-3, 2, 0), [0, 1e-45, 1e-39, 1e-300, 3e38, 1e300]),
    "slow Exponential": (spn.Exponential(1e-3, 0), [0, -0.0, -1e-45, 1e3, 1e39, 1e45]),
    "rare Geometric": (spn.Geometric(1e-12, 0), [0, 1, 2, 1e12, 1e40, 1.5]),
    "certain Geometric": (spn.Geometric(1, 0), [0, 1, 2]),
    "Binomial tails": (spn.Binomial(5000, 0.01, 0), [0, 50, 2500, 5000, 5001]),
    "tiny masses": (spn.Categorical([1e-300, 1e-40, 0, 1], 0), range(5)),
    "values that float32 lacks": (
        spn.CategoricalDictionary({0.1: 0.5, 1e300: 0.25, 2**24 + 1: 0.25}, 0),
        [0.1, 1e300, 2**24, 2**24 + 1],
    ),
    "bin edges": (
        spn.Histogram([0.1, 0.3, 0.7], [1, 2], scope=0),
        [np.nextafter(e, e + s) for e in (0.1, 0.3, 0.7) for s in (-1, 0, 1)],
    ),
    "closed ends": (spn.Uniform(0.1, 0.5, 0), [0.1, 0.5, np.nextafter(0.5, 1), np.nextafter(0.1, 0)]),
    "foot of a gentle slope": (spn.PiecewiseLinear([0, 1e10, 2e10], [0, 1e-10, 0], scope=0), [1e-30, 1e-24, 1e-44, 1]),
    "foot of a slope": (spn.PiecewiseLinear([0.1, 1, 2.3], [0, 1, 0], scope=0), [0.1, 0.1 + 1e-12, 2.3 - 1e-9, 2.3, 1]),
}


@pytest.mark.parametrize("name", LEAVES)
def test_extreme_leaves(name, target):
    leaf, points = LEAVES[name]
    check(leaf, np.array([*points, np.inf, -np.inf, np.nan], float)[:, None], target)


def test_nearly_singular_covariance(target):
    covariance = 1e4 * (np.ones((3, 3)) + 1e-7 * np.eye(3))
    circuit = spn.MultivariateGaussian([1e3, 0, -5], covariance, [0, 1, 2])
    x = spn.reference.sample(circuit, 60, seed=0)
    check(circuit, np.where(rng(0).random(x.shape) < 0.25, np.nan, x), target)


@pytest.mark.parametrize("smallest", [1e-6, 1e-25, 1e-60, 1e-300, 0])
def test_a_tiny_weight_carries_the_only_likely_path(smallest, target):
    """One scale for a whole dense block would flush the path that the next variable needs."""
    builder, means = Builder(), 30.0 * np.arange(6)
    transition = np.eye(6) / 2 + np.eye(6, k=1) / 2 + smallest
    states = None
    for step in range(5):
        emitted = builder.leaves(spn.Gaussian, step, np.column_stack([means, np.ones(6)]))
        states = (
            emitted if step == 0 else builder.products(np.column_stack([builder.sums(states, transition), emitted]))
        )
    circuit = builder.build([builder.sum(states, np.full(6, 1 / 6))])
    x = rng(0).choice(means, (200, 5))
    check(circuit, x, target)
    if target == "cpu":
        x[::2, 2] = np.nan
        assert spn.verify(circuit, x, target, queries=["mpe", "moments", "flows"])


def test_float64_is_accurate_to_twelve_digits(target):
    circuit = 0.3 * spn.Gaussian(1, 2, 0) * spn.Poisson(3, 1) + 0.7 * spn.Gamma(2, 3, 0) * spn.Binomial(9, 0.2, 1)
    x = spn.reference.sample(circuit, 200, seed=0)
    got = spn.compile(circuit, target, "float64").log_likelihood(x)
    np.testing.assert_allclose(got, spn.reference.log_likelihood(circuit, x), rtol=1e-12, atol=1e-12)


INTERVALS = {
    "Gaussian": (
        spn.Gaussian(1, 2, 0),
        [(80, np.inf), (-np.inf, -1e4), (2e3, 2e3 + 1e-3), (1, 1 + 1e-13), (1e9, 1e9 + 1e-6), (3, 3)],
    ),
    "LogNormal": (spn.LogNormal(0, 0.5, 0), [(0, 1e-30), (1e30, np.inf), (1, 1 + 1e-12), (-5, 0), (-1, 2)]),
    "Exponential": (spn.Exponential(2, 0), [(1e4, np.inf), (0, 1e-200), (-3, -1), (5, 5 + 1e-12)]),
    "Gamma": (
        spn.Gamma(300, 2, 0),
        [(0, 1e-3), (3e3, np.inf), (150, 150 + 1e-10), (149, 152), (1e30, np.nextafter(1e30, 2e30)), (-1, 0)],
    ),
    "Poisson": (
        spn.Poisson(1e4, 0),
        [(0, 0), (0, 5), (1e4, 1e4), (5e4, np.inf), (0.2, 0.8), (-np.inf, 1e4), (1e30, 1e30)],
    ),
    "empty Poisson": (spn.Poisson(0, 0), [(0, 0), (-1, 5), (1, 2), (1, np.inf)]),
    "Geometric": (spn.Geometric(0.3, 0), [(1, 1), (1e5, np.inf), (0, 0.9), (2.5, 7.5), (1e30, 1e30)]),
    "Binomial": (spn.Binomial(3000, 0.2, 0), [(0, 0), (2990, np.inf), (600, 600), (3001, 4000)]),
    "small Binomial": (spn.Binomial(3, 0.2, 0), [(0, 0), (1, 2), (-1, 3), (3, np.inf), (np.nan, np.nan), (4, 5)]),
    "unlikely Binomial": (spn.Binomial(5, 1e-100, 0), [(0, 0), (4, 5), (5, np.inf), (np.inf, np.inf)]),
    "Indicator": (spn.Indicator(0.1, 0), [(0.1, 0.1), (0, 0.09), (-np.inf, 1), (1, 0)]),
    "Categorical": (spn.Categorical([0.5, 1e-200, 0.5], 0), [(1, 1), (0.5, 1.5), (2, 1), (np.nan, 0)]),
}


@pytest.mark.parametrize("name", INTERVALS)
def test_intervals_in_the_far_tails(name, target):
    leaf, intervals = INTERVALS[name]
    lower, upper = np.array(intervals, float).T[:, :, None]
    got = spn.compile(leaf, target).log_probability(lower, upper)
    assert_accurate(got, spn.reference.log_probability(leaf, lower, upper))


def test_moments_of_sharp_distant_clusters(target):
    circuit = 0.5 * spn.Gaussian(1e6 + 0.1234, 0.01, 0) * spn.Indicator(0, 1) + 0.5 * spn.Gaussian(
        -1e6, 0.02, 0
    ) * spn.Indicator(1, 1)
    mean, variance = spn.compile(circuit, target).moments(np.float32([[np.nan, 0], [np.nan, 1]]))
    np.testing.assert_allclose(mean[:, 0], [1e6 + 0.1234, -1e6], rtol=1e-14)
    np.testing.assert_allclose(variance[:, 0], [1e-4, 4e-4], rtol=1e-6)


def equal_parts(count, variable):
    return spn.Sum([1 / count] * count, [spn.Gaussian(at / count, 1, variable) for at in range(count)])


@pytest.mark.parametrize(("sums", "terms"), [(1, 50_000), (1, 6000), (20, 1000), (200, 100), (55, 100), (1000, 10)])
def test_equal_weights_repeat_their_rounding_errors(sums, terms):
    model = spn.compile(spn.Product(equal_parts(terms, variable) for variable in range(sums)))
    assert_matches_reference(model, np.float32([[np.nan] * sums, [0.5] * sums]))


@pytest.mark.parametrize("count", [330, 2900])
def test_equal_sums_repeat_their_rounding_errors(count):
    def near_one(v):
        return 0.97 * spn.Bernoulli(0.9999949687877953, v) + 0.03 * spn.Bernoulli(0.9999723781444664, v)

    def unit_peak(v):
        return 0.5 * spn.Gaussian(1, 0.3989, v) + 0.5 * spn.Gaussian(1.01, 0.3989, v)

    for factor in near_one, unit_peak:
        for passes in True, False:
            assert_matches_reference(
                spn.compile(spn.Product(map(factor, range(count))), passes=passes), np.ones((1, count))
            )


def test_a_small_mean_beside_a_huge_one():
    circuit = 0.5 * spn.LogNormal(0, 9, 0) * spn.Indicator(0, 1) + 0.5 * spn.LogNormal(0, 1, 0) * spn.Indicator(1, 1)
    assert spn.compile(circuit).expectation([np.nan, 1])[0] == pytest.approx(math.exp(0.5))


def test_a_share_that_no_float_can_hold_is_refused():
    light, heavy = (spn.Product(spn.Categorical(p, v) for v in range(400)) for p in ([1, 0], [0, 10]))
    with pytest.raises(spn.CircuitError, match="cannot be normalised"):
        spn.compile(light + heavy)


@pytest.mark.parametrize("passes", [True, False])
def test_many_indicators_of_one_variable(passes):
    weights = rng(0).dirichlet(np.ones(30_000))
    model = spn.compile(spn.Sum(weights, [spn.Indicator(value, 0) for value in range(30_000)]), passes=passes)
    assert_accurate(model.log_likelihood([[0], [777], [29_999], [0.5]]), [*np.log(weights[[0, 777, -1]]), -np.inf])
