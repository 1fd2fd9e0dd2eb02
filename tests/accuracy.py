"""The accuracy rule, written apart from `spncompile.verify` so that each checks the other."""

import numpy as np


def assert_accurate(got, expected):
    got, expected = np.broadcast_arrays(np.asarray(got), np.asarray(expected, float))
    beyond_range = (expected < -np.finfo(got.dtype).max.item()) & (got == -np.inf)
    np.testing.assert_allclose(got[~beyond_range], expected[~beyond_range], rtol=1e-5, atol=1e-4, equal_nan=False)


def assert_matches_reference(model, x):
    """As a batch and, for the first rows, one at a time."""
    from spncompile import reference

    expected = reference.log_likelihood(model.circuit, x)
    assert_accurate(model.log_likelihood(x), expected)
    assert_accurate(np.array([model.log_likelihood(row) for row in x[:12]]), expected[:12])
