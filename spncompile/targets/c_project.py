"""What `export` writes for target `c`: the source, the files that build it, and a report of what it costs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from spncompile.boards import Board, Resources, find_board, measure
from spncompile.boards.build import COMMON, LEVELS
from spncompile.errors import DoesNotFitError, InputError, UnsupportedError
from spncompile.firmware.streaming import StreamingSource
from spncompile.fixed.program import DEFAULT_ERROR, FixedProgram, FixedSource
from spncompile.lowering.scalar import SMALL, is_compact, optimised_for
from spncompile.program import Source
from spncompile.rows import whole_number
from spncompile.targets import Files
from spncompile.targets.c_source import MACHINE, Unit
from spncompile.templating import render

LAYOUTS = "flat", "arduino"


def files(
    source: Source,
    name: str,
    queries: Sequence[str],
    label: int | None,
    optimize: str | None = None,
    layout: str = "flat",
    board: str | None = None,
    flash: int | None = None,
    ram: int | None = None,
) -> Files:
    """`flash` and `ram` are budgets in bytes, by default the board's own sizes."""
    if layout not in LAYOUTS:
        raise InputError(f"there is no layout {layout!r}; choose from {', '.join(LAYOUTS)}")
    budgets = {kind: whole_number(kind, size) for kind, size in (("flash", flash), ("ram", ram)) if size is not None}
    if budgets and board is None:
        raise InputError("a budget for flash or RAM needs a board, whose compiler measures them")
    chip = None if board is None else replace(find_board(board), **budgets)  # type: ignore[arg-type]
    is_firmware = board is not None or layout != "flat"
    machine = optimised_for(optimize, source.options.precision) or (SMALL if is_firmware else MACHINE)
    unit = Unit(source, name, queries, label, machine)

    programs = [entry.program for entry in unit.sections[0].entries]
    lines = [f"{program.query.name}: {program.proof}" for program in programs if isinstance(program, FixedProgram)]
    lines += [] if chip is None else [_summary(chip, unit, _within_budget(chip, unit))]
    project = Files(_as_arduino_library(unit) if layout == "arduino" else unit.files())
    if unit.is_firmware and layout == "flat":
        project[f"{name}.cmake"] = render("firmware/model.cmake.j2", name=name, flags=[LEVELS[goal(unit)], *COMMON])
    project.report = "\n".join(lines)
    return project


def goal(unit: Unit) -> str:
    return "size" if is_compact(unit.machine) else "speed"


def _as_arduino_library(unit: Unit) -> dict[str, str | bytes]:
    name, entries = unit.name, unit.sections[0].entries
    scorer = next((entry for entry in entries if entry.returns_value and entry.program.query.inputs == ("x",)), None)
    library = {f"src/{file}": content for file, content in unit.files().items()}
    library["library.properties"] = render("firmware/library.properties.j2", name=name)
    if scorer:
        values = {"name": name, "is_fixed": isinstance(unit.source, FixedSource)}
        library["examples/score/score.ino"] = render("firmware/score.ino.j2", **values)
    return library


def _resources(board: Board, unit: Unit) -> Resources:
    workspace = f"{unit.name}_workspace" if unit.sections[0].entries else None
    return measure(board, unit.files(), f"{unit.name}.c", goal(unit), workspace=workspace)


def _within_budget(board: Board, unit: Unit) -> Resources:
    try:
        return _fitting(board, unit)
    except DoesNotFitError as error:
        raise DoesNotFitError(f"{error}. {_advice(board, unit)}") from None


def _fitting(board: Board, unit: Unit) -> Resources:
    """The cross compiler is not even started for tables that are too large."""
    if unit.table_bytes > board.flash:
        problem = f"its tables alone take {unit.table_bytes:,} bytes of flash, and there are {board.flash:,}"
    elif (needs := _resources(board, unit)).flash > board.flash:
        problem = f"it needs {needs.flash:,} bytes of flash, and there are {board.flash:,}"
    elif needs.ram > board.ram:
        problem = f"it needs {needs.ram:,} bytes of RAM, and there are {board.ram:,}"
    else:
        return needs
    raise DoesNotFitError(f"the model does not fit the {board.name}: {problem}")


def _advice(board: Board, unit: Unit) -> str:
    """The first smaller build that is measured to fit."""
    for options, source in _smaller(unit):
        try:
            needs = _fitting(board, Unit(source, unit.name, unit.queries, unit.label, SMALL))
        except (UnsupportedError, DoesNotFitError):
            continue
        return f"With {options} it fits, in {needs.flash:,} bytes of flash and {needs.ram:,} of RAM"
    fewer = "Export fewer queries, or shrink" if len(unit.queries) > 1 else "Shrink"
    return f"{fewer} the model with `spncompile prune`: no other option makes it fit"


def _smaller(unit: Unit) -> Iterator[tuple[str, Source]]:
    source, size = unit.source, "" if is_compact(unit.machine) else "--optimize size "
    if size:
        yield size.strip(), source
    if source.circuit.compact and source.options.precision.is_float and not source.is_streaming:
        yield f"{size}--streaming", StreamingSource(source.circuit, source.options)
    asked = source.options.max_error if isinstance(source, FixedSource) else 0.0
    for max_error in (DEFAULT_ERROR, 10 * DEFAULT_ERROR, 100 * DEFAULT_ERROR):
        if max_error > asked:
            try:
                coarser = FixedSource.within(source.circuit, max_error, source.options.passes)
            except UnsupportedError:
                return
            yield (
                f"{size}--precision fixed --max-error {max_error:g}" + ", and no --streaming," * source.is_streaming,
                coarser,
            )


def _summary(board: Board, unit: Unit, needs: Resources) -> str:
    parts = f"{needs.workspace:,} workspace, {needs.stack:,} stack, {needs.static_ram:,} static"
    return "\n".join(
        [
            f"{board.name}, built by {board.compiler.name} {LEVELS[goal(unit)]}:",
            f"  flash: {needs.flash:,} of {board.flash:,} bytes, with {unit.table_bytes:,} of tables",
            f"  RAM: {needs.ram:,} of {board.ram:,} bytes: {parts}",
            f"  needs from libgcc: {', '.join(needs.undefined) or 'nothing'}",
        ]
    )
