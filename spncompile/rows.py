"""Checks the arguments of a query, for the compiled models and the reference alike."""

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit
from spncompile.device_rows import DeviceRows
from spncompile.errors import InputError

Column = int | str  # a position, or a feature name


class Moments(NamedTuple):
    mean: Floats
    variance: Floats


def as_rows(circuit: Circuit, x: Any, name: str = "x") -> tuple[Array, bool]:
    """A (rows, variables) array of numbers, copied only if it must be, and whether `x` was a single 1-D row.

    `DeviceRows` stay what they are.
    """
    if circuit.features and hasattr(x, "columns"):
        x = _in_model_order(circuit.features, x)
    rows: Any = x if isinstance(x, DeviceRows) else _as_array(x, name)
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {rows.dtype}")
    if rows.ndim not in (1, 2):
        raise InputError(f"{name} must be one row or a table of rows, but has {rows.ndim} dimensions")
    if rows.shape[-1] != circuit.variables:
        raise InputError(f"{name} has {rows.shape[-1]} columns, but the model has {circuit.variables} variables")
    return (rows, False) if rows.ndim == 2 else (_repeated(rows, 1), True)


def as_intervals(circuit: Circuit, lower: Any, upper: Any) -> tuple[Array, Array, bool]:
    """Two tables of one shape. A single row of bounds serves all the rows of the other."""
    (lows, one_low), (highs, one_high) = as_rows(circuit, lower, "lower"), as_rows(circuit, upper, "upper")
    if len(lows) != len(highs) and not (one_low or one_high):
        raise InputError(f"lower has {len(lows)} rows, but upper has {len(highs)}")
    count = len(highs if one_low else lows)
    return _repeated(lows, count), _repeated(highs, count), one_low and one_high


def as_evidence(circuit: Circuit, count: int | None, evidence: Any) -> tuple[Array, bool]:
    """The rows that a sample completes: the evidence, or `count` copies of one row, by default an empty one."""
    if count is None and evidence is None:
        raise InputError("say how many samples to draw, or give evidence")
    rows, single = as_rows(circuit, np.full(circuit.variables, np.nan) if evidence is None else evidence, "evidence")
    if count is None:
        return rows, single
    count = whole_number("the number of samples", count)
    if len(rows) not in (1, count):
        raise InputError(f"{count} samples need one row of evidence or {count}, not {len(rows)}")
    return _repeated(rows, count), False


def as_column(circuit: Circuit, column: Column) -> int:
    if isinstance(column, str):
        if column not in (circuit.features or ()):
            raise InputError(f"the model has no variable named {column!r}")
        return (circuit.features or ()).index(column)
    if (position := whole_number("a column", column)) >= circuit.variables:
        raise InputError(f"there is no column {position}: the model has {circuit.variables} variables")
    return position


def as_mask(circuit: Circuit, columns: Column | Iterable[Column]) -> Array:
    """True at the given columns."""
    listed = [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else columns
    return np.isin(np.arange(circuit.variables), [as_column(circuit, column) for column in listed])


def whole_number(what: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__") or operator.index(value) < least:
        raise InputError(f"{what} must be a whole number from {least} up, not {value!r}")
    return operator.index(value)


def _as_array(x: Any, name: str) -> Any:
    try:
        rows = np.ma.filled(x.astype(float), np.nan) if hasattr(x, "filled") else np.asarray(x)
        return rows.astype(float) if rows.dtype.kind == "O" else rows
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a table of numbers: {error}") from None


def _repeated(rows: Any, count: int) -> Any:
    if isinstance(rows, DeviceRows):
        return rows.repeated(count)
    return np.atleast_2d(rows) if count == 1 else np.broadcast_to(rows, (count, rows.shape[-1]))


def _in_model_order(features: tuple[str, ...], frame: Any) -> Any:
    """A data frame with named columns is matched by name, so that their order cannot mislead."""
    names = list(frame.columns)
    if not any(isinstance(name, str) for name in names):
        return frame
    if absent := [feature for feature in features if feature not in names]:
        raise InputError(f"the table has no column named {absent[0]!r}")
    return frame[list(features)]
