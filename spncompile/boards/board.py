"""The boards, and the tools that each needs."""

import shutil
from dataclasses import dataclass
from typing import NamedTuple

from spncompile.errors import ToolchainError, UnsupportedError

KB = 1024


class Tool(NamedTuple):
    name: str
    package: str  # Debian's

    def find(self) -> str:
        if not (path := shutil.which(self.name)):
            raise ToolchainError(f"{self.name} was not found: install it (on Debian, the package {self.package})")
        return path


class Clock(NamedTuple):
    """A fine counter that resolves one count and wraps, and a coarse one that tells how often it wrapped."""

    fine_bits: int
    fine_per_count: float
    coarse_per_count: float


@dataclass(frozen=True)
class Board:
    """`dataclasses.replace` gives one with other sizes; under QEMU, up to 4 MB of flash and 2 MB of RAM."""

    name: str
    family: str  # names the start-up code in runtime/boards, and the instruction set
    flash: int
    ram: int
    flags: tuple[str, ...]
    compiler: Tool
    emulator: Tool
    machine: str  # the emulator's name for it
    clock: Clock
    counts: str = "instructions"
    return_count: int = 1  # what a return instruction adds to the count
    return_bytes: int = 0  # what a call instruction pushes
    has_double: bool = True

    def tool(self, name: str) -> str:
        """The path of gcc, or of one of the binutils that come with it."""
        return Tool(self.compiler.name.removesuffix("gcc") + name, self.compiler.package).find()


ARM_SHIFT = 8  # QEMU gives an instruction 2**shift nanoseconds, so that SysTick ticks several times in each


def _cortex(name: str, flash: int, ram: int, flags: str, machine: str, systick_hz: float, coarse_hz: float) -> Board:
    seconds = 2**ARM_SHIFT / 1e9
    compiler, emulator = Tool("arm-none-eabi-gcc", "gcc-arm-none-eabi"), Tool("qemu-system-arm", "qemu-system-arm")
    clock = Clock(24, systick_hz * seconds, coarse_hz * seconds)
    return Board(
        name, "arm", flash, ram, (f"-mcpu={name}", "-mthumb", *flags.split()), compiler, emulator, machine, clock
    )


def _avr(name: str, flash: int, ram: int, address_bytes: int) -> Board:
    return Board(
        name,
        "avr",
        flash,
        ram,
        (f"-mmcu={name}",),
        Tool("avr-gcc", "gcc-avr"),
        Tool("cc", "gcc"),  # builds the simulator on libsimavr
        name,
        Clock(32, 1, 2**-16),
        counts="cycles",
        return_count=2 + address_bytes,
        return_bytes=address_bytes,
        has_double=False,
    )


BOARDS = {
    board.name: board
    for board in (
        # The sizes are those of an nRF51822, an STM32F407 and a GD32VF103.
        _cortex("cortex-m0", 256 * KB, 16 * KB, "", "microbit", 16e6, 31250),
        _cortex("cortex-m4", 1024 * KB, 128 * KB, "-mfpu=fpv4-sp-d16 -mfloat-abi=hard", "mps2-an386", 25e6, 100),
        Board(
            "rv32imac",
            "riscv",
            128 * KB,
            32 * KB,
            ("-misa-spec=2.2", "-march=rv32imac", "-mabi=ilp32"),
            Tool("riscv64-unknown-elf-gcc", "gcc-riscv64-unknown-elf"),
            Tool("qemu-system-riscv32", "qemu-system-misc"),
            "virt",
            Clock(32, 1, 0.01),
        ),
        _avr("atmega328p", 32 * KB, 2 * KB, address_bytes=2),
        _avr("atmega2560", 256 * KB, 8 * KB, address_bytes=3),
    )
}


def find_board(board: Board | str) -> Board:
    if isinstance(board, Board):
        return board
    if not isinstance(board, str) or board not in BOARDS:
        raise UnsupportedError(f"there is no board {board!r}; choose from {', '.join(BOARDS)}")
    return BOARDS[board]
