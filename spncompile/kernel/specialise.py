"""A partial evaluator. It runs kernel IR on tables that are known, and keeps the work that depends on the row.

Loops with known bounds unroll, and a value that is read back from a known place is used directly. Every store is
written out all the same, and `without_dead_code` removes those that nothing reads.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Array
from spncompile.kernel import ir, shortcuts
from spncompile.kernel.folding import Bounds, Folder
from spncompile.kernel.ir import Buffer, Element, Local, Statement, Type, Value

Place = Local | tuple[Buffer, int]


class Table(NamedTuple):
    numbers: Array
    home: Buffer  # where they are kept, if some row-dependent position in them is read


class Specialiser:
    """For a tile of one row. With `expands`, no routine is left as a call."""

    def __init__(self, expands: bool = False) -> None:
        self.body: list[Statement] = []
        self.folder, self._expands = Folder(), expands
        self._kept: dict[Buffer, dict[bytes, int]] = {}  # where in its home each run of numbers starts
        self._tables: Mapping[Buffer, Table] = {}
        self._bound: dict[Value, Value] = {}
        self._locals: dict[Local, Local] = {}
        self._memory: dict[Place, Value] = {}
        self._remembered: dict[Place, Bounds] = {}  # of values that an earlier function stored

    def run(self, body: list[Statement], tables: Mapping[Buffer, Table], arguments: Mapping[Value, int]) -> None:
        self._tables, self._locals = tables, {}
        self._bound = {name: self.folder.constant(number, name.type) for name, number in arguments.items()}
        self._block(body)
        for local in self._locals.values():
            self._memory.pop(local, None)

    def cut(self) -> list[Statement]:
        """What has been written so far. Whatever follows refers to it through memory alone."""
        for place, value in self._memory.items():
            if not value.type.is_float:
                self._remembered[place] = self.folder.bounds_of(value)
        self._memory = {place: value for place, value in self._memory.items() if value.op == "constant"}
        body, self.body, self.folder.shared = self.body, [], ChainMap()
        return body

    def tables(self) -> dict[Buffer, Array]:
        return {home: np.frombuffer(b"".join(runs), home.type.dtype) for home, runs in self._kept.items()}

    def _block(self, body: list[Statement]) -> None:
        for statement in body:
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        match statement:
            case ir.Pin(result, Local() as local):
                self._bound[result] = self._load(self._locals[local], self._locals[local])
            case ir.Pin(result, Element() as element):
                self._bound[result] = self._read(element)
            case ir.Store(Local() as local, value, declares):
                if declares:
                    self._locals[local] = Local(local.name, local.type, varying=False)
                self._store(self._locals[local], self._value(value), declares)
            case ir.Store(Element(buffer, base), value):
                self._store(Element(buffer, self._value(base)), self._value(value))
            case ir.Accumulate(Element(buffer, base), value):
                self.body.append(ir.Accumulate(Element(buffer, self._value(base)), self._value(value)))
            case ir.For(counter, start, stop, step, body):
                bounds = [self._value(bound) for bound in (start, stop, step)]
                if all(bound.op == "constant" for bound in bounds):
                    for number in range(*(bound.detail for bound in bounds)):
                        self._bound[counter] = self.folder.constant(number, counter.type)
                        self._block(body)
                    return
                own = self._bound[counter] = ir.argument(counter.detail, counter.type)
                self._keep(ir.For(own, *bounds), body)  # type: ignore[arg-type]
            case ir.While(condition, body):
                flag = self._locals[condition]
                while (going := self._memory.get(flag)) is not None and going.op == "constant":
                    if not going.detail:
                        return
                    self._block(body)
                self._keep(ir.While(flag, most=statement.most), body)
            case ir.If(condition, body):
                if (test := self._value(condition)).op != "constant":
                    self._keep(ir.If(test), body)
                elif test.detail:
                    self._block(body)
            case _:
                raise AssertionError(f"{statement} is not for one row at a time")

    def _keep(self, kept: ir.For | ir.While | ir.If, body: list[Statement]) -> None:
        """Control flow that depends on the row."""
        if not isinstance(kept, ir.If):
            stores = [s.target for s in ir.walk(body) if isinstance(s, ir.Store)]
            self._forget({self._locals.get(t) if isinstance(t, Local) else t.buffer for t in stores})
        before = dict(self._memory)
        with self._inside(kept.body):
            self._block(body)
        self._memory = {place: value for place, value in before.items() if self._memory.get(place) is value}
        self.body.append(kept)

    @contextmanager
    def _inside(self, body: list[Statement]) -> Iterator[None]:
        outer, self.body, self.folder.shared = self.body, body, self.folder.shared.new_child()
        yield
        self.body, self.folder.shared = outer, self.folder.shared.parents

    def _forget(self, holders: set[Local | Buffer | None]) -> None:
        for known in (self._memory, self._remembered):
            for place in [p for p in known if (p if isinstance(p, Local) else p[0]) in holders]:
                del known[place]

    def _store(self, target: Local | Element, value: Value, declares: bool = False) -> None:
        if value.args:
            self.body.append(ir.Let(value))
        self.body.append(ir.Store(target, value, declares))
        if (place := _place(target)) is not None:
            self._memory[place] = value
            self._remembered.pop(place, None)
        elif isinstance(target, Element):
            self._forget({target.buffer})

    def _load(self, source: Local | Element, place: Place | None) -> Value:
        if place in self._memory:
            return self._memory[place]
        result = self._pin(source)
        if place is not None:
            self._memory[place] = result
            if place in self._remembered:
                self.folder.bounds[result] = self._remembered[place]
        return result

    def _read(self, element: Element) -> Value:
        buffer, folder, position = element.buffer, self.folder, self._value(element.base)
        if element.index is not None:
            position = folder.apply("add", Type.I32, position, self._value(element.index))
        if buffer not in self._tables:
            source = Element(buffer, position)
            return self._load(source, _place(source))
        numbers, home = self._tables[buffer]
        low, high = (position.detail,) * 2 if position.op == "constant" else folder.bounds_of(position)
        if low == len(numbers):  # the entry for a missing value was left out, and a select discards this read
            return folder.constant(0, buffer.type)
        if position.op == "constant":
            return folder.constant(numbers[low].item(), buffer.type)
        reachable = numbers[max(low, 0) : high + 1]
        if (reachable == reachable[0]).all():
            return folder.constant(reachable[0].item(), buffer.type)
        runs = self._kept.setdefault(home, {})
        if (content := numbers.tobytes()) not in runs:
            last = next(reversed(runs), b"")
            runs[content] = runs.get(last, 0) + len(last) // numbers.itemsize
        start, index = _split(position)
        key: Hashable = home, runs[content] + start, index
        if key not in folder.shared:
            folder.shared[key] = self._pin(Element(home, folder.constant(runs[content] + start, Type.I32), index))
            if not buffer.type.is_float:
                folder.bounds[folder.shared[key]] = int(reachable.min()), int(reachable.max())
        return folder.shared[key]

    def _pin(self, source: Local | Element) -> Value:
        result = ir.argument("", source.type if isinstance(source, Local) else source.buffer.type)
        self.body.append(ir.Pin(result, source))
        return result

    def _value(self, value: Value, done: dict[Value, Value] | None = None) -> Value:
        match value.op:
            case "constant":
                return self.folder.constant(value.detail, value.type)
            case "lane" | "tile":
                return self.folder.constant(int(value.op == "tile"), value.type)
        done = {} if done is None else done
        if value in done:
            return done[value]
        if value.op == "pinned":
            return self._bound.get(value, value)
        args = [self._value(arg, done) for arg in value.args]
        if value.op in ("any", "total"):
            result = args[0]
        elif value.op == "call" and self._expands:
            result = self._value(value.detail.result, dict(zip(value.detail.parameters, args, strict=True)))
        elif value.op == "call":
            result = self.folder.apply(value.op, value.type, *args, detail=shortcuts.quickest(value.detail))
        else:
            result = self.folder.apply(value.op, value.type, *args)
        done[value] = result
        return result


def without_dead_code(body: list[Statement], outputs: set[Buffer], live: set[Place | Buffer]) -> list[Statement]:
    """`live` has the places that later code reads, and is updated to those that this code or later code does."""
    needed: set[Value] = set()
    declared: set[Local] = set()

    def need(statement: Statement) -> None:
        pending = [operand for operand in ir.operands_of(statement) if isinstance(operand, Value)]
        while pending:
            if (value := pending.pop()) not in needed:
                needed.add(value)
                pending += value.args

    def note_read(source: Local | Element) -> None:
        place = _place(source)
        live.add(source.buffer if place is None and isinstance(source, Element) else place)  # type: ignore[arg-type]

    def is_kept(statement: Statement, is_certain: bool) -> bool:
        match statement:
            case ir.Let(value):
                return value in needed
            case ir.Pin(result, source):
                if result in needed:
                    note_read(source)
                return result in needed
            case ir.Store(Local() as local, _, declares):
                is_read = local in live or (declares and local in declared)
                if is_read:
                    declared.add(local)
                if is_certain or declares:
                    live.discard(local)
                return is_read
            case ir.Store(Element(buffer) as target):
                place = _place(target)
                is_read = place is None or place in live or buffer in live or buffer in outputs
                if is_certain and place is not None:
                    live.discard(place)
                return is_read
            case ir.For(body=inner) | ir.While(body=inner) | ir.If(body=inner):
                if isinstance(statement, ir.While):
                    live.add(statement.condition)
                if not isinstance(statement, ir.If):  # one round of a loop may read what the last one wrote
                    for step in ir.walk(inner):
                        if isinstance(step, ir.Pin):
                            note_read(step.source)
                inner[:] = pruned(inner, is_certain=False)
                return bool(inner)
        return True

    def pruned(block: list[Statement], is_certain: bool) -> list[Statement]:
        kept = []
        for statement in reversed(block):
            if is_kept(statement, is_certain):
                need(statement)
                kept.append(statement)
        return kept[::-1]

    return pruned(body, is_certain=True)


def _place(holder: Local | Element) -> Place | None:
    if isinstance(holder, Local):
        return holder
    return (holder.buffer, holder.base.detail) if holder.base.op == "constant" and holder.index is None else None


def _split(position: Value) -> tuple[int, Value]:
    """Into a constant and the rest."""
    start = 0
    while position.op == "add" and (fixed := [arg for arg in position.args if arg.op == "constant"]):
        start, position = start + fixed[0].detail, next(arg for arg in position.args if arg is not fixed[0])
    return start, position
