"""The targets. Each is imported only when it is asked for."""

from collections.abc import Container, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spncompile.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from spncompile.program import Source
    from spncompile.targets.base import Engine

ENGINES = {
    "cpu": "cpu.CpuEngine",
    "c": "c.CEngine",
    "cuda": "cuda.engine.CudaEngine",
    "cuda-emulated": "cuda.emulated.EmulatedEngine",
    "hls": "hls.HlsEngine",
    "verilog": "verilog.VerilogEngine",
}
EXPORTERS = {"c": "c_project.files", "cuda": "cuda.source.files", "hls": "hls.files", "verilog": "verilog.files"}
PRECISIONS = {  # the first is the default
    "cpu": ("float32", "float64", "fixed"),
    "c": ("float32", "float64", "fixed"),
    "cuda": ("float32", "float64"),
    "cuda-emulated": ("float32", "float64"),
    "hls": ("fixed", "float32"),
    "verilog": ("fixed",),
}
# The keywords of a target's `Engine.machine` and of its exporter, and then those of its exporter alone.
OPTIONS = {"c": ("optimize", "board"), "hls": ("reuse", "clock"), "verilog": ("clock",)}
EXPORT_OPTIONS = {"c": ("layout", "flash", "ram"), "hls": ("part", "interface"), "verilog": ("part",)}


def engine_type(target: str, options: Container[str] = ()) -> "type[Engine]":
    return _choose(ENGINES | ({"c": "board.BoardEngine"} if "board" in options else {}), target, "compile for")


def export(
    circuit: Any,
    folder: str | Path,
    target: str = "c",
    name: str = "model",
    queries: Sequence[str] = ("log_likelihood",),
    *,
    precision: str | None = None,
    max_error: float | None = None,
    label: int | str | None = None,
    changeable: bool = False,
    passes: bool = True,
    streaming: bool = False,
    **options: Any,
) -> "Exported":
    """Writes source code for the circuit into `folder`, and gives the paths. A failure leaves the folder as it was."""
    from spncompile.files import write_all
    from spncompile.rows import as_column

    exporter = _choose(EXPORTERS, target, "export")
    source = source_for(circuit, target, precision, max_error, passes, changeable, streaming)
    column = None if label is None else as_column(source.circuit, label)
    wanted = list(dict.fromkeys([queries] if isinstance(queries, str) else queries))
    if target == "c" and "update" in wanted and not streaming:
        from spncompile.targets.c_update import files as exporter
    files = exporter(source, name, wanted, column, **options_for(target, options, EXPORT_OPTIONS.get(target, ())))
    paths = Exported(write_all(Path(folder), files))
    paths.report = getattr(files, "report", "")
    return paths


class Exported(list[Path]):
    """The paths that were written."""

    report = ""  # what the compiler proved, measured or estimated


class Files(dict[str, str | bytes]):
    """What an exporter gives if it has something to report."""

    report = ""


def source_for(
    circuit: Any,
    target: str,
    precision: str | None,
    max_error: float | None,
    passes: bool,
    changeable: bool,
    streaming: bool = False,
) -> "Source":
    """From a user's arguments."""
    from spncompile.circuit import as_circuit
    from spncompile.firmware.streaming import StreamingSource
    from spncompile.program import Source
    from spncompile.support import require_plain

    offered = PRECISIONS[target]
    precision = precision or (offered[0] if max_error is None else "fixed")
    if precision not in offered:
        raise UnsupportedError(f"target {target!r} has no precision {precision!r}; choose from {', '.join(offered)}")
    if streaming and (target != "c" or precision == "fixed" or changeable):
        raise UnsupportedError("streaming is for target 'c' in floating point, and cannot be changeable")
    if precision == "fixed" or "float64" not in offered:  # a network is evaluated in float64
        require_plain(as_circuit(circuit), "fixed point" if "float64" in offered else f"target {target!r}")
    if precision != "fixed":
        if max_error is not None:
            raise InputError(f"max_error is for precision 'fixed', not {precision!r}")
        return (StreamingSource if streaming else Source).of(circuit, precision, passes, changeable)
    if changeable:
        raise UnsupportedError("fixed point cannot be changeable: its words and its bound follow from the parameters")

    from spncompile.fixed.program import FixedSource

    return FixedSource.within(circuit, max_error, passes)


def options_for(target: str, options: dict[str, Any], others: Sequence[str] = ()) -> dict[str, Any]:
    """Those that were given, which must all be the target's."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if name not in (*OPTIONS.get(target, ()), *others):
            raise InputError(f"target {target!r} has no option {name!r}")
    return given


def _choose(table: dict[str, str], target: str, verb: str) -> Any:
    if target not in table:
        raise UnsupportedError(f"cannot {verb} target {target!r}; choose from {', '.join(table)}")
    module, name = table[target].rsplit(".", 1)
    return getattr(import_module(f"{__name__}.{module}"), name)
