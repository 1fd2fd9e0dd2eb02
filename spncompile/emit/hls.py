"""The high-level synthesis dialect of the C printer: every loop has a constant bound, and every value a width."""

from __future__ import annotations

from spncompile.emit.c import SHORT, Dialect, bare, define, scalar_type
from spncompile.hardware.netlist import Builder
from spncompile.hardware.rewrites import needs_multiplier
from spncompile.kernel import Buffer, Function, Type, Value, ir

MASKED = "add", "sub", "mul", "neg", "shl", "shr", "select", "min", "max", "sum"
UNIT_PRAGMAS = "    #pragma HLS inline off\n    #pragma HLS pipeline II=1\n"
FABRIC_PRODUCT = """static inline {type} @({type} a, {type} b)
{{
    {type} product = a * b;
    #pragma HLS bind_op variable=product op=mul impl=fabric
    return product;
}}"""


class HlsDialect(Dialect):
    """C has no integers of odd widths, so a mask tells the synthesiser which bits it need not build."""

    may_lack_wide_products = False

    def __init__(self, name: str, ranges: Builder, unit: Function | None) -> None:
        super().__init__(name)
        self.ranges = ranges
        self.unit = define(self, unit) if unit else None
        if self.unit:
            self.definitions[self.unit] = self.definitions[self.unit].replace("{\n", "{\n" + UNIT_PRAGMAS, 1)

    def pointer(self, buffer: Buffer) -> str:
        return f"{'const ' * (not buffer.writable)}{scalar_type(buffer.type)} {buffer.name}[]"

    def operation(self, value: Value, args: list[str]) -> str:
        if value.type.is_float or value.op not in MASKED:
            return super().operation(value, args)
        if value.op == "sum":
            text = f"{self.unit}({bare(args[0])}, {bare(args[1])})"
        elif value.op == "mul" and not needs_multiplier(value):
            text = self._fabric_product(value.type, args)
        else:
            text = super().operation(value, args)
        if value.type is Type.BOOL or (bits := self.ranges.bits(value)) >= value.type.bits - value.type.is_signed:
            return text
        mask, sign = (f"{number:#x}{'LL' * (value.type is Type.I64)}" for number in ((1 << bits) - 1, 1 << bits - 1))
        return f"((({text} & {mask}) ^ {sign}) - {sign})" if self.ranges.is_signed(value) else f"({text} & {mask})"

    def loop(self, loop: ir.For | ir.While, test: str, start: str = "", advance: str = "") -> list[str]:
        if isinstance(loop, ir.While):
            assert loop.most is not None, "a loop of unknown length cannot be built"
            head = f"for (int32_t {test}_turn = 0; {test}_turn < {loop.most} && {test}; {test}_turn++)"
        elif loop.stop.op == "constant":
            head = f"for ({start}; {test}; {advance})"
        else:
            head = (
                f"for ({start}; {test.partition(' ')[0]} < {self.ranges.bounds_of(loop.stop)[1]} && {test}; {advance})"
            )
        is_innermost = not any(isinstance(s, ir.For | ir.While | ir.Call) for s in ir.walk(loop.body))
        return [head, *["#pragma HLS pipeline"] * is_innermost]

    def _fabric_product(self, type: Type, args: list[str]) -> str:
        name = self.define(f"product_{SHORT[type]}", FABRIC_PRODUCT.format(type=scalar_type(type)))
        return f"{name}({', '.join(map(bare, args))})"
