"""What the tests of both FPGA targets share."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from random_circuits import CONTINUOUS, COUNTS, FINITE, random_circuit, random_rows

import spncompile as spn

WINE = Path(__file__).parents[2] / "examples/wine.json"
ENGINE = 10**9  # a reuse factor that any engine meets
HOSTILE = "*/ #error x", '`include "x"\n*/ /* verilator bad */', "[exit 1] $x \\", "// synopsys translate_off ??/"


def mixture(features=None):
    rng = np.random.default_rng(0)
    products = [spn.Product([spn.Categorical(rng.dirichlet([1] * 3), v) for v in range(4)]) for _ in range(5)]
    circuit = spn.convert(spn.Sum(rng.dirichlet([1] * 5), products))
    return replace(circuit, features=features)


def random_case(seed):
    """A circuit, rows, a bound, and the label of its classification as arguments, or None."""
    rng = np.random.default_rng(seed)
    families = (FINITE, FINITE + COUNTS, CONTINUOUS[:-1])[seed % 3]
    circuit = random_circuit(rng, int(rng.integers(1, 6)), families, outputs=1 if seed % 5 else 3)
    labels = [None] if len(circuit.outputs) > 1 else list(spn.categories(circuit))
    return circuit, random_rows(rng, circuit, 200), float(rng.choice([1, 0.1, 0.01, 1e-3, 1e-4])), labels[:1]


def raw_rows(model, count=500):
    """Any bits at all, as a port may carry: the ends of the type and of each column's range, and noise."""
    rng, grid = np.random.default_rng(0), model._source.grid
    low, high = grid.type.limits
    ends = [[low, low + 1, high, -1, 0, s.low - 1, s.low, s.high, s.high + 1] for s in grid.scales]
    usual = model.integers(spn.reference.sample(model.circuit.output(0), count, seed=0))
    odd = np.column_stack([rng.choice([*own, *rng.integers(low, high, 9)], count) for own in ends]).clip(low, high)
    return np.where(rng.random(odd.shape) < 1 / len(ends), odd, usual).astype(grid.type.dtype)


def bits(model, rows, query="log_likelihood", label=None):
    """The integers that the code itself gives."""
    batches = model._batches_for(query, np.dtype(np.int32), label)
    return batches.run([rows.astype(batches.engine.stored.dtype)])


def assert_same_bits(model, other, x, labels=()):
    rows = np.vstack([model.integers(x), raw_rows(model)])
    np.testing.assert_array_equal(bits(model, rows), bits(other, rows))
    for label in labels:
        np.testing.assert_array_equal(*(bits(own, rows, "predict_proba", label) for own in (model, other)))
