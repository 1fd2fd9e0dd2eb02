import itertools

import numpy as np
import pytest
from corpus import model_files
from random_circuits import FINITE, random_circuit

import spncompile as spn
from spncompile import Bernoulli, Categorical, Gaussian, Histogram, Indicator, Product, Sum, Uniform, selectivity
from spncompile.circuit import SUM, Builder
from spncompile.selectivity import first_overlapping_sum


def is_proved(model):
    return first_overlapping_sum(spn.as_circuit(model)) is None


def mixture(*children):
    return Sum([1 / len(children)] * len(children), children)


def is_selective_by_enumeration(circuit):
    """Whether no row has two induced trees."""
    values = spn.categories(circuit)
    x = np.array(list(itertools.product(*values.values())))
    trees = np.zeros((circuit.nodes, len(x)))
    for family, leaves, variables, p in circuit.leaf_groups():
        for leaf, variable, own in zip(leaves, variables[:, 0], p[:, None], strict=True):
            trees[leaf] = np.isin(x[:, variable], family.values(own)[family.log_masses(own) > -np.inf])
    for kind, nodes, children in circuit.blocks:
        trees[nodes] = (circuit.weights_of(nodes) > 0) @ trees[children] if kind == SUM else trees[children].prod(0)
    return trees[circuit.outputs].max() <= 1


def parity(variables):
    """The rows with an even and an odd number of ones. Either allows every value of every variable."""
    even, odd = Indicator(0, 0), Indicator(1, 0)
    for variable in range(1, variables):
        zero, one = Indicator(0, variable), Indicator(1, variable)
        even, odd = mixture(even * zero, odd * one), mixture(odd * zero, even * one)
    return even, odd


def random_sentence(rng, scope):
    """A circuit over indicators whose products all split a scope in the middle."""
    if len(scope) == 1:
        return Bernoulli(rng.choice([0, 1, 0, 1, 0.5]), scope[0])
    halves = scope[: len(scope) // 2], scope[len(scope) // 2 :]
    return mixture(*(Product([random_sentence(rng, half) for half in halves]) for _ in range(rng.integers(1, 3))))


def test_a_proof_is_never_wrong():
    rngs = map(np.random.default_rng, range(600))
    circuits = [random_circuit(rng, 3, rng.choice([*FINITE, *["Indicator"] * 6], 2), depth=2) for rng in rngs]
    proved = [circuit for circuit in circuits if is_proved(circuit)]
    assert 100 < len(proved) < 500
    assert all(map(is_selective_by_enumeration, proved))


def test_the_proof_is_exact_where_products_split_alike():
    rng = np.random.default_rng(0)
    circuits = [random_sentence(rng, range(6)).circuit for _ in range(300)]
    truth = list(map(is_selective_by_enumeration, circuits))
    assert 20 < sum(truth) < 280
    assert list(map(is_proved, circuits)) == truth


@pytest.mark.parametrize("seed", range(30))
def test_random_selective_circuits_are_proved(seed):
    assert is_proved(random_circuit(np.random.default_rng(seed), 5, selective=True))


@pytest.mark.parametrize(
    ("a", "b", "disjoint"),
    [
        (Uniform(0, 1, 0), Uniform(1.5, 2, 0), True),
        (Uniform(0, 1, 0), Uniform(1, 2, 0), False),
        (Histogram([0, 1], [1], scope=0), Uniform(1, 2, 0), True),
        (Histogram([0, 1], [1], scope=0, floor=1e-9), Uniform(1, 2, 0), False),
        (Histogram([0, 1, 2, 3], [0.5, 0, 0.5], scope=0), Histogram([1, 2], [1], scope=0), True),
        (Categorical([0.5, 0, 0.5], 0), Indicator(1, 0), True),
        (Categorical([0.5, 1e-300, 0.5], 0), Indicator(1, 0), False),
        (Indicator(0, 0), spn.Geometric(0.5, 0), True),
        (Indicator(0, 0), spn.Poisson(9, 0), False),
        (Uniform(-1, 0, 0), spn.LogNormal(0, 1, 0), True),
        (Uniform(-1, 0, 0), spn.Gamma(2, 1, 0), False),
        (Uniform(3, 4, 0), spn.PiecewiseLinear([0, 2], [0, 1], scope=0), True),
        (Uniform(3, 4, 0), spn.PiecewiseLinear([0, 2], [0, 1], scope=0, outside=[0, 0.1]), False),
        (Gaussian(0, 1, 0), Gaussian(1e9, 1, 0), False),
        (Uniform(0, 1, 0), spn.MultivariateGaussian([9], [[1]], [0]), False),
    ],
)
def test_leaves_are_disjoint_only_if_they_share_no_point(a, b, disjoint):
    assert is_proved(mixture(a, b)) == is_proved(mixture(b, a)) == disjoint


def test_edges_of_weight_zero_do_not_count():
    overlapping = mixture(Bernoulli(0.2, 0), Bernoulli(0.7, 0))
    assert is_proved(Sum([0.5, 0, 0.5], [Indicator(0, 0), overlapping, Indicator(1, 0)]))


def test_a_child_overlaps_itself():
    leaf = Indicator(0, 0)
    assert not is_proved(mixture(leaf, leaf))


def test_each_sum_of_a_block_is_judged_by_its_own_weights():
    builder = Builder()
    leaves = builder.leaves(Indicator, 0, [[0], [1], [1]])
    sums = builder.sums(leaves, [[0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]])
    assert first_overlapping_sum(builder.build(sums[:2])) is None
    assert first_overlapping_sum(builder.build(sums)) == sums[2]


def test_sentences_deeper_than_the_call_stack_are_compared():
    even, odd = parity(1500)
    assert is_proved(mixture(even, odd))
    assert not is_proved(mixture(even, parity(1500)[0]))


def test_a_wide_sum_needs_no_pairs(monkeypatch):
    monkeypatch.setattr(selectivity, "BASE_STEPS", 0)
    assert is_proved(mixture(*(Indicator(value, 0) for value in range(3000))))


def test_a_proof_that_takes_too_many_steps_fails(monkeypatch):
    monkeypatch.setattr(selectivity, "BASE_STEPS", 10)
    monkeypatch.setattr(selectivity, "STEPS_PER_EDGE", 0)
    assert not is_proved(mixture(*parity(20)))


@pytest.mark.parametrize("file", model_files(main_only=True))
def test_in_the_corpus_just_the_sentential_diagrams_are_proved(file):
    name = file.path.parent.name
    assert is_proved(file.load()) == name.startswith("zoo_")
