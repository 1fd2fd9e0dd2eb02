"""HCLT and RAT-SPN."""

import itertools

import numpy as np
import pytest
from click.testing import CliRunner

import spncompile as spn
from spncompile.cli import main
from spncompile.learn import hclt, ratspn
from spncompile.learn.hidden_tree import chow_liu_tree, mutual_information
from spncompile.learn.pruning import size_of
from spncompile.reference import log_likelihood


def chain(rows, seed=0):
    """Each bit copies the one before, nine times in ten."""
    return np.cumsum(np.random.default_rng(seed).random((rows, 7)) < [0.5, *[0.1] * 6], axis=1) % 2


def mixed(rows, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.integers(3, size=rows)
    return {
        "size": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(4 * kind, 1)),
        "visits": rng.poisson(1 + 10 * kind),
        "bytes": rng.poisson(1000 + 50 * kind),
        "constant": np.full(rows, 2.5),
        "grade": np.where(rng.random(rows) < 0.8, 10 * kind, 10),
        "kind": np.array(["ant", "bee", "fly"])[kind],
    }


def test_the_tree_of_a_chain_is_that_chain_rooted_in_the_middle():
    information = mutual_information(chain(3000).astype(float))
    assert information[0, 1] == pytest.approx(np.log(2) + 0.1 * np.log(0.1) + 0.9 * np.log(0.9), abs=0.03)
    assert chow_liu_tree(information).tolist() == [1, 2, 3, -1, 3, 4, 5]


@pytest.mark.parametrize("learner", [hclt, ratspn])
def test_a_density_sums_to_one_and_nears_the_truth(learner):
    circuit = learner(chain(2000), seed=1)
    assert np.exp(log_likelihood(circuit, list(itertools.product(range(2), repeat=7)))).sum() == pytest.approx(1)
    entropy = np.log(2) - 6 * (0.1 * np.log(0.1) + 0.9 * np.log(0.9))
    assert -log_likelihood(circuit, chain(4000, seed=1)).mean() < entropy + 0.1


@pytest.mark.parametrize(("learner", "size"), [(hclt, {"states": 4}), (ratspn, {"units": 3, "repetitions": 3})])
def test_a_mixed_table_gives_a_smoothed_classifier_with_its_names(learner, size):
    circuit, again = (learner(mixed(400), label="kind", epochs=10, **size) for _ in range(2))
    assert circuit.fingerprint == again.fingerprint and circuit.category_names == {5: ("ant", "bee", "fly")}
    x = spn.learn.as_table(mixed(300, seed=1), label="kind").x
    assert (spn.compile(circuit).predict_proba(x, "kind").argmax(axis=1) == x[:, 5]).mean() > 0.93
    assert -np.inf < log_likelihood(circuit, [100, 200, 3, 2.6, 0, 2]) < log_likelihood(circuit, x[0]) < 10


@pytest.mark.parametrize("learner", [hclt, ratspn])
@pytest.mark.parametrize("rows", [[[1.5, 0, 300]], [[0.5], [1.5]]], ids=["one row", "one column"])
def test_the_smallest_tables_give_sound_models(learner, rows):
    assert np.isfinite(log_likelihood(learner(rows, epochs=3), np.add(rows, 1))).all()


def test_any_pixel_may_take_any_value():
    images = np.random.default_rng(0).integers(100, 200, (50, 4), np.uint8)
    assert np.isfinite(log_likelihood(hclt(images, states=2, epochs=2), [0, 255, 0, 255]))


def test_a_file_of_images_with_a_label_column_gives_a_classifier_over_all_levels(tmp_path):
    rng = np.random.default_rng(0)
    kind = rng.choice([3, 8], (400, 1))
    np.save(data := tmp_path / "x.npy", x := np.hstack([kind, rng.normal(25 * kind, 15, (400, 6))]).astype(np.uint8))
    options = ["--method", "ratspn", "--label", "0", "--units", "2", "--epochs", "5", "--dropout", "0.1"]
    assert CliRunner().invoke(main, ["learn", str(data), "-o", str(tmp_path / "m.spnz"), *options]).exit_code == 0
    circuit = spn.load(tmp_path / "m.spnz")
    assert set(circuit.leaf_counts) == {"Gaussian", "Indicator"}
    assert (spn.compile(circuit).predict_proba(x, 0).argmax(axis=1) == (kind[:, 0] == 8)).mean() > 0.98


def test_a_model_too_large_to_train_is_refused():
    with pytest.raises(spn.InputError, match="the limit is"):
        hclt(np.full((2, 784), 255, np.uint8), states=256)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_a_rat_spn_has_the_published_number_of_weights(depth):
    x, (r, c, s) = np.random.default_rng(0).normal(size=(30, 16)), (2, 3, 4)
    circuit = ratspn(x, classes=np.arange(30) % c, units=s, depth=depth, repetitions=r, epochs=0)
    assert size_of(circuit).weighted_edges == r * (c * s**2 + (2**depth - 2) * s**3)
    assert circuit.leaf_counts == {"Gaussian": r * s * 16} and len(circuit.outputs) == c


@pytest.mark.parametrize(
    "options",
    [{"classes": [0]}, {"classes": [0, -1]}, {"units": 10**4}, {"dropout": 1}, {"label": 0, "classes": [0, 1]}],
)
def test_bad_settings_are_refused(options):
    with pytest.raises(spn.InputError):
        ratspn([[0, 1], [1, 0]], **options)


@pytest.mark.parametrize("settings", [["hclt", "--states", "2"], ["ratspn", "--units", "2", "--label", "6"]])
def test_the_command_offers_both(settings, tmp_path):
    np.save(data := tmp_path / "data.npy", chain(300))
    arguments = ["learn", str(data), "-o", str(tmp_path / "m.spnz"), "--epochs", "5", "--method", *settings]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert log_likelihood(spn.load(tmp_path / "m.spnz"), chain(100, seed=1)).mean() > -7 * np.log(2) - 0.1


def test_a_classifier_tells_apart_many_classes_that_lie_along_one_column():
    rng = np.random.default_rng(0)
    labels = rng.integers(6, size=600)
    x = np.column_stack([3 * labels + rng.random(600), rng.normal(size=600), labels])
    circuit = ratspn(x[:300], label=2, units=4, repetitions=4)
    assert (spn.reference.predict_proba(circuit, x[300:], 2).argmax(axis=1) == labels[300:]).mean() > 0.97
