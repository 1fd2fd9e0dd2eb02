"""Compiled queries against truths that need no evaluator: enumeration, and SciPy's distributions."""

import itertools

import numpy as np
import pytest
from random_circuits import FINITE, random_circuit
from scipy import stats

import spncompile as spn
from spncompile.circuit import PRODUCT, SUM

NAN = np.nan


def induced_trees(circuit, node=None):
    """Each as (probability, values by variable, sum edges), with a value chosen at every leaf."""
    node = circuit.outputs[0] if node is None else node
    links, parameters = circuit.links_of(node).tolist(), circuit.parameters_of(node)
    if circuit.kind[node] == SUM:
        return [
            (weight * p, values, [(node, at), *edges])
            for at, (weight, child) in enumerate(zip(parameters, links, strict=True))
            for p, values, edges in induced_trees(circuit, child)
        ]
    if circuit.kind[node] == PRODUCT:
        return [
            (
                np.prod([t[0] for t in parts]),
                {v: x for t in parts for v, x in t[1].items()},
                [e for t in parts for e in t[2]],
            )
            for parts in itertools.product(*(induced_trees(circuit, child) for child in links))
        ]
    half = len(parameters) // 2
    masses = {
        "Indicator": lambda: {parameters[0]: 1},
        "Bernoulli": lambda: {0: 1 - parameters[0], 1: parameters[0]},
        "Categorical": lambda: dict(enumerate(parameters)),
        "CategoricalDictionary": lambda: dict(zip(parameters[:half], parameters[half:], strict=True)),
        "Binomial": lambda: dict(enumerate(stats.binom.pmf(np.arange(parameters[0] + 1), *parameters))),
    }[circuit.name_of(node)]()
    return [(mass, {links[0]: value}, []) for value, mass in masses.items() if mass > 0]


@pytest.mark.parametrize(("target", "seed"), [*(("cpu", seed) for seed in range(6)), ("c", 6)])
def test_queries_agree_with_enumeration(target, seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 3, FINITE, selective=seed % 2 == 1, depth=2)
    model, trees = spn.compile(circuit, target), induced_trees(circuit)
    p, states = np.array([t[0] for t in trees]), np.array([[t[1][v] for v in range(3)] for t in trees], float)
    complete = states[rng.choice(len(p), 12, p=p / p.sum())]
    x = np.where(rng.random(complete.shape) < 0.6, NAN, complete)

    def weights(rows):
        return p * (np.isnan(rows[:, None]) | (rows[:, None] == states)).all(axis=2)

    def close(got, expected):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)

    evidence = weights(x).sum(axis=1)
    posterior = weights(x) / evidence[:, None]
    close(model.log_likelihood(x), np.log(evidence))
    close(model.log_conditional(x, [1]), np.log(evidence / weights(np.where([0, 1, 0], x, NAN)).sum(axis=1)))
    inside = ((complete[:, None] - 1 <= states) & (states <= complete[:, None])).all(axis=2)
    close(model.log_probability(complete - 1, complete), np.log(inside @ p))
    close(weights(model.mpe(x)).max(axis=1), weights(x).max(axis=1))
    for variable, values in spn.categories(circuit).items():
        close(model.posteriors(x)[variable], posterior @ (states[:, [variable]] == values))
    close(model.predict_proba(x, label=2), model.posteriors(np.where([1, 1, 0], x, NAN))[2])
    mean = posterior @ states
    close(model.expectation(x), mean)
    close(model.moments(x).variance, (posterior[:, :, None] * (states - mean[:, None]) ** 2).sum(axis=1))
    edges = [(node, at) for node in circuit.sums for at in range(circuit.link_count[node])]
    close(model.flows(x), [posterior.sum(axis=0) @ [edge in tree[2] for tree in trees] for edge in edges])

    distinct, state_of = np.unique(states, axis=0, return_inverse=True)
    if seed % 2 == 1:
        close(model.entropy(), stats.entropy(np.bincount(state_of, p)))
    row = np.isnan(x).sum(axis=1).argmax()
    expected = 40_000 * np.bincount(state_of, posterior[row])
    counts = (model.sample(40_000, evidence=x[row], seed=seed)[:, None] == distinct).all(axis=2).sum(axis=0)
    assert counts.sum() == 40_000
    assert not counts[expected == 0].any()
    assert (abs(counts - expected) <= 4.5 * np.sqrt(expected) + 1).all()


CONTINUOUS = [
    (spn.Gaussian, (1e6, 0.01), stats.norm(1e6, 0.01).cdf),
    (spn.LogNormal, (0.5, 0.7), stats.lognorm(0.7, scale=np.exp(0.5)).cdf),
    (spn.Exponential, (3,), stats.expon(scale=1 / 3).cdf),
    (spn.Gamma, (0.3, 2), stats.gamma(0.3, scale=0.5).cdf),
    (spn.Gamma, (40, 0.1), stats.gamma(40, scale=10).cdf),
    (spn.Uniform, (-1, 3), stats.uniform(-1, 4).cdf),
    (spn.Histogram, ([0, 1, 2, 5], [2, 0, 1]), lambda x: np.interp(x, [0, 1, 2, 5], [0, 0.4, 0.4, 1])),
    (spn.PiecewiseLinear, ([0, 1, 3, 4], [0, 2, 2, 0]), stats.trapezoid(0.25, 0.75, scale=4).cdf),
]
COUNTS = [
    (spn.Poisson, (0.4,), stats.poisson(0.4)),
    (spn.Poisson, (9.9,), stats.poisson(9.9)),
    (spn.Poisson, (10,), stats.poisson(10)),
    (spn.Poisson, (5e4,), stats.poisson(5e4)),
    (spn.Geometric, (0.2,), stats.geom(0.2)),
    (spn.Binomial, (300, 0.3), stats.binom(300, 0.3)),
    (spn.Bernoulli, (0.15,), stats.bernoulli(0.15)),
]


def test_samplers_fit_their_distributions(target):
    leaves = [family(*parameters, scope=at) for at, (family, parameters, _) in enumerate(CONTINUOUS + COUNTS)]
    drawn = spn.compile(spn.Product(leaves), target).sample(100_000, seed=1)
    jitter = np.random.default_rng(0).random(len(drawn))  # spreads a count over its share of the unit interval
    uniforms = [cdf(drawn[:, at]) for at, (_, _, cdf) in enumerate(CONTINUOUS)]
    uniforms += [
        law.cdf(x) - jitter * law.pmf(x) for x, (_, _, law) in zip(drawn.T[len(CONTINUOUS) :], COUNTS, strict=True)
    ]
    assert min(stats.kstest(u, "uniform").pvalue for u in uniforms) > 1e-3
    correlations = np.corrcoef([*stats.rankdata(drawn[1:], axis=0).T, *stats.rankdata(drawn[:-1], axis=0).T])
    assert abs(correlations - np.eye(len(correlations))).max() < 4.5 / np.sqrt(len(drawn))


def test_correlated_draws_follow_the_conditional(target):
    covariance = np.array([[2, 1, 0.5], [1, 3, -1], [0.5, -1, 1.5]])
    model = spn.compile(spn.MultivariateGaussian([1, 2, 3], covariance, [0, 1, 2]), target)
    drawn = model.sample(100_000, evidence=[NAN, 5, NAN], seed=0)[:, ::2]
    gain = covariance[::2, 1] / 3
    conditional = covariance[::2, ::2] - np.outer(gain, covariance[1, ::2])
    whitened = np.linalg.solve(np.linalg.cholesky(conditional), (drawn - ([1, 3] + 3 * gain)).T)
    assert min(stats.kstest(z, "norm").pvalue for z in [*whitened, whitened.sum(axis=0) / np.sqrt(2)]) > 1e-3


@pytest.fixture(scope="module")
def mixed():
    return 0.4 * spn.Gaussian(0, 1, 0) * spn.Poisson(20, 1) + 0.6 * spn.Gamma(2, 1, 0) * spn.Bernoulli(0.3, 1)


def test_a_sample_depends_on_its_seed_and_row_alone(mixed):
    model = spn.compile(mixed, threads=1)
    drawn = model.sample(300_000, seed=2**64 - 1)
    np.testing.assert_array_equal(spn.compile(mixed, threads=3).sample(300_000, seed=2**64 - 1), drawn)
    np.testing.assert_array_equal(model.sample(7, seed=2**64 - 1, first_row=1001), drawn[1001:1008])
    assert not np.isin(model.sample(1000, seed=2**64 - 2)[:, 0], drawn[:, 0]).any()
    assert model.sample(1)[0, 0] != model.sample(1)[0, 0]


def test_impossible_evidence_is_answered_with_nan():
    model, x = spn.compile(spn.Bernoulli(1, 0) * (0.5 * spn.Bernoulli(0.2, 1) + 0.5 * spn.Bernoulli(0.4, 1))), [0, NAN]
    assert model.log_likelihood(x) == -np.inf
    assert model.log_conditional([0, 1], given=[1]) == -np.inf
    for completed in model.mpe(x), model.sample(evidence=x):
        np.testing.assert_array_equal(completed, x)
    answers = (
        model.log_conditional(x, [0]),
        model.posteriors(x)[1],
        model.moments(x),
        model.predict_proba(x, 1),
        model.flows(x),
    )
    assert all(np.isnan(answer).all() for answer in answers)


def test_a_consistent_circuit_has_likelihoods_but_no_flows(target):
    one, coin = spn.Indicator(1, 0), spn.Bernoulli(0.25, 1)
    model = spn.compile(0.5 * spn.Product([one, one, one * coin]) + 0.5 * spn.Indicator(0, 0) * coin, target)
    np.testing.assert_allclose(
        np.exp(model.log_likelihood([[1, 1], [NAN, 1], [NAN, NAN]])), [0.125, 0.25, 1], rtol=1e-6
    )
    with pytest.raises(spn.UnsupportedError, match="decomposable"):
        model.posteriors([NAN, NAN])


def test_what_has_no_exact_answer_is_refused_by_name(mixed):
    correlated = spn.compile(spn.MultivariateGaussian([0, 0], [[1, 0.5], [0.5, 1]], [0, 1]))
    with pytest.raises(spn.UnsupportedError, match="log_probability has no closed form for MultivariateGaussian"):
        correlated.log_probability([0, 0], [1, 1])
    with pytest.raises(spn.UnsupportedError, match="selective"):
        spn.compile(mixed).entropy()
    with pytest.raises(spn.InputError, match="cannot be a label"):
        spn.compile(mixed).predict_proba([0, 1], label=0)


def test_a_column_outside_the_scope_is_left_alone():
    model = spn.compile(spn.Bernoulli(0.75, 0) * spn.Gaussian(3, 1, 2))
    np.testing.assert_array_equal(model.mpe([[NAN, NAN, NAN], [0, 9, NAN]]), [[1, NAN, 3], [0, 9, 3]])
    np.testing.assert_allclose(model.expectation([[NAN, NAN, NAN], [0, 9, NAN]]), [[0.75, NAN, 3], [0, 9, 3]])
