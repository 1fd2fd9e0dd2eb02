"""`spncompile bound`."""

from decimal import ROUND_FLOOR, Decimal, localcontext
from pathlib import Path

import click

import spncompile as spn
from spncompile.cli.common import errors_as_messages, new_model_path


@click.command("bound")
@click.argument("model", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(path_type=Path),
    callback=new_model_path,
    help="A .spnz file for the circuit.",
)
@click.option("--width", type=click.IntRange(1), help="The most sums per variable.  [default: from the model's graph]")
@click.option("--seed", type=click.IntRange(0), default=0)
def bound_command(model: Path, output: Path | None, width: int | None, seed: int) -> None:
    """Fit a circuit to MODEL, a binary graphical model in UAI format, and print a lower bound on log Z, in nats."""
    with errors_as_messages():
        result = spn.bound(model, width=width, seed=seed)
        if output:
            spn.save(result.circuit, output)
        circuit = result.circuit
        click.echo(f"circuit: {circuit.variables:,} variables, width {result.width:,}, {circuit.edges:,} edges")
        click.echo(f"mean field: {_rounded_down(result.mean_field)}")
        click.echo(f"lower bound on log Z: {_rounded_down(result.elbo)}")


def _rounded_down(bound: float) -> str:
    with localcontext(rounding=ROUND_FLOOR):
        return f"{Decimal(bound):.6f}"
