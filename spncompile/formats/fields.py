"""Typed access to the fields of a node that another library wrote. Plain Python values take no NumPy call."""

import re
import reprlib
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from spncompile.errors import FormatError
from spncompile.formats.draft import faults_at
from spncompile.formats.printed import printed_value

Record = Mapping[str, Any]
Value = TypeVar("Value")

_TYPE_NAMES = {dict: "an object", list: "a list", str: "a string", int: "an integer"}
_COLUMN = re.compile(r"[0-9]{1,9}")


def field(record: Record, key: str) -> Any:
    try:
        return record[key]
    except KeyError:
        raise FormatError(f"{key!r} is missing") from None
    except TypeError:
        raise FormatError(f"expected an object with the key {key!r}, not {reprlib.repr(record)}") from None


def typed(record: Record, key: str, expected: type[Value]) -> Value:
    if type(value := field(record, key)) is not expected:
        raise wrong_type(key, _TYPE_NAMES[expected], value)
    return value


def parsed(record: Record, key: str) -> Any:
    """The field, or if it is a string, the value that was printed into it."""
    value = field(record, key)
    return printed_value(value) if isinstance(value, str) else value


def number(record: Record, key: str) -> float:
    value = field(record, key)
    try:
        if not isinstance(value, bool):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        if isinstance(value, str) and isinstance(unwrapped := printed_value(value), float):
            return unwrapped
    raise wrong_type(key, "a number", value)


def vector(record: Record, key: str) -> list[float]:
    values = parsed(record, key)
    try:
        if isinstance(values, list | tuple | np.ndarray) and bool not in map(type, values):
            return list(map(float, values))
    except (TypeError, ValueError, OverflowError):
        pass
    raise wrong_type(key, "a list of numbers", values)


def columns(record: Record, key: str = "scope") -> list[int]:
    """A list of column numbers. SPNC's files have them as strings."""
    scope = parsed(record, key)
    if type(scope) is list:
        if len(scope) == 1 and type(scope[0]) is int:
            return scope
        if all(isinstance(column, int | float | str) for column in scope):
            texts = [str(column).removesuffix(".0") for column in scope]
            if all(map(_COLUMN.fullmatch, texts)):
                return list(map(int, texts))
    raise wrong_type(key, "a list of column numbers", scope)


def wrong_type(key: str, expected: str, value: object) -> FormatError:
    return FormatError(f"{key!r} must be {expected}, not {reprlib.repr(value)}")


def integer_rows(record: Record, key: str, names: list[str]) -> list[list[int]]:
    """The named integers of each object in a list."""
    rows: list[list[int]] = []
    entries = typed(record, key, list)
    with faults_at(lambda: f"entry {len(rows) + 1} of {key!r}"):
        for entry in entries:
            rows.append([typed(entry, name, int) for name in names])
    return rows
