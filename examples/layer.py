"""Trains a classifier in PyTorch: a linear encoder, and then a circuit with a density for each class."""

import torch

import spncompile as spn
from spncompile.frameworks.torch import CircuitLayer

torch.manual_seed(0)
x = torch.randn(1000, 4)
y = (x.sum(dim=1).abs() > 1.3).long()  # no plane divides the classes

middle, tails = spn.Gaussian(0, 1, 0), 0.5 * spn.Gaussian(-1, 1, 0) + 0.5 * spn.Gaussian(1, 1, 0)
model = torch.nn.Sequential(torch.nn.Linear(4, 1), layer := CircuitLayer([middle, tails]))
adam = torch.optim.Adam(model.parameters(), 0.05)
for _ in range(150):
    adam.zero_grad()
    torch.nn.functional.cross_entropy(model(x[:500]), y[:500]).backward()
    adam.step()

accuracy = (model(x[500:]).argmax(dim=1) == y[500:]).float().mean()
print(f"accuracy on new rows: {accuracy:.0%}")
print(layer.circuit.listing())  # an ordinary circuit, to compile or export
