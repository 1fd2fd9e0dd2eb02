"""Array types and the few array idioms that NumPy lacks."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]


def log(values: Array | float) -> Floats:
    """The natural logarithm, with log 0 = -inf and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(values, np.float64))


def log_gamma(values: Array) -> Floats:
    """Of positive values. Importing SciPy for this would take longer than compiling a small circuit."""
    return np.vectorize(math.lgamma, otypes=[float])(values)


def windows(pool: Array, starts: Array, width: int) -> Array:
    """Row i is `pool[starts[i] : starts[i] + width]`."""
    return np.lib.stride_tricks.sliding_window_view(pool, width)[starts]


def ranges(starts: Array, counts: Array) -> Array:
    """The concatenation of `range(start, start + count)` for each pair."""
    ends = np.cumsum(counts)
    return np.arange(ends[-1] if len(ends) else 0) + np.repeat(starts - ends + counts, counts)


def group_by(*keys: Array) -> Iterator[Array]:
    """The positions at which the keys agree, one ascending array per distinct combination, in key order."""
    order = np.lexsort(keys[::-1])
    if len(order):
        changes = np.logical_or.reduce([key[order[1:]] != key[order[:-1]] for key in keys])
        bounds = [0, *(np.flatnonzero(changes) + 1).tolist(), len(order)]
        for position in range(len(bounds) - 1):
            yield order[bounds[position] : bounds[position + 1]]
