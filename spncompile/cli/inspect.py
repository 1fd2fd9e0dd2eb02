"""`spncompile inspect`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import spncompile as spn
from spncompile.cli.common import column, label_option, model_command
from spncompile.cli.targets import precision_options

if TYPE_CHECKING:
    from spncompile.circuit import Circuit


STAGES = "circuit", "optimised", "dataflow", "schedule", "kernel", "llvm"


@model_command("inspect")
@click.option("--plot", metavar="FILE", type=click.Path(path_type=Path), help="Draw it: .svg, .png, .pdf or .dot.")
@click.option("--stage", type=click.Choice(STAGES), help="Print this stage of the compiler instead.")
@click.option("--query", default="log_likelihood", help="For --stage.")
@precision_options
@label_option
def inspect_command(
    circuit: Circuit, plot: Path | None, stage: str | None, query: str, label: str | None, **precision: Any
) -> None:
    """Describe MODEL: its size, its properties, and what the compiler removes."""
    if plot:
        from spncompile.plot import plot as draw

        draw(circuit, plot)
    if stage:
        from spncompile.stages import listing

        click.echo(listing(circuit, stage, query, column(circuit, label), **precision))
    else:
        click.echo(spn.inspect(circuit))
