"""Tables in text. Arrow decodes and parses them; this module finds their layout, and takes their cells as they come."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
from pyarrow import csv

from spncompile.cells import MISSING, number
from spncompile.errors import InputError

DELIMITERS = "\t;,| "  # the first that most lines have
BLOCK = 1 << 20  # bytes at a time, and so the longest row
HEAD_LINES = 60
MOST_COLUMNS = 1 << 15  # Arrow takes 10 kB for each
MOST_EMPTY_CELLS = 1 << 22  # in a run, which is held back in case the file ends with it
NOT_TEXT = "this is not UTF-8 text: save it as CSV in UTF-8, Parquet or .npy"
TOO_LONG = f"a row is longer than {BLOCK >> 20} MiB, or a quotation mark is not closed"


class Delimited:
    """`features` and `category_names`, a model's, help to tell a header from a row."""

    def __init__(
        self, path: str, header: bool | None, features: Sequence[str], category_names: Mapping[int, Sequence[str]]
    ) -> None:
        self._path = path
        with pa.input_stream(path) as stream:
            lines = (block := stream.read(BLOCK)).splitlines(keepends=True)
        if len(block) == BLOCK and not (lines := lines[:-1]):  # the last line may be cut
            raise InputError(TOO_LONG)
        head = b"".join(lines := lines[:HEAD_LINES]).rstrip(b"\r\n") + b"\n"
        if b"\0" in head:
            raise InputError(NOT_TEXT)
        if not head.decode("utf-8-sig").strip():
            raise InputError("there are no rows")
        self.bytes_per_row = len(head) / len(lines)
        self.delimiter, widths = _delimiter(head)
        self.width = _usual(widths)
        if self.width > MOST_COLUMNS:
            raise InputError(f"a text table may have {MOST_COLUMNS:,} columns, and this has more: save it as .npy")
        rows = _records(head, self.delimiter, self.width, lambda _: "skip")
        at = _header(rows, header, features, category_names)
        self.names = None if at is None else rows[at]
        self._skipped = 0 if at is None else at + 1  # of the rows that have the full width
        first = [place for place, width in enumerate(widths) if width == self.width][at or 0]
        self._titles = first - (at or 0) if self.width > 1 else 0  # those that have not
        self.has_spare_column = self.width > 1 and not any(row[-1] for row in rows)
        commas = [cell for row in rows[self._skipped :] for cell in row if re.fullmatch(r"-?\d+,\d+", cell)]
        if self.delimiter != ";" and commas and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
            raise InputError(f"the comma in {commas[0]!r} could mark decimals or thousands: save it without")

    def tables(self) -> Iterator[Any]:
        """Arrow tables of strings, with nulls for empty cells. A fault in a small file precedes all its rows."""
        held, rows = None, 0
        for table in self._blocks():
            rows += len(table)
            if held is not None and any(column.null_count < len(table) for column in table.columns):
                yield held
                held = None
            held = table if held is None else pa.concat_tables([held, table])
            if len(held) * self.width > MOST_EMPTY_CELLS:
                raise InputError(
                    f"before row {rows} come over {MOST_EMPTY_CELLS:,} empty cells: delete them, or write NA"
                )
        end = 0 if held is None else len(held)
        while held is not None and end and not any(column[end - 1].is_valid for column in held.columns):
            if self.width > 1:
                raise InputError(f"row {rows} has only separators: delete it, or write NA if it has no values")
            end -= 1
        if held is not None and end:
            yield held.slice(0, end)

    def _blocks(self) -> Iterator[Any]:
        titles, faults = self._titles, []

        def on_other_width(row: Any) -> str:
            nonlocal titles
            titles -= 1
            is_title = titles >= 0 and (self.names or (row.actual_columns == 1 and number(row.text) is None))
            if is_title or not row.text.strip():
                return "skip"
            place = f"row {row.number - self._titles - self._skipped}" if titles < 0 else "the first row"
            faults.append(f"{place} has {row.actual_columns} columns, but {self.width} are expected: {row.text[:40]!r}")
            return "error"

        options = _options(self.delimiter, self.width, on_other_width)
        try:
            with csv.open_csv(self._path, *options) as reader:
                for at, batch in enumerate(reader):
                    yield pa.Table.from_batches([batch.slice(0 if at else self._skipped)])
        except pa.ArrowInvalid as error:
            if faults:
                raise InputError(faults[0]) from None
            if "straddl" in str(error):
                raise InputError(TOO_LONG) from None
            raise


def _options(delimiter: str, width: int, on_other_width: Callable[[Any], str]) -> tuple[Any, Any, Any]:
    """With one column, a blank line is a missing value; with more, it is no row at all."""
    names = list(map(str, range(width)))
    return (
        csv.ReadOptions(column_names=names, block_size=BLOCK, use_threads=False),
        csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=width > 1,
            invalid_row_handler=on_other_width,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True),
    )


def _records(head: bytes, delimiter: str, width: int, on_other_width: Callable[[Any], str]) -> list[list[str]]:
    table = csv.read_csv(pa.BufferReader(head), *_options(delimiter, width, on_other_width))
    return [[(cell or "").strip() for cell in row] for row in zip(*(c.to_pylist() for c in table.columns), strict=True)]


def _widths(head: bytes, delimiter: str) -> list[int]:
    """Of each record that is not blank."""
    others: dict[int, int] = {}

    def note(row: Any) -> str:
        others[row.number] = row.actual_columns
        return "skip"

    pairs = len(_records(head, delimiter, 2, note))
    return [others.get(place, 2) for place in range(1, pairs + len(others) + 1)]


def _usual(widths: list[int]) -> int:
    """A lone cell is most likely a title, and counts for less."""
    votes = Counter(widths)
    return max(votes, key=lambda width: (votes[width] / (4 if width == 1 else 1), width))


def _delimiter(head: bytes) -> tuple[str, list[int]]:
    """The one that gives the most lines one width. Spaces separate only numbers."""
    last = head.decode("utf-8-sig").strip().splitlines()[-1].split(" ")
    marks = [mark for mark in DELIMITERS if mark.encode() in head and (mark != " " or None not in map(number, last))]
    found = [(mark, widths) for mark in marks if _usual(widths := _widths(head, mark)) > 1]
    delimiter, widths = max(found, key=lambda pair: pair[1].count(_usual(pair[1])), default=(",", [1] * HEAD_LINES))
    if delimiter == " " and "" in last:
        raise InputError("columns that are lined up with spaces cannot be read: separate them with commas or tabs")
    return delimiter, widths


def _header(
    rows: list[list[str]], header: bool | None, features: Sequence[str], category_names: Mapping[int, Sequence[str]]
) -> int | None:
    """Which row it is. Those above it are titles, which fill few cells."""
    if header is False or not rows:
        return None
    wanted, width = {feature.casefold() for feature in features}, len(rows[0])
    for at, row in enumerate(rows):
        if wanted and wanted <= {cell.casefold() for cell in row} and wanted != {str(n) for n in range(width)}:
            return at
    at = next((at for at, row in enumerate(rows) if 2 * sum(map(bool, row)) > width or row[-1]), 0)
    if header:
        return at
    cells, below = [cell for cell in rows[at] if cell.lower() not in MISSING], rows[at + 1 :]
    words = [(place, cell) for place, cell in enumerate(rows[at]) if number(cell.replace(",", ".")) is None]
    if any(cell in category_names.get(place, [row[place] for row in below]) for place, cell in words):
        return None
    if words and len(words) == len(cells):
        if any(number(cell) is not None for row in rows[:at] for cell in row[1:] if cell):
            raise InputError("there are numbers above the header: delete them, or pass --header or --no-header")
        return at
    heads_numbers = below and any(all(number(row[place]) is not None for row in below) for place, _ in words)
    if heads_numbers or (len(cells) > 2 and cells == list(map(str, range(len(cells))))):
        raise InputError("the first row could be a header or data: pass --header or --no-header")
    return None
