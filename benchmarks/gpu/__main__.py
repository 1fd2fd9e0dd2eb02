"""`python -m benchmarks.gpu` times the likelihood on a GPU, against the baseline and against PyJuice."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import click
import numpy as np

import spncompile as spn
from benchmarks import models
from benchmarks.gpu.device import Device
from benchmarks.measure import drawn_rows, seconds, suite, table
from spncompile.compiled.batches import available_cores
from spncompile.device_rows import DeviceRows
from spncompile.kernel import Type
from spncompile.lowering.queries import Form
from spncompile.program import Program, Source
from spncompile.targets import engine_type

MOST_BASELINE_EDGES = 20_000  # nvcc needs minutes for longer straight-line code
CHECKED_ROWS = 256
RATE = "{:,.0f}"
OURS = {"Rows/s": RATE, "With transfers": RATE, "Roof": "{:.0%}"}

Scorer = Callable[[DeviceRows, DeviceRows], object]


class Benchmark:
    def __init__(self, is_rehearsal: bool) -> None:
        self.is_rehearsal = is_rehearsal
        self.device = Device("cuda-emulated" if is_rehearsal else "cuda")
        self.batch_bytes = 1 << (14 if is_rehearsal else 28)
        self.bytes_per_second, self.multiply_adds_per_second = self.device.roofs(4 * self.batch_bytes)
        print(f"Roofs: {self.bytes_per_second:.3g} bytes/s, {self.multiply_adds_per_second:.3g} multiply-adds/s")

    def against_the_baseline(self, generated: bool) -> Iterator[Sequence]:
        circuits = {name: get() for name, get in suite(generated).items()}
        timed = {name: circuit for name, circuit in circuits.items() if circuit.edges <= MOST_BASELINE_EDGES}
        if self.is_rehearsal:
            timed = {name: timed[name] for name in sorted(timed, key=lambda name: timed[name].edges)[:2]}
        print(f"Left out: {', '.join(name for name in circuits if name not in timed) or 'none'}")
        with ThreadPoolExecutor(available_cores()) as pool:
            baselines = list(pool.map(self.device.baseline, timed.values()))
        for (name, circuit), baseline in zip(timed.items(), baselines, strict=True):
            x = np.resize(drawn_rows(circuit)[0], (self.batch_bytes // (4 * circuit.variables), circuit.variables))
            rate, *rest = self._ours(self._engine(circuit), x)
            yield name, circuit.edges, rate, *rest, rate / self._rate(baseline, circuit, x)

    def against_pyjuice(self) -> Iterator[Sequence]:
        """HCLTs over 784 variables of 256 values."""
        has_peer = not self.is_rehearsal and find_spec("pyjuice")
        if not has_peer:
            print("PyJuice is not run, so its column is empty.")
        variables, sizes, batches = (4, [32], [40]) if self.is_rehearsal else (784, [32, 64, 128, 256], [512, 32768])
        x = np.random.default_rng(0).integers(256, size=(max(batches), variables)).astype(np.float32)
        for states in sizes:
            circuit, peer = _pyjuice(x, states) if has_peer else (models.hclt(variables, states), None)
            engine = self._engine(circuit)
            for rows in batches:
                rate, *rest = self._ours(engine, x[:rows])
                yield f"{states} states", rows, rate, *rest, peer and rate / peer(rows)

    def _engine(self, circuit: spn.Circuit):
        engine, source = engine_type(self.device.target), Source.of(circuit, "float32", True, False)
        return engine(Program(source, "log_likelihood", Type.F32, engine.machine(Type.F32)), Type.F32)

    def _ours(self, engine, x: np.ndarray) -> tuple[float, float, float]:
        """The roof is the lower of two: one for moving rows and results, and one for a multiply-add per weight."""
        circuit, out = engine.program.source.circuit, np.empty((len(x), 1), np.float32)
        rate = self._rate(lambda rows, results: engine.run_on_device([rows], results, 0, 0), circuit, x)
        (from_host,) = seconds(lambda: engine.run([x], out, 0, 0))
        optimised = engine.program.source.rewritten(Form.OPTIMISED)
        weights = int(optimised.link_count[optimised.sums].sum())
        least = max((x[0].nbytes + 4) / self.bytes_per_second, weights / self.multiply_adds_per_second)
        return rate, len(x) / from_host, rate * least

    def _rate(self, score: Scorer, circuit: spn.Circuit, x: np.ndarray) -> float:
        """With the rows on the device, and only if the results are right."""
        with self.device.holding(x) as rows, self.device.holding(np.zeros(len(x), np.float32)) as out:
            (taken,) = seconds(lambda: score(rows, out))
            got = self.device.fetch(out)
        checked = slice(-max(4, min(CHECKED_ROWS, 10**8 // circuit.edges)), None)
        np.testing.assert_allclose(got[checked], spn.reference.log_likelihood(circuit, x[checked]), 2e-5, 2e-4)
        return len(x) / taken


def _pyjuice(x: np.ndarray, states: int) -> tuple[spn.Circuit, Callable[[int], float]]:
    """Its own HCLT, and its rate on the first rows of x, in float32 and with them on the device."""
    import pyjuice
    import torch

    rows = torch.tensor(x, device="cuda")
    model = pyjuice.compile(pyjuice.structures.HCLT(rows[:512], states), verbose=False)
    model.to(rows.device)

    def rate(count: int) -> float:
        batches = rows[:count].long().split(4096)  # it keeps every node's value for every row

        def forward() -> None:
            with torch.no_grad():
                for batch in batches:
                    model(batch, force_use_fp32=True)
            torch.cuda.synchronize()

        return count / seconds(forward)[0]

    return spn.convert(model), rate


@click.command()
@click.option("--generated", is_flag=True, help="Use generated models even if $SPNCOMPILE_CORPUS is set.")
@click.option("--rehearse", is_flag=True, help="Run a small part on the emulated GPU, to check the benchmark itself.")
def main(generated: bool, rehearse: bool) -> None:
    if rehearse:
        print("This is a rehearsal on the CPU. Its figures say nothing about any GPU.")
    benchmark = Benchmark(rehearse)
    columns = {"Model": "{}", "Edges": "{:,}", **OURS, "Against the baseline": "{:.1f}x"}
    table("Likelihood against the baseline", columns, list(benchmark.against_the_baseline(generated)))
    table("HCLTs", {"Model": "{}", "Rows": "{:,}", **OURS, "Against PyJuice": "{:.1f}x"}, benchmark.against_pyjuice())


if __name__ == "__main__":
    main()
