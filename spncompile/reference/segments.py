"""Leaves whose density is made of straight segments."""

import numpy as np
from numpy.random import Generator

from spncompile.arrays import Floats
from spncompile.reference.distribution import Univariate, choose, columns, locate, pick, total


class Segments(Univariate):
    """Everything but the likelihood, which alone sees the heights as they were given."""

    def __init__(self, p: Floats, knots: Floats, left: Floats, right: Floats) -> None:
        """Segment i runs from height `left[i]` at knot i to height `right[i]` at the next."""
        super().__init__(p)
        self.knots, self.widths = knots, np.diff(knots)
        area = total(self.widths * (left + right) / 2)
        self.left, self.right = left / area, right / area
        self.masses = self.widths * (self.left + self.right) / 2

        # Simpson's rule is exact for these cubics. Distances are taken from a knot, which has no rounding error.
        weights = np.hstack([self.left, 2 * (self.left + self.right), self.right]) * np.tile(self.widths, 3) / 6
        origin = pick(knots, self.masses.argmax(axis=1, keepdims=True))
        starts, ends = knots[:, :-1] - origin, knots[:, 1:] - origin
        points = np.hstack([starts, (starts + ends) / 2, ends])
        offset = total(weights * points)
        self.mean, self.variance = origin + offset, total(weights * (points - offset) ** 2)

    def log_mass(self, lower: Floats, upper: Floats) -> Floats:
        low, high = self.knots[:, :-1, None], self.knots[:, 1:, None]
        start, end = np.maximum(lower[:, None], low), np.minimum(upper[:, None], high)
        heights = (_interpolate(x, low, high, self.left[..., None], self.right[..., None]) for x in (start, end))
        return np.log(np.where(start < end, (end - start) * sum(heights) / 2, 0).sum(axis=1))

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> Floats:
        segment, u = choose(self.masses, rng, shape), 1 - rng.random(shape)
        low, high = pick(self.knots, segment), pick(self.knots, segment + 1)
        left = pick(self.left / (self.left + self.right), segment)
        fraction = u / (left + np.sqrt(left**2 + u * (1 - 2 * left)))  # inverts the segment's quadratic cdf
        return np.minimum(low + fraction * (high - low), np.nextafter(high, low))

    def entropy(self) -> Floats:
        top = np.maximum(self.left, self.right)
        ratio = np.minimum(self.left, self.right) / top
        bend = np.select(
            [ratio == 0, ratio == 1], [0.0, -1.0], 2 * ratio**2 * np.log(ratio) / (1 - ratio) / (1 + ratio)
        )
        return total(np.where(self.masses > 0, self.masses * ((1 + bend) / 2 - np.log(top)), 0))


class Uniform(Segments):
    def __init__(self, p: Floats) -> None:
        self.start, self.end = columns(p)
        super().__init__(p, p, np.ones_like(self.start), np.ones_like(self.end))
        self.mode = (self.start + self.end) / 2

    def log_density(self, x: Floats) -> Floats:
        return np.where((self.start <= x) & (x <= self.end), -np.log(self.widths), -np.inf)


class Histogram(Segments):
    def __init__(self, p: Floats) -> None:
        bins = (p.shape[1] - 2) // 3
        floor, breaks, densities, points = np.hsplit(p, np.cumsum([1, bins + 1, bins]))
        super().__init__(p, breaks, densities, densities)
        self.starts = np.hstack([np.full_like(floor, -np.inf), breaks])
        self.log_heights = np.log(np.hstack([floor, np.maximum(densities, floor), floor]))
        best = np.where(self.widths > 0, densities, -1).argmax(axis=1, keepdims=True)
        low, high, point = pick(breaks, best), pick(breaks, best + 1), pick(points, best)
        self.mode = np.where((low <= point) & (point < high), point, low)

    def log_density(self, x: Floats) -> Floats:
        return pick(self.log_heights, locate(self.starts, x))


class PiecewiseLinear(Segments):
    def __init__(self, p: Floats) -> None:
        knots, self.heights = np.hsplit(p[:, :-2], 2)
        self.before, self.after = columns(p[:, -2:])
        super().__init__(p, knots, self.heights[:, :-1], self.heights[:, 1:])
        leads, follows = (np.pad(self.widths > 0, [(0, 0), side]) for side in ((0, 1), (1, 0)))
        best = np.where(leads | follows, self.heights, -1).argmax(axis=1, keepdims=True)
        # At a jump the later knot's height holds, so the earlier one's is only approached.
        jumps = np.diff(knots, append=np.inf) == 0
        self.mode = pick(np.where(jumps, np.nextafter(knots, -np.inf), knots), best)

    def log_density(self, x: Floats) -> Floats:
        segment, last = locate(self.knots[:, :-1], x), self.knots[:, -1:]
        ends = [pick(table, segment + side) for table in (self.knots, self.heights) for side in (0, 1)]
        cases = [x < self.knots[:, :1], x == last, x > last]
        return np.log(np.select(cases, [self.before, self.heights[:, -1:], self.after], _interpolate(x, *ends)))


def _interpolate(x: Floats, low: Floats, high: Floats, left: Floats, right: Floats) -> Floats:
    """A sum of positive terms, which stays accurate beside a knot of height zero."""
    return left * ((high - x) / (high - low)) + right * ((x - low) / (high - low))
