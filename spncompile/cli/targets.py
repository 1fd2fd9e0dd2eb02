"""The options that say how a target builds a model. None of them has a default here: each target has its own."""

import re
from collections.abc import Callable
from typing import Any

import click

from spncompile.cli.common import Command


class Bytes(click.ParamType):  # type: ignore[type-arg]
    name = "bytes"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not (parts := re.fullmatch(r"(\d+(?:\.\d+)?) ?(|k|m)(?:i?b)?", str(value).strip().lower())):
            self.fail(f"{value!r} is not a size, such as 2048, 32k or 1M", param, ctx)
        return int(float(parts[1]) * 1024 ** ["", "k", "m"].index(parts[2]))


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


precision_options = together(
    click.option("--precision", type=click.Choice(["float32", "float64", "fixed"]), help="[default: the target's]"),
    click.option("--max-error", metavar="NATS", type=float, help="The bound to prove in fixed point.  [default: 0.01]"),
)
build_options = together(
    precision_options,
    click.option("--optimize", type=click.Choice(["size", "speed"]), help="C for firmware: tables, or inline code."),
    click.option("--streaming", is_flag=True, help="C for a HyperSPN, with its decoder in place of its weights."),
    click.option("--board", help="cortex-m0, cortex-m4, rv32imac, atmega328p or atmega2560."),
    click.option("--reuse", metavar="N", type=int, help="For hls: the clocks that a row may take.  [default: 1]"),
    click.option("--clock", metavar="NS", type=float, help="For hls and verilog: the period.  [default: 5]"),
)
project_options = together(
    click.option("--flash", type=Bytes(), help="A budget, such as 32k.  [default: the board's]"),
    click.option("--ram", type=Bytes(), help="A budget for the workspace and the stack.  [default: the board's]"),
    click.option("--layout", type=click.Choice(["flat", "arduino"]), help="arduino is also for PlatformIO."),
    click.option("--part", help="The FPGA that the design must fit.  [default: xcvu13p-flga2577-2-e]"),
    click.option("--interface", type=click.Choice(["axis", "m_axi"]), help="For hls: the ports.  [default: axis]"),
)
