"""Fixed-point straight-line code as a graph of pure integer values, each with a known range and so a width.

Three ops join those of the kernel IR. An "input" is a column of the row, and a "table" is a function of one value.
A "sum" is the work of a shared unit (sums.py) on two values; a third operand, if it has one, spells that work out.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from spncompile.arrays import Array
from spncompile.firmware.inline import straight_line
from spncompile.firmware.tasks import Tasks
from spncompile.kernel import Buffer, Type, Value, ir
from spncompile.kernel.folding import Bounds, Folder
from spncompile.kernel.specialise import Specialiser
from spncompile.lowering.columns import OUT

I32 = Type.I32
Operands = Mapping[Value, Sequence[Value]]


class Table(NamedTuple):
    """Addressed by the low bits of its index, which tell all the values in the index's range apart."""

    entries: tuple[int, ...]

    @classmethod
    def of(cls, first: int, numbers: Sequence[int]) -> Table:
        """A spare entry repeats the one that differs in the top bit, which then matters less."""
        size = 1 << (len(numbers) - 1).bit_length()
        padded = (*numbers, *numbers[len(numbers) - size // 2 : size // 2])
        return cls(padded[-first % size :] + padded[: -first % size])

    @property
    def address_bits(self) -> int:
        return len(self.entries).bit_length() - 1

    @property
    def bits(self) -> int:
        """Of an entry."""
        return bits_for((min(self.entries), max(self.entries)))

    def at(self, indices: Sequence[int]) -> list[int]:
        entries, mask = self.entries, len(self.entries) - 1
        return [entries[index & mask] for index in indices]

    def without_idle_bits(self) -> tuple[list[int], Table]:
        """The bits of the address that matter, and the table that they alone address."""
        addresses = range(len(self.entries))
        kept = [i for i in range(self.address_bits) if self.at([a ^ 1 << i for a in addresses]) != list(self.entries)]
        mask = sum(1 << bit for bit in kept)
        return kept, Table(tuple(self.at([address for address in addresses if address & mask == address])))

    def planes(self) -> list[int]:
        """The truth table of each bit, from the lowest."""
        return [int("".join("01"[n >> bit & 1] for n in reversed(self.entries)), 2) for bit in range(self.bits)]


def bits_for(bounds: Bounds) -> int:
    """In two's complement, if it can be negative."""
    low, high = bounds
    return max(high.bit_length(), 1) if low >= 0 else max(~low, high).bit_length() + 1


def is_wiring(value: Value) -> bool:
    """Whether it only picks or moves bits."""
    return value.op == "convert" or (value.op in ("shl", "shr", "and") and value.args[1].op == "constant")


class Builder(Folder):
    def bits(self, value: Value) -> int:
        return bits_for(self.bounds_of(value))

    def is_signed(self, value: Value) -> bool:
        return self.bounds_of(value)[0] < 0

    def values_of(self, value: Value) -> range:
        low, high = self.bounds_of(value)
        return range(low, high + 1)

    def like(self, op: str, value: Value, other: Value | int) -> Value:
        """An operation whose result has the type of its operands."""
        return self.apply(op, value.type, value, self.constant(other, value.type) if isinstance(other, int) else other)

    def table(self, index: Value, first: int, numbers: Sequence[int], type: Type) -> Value:
        """`numbers[index - first]`."""
        if (low := min(numbers)) == (high := max(numbers)):
            return self.constant(type(low).detail, type)
        if (key := (index, table := Table.of(first, numbers), type)) not in self.shared:
            self.shared[key] = Value("table", type, False, (index,), table)
            self.bounds[self.shared[key]] = low, high
        return self.shared[key]

    def rebuilt(self, value: Value, args: Sequence[Value]) -> Value:
        """The same operation on other operands."""
        if tuple(args) == value.args:
            return value
        if value.op != "table":
            return self.apply(value.op, value.type, *args)
        indices = self.values_of(args[0])[: len(value.detail.entries)]
        return self.table(args[0], indices[0], value.detail.at(indices), value.type)

    def equate(self, new: Value, old: Value) -> None:
        """Notes that a value has all that was known of one that it replaces."""
        if new is not old and new.op not in ("constant", "table"):
            (low, high), (old_low, old_high) = self.bounds_of(new), self.bounds_of(old)
            self.bounds[new] = max(low, old_low), min(high, old_high)

    def analyse(self, value: Value) -> None:
        """Finds the range of a value that was built elsewhere, from those of its operands."""
        self.bounds[value] = self._range(value.op, value.type, value.args)

    def _simplified(self, op: str, type: Type, args: tuple[Value, ...]) -> Value | None:
        is_solved = op == "sum" and len(args) == 3 and args[2].op in ("table", "constant")
        return args[2] if is_solved else super()._simplified(op, type, args)

    def _range(self, op: str, type: Type, args: tuple[Value, ...]) -> Bounds:
        if op == "sum":
            return self.bounds_of(args[2]) if len(args) == 3 else type.limits
        return super()._range(op, type, args)


class Netlist:
    def __init__(self, builder: Builder, outputs: Sequence[Value]) -> None:
        self.builder, self.outputs = builder, outputs

    @classmethod
    def of(cls, tasks: Tasks) -> Netlist:
        program, specialiser, builder = tasks.program, Specialiser(expands=True), Builder()
        specialiser.folder = Builder()
        (body,) = straight_line(tasks, specialiser, math.inf)
        builder.bounds = specialiser.folder.bounds
        stores = [(s.target, s.value) for s in body if isinstance(s, ir.Store) and isinstance(s.target, ir.Element)]
        results = {target.base.detail: value for target, value in stores if target.buffer.name == OUT}
        outputs = [results[column] for column in range(program.width)]
        return cls(builder, outputs).translated(body, specialiser.tables(), program.row.limits)

    def translated(self, body: list[ir.Statement], tables: Mapping[Buffer, Array], inputs: Bounds) -> Netlist:
        """What the body reads from memory becomes a table, or else an input within these bounds."""
        b, memories = self.builder, {buffer: numbers.tolist() for buffer, numbers in tables.items()}
        sources = {s.result: s.source for s in body if isinstance(s, ir.Pin) and isinstance(s.source, ir.Element)}

        def rule(value: Value, args: Sequence[Value]) -> Value:
            if value.op == "constant":
                return b.constant(value.detail, value.type)
            if value not in sources:
                return b.apply(value.op, value.type, *args)
            buffer, base = sources[value].buffer, sources[value].base.detail
            if buffer in memories:
                first, last = b.bounds_of(args[0])
                first = max(first, -base)
                read = b.table(args[0], first, memories[buffer][base + first : base + last + 1], I32)
            else:
                b.bounds[read := Value("input", I32, False, (), base)] = inputs
            return b.apply("convert", value.type, read)

        return self.rewritten(rule, {pin: [at.index] for pin, at in sources.items() if at.index is not None})

    @cached_property
    def values(self) -> list[Value]:
        """Without the constants. Each comes after its operands."""
        return [value for value in _in_order(self.outputs, {}) if value.op != "constant"]

    @cached_property
    def uses(self) -> Counter[Value]:
        return Counter([*self.outputs, *(arg for value in self.values for arg in value.args)])

    def rewritten(self, rule: Callable[[Value, Sequence[Value]], Value], operands: Operands | None = None) -> Netlist:
        """One sweep. The rule is given a value and its new operands, which `operands` may list in place of its own."""
        operands, new = operands or {}, dict[Value, Value]()
        for value in _in_order(self.outputs, operands):
            new[value] = rule(value, [new[arg] for arg in operands.get(value, value.args)])
            self.builder.equate(new[value], value)
        return Netlist(self.builder, [new[value] for value in self.outputs])


def _in_order(outputs: Sequence[Value], operands: Operands) -> list[Value]:
    order, seen, pending = list[Value](), set[Value](), [(value, False) for value in reversed(outputs)]
    while pending:
        value, is_ready = pending.pop()
        if is_ready:
            order.append(value)
        elif value not in seen:
            seen.add(value)
            pending.append((value, True))
            pending += [(arg, False) for arg in reversed(operands.get(value, value.args)) if arg not in seen]
    return order
