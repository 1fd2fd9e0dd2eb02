"""Runs a linked harness, which reads the file `in` and writes the file `out`."""

import subprocess

from spncompile.boards.board import ARM_SHIFT, Board
from spncompile.boards.build import PROGRAM, RUNTIME, Build
from spncompile.errors import DeviceError, DoesNotFitError, ToolchainError

FAULT, OVERFLOW = 70, 71  # exit statuses, as in runtime/boards/status.h


def emulate(build: Build, timeout: float) -> None:
    board = build.board
    command = _simavr(build) if board.family == "avr" else _qemu(board)
    try:
        done = subprocess.run(
            command, cwd=build.folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, check=False
        )
    except subprocess.TimeoutExpired:
        raise DeviceError(f"the program did not finish on the emulated {board.name} in {timeout:g} s") from None
    if done.returncode == OVERFLOW:
        raise DoesNotFitError(f"the stack overflowed the {board.ram} bytes of RAM of the emulated {board.name}")
    if done.returncode == FAULT:
        raise DeviceError(f"the program faulted on the emulated {board.name}")
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().partition("\n")[0] or f"exit status {done.returncode}"
        raise ToolchainError(f"the emulator of the {board.name} failed: {reason}")


def _qemu(board: Board) -> list[str]:
    options = {
        "machine": board.machine,
        "display": "none",
        "monitor": "none",
        "serial": "none",
        "semihosting-config": "enable=on,target=native",
        "icount": f"shift={ARM_SHIFT if board.family == 'arm' else 0},sleep=off",
        "kernel": PROGRAM,
    }
    command = [board.emulator.find(), *(word for name, value in options.items() for word in (f"-{name}", value))]
    if board.machine == "microbit":  # see bare.ld for why it has twice the RAM
        sizes = {"flash-size": -(-board.flash // 1024) * 1024, "sram-size": -(-board.ram // 1024) * 2048}
        command += [word for name, size in sizes.items() for word in ("-global", f"nrf51-soc.{name}={size}")]
    return command + ["-bios", "none"] * (board.family == "riscv")


def _simavr(build: Build) -> list[str]:
    build.call(build.board.emulator.find(), "-O1", str(RUNTIME / "simulator.c"), "-lsimavr", "-o", "simulator")
    build.tool("objcopy", "-O", "binary", "-j", ".text", "-j", ".data", PROGRAM, "flash")
    stack_limit = build.symbols(PROGRAM)["__heap_start"].address & 0xFFFF
    return [str(build.folder / "simulator"), build.board.machine, str(stack_limit)]
