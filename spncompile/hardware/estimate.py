"""Sizes a design without synthesising it. The costs of integer operators follow what Yosys makes of the Verilog."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from spncompile.firmware.tasks import Code, Tasks
from spncompile.hardware.netlist import Builder, Netlist, is_wiring
from spncompile.hardware.parts import Area
from spncompile.hardware.pipeline import LUT, REGISTER, Pipeline, delay
from spncompile.hardware.rewrites import LIMB_BITS, LUT_ENTRIES, needs_multiplier
from spncompile.kernel import Buffer, Function, Value, ir

KINDS = {"add": "adders", "sub": "adders", "neg": "adders", "mul": "multipliers", "fma": "multipliers"}
KINDS |= {"div": "dividers", "select": "multiplexers", "table": "tables", "sum": "sum units"}
KINDS |= dict.fromkeys((*ir.COMPARISONS, "min", "max"), "comparators")
MULTIPLEXER = 1 / 3  # LUTs for each bit of each input
SHIFT_REGISTER = 3, 32  # the fewest and the most stages that one LUT delays a bit by
BLOCK_SHAPES = {512: 36, 1024: 18, 2048: 9, 4096: 4, 8192: 2, 16384: 1}
# Rough figures for pipelined float32 operators, with their clocks.
FLOATS = {"add": (Area(220, 330, 2), 6), "mul": (Area(80, 150, 3), 4), "fma": (Area(300, 480, 5), 10)}
FLOATS |= {"sub": FLOATS["add"], "div": (Area(800, 1400), 16), "convert": (Area(200, 230), 4)}
CONTROL = Area(300, 300)  # of an engine
ACCESS_CLOCKS, TASK_CLOCKS = 1, 4


class Pool(NamedTuple):
    """The operators of one kind that a reuse factor shares."""

    size: int
    area: Area  # of them all
    operand_bits: int  # that then pass through multiplexers


class Estimate(NamedTuple):
    operators: Counter[str]
    table_bits: int
    depth: int  # clocks from a row to its result
    interval: int  # clocks from a row to the next
    area: Area
    pools: dict[str, Pool]

    def reused(self, factor: int) -> Estimate:
        """Each shared operator serves so many operations, and a register holds a value for so many clocks."""
        operators, parts, waiting = Counter(self.operators), [], 0.0
        for kind, pool in self.pools.items():
            kept = math.ceil(pool.size / factor)
            operators[kind] -= pool.size - kept
            multiplexed = pool.operand_bits * (1 - kept / pool.size)
            parts += [pool.area.times(kept / pool.size), Area(multiplexed * MULTIPLEXER)]
            waiting += multiplexed / 2
        rest = Area.total([self.area, *(pool.area.times(-1) for pool in self.pools.values())])
        rest = rest._replace(flip_flops=max(rest.flip_flops / factor, min(rest.flip_flops, waiting)))
        return Estimate(operators, self.table_bits, self.depth + factor - 1, factor, Area.total([rest, *parts]), {})

    def lines(self) -> list[str]:
        counts = [f"{count:,} {kind if count > 1 else kind[:-1]}" for kind, count in self.operators.most_common()]
        return [
            f"operators: {', '.join(counts) or 'none'}",
            f"table bits: {self.table_bits:,}",
            f"depth: {self.depth:,} clocks",
            f"initiation interval: {self.interval:,} clock{'s' * (self.interval > 1)} a row",
            f"area: {self.area}",
        ]


def is_shared(value: Value) -> bool:
    """Whether it costs more than the multiplexers that sharing it takes."""
    return value.op in ("mul", "sum") or (value.type.is_float and value.op in ("add", "sub", "fma"))


def of_pipeline(pipeline: Pipeline, unit: Estimate | None = None) -> Estimate:
    """With the queue of its results. `unit` is for one of its sums."""
    result_bits = sum(map(pipeline.netlist.builder.bits, pipeline.netlist.outputs))
    queue_luts = result_bits * math.ceil(pipeline.queue / LUT_ENTRIES) * 4 / 3
    frame, datapath = Area(queue_luts + 20, result_bits + pipeline.depth + 20), of_datapath(pipeline, unit)
    return datapath._replace(depth=pipeline.latency, area=Area.total([datapath.area, frame]))


def of_datapath(pipeline: Pipeline, unit: Estimate | None = None) -> Estimate:
    netlist, b = pipeline.netlist, pipeline.netlist.builder
    tables = [value for value in netlist.values if value.op == "table"]
    planes = {table: table.planes() for table in {value.detail for value in tables}}
    functions = {
        (v.args[0], len(v.detail.entries), p) for v in tables if v not in pipeline.blocks for p in planes[v.detail]
    }
    areas = [Area(_truth_table_luts(size, plane)) for _, size, plane in functions]
    areas += [Area(block_rams=_block_rams(len(v.detail.entries), v.detail.bits)) for v in pipeline.blocks]
    unread = _unread_low_bits(netlist)
    for value, taps in pipeline.taps.items():
        bits = len(set(planes[value.detail]) - {0}) if value.op == "table" else _live_bits(b, value, unread)
        waits = [stop - start for start, stop in pairwise(sorted({0, *taps}))]
        areas += [_delay_line(bits, wait + (value.op == "input" and not at)) for at, wait in enumerate(waits)]
    table_bits = sum(len(value.detail.entries) * value.detail.bits for value in tables)
    table_bits += unit.table_bits if unit else 0
    return _with_operators(b, netlist.values, areas, table_bits, pipeline.depth, unit)


def of_straight_line(code: Code, b: Builder, nanoseconds: float) -> Estimate:
    """For floating point, which only a high-level synthesiser can pipeline."""
    values, reads = values_in(code.function), _reads(code.function)
    clocks: dict[Value, float] = defaultdict(float)
    for value in values:
        clocks[value] = max(map(clocks.__getitem__, value.args), default=0) + _clocks(b, value, nanoseconds)
    spans = [
        min(b.values_of(read.index).stop, len(code.tables[read.buffer])) for read in reads if read.index is not None
    ]
    areas = [Area(32 * math.ceil(span / LUT_ENTRIES)) for span in spans]
    areas += [Area(0, value.type.bits) for value in values if not is_wiring(value)]
    return _with_operators(b, values, areas, 32 * sum(spans), math.ceil(max(clocks.values(), default=0)) + 2)


def of_engine(code: Code, tasks: Tasks, b: Builder, nanoseconds: float) -> Estimate:
    """Its clocks are counted as if no two steps overlapped."""
    functions = {s.function.name: s.function for s in ir.walk(code.function.body) if isinstance(s, ir.Call)}
    costs = {name: _engine_clocks(b, function, nanoseconds) for name, function in functions.items()}
    turns = Counter[str]()
    for task in tasks.ordered:
        turns[task.op.name] += task.arity
    clocks = sum(costs[name][0] * count for name, count in Counter(task.op.name for task in tasks.ordered).items())
    clocks += sum(costs[name][1] * count for name, count in turns.items()) + tasks.program.source.circuit.variables

    values = [value for function in (code.function, *functions.values()) for value in values_in(function)]
    memories = {buffer: len(table) for buffer, table in code.tables.items()} | code.workspace
    areas = [CONTROL, *(_memory(buffer, size) for buffer, size in memories.items())]
    areas += [Area(0, b.bits(value) if not value.type.is_float else 32) for value in values if not is_wiring(value)]
    table_bits = sum(len(table) * buffer.type.bits for buffer, table in code.tables.items())
    return _with_operators(b, values, areas, table_bits, math.ceil(clocks))._replace(interval=math.ceil(clocks))


def values_in(function: Function) -> list[Value]:
    """What it computes, each after its operands, with the work of the routines that it calls."""
    values: list[Value] = []
    seen: set[Value] = set()

    def visit(value: Value, seen: set[Value]) -> None:
        if value.args and value not in seen:
            seen.add(value)
            for arg in value.args:
                visit(arg, seen)
            if value.op == "call":
                visit(value.detail.result, set())
            values.append(value)

    for statement in ir.walk(function.body):
        for operand in ir.operands_of(statement):
            if isinstance(operand, Value):
                visit(operand, seen)
    return values


def _with_operators(
    b: Builder, values: list[Value], areas: list[Area], table_bits: int, depth: int, unit: Estimate | None = None
) -> Estimate:
    def area_of(members: list[Value]) -> Area:
        return Area.total([unit.area if unit and value.op == "sum" else _operator(b, value) for value in members])

    def pool(members: list[Value]) -> Pool:
        operands = [arg for value in members for arg in value.args[: 2 + (value.op == "fma")]]
        return Pool(len(members), area_of(members), sum(32 if arg.type.is_float else b.bits(arg) for arg in operands))

    shared = defaultdict(list)
    for value in filter(is_shared, values):
        shared[KINDS[value.op]].append(value)
    operators = Counter(KINDS[value.op] for value in values if value.op in KINDS)
    pools = {kind: pool(members) for kind, members in shared.items()}
    return Estimate(operators, table_bits, depth, 1, Area.total([*areas, area_of(values)]), pools)


def _operator(b: Builder, value: Value) -> Area:
    if any(part.type.is_float for part in (value, *value.args)):
        return FLOATS[value.op][0] if value.op in FLOATS else Area(32 * (value.op in KINDS))
    if value.op in ("input", "table", "call", "bitcast", "any", "total") or is_wiring(value):
        return Area()
    widths = [b.bits(arg) for arg in value.args if arg.op != "constant"]
    has_constant, widest = len(widths) < len(value.args), max(widths, default=0)
    match value.op:
        case "mul" if needs_multiplier(value):
            return Area(
                dsps=math.prod(math.ceil((min(b.bits(arg), 32) - b.is_signed(arg)) / LIMB_BITS) for arg in value.args)
            )
        case "mul":
            return Area(math.prod(min(width, 16) for width in widths))
        case "add":
            return Area(1 if has_constant else max(min(widths) - max(map(_low_zeros, value.args)), 1))
        case "lt" | "le" | "eq":
            return Area(widest / (2 if has_constant else 1))
        case "select" if has_constant:  # mostly the set or reset of the register that follows
            return Area(b.bits(value) / 4)
        case "min" | "max":
            return Area(2 * widest)
        case "shl" | "shr":
            return Area(widest * widths[-1] / 2)
    return Area(b.bits(value))


def _unread_low_bits(netlist: Netlist) -> dict[Value, int]:
    """Of each value: those that every reader shifts away. A synthesiser builds no register for them."""
    unread = dict.fromkeys(netlist.outputs, 0)
    for value in reversed(netlist.values):
        for at, arg in enumerate(value.args):
            is_shifted = value.op == "shr" and is_wiring(value)
            is_passed_on = is_shifted or value.op == "convert" or (value.op == "select" and at > 0)
            own = unread[value] + (value.args[1].detail if is_shifted else 0) if is_passed_on else 0
            if _is_sign_test(value):
                own = netlist.builder.bits(arg) - 1
            unread[arg] = min(unread.get(arg, own), own)
    return unread


def _is_sign_test(value: Value) -> bool:
    return value.op == "lt" and value.args[1].op == "constant" and value.args[1].detail == 0


def _live_bits(b: Builder, value: Value, unread: dict[Value, int]) -> int:
    return max(b.bits(value) - max(_low_zeros(value), unread[value]), 1)


def _low_zeros(value: Value) -> int:
    return int(value.args[1].detail) if value.op == "shl" and is_wiring(value) else 0


def _truth_table_luts(size: int, plane: int) -> float:
    """One for each different piece that is not constant, and a tree of multiplexers to choose among them."""
    piece = min(size, LUT_ENTRIES)
    ones = (1 << piece) - 1
    pieces = len({plane >> start & ones for start in range(0, size, piece)} - {0, ones})
    return pieces + (pieces + 2) // 4


def _delay_line(bits: int, stages: int) -> Area:
    fewest, most = SHIFT_REGISTER
    return Area(0, bits * stages) if stages < fewest else Area(bits * math.ceil(stages / most))


def _block_rams(entries: int, bits: int) -> int:
    return min(math.ceil(entries / depth) * math.ceil(bits / width) for depth, width in BLOCK_SHAPES.items())


def _memory(buffer: Buffer, entries: int) -> Area:
    bits = buffer.type.bits
    return Area(bits) if entries <= LUT_ENTRIES else Area(block_rams=_block_rams(entries, bits))


def _reads(function: Function) -> Iterator[ir.Element]:
    sources = (s.source for s in ir.walk(function.body) if isinstance(s, ir.Pin))
    return (source for source in sources if isinstance(source, ir.Element) and not source.buffer.writable)


def _clocks(b: Builder, value: Value, nanoseconds: float) -> float:
    if any(part.type.is_float for part in (value, *value.args)):
        return FLOATS[value.op][1] if value.op in FLOATS else value.op in KINDS
    return 0 if value.op == "call" else delay(b, value) / max(nanoseconds * 1000 - REGISTER, LUT)


def _engine_clocks(b: Builder, function: Function, nanoseconds: float) -> tuple[float, float]:
    """For a task, and for each of its terms."""

    def path(body: list[ir.Statement]) -> float:
        ready: dict[Value, float] = defaultdict(float)

        def after(value: Value) -> float:
            if value.args and value not in ready:
                inside = after(value.detail.result) if value.op == "call" else 0
                ready[value] = max(map(after, value.args)) + inside + _clocks(b, value, nanoseconds)
            return ready[value]

        longest = 0.0
        for statement in body:
            start = max((after(part) for part in ir.operands_of(statement) if isinstance(part, Value)), default=0)
            if isinstance(statement, ir.Pin):
                ready[statement.result] = start + ACCESS_CLOCKS * isinstance(statement.source, ir.Element)
            longest = max(longest, start + ACCESS_CLOCKS)
        return math.ceil(longest)

    loops = [s.body for s in ir.walk(function.body) if isinstance(s, ir.For)]
    return TASK_CLOCKS + path(function.body), sum(map(path, loops))
