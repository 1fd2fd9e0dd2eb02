"""Orders the tasks of a dataflow graph, assigns their slots to memory, and writes them out as tables."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from spncompile import layers
from spncompile.arrays import Array
from spncompile.kernel import Buffer, Type
from spncompile.kernel.pair import split
from spncompile.lowering.dataflow import CACHE_LINE, CODE, POSITION, Dataflow, Op, Setting, bank, pool, scratch

FETCH_LEAD = 48  # tasks
UNROLLED_ARITIES = range(1, 5)
UNROLLED_KERNELS = 8  # each costs compile time

# For a team: the number of levels; where each level's list starts in this table, and where the last ends; the lists,
# which hold the positions of steps in `code`. The steps of a level are independent, unless the team is one worker.
LEVELS = Buffer("levels", Type.I32)


class Kernel(NamedTuple):
    """An op's code: for any arity, or unrolled for one."""

    op: Op
    arity: int | None

    @property
    def name(self) -> str:
        return self.op.name + (f"_of_{self.arity}" if self.arity else "")


@dataclass(frozen=True)
class Schedule:
    """The `code` table is the number of steps, then for each its kernel, its number of tasks, and their records."""

    setting: Setting
    kernels: tuple[Kernel, ...]
    tables: dict[Buffer, Array]
    workspace: dict[Buffer, int]  # elements per row
    steps: list[tuple[int, int]]  # (kernel, tasks)
    blocked_share: float  # of the work, in ops with many accumulators
    workers: int = 1  # that share a tile. If several, the schedule is layered, and each needs scratch of its own
    fed: dict[Buffer, Array] = field(default_factory=dict)  # for each constant, its position in the feed, or -1

    @property
    def is_register_bound(self) -> bool:
        """Whether much of the work is in ops that fill the registers, so that a larger tile would spill them."""
        return self.blocked_share > 0.2

    def has_code_of(self, other: Schedule) -> bool:
        """Whether the two differ in their constants at most."""
        sizes, other_sizes = ({buffer: len(table) for buffer, table in s.tables.items()} for s in (self, other))
        is_alike = (self.kernels, self.workspace, sizes) == (other.kernels, other.workspace, other_sizes)
        return is_alike and np.array_equal(self.tables[CODE], other.tables[CODE])

    def listing(self) -> str:
        lines = [f"table {buffer.name}: {len(table):,}" for buffer, table in self.tables.items()]
        lines += [f"workspace {buffer.name}: {count:,} per row" for buffer, count in self.workspace.items()]
        return "\n".join(lines + [f"{tasks:7,} x {self.kernels[kernel].name}" for kernel, tasks in self.steps])


@np.errstate(over="ignore")  # a constant beyond the type's range becomes infinite
def schedule(flow: Dataflow) -> Schedule:
    order, needs = depth_first(flow)
    kernels, kernel_of = _choose_kernels(flow, order)
    serial = _batched(flow, _with_fetches_early(flow, order, needs), needs, kernel_of)
    places, workspace = allocate(flow, zip(reversed(serial)))
    team = flow.setting.machine.team
    if team == 1 or layers.suits_one_worker(flow, order, workspace):
        return _tabulated(flow, kernels, kernel_of, serial, places, workspace)

    levels = layers.layered(flow, order, needs, kernel_of, layers.bytes_per_row(workspace))
    tasks = [[number for step in level for number in step] for level in levels]
    places, workspace = allocate(flow, reversed(tasks))
    order = [number for level in tasks for number in level]
    return _tabulated(flow, kernels, kernel_of, order, places, workspace, levels)


def _tabulated(
    flow: Dataflow,
    kernels: tuple[Kernel, ...],
    kernel_of: list[int],
    order: list[int],
    places: list[int],
    workspace: dict[Buffer, int],
    levels: Sequence[layers.Level] = (),
) -> Schedule:
    pools, team = _Pools(), flow.setting.machine.team
    openers = {step[0] for level in levels for step in level}
    destinations = [pools.destination(kernel.op, flow.setting) for kernel in kernels]
    is_blocked = [kernel.op.accumulators > 2 for kernel in kernels]
    code, steps = array("i", [0]), []
    current, count_at, blocked, work = -1, 0, 0, 1
    for number in order:
        op, arity, integers, outputs, inputs, constants = flow.tasks[number]
        if (kernel := kernel_of[number]) != current or number in openers:
            current, count_at = kernel, len(code) + 1
            code.extend((kernel, 0))
            steps.append(count_at)
        code[count_at] += 1
        if is_blocked[kernel]:
            blocked += arity * len(outputs) // 2
        work += arity * len(outputs) // 2 if is_blocked[kernel] else len(inputs) + len(outputs)
        if kernels[kernel].arity is None:
            code.append(arity)
        if destination := destinations[kernel]:
            code.append(pools.place(*destination, constants))
        code.extend([*integers, *places[outputs.start : outputs.stop], *[places[slot] for slot in inputs]])
        make_room(workspace, op, arity)
    code[0] = len(steps)
    tables = {CODE: np.frombuffer(code, np.int32)} | pools.tables() | flow.tables
    if team > 1:
        sizes = [len(level) for level in levels] or [len(steps)]
        tables[LEVELS] = np.array([len(sizes), *np.cumsum([len(sizes) + 2, *sizes]), *np.subtract(steps, 1)], np.int32)
    runs = [(code[at - 1], code[at]) for at in steps]
    return Schedule(flow.setting, kernels, tables, workspace, runs, blocked / work, team if levels else 1, pools.fed())


def depth_first(flow: Dataflow) -> tuple[list[int], list[list[int]]]:
    """The tasks that the results need, and what each needs. The deepest goes first, so that few values wait for it."""
    needs = [list({flow.producers[slot]: None for slot in task.inputs}) for task in flow.tasks]
    depth: list[int] = []
    for earlier in needs:
        if len(earlier) > 1:
            earlier.sort(key=depth.__getitem__)
        depth.append(depth[earlier[-1]] + 1 if earlier else 0)
    order, is_visited = [], [False] * len(needs)
    pending = [number for number, task in enumerate(flow.tasks) if not task.outputs][::-1]
    while pending:
        number = pending.pop()
        if number < 0:
            order.append(~number)
        elif not is_visited[number]:
            is_visited[number] = True
            pending.append(~number)
            pending += needs[number]
    return order, needs


def make_room(workspace: dict[Buffer, int], op: Op, arity: int) -> None:
    """For a task's scratch."""
    if room := op.scratch(arity):
        buffer, size = scratch(room[0]), room[1] * (1 + (room[0] is Type.PAIR))
        workspace[buffer] = max(workspace.get(buffer, 0), size)


def _with_fetches_early(flow: Dataflow, order: list[int], needs: list[list[int]]) -> list[int]:
    """Moves the tasks that start a fetch, and what they need, forward, so that other work hides the wait."""
    if not any(flow.tasks[number].op.runs_ahead for number in order):
        return order
    position = {number: at - FETCH_LEAD * flow.tasks[number].op.runs_ahead for at, number in enumerate(order)}
    for number in reversed(order):
        for earlier in needs[number]:
            position[earlier] = min(position[earlier], position[number])
    return sorted(order, key=position.__getitem__)


def _choose_kernels(flow: Dataflow, order: list[int]) -> tuple[tuple[Kernel, ...], list[int]]:
    """Short loops cost more to run than their bodies do, so the commonest get code of their own."""
    uses = [(id(flow.tasks[number].op), flow.tasks[number].arity) for number in order]
    ops = {id(task.op): task.op for task in flow.tasks}
    counts: Counter[Kernel] = Counter()
    for (op, arity), count in Counter(uses).items():
        counts[Kernel(ops[op], arity)] += count
    worthwhile = max(4, len(order) // 50)
    common = [
        k for k, count in counts.most_common() if k.op.unrolls and k.arity in UNROLLED_ARITIES and count >= worthwhile
    ]
    unrolled = set(common[:UNROLLED_KERNELS])
    chosen = {use: use if use in unrolled or use.arity == 0 else use._replace(arity=None) for use in counts}
    kernels = tuple(sorted(set(chosen.values()), key=lambda kernel: kernel.name))
    numbers = {(op, arity): kernels.index(chosen[Kernel(ops[op], arity)]) for op, arity in set(uses)}
    kernel_of = [0] * len(flow.tasks)
    for number, use in zip(order, uses, strict=True):
        kernel_of[number] = numbers[use]
    return kernels, kernel_of


def _batched(flow: Dataflow, order: list[int], needs: list[list[int]], kernel_of: list[int]) -> list[int]:
    """Within each window of the order, brings tasks of one kernel together, a level of dependence at a time."""
    level = [0] * len(needs)
    keys = []
    floor = top = written = 0
    window = flow.setting.machine.window
    for number in order:
        task = flow.tasks[number]
        if written >= window:
            floor, written = top + 1, 0
        written += len(task.outputs) or 1
        own = floor
        for earlier in needs[number]:
            if level[earlier] >= own:
                own = level[earlier] + 1
        level[number], top = own, own if own > top else top
        keys.append((own, kernel_of[number], task.arity))
    return np.array(order)[np.lexsort(np.array(keys).T[::-1])].tolist() if order else []


def allocate(flow: Dataflow, backwards: Iterable[Sequence[int]]) -> tuple[list[int], dict[Buffer, int]]:
    """A place for each slot in the bank of its type. The place freed last is used first, as it is still in cache.

    `backwards` has groups of tasks, the last first. A group's tasks may run at once, so none reuses another's places.
    """
    places = [-1] * len(flow.slot_types)
    types = sorted(set(flow.slot_types), key=lambda type: type.value)
    bank_of = list(map(types.index, flow.slot_types))
    free: list[list[int]] = [[] for _ in types]
    sizes = [0] * len(types)
    for group in backwards:  # in this direction, a slot comes to life at its last use
        for number in group:
            task = flow.tasks[number]
            for slot in (*task.inputs, *task.outputs):
                if places[slot] < 0:
                    if spare := free[bank_of[slot]]:
                        places[slot] = spare.pop()
                    else:
                        places[slot] = sizes[bank_of[slot]]
                        sizes[bank_of[slot]] += 1
        for number in group:
            for slot in flow.tasks[number].outputs:
                free[bank_of[slot]].append(places[slot])
    return places, {bank(type): size for type, size in zip(types, sizes, strict=True) if size}


class _Pools:
    """The tables of constants, in the order in which they are read."""

    def __init__(self) -> None:
        self._pools: dict[Buffer, array[float]] = {}
        self._placed: dict[int, int] = {}
        self._fed: list[tuple[array[float], int, Array]] = []

    def destination(self, op: Op, setting: Setting) -> tuple[array[float], Type] | None:
        if type := op.constant_type(setting):
            return self._pools.setdefault(pool(op, type), array(type.dtype.char)), type
        return None

    def place(self, numbers: array[float], type: Type, constants: Array | Sequence[float]) -> int:
        if not isinstance(constants, np.ndarray) and type is not Type.PAIR:
            numbers.extend(constants)
            return len(numbers) - len(constants)
        if id(constants) not in self._placed:
            if len(constants) % CACHE_LINE == 0:  # a table that is read a register at a time
                numbers.extend([0.0] * (-len(numbers) % CACHE_LINE))
            self._placed[id(constants)] = len(numbers)
            if isinstance(constants, np.ndarray) and constants.dtype == POSITION:
                self._fed.append((numbers, len(numbers), constants))
            values = split(np.asarray(constants)) if type is Type.PAIR else np.asarray(constants)
            numbers.frombytes(values.astype(type.dtype).tobytes())
        return self._placed[id(constants)]

    def tables(self) -> dict[Buffer, Array]:
        return {buffer: np.frombuffer(numbers, buffer.type.dtype) for buffer, numbers in self._pools.items()}

    def fed(self) -> dict[Buffer, Array]:
        buffers = {id(numbers): buffer for buffer, numbers in self._pools.items()}
        fed: dict[Buffer, Array] = {}
        for numbers, start, positions in self._fed:
            if (buffer := buffers[id(numbers)]) not in fed:
                fed[buffer] = np.full(len(numbers), -1)
            fed[buffer][start : start + len(positions)] = positions
        return fed
