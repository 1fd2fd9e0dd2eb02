"""Microcontroller code beside the baseline, on emulated boards: python -m benchmarks.firmware [MODEL]..."""

import json
import os
from functools import partial
from pathlib import Path

import click
import numpy as np

import spncompile as spn
from benchmarks import firmware_baseline as baseline
from benchmarks.measure import GENERATED, table
from spncompile import boards
from spncompile.firmware.inline import MOST_EDGES
from spncompile.lowering.scalar import SMALL
from spncompile.reference.trials import generated_rows
from spncompile.targets import source_for
from spncompile.targets.c_source import Unit

ROWS, MAX_ERROR = 32, 0.01
CASES = [("cortex-m4", "float32"), ("cortex-m0", "fixed")]


def circuits(names: tuple[str, ...]) -> dict[str, spn.Circuit]:
    """The corpus, or else generated models; without those that the baseline cannot take."""
    root = os.environ.get("SPNCOMPILE_CORPUS")
    loaders = {} if root else GENERATED
    for path in sorted(Path(root).glob("models/*/about.json")) if root else ():
        about = json.loads(path.read_text())
        loaders[path.parent.name] = partial(spn.load, path.parent / about["file"], features=about.get("features"))
    loaded = {name: load() for name, load in loaders.items() if not names or name in names}
    return {name: c for name, c in loaded.items() if "MultivariateGaussian" not in c.leaf_counts}


def ours(circuit: spn.Circuit, precision: str, machine) -> dict:
    source = source_for(circuit, "c", precision, MAX_ERROR if precision == "fixed" else None, True, False)
    return Unit(source, "model", ["log_likelihood"], None, machine).files()


def instructions(circuit: spn.Circuit, board: str, precision: str) -> tuple[float | None, float | None]:
    """Per complete row, at -O2: the baseline's and ours. None for code that does not fit the board."""
    if circuit.edges > MOST_EDGES:
        return None, None
    x = spn.reference.sample(circuit, ROWS, seed=0).astype(np.float32)
    call, model = baseline.call(circuit), spn.compile(circuit, "c", precision, board=board, optimize="speed")
    try:
        scores, counts = boards.run(board, baseline.files(circuit), "model.c", call, [x], libraries=baseline.LIBRARIES)
        np.testing.assert_allclose(model.log_likelihood(x), scores[:, 0], rtol=1e-4, atol=2 * MAX_ERROR)
    except spn.DoesNotFitError:
        return None, None
    (engine,) = model.engines("log_likelihood")
    return counts.mean(), np.mean(engine.counts)


def flash(circuit: spn.Circuit, board: str, precision: str) -> tuple[int | None, int | None, int | None]:
    """At -Os: the baseline's flash, our flash, and our RAM."""
    try:
        needs = boards.measure(board, ours(circuit, precision, SMALL), "model.c", "size", workspace="model_workspace")
    except spn.DoesNotFitError:
        return None, None, None
    if needs.flash > boards.BOARDS[board].flash:
        return None, None, None
    if circuit.edges > MOST_EDGES:
        return None, needs.flash, needs.ram
    theirs = boards.measure(board, baseline.files(circuit), "model.c", "size", libraries=baseline.LIBRARIES)
    return theirs.flash, needs.flash, needs.ram


def ratio(first: float | None, second: float | None) -> float | None:
    return first / second if first and second else None


def row(name: str, circuit: spn.Circuit, board: str, precision: str) -> list:
    counts, (theirs, own, ram) = instructions(circuit, board, precision), flash(circuit, board, precision)
    return [name, counts[1], ratio(*counts), own, ratio(theirs, own), ram]


def bound(name: str, circuit: spn.Circuit) -> list:
    model = spn.compile(circuit, max_error=MAX_ERROR)
    proof, x = model.proof(), generated_rows(circuit, 2048)
    got, expected = model.log_likelihood(x), spn.reference.log_likelihood(circuit, model.quantised(x))
    seen = abs(got[got > -np.inf] - expected[got > -np.inf]).max()
    return [name, circuit.edges, proof.format.bits, proof.format.fraction, proof.floor, proof.error, seen]


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--only", type=click.Choice(["bounds", *(board for board, _ in CASES)]))
def main(names: tuple[str, ...], only: str | None) -> None:
    models = circuits(names)
    if only in (None, "bounds"):
        columns = {"Model": "{}", "Edges": "{:,}", "Word": "{}", "Fraction": "{}", "Floor": "{:,}"}
        columns |= {"Proved": "{:.4f}", "Seen": "{:.4f}"}
        table(f"Fixed point at {MAX_ERROR} nats", columns, (bound(*model) for model in models.items()), mean=False)
    for board, precision in (case for case in CASES if only in (None, case[0])):
        columns = {"Model": "{}", "Instructions": "{:,.0f}", "Fewer": "{:.1f}x"}
        columns |= {"Flash": "{:,}", "Smaller": "{:.1f}x", "RAM": "{:,}"}
        table(f"{board}, {precision}", columns, (row(*model, board, precision) for model in models.items()))


if __name__ == "__main__":
    main()
