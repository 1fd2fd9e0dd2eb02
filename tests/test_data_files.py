"""Tables in files and frames, with names and text categories, from `learn` to `run` and C."""

import csv
import gzip
import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner

import spncompile as spn
from spncompile.cli import main
from spncompile.data import delimited, reading

COLOURS = ("=1+1", 'dark, "*/" red', "None", "grün")
CIRCUIT = replace(
    spn.convert(spn.Gaussian(0, 1, 0) * spn.Categorical([0.1, 0.2, 0.3, 0.4], 1), features=["size", "colour"]),
    category_names={1: COLOURS},
)
FRAME = pd.DataFrame({"colour": [*COLOURS, None], "id": list("abcde"), "size": [0.5, None, -1.25, 2, 3]})
X = np.array([[0.5, 0], [np.nan, 1], [-1.25, 2], [2, 3], [3, np.nan]])


def invoke(*arguments, input=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)


@pytest.fixture
def model(tmp_path):
    spn.save(CIRCUIT, tmp_path / "model.spnz")
    return tmp_path / "model.spnz"


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 256)
    monkeypatch.setattr(reading, "PART_CELLS", 64)


def npy(x):
    np.save(stream := io.BytesIO(), x)
    return stream.getvalue()


FORMS = {
    "csv": FRAME.to_csv(index=False).encode(),
    "csv.gz": gzip.compress(FRAME.to_csv().encode()),
    "tsv": FRAME.to_csv(sep="\t", na_rep="NA").encode(),
    "excel": ("Stock;;\r\n\r\n" + FRAME.to_csv(sep=";", decimal=",", index=False)).encode("utf-8-sig"),
    "titled": ("Stock, 2020\n \n" + FRAME.to_csv(na_rep="?", quoting=csv.QUOTE_ALL)).encode(),
    "bare": FRAME[["size", "colour"]].to_csv(header=False, index=False).encode(),
    "parquet": FRAME.astype({"colour": "category"}).to_parquet(),
    "npy": npy(X),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(tmp_path, form):
    (path := tmp_path / f"data.{form}").write_bytes(FORMS[form])
    np.testing.assert_array_equal(reading.read_rows(str(path), CIRCUIT), X)


@pytest.mark.parametrize("form", ["csv", "parquet", "npy"])
def test_standard_input(model, form):
    scores = np.loadtxt(io.StringIO(invoke("run", model, "-", input=FORMS[form]).stdout))
    np.testing.assert_allclose(scores, spn.reference.log_likelihood(CIRCUIT, X), rtol=1e-5)


def test_frames_and_lists_may_hold_texts():
    expected = spn.reference.log_likelihood(CIRCUIT, X)
    rows = FRAME[["size", "colour"]].to_numpy()
    for x in FRAME, pl.from_pandas(FRAME), FRAME.to_dict("list"), rows, rows.tolist(), pd.DataFrame(X):
        np.testing.assert_array_equal(spn.reference.log_likelihood(CIRCUIT, x), expected)
    for row in FRAME.iloc[3], {"size": 2, "colour": "GRÜN"}, [2, "grün"], [2, 3]:
        assert spn.compile(CIRCUIT).log_likelihood(row) == pytest.approx(expected[3])


def test_an_unseen_category_is_impossible_and_reported(model):
    result = invoke("run", model, "-", input="size,colour\n0,grün\n0,blue\n")
    assert (result.exit_code, result.stdout.split()[1]) == (0, "-inf")
    assert "row 2, column 'colour': 'blue'" in result.stderr
    pooled = replace(CIRCUIT, category_names={1: (*COLOURS[:3], "(other)")})
    assert spn.reference.log_likelihood(pooled, [0, "blue"]) == spn.reference.log_likelihood(pooled, [0, 3])


def test_names_are_saved_shown_and_exported(model, tmp_path):
    assert spn.load(model).category_names == spn.load(model, features=["a", "b"]).category_names == {1: COLOURS}
    assert "colour: =1+1" in invoke("inspect", model).stdout
    for target in "c", "cuda":
        spn.export(spn.load(model), tmp_path / target, target=target, name="m")
        assert '1 = "dark, "<U+002A>/" red"' in (tmp_path / target / "m.h").read_text()
    assert invoke("verify", model, "-", input=FORMS["csv"]).exit_code == 0


@pytest.mark.parametrize("names", [{2: ("a",)}, {1: ("a", "a")}, {1: (1, 2)}, {1: ()}])
def test_bad_category_names_are_refused(tmp_path, names):
    spn.save(replace(CIRCUIT, category_names=names), tmp_path / "bad.spnz")
    with pytest.raises(spn.Error, match="category names"):
        spn.load(tmp_path / "bad.spnz")


def test_sampled_texts_are_no_formulas_and_read_back(model, tmp_path, small_parts):
    invoke("run", model, "--query", "sample", "--count", 200, "--seed", 1, "--names", "-o", out := tmp_path / "out.csv")
    assert set(pd.read_csv(out, keep_default_na=False)["colour"]) == {"'=1+1", *COLOURS[1:]}
    np.testing.assert_array_equal(reading.read_rows(str(out), CIRCUIT), spn.compile(CIRCUIT).sample(200, seed=1))


def test_headings_name_the_classes(model):
    result = invoke("run", model, "-", "--query", "predict_proba", "--label", "colour", "--names", input=FORMS["csv"])
    assert next(csv.reader(io.StringIO(result.stdout))) == [f"colour={name}" for name in COLOURS]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npy"])
def test_parts_give_the_answers_of_the_whole(tmp_path, small_parts, suffix):
    circuit = 0.3 * (spn.Gaussian(0, 1, 0) * spn.Poisson(2, 1)) + 0.7 * (spn.Gaussian(1, 1, 0) * spn.Poisson(5, 1))
    spn.save(circuit, model := tmp_path / "model.spnz")
    frame, compiled = pd.DataFrame({"a": np.linspace(-1, 1, 300), "b": np.nan}), spn.compile(circuit)
    content = {"csv": frame.to_csv(index=False).encode(), "parquet": frame.to_parquet(), "npy": npy(frame)}[suffix]
    for options, whole in (
        (["flows"], compiled.flows(frame)),
        (["sample", "--seed", 4], compiled.sample(None, frame, 4)),
    ):
        result = invoke("run", model, "-", "--query", *options, input=content)
        np.testing.assert_allclose(np.loadtxt(io.StringIO(result.stdout), delimiter=","), whole, rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"size,colour\n" + b"1,None\n" * 500 + b"l,None\n", "row 501, column 'size': 'l' is not a number"),
        (b"Title\nsize,colour\n" + b"1,None\n" * 500 + b"1\n", "row 501 has 1 columns, but 2 are expected"),
        (b"1\n" + b"1,None\n" * 5, "the first row has 1 columns"),
        (b"size\tcolour\n1,500\tNone\n", "decimals or thousands"),
        ("size,colour\n1,grün\n".encode("cp1252"), "not UTF-8"),
        ("size,colour\n1,grün\n".encode("utf-16"), "not UTF-8"),
        (b"size,colour,size\n1,None,2\n", "2 columns named 'size'"),
        (FORMS["parquet"][:-9], "Parquet"),
        (FORMS["npy"][:-9], "-: "),
    ],
    ids=range(9),
)
def test_a_fault_anywhere_leaves_the_old_output(model, tmp_path, small_parts, text, message):
    (out := tmp_path / "out").write_text("old")
    result = invoke("run", model, "-", "-o", out, input=text)
    assert (result.exit_code, out.read_text(), len(list(tmp_path.iterdir()))) == (2, "old", 2)
    assert message in result.stderr


def test_two_files_of_bounds_are_read_in_step(model, tmp_path, small_parts):
    lower = np.random.default_rng(0).normal(size=(500, 2)).round(2)
    np.savetxt(tmp_path / "lower.csv", lower[:, :1], "%g,", header="size,colour", comments="")
    lower[:, 1] = np.nan

    def run(upper):
        np.save(tmp_path / "upper.npy", upper)
        return invoke(
            "run", model, tmp_path / "lower.csv", "--query=log_probability", "--upper", tmp_path / "upper.npy"
        )

    expected = spn.reference.log_probability(CIRCUIT, lower, lower + 1)
    np.testing.assert_allclose(np.loadtxt(io.StringIO(run(lower + 1).stdout)), expected, atol=1e-5)
    assert "--upper has fewer rows" in run(lower[:-1]).stderr
    assert "--upper has more rows" in run(np.vstack([lower, lower[:1]])).stderr


def test_blank_lines_in_one_column_are_missing_values(tmp_path):
    (path := tmp_path / "x.csv").write_text("\nx\n1\n\n2\n\n\n")
    rows = reading.read_rows(str(path), spn.as_circuit(spn.Poisson(1, 0)))
    np.testing.assert_array_equal(rows, [[1], [np.nan], [2]])


def test_run_imports_neither_pandas_nor_scipy(model, tmp_path):
    (tmp_path / "x.csv").write_bytes(FORMS["excel"])
    command = [sys.executable, "-X", "importtime", "-m", "spncompile", "run", model, tmp_path / "x.csv"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "pyarrow" in imported and not {"pandas", "scipy", "tqdm"} & set(imported)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(model, tmp_path):
    def peak(megabytes):
        with (path := tmp_path / "x.csv").open("w") as stream:
            stream.write("size,colour,note\n")
            stream.writelines([f"0.5,None,{'x' * 990}\n" * 1000] * megabytes)
        code = "import sys, spncompile.cli as c; c.main(sys.argv[1:], standalone_mode=False)\n"
        code += "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
        return int(subprocess.check_output([sys.executable, "-c", code, "run", model, path, "-o", tmp_path / "out"]))

    assert peak(600) < peak(100) + 50_000  # kB
    (tmp_path / "x.csv").unlink()


def test_from_an_ordinary_table_to_c(tmp_path):
    random = np.random.default_rng(0)
    kind = random.choice(["cat", "dog", "horse"], 300)
    weight = random.normal(np.select([kind == "cat", kind == "dog"], [4, 20], 500), 1)
    pets = {"id": range(300), "kind": kind, "weight": np.where(random.random(300) < 0.1, np.nan, weight), "notes": None}
    pd.DataFrame(pets).to_csv(data := tmp_path / "pets.csv", index=False)
    learnt = invoke("learn", data, "-o", model := tmp_path / "pets.spnz")
    assert "'id' looks like an identifier" in learnt.stderr and "'notes' has no values" in learnt.stderr
    filled = invoke("run", model, "-", "--query", "mpe", input="weight,kind\n19,\n501,\n").stdout
    assert filled == "dog,19\nhorse,501\n"
    assert invoke("compile", model, "-o", tmp_path / "out").exit_code == invoke("verify", model, data).exit_code == 0


@pytest.mark.parametrize(
    ("text", "features"),
    [("a,x\nb,y\na,y\n", None), ("p,q\na,x\nb,y\n", ("p", "q")), ("1,a\n2,b\n", None), ("p\nNew York\n", ("p",))],
)
def test_learn_tells_a_header_from_texts(tmp_path, text, features):
    assert invoke("learn", "-", "-o", model := tmp_path / "m.spnz", input=text).exit_code == 0
    assert spn.load(model).features == features
    assert len(invoke("run", model, "-", input=text).stdout.split()) == text.count("\n") - bool(features)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", [], "there are no rows"),
        ("a,b\n", [], "there are no rows"),
        ("a,b\nNA,?\n", [], "nothing to learn from"),
        ("a,a\n1,2\n", [], "several columns named 'a'"),
        ("town,2019,2020\n1,2,3\n", [], "--header or --no-header"),
        ("a,b\n1,2\n", ["--type", "b=binary"], "2 is not 0 or 1"),
        ("a,b\n1,2\n", ["--label", "c"], "no column named 'c'"),
        ("a,b\n1,2\n", ["-o", "model.json"], "must end in .spnz"),
    ],
)
def test_learn_refuses_and_keeps_the_old_model(model, text, options, message):
    before, result = model.read_bytes(), invoke("learn", "-", "-o", model, *options, input=text)
    assert (result.exit_code, model.read_bytes()) == (2, before)
    assert message in result.stderr
