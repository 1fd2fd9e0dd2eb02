"""`python -m benchmarks.variational` prints the tables of docs/variational.md."""

import csv
import os
import time
from itertools import combinations
from pathlib import Path

import click
import numpy as np
from scipy.special import logsumexp

import spncompile as spn

SPINS = np.array([-1.0, 1.0])


def ising(fields: np.ndarray, couplings: dict[tuple[int, int], float]) -> list[tuple[tuple[int, ...], np.ndarray]]:
    singles = [((variable,), np.exp(field * SPINS)) for variable, field in enumerate(fields)]
    return singles + [(pair, np.exp(coupling * np.outer(SPINS, SPINS))) for pair, coupling in couplings.items()]


def grid(side: int, strength: float, seed: int) -> list[tuple[tuple[int, ...], np.ndarray]]:
    rng, cells = np.random.default_rng(seed), np.arange(side**2).reshape(side, side)
    pairs = [pair for lines in (cells, cells.T) for pair in zip(lines[:-1].flat, lines[1:].flat, strict=True)]
    return ising(rng.uniform(-1, 1, side**2), {pair: rng.uniform(-strength, strength) for pair in pairs})


def spin_glass(variables: int, deviation: float, seed: int) -> tuple[list[tuple[tuple[int, ...], np.ndarray]], float]:
    """Every pair is coupled, and there are no fields. With its log Z, by enumerating two halves against each other."""
    matrix = np.triu(np.random.default_rng(seed).normal(0, deviation, (variables, variables)), 1)
    half = variables // 2
    a, b = (SPINS[np.arange(2**count)[:, None] >> np.arange(count) & 1] for count in (half, variables - half))
    within_a, within_b = np.vecdot(a @ matrix[:half, :half], a), np.vecdot(b @ matrix[half:, half:], b)
    log_z = logsumexp(within_a + [logsumexp(within_b + b @ field) for field in a @ matrix[:half, half:]])
    return ising(np.zeros(variables), {pair: matrix[pair] for pair in combinations(range(variables), 2)}), log_z


def row(*cells: object) -> None:
    click.echo(f"| {' | '.join(f'{cell:.2f}' if isinstance(cell, float) else str(cell) for cell in cells)} |")


def header(*titles: str) -> None:
    click.echo()
    row(*titles)
    row(*["---"] * len(titles))


def fitted(model: object) -> list[object]:
    start = time.perf_counter()
    fit = spn.bound(model)
    return [fit.mean_field, fit.elbo, fit.width, f"{fit.circuit.edges:,}", f"{time.perf_counter() - start:.1f}"]


@click.command()
def main() -> None:
    folder = Path(os.environ["SPNCOMPILE_CORPUS"], "uai")
    header("Model", "Variables", "log Z", "Baseline", "Mean field", "Bound", "Width", "Edges", "Seconds")
    for known in csv.DictReader((folder / "reference.csv").read_text().splitlines()):
        baseline, name = max(float(known["spn_cold"]), float(known["spn_warm"])), known["model"]
        row(name, known["variables"], float(known["logz_exact"]), baseline, *fitted(folder / f"{name}.uai"))
    row("Random 67 by 67 grid", 67**2, "", "", *fitted(grid(67, 2, seed=0)))
    deviations = 0.25, 0.5, 1, 3
    header("Variables", *(f"Deviation {deviation}" for deviation in deviations))
    for variables in 16, 20, 24, 28:
        glasses = [[spin_glass(variables, deviation, seed) for seed in range(2)] for deviation in deviations]
        row(variables, *(max(log_z - spn.bound(model).elbo for model, log_z in alike) for alike in glasses))


if __name__ == "__main__":
    main()
