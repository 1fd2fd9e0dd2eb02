"""Fixed point: the proved bound, saturation, and the same bits from every form of the code."""

import itertools
import math
import pickle

import numpy as np
import pytest
from corpus import model_files
from random_circuits import CONTINUOUS, COUNTS, FINITE, random_circuit, random_rows

import spncompile as spn
from spncompile import Bernoulli, Categorical, Gaussian, Product, Sum, reference
from spncompile.circuit import Builder
from spncompile.errors import DataWarning
from spncompile.fixed.format import Softplus
from spncompile.verification import check

KINDS = FINITE, FINITE + COUNTS, CONTINUOUS[:-1]


def assert_within_bound(model, x, max_error):
    """Written apart from `spncompile.verify`, so that each checks the other."""
    proof, got = model.proof(), model.log_likelihood(x)
    expected = reference.log_likelihood(model.circuit, np.where(np.isinf(x), x, model.quantised(x)))
    is_flagged = got == -np.inf
    assert proof.error <= max_error
    assert (expected[is_flagged] <= proof.floor).all()
    assert (abs(got[~is_flagged] - expected[~is_flagged]) <= proof.error).all()
    return is_flagged


def random_case(seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, int(rng.integers(1, 7)), KINDS[seed % 3], outputs=1 if seed % 5 else 3)
    queries = {"log_likelihood": ()} | ({"predict_proba": (None,)} if len(circuit.outputs) > 1 else {"mpe": ()})
    if len(circuit.outputs) == 1 and (labels := list(spn.categories(circuit))):
        queries["predict_proba"] = (labels[0],)
    return circuit, random_rows(rng, circuit, 300), float(rng.choice([1, 0.1, 0.01, 1e-3, 1e-4])), queries


@pytest.mark.parametrize("seed", range(36))
def test_the_bound_holds_on_random_circuits(seed):
    circuit, x, max_error, queries = random_case(seed)
    model = spn.compile(circuit, precision="fixed", max_error=max_error)
    assert_within_bound(model, x, max_error)
    for query, arguments in queries.items():
        assert (result := check(model, query, x, *arguments)).passed, result
        assert model.proof(query, *arguments).error <= max_error


@pytest.mark.parametrize("seed", range(100, 109))
def test_every_form_gives_the_same_bits(seed):
    circuit, x, max_error, queries = random_case(seed)
    vectors = spn.compile(circuit, max_error=max_error)
    for optimize in ("size", "speed"):
        scalars = spn.compile(circuit, "c", max_error=max_error, optimize=optimize)
        for query, arguments in queries.items():
            np.testing.assert_array_equal(
                getattr(scalars, query)(x, *arguments), getattr(vectors, query)(x, *arguments)
            )


@pytest.mark.slow
@pytest.mark.parametrize("file", model_files(main_only=True))
def test_the_corpus_is_within_a_hundredth_of_a_nat(file):
    circuit, (x, expected) = file.load(), file.cases()
    if "MultivariateGaussian" in circuit.leaf_counts:
        with pytest.raises(spn.UnsupportedError, match="no form for MultivariateGaussian"):
            spn.compile(circuit, precision="fixed")
        return
    model = spn.compile(circuit, precision="fixed")
    is_flagged = assert_within_bound(model, x, 0.01)
    assert np.count_nonzero(is_flagged & (expected > -np.inf)) <= 3  # the far outliers
    got = model.log_likelihood(x) + circuit.log_partition
    np.testing.assert_allclose(got[~is_flagged], expected[~is_flagged], atol=0.01, rtol=0)


@pytest.mark.parametrize("max_error", [0.5, 0.01, 1e-4])
def test_probabilities_sum_to_one_over_every_row(max_error):
    rng = np.random.default_rng(1)
    products = [Product([Categorical(rng.dirichlet([1] * 3), v) for v in range(5)]) for _ in range(21)]
    model = spn.compile(Sum(rng.dirichlet([1] * 21), products), max_error=max_error)
    rows = np.array(list(itertools.product([0, 1, 2, np.nan], repeat=5)))
    assert not assert_within_bound(model, rows, max_error).any()
    assert abs(np.logaddexp.reduce(model.log_likelihood(rows[~np.isnan(rows).any(axis=1)]))) <= max_error


@pytest.mark.parametrize("fraction", range(1, 19))
def test_the_softplus_error_covers_every_gap(fraction):
    table, gaps = Softplus(fraction), np.arange(24 << fraction)
    held = np.minimum(gaps, table.last)
    left, right = (table.table.astype(int)[(held >> table.shift) + at] for at in (0, 1))
    gain = left - (((left - right) * (held % (1 << table.shift)) + (1 << table.shift) // 2) >> table.shift)
    worst = abs(gain * 2.0**-fraction - np.logaddexp(0, -gaps * 2.0**-fraction)).max()
    assert table.error / 3 < worst <= table.error <= 2 * 2.0**-fraction


@pytest.mark.parametrize(
    "leaves",
    [
        [Gaussian(1000000.1234, 0.01, 0), Gaussian(1000000.2, 0.03, 0)],
        [Gaussian(0, 1, 0), Gaussian(0.25, 1e-6, 0), Gaussian(0.5, 1e-12, 0)],
        [Gaussian(1e-20, 1e-21, 0), Gaussian(-1e-20, 1e-22, 0)],
        [Gaussian(1e20, 1e19, 0)],
        [spn.LogNormal(3, 2, 0), spn.LogNormal(-1, 0.01, 0)],
        [spn.Gamma(0.01, 1e12, 0), spn.Gamma(300, 1e13, 0)],
        [spn.Exponential(1e-3, 0), Gaussian(-5, 100, 0)],
        [spn.Poisson(3000, 0), spn.Poisson(0.001, 0), spn.Geometric(0.01, 0)],
        [spn.PiecewiseLinear([0, 1e-3, 1, 1000], [0, 5, 1e-9, 0], scope=0)],
        [spn.CategoricalDictionary({0.1: 0.5, 1e15: 0.5}, 0), Bernoulli(1e-200, 0)],
    ],
    ids=lambda leaves: type(leaves[0]).__name__,
)
@pytest.mark.filterwarnings("ignore:variable 0 is rounded")
def test_awkward_leaves_on_the_integers_around_their_mass(leaves):
    circuit = Sum(np.full(len(leaves), 1 / len(leaves)), leaves)
    model = spn.compile(circuit, max_error=0.02)
    samples = reference.sample(circuit, 2000, seed=0)
    step = model._source.grid.scales[0].step
    edges = np.add.outer([0, 1e-3, 1, 1000], step * np.arange(-40, 40)).reshape(-1, 1)
    is_flagged = assert_within_bound(model, np.vstack([samples, samples + step, samples * 3, edges]), 0.02)
    assert is_flagged[:2000].mean() < 0.01


@pytest.mark.parametrize(
    ("leaf", "density"),
    [(spn.Uniform(-1e10, 0, 0), 1e-10), (spn.PiecewiseLinear([-1e10, 0], [0, 2e-10], scope=0), 2e-10)],
)
def test_a_support_that_ends_at_zero_with_steps_above_one(leaf, density):
    model = spn.compile(leaf, precision="fixed")
    assert model.integers([[0.0], [1e-3]]).tolist() == [[0], [1]]
    assert model.log_likelihood([[0.0], [1e-3]]) == pytest.approx([math.log(density), -np.inf], abs=0.01)


def test_rounding_keeps_a_value_on_its_side_of_zero():
    skewed = spn.compile(spn.LogNormal(0, 3, 0), max_error=0.02)  # its mode is an eighth of a step
    assert (skewed.log_likelihood([[1e-5], skewed.mpe([np.nan])]) > 0).all() and skewed.log_likelihood([0.0]) == -np.inf
    waiting = spn.compile(spn.Exponential(1, 0), precision="fixed")
    assert waiting.log_likelihood([[-1e-12], [0], [1e-12]]) == pytest.approx([-np.inf, 0, 0], abs=0.01)


@pytest.mark.parametrize(
    "circuit",
    [
        0.5 * Gaussian(0, 1, 1) + 0.5 * Gaussian(1e12, 1, 1),
        spn.Gamma(0.1, 1, 1),
        spn.Histogram([0, 1e-12, 1e6], [5e11, 5e-7], scope=1),
    ],
)
def test_steps_that_are_too_coarse_for_a_leaf_are_pointed_out(circuit):
    with pytest.warns(DataWarning, match="variable 1 is rounded to steps of"):
        spn.compile(Gaussian(0, 1, 0) * circuit, precision="fixed")


@pytest.mark.filterwarnings("error")
def test_ordinary_leaves_get_no_warning():
    whole_bins = spn.Histogram([0, 1, 2], [0.5, 0.5], scope=2)
    spn.compile(Gaussian(1e6, 0.01, 0) * spn.Gamma(0.5, 3, 1) * whole_bins * spn.LogNormal(0, 1, 3), precision="fixed")


def test_the_range_is_never_traded_down_to_the_circuits_own_samples():
    """One likely level and many unlikely ones, as in an image: a usual row costs four nats a variable."""
    rng = np.random.default_rng(0)
    circuit = Product([Categorical([0.4, *0.6 * rng.dirichlet([50] * 255)], v) for v in range(1100)])
    with pytest.raises(spn.UnsupportedError, match="the best is"):
        spn.compile(circuit, max_error=0.01)
    model = spn.compile(circuit, max_error=0.02)
    assert not assert_within_bound(model, reference.sample(circuit, 8, seed=0), 0.02).any()


def test_outliers_saturate_and_never_wrap():
    model = spn.compile(Gaussian(0, 1, 0), precision="fixed")
    assert model.log_likelihood([20.0]) == pytest.approx(-200.9189385332, abs=0.01)
    scores = model.log_likelihood(np.geomspace(1e-3, 1e300, 5000)[:, None])
    assert (scores[1:] <= scores[:-1]).all() and scores[-1] == -np.inf
    assert model.quantised([1e9]) == np.inf and np.isnan(model.quantised([np.nan]))


def test_close_classes_far_from_their_peaks():
    """The two scores are -200 and -200.5, up to a constant."""
    builder = Builder()
    classes = [builder.leaf(Gaussian, [0], [mean, 1]) for mean in (0, 20 - math.sqrt(401))]
    model = spn.compile(builder.build(classes), max_error=0.001)
    assert model.predict_proba([20.0])[0] == pytest.approx(0.6224593312, rel=0.001)
    assert np.isnan(model.predict_proba([1e6])).all()


def test_values_that_no_integer_stands_for():
    floored = spn.Histogram([0, 0.1, 1], [5, 5 / 9], scope=1, floor=0.01)
    model = spn.compile(Bernoulli(0.25, 0) * floored, precision="fixed")
    x = [[0.5, 0], [2, 0], [1, np.inf], [1, 1e300], [1, 0.1], [1, np.nextafter(0.1, 0)]]
    expected = [-np.inf] * 3 + list(np.log([0.25 * 0.01, 0.25 * 5 / 9, 0.25 * 5]))
    np.testing.assert_allclose(model.log_likelihood(x), expected, atol=0.01)
    np.testing.assert_allclose(model.mpe([[np.nan, np.inf], [np.nan, 0.3]]), [[np.nan, np.inf], [0, 0.3]])


def test_an_unreachable_bound_is_refused_with_the_best():
    circuit = 0.5 * Gaussian(0, 1, 0) + 0.5 * Gaussian(1, 2, 0)
    with pytest.raises(spn.UnsupportedError, match="the best is") as refusal:
        spn.compile(circuit, max_error=1e-12)
    best = float(str(refusal.value).split()[-1])
    assert_within_bound(spn.compile(circuit, max_error=best), reference.sample(circuit, 1000, seed=0), best)
    with pytest.raises(spn.UnsupportedError):
        spn.compile(circuit, max_error=best * 0.9)


def test_a_looser_bound_gets_narrower_words():
    circuit = random_circuit(np.random.default_rng(3), 5, FINITE)
    bits = [spn.compile(circuit, max_error=error).proof().format.bits for error in (0.1, 0.01, 0.001)]
    assert bits[0] < bits[1] < bits[2]
    assert spn.compile(circuit, max_error=1e308).proof() == spn.compile(circuit, max_error=100).proof()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": 0}, "positive number"),
        ({"max_error": float("nan")}, "positive number"),
        ({"max_error": 10**400}, "positive number"),
        ({"max_error": "0.1"}, "positive number"),
        ({"max_error": 0.1, "precision": "float32"}, "is for precision 'fixed'"),
        ({"precision": "fixed", "changeable": True}, "cannot be changeable"),
        ({"precision": "fixed", "target": "cuda"}, "no precision 'fixed'"),
        ({"optimize": "size"}, "'cpu' has no option 'optimize'"),
        ({"target": "c", "optimize": "both"}, "'size' or 'speed'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(spn.Error, match=message):
        spn.compile(Bernoulli(0.5, 0), **options)


def test_what_has_no_fixed_form_is_refused_by_name():
    with pytest.raises(spn.UnsupportedError, match="variable 0: it has discrete and continuous"):
        spn.compile(0.5 * Bernoulli(0.5, 0) + 0.5 * Gaussian(0, 1, 0), precision="fixed")
    with pytest.raises(spn.UnsupportedError, match="variable 0: its LogNormal leaves"), pytest.warns(DataWarning):
        spn.compile(spn.LogNormal(0, 5, 0), precision="fixed")
    model = spn.compile(Bernoulli(0.5, 0), precision="fixed")
    others = lambda x: model.sample(evidence=x), lambda _: model.proof("entropy")
    for query in (model.posteriors, model.expectation, model.flows, *others):
        with pytest.raises(spn.UnsupportedError, match="needs a float precision"):
            query([[1.0]])


def test_a_model_pickles_with_its_bound():
    model = spn.compile(Gaussian(0, 1, 0) * Bernoulli(0.3, 1), max_error=0.3)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.proof() == model.proof() and copy.log_likelihood([0.3, 1]) == model.log_likelihood([0.3, 1])
    assert model.log_likelihood(np.empty((0, 2))).shape == (0,)
