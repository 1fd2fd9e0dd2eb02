"""Model files: a reader for each format, and a writer for our own."""

from spncompile.formats.loading import load
from spncompile.formats.spnz import save

__all__ = ["load", "save"]
