"""Cross-compiles and links in a scratch folder."""

import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from spncompile import resources
from spncompile.boards.board import Board
from spncompile.errors import DoesNotFitError, InputError, ToolchainError
from spncompile.files import write_all

Files = Mapping[str, str | bytes]

LEVELS = {"size": "-Os", "speed": "-O2"}
COMMON = ("-ffp-contract=off", "-ffreestanding", "-ffunction-sections", "-fdata-sections")
RUNTIME = resources.folder("runtime") / "boards"
GIVEN = "given"  # the caller's files have a folder to themselves, so any name will do
OBJECT, PROGRAM = "object.o", "program.elf"
ORIGINS = {"arm": (0, 0x2000_0000), "riscv": (0x8000_0000, 0x8400_0000)}  # of flash and of RAM
PACKAGES = {  # by what a tool says when one is missing
    r"arm-none-eabi.*cannot find -l[cm]\b": "libnewlib-arm-none-eabi",
    r"avr.*(cannot find (-l|crt)|stdint\.h: No such|io\.h: No such)": "avr-libc",
    r"sim_avr\.h.*(No such|not found)|cannot find -lsimavr": "libsimavr-dev",
}

TOO_LARGE = r"(size of|type) .*too large|region .* overflowed.*|not within region.*|[\w.]+ has .* reach only \d+"


class Symbol(NamedTuple):
    kind: str  # nm's letter, a capital if the symbol is global
    address: int
    size: int


@dataclass(frozen=True)
class Build:
    """A folder that holds the caller's files and their object."""

    board: Board
    folder: Path

    def call(self, program: str, *arguments: str) -> str:
        command = [program, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            raise self._failure(Path(program).name, done.stderr)
        return done.stdout

    def tool(self, name: str, *arguments: str) -> str:
        return self.call(self.board.tool(name), *arguments)

    def gcc(self, *arguments: str) -> None:
        self.tool("gcc", *self.board.flags, "-std=gnu99", *COMMON, *arguments)

    def link(self, arguments: Sequence[str], libraries: Sequence[str]) -> None:
        """With room to spare, so that the caller can say by how much a program is too large."""
        board = self.board
        if board.family == "avr":  # avr-libc has the float helpers, and the linker a script for each chip
            script, symbols = [], {"__TEXT_REGION_LENGTH__": 2**22, "__DATA_REGION_LENGTH__": 0xFF00}
        else:
            flash, ram = ORIGINS[board.family]
            script = ["-nostdlib", "-T", str(RUNTIME / "bare.ld")]
            symbols = {"board_flash": flash, "board_stack_limit": ram, "board_ram_size": board.ram}
        definitions = [f"-Wl,--defsym={name}={value}" for name, value in symbols.items()]
        group = ["-Wl,--start-group", *(f"-l{name}" for name in [*libraries, "gcc"]), "-Wl,--end-group"]
        self.gcc(*definitions, *script, "-Wl,--gc-sections", *arguments, OBJECT, *group, "-o", PROGRAM)

    def symbols(self, file: str) -> dict[str, Symbol]:
        rows = (line.split() for line in self.tool("nm", "--portability", file).splitlines())
        return {name: Symbol(kind, *(int(n, 16) for n in [*rest, "0", "0"][:2])) for name, kind, *rest in rows}

    def sizes(self) -> tuple[int, int]:
        """The linked program's flash and static RAM."""
        text, data, bss = map(int, self.tool("size", PROGRAM).splitlines()[1].split()[:3])
        return text + data, data + bss

    def _failure(self, program: str, report: str) -> Exception:
        for pattern, package in PACKAGES.items():
            if re.search(pattern, f"{program} {report}", re.DOTALL):
                return ToolchainError(f"{program} lacks a library: install it (on Debian, the package {package})")
        if found := re.search(TOO_LARGE, report):
            return DoesNotFitError(f"the program does not fit the {self.board.name}: {found[0]}")
        lines = report.splitlines() or ["it gave no reason"]
        reasons = (line for line in lines if re.search("error:|undefined reference|cannot find|truncated", line))
        return ToolchainError(f"{program} failed: {next(reasons, lines[0])}")


@contextmanager
def compiled(board: Board, files: Files, source: str, optimize: str) -> Iterator[Build]:
    if optimize not in LEVELS:
        raise InputError(f"cannot optimise for {optimize!r}; choose from {', '.join(LEVELS)}")
    with tempfile.TemporaryDirectory() as folder:
        write_all(Path(folder), _compile(board, tuple(files.items()), source, optimize))
        write_all(Path(folder, GIVEN), files)
        yield Build(board, Path(folder))


@lru_cache(maxsize=2)  # a program is often measured and then run
def _compile(board: Board, files: tuple[tuple[str, str | bytes], ...], source: str, optimize: str) -> Files:
    """The object, and what gcc reports about its frames and calls."""
    with tempfile.TemporaryDirectory() as folder:
        write_all(Path(folder, GIVEN), dict(files))
        reports = ("-fstack-usage", "-fdump-ipa-cgraph=object.calls")
        Build(board, Path(folder)).gcc(LEVELS[optimize], *reports, "-c", f"{GIVEN}/{source}", "-o", OBJECT)
        return {path.name: path.read_bytes() for path in Path(folder).glob("object.*")}
