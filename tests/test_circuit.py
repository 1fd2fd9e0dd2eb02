import itertools
import math
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_circuits import random_circuit

import spncompile as spn
from spncompile import Bernoulli, Categorical, Gaussian, Indicator, Product, Sum, as_circuit, reference
from spncompile.circuit import Builder, post_order
from spncompile.circuit.validate import is_decomposable

nan = np.nan
A, B, C = Bernoulli(0.2, 0), Bernoulli(0.7, 0), Bernoulli(0.4, 1)


def probability(model, x):
    return np.exp(reference.log_likelihood(model, x))


def test_the_example_of_the_spflow_paper():
    def leaf(p, variable):
        return Categorical(p=[1 - p, p], scope=variable)

    inner = 0.3 * (leaf(0.7, 1) * leaf(0.6, 2)) + 0.7 * (leaf(0.5, 1) * leaf(0.4, 2))
    model = 0.4 * (leaf(0.8, 0) * inner) + 0.6 * (leaf(0.8, 0) * leaf(0.7, 1) * leaf(0.6, 2))
    assert_allclose(probability(model, [[1, 0, 1], [nan, 0, 1]]), [0.14848, 0.1856])
    assert (model.variables, model.log_partition) == (3, 0)


@pytest.mark.parametrize(
    "model",
    [
        0.25 * (A * C) + 0.75 * (B * C),
        0.25 * A * C + 0.75 * B * C,
        (A * C) * 0.25 + np.float64(0.75) * (B * C),
        sum(weight * leaf * C for weight, leaf in [(0.25, A), (0.75, B)]),
    ],
)
def test_operators_spell_the_same_circuit_as_constructors(model):
    spelled_out = Sum(weights=[0.25, 0.75], children=[Product(children=[A, C]), Product(children=[B, C])])
    assert model.circuit.listing() == spelled_out.circuit.listing()


def test_a_chain_of_operators_is_one_node_unless_a_part_is_shared():
    pair, third = A * C, Gaussian(0, 1, 2)
    assert as_circuit(pair * third).nodes == 4
    assert as_circuit(0.5 * (pair * third) + 0.5 * (pair * Gaussian(1, 1, 2))).edges == 8


def test_expressions_nest_to_any_depth():
    model = A
    for _ in range(20_000):
        model = 0.9999 * Product([model]) + 0.0001 * B
    assert_allclose(probability(model, [1]), 0.7 - 0.5 * 0.9999**20_000)
    assert pickle.loads(pickle.dumps(model.circuit)).edges == 60_000


def test_a_long_chain_of_products_is_flat():
    model = math.prod((Bernoulli(0.5, variable) for variable in range(1, 20_000)), start=A)
    assert (model.circuit.nodes, model.circuit.edges) == (20_001, 20_000)


def test_a_shared_node_is_stored_once():
    model = Gaussian(0, 1, 0)
    for _ in range(64):
        model = 0.5 * model + 0.5 * model
    assert (model.circuit.nodes, model.circuit.edges) == (65, 128)


def test_an_unnormalised_table():
    model = Categorical([1, 2, 3], 0)
    assert_allclose(model.log_partition, 1.7917594692)
    assert_allclose(probability(model, [[nan], [2]]), [1, 0.5])


def test_normalising_keeps_the_distribution():
    model = 2 * (Categorical([1, 3], 0) * (5 * C + 1 * Indicator(0, 1))) + 3 * (A * Categorical([4, 0], 1))
    masses = 2 * np.outer([1, 3], [5 * 0.6 + 1, 5 * 0.4]) + 3 * np.outer([0.8, 0.2], [4, 0])
    assert_allclose(model.log_partition, np.log(masses.sum()))
    assert_allclose(probability(model, list(itertools.product([0, 1], [0, 1]))), masses.ravel() / masses.sum())


def test_a_total_mass_beyond_the_range_of_a_float():
    model = Product([Categorical([1e300, 1e300], variable) for variable in range(10)])
    assert_allclose(model.log_partition, 10 * np.log(2e300))
    assert_allclose(probability(model, [0] * 10), 2.0**-10)


def test_rounded_weights_are_used_as_written():
    circuit = as_circuit(0.33333 * A + 0.66666 * B)
    assert circuit.log_partition == 0
    assert_array_equal(circuit.sum_edges()[2], [0.33333, 0.66666])


def test_a_part_without_mass_loses_its_weight():
    assert_allclose(probability(0.5 * Sum([0, 0], [A, A]) + 0.5 * B, [1]), 0.7)


def test_tied_weights_stay_tied_when_normalised():
    builder = Builder()
    weights = builder.store([[1, 3]])
    sums = [builder.sums(builder.leaves(Bernoulli, variable, [[0.1], [0.9]]), weights)[0] for variable in (0, 1)]
    circuit = builder.build([builder.product(sums)])
    assert circuit.parameter_start[sums[0]] == circuit.parameter_start[sums[1]]
    assert_allclose(circuit.parameters_of(sums[0]), [0.25, 0.75])


def test_a_consistent_circuit_has_likelihoods_but_no_downward_queries():
    one = Indicator(1, 0)
    model = 0.3 * Product([one, one * C]) + 0.7 * (A * C)
    assert not is_decomposable(model.circuit)
    assert_allclose(probability(model, [[1, 1], [0, 1], [nan, 1], [nan, nan]]), [0.176, 0.224, 0.4, 1])
    with pytest.raises(spn.UnsupportedError, match="decomposable"):
        reference.mpe(model, [nan, nan])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Sum([-0.5, 1.5], [A, B]), "node 2 (Sum) has a negative weight, -0.5, on child 0"),
        (lambda: Sum([1, nan], [A, B]), "node 2 (Sum) has a weight that is not finite"),
        (lambda: Sum([1], [A, B]), "1 weights for 2 children"),
        (lambda: Sum([0, 0], [A, B]), "probability zero to everything"),
        (lambda: A + C, "node 2 (Sum) is incomplete"),
        (lambda: A * B, "node 2 (Product) is inconsistent: its children share variable 0"),
        (lambda: Indicator(0, 0) * Indicator(1, 0), "is inconsistent"),
        (lambda: Product([]), "node 0 (Product) has no children"),
        (lambda: Product([A, 3]), "a child must be a leaf, a Sum or a Product"),
        (lambda: [A, C], "outputs 0 and 1 differ in variables 0, 1"),
        (list, "at least one output"),
        (lambda: "model.json", "spncompile.load"),
        (lambda: Bernoulli(0.5, -1), "has a scope outside"),
        (lambda: Bernoulli(0.5, 1 << 40), "out of range"),
        (lambda: Bernoulli(0.5, 0.5), "scope must be a column number"),
        (lambda: Bernoulli(0.5, [0, 1]), "cannot have 2 variables"),
        (lambda: Bernoulli(1.5, 3), "node 0 (Bernoulli) over variable 3: p must lie between 0 and 1 (got 1.5)"),
        (lambda: Categorical([0.5, -0.5], 0), "no probability may be negative"),
        (lambda: Gaussian(0, 0, 0), "stdev must be positive"),
        (lambda: Gaussian(nan, 1, 0), "must be finite"),
        (lambda: Gaussian("a", 1, 0), "must be a list of numbers"),
        (lambda: spn.Binomial(2.5, 0.5, 0), "n must be a whole number"),
        (lambda: spn.Uniform(1, 1, 0), "start must be less than end"),
        (lambda: spn.Histogram([0, 2, 1], [1, 1], scope=0), "breaks must ascend"),
        (lambda: spn.Histogram([0, 1], [1, 1], scope=0), "needs 1 densities"),
        (lambda: spn.MultivariateGaussian([0, 0], [[1, 2], [2, 1]], [0, 1]), "positive definite"),
        (lambda: spn.MultivariateGaussian([0, 0], np.eye(2), [1, 1]), "its variables must differ"),
        (lambda: spn.ChowLiuTree([1, 0], np.zeros((2, 2, 2)), [0, 1]), "do not form one tree"),
    ],
)
def test_an_invalid_circuit_is_refused_with_its_reason(make, message):
    with pytest.raises(spn.CircuitError, match=re.escape(message)):
        as_circuit(make())


def test_a_cycle_is_refused():
    with pytest.raises(spn.CircuitError, match="cycle"):
        list(post_order([0], {0: [1], 1: [2], 2: [1]}.get))


def test_a_message_uses_the_authors_name_for_a_node():
    builder = Builder()
    _, bad = builder.leaves(Bernoulli, 0, [[0.5], [2]])
    with pytest.raises(spn.CircuitError, match=r"line 11 \(Bernoulli\)"):
        builder.build([bad], locate=lambda node: f"line {node + 10}")


@pytest.mark.parametrize(("features", "message"), [(["a"], "only 1 are named"), (["a", "a"], "more than one column")])
def test_features_name_each_column_once(features, message):
    builder = Builder()
    with pytest.raises(spn.CircuitError, match=message):
        builder.build([builder.leaf(Bernoulli, [1], [0.5])], features=features)


def test_one_output_alone():
    circuit = as_circuit([A, Categorical([1, 3], 0)])
    second = circuit.output(1)
    assert second.nodes == 1
    assert_allclose([second.log_partition, probability(second, [1])], [np.log(4), 0.75])
    with pytest.raises(spn.InputError, match="no output 2"):
        circuit.output(2)


@pytest.mark.parametrize("seed", range(5))
def test_a_pickled_circuit_is_the_same_and_still_immutable(seed):
    circuit = random_circuit(np.random.default_rng(seed), outputs=2)
    copy = pickle.loads(pickle.dumps(circuit))
    assert (copy.fingerprint, copy.listing()) == (circuit.fingerprint, circuit.listing())
    with pytest.raises(ValueError, match="read-only"):
        copy.parameters[0] = 1


def test_the_fingerprint_follows_the_content():
    models = Bernoulli(0.2, 0), Bernoulli(0.2, 1), Bernoulli(0.3, 0), spn.Geometric(0.2, 0), A
    assert len({model.circuit.fingerprint for model in models}) == 4


def test_repr():
    assert repr(as_circuit(0.5 * A * C + 0.5 * B * C)) == (
        "<Circuit: 2 variables, 6 edges, 1 sums, 2 products, 3 Bernoulli>"
    )
