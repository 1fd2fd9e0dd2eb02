"""`compile`, and the `Model` that it returns."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from spncompile import support
from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit, as_circuit
from spncompile.compiled.batches import Batches, available_cores, stored_type
from spncompile.compiled.gpu_batches import GpuBatches
from spncompile.device_rows import DeviceRows
from spncompile.entropy import entropy
from spncompile.errors import InputError, UnsupportedError
from spncompile.kernel import Type
from spncompile.lowering.queries import QUERIES
from spncompile.program import Program, Source
from spncompile.rows import Column, Moments, as_column, as_evidence, as_intervals, as_mask, as_rows, whole_number
from spncompile.targets import engine_type, options_for, source_for
from spncompile.targets.base import Engine, GpuEngine, building

MOST_SHORTCUTS = 4096  # types and shapes of input that are known to need no checks


def compile(
    circuit: Any,
    target: str = "cpu",
    precision: str | None = None,
    threads: int | None = None,
    *,
    max_error: float | None = None,
    changeable: bool = False,
    passes: bool = True,
    streaming: bool = False,
    **options: Any,
) -> Model:
    """A circuit's queries as native code. Each query is built when it is first used.

    `precision` is "float32" unless the target prefers "fixed", which is sized by `max_error`, in nats. `threads` bounds
    the cores that a large batch uses. A `changeable` model is slower, but takes new parameters without being compiled
    again. `passes=False` skips the optimisation of the circuit. `streaming` C has a HyperSPN's decoder in place of its
    weights. `options` are the target's own.
    """
    engine_type(target)
    source = source_for(circuit, target, precision, max_error, passes, changeable, streaming)
    return model_of(source, target, threads, options_for(target, options))


def model_of(source: Source, target: str, threads: int | None, options: dict[str, Any], **floats: bool) -> Model:
    if source.options.precision.is_float:
        return Model(source, target, threads, options, **floats)

    from spncompile.compiled.fixed_model import FixedModel

    return FixedModel(source, target, threads, options)  # type: ignore[arg-type]


class Model:
    """NaN marks a missing value. A table of rows gives a result per row, and a 1-D row gives its result alone.

    A query that is conditioned on impossible evidence answers NaN for that row.
    """

    def __init__(
        self, source: Source, target: str, threads: int | None, options: dict[str, Any], widens_values: bool = True
    ) -> None:
        self._widens_values = widens_values  # firmware does not, and `verify` must run what firmware runs
        self.target, self._engine_type, self._source = target, engine_type(target, options), source
        self.threads = None if threads is None else whole_number("threads", threads, least=1)
        self._is_on_gpu = issubclass(self._engine_type, GpuEngine)
        self._engine_type.check_available()
        self._options, self.machine = options, self._engine_type.machine(source.options.precision, **options)
        self._programs: dict[tuple[str, int | None, Type], Program] = {}
        self._batches: dict[tuple[str, int | None, Type], Batches] = {}
        self._by_dtype: dict[tuple[str, int | None, np.dtype[Any]], Batches] = {}
        self._shortcuts: dict[tuple[np.dtype[Any], tuple[int, ...]], Callable[[Array], Any] | None] = {}

    def __repr__(self) -> str:
        return f"<Model for {self.target} in {self.precision}: {repr(self.circuit)[10:]}"

    def __reduce__(self) -> tuple[Any, ...]:
        source = type(self._source)(self.circuit, self._source.options)
        return model_of, (source, self.target, self.threads, self._options)

    @property
    def circuit(self) -> Circuit:
        return self._source.circuit

    @property
    def precision(self) -> str:
        return self._source.options.precision.value

    def engines(self, query: str) -> set[Engine]:
        """Those that have been built for it."""
        return {batches.engine for (name, _, _), batches in self._by_dtype.items() if name == query}

    def log_likelihood(self, x: Any) -> Any:
        """The natural log of each row's probability or density; one column per output if there are several."""
        if type(x) is np.ndarray and (shortcut := self._shortcuts.get((x.dtype, x.shape))):
            try:
                return shortcut(x)
            except ValueError:  # the array is not contiguous
                pass
        rows, single = as_rows(self.circuit, self._located(x))
        batches = self._batches_for("log_likelihood", rows.dtype)
        results = batches.run([rows])
        if results.shape[1] == 1 and len(self._shortcuts) < MOST_SHORTCUTS and batches.is_brief(rows):
            self._shortcuts[rows.dtype, rows.shape[single:]] = batches.shortcuts[single]
        return squeezed(results, single)

    def log_conditional(self, x: Any, given: Column | Iterable[Column]) -> Any:
        """The log probability of the other observed columns, given these."""
        rows, single = as_rows(self.circuit, self._located(x))
        flags = np.broadcast_to(as_mask(self.circuit, given).astype(rows.dtype), rows.shape)
        return squeezed(self._run("log_conditional", [rows, flags]), single)

    def log_probability(self, lower: Any, upper: Any) -> Any:
        """The log probability that each variable lies in a closed interval. NaN or an infinity is an open end."""
        lows, highs, single = as_intervals(self.circuit, self._located(lower, "lower"), self._located(upper, "upper"))
        return squeezed(self._run("log_probability", [lows, highs]), single)

    def mpe(self, x: Any) -> Floats:
        """x with its NaNs filled by max-product, which is exact on selective circuits and approximate on others."""
        return self._per_row("mpe", x)

    def sample(
        self, count: int | None = None, evidence: Any = None, seed: int | None = None, first_row: int = 0
    ) -> Floats:
        """`count` rows, or `evidence` with its NaNs drawn. A row depends only on the seed and on its number.

        Rows are numbered from `first_row`, so that a batch can be drawn in parts.
        """
        rows, single = as_evidence(self.circuit, count, self._located(evidence, "evidence"))
        seed = secrets.randbits(63) if seed is None else whole_number("the seed", seed)
        if seed >> 64 or (first_row := whole_number("first_row", first_row)) >> 62:
            raise InputError("the seed must be below 2**64, and first_row below 2**62")
        signed = seed - (seed >> 63 << 64)
        return self._batches_for("sample", rows.dtype).run([rows], signed, first_row)[0 if single else ...]

    def posteriors(self, x: Any) -> dict[int, Array]:
        """For each variable with finitely many values, the probability of each, in the order of `categories`."""
        rows, single = as_rows(self.circuit, self._located(x))
        batches = self._batches_for("posteriors", rows.dtype)
        values, table = batches.engine.program.values, batches.run([rows])[0 if single else ...]
        bounds = pairwise(accumulate(map(len, values.values()), initial=0))
        return {variable: table[..., start:stop] for variable, (start, stop) in zip(values, bounds, strict=True)}

    def expectation(self, x: Any) -> Floats:
        """The mean of every variable, given the observed ones."""
        return self._per_row("expectation", x)

    def moments(self, x: Any) -> Moments:
        """The mean and the variance of every variable, given the observed ones."""
        both, variables = self._per_row("moments", x), self.circuit.variables
        return Moments(both[..., :variables], both[..., variables:])

    def predict_proba(self, x: Any, label: Column | None = None) -> Array:
        """Class probabilities: of the values of column `label`, whose content is ignored, or of the outputs."""
        return self._per_row("predict_proba", x, None if label is None else as_column(self.circuit, label))

    def flows(self, x: Any) -> Floats:
        """The expected number of rows that use each weighted edge, in the order of `circuit.sum_edges()`."""
        totals = self._run("flows", [as_rows(self.circuit, self._located(x))[0]])
        return np.full_like(totals, np.nan) if np.isnan(totals).any() else totals

    def entropy(self) -> float:
        """In nats. Refused unless the circuit is selective, as it would not be exact."""
        support.require(self.circuit, "entropy")
        return entropy(self.circuit)

    def set_parameters(self, circuit: Any) -> None:
        """Takes the weights and leaf parameters of a circuit with the same structure. No code is built."""
        if not self._source.options.changeable:
            raise UnsupportedError("this model's parameters are built into it: compile it with changeable=True")
        if not (circuit := as_circuit(circuit)).has_structure_of(self.circuit):
            given = ", and a network of the same columns" * bool(self.circuit.inputs)
            raise InputError(f"the new parameters must come in a circuit with the same nodes and edges{given}")
        if not circuit.has_names_of(self.circuit):
            raise InputError("the new parameters come in a circuit that names its columns or categories differently")
        source = Source(circuit.with_columns_of(self.circuit), self._source.options)
        with building:
            programs = {key: program.with_parameters(source) for key, program in self._programs.items()}
            for (query, label, _), batches in self._batches.items():
                batches.engine.replace_constants(programs[query, label, batches.engine.program.row])
            self._source, self._programs = source, programs

    def _located(self, x: Any, name: str = "x") -> Any:
        """Rows in a GPU's memory stay there, if the target can read them."""
        on_device = DeviceRows.of(x, name) if self._is_on_gpu else None
        return x if on_device is None else on_device

    def _per_row(self, query: str, x: Any, label: int | None = None) -> Array:
        rows, single = as_rows(self.circuit, self._located(x))
        return self._run(query, [rows], label)[0 if single else ...]

    def _run(self, query: str, inputs: Sequence[Array], label: int | None = None) -> Array:
        return self._batches_for(query, np.result_type(*(x.dtype for x in inputs)), label).run(inputs)

    def _batches_for(self, query: str, dtype: np.dtype[Any], label: int | None = None) -> Batches:
        if (query, label, dtype) not in self._by_dtype:
            with building:
                self._by_dtype[query, label, dtype] = self._build(query, dtype, label)
        return self._by_dtype[query, label, dtype]

    def _build(self, query: str, dtype: np.dtype[Any], label: int | None) -> Batches:
        engine, precision = self._engine_type, self._source.options.precision
        # Values and totals come back in float64: float32 could not hold a mean of 1000000.1234, or count past 2**24.
        needs_double = (
            precision is Type.F64 or QUERIES[query].is_total or (QUERIES[query].gives_values and self._widens_values)
        )
        stored = stored_type(dtype, engine.stored_types(needs_double))
        row = Type.F64 if needs_double or not np.can_cast(stored.dtype, np.float32) else Type.F32
        if (query, label, row) not in self._programs:
            self._programs[query, label, row] = Program(self._source, query, row, self.machine, label)
        if (query, label, stored) not in self._batches:
            feeder = GpuBatches if self._is_on_gpu else Batches
            built = engine(self._programs[query, label, row], stored)
            self._batches[query, label, stored] = feeder(built, self.threads or available_cores())
        return self._batches[query, label, stored]


def squeezed(table: Array, single: bool) -> Any:
    """Without the axes that have nothing to tell apart."""
    return table[0 if single else slice(None), 0 if table.shape[1] == 1 else slice(None)]
