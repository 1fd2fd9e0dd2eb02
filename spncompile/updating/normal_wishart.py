"""A Gaussian leaf under a Normal-Wishart belief.

The posterior is a mixture of the prior and its conjugate update. Their mean precisions differ only by one factor along
the residual and by another across it, so matching moments takes a few scalars and a rank-one update of the factors.
That needs no inverse and no square root, and cannot lose positive definiteness.
"""

import math

import numpy as np

from spncompile.kernel import Type, Value
from spncompile.kernel.elementary import log, log1p
from spncompile.kernel.special import log_gamma_ratio
from spncompile.updating.belief import KAPPA, MEAN, NU
from spncompile.updating.memory import Memory

FARTHEST = 1e9  # in the leaf's units. Beyond it the density counts as zero, so that no square can overflow
LEAST_PIVOT = 1e-12  # likewise
LEAST_KAPPA = 1e-6


class NormalWishart:
    """Works on `vectors`. Each is `size` numbers v, then as many for the solution of L w = v, then w' inv(D) w."""

    def __init__(self, memory: Memory, node: Value) -> None:
        self.memory, self.k, self.node = memory, memory.k, node
        self.links, self.size, self.first = (memory.field(node, name) for name in ("links", "count", "numbers"))

    def log_value(self) -> Value:
        """The predictive density of the observed variables, which is Student's t."""
        k, memory, real = self.k, self.memory, self.memory.real
        result, missing = k.variable("density", real(0)), self._missing()
        with k.when(missing < self.size):
            distance = self._distance()
            kappa, nu = memory.number(self.first + KAPPA), memory.number(self.first + NU)
            half_seen, half_freedom = (self.size - missing).to(real) * 0.5, (nu - (self.size - 1).to(real)) * 0.5
            shrink = kappa / (kappa + 1) / nu

            def log_width(i: Value) -> Value:
                pivot, unit = memory.number(self._column(i)), k.load(memory.units, (self.links + i) * 2 + 1)
                return log(pivot) * 0.5 + unit.unless(self._x(i).is_nan(), 0)

            volume = memory.total(self.size, log_width) + memory.total(missing, lambda i: log(self._norm(i))) * 0.5
            peak = log_gamma_ratio(half_freedom, half_seen) + half_seen * log(half_freedom * shrink * (1 / math.pi))
            result.set((peak - volume - (half_freedom + half_seen) * log1p(shrink * distance)).maximum(-np.inf))
        return result.get()

    def learn(self, flow: Value) -> None:
        """A missing variable takes its conditional mean, and keeps its conditional covariance."""
        k, memory, real, missing = self.k, self.memory, self.memory.real, self._missing()
        with k.when(missing < self.size):
            distance, seen = self._distance(), (self.size - missing).to(real)
            kappa, nu = memory.number(self.first + KAPPA), memory.number(self.first + NU)
            rest, shrink = 1 - flow, kappa / (kappa + 1) / nu
            surprise = shrink * distance
            # The conjugate update scales the mean precision by 1 + gain; the mixture scales it by the factor.
            gain_across, gain_along = 1 / nu, (1 / nu - surprise) / (surprise + 1)
            updated_along = (gain_across + 1) / (surprise + 1)
            across, along = flow * gain_across + 1, rest + flow * updated_along

            for i in k.range(self.size):
                residual = self._entry(self._vector(missing) + i) / self._per_unit(i)
                memory.nudge(self.first + MEAN + i, residual * (flow / (kappa + 1)))
            for slot in k.range(missing + 1, name="slot"):
                for_missing = flow * gain_across / self._norm(slot)
                self._add_outer_product(slot, for_missing.where(slot < missing, flow * updated_along * shrink / along))
            for j in k.range(self.size):
                pivot = self._column(j)
                memory.nudge(pivot, -memory.number(pivot) * (flow * gain_across / across), LEAST_PIVOT)

            # Each excess is how far a pooled second moment lies above that of the prior's own Normal-Wishart.
            a, b, pairs = gain_across / across, gain_along / along, seen * (seen + 1)
            trace = (seen - 1) * a + b
            rest_trace, rest_squares = rest * trace, rest * a * a * (seen - 1) + rest * b * b
            updated = pairs + rest_trace * (seen + 1) * 2 + rest * rest_squares + rest_trace * rest_trace
            excess = flow * (rest_squares * (nu + 1) + rest_trace * trace - updated / (nu + 1))
            memory.nudge(self.first + NU, -nu * (excess / (pairs + excess)), least=(self.size + 2).to(real))
            apart = flow * rest * (flow + rest * updated_along) * distance * (kappa / (kappa + 1))
            growth = kappa * ((seen * flow - apart) / (seen * (kappa + rest) + apart))
            memory.nudge(self.first + KAPPA, growth, LEAST_KAPPA)

    def _distance(self) -> Value:
        k, node = self.k, self.k.variable("leaf", self.node).get()
        summary = "A leaf's squared Mahalanobis distance from the row, over the observed variables."
        call = k.call("distance", summary, lambda: NormalWishart(self.memory, node)._orthogonalise())
        return k.variable("distance", call).get()

    def _orthogonalise(self) -> Value:
        """Makes a unit vector for each missing variable, and then the residual, each orthogonal to those before."""
        k, memory, size = self.k, self.memory, self.size
        slots, farthest = k.variable("slots", Type.I32(0)), k.variable("farthest", memory.real(0))
        for variable in k.range(size + 1, name="variable"):
            is_residual = variable.equals(size)
            with k.when(is_residual | self._x(variable.minimum(size - 1)).is_nan()):
                slot = slots.get()
                vector = self._vector(slot)
                for i in k.range(size):
                    x, mean = self._x(i), self.first + MEAN + i
                    residual = (x - memory.number(mean) - memory.leftover(mean)) * self._per_unit(i)
                    entry = residual.where(is_residual & ~x.is_nan(), memory.real(1).where(i.equals(variable), 0))
                    farthest.set(abs(entry).maximum(farthest.get()))
                    k.store(memory.vectors, vector + i, entry)
                    k.store(memory.vectors, vector + size + i, entry)
                for j in k.range(size, name="j"):
                    solved, column = self._entry(vector + size + j), self._column(j) - j
                    for i in k.range(size, j + 1):
                        memory.add(memory.vectors, vector + size + i, -solved * memory.number(column + i))
                for earlier in k.range(slot, name="earlier"):
                    overlap = self._inner_product(slot, earlier) / self._norm(earlier)
                    for i in k.range(size * 2):
                        memory.add(memory.vectors, vector + i, -overlap * self._entry(self._vector(earlier) + i))
                k.store(memory.vectors, vector + size * 2, self._inner_product(slot, slot))
                slots.set(slot + 1)
        return self._norm(slots.get() - 1).where(farthest.get() <= FARTHEST, np.inf)

    def _add_outer_product(self, slot: Value, weight: Value) -> None:
        """L D L' += weight v v', by method C1 of Gill, Golub, Murray and Saunders (1974). It uses v up."""
        k, memory, vector = self.k, self.memory, self._vector(slot)
        left = k.variable("weight", weight)
        for j in k.range(self.size, name="j"):
            column, leading, weight = self._column(j), self._entry(vector + j), left.get()
            pivot, growth = memory.number(column), weight * leading * leading
            memory.nudge(column, growth)
            left.set(weight * (pivot / (pivot + growth)))
            rate = k.variable("rate", weight * leading / (pivot + growth)).get()
            for i in k.range(self.size, j + 1):
                remainder = self._entry(vector + i) - leading * memory.number(column - j + i)
                k.store(memory.vectors, vector + i, remainder)
                memory.nudge(column - j + i, rate * remainder)

    def _inner_product(self, first: Value, second: Value) -> Value:
        def term(i: Value) -> Value:
            a, b = (self._entry(self._vector(slot) + self.size + i) for slot in (first, second))
            return a * b / self.memory.number(self._column(i))

        return self.memory.total(self.size, term)

    def _missing(self) -> Value:
        return self.memory.total(self.size, lambda i: Type.I32(1).where(self._x(i).is_nan(), 0), Type.I32)

    def _x(self, i: Value) -> Value:
        return self.k.load(self.memory.x, self.k.load(self.memory.links, self.links + i))

    def _per_unit(self, i: Value) -> Value:
        return self.k.load(self.memory.units, (self.links + i) * 2)

    def _column(self, j: Value) -> Value:
        """Where D[j] is. The rest of L's column follows it."""
        return self.first + MEAN + self.size + (j * (self.size * 2 + 1 - j) >> 1)

    def _vector(self, slot: Value) -> Value:
        return slot * (self.size * 2 + 1)

    def _norm(self, slot: Value) -> Value:
        return self._entry(self._vector(slot) + self.size * 2)

    def _entry(self, position: Value) -> Value:
        return self.k.load(self.memory.vectors, position)
