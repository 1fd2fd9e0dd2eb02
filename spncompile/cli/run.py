"""`spncompile run`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import spncompile as spn
from spncompile.cli.common import (
    column,
    header_option,
    label_option,
    listed,
    model_command,
    precision_option,
)
from spncompile.errors import InputError
from spncompile.targets import ENGINES

if TYPE_CHECKING:
    from spncompile.circuit import Circuit


@model_command("run")
@click.argument("data", required=False)
@click.option("--query", default="log_likelihood")
@click.option("--target", type=click.Choice(list(ENGINES)), default="cpu")
@click.option("-o", "--output", metavar="FILE", type=click.Path(path_type=Path), help="Instead of standard output.")
@precision_option
@header_option
@label_option
@click.option("--given", metavar="COLUMNS", help="For log_conditional: names or numbers, separated by commas.")
@click.option("--upper", metavar="FILE", help="For log_probability: the upper bounds. DATA has the lower ones.")
@click.option("--count", type=click.IntRange(0, 10**12), help="For sample: how many rows to draw.")
@click.option("--seed", type=click.IntRange(0), help="For sample.")
@click.option("--threads", type=click.IntRange(1), help="[default: all cores]")
def run_command(
    circuit: Circuit,
    data: str | None,
    query: str,
    target: str,
    output: Path | None,
    precision: str,
    header: bool | None,
    threads: int | None,
    **extras: Any,
) -> None:
    """Answer a query for each row of DATA: a CSV, TSV or .npy file, or - for standard input.

    Prints one line per row, with no header. An empty cell, NA or ? is a missing value.
    """
    import numpy as np

    from spncompile import support
    from spncompile.data_files import formatted, read_rows
    from spncompile.files import replacing

    support.require(circuit, query)
    arguments = _query_arguments(circuit, query, data, extras, lambda path: read_rows(path, circuit, header))
    result = getattr(spn.compile(circuit, target, precision, threads), query)(**arguments)
    parts = result.values() if isinstance(result, dict) else result if isinstance(result, tuple) else None
    lines = formatted(np.atleast_1d(result) if parts is None else np.hstack(list(parts)))
    if output is None:
        sys.stdout.buffer.writelines(lines)
        sys.stdout.buffer.flush()
        return
    with replacing(output) as stream:
        stream.writelines(lines)


def _query_arguments(
    circuit: Circuit, query: str, data: str | None, extras: dict[str, Any], read: Callable[[str], Any]
) -> dict[str, Any]:
    owners = {"label": "predict_proba", "given": "log_conditional", "upper": "log_probability"}
    arguments = {name: value for name, value in extras.items() if value is not None}
    for name in arguments:
        if (owner := owners.get(name, "sample")) != query:
            raise InputError(f"--{name} is only for --query {owner}")
    for name in ("given", "upper"):
        if owners[name] == query and name not in arguments:
            raise InputError(f"{query} needs --{name}")
    if data is None and query not in ("sample", "entropy"):
        raise InputError(f"{query} needs a DATA file")
    parsers: dict[str, Callable[[Any], Any]] = {
        "label": lambda text: column(circuit, text),
        "given": lambda text: [column(circuit, item) for item in listed(text)],
        "upper": read,
    }
    arguments = {name: parsers.get(name, int)(value) for name, value in arguments.items()}
    if data is not None and query != "entropy":
        arguments[{"sample": "evidence", "log_probability": "lower"}.get(query, "x")] = read(data)
    return arguments
