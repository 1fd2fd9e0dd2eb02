"""The reader of UAI graphical models."""

import gzip

import numpy as np
import pytest

import spncompile as spn
from spncompile.formats import uai

NETWORK = "BAYES\n2\n2 2\n2\n1 1\n2 1 0\n\n2\n0.3 0.7\n\n4\n0.1 0.9\n0.8 0.2\n"


def saved(tmp_path, data):
    (path := tmp_path / "model.uai").write_bytes(data.encode() if isinstance(data, str) else data)
    return path


@pytest.mark.parametrize(
    "data",
    [
        NETWORK,
        "\ufeff" + NETWORK.replace("\n", "\r\n"),
        NETWORK.replace("\n", "\r"),
        "\n " + NETWORK.replace("\n", "\t").lower().strip(),
        "# by hand\n" + NETWORK.replace("\n", " # 1 2\n").replace(" ", "\xa0"),
        NETWORK.replace("0.3", "+3E-01").replace("0.7", ".7"),
        gzip.compress(NETWORK.encode(), mtime=0),
    ],
    ids=["clean", "windows", "cr", "one line", "comments", "spellings", "gzip"],
)
def test_the_last_variable_changes_fastest_however_the_file_is_saved(tmp_path, data):
    fit = spn.bound(saved(tmp_path, data))
    assert -1e-10 < fit.elbo < 0
    log_p = spn.reference.log_likelihood(fit.circuit, [[0, 0], [1, 0], [0, 1], [1, 1]])
    assert np.exp(log_p) == pytest.approx([0.03, 0.27, 0.56, 0.14])


def test_constants_idle_variables_and_entries_beyond_floats(tmp_path):
    fit = spn.bound(saved(tmp_path, "MARKOV 3 2 2 2 3 0 1 1 0 1 1e400 2 3e-324 1e-999 1 5"))
    assert (fit.elbo, fit.circuit.variables) == (pytest.approx(np.log(4 * 3 * 5 * 1e76), abs=1e-8), 3)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("0.9", "0.0", "line 12, column 5: entry 1 of factor 1 is zero"),
        ("0.9", "-1", "line 12, column 5: entry 1 of factor 1 is negative"),
        ("0.9", "nan", "line 12, column 5: expected a number for entry 1 of factor 1, not 'nan'"),
        ("0.9", "0,9", "line 12, column 5: .* the decimal mark is a point"),
        ("2 2\n", "2 3\n", "line 3, column 3: variable 1 is not binary"),
        ("BAYES", "MRF", "line 1, column 1: expected MARKOV or BAYES"),
        (NETWORK, "", "line 1, column 1: the file ends here, without MARKOV or BAYES"),
        ("BAYES\n2", "BAYES\n0", "line 2, column 1: the model has no variables"),
        ("BAYES\n2", "BAYES\n100001", "line 2, column 1: .* over the limit of 100,000"),
        ("2 2\n2", "2 2\n" + "9" * 5000, "line 4, column 1: .* over the limit"),
        ("2 1 0", "13 1 0", "line 6, column 1: .* over the limit of 12"),
        ("2 1 0", "2 1 2", "line 6, column 5: factor 1 has variable 2, but they count from 0 to 1"),
        ("2 1 0", "2 1 1", "line 6, column 5: factor 1 has variable 1 twice"),
        ("\n4\n", "\n3\n", "line 11, column 1: .* calls for 4 entries, not 3"),
        (" 0.2\n", "", "line 13, column 1: the file ends here, without a number for entry 3"),
        ("0.2\n", "0.2\n2\n", "line 14, column 1: expected the end of the file"),
    ],
    ids=lambda text: text[:12],
)
def test_a_fault_is_refused_with_its_position(tmp_path, old, new, message):
    with pytest.raises(spn.FormatError, match="model.uai: " + message):
        uai.load(saved(tmp_path, NETWORK.replace(old, new)))


def test_large_tables_are_refused_before_they_are_read(tmp_path):
    scope = "12 " + " ".join(map(str, range(12))) + "\n"
    with pytest.raises(spn.FormatError, match=r"line 258, .* over the limit of 1,048,576 entries"):
        uai.load(saved(tmp_path, "MARKOV 12 " + "2 " * 12 + "600\n" + scope * 600))


def test_other_kinds_of_file_are_named(tmp_path):
    with pytest.raises(spn.FormatError, match="not UTF-8 text"):
        uai.load(saved(tmp_path, NETWORK.encode("utf-16")))
    with pytest.raises(spn.FormatError, match="spncompile bound"):
        spn.load(saved(tmp_path, NETWORK))
