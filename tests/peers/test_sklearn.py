import numpy as np
import pytest
from peers.agreement import assert_agrees, assert_close, with_holes
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import spncompile as spn

pytestmark = pytest.mark.peers

LABELS = np.random.default_rng(0).choice(3, 90, p=[0.2, 0.3, 0.5])
REALS = np.random.default_rng(1).normal(size=(90, 4)) @ np.triu(np.ones((4, 4))) + 2 * LABELS[:, None]
BITS = (REALS > 2).astype(float)
COUNTS = np.clip(np.floor(REALS), 0, [1, 2, 5, 3])


def fitted(name, x, **options):
    from sklearn import mixture, naive_bayes

    if hasattr(mixture, name):
        return getattr(mixture, name)(n_components=3, random_state=0, **options).fit(x)
    return getattr(naive_bayes, name)(**options).fit(x, np.array(["low", "medium", "top"])[LABELS])


@pytest.mark.parametrize("columns", [1, 3, 4])
@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
def test_gaussian_mixtures(covariance, columns):
    x = REALS[:, :columns]
    model = fitted("GaussianMixture", x, covariance_type=covariance)
    circuit = spn.convert(model)
    assert_agrees(circuit, x, model.score_samples(x))
    correlated = covariance in ("full", "tied") and columns > 1
    assert circuit.leaf_counts == ({"MultivariateGaussian": 3} if correlated else {"Gaussian": 3 * columns})


def test_a_mixture_marginalises():
    model, x = fitted("GaussianMixture", REALS), with_holes(REALS[:8])

    def marginal(row):
        seen = ~np.isnan(row)
        parts = zip(model.means_[:, seen], model.covariances_[:, seen][:, :, seen], strict=True)
        return logsumexp([multivariate_normal(*part).logpdf(row[seen]) for part in parts], b=model.weights_)

    assert_agrees(spn.convert(model), x, [marginal(row) if np.isfinite(row).any() else 0 for row in x])


@pytest.mark.parametrize(
    ("name", "x", "options"),
    [
        ("GaussianNB", REALS, {}),
        ("GaussianNB", REALS, {"priors": [0.6, 0.1, 0.3]}),
        ("BernoulliNB", BITS, {"binarize": None}),
        ("CategoricalNB", COUNTS, {}),
    ],
)
def test_naive_bayes(name, x, options):
    model = fitted(name, x, **options)
    circuit, joint = spn.convert(model), model._joint_log_likelihood(x.astype(int) if x is COUNTS else x)
    assert_agrees(circuit, np.column_stack([x, LABELS]), joint[np.arange(len(x)), LABELS])
    unlabelled = np.column_stack([x, np.full(len(x), np.nan)])
    assert_agrees(circuit, unlabelled, logsumexp(joint, axis=1))
    assert_close(spn.reference.predict_proba(circuit, unlabelled, label=4), model.predict_proba(x))
    assert_close(spn.compile(circuit).predict_proba(unlabelled, label=4), model.predict_proba(x))


def test_the_label_column_gets_a_free_name():
    model = fitted("GaussianNB", REALS)
    assert spn.convert(model, features=[*"abcd", "y"]).features == (*"abcd", "y")
    model.feature_names_in_ = np.array([*"abc", "class"], object)  # as fitting on a data frame leaves it
    assert spn.convert(model).features == (*"abc", "class", "class_")


def test_a_threshold_is_never_dropped_silently():
    model = fitted("BernoulliNB", BITS)
    with pytest.warns(UserWarning, match="only on values of 0 and 1"):
        circuit = spn.convert(model)
    assert_agrees(circuit, np.column_stack([BITS, LABELS]), model._joint_log_likelihood(BITS)[np.arange(90), LABELS])
    with pytest.raises(spn.UnsupportedError, match=r"x > 2\.0"):
        spn.convert(fitted("BernoulliNB", REALS, binarize=2.0))


@pytest.mark.parametrize(
    ("name", "reason"),
    [("MultinomialNB", "total count"), ("ComplementNB", "not probabilities"), ("BayesianGaussianMixture", "density")],
)
def test_models_that_are_not_distributions_are_refused(name, reason):
    with pytest.raises(spn.UnsupportedError, match=f"{name}.*{reason}"):
        spn.convert(fitted(name, BITS))


def test_unfitted_models_and_subclasses_are_refused():
    from sklearn.naive_bayes import GaussianNB

    with pytest.raises(spn.CircuitError, match="GaussianNB is not fitted"):
        spn.convert(GaussianNB())
    with pytest.raises(spn.UnsupportedError, match="Tempered"):
        spn.convert(type("Tempered", (GaussianNB,), {"__module__": __name__})().fit(REALS, LABELS))


def test_bad_parameters_are_refused_by_name():
    model = fitted("GaussianMixture", REALS, covariance_type="diag")
    model.means_[2, 1] = np.nan
    with pytest.raises(spn.CircuitError, match=r"component 2.*variable 1.*finite"):
        spn.convert(model)
    model.weights_[0] = -0.5
    with pytest.raises(spn.CircuitError, match=r"GaussianMixture's weights.*negative"):
        spn.convert(model)
