import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import spncompile as spn
from spncompile import Bernoulli, Gaussian, Product
from spncompile.plot import MAX_LAYERS, plot

SMALL = 0.4 * Gaussian(0, 1, 0) + 0.6 * Bernoulli(0.25, 0)
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def texts(model, folder):
    plot(model, folder / "plot.svg")
    return [element.text.strip() for element in ElementTree.parse(folder / "plot.svg").iterfind(".//{*}text")]


@needs_dot
def test_a_small_circuit_shows_every_node_and_weight(tmp_path):
    assert sorted(texts(SMALL, tmp_path)) == ["+", "0, 1", "0.25", "0.4", "0.6", "Bernoulli", "Gaussian", "x0", "x0"]


@needs_dot
def test_several_outputs_are_numbered(tmp_path):
    assert {"output 0", "output 1"} <= set(texts([SMALL, Gaussian(1, 1, 0)], tmp_path))


@needs_dot
def test_a_large_circuit_shows_layers(tmp_path):
    model = sum(0.5 * Product([Bernoulli(p, variable) for variable in range(600)]) for p in (0.1, 0.9))
    assert sorted(texts(model, tmp_path)) == ["1 sum", "1,200", "1,200 Bernoulli", "2", "2 products"]


def test_a_deep_circuit_is_cut_into_a_few_layers_that_hold_all_its_nodes(tmp_path):
    model = SMALL
    for _ in range(3000):
        model = Product([model])
    plot(model, tmp_path / "deep.gv")
    layers = re.findall(r"([\d,]+) products", (tmp_path / "deep.gv").read_text())
    assert len(layers) == MAX_LAYERS
    assert sum(int(count.replace(",", "")) for count in layers) == 3000


@needs_dot
@pytest.mark.parametrize("name", ["<b>bold</b>", r"a\Nb\n", "end\\", 'a" URL="b', 'a\\"b', "&amp; &lt;", "größe"])
def test_names_stay_plain_text(name, tmp_path):
    assert name in texts(replace(SMALL.circuit, features=(name,)), tmp_path)


@needs_dot
@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF"), ("a.dot", b"digraph")])
def test_the_suffix_chooses_the_format(name, start, tmp_path):
    plot(SMALL, str(tmp_path / name))
    assert (tmp_path / name).read_bytes().startswith(start)


def test_without_dot_only_source_is_written(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    plot(SMALL, tmp_path / "a.dot")
    with pytest.raises(spn.ToolchainError, match="package graphviz"):
        plot(SMALL, tmp_path / "a.svg")
    assert [path.name for path in tmp_path.iterdir()] == ["a.dot"]


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(spn.InputError, match=r"\.svg, \.png"):
        plot(SMALL, tmp_path / "a.docx")
