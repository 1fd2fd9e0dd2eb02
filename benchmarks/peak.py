"""The core's multiply-add peak: independent chains on numbers that keep changing, with nothing else to do."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.baseline import LANES
from spncompile import Circuit

CHAINS, STEPS = 12, 2_000_000
MULTIPLY_ADDS = CHAINS * STEPS * LANES
SOURCE = f"""
typedef float V __attribute__((vector_size({4 * LANES})));
V state[{CHAINS + 2}];
void spin(void) {{
    for (int i = 0; i < {(CHAINS + 2) * LANES}; i++) ((float *)state)[i] = 1.0f / (i + 3);
    V chain[{CHAINS}], factor = state[{CHAINS}] - 1, addend = state[{CHAINS + 1}];
    _Pragma("GCC unroll 16") for (int c = 0; c < {CHAINS}; c++) chain[c] = state[c];
    for (int step = 0; step < {STEPS}; step++) {{
        _Pragma("GCC unroll 16") for (int c = 0; c < {CHAINS}; c++) chain[c] = chain[c] * factor + addend;
    }}
    _Pragma("GCC unroll 16") for (int c = 0; c < {CHAINS}; c++) state[c] = chain[c];
}}"""


def build() -> Callable[[], None]:
    """A call that does `MULTIPLY_ADDS` of them."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            "gcc",
            "-O2",
            "-march=native",
            "-fno-strict-aliasing",
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            "-o",
            "peak.so",
        ]
        subprocess.run(command, input=SOURCE, text=True, cwd=folder, check=True)
        return ctypes.CDLL(str(Path(folder, "peak.so"))).spin


def share(circuit: Circuit, rows: int, seconds: float, peak_seconds: float) -> float:
    """Of the peak, counting one multiply-add per sum edge and nothing for the leaves and products."""
    return int(circuit.link_count[circuit.sums].sum()) * rows / seconds / (MULTIPLY_ADDS / peak_seconds)
