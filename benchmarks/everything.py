"""Times every feature, through Python and the command line: python -m benchmarks.everything [PART]..."""

import compileall
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

import spncompile as spn
from benchmarks import model_files, models, variational
from benchmarks.measure import once, seconds, table

SIZES = "small", "large"
LARGEST_REAL = 165_000  # edges
TIMED = """if True:
    import sys, time, numpy as np, pyarrow, scipy.special, spncompile as spn
    spn.load, spn.compile
    exec(sys.argv[1]); start = time.perf_counter(); exec(sys.argv[2]); print(time.perf_counter() - start)"""
COMMAND = [sys.executable, "-m", "spncompile"]


class Job(NamedTuple):
    """`{}` stands for the size. `circuit` and `x` are loaded from `inputs` before the clock starts."""

    title: str
    python: str
    command: str
    inputs: str = "binary"


def queries() -> Iterator[Job]:
    for query, arguments, options in [
        *((name, "x", "") for name in ("log_likelihood", "mpe", "posteriors", "expectation", "moments", "flows")),
        ("log_conditional", "x, [0, 1]", "--given 0,1"),
        ("log_probability", "x, x", "--upper binary-{}.csv"),
        ("sample", "evidence=x", ""),
        ("predict_proba", "x, 0", "--label 0"),
    ]:
        command = f"run binary-{{}}.spnz binary-{{}}.csv --query {query} {options} -o out.csv"
        yield Job(query, f"spn.compile(circuit).{query}({arguments})", command)
    yield Job("entropy", "spn.compile(circuit).entropy()", "run selective-{}.spnz --query entropy", "selective")
    score, run = "spn.compile(circuit{}).log_likelihood(x)".format, "run real-{{}}.spnz real-{{}}.{} -o out.csv".format
    for suffix in "csv", "parquet", "npy":
        yield Job(f"Gaussians, from .{suffix}", score(""), run(suffix), "real")
    yield Job("Gaussians, in fixed point", score(", max_error=0.1"), run("npy --max-error 0.1"), "real")
    yield Job("verify", "spn.verify(circuit)", "verify binary-{}.spnz")
    yield Job("inspect", "str(spn.inspect(circuit))", "inspect binary-{}.spnz")


def exporters() -> Iterator[Job]:
    for title, options in {
        "C": {},
        "C for size": {"optimize": "size"},
        "C for speed": {"optimize": "speed"},
        "C in fixed point": {"precision": "fixed"},
        "CUDA": {"target": "cuda"},
        "HLS": {"target": "hls"},
        "Verilog": {"target": "verilog"},
    }.items():
        flags = " ".join(f"--{name} {value}" for name, value in options.items())
        python = f"spn.export(circuit, 'out', **dict({', '.join(f'{k}={v!r}' for k, v in options.items())}))"
        yield Job(title, python, f"compile binary-{{}}.spnz -o out {flags}")
    command = "compile real-{}.spnz -o out --query update"
    yield Job("C that learns", "spn.export(circuit, 'out', queries='update')", command, "real")
    yield Job(".spnz", "spn.save(circuit, 'out.spnz')", "convert binary-{}.spnz -o out.spnz")


def learners() -> Iterator[Job]:
    for method, inputs in [("learnspn", "few"), ("learnspn", "few-real"), ("hclt", "few"), ("ratspn", "few-real")]:
        command = f"learn {inputs}-{{}}.csv --method {method} -o out.spnz"
        yield Job(f"{method}, {'real' if 'real' in inputs else 'binary'}", f"spn.learn.{method}(x)", command, inputs)
    yield Job("online", "spn.learn.online(x)", "learn few-real-{}.csv --method online -o out.spnz", "few-real")
    for name, call in {"train": "em(circuit, x)", "prune": "shrink(circuit, x, 0.05)"}.items():
        yield Job(name, f"spn.learn.{call}", f"{name} few-{{}}.spnz few-{{}}.csv -o out.spnz", "few")
    yield Job("grow", "spn.learn.prune_and_grow(circuit, x)", "grow few-{}.spnz few-{}.csv -o out.spnz", "few")
    if find_spec("torch"):
        command = "learn few-{}.csv --method hyperspn --epochs 2 -o out.spnz"
        yield Job("hyperspn, 2 epochs", "spn.learn.hyperspn(x, epochs=2)", command, "few")
        command = "learn few-real-{}.csv --method conditional --given 0,1 --epochs 10 -o out.spnz"
        yield Job("conditional, 10 epochs", "spn.learn.conditional(x, given=[0, 1], epochs=10)", command, "few-real")
    yield Job("bound", "spn.bound('grid-{}.uai')", "bound grid-{}.uai", "")


INPUTS = {  # for each size, a circuit and a number of rows
    "binary": lambda: [(models.learnt_tree(12, 3, seed=71), 100), (models.learnt_tree(150, 6, seed=72), 100_000)],
    "real": lambda: [
        (models.learnt_tree(n, d, "gaussian", 73), rows) for n, d, rows in ((6, 2, 100), (60, 6, 100_000))
    ],
    "selective": lambda: [(models.decision_diagram(10, 4, 74), 1), (models.decision_diagram(200, 200, 75), 1)],
    "few": lambda: [(models.learnt_tree(8, 3, seed=76), 200), (models.learnt_tree(40, 6, seed=77), 20_000)],
    "few-real": lambda: [(models.learnt_tree(n, d, "gaussian", 78), r) for n, d, r in ((4, 2, 200), (20, 4, 20_000))],
}


def write_inputs(name: str) -> None:
    for size, (circuit, rows) in zip(SIZES, INPUTS[name](), strict=True):
        x = spn.compile(circuit).sample(rows, seed=0).round(4)
        x[np.random.default_rng(0).random(x.shape) < 0.05 * (not name.startswith("few"))] = np.nan
        columns = pa.table({f"x{at}": pa.array(column, from_pandas=True) for at, column in enumerate(x.T)})
        spn.save(circuit, f"{name}-{size}.spnz")
        np.save(f"{name}-{size}.npy", x)
        csv.write_csv(columns, f"{name}-{size}.csv")
        parquet.write_table(columns, f"{name}-{size}.parquet")


def write_grids() -> None:
    for size, side in zip(SIZES, (4, 14), strict=True):
        factors = variational.grid(side, 2, seed=79)
        words = ["MARKOV", side**2, *[2] * side**2, len(factors)]
        words += [word for scope, _ in factors for word in (len(scope), *scope)]
        words += [word for _, entries in factors for word in (entries.size, *entries.flat)]
        Path(f"grid-{size}.uai").write_text(" ".join(map(str, words)))


def through_python(setup: str, statement: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", TIMED, setup, statement]))


def through_command(arguments: str) -> tuple[float, float]:
    """Seconds, and megabytes at the peak."""
    command = ["/usr/bin/time", "--format=%M", "--output=peak", *COMMAND, *shlex.split(arguments)]
    taken = once(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True))
    return taken, int(Path("peak").read_text()) / 1000


def timed(job: Job) -> Sequence:
    if job.inputs and not Path(f"{job.inputs}-large.spnz").exists():
        write_inputs(job.inputs)
    setup = f"circuit, x = spn.load('{job.inputs}-{{0}}.spnz'), np.load('{job.inputs}-{{0}}.npy')" * bool(job.inputs)
    python = [through_python(setup.format(size), job.python.replace("{}", size)) for size in SIZES]
    (small, _), (large, peak) = (through_command(job.command.replace("{}", size)) for size in SIZES)
    return job.title, python[0], small, python[1], large, peak


def loaders() -> None:
    def row(format: str) -> Sequence:
        figures = []
        for edges in 100, LARGEST_REAL, 10 * LARGEST_REAL:
            if format == ".spnz":
                model_files.write(Path("model"), "Juice .jpc", model_files.coins(edges))
                spn.save(spn.load("model"), "saved.spnz")
                Path("saved.spnz").replace("model")
            else:
                model_files.write(Path("model"), format, model_files.coins(edges))
            figures.append((through_python("", "spn.load('model')"), *through_command("convert model -o out.spnz")))
        return format, *(column[at] for column in zip(*figures, strict=True) for at in range(3))

    columns = {f"{what}, {size}": form for what, form in FORMS.items() for size in ("100", "165k", "1.65M")}
    table("Loading, by edges", {"Format": "{}"} | columns, map(row, [*model_files.WRITERS, ".spnz"]), mean=False)


FORMS = {"Python": "{:.2f}", "Command": "{:.2f}", "MB": "{:,.0f}"}


def starting() -> None:
    write_inputs("binary")
    cached = os.environ | {"SPNCOMPILE_CACHE": str(Path("cache").absolute())}
    commands = {
        "import numpy": [sys.executable, "-c", "import numpy"],
        "import spncompile": [sys.executable, "-c", "import spncompile"],
        "--help": [*COMMAND, "--help"],
        "A cached run": [*COMMAND, "run", "binary-small.spnz", "binary-small.csv"],
    }
    quiet = {"env": cached, "stdout": subprocess.DEVNULL, "check": True}
    times = seconds(
        *(lambda command=command: subprocess.run(command, **quiet) for command in commands.values()), budget=8
    )
    rows = [(title, taken, taken / times[0]) for title, taken in zip(commands, times, strict=True)]
    table("Starting", {"Process": "{}", "Seconds": "{:.3f}", "Over NumPy": "{:.1f}x"}, rows, mean=False)


JOBS = {part.__name__: part for part in (queries, exporters, learners)}
OTHERS = {part.__name__: part for part in (starting, loaders)}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice([*OTHERS, *JOBS]))
def main(parts: tuple[str, ...]) -> None:
    os.environ["SPNCOMPILE_CACHE"] = "off"
    compileall.compile_dir(spn.__path__[0], quiet=1)  # as pip does when it installs
    columns = {"Job": "{}"} | {f"{way}, {size}": "{:.2f}" for size in SIZES for way in ("Python", "Command")}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_grids()
        for part in parts or [*OTHERS, *JOBS]:
            if part in OTHERS:
                OTHERS[part]()
            else:
                table(part.capitalize(), columns | {"MB": "{:,.0f}"}, map(timed, JOBS[part]()), mean=False)


if __name__ == "__main__":
    main()
