"""The CUDA dialect of the C printer. A warp runs a tile, and a varying value is the few rows that a thread holds."""

from spncompile.emit.c import SHORT, Dialect, bare, scalar_type
from spncompile.kernel import Buffer, Type, Value, ir

# Spelled out, so that nvcc neither fuses nor approximates them, and the GPU rounds as the emulation does.
ROUNDED = {
    Type.F32: {"mul": "__fmul_rn", "div": "__fdiv_rn", "fma": "__fmaf_rn"},
    Type.F64: {"mul": "__dmul_rn", "div": "__ddiv_rn", "fma": "__fma_rn"},
}
UNROLLING = {4: 64, 2: 200}  # turns, and the most values in a loop's body for which that many fit in registers
NATIVE = {("floor", Type.F32): "floorf", ("floor", Type.F64): "::floor"}


class CudaDialect(Dialect):
    """Through the primitives of templates/cuda/warp.cu.j2. Each kernel has a namespace, so names need no prefix."""

    static = inline = helper = "__device__ __forceinline__"
    tile = "TILE"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.prefix = ""

    def type(self, type: Type, varying: bool) -> str:
        return f"Varying<{scalar_type(type)}>" if varying else scalar_type(type)

    def broadcast(self, text: str, type: Type) -> str:
        return f"broadcast<{scalar_type(type)}>({bare(text)})"

    def operation(self, value: Value, args: list[str]) -> str:
        if value.op in ("lane", "any", "total"):
            return _call(f"tile_{value.op}", *args)
        if not value.varying:
            return self._scalar(value, args)
        names = "abc"[: len(args)]
        each = self._scalar(value, [f"{name}.at[i]" for name in names])
        parameters = [f"{self.type(arg.type, True)} {name}" for arg, name in zip(value.args, names, strict=True)]
        name = f"{value.op}_{SHORT[value.args[-1].type]}" + f"_{SHORT[value.type]}" * (
            value.op in ("convert", "bitcast")
        )
        return _call(self.define(f"v_{name}", self._for_each_row(value.type, parameters, each)), *args)

    def read(self, buffer: Buffer, base: str, index: str | None, span: int | None) -> str:
        if buffer.varying:
            return _call("slot", buffer.name, base)
        return super().read(buffer, base, None, span) if index is None else _call("gather", buffer.name, base, index)

    def write(self, buffer: Buffer, base: str, value: str, varying: bool) -> str:
        assert varying, "all the threads of a warp would store it"
        if buffer.varying:
            return f"{_call('slot', buffer.name, base)} = {bare(value)};"
        return _call("store_column", f"{buffer.name} + {base}", value) + ";"

    def accumulate(self, buffer: Buffer, base: str, value: str) -> str:
        return _call("add_once", f"{buffer.name} + {base}", value) + ";"

    def transfer(self, t: ir.Transfer, base: str, offsets: str, slots: list[str]) -> list[str]:
        operands = f"{t.matrix.name} + {base}", f"{t.offsets.buffer.name} + {offsets} * TILE", t.bank.name, "slots"
        call = _call("read_rows" if t.inward else "write_rows", *operands)
        return [f"{{ const int32_t slots[] = {{{', '.join(slots)}}};", f"  {call}; }}"]

    def pragma(self, loop: ir.For) -> str | None:
        """A short loop that only reads is unrolled, so that the loads of several turns are under way at once."""
        only_reads = all(
            isinstance(s, ir.Pin) or (isinstance(s, ir.Store) and isinstance(s.target, ir.Local)) for s in loop.body
        )
        size = len(ir.uses(loop.body))
        return next(
            (f"#pragma unroll {turns}" for turns, most in UNROLLING.items() if only_reads and size <= most), None
        )

    def routine(self, routine: ir.Routine, text: str) -> str:
        type = routine.result.type
        if routine.result.varying and (native := NATIVE.get((routine.name, type))):
            text = self._for_each_row(type, [f"{self.type(type, True)} a"], f"{native}(a.at[i])")
        return super().routine(routine, text)

    def _scalar(self, value: Value, args: list[str]) -> str:
        intrinsic = ROUNDED.get(value.type, {}).get(value.op)
        return _call(intrinsic, *args) if intrinsic else super().operation(value, args)

    def _for_each_row(self, type: Type, parameters: list[str], each: str) -> str:
        result = self.type(type, True)
        body = f"{result} r; for (int i = 0; i < ROWS_PER_THREAD; i++) r.at[i] = {bare(each)}; return r;"
        return f"{self.inline} {result} @({', '.join(parameters)})\n{{ {body} }}"


def _call(function: str, *args: str) -> str:
    return f"{function}({', '.join(map(bare, args))})"
