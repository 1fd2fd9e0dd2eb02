"""What `convert` does without any peer."""

import subprocess
import sys

import pytest

import spncompile as spn


def test_a_circuit_or_an_expression_passes_through():
    node = spn.Bernoulli(0.3, 0) * spn.Gaussian(0, 1, 1)
    assert spn.convert(node) is spn.convert(node.circuit) is node.circuit


def test_features_name_the_columns_and_keep_the_mass():
    node = 2.0 * (spn.Bernoulli(0.3, 0) * spn.Gaussian(0, 1, 1))
    named = spn.convert(node, features=["a", "b", "unused"])
    assert (named.features, named.variables, named.log_partition) == (("a", "b", "unused"), 3, node.log_partition)
    with pytest.raises(spn.CircuitError, match="only 1 are named"):
        spn.convert(node, features=["a"])


@pytest.mark.parametrize(
    ("thing", "message"), [("model.json", "a str.*spncompile.load"), (None, "NoneType"), (dict, "class dict itself")]
)
def test_anything_else_is_refused_by_name(thing, message):
    with pytest.raises(spn.UnsupportedError, match=message):
        spn.convert(thing)


def test_no_peer_is_imported():
    code = "import sys, spncompile.importers; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "spncompile.importers" in loaded
    assert {"cirkit", "deeprob", "pyjuice", "sklearn", "spflow", "spn", "torch"}.isdisjoint(loaded)
