"""What the leaves of SPFlow 0.0.x and of DeeProb mean, for file readers and live-object importers alike.

Each function adds a leaf, given its class name, its columns and its parameters under the producer's names, and returns
its node. A parameter may be a number, a list, a NumPy array or the printed form of one.
"""

import math
import reprlib
from collections.abc import Mapping, Sequence

import numpy as np

from spncompile import leaves
from spncompile.circuit import Builder, Leaf
from spncompile.circuit.dsl import numbers
from spncompile.errors import FormatError
from spncompile.formats.fields import Record, number, parsed, vector, wrong_type
from spncompile.leaves.base import EPSILON
from spncompile.leaves.chow_liu import add_chow_liu_tree

_SPFLOW_SCALARS: dict[str, tuple[type[Leaf], list[str]]] = {
    "Bernoulli": (leaves.Bernoulli, ["p"]),
    "Exponential": (leaves.Exponential, ["l"]),
    "Gamma": (leaves.Gamma, ["alpha", "beta"]),
    "Gaussian": (leaves.Gaussian, ["mean", "stdev"]),
    "Geometric": (leaves.Geometric, ["p"]),
    "LogNormal": (leaves.LogNormal, ["mean", "stdev"]),
    "Poisson": (leaves.Poisson, ["mean"]),
}


def spflow_leaf(builder: Builder, kind: str, scope: Sequence[int], p: Record) -> int:
    if kind in _SPFLOW_SCALARS:
        family, keys = _SPFLOW_SCALARS[kind]
        return builder.leaf(family, scope, [number(p, key) for key in keys])
    match kind:
        case "Categorical":
            return builder.leaf(leaves.Categorical, scope, vector(p, "p"))
        case "CategoricalDictionary":
            if not isinstance(table := parsed(p, "p"), Mapping):
                raise wrong_type("p", "a mapping from values to probabilities", table)
            return _add(builder, scope, leaves.CategoricalDictionary(table, 0))
        case "Uniform":
            start, end, density = number(p, "start"), number(p, "end"), number(p, "density")
            if math.isclose(density * (end - start), 1, rel_tol=1e-9):
                return builder.leaf(leaves.Uniform, scope, [start, end])
            return _add_histogram(builder, scope, [start, math.nextafter(end, math.inf)], [density], floor=0)
        case "Histogram":
            breaks, densities = vector(p, "breaks"), vector(p, "densities")
            points = [] if p.get("bin_repr_points") is None else vector(p, "bin_repr_points")
            if len(points) != len(densities):  # older files have none, and their bins hold integers
                points = breaks[:-1]
            return _add_histogram(builder, scope, breaks, densities, points)
        case "PiecewiseLinear":
            x, y = vector(p, "x_range"), vector(p, "y_range")
            return _add(builder, scope, leaves.PiecewiseLinear(x, y, scope=0, outside=y[:1] + y[-1:]))
        case "MultivariateGaussian":
            return _add(builder, scope, leaves.MultivariateGaussian(vector(p, "mean"), parsed(p, "sigma"), scope))
        case "CLTree":
            return add_chow_liu_tree(builder, vector(p, "tree"), parsed(p, "log_factors"), scope)
    raise FormatError(f"{reprlib.repr(kind)} is not a kind of node that SPFlow can evaluate")


def deeprob_leaf(builder: Builder, kind: str, scope: Sequence[int], p: Record) -> int:
    match kind:
        case "Bernoulli":
            return builder.leaf(leaves.Bernoulli, scope, [number(p, "p")])
        case "Gaussian":
            return builder.leaf(leaves.Gaussian, scope, [number(p, "mean"), number(p, "stddev")])
        case "Uniform":
            start = number(p, "start")
            return builder.leaf(leaves.Uniform, scope, [start, start + number(p, "width")])
        case "Categorical":
            values, masses = vector(p, "categories"), vector(p, "probabilities")
            if not len(set(values)) == len(values) == len(masses):
                raise FormatError("a Categorical needs distinct categories, and one probability for each")
            if values == list(range(len(values))):
                return builder.leaf(leaves.Categorical, scope, masses)
            return _add(builder, scope, leaves.CategoricalDictionary(dict(zip(values, masses, strict=True)), 0))
        case "Isotonic":
            return _add_isotonic(builder, scope, vector(p, "breaks"), vector(p, "densities"))
        case "BinaryCLT":
            by_parent = numbers("a BinaryCLT's params", parsed(p, "params"), 3)
            return add_chow_liu_tree(builder, vector(p, "tree"), by_parent.swapaxes(1, 2), scope)
    raise FormatError(f"{reprlib.repr(kind)} is not a kind of DeeProb node")


def _add(builder: Builder, scope: Sequence[int], leaf: Leaf) -> int:
    """The leaf only lays out the parameters; validation then judges `scope`, whatever its length."""
    return builder.leaf(type(leaf), scope, leaf.parameters)


def _add_histogram(
    builder: Builder,
    scope: Sequence[int],
    breaks: list[float],
    densities: list[float],
    points: list[float] | None = None,
    floor: float = EPSILON,
) -> int:
    with np.errstate(all="ignore"):  # validation refuses whatever is not finite
        return _add(builder, scope, leaves.Histogram(breaks, densities, points, scope=0, floor=floor))


def _add_isotonic(builder: Builder, scope: Sequence[int], breaks: list[float], heights: list[float]) -> int:
    """A histogram with float32 breaks, whose heights are relative and whose first break lies outside it."""
    if not len(breaks) - 1 == len(heights) > 0:
        raise FormatError(f"an Isotonic has {len(breaks)} breaks for {len(heights)} densities")
    with np.errstate(all="ignore"):
        edges = np.array(breaks, np.float32).astype(np.float64)
        densities = np.divide(heights, abs(np.dot(heights, np.diff(edges))))
    edges[0] = math.nextafter(edges[0], edges[1])
    return _add_histogram(builder, scope, edges.tolist(), densities.tolist())
