"""Learning on Fashion-MNIST: `python -m benchmarks.training NAME`. docs/training.md says what each name measures."""

import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import gettempdir

import numpy as np

import spncompile as spn
from benchmarks import fashion
from benchmarks.measure import seconds, table
from spncompile.learn.pruning import SCORES, prune, size_of

STATES, EPOCHS, MORE_EPOCHS = 32, 15, 8
FRACTIONS = 0.5, 0.8
SAVED = Path(gettempdir()) / f"spncompile-fashion-hclt-{STATES}.spnz"


def bits_per_dimension(circuit: spn.Circuit) -> float:
    logs = spn.compile(circuit).log_likelihood(fashion.images("t10k"))
    return -logs.mean(dtype=float) / fashion.PIXELS / np.log(2)


def trained_hclt(again: bool = False) -> spn.Circuit:
    if again or not SAVED.exists():
        spn.save(spn.learn.hclt(fashion.images("train"), states=STATES, epochs=EPOCHS), SAVED)
    return spn.load(SAVED)


def hclt() -> None:
    def rows() -> Iterator[Sequence]:
        def row(name: str, circuit: spn.Circuit) -> Sequence:
            used, size = time.process_time() - start, size_of(circuit)
            return name, size.weighted_edges, size.parameters, bits_per_dimension(circuit), used

        x, start = fashion.images("train"), time.process_time()
        yield row(f"HCLT, {STATES} states", first := trained_hclt(again=True))
        start = time.process_time()
        yield row("Then pruned and grown", spn.learn.prune_and_grow(first, x, rounds=1, epochs=MORE_EPOCHS))
        start = time.process_time()
        yield row("Or trained for as many more epochs", spn.learn.em(first, x, batch=2280, epochs=MORE_EPOCHS))

    columns = {"Model": "{}", "Edges": "{:,}", "Parameters": "{:,}", "Bits per dimension": "{:.3f}"}
    table("HCLT", columns | {"CPU seconds": "{:.0f}"}, rows(), mean=False)


def pruning() -> None:
    def rows() -> Iterator[Sequence]:
        whole, x = trained_hclt(), fashion.images("train")
        before = bits_per_dimension(whole)
        for fraction in FRACTIONS:
            yield fraction, *(bits_per_dimension(prune(whole, x, fraction, score=s)) / before - 1 for s in SCORES)

    table("Loss from pruning", {"Pruned": "{:.0%}"} | {f"By {s}": "{:.3%}" for s in SCORES}, rows(), mean=False)


def speed() -> None:
    def rows() -> Iterator[Sequence]:
        whole, x, test = trained_hclt(), fashion.images("train"), fashion.images("t10k")[:4096]
        circuits = [whole, *(prune(whole, x, fraction) for fraction in FRACTIONS)]
        times = seconds(*(partial(spn.compile(c, threads=1).log_likelihood, test) for c in circuits), budget=4)
        for fraction, taken in zip((0, *FRACTIONS), times, strict=True):
            yield fraction, len(test) / taken, times[0] / taken

    table("Speed from pruning", {"Pruned": "{:.0%}", "Rows/s": "{:,.0f}", "Gain": "{:.2f}x"}, rows(), mean=False)


def ratspn() -> None:
    from scipy.stats import mannwhitneyu

    x, test, digits, start = fashion.images("train"), fashion.images("t10k"), fashion.digits(), time.process_time()
    circuit = spn.learn.ratspn(x, classes=fashion.labels("train"), units=16, repetitions=12, epochs=20)
    used, model, truth = time.process_time() - start, spn.compile(circuit), fashion.labels("t10k")
    chances = model.predict_proba(test)
    own, other = (np.logaddexp.reduce(model.log_likelihood(z) + circuit.log_partitions, axis=1) for z in (test, digits))
    results = {
        "Accuracy": (chances.argmax(axis=1) == truth).mean(),
        "Cross-entropy": -np.log(chances[np.arange(len(truth)), truth]).mean(),
        "Mean log-likelihood of test images": statistics.fmean(own),
        "Mean log-likelihood of digits": statistics.fmean(other),
        "AUROC": mannwhitneyu(own, other).statistic / len(own) / len(other),
        "CPU seconds": used,
    }
    table("RAT-SPN", {"Measure": "{}", "Result": "{:.5g}"}, results.items(), mean=False)


def epoch() -> None:
    from benchmarks import em_peers

    em_peers.compare(fashion.images("train"), STATES)


BENCHMARKS = {function.__name__: function for function in (epoch, hclt, pruning, speed, ratspn)}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[1:]) <= set(BENCHMARKS):
        raise SystemExit(f"choose from {', '.join(BENCHMARKS)}")
    for name in sys.argv[1:]:
        BENCHMARKS[name]()
