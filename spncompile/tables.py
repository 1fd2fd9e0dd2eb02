"""Reads rows of data from a file, and writes results."""

import csv
import io
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from spncompile.arrays import Array
from spncompile.circuit import Circuit
from spncompile.errors import InputError
from spncompile.rows import as_rows

MISSING = frozenset(["", "?", "na", "n/a", "#n/a", "nan", "null", "none"])
DELIMITERS = "\t;, "  # the first that the data uses; a comma beside another is a decimal mark


def read_rows(path: str, circuit: Circuit, header: bool | None = None) -> Array:
    """A .npy file or delimited text, with "-" for standard input. Unless `header` says, a line of words is one."""
    content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    try:
        if content.startswith(b"\x93NUMPY"):
            return as_rows(circuit, np.load(io.BytesIO(content)), "the array")[0]
        return _read_text(content.decode("utf-8-sig"), circuit, header)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8 text; save it as UTF-8 or .npy") from None
    except (ValueError, EOFError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def formatted(results: Array) -> Iterator[bytes]:
    """One line per row, with numbers that read back exactly."""
    table = results.reshape(len(results), -1) if len(results) else results
    for start in range(0, len(table), 4096):
        yield "".join(",".join(row) + "\n" for row in table[start : start + 4096].astype(str).tolist()).encode()


def _read_text(text: str, circuit: Circuit, header: bool | None) -> Array:
    last_line = text.strip("\r\n").rpartition("\n")[2].rpartition("\r")[2]
    sample = last_line if last_line.strip(" ") else text.strip().rpartition("\n")[2]
    delimiter = next((mark for mark in DELIMITERS if mark in sample.strip(" ")), ",")
    reader = csv.reader(io.StringIO(text.rstrip("\r\n "), newline=None), delimiter=delimiter, skipinitialspace=True)
    lines = [(reader.line_num, cells[:-1] if delimiter == " " and cells[-1:] == [""] else cells) for cells in reader]
    if delimiter != ",":
        lines = [(number, [_with_decimal_point(cell) for cell in cells]) for number, cells in lines]

    first = next((at for at, (_, cells) in enumerate(lines) if any(map(_is_value, cells))), len(lines))
    titles = [at for at in range(first) if any(cell.strip().lower() not in MISSING for cell in lines[at][1])]
    if header and not titles and first < len(lines):
        titles = [first]
    if header is False:
        titles = []
    names = [cell.strip() for cell in lines[titles[-1]][1]] if titles else None
    body = lines[titles[-1] + 1 :] if titles else lines
    width = len(names) if names else circuit.variables
    # With one column, a blank line is a missing value; with more, it is no row at all.
    body = [(number, cells or [""]) for number, cells in body if width == 1 or len(cells) > 1 or "".join(cells).strip()]
    if header is None and not names and width > 2 and body and body[0][1] == list(map(str, range(width))):
        raise InputError(f"line {body[0][0]} could be column numbers or data: pass --header or --no-header")
    columns = _columns(names, circuit)
    rows = [_numbers(number, cells, width, columns) for number, cells in body]
    return np.array(rows, float).reshape(len(rows), circuit.variables)


def _columns(names: list[str] | None, circuit: Circuit) -> list[int]:
    """Where each variable is in a line: by name if the model and the table both have names."""
    if names and circuit.features:
        for feature in circuit.features:
            if (count := names.count(feature)) != 1:
                raise InputError(f"the header has {count or 'no'} columns named {feature!r}")
        return list(map(names.index, circuit.features))
    if names and len(names) != circuit.variables:
        raise InputError(f"the header has {len(names)} columns, but the model has {circuit.variables} variables")
    return list(range(circuit.variables))


def _numbers(line: int, cells: list[str], width: int, columns: list[int]) -> list[float]:
    if len(cells) != width:
        raise InputError(f"line {line} has {len(cells)} columns, but {width} are expected")
    try:
        return [np.nan if cells[at].strip().lower() in MISSING else float(cells[at]) for at in columns]
    except ValueError:
        at = next(at for at in columns if cells[at].strip().lower() not in MISSING and not _is_value(cells[at]))
        raise InputError(f"line {line}, column {at + 1}: {cells[at]!r} is not a number") from None


def _with_decimal_point(cell: str) -> str:
    return changed if "," in cell and _is_value(changed := cell.replace(",", ".")) else cell


def _is_value(cell: str) -> bool:
    try:
        return float(cell) == float(cell)
    except ValueError:
        return False
