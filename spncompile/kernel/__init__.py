"""The kernel IR, the tracer that writes it, and the mathematics that is written in it."""

from spncompile.kernel import elementary, special
from spncompile.kernel.ir import Buffer, Function, Real, Type, Value
from spncompile.kernel.pair import Pair, narrow, widen
from spncompile.kernel.random import Random
from spncompile.kernel.tracer import Constants, Index, Tracer, Variable

__all__ = [
    "Buffer",
    "Constants",
    "Function",
    "Index",
    "Pair",
    "Random",
    "Real",
    "Tracer",
    "Type",
    "Value",
    "Variable",
    "elementary",
    "narrow",
    "special",
    "widen",
]
