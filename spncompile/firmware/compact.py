"""The form for size: one loop over a table of tasks, in the narrowest words that hold it.

A record is `op [constants] [arity] integers outputs inputs`, without what all the tasks of its op share. Constants lie
in the order in which they are read, so a record gives at most their number, unless tasks share them.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np

from spncompile.arrays import Array
from spncompile.firmware.tasks import Code, Record, Tasks
from spncompile.kernel import Buffer, Index, Tracer, Type, Value
from spncompile.lowering.dataflow import CODE, Op, Task
from spncompile.program import Program

I32 = Type.I32
MOST_UNROLLED = 2
WORTH_SHARING = 512  # constants; sharing fewer would not pay for the wider words


@dataclass
class Layout:
    """What the records of one op leave out."""

    op: Op
    pool: Buffer | None
    arity: int | None
    constants: tuple[int, int] | None  # how many there are per term, and besides
    is_shared: bool  # then a record says where its constants start

    @classmethod
    def of(cls, tasks: Tasks, members: list[Task]) -> Layout:
        op, shapes = members[0].op, sorted({(task.arity, len(tasks.constants(task))) for task in members})
        (first, fewest), (last, most) = shapes[0], shapes[-1]
        rate = (most - fewest) // (last - first) if last > first else 0
        is_linear = all(count == fewest + rate * (arity - first) for arity, count in shapes)
        distinct = {id(task.constants): len(task.constants) for task in members}
        is_shared = sum(len(task.constants) for task in members) - sum(distinct.values()) > WORTH_SHARING
        rule = (rate, fewest - rate * first) if is_linear and not is_shared else None
        return cls(op, tasks.pool(op), first if first == last else None, rule, is_shared)

    @property
    def head(self) -> int:
        """The words before the op's own."""
        return 1 + (self.constants is None) + (self.arity is None)

    def arity_of(self, k: Tracer, record: Value) -> Index:
        if self.arity is None:
            return k.load(CODE, record + (self.head - 1))
        return self.arity if self.arity <= MOST_UNROLLED else I32(self.arity)

    def constants_of(self, k: Tracer, record: Value) -> Index:
        """Their number."""
        if self.constants is None:
            return k.load(CODE, record + 1)
        rate, rest = self.constants
        return self.arity_of(k, record) * rate + rest if rate else rest


class NarrowTracer(Tracer):
    """Reads the records from a table of narrower words."""

    def __init__(self, code: Buffer) -> None:
        super().__init__(hints=False)
        self.code = code

    def load(self, buffer: Buffer, base: Index, offset: Value | None = None, span: int | None = None) -> Value:
        return super().load(self.code, base).to(I32) if buffer == CODE else super().load(buffer, base, offset, span)


def compact(program: Program) -> Code:
    tasks, by_op = Tasks(program), defaultdict(list)
    for task in tasks.ordered:
        by_op[task.op].append(task)
    layouts = [Layout.of(tasks, members) for members in by_op.values()]
    words, pools = _tables(tasks, layouts)
    is_narrow = (type for type in (Type.U8, Type.U16) if words.min(initial=0) >= 0 and (words <= type.limits[1]).all())
    k = NarrowTracer(Buffer(CODE.name, next(is_narrow, I32)))

    if layouts:
        in_order = dict.fromkeys(layout.pool for layout in layouts if not layout.is_shared)
        cursors = {pool: k.variable(f"next_{pool.name}", I32(0)) for pool in in_order if pool}
        record = k.variable("record", I32(0))
        for _ in k.repeat(lambda: record.get() < len(words), most=len(tasks.ordered)):
            for case in k.switch(k.load(CODE, record.get()), len(layouts)):
                layout, start = layouts[case], record.get()
                cursor = cursors[layout.pool] if layout.pool and not layout.is_shared else None
                base, summary = cursor.get() if cursor else None, (layout.op.__doc__ or "").partition("\n")[0]
                if cursor and base is not None:
                    cursor.set(base + layout.constants_of(k, start))
                record.set(k.call(layout.op.name, summary, partial(_run_task, k, tasks, layout, start, base)))
    return tasks.code(k.body, {k.code: words.astype(k.code.type.dtype)} | pools | tasks.shared_tables)


def _run_task(k: Tracer, tasks: Tasks, layout: Layout, start: Value, base: Value | None) -> Value:
    """Gives the position of the next."""
    base = k.load(CODE, start + 1) if base is None else base
    operands = Record(
        k, layout.op, layout.arity_of(k, start), start + layout.head, base, tasks.flow.setting, tasks.matrices
    )
    layout.op.trace(operands)
    return operands.end


def _tables(tasks: Tasks, layouts: list[Layout]) -> tuple[Array, dict[Buffer, Array]]:
    numbers = {layout.op: number for number, layout in enumerate(layouts)}
    runs: dict[Buffer, list[Array]] = defaultdict(list)
    sizes: dict[Buffer, int] = defaultdict(int)
    starts: dict[int, int] = {}
    for is_shared in (False, True):  # what is shared comes after what is read in order
        for task in tasks.ordered:
            layout = layouts[numbers[task.op]]
            if layout.pool and layout.is_shared == is_shared and not (is_shared and id(task.constants) in starts):
                runs[layout.pool].append(constants := tasks.constants(task))
                if is_shared:
                    starts[id(task.constants)] = sizes[layout.pool]
                sizes[layout.pool] += len(constants)
    words: list[int] = []
    for task in tasks.ordered:
        layout = layouts[numbers[task.op]]
        words.append(numbers[task.op])
        if layout.constants is None:
            words.append(starts[id(task.constants)] if layout.is_shared else len(tasks.constants(task)))
        words += [task.arity] * (layout.arity is None) + tasks.record(task)
    # A look-up that leaves out its last entry still reads one past its end.
    return np.array(words, np.int64), {b: np.concatenate([*run, np.zeros(1, b.type.dtype)]) for b, run in runs.items()}
