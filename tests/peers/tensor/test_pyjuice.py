"""PyJuice evaluates only on a GPU. Here its own kernels run in Triton's interpreter instead."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from peers.agreement import assert_agrees, block_shapes, distinct_rows, integer_rows, normal_rows

import spncompile as spn

pytestmark = pytest.mark.peers


@pytest.fixture
def juice(torch):
    import pyjuice

    return pyjuice


@pytest.fixture
def interpreted(juice, torch, monkeypatch):
    """`pyjuice.compile`, with its requests for a device waved through."""
    monkeypatch.setattr(torch.cuda, "device", lambda device: nullcontext())
    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: tensor)

    def compile_on_cpu(root):
        model = juice.compile(root, device=0, disable_gpu_compilation=True, verbose=False)
        for layer in model.input_layer_group:
            layer.device = SimpleNamespace(type="cuda")
        return model

    return compile_on_cpu


def forward(model, x):
    import torch

    rows = torch.tensor(np.nan_to_num(x))
    rows = rows.long() if rows.equal(rows.round()) else rows.float()
    with np.errstate(all="ignore"):  # the interpreter also computes the lanes that are masked off
        return model(rows, missing_mask=torch.tensor(np.isnan(x)), force_use_fp32=True).numpy()


def check(model, x):
    circuit = spn.convert(model)
    assert_agrees(circuit, x, forward(model, x))
    return circuit


def pair(juice, dist, **options):
    with juice.set_block_size(2):
        leaves = [juice.inputs(column, num_node_blocks=2, dist=dist, **options) for column in range(2)]
        return juice.summate(juice.multiply(*leaves), num_node_blocks=1, block_size=1)


def test_unsorted_sparse_edges_and_both_forms_of_product(juice, torch, interpreted):
    with juice.set_block_size(2):
        a, b, c = (juice.inputs(column, num_node_blocks=3, dist=juice.distributions.Bernoulli()) for column in range(3))
        by_block = juice.multiply(a, b, edge_ids=torch.tensor([[0, 2], [1, 1], [2, 0], [0, 0]]))
        by_node = juice.multiply(a, b, edge_ids=torch.tensor([[0, 5], [3, 1], [4, 4], [1, 2]]), sparse_edges=True)
        edges = torch.tensor([[2, 0, 1, 0, 2, 1, 2], [5, 3, 1, 0, 2, 4, 0]])
        sums = juice.summate(by_block, by_node, num_node_blocks=3, edge_ids=edges)
    root = juice.summate(juice.multiply(sums, c), num_node_blocks=1, block_size=1)
    assert block_shapes(check(interpreted(root), integer_rows(3, 2))) == [(1, 6), (2, 4), (2, 4), (2, 6)]


def test_a_hidden_markov_model_stores_one_matrix(juice, interpreted):
    circuit = check(interpreted(juice.structures.HMM(6, 4, 5, homogeneous=True, block_size=2)), integer_rows(6, 5))
    assert block_shapes(circuit) == [(1, 4)] + [(4, 4)] * 5
    assert distinct_rows(circuit, circuit.sums) == 4 + 1
    assert distinct_rows(circuit, circuit.leaves) == 4


def test_a_gaussian_rat_spn(juice, interpreted):
    root = juice.structures.RAT_SPN(16, 4, 2, 3, input_dist=juice.distributions.Gaussian(mu=0.0, sigma=1.0))
    check(interpreted(root), normal_rows(16))


def test_a_hidden_tree(juice, torch, interpreted):
    root = juice.structures.HCLT(torch.randint(256, (50, 8)).float(), 4, num_bins=4, sigma=0.125)
    check(interpreted(root), integer_rows(8, 256))


def test_discrete_logistic_leaves(juice, interpreted):
    check(interpreted(pair(juice, juice.distributions.DiscreteLogistic([-1.0, 1.0], 4))), integer_rows(2, 4))


def test_literals(juice, interpreted):
    def either(column):
        bits = [juice.inputs(column, num_node_blocks=1, dist=juice.distributions.Literal(value)) for value in (1, 0)]
        return juice.summate(*bits, num_node_blocks=3)

    check(interpreted(juice.summate(juice.multiply(either(0), either(1)), num_node_blocks=1)), integer_rows(2, 2))


def test_indicators(juice, torch):
    """PyJuice's kernel for these raises a NameError, so the answers are read off the weights."""
    state = juice.inputs(0, num_node_blocks=3, dist=juice.distributions.Indicator(3))
    state.set_params(torch.tensor([2.0, 0, 1]), normalize=False)
    root = juice.summate(state, num_node_blocks=1)
    root.set_params(torch.tensor([[0.2, 0.3, 0.5]]))
    assert_agrees(spn.convert(root), np.array([[0], [1], [2], [np.nan]]), np.log([0.3, 0.5, 0.2, 1]))


def test_trained_values_come_from_the_compiled_model(juice, interpreted):
    root, x = pair(juice, juice.distributions.Categorical(3)), integer_rows(2, 3)
    model = interpreted(root)
    with pytest.warns(UserWarning, match="do not follow training"):
        before = spn.convert(root)
    for layer in model.input_layer_group:
        layer.params.copy_(layer.params.flip(0))
    assert check(model, x).fingerprint != before.fingerprint


def test_weights_are_normalised_as_compiling_would(juice, interpreted):
    root, x = pair(juice, juice.distributions.Categorical(3)), integer_rows(2, 3)
    root.init_parameters()
    root.get_params().mul_(3)
    assert_agrees(spn.convert(root), x, forward(interpreted(root), x))


def test_a_chain_deeper_than_the_stack(juice):
    emission = juice.inputs(0, num_node_blocks=2, dist=juice.distributions.Categorical(3))
    first = model = juice.summate(emission, num_node_blocks=2)
    first.init_parameters()
    for column in range(1, 1200):
        model = first.duplicate(juice.multiply(model, emission.duplicate(column, tie_params=True)), tie_params=True)
    circuit = spn.convert(model)
    assert (circuit.variables, len(circuit.parameters)) == (1200, 2 * 3 + 2 * 2)


def test_refusals_say_why(juice, torch):
    root = pair(juice, juice.distributions.Categorical(3))
    with pytest.raises(spn.CircuitError, match="InputNodes has no parameters"):
        spn.convert(root)
    root.init_parameters()
    root.get_params().neg_()
    with pytest.raises(spn.CircuitError, match=r"PyJuice's SumNodes.*negative weight"):
        spn.convert(root)
    masked = pair(juice, juice.distributions.MaskedCategorical(3, "full_mask"), mask=torch.ones(4, 3))
    with pytest.raises(spn.UnsupportedError, match="MaskedCategorical"):
        spn.convert(masked)
