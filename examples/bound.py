"""Bounds log Z for three variables that each want to differ from the others, and a fourth that checks a parity."""

from pathlib import Path

import numpy as np

import spncompile as spn

fit = spn.bound(Path(__file__).with_name("triangle.uai"))
print(f"log Z >= {fit.elbo:.4f}; mean field gives {fit.mean_field:.4f}")

model = spn.compile(fit.circuit)
print("entropy:", model.entropy())
print("means, given that the first is 1:", model.expectation([1, np.nan, np.nan, np.nan]))
print("samples:", model.sample(3, seed=0), sep="\n")
