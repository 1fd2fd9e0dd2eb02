"""A user's table as every learner sees it: a float matrix, and what each of its columns is."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats, ranges
from spncompile.cells import MISSING, OTHER, Cells, Texts, as_texts, cells_of, column_keys, folded, is_frame, number
from spncompile.circuit import Circuit
from spncompile.circuit.validate import check_features
from spncompile.errors import DataWarning, InputError
from spncompile.learn.stopping import generator, share_of
from spncompile.rows import whole_number

BINARY, CATEGORICAL, COUNT, CONTINUOUS, IGNORE = TYPES = "binary", "categorical", "count", "continuous", "ignore"

MOST_CATEGORIES = 256  # rarer texts are pooled
MOST_NUMBERED_CATEGORIES = 10
USUAL = 5  # where every value occurs this often, no other value is to be expected
LARGEST_INFERRED_COUNT = 255
LARGEST_COUNT = 1e8
LARGEST_VALUE = 1e100
FEWEST_IDENTIFIERS = 20
WILD = 100  # times the spread of the middle nine tenths of a column
MOST_SURVEYED = 10_000

Types = str | Mapping[Any, str] | None  # one for all columns, or some by name or position; the key None is the rest


class Column(NamedTuple):
    position: int  # in the user's table
    name: str | None
    type: str
    values: Floats | None = None  # ascending, of a binary or categorical column
    category_names: tuple[str, ...] = ()  # the texts of the values 0, 1, ...


@dataclass(frozen=True, eq=False)
class Table:
    """Without the columns that are ignored. Learn a circuit over the columns of `x`, and finish it with `named`."""

    x: Floats  # NaN is missing; everything else is finite
    columns: tuple[Column, ...]
    width: int  # of the user's table
    label: int | None = None  # a binary or categorical column of `x`

    def __len__(self) -> int:
        return len(self.x)

    @property
    def types(self) -> list[str]:
        return [column.type for column in self.columns]

    def split(self, held_out: float = 0.1, seed: int = 0) -> tuple[Table, Table]:
        """Shuffled rows to learn from, and rows to judge by. A very small table has none of the latter."""
        count, order = share_of(len(self), held_out), generator(seed).permutation(len(self))
        return replace(self, x=self.x[order[count:]]), replace(self, x=self.x[order[:count]])

    @property
    def places(self) -> Array:
        """Of the columns, in the user's rows. Where columns have no names, the ignored ones keep their places."""
        return np.array([column.position if column.name is None else at for at, column in enumerate(self.columns)])

    def named(self, circuit: Circuit) -> Circuit:
        """The circuit for the user's rows."""
        names, places = [column.name for column in self.columns if column.name is not None], self.places
        links, leaves = circuit.links.copy(), circuit.leaves
        scopes = ranges(circuit.link_start[leaves], circuit.link_count[leaves])
        links[scopes] = places[circuit.links[scopes]]
        texts = {int(at): c.category_names for at, c in zip(places, self.columns, strict=True) if c.category_names}
        features = check_features(names or None)
        return replace(
            circuit, links=links, variables=len(names) or self.width, features=features, category_names=texts
        )


def as_table(data: Any, types: Types = None, label: int | str | None = None) -> Table:
    """From an array, a pandas or Polars frame, or a dictionary of columns. A `Table` is returned as it is."""
    if isinstance(data, Table):
        if types is not None or label is not None:
            raise InputError("a Table already has its types and its label")
        return data
    names, cells = _columns_of(data)
    label_at = None if label is None else position_of(label, names)
    wanted = _wanted_types(types, names, label_at)
    read = [_read(Column(at, names[at], wanted[at] or ""), cells[at]) for at in range(len(names))]
    if not (kept := [(column, x) for column, x in read if column.type != IGNORE]):
        raise InputError("there is nothing to learn from: every column is empty, an identifier or ignored")
    positions = [column.position for column, _ in kept]
    if label_at is not None and label_at not in positions:
        raise InputError(f"the label {label!r} has no values")
    if label_at is not None and _are_mostly_unique(_tallies(cells[label_at])):
        raise InputError(f"the label {label!r} must name classes, but most of its values are unique")
    x = np.ascontiguousarray(np.array([x for _, x in kept]).T, float)
    columns = tuple(column for column, _ in kept)
    return Table(x, columns, len(names), None if label_at is None else positions.index(label_at))


def _columns_of(data: Any) -> tuple[list[str | None], list[Cells]]:
    keys: list[Any]
    if is_frame(data):
        keys = column_keys(data)
        columns = [data[key] for key in keys]
    else:
        try:
            array = np.ma.filled(data.astype(float), np.nan) if hasattr(data, "filled") else np.asarray(data)
        except ValueError:
            raise InputError("the rows of the table must be equally long") from None
        if array.size and array.ndim != 2:
            raise InputError(f"a table has rows and columns, but this has {array.ndim} dimensions")
        columns = list(np.ascontiguousarray(array.T)) if array.size else []
        keys = list(range(len(columns)))
    cells = [cells_of(column, repr(key)) for key, column in zip(keys, columns, strict=True)]
    lengths = {len(column.indices if isinstance(column, Texts) else column) for column in cells}
    if len(lengths) > 1:
        raise InputError("the columns of the table must be equally long")
    if lengths <= {0}:
        raise InputError("there is nothing to learn from: the table is empty")
    has_names = any(isinstance(key, str) for key in keys)
    return [str(key) if has_names else None for key in keys], cells


def position_of(column: int | str, names: list[str | None]) -> int:
    if isinstance(column, str) and column in names:
        return names.index(column)
    if isinstance(column, str) and not column.isdecimal():
        raise InputError(f"the table has no column named {column!r}")
    if (position := whole_number("a column", int(column) if isinstance(column, str) else column)) >= len(names):
        raise InputError(f"there is no column {position}: the table has {len(names)}, counted from 0")
    return position


def _wanted_types(types: Types, names: list[str | None], label: int | None) -> list[str | None]:
    if not isinstance(types, str | Mapping | None):
        raise InputError("types must be one type for all columns, or a dictionary from columns to types")
    given = {None: types} if isinstance(types, str) else types or {}
    wanted = [given.get(None)] * len(names)
    if label is not None and wanted[label] != BINARY:
        wanted[label] = CATEGORICAL
    for column, kind in given.items():
        if kind not in TYPES:
            raise InputError(f"there is no column type {kind!r}; choose from {', '.join(TYPES)}")
        if column is not None:
            wanted[position_of(column, names)] = kind
    if label is not None and wanted[label] not in (BINARY, CATEGORICAL):
        raise InputError(f"the label must be binary or categorical, not {wanted[label]}")
    return wanted


def _read(column: Column, cells: Cells) -> tuple[Column, Array]:
    """Completes a column, whose type is empty if it is to be inferred."""
    if column.type == IGNORE:
        return column, np.empty(0)
    if isinstance(cells, Texts):
        is_number = np.array([number(text) is not None for text in cells.distinct])
        has_typos = is_number.sum() > MOST_NUMBERED_CATEGORIES and is_number[cells.indices].mean() > 0.9
        is_numeric = column.type in (COUNT, CONTINUOUS) or (not column.type and has_typos)
        if not (is_number.all() or is_numeric):
            return _read_texts(column, cells)
        cells = cells.numbers(_title(column))
    return _read_numbers(column, cells)


def _read_numbers(column: Column, x: Array) -> tuple[Column, Array]:
    values, counts = np.unique(x[x == x], return_counts=True)
    values = values.astype(float)
    if not len(values):
        return _ignored(column, "has no values")
    if not column.type and column.name is not None and _numbers_the_rows(column.name, x, values):
        return _ignored(column, "looks like an identifier")
    kind = column.type or _inferred(values, counts)
    is_valid, rule = {
        BINARY: ((values == 0) | (values == 1), "0 or 1"),
        COUNT: (_is_count(values, LARGEST_COUNT), f"a whole number from 0 to {LARGEST_COUNT:,.0f}"),
    }.get(kind, (abs(values) <= LARGEST_VALUE, f"within {LARGEST_VALUE:g} of zero"))
    if not is_valid.all():
        row = np.argmax(np.isin(x, values[~is_valid]))
        raise InputError(f"row {row + 1}, column {_title(column)}: {x[row]:g} is not {rule}, as a {kind} value must be")
    if kind == CATEGORICAL and len(values) > MOST_CATEGORIES:
        return _read_texts(column, as_texts(x))
    if kind == CONTINUOUS and (wild := is_wild(x)).any():
        warnings.warn(
            f"row {wild.argmax() + 1}, column {_title(column)}: {x[wild.argmax()]:g} lies far from the other values, "
            "which blurs the model. If it stands for a missing value, empty such cells",
            DataWarning,
            2,
        )
    return column._replace(type=kind, values={BINARY: np.array([0.0, 1.0]), CATEGORICAL: values}.get(kind)), x


def is_wild(x: Array) -> Array:
    """Which values of a column lie far from the rest, as does a 999999 that stands for missing."""
    finite = x[np.isfinite(x)]
    surveyed = np.sort(finite[:: len(finite) // MOST_SURVEYED + 1]).astype(float)
    if not len(surveyed) or (low := surveyed[len(surveyed) // 20]) == (high := surveyed[~(len(surveyed) // 20)]):
        return np.zeros(len(x), bool)
    return (x < low - WILD * (high - low)) | (x > high + WILD * (high - low))


def _inferred(values: Floats, counts: Array) -> str:
    if np.isin(values, (0, 1)).all():
        return BINARY
    if 1 < len(values) <= MOST_NUMBERED_CATEGORIES and counts.min() >= USUAL and (values == np.floor(values)).all():
        return CATEGORICAL
    return COUNT if _is_count(values, LARGEST_INFERRED_COUNT).all() else CONTINUOUS


def _is_count(values: Floats, largest: float) -> Array:
    return (values == np.floor(values)) & (values >= 0) & (values <= largest)


def _numbers_the_rows(name: str, x: Array, values: Floats) -> bool:
    if len(values) < len(x) or len(x) < 3 or not _is_count(values, np.inf).all():
        return False
    is_called_so = name.lower() in ("", "id", "index", "unnamed: 0") or name.endswith(
        ("_id", " id", "Id", "_ID", " ID")
    )
    return is_called_so or (len(x) >= FEWEST_IDENTIFIERS and values[-1] - values[0] == len(x) - 1)


def _tallies(cells: Cells) -> dict[str, int]:
    texts = as_texts(cells)
    tallies = zip(texts.distinct, np.bincount(texts.indices).tolist(), strict=True)
    return {text: count for text, count in tallies if text.lower() not in MISSING}


def _are_mostly_unique(counts: dict[str, int]) -> bool:
    return len(counts) >= FEWEST_IDENTIFIERS and len(counts) > 0.5 * sum(counts.values())


def _read_texts(column: Column, texts: Texts) -> tuple[Column, Array]:
    counts = _tallies(texts)
    if not column.type and _are_mostly_unique(counts):
        return _ignored(column, "looks like an identifier")
    if column.type == BINARY and len(counts) != 2:
        raise InputError(f"column {_title(column)} has {len(counts)} different texts, so it cannot be binary")
    names = sorted(counts)
    if len(names) > MOST_CATEGORIES:
        commonest = sorted(names, key=lambda name: -counts[name] * (name != OTHER))[: MOST_CATEGORIES - 1]
        names = [*sorted(commonest), OTHER]
    spelling = {folded(name): name for name in names}
    if twins := [(name, spelling[folded(name)]) for name in names if spelling[folded(name)] != name]:
        warnings.warn(
            f"column {_title(column)} has both {twins[0][0]!a} and {twins[0][1]!a}, as two categories", DataWarning, 2
        )
    kind, values = BINARY if len(names) == 2 else CATEGORICAL, np.arange(len(names), dtype=float)
    return column._replace(type=kind, values=values, category_names=tuple(names)), texts.codes(names, _title(column))


def _ignored(column: Column, reason: str) -> tuple[Column, Array]:
    warnings.warn(f"column {_title(column)} {reason}, so it is left out of the model", DataWarning, 2)
    return column._replace(type=IGNORE), np.empty(0)


def _title(column: Column) -> str:
    return str(column.position) if column.name is None else repr(column.name)
