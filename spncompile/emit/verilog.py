"""A pipeline to Verilog-2005. Each value is a wire of its own width, and `t7_2` is `t7` two clocks later."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator

from spncompile.emit.c import INFIX
from spncompile.hardware.netlist import Table, bits_for, is_wiring
from spncompile.hardware.pipeline import Pipeline, is_one_lut
from spncompile.kernel import Value
from spncompile.kernel.ir import COMPARISONS

LINE = 116


def datapath(pipeline: Pipeline, columns: int, column_bits: int, result_bits: int) -> list[str]:
    """The lines that take the register `row` to the wire `result`, `pipeline.depth` clocks later."""
    lines = _Printer(pipeline, columns, column_bits).lines(result_bits)
    return [part for line in lines for part in _wrapped(line)]


def number(value: int, bits: int) -> str:
    return f"{bits}'d{value & _ones(bits)}"


class _Printer:
    def __init__(self, pipeline: Pipeline, columns: int, column_bits: int) -> None:
        self.pipeline, self.builder, self.column_bits = pipeline, pipeline.netlist.builder, column_bits
        self._names = {value: f"t{at}" for at, value in enumerate(pipeline.netlist.values)}
        self._widths = {"row": columns * column_bits}
        self._read: dict[str, int] = defaultdict(int)  # a mask of each signal's bits
        self._functions: dict[Table, str] = {}  # the names of tables in logic
        self._contents: dict[Table, str] = {}  # and of those in block memory

    def lines(self, result_bits: int) -> list[str]:
        pipeline, body = self.pipeline, list[str]()
        wires, registers = defaultdict(list), defaultdict(list)
        for value in pipeline.netlist.values:
            wires[pipeline.stages[value]].append(value)
            for delay in range(max(pipeline.taps[value])):
                registers[pipeline.stages[value] + delay].append(value)
        for stage in range(pipeline.depth):
            body += ["", f"// Stage {stage + 1}"]
            body += [line for value in wires[stage] for line in self._wire(value, stage)]
            body += self._registers(registers[stage], stage)
        outputs = [self._bits(value, pipeline.depth, result_bits) for value in reversed(pipeline.netlist.outputs)]
        body += ["", f"assign result = {_joined(outputs)};"]
        if unread := list(self._unread()):
            body.append(f"wire unused = &{_joined([number(0, 1), *unread])};")
        return [*self._tables(), *body]

    def _wire(self, value: Value, stage: int) -> Iterator[str]:
        name, width = self._names[value], self.builder.bits(value)
        if value.op == "shr" and not is_wiring(value):
            width = max(width, self.builder.bits(value.args[0]))
        if value in self.pipeline.blocks:
            yield from self._memory(name, value.detail)
        if value.op in ("lt", "le") and not is_one_lut(self.builder, value):
            yield from self._by_subtraction(value, stage)
        else:
            yield f"{self._declared('wire', name, width)} = {self._expression(value, stage, width)};"

    def _by_subtraction(self, value: Value, stage: int) -> Iterator[str]:
        """A borrow is one carry chain. Yosys makes that and a test for equality of `<`, which is slower."""
        name, bits, is_strict = self._names[value], self._common_bits(value), value.op == "lt"
        terms = [self._bits(arg, stage, bits + 1) for arg in value.args[:: 1 if is_strict else -1]]
        yield f"{self._declared('wire', gap := f'{name}_gap', bits + 1)} = {' - '.join(terms)};"
        yield f"{self._declared('wire', name, 1)} = {'' if is_strict else '~'}{self._slice(gap, bits, 1)};"

    def _common_bits(self, value: Value) -> int:
        lows, highs = zip(*map(self.builder.bounds_of, value.args), strict=True)
        return bits_for((min(lows), max(highs)))

    def _registers(self, values: list[Value], stage: int) -> Iterator[str]:
        for value in values:
            yield self._declared("reg", self._name(value, stage + 1), self.builder.bits(value)) + ";"
        yield "always @(posedge clk) begin"
        for value in values:
            yield f"    {self._name(value, stage + 1)} <= {self._bits(value, stage)};"
        yield "end"

    def _expression(self, value: Value, stage: int, width: int) -> str:
        """Arithmetic is modulo 2**width, which holds every value that can occur."""
        b, op, args = self.builder, value.op, value.args
        is_signed = any(map(b.is_signed, args))

        def operands(bits: int, with_sign: bool = False) -> list[str]:
            return [("$signed({})" if with_sign else "{}").format(self._bits(arg, stage, bits)) for arg in args]

        match op:
            case "input":
                return self._slice("row", value.detail * self.column_bits, width)
            case "table":
                return self._look_up(value, stage)
            case "convert":
                return self._bits(args[0], stage, width)
            case "shr" if is_wiring(value):
                return self._bits(args[0], stage, width, low=args[1].detail)
            case "shl" if is_wiring(value):
                return _joined([self._bits(args[0], stage, width - args[1].detail), number(0, args[1].detail)])
            case "and" if is_wiring(value) and args[1].detail & _ones(width) == _ones(width):
                return self._bits(args[0], stage, width)
            case "shr" if b.is_signed(args[0]):
                return f"$signed({self._bits(args[0], stage, width)}) >>> {self._bits(args[1], stage)}"
            case "shl" | "shr":
                return f"{self._bits(args[0], stage, width)} {INFIX[op]} {self._bits(args[1], stage)}"
            case "select":
                chosen, otherwise = (self._bits(arg, stage, width) for arg in args[1:])
                return f"{self._bits(args[0], stage)} ? {chosen} : {otherwise}"
            case "neg" | "not":
                return {"neg": "-", "not": "~"}[op] + self._bits(args[0], stage, width)
            case _ if op in COMPARISONS:
                return f" {INFIX[op]} ".join(operands(self._common_bits(value), is_signed))
        return f" {INFIX[op]} ".join(operands(width, is_signed and op == "mul"))

    def _look_up(self, value: Value, stage: int) -> str:
        (index,), table = value.args, value.detail
        if value in self.pipeline.blocks:
            return f"{self._names[value]}_rom[{self._bits(index, stage, table.address_bits)}]"
        kept, table = table.without_idle_bits()
        runs = [(0, len(kept))] if kept[-1] < len(kept) else [(bit, 1) for bit in reversed(kept)]
        address = _joined([self._bits(index, stage, count, low) for low, count in runs])
        return f"{self._functions.setdefault(table, f'table{len(self._functions)}')}({address})"

    def _memory(self, name: str, table: Table) -> Iterator[str]:
        size, bits = len(table.entries), table.bits
        content = self._contents.setdefault(table, f"ROM{len(self._contents)}")
        yield f'(* rom_style = "block" *) reg [{bits - 1}:0] {name}_rom [0:{size - 1}];'
        yield f"integer {(at := name + '_at')};"
        yield f"initial for ({at} = 0; {at} < {size}; {at} = {at} + 1)"
        yield f"    {name}_rom[{at}] = {content}[{at} * {bits} +: {bits}];"

    def _tables(self) -> Iterator[str]:
        for table, name in self._contents.items():
            entries = [number(entry, table.bits) for entry in reversed(table.entries)]
            yield f"localparam [{len(entries) * table.bits - 1}:0] {name} = {_joined(entries)};"
        for table, name in self._functions.items():
            yield f"function [{table.bits - 1}:0] {name}(input [{table.address_bits - 1}:0] a);"
            yield f"    {name} = {_choice(table.entries, table.bits)};"
            yield "endfunction"

    def _bits(self, value: Value, stage: int, count: int | None = None, low: int = 0) -> str:
        """So many bits of the value as this stage sees it, extended if it has fewer."""
        own = self.builder.bits(value)
        count = own if count is None else count
        if value.op == "constant":
            return number(value.detail >> low, count)
        name, taken = self._name(value, stage), max(min(count, own - low), 0)
        parts = [self._slice(name, low, taken)] if taken else []
        if (extra := count - taken) and self.builder.is_signed(value):
            parts.insert(0, f"{{{extra}{{{self._slice(name, own - 1, 1)}}}}}")
        elif extra:
            parts.insert(0, number(0, extra))
        return _joined(parts)

    def _name(self, value: Value, stage: int) -> str:
        delay = stage - self.pipeline.stages[value]
        return self._names[value] + f"_{delay}" * (delay > 0)

    def _declared(self, kind: str, name: str, width: int) -> str:
        self._widths[name] = width
        return f"{kind} [{width - 1}:0] {name}"

    def _slice(self, name: str, low: int, count: int) -> str:
        self._read[name] |= _ones(count) << low
        if count == self._widths[name]:
            return name
        return f"{name}[{low}]" if count == 1 else f"{name}[{low + count - 1}:{low}]"

    def _unread(self) -> Iterator[str]:
        """Such as the bits that a shift drops. Naming them tells a linter that this is meant."""
        for name, width in self._widths.items():
            while left := _ones(width) & ~self._read[name]:
                low = (left & -left).bit_length() - 1
                yield self._slice(name, low, (~(left >> low) & (left >> low) + 1).bit_length() - 1)


def _ones(bits: int) -> int:
    return (1 << bits) - 1


def _choice(entries: tuple[int, ...], bits: int) -> str:
    """By the bits of `a`. A synthesiser may take a `case` for a memory, and move the registers around it."""
    if not (half := len(entries) // 2):
        return number(entries[0], bits)
    if entries[half:] == entries[:half]:
        return _choice(entries[:half], bits)
    return f"(a[{half.bit_length() - 1}] ? {_choice(entries[half:], bits)} : {_choice(entries[:half], bits)})"


def _joined(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"{{{', '.join(parts)}}}"


def _wrapped(line: str) -> list[str]:
    return [line] if len(line) <= LINE else textwrap.wrap(line, LINE, subsequent_indent="    ", break_long_words=False)
