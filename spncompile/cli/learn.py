"""`spncompile learn`."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import click

import spncompile as spn
from spncompile.cli.common import errors_as_messages, header_option, listed, new_model_option
from spncompile.errors import InputError


class Method(NamedTuple):
    function: str  # of spncompile.learn. It is given a `Table`, `seed`, and those of its settings that the user gave
    settings: tuple[str, ...]  # the options below that it takes. "label" arrives in the table
    takes_images: bool = False


METHODS = {
    "learnspn": Method("learnspn", ("label", "test", "threshold", "min_rows", "smoothing", "leaves", "max_edges")),
    "online": Method("online", ("structure", "components")),
    "hclt": Method("hclt", ("label", "states", "epochs"), takes_images=True),
    "ratspn": Method(
        "ratspn", ("label", "units", "depth", "repetitions", "dropout", "discrimination", "epochs"), takes_images=True
    ),
    "hyperspn": Method("hyperspn", ("replicas", "units", "hidden", "weight_decay", "patience", "epochs")),
    "conditional": Method(
        "conditional",
        (
            *("given", "predict", "structure", "units", "depth", "repetitions", "threshold", "min_rows"),
            *("hidden", "dropout", "weight_decay", "epochs"),
        ),
    ),
}


@click.command("learn")
@click.argument("data")
@new_model_option
@click.option("--method", type=click.Choice(list(METHODS)), default="learnspn")
@click.option("--seed", type=click.IntRange(0), default=0)
@header_option
@click.option(
    "--type",
    "types",
    metavar="[COLUMN=]TYPE",
    multiple=True,
    help="binary, categorical, count, continuous or ignore. May be repeated.  [default: infer]",
)
@click.option("--label", metavar="COLUMN", help="The class column of a classifier.")
@click.option("--given", metavar="COLUMNS", help="conditional: the inputs, as names or numbers separated by commas.")
@click.option("--predict", metavar="COLUMNS", help="conditional: the other columns, if those are easier to list.")
@click.option("--test", type=click.Choice(["g", "poisson", "rdc"]), help="learnspn: the test of independence.")
@click.option("--threshold", type=float, help="learnspn, conditional: where the test finds dependence.")
@click.option("--min-rows", type=click.IntRange(1), help="learnspn, conditional: no fewer rows are divided.")
@click.option("--smoothing", type=float, help="learnspn: imaginary rows per leaf.")
@click.option("--leaves", type=click.Choice(["auto", "parametric", "piecewise"]), help="learnspn: for numbers.")
@click.option("--max-edges", type=click.IntRange(0), help="learnspn: a bound on the circuit's size.")
@click.option(
    "--structure",
    type=click.Choice(["gmm", "random", "learnt"]),
    help="online: one mixture, or a random tree. conditional: random, or learnt.",
)
@click.option("--components", type=click.IntRange(1), help="online: the children of each sum.")
@click.option("--states", type=click.IntRange(1), help="hclt: hidden states per variable.")
@click.option("--units", type=click.IntRange(1), help="ratspn, hyperspn, conditional: nodes per region.")
@click.option("--depth", type=click.IntRange(1), help="ratspn, conditional: how often the variables are halved.")
@click.option("--repetitions", type=click.IntRange(1), help="ratspn, conditional: how many random trees of regions.")
@click.option(
    "--dropout",
    type=float,
    help="ratspn with a label: the share of values left out in training. conditional: that of hidden units.",
)
@click.option("--discrimination", type=float, help="ratspn with a label: 1 fits only the class, 0 only the density.")
@click.option("--patience", type=click.IntRange(1), help="hyperspn: the epochs without progress that end a rate.")
@click.option("--replicas", type=click.IntRange(1), help="hyperspn: how many random trees of regions.")
@click.option(
    "--hidden",
    type=click.IntRange(0),
    help="hyperspn: the width of the decoder's second layer. conditional: that of the hidden layer, or 0 for none.",
)
@click.option(
    "--weight-decay",
    type=float,
    help="hyperspn: train the baseline, with stored weights and this decay. conditional: that of the network.",
)
@click.option("--epochs", type=click.IntRange(0), help="The most passes over the rows, where there are several.")
def learn_command(
    data: str, output: Path, method: str, seed: int, header: bool | None, types: tuple[str, ...], **options: Any
) -> None:
    """Learn a model from DATA: a CSV, TSV, Parquet or .npy file, or - for standard input.

    Settings that are not given suit the columns, or are chosen on held-out rows.
    """
    from spncompile.data.reading import read_columns

    with errors_as_messages():
        settings = {name: value for name, value in options.items() if value is not None}
        if foreign := [name for name in settings if name not in METHODS[method].settings]:
            owners = " or ".join(name for name, other in METHODS.items() if foreign[0] in other.settings)
            raise InputError(f"--{foreign[0].replace('_', '-')} is only for --method {owners}")
        settings |= {name: listed(settings[name]) for name in ("given", "predict") if name in settings}
        wanted = {column or None: kind for column, _, kind in (text.rpartition("=") for text in types)}
        read = spn.learn.table_for if METHODS[method].takes_images else spn.learn.as_table
        table = read(read_columns(data, header), wanted, settings.pop("label", None))
        circuit = getattr(spn.learn, METHODS[method].function)(table, seed=seed, **settings)
        spn.save(circuit, output)
        columns = ", ".join(f"{count:,} {kind}" for kind, count in Counter(table.types).items())
        click.echo(f"{output}: {repr(circuit)[10:-1]}\nrows: {len(table):,}; columns: {columns}")
