"""Runs the kernels on this processor."""

import numpy as np

from spncompile.arrays import Array
from spncompile.kernel import Type
from spncompile.targets import native
from spncompile.updating.belief import Layout
from spncompile.updating.sweeps import SWEEPS


def run(name: str, layout: Layout, belief: Array, x: Array) -> Array:
    """Each row in turn. The rows are contiguous, and of the belief's type."""
    real = Type(belief.dtype.name)
    out = np.empty(len(x), real.dtype)
    arrays = {"belief": belief, "x": x, "out": out, **layout.tables(real)}
    arrays |= {buffer: np.empty(size, real.dtype) for buffer, size in layout.workspace().items()}
    numbers = {"count": int(layout.circuit.nodes), "root": int(layout.circuit.outputs[0])}
    functions = tuple(sweep(real) for sweep in SWEEPS[name])
    native.run(functions, {**arrays, **numbers}, len(x), {"x": x.shape[1], "out": 1})
    return out
