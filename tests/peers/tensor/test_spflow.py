"""SPFlow 1.x."""

import numpy as np
import pytest
from peers.agreement import assert_agrees, assert_close, block_shapes, distinct_rows, integer_rows, normal_rows

import spncompile as spn

pytestmark = pytest.mark.peers


def leaf(name, columns, channels=3, repetitions=1, **options):
    from spflow.meta import Scope
    from spflow.modules import leaves

    return getattr(leaves, name)(Scope(list(columns)), out_channels=channels, num_repetitions=repetitions, **options)


def mixture(module, channels=1):
    from spflow.modules.products import Product
    from spflow.modules.sums import Sum

    return Sum(Product(module), out_channels=channels)


def shuffled_leaves(channels=3):
    return [leaf("Normal", columns, channels, 2) for columns in (range(15, 7, -1), range(8))]


def shaken(model):
    """Initial parameters can be symmetric, or already normalised, which would hide mistakes."""
    for parameter in model.parameters():
        parameter.data += parameter.clone().normal_(std=0.3)
    return model


def log_likelihood(model, x):
    import torch

    return model.log_likelihood(torch.tensor(x).float()).numpy()


def check(model, x):
    circuit = spn.convert(shaken(model))
    assert_agrees(circuit, x, log_likelihood(model, x))
    return circuit


@pytest.mark.parametrize("structure", ["top-down", "bottom-up"])
@pytest.mark.parametrize(("layer", "inputs"), [("einsum", 9), ("linsum", 3)])
def test_einets_stay_dense(layer, inputs, structure):
    from spflow.zoo.einet import Einet

    circuit = check(Einet(shuffled_leaves(), 1, 3, 3, 2, 2, layer, structure), normal_rows(16))
    assert (3, inputs) in block_shapes(circuit)


@pytest.mark.parametrize("splits", ["consecutive", "interleaved"])
@pytest.mark.parametrize("outer", [False, True])
def test_rat_spns(outer, splits):
    from spflow.modules.ops.split import SplitMode
    from spflow.zoo.rat import RatSPN

    check(RatSPN(shuffled_leaves(4), 1, 4, 2, 3, outer, getattr(SplitMode, splits)()), normal_rows(16))


@pytest.mark.parametrize("kind", ["Einet", "RatSPN", "NaiveBayes"])
def test_a_classifier_has_one_output_per_class(kind, torch):
    from spflow.zoo.einet import Einet
    from spflow.zoo.naive_bayes import NaiveBayes
    from spflow.zoo.rat import RatSPN

    makers = {
        "Einet": lambda: Einet(shuffled_leaves(), 3, 4, 3, 2, 2),
        "RatSPN": lambda: RatSPN(shuffled_leaves(4), 3, 4, 2, 3),
        "NaiveBayes": lambda: NaiveBayes([leaf("Normal", range(16))], num_classes=3),
    }
    model, x = shaken(makers[kind]()), normal_rows(16)
    circuit, log_posterior = spn.convert(model), model.log_posterior(torch.tensor(x).float()).numpy()
    assert_agrees(circuit, x, log_posterior + log_likelihood(model, x).reshape(-1, 1))
    assert_close(spn.reference.predict_proba(circuit, x), np.exp(log_posterior))
    assert_close(spn.compile(circuit).predict_proba(x), np.exp(log_posterior))
    assert_agrees(spn.convert(model.root_node), x, log_likelihood(model, x))


def test_a_learned_hidden_tree(torch):
    from spflow.zoo.hclt import learn_hclt_categorical

    model = learn_hclt_categorical(torch.randint(4, (100, 8)).float(), num_hidden_cats=3, num_cats=4, num_trees=2)
    check(model, integer_rows(8, 4))


@pytest.mark.parametrize("shared", [False, True])
def test_convolutions(shared):
    from spflow.zoo.conv import ConvPc

    model = ConvPc(leaf("Normal", range(64), 2), 8, 8, channels=2, depth=2, use_sum_conv=shared)
    circuit = check(model, normal_rows(64))
    assert (distinct_rows(circuit, circuit.sums) < len(circuit.sums)) == shared


def test_a_padded_image(torch):
    from spflow.modules.conv import ProdConv, SumConv
    from spflow.modules.wrapper.image_wrapper import ImageWrapper

    patches = SumConv(ProdConv(leaf("Normal", range(16)), 2, 2, 2, 2), out_channels=2, kernel_size=2)
    model, x = shaken(ImageWrapper(mixture(patches), 1, 4, 4)), normal_rows(16)
    assert_agrees(spn.convert(model), x, log_likelihood(model, x.reshape(-1, 1, 4, 4)))


def test_modules_joined_by_hand():
    from spflow.modules.ops import Cat
    from spflow.modules.ops.split_by_index import SplitByIndex
    from spflow.modules.products import ElementwiseProduct, OuterProduct
    from spflow.modules.sums import ElementwiseSum

    outer = OuterProduct(SplitByIndex(leaf("Normal", range(4), 2), [[3, 0], [1, 2]]))
    either = ElementwiseSum([leaf("Normal", [6, 7], 2), leaf("Normal", [6, 7], 2)], out_channels=2)
    wide = Cat([leaf("Normal", [8, 9], 3), leaf("Normal", [8, 9], 1)], dim=2)
    model = mixture(ElementwiseProduct([outer, either, wide, leaf("Normal", [4, 5], 1)]), channels=2)
    assert len(check(model, normal_rows(10)).outputs) == 2


@pytest.mark.parametrize(
    "name", ["Bernoulli", "Binomial", "Categorical", "CLTree", "Exponential", "Gamma", "LogNormal", "Poisson"]
)
def test_leaves(name, torch):
    options = {
        "Binomial": {"total_count": torch.tensor(5.0)},
        "Categorical": {"K": 4},
        "CLTree": {"K": 3, "parents": torch.tensor([2, 0, -1])},
    }
    model = mixture(leaf(name, [2, 0, 1], **options.get(name, {})))
    x = integer_rows(3, 2) + (name not in ("Bernoulli", "Poisson"))
    assert_agrees(spn.convert(model), x, log_likelihood(model, x))


def test_the_ends_of_bins(torch):
    from spflow.modules.ops import Cat

    masses = torch.tensor([0.5, 1e-20, 0.5]).reshape(1, 1, 1, 3)
    histogram = leaf("Histogram", [0], 1, bin_edges=torch.tensor([0, 1, 3, 3.5]), probs=masses)
    uniform = leaf("Uniform", [1], 1, low=torch.zeros(1, 1, 1), high=torch.full((1, 1, 1), 3.0), validate_args=False)
    model = mixture(Cat([histogram, uniform], dim=1))
    x = np.array([[0, 0], [1, 1], [3, 2.5], [3.5, 1], [-1, 1], [0.5, 3], [np.nan, 1], [3.25, np.nan]])
    assert_agrees(spn.convert(model), x, log_likelihood(model, x))


def test_a_saturated_bernoulli_keeps_its_tail(torch):
    model, x = leaf("Bernoulli", [0], 1, logits=torch.full((1, 1, 1), 50.0)), np.array([[0.0], [1.0]])
    assert_agrees(spn.convert(model), x, log_likelihood(model, x))


def test_a_zero_probability_does_not_spread(torch):
    """SPFlow's own result is NaN, because Factorize multiplies minus infinity by its mask."""
    from spflow.zoo.rat import RatSPN

    table, x = leaf("Categorical", range(8), 2, 2, K=3), np.zeros((1, 8))
    model = RatSPN([table], 1, 2, 2, 2)
    table.logits[0, 0, 0, 0] = -1e4
    almost = log_likelihood(model, x)
    table.logits[0, 0, 0, 0] = -torch.inf
    assert_agrees(spn.convert(model), x, almost)


def test_a_deep_chain_with_shared_weights():
    from spflow.modules.products import ElementwiseProduct
    from spflow.modules.sums import Sum

    first = model = Sum(leaf("Normal", [0], 2), out_channels=2)
    for column in range(1, 600):
        model = Sum(ElementwiseProduct([model, leaf("Normal", [column], 2)]), out_channels=2)
        model.logits = first.logits
    circuit = spn.convert(model)
    assert block_shapes(circuit) == [(2, 2)] * 600
    assert distinct_rows(circuit, circuit.sums) == 2


def test_refusals_name_the_module(torch):
    from spflow.modules.sums import Sum

    class Tempered(Sum):
        pass

    for model, message in [
        (mixture(leaf("Laplace", [0])), "Laplace"),
        (mixture(leaf("Geometric", [0])), "Geometric.*from 0"),
        (Tempered(leaf("Normal", [0])), "Tempered"),
        (mixture(leaf("Normal", [0], parameter_fn=torch.nn.Linear(1, 2))), "conditional Normal"),
    ]:
        with pytest.raises(spn.UnsupportedError, match=message):
            spn.convert(model)
    with pytest.raises(spn.CircuitError, match="CLTree has no structure"):
        spn.convert(leaf("CLTree", [0, 1], K=2))
    model = mixture(normal := leaf("Normal", [0, 1]))
    normal.loc[1, 2] = torch.nan
    with pytest.raises(spn.CircuitError, match=r"SPFlow's Normal.*variable 1.*finite"):
        spn.convert(model)
