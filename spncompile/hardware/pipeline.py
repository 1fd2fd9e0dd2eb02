"""Cuts a netlist into stages that each fit in a clock period."""

from __future__ import annotations

from collections import defaultdict

from spncompile.hardware.netlist import Builder, Netlist, is_wiring
from spncompile.kernel import Value

# In picoseconds, with routing, on the slowest grade of a Lattice ECP5.
REGISTER, LUT, CARRY, PER_BIT, MULTIPLIER, BLOCK_MEMORY = 1300, 1200, 1700, 40, 5000, 5800
LUT_INPUTS = 4
LARGEST_IN_LOGIC = 8192  # bits of a table
BLOCK_STAGES = 2  # a block memory registers its address, and its output is too slow to share a stage
FRAME_STAGES = 3  # the input register, and the way into the output queue and out of it


def is_in_block_memory(value: Value) -> bool:
    if value.op != "table" or value.detail.address_bits <= 8:
        return False
    return bool(len(value.detail.entries) * value.detail.bits > LARGEST_IN_LOGIC)


def is_one_lut(b: Builder, comparison: Value) -> bool:
    return sum(b.bits(arg) for arg in comparison.args if arg.op != "constant") <= LUT_INPUTS


def delay(b: Builder, value: Value) -> int:
    if value.op == "input" or is_wiring(value):
        return 0
    widest = max(map(b.bits, value.args))
    match value.op:
        case "table":
            return BLOCK_MEMORY if is_in_block_memory(value) else LUT + LUT * max(value.detail.address_bits - 4, 0) // 2
        case "lt" | "le" if is_one_lut(b, value):
            return LUT
        case "add" | "sub" | "neg" | "lt" | "le":
            return CARRY + PER_BIT * widest
        case "eq":
            return LUT * (1 + (widest > 4) + (widest > 16))
        case "shl" | "shr":
            return LUT * b.bits(value.args[1])
        case "mul":
            return MULTIPLIER
        case "select":
            return LUT + PER_BIT * widest  # for the fan-out of the condition
    return LUT


class Pipeline:
    """Each value is computed in one stage, and registers carry it to the last stage that reads it.

    A value is computed as late as it can be, so that wide ones do not wait; but one that is narrower than what it
    consumes is computed as early as it can be.
    """

    def __init__(self, netlist: Netlist, nanoseconds: float, sum_stages: int = 0) -> None:
        self.netlist, self._budget = netlist, round(nanoseconds * 1000) - REGISTER
        self._delays = {value: delay(netlist.builder, value) for value in netlist.values}
        self.blocks = set(filter(is_in_block_memory, netlist.values))
        self._clocked = dict.fromkeys(self.blocks, BLOCK_STAGES)  # what has registers of its own, and how many
        self._clocked |= {value: sum_stages for value in netlist.values if value.op == "sum"}
        self.stages: dict[Value, int] = {}
        self._ready: dict[Value, tuple[int, int]] = {}  # in which stage it can be read, and how long after the clock
        following = self._stages_after()
        self.depth = max(following.values(), default=0) + 1  # also the stage that only reads the outputs
        for value in netlist.values:
            self._place(value, self.depth - 1 - following[value])
        self.taps: dict[Value, set[int]] = defaultdict(set)  # the delays after which a value is read
        reads = [(arg, self.stages[value]) for value in netlist.values for arg in value.args]
        for value, stage in [*reads, *((output, self.depth) for output in netlist.outputs)]:
            if value.op != "constant":
                self.taps[value].add(stage - self.stages[value])

    @property
    def latency(self) -> int:
        """Clocks from taking a row to giving its result."""
        return self.depth + FRAME_STAGES

    @property
    def queue(self) -> int:
        """Results that can wait. A row is taken only if its result will find room, so the pipeline never stalls."""
        return 1 << self.latency.bit_length()

    @property
    def nanoseconds(self) -> float:
        """Of the slowest stage. It is longer than was asked if a single operator is."""
        return (REGISTER + max([LUT, *self._delays.values(), *(time for _, time in self._ready.values())])) / 1000

    def _stages_after(self) -> dict[Value, int]:
        """How many, at least, must follow each value's own."""
        needs = dict.fromkeys(self.netlist.outputs, (0, 0))  # those stages, and the time that its readers take
        following = {}
        for value in reversed(self.netlist.values):
            stage, spent = needs[value]
            if value in self._clocked:
                stage, spent = stage + self._clocked[value], 0
            elif not self._chains(value, spent):
                stage, spent = stage + 1, 0
            following[value], need = stage, (stage, spent + self._delays[value])
            for arg in value.args:
                needs[arg] = max(needs.get(arg, need), need)
        return following

    def _place(self, value: Value, latest: int) -> None:
        b, args = self.netlist.builder, [arg for arg in value.args if arg.op != "constant"]
        stage, start = max(map(self._ready.__getitem__, args), default=(0, 0))
        if not self._chains(value, start):
            stage, start = stage + 1, 0
        if args and stage < latest and b.bits(value) > sum(b.bits(arg) / self.netlist.uses[arg] for arg in args):
            stage, start = latest, 0
        self.stages[value] = stage
        clocks = self._clocked.get(value)
        self._ready[value] = (stage + clocks, 0) if clocks else (stage, start + self._delays[value])

    def _chains(self, value: Value, others: int) -> bool:
        """Whether it can share a stage with logic that takes this long."""
        return not (others and self._delays[value]) or self._delays[value] + others <= self._budget
