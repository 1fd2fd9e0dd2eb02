import pytest


@pytest.fixture(autouse=True)
def torch():
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)
    return torch


@pytest.fixture
def layer_of():
    from spncompile.frameworks.torch import CircuitLayer

    return lambda circuit: CircuitLayer(circuit, threads=1)
