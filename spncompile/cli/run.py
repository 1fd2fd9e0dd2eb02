"""`spncompile run`."""

from __future__ import annotations

import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import spncompile as spn
from spncompile.cli.common import column, header_option, label_option, listed, model_command
from spncompile.cli.targets import precision_options
from spncompile.errors import InputError
from spncompile.targets import ENGINES

if TYPE_CHECKING:
    from spncompile.arrays import Array
    from spncompile.circuit import Circuit
    from spncompile.compiled.model import Model


@model_command("run")
@click.argument("data", required=False)
@click.option("--query", default="log_likelihood")
@click.option("--target", type=click.Choice(list(ENGINES)), default="cpu")
@click.option("-o", "--output", metavar="FILE", type=click.Path(path_type=Path), help="Instead of standard output.")
@precision_options
@header_option
@click.option("--names", is_flag=True, help="Print a header line above the results.")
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
    precision: str | None,
    max_error: float | None,
    header: bool | None,
    names: bool,
    threads: int | None,
    **extras: Any,
) -> None:
    """Answer a query for each row of DATA: a CSV, TSV, Parquet or .npy file, or - for standard input.

    Prints one line per row. An empty cell, NA or ? is a missing value.
    """
    from spncompile import support
    from spncompile.data import results
    from spncompile.files import replacing

    support.require(circuit, query)
    arguments = _query_arguments(circuit, query, data, extras)
    model = spn.compile(circuit, target, precision, threads, max_error=max_error)
    with nullcontext(sys.stdout.buffer) if output is None else replacing(output) as stream:
        for at, answer in enumerate(_answers(model, query, data, header, arguments)):
            if names and not at:
                stream.write(results.heading(circuit, query, arguments.get("label")))
            stream.writelines(results.lines(circuit, query, answer))
        stream.flush()


def _query_arguments(circuit: Circuit, query: str, data: str | None, extras: dict[str, Any]) -> dict[str, Any]:
    owners = {"label": "predict_proba", "given": "log_conditional", "upper": "log_probability"}
    arguments = {name: value for name, value in extras.items() if value is not None}
    for name in arguments:
        if (owner := owners.get(name, "sample")) != query:
            raise InputError(f"--{name} is only for --query {owner}")
    for name in ("given", "upper"):
        if owners[name] == query and name not in arguments:
            raise InputError(f"{query} needs --{name}")
    if data is None and query != "entropy" and "count" not in arguments:
        raise InputError(f"{query} needs a DATA file" + " or --count" * (query == "sample"))
    if "label" in arguments:
        arguments["label"] = column(circuit, arguments["label"])
    if "given" in arguments:
        arguments["given"] = [column(circuit, item) for item in listed(arguments["given"])]
    return arguments


def _answers(
    model: Model, query: str, data: str | None, header: bool | None, arguments: dict[str, Any]
) -> Iterator[Any]:
    """A part of the rows at a time."""
    from spncompile.data.reading import PART_CELLS, read_rows, streamed_rows
    from spncompile.rows import as_evidence

    circuit, answer, seed = model.circuit, getattr(model, query), arguments.get("seed", secrets.randbits(63))
    if query == "entropy":
        yield answer()
    elif "count" in arguments:
        rows, _ = as_evidence(circuit, arguments["count"], data and read_rows(data, circuit, header))
        step = max(PART_CELLS // circuit.variables, 1)
        for done, x in _counted((rows[start : start + step] for start in range(0, len(rows), step)), len(rows)):
            yield answer(evidence=x, seed=seed, first_row=done)
    else:
        with streamed_rows(str(data), circuit, header) as stream:
            parts = _counted(*stream)
            if query == "flows":
                yield sum(answer(x) for _, x in parts)
            elif query == "log_probability":
                with streamed_rows(arguments["upper"], circuit, header) as upper:
                    yield from starmap(answer, _in_step((x for _, x in parts), upper.parts))
            elif query == "sample":
                yield from (answer(evidence=x, seed=seed, first_row=done) for done, x in parts)
            else:
                yield from (answer(x, **arguments) for _, x in parts)


def _in_step(lower: Iterable[Array], upper: Iterator[Array]) -> Iterator[tuple[Array, Array]]:
    """Pairs of equally long parts."""
    import numpy as np

    held = next(upper)
    for part in lower:
        while len(held) < len(part):
            if (more := next(upper, None)) is None:
                raise InputError("--upper has fewer rows than DATA")
            held = np.concatenate([held, more])
        yield part, held[: len(part)]
        held = held[len(part) :]
    if len(held) or any(map(len, upper)):
        raise InputError("--upper has more rows than DATA")


def _counted(parts: Iterable[Array], total: int | None) -> Iterator[tuple[int, Array]]:
    """Each part with the number of rows before it."""
    done, bar = 0, None
    with ExitStack() as stack:
        for part in parts:
            if done and bar is None:  # a single part is over before tqdm has been imported
                from spncompile.progress import progress

                bar = stack.enter_context(progress(None, "run", total, " rows", initial=done, unit_scale=True))
            yield done, part
            done += len(part)
            if bar is not None:
                bar.update(len(part))
