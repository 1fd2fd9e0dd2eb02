"""Building for the boards and running on their emulators, with C whose cost and results are known."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import spncompile as spn
from spncompile import boards
from spncompile.boards import BOARDS, Call, Row
from spncompile.errors import DeviceError, InputError, ToolchainError, UnsupportedError

slow = pytest.mark.slow
every_board = pytest.mark.parametrize("board", BOARDS)
WORD = Row(np.int32, 1)
WORD_CALL = Call("f.h", "f", None, [WORD], WORD, returns=True)


def unit(body, before="", signature="int32_t f(const int32_t *x)", types=""):
    header = f"#include <stdint.h>\n{types}\n{signature};\n"
    return {"f.h": header, "f.c": f'#include "f.h"\n{before}\n{signature} {{ {body} }}\n'}


def words(*values):
    return [np.array(values, np.int32)[:, None]]


@slow
@every_board
def test_more_rows_than_the_board_could_hold_come_back_bit_for_bit(board):
    signature = "void f(const float *x, const int8_t *n, uint64_t seed, uint64_t row, float *out, space *work)"
    body = "work->v = x[0] * x[1]; out[0] = work->v + n[2] * scale; out[1] = (float)(uint16_t)((seed >> 50) + row);"
    files = unit(body, "float scale = 0.5f;", signature, "typedef struct { float v; } space;")
    call = Call(
        "f.h", "f", "space", [Row(np.float32, 60), Row(np.int8, 3)], Row(np.float32, 2), seed=2**63, first_row=5
    )
    random = np.random.default_rng(0)
    x, n = random.normal(size=(5000, 60)).astype(np.float32), random.integers(-128, 128, (5000, 3), np.int8)
    results, counts = boards.run(board, files, "f.c", call, [x, n])
    assert results[:, 0].tobytes() == (x[:, 0] * x[:, 1] + n[:, 2] * np.float32(0.5)).tobytes()
    assert results[:, 1].tolist() == list(range(2**13 + 5, 2**13 + 5005))
    assert counts.shape == (5000,) and counts.min() > 5


@slow
@pytest.mark.parametrize("rows", [0, 4])
def test_a_total_starts_from_zero(rows):
    files = unit("out[1] += 2 * x[0];", "", "void f(const double *x, double *out)")
    call = Call("f.h", "f", None, [Row(np.float64, 1)], Row(np.float64, 2), accumulates=True)
    total, counts = boards.run("cortex-m0", files, "f.c", call, [np.full((rows, 1), 0.25)])
    assert total.tolist() == [0, rows / 2] and len(counts) == rows
    with pytest.raises(UnsupportedError, match="no float64"):
        boards.run("atmega328p", files, "f.c", call, [np.zeros((1, 1))])


# A loop of x[0] rounds, with its cost per round and besides.
LOOPS = {
    "arm": (".syntax unified; .thumb_func; f: ldr r0, [r0]; 1: subs r0, #1; bne 1b; bx lr", 2, 1),
    "riscv": ("f: lw a0, (a0); 1: addi a0, a0, -1; bnez a0, 1b; ret", 2, 1),
    "avr": (
        "f: movw r30, r24; ld r22, Z+; ld r23, Z+; ld r24, Z+; ld r25, Z+; "
        "1: subi r22, 1; sbci r23, 0; sbci r24, 0; sbci r25, 0; brne 1b; ret",
        6,
        8,
    ),
}


@slow
@every_board
def test_counts_are_exact_however_long_the_call(board):
    board = BOARDS[board]
    code, per_round, besides = LOOPS[board.family]
    files = unit("") | {"f.c": '__asm__(".text\\n .global f\\n' + code.replace(";", "\\n") + '");'}
    longest = {"arm": 400_000_001, "riscv": 2**31 + 7, "avr": 3_000_001}[board.family]  # the fine counters wrap
    rounds = np.array([*range(1, 200), 1_310_720, longest, 3], np.uint32)
    _, counts = boards.run(board, files, "f.c", WORD_CALL, [rounds.view(np.int32)[:, None]])
    ret = {"atmega328p": 4, "atmega2560": 5}.get(board.name, 1)
    assert counts.tolist() == [n * per_round + besides + ret for n in rounds.tolist()]


@slow
@every_board
def test_failures_are_named(board):
    def fails(error, message, body, before="", timeout=20):
        with pytest.raises(error, match=message):
            boards.run(board, unit(body, before), "f.c", WORD_CALL, words(1), timeout=timeout)

    ram, small = BOARDS[board].ram, replace(BOARDS[board], flash=2048)
    fails(DeviceError, "faulted", "__builtin_trap();")
    fails(DeviceError, "did not finish", "for (volatile int n = 0;;) n = 1;", timeout=0.3)
    fails(
        spn.DoesNotFitError,
        "stack overflowed",
        "volatile int32_t a[9]; a[0] = *x; a[1] = f((int32_t *)a); return a[0];",
    )
    fails(spn.DoesNotFitError, "stack overflowed", f"volatile char a[{ram}]; a[*x] = 1; return a[1] + a[2];")
    fails(spn.DoesNotFitError, "bytes of RAM", "return a[*x];", f"char a[{ram}];")
    fails(ToolchainError, "undefined reference to .absent", "return absent();", "int absent(void);")
    with pytest.raises(spn.DoesNotFitError, match="bytes of flash, and there are 2048"):
        boards.run(small, unit('__asm__(".rept 1100\\n nop\\n .endr"); return 0;'), "f.c", WORD_CALL, words(1))


@slow
@every_board
def test_resources_count_tables_helpers_and_every_export(board):
    types = "typedef struct { int32_t a[5]; int16_t b[2]; } space;"
    plain = boards.measure(board, unit("return *x;", types=types), "f.c", "size", workspace="space")
    assert (plain.static_ram, plain.workspace, plain.undefined) == (0, 24, ()) and 0 < plain.flash < 20
    assert plain.stack == BOARDS[board].return_bytes

    extra = "char zeros[100]; const char table[3000] = {1}; int64_t g(int64_t a, int64_t b) { return a / b; }"
    full = boards.measure(board, unit("return *x;", extra), "f.c", "size")
    assert full.static_ram == (3100 if BOARDS[board].family == "avr" else 100)
    assert 3200 < full.flash < 5000 and any("div" in name for name in full.undefined)


ARITHMETIC = """
__attribute__((noinline)) static int64_t divide(int64_t a, int64_t b)
{ volatile int64_t pad[9]; pad[3] = a / b; return a % (b + 1) + pad[3]; }
__attribute__((noinline)) static float reals(float a, float b) { return (float)((double)a / b * a - b) + a / b; }
"""


@slow
@every_board
@pytest.mark.parametrize("optimize", ["size", "speed"])
@pytest.mark.parametrize("call", ["divide((int64_t)*x * *x * -77, *x + 3)", "reals(*x, 1e-3f * *x)"])
def test_the_stack_bound_covers_the_helpers_and_is_close(board, optimize, call):
    files = unit(f"return 1 + (int32_t){call};", ARITHMETIC)
    bound = boards.measure(board, files, "f.c", optimize).stack
    used = boards.stack_used(board, files, "f.c", WORD_CALL, words(1, -70000, 12345678), optimize).max()
    assert 8 < used <= bound <= used + 64


@slow
@pytest.mark.parametrize("board", ["cortex-m0", "rv32imac", "atmega328p"])
@pytest.mark.parametrize(
    ("body", "before", "reason"),
    [
        ("volatile int32_t a = *x - 1; return a ? f((int32_t *)&a) / a : 1;", "", "recursive"),
        ("return hook();", "int32_t (*hook)(void);", "pointers to functions"),
        ("volatile char a[*x]; a[0] = 1; return a[0];", "", "no fixed size"),
    ],
)
def test_a_stack_with_no_bound_is_refused(board, body, before, reason):
    with pytest.raises(UnsupportedError, match=reason):
        boards.measure(board, unit(body, before), "f.c")


@slow
@pytest.mark.parametrize("board", ["cortex-m0", "cortex-m4", "rv32imac", "atmega2560"])
def test_an_export_runs_within_its_stack_bound(board, tmp_path):
    circuit = spn.load(Path(__file__).parents[1] / "examples" / "wine.json")
    files = {path.name: path.read_text() for path in spn.export(circuit, tmp_path, name="wine")}
    x = spn.compile(circuit).sample(20, seed=0).astype(np.float32)
    x[::2, ::3] = np.nan
    row, result = Row(np.float32, circuit.variables), Row(np.float32, 1)
    call = Call("wine.h", "wine_log_likelihood", "wine_workspace", [row], result, returns=True)
    results, _ = boards.run(board, files, "wine.c", call, [x])
    np.testing.assert_allclose(results[:, 0], spn.reference.log_likelihood(circuit, x), rtol=1e-5, atol=1e-4)
    assert boards.stack_used(board, files, "wine.c", call, [x]).max() <= boards.measure(board, files, "wine.c").stack


def test_a_missing_tool_is_named_with_its_package(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolchainError, match=r"avr-gcc was not found.*gcc-avr"):
        boards.measure("atmega328p", unit("return 41;"), "f.c")


def test_bad_requests_are_refused():
    with pytest.raises(UnsupportedError, match="choose from cortex-m0"):
        boards.measure("z80", unit(""), "f.c")
    with pytest.raises(InputError, match="choose from size, speed"):
        boards.measure("cortex-m0", unit(""), "f.c", "fast")
    with pytest.raises(InputError, match="widths"):
        boards.run("cortex-m0", unit(""), "f.c", WORD_CALL, [np.zeros((3, 2), np.int32)])
