"""`spncompile verify`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

import spncompile as spn
from spncompile.cli.common import column, header_option, label_option, model_command, queries_option
from spncompile.cli.targets import build_options
from spncompile.targets import ENGINES

if TYPE_CHECKING:
    from spncompile.circuit import Circuit


@model_command("verify")
@click.argument("data", required=False)
@click.option("--target", type=click.Choice(list(ENGINES)), default="c")
@queries_option
@build_options
@header_option
@label_option
def verify_command(circuit: Circuit, data: str | None, header: bool | None, label: str | None, **options: Any) -> None:
    """Build MODEL, and compare its answers on DATA, or on rows drawn from it, with the reference evaluator's.

    The exit status is 1 on a mismatch.
    """
    from spncompile.data.reading import read_rows

    x = None if data is None else read_rows(data, circuit, header)
    report = spn.verify(circuit, x, label=column(circuit, label), **options)
    click.echo(report)
    sys.exit(0 if report else 1)
