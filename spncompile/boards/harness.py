"""Calls a C function on an emulated board, once per row, and counts what each call costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from spncompile.arrays import Array
from spncompile.boards.board import Board, find_board
from spncompile.boards.build import GIVEN, RUNTIME, Files, compiled
from spncompile.boards.emulators import emulate
from spncompile.errors import DoesNotFitError, InputError, UnsupportedError
from spncompile.templating import render

TIMEOUT = 300.0  # seconds
HARNESS_STACK = 64  # bytes, at the least
READING = np.dtype([("fine", "<u4"), ("coarse", "<u4"), ("stack", "<u4")])


class Row(NamedTuple):
    dtype: DTypeLike
    width: int

    @property
    def c_type(self) -> str:
        name = np.dtype(self.dtype).name
        return {"float32": "float", "float64": "double"}.get(name, f"{name}_t")

    @property
    def stored(self) -> np.dtype[np.void]:
        return np.dtype((np.dtype(self.dtype).newbyteorder("<"), (self.width,)))


@dataclass(frozen=True)
class Call:
    """The entry point `symbol(inputs..., [seed, row], [out], [&work])`."""

    header: str
    symbol: str
    workspace: str | None  # a type
    inputs: Sequence[Row]
    result: Row
    returns: bool = False  # the result, rather than writing it through `out`
    accumulates: bool = False  # adds to `out`
    seed: int | None = None  # if there is one, it is passed with the row's number, counted from `first_row`
    first_row: int = 0


def run(
    board: Board | str,
    files: Files,
    source: str,
    call: Call,
    inputs: Sequence[Array],
    optimize: str = "speed",
    *,
    libraries: Sequence[str] = (),
    timeout: float = TIMEOUT,
) -> tuple[Array, Array]:
    """The results, as (rows, width) or as one total of (width,) if the call accumulates, and each call's count.

    A count is in `board.counts`, from the function's first instruction up to and including its return.
    """
    board = find_board(board)
    results, readings = _execute(board, files, source, call, inputs, optimize, libraries, timeout, paints=False)
    bits, fine_per_count, coarse_per_count = board.clock
    fine = (readings["fine"] % np.int64(2**bits)).astype(np.float64)
    fine += 2**bits * np.round((readings["coarse"] * (fine_per_count / coarse_per_count) - fine) / 2**bits)
    counts = np.round(fine / fine_per_count).astype(np.int64)
    return results[-1] if call.accumulates else results[1:], counts[1:] - counts[0] + board.return_count


def stack_used(
    board: Board | str,
    files: Files,
    source: str,
    call: Call,
    inputs: Sequence[Array],
    optimize: str = "speed",
    *,
    libraries: Sequence[str] = (),
) -> Array:
    """How far down each call wrote into a stack that was painted before it, in bytes."""
    _, readings = _execute(find_board(board), files, source, call, inputs, optimize, libraries, TIMEOUT, paints=True)
    return readings["stack"][1:].astype(np.int64)


def _execute(
    board: Board,
    files: Files,
    source: str,
    call: Call,
    inputs: Sequence[Array],
    optimize: str,
    libraries: Sequence[str],
    timeout: float,
    paints: bool,
) -> tuple[Array, Array]:
    """Results and readings. The first of each is from a function that only returns."""
    if not board.has_double and any(row.c_type == "double" for row in [*call.inputs, call.result]):
        raise UnsupportedError(f"the {board.name} has no float64: its double has four bytes")
    rows = _interleave(call.inputs, inputs)
    harness = render("boards/harness.c.j2", family=board.family, given=GIVEN, call=call, rows=len(rows), paints=paints)
    with compiled(board, files, source, optimize) as build:
        (build.folder / "harness.c").write_text(harness)
        build.link(["-Os", "-Werror=incompatible-pointer-types", "-iquote", str(RUNTIME), "harness.c"], libraries)
        flash, ram = build.sizes()
        for memory, needed, available in (("flash", flash, board.flash), ("RAM", ram + HARNESS_STACK, board.ram)):
            if needed > available:
                raise DoesNotFitError(
                    f"the program does not fit the {board.name}: with its harness it needs {needed} bytes of {memory}, "
                    f"and there are {available}"
                )
        rows.tofile(build.folder / "in")
        emulate(build, timeout)
        records = np.fromfile(build.folder / "out", [("reading", READING), ("result", call.result.stored)])
    return np.ascontiguousarray(records["result"]), records["reading"]


def _interleave(layouts: Sequence[Row], inputs: Sequence[Array]) -> Array:
    """One record per call."""
    if not inputs or [np.shape(x) for x in inputs] != [(len(inputs[0]), layout.width) for layout in layouts]:
        raise InputError(f"the call takes arrays of equally many rows, of widths {[row.width for row in layouts]}")
    records = np.empty(len(inputs[0]), [(f"x{at}", layout.stored) for at, layout in enumerate(layouts)])
    for at, x in enumerate(inputs):
        np.copyto(records[f"x{at}"], x, casting="same_kind")
    return records
