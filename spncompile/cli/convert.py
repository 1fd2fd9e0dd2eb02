"""`spncompile convert`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

import spncompile as spn
from spncompile.cli.common import (
    model_command,
)

if TYPE_CHECKING:
    from spncompile.circuit import Circuit


@model_command("convert")
@click.option("-o", "--output", metavar="FILE", type=click.Path(path_type=Path), required=True)
def convert_command(circuit: Circuit, output: Path) -> None:
    """Save MODEL as a .spnz file."""
    spn.save(circuit, output)
