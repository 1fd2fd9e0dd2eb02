"""LearnSPN: a circuit's structure and parameters from a table, with its settings chosen on held-out rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from spncompile.arrays import Floats
from spncompile.circuit import Builder, Circuit, post_order
from spncompile.errors import InputError
from spncompile.learn.marginals import LEAVES, Marginals
from spncompile.learn.slices import Divider, Slice
from spncompile.learn.table import BINARY, CATEGORICAL, COUNT, Table, Types, as_table
from spncompile.memory import collector_paused
from spncompile.progress import progress
from spncompile.rows import whole_number, within

# Where a search starts, in the middle, and where it may go: to the left, more columns depend on each other.
THRESHOLDS = {
    "g": (2, 3, 4.5, 7, 10, 15, 25),
    "poisson": (0.1, 1e-2, 1e-3, 1e-6, 1e-12),
    "rdc": (0.1, 0.2, 0.3, 0.5, 0.7),
}
SMOOTHINGS = 0.1, 0.5, 2, 6, 20
MOST_COLUMNS = 4096  # every pair is tested
HELD_OUT, MOST_HELD_OUT = 0.1, 4000
ENOUGH_HELD_OUT, MOST_SPLITS = 200, 5  # a small table is split several times
FEWEST_TO_CHOOSE = 30
PRICE_OF_DOUBLING = 0.001  # nats per column that a circuit of twice the size must gain
LONG_EVALUATION = 30_000_000  # nodes times rows from which compiling pays


class Settings(NamedTuple):
    smoothing: float
    min_rows: float
    threshold: float


def learnspn(
    data: Any,
    *,
    types: Types = None,
    label: int | str | None = None,
    test: str | None = None,
    threshold: float | None = None,
    min_rows: int | None = None,
    smoothing: float | None = None,
    leaves: str = "auto",
    max_edges: int | None = None,
    seed: int = 0,
) -> Circuit:
    """Splits the columns into independent groups, or else the rows into two clusters, until `min_rows` are left.

    `test` is "g", "poisson" or "rdc", and by default suits the columns' types. Whichever of `threshold`, `min_rows`
    and `smoothing` are not given are chosen on held-out rows. With a `label`, each class gets a circuit of its own.
    `min_rows` is raised until the circuit has at most `max_edges`.
    """
    table, _ = as_table(data, types, label).split(0, seed)
    test = _default_test(table) if test is None else test
    _check(table, test, threshold, min_rows, smoothing, leaves)
    budget = np.inf if max_edges is None else whole_number("max_edges", max_edges)
    start = min(max(len(table) // 5, 10), max(50, len(table) // 300))
    sizes = max(start // 9, 4), max(start // 3, 7), start, 3 * start, 9 * start
    given, ladders = (smoothing, min_rows, threshold), (SMOOTHINGS, sizes, THRESHOLDS[test])
    choices = [ladder if value is None else (value,) for value, ladder in zip(given, ladders, strict=True)]
    with collector_paused(), progress(None, "LearnSPN", unit=" slices") as bar:

        def learner(rows: Table) -> Callable[[Settings], Circuit]:
            root = cache(lambda threshold: Divider(rows, test, threshold, seed).root())

            def learn(settings: Settings) -> Circuit:
                while True:
                    circuit = circuit_of_slices(rows, root(settings.threshold), settings, leaves, bar.update)
                    if circuit.edges <= budget or settings.min_rows >= len(rows):
                        return circuit
                    growth = min(max(circuit.edges / max(budget, 1), 1.25), 3)
                    settings = settings._replace(min_rows=settings.min_rows * growth)

            return learn

        settings = Settings(*(ladder[len(ladder) // 2] for ladder in choices))
        if None in given and len(table) >= FEWEST_TO_CHOOSE:
            share = min(HELD_OUT, MOST_HELD_OUT / len(table))
            count = min(MOST_SPLITS, -(-ENOUGH_HELD_OUT // int(share * len(table))))
            splits = [table.split(share, seed + 1 + at) for at in range(count)]
            settings = _chosen(settings, choices, [(learner(train), held_out.x) for train, held_out in splits])
        circuit = learner(table)(settings)
    if circuit.edges > budget:
        raise InputError(f"max_edges is {max_edges:,}, but the smallest model of this table has {circuit.edges:,}")
    return table.named(circuit)


def _default_test(table: Table) -> str:
    types = set(table.types)
    return "g" if types <= {BINARY, CATEGORICAL} else "poisson" if types <= {BINARY, COUNT} else "rdc"


def _check(table: Table, test: str, threshold: Any, min_rows: Any, smoothing: Any, leaves: str) -> None:
    if len(table.columns) > MOST_COLUMNS:
        raise InputError(f"LearnSPN takes at most {MOST_COLUMNS:,} columns, not {len(table.columns):,}")
    for name, value, choices in ("test", test, THRESHOLDS), ("leaves", leaves, LEAVES):
        if value not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    if min_rows is not None:
        whole_number("min_rows", min_rows, least=1)
    if threshold is not None:
        within("threshold", threshold, 1e-300, 500 if test == "g" else 1)
    if smoothing is not None:
        within("smoothing", smoothing, 1e-3, 1e6)


def circuit_of_slices(table: Table, root: Slice, settings: Settings, leaves: str, tick: Callable[[], Any]) -> Circuit:
    builder = Builder()
    marginals = Marginals(table, builder, settings.smoothing, leaves)
    terms: dict[Slice, list[tuple[int, float]]] = {}  # nodes and weights, kept open so that sums under sums merge

    def division(part: Slice) -> tuple[Any, list[list[Slice]]]:
        is_classes = part is root and table.label is not None
        return part.division if len(part.cluster.rows) > settings.min_rows or is_classes else (part.columns, [])

    def closed(mixture: list[tuple[int, float]]) -> int:
        return mixture[0][0] if len(mixture) == 1 else builder.sum(*zip(*mixture, strict=True))

    for part in post_order([root], lambda part: (child for children in division(part)[1] for child in children)):
        (alone, groups), rows = division(part), len(part.cluster.rows)
        mixtures = [
            [(node, weight * len(child.cluster.rows) / rows) for child in children for node, weight in terms.pop(child)]
            for children in groups
        ]
        if len(mixtures) == 1 and not len(alone):
            terms[part] = mixtures[0]
        else:
            factors = marginals.nodes(part.cluster, alone) + list(map(closed, mixtures))
            terms[part] = [(factors[0] if len(factors) == 1 else builder.product(factors), 1.0)]
        tick()
    return builder.build([closed(terms[root])])


def _chosen(best: Settings, choices: list[Any], trials: list[tuple[Callable[[Settings], Circuit], Floats]]) -> Settings:
    """Climbs one setting at a time. A larger circuit must be better by more than the noise."""

    @cache
    def judged(settings: Settings) -> tuple[Floats, int]:
        circuits = [(learn(settings), x) for learn, x in trials]
        return np.concatenate([_scores(*pair) for pair in circuits]), sum(circuit.edges for circuit, _ in circuits)

    def is_better(new: Settings, old: Settings) -> bool:
        (new_scores, new_size), (old_scores, old_size) = judged(new), judged(old)
        gains = np.clip(new_scores - old_scores, -50, 50)  # one wild row must not decide
        price = max(gains.std() / len(gains) ** 0.5, PRICE_OF_DOUBLING * trials[0][1].shape[1])
        return bool(gains.mean() > price * np.log2((new_size + 1) / (old_size + 1)))

    for name, ladder in [*zip(Settings._fields, choices, strict=True)] * 2:
        at = ladder.index(getattr(best, name))
        for rungs in ladder[at + 1 :], ladder[:at][::-1]:
            before = best
            for value in rungs:
                if not is_better(candidate := best._replace(**{name: value}), best):
                    break
                best = candidate
            if best != before:
                break
    return best


def _scores(circuit: Circuit, x: Floats) -> Floats:
    from spncompile import reference
    from spncompile.compiled import model

    if circuit.nodes * len(x) < LONG_EVALUATION:
        return reference.log_likelihood(circuit, x)
    return model.compile(circuit, passes=False).log_likelihood(x)
