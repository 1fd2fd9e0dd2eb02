"""Online Bayesian moment matching: against its oracles, over long streams, and exported."""

import pickle

import numpy as np
import online_oracle as oracle
import pytest
from click.testing import CliRunner
from tools import run

import spncompile as spn
from benchmarks.online import stream_through
from spncompile import Gaussian, MultivariateGaussian, Product, Sum, boards
from spncompile.circuit import Builder
from spncompile.cli import main
from spncompile.errors import InputError, UnsupportedError
from spncompile.learn import Online
from spncompile.updating.belief import KAPPA, NU

slow = pytest.mark.slow


def correlated(random, scope):
    root = random.normal(size=(len(scope), len(scope)))
    return MultivariateGaussian(random.normal(size=len(scope)), root @ root.T + np.eye(len(scope)) / 4, scope)


def dag():
    """Over five variables, with shared leaves and sums, an edge of weight zero, and a sum of one child."""
    random = np.random.default_rng(0)
    a, b, c = (correlated(random, scope) for scope in ([3, 0, 1], [0, 1, 3], [2, 4]))
    pair = Product([Gaussian(0, 1, 2), Sum([1.0], [Gaussian(1, 2, 4)])])
    shared, other, right = Sum([0.3, 0.7], [a, b]), Sum([0.9, 0.1], [a, b]), Sum([0.5, 0.5], [c, pair])
    children = [shared * c, shared * right, other * right, correlated(random, [4, 3, 2, 1, 0]), other * pair]
    return spn.circuit.as_circuit(Sum([0.2, 0.3, 0.3, 0.2, 0.0], children))


def stream(count, missing=0.0, seed=1):
    random = np.random.default_rng(seed)
    x = spn.reference.sample(dag(), count, seed=seed) * 0.8 + 0.5
    return np.where(random.random(x.shape) < missing, np.nan, x)


def assert_same(state, expected, tolerance):
    for node, belief in expected.items():
        for got, wanted in zip(state[node], belief, strict=True):
            np.testing.assert_allclose(got, wanted, tolerance, tolerance * np.abs(wanted).max())


def test_the_worked_case():
    leaves = [Gaussian(-1, (2 / 4) ** 0.5, 0), Gaussian(2, (3 / 5) ** 0.5, 0)]
    learner = Online(Sum([2 / 3, 1 / 3], leaves), prior_rows=0)
    circuit, starts = learner.layout.circuit, learner.layout.numbers_start
    (root,), (first, second) = circuit.outputs, circuit.links_of(circuit.outputs[0])
    places = [starts[root], starts[root] + 1, *(starts[leaf] + at for leaf in (first, second) for at in (KAPPA, NU))]
    learner.belief[places, 0] = 2, 1, 1, 4, 2, 5
    assert learner.update([0.5]) == pytest.approx(np.log((2 * 0.12288000 + 0.11856017) / 3), abs=1e-7)
    expected = {
        root: (2.01085026, 0.99651039),
        first: (-0.49407139, 1.11906175, 2.51342831, 4.34866179),
        second: (1.83728574, 1.90516054, 3.22352435, 5.02286501),
    }
    assert_same(oracle.beliefs(learner), expected, 1e-8)


@pytest.mark.parametrize("missing", [0, 0.4])
@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-9), ("float32", 1e-4)])
def test_a_dag_agrees_with_enumeration(missing, precision, tolerance):
    learner = Online(circuit := dag(), prior_rows=3, precision=precision)
    state, x = oracle.beliefs(learner), stream(60, missing).astype(np.float32).astype(float)
    x[20] *= 30
    for row in x:
        expected, state = oracle.updated(circuit, state, row)
        assert learner.log_likelihood(row) == learner.update(row) == pytest.approx(expected, tolerance, tolerance)
    assert_same(oracle.beliefs(learner), state, tolerance)


def test_a_flow_of_one_is_conjugate_and_a_flow_of_zero_changes_nothing():
    random = np.random.default_rng(0)
    learner = Online(Sum([1.0, 0.0], [correlated(random, [0, 1, 2]) for _ in range(2)]))
    before, x = oracle.beliefs(learner), random.normal(size=(500, 3))
    learner.update(x)
    reached, _ = learner.layout.circuit.links_of(learner.layout.circuit.outputs[0])
    m, kappa, psi, nu = before[reached]
    r, total = x.mean(axis=0) - m, kappa + 500
    scatter = psi + 500 * np.cov(x.T, ddof=0) + kappa * 500 / total * np.outer(r, r)
    assert_same(oracle.beliefs(learner), before | {reached: (m + 500 * r / total, total, scatter, nu + 500)}, 1e-11)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_model_starts_from_what_it_has_learnt(precision):
    circuit, x = dag(), stream(50, 0.2)
    expected = spn.reference.log_likelihood(circuit, x)
    np.testing.assert_allclose(Online(circuit, 1e12, precision).log_likelihood(x), expected, 1e-5, 1e-5)
    np.testing.assert_allclose(spn.reference.log_likelihood(Online(circuit, 5, precision).circuit(), x), expected, 1e-6)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_wild_rows_are_ignored_or_absorbed(precision):
    learner = Online(dag(), precision=precision)
    before = learner.belief.copy()
    scores = learner.update([[np.inf, 0, 0, 0, 0], [0, np.nan, 1e30, 0, 0], [-1e300] * 5])
    assert (scores == -np.inf).all() and learner.belief.tobytes() == before.tobytes()
    assert learner.update([np.nan] * 5) == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(learner.belief[:, 0], before[:, 0], 1e-5)

    random, x = np.random.default_rng(0), stream(20_000, 0.2)
    x[::50] *= 10.0 ** random.integers(0, 12, (400, 5))
    x[10_000:] = np.where(np.isnan(x[10_000:]), np.nan, 0.25)  # a stuck sensor
    assert not np.isnan(learner.update(x)).any() and np.isfinite(learner.belief).all()
    assert np.isfinite(spn.reference.log_likelihood(spn.circuit.builder.checked(learner.circuit()), stream(9))).all()


def test_float32_keeps_up_with_float64_over_millions_of_rows():
    """Far from zero, with nearly equal columns, and from a prior so strong that plain sums would lose each step."""
    random, count = np.random.default_rng(0), 2_000_000
    first = 1000 + random.normal(size=count) + 3 * (random.random(count) < 0.3)
    x = np.column_stack([first, first + 0.01 * random.normal(size=count)]).astype(np.float32)
    x[::10, 0] = np.nan
    circuit = Sum([0.5, 0.5], [MultivariateGaussian([at, at], np.eye(2), [0, 1]) for at in (999, 1004)])
    for prior_rows in (0, 1e8):
        narrow, wide = (Online(circuit, prior_rows, precision) for precision in ("float32", "float64"))
        np.testing.assert_allclose(narrow.update(x)[-1000:], wide.update(x)[-1000:], atol=2e-3)
        assert_same(oracle.beliefs(narrow), oracle.beliefs(wide), 1e-4)


def test_a_learner_survives_pickling_and_any_split_of_its_rows():
    whole, part, x = Online(dag()), Online(dag()), stream(100, 0.1)
    whole.update(x)
    part.update(x[:37])
    part = pickle.loads(pickle.dumps(part))
    part.update(np.asfortranarray(x[37:]))
    assert len(part.update(x[:0])) == 0 and part.belief.tobytes() == whole.belief.tobytes()


def test_refusals(tmp_path):
    builder = Builder()
    tied = builder.store([[0.0, 1.0]])
    both = builder.build([builder.product([builder.leaves(Gaussian, at, tied)[0] for at in (0, 1)])])
    with pytest.raises(UnsupportedError, match=r"nodes 0 and 1 \(Gaussian\) are tied"):
        Online(both)
    with pytest.raises(UnsupportedError, match="not Bernoulli"):
        spn.export(Gaussian(0, 1, 0) * spn.Bernoulli(0.5, 1), tmp_path, queries=["update"])
    with pytest.raises(UnsupportedError, match="rescale"):
        spn.export(Gaussian(0, 1e-40, 0), tmp_path, queries=["update"])
    with pytest.raises(UnsupportedError, match="float32 or float64"):
        spn.export(Gaussian(0, 1, 0), tmp_path, queries=["update"], precision="fixed")
    with pytest.raises(InputError, match="exported alone"):
        spn.export(dag(), tmp_path, queries=["update", "mpe"])
    with pytest.raises(InputError, match="no option 'changeable'"):
        spn.export(dag(), tmp_path, queries=["update"], changeable=True)
    with pytest.raises(InputError, match="prior_rows"):
        Online(dag(), np.nan)
    with pytest.raises(InputError, match="column 'kind' has categories"):
        spn.learn.online({"size": [1.5, 2.5], "kind": ["a", "b"]})
    with pytest.raises(InputError, match="too large"):
        spn.learn.online(stream(9), components=10**8)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("structure", [None, "random"])
def test_learning_nears_the_truth_whatever_the_units(structure):
    x, test = (spn.reference.sample(dag(), count, seed=count) for count in (4000, 2000))
    x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    truth, units = spn.reference.log_likelihood(dag(), test).mean(), np.array([1e-6, 1, 1e6, 1e3, 1e-3])
    plain = spn.reference.log_likelihood(spn.learn.online(x, structure=structure, components=8), test)
    scaled = spn.learn.online((x + 7) * units, structure=structure, components=8)
    assert truth - 0.35 < plain.mean() < truth + 0.05
    np.testing.assert_allclose(spn.reference.log_likelihood(scaled, (test + 7) * units), plain, atol=1e-5)


@pytest.mark.parametrize("x", [[[1.5, 2.5]], [[1.5]] * 30, [[0.0, np.nan], [np.nan, 1e20]] * 20])
def test_degenerate_tables_give_sound_models(x):
    scores = spn.reference.log_likelihood(spn.learn.online(x), np.array(x) * 1.01)
    assert np.isfinite(scores).all()


PROGRAM = """
#include <stdio.h>
#include "m.h"
int main(void) {
    static m_belief belief; static m_workspace work; REAL x[m_VARIABLES];
    FILE *rows = fopen("rows", "rb");
    m_initial_belief(&belief);
    while (fread(x, sizeof x, 1, rows)) {
        printf("%.17g ", (double)m_score(&belief, x, &work));
        printf("%.17g\\n", (double)m_update(&belief, x, &work));
    }
    return fclose(rows);
}
"""


def scores_in_c(folder, x, compiler, *flags):
    (folder / "main.c").write_text(PROGRAM.replace("REAL", "float" if x.dtype == np.float32 else "double"))
    x.tofile(folder / "rows")
    strict = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wconversion", "-Wdouble-promotion", "-Werror"
    run(compiler, *strict, *flags, "m.c", "main.c", "-o", "main", cwd=folder)
    scored, updated = np.loadtxt(run(folder / "main", cwd=folder).splitlines()).T
    assert scored.tolist() == updated.tolist()
    return updated


def test_from_a_table_to_c_that_keeps_learning(tmp_path):
    np.savetxt(tmp_path / "data.csv", stream(300), delimiter=",", header="a,b,c,d,e", comments="")
    model, x = tmp_path / "m.spnz", stream(200, 0.2, seed=2).astype(np.float32)
    for command in (
        ["learn", tmp_path / "data.csv", "-o", model, "--method", "online", "--components", "3"],
        ["compile", model, "-o", tmp_path, "--query", "update"],
    ):
        assert (result := CliRunner().invoke(main, list(map(str, command)))).exit_code == 0, result.output
    assert '"e"' in (tmp_path / "m.h").read_text()
    for flags, prior_rows in ([], 100), (["-Dm_PRIOR_ROWS=7"], 7):
        expected = Online(spn.load(model), prior_rows).update(x)
        np.testing.assert_allclose(scores_in_c(tmp_path, x, "gcc", *flags), expected, 1e-5, 1e-4)


@slow
@pytest.mark.parametrize(("compiler", "precision"), [("gcc", "float64"), ("clang", "float32")])
def test_c_goes_on_from_a_learner_under_sanitizers(tmp_path, compiler, precision):
    learner, x = Online(dag()), stream(600, 0.3).astype(precision)
    x[400], x[401, 0] = 1e30, np.inf
    learner.update(x[:300])
    learner.export(tmp_path, "m", precision)
    scores = scores_in_c(tmp_path, x[300:], compiler, "-O2", "-fsanitize=address,undefined", "-fno-sanitize-recover")
    np.testing.assert_allclose(scores, learner.update(x[300:]), atol=1e-4 if precision == "float32" else 1e-10)


@slow
@pytest.mark.parametrize(
    ("board", "rows"), [("cortex-m4", 20_000), ("cortex-m0", 300), ("rv32imac", 300), ("atmega2560", 50)]
)
def test_a_board_learns_what_python_does(tmp_path, board, rows):
    paths, x = spn.export(dag(), tmp_path, queries=["update"], board=board), stream(rows, 0.1).astype(np.float32)
    needs = boards.measure(board, {path.name: path.read_text() for path in paths}, "model.c")
    assert needs.static_ram == 0 and f"flash: {needs.flash:,}" in paths.report
    assert board != "cortex-m4" or not needs.undefined
    np.testing.assert_allclose(stream_through(board, paths, x)[0], Online(dag()).update(x), 1e-5, 1e-4)
