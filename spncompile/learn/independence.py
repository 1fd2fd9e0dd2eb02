"""Tests of which columns depend on each other. Each judges the pairs of a whole slice, with NaN for missing."""

from functools import cache

import numpy as np

from spncompile.arrays import Array, Floats

RDC_FEATURES = 10
RDC_SCALE = 1 / 6
RDC_CUTOFF = 1e-6  # the features are nearly of rank one: at 1e-2, x and its square look independent


def one_hot(codes: Array, sizes: Array) -> Array:
    """`sizes[j]` columns for column j, all zero where its value is missing."""
    starts = np.cumsum(sizes) - sizes
    levels = np.arange(sizes.sum()) - np.repeat(starts, sizes)
    return (np.repeat(codes, sizes, axis=1) == levels.astype(codes.dtype)).astype(np.float32)


def g_statistics(codes: Array, sizes: Array) -> tuple[Floats, Array]:
    """G and its degrees of freedom, over the rows where both columns are present. Column j holds 0 to sizes[j] - 1."""
    steps = np.arange(len(codes) + 1.0)
    n_log_n = steps * np.log(np.maximum(steps, 1))
    if sizes.max() == 2 and not np.isnan(both := codes.T @ codes).any():  # one count of a pair gives the other three
        both, rows = both.astype(np.intp), len(codes)
        ones = both.diagonal()
        only_first = ones[:, None] - both
        joint = n_log_n[both] + n_log_n[only_first] + n_log_n[only_first.T] + n_log_n[rows - ones - only_first]
        single, varies = n_log_n[ones] + n_log_n[rows - ones], (ones > 0) & (ones < rows)
        return 2 * (joint - single - (single[:, None] - n_log_n[rows])), (varies & varies[:, None]).view(np.uint8)

    def summed(table: Array, axis: int) -> Array:
        return np.add.reduceat(table, np.cumsum(sizes) - sizes, axis)

    indicators = one_hot(codes, sizes)
    counts = (indicators.T @ indicators).astype(np.intp)
    margins = summed(counts, 1)
    single, freedom = summed(n_log_n[margins], 0), np.maximum(summed(np.sign(margins), 0) - 1, 0)
    joint = summed(summed(n_log_n[counts], 1), 0)
    return 2 * (joint - single - single.T + n_log_n[summed(margins, 0)]), freedom * freedom.T


def g_test(codes: Array, sizes: Array, factor: float) -> Array:
    """Two binary columns are dependent if G reaches twice `factor`, and others if G is equally significant."""
    g, freedom = g_statistics(codes, sizes)
    return g >= _critical_values(factor, (int(sizes.max()) - 1) ** 2)[freedom]


@cache
def _critical_values(factor: float, most_freedom: int) -> Floats:
    if most_freedom <= 1:
        return np.array([np.inf, 2 * factor])
    from scipy.special import chdtrc, chdtri

    return np.append(np.inf, chdtri(np.arange(1, most_freedom + 1), chdtrc(1, 2 * factor)))


def instability(y: Floats, z: Array) -> Floats:
    """For each column of `y`, the p-value that its mean is the same all along `z`. The rows must be shuffled."""
    rows, margin = len(z), max(-(-len(z) // 10), 10)
    if rows <= 2 * margin:
        return np.ones(y.shape[1])
    residuals, shares = centred(y), np.arange(margin, rows - margin + 1)[:, None] / rows
    drifts = residuals[np.argsort(z, kind="stable")[: rows - margin]].cumsum(axis=0)[margin - 1 :]
    peaks = (drifts**2 / (shares * (1 - shares))).max(axis=0) / np.maximum((residuals**2).sum(axis=0), 1e-300)
    t = np.maximum(peaks, 2)
    p = np.sqrt(t / (2 * np.pi)) * np.exp(-t / 2) * ((1 - 1 / t) * 2 * np.log((rows - margin) / margin) + 2 / t)
    return np.where(peaks >= 2, np.minimum(p, 1), 1)


def instability_test(x: Array, level: float) -> Array:
    """A pair that is already connected through others is not tested, as this test has no matrix product to do it."""
    columns = x.shape[1]
    dependent, component = np.zeros((columns, columns), bool), np.arange(columns)
    for at in range(columns):
        if not len(others := np.flatnonzero(component != component[at])):
            break
        found = others[instability(x[:, others].astype(float), x[:, at]) * (columns - 1) <= level]
        dependent[at, found] = dependent[found, at] = True
        component[np.isin(component, component[found])] = component[at]
    return dependent


def rdc(x: Array, sizes: Array, seed: int, around: float | None = None) -> Floats:
    """The randomised dependence coefficients. `sizes` is zero for a column of numbers, and otherwise counts its codes.

    With `around`, a result is only sure to lie on the right side of that value, which saves most of the work.
    """
    if (sizes == 2).all():  # every function of a binary column is linear
        bases = centred(x)
        bases /= np.maximum(np.linalg.norm(bases, axis=0), 1e-30)
        return abs(bases.T @ bases)
    features = _random_features(x, sizes, seed)
    variances, axes = np.linalg.eigh(features @ features.swapaxes(1, 2))  # several times quicker than their SVD
    is_kept = variances > np.maximum(RDC_CUTOFF**2 * variances[:, -1:], 1e-24)
    rank, columns = max(int(is_kept.sum(axis=1).max()), 1), x.shape[1]
    axes /= np.sqrt(np.where(is_kept, variances, np.inf))[:, None]
    bases = (axes[:, :, -rank:].swapaxes(1, 2) @ features).reshape(-1, len(x)).astype(np.float32)
    blocks = (bases @ bases.T).reshape(columns, rank, columns, rank).transpose(0, 2, 1, 3)
    squares = np.einsum("ijab,ijab->ija", blocks, blocks)
    lower, upper = np.sqrt(squares.max(axis=2)), np.sqrt(squares.sum(axis=2))
    is_open = np.triu(upper > 0 if around is None else (lower < around) & (around <= upper))
    lower[is_open] = np.linalg.svd(blocks[is_open], compute_uv=False)[:, 0]
    return np.maximum(lower, lower.T)


def _random_features(x: Array, sizes: Array, seed: int) -> Floats:
    """(columns, features, rows), centred, and zero where a value is missing."""
    columns, inputs = np.ascontiguousarray(x.T), np.where(sizes > 2, sizes, 1) + 1
    is_missing, ends = np.isnan(columns), np.cumsum(inputs)
    present = np.maximum(len(x) - is_missing.sum(axis=1), 1)
    weights = np.random.default_rng(seed).standard_normal((ends[-1], RDC_FEATURES))
    weights *= RDC_SCALE / np.repeat(inputs, inputs)[:, None]
    angles = _ranks(columns)[:, None] * (weights[ends - 2] / present[:, None])[:, :, None]
    for at in np.flatnonzero(sizes > 2).tolist():
        indicators = one_hot(columns[at, :, None], sizes[at : at + 1])
        ranks = np.where(indicators, 1, 1 - indicators.sum(axis=0, dtype=float) / present[at])
        angles[at] = (ranks @ weights[ends[at] - inputs[at] : ends[at] - 1]).T
    angles += weights[ends - 1, :, None]
    angles.transpose(0, 2, 1)[is_missing] = np.nan
    return centred(np.sin(angles, out=angles), axis=2)


def _ranks(columns: Array) -> Array:
    """How many values of its column are no greater than each."""
    order, ranks = np.argsort(columns), np.empty(columns.shape, np.intp)
    for own, places, out in zip(columns, order, ranks, strict=True):
        ascending = own[places]
        out[places] = ascending.searchsorted(ascending, "right")
    return ranks


def centred(x: Array, axis: int = 0) -> Array:
    """Less the mean of the values that are present, and zero in place of the others."""
    if not np.isnan(totals := x.sum(axis, keepdims=True)).any():
        return x - totals / x.shape[axis]
    is_present = x == x
    counts = np.maximum(is_present.sum(axis, keepdims=True, dtype=x.dtype), 1)
    return np.where(is_present, x - np.nansum(x, axis, keepdims=True) / counts, 0)
