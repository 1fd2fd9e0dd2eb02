"""A density made of straight lines."""

import numpy as np
from numpy.typing import ArrayLike

from spncompile.arrays import Floats, log
from spncompile.circuit import Requirements
from spncompile.circuit.dsl import numbers
from spncompile.errors import CircuitError
from spncompile.kernel import Constants, Random, Real, Tracer, Type, Value, elementary
from spncompile.leaves.base import Formula, cumulative, weighted_moments


class PiecewiseLinear(Formula):
    """Straight lines between the knots (`x_range[i]`, `y_range[i]`), and the densities `outside` to each side.

    Likelihoods use the heights as given. All other queries use the part between the knots, normalised.
    Parameters: the knots' positions, their heights, and the two outer densities.
    """

    def __init__(self, x_range: ArrayLike, y_range: ArrayLike, *, scope: int, outside: ArrayLike = (0, 0)) -> None:
        x, y = numbers("a PiecewiseLinear's x_range", x_range, 1), numbers("a PiecewiseLinear's y_range", y_range, 1)
        sides = numbers("a PiecewiseLinear's outside", outside, 1)
        if len(x) != len(y) or len(sides) != 2:
            raise CircuitError("a PiecewiseLinear needs one height per knot, and two outer densities")
        super().__init__(scope, [*x, *y, *sides])

    @classmethod
    def takes(cls, variables: int, parameters: int) -> bool:
        return variables == 1 and parameters >= 6 and parameters % 2 == 0

    @classmethod
    def knots(cls, p: Floats) -> list[Floats]:
        return np.hsplit(p[:, :-2], 2)

    @classmethod
    def requirements(cls, p: Floats) -> Requirements:
        x, y = cls.knots(p)
        yield (abs(p) <= 1e150).all(axis=1), "its parameters must lie within 1e150 of zero"
        yield (x[:, 1:] >= x[:, :-1]).all(axis=1), "its knots must ascend"
        yield (p[:, x.shape[1] :] >= 0).all(axis=1), "no density may be negative"
        yield ((x[:, 1:] > x[:, :-1]) & ((y[:, 1:] > 0) | (y[:, :-1] > 0))).any(axis=1), "some segment must have mass"

    @classmethod
    def segments(cls, p: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Each segment's two ends and its normalised densities there."""
        x, y = cls.knots(p)
        y = y / np.reshape(np.trapezoid(y, x), (-1, 1))
        return x[:, :-1], x[:, 1:], y[:, :-1], y[:, 1:]

    @classmethod
    def mode(cls, p: Floats) -> Floats:
        x, y = cls.knots(p)
        leaf, best = np.arange(len(p)), cls._attained(x, y).argmax(axis=1)
        drops = np.diff(x, append=np.inf)[leaf, best] == 0  # at a jump, the density is the later knot's
        return np.where(drops, np.nextafter(x[leaf, best], -np.inf), x[leaf, best])

    @classmethod
    def beside_mode(cls, p: Floats) -> Floats:
        return cls.moments(p)[0]

    @classmethod
    def log_peak(cls, p: Floats) -> Floats:
        return log(cls._attained(*cls.knots(p)).max(axis=1))

    @staticmethod
    def _attained(x: Floats, y: Floats) -> Floats:
        """The heights, with zero at knots that end no segment of positive width."""
        return y * ((np.diff(x, prepend=x[:, :1]) > 0) | (np.diff(x, append=x[:, -1:]) > 0))

    @classmethod
    def moments(cls, p: Floats) -> tuple[Floats, Floats]:
        """A segment is a falling triangle plus a rising one."""
        low, high, left, right = cls.segments(p)
        width = high - low
        means = np.hstack([low + width / 3, high - width / 3])
        return weighted_moments(np.hstack([left * width, right * width]), means, np.tile(width**2 / 18, 2))

    @classmethod
    def entropy(cls, p: Floats) -> Floats:
        from scipy.special import xlogy

        low, high, left, right = cls.segments(p)
        rise, middle = right - left, (left + right) / 2
        level = abs(rise) <= 1e-6 * middle
        share = 1 / np.where(level, 1, 2 * rise)
        integral = right * share * xlogy(right, right) - left * share * xlogy(left, left) - middle / 2
        return -((high - low) * np.where(level, xlogy(middle, middle), integral)).sum(axis=1)

    @classmethod
    def support(cls, p: Floats) -> tuple[Floats, Floats]:
        x, _ = cls.knots(p)
        return np.where(p[:, -2] > 0, -np.inf, x[:, 0]), np.where(p[:, -1] > 0, np.inf, x[:, -1])

    @classmethod
    def features(cls, x: Real, anchor: Real, real: Type) -> tuple[Real, ...]:
        return (x.to(real),)

    @classmethod
    def coefficients(cls, p: Floats, anchor: Floats) -> Floats:
        """Per piece, from left to right: where it starts, its lower end, and its line in units of its steepness.

        Measuring so keeps small densities accurate, and in range. The last knot is a piece of its own.
        """
        x, y = cls.knots(p)
        width, falls = np.diff(x), np.diff(y) < 0
        first, last, level = x[:, :1], x[:, -1:], np.zeros((len(p), 1))
        starts = [first, x, np.nextafter(last, np.inf)]
        feet = [first, np.where(falls, x[:, 1:], x[:, :-1]), last, last]
        heights = np.hstack([p[:, -2:-1], np.minimum(y[:, :-1], y[:, 1:]), y[:, -1:], p[:, -1:]])
        slopes = np.hstack(
            [level, np.divide(np.diff(y), width, out=np.zeros_like(width), where=width > 0), level, level]
        )
        units = np.where(slopes == 0, 1, abs(slopes))
        return np.hstack([*starts, *feet, heights / units, np.sign(slopes), log(units)])

    @classmethod
    def log_density(cls, k: Tracer, features: tuple[Real, ...], c: Constants) -> Real:
        (x,), (starts, feet, heights, directions, log_units) = features, c.split(5)
        piece = starts.search(x)
        return elementary.log((x - feet[piece]).fma(directions[piece], heights[piece])) + log_units[piece]

    @classmethod
    def knot_before(cls, x: Value, c: Constants) -> tuple[Value, Value]:
        """The last knot that is not beyond x, and the share of the density that is due to its height."""
        starts, feet, heights, directions, _ = c.split(5)
        piece = starts.search(x)
        offset, direction, height = x - feet.value(piece), directions.value(piece), heights.value(piece)
        width = starts.value(piece + 1) - starts.value(piece)
        of_foot = height * (1 - abs(offset) / width) / offset.fma(direction, height)
        return piece - 1, (1 - of_foot).where(direction < 0, of_foot)

    @classmethod
    def roundoff(cls, p: Floats, anchor: Floats) -> Floats:
        return np.full(len(p), np.inf)  # x may lie arbitrarily close to a knot of height zero

    @classmethod
    def draw_constants(cls, p: Floats) -> Floats:
        low, high, left, right = cls.segments(p)
        left_share = np.divide(left, left + right, out=np.zeros_like(left), where=left > 0)
        return np.hstack([cumulative((left + right) * (high - low)), low, high, left_share])

    @classmethod
    def draw(cls, k: Tracer, random: Random, c: Constants) -> Value:
        before, lows, highs, left_shares = c.split(4)
        index = before.search(random.uniform())
        low, high = lows.value(index), highs.value(index)
        distance = random.uniform().maximum(random.uniform()) * (high - low)  # from a triangle's tip
        return (high - distance).where(random.uniform() < left_shares.value(index), low + distance)

    @classmethod
    def mass_constants(cls, p: Floats) -> Floats:
        return np.hstack(cls.segments(p))

    @classmethod
    def log_mass(cls, k: Tracer, lower: Value, upper: Value, c: Constants) -> Value:
        parts = c.split(4)
        mass = k.variable("mass", lower.like(0))
        for index in k.range(parts[0].size):
            low, high, left, right = (part.value(index) for part in parts)
            start, end = lower.maximum(low), upper.minimum(high)
            height = (left * ((high - start) + (high - end)) + right * ((start - low) + (end - low))) / (high - low)
            mass.set(mass.get() + (height / 2 * (end - start)).where(start < end, 0))
        return elementary.log(mass.get())


class SingleLines(PiecewiseLinear):
    """The same density for values that float32 holds exactly, which then need no wider arithmetic."""

    @classmethod
    def coefficients(cls, p: Floats, anchor: Floats) -> Floats:
        """Each start is rounded up, which changes no comparison. Each foot is in two parts, so no distance cancels."""
        starts, feet, *lines = np.hsplit(super().coefficients(p, anchor), 5)
        with np.errstate(over="ignore", invalid="ignore"):
            nearest, coarse = starts.astype(np.float32), feet.astype(np.float32)
            starts = np.where(nearest < starts, np.nextafter(nearest, np.inf), nearest)
        coarse = np.where(np.isfinite(coarse), coarse, feet)
        return np.hstack([starts, coarse, feet - coarse, *lines])

    @classmethod
    def log_density(cls, k: Tracer, features: tuple[Real, ...], c: Constants) -> Real:
        (x,), (starts, feet, toes, heights, directions, log_units) = features, c.split(6)
        piece = starts.search(x)
        run = x - feet[piece] - toes[piece]
        return elementary.log(run.fma(directions[piece], heights[piece])) + log_units[piece]

    @classmethod
    def roundoff(cls, p: Floats, anchor: Floats) -> Floats:
        return 6 + 3 * abs(np.hsplit(cls.coefficients(p, anchor), 6)[-1]).max(axis=1)
