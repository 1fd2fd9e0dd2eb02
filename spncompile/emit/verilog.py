"""A pipeline to Verilog-2005. Each value is a wire of its own width, and `t7_2` is `t7` two clocks later."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator

from spncompile.emit.c import INFIX
from spncompile.hardware.netlist import Table, bits_for, is_wiring
from spncompile.hardware.pipeline import Pipeline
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
        self._constants: dict[tuple[int, str], str] = {}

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
        return [
            *(f"localparam [{bits - 1}:0] {name} = {text};" for (bits, text), name in self._constants.items()),
            *body,
        ]

    def _wire(self, value: Value, stage: int) -> Iterator[str]:
        name, width = self._names[value], self.builder.bits(value)
        if value.op == "shr" and not is_wiring(value):
            width = max(width, self.builder.bits(value.args[0]))
        if value in self.pipeline.blocks:
            yield from self._memory(name, value.detail)
        yield f"{self._declared('wire', name, width)} = {self._expression(value, stage, width)};"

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
                return self._look_up(value, self._bits(args[0], stage, value.detail.address_bits))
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
                lows, highs = zip(*map(b.bounds_of, args), strict=True)
                return f" {INFIX[op]} ".join(operands(bits_for((min(lows), max(highs))), is_signed))
        return f" {INFIX[op]} ".join(operands(width, is_signed and op == "mul"))

    def _look_up(self, value: Value, address: str) -> str:
        """Outside block memory, each bit is a truth table."""
        if value in self.pipeline.blocks:
            return f"{self._names[value]}_rom[{address}]"
        size = len(value.detail.entries)
        fixed = {0: number(0, 1), _ones(size): number(1, 1)}
        planes = value.detail.planes()[::-1]
        return _joined([fixed.get(p) or f"{self._constant(size, _hexadecimal(p, size))}[{address}]" for p in planes])

    def _memory(self, name: str, table: Table) -> Iterator[str]:
        size, bits = len(table.entries), table.bits
        content = self._constant(size * bits, _joined([number(entry, bits) for entry in reversed(table.entries)]))
        yield f'(* rom_style = "block" *) reg [{bits - 1}:0] {name}_rom [0:{size - 1}];'
        yield f"integer {(at := name + '_at')};"
        yield f"initial for ({at} = 0; {at} < {size}; {at} = {at} + 1)"
        yield f"    {name}_rom[{at}] = {content}[{at} * {bits} +: {bits}];"

    def _constant(self, bits: int, text: str) -> str:
        return self._constants.setdefault((bits, text), f"TABLE{len(self._constants)}")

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


def _hexadecimal(value: int, bits: int) -> str:
    return f"{bits}'h{value:x}"


def _joined(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"{{{', '.join(parts)}}}"


def _wrapped(line: str) -> list[str]:
    return [line] if len(line) <= LINE else textwrap.wrap(line, LINE, subsequent_indent="    ", break_long_words=False)
