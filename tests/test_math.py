"""The library-free mathematics of the kernel IR, against NumPy and SciPy."""

import ctypes

import numpy as np
import pytest
from scipy import special as scipy_special
from tools import run

from spncompile.emit.c import Dialect, define
from spncompile.kernel import Buffer, Function, Tracer, Type, elementary, integer, special, widen


def evaluate(tmp_path, formula, x, type):
    """Traces the formula, prints it as C and runs it. A pair's two parts are added in float64."""
    k, source, out = Tracer(), Buffer("x", type.stored), Buffer("out", Type.F64, writable=True)
    for i in k.range(len(x)):
        result = formula(widen(k.load(source, i), type))
        k.store(
            out, i, result.high.to(Type.F64) + result.low.to(Type.F64) if type is Type.PAIR else result.to(Type.F64)
        )
    dialect = Dialect("t")
    name = define(dialect, Function("map", "", [source, out], k.body))
    head = "#include <math.h>\n#include <stdint.h>\n#define t_INFINITY INFINITY\n#define t_NAN NAN\n"
    tail = f"\nvoid entry(const void *x, double *out) {{ {name}(x, out); }}"
    (tmp_path / "t.c").write_text(head + "\n".join(dialect.definitions.values()) + tail)
    run("cc", "-O1", "-shared", "-fPIC", "t.c", "-o", "t.so", cwd=tmp_path)
    results = np.empty(len(x))
    ctypes.CDLL(str(tmp_path / "t.so")).entry(x.ctypes, results.ctypes)
    return results


def positive(type):
    """From the smallest subnormal number to the largest, and closely around one."""
    info = np.finfo(type.dtype)
    everywhere = np.exp2(np.linspace(np.log2(float(info.smallest_subnormal)), info.maxexp - 0.01, 3000))
    return np.concatenate([everywhere, np.linspace(0.4, 2.2, 3000)]).astype(type.dtype)


@pytest.mark.parametrize("type", [Type.F32, Type.F64, Type.PAIR])
def test_log(tmp_path, type):
    x = np.append(positive(type), np.array([0, np.inf, -1, np.nan], type.dtype))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            evaluate(tmp_path, elementary.log, x, type), np.log(x, dtype=float), rtol=6 * type.epsilon
        )


@pytest.mark.parametrize("type", [Type.F32, Type.F64])
def test_exp(tmp_path, type):
    x = np.linspace(-1, 1, 6001, dtype=type.dtype) ** 3 * type.dtype.type(np.log(type.largest) - 3)
    errors = abs(evaluate(tmp_path, elementary.exp, x, type) / np.exp(x, dtype=float) - 1)
    assert (errors <= type.epsilon * (6 + 2 * abs(x))).all()  # x itself is known no better


@pytest.mark.parametrize("type", [Type.F32, Type.F64])
def test_floor(tmp_path, type):
    x = np.concatenate([positive(type), -positive(type), np.array([0, np.inf, -np.inf, np.nan], type.dtype)])
    np.testing.assert_array_equal(evaluate(tmp_path, elementary.floor, x, type), np.floor(x))


@pytest.mark.parametrize("type", [Type.F32, Type.F64, Type.PAIR])
def test_log_gamma(tmp_path, type):
    x = np.concatenate([np.arange(1, 300), np.geomspace(1e-6, 1e15, 500)]).astype(type.dtype)
    got, expected = evaluate(tmp_path, special.log_gamma, x, type), scipy_special.gammaln(x.astype(float))
    np.testing.assert_allclose(got, expected, rtol=8 * type.epsilon, atol=80 * type.epsilon)


def test_log1mexp(tmp_path):
    x = np.geomspace(1e-300, 30, 4000)
    np.testing.assert_allclose(
        evaluate(tmp_path, special.log1mexp, x, Type.F64), np.log(-np.expm1(-x)), rtol=1e-14, atol=3e-14
    )


def test_normal_tail(tmp_path):
    def upper_tail(z):
        return special.log_normal_mass(z, z.lift(np.inf), z.lift(np.inf))

    z = np.concatenate([np.linspace(-6, 40, 2000), np.geomspace(40, 1e150, 200)])
    np.testing.assert_allclose(
        evaluate(tmp_path, upper_tail, z, Type.F64), scipy_special.log_ndtr(-z), rtol=1e-13, atol=1e-13
    )


def on_integers(tmp_path, formula, *columns, flags=()):
    k, source, out = Tracer(), Buffer("x", Type.U32), Buffer("out", Type.I64, writable=True)
    for i in k.range(count := len(columns[0])):
        k.store(out, i, formula(*(k.load(source, i + at * count) for at in range(len(columns)))).to(Type.I64))
    dialect = Dialect("t")
    name = define(dialect, Function("map", "", [source, out], k.body))
    tail = f"\nvoid entry(const void *x, int64_t *out) {{ {name}(x, out); }}"
    (tmp_path / "t.c").write_text("#include <stdint.h>\n" + "\n".join(dialect.definitions.values()) + tail)
    run("cc", "-O1", *flags, "-shared", "-fPIC", "t.c", "-o", "t.so", cwd=tmp_path)
    results, x = np.empty(count, np.int64), np.concatenate(columns).astype(np.uint32)
    ctypes.CDLL(str(tmp_path / "t.so")).entry(x.ctypes, results.ctypes)
    return results


def test_integer_log(tmp_path):
    n = np.concatenate([np.arange(1, 1 << 17), np.geomspace(1, 2**32 - 1, 1 << 21).astype(int)])
    assert abs(on_integers(tmp_path, integer.log, n) / 2**integer.LOG_BITS - np.log(n)).max() <= integer.LOG_ERROR


@pytest.mark.parametrize("flags", [[], ["-D__ARM_ARCH_6M__"]], ids=["wide", "by halves"])
def test_high_product(tmp_path, flags):
    a, b = np.random.default_rng(0).integers(0, 2**32, (2, 100_000), np.uint64)
    a[:3], b[:3] = [2**32 - 1, 0xFFFF, 0], 2**32 - 1
    assert (on_integers(tmp_path, integer.high_product, a, b, flags=flags) == (a * b >> 32).astype(np.int64)).all()
