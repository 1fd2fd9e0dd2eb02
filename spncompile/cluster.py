"""Tables that Dask holds in parts. Each worker builds its own code, and each of its threads takes a part at a time."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any
from uuid import uuid4

import numpy as np

from spncompile.arrays import Array, Floats, group_by
from spncompile.circuit import Circuit
from spncompile.compiled.flow_kernel import FlowKernel, Statistics
from spncompile.compiled.model import Model
from spncompile.data.results import titles
from spncompile.errors import InputError, UnsupportedError
from spncompile.extras import extra
from spncompile.rows import as_column, as_rows

dask = extra("dask")

QUERIES = "log_likelihood", "log_conditional", "mpe", "expectation", "predict_proba"
FAN_IN = 8  # of the tree in which the workers add up statistics

_this_thread = threading.local()


def score(model: Model, x: Any, query: str = "log_likelihood", **arguments: Any) -> Any:
    """A lazy Dask array with a result per row of `x` or, for a Dask frame, a series or frame with the same index."""
    if not isinstance(model, Model):
        raise InputError(f"score takes what spncompile.compile gives, not a {type(model).__name__}")
    if query not in QUERIES:
        raise UnsupportedError(f"score answers {', '.join(QUERIES)}, not {query!r}")
    x, model = _in_whole_rows(x), copy(model)
    model.threads = 1
    shared = _shared(model), query, arguments
    if hasattr(x, "columns"):  # answering no rows finds a bad column at once, and tells Dask the result's shape
        return x.map_partitions(_frame_of_answers, *shared, meta=_frame_of_answers(x._meta, model, query, arguments))
    empty = _answers(np.empty((0, x.shape[1]), x.dtype), model, query, arguments)
    return x.map_blocks(
        _answers, *shared, meta=empty, chunks=(x.chunks[0], *empty.shape[1:]), drop_axis=range(empty.ndim, 2)
    )


def _answers(x: Any, model: Model, query: str, arguments: dict[str, Any]) -> Array:
    return getattr(model, query)(x, **arguments)


def _frame_of_answers(x: Any, model: Model, query: str, arguments: dict[str, Any]) -> Any:
    pandas, answers, label = extra("pandas", "dask"), _answers(x, model, query, arguments), arguments.get("label")
    if answers.ndim == 1:
        return pandas.Series(answers, x.index, name=query)
    names = titles(model.circuit, query, None if label is None else as_column(model.circuit, label))
    return pandas.DataFrame(answers, x.index, names)


@dataclass(frozen=True)
class Parts:
    """Some rows of a table that stays on the workers. It is indexed as an array is, by rows or for one column."""

    parts: Sequence[Any]
    starts: Array
    columns: int
    positions: Array

    @staticmethod
    def of(circuit: Circuit, x: Any) -> Parts:
        """Read and converted once. If a worker is lost, Dask makes its parts again."""
        shared, blocks = _shared(circuit), np.ravel(_in_whole_rows(x).to_delayed())
        parts = dask.persist(*(dask.delayed(_as_table)(shared, block) for block in blocks))
        starts = np.cumsum([0, *dask.compute(*map(dask.delayed(len), parts))])
        return Parts(parts, starts, circuit.variables, np.arange(starts[-1]))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.columns

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, tuple):
            return self.gathered(lambda part, rows, _: dask.delayed(_column)(part, rows, at[1]))
        return replace(self, positions=self.positions[at])

    def tasks(self, task: Callable[[Any, Array, Array], Any]) -> list[tuple[Array, Any]]:
        """`task` gets a part, the rows of it that are wanted, and the places of those among these rows."""
        owners = np.searchsorted(self.starts, self.positions, "right") - 1
        groups = [(owners[places[0]], places) for places in group_by(owners)]
        return [(at, task(self.parts[part], self.positions[at] - self.starts[part], at)) for part, at in groups]

    def gathered(self, task: Callable[[Any, Array, Array], Any]) -> Array:
        """A result per row, in their order."""
        places, tasks = zip(*self.tasks(task), strict=True)
        return np.concatenate(dask.compute(*tasks))[np.argsort(np.concatenate(places))]


class ClusterKernel(FlowKernel):
    """Leaves the rows to the workers, and adds up what they find in a fixed order."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        (self._recipe,) = dask.persist(_shared((uuid4().hex, pickle.dumps(self))))

    def rows(self, x: Any) -> Any:
        return x if isinstance(x, Parts) else Parts.of(self.circuit, x)

    def log_likelihood(self, x: Any) -> Array:
        state = self._recipe, _shared(self.parameters)
        return self.rows(x).gathered(lambda part, rows, _: dask.delayed(_logs)(*state, part, rows))

    def statistics(self, x: Any, seeds: Any = None) -> Statistics:
        x, state = self.rows(x), (self._recipe, _shared(self.parameters))
        seeds = self.seeds(seeds, len(x))
        level = [task for _, task in x.tasks(lambda p, rows, at: dask.delayed(_statistics)(*state, p, rows, seeds[at]))]
        while len(level) > 1:
            level = [dask.delayed(reduce)(add, level[at : at + FAN_IN]) for at in range(0, len(level), FAN_IN)]
        return level[0].compute()


def _in_whole_rows(x: Any) -> Any:
    if not dask.is_dask_collection(x) or getattr(x, "ndim", None) != 2:
        raise InputError(f"expected a Dask frame, or a Dask array of two dimensions, not {x!r:.80}")
    return x if hasattr(x, "columns") else x.rechunk({1: -1})


def _shared(value: Any) -> Any:
    """One copy per worker, rather than one per task."""
    return dask.delayed(value, traverse=False)


def _as_table(circuit: Circuit, part: Any) -> Array:
    return as_rows(circuit, part)[0]


def _column(part: Array, rows: Array, column: int) -> Array:
    return part[rows, column]


def _logs(recipe: tuple[str, bytes], parameters: Floats, part: Array, rows: Array) -> Array:
    return _kernel(recipe, parameters).log_likelihood(part[rows])


def _statistics(recipe: tuple[str, bytes], parameters: Floats, part: Array, rows: Array, seeds: Floats) -> Statistics:
    return _kernel(recipe, parameters).statistics(part[rows], seeds)


def _kernel(recipe: tuple[str, bytes], parameters: Floats) -> FlowKernel:
    """Each thread keeps the latest one that it built."""
    name, pickled = recipe
    if getattr(_this_thread, "name", None) != name:
        _this_thread.kernel = pickle.loads(pickled)
        _this_thread.kernel.threads, _this_thread.name = 1, name
    if _this_thread.kernel.parameters is not parameters:
        _this_thread.kernel.set_parameters(parameters)
    return _this_thread.kernel
