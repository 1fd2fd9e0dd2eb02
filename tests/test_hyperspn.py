"""HyperSPN's structure, its file and its streaming C. Training needs PyTorch: see frameworks/pytorch."""

import itertools
import pickle
from dataclasses import replace

import numpy as np
import pytest
import tools
from click.testing import CliRunner
from scipy.special import softmax

import spncompile as spn
from spncompile import boards
from spncompile.cli import main
from spncompile.formats.archive import Archive
from spncompile.hyper import HyperSPN, Regions
from spncompile.network import Network


def random_hyperspn(variables, replicas=3, units=5, spread=10.0, columns=None):
    rng = np.random.default_rng(variables)
    orders = rng.permuted(np.tile(columns or range(variables), (replicas, 1)), axis=1)
    embeddings = (spread * rng.normal(size=(replicas, 2 * variables, 5))).astype(np.float32).astype(float)
    decoder = Network.random([5, 20, 20 if units == 5 else 40, units**2], rng)
    return HyperSPN(Regions(orders, units), embeddings, decoder, rng.normal(size=replicas))


def by_definition(hyper, row):
    """The probability of a complete row, a level at a time."""
    total, units = 0, hyper.regions.units
    for order, embeddings, weight in zip(hyper.regions.orders, hyper.embeddings, softmax(hyper.mixture), strict=True):
        sectors = iter(hyper.decoder(embeddings).reshape(-1, units, units))
        values = [softmax(next(sectors)[:, :2], axis=1)[:, int(row[variable])] for variable in order]
        while (count := len(values) // 2) > 0:
            joined = [values[2 * j : 2 * j + 2 if j < count - 1 else None] for j in range(count)]
            values = [softmax(next(sectors), axis=1) @ np.prod(children, axis=0) for children in joined]
        total += weight * values[0][0]
    return total


def test_the_published_parameter_counts():
    assert [random_hyperspn(n, 50).parameter_count for n in (16, 100, 1556)] == [9115, 51115, 779115]


@pytest.mark.parametrize("variables", [1, 2, 3, 7, 11])
def test_probabilities_sum_to_one_and_follow_the_definition(variables):
    hyper, x = random_hyperspn(variables), np.array(list(itertools.product([0.0, 1.0], repeat=variables)))
    assert sum(hyper.regions.levels) == 2 * variables - variables.bit_count()
    probabilities = np.exp(spn.reference.log_likelihood(hyper.circuit(), x))
    assert probabilities.sum() == pytest.approx(1, abs=1e-12)
    step = 1 + len(x) // 20
    np.testing.assert_allclose(probabilities[::step], [by_definition(hyper, row) for row in x[::step]], rtol=1e-12)


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        (1, {"optimize": "size"}),
        (2, {"optimize": "size"}),
        (3, {"optimize": "speed"}),
        (7, {"optimize": "size", "precision": "float64"}),
        (11, {}),
        (260, {"optimize": "size"}),
    ],
    ids=str,
)
def test_streaming_agrees_with_the_reference(variables, options):
    report = spn.verify(random_hyperspn(variables).circuit(), streaming=True, **options)
    assert report, report


def test_streaming_with_other_sizes_extreme_weights_and_ignored_columns():
    circuit = random_hyperspn(6, 2, units=2, spread=200, columns=[0, 2, 3, 4, 6, 7]).circuit(variables=9)
    assert 0 < circuit.parameters.min() < 1e-20
    x = np.array(list(itertools.product([0.0, 1.0], repeat=9)))
    assert spn.verify(circuit, x, streaming=True, optimize="size")


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_streaming_code_is_free_of_warnings(tmp_path, compiler):
    strict = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wconversion", "-Wdouble-promotion", "-Wshadow", "-Werror"
    for options in ({}, {"optimize": "size"}):
        spn.export(random_hyperspn(5).circuit(), tmp_path, streaming=True, **options)
        tools.run(compiler, *strict, "-Dmodel_BATCH", "-Dmodel_DOUBLE", "-fsyntax-only", "model.c", cwd=tmp_path)


def test_no_weight_rounds_to_zero():
    circuit = random_hyperspn(3, 1, spread=1e4).circuit()
    assert 0 < circuit.parameters.min() < 1e-250
    assert spn.verify(circuit, target="cpu")
    assert spn.verify(circuit, streaming=True, precision="float64", optimize="size")


def test_a_decoder_that_cancels_is_streamed_in_float64_only(tmp_path):
    hyper = random_hyperspn(4, spread=1)
    first, *others = hyper.decoder.layers
    shifted = Network.of([(first.weights, first.biases - 1e5 * first.weights.sum(axis=1)), *others])
    circuit = replace(hyper, embeddings=hyper.embeddings + 1e5, decoder=shifted).circuit()
    with pytest.raises(spn.UnsupportedError, match="stream it in float64"):
        spn.export(circuit, tmp_path, streaming=True)
    assert spn.verify(circuit, streaming=True, precision="float64", optimize="size")


def test_materialised_weights_serve_other_queries():
    assert spn.verify(random_hyperspn(7).circuit(), target="cpu", queries=["log_likelihood", "mpe", "posteriors"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queries": ["mpe"]}, "only log_likelihood"),
        ({"queries": ["update"]}, "update"),
        ({"target": "cuda"}, "for target 'c'"),
        ({"precision": "fixed"}, "in floating point"),
        ({"changeable": True}, "cannot be changeable"),
    ],
)
def test_what_cannot_stream_is_refused(tmp_path, options, message):
    with pytest.raises(spn.UnsupportedError, match=message):
        spn.export(random_hyperspn(3).circuit(), tmp_path, streaming=True, **options)


def test_a_changed_circuit_has_no_compact_form(tmp_path):
    circuit = random_hyperspn(4).circuit()
    assert pickle.loads(pickle.dumps(circuit)).compact.circuit().fingerprint == circuit.fingerprint
    changed = spn.learn.em(circuit, np.eye(4), epochs=1, threads=1)
    spn.save(changed, tmp_path / "model.spnz")
    assert spn.load(tmp_path / "model.spnz").fingerprint == changed.fingerprint != circuit.fingerprint
    with pytest.raises(spn.UnsupportedError, match="only a HyperSPN"):
        spn.export(changed, tmp_path, streaming=True)


def test_the_file_is_compact_and_opens_like_any_other(tmp_path):
    columns = {"features": list("abcdefghijklmnop"), "category_names": {3: ("no", "yes")}}
    circuit, path = random_hyperspn(16, 50).circuit(**columns), tmp_path / "model.spnz"
    spn.save(circuit, path)
    loaded = spn.load(path)
    assert (loaded.fingerprint, loaded.category_names) == (circuit.fingerprint, circuit.category_names)
    assert path.stat().st_size < 0.1 * sum(array.nbytes for array in circuit._arrays())
    assert spn.load(path, features=list("ABCDEFGHIJKLMNOPQ")).compact.parameter_count == 9115
    assert "9,115 parameters" in CliRunner().invoke(main, ["inspect", str(path)]).output
    assert CliRunner().invoke(main, ["compile", str(path), "-o", str(tmp_path), "--streaming"]).exit_code == 0
    assert "model_log_likelihood_embeddings" in (tmp_path / "model.c").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a.header.update(kind="other"), "not a kind of model"),
        (lambda a: a.header.update(replicas=0), "do not fit the shape"),
        (lambda a: a.header.update(replicas=-1), "do not fit the shape"),
        (lambda a: a.header.update(units=4), "logits of a sector"),
        (lambda a: a.header.update(units=10**9), "more than 33,554,432 weights"),
        (lambda a: a.put("orders", "i4", [[0, 1, 1]] * 3), "share|overlap|twice|both"),
        (lambda a: a.put("orders", "i4", [[0, 1, -2]] * 3), "scope outside"),
        (lambda a: a.put("orders", "i4", [[0, 1, 2], [0, 1, 2], [0, 1, 3]]), "variable"),
        (lambda a: a.put("embeddings", "f4", np.full((3, 6, 5), np.nan)), "must lie within"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, change, message):
    spn.save(random_hyperspn(3).circuit(), path := tmp_path / "model.spnz")
    change(archive := Archive.read(path.read_bytes()))
    with path.open("wb") as stream:
        archive.write(stream)
    with pytest.raises((spn.FormatError, spn.CircuitError), match=message):
        spn.load(path)


def resources(circuit, folder, **options):
    tools.run("arm-none-eabi-gcc", "--version")
    files = {path.name: path.read_bytes() for path in spn.export(circuit, folder, optimize="size", **options)}
    return boards.measure("cortex-m4", files, "model.c", "size", workspace="model_workspace")


@pytest.mark.slow
def test_streaming_takes_at_most_two_fifths_of_the_flash(tmp_path):
    circuit = random_hyperspn(100, 50).circuit()
    streamed = resources(circuit, tmp_path, streaming=True)
    assert streamed.flash <= 0.4 * resources(circuit, tmp_path).flash
    assert streamed.undefined == ()


@pytest.mark.slow
def test_each_doubling_of_the_variables_takes_one_vector_of_ram(tmp_path):
    needs = [resources(random_hyperspn(n, 2).circuit(), tmp_path, streaming=True) for n in (16, 128, 1024)]
    assert np.diff([each.workspace for each in needs]).tolist() == [3 * 5 * 4] * 2
    assert max(each.stack + each.static_ram for each in needs) < 256


@pytest.mark.slow
@pytest.mark.parametrize("board", ["cortex-m4", "atmega328p"])
def test_streaming_on_emulated_boards(board):
    tools.run(boards.find_board(board).compiler.name, "--version")
    x = [[0, 1, 1, 0, 1], [1, np.nan, 0, 0, np.nan], [np.nan] * 5, [0, 2, 0, 0, 0]]
    assert spn.verify(random_hyperspn(5, 2).circuit(), x, streaming=True, board=board)


@pytest.mark.slow
def test_streaming_is_advised_where_it_fits(tmp_path):
    tools.run("arm-none-eabi-gcc", "--version")
    with pytest.raises(spn.DoesNotFitError, match="With --streaming it fits"):
        spn.export(random_hyperspn(16, 20).circuit(), tmp_path, board="cortex-m4", flash=24_000)
