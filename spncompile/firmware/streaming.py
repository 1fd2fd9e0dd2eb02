"""A HyperSPN's log-likelihood with the decoder inside the kernel, so that no weight is stored.

Each replica is visited in post-order. A region decodes its sector, applies it to the running product on its level, and
multiplies the result into that of the level above. So the workspace has a vector per level, and the decoder's units.
Values are logarithms, because the bounds that scaled arithmetic needs would have to be stored. Decoding is uniform, so
the rows of a tile share it.
"""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise

import numpy as np

from spncompile.errors import UnsupportedError
from spncompile.hyper.compact import HyperSPN
from spncompile.hyper.regions import LEAST_LOGIT, softmax
from spncompile.kernel import Buffer, Constants, Function, Index, Tracer, Type, Value, elementary
from spncompile.kernel.ir import Element, Transfer
from spncompile.kernel.special import log_sum
from spncompile.lowering.columns import OUT
from spncompile.lowering.dataflow import ROWS, Machine, Setting, bank
from spncompile.lowering.scalar import ScalarMachine
from spncompile.program import Program, Source
from spncompile.schedule import Schedule

I32 = Type.I32
MOST_HELD = 24  # inputs of a layer that stay in registers, so that its inner loop is unrolled


class StreamingSource(Source):
    is_streaming = True

    def program(self, query: str, row: Type, machine: Machine, label: int | None = None) -> Program:
        if self.circuit.compact is None:
            raise UnsupportedError("only a HyperSPN can be streamed, as it was learnt or loaded")
        if query != "log_likelihood":
            raise UnsupportedError(f"streaming code has only log_likelihood, not {query}")
        if not self._suits_precision:
            raise UnsupportedError("this decoder rounds too much in float32: stream it in float64")
        return StreamingProgram(self, query, row, machine)

    @cached_property
    def _suits_precision(self) -> bool:
        """An estimate: the errors of the log weights, beyond their share of the tolerance, add up as a random walk."""
        hyper: HyperSPN = self.circuit.compact
        for embeddings in hyper.embeddings[:, : sum(hyper.regions.levels)]:
            with np.errstate(all="ignore"):
                exact, rounded = (
                    np.log(softmax(hyper.decoder(embeddings, type).reshape(len(embeddings), hyper.regions.units, -1)))
                    for type in (np.dtype(float), self.options.precision.dtype)
                )
                excess = np.maximum(abs(rounded - exact) + 5e-6 * exact, 0).max(axis=(1, 2))
            if not np.linalg.norm(excess) <= 1e-4:
                return False
        return True


class StreamingProgram(Program):
    @property
    def key(self) -> tuple[object, ...]:
        return *super().key, "streaming"

    @cached_property
    def schedule(self) -> Schedule:
        """It has tables and a workspace, but no steps."""
        hyper, real = self.source.circuit.compact, self.source.options.precision
        kernel = _Kernel(Tracer(hints=False), hyper, real, self.source.circuit.variables)
        workspace = kernel.workspace | ({} if isinstance(self.machine, ScalarMachine) else {bank(I32): 1})
        return Schedule(Setting(self.row, real, self.machine), (), kernel.tables, workspace, [], 0.0)

    def function(self, stored: Type | None = None, hints: bool = True, by_column: bool = False) -> Function:
        circuit, real, matrices = self.source.circuit, self.source.options.precision, self.matrices(stored)
        k, x, out, has_tile = Tracer(hints=False), matrices["x"], matrices[OUT], bank(I32) in self.schedule.workspace
        row = k.lane.minimum(ROWS - 1)
        result = _Kernel(k, circuit.compact, real, circuit.variables).mixture(
            x.buffer, row * x.stride if has_tile else None
        )
        if has_tile:
            k.store(bank(I32), 0, row)
            k.store(bank(real), 0, result)
            k.body.append(Transfer(False, out.buffer, I32(0), Element(bank(I32), I32(0)), bank(real), (I32(0),)))
        else:
            k.store(out.buffer, 0, result)
        return Function(self.query.name, self.query.summary, self._parameters(k, matrices), k.body)


class _Kernel:
    """The code depends on the HyperSPN's sizes alone."""

    def __init__(self, k: Tracer, hyper: HyperSPN, real: Type, columns: int) -> None:
        self.k, self.real, self.widths = k, real, hyper.decoder.widths
        regions, column = hyper.regions, next(t for t in (Type.U8, Type.U16, I32) if columns <= t.limits[1] + 1)
        (self.replicas, self.variables), self.units, self.levels = regions.orders.shape, regions.units, regions.levels
        layers = [np.column_stack([biases, weights]).ravel() for weights, biases in hyper.decoder.layers]
        contents = {
            Buffer("orders", column): regions.orders,
            Buffer("embeddings", real): hyper.embeddings[:, : sum(self.levels)],
            Buffer("decoder", real): np.concatenate(layers),
            Buffer("log_mixture", real): np.log(softmax(hyper.mixture)),
        }
        self.orders, self.embeddings, self.decoder, self.log_mixture = contents
        self.tables = {buffer: values.ravel().astype(buffer.type.dtype) for buffer, values in contents.items()}
        self.activations, self.products = Buffer("activations", real, writable=True), bank(real)
        self.workspace = {self.activations: sum(self.widths[1:]), self.products: (len(self.levels) + 1) * self.units}
        self.sector = sum(self.widths[1:-1])  # where the last layer's activations start

    def mixture(self, x: Buffer, rows: Value | None) -> Value:
        """`rows` says where each row of the tile starts."""
        k = self.k
        largest, total = (
            k.variable(name, self.real(first), True) for name, first in (("largest", -np.inf), ("total", 0))
        )
        for replica in k.range(self.replicas, name="replica"):
            self._replica(replica, x, rows)
            term = k.load(self.products, len(self.levels) * self.units) + k.load(self.log_mixture, replica)
            before = largest.get()
            top = before.maximum(term)
            total.set(total.get().fma(elementary.exp(before - top), elementary.exp(term - top)))
            largest.set(top)
        return largest.get() + elementary.log(total.get())

    def _replica(self, replica: Value, x: Buffer, rows: Value | None) -> None:
        """Leaves its value above the top level."""
        k, count = self.k, I32(self.variables)
        leaf, level, region, below = (k.variable(name, I32(0)) for name in ("leaf", "level", "region", "below"))
        for _ in k.range(sum(self.levels), name="visit"):
            height, j = level.get(), region.get()
            regions, is_leaf = count >> height, height.equals(0)
            with k.when(is_leaf):
                value = k.load(x, k.load(self.orders, replica * count + j).to(I32), rows)
                for state in range(2):
                    k.store(self.products, state, self.real(0).where(value.equals(state) | value.is_nan(), -np.inf))
            self._decode((replica * sum(self.levels) + below.get() + j) * self.widths[0])
            is_even = (j & 1).equals(0)
            is_first = j.equals(0) | (is_even & (j < regions - 1))
            self._apply(height * self.units, I32(2).where(is_leaf, self.units), is_first)
            is_last = j.equals(regions - 1) | ~(is_even | j.equals(regions - 2))
            leaf.set((leaf.get() + 1).where(is_leaf, leaf.get()))
            level.set((height + 1).where(is_last, 0))
            below.set((below.get() + regions).where(is_last, 0))
            region.set((j >> 1).minimum((regions >> 1) - 1).where(is_last, leaf.get()))

    def _decode(self, embedding: Value) -> None:
        k, read, written = self.k, 0, 0
        inputs = Constants(k, self.embeddings, self.real, embedding)
        for depth, (width, outputs) in enumerate(pairwise(self.widths), 2):
            held = [k.variable("input", inputs.value(i)) for i in range(width)] if width <= MOST_HELD else []
            for unit in k.range(outputs, name="unit"):
                row = Constants(k, self.decoder, self.real, unit * (width + 1) + read)
                total = k.variable("sum", row.value(0))
                terms = enumerate(v.get() for v in held) if held else ((i, inputs.value(i)) for i in k.range(width))
                for i, value in terms:
                    total.set(row.value(i + 1).fma(value, total.get()))
                is_hidden = depth < len(self.widths)
                k.store(self.activations, unit + written, total.get().maximum(0) if is_hidden else total.get())
            inputs = Constants(k, self.activations, self.real, I32(written))
            read, written = read + outputs * (width + 1), written + outputs

    def _apply(self, inputs: Value, count: Value, is_first: Value) -> None:
        """Each of the sector's sums, over `count` inputs, becomes a factor of the parent's product."""
        k = self.k
        for unit in k.range(self.units, name="unit"):
            logits = Constants(k, self.activations, self.real, unit * self.units + self.sector)
            self._normalise(logits, count)
            value = self._sum(logits, inputs, count)
            place = inputs + self.units + unit
            with k.when(is_first):
                k.store(self.products, place, value.like(0))
            k.store(self.products, place, k.load(self.products, place) + value)

    def _normalise(self, logits: Constants, count: Value) -> None:
        """The largest goes first, so that a weight near one keeps its digits."""
        k = self.k
        largest, total = k.variable("largest", logits.value(0)), k.variable("total", self.real(0))
        for i in k.range(count):
            largest.set(logits.value(i).maximum(largest.get()))
        for i in k.range(count):
            total.set(total.get() + elementary.exp(logits.value(i) - largest.get()))
        rest = k.variable("rest", elementary.log(total.get()))
        for i in k.range(count):
            k.store(logits.buffer, logits.base + i, (logits.value(i) - largest.get()).maximum(LEAST_LOGIT) - rest.get())

    def _sum(self, log_weights: Constants, inputs: Value, count: Index) -> Value:
        return log_sum(self.k, count, lambda i: self.k.load(self.products, inputs + i) + log_weights.value(i))
