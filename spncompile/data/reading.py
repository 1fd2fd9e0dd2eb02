"""Reads a table from CSV, TSV, Parquet or .npy, in a file or on standard input, a part at a time."""

from __future__ import annotations

import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from spncompile.arrays import Array
from spncompile.cells import Cells, Texts
from spncompile.circuit import Circuit
from spncompile.data.delimited import NOT_TEXT, Delimited
from spncompile.errors import InputError
from spncompile.formats.limits import check_table_expansion
from spncompile.rows import as_rows, positions_of, rows_of

PART_CELLS = 1 << 18
NPY, PARQUET = b"\x93NUMPY", b"PAR1"


class Stream(NamedTuple):
    parts: Iterator[Array]
    rows: int | None  # for text, an estimate


def read_rows(path: str, circuit: Circuit, header: bool | None = None) -> Array:
    """All the rows, in the model's order of columns. "-" is standard input. Unless `header` says, it is detected."""
    with _as_file(path) as file, _faults_of(path):
        return np.concatenate(_held(_stream(file, circuit, header).parts, file))


@contextmanager
def streamed_rows(path: str, circuit: Circuit, header: bool | None = None) -> Iterator[Stream]:
    with _as_file(path) as file:
        with _faults_of(path):
            stream = _stream(file, circuit, header)
        yield stream._replace(parts=_watched(path, stream.parts))


def read_columns(path: str, header: bool | None = None) -> Any:
    """For learning: an array, or a dictionary of columns by name or, without a header, by position."""
    with _as_file(path) as file, _faults_of(path):
        return np.array(_mapped(file)) if _starts(file, NPY) else _Table(file, header).columns()


def _stream(file: str, circuit: Circuit, header: bool | None) -> Stream:
    return _array_parts(file, circuit) if _starts(file, NPY) else _Table(file, header, circuit).rows(circuit)


def _held(parts: Iterator[Any], file: str) -> list[Any]:
    held, size, stored = [], 0, Path(file).stat().st_size
    for part in parts:
        check_table_expansion(size := size + part.nbytes, stored)
        held.append(part)
    if not held:
        raise InputError("there are no rows")
    return held


@contextmanager
def _as_file(path: str) -> Iterator[str]:
    """A pipe is copied to a temporary file, as its start is read twice."""
    if path != "-" and Path(path).is_file():
        yield path
        return
    with ExitStack() as stack:
        source = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
        with (copy := Path(stack.enter_context(TemporaryDirectory())) / "table").open("wb") as stream:
            shutil.copyfileobj(source, stream)
        yield str(copy)


def _starts(file: str, magic: bytes) -> bool:
    with Path(file).open("rb") as stream:
        return stream.read(len(magic)) == magic


@contextmanager
def _faults_of(path: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, OSError, pa.ArrowException) as error:
        message = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        if "invalid UTF8" in message or isinstance(error, UnicodeDecodeError):
            message = NOT_TEXT
        raise InputError(f"{path}: {message}") from None


def _watched(path: str, parts: Iterator[Array]) -> Iterator[Array]:
    with _faults_of(path):
        if (first := next(parts, None)) is None:
            raise InputError("there are no rows")
        yield first
        yield from parts


def _mapped(file: str) -> Array:
    """Unlike reading, mapping refuses a shape that the file is too short for before it takes any memory."""
    try:
        return np.load(file, mmap_mode="r")
    except (TokenError, SyntaxError, TypeError, OverflowError):  # NumPy lets these through
        raise InputError("the array's header is damaged") from None


def _array_parts(file: str, circuit: Circuit) -> Stream:
    def mapped() -> Array:  # anew for each part, so that the pages that were read are let go
        return as_rows(circuit, _mapped(file), "the array")[0]

    rows, step = len(mapped()), max(PART_CELLS // circuit.variables, 1)
    return Stream((np.array(mapped()[start : start + step]) for start in range(0, rows, step)), rows)


class _Table:
    """A file that Arrow reads."""

    def __init__(self, file: str, header: bool | None, circuit: Circuit | None = None) -> None:
        self._file = file
        self._marks: dict[str, str] = {}  # a number with each decimal mark that was seen
        self._spare = self._may_have_commas = False
        if _starts(file, PARQUET):
            from pyarrow import parquet

            source = parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16)
            self._names, self._rows = source.schema_arrow.names, source.metadata.num_rows
            self._width = len(self._names)
            batches = source.iter_batches(max(PART_CELLS // max(self._width, 1), 1))
            self._tables: Iterator[Any] = (pa.Table.from_batches([batch]) for batch in batches)
        else:
            text = Delimited(file, header, *((circuit.features or (), circuit.category_names) if circuit else ((), {})))
            self._names, self._width, self._tables = text.names, text.width, text.tables()
            self._rows = None if file.endswith(".gz") else int(Path(file).stat().st_size / text.bytes_per_row)
            self._spare, self._may_have_commas = text.has_spare_column, text.delimiter != ","

    def rows(self, circuit: Circuit) -> Stream:
        return Stream(self._parts(circuit), self._rows)

    def columns(self) -> dict[int | str, Cells]:
        table = pa.concat_tables(_held(self._tables, self._file))
        names = self._names and [name or f"Unnamed: {at}" for at, name in enumerate(self._names)]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"the table has several columns named {repeated[0]!r}")
        width = self._width - bool(self._spare and names and table.columns[-1].null_count == len(table))
        return {names[at] if names else at: self._cells(table.column(at), False) for at in range(width)}

    def _parts(self, circuit: Circuit) -> Iterator[Array]:
        is_named = self._names and circuit.features
        positions = positions_of(circuit.features or (), self._names) if is_named else range(circuit.variables)
        titles = [repr(self._names[at]) if self._names and is_named else str(at + 1) for at in positions]
        done = 0
        for table in self._tables:
            width = self._width - (self._spare and table.columns[-1].null_count == len(table))
            if not is_named and circuit.variables not in (width, self._width):
                raise InputError(
                    f"the table has {self._width} columns, but the model has {circuit.variables} variables"
                )
            cells = [self._cells(table.column(at), to in circuit.category_names) for to, at in enumerate(positions)]
            yield rows_of(circuit, cells, titles, done)
            done += len(table)

    def _cells(self, column: Any, is_text: bool) -> Cells:
        column = column.combine_chunks()
        if not is_text and (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
            return _floats(column.cast(pa.float64(), safe=False))
        column = column.cast(pa.large_string())
        if self._may_have_commas:
            column = self._with_points(column)
        if not is_text:
            try:
                return _floats(column.cast(pa.float64()))
            except pa.ArrowInvalid:
                pass  # some cells are words
        coded = column.dictionary_encode(null_encoding="encode")
        seen: dict[str, int] = {}
        places = [seen.setdefault((text or "").strip(), len(seen)) for text in coded.dictionary.to_pylist()]
        return Texts(list(seen), np.array(places)[np.from_dlpack(coded.indices).astype(np.intp)])

    def _with_points(self, column: Any) -> Any:
        """Where commas do not separate cells, they may be the decimal mark, but then of the whole file."""
        pattern = r"^\s*([-+]?\d*)[{}](\d+(?:[eE][-+]?\d+)?)\s*$".format
        for mark in {",", "."} - self._marks.keys():
            if len(marked := column.filter(compute.match_substring_regex(column, pattern(mark)))):
                self._marks[mark] = marked[0].as_py()
        if len(self._marks) == 2:
            raise InputError(f"{self._marks[',']!r} and {self._marks['.']!r} disagree on the decimal mark")
        return compute.replace_substring_regex(column, pattern(","), r"\1.\2") if "," in self._marks else column


def _floats(column: Any) -> Array:
    """With NaN for null. Arrow's own conversion would import pandas, which takes longer than a small run."""
    values = np.frombuffer(column.buffers()[1], float, len(column), 8 * column.offset)
    return np.where(np.from_dlpack(column.is_null().cast(pa.uint8())), np.nan, values) if column.null_count else values
