"""Writes NAME.h, NAME.cu, a CMake file and an example."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from spncompile.arrays import Array
from spncompile.emit.c import scalar_type
from spncompile.errors import InputError
from spncompile.kernel import Buffer
from spncompile.program import Program, Source
from spncompile.schedule import LEVELS
from spncompile.targets.c_source import check_request, header_values, row_types
from spncompile.targets.cuda.kernels import MACHINE, STAGE_BYTES, WARP, Kernel
from spncompile.templating import render

ALIGNMENT = 256  # bytes, as cudaMalloc has it
LARGEST_EMBEDDED = 4 << 20  # bytes of tables; nvcc needs seconds and a hundred times the memory to read them as text
CUDA_HEADERS = "builtin_types cooperative_groups cuda cuda_runtime cuda_runtime_api driver_types vector_types"


class Unit:
    """A translation unit. The tables of all its kernels lie in one block of memory, which starts with a signature."""

    def __init__(self, name: str, kernels: Sequence[Kernel], with_entropy: bool = False) -> None:
        self.name, self.kernels, self._with_entropy = name, kernels, with_entropy
        self._source = kernels[0].program.source
        self._tables: dict[int, Array] = {}  # by offset
        self._offsets: dict[tuple[Kernel, Buffer], int] = {}
        self.table_bytes = ALIGNMENT
        for kernel in kernels:
            for buffer, table in kernel.schedule.tables.items():
                self._offsets[kernel, buffer] = self._place(table)
        self.embeds_tables = self.table_bytes <= LARGEST_EMBEDDED

    def files(self) -> dict[str, str | bytes]:
        name, values = self.name, header_values(self._source, self.name, ["entropy"] * self._with_entropy)
        values |= {"unit": self, "warp": WARP, "stage_bytes": STAGE_BYTES, "alignment": ALIGNMENT, "levels": LEVELS}
        templates = {f"{name}.h": "model.h", f"{name}.cu": "model.cu", f"{name}_example.c": "example.c"}
        templates["CMakeLists.txt"] = "CMakeLists.txt"
        files: dict[str, str | bytes] = {file: render(f"cuda/{t}.j2", **values) for file, t in templates.items()}
        if self._source.options.changeable or not self.embeds_tables:
            files[f"{name}.tables"] = self.tables.tobytes()
        return files

    @cached_property
    def signature(self) -> bytes:
        """Of all that the kernels assume about their tables."""
        code = [(kernel.definitions, kernel.warps, list(self.arguments(kernel))) for kernel in self.kernels]
        sizes = [(kernel.workspace_bytes, kernel.program.width) for kernel in self.kernels]
        layout = sizes, list(self._offsets.values()), self._source.circuit.variables
        return hashlib.sha256(repr((code, layout)).encode()).digest()[:16]

    @cached_property
    def tables(self) -> Array:
        block = np.zeros(self.table_bytes, np.uint8)
        for offset, table in {0: np.frombuffer(self.signature, np.uint8), **self._tables}.items():
            block[offset : offset + table.nbytes] = table.view(np.uint8)
        return block

    def initialiser(self) -> Iterator[str]:
        words = self.tables.view("<u4").tolist()
        return (",".join(map(str, words[start : start + 16])) + "," for start in range(0, len(words), 16))

    def offset(self, kernel: Kernel, buffer: Buffer) -> int:
        return self._offsets[kernel, buffer]

    def arguments(self, kernel: Kernel) -> Iterator[str]:
        """What the kernel of model.cu.j2 passes to its step function."""
        program = kernel.program
        width = program.width * (not program.query.is_total)
        given = {
            "position": "levels[step]",
            "rows": "job.rows - first < TILE ? (int32_t)(job.rows - first) : TILE",
            "seed": "(int64_t)job.seed",
            "first_row": "(int64_t)(job.first_row + first)",
            "out": f"({scalar_type(program.result)} *)job.out + first * {width}",
            "out_stride": str(width),
        }
        for at, name in enumerate(program.query.inputs):
            given[name] = (
                f"(const {scalar_type(kernel.stored)} *)job.inputs[{at}] + (ptrdiff_t)first * job.strides[{at}]"
            )
            given[f"{name}_stride"] = f"(int32_t)job.strides[{at}]"
        for parameter in kernel.function.parameters:
            if not isinstance(parameter, Buffer):
                yield given[parameter.detail]
            elif parameter in kernel.schedule.tables:
                yield f"(const {scalar_type(parameter.type)} *)(tables + {self.offset(kernel, parameter)})"
            elif parameter in kernel.schedule.workspace:
                yield f"({scalar_type(parameter.type)} *)({kernel.address(parameter)})"
            else:
                yield given[parameter.name]

    def _place(self, table: Array) -> int:
        """Equal tables are stored once, unless they can change."""
        for offset, other in () if self._source.options.changeable else self._tables.items():
            if np.array_equal(other.view(np.uint8), table.view(np.uint8)):
                return offset
        offset = self.table_bytes
        self._tables[offset] = table
        self.table_bytes += (table.nbytes // ALIGNMENT + 1) * ALIGNMENT
        return offset


def files(source: Source, name: str, queries: Sequence[str], label: int | None) -> dict[str, str | bytes]:
    check_request(source, name, queries, label)
    if name.lower() in CUDA_HEADERS.split():
        raise InputError(f"the name {name!r} cannot be used: {name}.h would hide a header of CUDA")
    if list(queries) == ["entropy"]:
        raise InputError("entropy is a constant, and needs no GPU: export another query with it, or use target 'c'")
    rows = row_types(source)
    kernels = [
        Kernel(
            name, Program(source, query, row, MACHINE, label if query == "predict_proba" else None), row, row != rows[0]
        )
        for row in rows
        for query in queries
        if query != "entropy"
    ]
    return Unit(name, kernels, "entropy" in queries).files()
