"""The PyTorch module, with parameters that differ from row to row."""

import numpy as np
import pytest
from conditional_circuits import SHIFTED
from frameworks.cases import case

import spncompile as spn

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("name", [*SHIFTED, "Indicator"])
def test_gradcheck(torch, layer_of, name):
    circuit, x, columns = case(name)
    layer, rows = layer_of(circuit), torch.tensor(x)
    logits, leaves = (own.detach() + torch.randn(len(x), len(own)) / 2 for own in (layer.logits, layer.leaves))
    alone = [layer(*row) for row in zip(rows, logits, leaves, strict=True)]
    torch.testing.assert_close(layer(rows, logits, leaves), torch.stack(alone))

    def each_way(values, logits, leaves):
        moved = rows.index_copy(1, torch.tensor(columns), values)
        return layer(moved, logits, leaves), layer(moved, logits, leaves[0]), layer.total(moved, logits[0], leaves)

    assert torch.autograd.gradcheck(each_way, [part.requires_grad_() for part in (rows[:, columns], logits, leaves)])


def test_several_outputs_in_float32(torch, layer_of):
    a, b = spn.Bernoulli(0.2, 0) * spn.Bernoulli(0.5, 1), spn.Bernoulli(0.9, 0) * spn.Bernoulli(0.4, 1)
    layer, x = layer_of([a, b]), torch.tensor([[0, 1], [1, 1], [1, 0]])
    gradients = []
    for leaves in layer.leaves, layer.leaves.expand(3, -1):
        logs = layer(x, leaves=leaves)
        gradients += torch.autograd.grad(logs.log_softmax(dim=1)[:, 0].sum(), layer.leaves)
    assert logs.dtype is torch.float32
    torch.testing.assert_close(*gradients)


def test_refusals(torch, layer_of):
    with pytest.raises(spn.UnsupportedError, match="Gamma leaves cannot take parameters per row"):
        layer_of(case("Gamma")[0])(np.ones((3, 2)), torch.zeros(3, 2))
    layer = layer_of(case("Gaussian")[0])
    with pytest.raises(spn.InputError, match=r"must have the shape \(3, 10\), not \(4, 10\)"):
        layer(np.ones((3, 2)), torch.zeros(4, 2))
    with pytest.raises(spn.InputError, match="the logits have 3 rows, but the leaves have 4"):
        layer(np.ones((3, 2)), torch.zeros(3, 2), torch.zeros(4, 8))
