import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from accuracy import assert_accurate
from click.testing import CliRunner

import spncompile as spn
from spncompile.cli import main
from spncompile.cli.inspect import STAGES

EXAMPLES = Path(__file__).parents[1] / "examples"
WINE, ROWS = EXAMPLES / "wine.json", EXAMPLES / "wine.csv"
NAMES = ROWS.read_text().splitlines()[0]
X = np.genfromtxt(ROWS, delimiter=",", skip_header=1)


def invoke(*arguments, input=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)


def numbers(result):
    assert result.exit_code == 0, result.output
    return np.loadtxt(io.StringIO(result.stdout), delimiter=",")


@pytest.fixture(scope="module")
def circuit():
    return spn.load(WINE)


def test_run_prints_one_result_per_line(circuit, target):
    assert_accurate(numbers(invoke("run", WINE, ROWS, "--target", target)), spn.reference.log_likelihood(circuit, X))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["log_conditional", "--given", "0,ash"], lambda c: spn.reference.log_conditional(c, X, [0, 2])),
        (["log_probability", "--upper", ROWS], lambda c: spn.reference.log_probability(c, X, X)),
        (["mpe"], lambda c: spn.reference.mpe(c, X)),
        (["sample", "--seed", "3"], lambda c: spn.compile(c).sample(evidence=X, seed=3)),
        (["posteriors"], lambda c: spn.reference.posteriors(c, X)[13]),
        (["expectation"], lambda c: spn.reference.expectation(c, X)),
        (["moments"], lambda c: np.hstack(spn.reference.moments(c, X))),
        (["predict_proba", "--label", "class"], lambda c: spn.reference.predict_proba(c, X, 13)),
        (["flows"], lambda c: spn.reference.flows(c, X)),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_run_answers_every_query(circuit, arguments, expected):
    got = numbers(invoke("run", WINE, ROWS, "--features", NAMES, "--query", *arguments))
    np.testing.assert_allclose(got, expected(circuit), rtol=1e-4, atol=1e-4)


def test_run_needs_no_data_to_sample_or_for_the_entropy(tmp_path):
    spn.save(spn.Bernoulli(0.5, 0) * spn.Indicator(3, 1), path := tmp_path / "coin.spnz")
    assert numbers(invoke("run", path, "--query", "entropy")) == pytest.approx(np.log(2))
    assert numbers(invoke("run", path, "--query", "sample", "--count", 4))[:, 1].tolist() == [3] * 4


def reordered(text):
    return "".join(",".join([f"id{n}", *line.split(",")[::-1]]) + "\n" for n, line in enumerate(text.splitlines()))


TABLES = {
    "no header": lambda text: text.partition("\n")[2],
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace(",", "\t"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "a title and blank lines": lambda text: "Wines of 1991\n\n" + text.replace("\n", "\n\n"),
    "words for missing": lambda text: text.replace(",,", ",NA,").replace(",,", ",?,"),
    "a separator at each line's end": lambda text: text.replace("\n", ",\n"),
    "capitals": str.upper,
    "padding": lambda text: text.replace(",", ", "),
    "reordered, with an extra column": reordered,
}


@pytest.mark.parametrize("form", TABLES)
def test_tables_as_people_save_them(circuit, form):
    result = invoke("run", WINE, "-", "--features", NAMES, input=TABLES[form](ROWS.read_text()).encode())
    assert_accurate(numbers(result), spn.reference.log_likelihood(circuit, X))


def test_run_reads_npy_and_writes_a_file(tmp_path, circuit):
    np.save(tmp_path / "x.npy", X)
    assert invoke("run", WINE, tmp_path / "x.npy", "-o", tmp_path / "out").output == ""
    assert_accurate(np.loadtxt(tmp_path / "out"), spn.reference.log_likelihood(circuit, X))


def test_compile_and_convert(tmp_path, circuit):
    assert invoke("convert", WINE, "-o", saved := tmp_path / "2 wines.spnz", "--features", NAMES).exit_code == 0
    assert spn.load(saved).features[2] == "ash"
    assert invoke("compile", saved, "-o", tmp_path / "c", "--query", "mpe").exit_code == 0
    assert "void model_2_wines_mpe(" in (tmp_path / "c" / "model_2_wines.h").read_text()


def test_verify_passes_good_code_and_fails_bad(monkeypatch):
    assert invoke("verify", WINE, ROWS).output.startswith("passed: target c")
    right = spn.Model.log_likelihood
    monkeypatch.setattr(spn.Model, "log_likelihood", lambda self, x: right(self, x) + 0.001)
    result = invoke("verify", WINE, "--target", "cpu")
    assert (result.exit_code, "MISMATCH" in result.output) == (1, True)


@pytest.mark.parametrize(
    "query", ["log_conditional", "log_probability", "mpe", "sample", "expectation", "predict_proba", "flows"]
)
def test_verify_notices_a_wrong_answer_to_any_query(circuit, query, monkeypatch):
    right, options = getattr(spn.Model, query), {"target": "cpu", "queries": [query], "label": 13}
    assert spn.verify(circuit, **options)

    def wrong(self, *arguments, **named):
        answer = right(self, *arguments, **named)
        if query in ("mpe", "sample"):  # wrong only where it is free to choose
            return np.where(
                np.isnan(named.get("evidence", arguments and arguments[0])) & (np.arange(14) == 0), answer + 1, answer
            )
        return answer * 1.01

    monkeypatch.setattr(spn.Model, query, wrong)
    assert not spn.verify(circuit, **options)


def test_inspect_prints_every_stage():
    assert "130 Gaussian" in invoke("inspect", WINE).output
    signs = "n149 = ", "return n", "= density_gaussian", "x density_gaussian", "switch (code[", "define void"
    for stage, sign in zip(STAGES, signs, strict=True):
        assert sign in invoke("inspect", WINE, "--stage", stage).output


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        (["run", "BAD", ROWS], WINE.read_text()[:900], "bad.txt: line 1"),
        (["compile", "BAD"], "(-0.5*Bernoulli(V0|p=0.5) + 1.5*Bernoulli(V0|p=0.1))", "negative weight"),
        (["compile", "BAD"], "(0.5*Bernoulli(V0|p=0.5) + 0.5*Bernoulli(V1|p=0.1))", "incomplete"),
        (["convert", "BAD"], "(Bernoulli(V0|p=0.5) * Bernoulli(V0|p=0.1))", "inconsistent"),
        (["compile", WINE, "--name", "2-a"], "", "cannot start a C symbol"),
        (["compile", WINE, "--query", "mpe", "--query", "guess"], "", "no query named 'guess'"),
        (["run", WINE, "BAD"], "1,2,3\n", "has 3 columns, but the model has 14"),
        (
            ["run", WINE, "BAD"],
            "1," * 13 + "1\n" + "1,1,l," + "1," * 10 + "1\n",
            "row 2, column 3: 'l' is not a number",
        ),
        (["run", WINE, "BAD"], ",".join(map(str, range(14))), "--header or --no-header"),
        (["run", WINE, "BAD", "--features", NAMES], ROWS.read_text().replace("hue", "tint"), "no column named 'hue'"),
        (["run", WINE, "BAD"], f"{NAMES}\n{'yes,' * 13}no\n{'1,' * 13}1", "row 1, column 1: 'yes' is not a number"),
        (["run", WINE, "BAD"], NAMES, "there are no rows"),
        (["run", WINE, "BAD"], "", "there are no rows"),
        (["run", WINE, "BAD"], "1,5;" * 13 + "1.515", "disagree on the decimal mark"),
        (["run", WINE, "BAD"], ROWS.read_text() + "," * 13, "row 13 has only separators"),
        (["run", WINE, "absent.csv"], "", "absent.csv: No such file"),
        (["run", WINE, ROWS, "--seed", "1"], "", "only for --query sample"),
        (["run", WINE, ROWS, "--query", "log_conditional"], "", "needs --given"),
        (["run", WINE, ROWS, "--target", "c"], "", "needs a C compiler"),
    ],
)
def test_bad_input_gets_one_message_and_no_output(tmp_path, monkeypatch, arguments, text, message):
    monkeypatch.setenv("CC", "no-such-compiler")
    (bad := tmp_path / "bad.txt").write_text(text)
    result = invoke(*(bad if argument == "BAD" else argument for argument in arguments), "-o", tmp_path / "out.spnz")
    assert result.exit_code == 2
    assert message in result.stderr
    assert (result.stdout, len(result.stderr.splitlines())) == ("", 1)
    assert list(tmp_path.iterdir()) == [bad]


def test_help_loads_nothing_heavy():
    code = "import sys, spncompile.cli; print({'numpy', 'llvmlite', 'cffi', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
