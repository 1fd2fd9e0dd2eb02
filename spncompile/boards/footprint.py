"""What a source file costs on a board, according to the cross compiler."""

from collections.abc import Sequence
from dataclasses import dataclass

from spncompile.boards.board import Board, find_board
from spncompile.boards.build import GIVEN, OBJECT, Build, Files, compiled
from spncompile.boards.stack import worst_stack


@dataclass(frozen=True)
class Resources:
    """In bytes, for everything that the source exports, with the library routines that it pulls in."""

    flash: int  # code, tables and the initial values of static RAM
    static_ram: int
    workspace: int
    stack: int  # a bound for any call of any exported function, interrupts aside
    undefined: tuple[str, ...]  # the symbols that the object needs from elsewhere

    @property
    def ram(self) -> int:
        return self.static_ram + self.workspace + self.stack


def measure(
    board: Board | str,
    files: Files,
    source: str,
    optimize: str = "speed",
    *,
    workspace: str | None = None,
    libraries: Sequence[str] = (),
) -> Resources:
    """`workspace` is a type in the header that is named like `source`. The program need not fit the board."""
    with compiled(find_board(board), files, source, optimize) as build:
        symbols = build.symbols(OBJECT)
        undefined = sorted(name for name, symbol in symbols.items() if symbol.kind == "U")
        exported = [name for name, symbol in symbols.items() if symbol.kind.isupper() and symbol.kind != "U"]
        build.link(["-nostartfiles", "-Wl,--entry=0", *(f"-Wl,--undefined={name}" for name in exported)], libraries)
        flash, static_ram = build.sizes()
        stack = worst_stack(build, [name for name in exported if symbols[name].kind == "T"])
        workspace_bytes = _size_of(build, source.removesuffix(".c") + ".h", workspace) if workspace else 0
        return Resources(flash, static_ram, workspace_bytes, stack, tuple(undefined))


def _size_of(build: Build, header: str, type: str) -> int:
    (build.folder / "probe.c").write_text(f'#include "{GIVEN}/{header}"\n{type} probe;\n')
    build.gcc("-fno-common", "-c", "probe.c")
    return build.symbols("probe.o")["probe"].size
