"""Libraries that only some features need."""

from importlib import import_module
from typing import Any

from spncompile.errors import ToolchainError


def extra(module: str, name: str | None = None) -> Any:
    """The module, or an error that names the extra which installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise ToolchainError(f"this needs {module}: pip install 'spncompile[{name or module}]'") from None
