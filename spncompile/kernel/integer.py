"""Integer mathematics. Every step is defined by C99, so each processor gives the same bits."""

import math
from dataclasses import replace
from functools import cache

from spncompile.kernel.ir import Routine, Type, Value
from spncompile.kernel.tracer import routine

LOG_BITS = 26  # of the fraction of a logarithm
LOG_ERROR = 2.0**-23  # eleven rounded constants, the truncations, and the series' remainder
U32 = Type.U32


def high_product(a: Value, b: Value) -> Value:
    """The upper 32 bits of an unsigned product."""
    wide = _high_product(a, b)
    return Value("call", U32, wide.varying, wide.args, _with_halves(wide.detail, _by_halves(a, b).detail))


@cache
def _with_halves(wide: Routine, by_halves: Routine) -> Routine:
    return replace(wide, by_halves=by_halves)


@routine
def _high_product(a: Value, b: Value) -> Value:
    return ((a.to(Type.U64) * b.to(Type.U64)) >> 32).to(U32)


@routine
def _by_halves(a: Value, b: Value) -> Value:
    (a_high, a_low), (b_high, b_low) = ((x >> 16, x & 0xFFFF) for x in (a, b))
    first = a_high * b_low + ((a_low * b_low) >> 16)
    second = a_low * b_high + (first & 0xFFFF)
    return a_high * b_high + (first >> 16) + (second >> 16)


@routine
def log(n: Value) -> Value:
    """Of a positive uint32, as an int32 with LOG_BITS of fraction.

    n is multiplied up to nearly 2**32 by factors that need only a shift and an addition. A short series does the rest.
    """

    def scaled(nats: float) -> Value:
        return Type.I32(round(math.ldexp(nats, LOG_BITS)))

    result = scaled(32 * math.log(2))
    for shift in (16, 8, 4, 2, 1):
        has_room = n < 1 << (32 - shift)
        n, result = (n << shift).where(has_room, n), result - scaled(shift * math.log(2)).where(has_room, 0)
    for shift in range(1, 6):
        has_room = n < (1 << 32 + shift) // ((1 << shift) + 1)
        n, result = (n + (n >> shift)).where(has_room, n), result - scaled(math.log1p(2.0**-shift)).where(has_room, 0)
    gap = 0 - n
    series = high_product(gap, (gap >> 2) + (1 << 32) // 3) + (1 << 31)
    return result - ((high_product(high_product(gap, gap), series) + gap) >> (32 - LOG_BITS)).to(Type.I32)
