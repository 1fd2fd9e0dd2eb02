"""SPFlow's conventions, and the quirks of its writers."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spncompile as spn
from spncompile.formats.deep_json import parse_json

FLOOR = 2.0**-52


def test_signs_and_exponents(load):
    circuit = load("(1e-05*(Gaussian(V0|mean=-2.5e3;stdev=0.1)) + 0.99999*(Gaussian(V0|mean=0;stdev=1.)))")
    assert spn.reference.log_likelihood(circuit, [-2500]) == pytest.approx(-10.1292789052, abs=1e-10)


@pytest.mark.parametrize(
    ("text", "densities"),
    [
        ("Histogram(V0|[ 0., 1.,\n 3.];[0.5,0. ];[0,2])", {-1: FLOOR, 0: 0.5, 2: FLOOR, 3: FLOOR, np.nan: 1}),
        ("PiecewiseLinear(V0|[0.,1.,2.];[0.25,1.,0.])", {-9: 0.25, 0.5: 0.625, 9: 0}),
        ("Uniform(V0|density=0.5;start=1;end=3;type=None)", {0.9: 0, 1: 0.5, 3: 0.5, 3.1: 0}),
        ("Uniform(V0|density=0.3;start=1;end=3;type=Type.REAL)", {0.9: 0, 1: 0.3, 3: 0.3, 3.1: 0}),
        ("Categorical(V0|p=[0.2 0.8])", {0: 0.2, 1: 0.8, 2: 0, -1: 0}),
        ("Categorical(V0|p=[np.float64(0.2), np.float64(0.8)])", {0: 0.2, 1: 0.8}),
        ("Categorical(V0|p=[1, 3])", {0: 1, 1: 3, np.nan: 4}),
        ("CategoricalDictionary(V0|p={np.float64(20.0): 0.6, 10.0: 0.4})", {10: 0.4, 20: 0.6, 15: 0}),
        ("Bernoulli(V0|p=np.float32(0.25))", {0: 0.75, 1: 0.25}),
        ("Gamma(V0|beta=2;alpha=1)", {1: 2 * np.exp(-2)}),
        ("Exponential(V0|l=2)", {1: 2 * np.exp(-2)}),
        ("Geometric(V0|p=0.25)", {0: 0, 1: 0.25}),
        ("Poisson(V0|mean=0.0)", {0: 1, 1: 0}),
        ("LogNormal(V0|mean=0;stdev=1)", {0: 0, 1: (2 * np.pi) ** -0.5}),
        ("(np.float64(0.5)*(Bernoulli(V0|p=1)))", {1: 0.5}),
    ],
)
def test_leaves(load, text, densities):
    circuit = load(text)
    answers = spn.reference.log_likelihood(circuit, np.array([list(densities)]).T) + circuit.log_partition
    np.testing.assert_allclose(np.exp(answers), list(densities.values()), rtol=1e-12)


@pytest.mark.parametrize("text", ["CLTREE(V0,V1|[[[0.5,0.5]]])", "MultivariateGaussian(V0|mean=[0];sigma=[[1]])"])
def test_a_leaf_that_text_cannot_hold_is_refused(load, text):
    with pytest.raises(spn.FormatError, match="information was lost"):
        load(text)


def test_a_histogram_without_points_stands_for_whole_numbers(load):
    assert spn.reference.mpe(load("Histogram(V0|[0.,1.,4.];[0.1,0.3])"), [[np.nan]]).tolist() == [[1]]


def product_over(*names):
    return "(" + " * ".join(f"Bernoulli({name}|p={2.0 ** -(i + 1)})" for i, name in enumerate(names)) + ")"


@pytest.mark.parametrize(
    ("names", "features", "columns"),
    [
        (["V2", "V0"], None, [2, 0]),
        (["V2", "V0"], ["a", "b", "c"], [2, 0]),
        (["V2", "V1"], ["V1", "V2"], [1, 0]),
        (["x1", "a2"], ["a2", "b", "x1"], [2, 0]),
        (["petal width (cm)", "od280/od_315", "größe"], ["größe", "petal width (cm)", "od280/od_315"], [1, 2, 0]),
    ],
)
def test_names_find_their_columns(load, names, features, columns):
    circuit = load(product_over(*names), features)
    assert [circuit.links_of(leaf)[0] for leaf in circuit.leaves] == columns


@pytest.mark.parametrize(
    ("names", "features", "message"),
    [
        (["x1", "x2"], None, "'x1' has a name.* pass the names of all columns"),
        (["V0", "age"], None, "'age' has a name.* pass the names of all columns"),
        (["V0", "age"], ["age", "height"], "those before it have numbers"),
        (["age", "V1"], ["age", "height"], "'V1' is not among the 2 features"),
        (["V0", "V1"], ["V1", "V2"], "'V0' is not among the 2 features"),
    ],
)
def test_a_column_is_never_guessed(load, names, features, message):
    with pytest.raises(spn.FormatError, match=message):
        load(product_over(*names), features)


def bernoulli(p, key=0):
    return {"Bernoulli": {"id": key, "p": p, "scope": ["0"]}}


def mixture(*children, key=0):
    return {"Sum": {"id": key, "scope": [], "weights": "[0.25 0.75]", "children": children}}


def test_json_nodes_that_only_share_an_id_stay_apart(load):
    circuit = load(json.dumps(mixture(mixture(bernoulli(0), bernoulli(1)), mixture(bernoulli(1), bernoulli(0)))))
    assert spn.reference.log_likelihood(circuit, [1]) == pytest.approx(np.log(0.375))


def test_json_keeps_the_graph_that_its_ids_describe(load):
    node = mixture(bernoulli(0.5, key=20), bernoulli(0.5, key=21), key=19)
    for level in range(8):
        node = mixture(node, node, key=level + 1)
    assert load(json.dumps(node)).nodes == 11


def test_text_merges_a_repeated_node(load):
    text = "Bernoulli(V0|p=0.5)"
    for _ in range(8):
        text = f"(0.5*({text}) + 0.5*({text}))"
    assert load(text).nodes == 9


def test_a_reference_graph_repeats_a_shared_node_at_another_indentation(load):
    leaf = "HistogramNode_2 Histogram(V0|[0.,\n{}1.];[1.])"
    circuit = load(
        f"SumNode_0 SumNode(0.5*ProductNode_1, 0.5*HistogramNode_2){{\n"
        f"ProductNode_1 ProductNode(HistogramNode_2){{\n{leaf.format('  ')}\n}}\n{leaf.format(' ')}\n}}"
    )
    assert circuit.nodes == 3


def test_json_leaves_over_several_variables(load):
    gaussian = {"mean": [0, 5], "sigma": "[[1. 0.]\n [0. 4.]]", "scope": [3, 2]}
    factors = np.log([[[0.9, 0.2], [0.1, 0.8]], [[0.3, 0.3], [0.7, 0.7]]])
    tree = {"tree": [1, -1], "log_factors": factors.tolist(), "scope": [0, 1]}
    circuit = load(json.dumps({"Product": {"children": [{"MultivariateGaussian": gaussian}, {"CLTree": tree}]}}))
    assert spn.reference.log_likelihood(circuit, [0, 1, 5, 0]) == pytest.approx(np.log(0.7 * 0.2 / (4 * np.pi)))


DEPTH = 5000
NESTED = {
    "text": "(1.0*(" * DEPTH + "Bernoulli(V0|p=0.25)" + "))" * DEPTH,
    "json": '{"Sum": {"weights": [1], "children": [' * DEPTH + json.dumps(bernoulli(0.25)) + "]}}" * DEPTH,
    "refgraph": "".join(f"ProductNode_{i} ProductNode(ProductNode_{i + 1}){{" for i in range(DEPTH))
    + f"ProductNode_{DEPTH} Bernoulli(V0|p=0.25)"
    + "}" * DEPTH,
}


@pytest.mark.parametrize("form", NESTED)
def test_any_depth_loads(load, form):
    circuit = load(NESTED[form])
    assert circuit.nodes == DEPTH + 1
    assert spn.reference.log_likelihood(circuit, [1]) == pytest.approx(np.log(0.25))


@pytest.mark.parametrize("key", ["p", "scope", "id"])
def test_a_deeply_nested_field_is_harmless(load, key):
    leaf = json.dumps({"Bernoulli": {"id": 1, "p": 2, "scope": [0], key: "deep"}})
    leaf = leaf.replace('"deep"', "[" * DEPTH + "]" * DEPTH)
    with pytest.raises((spn.FormatError, spn.CircuitError), match="node"):
        load(f'{{"Sum": {{"weights": [1, 1], "children": [{leaf}, {leaf}]}}}}')


def test_a_deeply_nested_unused_field_is_harmless(load):
    leaf = '{"Bernoulli": {"id": 1, "p": 1, "scope": [0], "note": ' + "[" * DEPTH + "]" * DEPTH + "}}"
    assert load(f'{{"Sum": {{"weights": [1, 1], "children": [{leaf}, {leaf}]}}}}').edges == 2


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3)


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner), max_leaves=8))
def test_deep_json_parses_like_shallow_json(value):
    document = parse_json("[" * 2000 + json.dumps(value, indent=1) + "]" * 2000)
    for _ in range(2000):
        (document,) = document
    assert document == value


@pytest.mark.parametrize("text", ["1,", "1 2", ",1", '{"a" 1}', "{1: 2}", '{"a": 1,}', '{"a": 1]', "]", "["])
def test_deep_json_is_as_strict_as_shallow_json(text):
    with pytest.raises(spn.FormatError, match="invalid JSON"):
        parse_json("[" * 2000 + text + "]" * 2000)
