"""The command line. Each command imports what it needs, so that `--help` is quick."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import spncompile as spn
from spncompile.errors import Error, InputError
from spncompile.targets import ENGINES, EXPORTERS

if TYPE_CHECKING:
    from spncompile.circuit import Circuit

Command = Callable[..., None]
STAGES = "circuit", "optimised", "dataflow", "schedule", "kernel", "llvm"


class Failure(click.ClickException):
    exit_code = 2  # 1 is kept for a mismatch


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(spn.__version__)
def main() -> None:
    """Compile probabilistic circuits to native code."""


def model_command(name: str) -> Callable[[Command], click.Command]:
    """A command whose first argument is a model file. It gets the circuit, and its errors become messages."""

    def decorate(function: Command) -> click.Command:
        @main.command(name)
        @click.argument("model", type=click.Path(path_type=Path))
        @click.option("--features", metavar="NAMES", help="The columns' names, in order and separated by commas.")
        @wraps(function)
        def command(model: Path, features: str | None, **options: Any) -> None:
            try:
                function(spn.load(model, features=None if features is None else _listed(features)), **options)
            except Error as error:
                raise Failure(str(error)) from None
            except BrokenPipeError:
                raise  # click ends quietly
            except OSError as error:
                raise Failure(f"{error.filename or 'the output'}: {error.strerror}") from None
            except MemoryError:
                raise Failure("there is not enough memory") from None

        return command

    return decorate


precision_option = click.option("--precision", type=click.Choice(["float32", "float64"]), default="float32")
label_option = click.option("--label", metavar="COLUMN", help="The class column, for predict_proba.")
header_option = click.option("--header/--no-header", default=None, help="Whether DATA has one.  [default: detect]")
queries_option = click.option(
    "--query", "queries", metavar="QUERY", multiple=True, default=["log_likelihood"], help="May be repeated."
)


@model_command("compile")
@click.option("-o", "--output", metavar="DIR", type=click.Path(path_type=Path), required=True)
@click.option("--target", type=click.Choice(list(EXPORTERS)), default="c")
@click.option("--name", help="Of the files, and the start of every symbol.  [default: the model file's name]")
@queries_option
@precision_option
@label_option
@click.option("--changeable", is_flag=True, help="Take the parameters as an argument, so that they can be replaced.")
def compile_command(circuit: Circuit, output: Path, name: str | None, label: str | None, **options: Any) -> None:
    """Write source code for MODEL."""
    if name is None:
        stem = click.get_current_context().params["model"].name.partition(".")[0]
        name = re.sub(r"^(?![A-Za-z])", "model_", re.sub(r"[^A-Za-z0-9]+", "_", stem)).rstrip("_")[:64]
    for path in spn.export(circuit, output, name=name, label=_column(circuit, label), **options):
        click.echo(path)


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


@model_command("verify")
@click.argument("data", required=False)
@click.option("--target", type=click.Choice(list(ENGINES)), default="c")
@queries_option
@precision_option
@header_option
@label_option
def verify_command(circuit: Circuit, data: str | None, header: bool | None, label: str | None, **options: Any) -> None:
    """Build MODEL, and compare its answers on DATA, or on rows drawn from it, with the reference evaluator's.

    The exit status is 1 on a mismatch.
    """
    from spncompile.data_files import read_rows

    x = None if data is None else read_rows(data, circuit, header)
    report = spn.verify(circuit, x, label=_column(circuit, label), **options)
    click.echo(report)
    sys.exit(0 if report else 1)


@model_command("inspect")
@click.option("--plot", metavar="FILE", type=click.Path(path_type=Path), help="Draw it: .svg, .png, .pdf or .dot.")
@click.option("--stage", type=click.Choice(STAGES), help="Print this stage of the compiler instead.")
@click.option("--query", default="log_likelihood", help="For --stage.")
@precision_option
@label_option
def inspect_command(
    circuit: Circuit, plot: Path | None, stage: str | None, query: str, precision: str, label: str | None
) -> None:
    """Describe MODEL: its size, its properties, and what the compiler removes."""
    if plot:
        from spncompile.plot import plot as draw

        draw(circuit, plot)
    if stage:
        from spncompile.stages import listing

        click.echo(listing(circuit, stage, query, precision, _column(circuit, label)))
    else:
        click.echo(spn.inspect(circuit))


@model_command("convert")
@click.option("-o", "--output", metavar="FILE", type=click.Path(path_type=Path), required=True)
def convert_command(circuit: Circuit, output: Path) -> None:
    """Save MODEL as a .spnz file."""
    spn.save(circuit, output)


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
        "label": lambda text: _column(circuit, text),
        "given": lambda text: [_column(circuit, column) for column in _listed(text)],
        "upper": read,
    }
    arguments = {name: parsers.get(name, int)(value) for name, value in arguments.items()}
    if data is not None and query != "entropy":
        arguments[{"sample": "evidence", "log_probability": "lower"}.get(query, "x")] = read(data)
    return arguments


def _listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")] if text else []


def _column(circuit: Circuit, text: str | None) -> int | None:
    """A column's name, or else its number."""
    from spncompile.rows import as_column

    if text is None:
        return None
    return as_column(circuit, int(text) if text.isdecimal() and text not in (circuit.features or ()) else text)
