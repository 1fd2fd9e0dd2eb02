"""Learning conditional circuits, against the models that made the data and against scikit-learn."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats
from scipy.special import expit, softmax

import spncompile as spn
from spncompile import reference
from spncompile.cli import main

pytestmark = pytest.mark.peers

LINEAR = {"structure": "learnt", "hidden": 0, "threads": 1}


def test_it_completes_digits_better_than_logistic_regressions():
    from benchmarks import conditional as digits

    train, test = digits.digits()
    baseline = digits.logistic_regressions(train, test, [0.01, 0.03, 0.1]).mean()
    for structure in "random", "learnt":
        assert spn.compile(digits.conditional(train, structure=structure)).log_likelihood(test).mean() > baseline + 1


def test_one_binary_column_is_learnt_as_logistic_regression():
    from sklearn.linear_model import LogisticRegression

    x = (rng := np.random.default_rng(0)).normal(3, 2, (2000, 3))
    x[:, 0] = rng.random(len(x)) < expit(x[:, 1] - 0.5 * x[:, 2] - 1)
    circuit = spn.learn.conditional(x, predict=0, held_out=0, weight_decay=0, **LINEAR)
    expected = LogisticRegression(C=1e6).fit(x[:, 1:], x[:, 0]).predict_proba(x[:, 1:])
    assert circuit.leaf_counts == {"Bernoulli": 1}
    np.testing.assert_allclose(reference.predict_proba(circuit, x, label=0), expected, atol=0.02)


def test_columns_that_depend_only_through_the_input_are_split_and_each_gets_its_linear_model():
    x = (rng := np.random.default_rng(0)).normal(size=4000)
    count, number = stats.poisson(np.exp(2 + x / 4)), stats.norm(1e6 + x / 10, np.exp(x / 8) / 100)
    chances = softmax(np.outer(x, [0, 0.4, -0.4]), axis=1)
    kind = (chances.cumsum(axis=1) < rng.random((len(x), 1))).sum(axis=1)
    rows = np.column_stack([x, count.rvs(random_state=1), number.rvs(random_state=2), kind])
    truth = count.logpmf(rows[:, 1]) + number.logpdf(rows[:, 2]) + np.log(chances[range(len(x)), kind])
    circuit = spn.learn.conditional(rows[:3000], given=0, **LINEAR)
    assert circuit.leaf_counts == {"Categorical": 1, "Poisson": 1, "Gaussian": 1}
    assert spn.compile(circuit).log_likelihood(rows[3000:]).mean() == pytest.approx(truth[3000:].mean(), abs=0.03)


def test_a_sharp_relation_is_not_blurred():
    x = (rng := np.random.default_rng(0)).uniform(-2, 2, 900)
    rows = np.column_stack([x, rng.normal(3 * x + 1, 0.01)])
    circuit = spn.learn.conditional(rows[:600], given=0, structure="learnt", threads=1)
    assert reference.log_likelihood(circuit, rows[600:]).mean() > -stats.norm(0, 0.01).entropy() - 0.3


def twins(rows=1500):
    """Two columns that are nearly always equal, whatever the two inputs say."""
    x = (rng := np.random.default_rng(0)).normal(size=(rows, 4))
    x[:, 2:] = (rng.random(rows) < expit(x[:, 0] * x[:, 1]))[:, None] ^ (rng.random((rows, 2)) < 0.02)
    return x


@pytest.mark.parametrize("structure", ["random", "learnt"])
def test_it_learns_what_the_inputs_leave_unexplained(structure):
    model = spn.compile(spn.learn.conditional(twins(), given=[0, 1], structure=structure, threads=1))
    for x, is_on in ((1.5, 1.5), True), ((1.5, -1.5), False):
        table = np.exp(model.log_likelihood([[*x, *y] for y in itertools.product([0, 1], repeat=2)]))
        assert table.sum() == pytest.approx(1, abs=1e-5)
        assert table[1] + table[2] < 0.1
        assert table[3 * is_on] > 0.7


def test_the_seed_fixes_the_result():
    one, same, other = (spn.learn.conditional(twins(200), given=[0, 1], epochs=2, seed=s) for s in (1, 1, 2))
    assert one.fingerprint == same.fingerprint != other.fingerprint


def test_gaps_and_constant_columns():
    x = np.column_stack([twins(300), np.full(300, 7), np.zeros(300), np.full(300, np.nan)])
    x[:5, 0], x[5:50, 2] = np.nan, np.nan
    with pytest.warns(spn.DataWarning) as warned:
        circuit = spn.learn.conditional(x, predict=[2, 3, 5], epochs=3, types={4: "continuous"})
    assert "5 of 300 rows lack a column" in str(warned[-1].message)
    logs = reference.log_likelihood(circuit, x)
    np.testing.assert_array_equal(np.isfinite(logs), np.arange(300) >= 5)
    x[:, 4] = 1000
    np.testing.assert_allclose(reference.log_likelihood(circuit, x), logs)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "name either"),
        ({"given": 0, "predict": 1}, "name either"),
        ({"given": range(4)}, "another to predict"),
        ({"given": 9}, "there is no column 9"),
        ({"given": "age"}, "no usable column named 'age'"),
        ({"given": 0, "structure": "gmm"}, "random or learnt"),
        ({"given": 0, "min_rows": 5}, "a random structure has no setting 'min_rows'"),
        ({"given": 0, "hidden": 10**9}, "the limit is"),
        ({"given": 0, "units": 10**5}, "the limit is"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(spn.InputError, match=message):
        spn.learn.conditional(twins(40), **settings)


def test_from_the_command_line(tmp_path):
    rng, data, model = np.random.default_rng(0), tmp_path / "days.csv", str(tmp_path / "days.spnz")
    days = [f"{at},{sky},{rng.poisson(20 if sky == 'clear' else 3)}" for at, sky in enumerate(["clear", "rain"] * 150)]
    data.write_text("\r\n".join(["\ufeffid,sky,rentals", *days]))
    learnt = CliRunner().invoke(main, ["learn", str(data), "-o", model, "--method", "conditional", "--given", "sky"])
    assert "given 1 by Network: 2 -> 64" in learnt.stdout, learnt.output
    data.write_text("rentals,sky\n,clear\n,rain\n,snow\n")
    means = CliRunner().invoke(main, ["run", model, str(data), "--query", "expectation"]).stdout
    rentals = [float(line.split(",")[1] or "nan") for line in means.splitlines()]
    np.testing.assert_allclose(rentals, [20, 3, np.nan], rtol=0.15)
    assert CliRunner().invoke(main, ["verify", model, "--target", "cpu"]).exit_code == 0


def test_the_example_finds_the_hidden_cause(capsys):
    runpy.run_path(Path(__file__).parents[3] / "examples/conditional.py")
    rentals = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[1:]]
    np.testing.assert_allclose(rentals, np.exp(1 + 20 / 15) * np.array([0.7 + 0.3 * np.e, 1, np.e]), rtol=0.1)
