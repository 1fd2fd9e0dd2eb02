"""Maps a program onto a GPU: how many rows a thread holds, how many warps share a tile, and where its slots lie."""

from functools import cached_property

import numpy as np

from spncompile.emit.c import define
from spncompile.emit.cuda import CudaDialect
from spncompile.kernel import Buffer, Type
from spncompile.layers import bytes_per_row
from spncompile.lowering.dataflow import Machine, scratch
from spncompile.program import Program
from spncompile.schedule import LEVELS

# A table of 32 floats is one cache line. float64 stays: even at 1/64 of the speed it is no slower than float32 pairs.
MACHINE = Machine(table_size=32, largest_table=128, strip_height=16, bundle_height=4, window=16, team=8)
WARP = 32
STAGE_BYTES = WARP * 9 * 8  # shared memory in which a warp turns rows into columns
LONE_TILE_BYTES = 10 << 10  # sixteen lone warps fit on a large multiprocessor
TEAM_TILE_BYTES = 94 << 10  # and two teams
LARGEST_CHIP = 228 << 10


class Kernel:
    """One query, for input of one type."""

    def __init__(self, unit: str, program: Program, stored: Type, is_optional: bool = False) -> None:
        self.program, self.stored, self.is_optional = program, stored, is_optional
        self.name = program.query.name + "_double" * is_optional
        self.schedule, self.warps = program.schedule, program.schedule.workers
        self.function, dialect = program.step_function(stored), CudaDialect(unit)
        define(dialect, self.function)
        self.definitions = list(dialect.definitions.values())
        self._has_double = any(b.type is Type.F64 for b in (*self.schedule.tables, *self.schedule.workspace))
        # Elements per row, the widest first, so that each buffer is aligned.
        self._workspace = {
            buffer: count * (self.warps if is_scratch(buffer) else 1)
            for buffer, count in sorted(self.schedule.workspace.items(), key=lambda item: -item[0].type.bits)
        }

    @cached_property
    def rows_per_thread(self) -> int:
        """A thread's rows share every load of a slot's number or of a weight, but each needs registers and slots."""
        schedule, tile_bytes = self.schedule, WARP * bytes_per_row(self._workspace)
        if self.warps > 1:  # two rows, unless that is what would push a sparse circuit off the chip
            return 1 if TEAM_TILE_BYTES / 2 < tile_bytes <= TEAM_TILE_BYTES and not schedule.is_register_bound else 2
        most = 2 if self._has_double or schedule.is_register_bound else 4
        return next((rows for rows in (most, 2) if rows * tile_bytes <= LONE_TILE_BYTES), 1)

    @property
    def least_blocks(self) -> int:
        """That must fit in a multiprocessor's registers. Wide arithmetic would spill if it had only half of them."""
        return 1 if self._has_double else 16 // self.warps

    @property
    def tile(self) -> int:
        return WARP * self.rows_per_thread

    @property
    def workspace_bytes(self) -> int:
        return self.tile * bytes_per_row(self._workspace)

    @property
    def can_be_on_chip(self) -> bool:
        """On some GPU. The launcher decides for the one at hand, and wants room for two blocks."""
        return 2 * (self.workspace_bytes + self.warps * STAGE_BYTES) <= LARGEST_CHIP

    @property
    def has_scratch(self) -> bool:
        return any(map(is_scratch, self._workspace))

    @property
    def spread(self) -> int:
        """How many blocks the level of an average step can keep busy."""
        levels = self.schedule.tables[LEVELS]
        widths = np.diff(levels[1 : levels[0] + 2]).astype(float)
        return max(1, round(widths @ widths / widths.sum() / self.warps)) if self.warps > 1 else 1

    def address(self, buffer: Buffer) -> str:
        """In terms of the pointers of model.cu.j2."""
        earlier = list(self._workspace.items())[: list(self._workspace).index(buffer)]
        offset = self.tile * bytes_per_row(dict(earlier))
        if not is_scratch(buffer):
            return f"banks + {offset}"
        return f"own + {offset} + warp() * {self.tile * bytes_per_row({buffer: self.schedule.workspace[buffer]})}"


def is_scratch(buffer: Buffer) -> bool:
    return buffer == scratch(buffer.type)
