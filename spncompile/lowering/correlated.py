"""Evaluates multivariate Gaussian leaves, in wide arithmetic and with any of their variables missing.

Each row conditions on its own observed variables, one at a time, by rank-one updates of a standardised mean and
covariance. That takes O(d**3); a tile with nothing missing needs only an O(d**2) product with a whitening matrix.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import LeafGroup
from spncompile.kernel import Index, Pair, Random, Real, Type, Value, elementary, narrow, widen
from spncompile.leaves import MultivariateGaussian
from spncompile.lowering import accuracy
from spncompile.lowering.bundles import Bundles
from spncompile.lowering.dataflow import Dataflow, Op, Operands, Setting, Slot, Slots, scratch
from spncompile.lowering.randomness import Sites, generator
from spncompile.lowering.scaled import Number, Scaled


def evaluate(system: Scaled, bundles: Bundles, group: LeafGroup) -> None:
    evaluate_from(system, bundles, group, *_constants(system.flow.setting, group.parameters))


def evaluate_from(system: Scaled, bundles: Bundles, group: LeafGroup, constants: Array, type: Type) -> None:
    op, numbers = CorrelatedDensity(type, bundles.maximising), []
    for variables, own in zip(group.variables.tolist(), constants, strict=True):
        inputs = [bundles.columns[variable] for variable in variables]
        numbers.append(Number.from_exp(system.flow.add(op, [system.real] * 2, inputs, own, len(inputs))))
    bundles.include_leaves(group.nodes, numbers)


def complete(flow: Dataflow, inputs: list[Slot], p: Floats, sites: Sites | None) -> Sequence[Slot]:
    """For each variable of one leaf: its conditional mean, or with `sites` a draw; then its conditional variance."""
    constants, type = _constants(flow.setting, p[None])
    integers, keys = ([sites.take(len(inputs))], sites.keys) if sites else ([], ())
    op, types = Condition(type, drawing=sites is not None), [flow.setting.row] * (2 * len(inputs))
    return flow.add(op, types, [*inputs, *keys], constants[0], len(inputs), integers)


def _constants(setting: Setting, p: Floats) -> tuple[Floats, Type]:
    constants = constants_of(p)
    return constants, accuracy.wide_type(setting, constants[:, 1 : 1 + 2 * math.isqrt(p.shape[1])])


def constants_of(p: Floats) -> Floats:
    """Per leaf: the log peak, the means, the deviations, the correlations, and the inverse of their Cholesky factor."""
    mean, covariance = MultivariateGaussian.parts(p)
    stdev = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    correlation = covariance / (stdev[:, :, None] * stdev[:, None, :])
    whitening = np.linalg.inv(np.linalg.cholesky(correlation))
    matrices = [matrix.reshape(len(p), -1) for matrix in (correlation, whitening)]
    return np.column_stack([MultivariateGaussian.log_peak(p), mean, stdev, *matrices])


class _Belief:
    """The standardised values, means and covariance of one leaf's variables, for every row."""

    def __init__(self, t: Operands, type: Type, inputs: Slots) -> None:
        self.t, self.k, self.type, self.inputs, self.d = t, t.k, type, inputs, t.arity
        self.mean, self.stdev = t.constants.run(1), t.constants.run(self.d + 1)
        self.correlation, self.whitening = t.constants.run(self.d * 2 + 1), t.constants.run(self.d * (self.d + 2) + 1)
        self.zero = widen(t.real(0).like(0), type)
        self.values, self.means, self.column = 0, self.d, self.d * 2
        for i in self.k.range(self.d):
            self[self.values + i] = (widen(inputs.load(i, t.row), type) - self.mean[i]) / self.stdev[i]

    def __getitem__(self, at: Index) -> Real:
        if self.type is Type.PAIR:
            return Pair(*(self.k.load(scratch(self.type), at * 2 + part) for part in range(2)))
        return self.k.load(scratch(self.type), at)

    def __setitem__(self, at: Index, value: Real) -> None:
        parts = (value.high, value.low) if isinstance(value, Pair) else (narrow(value, self.type),)
        for position, part in enumerate(parts):
            self.k.store(scratch(self.type), at * len(parts) + position, part)

    def covariance(self, i: Value, j: Value) -> Value:
        """Where the entry is kept. Only the lower triangle is."""
        return (i.maximum(j) + 3) * self.d + i.minimum(j)

    def is_missing(self, i: Value) -> Value:
        return self.inputs.load(i, self.t.row).is_nan()

    def start(self) -> None:
        for i in self.k.range(self.d):
            self[self.means + i] = self.zero
            for j in self.k.range(i + 1, name="j"):
                self[(i + 3) * self.d + j] = self.correlation[i * self.d + j]

    def observe(self, j: Value, residual: Real, skip: Value, first: Index = 0) -> None:
        """Conditions the variables from `first` on, given that variable j lies `residual` above its mean."""
        residual, precision = residual.unless(skip, 0), (1 / self[self.covariance(j, j)]).unless(skip, 0)
        residual, precision = (
            self.k.variable(*named).get() for named in (("residual", residual), ("precision", precision))
        )
        for i in self.k.range(self.d, first):
            self[self.column + i] = self[self.covariance(i, j)]
        for i in self.k.range(self.d, first):
            gain = self.k.variable("gain", self[self.column + i] * precision).get()
            self[self.means + i] = gain.fma(residual, self[self.means + i])
            for m in self.k.range(i + 1, first, name="m"):
                at = (i + 3) * self.d + m
                self[at] = (-gain).fma(self[self.column + m], self[at])


@dataclass(frozen=True)
class _Correlated(Op):
    unrolls = False
    type: Type

    def constant_type(self, setting: Setting) -> Type:
        return self.type

    def scratch(self, arity: int) -> tuple[Type, int]:
        return self.type, arity * (arity + 3)


@dataclass(frozen=True)
class CorrelatedDensity(_Correlated):
    """Evaluates a multivariate Gaussian at the variables that a row has."""

    maximising: bool

    def trace(self, t: Operands) -> None:
        k, outputs = t.k, t.slots(2)
        belief = _Belief(t, self.type, t.slots(t.arity))
        density = k.variable("density", t.constants[0], varying=True)
        has_gaps = k.variable("has_gaps", Type.BOOL(False), varying=True)
        for i in k.range(t.arity):
            whitened = k.variable("whitened", belief.zero)
            for j in k.range(i + 1, name="j"):
                whitened.set(belief[belief.values + j].fma(belief.whitening[i * t.arity + j], whitened.get()))
            density.set((whitened.get() * -0.5).fma(whitened.get(), density.get()))
            has_gaps.set(has_gaps.get() | belief.is_missing(i))
        with k.when(has_gaps.get().any()):
            density.set(self._with_gaps(t, belief).where(has_gaps.get(), density.get()))
        outputs.store(*elementary.split_exp(density.get(), t.real))

    def _with_gaps(self, t: Operands, belief: _Belief) -> Real:
        """At the conditional mean of the missing variables, only the observed ones lower the density from its peak."""
        total = t.k.variable("total", t.constants[0] if self.maximising else belief.zero, varying=True)
        belief.start()
        for j in t.k.range(t.arity, name="j"):
            residual, variance = belief[belief.values + j] - belief[belief.means + j], belief[belief.covariance(j, j)]
            term = residual * 0.5 * residual / variance
            if not self.maximising:
                term = term + elementary.log(variance * (2 * math.pi)) * 0.5 + elementary.log(belief.stdev[j])
            total.set((total.get() - term).unless(belief.is_missing(j), total.get()))
            belief.observe(j, residual, belief.is_missing(j), first=j + 1)
        return total.get()


@dataclass(frozen=True)
class Condition(_Correlated):
    """Finds the mean and variance of a multivariate Gaussian's missing variables, or draws them."""

    drawing: bool

    def trace(self, t: Operands) -> None:
        k, site = t.k, t.integers(self.drawing)
        outputs, belief = t.slots(t.arity * 2), _Belief(t, self.type, t.slots(t.arity))
        belief.start()
        for j in k.range(t.arity, name="j"):
            belief.observe(j, belief[belief.values + j] - belief[belief.means + j], belief.is_missing(j))
        if self.drawing:
            keys = t.slots(2)
            for j in k.range(t.arity, name="j"):
                self._draw(belief, j, generator(t, keys, site[0] + j, t.row))
        for i in k.range(t.arity):
            stdev = belief.stdev[i]
            outputs.store(narrow(belief[belief.means + i].fma(stdev, belief.mean[i]), t.row), at=i)
            outputs.store(narrow(belief[belief.covariance(i, i)] * stdev * stdev, t.row), at=i + t.arity)

    def _draw(self, belief: _Belief, j: Value, random: Random) -> None:
        spread = elementary.sqrt(narrow(belief[belief.covariance(j, j)], belief.t.row))
        belief.observe(j, widen(random.normal() * spread, self.type), ~belief.is_missing(j), first=j)


@dataclass(frozen=True)
class ExpectedMoments(_Correlated):
    """Finds what a row is expected to add to a multivariate Gaussian's statistics: offsets, and their products.

    The leaf's constants are followed by its mean's offsets from the anchor.
    """

    def trace(self, t: Operands) -> None:
        k, d = t.k, t.arity
        offsets, products = t.slots(d), t.slots((d * (d + 1)) >> 1)
        belief, shift = _Belief(t, self.type, t.slots(d)), t.constants.run(d * (d + 1) * 2 + 1)
        belief.start()
        has_gaps = k.variable("has_gaps", Type.BOOL(False), varying=True)
        for i in k.range(d):
            has_gaps.set(has_gaps.get() | belief.is_missing(i))
        with k.when(has_gaps.get().any()):
            for j in k.range(d, name="j"):
                belief.observe(j, belief[belief.values + j] - belief[belief.means + j], belief.is_missing(j))
        for i in k.range(d):
            standard = belief[belief.means + i].where(belief.is_missing(i), belief[belief.values + i])
            belief[belief.column + i] = standard.fma(belief.stdev[i], shift[i])
            offsets.store(finite(narrow(belief[belief.column + i], t.real)), at=i)
            for j in k.range(i + 1, name="j"):
                covariance = belief[belief.covariance(i, j)] * belief.stdev[i] * belief.stdev[j]
                covariance = covariance.where(belief.is_missing(i) & belief.is_missing(j), 0)
                product = belief[belief.column + i].fma(belief[belief.column + j], covariance)
                products.store(finite(narrow(product, t.real)), at=((i * (i + 1)) >> 1) + j)


def finite(value: Value) -> Value:
    """Or else zero. A row that makes a statistic infinite has no flow, but would still spoil the total."""
    return value.where(abs(value) < np.inf, 0)
