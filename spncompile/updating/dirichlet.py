"""A sum under a Dirichlet belief about its weights."""

import numpy as np

from spncompile.kernel import Type, Value
from spncompile.kernel.elementary import exp, log
from spncompile.updating.memory import Memory


class Dirichlet:
    def __init__(self, memory: Memory, node: Value) -> None:
        self.memory, self.k = memory, memory.k
        self.links, self.count, self.first = (memory.field(node, name) for name in ("links", "count", "numbers"))

    def child(self, j: Value) -> Value:
        return self.k.load(self.memory.links, self.links + j)

    def alpha(self, j: Value) -> Value:
        return self.memory.number(self.first + j)

    def share(self, j: Value) -> Value:
        """Of the sum's flow, for one child."""
        return self.k.load(self.memory.shares, self.first + j)

    def log_value(self) -> Value:
        """With the mean weights. Leaves the shares in the workspace."""
        k, memory = self.k, self.memory

        def term(j: Value) -> Value:
            return k.load(memory.values, self.child(j)).where(self.alpha(j) > 0, -np.inf)

        largest = k.variable("largest", memory.real(-np.inf))
        for j in k.range(self.count):
            largest.set(term(j).maximum(largest.get()))
        for j in k.range(self.count):
            k.store(memory.shares, self.first + j, self.alpha(j) * exp(term(j) - largest.get()))  # exp(NaN) is zero
        mass = memory.total(self.count, self.share)
        for j in k.range(self.count):
            k.store(memory.shares, self.first + j, self.share(j) / mass.where(mass > 0, 1))
        return largest.get() + log(mass / memory.total(self.count, self.alpha))

    def learn(self, flow: Value) -> None:
        """Matches the weights' means and their total variance, through the changes alone, which do not cancel."""
        k, memory = self.k, self.memory
        strength = memory.total(self.count, self.alpha)

        def mean_and_shift(j: Value) -> tuple[Value, Value]:
            mean = self.alpha(j) / strength
            return mean, flow * (self.share(j) - mean) / (strength + 1)

        heaviest = k.variable("heaviest", Type.I32(0))
        for j in k.range(self.count):
            heaviest.set(j.where(self.alpha(j) > self.alpha(heaviest.get()), heaviest.get()))
        sums = [k.variable(name, memory.real(0)) for name in ("others", "moved", "spread", "skew", "squares")]
        for j in k.range(self.count):
            with k.when(~j.equals(heaviest.get())):
                mean, shift = mean_and_shift(j)
                terms = mean, shift, mean * (1 - mean), (1 - mean * 2) * shift, shift * shift
                for total, term in zip(sums, terms, strict=True):
                    total.set(total.get() + term)
        # The heaviest weight may round to one, so its terms come from the others'.
        others, moved, spread, skew, squares = (total.get() for total in sums)
        spread, skew, squares = spread + others * (1 - others), skew + (1 - others * 2) * moved, squares + moved * moved
        variance = spread / (strength + 1) + skew * 2 / (strength + 2) - squares
        with k.when(variance > 0):
            growth = strength * (squares - skew / (strength + 2)) / variance
            for j in k.range(self.count):
                mean, shift = mean_and_shift(j)
                memory.nudge(self.first + j, growth * mean + (strength + growth) * shift, least=0)
