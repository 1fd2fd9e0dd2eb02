"""Writes kernel IR by running ordinary Python: `for i in k.range(n): ...` traces its body once."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, wraps
from typing import Generic, TypeVar, cast

from spncompile.kernel import ir
from spncompile.kernel.ir import Buffer, Element, Function, Local, Real, Routine, Type, Value
from spncompile.kernel.pair import Pair

R = TypeVar("R", bound=Real)
Pure = TypeVar("Pure", bound=Callable[..., Value])
Index = Value | int


def index(position: Index) -> Value:
    return position if isinstance(position, Value) else Type.I32(position)


class Tracer:
    def __init__(self, hints: bool = True) -> None:
        self.hints = hints  # whether prefetches are kept
        self.body: list[ir.Statement] = []
        self.lane = Value("lane", Type.I32, True)
        self.tile = Value("tile", Type.I32, False)

    def load(self, buffer: Buffer, base: Index, offset: Value | None = None, span: int | None = None) -> Value:
        """`buffer[base + offset]`. Only the offset may vary; `span` is a bound on it."""
        assert span is None or span.bit_count() == 1, "a table for registers is padded to a power of two"
        if offset is not None and not offset.varying:
            base, offset = offset + base, None
        return self.pin(Element(buffer, index(base), offset, span), buffer.type, buffer.varying or offset is not None)

    def store(self, buffer: Buffer, position: Index, value: Value) -> None:
        assert value.type is buffer.type, f"{value.type} stored in {buffer}"
        self.body.append(ir.Store(Element(buffer, index(position)), value))

    def accumulate(self, buffer: Buffer, position: Index, value: Value) -> None:
        assert not value.varying
        self.body.append(ir.Accumulate(Element(buffer, index(position)), value.to(buffer.type)))

    def prefetch(self, buffer: Buffer, base: Value, offsets: Element | None = None, is_soon: bool = True) -> None:
        if self.hints:
            self.body.append(ir.Prefetch(buffer, base, offsets, is_soon))

    def pin(self, source: Local | Element, type: Type, varying: bool) -> Value:
        result = ir.argument(source.name if isinstance(source, Local) else "", type, varying)
        self.body.append(ir.Pin(result, source))
        return result

    def variable(self, name: str, initial: R, varying: bool = False) -> Variable[R]:
        """It varies if its initial value does, or if told to."""
        return Variable(self, name, initial, varying or initial.varying)

    def range(self, stop: Index, start: Index = 0, step: Index = 1, name: str = "i") -> Iterator[Value]:
        type = index(stop).type
        counter = ir.argument(name, type)
        bounds = (bound.to(type) if isinstance(bound, Value) else type(bound) for bound in (start, stop, step))
        loop = ir.For(counter, *bounds)  # type: ignore[arg-type]
        with self._inside(loop, loop.body):
            yield counter

    def repeat(self, condition: Callable[[], Value], most: int | None = None) -> Iterator[None]:
        """A while loop, which may be known to end within so many turns."""
        going = self.variable("going", condition())
        loop = ir.While(going.locals[0], most=most)
        with self._inside(loop, loop.body):
            yield
            going.set(condition())

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        assert not condition.varying
        branch = ir.If(condition)
        with self._inside(branch, branch.body):
            yield

    def switch(self, selector: Value, cases: int) -> Iterator[int]:
        """Traces its body once for each value of the selector."""
        switch = ir.Switch(selector, [[] for _ in range(cases)])
        self.body.append(switch)
        for case, body in enumerate(switch.cases):
            with self._inside(None, body):
                yield case

    def call(self, name: str, summary: str, trace: Callable[[], Value]) -> Value:
        """Traces a function of its own, whose parameters are whatever it uses from here, and calls it."""
        body: list[ir.Statement] = []
        with self._inside(None, body):
            result = trace()
        while _drop_unused_pins(body, ir.uses(body, result)):
            pass
        statements = list(ir.walk(body))
        own = {s.result for s in statements if isinstance(s, ir.Pin | ir.Call)}
        own |= {s.counter for s in statements if isinstance(s, ir.For)}
        outer = [used for used in ir.uses(body, result) if isinstance(used, Buffer) or used.op == "pinned"]
        parameters = sorted((used for used in outer if used not in own), key=lambda used: isinstance(used, Value))
        call = ir.Call(Function(name, summary, parameters, body, result), ir.argument("", result.type))
        self.body.append(call)
        return call.result

    @contextmanager
    def _inside(self, statement: ir.Statement | None, body: list[ir.Statement]) -> Iterator[None]:
        outer, self.body = self.body, body
        if statement:
            outer.append(statement)
        yield
        self.body = outer


def _drop_unused_pins(body: list[ir.Statement], used: Container[Buffer | Value]) -> bool:
    before = len(body)
    body[:] = [statement for statement in body if not isinstance(statement, ir.Pin) or statement.result in used]
    dropped = [_drop_unused_pins(block, used) for statement in body for block in ir.blocks_of(statement)]
    return len(body) < before or any(dropped)


class Variable(Generic[R]):
    def __init__(self, k: Tracer, name: str, initial: R, varying: bool) -> None:
        self._k = k
        self.locals = [Local(name, part.type, varying) for part in _parts(initial)]
        self.set(initial, declares=True)

    def get(self) -> R:
        parts = [self._k.pin(local, local.type, local.varying) for local in self.locals]
        return cast(R, Pair(*parts) if len(parts) == 2 else parts[0])

    def set(self, value: R, declares: bool = False) -> None:
        for local, part in zip(self.locals, _parts(value), strict=True):
            assert part.type is local.type and local.varying >= part.varying, f"{local} cannot hold this value"
            self._k.body.append(ir.Store(local, part, declares))


def _parts(value: Real) -> Sequence[Value]:
    return (value.high, value.low) if isinstance(value, Pair) else (cast(Value, value),)


@dataclass(frozen=True)
class Constants:
    """A run of numbers in a table. With a varying `offset`, each row reads a run of its own."""

    k: Tracer
    buffer: Buffer
    type: Type
    base: Value  # in elements of the buffer
    size: Index = 0
    offset: Value | None = None  # in numbers
    span: int | None = None  # a bound on offset + position

    def __getitem__(self, position: Index) -> Real:
        if self.type is not Type.PAIR:
            return self.value(position)
        doubled = index(position if self.offset is None else self.offset + position) * 2
        return Pair(self.k.load(self.buffer, self.base, doubled), self.k.load(self.buffer, self.base + 1, doubled))

    def value(self, position: Index) -> Value:
        if self.offset is None and isinstance(position, int):
            return self.k.load(self.buffer, self.base + position)
        offset = index(position) if self.offset is None else self.offset + position
        return self.k.load(self.buffer, self.base, offset, self.span)

    def prefetch(self, position: Index) -> None:
        self.k.prefetch(self.buffer, self.base + position)

    def run(self, start: Index, size: Index = 0) -> Constants:
        """The numbers from `start` on."""
        if self.offset is not None or (isinstance(start, Value) and start.varying):
            return replace(self, offset=index(start) if self.offset is None else self.offset + start, size=size)
        return replace(self, base=self.base + start * (2 if self.type is Type.PAIR else 1), size=size)

    def split(self, parts: int) -> list[Constants]:
        size = self.size // parts
        return [self.run(size * part if part else 0, size) for part in range(parts)]

    def search(self, x: Real) -> Value:
        """The last position whose number is at most x, among ascending numbers. The first counts as -inf."""
        found = self.k.variable("found", Type.I32(0), varying=True)
        left = self.k.variable("left", index(self.size))
        for _ in self.k.repeat(lambda: left.get() > 1, most=31):
            half = left.get() >> 1
            start = found.get()
            found.set((start + half).where(self[start + half] <= x, start))
            left.set(left.get() - half)
        return found.get()


def routine(function: Pure) -> Pure:
    """Makes a pure function of values a named `Routine`, traced once per combination of types."""

    @cache
    def traced(*signature: tuple[Type, bool]) -> Routine:
        names = function.__code__.co_varnames
        parameters = tuple(ir.argument(name, *kind) for name, kind in zip(names, signature, strict=False))
        return Routine(function.__name__.lstrip("_"), parameters, function(*parameters))

    @wraps(function)
    def call(*args: Value) -> Value:
        if any(isinstance(arg, Pair) for arg in args):
            return function(*args)
        varying = any(arg.varying for arg in args)
        callee = traced(*((arg.type, varying) for arg in args))
        return Value("call", callee.result.type, varying, args, callee)

    return cast(Pure, call)
