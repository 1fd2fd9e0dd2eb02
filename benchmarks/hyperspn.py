"""HyperSPN: test log-likelihoods on the binary data sets of $SPNCOMPILE_CORPUS, and what streaming costs on a board."""

import os
import tempfile
from collections.abc import Iterator, Sequence

import click
import numpy as np

import spncompile as spn
from benchmarks.learnspn import path_of
from benchmarks.measure import table
from spncompile import boards

PUBLISHED = {  # HyperSPN, and weight decay
    "nltcs": (-6.01, -6.02),
    "plants": (-13.26, -13.36),
    "baudio": (-39.83, -40.18),
    "jester": (-52.75, -52.98),
    "bnetflix": (-56.74, -57.15),
    "accidents": (-35.36, -36.09),
    "pumsb_star": (-30.79, -31.76),
    "dna": (-98.49, -98.41),
    "bbc": (-254.44, -262.01),
}
WEIGHT_DECAY = 1e-4  # the middle one of the paper's three
# The paper also trains these three for longer.
SETTINGS = {name: {"epochs": 40, "patience": 6} for name in ("plants", "accidents", "pumsb_star")}
SETTINGS["bbc"] = {"hidden": 5}  # better than 20 on the validation rows
BOARD = "cortex-m4"


def likelihoods(names: Sequence[str]) -> Iterator[Sequence]:
    for name in names:
        rows, (published, published_baseline) = np.load(path_of(name)), PUBLISHED[name]
        circuits = (
            spn.learn.hyperspn(
                rows["train"], validation=rows["valid"], weight_decay=decay, threads=1, **SETTINGS.get(name, {})
            )
            for decay in (None, WEIGHT_DECAY)
        )
        ours, baseline = (spn.compile(circuit).log_likelihood(rows["test"]).mean(dtype=float) for circuit in circuits)
        yield name, rows["test"].shape[1], ours, published, 1 - ours / published, baseline, published_baseline


def memory() -> Iterator[Sequence]:
    """Of untrained models."""
    for variables in (25, 50, 100):
        circuit = spn.learn.hyperspn(np.eye(variables), epochs=0)
        stored, streamed = (resources(circuit, streaming) for streaming in (False, True))
        sizes = stored.flash, streamed.flash, streamed.flash / stored.flash, stored.ram, streamed.ram
        yield variables, circuit.compact.parameter_count, *sizes


def resources(circuit: spn.Circuit, streaming: bool) -> boards.Resources:
    with tempfile.TemporaryDirectory() as folder:
        files = {
            path.name: path.read_bytes() for path in spn.export(circuit, folder, optimize="size", streaming=streaming)
        }
    return boards.measure(BOARD, files, "model.c", "size", workspace="model_workspace")


@click.command(help=__doc__)
@click.argument("what", type=click.Choice(["likelihoods", "memory"]), default="likelihoods")
@click.option("--set", "names", type=click.Choice(list(PUBLISHED)), multiple=True, default=list(PUBLISHED))
def main(what: str, names: Sequence[str]) -> None:
    if what == "memory":
        columns = dict.fromkeys(["Variables", "Parameters", "Flash, stored", "Flash, streaming"], "{:,}")
        columns |= {"Share": "{:.0%}", "RAM, stored": "{:,}", "RAM, streaming": "{:,}"}
        table(f"Bytes on a {BOARD}", columns, memory(), mean=False)
    elif "SPNCOMPILE_CORPUS" not in os.environ:
        raise click.UsageError("this needs SPNCOMPILE_CORPUS")
    else:
        columns = {"Data": "{}", "Variables": "{:,}", "HyperSPN": "{:.2f}", "Published": "{:.2f}", "Gap": "{:+.1%}"}
        columns |= {"Weight decay": "{:.2f}", "Published decay": "{:.2f}"}
        table("Test log-likelihood", columns, likelihoods(names), mean=False)


if __name__ == "__main__":
    main()
