"""The kernel's view of a belief, its tables and its workspace. See belief.py for what they hold."""

from __future__ import annotations

from collections.abc import Callable

from spncompile.kernel import Buffer, Index, Tracer, Type, Value
from spncompile.updating.belief import RECORD


class Memory:
    def __init__(self, k: Tracer, real: Type, learns: bool) -> None:
        self.k, self.real = k, real
        self.nodes, self.links, self.units = Buffer("nodes", Type.I32), Buffer("links", Type.I32), Buffer("units", real)
        self.x, self.belief = Buffer("x", real), Buffer("belief", real, writable=learns)
        self.values, self.flows, self.shares, self.vectors = (
            Buffer(name, real, writable=True) for name in ("values", "flows", "shares", "vectors")
        )

    def field(self, node: Value, name: str) -> Value:
        return self.k.load(self.nodes, node * len(RECORD) + RECORD.index(name))

    def number(self, position: Value) -> Value:
        return self.k.load(self.belief, position * 2)

    def leftover(self, position: Value) -> Value:
        return self.k.load(self.belief, position * 2 + 1)

    def nudge(self, position: Value, step: Value, least: Value | float | None = None) -> None:
        """Adds by Kahan's method, so that a step of one part in a billion still counts in float32."""
        before, step = self.number(position), step + self.leftover(position)
        after = before + step
        leftover = step - (after - before)
        if least is not None:
            after, leftover = after.maximum(least), leftover.where(after > least, 0)
        self.k.store(self.belief, position * 2, after)
        self.k.store(self.belief, position * 2 + 1, leftover)

    def add(self, buffer: Buffer, position: Index, step: Value) -> None:
        self.k.store(buffer, position, self.k.load(buffer, position) + step)

    def total(self, count: Value, term: Callable[[Value], Value], type: Type | None = None) -> Value:
        total = self.k.variable("total", (type or self.real)(0))
        for i in self.k.range(count):
            total.set(total.get() + term(i))
        return total.get()
