"""HyperSPN: a circuit whose weights a small network decodes from embeddings. `learn.hyperspn` trains one."""

from spncompile.hyper.compact import HyperSPN
from spncompile.hyper.regions import Regions

__all__ = ["HyperSPN", "Regions"]
