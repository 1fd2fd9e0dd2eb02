"""`Differentiable`: a circuit's log-likelihood and its gradients, over NumPy arrays. Each framework wraps this."""

from __future__ import annotations

import threading
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit, as_circuit
from spncompile.circuit.builder import checked
from spncompile.compiled.flow_kernel import FlowKernel
from spncompile.compiled.row_kernel import RowKernel
from spncompile.errors import InputError, UnsupportedError
from spncompile.frameworks.coordinates import coordinates_of
from spncompile.leaves import Indicator, PiecewiseLinear
from spncompile.leaves.shifted import FINITE, FORMULAS
from spncompile.lowering.feed import Span
from spncompile.lowering.slopes import has_slopes
from spncompile.passes import remove_zero_edges


class Gradients(NamedTuple):
    """Of the total of the log-likelihoods, each times its seed."""

    total: float
    free: Floats
    x: Array | None


class Differentiable:
    """The parameters are a vector `free` of any real numbers: the logits of the sums, then the leaves' coordinates.

    It may also be a matrix, with such a vector for each row of x.

    The arithmetic is float32 if `free` is and that suits the leaves: the statistics of a continuous leaf would cancel
    once it had moved from where it started. Kernels are compiled when they are first needed.
    `first` is the circuit without its edges of weight zero, which a kernel would give a least weight.
    """

    def __init__(self, circuit: Any, threads: int | None = None) -> None:
        kernel = FlowKernel(remove_zero_edges(as_circuit(circuit), in_blocks=True), threads=threads)
        self.first, self.groups, self.threads = kernel.circuit, kernel.groups, threads
        self._coordinates = [coordinates_of(group.family) for group in self.groups]
        parts = [
            c.of(g.parameters.of(self.first.parameters)) for c, g in zip(self._coordinates, self.groups, strict=True)
        ]
        starts = np.cumsum([0, *(part.size for part in parts)]).tolist()
        self.spans = [Span(start, *part.shape) for start, part in zip(starts, parts, strict=False)]  # of each group
        self.initial: Floats = np.concatenate([part.ravel() for part in parts])
        self.precision = kernel.precision  # the narrower that suits the leaves
        self.logit_count = sum(part.size for part, group in zip(parts, self.groups, strict=True) if not group.family)
        self._kernels = {(kernel.precision, False): kernel}
        self._held: dict[FlowKernel, Array] = {}  # the vector that each kernel was last given
        self._row_kernels: dict[str, RowKernel] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Differentiable, (self.first, self.threads)

    def positions(self, nodes: Array) -> Array:
        """Where in `free` each of these sums or leaves starts."""
        rows = [(g.parameters.start, g.parameters.width, s.start, s.width) for g, s in self._layout()]
        at, table = self.first.parameter_start[nodes], np.array(rows)
        start, width, free_start, free_width = table[np.searchsorted(table[:, 0], at, "right") - 1].T
        return free_start + (at - start) // width * free_width

    def check_shapes(self, logits: tuple[int, ...], leaves: tuple[int, ...]) -> None:
        """Of the two parts of `free`."""
        sizes = self.logit_count, len(self.initial) - self.logit_count
        for name, shape, size in zip(("logits", "leaves"), (logits, leaves), sizes, strict=True):
            if shape[-1:] != (size,) or len(shape) > 2:
                raise InputError(f"the circuit's {name} must have the shape {(size,)} or (rows, {size}), not {shape}")
        if len(logits) == len(leaves) == 2 and None not in (logits[0], leaves[0]) and logits[0] != leaves[0]:
            raise InputError(f"the logits have {logits[0]} rows, but the leaves have {leaves[0]}")

    def circuit(self, free: Array) -> Circuit:
        return checked(replace(self.first, parameters=self._parameters(free)))

    def log_likelihood(self, x: Array, free: Array) -> Array:
        """(rows, outputs)."""
        if free.ndim == 2:
            return self._row_kernel(free).log_likelihood(x, free).astype(free.dtype, copy=False)
        with self._lock:
            return self._kernel(free, slopes=False).log_likelihood(x).astype(free.dtype, copy=False)

    def gradients(self, x: Array, free: Array, seeds: Array | None = None, of_x: bool = False) -> Gradients:
        """An impossible row adds nothing to them. That of `x` is zero at missing values and discrete variables.

        A seed that is not finite makes them NaN, which a loss scaler must see to skip its step.
        """
        if seeds is not None and not np.isfinite(seeds).all():
            return Gradients(np.nan, np.full(free.shape, np.nan), np.full(x.shape, np.nan) if of_x else None)
        if free.ndim == 2:
            each = self._row_kernel(free).gradients(x, free, weights := 1.0 if seeds is None else seeds)
            total = float((np.where(weights == 0, 0, each.logs) * weights).sum())
            return Gradients(total, each.shifts, each.x if of_x else None)
        families = self.first.families
        with self._lock:
            kernel = self._kernel(free, slopes=PiecewiseLinear in families or (of_x and any(map(has_slopes, families))))
            statistics, parameters = kernel.statistics(x, seeds), kernel.parameters
        gradient = np.empty(len(free))
        for group, span, coordinates in zip(kernel.groups, self.spans, self._coordinates, strict=True):
            p, totals = group.parameters.of(parameters), group.statistics.of(statistics.totals)
            span.of(gradient)[:] = coordinates.gradient(p, totals, group.anchor)
        slopes = np.zeros(x.shape, free.dtype) if of_x and statistics.slopes is None else statistics.slopes
        return Gradients(statistics.log_likelihood, gradient, slopes if of_x else None)

    def _layout(self) -> zip[tuple[Any, Span]]:
        return zip(self.groups, self.spans, strict=True)

    def _parameters(self, free: Array) -> Floats:
        if not np.isfinite(free).all():
            raise InputError("a parameter of the circuit is not finite; if it is being trained, lower the rate")
        free, parameters = free.astype(float, copy=False), np.empty_like(self.first.parameters)
        for (group, span), coordinates in zip(self._layout(), self._coordinates, strict=True):
            first = group.parameters.of(self.first.parameters)
            group.parameters.of(parameters)[:] = coordinates.parameters(span.of(free), first)
        return parameters

    def _precision(self, free: Array) -> str:
        return self.precision if free.dtype == np.float32 else "float64"

    def _row_kernel(self, free: Array) -> RowKernel:
        """Where all the coordinates are zero, shifts are coordinates."""
        if (precision := self._precision(free)) not in self._row_kernels:
            if others := [g.family for g in self.groups if g.family not in (None, Indicator, *FINITE, *FORMULAS)]:
                raise UnsupportedError(f"a circuit with {others[0].__name__} leaves cannot take parameters per row")
            origin = replace(self.first, parameters=self._parameters(np.zeros_like(self.initial)))
            positions = np.arange(len(origin.parameters))
            targets = [g.parameters.of(positions)[:, g.parameters.width - s.width :].ravel() for g, s in self._layout()]
            self._row_kernels[precision] = RowKernel(origin, np.concatenate(targets), precision, self.threads)
        return self._row_kernels[precision]

    def _kernel(self, free: Array, slopes: bool) -> FlowKernel:
        precision = self._precision(free)
        if (key := (precision, slopes)) not in self._kernels:
            self._kernels[key] = FlowKernel(self.first, precision=precision, threads=self.threads, slopes=slopes)
        kernel = self._kernels[key]
        if kernel not in self._held or not np.array_equal(self._held[kernel], free):
            kernel.set_parameters(self._parameters(free))
            self._held[kernel] = free.copy()
        return kernel
