"""When to stop training, and which size of model to keep: both are judged on held-out rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple, Protocol

import numpy as np

from spncompile.arrays import Array
from spncompile.circuit import Circuit
from spncompile.errors import InputError
from spncompile.progress import progress
from spncompile.rows import whole_number

FEWEST_TO_HOLD_OUT, MOST_HELD_OUT = 30, 3000
TOLERANCE = 1e-5  # a smaller relative gain is no progress
MOST_CELLS_TO_CHOOSE = 2_000_000  # on a larger table, one size is trained


class Score(NamedTuple):
    """Compares as a tuple: fewer impossible rows first."""

    possible: int
    mean: float

    @staticmethod
    def of(logs: Array) -> Score:
        finite = logs[logs > -np.inf]
        return Score(len(finite), float(finite.mean(dtype=float)) if len(finite) else 0.0)

    def is_well_above(self, other: Score) -> bool:
        return self > other._replace(mean=other.mean + TOLERANCE * abs(other.mean))


class Trained(NamedTuple):
    circuit: Circuit
    score: Score


class Split(NamedTuple):
    """Positions of rows. Where none are held out, those that are learnt from also judge."""

    learning: Array
    judging: Array

    @staticmethod
    def of(rows: int, held_out: float, rng: np.random.Generator) -> Split:
        if not rows:
            raise InputError("there is nothing to learn from: the table is empty")
        count = min(share_of(rows, held_out), MOST_HELD_OUT) * (rows >= FEWEST_TO_HOLD_OUT)
        judging, learning = map(np.sort, np.split(rng.permutation(rows), [count]))
        return Split(learning, judging if count else learning)

    def batches(self, size: int | None, rng: np.random.Generator) -> list[Array]:
        """One epoch, in batches of equal size."""
        if size is None or size >= len(self.learning):
            return [self.learning]
        return np.array_split(rng.permutation(self.learning), -(-len(self.learning) // size))


def share_of(rows: int, held_out: Any) -> int:
    if not (isinstance(held_out, Real) and 0 <= float(held_out) < 1):
        raise InputError(f"the share of held-out rows must be at least 0 and below 1, not {held_out!r}")
    return int(float(held_out) * rows)


def generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(whole_number("the seed", seed))


class Learner(Protocol):
    """A `FlowKernel`, for one. The parameters that it gives must not change afterwards."""

    @property
    def parameters(self) -> Any: ...
    def set_parameters(self, parameters: Any) -> None: ...


class Epochs:
    """Counts epochs until `patience` of them bring no progress, and then leaves the kernel at its best."""

    def __init__(self, kernel: Learner, judge: Callable[[], Array], most: int, patience: int, title: str) -> None:
        self._kernel, self._judge, self._title = kernel, judge, title
        self._most, self._patience = whole_number("epochs", most), whole_number("patience", patience, least=1)
        self.best = Score.of(judge())

    def __iter__(self) -> Iterator[int]:
        kept = self._kernel.parameters
        idle = 0
        with progress(range(self._most), self._title, unit=" epochs") as bar:
            for epoch in bar:
                yield epoch
                score = Score.of(self._judge())
                idle = 0 if score.is_well_above(self.best) else idle + 1
                if score >= self.best:
                    self.best, kept = score, self._kernel.parameters
                bar.set_postfix_str(f"best {self.best.mean:.5g}", refresh=False)
                if idle >= self._patience:
                    break
        self._kernel.set_parameters(kept)


def best_size(sizes: Sequence[int], start: float, cells: int, train: Callable[[int], Trained]) -> Circuit:
    """From the size nearest to `start`, climbs up or else down for as long as the score improves."""
    first = at = int(np.argmin(abs(np.log(np.divide(sizes, start)))))
    best = train(sizes[at])
    for step in (1, -1) if cells <= MOST_CELLS_TO_CHOOSE else ():
        while 0 <= at + step < len(sizes) and (other := train(sizes[at + step])).score.is_well_above(best.score):
            best, at = other, at + step
        if at != first:
            break
    return best.circuit
