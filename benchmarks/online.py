"""`python -m benchmarks.online [SET]...` prints the tables of docs/online.md."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

import spncompile as spn
from spncompile import boards

# The better of the random circuit and the GMM in Jaini et al. (2016).
PUBLISHED = {
    "flow_size": 4.80,
    "quake": -3.84,
    "banknote": -4.81,
    "abalone": -1.21,
    "kinematics": -11.19,
    "ca": -1.78,
    "sensorless": 1.58,
}
STEP = """#include "model.c"
float step(const float *x, model_workspace *work) {
    static model_belief belief;
    static int started;
    if (!started) model_initial_belief(&belief);
    started = 1;
    return model_update(&belief, x, work);
}
"""


def stream_through(board: str, paths: list[Path], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's score and count, from an export named `model` that learns from them in turn on an emulated board."""
    files = {path.name: path.read_text() for path in paths}
    files |= {"step.c": STEP, "step.h": '#include "model.h"\nfloat step(const float *, model_workspace *);'}
    row, result = boards.Row(np.float32, x.shape[1]), boards.Row(np.float32, 1)
    call = boards.Call("step.h", "step", "model_workspace", [row], result, returns=True)
    scores, counts = boards.run(board, files, "step.c", call, [x])
    return scores[:, 0], counts


def folds(name: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Training and test rows."""
    with np.load(Path(os.environ["SPNCOMPILE_CORPUS"], "continuous", f"{name}.npz")) as z:
        if name == "flow_size":
            parts = [np.repeat(z["rows"], counts, axis=0) for counts in z["count"]]
        else:
            x = z["x"] if "x" in z else (z["hi"] * 256.0 + z["lo"] - 100000) * 10.0 ** z["exp"]
            parts = [x[z["fold"] == fold] for fold in range(10)]
    for fold, test in enumerate(parts):
        yield np.concatenate(parts[:fold] + parts[fold + 1 :]), test


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(PUBLISHED)))
def main(names: tuple[str, ...]) -> None:
    training, test = next(folds("banknote"))
    circuit = spn.learn.online(training, structure="gmm", components=8)
    for board in "cortex-m4", "cortex-m0":
        with tempfile.TemporaryDirectory() as folder:
            paths = spn.export(circuit, folder, queries=["update"], board=board)
            _, counts = stream_through(board, paths, test)
        click.echo(f"{paths.report}\n  instructions per update: {counts[1:].mean():,.0f}\n")
    click.echo("| Data | Published | Mean | Deviation | By fold |\n| --- | --- | --- | --- | --- |")
    for name in names or PUBLISHED:
        scores = [
            spn.reference.log_likelihood(spn.learn.online(training, types="continuous"), test).mean()
            for training, test in folds(name)
        ]
        cells = [f"{value:.2f}" for value in (PUBLISHED[name], np.mean(scores), np.std(scores, ddof=1))]
        click.echo(f"| {name} | {' | '.join(cells)} | {' '.join(f'{score:.1f}' for score in scores)} |")


if __name__ == "__main__":
    main()
