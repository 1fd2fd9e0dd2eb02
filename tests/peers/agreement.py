"""What the tests of all peers ask of an imported circuit."""

import numpy as np

import spncompile as spn
from spncompile.circuit import SUM


def with_holes(x):
    """Two complete rows, then rows that lose half their values, then one that loses all. Exact in float32."""
    x = np.array(x, np.float32).astype(np.float64)
    x[2:][np.random.default_rng(1).random(x[2:].shape) < 0.5] = np.nan
    x[-1] = np.nan
    return x


def normal_rows(columns):
    return with_holes(np.random.default_rng(0).normal(size=(8, columns)))


def integer_rows(columns, values):
    return with_holes(np.random.default_rng(0).integers(values, size=(8, columns)))


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, np.reshape(theirs, np.shape(ours)), rtol=1e-5, atol=1e-4, equal_nan=False)


def assert_agrees(circuit, x, theirs):
    """The reference evaluator and the compiled code both give the peer's log-likelihoods."""
    assert_close(spn.reference.log_likelihood(circuit, x) + circuit.log_partition, theirs)
    assert_close(spn.compile(circuit).log_likelihood(x) + circuit.log_partition, theirs)


def block_shapes(circuit):
    """(sums, children) of each dense block, in ascending order."""
    return sorted((len(nodes), len(children)) for kind, nodes, children in circuit.blocks if kind == SUM)


def distinct_rows(circuit, nodes):
    """Tied nodes count once."""
    return len(np.unique(circuit.parameter_start[nodes]))
