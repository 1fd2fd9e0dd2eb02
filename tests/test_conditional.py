"""Conditional circuits against enumeration, logistic regression and the ordinary circuit of each row."""

import itertools
import pickle
import zipfile
from dataclasses import replace

import manual
import numpy as np
import pytest
from click.testing import CliRunner
from conditional_circuits import SHIFTED, awkward_rows, in_row, mixed_conditional, random_conditional, random_inputs
from random_circuits import ALL
from scipy.special import expit
from test_random_circuits import check_every_query

import spncompile as spn
from spncompile import reference
from spncompile.cli import main
from spncompile.verification import check


def regression(weights=(2.0, -1.0), bias=0.5):
    return spn.condition(spn.Bernoulli(0.5, scope=0), spn.Network.of([([weights], [bias])]), inputs=[1, 2])


def test_one_bernoulli_leaf_is_logistic_regression(target):
    x = np.random.default_rng(0).normal(0, 3, (50, 3))
    x[:, 0], chance = x[:, 0] > 0, expit(x[:, 1:] @ [2, -1] + 0.5)
    model = spn.compile(regression(), target, "float64")
    np.testing.assert_allclose(np.exp(model.log_likelihood(x)), np.where(x[:, 0], chance, 1 - chance), atol=1e-12)
    np.testing.assert_allclose(model.predict_proba(x, label=0)[:, 1], chance, atol=1e-12)
    assert model.log_likelihood([0, 5e5, 0]) == pytest.approx(-1e6 - 0.5, rel=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_probabilities_sum_to_one_for_every_x(seed):
    rng = np.random.default_rng(seed)
    circuit = random_conditional(rng, 4, ("Bernoulli", "Categorical", "CategoricalDictionary"), gain=10)
    ys, model = np.array(list(itertools.product(*spn.categories(circuit).values()))), spn.compile(circuit)
    for x in random_inputs(rng, 12) * [rng.choice([1, 1000]), 1, 1]:
        rows = np.hstack([ys, np.broadcast_to(x, (len(ys), 3))])
        assert np.exp(model.log_likelihood(rows)).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_network_of_zeros_gives_the_plain_circuit(seed):
    circuit = random_conditional(rng := np.random.default_rng(seed))
    plain, count = replace(circuit, conditioning=None), len(circuit.conditioning.targets)
    x = awkward_rows(rng, circuit, 60)
    x[:, -1] = rng.normal(size=len(x))
    constant = spn.condition(plain, spn.Network.of([(np.zeros((count, 1)), np.zeros(count))]), [x.shape[1] - 1])
    got = spn.compile(constant, precision="float64").log_likelihood(x)
    np.testing.assert_allclose(got, reference.log_likelihood(plain, x), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_the_reference_gives_each_row_the_answers_of_its_own_circuit(seed):
    rng = np.random.default_rng(seed)
    circuit = random_conditional(rng, 3, (*SHIFTED, "Binomial", "Gamma"), gain=1, share=rng.choice([1, 0.5]))
    x = reference.sample(circuit, evidence=np.hstack([np.full((6, 3), np.nan), random_inputs(rng, 6)]), seed=0)
    x[:, :3][rng.random((6, 3)) < 0.5] = np.nan
    queries = [reference.log_likelihood, reference.max_product, reference.expectation]
    queries += [lambda c, x: reference.moments(c, x).variance, lambda c, x: reference.log_conditional(c, x, 0)]
    queries += [lambda c, x: reference.log_probability(c, x - [1, 0.5, 2, 0, 0, 0], x)]
    queries += [lambda c, x: np.hstack([*reference.posteriors(c, x).values()])] * bool(spn.categories(circuit))
    own = [in_row(circuit, row) for row in x]
    for query in queries:
        np.testing.assert_allclose(query(circuit, x), list(map(query, own, x)), rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(reference.flows(circuit, x), sum(map(reference.flows, own, x)), atol=1e-9)


def case(seed):
    rng = np.random.default_rng(seed)
    families, share = (SHIFTED, ALL)[seed % 2], rng.choice([1, 1, 0.3])
    circuit = random_conditional(rng, int(rng.integers(1, 6)), families, outputs=1 + (seed % 5 == 4), share=share)
    return circuit, awkward_rows(rng, circuit, 100).astype(rng.choice(["float32", "float64"]))


def test_every_query_on_cpu():
    circuit = mixed_conditional()
    check_every_query(spn.compile(circuit), awkward_rows(np.random.default_rng(0), circuit, 100))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 5))
def test_every_query_on_random_circuits(seed):
    circuit, x = case(seed)
    check_every_query(spn.compile(circuit, precision=("float32", "float64")[seed == 2], changeable=seed == 3), x)


@pytest.mark.parametrize(
    ("optimize", "queries"),
    [
        ("size", ["log_likelihood"]),
        pytest.param("size", ["log_probability", "mpe", "sample", "moments", "posteriors"], marks=pytest.mark.slow),
        pytest.param("speed", ["log_likelihood", "mpe", "sample"], marks=pytest.mark.slow),
    ],
)
def test_firmware(optimize, queries):
    report = spn.verify(mixed_conditional(), queries=queries, optimize=optimize)
    assert report.passed, report


@pytest.mark.slow
def test_on_an_emulated_board():
    circuit = mixed_conditional()
    report = spn.verify(circuit, awkward_rows(np.random.default_rng(0), circuit, 40), board="cortex-m4")
    assert report.passed, report


@pytest.mark.slow
@pytest.mark.parametrize("query", ["log_conditional", "sample"])
def test_batches_in_c(query):
    circuit = mixed_conditional()
    result = check(spn.compile(circuit, "c"), query, awkward_rows(np.random.default_rng(0), circuit, 100))
    assert result.passed, result


def test_a_mean_keeps_its_digits_in_float32():
    leaf, network = spn.Gaussian(1000000.1234, 0.01, scope=0), spn.Network.of([([[1e6, -1e6], [0, 0]], [0, 0])])
    circuit = spn.condition(leaf, network, [spn.Input(1, centre=5e8), 2])
    expected = -np.log(0.01 * np.sqrt(2 * np.pi)) - 0.5
    assert spn.compile(circuit).log_likelihood([1000000.1334, 5e8 + 7, 7]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf, 2e6])
def test_an_input_that_is_not_known_gives_no_answer(value):
    model, row = spn.compile(regression()), [np.nan, 1, value]
    assert np.isnan(model.log_likelihood([1, 1, value]))
    assert np.isnan(model.predict_proba(row, label=0)).all()
    np.testing.assert_array_equal(model.mpe(row), row)


def test_the_manual_builds_one_by_hand(capsys):
    exec(manual.blocks("conditional")[1], {})
    assert capsys.readouterr().out == "[0.5 0.5]\n"


def test_an_interval_needs_a_point_for_each_input():
    logs = spn.compile(regression()).log_probability([0, 1, 1], [[1, 1, 1], [0, 1, 1], [1, 1, 2]])
    np.testing.assert_allclose(logs, [0, np.log(expit(-1.5)), np.nan], atol=1e-6)


def test_a_changeable_model_takes_a_new_network():
    model = spn.compile(regression(), changeable=True)
    model.log_likelihood([1, 1, 1])
    model.set_parameters(regression((0.0, 3.0), -1))
    assert model.log_likelihood([1, 1, 1]) == pytest.approx(np.log(expit(2)), abs=1e-6)


def test_new_parameters_take_away_neither_the_network_nor_the_names():
    model = spn.compile(replace(regression(), features=("y", "a", "b")), changeable=True)
    with pytest.raises(spn.InputError, match="a network of the same columns"):
        model.set_parameters(replace(regression(), conditioning=None))
    with pytest.raises(spn.InputError, match="names its columns or categories differently"):
        model.set_parameters(replace(regression(), features=("y", "b", "a")))
    model.set_parameters(regression((0.0, 3.0), -1))
    assert model.log_likelihood({"b": 1, "y": 1, "a": 0}) == pytest.approx(np.log(expit(2)), abs=1e-6)


@pytest.mark.parametrize("given", [1, "dose", spn.Input("dose")])
def test_one_input_needs_no_list(given):
    plain = replace(spn.Bernoulli(0.5, 0).circuit, variables=2, features=("y", "dose"))
    circuit = spn.condition(plain, spn.Network.of([([[2.0]], [0.0])]), given)
    assert reference.log_likelihood(circuit, [1, 1]) == pytest.approx(np.log(expit(2)))


def test_the_cache_tells_networks_apart():
    logs = [spn.compile(regression(bias=bias)).log_likelihood([1, 0, 0]) for bias in (0, 1)]
    np.testing.assert_allclose(np.exp(logs), expit([0, 1]), rtol=1e-6)


@pytest.mark.parametrize("seed", [0, 4])
def test_it_is_saved_and_pickled_whole(seed, tmp_path):
    circuit, x = case(seed)
    spn.save(circuit := circuit.output(0), tmp_path / "m.spnz")
    for copy in spn.load(tmp_path / "m.spnz"), pickle.loads(pickle.dumps(circuit)):
        np.testing.assert_array_equal(reference.log_likelihood(copy, x), reference.log_likelihood(circuit, x))


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        ("targets.i8", lambda _: np.int64(7).tobytes(), "different positions"),
        ("spnz.json", lambda text: text.replace(b"[1, 0.0, 1.0", b"[0, 0.0, 1.0"), "the circuit models it"),
        ("spnz.json", lambda text: text.replace(b"[1, 0.0, 1.0", b"[1, 0.0, 0.0"), "a scale of at least"),
        ("spnz.json", lambda text: text.replace(b"[1, 0.0, 1.0", b'[1, "a", 1.0'), "needs numbers"),
        ("spnz.json", lambda text: text.replace(b"[1, 0.0, 1.0, []]", b"3"), "is not an input's"),
    ],
)
def test_a_damaged_file_is_refused(member, change, message, tmp_path):
    spn.save(regression(), tmp_path / "good.spnz")
    with zipfile.ZipFile(tmp_path / "good.spnz") as good, zipfile.ZipFile(tmp_path / "bad.spnz", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, change(good.read(name)) if name == member else good.read(name))
    with pytest.raises(spn.Error, match=message):
        spn.load(tmp_path / "bad.spnz")


@pytest.mark.parametrize(
    ("name", "attempt"),
    [
        ("fixed point", lambda c, _: spn.compile(c, precision="fixed")),
        ("target 'hls'", lambda c, folder: spn.export(c, folder, "hls", precision="float32")),
        ("target 'verilog'", lambda c, folder: spn.export(c, folder, "verilog")),
        ("update", lambda c, folder: spn.export(c, folder, queries=["update"])),
        ("entropy", lambda c, _: spn.compile(c).entropy()),
        ("pruning", lambda c, _: spn.learn.shrink(c, np.ones((9, 3)), 0.5)),
        ("growing", lambda c, _: spn.learn.grow(c)),
        ("learning shared parameters", lambda c, _: spn.learn.em(c, np.ones((9, 3)))),
        ("condition", lambda c, _: spn.condition(c, c.conditioning.network, [1, 2])),
    ],
)
def test_what_cannot_work_is_refused_by_name(name, attempt, tmp_path):
    with pytest.raises(spn.UnsupportedError, match=f"{name} is not for a conditional circuit"):
        attempt(regression(), tmp_path)


def test_bad_arguments_are_refused():
    network = spn.Network.of([([[1.0]], [0.0])])
    with pytest.raises(spn.CircuitError, match="has 1 inputs and 1 outputs, but needs 1 and 2"):
        spn.condition(spn.Gaussian(0, 1, scope=0), network, [1])
    with pytest.raises(spn.CircuitError, match=r"node 0 \(Uniform\), cannot differ from row to row"):
        spn.condition(spn.Uniform(0, 1, scope=0), network, [1], [0])
    with pytest.raises(spn.CircuitError, match="values of input 1 must be a list"):
        spn.condition(spn.Bernoulli(0.5, scope=0), network, [spn.Input(1, values=3)])
    for layers in None, [[1.0, 2.0, 3.0]], [([[1, 2], [1]], [0, 0])]:
        with pytest.raises(spn.CircuitError, match="a list of layers"):
            spn.Network.of(layers)
    for shifts, seeds in ([["a"]], 1), ([[0]], "a"), ([[0]], np.nan):
        with pytest.raises(spn.InputError, match="must be"):
            spn.RowKernel(spn.Bernoulli(0.5, scope=0)).gradients([[1]], shifts, seeds)
    with pytest.raises(spn.CircuitError, match="weights are too large"):
        regression((1e99, 0))
    with pytest.raises(spn.InputError, match="only given evidence"):
        spn.compile(regression()).sample(5)


def test_the_command_line_reads_inputs_by_name(tmp_path):
    plain = replace(spn.Bernoulli(0.5, 0).circuit, variables=2, features=("y", "x"), category_names={1: ("a", "b")})
    network = spn.Network.of([([[0, np.log(3)]], [0])])
    spn.save(spn.condition(plain, network, [spn.Input("x", values=(0, 1))]), model := tmp_path / "m.spnz")
    (data := tmp_path / "rows.csv").write_text("x,y\na,1\nb,1\n")
    printed = CliRunner().invoke(main, ["run", str(model), str(data)]).stdout
    np.testing.assert_allclose(np.exp(list(map(float, printed.split()))), [0.5, 0.75], rtol=1e-6)
    assert "network        2 -> 1, with 3 parameters" in CliRunner().invoke(main, ["inspect", str(model)]).stdout
