import numpy as np
import pytest


@pytest.fixture(autouse=True)
def torch(monkeypatch):
    """PyTorch, seeded and without gradients."""
    monkeypatch.setenv("TRITON_INTERPRET", "1")  # read when Triton is imported
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)
    np.random.seed(0)
    with torch.no_grad():
        yield torch
