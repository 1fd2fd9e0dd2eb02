"""`spncompile train` and `spncompile grow`, which improve a model that exists."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import spncompile as spn
from spncompile.cli.common import header_option, model_command, new_model_option

if TYPE_CHECKING:
    from spncompile.circuit import Circuit

seed_option = click.option("--seed", type=click.IntRange(0), default=0)
held_out_option = click.option(
    "--held-out", metavar="SHARE", type=float, default=0.1, help="Of the rows, to decide when to stop."
)


@model_command("train")
@click.argument("data")
@new_model_option
@click.option("--hard", is_flag=True, help="Each row follows only its best child of each sum.")
@click.option("--batch", metavar="ROWS", type=click.IntRange(1), help="Rows per update.  [default: all; 32 if online]")
@click.option("--online", is_flag=True, help="Keep a running average of the statistics.")
@click.option("--epochs", type=click.IntRange(0), default=100, help="The most passes over the rows.")
@click.option("--pseudocount", type=float, default=1.0, help="Imaginary rows per sum and discrete leaf.")
@held_out_option
@seed_option
@header_option
def train_command(circuit: Circuit, **options: Any) -> None:
    """Refit the weights and leaves of MODEL to the rows of DATA, by EM."""
    _improve(spn.learn.em, circuit, **options)


@model_command("grow")
@click.argument("data")
@new_model_option
@click.option("--rounds", type=click.IntRange(1), default=3, help="The most rounds.")
@click.option("--fraction", type=float, default=0.75, help="Of the edges, to prune before the rest is quadrupled.")
@click.option("--epochs", type=click.IntRange(0), default=20, help="The most passes over the rows in a round.")
@held_out_option
@seed_option
@header_option
def grow_command(circuit: Circuit, **options: Any) -> None:
    """Improve MODEL on the rows of DATA, by rounds of pruning, growing and EM."""
    _improve(spn.learn.prune_and_grow, circuit, **options)


def _improve(
    learner: Callable[..., Circuit], circuit: Circuit, data: str, output: Path, header: bool | None, **settings: Any
) -> None:
    from spncompile.data.reading import read_rows
    from spncompile.learn.pruning import require_one_output, size_of
    from spncompile.learn.stopping import Score

    require_one_output(circuit)
    rows = read_rows(data, circuit, header)
    better = learner(circuit, rows, **settings)
    before, after = (Score.of(spn.compile(c).log_likelihood(rows)) for c in (circuit, better))
    spn.save(better, output)
    among = f"all {len(rows):,} rows" if after.possible == len(rows) else f"the {after.possible:,} possible rows"
    click.echo(f"log-likelihood per row: {before.mean:.6g} -> {after.mean:.6g}, on {among}")
    click.echo(f"weighted edges: {size_of(circuit).weighted_edges:,} -> {size_of(better).weighted_edges:,}")
