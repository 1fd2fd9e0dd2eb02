"""Variational inference: a selective circuit fitted to a binary graphical model, and the lower bound that it gives."""

from spncompile.variational.fitting import Bound, bound

__all__ = ["Bound", "bound"]
