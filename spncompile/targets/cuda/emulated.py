"""The `cuda-emulated` target: the unmodified kernels and launcher, on the CPU. It is for checking, and is very slow."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spncompile import resources
from spncompile.arrays import Array
from spncompile.errors import DeviceError
from spncompile.kernel import Type
from spncompile.program import Program
from spncompile.targets.cuda.engine import NAME, CudaEngine
from spncompile.targets.toolchain import find_compiler, flags

HEADERS = resources.folder("runtime") / "cuda_on_cpu"


class EmulatedArray(np.ndarray[Any, Any]):
    """The emulated GPU's memory is the host's."""

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self.__array_interface__

    def get(self) -> Array:
        return np.array(self)


class EmulatedEngine(CudaEngine):
    """Rows in host memory are run in both orders of the threads, as a missing barrier may show in only one."""

    def __init__(self, program: Program, stored: Type) -> None:
        super().__init__(program, stored)
        self._ffi.cdef("void cuda_on_cpu_reverse(int);")

    @classmethod
    def compiler(cls) -> tuple[str, ...]:
        return *emulating_compiler(), "-fPIC", f"{NAME}.cu"

    @classmethod
    def compiler_identity(cls, command: tuple[str, ...]) -> object:
        return super().compiler_identity(command), [path.read_bytes() for path in sorted(HEADERS.glob("*.h"))]

    def run(self, inputs: Sequence[Array], out: Array, seed: int, first_row: int) -> None:
        backwards = out.copy()
        with self._lock:
            for is_reversed, results in ((True, backwards), (False, out)):
                self._library.cuda_on_cpu_reverse(is_reversed)
                super().run(inputs, results, seed, first_row)
        rounding = 1e-12 * self.program.query.is_total  # only totals are added up in the order of the threads
        if not np.allclose(backwards, out, rounding, 0, equal_nan=True):
            raise DeviceError("the emulated results depend on the order of the threads, which is a bug in spncompile")

    def device_array(self, like: Array, copy: bool) -> EmulatedArray:
        return np.array(like, order="C").view(EmulatedArray)


def emulating_compiler() -> list[str]:
    """Takes the .cu files that follow for C++."""
    command = find_compiler(
        "CXX",
        ("c++", "g++", "clang++"),
        "emulating a GPU needs a C++ compiler, and {!r} was not found: install g++ or clang, or set $CXX",
    )
    return [*command, "-std=c++17", "-O1", "-ffp-contract=off", f"-I{HEADERS}", *flags("CXXFLAGS"), "-x", "c++"]
