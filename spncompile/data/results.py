"""A query's results as CSV."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from spncompile.arrays import Array
from spncompile.cells import defused
from spncompile.circuit import Circuit
from spncompile.data.reading import PART_CELLS
from spncompile.leaves import categories

GIVES_ROWS = "mpe", "sample"


def lines(circuit: Circuit, query: str, result: Any) -> Iterator[bytes]:
    """One per row, with numbers that read back exactly, and categories as their texts."""
    parts = result.values() if isinstance(result, dict) else result if isinstance(result, tuple) else None
    table = np.atleast_1d(result) if parts is None else np.hstack(list(parts))
    names = circuit.category_names if query in GIVES_ROWS else {}
    width = math.prod(table.shape[1:])
    step, (comma, newline) = max(PART_CELLS // max(width, 1), 1), _strings([",", "\n"])
    for part in (table[start : start + step] for start in range(0, len(table), step)):
        rows = _joined(_cells(part.reshape(len(part), width), names), np.arange(len(part) + 1) * width, comma)
        yield _joined(rows, np.array([0, len(rows)]), newline)[0].as_buffer().to_pybytes() + b"\n"


def heading(circuit: Circuit, query: str, label: int | None) -> bytes:
    return (",".join(map(_field, titles(circuit, query, label))) + "\n").encode()


def titles(circuit: Circuit, query: str, label: int | None) -> Sequence[str]:
    columns = circuit.features or [f"x{at}" for at in range(circuit.variables)]

    def outcomes(variable: int, values: Array) -> list[str]:
        names = dict(enumerate(circuit.category_names.get(variable, ())))
        return [f"{columns[variable]}={names.get(value, format(value, '.15g'))}" for value in values.tolist()]

    if query in (*GIVES_ROWS, "expectation"):
        return columns
    if query == "moments":
        return [f"{moment} of {column}" for moment in ("mean", "variance") for column in columns]
    if query == "posteriors" or label is not None:
        found = categories(circuit).items()
        return [title for at, values in found if label in (None, at) for title in outcomes(at, values)]
    return [f"output {at}" for at in range(len(circuit.outputs))] if len(circuit.outputs) > 1 else [query]


def _cells(table: Array, category_names: Mapping[int, Sequence[str]]) -> Any:
    """Row by row. Arrow prints a float several times as fast as NumPy does, and an integer faster still."""
    is_whole = np.all(abs(table) < 1e9) and np.array_equal(table, np.floor(table))
    cells = _numbers(table.astype(np.int32) if is_whole else table).cast(pa.large_string())
    if not category_names:
        return cells
    places, fields = np.arange(table.size).reshape(table.shape), list[str]()
    for variable, names in category_names.items():
        is_named = np.isin(table[:, variable], range(len(names)))
        places[is_named, variable] = table.size + len(fields) + table[is_named, variable].astype(int)
        fields += map(_field, names)
    return pa.concat_arrays([cells, _strings(fields)]).take(_numbers(places))


def _joined(texts: Any, bounds: Array, separator: Any) -> Any:
    return compute.binary_join(pa.LargeListArray.from_arrays(_numbers(bounds), texts), separator)


def _numbers(array: Array) -> Any:
    """`pa.array` would import pandas, which takes longer than a small run."""
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), array.size, [None, pa.py_buffer(array.flatten())])


def _strings(texts: list[str]) -> Any:
    encoded = [text.encode() for text in texts]
    bounds = np.cumsum([0, *map(len, encoded)])
    return pa.LargeStringArray.from_buffers(len(texts), pa.py_buffer(bounds), pa.py_buffer(b"".join(encoded)))


def _field(text: str) -> str:
    text = defused(text).encode(errors="replace").decode()
    return '"' + text.replace('"', '""') + '"' if set(text) & set('",;|\t\r\n') else text
