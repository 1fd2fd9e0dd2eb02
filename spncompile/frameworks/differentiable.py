"""`Differentiable`: a circuit's log-likelihood and its gradients, over NumPy arrays. Each framework wraps this."""

from __future__ import annotations

import threading
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit, as_circuit
from spncompile.circuit.builder import checked
from spncompile.errors import InputError
from spncompile.flow_kernel import FlowKernel
from spncompile.frameworks.coordinates import coordinates_of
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

    The arithmetic is float32 if `free` is, and otherwise float64. Kernels are compiled when they are first needed.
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
            if shape != (size,):
                raise InputError(f"the circuit's {name} must have the shape {(size,)}, not {shape}")

    def circuit(self, free: Array) -> Circuit:
        return checked(replace(self.first, parameters=self._parameters(free)))

    def log_likelihood(self, x: Array, free: Array) -> Array:
        """(rows, outputs)."""
        with self._lock:
            return self._kernel(free, slopes=False).log_likelihood(x)

    def gradients(self, x: Array, free: Array, seeds: Array | None = None, of_x: bool = False) -> Gradients:
        """An impossible row adds nothing to them. That of `x` is zero at missing values and discrete variables."""
        with self._lock:
            kernel = self._kernel(free, slopes=of_x and any(map(has_slopes, self.first.families)))
            statistics, parameters = kernel.statistics(x, seeds), kernel.parameters
        gradient = np.empty(len(free))
        for group, span, coordinates in zip(kernel.groups, self.spans, self._coordinates, strict=True):
            p, totals = group.parameters.of(parameters), group.statistics.of(statistics.totals)
            span.of(gradient)[:] = coordinates.gradient(p, totals, group.anchor)
        slopes = np.zeros(x.shape, free.dtype) if of_x and statistics.slopes is None else statistics.slopes
        return Gradients(statistics.log_likelihood, gradient, slopes)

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

    def _kernel(self, free: Array, slopes: bool) -> FlowKernel:
        precision = "float32" if free.dtype == np.float32 else "float64"
        if (key := (precision, slopes)) not in self._kernels:
            self._kernels[key] = FlowKernel(self.first, precision=precision, threads=self.threads, slopes=slopes)
        kernel = self._kernels[key]
        if kernel not in self._held or not np.array_equal(self._held[kernel], free):
            kernel.set_parameters(self._parameters(free))
            self._held[kernel] = free.copy()
        return kernel
