"""Leaves with a formula, in fixed point. Each is a square, a linear form, or the logarithm of a line."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Floats, log_gamma
from spncompile.circuit import LeafGroup
from spncompile.errors import UnsupportedError
from spncompile.fixed.formula_ops import (
    FULL_SCALE,
    LOG_FACTORIALS,
    LOG_SLIP,
    LOG_UNIT,
    SHIFT_MASK,
    Linear,
    Lines,
    Logarithm,
    LogFactorial,
    Square,
    Stretch,
)
from spncompile.fixed.grid import LARGEST, Scale
from spncompile.fixed.inputs import Inputs
from spncompile.fixed.ops import I32
from spncompile.fixed.system import Cost, Fixed
from spncompile.kernel.integer import LOG_ERROR
from spncompile.leaves import Gamma, Gaussian, Geometric, LogNormal, PiecewiseLinear, Poisson
from spncompile.leaves.base import EPSILON, Formula
from spncompile.lowering.bundles import Bundles
from spncompile.lowering.dataflow import Op, Slot

MOST_LEAVES = 64  # of one task
LARGEST_COUNT = 1 << 16  # in the table of log factorials
WORST_NATS = 8.0  # below a leaf's peak; a value further out is an outlier
TRADED_ERROR = 2.0**-26  # 2 z d <= r z**2 + d**2 / r trades an error d in z for this relative error r in its square
STEEPEST_PIECE = 2.0**12  # the ratio of the densities at the ends of one piece of a line


class Term(NamedTuple):
    """One leaf, as a term of its op's task."""

    op: Op
    inputs: list[Slot]
    constants: list[int]
    cost: Cost  # without a slot


def evaluate(system: Fixed, inputs: Inputs, bundles: Bundles, leaves: dict[int, list[LeafGroup]]) -> None:
    """Multiplies these leaves into their bundles."""
    counted = [v for v, groups in leaves.items() if any(group.family is Poisson for group in groups)]
    formulas = Formulas(system, inputs, max([inputs.grid.scales[variable].high for variable in counted], default=0))
    alike: dict[tuple[int, Op], list[Term]] = defaultdict(list)
    for variable, groups in leaves.items():
        for group in groups:
            terms = list(formulas.terms(variable, group))
            if any(term.cost.error == math.inf for term in terms):
                raise UnsupportedError(
                    f"fixed point cannot scale variable {variable}: its {group.family.__name__} leaves span too many "
                    "orders of magnitude"
                )
            for bundle, leaf in zip(*(column.tolist() for column in bundles.uses(group.nodes)), strict=True):
                alike[bundle, terms[leaf].op].append(terms[leaf])
    for (bundle, op), terms in alike.items():
        size = 1 if isinstance(op, Lines) else MOST_LEAVES
        for part in (terms[start : start + size] for start in range(0, len(terms), size)):
            slots, constants = [s for term in part for s in term.inputs], [c for term in part for c in term.constants]
            arity = (len(constants) - 1) // 5 if isinstance(op, Lines) else len(part)
            (slot,) = system.task(op, [system.format.slot], slots, list(map(_as_int32, constants)), arity)
            bundles.include(bundle, system.product([term.cost for term in part])._replace(slot=slot))


@dataclass
class Formulas:
    system: Fixed
    inputs: Inputs
    largest_count: int

    def __post_init__(self) -> None:
        self.form = self.system.format
        if self.largest_count > LARGEST_COUNT:
            raise UnsupportedError(f"fixed point has no form for Poisson leaves that reach beyond {LARGEST_COUNT:,}")
        logs = log_gamma(np.arange(self.largest_count + 1) + 1.0)
        self._factorial_unit = 2.0 ** (math.frexp(logs[-1] + 1)[1] - 30)
        if self.largest_count:
            self.system.flow.tables[LOG_FACTORIALS] = np.rint(logs / self._factorial_unit).astype(np.int32)

    def terms(self, variable: int, group: LeafGroup) -> Iterator[Term]:
        family, p, scale = group.family, group.parameters, self.inputs.grid.scales[variable]
        x, peaks = self.inputs.value(variable), family.log_peak(p).tolist()
        if family is PiecewiseLinear:
            return (self._lines(x, scale, *leaf) for leaf in zip(family.coefficients(p, p), peaks, strict=True))
        if family in (Gaussian, LogNormal):
            return self._squares(x, scale, family, p, peaks)
        return self._linear_forms(x, scale, family, p, peaks)

    def _squares(self, x: Slot, scale: Scale, family: type[Formula], p: Floats, peaks: list[float]) -> Iterator[Term]:
        """The cost is the square of z = slope * (feature - centre), where the feature is x or its logarithm."""
        slopes = math.sqrt(0.5) / p[:, 1]
        if family is Gaussian:
            centres, slopes, blur = scale.position(p[:, 0]), slopes * scale.step, 0.0
        else:
            (x,) = self.system.task(Logarithm(), [I32], [x])
            centres = (p[:, 0] - p[:, 1] ** 2 - math.log(scale.step)) / LOG_UNIT
            slopes, blur = slopes * LOG_UNIT, LOG_SLIP / LOG_UNIT
        form, op = self.form, Square(self.system.maximising, is_of_logarithm=family is LogNormal)
        z_unit = math.sqrt(form.range + form.unit) / FULL_SCALE
        for centre, slope, peak in zip(centres.tolist(), (slopes / z_unit).tolist(), peaks, strict=True):
            doublings, whole = max(math.frexp(slope)[1] - 1, 0), round(centre)
            shift, exact = min(doublings, SHIFT_MASK), math.ldexp(slope, 31 - doublings)
            factor = min(round((exact - shift) / (SHIFT_MASK + 1)), 2**27 - 1) * (SHIFT_MASK + 1) + shift
            rest = round(min(max(math.ldexp(whole - centre, min(doublings, 100)), -FULL_SCALE), FULL_SCALE))
            relative = (1 + abs(factor / exact - 1)) ** 2 * (1 + TRADED_ERROR) - 1
            slip = (2 + blur * slope) * (1 + relative) * z_unit
            error = form.unit / 2 + slip * slip * (1 + 1 / TRADED_ERROR)
            if relative > 0.5 or abs(whole) > LARGEST:
                relative, error, whole = 0.0, math.inf, 0
            self.system.relative_error = max(self.system.relative_error, relative)
            offset = peak - form.unit / 2  # the square is truncated
            level = 0 if self.system.maximising else round(offset / form.unit)  # the cost of a missing value
            levels = [min(max(level, -form.cap), form.cap)] * (not self.system.maximising)
            cost = _cost(offset + max(-level, 0) * form.unit, error, peak)
            yield Term(op, [x], [whole, rest, factor, *levels], cost)

    def _linear_forms(
        self, x: Slot, scale: Scale, family: type[Formula], p: Floats, peaks: list[float]
    ) -> Iterator[Term]:
        """The log density is level + slope * q + power * feature, for the input q."""
        c, stretch = family.coefficients(p, np.ones(len(p))), 30 - max(-scale.low, scale.high).bit_length()
        slopes, levels, powers = c[:, 0] * scale.step, c[:, 1], np.zeros(len(p))
        inputs, feature_unit, blur = [*self.system.task(Stretch(), [I32], [x], [1 << stretch])], 0.0, 0.0
        if family is Gamma:
            inputs += self.system.task(Logarithm(), [I32], [x])
            powers, feature_unit, blur = c[:, 2], LOG_UNIT, LOG_SLIP
            levels = levels + powers * math.log(scale.step)
        elif family is Poisson:
            inputs += self.system.task(LogFactorial(), [I32], [x])
            powers, feature_unit, blur = powers - 1, self._factorial_unit, self._factorial_unit / 2
        elif family is Geometric:
            levels = levels - slopes
        form, op = self.form, Linear(len(inputs), starts_at_one=family is Geometric, has_zero=family is Gamma)
        for slope, level, power, peak in zip(slopes.tolist(), levels.tolist(), powers.tolist(), peaks, strict=True):
            top, missing = self._top_and_missing(peak, level + slope if op.has_zero else peak)
            factors = [(top - level) / FULL_SCALE, -math.ldexp(slope, -stretch), -power * feature_unit]
            shift = min(30 - math.frexp(max(map(abs, factors)) / form.unit)[1], 60)
            error = form.unit * (0.5 + 1.5 * FULL_SCALE * 2.0**-shift) + abs(power) * blur if shift >= 0 else math.inf
            offset = top - form.unit / 2  # the shift truncates
            constants = [self._gap(offset, missing), max(shift, 0)]
            constants += [round(math.ldexp(factor / form.unit, shift)) for factor in factors[: 1 + op.features]]
            if op.has_zero:
                zero = EPSILON / scale.step
                constants.append(self._gap(offset, level + slope * zero + power * math.log(zero)))
            yield Term(op, inputs, constants, _cost(offset, error, peak))

    def _lines(self, x: Slot, scale: Scale, coefficients: Floats, peak: float) -> Term:
        form, (starts, *lines) = self.form, coefficients.reshape(5, -1)
        bounds = [scale.low, *scale.first_from(starts[1:]).tolist(), scale.high + 1]
        pieces = [
            piece
            for first, stop, *line in zip(bounds, bounds[1:], *(column.tolist() for column in lines), strict=False)
            for piece in _pieces(scale, first, stop - 1, *line)
        ]
        top, missing = self._top_and_missing(peak, max(peak, *(piece.log_top for piece in pieces)))
        rows = []
        for first, foot, base, shift, log_unit, _ in sorted(pieces):
            # Truncating the logarithm raises the cost by half a unit on average.
            level = round(min(top - log_unit, form.range + 23) / form.unit - 0.5)
            rows.append((first, foot, base, shift, level))
        constants = [number for column in zip(*rows, strict=True) for number in column]
        error = form.unit + LOG_ERROR + 1.6 * STEEPEST_PIECE / FULL_SCALE
        return Term(Lines(), [x], [*constants, self._gap(top, missing)], _cost(top, error, peak))

    def _top_and_missing(self, peak: float, on_grid: float) -> tuple[float, float]:
        """A bound on a leaf's log density, and what a missing value gives."""
        missing = peak if self.system.maximising else 0.0
        return max(peak, on_grid, missing), missing

    def _gap(self, offset: float, log_density: float) -> int:
        return round(min(max(offset - log_density, 0), self.form.range) / self.form.unit)


class Piece(NamedTuple):
    """From the input `first` on, the density is exp(log_unit) * (base + |q - foot| * 2**shift)."""

    first: int
    foot: int
    base: int
    shift: int
    log_unit: float
    log_top: float


def _pieces(
    scale: Scale, first: int, last: int, foot: float, height: float, direction: float, log_unit: float
) -> Iterator[Piece]:
    """Cuts a line where it is steep for its height, so that 32 bits hold each part to a small relative error."""
    while first <= last:
        lowest = last if direction < 0 else first
        steps = max((scale.origin + scale.step * lowest - foot) * direction + height, 0) / scale.step
        length = math.floor(min(last - first, steps * (STEEPEST_PIECE - 1))) if direction else last - first
        start = lowest - length if direction < 0 else lowest
        log_step, rise = log_unit + math.log(scale.step), length * abs(direction)
        shift = 31 - math.frexp(steps + rise)[1]
        log_top = log_step + math.log(steps + rise) if steps else -math.inf
        base, log_base = max(round(math.ldexp(steps, shift)), 1), log_step - shift * math.log(2) if steps else -math.inf
        yield Piece(start, lowest, base, max(shift, -31) if rise else -31, log_base, log_top)
        first, last = (first, start - 1) if direction < 0 else (start + length + 1, last)


def _cost(offset: float, error: float, peak: float) -> Cost:
    return Cost(None, offset, error, worst=abs(peak) + WORST_NATS, usual=abs(peak) + 1)


def _as_int32(number: int) -> int:
    return number - (1 << 32) if number >> 31 > 0 else number
