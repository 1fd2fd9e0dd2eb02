"""The baseline for microcontrollers: straight-line scalar C in the float32 log domain, on newlib's expf and logf.

It is written as a careful engineer would. A sum of n terms takes n - 1 exps and one log. Equal subexpressions and
tables are shared, multiply-adds are fused where the processor can, and whatever depends on a variable alone (the
test for NaN, its table index, its logarithm) is done once per row. Zero is -1e30 or less. It trusts a discrete value
to be whole and, with `complete`, a row to have no NaN. Link it with `LIBRARIES`.
"""

from pathlib import Path

import numpy as np

from benchmarks.baseline import OPERATIONS_PER_FUNCTION, functions, literal, straight_line
from spncompile import Circuit, leaves
from spncompile.arrays import log
from spncompile.boards import Call, Row
from spncompile.leaves.base import Tabular

LIBRARIES = ("m", "c")
LARGEST_INDEXED = 250  # a wider table is searched instead


def files(circuit: Circuit, name: str = "model", complete: bool = False) -> dict[str, str]:
    """NAME.h and NAME.c, for a circuit whose leaves are univariate."""
    if circuit.link_count[circuit.leaves].max() > 1:
        raise ValueError("the baseline needs univariate leaves")
    written = _Leaves(circuit, complete)
    operations = straight_line(circuit, written.expressions, pairwise=False)
    parameters = f"const float *restrict x, const {name}_features *restrict f"
    parts, calls, slots, result = functions(operations, OPERATIONS_PER_FUNCTION, parameters)
    signature = f"float {name}_log_likelihood(const float *x, {name}_workspace *work)"
    members = [f"{type} {member}[{circuit.variables}];" for member, (type, _) in written.features.items()]
    header = [
        "#include <stdint.h>",
        f"#define {name}_VARIABLES {circuit.variables}",
        f"typedef struct {{ {' '.join(members) or 'char unused;'} }} {name}_features;",
        f"typedef struct {{ {name}_features f; float m[{slots}]; }} {name}_workspace;",
        f"{signature};",
    ]
    source = [
        f'#include "{name}.h"',
        Path(__file__).with_suffix(".h").read_text(),
        *(f"static const float {table}[] = {{{numbers}}};" for numbers, table in written.tables.items()),
        *parts,
        f"{signature} {{",
        f"{name}_features *f = &work->f; float *m = work->m;",
        *written.preparation(),
        f"{calls} return m[{result}];",
        "}",
    ]
    return {f"{name}.h": "\n".join([*header, ""]), f"{name}.c": "\n".join([*source, ""])}


def call(circuit: Circuit, name: str = "model") -> Call:
    row, result = Row(np.float32, circuit.variables), Row(np.float32, 1)
    return Call(f"{name}.h", f"{name}_log_likelihood", f"{name}_workspace", [row], result, returns=True)


class _Leaves:
    """An expression per leaf, and the tables and per-variable features that those read."""

    def __init__(self, circuit: Circuit, complete: bool) -> None:
        self.complete = complete
        self.tables: dict[str, str] = {}
        self.features: dict[str, tuple[str, dict[int, str]]] = {}  # a type, and per variable a formula of x[v]
        listed = [
            (node, family, variable, p)
            for family, nodes, variables, parameters in circuit.leaf_groups()
            for node, (variable,), p in zip(nodes.tolist(), variables.tolist(), parameters[:, None], strict=True)
        ]
        self._widths: dict[int, int] = {}
        for _, family, variable, p in listed:
            self._widths[variable] = max(self._widths.get(variable, 0), _indexed_width(family, p))
        self.expressions = {node: self._leaf(family, variable, p) for node, family, variable, p in listed}

    def preparation(self) -> list[str]:
        """A loop for each run of variables that have the same formula."""
        lines = []
        for member, (_, formulas) in self.features.items():
            for first, formula in sorted(formulas.items()):
                if formulas.get(first - 1) != formula:
                    stop = next(v for v in range(first, first + len(formulas) + 1) if formulas.get(v) != formula)
                    lines.append(f"for (int v = {first}; v < {stop}; v++) f->{member}[v] = {formula};")
        return lines

    def _leaf(self, family, variable: int, p: np.ndarray) -> str:
        if_missing = family.log_missing(p)[0] if issubclass(family, Tabular) else 0
        if _indexed_width(family, p):  # the entries are for 0, 1, ..., then for any other value, then for NaN
            width = self._widths[variable]
            entries = [*family.log_density_at(p, np.arange(width + 1.0))[0], *[if_missing] * (not self.complete)]
            index = f"(unsigned)(int)x[v] < {width} ? (int)x[v] : {width}"
            index = f"x[v] < 0 ? {width} : {index}" if family is leaves.Histogram else index
            index = index if self.complete else f"x[v] != x[v] ? {width + 1} : {index}"
            member = "bin" if family is leaves.Histogram else "index"
            return f"{self._table(entries)}[{self._feature(member, 'uint8_t', variable, index)}]"
        density = self._density(family, variable, p)
        if self.complete:
            return f"({density})"
        return f"({self._feature('missing', 'uint8_t', variable, 'x[v] != x[v]')} ? {literal(if_missing)} : {density})"

    def _density(self, family, variable: int, p: np.ndarray) -> str:
        from scipy.special import gammaln

        x, first, last = f"x[{variable}]", p[0, 0], p[0, -1]

        def line(slope: float, of: str, offset: float | str) -> str:
            return f"FMA({literal(slope)}, {of}, {offset if isinstance(offset, str) else literal(offset)})"

        def gaussian(of: str) -> str:
            return f"gaussian({of}, {', '.join(map(literal, [first, -0.5 / last**2, leaves.Gaussian.log_peak(p)[0]]))})"

        def log_x(member: str = "log_x", of: str = "x[v]") -> str:
            return self._feature(member, "float", variable, f"logf({of})")

        match family:
            case leaves.Gaussian:
                return gaussian(x)
            case leaves.LogNormal:
                return f"{x} > 0 ? {gaussian(log_x())} - {log_x()} : LOG_ZERO"
            case leaves.Exponential:
                return f"{x} >= 0 ? {line(-first, x, np.log(first))} : LOG_ZERO"
            case leaves.Gamma:
                rest = line(-last, x, first * np.log(last) - gammaln(first))
                return f"{x} >= 0 ? {line(first - 1, log_x('log_size', 'x[v] ? x[v] : 0x1p-52f'), rest)} : LOG_ZERO"
            case leaves.Poisson:
                factorial = self._feature("log_factorial", "float", variable, "lgammaf(x[v] + 1)")
                return f"{line(log(p)[0, 0], x, -first)} - {factorial}"
            case leaves.Geometric:
                log_failure = log(1 - p)[0, 0]
                return f"{x} >= 1 ? {line(log_failure, f'{x} - 1', np.log(first))} : LOG_ZERO"
            case leaves.PiecewiseLinear:
                (points,), (heights,) = family.knots(p)
                slopes = np.diff(heights) / np.maximum(np.diff(points), 1e-30)
                tables = map(self._table, [points, [p[0, -2], *heights[:-1], last], [0, *slopes, 0]])
                return f"piecewise({x}, {', '.join(tables)}, {len(points)})"
        cuts = family.cuts(p)
        entries = family.log_density_at(p, np.array([-np.inf, *cuts]))[0]
        narrowed = cuts.astype(np.float32)
        narrowed = np.where(narrowed < cuts, np.nextafter(narrowed, np.float32(np.inf)), narrowed)
        return f"{self._table(entries)}[search({x}, {self._table(narrowed)}, {len(cuts)})]"

    def _table(self, numbers) -> str:
        return self.tables.setdefault(", ".join(map(literal, numbers)), f"table{len(self.tables)}")

    def _feature(self, member: str, type: str, variable: int, formula: str) -> str:
        self.features.setdefault(member, (type, {}))[1][variable] = formula
        return f"f->{member}[{variable}]"


def _indexed_width(family, p: np.ndarray) -> int:
    """How many of the values 0, 1, ... a table needs, or zero if the leaf is not looked up by its value."""
    if not issubclass(family, Tabular) or family is leaves.Uniform:
        return 0
    cuts = family.cuts(p)
    edges = cuts if family is leaves.Histogram else cuts[::2]  # a discrete value has a cut on each side
    width = int(np.ceil(cuts[-1]))
    is_compact = edges[0] >= 0 and width <= min(LARGEST_INDEXED, 8 * len(edges))
    return width if is_compact and (edges == np.floor(edges)).all() else 0
