"""Writes NAME.h and NAME.c for a model that keeps learning: C99 with no library, no heap and no mutable globals."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence

import numpy as np

from spncompile import boards
from spncompile.arrays import Floats
from spncompile.emit.c import Dialect, define, literal, scalar_type
from spncompile.errors import DoesNotFitError, InputError, UnsupportedError
from spncompile.kernel import Buffer, Type
from spncompile.program import Source
from spncompile.targets import Files
from spncompile.targets.c_source import check_name
from spncompile.templating import render
from spncompile.updating.belief import PRIOR_ROWS, Layout
from spncompile.updating.sweeps import COUNT, ROOT, SWEEPS


def files(
    source: Source, name: str, queries: Sequence[str], label: int | None, board: str | None = None, **others: object
) -> Files:
    """The exporter for the query `update`."""
    if len(queries) > 1:
        raise InputError(f"update is exported alone, with {name}_score: export other queries under another name")
    if unwanted := [*others, *["label"] * (label is not None), *["changeable"] * source.options.changeable]:
        raise InputError(f"the query update has no option {unwanted[0]!r}")
    if not (real := source.options.precision).is_float:
        raise UnsupportedError("update needs float32 or float64")
    layout = Layout(source.circuit)
    project = written(layout, name, real, *layout.prior())
    if board is not None:
        project.report = _report(boards.find_board(board), project, name, layout.size * 2 * real.bits // 8)
    return project


def written(layout: Layout, name: str, real: Type, numbers: Floats, per_row: Floats | None = None) -> Files:
    """With `per_row`, the prior's strength is left to a macro."""
    check_name(name)
    pairs = layout.as_pairs(numbers, real)
    dialect, tables, calls = Dialect(name), layout.tables(real), {}
    arguments = {table: f"{name}_{table}" for table in tables} | {part: f"work->{part}" for part in layout.workspace()}
    arguments |= {"belief": "belief->numbers", "x": "x", "out": "out"}
    counts = {COUNT: str(layout.circuit.nodes), ROOT: str(layout.circuit.outputs[0])}
    for sweep in SWEEPS["update"]:
        function = sweep(real)
        dialect.in_rom |= {p for p in function.parameters if isinstance(p, Buffer) and p.name in tables}
        passed = (arguments[p.name] if isinstance(p, Buffer) else counts[p] for p in function.parameters)
        calls[sweep] = f"{define(dialect, function)}({', '.join(passed)})"

    def texts(values: Iterable[float], type: Type) -> list[str]:
        return [literal(value, type, name) for value in values]

    initial = texts(pairs.ravel().tolist(), real)
    if per_row is not None:
        for at in np.flatnonzero(per_row.astype(real.dtype)).tolist():
            initial[2 * at] += f"+{name}_PRIOR_ROWS*{literal(per_row[at], real, name)}"
    listed = {table: (type := Type(a.dtype.name), texts(a.tolist(), type)) for table, a in tables.items()}
    values = {
        "name": name,
        "circuit": layout.circuit,
        "layout": layout,
        "real": scalar_type(real),
        "prior_rows": None if per_row is None else PRIOR_ROWS,
        "tables": [
            (
                table,
                scalar_type(type),
                textwrap.wrap(", ".join(items), 116, break_long_words=False, break_on_hyphens=False),
            )
            for table, (type, items) in (listed | {"prior": (real, initial)}).items()
        ],
        "definitions": dialect.definitions.values(),
        "calls": {entry: [calls[sweep] for sweep in sweeps] for entry, sweeps in SWEEPS.items()},
    }
    return Files({f"{name}.{kind}": render(f"update/model.{kind}.j2", **values) for kind in "hc"})


def _report(board: boards.Board, project: Files, name: str, belief: int) -> str:
    needs = boards.measure(board, project, f"{name}.c", "speed", workspace=f"{name}_workspace")
    flash = f"flash: {needs.flash:,} of {board.flash:,} bytes"
    ram = f"RAM: {belief + needs.ram:,} of {board.ram:,} bytes"
    ram += f": {belief:,} belief, {needs.workspace:,} workspace, {needs.stack:,} stack"
    if needs.flash > board.flash or belief + needs.ram > board.ram:
        raise DoesNotFitError(f"the model does not fit the {board.name} ({flash}; {ram}). Use fewer leaves")
    return f"{board.name}, built by {board.compiler.name} -O2:\n  {flash}\n  {ram}"
