"""Continuous families whose density is constant within bins."""

import numpy as np
from numpy.typing import ArrayLike

from spncompile.arrays import Array, Floats, log
from spncompile.circuit import Requirements
from spncompile.circuit.dsl import numbers
from spncompile.errors import CircuitError
from spncompile.kernel import Constants, Random, Tracer, Value, elementary
from spncompile.leaves.base import Smoothing, Tabular, cumulative, shares, weighted_moments


class Binned(Tabular):
    @classmethod
    def bins(cls, p: Floats) -> tuple[Floats, Floats, Floats]:
        """Each bin's lower edge, upper edge and probability."""
        raise NotImplementedError

    @classmethod
    def moments(cls, p: Floats) -> tuple[Floats, Floats]:
        low, high, masses = cls.bins(p)
        return weighted_moments(masses, (low + high) / 2, (high - low) ** 2 / 12)

    @classmethod
    def entropy(cls, p: Floats) -> Floats:
        low, high, masses = cls.bins(p)
        return (masses * log(np.divide(high - low, masses, out=np.ones_like(masses), where=masses > 0))).sum(axis=1)

    @classmethod
    def draw_constants(cls, p: Floats) -> Floats:
        low, high, masses = cls.bins(p)
        return np.hstack([cumulative(masses), low, high])

    @classmethod
    def draw(cls, k: Tracer, random: Random, c: Constants) -> Value:
        before, lows, highs = c.split(3)
        index = before.search(random.uniform())
        low, high = lows.value(index), highs.value(index)
        x = low + (high - low) * random.uniform()
        return x.where(x < high, low)  # rounding must not reach the open end

    @classmethod
    def mass_constants(cls, p: Floats) -> Floats:
        low, high, masses = cls.bins(p)
        return np.hstack([low, high, np.divide(masses, high - low, out=np.zeros_like(masses), where=masses > 0)])

    @classmethod
    def log_mass(cls, k: Tracer, lower: Value, upper: Value, c: Constants) -> Value:
        lows, highs, densities = c.split(3)
        mass = k.variable("mass", lower.like(0))
        for index in k.range(lows.size):
            overlap = upper.minimum(highs.value(index)) - lower.maximum(lows.value(index))
            mass.set(overlap.maximum(0).fma(densities.value(index), mass.get()))
        return elementary.log(mass.get())


class Uniform(Binned):
    """Constant on the closed interval from `start` to `end`."""

    size = 2

    def __init__(self, start: float, end: float, scope: int) -> None:
        super().__init__(scope, [start, end])

    @classmethod
    def requirements(cls, p: Floats) -> Requirements:
        yield p[:, 0] < p[:, 1], "start must be less than end"
        yield (abs(p) <= 1e150).all(axis=1), "its ends must lie within 1e150 of zero"

    @classmethod
    def bins(cls, p: Floats) -> tuple[Floats, Floats, Floats]:
        return p[:, :1], p[:, 1:], np.ones((len(p), 1))

    @classmethod
    def cuts(cls, p: Floats) -> Floats:
        return np.union1d(p[:, 0], np.nextafter(p[:, 1], np.inf))

    @classmethod
    def log_steps(cls, p: Floats) -> Floats:
        return cls.log_peak(p)[:, None]

    @classmethod
    def step_at(cls, p: Floats, x: Floats) -> Array:
        return np.where((p[:, :1] <= x) & (x <= p[:, 1:]), 0, -1)

    @classmethod
    def mode(cls, p: Floats) -> Floats:
        return p.mean(axis=1)

    @classmethod
    def log_peak(cls, p: Floats) -> Floats:
        return -log(p[:, 1] - p[:, 0])

    @classmethod
    def support(cls, p: Floats) -> tuple[Floats, Floats]:
        return p[:, 0], p[:, 1]


class Histogram(Binned):
    """`densities[i]` from `breaks[i]` up to, but excluding, `breaks[i + 1]`, and never less than `floor`.

    Likelihoods use the densities as given, even if they do not integrate to one. `bin_repr_points` are the values
    that stand for the bins in a most probable explanation; by default, their middles.
    Parameters: floor, breaks, densities, points.
    """

    def __init__(
        self,
        breaks: ArrayLike,
        densities: ArrayLike,
        bin_repr_points: ArrayLike | None = None,
        *,
        scope: int,
        floor: float = 0.0,
    ) -> None:
        edges, heights = numbers("a Histogram's breaks", breaks, 1), numbers("a Histogram's densities", densities, 1)
        middles = (edges[:-1] + edges[1:]) / 2
        points = middles if bin_repr_points is None else numbers("a Histogram's points", bin_repr_points, 1)
        if not len(edges) - 1 == len(heights) == len(points):
            raise CircuitError(
                f"a Histogram with {len(edges)} breaks needs {len(edges) - 1} densities and points, "
                f"not {len(heights)} and {len(points)}"
            )
        super().__init__(scope, [floor, *edges, *heights, *points])

    @classmethod
    def takes(cls, variables: int, parameters: int) -> bool:
        return variables == 1 and parameters >= 5 and parameters % 3 == 2

    @classmethod
    def parts(cls, p: Floats) -> list[Floats]:
        """Floor, breaks, densities and points."""
        bins = p.shape[1] // 3
        return np.hsplit(p, [1, bins + 2, 2 * bins + 2])

    @classmethod
    def requirements(cls, p: Floats) -> Requirements:
        floor, breaks, densities, _ = cls.parts(p)
        yield (breaks[:, 1:] >= breaks[:, :-1]).all(axis=1), "its breaks must ascend"
        yield (abs(breaks) <= 1e150).all(axis=1), "its breaks must lie within 1e150 of zero"
        yield (densities >= 0).all(axis=1) & (floor[:, 0] >= 0), "no density may be negative"
        yield ((densities > 0) & (breaks[:, 1:] > breaks[:, :-1])).any(axis=1), "some bin must have mass"

    @classmethod
    def bins(cls, p: Floats) -> tuple[Floats, Floats, Floats]:
        _, breaks, densities, _ = cls.parts(p)
        masses = densities * np.diff(breaks)
        return breaks[:, :-1], breaks[:, 1:], masses / masses.sum(axis=1, keepdims=True)

    @classmethod
    def cuts(cls, p: Floats) -> Floats:
        return np.unique(cls.parts(p)[1])

    @classmethod
    def log_steps(cls, p: Floats) -> Floats:
        floor, _, densities, _ = cls.parts(p)
        return log(np.hstack([floor, np.maximum(densities, floor), floor]))

    @classmethod
    def step_at(cls, p: Floats, x: Floats) -> Array:
        return np.array([np.searchsorted(edges, x, "right") for edges in cls.parts(p)[1]])

    @classmethod
    def refit(cls, p: Floats, statistics: Floats, anchor: Floats, smoothing: Smoothing) -> Floats:
        floor, breaks, densities, points = cls.parts(p)
        widths, counts = np.diff(breaks), statistics[:, 1:-1]
        is_reached = counts.any(axis=1, keepdims=True)  # the floor may have taken all the flow
        masses = shares(np.where(is_reached, counts, densities * widths), smoothing.pseudocount, widths > 0)
        return np.hstack([floor, breaks, masses / np.where(widths > 0, widths, 1), points])

    @classmethod
    def mode(cls, p: Floats) -> Floats:
        low, high, point = cls._densest_bin(p)
        return np.where((low <= point) & (point < high), point, low)

    @classmethod
    def beside_mode(cls, p: Floats) -> Floats:
        low, high, _ = cls._densest_bin(p)
        return (low + high) / 2

    @classmethod
    def _densest_bin(cls, p: Floats) -> tuple[Floats, Floats, Floats]:
        """Its edges and its point."""
        _, breaks, densities, points = cls.parts(p)
        leaf, best = np.arange(len(p)), (densities * (np.diff(breaks) > 0)).argmax(axis=1)
        return breaks[leaf, best], breaks[leaf, best + 1], points[leaf, best]

    @classmethod
    def log_peak(cls, p: Floats) -> Floats:
        floor, breaks, densities, _ = cls.parts(p)
        return log(np.maximum(densities * (np.diff(breaks) > 0), floor).max(axis=1))

    @classmethod
    def support(cls, p: Floats) -> tuple[Floats, Floats]:
        (low, high, masses), floored = cls.bins(p), p[:, 0] > 0
        first, end = np.where(masses > 0, low, np.inf).min(axis=1), np.where(masses > 0, high, -np.inf).max(axis=1)
        return np.where(floored, -np.inf, first), np.where(floored, np.inf, np.nextafter(end, -np.inf))
