"""Runs the kernels on this processor, through LLVM."""

from __future__ import annotations

from functools import cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from spncompile.arrays import Array
from spncompile.emit.assembly import Assembly, Operand, literal
from spncompile.emit.llvm import Emitter
from spncompile.kernel import Buffer, Function, Type
from spncompile.targets.base import building, ffi, pointer
from spncompile.targets.cache import cached
from spncompile.targets.processor import Processor, host
from spncompile.updating.belief import Layout
from spncompile.updating.sweeps import SWEEPS

ENTRY = "spncompile_rows"


def run(name: str, layout: Layout, belief: Array, x: Array) -> Array:
    """Each row in turn. The rows are contiguous, and of the belief's type."""
    real = Type(belief.dtype.name)
    out = np.empty(len(x), real.dtype)
    arrays = {"belief": belief, "x": x, "out": out, **layout.tables(real)}
    arrays |= {buffer: np.empty(size, real.dtype) for buffer, size in layout.workspace().items()}
    numbers = {buffer: array.ctypes.data for buffer, array in arrays.items()}
    numbers |= {"count": layout.circuit.nodes, "root": int(layout.circuit.outputs[0])}
    frame = np.array([numbers[parameter] for sweep in SWEEPS[name] for parameter in _names(sweep(real))], np.int64)
    with building:
        entry, _ = _loaded(name, real, host())
    entry(pointer(frame), len(x), x.shape[1])
    return out


def _names(function: Function) -> list[str]:
    return [p.name if isinstance(p, Buffer) else p.detail for p in function.parameters]


@cache
def _loaded(name: str, real: Type, processor: Processor) -> tuple[Any, Any]:
    """The entry point, and the owner of its memory."""

    def build() -> dict[str, Array]:
        assembly = _assembly([sweep(real) for sweep in SWEEPS[name]], processor)
        return {"object": np.frombuffer(processor.object_code(assembly), np.uint8)}

    jit = llvm.create_mcjit_compiler(llvm.parse_assembly(""), processor.target_machine())
    jit.add_object_file(llvm.ObjectFileRef.from_data(cached((ENTRY, name, real, processor), build)["object"].tobytes()))
    jit.finalize_object()
    return ffi.cast("void (*)(void *frame, int64_t rows, int64_t columns)", jit.get_function_address(ENTRY)), jit


def _assembly(functions: list[Function], processor: Processor) -> str:
    """The frame has the arguments of each function in turn."""
    asm, arguments, cells = Assembly(), {}, count()
    with asm.counting(literal(0, Type.I64), Operand("%rows", Type.I64, 0), literal(1, Type.I64)) as row:
        offsets = {"x": asm.binary("mul", row, Operand("%columns", Type.I64, 0)), "out": row}
        for function in functions:
            for name, p in zip(_names(function), function.parameters, strict=True):
                arguments[name] = asm.load(asm.advance("%frame", Type.I64, next(cells)), Type.I64)
                if isinstance(p, Buffer):
                    start = asm.emit(f"inttoptr {arguments[name]} to ptr", p.type).text
                    arguments[name] = Operand(asm.advance(start, p.type, offsets.get(name, 0)), p.type, 0)
            Emitter(asm, processor.instructions, 1).inline(function, arguments)
    return "\n".join(
        [
            f'target triple = "{processor.triple}"',
            f'define void @{ENTRY}(ptr %frame, i64 %rows, i64 %columns) nounwind "no-builtins" {{',
            *asm.allocations,
            *asm.lines,
            "  ret void\n}",
            *asm.declarations.values(),
        ]
    )
