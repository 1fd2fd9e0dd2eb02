"""`spncompile prune`."""

from __future__ import annotations

import math
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

import spncompile as spn
from spncompile.cli.common import header_option, model_command, new_model_option

if TYPE_CHECKING:
    from spncompile.arrays import Array
    from spncompile.circuit import Circuit

TIMED_ROWS, TIMED_SECONDS = 2048, 0.3


@model_command("prune")
@click.argument("data")
@new_model_option
@click.option("--max-loss", metavar="NATS", type=click.FloatRange(0), default=0.05, help="In log-likelihood per row.")
@click.option("--seed", type=click.IntRange(0), default=0)
@header_option
def prune_command(circuit: Circuit, data: str, output: Path, max_loss: float, seed: int, header: bool | None) -> None:
    """Remove the edges of MODEL that the rows of DATA use least, and report the loss and the gain."""
    from spncompile.data_files import read_rows
    from spncompile.learn.pruning import shrink, size_of

    rows = read_rows(data, circuit, header)
    result = shrink(circuit, rows, max_loss, seed=seed)
    spn.save(result.circuit, output)
    among = "held-out rows" if result.is_held_out else "rows, which are too few to hold some out"
    bound = (
        f"{result.bound:.4g} nats per row" if result.bound < math.inf else "none, as some row's pruned flow reaches 1"
    )
    click.echo(f"loss: {result.loss:.4g} nats per row, on {result.rows:,} {among}")
    click.echo(f"bound: {bound} (pruned flow per row: {result.flow:.4g})")
    before, after = size_of(circuit)._asdict(), size_of(result.circuit)._asdict()
    before["bytes of tables in C"], after["bytes of tables in C"] = map(_table_bytes, [circuit, result.circuit])
    before["rows per second"], after["rows per second"] = _speeds([circuit, result.circuit], rows[:TIMED_ROWS])
    for name, old in before.items():
        click.echo(f"{name.replace('_', ' ')}: {old:,} -> {after[name]:,} ({after[name] / old if old else 1:.0%})")


def _table_bytes(circuit: Circuit) -> int:
    """Of the log-likelihood in exported C."""
    from spncompile.kernel import Type
    from spncompile.program import Options, Source
    from spncompile.targets.c_source import MACHINE

    program = Source(circuit, Options()).program("log_likelihood", Type.F32, MACHINE)
    return sum(table.nbytes for table in program.schedule.tables.values())


def _speeds(circuits: list[Circuit], rows: Array) -> list[int]:
    """On one core, taking turns, at their quickest."""
    import numpy as np

    rows = np.resize(rows, (TIMED_ROWS, rows.shape[1]))
    models, quickest = [spn.compile(circuit, threads=1) for circuit in circuits], [math.inf] * len(circuits)
    for model in models:
        model.log_likelihood(rows)
    deadline = time.perf_counter() + TIMED_SECONDS
    while math.inf in quickest or time.perf_counter() < deadline:
        for at, model in enumerate(models):
            start = time.perf_counter()
            model.log_likelihood(rows)
            quickest[at] = min(quickest[at], time.perf_counter() - start)
    return [round(len(rows) / seconds) for seconds in quickest]
