"""Trains a small HyperSPN, saves it, and checks C that has the decoder in place of the weights. Needs PyTorch."""

import tempfile
from pathlib import Path

import numpy as np

import spncompile as spn

rng = np.random.default_rng(0)
x = np.cumsum(rng.random((3000, 12)) < 0.15, axis=1) % 2  # each bit tends to repeat the one before it
train, test = x[:2000], x[2000:]

with tempfile.TemporaryDirectory() as folder:
    spn.save(spn.learn.hyperspn(train, replicas=8, epochs=5), path := Path(folder, "bits.spnz"))
    circuit = spn.load(path)
    print(circuit.compact, f"in {path.stat().st_size:,} bytes")

score = spn.compile(circuit).log_likelihood(test).mean()
print(f"log-likelihood of new rows: {score:.2f}; as fair coins: {12 * np.log(0.5):.2f}")
print(report := spn.verify(circuit, test, streaming=True, optimize="size"))
