"""Timing, the models to time, and tables of results."""

import json
import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

import spncompile as spn
from benchmarks import models

CELLS = 1_000_000  # rows x columns per call
MISSING = 0.2

GENERATED: dict[str, Callable[[], spn.Circuit]] = {
    "binary tree, 24 variables": lambda: models.learnt_tree(24, 5),
    "binary tree, 200 variables": lambda: models.learnt_tree(200, 7),
    "Gaussian tree": lambda: models.learnt_tree(40, 6, "gaussian"),
    "histogram tree": lambda: models.learnt_tree(50, 4, "histogram"),
    "Gaussian mixture": lambda: models.gaussian_mixture(20, 64),
    "decision diagram": lambda: models.decision_diagram(60, 128),
    "small RAT-SPN": lambda: models.rat_spn(32, 3, 3, 8),
    "small HCLT": lambda: models.hclt(49, 16, 8),
}


def suite(generated: bool = False) -> dict[str, Callable[[], spn.Circuit]]:
    """Ways to get each circuit: the timed models of $SPNCOMPILE_CORPUS, or else generated ones."""
    if generated or "SPNCOMPILE_CORPUS" not in os.environ:
        return GENERATED
    folders = sorted(path.parent for path in Path(os.environ["SPNCOMPILE_CORPUS"]).glob("models/*/arrays.npz"))
    files = [folder / json.loads((folder / "about.json").read_text())["file"] for folder in folders]
    return {file.parent.name: lambda file=file: spn.load(file) for file in files}


def drawn_rows(circuit: spn.Circuit) -> tuple[np.ndarray, np.ndarray]:
    """float32 rows from the model: complete, and with a fifth of the values missing."""
    x = spn.compile(circuit).sample(max(CELLS // circuit.variables // 1024, 2) * 1024, seed=0).astype(np.float32)
    if "Histogram" in circuit.leaf_counts:  # the baseline reads these as counts
        x = np.floor(x)
    return x, np.where(np.random.default_rng(0).random(x.shape) < MISSING, np.float32("nan"), x)


def seconds(*calls: Callable[[], object], budget: float = 0.4) -> list[float]:
    """Median times, with the calls taking turns so that drift hits them alike."""
    for call in calls:
        call()
    times: list[list[float]] = [[] for _ in calls]
    deadline = time.perf_counter() + budget
    while len(times[0]) < 3 or time.perf_counter() < deadline:
        for call, taken in zip(calls, times, strict=True):
            taken.append(once(call))
    return list(map(statistics.median, times))


def once(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def table(title: str, columns: dict[str, str], rows: Iterable[Sequence], mean: bool = True) -> list[Sequence]:
    """Prints Markdown as the rows arrive. `columns` maps headings to formats; those ending in x get a mean."""

    def line(cells: Iterable[str]) -> None:
        print("| " + " | ".join(cells) + " |", flush=True)

    def formatted(row: Sequence) -> Iterable[str]:
        return ("" if cell is None else form.format(cell) for cell, form in zip(row, columns.values(), strict=True))

    print(f"\n### {title}\n")
    line(columns)
    line(["---"] + ["---:"] * (len(columns) - 1))
    kept = []
    for row in rows:
        kept.append(row)
        line(formatted(row))
    if mean:
        known = [[cell for cell in column if cell is not None] for column in zip(*kept, strict=True)]
        ratios = zip(known, columns.values(), strict=True)
        means = [statistics.geometric_mean(cells) if cells and form.endswith("x") else None for cells, form in ratios]
        line(formatted(["**Geometric mean**", *means[1:]]))
    return kept
