"""Finds and runs an external compiler, and loads what it built."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cffi
import numpy as np

from spncompile.arrays import Array
from spncompile.errors import ToolchainError
from spncompile.files import write_all

LIBRARY = "model.so"


def flags(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise ToolchainError(f"${variable} cannot be split into words: {error}") from None


def find_compiler(variable: str, usual: Sequence[str], complaint: str) -> list[str]:
    """The command in the environment variable, or else the first of the usual ones that exists."""
    name, *arguments = flags(variable) or [next(filter(shutil.which, usual), usual[0])]
    if not (path := shutil.which(name)):
        raise ToolchainError(complaint.format(name))
    return [str(Path(path).absolute()), *arguments]


def run(command: Sequence[str], folder: str | None = None) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line] or done.stderr.splitlines()
        raise ToolchainError(f"{command[0]} failed: {errors[0] if errors else f'exit status {done.returncode}'}")
    return done.stdout


def build_library(command: Sequence[str], files: Mapping[str, str | bytes]) -> Array:
    """The bytes of a shared library."""
    with tempfile.TemporaryDirectory() as folder:
        write_all(Path(folder), files)
        run([*command, "-shared", "-o", LIBRARY], folder)
        return np.fromfile(Path(folder, LIBRARY), np.uint8)


def load_library(ffi: cffi.FFI, content: Array, mode: int = 0) -> Any:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        (path := Path(folder, LIBRARY)).write_bytes(content.tobytes())
        return ffi.dlopen(str(path), mode)
