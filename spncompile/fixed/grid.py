"""How each variable's values are written as integers."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit, LeafGroup
from spncompile.errors import UnsupportedError
from spncompile.kernel import Type
from spncompile.leaves import Exponential, Gamma, Geometric, LogNormal, PiecewiseLinear, Poisson
from spncompile.leaves.base import Tabular, Univariate
from spncompile.leaves.discrete import Discrete
from spncompile.lowering.tables import by_variable

LARGEST = 1 << 29  # so that the difference of any two inputs fits in an int32
DEVIATIONS = 64  # a leaf's range reaches this far from its mean
COUNTS = Poisson, Geometric
AROUND_ZERO = 0.0, math.ulp(0.0)  # cuts that keep a value's sign, for densities that start at zero


@dataclass(frozen=True, eq=False)
class Scale:
    """The integer q stands for `origin + step * q` or, if there are `listed` values, for `listed[q]`."""

    low: int
    high: int
    origin: float = 0.0
    step: float = 1.0  # a power of two that divides the origin, so that every grid point is exact in float64
    listed: Floats | None = None
    is_discrete: bool = False  # then a value between two grid points is impossible
    is_strict: bool = True  # whether a q beyond low and high is flagged; if not, no leaf changes out there
    cuts: Floats = field(default_factory=lambda: np.zeros(0))  # where a density jumps
    coarseness: float = 0.0  # about the most probability that any leaf has within one step, if rounding matters

    def value(self, q: Array) -> Floats:
        if self.listed is None:
            return self.origin + self.step * q
        return self.listed.take(q, mode="clip")

    def position(self, x: Floats) -> Floats:
        """In steps, unrounded."""
        return (x - self.origin) / self.step

    def first_from(self, x: Floats) -> Array:
        """The least q whose value is at least x, but no further than one step beyond the range."""
        if self.listed is not None:
            return np.searchsorted(self.listed, x)
        return (_steps_to(x, self.step) - self.origin / self.step).clip(self.low - 1, self.high + 1).astype(np.int64)

    def nearest(self, x: Floats) -> Array:
        """Among the grid points on the same side of every jump. A value that is ruled out goes beyond the range."""
        if self.is_discrete:
            q = self.first_from(x)
            return np.where(self.value(q) == x, q, self.high + 1)
        with np.errstate(over="ignore"):
            q = np.rint(self.position(x)).clip(self.low - 1, self.high + 1).astype(np.int64)
        if not len(self.cuts):
            return q
        starts = np.concatenate([[self.low - 1], self.first_from(self.cuts), [self.high + 2]])
        between = np.searchsorted(self.cuts, x, "right")
        return np.maximum(np.minimum(q, starts[between + 1] - 1), starts[between])


class Grid:
    """The scales of a circuit's variables, and the narrowest type that holds them all."""

    def __init__(self, circuit: Circuit) -> None:
        by_variable = leaves_by_variable(list(circuit.leaf_groups()))
        unused = Scale(0, 0, is_strict=False)
        self.scales = [_scale(v, by_variable[v]) if v in by_variable else unused for v in range(circuit.variables)]
        furthest = max(max(-scale.low, scale.high) for scale in self.scales) + 1
        self.type = next(type for type in (Type.I8, Type.I16, Type.I32) if furthest <= type.limits[1])
        self.missing = self.type.limits[0]

    def quantised(self, x: Array) -> Array:
        """Rows of numbers as rows of integers."""
        q = np.empty(x.shape, self.type.dtype)
        for variable, scale in enumerate(self.scales):
            column = x[:, variable].astype(float)
            is_missing = np.isnan(column)
            q[:, variable] = np.where(is_missing, self.missing, scale.nearest(np.where(is_missing, 0, column)))
        return q

    def values(self, q: Array) -> Floats:
        """What rows of integers stand for."""
        x = np.column_stack([scale.value(column) for scale, column in zip(self.scales, q.T, strict=True)])
        low, high = np.array([(s.low, s.high) if s.is_strict else self.type.limits for s in self.scales]).T
        return np.where(q == self.missing, np.nan, np.where((q < low) | (q > high), np.inf, x))


def leaves_by_variable(groups: list[LeafGroup]) -> dict[int, list[LeafGroup]]:
    for group in groups:
        if not issubclass(group.family, Univariate):
            raise UnsupportedError(f"fixed point has no form for {group.family.__name__} leaves")
    return dict(sorted(by_variable(groups).items()))


def _scale(variable: int, leaves: list[LeafGroup]) -> Scale:
    is_discrete = [issubclass(group.family, (Discrete, *COUNTS)) for group in leaves]
    if not any(is_discrete):
        return _continuous(leaves)
    if not all(is_discrete):
        raise UnsupportedError(f"fixed point cannot scale variable {variable}: it has discrete and continuous leaves")
    counts = [group for group in leaves if group.family in COUNTS]
    finite = [group.family.values(group.parameters).ravel() for group in leaves if group.family not in COUNTS]
    values = np.unique(np.concatenate([*finite, *(np.ceil(_ends(group)) + np.array([0, 32]) for group in counts)]))
    if (values == np.floor(values)).all() and abs(values).max() < LARGEST:
        return Scale(int(values[0]), int(values[-1]), is_discrete=True)
    if counts:
        raise UnsupportedError(f"fixed point needs the values of variable {variable} to be whole, and below {LARGEST}")
    return Scale(0, len(values) - 1, listed=values, is_discrete=True)


def _continuous(leaves: list[LeafGroup]) -> Scale:
    bounded = [group for group in leaves if issubclass(group.family, Tabular | PiecewiseLinear)]
    cuts = np.unique(np.concatenate([[], *map(_jumps, bounded)]))
    smooth = [_ends(group) for group in leaves if not issubclass(group.family, Tabular | PiecewiseLinear)]
    ends = np.concatenate([cuts, *smooth])
    low, high = float(ends.min()), float(ends.max())
    is_stepped = all(issubclass(group.family, Tabular) for group in leaves)
    if is_stepped and (cuts == np.floor(cuts)).all() and max(-low, high) < LARGEST - 2:
        return Scale(int(low) - 1, int(high), is_strict=False, cuts=cuts)

    needs_zero = any(group.family in (Gamma, LogNormal) for group in leaves)  # they take the integer's logarithm
    centre = 0.0 if needs_zero or max(low, -high) <= high - low else (low + high) / 2
    reach = max(high - centre, centre - low)
    step = 2.0 ** math.ceil(math.log2(max(reach / (LARGEST - 4), abs(centre) * 2.0**-51, 2.0**-1000)))
    origin = round(centre / step) * step
    first, last = math.floor((low - origin) / step) - 1, int(_steps_to(high - origin, step))
    if needs_zero or any(group.family is Exponential for group in leaves):
        cuts = np.union1d(cuts, AROUND_ZERO)
    coarseness = max(_most_within(step, group) for group in leaves)
    return Scale(first, last, origin, step, is_strict=bool(smooth), cuts=cuts, coarseness=coarseness)


@np.errstate(over="ignore")
def _steps_to(x: Floats | float, step: float) -> Floats:
    """Rounded up, even if the quotient underflows, as it does for the cut just above zero."""
    steps = np.ceil(np.divide(x, step))
    return steps + (steps * step < x)


@np.errstate(over="ignore")
def _most_within(step: float, group: LeafGroup) -> float:
    masses = np.exp(group.family.log_peak(group.parameters)) * step
    if group.family is Gamma:  # below a shape of one, its density has no bound
        shapes, rates = group.parameters.T
        masses = np.where(shapes < 1, (rates * step) ** shapes, masses)
    return float(masses.max())


def _jumps(group: LeafGroup) -> Floats:
    if group.family is not PiecewiseLinear:
        return group.family.cuts(group.parameters)
    knots = PiecewiseLinear.knots(group.parameters)[0]
    return np.append(knots, np.nextafter(knots[:, -1], np.inf))


def _ends(group: LeafGroup) -> Floats:
    """Of the range that these leaves need."""
    (mean, variance), (low, high) = group.family.moments(group.parameters), group.family.support(group.parameters)
    spread = DEVIATIONS * np.sqrt(variance)
    return np.array([np.maximum(mean - spread, low).min(), np.minimum(mean + spread, high).max()])
