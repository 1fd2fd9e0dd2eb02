"""Circuits as layers of a neural network. Only `torch`, `tensorflow` and `training` need a framework."""

from importlib import import_module
from types import ModuleType

from spncompile.errors import ToolchainError


def framework(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ToolchainError(f"this needs {name}: pip install 'spncompile[{name}]'") from None
