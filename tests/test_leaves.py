"""Each family's compile-time methods, and the reference's own leaf mathematics, against SciPy and quadrature."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import integrate, special, stats

import spncompile as spn
from spncompile import reference
from spncompile.arrays import log
from spncompile.leaves import FAMILIES
from spncompile.leaves.base import Tabular

nan, inf = np.nan, np.inf
assert_close = partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-11)


def table(masses):
    return stats.rv_discrete(values=(list(masses), list(masses.values())))()


def histogram(breaks, densities):
    return stats.rv_histogram((densities, breaks), density=True)()


# A leaf, the same distribution in SciPy, and its mode.
CASES = [
    (spn.Indicator(3, 0), table({3: 1}), 3),
    (spn.Bernoulli(0.7, 0), stats.bernoulli(0.7), 1),
    (spn.Bernoulli(0.5, 0), stats.bernoulli(0.5), 0),
    (spn.Bernoulli(1, 0), table({1: 1}), 1),
    (spn.Categorical([0, 0.4, 0, 0.4, 0.2, 0], 0), table({1: 0.4, 3: 0.4, 4: 0.2}), 1),
    (spn.CategoricalDictionary({7: 0.5, -2: 0.3, 1: 0.2}, 0), table({-2: 0.3, 1: 0.2, 7: 0.5}), 7),
    (spn.Binomial(12, 0.3, 0), stats.binom(12, 0.3), 3),
    (spn.Binomial(5, 1, 0), table({5: 1}), 5),
    (spn.Binomial(0, 0.5, 0), table({0: 1}), 0),
    (spn.Poisson(0, 0), table({0: 1}), 0),
    (spn.Poisson(0.3, 0), stats.poisson(0.3), 0),
    (spn.Poisson(7.5, 0), stats.poisson(7.5), 7),
    (spn.Poisson(250.5, 0), stats.poisson(250.5), 250),
    (spn.Geometric(0.2, 0), stats.geom(0.2), 1),
    (spn.Geometric(1, 0), table({1: 1}), 1),
    (spn.Gaussian(-1, 2.5, 0), stats.norm(-1, 2.5), -1),
    (spn.LogNormal(0.5, 0.7, 0), stats.lognorm(0.7, scale=math.exp(0.5)), math.exp(0.01)),
    (spn.Exponential(1.5, 0), stats.expon(scale=1 / 1.5), 0),
    (spn.Gamma(0.4, 2, 0), stats.gamma(0.4, scale=0.5), 0),
    (spn.Gamma(3.5, 2, 0), stats.gamma(3.5, scale=0.5), 1.25),
    (spn.Gamma(401, 4, 0), stats.gamma(401, scale=0.25), 100),
    (spn.Uniform(-1, 3, 0), stats.uniform(-1, 4), 1),
    (spn.Histogram([0, 1, 4], [0.5, 1 / 6], scope=0), histogram([0, 1, 4], [0.5, 1 / 6]), 0.5),
    (spn.Histogram([0, 0, 2, 3, 4], [9, 0.2, 0, 0.6], [0, 1, 2, 4], scope=0), histogram([0, 2, 3, 4], [1, 0, 3]), 3),
    (spn.PiecewiseLinear([0, 0.25, 0.5], [0, 4, 0], scope=0), stats.triang(0.5, scale=0.5), 0.25),
    (spn.PiecewiseLinear([1, 2, 4, 5], [0, 1 / 3, 1 / 3, 0], scope=0), stats.trapezoid(0.25, 0.75, 1, 4), 2),
]
each_case = pytest.mark.parametrize(("leaf", "truth", "mode"), CASES, ids=[repr(case[0]) for case in CASES])


def is_discrete(truth):
    return isinstance(truth.dist, stats.rv_discrete)


def log_density(leaf, truth, x):
    if isinstance(leaf, spn.Gamma):
        x = np.where(x == 0, 2.0**-52, x)
    with np.errstate(divide="ignore"):
        return truth.logpmf(x) if is_discrete(truth) else truth.logpdf(x)


def points(truth):
    """Ascending, in and around the support."""
    return np.unique([*truth.ppf([1e-6, 0.01, 0.3, 0.55, 0.9, 0.9999]), -7, -1, -0.1, 0, 0.5, 1, 2, 3, 4, 5, 30])


def moments_and_entropy(truth):
    return truth.mean(), truth.var(), truth.entropy()


def from_family(leaf):
    family, p = type(leaf), np.array([leaf.parameters])
    return np.concatenate([*family.moments(p), family.entropy(p)])


def from_reference(leaf):
    return [*np.concatenate(reference.moments(leaf, [nan])), reference.entropy(leaf)]


def test_every_family_has_a_case():
    assert {type(leaf) for leaf, _, _ in CASES} == set(FAMILIES.values()) - {spn.MultivariateGaussian}


@each_case
def test_density(leaf, truth, mode):
    x = points(truth)
    expected = log_density(leaf, truth, x)
    assert_close(reference.log_likelihood(leaf, x[:, None]), expected)
    assert_array_equal(reference.log_likelihood(leaf, [[nan], [inf], [-inf]]), [0, -inf, -inf])
    if isinstance(leaf, Tabular):
        assert_close(leaf.log_density_at(np.array([leaf.parameters]), x)[0], expected)


@each_case
def test_mode_and_peak(leaf, truth, mode):
    p, expected = np.array([leaf.parameters]), [mode, log_density(leaf, truth, mode)]
    assert_close([leaf.mode(p)[0], leaf.log_peak(p)[0]], expected)
    assert_close([reference.mpe(leaf, [nan])[0], reference.max_product(leaf, [nan])], expected)


@each_case
@pytest.mark.parametrize("source", [from_family, from_reference])
def test_moments_and_entropy(leaf, truth, mode, source):
    assert_close(source(leaf), moments_and_entropy(truth))


@each_case
def test_support(leaf, truth, mode):
    low, high = np.concatenate(leaf.support(np.array([leaf.parameters])))
    assert_close([low, high], truth.support())
    assert_array_equal(reference.log_likelihood(leaf, np.nextafter([[low], [high]], [[-inf], [inf]])), [-inf, -inf])


@each_case
def test_intervals(leaf, truth, mode):
    lower, upper = np.transpose(list(itertools.combinations_with_replacement([-inf, *points(truth), inf], 2)))
    before = np.ceil(lower) - 1 if is_discrete(truth) else lower
    expected = truth.cdf(upper) - truth.cdf(before)
    assert_close(np.exp(reference.log_probability(leaf, lower[:, None], upper[:, None])), expected, atol=1e-14)
    assert_array_equal(reference.log_probability(leaf, [[nan], [-inf], [2]], [[inf], [nan], [1]]), [0, 0, -inf])


@each_case
def test_samples(leaf, truth, mode):
    x = reference.sample(leaf, 20_000, seed=0)[:, 0]
    uniform = truth.cdf(x) - (truth.pmf(x) * np.random.default_rng(1).random(len(x)) if is_discrete(truth) else 0)
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("family", sorted({type(leaf) for leaf, _, _ in CASES}, key=str))
def test_leaves_in_one_group_do_not_affect_each_other(family):
    leaves = [leaf for leaf, _, _ in CASES if type(leaf) is family]
    leaves = [leaf for leaf in leaves if len(leaf.parameters) == len(leaves[0].parameters)] * 2
    p, x = np.array([leaf.parameters for leaf in leaves]), np.arange(-1.0, 8)[:, None]
    for method in family.mode, family.log_peak, family.moments, family.entropy, family.support:
        assert_close(method(p), np.concatenate([method(row[None]) for row in p], axis=-1))
    assert_close(reference.log_likelihood(leaves, x).T, [reference.log_likelihood(leaf, x) for leaf in leaves])


@pytest.mark.parametrize(
    ("leaf", "truth", "lower", "upper"),
    [
        (spn.Gaussian(0, 1, 0), stats.norm(), 1000, 1000.05),
        (spn.Gaussian(0, 1, 0), stats.norm(), -1000 - 1e-9, -1000),
        (spn.Gaussian(5, 3, 0), stats.norm(5, 3), 1e-200, 2e-200),
        (spn.Gaussian(0, 1, 0), stats.norm(), 1, 1.003),
        (spn.LogNormal(0, 0.1, 0), stats.lognorm(0.1), 1e9, 1e9 + 1e-4),
        (spn.LogNormal(0, 0.1, 0), stats.lognorm(0.1), 1e-9, 1.01e-9),
        (spn.Exponential(2, 0), stats.expon(scale=0.5), 5000, 5000 + 1e-11),
        (spn.Gamma(3.5, 2, 0), stats.gamma(3.5, scale=0.5), 5000, 5003),
        (spn.Gamma(3.5, 2, 0), stats.gamma(3.5, scale=0.5), 1e-200, 3e-200),
        (spn.Gamma(3.5, 2, 0), stats.gamma(3.5, scale=0.5), 2, 2 + 1e-14),
        (spn.Gamma(3.5, 2, 0), stats.gamma(3.5, scale=0.5), 5.4, 5.6),
        (spn.Gamma(1e-6, 1, 0), stats.gamma(1e-6), 1e-3, 4.1),
        (spn.Gamma(1e-6, 1, 0), stats.gamma(1e-6), 4.1, 4.2),
        (spn.Gamma(17, 1, 0), stats.gamma(17), 0.1, 0.5),
        (spn.Gamma(2000, 1, 0), stats.gamma(2000), 100, 101),
        (spn.Gamma(1e5, 1, 0), stats.gamma(1e5), 98_000, 98_500),
        (spn.PiecewiseLinear([-1, 0], [2, 0], scope=0), stats.triang(0, -1, 1), -0.5, -0.5 + 1e-15),
    ],
)
def test_far_and_narrow_intervals(leaf, truth, lower, upper):
    top, width = truth.logpdf([lower, upper]).max(), upper - lower
    relative, _ = integrate.quad(lambda t: np.exp(truth.logpdf(lower + t * width) - top), 0, 1, epsabs=0, epsrel=1e-10)
    expected = top + math.log(relative) + math.log(width)
    assert_close(reference.log_probability(leaf, [lower], [upper]), expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("leaf", "truth", "lower", "upper"),
    [
        (spn.Poisson(3, 0), stats.poisson(3), 2000, inf),
        (spn.Poisson(3, 0), stats.poisson(3), 1e17, 1e17),
        (spn.Poisson(1e-30, 0), stats.poisson(1e-30), 1, 20),
        (spn.Poisson(5000, 0), stats.poisson(5000), 0, 0),
        (spn.Poisson(5000, 0), stats.poisson(5000), 10, 900),
        (spn.Poisson(5000, 0), stats.poisson(5000), 5000, 5001),
        (spn.Geometric(0.5, 0), stats.geom(0.5), 5000, inf),
        (spn.Geometric(1e-20, 0), stats.geom(1e-20), 2, 4),
        (spn.Binomial(5000, 0.01, 0), stats.binom(5000, 0.01), 4000, inf),
    ],
)
def test_far_ranges_of_counts(leaf, truth, lower, upper):
    counts = lower + np.arange(min(upper - lower + 1, 1000))
    assert_close(reference.log_probability(leaf, [lower], [upper]), special.logsumexp(truth.logpmf(counts)))


def test_a_normal_tail_at_a_thousand_deviations():
    expected = stats.norm.logpdf(1e3) + math.log(1e-3 - 1e-9)  # Mills' ratio
    assert_close(reference.log_probability(spn.Gaussian(0, 1, 0), [[1e3], [nan]], [[inf], [-1e3]]), [expected] * 2)


def test_only_the_likelihood_sees_a_floor_or_a_total_other_than_one():
    leaf, truth = spn.Histogram([0, 1, 2, 4], [3, 0, 1], scope=0, floor=0.5), histogram([0, 1, 2, 4], [3, 0, 1])
    x, expected = np.array([-inf, -1, 0, 1, 2, 4]), log(np.array([0, 0.5, 3, 0.5, 1, 0.5]))
    assert_close(reference.log_likelihood(leaf, x[:, None]), expected)
    assert_close(leaf.log_density_at(np.array([leaf.parameters]), x[1:])[0], expected[1:])
    assert_array_equal(leaf.support(np.array([leaf.parameters])), [[-inf], [inf]])
    assert_close(reference.log_probability(leaf, [0.5], [9]), truth.logsf(0.5))
    assert_close([from_family(leaf), from_reference(leaf)], [moments_and_entropy(truth)] * 2)


def test_piecewise_linear_with_a_jump_and_outer_densities():
    leaf = spn.PiecewiseLinear([0, 1, 1, 3], [1, 4, 2, 1], scope=0, outside=[0.1, 0.2])
    x = np.array([-inf, -1, 0, 0.5, 1, 2, 3, 4, inf])
    assert_close(np.exp(reference.log_likelihood(leaf, x[:, None])), [0, 0.1, 1, 2.5, 2, 1.5, 1, 0.2, 0])
    assert reference.mpe(leaf, [nan]) == leaf.mode(np.array([leaf.parameters])) == np.nextafter(1, 0)

    def expect(function):
        def density(x):
            return (1 + 3 * x if x < 1 else 2.5 - x / 2) / 5.5

        return integrate.quad(lambda x: density(x) * function(x, density(x)), 0, 3, points=[1])[0]

    mean = expect(lambda x, _: x)
    expected = mean, expect(lambda x, _: (x - mean) ** 2), expect(lambda _, density: -math.log(density))
    assert_close([from_family(leaf), from_reference(leaf)], [expected] * 2)


MEAN, COVARIANCE = np.array([1.0, -2, 0.5]), np.array([[2, 0.6, -0.4], [0.6, 1, 0.3], [-0.4, 0.3, 1.5]])
SCOPE = [2, 0, 1]
MULTIVARIATE = spn.MultivariateGaussian(MEAN, COVARIANCE, SCOPE)


def test_multivariate_peak_and_entropy():
    p, truth = np.array([MULTIVARIATE.parameters]), stats.multivariate_normal(MEAN, COVARIANCE)
    assert_close([MULTIVARIATE.log_peak(p)[0], reference.max_product(MULTIVARIATE, [nan] * 3)], truth.logpdf(MEAN))
    assert_close([MULTIVARIATE.entropy(p)[0], reference.entropy(MULTIVARIATE)], truth.entropy())
    assert_array_equal(reference.log_likelihood(MULTIVARIATE, [[nan] * 3, [inf, 0, nan], [1e308] * 3]), [0, -inf, -inf])


@pytest.mark.parametrize("seen", [[0], [1], [2], [0, 1], [0, 2], [1, 2], [0, 1, 2]])
def test_multivariate_given_any_subset(seen):
    value, row = np.array([0.3, -1, 2])[seen], np.full(3, nan)
    row[np.take(SCOPE, seen)] = value
    marginal = stats.multivariate_normal(MEAN[seen], COVARIANCE[np.ix_(seen, seen)])
    gain = COVARIANCE[:, seen] @ np.linalg.inv(marginal.cov)
    mean, covariance = MEAN + gain @ (value - MEAN[seen]), COVARIANCE - gain @ COVARIANCE[seen]
    assert_close(reference.log_likelihood(MULTIVARIATE, row), marginal.logpdf(value))
    assert_close(reference.mpe(MULTIVARIATE, row)[SCOPE], mean)
    assert_close(reference.max_product(MULTIVARIATE, row), stats.multivariate_normal(MEAN, COVARIANCE).logpdf(mean))
    assert_close(np.array(reference.moments(MULTIVARIATE, row))[:, SCOPE], [mean, covariance.diagonal()])
    x = reference.sample(MULTIVARIATE, 40_000, row, seed=0)[:, SCOPE]
    assert_close(np.vstack([x.mean(axis=0), np.cov(x.T)]), np.vstack([mean, covariance]), atol=0.05)  # 3.5 deviations


def test_a_chow_liu_tree_is_the_product_of_its_conditionals():
    factors = np.random.default_rng(0).dirichlet(np.ones(3), (4, 3)).mT
    parents, scope = [2, 2, -1, 0], [3, 1, 0, 2]
    x = np.array(list(itertools.product(range(3), repeat=4)))
    given = [x[:, scope[parent]] if parent >= 0 else 0 for parent in parents]
    expected = sum(np.log(factors[i, x[:, scope[i]], given[i]]) for i in range(4))
    tree = spn.ChowLiuTree(parents, np.log(factors), scope)
    assert_close(reference.log_likelihood(tree, x), expected)
    assert_close(reference.entropy(tree), stats.entropy(np.exp(expected)))
