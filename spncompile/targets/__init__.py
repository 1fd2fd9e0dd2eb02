"""The targets. Each is imported only when it is asked for."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spncompile.errors import UnsupportedError

if TYPE_CHECKING:
    from spncompile.targets.base import Engine

ENGINES = {
    "cpu": "cpu.CpuEngine",
    "c": "c.CEngine",
    "cuda": "cuda.engine.CudaEngine",
    "cuda-emulated": "cuda.emulated.EmulatedEngine",
}
EXPORTERS = {"c": "c_source.files", "cuda": "cuda.source.files"}


def engine_type(target: str) -> "type[Engine]":
    return _choose(ENGINES, target, "compile for")


def export(
    circuit: Any,
    folder: str | Path,
    target: str = "c",
    name: str = "model",
    queries: Sequence[str] = ("log_likelihood",),
    *,
    precision: str = "float32",
    label: int | str | None = None,
    changeable: bool = False,
    passes: bool = True,
) -> list[Path]:
    """Writes source code for the circuit into `folder`, and gives the paths. A failure leaves the folder as it was."""
    from spncompile.files import write_all
    from spncompile.program import Source
    from spncompile.rows import as_column

    source = Source.of(circuit, precision, passes, changeable)
    column = None if label is None else as_column(source.circuit, label)
    wanted = list(dict.fromkeys([queries] if isinstance(queries, str) else queries))
    return write_all(Path(folder), _choose(EXPORTERS, target, "export")(source, name, wanted, column))


def _choose(table: dict[str, str], target: str, verb: str) -> Any:
    if target not in table:
        raise UnsupportedError(f"cannot {verb} target {target!r}; choose from {', '.join(table)}")
    module, name = table[target].rsplit(".", 1)
    return getattr(import_module(f"{__name__}.{module}"), name)
