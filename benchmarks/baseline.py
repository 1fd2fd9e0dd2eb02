"""The baseline: a re-implementation of SPNC's CPU technique (Sommer, Axenie and Koch, CGO 2022), not SPNC itself.

It is straight-line SIMD code in the float32 log domain, one row per lane, with literal parameters, pairwise
log-sum-exp through glibc's libmvec, gathered tables and shuffle-transposed input. It is faster than the original in
four ways: two-entry tables are selects, multiply-adds are fused, AVX-512 gets 16-lane exp and log, and exp's argument
is clamped so that libmvec never takes its scalar path.

It needs gcc, glibc and an x86-64 processor with AVX2. Like the original, it trusts its input.
"""

import ctypes
import hashlib
import math
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.measure import once
from spncompile import Circuit, Gaussian
from spncompile.circuit import PRODUCT

OPERATIONS_PER_FUNCTION = 400  # gcc's time is superlinear in function size
LOG_ZERO = -1e30  # finite, so that two impossible children do not give NaN
BUILT = Path(__file__).parents[1] / "build" / "baseline"
LANES = 16 if "avx512f" in Path("/proc/cpuinfo").read_text() else 8
FLAGS = ["-O2", "-shared", "-fPIC", "-mavx2", "-mfma", *["-mavx512f", "-mavx512dq", "-mavx512vl"] * (LANES == 16)]

Operation = tuple[str, tuple[int, ...]]  # a format string, and the numbers of its operands


def build(circuit: Circuit) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """The scorer, and gcc's seconds when it was first built. It takes float32 rows, a multiple of 16 of them."""
    text = _source(straight_line(circuit, leaf_expressions(circuit)), circuit.variables)
    stem = BUILT / hashlib.sha256((text + str(FLAGS)).encode()).hexdigest()[:24]
    c_file, library, seconds = (stem.with_suffix(suffix) for suffix in (".c", ".so", ".seconds"))
    if not seconds.exists():
        BUILT.mkdir(parents=True, exist_ok=True)
        c_file.write_text(text)
        command = ["gcc", *FLAGS, c_file, "-o", library, "-lmvec", "-lm"]
        seconds.write_text(str(once(lambda: subprocess.run(command, check=True))))
    kernel = ctypes.CDLL(str(library)).run
    kernel.argtypes = [ctypes.c_void_p, ctypes.c_long, ctypes.c_void_p]

    def run(x: np.ndarray) -> np.ndarray:
        assert x.dtype == np.float32 and x.flags.c_contiguous and len(x) % LANES == 0
        out = np.empty(len(x), np.float32)
        kernel(x.ctypes.data, len(x), out.ctypes.data)
        return out

    return run, float(seconds.read_text())


def literal(value: float) -> str:
    return f"{float(np.float32(max(value, LOG_ZERO))).hex()}f"


def leaf_expressions(circuit: Circuit) -> dict[int, str]:
    expressions = {}
    for family, nodes, variables, p in circuit.leaf_groups():
        if family is Gaussian:
            rows = np.column_stack([p[:, 0], -0.5 / p[:, 1] ** 2, Gaussian.log_peak(p)])
        else:
            rows = family.log_density_at(p, np.arange(max(2.0, np.ceil(family.cuts(p)[-1]))))
        for node, variable, row in zip(nodes.tolist(), variables[:, 0].tolist(), rows.tolist(), strict=True):
            numbers = ", ".join(map(literal, row))
            if family is Gaussian or len(row) == 2:
                expressions[node] = f"{'gaussian' if family is Gaussian else 'binary'}(x[{variable}], {numbers})"
            else:
                expressions[node] = f"table(x[{variable}], ({{{{static const float t[] = {{{{{numbers}}}}}; t;}}}}))"
    return expressions


def straight_line(circuit: Circuit, leaves: dict[int, str], pairwise: bool = True) -> list[Operation]:
    """Unique operations, each right after its operands. Unless `pairwise`, a sum of three or more is one of them."""
    numbers: dict[Operation, int] = {}
    done = {}

    def emit(text: str, *operands: int) -> int:
        return numbers.setdefault((text, operands), len(numbers))

    def value(node: int) -> int:
        return emit(leaves[node]) if node in leaves else done[node]

    def balanced(text: str, terms: list[tuple[int, float]]) -> int:
        if len(terms) > 1:
            middle = (len(terms) + 1) // 2
            return emit(text, balanced(text, terms[:middle]), balanced(text, terms[middle:]))
        ((child, weight),) = terms
        if weight == 1:
            return value(child)
        return emit("{} + " + literal(math.log(weight) if weight else LOG_ZERO), value(child))

    for kind, nodes, children in circuit.blocks:
        for node in nodes:
            weights = [1.0] * len(children) if kind == PRODUCT else circuit.parameters_of(node).tolist()
            terms = list(zip(children, weights, strict=True))
            if kind == PRODUCT or pairwise or len(terms) < 3:
                done[node] = balanced("{} + {}" if kind == PRODUCT else "add({}, {})", terms)
            else:
                listed = ", ".join("{} + " + literal(math.log(w) if w else LOG_ZERO) for w in weights)
                done[node] = emit(f"ADD_ALL({len(terms)}, {listed})", *map(value, children))
    emit("+{}", value(int(circuit.outputs[0])))
    return list(numbers)


def functions(operations: list[Operation], size: int, parameters: str) -> tuple[list[str], str, int, int]:
    """Functions of `size` operations on the type V, which hand values on through the array `m`.

    Gives their lines, the calls of them, the length of `m`, and the result's place in it.
    """
    count = len(operations)
    last_use = {operand: at for at, (_, operands) in enumerate(operations) for operand in operands}
    last_use[count - 1] = 2 * count + size
    slot: dict[int, int] = {}
    free: list[int] = []
    slots, lines = 0, []
    for first in range(0, count, size):
        lines.append(f"static __attribute__((noinline)) void part{first}({parameters}, V *restrict m) {{")
        for at, (text, operands) in enumerate(operations[first : first + size], first):
            lines.append(f"V v{at} = {text.format(*(f'v{o}' if o >= first else f'm[{slot[o]}]' for o in operands))};")
            free += [slot[o] for o in set(operands) if o < first and last_use[o] == at]
            if last_use.get(at, 0) >= first + size:
                slot[at], slots = (free.pop(), slots) if free else (slots, slots + 1)
                lines.append(f"m[{slot[at]}] = v{at};")
        lines.append("}")
    arguments = ", ".join(parameter.split()[-1] for parameter in parameters.split(","))
    return lines, "".join(f"part{first}({arguments}, m);" for first in range(0, count, size)), slots, slot[count - 1]


def _source(operations: list[Operation], columns: int) -> str:
    size = OPERATIONS_PER_FUNCTION if len(operations) > 10 * OPERATIONS_PER_FUNCTION else len(operations)
    parts, calls, slots, result = functions(operations, size, "const V *restrict x")
    lines = [f"#define W {LANES}", Path(__file__).with_name("baseline.h").read_text(), *parts]
    lines.append(f"""static V x[{columns}], m[{slots}];
void run(const float *rows, long count, float *out) {{
    for (long r = 0; r < count; r += W) {{
        load_block(rows + r * {columns}, {columns}, x); {calls}
        OP(storeu)(out + r, m[{result}]);
    }}
}}""")
    return "\n".join(lines)
