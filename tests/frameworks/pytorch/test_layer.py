"""The PyTorch module, and the loop that trains it."""

import copy

import numpy as np
import pytest
from frameworks.cases import NAMES, case

import spncompile as spn
from spncompile.learn.stopping import Split
from spncompile.network import Network

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("name", NAMES)
def test_gradcheck(torch, layer_of, name):
    circuit, x, columns = case(name)
    layer, rows = layer_of(circuit), torch.tensor(x)
    np.testing.assert_allclose(layer(x).detach(), spn.reference.log_likelihood(circuit, x), rtol=1e-12)

    def both(values, logits, leaves):
        moved = rows.index_copy(1, torch.tensor(columns), values)
        return layer(moved, logits, leaves), 3 * layer.total(moved, logits, leaves)

    assert torch.autograd.gradcheck(both, (rows[:, columns].requires_grad_(), layer.logits, layer.leaves))


def test_shapes_and_types(torch, layer_of):
    a, b = spn.Bernoulli(0.2, 0) * spn.Bernoulli(0.5, 1), spn.Bernoulli(0.9, 0) * spn.Bernoulli(0.4, 1)
    one, two, x = layer_of(0.5 * a + 0.5 * b), layer_of([a, b]), torch.tensor([[0, 1], [1, 1], [1, 0]])
    assert [layer(rows).shape for layer in (one, two) for rows in (x, x[0], x[:0])] == [
        (3,),
        (),
        (0,),
        (3, 2),
        (2,),
        (0, 2),
    ]
    expected = spn.reference.log_likelihood([a, b], x.numpy())
    for rows in (x, x.bool(), x.bfloat16(), x.half(), x.T.contiguous().T, x.tolist()):
        assert two(rows).dtype is torch.float32
        np.testing.assert_allclose(two(rows).detach(), expected, atol=1e-5)
    assert torch.autograd.gradcheck(lambda leaves: two(x, leaves=leaves), two.double().leaves)
    np.testing.assert_allclose(one(x, np.zeros(2, int), torch.zeros(4, dtype=int)), np.log([0.25] * 3))
    with pytest.raises(spn.InputError, match="3 columns"):
        one(x.T)
    with pytest.raises(spn.InputError, match=r"logits must have the shape \(2,\)"):
        one(x, torch.zeros(3))


def test_each_backward_pass_has_the_parameters_of_its_forward_pass(torch, layer_of):
    circuit, x, _ = case("Gaussian")
    layer = layer_of(circuit)
    (alone,), first = torch.autograd.grad(layer(x).sum(), layer.leaves), layer(x).sum()
    layer(x, leaves=layer.leaves + 1)
    assert torch.equal(torch.autograd.grad(first, layer.leaves)[0], alone)


def test_copies_and_saved_states(torch, layer_of):
    circuit, x, _ = case("Poisson")
    layer, fresh = layer_of(circuit), layer_of(circuit)
    layer.total(x).backward()
    torch.optim.SGD(layer.parameters(), 0.01, maximize=True).step()
    assert layer.total(x) > fresh.total(x)
    fresh.load_state_dict(layer.state_dict())
    for other in (fresh, copy.deepcopy(layer)):
        np.testing.assert_allclose(other(x).detach(), spn.reference.log_likelihood(layer.circuit, x), rtol=1e-12)


def test_a_network_and_its_module_agree(torch):
    from spncompile.frameworks.torch import NetworkModule

    module, x = NetworkModule(Network.random([3, 7, 5, 2], np.random.default_rng(0))), torch.randn(9, 3)
    np.testing.assert_allclose(module(x).detach(), module.network(x.numpy()), atol=1e-6)


def test_training_ends_at_the_best_held_out_score(layer_of):
    from spncompile.learn.descent import fit

    rng, layer = np.random.default_rng(0), layer_of(spn.Gaussian(0, 1, 0))
    x, split = rng.normal(3, 2, (2000, 1)), Split.of(2000, 0.5, rng)
    options = {"batch": 200, "rates": [0.3, 0.03], "epochs": 100, "patience": 5, "title": "test"}
    score = fit(layer, lambda at: layer.total(x[at]), lambda at: layer(x[at]), split, rng, **options)
    np.testing.assert_allclose(layer.circuit.parameters, [3, 2], atol=0.2)
    assert spn.reference.log_likelihood(layer.circuit, x[split.judging]).mean() == pytest.approx(score.mean)
