"""Checks the arguments of a query, for the compiled models and the reference alike."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.cells import Cells, Texts, cells_of, column_keys, is_frame, number, values_of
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
    if circuit.features and hasattr(x, "iloc") and x.ndim == 1 and set(circuit.features) & set(x.index):
        x = x.to_dict()  # one row of a pandas frame
    if is_frame(x) or (circuit.category_names and not isinstance(x, DeviceRows) and _has_texts(x)):
        x = _from_columns(circuit, x, name)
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
    if evidence is None and circuit.conditioning:
        raise InputError("a conditional circuit draws samples only given evidence, which holds its inputs")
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


def within(name: str, number: Any, low: float, high: float) -> float:
    if not (isinstance(number, Real) and low <= float(number) <= high):
        raise InputError(f"{name} must lie between {low:g} and {high:g}, not {number!r}")
    return float(number)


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


def positions_of(features: Sequence[str], names: Sequence[Any]) -> list[int]:
    """Where each feature is among a table's columns. Case counts only where it tells two columns apart."""
    alike = defaultdict(list)
    for at, name in enumerate(names):
        alike[str(name).casefold()].append(at)
    positions = []
    for feature in features:
        found = [at for at in alike[feature.casefold()] if names[at] == feature] or alike[feature.casefold()]
        if len(found) != 1:
            raise InputError(f"the table has {f'{len(found)} columns' if found else 'no column'} named {feature!r}")
        positions += found
    if len(set(positions)) < len(positions):
        raise InputError("two of the model's features differ only in case, and the table has just one of them")
    return positions


def rows_of(circuit: Circuit, columns: Sequence[Cells], titles: Sequence[str], first_row: int = 0) -> Array:
    """From one column per variable. Text in a column that the model ignores is missing."""
    ignored = set(range(circuit.variables)) - {*circuit.scope.tolist(), *circuit.inputs}
    values = [
        np.array(list(map(number, cells.distinct)), float)[cells.indices]
        if isinstance(cells, Texts) and at in ignored
        else values_of(cells, circuit.category_names.get(at), title, first_row)
        for at, (cells, title) in enumerate(zip(columns, titles, strict=True))
    ]
    return np.ascontiguousarray(np.array(values).T)


def _has_texts(x: Any) -> bool:
    return isinstance(x, list | tuple | np.ndarray) and np.asarray(x, getattr(x, "dtype", object)).dtype.kind in "OU"


def _from_columns(circuit: Circuit, x: Any, name: str) -> Any:
    """A data frame with named columns is matched by name, so that their order cannot mislead."""
    if is_frame(x):
        keys = column_keys(x)
        if circuit.features and any(isinstance(key, str) for key in keys):
            keys = [keys[at] for at in positions_of(circuit.features, keys)]
        elif not (circuit.category_names or isinstance(x, Mapping)):
            return x
        columns = [x[key] for key in keys]
    elif (array := np.asarray(x, object)).ndim in (1, 2):
        keys, columns = list(range(array.shape[-1])), list(array.T)
    else:
        return x
    if len(columns) != circuit.variables:
        raise InputError(f"{name} has {len(columns)} columns, but the model has {circuit.variables} variables")
    if len({np.shape(column)[:1] for column in columns}) > 1:
        raise InputError(f"the columns of {name} must be equally long")
    is_single, titles = not np.shape(columns[0]), list(map(repr, keys))
    cells = [cells_of([column] if is_single else column, title) for column, title in zip(columns, titles, strict=True)]
    return rows_of(circuit, cells, titles)[0 if is_single else ...]
