"""Families with finitely many values."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from spncompile.arrays import Array, Floats, group_by, log
from spncompile.circuit import Circuit, Requirements
from spncompile.circuit.dsl import numbers
from spncompile.errors import CircuitError
from spncompile.kernel import Constants, Random, Tracer, Value, elementary, special
from spncompile.leaves.base import Smoothing, Tabular, cumulative, shares, weighted_moments

MAX_TRIALS = 100_000


class Discrete(Tabular):
    @classmethod
    def values(cls, p: Floats) -> Floats:
        """Each leaf's values, ascending. A single row stands for all the leaves."""
        raise NotImplementedError

    @classmethod
    def log_masses(cls, p: Floats) -> Floats:
        raise NotImplementedError

    @classmethod
    def cuts(cls, p: Floats) -> Floats:
        values = np.unique(cls.values(p))
        return np.union1d(values, np.nextafter(values, np.inf))

    @classmethod
    def log_density_at(cls, p: Floats, x: Floats) -> Floats:
        values = cls.values(p)
        return (
            cls.log_masses(p) if values.shape == (1, len(x)) and (values == x).all() else super().log_density_at(p, x)
        )

    @classmethod
    def log_steps(cls, p: Floats) -> Floats:
        return cls.log_masses(p)

    @classmethod
    def step_at(cls, p: Floats, x: Floats) -> Array:
        values = cls.values(p)
        columns = np.minimum(np.searchsorted(x, values), len(x) - 1)
        steps = np.full((len(values), len(x) + 1), -1)  # the spare column takes the values that are not asked for
        steps[np.arange(len(values))[:, None], np.where(x[columns] == values, columns, -1)] = range(values.shape[1])
        return steps[:, :-1]

    @classmethod
    def mode(cls, p: Floats) -> Floats:
        return np.take_along_axis(cls.values(p), cls.log_masses(p).argmax(axis=1)[:, None], axis=1)[:, 0]

    @classmethod
    def log_peak(cls, p: Floats) -> Floats:
        return cls.log_masses(p).max(axis=1)

    @classmethod
    def moments(cls, p: Floats) -> tuple[Floats, Floats]:
        return weighted_moments(np.exp(cls.log_masses(p)), cls.values(p), 0.0)

    @classmethod
    def entropy(cls, p: Floats) -> Floats:
        log_masses = cls.log_masses(p)
        return -(np.exp(log_masses) * np.nan_to_num(log_masses)).sum(axis=1)

    @classmethod
    def support(cls, p: Floats) -> tuple[Floats, Floats]:
        values, possible = cls.values(p), cls.log_masses(p) > -np.inf
        return np.where(possible, values, np.inf).min(axis=1), np.where(possible, values, -np.inf).max(axis=1)

    @classmethod
    def only_value(cls, p: Floats) -> Floats:
        low, high = cls.support(p)
        return np.where(low == high, low, np.nan)

    @classmethod
    def draw_constants(cls, p: Floats) -> Floats:
        return np.hstack(np.broadcast_arrays(cumulative(np.exp(cls.log_masses(p))), cls.values(p)))

    @classmethod
    def draw(cls, k: Tracer, random: Random, c: Constants) -> Value:
        before, values = c.split(2)
        return values.value(before.search(random.uniform()))

    @classmethod
    def mass_constants(cls, p: Floats) -> Floats:
        return np.hstack(np.broadcast_arrays(cls.values(p), np.exp(cls.log_masses(p))))

    @classmethod
    def log_mass(cls, k: Tracer, lower: Value, upper: Value, c: Constants) -> Value:
        values, masses = c.split(2)
        mass = k.variable("mass", lower.like(0))
        for index in k.range(values.size):
            value, so_far = values.value(index), mass.get()
            mass.set((so_far + masses.value(index)).where((lower <= value) & (value <= upper), so_far))
        return elementary.log(mass.get())


class Indicator(Discrete):
    """Probability one at `value`."""

    size = 1

    def __init__(self, value: float, scope: int) -> None:
        super().__init__(scope, [value])

    @classmethod
    def values(cls, p: Floats) -> Floats:
        return p

    @classmethod
    def log_masses(cls, p: Floats) -> Floats:
        return np.zeros_like(p)


class Bernoulli(Discrete):
    """1 with probability `p`, otherwise 0."""

    size = 1

    def __init__(self, p: float, scope: int) -> None:
        super().__init__(scope, [p])

    @classmethod
    def requirements(cls, p: Floats) -> Requirements:
        yield (p[:, 0] >= 0) & (p[:, 0] <= 1), "p must lie between 0 and 1"

    @classmethod
    def values(cls, p: Floats) -> Floats:
        return np.array([[0.0, 1.0]])

    @classmethod
    def log_masses(cls, p: Floats) -> Floats:
        return log(np.hstack([1 - p, p]))

    @classmethod
    def refit(cls, p: Floats, statistics: Floats, anchor: Floats, smoothing: Smoothing) -> Floats:
        return shares(statistics, smoothing.pseudocount)[:, 1:]

    @classmethod
    def draw(cls, k: Tracer, random: Random, c: Constants) -> Value:
        return c.type(1).where(random.uniform() < c.value(0), 0)

    @classmethod
    def draw_constants(cls, p: Floats) -> Floats:
        return p


class Categorical(Discrete):
    """The value i with probability `p[i]`."""

    def __init__(self, p: ArrayLike, scope: int) -> None:
        super().__init__(scope, numbers("a Categorical's p", p, 1))

    @classmethod
    def takes(cls, variables: int, parameters: int) -> bool:
        return variables == 1 and parameters > 0

    @classmethod
    def requirements(cls, p: Floats) -> Requirements:
        yield (p >= 0).all(axis=1), "no probability may be negative"
        yield (p > 0).any(axis=1), "some probability must be positive"

    @classmethod
    def normalised(cls, p: Floats) -> tuple[Floats, Floats]:
        largest = p.max(axis=1, keepdims=True)
        scaled = p / largest
        total = scaled.sum(axis=1, keepdims=True)
        return scaled / total, (log(total) + log(largest))[:, 0]

    @classmethod
    def values(cls, p: Floats) -> Floats:
        return np.arange(p.shape[1], dtype=float)[None]

    @classmethod
    def log_masses(cls, p: Floats) -> Floats:
        return log(p)

    @classmethod
    def refit(cls, p: Floats, statistics: Floats, anchor: Floats, smoothing: Smoothing) -> Floats:
        return shares(statistics, smoothing.pseudocount)


class CategoricalDictionary(Discrete):
    """Each key of `p` with the probability that it maps to. Parameters: the values, ascending, then their masses."""

    def __init__(self, p: Mapping[float, float], scope: int) -> None:
        if not isinstance(p, Mapping):
            raise CircuitError("a CategoricalDictionary's p must map values to probabilities")
        values = numbers("a CategoricalDictionary's keys", list(p), 1)
        masses = numbers("a CategoricalDictionary's probabilities", list(p.values()), 1)
        super().__init__(scope, [*np.sort(values), *masses[np.argsort(values)]])

    @classmethod
    def takes(cls, variables: int, parameters: int) -> bool:
        return variables == 1 and parameters > 0 and parameters % 2 == 0

    @classmethod
    def requirements(cls, p: Floats) -> Requirements:
        values, masses = np.hsplit(p, 2)
        yield (np.diff(values) > 0).all(axis=1), "its values must be distinct and ascending"
        yield from Categorical.requirements(masses)

    @classmethod
    def normalised(cls, p: Floats) -> tuple[Floats, Floats]:
        values, masses = np.hsplit(p, 2)
        masses, log_total = Categorical.normalised(masses)
        return np.hstack([values, masses]), log_total

    @classmethod
    def values(cls, p: Floats) -> Floats:
        return np.hsplit(p, 2)[0]

    @classmethod
    def log_masses(cls, p: Floats) -> Floats:
        return log(np.hsplit(p, 2)[1])

    @classmethod
    def refit(cls, p: Floats, statistics: Floats, anchor: Floats, smoothing: Smoothing) -> Floats:
        return np.hstack([cls.values(p), shares(statistics, smoothing.pseudocount)])


class Binomial(Discrete):
    """The number of successes in `n` trials of probability `p`."""

    size = 2

    def __init__(self, n: int, p: float, scope: int) -> None:
        super().__init__(scope, [n, p])

    @classmethod
    def requirements(cls, p: Floats) -> Requirements:
        n = p[:, 0]
        yield (n == np.floor(n)) & (n >= 0) & (n <= MAX_TRIALS), f"n must be a whole number from 0 to {MAX_TRIALS:,}"
        yield from Bernoulli.requirements(p[:, 1:])

    @classmethod
    def values(cls, p: Floats) -> Floats:
        return np.arange(p[:, 0].max() + 1)[None]

    @classmethod
    def log_masses(cls, p: Floats) -> Floats:
        from scipy.special import gammaln, xlog1py, xlogy

        (n, chance), successes = np.hsplit(p, 2), cls.values(p)
        failures = np.maximum(n - successes, 0)
        ways = gammaln(n + 1) - gammaln(successes + 1) - gammaln(failures + 1)
        return np.where(successes <= n, ways + xlogy(successes, chance) + xlog1py(failures, -chance), -np.inf)

    @classmethod
    def refit(cls, p: Floats, statistics: Floats, anchor: Floats, smoothing: Smoothing) -> Floats:
        trials = np.maximum(p[:, 0], 1)
        successes = statistics @ np.arange(statistics.shape[1]) / trials
        counts = np.column_stack([np.maximum(statistics.sum(axis=1) - successes, 0), successes])
        return np.hstack([p[:, :1], Bernoulli.refit(p, counts, anchor, smoothing)])

    @classmethod
    def mass_constants(cls, p: Floats) -> Floats:
        return cls.log_masses(p)  # the tails lie far below the smallest float

    @classmethod
    def log_mass(cls, k: Tracer, lower: Value, upper: Value, c: Constants) -> Value:
        def term(count: Value) -> Value:
            return c.value(count).where((lower <= count.to(c.type)) & (count.to(c.type) <= upper), -np.inf)

        return special.log_sum(k, c.size, term)


def categories(circuit: Circuit) -> dict[int, Floats]:
    """The ascending values of each variable whose leaves all have finitely many."""
    found: dict[int, Floats] = {}
    others: set[int] = set()
    for family, _, variables, p in circuit.leaf_groups():
        if not issubclass(family, Discrete):
            others.update(variables.ravel().tolist())
            continue
        for members in group_by(variables[:, 0]):
            variable = int(variables[members[0], 0])
            found[variable] = np.union1d(found.get(variable, []), family.values(p[members]))
    return {variable: found[variable] for variable in sorted(found.keys() - others)}
