"""`spncompile compile`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import spncompile as spn
from spncompile.cli.common import column, label_option, model_command, queries_option
from spncompile.cli.targets import build_options, project_options
from spncompile.targets import EXPORTERS

if TYPE_CHECKING:
    from spncompile.circuit import Circuit


@model_command("compile")
@click.option("-o", "--output", metavar="DIR", type=click.Path(path_type=Path), required=True)
@click.option("--target", type=click.Choice(list(EXPORTERS)), default="c")
@click.option("--name", help="Of the files, and the start of every symbol.  [default: the model file's name]")
@queries_option
@build_options
@project_options
@label_option
@click.option("--changeable", is_flag=True, help="Take the parameters as an argument, so that they can be replaced.")
def compile_command(circuit: Circuit, output: Path, name: str | None, label: str | None, **options: Any) -> None:
    """Write source code for MODEL."""
    if name is None:
        stem = click.get_current_context().params["model"].name.partition(".")[0]
        name = re.sub(r"^(?![A-Za-z])", "model_", re.sub(r"[^A-Za-z0-9]+", "_", stem)).rstrip("_")[:64]
    paths = spn.export(circuit, output, name=name, label=column(circuit, label), **options)
    click.echo("\n".join([*map(str, paths), *paths.report.splitlines()]))
