"""A processor as LLVM knows it: what it is good at, and how to turn a kernel into an object file for it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache

import llvmlite
import llvmlite.binding as llvm

from spncompile.emit.assembly import Assembly, Operand, literal
from spncompile.emit.instructions import Avx2, Avx512, Instructions, Neon
from spncompile.emit.llvm import Emitter
from spncompile.errors import UnsupportedError
from spncompile.kernel import Buffer, Type
from spncompile.lowering.dataflow import Machine
from spncompile.program import Program
from spncompile.schedule import Schedule

ENTRY = "spncompile_entry"
ENTRY_TYPE = "void (*)(void *frame, void *first_input, void *second_input, void *out, int64_t rows)"
FRAME_HEAD = "first_stride", "second_stride", "out_stride", "seed", "first_row"  # then the tables and the workspace


@dataclass(frozen=True)
class Processor:
    triple: str
    name: str
    features: str
    llvmlite: str = llvmlite.__version__

    @property
    def instructions(self) -> Instructions:
        features = set(self.features.split(","))
        if {"+avx512f", "+avx512dq", "+avx512vl", "+avx512bw"} <= features:
            return Avx512()
        if {"+avx2", "+fma"} <= features:
            return Avx2()
        return Neon() if self.triple.startswith(("aarch64", "arm64")) else Instructions()

    def machine(self, real: Type) -> Machine:
        is_single = real is Type.F32
        match self.instructions, is_single:
            case Avx512(), True:
                return Machine(table_size=32, largest_table=128, strip_height=4, bundle_height=3)
            case Avx512(), False:
                return Machine(table_size=32, largest_table=64, strip_height=2, bundle_height=1)
            case Avx2(), True:  # a third row of sums would need 17 registers
                return Machine(table_size=16, largest_table=32, strip_height=2, bundle_height=1)
            case Neon(), True:
                return Machine(table_size=32, largest_table=32, strip_height=4, bundle_height=3)
        return Machine(table_size=32, largest_table=32, strip_height=2, bundle_height=1)

    def parts(self, schedule: Schedule) -> int:
        """Vectors of rows per tile. More of them hide latency and share each read of a table, but need registers."""
        has_room = isinstance(self.instructions, Avx512) and schedule.setting.real is Type.F32
        return 8 if has_room and not schedule.is_register_bound else 4

    def assembly(self, program: Program, stored: Type, parts: int, by_column: bool = False) -> str:
        """A module whose entry runs the program on tile after tile."""
        function, inputs = program.function(stored, parts > 1, by_column), program.query.inputs
        held = [*program.schedule.tables, *program.schedule.workspace]
        asm = Assembly()
        emitter = Emitter(asm, self.instructions, parts)
        fields = [*FRAME_HEAD, *(buffer.name for buffer in held)]
        frame = {name: asm.load(asm.advance("%frame", Type.I64, at), Type.I64) for at, name in enumerate(fields)}
        arguments = frame | {b.name: asm.emit(f"inttoptr {frame[b.name]} to ptr", b.type) for b in held}
        types = {parameter.name: parameter.type for parameter in function.parameters if isinstance(parameter, Buffer)}
        rows, tile = Operand("%rows", Type.I64, 0), literal(emitter.tile, Type.I64)
        with asm.counting(literal(0, Type.I64), rows, tile) as first:
            for name, position in [*zip(inputs, ("first", "second"), strict=False), ("out", "out")]:
                stride = arguments[f"{name}_stride"] = frame[f"{position}_stride"]
                step = literal(1, Type.I64) if by_column and name != "out" else stride
                if type := types.get(name):
                    arguments[name] = Operand(
                        asm.advance(f"%{position}", type, asm.binary("mul", first, step)), type, 0
                    )
            arguments["rows"] = asm.intrinsic("smin.i64", [asm.binary("sub", rows, first), tile], Type.I64)
            arguments["first_row"] = asm.binary("add", frame["first_row"], first)
            emitter.inline(function, arguments)
        return "\n".join(
            [
                f'target triple = "{self.triple}"',
                f"define void @{ENTRY}(ptr %frame, ptr %first, ptr %second, ptr %out, i64 %rows) #0 {{",
                *asm.allocations,
                *asm.lines,
                "  ret void\n}",
                *asm.declarations.values(),
                'attributes #0 = { nounwind "min-legal-vector-width"="512" "no-builtins" "no-stack-arg-probe" }',
            ]
        )

    def object_code(self, assembly: str) -> bytes:
        target, module = self.target_machine(), llvm.parse_assembly(assembly, llvm.create_context())
        module.data_layout = str(target.target_data)
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()  # the kernel is already in shape, apart from keeping its variables in memory
        passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
        return target.emit_object(module)

    def target_machine(self) -> llvm.TargetMachine:
        _initialise()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.name, self.features, opt=2, reloc="pic", codemodel="small", jit=True)


def host() -> Processor:
    """This processor or, if $SPNCOMPILE_ISA says so, a lesser one that it can stand in for."""
    return _host(os.environ.get("SPNCOMPILE_ISA", ""))


@cache
def _host(limit: str) -> Processor:
    own = Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    lesser = {"avx2": ("x86-64-v3", "+avx2,+fma"), "sse2": ("x86-64", "+sse2")}
    if not limit:
        return own
    if limit not in lesser or not set(lesser[limit][1].split(",")) <= set(own.features.split(",")):
        raise UnsupportedError(f"SPNCOMPILE_ISA must be avx2 or sse2, and one that this processor has, not {limit!r}")
    return Processor(own.triple, *lesser[limit])


@cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
