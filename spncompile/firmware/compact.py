"""The form for size: one loop over a table of tasks, in the narrowest words that hold it.

A record is `op [arity] [constants] integers outputs inputs`, without what all the tasks of its op share. The arity goes
into the op's word if there is room. Constants lie in the order in which they are read, so a record gives at most their
number, unless tasks share them.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from spncompile.arrays import Array
from spncompile.firmware.tasks import Code, Tasks
from spncompile.kernel import Buffer, Index, Tracer, Type, Value
from spncompile.lowering.dataflow import CODE, Op, Operands, Task
from spncompile.program import Program

I32 = Type.I32
MOST_UNROLLED = 2
WORTH_SHARING = 512  # constants; sharing fewer would not pay for the wider words


def compact(program: Program) -> Code:
    tasks, by_op = Tasks(program), defaultdict(list)
    for task in tasks.ordered:
        by_op[task.op].append(task)
    layouts = {op: Layout(tasks, number, members, len(by_op)) for number, (op, members) in enumerate(by_op.items())}
    pools = _pools(tasks, layouts)
    words = np.array([word for task in tasks.ordered for word in layouts[task.op].record(task)], np.int64)
    narrow = (type for type in (Type.U8, Type.U16) if ((words >= 0) & (words <= type.limits[1])).all())
    k = NarrowTracer(Buffer(CODE.name, next(narrow, I32)))
    if layouts:
        _interpret(k, list(layouts.values()), len(words), len(tasks.ordered))
    return tasks.code(k.body, {k.code: words.astype(k.code.type.dtype)} | pools | tasks.flow.tables)


@dataclass
class Layout:
    """Of the records of one op."""

    tasks: Tasks
    number: int
    members: list[Task]
    ops: int
    starts: dict[bytes, int] = field(default_factory=dict)  # of its constants, if they are not read in order

    def __post_init__(self) -> None:
        self.op: Op = self.members[0].op
        self.pool, self.op_bits = self.tasks.pool(self.op), (self.ops - 1).bit_length()
        constants = [self.tasks.constants(task) for task in self.members]
        shapes = sorted({(task.arity, len(own)) for task, own in zip(self.members, constants, strict=True)})
        (least, fewest), (greatest, most) = shapes[0], shapes[-1]
        self.arity = least if least == greatest else None
        self.has_arity_word = self.arity is None and greatest << self.op_bits > Type.U8.limits[1]

        distinct = {own.tobytes(): len(own) for own in constants}
        self.is_uniform = len(distinct) == 1
        self.is_in_order = not self.is_uniform and sum(map(len, constants)) - sum(distinct.values()) <= WORTH_SHARING
        self.rate = (most - fewest) // (greatest - least or 1)
        self.rest = fewest - self.rate * least
        is_linear = all(count == self.rate * arity + self.rest for arity, count in shapes)
        self.has_constants_word = not (self.is_uniform or (self.is_in_order and is_linear))

    def record(self, task: Task) -> list[int]:
        is_packed = self.arity is None and not self.has_arity_word
        head = [self.number + (task.arity << self.op_bits) * is_packed, *[task.arity] * self.has_arity_word]
        if self.has_constants_word:
            constants = self.tasks.constants(task)
            head.append(len(constants) if self.is_in_order else self.starts[constants.tobytes()])
        return head + self.tasks.record(task)

    def count_constants(self, k: Tracer, record: Value) -> Index:
        return (
            self._constants_word(k, record)
            if self.has_constants_word
            else self._arity(k, record) * self.rate + self.rest
        )

    def trace(self, k: Tracer, record: Value, base: Value | None) -> Value:
        """Runs a task, and gives the position of the next."""
        if base is None:
            base = I32(next(iter(self.starts.values()), 0)) if self.is_uniform else self._constants_word(k, record)
        start, tasks = record + (1 + self.has_arity_word + self.has_constants_word), self.tasks
        operands = Operands(k, self.op, self._arity(k, record), start, tasks.flow.setting, tasks.matrices, base)
        self.op.trace(operands)
        return operands.end

    def _arity(self, k: Tracer, record: Value) -> Index:
        if self.arity is not None:
            return self.arity if self.arity <= MOST_UNROLLED else I32(self.arity)
        return k.load(CODE, record + 1) if self.has_arity_word else k.load(CODE, record) >> self.op_bits

    def _constants_word(self, k: Tracer, record: Value) -> Value:
        return k.load(CODE, record + (1 + self.has_arity_word))


class NarrowTracer(Tracer):
    """Reads the records from a table of narrower words."""

    def __init__(self, code: Buffer) -> None:
        super().__init__(hints=False)
        self.code = code

    def load(self, buffer: Buffer, base: Index, offset: Value | None = None, span: int | None = None) -> Value:
        return super().load(self.code, base).to(I32) if buffer == CODE else super().load(buffer, base, offset, span)


def _interpret(k: Tracer, layouts: list[Layout], words: int, records: int) -> None:
    in_order = dict.fromkeys(layout.pool for layout in layouts if layout.is_in_order)
    cursors = {pool: k.variable(f"next_{pool.name}", I32(0)) for pool in in_order if pool}
    position = k.variable("record", I32(0))
    for _ in k.repeat(lambda: position.get() < words, most=records):
        for case in k.switch(k.load(CODE, position.get()) & (1 << layouts[0].op_bits) - 1, len(layouts)):
            layout, record, base = layouts[case], position.get(), None
            if layout.pool and layout.is_in_order:
                base = cursors[layout.pool].get()
                cursors[layout.pool].set(base + layout.count_constants(k, record))
            summary = (layout.op.__doc__ or "").partition("\n")[0]
            position.set(k.call(layout.op.name, summary, partial(layout.trace, k, record, base)))


def _pools(tasks: Tasks, layouts: dict[Op, Layout]) -> dict[Buffer, Array]:
    """What is read in order comes first. Notes in the layouts where the rest starts."""
    contents: dict[Buffer, bytearray] = defaultdict(bytearray)
    for task in sorted(tasks.ordered, key=lambda task: not layouts[task.op].is_in_order):
        layout, constants = layouts[task.op], tasks.constants(task).tobytes()
        if layout.pool and constants not in layout.starts:
            if not layout.is_in_order:
                layout.starts[constants] = len(contents[layout.pool]) * 8 // layout.pool.type.bits
            contents[layout.pool] += constants
    # A look-up that leaves out its last entry still reads one past its end.
    return {pool: np.frombuffer(data + bytes(pool.type.bits // 8), pool.type.dtype) for pool, data in contents.items()}
