"""`FlowKernel`: a circuit compiled once for learning, whose parameters are a vector that can change at little cost."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit
from spncompile.circuit.validate import is_decomposable
from spncompile.compiled.batches import available_cores, in_parallel, stored_type
from spncompile.errors import InputError, UnsupportedError
from spncompile.kernel import Buffer, Type
from spncompile.leaves.base import Smoothing, shares
from spncompile.leaves.discrete import Discrete
from spncompile.lowering import statistics
from spncompile.lowering.codings import LARGEST_INTEGER
from spncompile.lowering.columns import WriteColumns
from spncompile.lowering.dataflow import CODE, Dataflow, Matrix, Setting
from spncompile.lowering.feed import LEAST_WEIGHT, RESERVED, RESERVED_VALUES, Feed, Group
from spncompile.lowering.queries import Query
from spncompile.memory import aligned_zeros, collector_paused
from spncompile.program import Program, Source
from spncompile.rows import as_rows, whole_number
from spncompile.schedule import Schedule, schedule
from spncompile.support import require_plain
from spncompile.targets.base import building, pointer
from spncompile.targets.cpu import Code, CpuEngine, Thread, aligned, built
from spncompile.targets.processor import host

PARTS = 4  # vectors of rows per tile
TILE = 64  # shares of rows are multiples of every processor's tile
ROUND_WORK = 1 << 31  # rows times edges that a thread does between chances to hear an interrupt
MOST_ROWS_TALLIED = 1 << 15  # by a thread, before its totals move to float64
PIECE = 1 << 16  # numbers that are moved at a time, so that they stay in cache
FEWEST_TO_SHARE = 1 << 19  # parameters; fewer are refitted and moved by one thread
LEAST_FLOW = 1e-15  # a node that less has reached keeps its parameters

Each = Callable[[Callable[[Any], None], Sequence[Any]], None]  # calls a function on every item, in any order


@dataclass(frozen=True)
class Statistics:
    """What some rows say about a circuit's parameters. Those of two batches add up to those of both."""

    rows: float
    log_likelihood: float  # the total, each output weighed by its seed
    totals: Floats  # `group.statistics.of(totals)` has a row for each row of the group's parameters
    slopes: Array | None = None  # if asked for: the derivatives of that total by each value of each row

    def __add__(self, other: Statistics) -> Statistics:
        return Statistics(
            self.rows + other.rows, self.log_likelihood + other.log_likelihood, self.totals + other.totals
        )

    def __mul__(self, factor: float) -> Statistics:
        return Statistics(self.rows * factor, self.log_likelihood * factor, self.totals * factor)


class FlowKernel:
    """Log-likelihoods, flows and sufficient statistics in one pass: soft or, if `hard`, by max-product.

    A weight below 2**-32 in float32, or 2**-300 in float64, is evaluated as if it were that. Rows are narrowed to the
    precision, which by default is float32 only for leaves over whole numbers and no such weights. One thread at a time
    may use a kernel. With `slopes`, its statistics also have the gradient of the rows.
    """

    def __init__(
        self,
        circuit: Any,
        hard: bool = False,
        precision: str | None = None,
        threads: int | None = None,
        slopes: bool = False,
    ) -> None:
        source = Source.of(circuit, precision or "float64", passes=False, changeable=True)
        require_plain(source.circuit, "learning shared parameters")
        if not is_decomposable(source.circuit):
            raise UnsupportedError(
                "learning needs a decomposable circuit, but some product's children share a variable"
            )
        real = Type.F32 if precision is None and _suits_float32(source.circuit) else source.options.precision
        self.hard, self.precision, self.slopes = hard, real.value, slopes
        self.threads = available_cores() if threads is None else whole_number("threads", threads, least=1)
        self._feed = Feed(source.circuit, real, with_knots=slopes)
        self.groups = self._feed.groups
        self._program = _Program(self._feed, hard, slopes)
        helpers = self.threads if len(self._feed.circuit.parameters) >= FEWEST_TO_SHARE else 1
        self._each: Each = partial(_each, threads=helpers)
        self._tables = _Tables(self._program.schedule, self._feed, self._each)
        size = self._feed.statistic_count + len(RESERVED) + self._feed.weights
        self._collector = _Collector(self._program.positions, size, self._each)
        self._codes: dict[Type, Code] = {}
        self._workers: list[_Worker] = []
        self.set_parameters(self._feed.circuit.parameters)

    def __reduce__(self) -> tuple[Any, ...]:
        """The first parameters travel too, as the statistics are measured from anchors that they gave."""
        return FlowKernel, (self._feed.circuit, self.hard, self.precision, None, self.slopes), self.parameters

    def __setstate__(self, parameters: Floats) -> None:
        self.set_parameters(parameters)

    @property
    def circuit(self) -> Circuit:
        """With the present parameters as its pool. Its nodes are those of the circuit that was given."""
        return replace(self._feed.circuit, parameters=self.parameters.copy())

    def set_parameters(self, parameters: Floats) -> None:
        """Takes a vector like `parameters`, unchecked. Listed values, breaks and numbers of trials must not change."""
        if np.shape(parameters) != self._feed.circuit.parameters.shape:
            raise InputError(
                f"the circuit has {len(self._feed.circuit.parameters)} parameters, not {np.size(parameters)}"
            )
        self.parameters: Floats = np.asarray(parameters, np.float64)
        self._tables.fill(self.parameters)

    def rows(self, x: Any) -> Array:
        """Checked, in the form that the kernel reads."""
        return as_rows(self._feed.circuit, x)[0]

    def log_likelihood(self, x: Any) -> Array:
        """(rows, outputs). If `hard`, that of each row's best induced tree."""
        return self._run(self.rows(x), None)[0][:, : len(self._feed.circuit.outputs)]

    def statistics(self, x: Any, seeds: Any = None) -> Statistics:
        """`seeds` weigh each row, or each output of each row. An impossible row adds to no flow.

        Soft seeds may be negative, and the flows are then the gradient of the seeded log-likelihood with respect to
        the log weights. Hard seeds must be positive for one output of a row at most.
        """
        rows = self.rows(x)
        seeds = self.seeds(seeds, len(rows))
        out, raw = self._run(rows, np.ascontiguousarray(seeds, self.precision))
        logs, slopes = out[:, : seeds.shape[1]], out[:, seeds.shape[1] :] if self.slopes else None
        count, weights = self._feed.statistic_count, self._feed.weights
        totals, edges = raw[:count], slice(len(RESERVED), len(RESERVED) + weights)
        totals[edges] += raw[count:][edges] * self.parameters[:weights]
        totals[edges] *= self.parameters[:weights] > 0
        totals[RESERVED] = 0
        with np.errstate(invalid="ignore"):
            return Statistics(len(rows), float((np.where(seeds == 0, 0, logs) * seeds).sum()), totals, slopes)

    def seeds(self, given: Any, rows: int) -> Floats:
        """Checked, as (rows, outputs)."""
        outputs = len(self._feed.circuit.outputs)
        if given is None and outputs > 1:
            raise InputError(f"the circuit has {outputs} outputs, so each row needs a weight for each")
        seeds = np.ones(rows) if given is None else np.asarray(given)
        if seeds.dtype.kind not in "biuf":
            raise InputError(f"the rows' weights must be numbers, not {seeds.dtype}")
        if seeds.shape != (rows, outputs) and (outputs, seeds.shape) != (1, (rows,)):
            raise InputError(f"the rows' weights must have the shape {rows, outputs}, not {seeds.shape}")
        seeds = seeds.reshape(rows, outputs).astype(float, copy=False)
        if not np.isfinite(seeds).all() or (self.hard and ((seeds < 0).any() or ((seeds > 0).sum(axis=1) > 1).any())):
            raise InputError(
                "the rows' weights must be finite; if hard, not negative, and positive for one output only"
            )
        return seeds

    def flows(self, statistics: Statistics) -> Floats:
        """The flow through each weight. The weights are the first of the parameters."""
        return statistics.totals[len(RESERVED) :][: self._feed.weights]

    def refit(
        self, statistics: Statistics, pseudocount: float = 0.0, least_stdev: Floats | float = 0.0, step: float = 1.0
    ) -> Floats:
        """The parameters, moved `step` of the way to the likeliest. A weight of zero stays zero.

        `least_stdev` is for all variables, or for each.
        """
        parameters, stdevs = np.empty_like(self.parameters), np.broadcast_to(least_stdev, self._feed.circuit.variables)

        def refit_group(group: Group) -> None:
            p, totals = group.parameters.of(self.parameters), group.statistics.of(statistics.totals)
            is_reached = (totals.sum(axis=1) if group.counts_outcomes else totals[:, 0]) > LEAST_FLOW
            at: Any = slice(None) if is_reached.all() else is_reached
            if group.family is None:
                fitted = shares(totals[at], pseudocount, None if p.all() else p[at] > 0)
            elif is_reached.any():
                smoothing = Smoothing(pseudocount, stdevs[group.variables[at]])
                fitted = group.family.refit(p[at], totals[at], group.anchor[at], smoothing)
            else:
                fitted = p[at]
            new = group.parameters.of(parameters)
            if at is is_reached:
                new[:] = p
            new[at] = fitted if step == 1 else p[at] + step * (fitted - p[at])

        self._each(refit_group, self.groups)
        return parameters

    def _run(self, x: Array, seeds: Array | None) -> tuple[Array, Floats]:
        """Each thread has a fixed share of the rows, so that the totals do not depend on timing."""
        circuit, positions = self._feed.circuit, self._program.positions
        stored = stored_type(x.dtype, CpuEngine.stored_types(False))
        width = len(circuit.outputs) + circuit.variables * self.slopes
        code, logs = self._code(stored), np.empty((len(x) + TILE, width), self.precision)[: len(x)]
        even = -(-len(x) // self.threads)
        share = -(-max(1, min(even, ROUND_WORK // (circuit.edges + 1), MOST_ROWS_TALLIED)) // TILE) * TILE
        busy = min(self.threads, -(-len(x) // share))
        while len(self._workers) < busy:
            self._workers.append(_Worker(self._tables, code, len(positions)))

        def run_share(worker: int, start: int) -> None:
            part = slice(start, start + share)
            rows = np.require(x[part], stored.dtype, ["C", "A"])
            self._workers[worker].run(code, rows, None if seeds is None else seeds[part], logs[part])

        raw = np.zeros(0 if seeds is None else self._collector.size)
        stride, rounds = share * max(busy, 1), max(1, MOST_ROWS_TALLIED // share)
        try:
            for number, first in enumerate(range(0, len(x), stride), 1):
                in_parallel(run_share, deque(enumerate(range(first, min(first + stride, len(x)), share))), busy)
                if seeds is not None and (number % rounds == 0 or first + stride >= len(x)):
                    self._collector.move([worker.totals for worker in self._workers[:busy]], raw)
        except BaseException:
            self._workers.clear()  # their totals are those of some of the rows
            raise
        return logs, raw

    def _code(self, stored: Type) -> Code:
        if stored not in self._codes:
            with building:
                self._codes[stored] = Code(host(), built(host(), self._program, stored, PARTS))
        return self._codes[stored]


class _Program(Program):
    """The totals are its last table, and each thread has its own."""

    def __init__(self, feed: Feed, hard: bool, slopes: bool) -> None:
        self.row = self.result = real = feed.real
        self.query = Query("statistics", "Adds up flows and statistics.", lambda _: (), statistics.INPUTS)
        flow = Dataflow(Setting(real, real, host().machine(real), changeable=True, least_weight=feed.least_weight))
        with collector_paused():
            self.positions = statistics.lower(flow, feed, hard, slopes)
            self.schedule = schedule(flow)
        self.schedule.tables[statistics.totals(real)] = np.zeros(0, real.dtype)

    def matrices(self, stored: Type | None, by_column: bool = False) -> dict[str, Matrix]:
        matrices = super().matrices(stored, by_column)
        return matrices | {"seeds": replace(matrices["seeds"], buffer=Buffer("seeds", self.row))}


class _Tables:
    """The tables that all threads read."""

    def __init__(self, plan: Schedule, feed: Feed, each: Each) -> None:
        self._feed, self.real, self._each = feed, feed.real, each
        tables = dict(zip(plan.tables, aligned(list(plan.tables.values())), strict=True))
        self.both_sweeps = list(tables.values())[:-1]
        (upward := tables[CODE].copy())[0] = max(
            count
            for count, (kernel, _) in enumerate(plan.steps, 1)
            if isinstance(plan.kernels[kernel].op, WriteColumns)
        )
        self.upward_sweep = [upward if table is tables[CODE] else table for table in self.both_sweeps]
        self._gathers, fixed, size = [], [], feed.size  # constants that are not fed follow those that are
        for buffer, positions in plan.fed.items():
            fixed.append(tables[buffer][positions < 0])
            positions[positions < 0] = size + np.arange(len(fixed[-1]))
            size += len(fixed[-1])
            self._gathers += [(tables[buffer][piece], positions[piece]) for piece in _pieces(len(positions))]
        self._values = aligned_zeros(size, np.result_type(*(table for table, _ in self._gathers)))
        self._values[RESERVED], self._values[feed.size :] = RESERVED_VALUES, np.concatenate(fixed)

    def fill(self, parameters: Floats) -> None:
        self._each(partial(self._feed.fill, self._values, parameters), self._feed.groups)
        self._each(self._gather, self._gathers)

    def _gather(self, piece: tuple[Array, Array]) -> None:
        table, positions = piece
        with np.errstate(over="ignore"):
            table[:] = self._values.take(positions, mode="clip")


class _Collector:
    """Brings the kernel's totals to their places among the statistics. Few places have several, so it is a gather."""

    def __init__(self, positions: Array, size: int, each: Each) -> None:
        self.size, self._each, totals = size, each, np.arange(len(positions))
        self._sources = np.full(size, len(positions))  # a spare total, which stays zero
        self._sources[positions] = totals
        self._repeats = np.flatnonzero((self._sources[positions] != totals) & (positions >= len(RESERVED)))
        self._repeated = positions[self._repeats]

    def move(self, workers: list[Array], statistics: Floats) -> None:
        """Adds each worker's totals to the statistics, and clears them."""

        def gather(piece: slice) -> None:
            for totals in workers:
                statistics[piece] += totals.take(self._sources[piece], mode="clip")

        self._each(gather, _pieces(self.size))
        for totals in workers:
            np.add.at(statistics, self._repeated, totals[self._repeats].astype(float))
        self._each(lambda totals: totals.fill(0), workers)


class _Worker:
    def __init__(self, tables: _Tables, code: Code, totals: int) -> None:
        self.totals, workspace = aligned_zeros(totals + 1, tables.real.dtype), code.workspace()
        self._upward = Thread([*tables.upward_sweep, self.totals], workspace)
        self._both = Thread([*tables.both_sweeps, self.totals], workspace)

    def run(self, code: Code, x: Array, seeds: Array | None, logs: Array) -> None:
        """Without seeds it stops at the log-likelihoods, and any tally that comes before them adds zeros."""
        frame = (self._upward if seeds is None else self._both).frame
        frame[0:3] = x.shape[1], 0 if seeds is None else seeds.shape[1], logs.shape[1]
        seeds = np.zeros(logs.shape[1], logs.dtype) if seeds is None else seeds
        code.entry(frame, pointer(x), pointer(seeds), pointer(logs), len(x))


def _pieces(count: int) -> list[slice]:
    return [slice(start, start + PIECE) for start in range(0, count, PIECE)]


def _each(work: Callable[[Any], None], items: Sequence[Any], threads: int) -> None:
    """NumPy releases the interpreter's lock, so threads can share its work on large arrays."""
    in_parallel(lambda at, _: work(items[at]), deque((at, 0) for at in range(len(items))), threads)


def _suits_float32(circuit: Circuit) -> bool:
    for family, _, _, p in circuit.leaf_groups():
        values = family.values(p) if issubclass(family, Discrete) else np.nan
        if not np.all((values == np.floor(values)) & (abs(values) <= LARGEST_INTEGER)):
            return False
    return all(weights.min() >= 2.0 ** LEAST_WEIGHT[Type.F32] for _, weights in circuit.sum_groups())
