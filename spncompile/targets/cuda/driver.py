"""What Python itself asks of a GPU: whether there is one, and arrays in its memory."""

import os
import threading
from functools import cache
from typing import Any

import cffi

from spncompile.arrays import Array
from spncompile.errors import DeviceError

NO_MEMORY = "there is not enough memory on the GPU, or not enough pinned memory on the host"
CAPABILITY = 75, 76  # the attributes for its major and minor number

_thread = threading.local()  # PyCUDA ties a context to the thread that asked for it


@cache
def architectures() -> list[int]:
    """Of the visible GPUs, such as 90 for sm_90. It needs the driver, but no compiler."""
    ffi = cffi.FFI()
    ffi.cdef("""
        int cuInit(unsigned); int cuDeviceGetCount(int *); int cuDeviceGet(int *, int);
        int cuDeviceGetAttribute(int *, int, int);
    """)
    try:
        driver: Any = ffi.dlopen("libcuda.so.1", getattr(os, "RTLD_NODELETE", 0))
    except OSError:
        raise _no_gpu("NVIDIA's driver is not installed") from None

    def ask(function: Any, *arguments: int) -> int:
        if status := function(answer := ffi.new("int *"), *arguments):
            raise _no_gpu(f"the driver answered with status {status}")
        return answer[0]

    if (status := driver.cuInit(0)) or not (count := ask(driver.cuDeviceGetCount)):
        raise _no_gpu(f"the driver found none that it can use (status {status})")
    gpus = [ask(driver.cuDeviceGet, number) for number in range(count)]
    pairs = [[ask(driver.cuDeviceGetAttribute, part, gpu) for part in CAPABILITY] for gpu in gpus]
    return sorted({10 * major + minor for major, minor in pairs})


def has_gpu() -> bool:
    try:
        return bool(architectures())
    except DeviceError:
        return False


def device_array(gpu: int, like: Array, copy: bool) -> Any:
    """A PyCUDA array in the GPU's primary context, which is the one that the runtime, CuPy and PyTorch use."""
    try:
        from pycuda import driver, gpuarray
    except ImportError as error:
        raise DeviceError(f"results on the GPU need PyCUDA ({error}): install pycuda, or pass a NumPy array") from None
    contexts = vars(_thread).setdefault("contexts", {})
    if gpu not in contexts:
        driver.init()
        contexts[gpu] = driver.Device(gpu).retain_primary_context()
    contexts[gpu].push()
    try:
        return gpuarray.to_gpu(like) if copy else gpuarray.empty(like.shape, like.dtype)
    except driver.MemoryError:
        raise DeviceError(NO_MEMORY) from None
    finally:
        driver.Context.pop()


def _no_gpu(reason: str) -> DeviceError:
    return DeviceError(
        f"target 'cuda' needs an NVIDIA GPU, and {reason}. Exporting needs none, and `verify` then emulates one"
    )
