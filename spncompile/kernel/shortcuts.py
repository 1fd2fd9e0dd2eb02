"""Forms of the float32 routines for a processor that takes one row, and so can branch around the rare cases."""

import math
from collections.abc import Callable
from functools import cache

from spncompile.kernel import elementary, special
from spncompile.kernel.ir import Routine, Type, Value

THREE_QUARTERS, SMALLEST, LARGEST = 0x3F400000, 0x00800000, 0x7F7FFFFF  # as bits


@cache
def quickest(routine: Routine) -> Routine:
    if routine.name not in SHORTCUTS or routine.result.type is not Type.F32:
        return routine
    return Routine(f"quick_{routine.name}", routine.parameters, SHORTCUTS[routine.name](*routine.parameters))


def _log(x: Value) -> Value:
    bits = x.bitcast(Type.U32)
    exponent = (bits - THREE_QUARTERS).to(Type.I32) >> 23
    u = (bits - (exponent.to(Type.U32) << 23)).bitcast(Type.F32) - 1
    usual = exponent.to(Type.F32).fma(math.log(2), elementary.log_near_one(u))
    return usual.where(bits - SMALLEST <= LARGEST - SMALLEST, elementary.log(x))


def _power_of_4(f: Value) -> Value:
    clipped = f.where(abs(f) <= elementary.POWER_LIMIT, f.type(0.25).where(f > 0, -0.25))
    return elementary.polynomial(clipped, elementary.POWER_OF_4)


def _log_gamma(x: Value) -> Value:
    """Most counts are zero or one."""
    return special.log_gamma(x).unless(x.equals(1) | x.equals(2), 0)


SHORTCUTS: dict[str, Callable[[Value], Value]] = {"log": _log, "power_of_4": _power_of_4, "log_gamma": _log_gamma}
