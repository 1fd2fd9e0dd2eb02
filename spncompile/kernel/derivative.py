"""Forward-mode differentiation of traced expressions, so that a formula is never written twice."""

from __future__ import annotations

from collections.abc import Mapping

from spncompile.kernel.ir import Value


def derivative(value: Value, known: Mapping[Value, Value]) -> Value:
    """By the chain rule, from the derivatives that are `known`. Whatever else comes from memory is a constant."""
    found: dict[Value, Value | None] = dict(known)

    def of(value: Value) -> Value | None:
        """None stands for zero, which spares the arithmetic and the NaN of zero times infinity."""
        if value not in found:
            slopes = [of(arg) if arg.type.is_float else None for arg in value.args]
            found[value] = None if all(slope is None for slope in slopes) else _chained(value, slopes)
        return found[value]

    return _or_zero(value, of(value))


def _chained(value: Value, slopes: list[Value | None]) -> Value:
    args, first = value.args, _or_zero(value.args[0], slopes[0])
    match value.op:
        case "convert":
            return first.to(value.type)
        case "select":
            return _or_zero(value, slopes[1]).where(args[0], _or_zero(value, slopes[2]))
        case "call" if value.detail.name == "log":
            return first / args[0]
    one = value.type(1)
    partials = {"add": (one, one), "sub": (one, -one), "neg": (-one,), "mul": args[::-1], "fma": (*args[1::-1], one)}
    terms = [slope * partial for slope, partial in zip(slopes, partials[value.op], strict=True) if slope is not None]
    return sum(terms[1:], terms[0])


def _or_zero(like: Value, slope: Value | None) -> Value:
    return like.type(0) if slope is None else slope
