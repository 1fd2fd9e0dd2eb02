"""Runs kernels that bring their own tables, and so need no schedule, on this processor."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from spncompile.arrays import Array
from spncompile.emit.assembly import Assembly, Operand, literal
from spncompile.emit.llvm import Emitter
from spncompile.kernel import Buffer, Function, Type, Value
from spncompile.targets.base import building, ffi, pointer
from spncompile.targets.cache import cached
from spncompile.targets.processor import Processor, host

ENTRY = "spncompile_rows"


def run(
    functions: tuple[Function, ...],
    arguments: Mapping[str, Array | int],
    rows: int = 1,
    strides: Mapping[str, int] = {},
    tile: int = 0,
) -> None:
    """Calls the functions in turn, once per row. A buffer with a stride moves on by that many elements each time.

    `tile` is the length of varying values, if there are any: a multiple of 16, so that it suits every processor.
    """
    frame: list[int] = []
    for name in (_name(parameter) for function in functions for parameter in function.parameters):
        argument = arguments[name]
        frame += argument if isinstance(argument, int) else argument.ctypes.data, strides.get(name, 0)
    with building:
        entry, _ = _loaded(functions, tile, host())
    entry(pointer(np.array(frame, np.int64)), rows)


def _name(parameter: Buffer | Value) -> str:
    return parameter.name if isinstance(parameter, Buffer) else parameter.detail


@cache
def _loaded(functions: tuple[Function, ...], tile: int, processor: Processor) -> tuple[Any, Any]:
    """The entry point, and the owner of its memory."""
    assembly = _assembly(functions, tile, processor)
    built = cached((assembly, processor), lambda: {"object": np.frombuffer(processor.object_code(assembly), np.uint8)})
    jit = llvm.create_mcjit_compiler(llvm.parse_assembly(""), processor.target_machine())
    jit.add_object_file(llvm.ObjectFileRef.from_data(built["object"].tobytes()))
    jit.finalize_object()
    return ffi.cast("void (*)(void *frame, int64_t rows)", jit.get_function_address(ENTRY)), jit


def _assembly(functions: tuple[Function, ...], tile: int, processor: Processor) -> str:
    """The frame has each argument of each function in turn, followed by its stride."""
    asm, arguments, cells = Assembly(), {}, count()
    with asm.counting(literal(0, Type.I64), Operand("%rows", Type.I64, 0), literal(1, Type.I64)) as row:
        for function in functions:
            for p in function.parameters:
                argument, stride = (asm.load(asm.advance("%frame", Type.I64, next(cells)), Type.I64) for _ in range(2))
                if isinstance(p, Buffer):
                    start = asm.emit(f"inttoptr {argument} to ptr", p.type).text
                    argument = Operand(asm.advance(start, p.type, asm.binary("mul", row, stride)), p.type, 0)
                arguments[_name(p)] = argument
            parts = max(tile // processor.instructions.lanes, 1)
            Emitter(asm, processor.instructions, parts).inline(function, arguments)
    return "\n".join(
        [
            f'target triple = "{processor.triple}"',
            f'define void @{ENTRY}(ptr %frame, i64 %rows) nounwind "no-builtins" {{',
            *asm.allocations,
            *asm.lines,
            "  ret void\n}",
            *asm.declarations.values(),
        ]
    )
