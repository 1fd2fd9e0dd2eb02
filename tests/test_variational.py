"""Bounds and fitted circuits, against enumeration, finite differences and the corpus."""

import csv
import runpy
from decimal import Decimal, localcontext
from itertools import combinations, product
from pathlib import Path

import corpus
import numpy as np
import pytest
from click.testing import CliRunner
from scipy.special import expit, logit, logsumexp

import spncompile as spn
from benchmarks.variational import grid, ising, spin_glass
from spncompile.cli import main
from spncompile.formats import uai
from spncompile.variational import factors
from spncompile.variational.ascent import STARTS, Ascent
from spncompile.variational.expectation import recurrence
from spncompile.variational.fitting import circuit_of
from spncompile.variational.polynomial import Polynomial
from spncompile.variational.regions import eliminated

EXAMPLES = Path(__file__).parents[1] / "examples"


def random_model(seed, strength=1.0):
    """Factors of up to four variables. Some variables may be in none."""
    rng = np.random.default_rng(seed)
    count = rng.integers(4, 12)
    scopes = [rng.permutation(count)[: rng.integers(5)] for _ in range(rng.integers(2, 20))] + [[count - 1]]
    return [(scope, np.exp(rng.normal(0, strength, (2,) * len(scope)))) for scope in scopes]


def enumerated(model):
    """Every row, and its unnormalised log density."""
    x = np.array(list(product((0, 1), repeat=1 + max(v for scope, _ in model for v in scope))))
    return x, sum(np.log(table)[tuple(x[:, list(scope)].T)] for scope, table in model)


def elbo_of(circuit, model):
    x, log_p = enumerated(model)
    log_q = spn.reference.log_likelihood(circuit, x)
    assert np.exp(log_q).sum() == pytest.approx(1, abs=1e-12)
    return np.exp(log_q) @ (log_p - log_q)


def random_ascent(model, limit, rng):
    polynomial = Polynomial.of(*factors.checked(model))
    ascent = Ascent(recurrence(polynomial, eliminated(polynomial.couplings(), limit).regions))
    for weights in map(ascent.weights, range(polynomial.variables)):
        set_chances(weights, rng.uniform(0.05, 0.95, weights[:, 1].shape))
    return ascent


def set_chances(weights, chances):
    weights[:, 0], weights[:, 1] = 1 - chances, chances


@pytest.mark.parametrize("seed", range(24))
def test_the_elbo_of_any_weights_is_exact_and_sweeps_never_lower_it(seed):
    model = random_model(seed)
    ascent = random_ascent(model, seed % 4, np.random.default_rng(seed))
    elbos = [ascent.sweep(learns=False)]
    assert elbos[0][seed % STARTS] == pytest.approx(elbo_of(circuit_of(ascent, seed % STARTS), model), abs=1e-11)
    elbos += [ascent.sweep() for _ in range(5)]
    assert np.diff(elbos, axis=0).min() > -1e-12
    assert elbos[-1].max() < logsumexp(enumerated(model)[1]) + 1e-12


@pytest.mark.parametrize("seed", range(8))
def test_gradients_match_finite_differences(seed):
    model, rng = random_model(seed), np.random.default_rng(seed)
    before, after = (random_ascent(model, seed % 4, np.random.default_rng(seed)) for _ in range(2))
    after.sweep(learns=False)
    after.sweep()
    for at in range(len(before.regions)):  # each region moved with the earlier ones already in their new places
        weights, context = before.weights(at), rng.integers(before.regions[at].width)
        old, new = logit(weights[:, 1]), logit(after.weights(at)[:, 1])
        sides = []
        for step in 1e-5, -1e-5, 0:
            set_chances(weights, expit(old + step * (np.arange(len(old)) == context)[:, None]))
            sides.append(before.sweep(learns=False))
        row = np.full(len(before.regions), np.nan)
        for bit, other in enumerate(before.regions[at].clique[1:]):
            row[before.regions[other].variable] = context >> bit & 1
        fisher = np.exp(spn.reference.log_likelihood(circuit_of(before, 0), row)) * weights[context, :, 0].prod()
        assert (new - old)[context, 0] * fisher == pytest.approx((sides[0] - sides[1])[0] / 2e-5, abs=1e-8)
        weights[:] = after.weights(at)


@pytest.mark.parametrize("limit", [0, 1, 3])
def test_a_warm_start_has_the_mean_field_bound(limit):
    model, rng = random_model(3), np.random.default_rng(0)
    x, log_p = enumerated(model)
    chances = rng.random((x.shape[1], STARTS))
    log_q = x @ np.log(chances) + (1 - x) @ np.log1p(-chances)
    expected = (np.exp(log_q) * (log_p[:, None] - log_q)).sum(axis=0)
    assert random_ascent(model, limit, rng).start(chances) == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize("width", [1, 2, 5, None])
@pytest.mark.parametrize("seed, strength", [(0, 0.1), (1, 1), (2, 1), (3, 5), (4, 30), (5, 150)])
def test_the_bound_is_the_circuits_elbo(seed, strength, width):
    model = random_model(seed, strength)
    fit, log_z = spn.bound(model, width=width), logsumexp(enumerated(model)[1])
    assert fit.mean_field <= fit.elbo < elbo_of(fit.circuit, model)
    assert width or fit.elbo == pytest.approx(log_z, abs=1e-8 * strength)
    assert fit.elbo == pytest.approx(elbo_of(fit.circuit, model), abs=1e-8 * strength)
    assert fit.width <= (width or np.inf)


@pytest.mark.parametrize("seed", range(30))
def test_rounding_never_lifts_a_tight_bound_above_log_z(seed):
    model = random_model(seed, 10.0 ** (seed % 5 - 2))
    with localcontext(prec=60):
        z = sum(np.prod([Decimal(table[tuple(x[scope])]) for scope, table in model]) for x in enumerated(model)[0])
        assert 0 < z.ln() - Decimal(spn.bound(model).elbo) < 1e-7


def test_the_circuit_is_an_ordinary_one():
    model = random_model(1)
    circuit, (x, log_p) = spn.bound(model).circuit, enumerated(model)
    log_p -= logsumexp(log_p)
    compiled = spn.compile(circuit)
    assert compiled.log_likelihood(x) == pytest.approx(log_p, abs=2e-4)
    assert compiled.entropy() == pytest.approx(-np.exp(log_p) @ log_p)
    assert compiled.sample(20_000, seed=0).mean(axis=0) == pytest.approx(np.exp(log_p) @ x, abs=0.02)
    assert (compiled.mpe(np.full(x.shape[1], np.nan)) == x[log_p.argmax()]).all()
    assert spn.verify(circuit, x, target="c")


def test_the_seed_fixes_the_result():
    model = grid(16, 5, seed=0)
    a, b, c = (spn.bound(model, width=1, seed=seed).circuit.parameters.tolist() for seed in (1, 1, 2))
    assert a == b != c


def test_the_order_comes_from_the_graph():
    numbers = np.random.default_rng(0).permutation(81)
    model = grid(9, 1, seed=0)
    shuffled = spn.bound([(numbers[list(scope)], table) for scope, table in model])
    assert shuffled.elbo == pytest.approx(spn.bound(model, width=512).elbo, abs=1e-7)


@pytest.mark.parametrize("edges", [[(v, v + 1) for v in range(1999)], [(0, v) for v in range(1, 2000)]])
def test_a_long_chain_and_a_wide_star_are_exact(edges):
    fit = spn.bound(ising(np.zeros(2000), dict.fromkeys(edges, 0.7)))
    assert (fit.elbo, fit.width) == (pytest.approx(np.log(2) + 1999 * np.log(2 * np.cosh(0.7)), abs=1e-6), 2)


@pytest.mark.parametrize("variables, deviation", [(12, 1), (20, 0.3), (20, 2), (24, 0.5)])
def test_dense_spin_glasses_are_within_a_nat(variables, deviation):
    model, log_z = spin_glass(variables, deviation, seed=7)
    assert log_z - 1 < spn.bound(model).elbo < log_z


def test_a_narrow_circuit_finds_both_modes_of_a_magnet():
    model = ising(np.zeros(12), dict.fromkeys(combinations(range(12), 2), 1.0))
    fit = spn.bound(model, width=2)
    assert fit.elbo - fit.mean_field == pytest.approx(np.log(2), abs=1e-6)


def known_models():
    if not corpus.ROOT:
        return [pytest.param(None, marks=pytest.mark.skip(reason="SPNCOMPILE_CORPUS is not set"))]
    rows = csv.DictReader(Path(corpus.ROOT, "uai/reference.csv").read_text().splitlines())
    return [pytest.param(row, id=row["model"]) for row in rows]


@pytest.mark.slow
@pytest.mark.parametrize("known", known_models())
def test_the_corpus(known):
    path = Path(corpus.ROOT, "uai", known["model"] + ".uai")
    fit = spn.bound(path)
    baseline = max(float(known[column]) for column in ("mean_field", "spn_cold", "spn_warm"))
    assert baseline < fit.elbo < float(known["logz_exact"]) + 5e-5  # which has four decimals
    compiled = spn.compile(fit.circuit)
    x = compiled.sample(4000, seed=0).astype(int)
    log_p = sum(logs[tuple(x[:, scope].T)] for scope, logs in uai.load(path)[1])
    assert log_p.mean() + compiled.entropy() == pytest.approx(fit.elbo, abs=5 * log_p.std() / len(x) ** 0.5)


@pytest.mark.parametrize(
    "model, options, message",
    [
        ([((0, 1), [[1, 2], [0, 1]])], {}, "factor 0: entry 2 is 0"),
        ([((0,), [1, 1]), ((1,), [1, np.nan])], {}, "factor 1: entry 1 is nan"),
        ([((0,), [1, 2, 3])], {}, "the variables are binary"),
        ([((0, 0), [1, 2, 3, 4])], {}, "a variable twice"),
        ([((-1,), [1, 2])], {}, "factor 0: a variable must be a whole number"),
        ([(range(13), [1])], {}, "over the limit of 12"),
        ([((10**9,), [1, 2])], {}, "from 1 to 100,000 variables"),
        ([(0, [1, 2])], {}, "factor 0 must be a pair"),
        ([], {}, "from 1 to"),
        (3, {}, "a model is a UAI file's path"),
        ([((0,), [1, 2])], {"width": 0}, "width must be"),
        ([((0,), [1, 2])], {"width": 10**6}, "width must be at most"),
        ([((0,), [1, 2])], {"seed": -1}, "seed must be"),
    ],
)
def test_bad_arguments_are_refused(model, options, message):
    with pytest.raises(spn.InputError, match=message):
        spn.bound(model, **options)


def test_the_command_rounds_down_and_saves_the_circuit(tmp_path):
    result = CliRunner().invoke(main, ["bound", str(EXAMPLES / "triangle.uai"), "-o", str(tmp_path / "q.spnz")])
    z = (1 + 2) * (1 + 3 * 9) * (4 + 1)
    assert 0 < np.log(z) - float(result.stdout.split()[-1]) < 1e-6
    assert spn.reference.log_likelihood(spn.load(tmp_path / "q.spnz"), [1, 0, 1, 1]) == pytest.approx(np.log(72 / z))
    for arguments in ["missing.uai"], [str(EXAMPLES / "triangle.uai"), "-o", str(tmp_path / "q.json")]:
        result = CliRunner().invoke(main, ["bound", *arguments])
        assert (result.exit_code, result.stdout) == (2, "") and arguments[-1] in result.stderr


def test_the_example_runs(capsys):
    runpy.run_path(EXAMPLES / "bound.py")
    assert f"log Z >= {np.log(420):.4f}" in capsys.readouterr().out
