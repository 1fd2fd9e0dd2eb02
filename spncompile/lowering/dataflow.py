"""The dataflow graph. A *slot* holds one value per row; a *task* applies an `Op` to slots and constants.

The graph is as large as the circuit, but there are only a few kinds of op. Code is generated per op, and the tasks
become a table that it loops over.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from spncompile.arrays import Array
from spncompile.kernel import Buffer, Constants, Index, Real, Tracer, Type, Value
from spncompile.kernel.ir import Element, argument

R = TypeVar("R", bound=Real)
Slot = int
POSITION = np.dtype(np.uint32)  # constants of this type say where in the feed their values are


@dataclass(frozen=True)
class Machine:
    """What the target is good at."""

    table_size: int  # the most entries that one cheap look-up can choose from
    largest_table: int  # beyond this, a look-up is a gather from memory
    strip_height: int  # sums of a dense block that are accumulated together
    bundle_height: int  # products of leaves that are accumulated together
    has_double: bool = True  # if not, float64 is avoided wherever float32 pairs will do
    window: int = 192  # slots written between points where the depth-first order is kept; they must stay in cache
    team: int = 1  # workers that can share the tasks of one tile; if several, long tasks are cut up for them


@dataclass(frozen=True)
class Setting:
    row: Type  # holds the caller's values exactly
    real: Type  # of probabilities
    machine: Machine
    changeable: bool = False  # no choice may depend on a parameter's value, so that only the constants do
    least_weight: float | None = None  # in bits. If set, the parameters are fed (`feed.py`), and no weight is less

    @property
    def wide(self) -> Type:
        """For arithmetic that `real` would spoil."""
        return Type.F64 if self.machine.has_double or Type.F64 in (self.row, self.real) else Type.PAIR


@dataclass(frozen=True)
class Op:
    """A kind of task. The first line of a subclass's docstring goes into the generated code."""

    role: ClassVar[str] = "constants"
    runs_ahead: ClassVar[bool] = False  # whether it starts to fetch what a later task will read
    unrolls: ClassVar[bool] = True  # whether its loop is light enough to gain from unrolling

    @property
    def name(self) -> str:
        def word(field: Any, name: str) -> str:
            if isinstance(field, bool):
                return name * field
            return str(getattr(field, "__name__", getattr(field, "value", field or 0)))

        words = [type(self).__name__, *(word(field, name) for name, field in vars(self).items())]
        return "_".join(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", word).lower() for word in words if word)

    @property
    def accumulators(self) -> int:
        """How many running totals per row it keeps in registers."""
        return 1

    def constant_type(self, setting: Setting) -> Type | None:
        return None

    def scratch(self, arity: int) -> tuple[Type, int] | None:
        """The type and count of the numbers that a task needs per row, besides its slots."""
        return None

    def trace(self, t: Operands) -> None:
        """The work of one task. It takes its integers, then its outputs, then its inputs from `t`."""
        raise NotImplementedError


class Task(NamedTuple):
    op: Op
    arity: int  # the length of the op's main loop
    integers: Sequence[int]
    outputs: range
    inputs: Sequence[Slot]
    constants: Sequence[float] | Array  # tasks that hold the same array share it in the table


class Dataflow:
    """Tasks in an order in which they could run. Those without outputs are the results; the rest run if needed."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.tasks: list[Task] = []
        self.slot_types: list[Type] = []
        self.producers: list[int] = []  # the task that writes each slot
        self.tables: dict[Buffer, Array] = {}  # that belong to no one task
        self._known: dict[Hashable, Sequence[Slot]] = {}

    def add(
        self,
        op: Op,
        outputs: Sequence[Type],
        inputs: Sequence[Slot] = (),
        constants: Sequence[float] | Array = (),
        arity: int = 0,
        integers: Sequence[int] = (),
    ) -> Sequence[Slot]:
        slots = range(len(self.producers), len(self.producers) + len(outputs))
        self.slot_types += outputs
        self.producers += [len(self.tasks)] * len(outputs)
        self.tasks.append(Task(op, arity, integers, slots, inputs, constants))
        return slots

    def once(self, op: Op, outputs: Sequence[Type], inputs: tuple[Slot, ...] = (), arity: int = 0) -> Sequence[Slot]:
        """Adds a task without constants, unless an equal one exists."""
        slots = self._known.get(key := (op, inputs))
        if slots is None:
            slots = self._known[key] = self.add(op, outputs, inputs, (), arity)
        return slots

    def constant(self, value: float, type: Type | None = None) -> Slot:
        type = type or self.setting.real
        if (key := (value.hex(), type)) not in self._known:
            self._known[key] = self.add(Fill(type), [type], (), [value])
        return self._known[key][0]

    def listing(self) -> str:
        """One line per task."""

        def names(slots: Sequence[Slot]) -> str:
            return ", ".join(f"s{slot}" for slot in slots)

        def line(task: Task) -> str:
            constants = " ".join(f"{value:.6g}" for value in task.constants[:8]) + " ..." * (len(task.constants) > 8)
            parts = [", ".join(map(str, task.integers)), names(task.inputs), constants and f"[{constants}]"]
            return f"{names(task.outputs) or 'result'} = {task.op.name}({'; '.join(filter(None, parts))})"

        return "\n".join(map(line, self.tasks))


@dataclass(frozen=True)
class Matrix:
    """Rows that belong to the caller."""

    buffer: Buffer
    stride: Value  # in elements, from one row to the next; or from one column to the next, if those are contiguous
    by_column: bool = False  # then every tile is whole


CODE = Buffer("code", Type.I32)
CACHE_LINE = 16  # numbers; constants that fill whole lines start on one
ROWS = argument("rows", Type.I32)  # how many rows of the tile are real; the rest repeat the last of them
SEED = argument("seed", Type.I64)
FIRST_ROW = argument("first_row", Type.I64)


def bank(type: Type) -> Buffer:
    return Buffer(f"{type.value}_slots", type, varying=True, writable=True)


def pool(op: Op, type: Type) -> Buffer:
    """Constants are kept apart by role, so that programs for float and double rows can share the largest table."""
    return Buffer(f"{type.stored.value}_{op.role}", type.stored)


def scratch(type: Type) -> Buffer:
    return Buffer(f"{type.stored.value}_scratch", type.stored, varying=True, writable=True)


class Operands:
    """One task as its op's code sees it: a record of `[arity] [constants] integers outputs inputs` in the table."""

    def __init__(
        self,
        k: Tracer,
        op: Op,
        arity: Index | None,
        start: Value,
        setting: Setting,
        matrices: dict[str, Matrix],
        constants: Value | None = None,
    ) -> None:
        """The arity, and where the constants start, are read from the record unless they are given."""
        self.k, self.setting, self.matrices = k, setting, matrices
        self.real, self.row = setting.real, setting.row
        self._base, self._taken = start, 0
        self.arity: Index = self.integers(1)[0] if arity is None else arity
        if type := op.constant_type(setting):
            first = self.integers(1)[0] if constants is None else constants
            self.constants = Constants(k, pool(op, type), type, first, self.arity)

    @property
    def end(self) -> Value:
        return self._base + self._taken

    def integers(self, count: int) -> list[Value]:
        words = self.slots(count)
        return [words.number(position) for position in range(count)]

    def slots(self, count: Index) -> Slots:
        slots = Slots(self.k, self.end, self.real)
        if isinstance(count, int):
            self._taken += count
        else:
            self._base += count
        return slots

    def terms(self) -> Iterator[Index]:
        return iter(range(self.arity)) if isinstance(self.arity, int) else self.k.range(self.arity)

    def fold(self, name: str, initial: R, step: Callable[[R, Index], R]) -> R:
        """Threads a value through the terms."""
        running = self.k.variable(name, initial, varying=True)
        for term in self.terms():
            running.set(step(running.get(), term))
        return running.get()


@dataclass(frozen=True)
class Slots:
    """Consecutive slot numbers in a task's record."""

    k: Tracer
    start: Value
    real: Type

    def number(self, position: Index) -> Value:
        return self.k.load(CODE, self.start + position)

    def element(self, position: Index, type: Type) -> Element:
        return Element(bank(type), self.number(position))

    def load(self, position: Index = 0, type: Type | None = None) -> Value:
        return self.k.load(bank(type or self.real), self.number(position))

    def store(self, *values: Value, at: Index = 0) -> None:
        for position, value in enumerate(values):
            self.k.store(bank(value.type), self.number(at + position), value)


@dataclass(frozen=True)
class Fill(Op):
    """Gives every row the same value."""

    type: Type

    def constant_type(self, setting: Setting) -> Type:
        return self.type

    def trace(self, t: Operands) -> None:
        t.slots(1).store(t.constants.value(0))


@dataclass(frozen=True)
class RealOp(Op):
    """An op whose constants have the type of probabilities."""

    role = "weights"

    def constant_type(self, setting: Setting) -> Type:
        return setting.real


@dataclass(frozen=True)
class RowOp(Op):
    """An op whose constants have the type of the caller's values."""

    def constant_type(self, setting: Setting) -> Type:
        return setting.row
