"""Every query in plain float64 NumPy: the truth against which compiled code is checked.

It shares nothing with the compiler but the `Circuit`, so a fault in a leaf's formula cannot hide by being in both.
"""

from spncompile.reference.queries import (
    entropy,
    expectation,
    flows,
    log_conditional,
    log_likelihood,
    log_probability,
    max_product,
    moments,
    mpe,
    posteriors,
    predict_proba,
    sample,
)

__all__ = [
    "entropy",
    "expectation",
    "flows",
    "log_conditional",
    "log_likelihood",
    "log_probability",
    "max_product",
    "moments",
    "mpe",
    "posteriors",
    "predict_proba",
    "sample",
]
