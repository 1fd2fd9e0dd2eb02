from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from random_circuits import random_circuit

import spncompile as spn
from spncompile import Bernoulli, Gaussian, Histogram, Indicator, Product
from spncompile.circuit import Builder
from spncompile.passes import PASSES

MIXTURE = 0.4 * Gaussian(0, 1, 0) * Bernoulli(0.2, 2) + 0.6 * Gaussian(3, 1, 0) * Bernoulli(0.9, 2)


def test_the_text_of_a_small_report():
    report = replace(spn.inspect(MIXTURE), savings=())
    assert str(report) == repr(report)
    assert str(report).splitlines() == [
        "variables      3: x0, x2 (1 ignored)",
        "nodes          7, with 1 sum and 2 products",
        "leaves         2 Gaussian, 2 Bernoulli",
        "edges          6",
        "depth          2",
        "parameters     8",
        "dense blocks   none",
        "complete       yes",
        "consistent     yes",
        "decomposable   yes",
        "selective      not proved: node 6's children may overlap",
        "passes         remove nothing",
    ]


def test_a_consistent_selective_unnormalised_circuit():
    one = Indicator(1, 0)
    report = spn.inspect(3 * Product([one, one]) + 1 * Indicator(0, 0))
    assert (report.complete, report.consistent, report.decomposable, report.selective) == (True, True, False, True)
    assert "decomposable   no" in str(report)
    assert "log partition  1.386294361" in str(report)


def test_dense_blocks_and_tied_parameters():
    builder = Builder()
    weights = builder.store(np.full((2, 4), 0.25))
    halves = [builder.sums(builder.leaves(Bernoulli, variable, np.full((4, 1), 0.5)), weights) for variable in (0, 1)]
    report = spn.inspect(builder.build(builder.products(np.transpose(halves))))
    assert (report.outputs, report.dense_blocks, report.parameters) == (2, {(2, 4): 2}, 16)
    assert "2 of 2 x 4" in str(report)


def test_unusual_histograms_are_pointed_out():
    cases = [(0.5, 0), (1, 0), (1, 1e-9), (0.5, 0), (0.1, 0)]
    leaves = [Histogram([0, 2], [height], scope=i, floor=floor) for i, (height, floor) in enumerate(cases)]
    text = str(spn.inspect(Product(leaves)))
    assert "unnormalised   3 histograms," in text
    assert "floored        1 histogram," in text


def test_a_pass_is_named_with_what_it_removed():
    report = spn.inspect(Product([Product([Gaussian(0, 1, 0)])]))
    assert sum(saving.nodes for saving in report.savings) == sum(saving.edges for saving in report.savings) == 2
    assert "remove nothing" not in str(report)
    assert all(saving.name in str(report) for saving in report.savings if saving.nodes)


@pytest.mark.parametrize("seed", range(10))
def test_savings_add_up_to_the_optimised_circuit(seed):
    circuit = random_circuit(np.random.default_rng(seed))
    report = spn.inspect(circuit)
    for rewrite in PASSES:
        circuit = rewrite(circuit)
    assert report.nodes - sum(saving.nodes for saving in report.savings) == circuit.nodes
    assert report.edges - sum(saving.edges for saving in report.savings) == circuit.edges


def test_names_stay_plain_text():
    report = spn.inspect(replace(MIXTURE.circuit, features=("<b>a & b</b>", "unused", "\x1b[2J\n")))
    assert ElementTree.fromstring(report._repr_html_()).findtext("tr/td") == r"3: <b>a & b</b>, \x1b[2J\n (1 ignored)"
    assert "\x1b" not in str(report)
