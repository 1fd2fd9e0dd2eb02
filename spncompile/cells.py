"""What the cells of a table mean: numbers, missing values, and the texts of categories."""

from __future__ import annotations

import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.errors import DataWarning, InputError

MISSING = frozenset(["", "?", "na", "n/a", "#n/a", "nan", "null", "<na>"])
NUMBER_WORDS = dict.fromkeys([*MISSING, "none"], np.nan) | {"true": 1.0, "false": 0.0}  # "none" can be a category
OTHER = "(other)"  # the category, if a column has it, of all texts that are not listed
UNSEEN = -1  # no category, and so of probability zero


class Texts(NamedTuple):
    """A column whose row i reads `distinct[indices[i]]`."""

    distinct: list[str]
    indices: Array

    def numbers(self, column: str, first_row: int = 0) -> Floats:
        values = [number(text) for text in self.distinct]
        if None in values:
            raise InputError(f"{self._first([value is None for value in values], column, first_row)} is not a number")
        return np.array(values, float)[self.indices]

    def codes(self, names: Sequence[str], column: str, first_row: int = 0) -> Floats:
        """Positions in `names`. Case counts only where it tells two categories apart."""
        exact = {name: float(code) for code, name in enumerate(names)}
        alike = {folded(name): code for name, code in exact.items()}
        loose = dict.fromkeys(MISSING, np.nan) | (alike if len(alike) == len(exact) else {})
        exact = {defused(name): code for name, code in exact.items()} | exact
        unlisted = exact.get(OTHER, UNSEEN)
        codes = np.array([exact.get(text, loose.get(folded(text), unlisted)) for text in self.distinct], float)
        if (codes == UNSEEN).any():
            place = self._first(codes == UNSEEN, column, first_row)
            warnings.warn(f"{place} is not one of the model's categories, so it has probability zero", DataWarning, 2)
        return codes[self.indices]

    def _first(self, is_faulty: Any, column: str, first_row: int) -> str:
        row = int(np.argmax(np.asarray(is_faulty)[self.indices]))
        return f"row {first_row + row + 1}, column {column}: {self.distinct[self.indices[row]][:60]!r}"


Cells = Array | Texts


def number(text: str) -> float | None:
    try:
        return NUMBER_WORDS[word] if (word := text.lower()) in NUMBER_WORDS else None if "_" in text else float(text)
    except ValueError:
        return None


def folded(text: str) -> str:
    """Without what only tells two spellings apart: case, and the Unicode form."""
    return unicodedata.normalize("NFKC", text).casefold()


def defused(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) and number(text) is None else text


def is_frame(x: Any) -> bool:
    return isinstance(x, Mapping) or hasattr(x, "columns")


def column_keys(frame: Any) -> list[Any]:
    """Of a pandas or Polars frame, an Arrow table, or a dictionary of columns."""
    return list(frame if isinstance(frame, Mapping) else getattr(frame, "column_names", None) or frame.columns)


def cells_of(column: Any, name: str) -> Cells:
    """Numbers if that is their type, and otherwise texts."""
    if isinstance(column, Texts):
        return column
    try:
        values = np.asarray(column)
    except ValueError:  # lists of several lengths
        values = None
    if values is None or values.ndim != 1:
        raise InputError(f"column {name} must be one list of values, and no other may have its name")
    if values.dtype.kind == "O" and set(map(type, values)) <= {int, float, type(None)}:
        return values.astype(float)
    return values if values.dtype.kind in "biuf" else as_texts(values)


def as_texts(cells: Cells) -> Texts:
    if isinstance(cells, Texts):
        return cells
    seen: dict[str, int] = {}
    indices = [seen.setdefault(_text(value), len(seen)) for value in cells.tolist()]
    return Texts(list(seen), np.array(indices, np.intp))


def values_of(cells: Cells, names: Sequence[str] | None, column: str, first_row: int = 0) -> Array:
    """What a model reads. Numbers in a column of categories are their codes, unless some names are numbers too."""
    if names and (isinstance(cells, Texts) or any(name[-1:].isdigit() and number(name) is not None for name in names)):
        return as_texts(cells).codes(names, column, first_row)
    return cells.numbers(column, first_row) if isinstance(cells, Texts) else cells


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()
