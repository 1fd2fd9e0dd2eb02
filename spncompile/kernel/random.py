"""Random numbers as a hash of (seed, row, place in the program), so that no split of the work can change them."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import count

from spncompile.kernel.elementary import log, polynomial, sqrt
from spncompile.kernel.ir import Type, Value
from spncompile.kernel.tracer import Tracer, routine

# Odd multipliers with no small relation between them keep sites, draws and attempts apart.
SITE, DRAW, ATTEMPT = 0x9E3779B9, 0x632BE5AB, 0x85157AF5


@routine
def _hash(x: Value, key: Value) -> Value:
    x = ((x ^ (x >> 16)) * 0x7FEB352D) ^ key
    x = (x ^ (x >> 15)) * 0x846CA68B
    return x ^ (x >> 16)


def row_keys(seed: Value, row: Value) -> tuple[Value, Value]:
    """Two 32-bit keys from a 64-bit seed and row number, by a Feistel network."""
    seed_words = seed.to(Type.U32), (seed >> 32).to(Type.U32)
    left, right = row.to(Type.U32), (row >> 32).to(Type.U32)
    for turn in range(1, 7):
        left, right = right, left ^ _hash(right + seed_words[turn % 2], seed_words[1 - turn % 2] + turn * DRAW % 2**32)
    return left, right


class Random:
    """The numbers of one site. Each call while tracing gives an independent one."""

    def __init__(self, k: Tracer, keys: tuple[Value, Value], site: Value, type: Type) -> None:
        self._k, self._type, self._key = k, type, keys[1]
        self._counter = keys[0] + site.to(Type.U32) * SITE
        self._draws = count(1)

    def uniform(self) -> Value:
        """Strictly between 0 and 1."""
        if self._type is Type.F32:
            return self._bits(23).fma(2.0**-23, 2.0**-24)
        return self._bits(26).fma(2.0**-26, self._bits(26).fma(2.0**-52, 2.0**-53))

    def exponential(self) -> Value:
        return -log(self.uniform())

    def normal(self) -> Value:
        """By Box and Muller's transform, on half a circle."""
        angle = (self.uniform() - 0.5) * math.pi
        terms = 6 if self._type is Type.F32 else 11
        sine = angle * polynomial(angle * angle, [(-1) ** n / math.factorial(2 * n + 1) for n in range(terms)])
        return sqrt(self.exponential() * 2) * sine

    def first_accepted(self, propose: Callable[[], tuple[Value, Value]]) -> Value:
        """Rejection sampling. `propose` draws from this generator, and returns a value and whether it is accepted."""
        k, counter = self._k, self._counter
        result, attempt = k.variable("draw", self._type(0), True), k.variable("attempt", Type.U32(0))
        waiting = k.variable("waiting", Type.BOOL(True), True)
        for _ in k.repeat(lambda: waiting.get().any()):
            self._counter = counter + attempt.get() * ATTEMPT
            value, accepted = propose()
            result.set(value.where(waiting.get(), result.get()))
            waiting.set(waiting.get() & ~accepted)
            attempt.set(attempt.get() + 1)
        self._counter = counter
        return result.get()

    def _bits(self, width: int) -> Value:
        word = _hash(self._counter + next(self._draws) * DRAW % 2**32, self._key)
        return (word >> (32 - width)).to(Type.I32).to(self._type)
