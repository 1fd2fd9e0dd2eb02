"""What a target gives to a `Model`."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import cffi

from spncompile.arrays import Array
from spncompile.device_rows import DeviceRows
from spncompile.kernel import Type
from spncompile.lowering.dataflow import Machine
from spncompile.program import Program

ffi = cffi.FFI()

# Held while code is built. A fork waits for it, so that a child never inherits a half-finished build or LLVM's lock.
building = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=building.acquire, after_in_parent=building.release, after_in_child=building.release)


class Engine:
    """One query as native code, for input of one type. It may be called from many threads at once."""

    takes_strides: ClassVar[bool]  # whether contiguous rows, or contiguous columns, may lie any distance apart

    def __init__(self, program: Program, stored: Type) -> None:
        self.program, self.stored = program, stored

    @classmethod
    def stored_types(cls, needs_double: bool) -> tuple[Type, ...]:
        """What it can read without a copy, for a program that does or does not insist on float64 rows."""
        raise NotImplementedError

    @classmethod
    def machine(cls, precision: Type) -> Machine:
        raise NotImplementedError

    @classmethod
    def check_available(cls) -> None:
        """May say at once what this machine lacks, rather than at the first query."""

    def run(self, inputs: Sequence[Array], out: Array, seed: int, first_row: int) -> None:
        """`out` is contiguous. If the inputs' columns are, rather than their rows, the rows fill whole tiles."""
        raise NotImplementedError

    def shortcut(self, is_single: bool) -> Callable[[Array], Any] | None:
        """A quicker way than `run` to one result for a 1-D row, or for each of a few rows.

        It raises ValueError unless its argument is contiguous.
        """
        return None

    def replace_constants(self, program: Program) -> None:
        """Takes over the constants of a program that differs in nothing else."""
        raise NotImplementedError


class GpuEngine(Engine):
    """An engine that can also read and write a GPU's memory."""

    def run_on_device(self, inputs: Sequence[DeviceRows], out: DeviceRows, seed: int, first_row: int) -> None:
        """Runs on the first input's stream, after the work that is queued on the others', and waits for the results."""
        raise NotImplementedError

    def device_array(self, like: Array, copy: bool) -> Any:
        """An array on the GPU with that shape and type. It can be sliced, and `get` brings it to the host."""
        raise NotImplementedError


def pointer(array: Any) -> Any:
    """To the first element."""
    return ffi.from_buffer(array if array.flags.c_contiguous else array[:1, :1])
