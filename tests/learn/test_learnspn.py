import inspect
import itertools
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import expon, norm, poisson

import spncompile as spn
from spncompile.circuit import PRODUCT, SUM
from spncompile.circuit.levels import levels
from spncompile.learn import learnspn
from spncompile.reference import log_likelihood

TESTS = "g", "poisson", "rdc"


def noisy_copies(random, rows, columns):
    return ((random.random((rows, 1)) < 0.4) ^ (random.random((rows, columns)) < 0.1)).astype(float)


def mixed(rows, seed=0, missing=0.1):
    random = np.random.default_rng(seed)
    group = random.integers(3, size=rows)
    numbers = [random.normal(4 * group, 1), random.exponential(1 + group), random.poisson(1 + 5 * group), group == 1]
    x = np.column_stack([*numbers, 2 * group + 1]).astype(float)
    return np.where(random.random(x.shape) < missing, np.nan, x)


def scope_of(circuit, node):
    links = circuit.links_of(node).tolist()
    return set(links) if circuit.kind[node] > PRODUCT else set().union(*(scope_of(circuit, child) for child in links))


@pytest.mark.parametrize("test", TESTS)
def test_independent_blocks_are_separated(test):
    random = np.random.default_rng(0)
    x = np.hstack([noisy_copies(random, 2000, 3), noisy_copies(random, 2000, 3)])[:, [0, 3, 1, 4, 2, 5]]
    circuit = learnspn(x, test=test)
    assert circuit.kind[root := circuit.outputs[0]] == PRODUCT
    assert sorted(sorted(scope_of(circuit, child)) for child in circuit.links_of(root)) == [[0, 2, 4], [1, 3, 5]]


@pytest.mark.parametrize("test", TESTS)
def test_the_circuit_is_flat_sums_to_one_and_rules_nothing_out(test):
    random = np.random.default_rng(1)
    x = np.hstack([bits := noisy_copies(random, 300, 5), bits[:, :2].sum(axis=1, keepdims=True), np.zeros((300, 1))])
    x[random.random(x.shape) < 0.1] = np.nan
    circuit = learnspn(x, test=test, min_rows=10)
    p = np.exp(log_likelihood(circuit, list(itertools.product(*[range(2)] * 5, range(3), range(2)))))
    assert (p.sum(), p.min() > 0, circuit.log_partition) == (pytest.approx(1), True, pytest.approx(0))
    assert any(kind == SUM for kind, _, _ in circuit.blocks)
    assert all(kind not in circuit.kind[children] for kind, _, children in circuit.blocks)


@pytest.mark.parametrize("leaves", ["auto", "parametric", "piecewise"])
def test_densities_integrate_to_one(leaves):
    circuit = learnspn(mixed(600), leaves=leaves, min_rows=100, threshold=0.3, smoothing=1)
    assert ("PiecewiseLinear" in circuit.leaf_counts) == (leaves != "parametric")
    for column, grid in (1, np.linspace(-40, 40, 40_001)), (2, np.arange(-1.0, 200)):
        x = np.full((len(grid), 5), np.nan)
        x[:, column] = grid
        assert np.trapezoid(np.exp(log_likelihood(circuit, x)), grid) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("test", TESTS)
def test_a_mixed_table_with_holes_comes_near_its_true_likelihood(test):
    x = mixed(1000, seed=1, missing=0)
    group = (x[:, 4] - 1) / 2
    true = (
        norm.logpdf(x[:, 0], 4 * group) + expon.logpdf(x[:, 1], 0, 1 + group) + poisson.logpmf(x[:, 2], 1 + 5 * group)
    )
    gap = (true - np.log(3) - log_likelihood(learnspn(mixed(3000), test=test), x)).mean()
    assert 0 < gap < 0.4  # without structure it is over 2


def test_values_out_of_range_are_possible_and_constants_are_not_certain():
    x = np.c_[mixed(500), np.full(500, 2.5), np.full(500, 7), np.round(np.linspace(0, 1, 500)) * 1e6 + 0.5]
    circuit = learnspn(x, leaves="piecewise")
    rows = [[1e4, -5, 900, 1, 1, 2.6, 0, -3], x[0], [0, 1, 1, 0, 1, 2.5, 7, 0.5]]
    for scores in log_likelihood(circuit, rows), spn.compile(circuit).log_likelihood(np.array(rows)):
        assert np.isfinite(scores).all() and scores.max() < 0


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize(
    "x",
    [[[1, 2.5, 7]], [[0.5], [0.5]], np.zeros((100, 3)), np.where(np.eye(40), 1.5, np.nan), np.eye(40)[:, :3] * 1e99],
    ids=["one row", "one column", "zeros", "nearly empty", "huge"],
)
def test_degenerate_tables_give_sound_models(x, test):
    assert np.isfinite(log_likelihood(learnspn(x, test=test), x)).all()


def test_a_label_makes_a_classifier():
    x = mixed(400, seed=1, missing=0)
    classes = spn.reference.predict_proba(learnspn(mixed(600)[:, [0, 2, 4]], label=2), x[:, [0, 2, 4]], 2).argmax(1)
    assert (2 * classes + 1 == x[:, 4]).mean() > 0.96


def test_smoothing_does_not_hand_a_rare_class_to_the_common_one():
    labels = np.repeat([0, 1], [300, 5])
    x = np.column_stack([np.random.default_rng(0).normal(20 * labels), labels])
    assert spn.reference.predict_proba(learnspn(x, label=1, smoothing=20), [20, np.nan], 1)[1] > 0.999


def test_the_seed_decides():
    first, again, other = (learnspn(mixed(200), seed=seed).fingerprint for seed in (1, 1, 2))
    assert first == again != other


def test_max_edges_bounds_the_size():
    x = noisy_copies(np.random.default_rng(0), 1000, 12)
    assert learnspn(x, threshold=1, min_rows=5).edges > 100 >= learnspn(x, threshold=1, max_edges=100).edges > 12


@pytest.mark.filterwarnings("ignore:.*lies far")
def test_depth_needs_no_recursion():
    x = np.triu(np.ones((150, 150))) * 4.0 ** np.arange(150)[:, None] + 0.5
    x = np.c_[x.max(axis=1), -x.max(axis=1)]
    learnspn(x[:5])  # imports need a deeper stack
    limit, depth = sys.getrecursionlimit(), len(inspect.stack(0))
    sys.setrecursionlimit(depth + 40)
    try:
        circuit = learnspn(x, min_rows=5, threshold=0.3, smoothing=1)
    finally:
        sys.setrecursionlimit(limit)
    assert circuit.link_count.max() > 60  # each split takes off a row or two, and the sums are merged
    assert max(levels(circuit)) <= 3


@pytest.mark.parametrize(
    "setting",
    [{"test": "t"}, {"leaves": "x"}, {"min_rows": 0}, {"smoothing": 0}, {"threshold": 2.0}, {"max_edges": 1}],
    ids=lambda setting: next(iter(setting)),
)
def test_bad_settings_are_refused(setting):
    with pytest.raises(spn.InputError, match=next(iter(setting))):
        learnspn(mixed(20), **setting)


@pytest.mark.slow
@pytest.mark.skipif("SPNCOMPILE_CORPUS" not in os.environ, reason="needs the corpus")
@pytest.mark.parametrize("name", ["nltcs", "plants", "baudio", "jester", "bnetflix", "dna"])
def test_defaults_reach_the_published_likelihoods(name):
    from benchmarks.learnspn import PUBLISHED

    data = np.load(Path(os.environ["SPNCOMPILE_CORPUS"], "binary", f"{name}.npz"))
    assert spn.compile(learnspn(data["train"])).log_likelihood(data["test"]).mean() > 1.02 * PUBLISHED[name]
