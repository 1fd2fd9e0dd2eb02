"""LearnSPN on the binary data sets of $SPNCOMPILE_CORPUS: its test log-likelihoods, and its speed beside SPFlow's."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import click
import numpy as np

import spncompile as spn
from benchmarks.measure import seconds, table

ROOT = Path(__file__).parents[1]
PUBLISHED = {"nltcs": -6.11, "plants": -12.98, "baudio": -40.50, "jester": -53.48, "bnetflix": -57.33, "dna": -82.52}
SETS = [*PUBLISHED, "accidents", "pumsb_star", "bbc"]
ALL = 10_000
G_TEST, RDC = ("g", 10, 50), ("rdc", 0.3, 200)  # the test, its threshold, the smallest slice. RDC is SPFlow's default
# SPFlow's RDC takes a time that is quadratic in the columns, so it gets only the first few.
RACES = [(name, RDC, 16) for name in SETS[:4]] + [(name, G_TEST, ALL) for name in SETS]


def path_of(name: str) -> Path:
    return Path(os.environ["SPNCOMPILE_CORPUS"], "binary", f"{name}.npz")


def spflow(python: Path, name: str, settings: tuple, columns: int) -> tuple[float, float] | None:
    """Its seconds and its test log-likelihood, or None if that environment lacks what it needs."""
    needs = "import spn" + ", numba" * (settings is G_TEST)
    if not python.exists() or subprocess.run([python, "-c", needs], capture_output=True).returncode:
        return None
    command = [python, "-m", "benchmarks.spflow_learner", path_of(name), *map(str, [*settings, columns])]
    taken, score = subprocess.check_output(command, cwd=ROOT).split()
    return float(taken), float(score)


def score(circuit: spn.Circuit, name: str, columns: int = ALL) -> float:
    return spn.reference.log_likelihood(circuit, np.load(path_of(name))["test"][:, :columns]).mean()


def likelihoods(python: Path) -> Iterator[Sequence]:
    for name in SETS:
        circuit, theirs = spn.learn.learnspn(np.load(path_of(name))["train"]), spflow(python, name, G_TEST, ALL)
        yield name, circuit.variables, circuit.edges, score(circuit, name), PUBLISHED.get(name), theirs and theirs[1]


def speeds(python: Path) -> Iterator[Sequence]:
    for name, settings, columns in RACES:
        if theirs := spflow(python, name, settings, columns):
            x, named = (
                np.load(path_of(name))["train"][:, :columns],
                zip(("test", "threshold", "min_rows"), settings, strict=True),
            )
            learn = partial(spn.learn.learnspn, x, smoothing=2, **dict(named))
            (ours,) = seconds(learn, budget=0)
            yield (
                name,
                settings[0],
                x.shape[1],
                score(learn(), name, columns),
                theirs[1],
                ours,
                theirs[0],
                theirs[0] / ours,
            )


@click.command(help=__doc__)
@click.argument("what", type=click.Choice(["likelihoods", "speed"]), default="likelihoods")
@click.option("--python", type=Path, default=ROOT / ".venv-old-numpy/bin/python", help="With SPFlow 0.0.41.")
def main(what: str, python: Path) -> None:
    if "SPNCOMPILE_CORPUS" not in os.environ or (what == "speed" and not python.exists()):
        raise click.UsageError("this needs SPNCOMPILE_CORPUS and, for speed, the environment that .ci/peers builds")
    if what == "likelihoods":
        columns = {"Data": "{}", "Columns": "{:,}", "Edges": "{:,}"}
        columns |= dict.fromkeys(["spncompile", "Published", "SPFlow"], "{:.2f}")
        table("Test log-likelihood", columns, likelihoods(python), mean=False)
    else:
        columns = {"Data": "{}", "Test": "{}", "Columns": "{:,}", "Log-likelihood": "{:.2f}", "SPFlow's": "{:.2f}"}
        columns |= {"Seconds": "{:.3f}", "SPFlow, seconds": "{:.1f}", "Over SPFlow": "{:.0f}x"}
        table("Learning at equal settings", columns, speeds(python))


if __name__ == "__main__":
    main()
