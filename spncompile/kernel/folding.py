"""Builds expressions for one row: folds constants, shares equal values, and knows the range of every integer."""

from __future__ import annotations

import math
import operator
from collections import ChainMap
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from spncompile.kernel.ir import Type, Value

Bounds = tuple[int, int]

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "lt", "le", "eq", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "min": lambda a, b: a if a < b else b,
    "max": lambda a, b: a if b < a else b,
    "div": lambda a, b: a // b if isinstance(a, int) else a / b,
    "fma": lambda a, b, c: a * b + c,
    "is_nan": math.isnan,
    "convert": lambda a: a,
}
NEUTRAL = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "shr": 0, "mul": 1, "div": 1}
COMMUTATIVE = "add", "mul", "or", "xor"


class Folder:
    def __init__(self) -> None:
        self.shared: ChainMap[Hashable, Value] = ChainMap()  # a map for each open block
        self.bounds: dict[Value, Bounds] = {}
        self._constants: dict[Hashable, Value] = {}

    def constant(self, number: Any, type: Type) -> Value:
        key = number.hex() if isinstance(number, float) else number, type
        if key not in self._constants:
            self._constants[key] = Value("constant", type, False, (), number)
        return self._constants[key]

    def bounds_of(self, value: Value) -> Bounds:
        return (value.detail, value.detail) if value.op == "constant" else self.bounds.get(value) or value.type.limits

    def apply(self, op: str, type: Type, *args: Value, detail: Any = None) -> Value:
        if op == "bitcast" and args[0].op == "constant":
            return self.constant(np.array(args[0].detail, args[0].type.dtype).view(type.dtype).item(), type)
        if op in OPERATORS and all(arg.op == "constant" for arg in args):
            return self.constant(_computed(op, type, args), type)
        if (key := (op, type, args, detail)) in self.shared:
            return self.shared[key]
        result = self._simplified(op, type, args)
        if result is None:
            result = Value(op, type, False, args, detail)
            if not type.is_float:
                low, high = self.bounds[result] = self._range(op, type, args)
                result = result if low < high else self.constant(type(low).detail, type)
        self.shared[key] = result
        return result

    def _simplified(self, op: str, type: Type, args: tuple[Value, ...]) -> Value | None:
        first, last = args[0], args[-1]
        if op in NEUTRAL and _is(last, NEUTRAL[op]):
            return first
        if op in COMMUTATIVE and _is(first, NEUTRAL[op]):
            return last
        match op:
            case "select" if first.op == "constant" or args[1] is last:
                return args[1] if first.detail is True else last
            case "fma" if _is(last, 0):
                return self.apply("mul", type, first, args[1])
            case "fma" if _is(first, 1) or _is(args[1], 1):
                return self.apply("add", type, self.apply("mul", type, first, args[1]), last)
            case "and" if type is Type.BOOL and (_is(first, 1) or _is(last, 1)):
                return last if _is(first, 1) else first
            case "convert" if first.type is type:
                return first
            case "convert" if first.op == "convert" and self._is_lossless(first):
                return self.apply(op, type, first.args[0])
            case "min" | "max" if not type.is_float:
                (low, high), (other_low, other_high) = map(self.bounds_of, args)
                if high <= other_low or other_high <= low:
                    return first if (high <= other_low) == (op == "min") else last
        return None

    def _is_lossless(self, conversion: Value) -> bool:
        (source,) = conversion.args
        return not (conversion.type.is_float or source.type.is_float) and _holds(
            conversion.type, self.bounds_of(source)
        )

    def _range(self, op: str, type: Type, args: tuple[Value, ...]) -> Bounds:
        operands = args[1:] if op == "select" else args
        if op in ("call", "bitcast", "not") or any(arg.type.is_float for arg in operands):
            return type.limits
        (low, high), (other_low, other_high) = self.bounds_of(operands[0]), self.bounds_of(operands[-1])
        match op:
            case "select":
                bounds = min(low, other_low), max(high, other_high)
            case "eq":
                bounds = 0, int(low <= other_high and other_low <= high)
            case "and" if low >= 0 or other_low >= 0:
                bounds = 0, min(top for bottom, top in ((low, high), (other_low, other_high)) if bottom >= 0)
            case "or" | "xor" if min(low, other_low) >= 0:
                bounds = max(low, other_low) * (op == "or"), (1 << max(high, other_high).bit_length()) - 1
            case "and" | "or" | "xor" | "div":
                return type.limits
            case "shl" | "shr" if not 0 <= other_low <= other_high < type.bits:
                return type.limits
            case "sub" if (args[0].op, args[1].op) == ("max", "min") and args[0].args == args[1].args:
                bounds = 0, high - other_low
            case _:  # what remains is monotonic in each operand
                corners = [OPERATORS[op](*(a, b)[: len(args)]) for a in (low, high) for b in (other_low, other_high)]
                bounds = int(min(corners)), int(max(corners))
        return bounds if _holds(type, bounds) else type.limits


def _is(value: Value, number: int) -> bool:
    return value.op == "constant" and value.detail == number


def _holds(type: Type, bounds: Bounds) -> bool:
    return type.limits[0] <= bounds[0] and bounds[1] <= type.limits[1]


def _computed(op: str, type: Type, args: tuple[Value, ...]) -> Any:
    if type.is_float or args[0].type.is_float:
        with np.errstate(all="ignore"):
            return (
                np.asarray(OPERATORS[op](*(arg.type.dtype.type(arg.detail) for arg in args))).astype(type.dtype).item()
            )
    number, (low, high) = OPERATORS[op](*(arg.detail for arg in args)), type.limits
    return bool(number) if type is Type.BOOL else (number - low) % (high - low + 1) + low
