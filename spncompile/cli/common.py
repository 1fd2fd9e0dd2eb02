"""What the commands share: the model argument, common options, and errors as messages."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import spncompile as spn
from spncompile.errors import DataWarning, Error

if TYPE_CHECKING:
    from spncompile.circuit import Circuit

Command = Callable[..., None]

MOST_WARNINGS = 10


class Failure(click.ClickException):
    exit_code = 2  # 1 is kept for a mismatch


@contextmanager
def errors_as_messages() -> Iterator[None]:
    try:
        with _warnings_as_messages():
            yield
    except Error as error:
        raise Failure(str(error)) from None
    except BrokenPipeError:
        raise  # click ends quietly
    except OSError as error:
        raise Failure(f"{error.filename or 'the output'}: {error.strerror}") from None
    except MemoryError:
        raise Failure("there is not enough memory") from None


@contextmanager
def _warnings_as_messages() -> Iterator[None]:
    shown = count(1)

    def show(message: Any, *_: Any, **__: Any) -> None:
        if (number := next(shown)) <= MOST_WARNINGS:
            click.echo(
                f"Warning: {message}" + " (further warnings are not shown)" * (number == MOST_WARNINGS), err=True
            )

    with warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = show
        yield


def model_command(name: str) -> Callable[[Command], click.Command]:
    """A command whose first argument is a model file. It gets the circuit."""

    def decorate(function: Command) -> click.Command:
        @click.command(name)
        @click.argument("model", type=click.Path(path_type=Path))
        @click.option("--features", metavar="NAMES", help="The columns' names, in order and separated by commas.")
        @wraps(function)
        def command(model: Path, features: str | None, **options: Any) -> None:
            with errors_as_messages():
                function(spn.load(model, features=None if features is None else listed(features)), **options)

        return command

    return decorate


def new_model_path(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Checks it before the work, not after."""
    if path and (path.suffix != ".spnz" or path.is_dir() or not path.absolute().parent.is_dir()):
        raise Failure(f"{path}: the model's name must end in .spnz, and its folder must exist")
    return path


new_model_option = click.option(
    "-o",
    "--output",
    metavar="MODEL",
    type=click.Path(path_type=Path),
    required=True,
    callback=new_model_path,
    help="A .spnz file.",
)
label_option = click.option("--label", metavar="COLUMN", help="The class column, for predict_proba.")
header_option = click.option("--header/--no-header", default=None, help="Whether DATA has one.  [default: detect]")
queries_option = click.option(
    "--query", "queries", metavar="QUERY", multiple=True, default=["log_likelihood"], help="May be repeated."
)


def listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")] if text else []


def column(circuit: Circuit, text: str | None) -> int | None:
    """A column's name, or else its number."""
    from spncompile.rows import as_column

    if text is None:
        return None
    return as_column(circuit, int(text) if text.isdecimal() and text not in (circuit.features or ()) else text)
