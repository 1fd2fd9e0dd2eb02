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
    from spncompile.compiled.model import Model

TIMED_ROWS, TURNS, TURN_SECONDS = 2048, 5, 0.03


@model_command("prune")
@click.argument("data")
@new_model_option
@click.option("--max-loss", metavar="NATS", type=click.FloatRange(0), default=0.05, help="In log-likelihood per row.")
@click.option("--seed", type=click.IntRange(0), default=0)
@header_option
def prune_command(circuit: Circuit, data: str, output: Path, max_loss: float, seed: int, header: bool | None) -> None:
    """Remove the edges of MODEL that the rows of DATA use least, and report the loss and the gain."""
    from spncompile.data.reading import read_rows
    from spncompile.learn.pruning import shrink, size_of

    rows = read_rows(data, circuit, header)
    result = shrink(circuit, rows, max_loss, seed=seed)
    before, after = size_of(circuit)._asdict(), size_of(result.circuit)._asdict()
    before["bytes of tables in C"], after["bytes of tables in C"] = map(_table_bytes, [circuit, result.circuit])
    before["rows per second"], after["rows per second"] = _speeds([circuit, result.circuit], rows[:TIMED_ROWS])
    spn.save(result.circuit, output)
    bound = (
        f"{result.bound:.4g} nats per row" if result.bound < math.inf else "none, as some row's pruned flow reaches 1"
    )
    click.echo(f"loss: {result.loss:.4g} nats per row, on {result.rows:,} held-out rows")
    click.echo(f"loss on fresh rows: probably at most {result.fresh_loss:.4g} nats per row")
    click.echo(f"bound: {bound} (pruned flow per row: {result.flow:.4g})")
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
    """On one core, in the quickest of several turns. It counts CPU time, which other programs disturb less."""
    import numpy as np

    def speed(model: Model) -> int:
        start, calls = time.thread_time(), 0
        while (taken := time.thread_time() - start) < TURN_SECONDS:
            model.log_likelihood(rows)
            calls += 1
        return round(calls * len(rows) / taken)

    rows, models = np.resize(rows, (TIMED_ROWS, rows.shape[1])), [spn.compile(c, threads=1) for c in circuits]
    return list(map(max, zip(*(list(map(speed, models)) for _ in range(TURNS)), strict=True)))
