"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc

import click

from spncompile import __version__
from spncompile.cli.bound import bound_command
from spncompile.cli.compile import compile_command
from spncompile.cli.convert import convert_command
from spncompile.cli.inspect import inspect_command
from spncompile.cli.learn import learn_command
from spncompile.cli.prune import prune_command
from spncompile.cli.run import run_command
from spncompile.cli.train import grow_command, train_command
from spncompile.cli.verify import verify_command

COMMANDS = [
    bound_command,
    compile_command,
    convert_command,
    grow_command,
    inspect_command,
    learn_command,
    prune_command,
    run_command,
    train_command,
    verify_command,
]


@click.group(commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__)
def main() -> None:
    """Compile probabilistic circuits to native code."""
    # A short command is mostly imports, which need not be searched for garbage, as they load or at the end.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
