"""Our own format."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import spncompile as spn
from spncompile.circuit import Builder
from spncompile.leaves import FAMILIES

VERSION_1 = Path(__file__).with_name("version-1.spnz")  # never regenerate it: it stands for the files that users keep

LEAVES = [
    spn.Indicator(2, 0),
    spn.Bernoulli(0.1, 1),
    spn.Categorical([0.25, 0.75], 2),
    spn.CategoricalDictionary({10: 0.25, -1.5: 0.75}, 3),
    spn.Binomial(7, 0.3, 4),
    spn.Poisson(2.5, 5),
    spn.Geometric(0.2, 6),
    spn.Gaussian(1000000.1234, 0.01, 7),
    spn.LogNormal(0.5, 2, 8),
    spn.Exponential(3, 9),
    spn.Gamma(2, 5, 10),
    spn.Uniform(-1, 4, 11),
    spn.Histogram([0, 1, 4], [0.5, 1 / 6], [0.25, 3], scope=12, floor=1e-9),
    spn.PiecewiseLinear([0, 1, 2], [0.25, 1, 0], scope=13, outside=[0.125, 0]),
    spn.MultivariateGaussian([1, 2], [[2, 0.5], [0.5, 1]], [15, 14]),
]


def every_feature():
    """Every family, two dense blocks with tied weights, two scaled outputs, and names."""
    builder = Builder()
    leaves = [builder.leaf(type(leaf), leaf.scope, leaf.parameters) for leaf in LEAVES]
    other = builder.leaf(spn.Indicator, [0], [3])
    products = [builder.product([first, *leaves[1:]]) for first in (leaves[0], other)]
    weights = builder.store([[0.25, 0.75], [0.5, 0.5]])
    outputs = builder.sums(builder.sums(products, weights), weights)
    return builder.build(outputs, features=[f"größe {i}" for i in range(17)], log_scale=[1.5, -2])


def assert_same(loaded, circuit):
    assert (loaded.fingerprint, loaded.features) == (circuit.fingerprint, circuit.features)


def test_a_version_1_file_opens():
    circuit = spn.load(VERSION_1)
    assert_same(circuit, every_feature())
    assert circuit.leaf_counts.keys() == FAMILIES.keys()
    assert circuit.log_partitions.tolist() == [1.5, -2]
    assert circuit.parameters_of(7).tolist() == [1000000.1234, 0.01]


def test_a_circuit_always_gives_the_same_bytes(tmp_path):
    spn.save(every_feature(), tmp_path / "model.spnz")
    assert (tmp_path / "model.spnz").read_bytes() == VERSION_1.read_bytes()


@pytest.mark.parametrize("model", [LEAVES[0], 3 * LEAVES[1] + 4 * LEAVES[1], [LEAVES[2], LEAVES[2]]], ids=repr)
def test_expressions_are_saved(tmp_path, model):
    spn.save(model, str(tmp_path / "model.spnz"))
    assert_same(spn.load(tmp_path / "model.spnz"), spn.as_circuit(model))


@pytest.mark.parametrize(
    ("name", "message"), [("model.json", r"end in \.spnz"), ("no/model.spnz", "cannot be written")]
)
def test_a_bad_destination_is_refused(tmp_path, name, message):
    with pytest.raises(spn.InputError, match=message):
        spn.save(LEAVES[0], tmp_path / name)
    assert list(tmp_path.iterdir()) == []


def test_a_family_that_could_not_be_loaded_is_not_saved(tmp_path):
    class Bernoulli(spn.Bernoulli):
        pass

    with pytest.raises(spn.UnsupportedError, match="built-in"):
        spn.save(Bernoulli(0.5, 0), tmp_path / "model.spnz")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def disk_full(*_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model.spnz").write_text("old")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(spn.InputError, match="No space left"):
        spn.save(LEAVES[0], path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def repacked(name, change):
    """The version 1 file, deflated, with one member changed or, for None, left out."""
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new:
        for member in old.namelist():
            if (data := change(old.read(member)) if member == name else old.read(member)) is not None:
                new.writestr(member, data)
    return content.getvalue()


def header(**changes):
    return "spnz.json", lambda data: json.dumps(json.loads(data) | changes)


def with_item(name, position, value):
    def change(data):
        array = np.frombuffer(data, "<" + name[-2:]).copy()
        array[position] = value
        return array.tobytes()

    return name, change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (header(version=2, families=None), "format version 2.* upgrade spncompile"),
        (header(families=["Cauchy"]), "'Cauchy' is not a leaf family"),
        (header(families=[]), "of no known kind"),
        (header(variables="17"), "'variables' must be an integer"),
        (header(features=[1]), "features must be a list of names"),
        (("spnz.json", lambda _: None), "not a .spnz file"),
        (("links.i4", lambda _: None), "must hold links.i4"),
        (("links.i4", lambda data: data[:-1]), "an array of int32"),
        (("kind.u1", lambda data: data[:-1]), "equally long"),
        (("log_partitions.f8", lambda data: data[:-8]), "equally long"),
        (("parameters.f8", lambda data: data[:-8]), "refers past the end"),
        (with_item("links.i4", -1, 21), r"node 20 \(Sum\) has a child that does not come before it"),
        (with_item("parameters.f8", -1, -0.5), r"node 19 \(Sum\) has a negative weight"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_content_is_validated(load, change, message):
    with pytest.raises((spn.FormatError, spn.CircuitError), match=message):
        load(repacked(*change))


def test_any_value_in_any_array_gives_a_circuit_or_a_refusal(load):
    generator, refusals = np.random.default_rng(0), 0
    with zipfile.ZipFile(VERSION_1) as archive:
        lengths = {item.filename: item.file_size // int(item.filename[-1]) for item in archive.infolist()[1:]}
    for name in generator.choice(list(lengths), 300):
        limits = (np.finfo if name.endswith("f8") else np.iinfo)(name[-2:])
        value = [limits.min, limits.max, 0, 1, generator.integers(40)][generator.integers(5)]
        try:
            assert len(load(repacked(*with_item(name, generator.integers(lengths[name]), value))).outputs) == 2
        except spn.CircuitError:
            refusals += 1
    assert 0 < refusals < 300
