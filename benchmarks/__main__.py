"""`python -m benchmarks [SECTION]...` prints the tables of docs/performance.md."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import click
import numpy as np

import spncompile as spn
from benchmarks import baseline, chart, models, peak
from benchmarks.measure import drawn_rows, once, seconds, suite, table

ROOT = Path(__file__).parents[1]
LARGE = 9_000  # edges; the build of a smaller circuit takes no time worth comparing
RATIO, RATE = "{:.1f}x", "{:,.0f}"


def likelihood(generated: bool) -> list[Sequence]:
    def rows() -> Iterator[Sequence]:
        spn.compile(spn.Bernoulli(0.5, 0)).log_likelihood([0.0])  # imports are not compile time
        for name, get in suite(generated).items():
            circuit = get()
            theirs, gcc_seconds = baseline.build(circuit)
            ours, exported = (spn.compile(circuit, target, threads=1).log_likelihood for target in ("cpu", "c"))
            times = []
            for x in (workloads := drawn_rows(circuit)):
                np.testing.assert_allclose(ours(x), theirs(x), rtol=2e-5, atol=2e-4)
                times.append(seconds(*(partial(scorer, x) for scorer in (ours, theirs, exported)), budget=1))
            ready = min(once(partial(_first_answer, get, x)) for _ in range(3))
            (mine, base, in_c), (mine_missing, base_missing, _) = times
            speed = len(workloads[0]) / mine, base / mine, base_missing / mine_missing, mine / in_c
            yield name, circuit.edges, *speed, ready, gcc_seconds / ready if circuit.edges > LARGE else None

    columns = {
        "Model": "{}",
        "Edges": "{:,}",
        "Rows/s": RATE,
        "Complete": RATIO,
        "Missing": RATIO,
        "C / cpu": "{:.2f}x",
    }
    return table("Likelihood against the baseline", columns | {"Ready, s": "{:.2f}", "Build": "{:.0f}x"}, rows())


def _first_answer(get: Callable[[], spn.Circuit], x: np.ndarray) -> None:
    spn.compile(get(), threads=1).log_likelihood(x[:16])


def inputs(generated: bool) -> None:
    def rows() -> Iterator[Sequence]:
        for name, get in suite(generated).items():
            circuit = get()
            one, two = (spn.compile(circuit, threads=threads).log_likelihood for threads in (1, 2))
            x = drawn_rows(circuit)[0]
            million = np.resize(
                x, (min(10**6, 2 * 10**8 // circuit.variables, 10**11 // circuit.edges), circuit.variables)
            )
            forms = [x, x[:16], x[:256], million, abs(x).astype(np.uint8), x.astype(float), np.asfortranarray(x)]
            per_row = [seconds(partial(one, form), budget=0.15)[0] / len(form) for form in forms]
            single = seconds(lambda one=one, row=x[0]: [one(row) for _ in range(100)], budget=0.1)[0] / 100
            alone, together = seconds(partial(one, million), partial(two, million))
            yield (
                name,
                single * 1e6,
                per_row[1] * 16e6,
                *(taken / per_row[0] for taken in per_row[2:]),
                alone / together,
            )

    columns = {"Model": "{}", "1 row, µs": "{:.1f}", "16 rows, µs": "{:.1f}"}
    columns |= dict.fromkeys(["256 rows", "Huge", "uint8", "float64", "By column", "2 threads"], "{:.2f}x")
    table("Batch sizes, types and threads", columns, rows())


def queries(generated: bool) -> None:
    names = ["mpe", "sample", "posteriors", "expectation", "moments", "flows"]

    def rows() -> Iterator[Sequence]:
        for name, get in suite(generated).items():
            model = spn.compile(get(), threads=1)
            x = drawn_rows(model.circuit)[1]
            x = x[: max(1024, len(x) // 1024 // 4 * 1024)]
            calls = {query: partial(getattr(model, query), x) for query in names}
            calls["sample"] = partial(model.sample, evidence=x, seed=0)
            if not spn.categories(model.circuit):
                del calls["posteriors"]
            base, *times = seconds(partial(model.log_likelihood, x), *calls.values())
            costs = {query: taken / base for query, taken in zip(calls, times, strict=True)}
            yield name, *map(costs.get, names)

    table("The cost of each query, in likelihood passes", {"Model": "{}"} | dict.fromkeys(names, RATIO), rows())


def dense(generated: bool) -> None:
    circuits = {
        "HCLT, 32 states": partial(models.hclt, 784, 32),
        "HCLT, 128 states": partial(models.hclt, 784, 128),
        "Quad-tree, 32 units": partial(models.quad_tree, 28, 32),
    }

    def rows() -> Iterator[Sequence]:
        spin, images = peak.build(), models.images(2048)
        noise = np.random.default_rng(0).integers(256, size=images.shape, dtype=np.uint8)
        for name, get in circuits.items():
            circuit = get()
            score = spn.compile(circuit, threads=1).log_likelihood
            on_images, on_noise, at_peak = seconds(partial(score, images), partial(score, noise), spin, budget=2)
            shares = (peak.share(circuit, len(images), taken, at_peak) for taken in (on_images, on_noise))
            yield name, len(images) / on_images, *shares, peak.MULTIPLY_ADDS / at_peak / 1e9

    columns = {"Model": "{}", "Rows/s": RATE, "Images": "{:.0%}", "Noise": "{:.0%}", "Peak, G/s": "{:.0f}"}
    table("Dense circuits, as a share of the multiply-add peak", columns, rows(), mean=False)


def scaling(generated: bool) -> None:
    circuits = {
        f"Decision diagram of width {width}": partial(models.decision_diagram, 300, width) for width in (100, 300, 1000)
    }
    circuits["HCLT, 128 states"] = partial(models.hclt, 900, 128)
    script = """if True:
        import sys, time, numpy, spncompile
        def peak(): return int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) * 1024
        spncompile.compile(spncompile.Bernoulli(0.5, 0)).log_likelihood([0.0])
        before, start = peak(), time.perf_counter()
        model = spncompile.compile(spncompile.load(sys.argv[1]))
        model.log_likelihood(numpy.zeros((256, model.circuit.variables), "float32"))
        print(time.perf_counter() - start, peak() - before)"""

    def rows() -> Iterator[Sequence]:
        for name, get in circuits.items():
            with tempfile.TemporaryDirectory() as folder:
                spn.save(circuit := get(), path := Path(folder, "model.spnz"))
                taken, memory = map(float, subprocess.check_output([sys.executable, "-c", script, path]).split())
            yield name, circuit.edges, circuit.parameters.nbytes / 1e6, taken, memory / 1e6

    columns = {"Model": "{}", "Edges": "{:,}", "Parameters, MB": "{:.0f}", "Seconds": "{:.1f}", "Peak memory, MB": RATE}
    table("Loading and compiling large circuits", columns, rows(), mean=False)


def peers(generated: bool) -> None:
    plain = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}  # no forced kernel
    for environment, module in ("node", "node_peers"), ("tensor", "cirkit_peer"):
        if (python := ROOT / f".venv-{environment}/bin/python").exists():
            subprocess.run(
                [python, "-m", f"benchmarks.{module}", *["--generated"] * generated], cwd=ROOT, env=plain, check=True
            )
        else:
            print(f"\n{module} was not run: .ci/peers installs the libraries that it needs")


SECTIONS = {section.__name__: section for section in (likelihood, inputs, queries, dense, scaling, peers)}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--generated", is_flag=True, help="Use generated models even if $SPNCOMPILE_CORPUS is set.")
@click.option("--chart", "chart_path", type=Path, help="Draw the first table into this SVG file.")
def main(sections: tuple[str, ...], generated: bool, chart_path: Path | None) -> None:
    os.environ["SPNCOMPILE_CACHE"] = "off"
    for name in sections or SECTIONS:
        rows = SECTIONS[name](generated)
        if rows and chart_path:
            chart_path.write_text(chart.svg([(row[0], row[3], row[4]) for row in rows]))


main()
