"""A binary graphical model as a polynomial: with spins s = 2x - 1, log p(x) + log Z is a sum of c_t Π_{i in t} s_i."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import compress, permutations, product
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Floats
from spncompile.formats.uai import Factor

Term = tuple[int, ...]  # its variables, ascending

EPSILON = 2.0**-53


class Polynomial(NamedTuple):
    variables: int
    terms: dict[Term, float]
    magnitude: float  # at least the absolute coefficients plus the entropy, and so what rounding is relative to
    roundings: int  # the error of the polynomial at any x is at most this many times EPSILON * magnitude

    @staticmethod
    def of(variables: int, factors: Iterable[Factor]) -> Polynomial:
        terms: dict[Term, float] = defaultdict(float)
        magnitude, roundings = float(variables), 64
        for scope, logs in factors:
            total = float(abs(logs).sum())
            coefficients = _coefficients(logs).ravel().tolist()
            for subset, coefficient in zip(product((False, True), repeat=len(scope)), coefficients, strict=True):
                if abs(coefficient) > 8 * EPSILON * total / logs.size:  # or it is only noise, and would cost width
                    terms[tuple(sorted(compress(scope, subset)))] += coefficient
            magnitude, roundings = magnitude + total + 1, roundings + 1
        return Polynomial(variables, dict(terms), magnitude, roundings)

    def couplings(self) -> list[dict[int, float]]:
        """How strongly each variable is tied to each of its neighbours."""
        couplings: list[dict[int, float]] = [{} for _ in range(self.variables)]
        for term, coefficient in self.terms.items():
            for a, b in permutations(term, 2):
                couplings[a][b] = couplings[a].get(b, 0) + abs(coefficient)
        return couplings


def _coefficients(table: Floats) -> Floats:
    """The Walsh-Hadamard transform. Index 1 on an axis stands for the terms with that variable."""
    for _ in range(table.ndim):
        low, high = table.reshape(2, -1) / 2
        table = np.column_stack([high + low, high - low])
    return table
