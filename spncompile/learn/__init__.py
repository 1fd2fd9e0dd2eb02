"""From a table to a circuit. Names are imported on first use."""

from importlib import import_module
from typing import Any

# A module is not named after a function that it exports, or importing it would hide that function.
_HOME_OF = {
    "Online": "moment_matching",
    "Table": "table",
    "as_table": "table",
    "table_for": "units",
    "OnlineEM": "expectation",
    "em": "expectation",
    "conditional": "gating",
    "hclt": "hidden_tree",
    "hyperspn": "hypernetwork",
    "ratspn": "random_regions",
    "grow": "pruning",
    "prune": "pruning",
    "prune_and_grow": "pruning",
    "shrink": "pruning",
    "size_of": "pruning",
    "learnspn": "structure",
    "online": "streaming",
}

__all__ = [*_HOME_OF]


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'spncompile.learn' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"spncompile.learn.{_HOME_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
