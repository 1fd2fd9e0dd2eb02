"""A query's results as CSV."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from spncompile.arrays import Array
from spncompile.cells import defused
from spncompile.circuit import Circuit
from spncompile.leaves import categories

GIVES_ROWS = "mpe", "sample"


def lines(circuit: Circuit, query: str, result: Any) -> Iterator[bytes]:
    """One per row, with numbers that read back exactly, and categories as their texts."""
    parts = result.values() if isinstance(result, dict) else result if isinstance(result, tuple) else None
    table = np.atleast_1d(result) if parts is None else np.hstack(list(parts))
    names = circuit.category_names if query in GIVES_ROWS else {}
    for start in range(0, len(table), 4096):
        part = table[start : start + 4096]
        yield "".join(",".join(row) + "\n" for row in _texts(part.reshape(len(part), -1), names)).encode()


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


def _texts(table: Array, category_names: Mapping[int, Sequence[str]]) -> list[list[str]]:
    cells = table.astype(str).astype(object)
    for variable, names in category_names.items():
        is_named = np.isin(table[:, variable], range(len(names)))
        cells[is_named, variable] = np.array(list(map(_field, names)), object)[table[is_named, variable].astype(int)]
    return cells.tolist()


def _field(text: str) -> str:
    text = defused(text).encode(errors="replace").decode()
    return '"' + text.replace('"', '""') + '"' if set(text) & set('",;|\t\r\n') else text
