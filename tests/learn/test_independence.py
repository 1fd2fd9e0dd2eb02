import numpy as np
import pytest
from scipy.stats import chi2, chi2_contingency
from scipy.stats.contingency import crosstab

from spncompile.learn import independence

NUMBERS = np.zeros(2, int)


@pytest.mark.parametrize(("sizes", "missing"), [([2] * 5, 0), ([2] * 5, 0.2), ([2, 3, 5, 4, 2], 0.2)])
def test_g_is_twice_the_rows_times_the_mutual_information(sizes, missing):
    random = np.random.default_rng(0)
    x = (random.integers(sizes, size=(200, 5)) * (random.random((200, 1)) < 0.7)).astype(np.float32)
    x[random.random(x.shape) < missing] = np.nan
    x[:, 4] = 1
    g, freedom = independence.g_statistics(x, np.array(sizes))
    dependent = independence.g_test(x, np.array(sizes), 3)
    for i, j in np.ndindex(5, 5):
        counts = crosstab(*x[~np.isnan(x[:, i] + x[:, j])][:, [i, j]].T).count
        joint = counts / counts.sum()
        ratio = joint / np.outer(joint.sum(1), joint.sum(0))
        assert g[i, j] == pytest.approx(2 * counts[counts > 0] @ np.log(ratio[counts > 0]), abs=1e-9)
        scipy = chi2_contingency(counts, correction=False, lambda_="log-likelihood")
        assert (freedom[i, j], dependent[i, j]) == (scipy.dof, scipy.pvalue <= chi2.sf(6, 1))


def test_instability_holds_its_level_and_finds_a_shifting_rate():
    random = np.random.default_rng(0)
    x = random.poisson(4, (500, 100)).astype(float)
    p = np.array([independence.instability(x, z) for z in x.T])[~np.eye(100, dtype=bool)]
    assert 0.035 < (p <= 0.05).mean() < 0.06
    assert (p <= 0.001).mean() < 0.003
    x[:, 1] = random.poisson(x[:, 0] + 1)
    assert np.argwhere(np.triu(independence.instability_test(x[:, :5], 0.001), 1)).tolist() == [[0, 1]]


def test_a_p_value_that_underflows_joins_the_pair():
    x = np.random.default_rng(0).integers(2, size=(5000, 1)).repeat(2, axis=1).astype(float)
    assert independence.instability(x, x[:, 0])[1] == 0
    assert independence.instability_test(x, 1e-300)[0, 1]


def test_rdc_sees_a_square_and_ignores_increasing_maps():
    x, noise = np.random.default_rng(0).normal(size=(2, 1000))
    assert independence.rdc(np.c_[x, x**2], NUMBERS, 0)[0, 1] >= 0.99
    plain, mapped = (
        independence.rdc(np.c_[a, b], NUMBERS, 0) for a, b in [(x, x + noise), (np.exp(x), (x + noise) ** 3)]
    )
    assert plain[0, 1] == mapped[0, 1] > 0.6


@pytest.mark.parametrize(("rows", "bound"), [(200, 0.27), (1000, 0.12)])
def test_rdc_of_independent_columns_is_small(rows, bound):
    values = independence.rdc(np.random.default_rng(0).normal(size=(rows, 60)), np.zeros(60, int), 0)
    assert np.quantile(values[np.triu_indices(60, 1)], 0.95) == pytest.approx(bound, rel=0.1)


def test_rdc_of_categories_is_their_maximal_correlation_and_the_shortcut_agrees():
    random = np.random.default_rng(0)
    x = random.integers(3, size=(300, 12)) * (random.random((300, 1)) < 0.75) * 1.0
    values, joint = independence.rdc(x, np.full(12, 3), 0), crosstab(x[:, 0], x[:, 1]).count
    expected = np.linalg.svd(joint / np.sqrt(np.outer(joint.sum(1), joint.sum(0))), compute_uv=False)[1]
    assert values[0, 1] == pytest.approx(expected, abs=1e-5)
    middle = float(np.median(values)) + 1e-4
    assert ((independence.rdc(x, np.full(12, 3), 0, middle) >= middle) == (values >= middle)).all()
