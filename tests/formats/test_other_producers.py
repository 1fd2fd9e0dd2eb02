"""The conventions of DeeProb, sparc, Juice and SPNC."""

import json

import numpy as np
import pytest
from scipy import stats

import spncompile as spn
from spncompile.formats import spnc


def densities(circuit, *rows):
    return np.exp(spn.reference.log_likelihood(circuit, np.reshape(rows, (len(rows), -1))) + circuit.log_partition)


@pytest.mark.parametrize("edges", ["links", "edges"])
@pytest.mark.parametrize(
    ("kind", "parameters", "expected"),
    [
        ("Gaussian", {"mean": 1, "stddev": 1e-5}, {1: stats.norm.pdf(0, scale=1e-5)}),
        ("Uniform", {"start": 2, "width": 4}, {1.9: 0, 2: 0.25, 6: 0.25, 6.1: 0}),
        ("Categorical", {"categories": [7, 3], "probabilities": [0.1, 0.9]}, {3: 0.9, 7: 0.1, 0: 0}),
        ("Isotonic", {"breaks": [0, 1, 4], "densities": [0.5, 0.5]}, {0: 2**-52, 0.5: 0.25, 2: 0.25, 4: 2**-52}),
        # As a float32, the middle break is a little above 0.1.
        ("Isotonic", {"breaks": [-1, 0.1, 1], "densities": [1, 0]}, {0.1: 1 / (1 + float(np.float32(0.1)))}),
    ],
)
def test_deeprob_leaves(load, edges, kind, parameters, expected):
    circuit = load(json.dumps({"nodes": [{"id": 0, "class": kind, "scope": [0], "params": parameters}], edges: []}))
    np.testing.assert_allclose(densities(circuit, *expected), list(expected.values()), rtol=1e-12)


def test_a_lone_deeprob_tree_gives_its_rounded_tables_as_written(load):
    tables = [[0.9, 0.10001], [0.2, 0.8]], [[0.3, 0.7], [0.3, 0.7]]
    nodes = [{"id": i, "scope": 1 - i, "weight": np.log(table).tolist()} for i, table in enumerate(tables)]
    circuit = load(json.dumps({"nodes": nodes, "links": [{"source": 1, "target": 0}]}))
    np.testing.assert_allclose(densities(circuit, [1, 0], [0, np.nan]), [0.7 * 0.2, 0.3 * 1.00001], rtol=1e-12)


def test_a_tree_expression_is_the_same_distribution():
    tree = spn.ChowLiuTree([-1, 0, 1], np.log([[[0.3, 0.3], [0.7, 0.7]], *[[[0.9, 0.2], [0.1, 0.8]]] * 2]), [2, 0, 1])
    np.testing.assert_allclose(densities(tree, [0, 1, 1], [np.nan] * 3), [0.7 * 0.2 * 0.1, 1], rtol=1e-12)


LOGISTIC = stats.logistic(1.2, 0.5)


@pytest.mark.parametrize(
    ("leaf", "expected"),
    [
        ({"kind": "literal", "value": 0}, {0: 1, 1: 0}),
        ({"kind": "indicator", "value": 2, "num_cats": 4}, {2: 1, 3: 0}),
        ({"kind": "gaussian", "mean": 1, "std": 2}, {3: stats.norm.pdf(3, 1, 2)}),
        (
            {"kind": "discrete_logistic", "mu": 1.2, "s": 0.5, "num_cats": 40},
            {0: LOGISTIC.cdf(0.5), 30: LOGISTIC.sf(29.5) - LOGISTIC.sf(30.5), 39: LOGISTIC.sf(38.5), 40: 0},
        ),
    ],
)
def test_sparc_leaves(load, leaf, expected):
    nodes = [{"id": 5, "children": [], "scope": [0], **leaf}]
    circuit = load(json.dumps({"format": "gcw-circuit-v1", "root": 5, "nodes": nodes}))
    np.testing.assert_allclose(densities(circuit, *expected), list(expected.values()), rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"psdd 1\nT 0 0 1 {np.log(0.25)} {np.log(0.75)}\n", {0: 0.25, 1: 0.75}),
        ("psdd 1\nT 0 0 1 -Inf\n", {0: 1, 1: 0}),
        (f"jpc 1\nB 0 0 1 5 {np.log(0.25)}\n", {2: stats.binom.pmf(2, 5, 0.25)}),
        ("jpc 1\nG 0 0 1 -1.0 2.0\n", {3: stats.norm.pdf(3, -1, 2)}),
        ("jpc 1\nI 0 0 1 7\n", {7: 1, 1: 0}),
    ],
)
def test_juice_leaves(load, text, expected):
    np.testing.assert_allclose(densities(load(text), *expected), list(expected.values()), rtol=1e-12)


def test_psdd_literals_are_indicators_and_unused_lines_are_dropped(load):
    circuit = load("psdd 99\nL 0 0 1\nL 1 0 -1\nL 2 2 -2\nD 3 1 1 0 2 0.0")
    assert (circuit.nodes, circuit.leaf_counts) == (3, {"Indicator": 2})
    assert densities(circuit, [1, 0], [1, 1]).tolist() == [1, 0]


def spnc_query(children, breaks=(0, 1, 3)):
    nodes = [
        {"id": 9, "histogram": {"column": 1, "breaks": breaks, "densities": [0.5, 0.25], "points": [0, 2]}},
        {"id": 4, "gaussian": {"column": 0, "mean": 1, "stdev": 2}},
        {"id": 7, "product": {"children": children}},
    ]
    model = {"root": 7, "columns": 2, "nodes": nodes}
    return spnc.schema().Message.new_message(num_first_segment_words=4, query={"joint": {"model": model}}).to_bytes()


def test_an_spnc_query_in_several_segments(load):
    content = spnc_query([4, 9])
    assert content[0] > 0
    expected = stats.norm.pdf(3, 1, 2) * np.array([0.25, 2**-52])
    np.testing.assert_allclose(densities(load(content), [3, 2], [3, 3]), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (spnc_query([4, 8]), "node 7 has a child that is not defined, 8"),
        (spnc_query([4, 9], breaks=[0, 0, 1]), "node 9: information was lost"),
        (spnc_query([4, 9])[:-8], "is cut"),
        (spnc_query([4, 9]) * 2, "more than one message"),
    ],
    ids=["dangling", "truncated breaks", "cut", "doubled"],
)
def test_a_bad_spnc_file_is_refused(load, content, message):
    with pytest.raises(spn.FormatError, match=message):
        load(content)
