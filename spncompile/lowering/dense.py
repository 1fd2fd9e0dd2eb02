"""Evaluates sums over the same children as a matrix product, on inputs that share one exponent.

The inputs are used as they are if they already share one and the results cannot underflow. Otherwise they are
*aligned* to the largest. That flushes the smallest inputs, which is harmless if every sum gives the largest input a
fair weight. Where that cannot be proved, the sums are *rechecked* at run time.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats, log
from spncompile.lowering.dataflow import POSITION, Slot
from spncompile.lowering.scaled import MARKED, UNMARKED, Number, Scaled, split_weights
from spncompile.lowering.scaled_ops import Align, Combine, Dense, Recheck
from spncompile.lowering.strips import Strip, sparse_strips

MOST_INPUT = 8  # bits; larger inputs would use up the range that the weights need
WORTHWHILE_GAIN = 8  # bits of range that aligning must win back, to be done before it has to be


class Block(NamedTuple):
    values: list[Number]
    inputs: Sequence[Slot]  # of the matrix product, which is what the downward sweep needs
    outputs: Sequence[Slot]


class WeightBounds(NamedTuple):
    """In bits."""

    least: float
    least_positive: float
    least_peak: float  # among the largest weight of each sum


class DenseBlocks:
    def __init__(self, system: Scaled) -> None:
        self.system, self.flow, self.real = system, system.flow, system.real
        self._least_input = -0.25 * system.range
        self._strips: dict[Hashable, list[Array]] = {}
        self._sparse: dict[Hashable, list[Strip]] = {}

    def sums(self, terms: Sequence[Number], weights: Floats, tie: Hashable, for_flows: bool) -> Block | None:
        """Blocks with an equal `tie` have equal weights.

        Rechecking serves the upward sweep only. So `for_flows`, a block that would need it gives None, and the caller
        takes its sums one by one.
        """
        bounds, span = self._bounds(weights), self.system.range
        if any(term.exponents != terms[0].exponents for term in terms):
            terms = self._narrowed(terms)
            low, high = bounds.least + min(term.low for term in terms), max(term.high for term in terms)
        else:
            zeros, high = max(term.zeros for term in terms), max(term.high for term in terms)
            low = min(term.low for term in terms) + (bounds.least_positive if zeros == UNMARKED else bounds.least_peak)
            if low - high >= -span and low >= min(self._least_input, bounds.least - WORTHWHILE_GAIN):
                inputs: Sequence[Slot] = [self.system.multiplied(term.mantissas) for term in terms]
                outputs = self._weighted(weights, inputs, tie)
                return Block(
                    [Number((slot,), terms[0].exponents, low, high, zeros) for slot in outputs], inputs, outputs
                )
            low, high = bounds.least if zeros == UNMARKED else max(bounds.least, low - high - 1), 1.0
        is_proved = low - high >= -span
        if for_flows and not is_proved:
            return None
        exponent, inputs = self._aligned(terms)
        outputs = self._weighted(weights, inputs, tie)
        if is_proved:
            return Block([Number((slot,), (exponent,), low, high, MARKED) for slot in outputs], inputs, outputs)
        return Block(self._rechecked(terms, weights, tie, exponent, outputs), inputs, outputs)

    def matrix_product(
        self, matrix: Floats, inputs: Sequence[Slot], combine: Combine = Combine.ADD, tie: Hashable = None
    ) -> Sequence[Slot]:
        """Of plain slots, with no concern for range."""
        rows, columns = matrix.shape
        machine = self.flow.setting.machine
        height = min(machine.strip_height, 1 << (rows - 1).bit_length())
        padded = rows + -rows % height
        per_task = height if machine.team > 1 else padded
        if tie is None or tie not in self._strips:
            strips = np.zeros((padded, columns), POSITION if matrix.dtype == POSITION else self.real.dtype)
            strips[:rows] = matrix
            self._strips[tie] = list(strips.reshape(-1, height, columns).mT.reshape(-1, per_task * columns))
        op, outputs = Dense(combine, height), list[Slot]()
        for part in self._strips[tie]:
            outputs += self.flow.add(op, [self.real] * per_task, inputs, part, columns, [per_task])
        return outputs[:rows]

    def _weighted(self, weights: Floats, inputs: Sequence[Slot], tie: Hashable) -> Sequence[Slot]:
        """The sums of a block. Where it pays, a strip of them reads only the inputs that it needs."""
        setting, combine = self.flow.setting, self.system.combine
        if tie not in self._sparse:
            is_open = not setting.changeable and combine is Combine.ADD
            self._sparse[tie] = sparse_strips(weights, setting.machine.strip_height) if is_open else []
        if not self._sparse[tie]:
            return self.matrix_product(weights, inputs, combine, tie)
        op, outputs = Dense(combine, height := setting.machine.strip_height), [0] * len(weights)
        for rows, columns, constants in self._sparse[tie]:
            slots = [inputs[at] if at < len(inputs) else self.system.added(tuple(inputs)) for at in columns]
            strip = self.flow.add(op, [self.real] * height, slots, constants, len(slots), [height])
            for row, slot in zip(rows, strip, strict=False):
                outputs[row] = slot
        return outputs

    def _aligned(self, terms: Sequence[Number]) -> tuple[Slot, Sequence[Slot]]:
        is_level = all(term.exponents == terms[0].exponents for term in terms)
        shape, slots = self.system.padded(terms, scaled=not is_level)
        top, *inputs = self.flow.add(Align(shape), [self.real] * (len(terms) + 1), slots, (), len(terms))
        return self.system.added((*terms[0].exponents, top)) if is_level else top, inputs

    def _rechecked(
        self, terms: Sequence[Number], weights: Floats, tie: Hashable, exponent: Slot, estimates: Sequence[Slot]
    ) -> list[Number]:
        shape, slots = self.system.padded(self._narrowed(terms), scaled=True, shifted=True)
        low, high = self.system.least_term, MOST_INPUT + math.log2(2 * len(terms))
        if (key := (tie, Recheck)) not in self._strips:
            self._strips[key] = [np.append(2.0**low, split_weights(weights.ravel()))]
        op, types = Recheck(self.system.combine, shape), [self.real] * (2 * len(weights))
        pairs = self.flow.add(
            op, types, [exponent, *estimates, *slots], self._strips[key][0], len(terms), [len(weights)]
        )
        return [Number((m,), (e,), low, high, MARKED) for m, e in zip(pairs[::2], pairs[1::2], strict=True)]

    def _narrowed(self, terms: Sequence[Number]) -> list[Number]:
        return [self.system.narrowed(term, self._least_input, MOST_INPUT) for term in terms]

    def _bounds(self, weights: Floats) -> WeightBounds:
        if self.flow.setting.changeable:
            least = self.flow.setting.least_weight or -math.inf
            return WeightBounds(least, least, -math.log2(weights.shape[1]) - 0.01)
        bounds = [weights.min(), weights.min(initial=1, where=weights > 0), weights.max(axis=1).min()]
        return WeightBounds(*np.minimum(log(np.array(bounds)) / math.log(2), 0).tolist())
