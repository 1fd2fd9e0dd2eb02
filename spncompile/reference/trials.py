"""Rows to try built code on, and how far from the reference its answers may be."""

from __future__ import annotations

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit
from spncompile.circuit.validate import is_decomposable
from spncompile.reference.queries import log_likelihood, sample

ABSOLUTE, RELATIVE = 1e-4, 1e-5
GENERATED_ROWS = 512
MOST_SAMPLED_OUTPUTS = 32


def generated_rows(circuit: Circuit, count: int = GENERATED_ROWS) -> Floats:
    rng = np.random.default_rng(0)
    inputs = _generated_inputs(circuit, count, rng)
    if is_decomposable(circuit):
        parts = np.array_split(inputs, min(len(circuit.outputs), count, MOST_SAMPLED_OUTPUTS))
        x = np.vstack([sample(circuit.output(at), evidence=part, seed=at) for at, part in enumerate(parts)])
    else:  # it has no sampler, and its shared variables are discrete
        x = rng.integers(0, 3, (count, circuit.variables)).astype(float)
    x[rng.random(x.shape) < rng.choice([0, 0, 0.2, 0.8], (count, 1))] = np.nan
    x[:, circuit.inputs] = inputs[:, circuit.inputs]
    odd = np.arange(0, count, 16)
    x[odd, rng.integers(circuit.variables, size=len(odd))] = rng.choice([-1e6, -1, 0.5, 50, 1e12, np.inf], len(odd))
    x[0] = np.nan
    return x


def _generated_inputs(circuit: Circuit, count: int, rng: np.random.Generator) -> Floats:
    """Rows that are missing everything but the inputs of a conditional circuit."""
    x = np.full((count, circuit.variables), np.nan)
    for column, centre, scale, values in circuit.conditioning.inputs if circuit.conditioning else ():
        x[:, column] = rng.choice(values, count) if values else rng.normal(centre, scale, count)
    return x


def log_evidence(circuit: Circuit, x: Array, label: int | None) -> Floats:
    """What class probabilities are conditioned on, as a column: the row without its label, over all the outputs."""
    logs = log_likelihood(circuit, np.where(np.arange(circuit.variables) == label, np.nan, x)).reshape(len(x), -1)
    priors = circuit.log_partitions - circuit.log_partitions.max()
    return np.logaddexp.reduce(logs + priors, axis=1, keepdims=True)
