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
WORDS = dict.fromkeys(MISSING, np.nan) | {"true": 1.0, "false": 0.0}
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
    lines = _cells(text)
    first = next((at for at, (_, cells) in enumerate(lines) if any(map(_looks_like_data, cells))), len(lines))
    worded = [at for at in range(first) if any(cell.lower() not in MISSING for cell in lines[at][1])]
    if header is not None:
        worded = (worded or [first]) if header and first < len(lines) else []
    names = lines[worded[-1]][1] if worded else None
    width = len(names) if names else circuit.variables
    if not header and (full := [lines[at][0] for at in worded if len(list(filter(None, lines[at][1]))) == width])[1:]:
        raise InputError(f"line {full[1]} has no numbers, and line {full[0]} already looks like the header")
    # With one column, a blank line is a missing value; with more, it is no row at all.
    body = [
        (n, cells or [""])
        for n, cells in lines[worded[-1] + 1 if worded else 0 :]
        if width == 1 or cells[1:] or any(cells)
    ]
    if not body:
        raise InputError("there are no rows")
    if width > 1 and not any(body[-1][1]):
        raise InputError(
            f"line {body[-1][0]} has only separators: delete it, or write NA if it is a row with no values"
        )
    if header is None and not names and width > 2 and body[0][1] == list(map(str, range(width))):
        raise InputError(f"line {body[0][0]} could be column numbers or data: pass --header or --no-header")
    if not (names and names[-1]) and all(len(cells) == circuit.variables + 1 and not cells[-1] for _, cells in body):
        names, width, body = names and names[:-1], circuit.variables, [(n, cells[:-1]) for n, cells in body]
    columns = _columns(names, circuit)
    return np.array([_numbers(number, cells, width, columns) for number, cells in body], float)


def _cells(text: str) -> list[tuple[int, list[str]]]:
    """Each line's number and its cells, with points for decimal marks."""
    text = text.rstrip("\r\n ")
    last_line = (text.splitlines() or [""])[-1].strip(" ")
    delimiter = next((mark for mark in DELIMITERS if mark in last_line), ",")
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    lines = [(reader.line_num, [cell.strip() for cell in cells if cell or delimiter != " "]) for cells in reader]
    if delimiter == ",":
        return lines
    marked = [(n, cell) for n, cells in lines for cell in cells if "," in cell and _is_number(cell.replace(",", "."))]
    if not marked:
        return lines
    if pointed := next(((n, cell) for n, cells in lines for cell in cells if "." in cell and _is_number(cell)), None):
        (comma_line, comma), (point_line, point) = marked[0], pointed
        raise InputError(
            f"{comma!r} on line {comma_line} and {point!r} on line {point_line} disagree on the decimal mark"
        )
    pointwise = {cell: cell.replace(",", ".") for _, cell in marked}
    return [(number, [pointwise.get(cell, cell) for cell in cells]) for number, cells in lines]


def _columns(names: list[str] | None, circuit: Circuit) -> list[int]:
    """Where each variable is in a line: by name if the model and the table both have names."""
    if names and circuit.features:
        columns = [_position(feature, names) for feature in circuit.features]
        if len(set(columns)) < len(columns):
            raise InputError("two of the model's features differ only in case, and the header has just one of them")
        return columns
    if names and len(names) != circuit.variables:
        raise InputError(f"the header has {len(names)} columns, but the model has {circuit.variables} variables")
    return list(range(circuit.variables))


def _position(feature: str, names: list[str]) -> int:
    """Case counts only where it tells two columns apart."""
    alike = [at for at, name in enumerate(names) if name.casefold() == feature.casefold()]
    found = [at for at in alike if names[at] == feature] or alike
    if len(found) != 1:
        raise InputError(f"the header has {len(found) or 'no'} columns named {feature!r}")
    return found[0]


def _numbers(line: int, cells: list[str], width: int, columns: list[int]) -> list[float]:
    if len(cells) != width:
        raise InputError(f"line {line} has {len(cells)} columns, but {width} are expected")
    try:
        return [WORDS[word] if (word := cells[at].lower()) in WORDS else float(word) for at in columns]
    except ValueError:
        at = next(at for at in columns if cells[at].lower() not in WORDS and not _is_number(cells[at]))
        raise InputError(f"line {line}, column {at + 1}: {cells[at]!r} is not a number") from None


def _looks_like_data(cell: str) -> bool:
    return cell.lower() in ("true", "false") or _is_number(cell)


def _is_number(cell: str) -> bool:
    try:
        return float(cell) == float(cell)
    except ValueError:
        return False
