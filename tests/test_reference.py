"""The reference's queries, against a list of all induced trees and against worked examples."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_circuits import ALL, FINITE, random_circuit, random_rows
from scipy import stats

import spncompile as spn
from spncompile import Bernoulli, Categorical, Gaussian, Indicator, Product, Sum, reference
from spncompile.arrays import log
from spncompile.circuit import PRODUCT, SUM, Builder
from spncompile.leaves import FAMILIES
from spncompile.reference import sweeps

nan, inf = np.nan, np.inf
M = 0.25 * Bernoulli(0.2, 0) * Bernoulli(0.5, 1) + 0.75 * Bernoulli(0.6, 0) * Bernoulli(0.1, 1)
ROW_QUERIES = [reference.log_likelihood, reference.max_product, reference.mpe, reference.expectation]


def assert_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=1e-10, atol=1e-12)


def masses(family, p):
    match family:
        case "Indicator":
            return {p[0]: 1.0}
        case "Bernoulli":
            return {0: 1 - p[0], 1: p[0]}
        case "Categorical":
            return dict(enumerate(p))
        case "CategoricalDictionary":
            return dict(zip(*np.split(p, 2), strict=True))
    n, chance = int(p[0]), p[1]
    return {k: math.comb(n, k) * chance**k * (1 - chance) ** (n - k) for k in range(n + 1)}


class Enumeration:
    """Every way for a small discrete circuit to produce a row: its probability, the row, and the sum edges taken."""

    def __init__(self, seed, **options):
        self.rng = np.random.default_rng(seed)
        self.circuit = circuit = random_circuit(self.rng, 3, FINITE, **options)
        self.x = random_rows(self.rng, circuit, 40)
        parents, ways = circuit.sum_edges()[0].tolist(), []
        for node in range(circuit.nodes):
            links, p = circuit.links_of(node).tolist(), circuit.parameters_of(node)
            if circuit.kind[node] == SUM:
                edges = enumerate(zip(p, links, strict=True), parents.index(node))
                found = [(w * q, row, (*path, edge)) for edge, (w, child) in edges for q, row, path in ways[child]]
            elif circuit.kind[node] == PRODUCT:
                found = [(1.0, {}, ())]
                for child in links:
                    found = [(q * r, a | b, c + d) for (q, a, c), (r, b, d) in itertools.product(found, ways[child])]
            else:
                found = [(q, {links[0]: value}, ()) for value, q in masses(circuit.name_of(node), p).items()]
            ways.append([way for way in found if way[0] > 0])
        chances, rows, paths = zip(*ways[circuit.outputs[0]], strict=True)
        self.chances = np.array(chances)
        self.rows = np.array([[row[variable] for variable in range(3)] for row in rows], float)
        self.paths = np.zeros((len(paths), len(parents)))
        for way, path in enumerate(paths):
            self.paths[way, list(path)] = 1

    def joint(self, x):
        """(rows, ways)"""
        return self.chances * ((x[:, None] == self.rows) | np.isnan(x[:, None])).all(axis=2)

    def log_likelihood(self, x):
        return log(self.joint(x).sum(axis=1))

    def posterior(self, x):
        with np.errstate(invalid="ignore"):
            return self.joint(x) / self.joint(x).sum(axis=1, keepdims=True)

    def distribution(self, x):
        """The probability of each completion of one row."""
        totals = Counter()
        for row, chance in zip(self.rows.tolist(), self.posterior(x[None])[0], strict=True):
            totals[tuple(row)] += chance
        return +totals


@pytest.fixture(scope="module", params=range(40))
def truth(request):
    return Enumeration(request.param)


def test_log_likelihood(truth):
    assert_close(reference.log_likelihood(truth.circuit, truth.x), truth.log_likelihood(truth.x))


def test_log_conditional(truth):
    with np.errstate(invalid="ignore"):
        expected = truth.log_likelihood(truth.x) - truth.log_likelihood(truth.x + np.array([0, nan, 0]))
    assert_close(reference.log_conditional(truth.circuit, truth.x, given=[0, 2]), expected)


def test_log_probability(truth):
    lower = truth.rng.choice([nan, -inf, -2, 0, 0.1, 0.5, 1], (60, 3))
    upper = truth.rng.choice([nan, inf, 0, 1, 1.5, 2, 1000], (60, 3))
    outside = ((truth.rows < lower[:, None]) | (truth.rows > upper[:, None])).any(axis=2)
    assert_close(reference.log_probability(truth.circuit, lower, upper), log(~outside @ truth.chances))


def test_max_product_and_mpe(truth):
    best = truth.joint(truth.x).max(axis=1)
    assert_close(reference.max_product(truth.circuit, truth.x), log(best))
    completed = reference.mpe(truth.circuit, truth.x)
    assert_close(log(truth.joint(completed).max(axis=1)), log(best))
    is_filled = np.isnan(truth.x) & (best > 0)[:, None]
    assert_array_equal(completed[~is_filled], truth.x[~is_filled])
    assert np.isfinite(completed[is_filled]).all()


def test_posteriors_and_class_probabilities(truth):
    posteriors = reference.posteriors(truth.circuit, truth.x)
    assert list(posteriors) == [0, 1, 2]
    for variable, values in spn.categories(truth.circuit).items():
        has_value = truth.rows[:, [variable]] == values
        assert_close(posteriors[variable], truth.posterior(truth.x) @ has_value)
        unlabelled = np.where(np.arange(3) == variable, nan, truth.x)
        assert_close(reference.predict_proba(truth.circuit, truth.x, variable), truth.posterior(unlabelled) @ has_value)


def test_moments(truth):
    posterior = truth.posterior(truth.x)
    mean = posterior @ truth.rows
    variance = (posterior[..., None] * (truth.rows - mean[:, None]) ** 2).sum(axis=1)
    assert_close(reference.moments(truth.circuit, truth.x), (mean, variance))
    assert_close(reference.expectation(truth.circuit, truth.x), mean)


def test_flows(truth):
    possible = truth.x[truth.log_likelihood(truth.x) > -inf]
    assert_close(reference.flows(truth.circuit, possible), truth.posterior(possible).sum(axis=0) @ truth.paths)


@pytest.mark.parametrize("observed", [[], [1]])
def test_samples_fit_the_posterior(truth, observed):
    evidence = np.where(np.isin(range(3), observed), truth.rows[truth.chances.argmax()], nan)
    expected = truth.distribution(evidence)
    drawn = Counter(map(tuple, reference.sample(truth.circuit, 4000, evidence, seed=1).tolist()))
    assert drawn.keys() <= expected.keys()
    counts, chances = np.transpose([(drawn[row], min(chance, 1)) for row, chance in expected.items()])
    assert np.minimum(stats.binom.cdf(counts, 4000, chances), stats.binom.sf(counts - 1, 4000, chances)).min() > 1e-6


@pytest.mark.parametrize("seed", range(20))
def test_entropy(seed):
    truth = Enumeration(seed, selective=True)
    assert_close(reference.entropy(truth.circuit), stats.entropy(list(truth.distribution(np.full(3, nan)).values())))


def test_random_circuits_reach_every_family():
    circuits = (random_circuit(np.random.default_rng(seed)) for seed in range(40))
    assert {name for circuit in circuits for name in circuit.leaf_counts} == {*FAMILIES} == {*ALL} - {"ChowLiuTree"}


@pytest.mark.parametrize("seed", range(40))
def test_identities_hold_for_every_family(seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng)
    x = random_rows(rng, circuit, 60)
    likelihood = reference.log_likelihood(circuit, x)
    assert (likelihood < inf).all()
    assert_close(reference.max_product(circuit, reference.mpe(circuit, x)), reference.max_product(circuit, x))
    completed = reference.sample(circuit, evidence=x, seed=seed)
    assert_array_equal(reference.log_likelihood(circuit, completed) > -inf, likelihood > -inf)
    assert_array_equal(np.isnan(reference.moments(circuit, x).variance).any(axis=1), likelihood == -inf)


@pytest.mark.parametrize("query", [*ROW_QUERIES, reference.flows])
def test_chunks_do_not_change_results(query, monkeypatch):
    rng = np.random.default_rng(3)
    circuit = random_circuit(rng)
    x = reference.sample(circuit, 20, seed=0) + rng.choice([0, nan], (20, 4))
    whole = query(circuit, x)
    monkeypatch.setattr(sweeps, "CHUNK_VALUES", 3 * circuit.nodes)
    monkeypatch.setattr(sweeps, "LEAVES_AT_ONCE", 2)
    assert_close(query(circuit, x), whole)


@pytest.mark.parametrize("query", ROW_QUERIES)
def test_shapes_of_one_row_and_of_none(query):
    x = np.array([[1, nan]])
    assert_close(query(M, x[0]), query(M, x)[0])
    assert query(M, x[:0]).shape == (0, *query(M, x).shape[1:])
    assert_array_equal(x, [[1, nan]])


@pytest.mark.parametrize(
    ("model", "row", "expected"),
    [
        (Product([Bernoulli(0.1, i) for i in range(400)]), [1] * 400, -921.0340371976),
        (0.5 * Gaussian(0, 1, 0) + 0.5 * Gaussian(1, 1, 0), [100], -4902.1120857138),
        (0.5 * Categorical([0, 1], 0) + 0.5 * Categorical([0, 1], 0), [0], -inf),
        (0 * Gaussian(50, 1, 0) + 1 * Gaussian(0, 1, 0), [50], -1250.9189385332),
        (Gaussian(0, 1e-30, 0), [0], 68.1586142566),
        (Gaussian(0, 1e-30, 0), [1e300], -inf),
        (Gaussian(1000000.1234, 0.01, 0), [1000000.1234], 3.6862316528),
        (Categorical([0.25, 0.75], 0), [-0.0], -1.3862943611),
        (Bernoulli(0.5, 1), [inf, 1], -0.6931471806),
        (M, [1, 1], -2.6592600369),
        (M, [1, nan], -0.6931471806),
    ],
)
def test_known_likelihoods(model, row, expected):
    assert_close(reference.log_likelihood(model, row), expected)


def test_a_dense_block_keeps_a_sum_far_below_its_neighbours():
    builder = Builder()
    leaves = builder.leaves(Gaussian, 0, [[0, 1], [100, 1]])
    circuit = builder.build(builder.sums(leaves, [[1, 0], [0, 1], [1e-300, 1]]))
    assert_close(reference.log_likelihood(circuit, [0]), stats.norm.logpdf(0) + np.array([0, -5000, np.log(1e-300)]))


def test_weights_still_count_at_a_far_outlier():
    model = 0.25 * Gaussian(0, 1, 0) * Indicator(0, 1) + 0.75 * Gaussian(0, 1, 0) * Indicator(1, 1)
    assert_close(reference.posteriors(model, [1e20, nan])[1], [0.25, 0.75])
    assert reference.sample(model, 4000, [1e20, nan], seed=0)[:, 1].mean() == pytest.approx(0.75, abs=0.03)


def test_mpe_maximises_on_the_way_up_and_takes_the_first_on_a_tie():
    either = 0.5 * Indicator(0, 1) + 0.5 * Indicator(1, 1)
    model = 0.6 * Indicator(0, 0) * either + 0.4 * Indicator(1, 0) * Indicator(0, 1)
    assert_array_equal(reference.mpe(model, [[nan, nan], [0, nan]]), [[1, 0], [0, 0]])


def test_variance_is_free_of_cancellation():
    mean, variance = reference.moments(0.3 * Gaussian(1e12, 1e-3, 1) + 0.7 * Gaussian(1e12 + 1, 1e-3, 1), [nan, nan])
    assert_close(mean, [nan, 1e12 + 0.7])
    assert_close(variance, [nan, 0.21 + 1e-6])


def test_impossible_evidence_is_said_with_nan():
    x = np.array([[2, nan], [1, nan]])
    assert_close(reference.log_conditional(M, x, given=0), [nan, 0])
    assert_close(reference.posteriors(M, x)[0], [[nan, nan], [0, 1]])
    assert_close(reference.predict_proba(M, x, label=1), [[nan, nan], [0.86, 0.14]])
    assert_close(reference.expectation(M, x), [[nan, nan], [1, 0.14]])
    assert_close(reference.flows(M, x), [nan, nan])
    assert_array_equal(reference.mpe(M, x), [[2, nan], [1, 0]])
    assert_array_equal(reference.sample(M, evidence=x[0]), [2, nan])


def test_several_outputs_are_classes_with_their_masses_as_priors():
    outputs = [Categorical([1, 1, 0], 0), Categorical([2, 4, 0], 0)]
    assert_close(reference.log_likelihood(outputs, [[1]]), np.log([[1 / 2, 2 / 3]]))
    assert_close(reference.log_probability(outputs, [-inf], [0]), np.log([1 / 2, 1 / 3]))
    assert_close(reference.predict_proba(outputs, [[1], [nan], [2]]), [[0.2, 0.8], [0.25, 0.75], [nan, nan]])


def test_a_seed_fixes_the_samples():
    first, again, other = (reference.sample(M, 50, seed=seed) for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()


@pytest.mark.parametrize(
    ("query", "arguments", "error", "message"),
    [
        (reference.log_likelihood, (M, [1, 1, 1]), spn.InputError, "3 columns"),
        (reference.log_conditional, (M, [1, 1], [2]), spn.InputError, "no column 2"),
        (reference.sample, (M,), spn.InputError, "how many"),
        (reference.sample, (M, 1, None, -1), spn.InputError, "seed"),
        (reference.predict_proba, (M, [1, 1]), spn.InputError, "either a label"),
        (reference.predict_proba, ([M, M], [1, 1], 0), spn.InputError, "either a label"),
        (reference.predict_proba, (Gaussian(0, 1, 0), [1], 0), spn.InputError, "finitely many"),
        (reference.posteriors, (Gaussian(0, 1, 0), [1]), spn.UnsupportedError, "finitely many"),
        (reference.expectation, ([M, M], [1, 1]), spn.UnsupportedError, "expectation needs one output"),
        (reference.entropy, (M,), spn.UnsupportedError, "selective"),
        (reference.log_probability, (spn.MultivariateGaussian([0], [[1]], [0]), [0], [1]), spn.Error, "closed form"),
    ],
)
def test_refusals(query, arguments, error, message):
    with pytest.raises(error, match=message):
        query(*arguments)


def test_a_shared_node_is_visited_once():
    node = Gaussian(0, 1, 0)
    for _ in range(64):
        node = Sum([0.5, 0.5], [node, node])
    assert_close(reference.log_likelihood(node, [0]), -0.9189385332)
    assert_close(reference.flows(node, [0]), np.full(128, 0.5))
    assert_close(reference.moments(node, [nan]), ([0], [1]))
    assert_array_equal(reference.mpe(node, [nan]), [0])
