"""C for microcontrollers: both forms, the files around them, and runs on emulated boards."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from corpus import ROOT, model_files
from random_circuits import ALL, CONTINUOUS, FINITE, random_circuit, random_rows
from test_c_export import EVERY_QUERY, STRICT, WINE, every_leaf
from tools import run

import spncompile as spn
from spncompile import boards
from spncompile.cli import main

FORMS = "size", "speed"
FIXED_QUERIES = ["log_likelihood", "mpe", "predict_proba"]
UBSAN = "-fsanitize=undefined -fsanitize-undefined-trap-on-error -O0"


def spncompile(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def resources(folder, board, optimize="size"):
    files = {path.name: path.read_text() for path in folder.glob("m.[ch]")}
    return boards.measure(board, files, "m.c", optimize, workspace="m_workspace")


@pytest.mark.parametrize("optimize", FORMS)
@pytest.mark.parametrize("seed", range(len(EVERY_QUERY)))
def test_every_query_in_both_forms(seed, optimize):
    rng, query = np.random.default_rng([seed, len(optimize)]), EVERY_QUERY[seed]
    families = FINITE if query in ("posteriors", "predict_proba") else ALL[:-1] if "prob" in query else ALL
    circuit = random_circuit(rng, 4, [name for name in families if name != "CategoricalDictionary"], proper=True)
    label = 0 if query == "predict_proba" else None
    assert (
        report := spn.verify(circuit, random_rows(rng, circuit, 200), queries=query, label=label, optimize=optimize)
    ), report


@pytest.mark.parametrize("first", [-9, -3, -1, 0, 1, 5])
def test_whole_bins_at_every_edge(first):
    breaks = np.arange(first, first + 4, dtype=np.float32)
    circuit = spn.Histogram(breaks, [0.2, 0.5, 0.3], scope=0)
    edges = np.concatenate([breaks, [breaks[0] - 1, breaks[-1] + 1, 0, -0.0, 3e38, -3e38]], dtype=np.float32)
    x = np.concatenate([edges, np.nextafter(edges, -99), np.nextafter(edges, 99), [np.nan, np.inf, -np.inf]])
    assert (report := spn.verify(circuit, x[:, None], optimize="speed")), report


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("optimize", FORMS)
@pytest.mark.parametrize("precision", ["float32", "fixed"])
def test_both_forms_build_without_a_warning(tmp_path, compiler, optimize, precision):
    circuit, queries = every_leaf(but=["MultivariateGaussian"]), FIXED_QUERIES if precision == "fixed" else EVERY_QUERY
    options = {"precision": precision, "optimize": optimize, "label": circuit.variables - 1}
    spn.export(circuit, tmp_path, name="m", queries=queries, **options)
    assert not run(compiler, *STRICT, "-O0", "-Dm_BATCH", "-Dm_DOUBLE", "-c", "m.c", cwd=tmp_path)
    code = re.sub(r"/\*.*?\*/", "", (tmp_path / "m.c").read_text(), flags=re.DOTALL)
    assert bool(re.search(r"\b(float|double)\b", code)) == (precision != "fixed")


def test_only_what_is_asked_for_is_emitted(tmp_path):
    spn.export(0.5 * spn.Bernoulli(0.2, 0) * spn.Bernoulli(0.7, 1), tmp_path, name="m", precision="fixed")
    assert not re.search("softplus|high_product|mpe|_log_i32", (tmp_path / "m.c").read_text())


@pytest.mark.slow
def test_a_long_program_is_cut_into_functions(tmp_path):
    from benchmarks.models import learnt_tree

    circuit = learnt_tree(24, 5)
    spn.export(circuit, tmp_path, name="m", optimize="speed", queries=["mpe"])
    assert "m_mpe_part_2" in (tmp_path / "m.c").read_text()
    assert spn.verify(circuit, queries=["log_likelihood", "mpe"], optimize="speed")
    with pytest.raises(spn.UnsupportedError, match="at most 50,000 edges"):
        spn.export(spn.Product([spn.Gaussian(0, 1, v) for v in range(50_001)]), tmp_path, optimize="speed")


def test_the_header_gives_the_scales_and_the_bound(tmp_path):
    circuit = spn.Gaussian(1000, 2, 0) * spn.Bernoulli(0.25, 1)
    spn.export(circuit, tmp_path, name="m", max_error=0.001)
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "m.h"
        int main(void) {
            const double origin[] = m_INPUT_ORIGIN, step[] = m_INPUT_STEP;
            const m_input high[] = m_INPUT_HIGH;
            m_workspace work;
            m_input x[] = {(m_input)((1003 - origin[0]) / step[0]), m_MISSING};
            printf("%f ", (double)m_log_likelihood(x, &work) / m_LOG_LIKELIHOOD_NAT);
            printf("%f ", (double)m_LOG_LIKELIHOOD_ERROR / m_LOG_LIKELIHOOD_NAT);
            x[0] = high[0] + 1;
            printf("%d", m_log_likelihood(x, &work) == m_SATURATED);
            return 0;
        }""")
    run("cc", "main.c", "m.c", "-o", "main", cwd=tmp_path)
    score, bound, is_flagged = map(float, run(tmp_path / "main").split())
    assert abs(score - spn.reference.log_likelihood(circuit, [1003, np.nan])) <= bound < 0.002 and is_flagged


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--flash", "2k"], "needs a board"),
        (["--board", "z80"], "there is no board 'z80'"),
        (["--board", "cortex-m0", "--ram", "much"], "not a size"),
        (["--precision", "fixed", "--max-error", "1e-12"], "the best is"),
        (["--precision", "fixed", "--query", "sample"], "needs a float precision"),
        (["--optimize", "size", "--changeable"], "cannot be changeable"),
        (["--target", "cuda", "--optimize", "size"], "has no option 'optimize'"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, arguments, message):
    result = spncompile("compile", WINE, "-o", tmp_path / "out", *arguments)
    assert result.exit_code == 2 and message in result.output and not (tmp_path / "out").exists()


def test_a_missing_tool_is_named_with_its_package(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "the package gcc-arm-none-eabi" in spncompile("verify", WINE, "--board", "cortex-m0").output


@pytest.mark.slow
@pytest.mark.parametrize("board", boards.BOARDS)
@pytest.mark.parametrize("optimize", FORMS)
def test_every_board_gives_the_same_bits(board, optimize):
    circuit = every_leaf(but=["MultivariateGaussian"])
    x, label = random_rows(np.random.default_rng(0), circuit, 60), circuit.variables - 1
    here, there = (
        spn.compile(circuit, precision="fixed"),
        spn.compile(circuit, "c", "fixed", board=board, optimize=optimize),
    )
    assert np.isfinite(here.log_likelihood(x)).sum() > 30
    np.testing.assert_array_equal(there.log_likelihood(x), here.log_likelihood(x))
    np.testing.assert_array_equal(there.mpe(x), here.mpe(x))
    np.testing.assert_array_equal(there.predict_proba(x, label), here.predict_proba(x, label))


@pytest.mark.slow
@pytest.mark.parametrize("board", ["cortex-m0", "cortex-m4", "rv32imac", "atmega2560"])
@pytest.mark.parametrize("optimize", FORMS)
def test_floats_on_every_board(board, optimize):
    circuit = every_leaf(but=["CategoricalDictionary", "MultivariateGaussian"])
    queries = ["log_likelihood", "mpe", "sample" if optimize == "size" else "posteriors"]
    report = spn.verify(
        circuit, random_rows(np.random.default_rng(0), circuit, 60), queries=queries, board=board, optimize=optimize
    )
    assert report and report.is_emulated, report
    assert re.search(rf"[\d,]+ {boards.BOARDS[board].counts} per inference", str(report))


@pytest.mark.slow
@pytest.mark.parametrize("board", boards.BOARDS)
@pytest.mark.parametrize("precision", ["float32", "fixed"])
def test_the_object_needs_no_library_and_no_static_ram(tmp_path, board, precision):
    circuit = every_leaf(but=["MultivariateGaussian"])
    spn.export(circuit, tmp_path, name="m", queries=FIXED_QUERIES[:2], precision=precision, optimize="size")
    needs = resources(tmp_path, board)
    assert needs.static_ram == 0 and all(symbol.startswith("__") for symbol in needs.undefined)
    floats = [symbol for symbol in needs.undefined if re.search(r"aeabi_(u?[il]2)?[fd]|[sd]f\d?$|[sd]f[sd]i", symbol)]
    assert bool(floats) == (precision == "float32" and board != "cortex-m4")


@pytest.mark.slow
def test_the_general_form_keeps_its_tables_in_an_avrs_flash(tmp_path):
    circuit = spn.load(WINE)
    spn.export(circuit, tmp_path, name="m")
    files = {path.name: path.read_text() for path in tmp_path.iterdir()}
    x = spn.reference.sample(circuit, 20, seed=0).astype(np.float32)
    row, result = boards.Row(np.float32, 14), boards.Row(np.float32, 1)
    call = boards.Call("m.h", "m_log_likelihood", "m_workspace", [row], result, returns=True)
    scores, _ = boards.run("atmega328p", files, "m.c", call, [x], "size")
    np.testing.assert_allclose(scores[:, 0], spn.reference.log_likelihood(circuit, x), rtol=1e-5, atol=1e-4)
    assert resources(tmp_path, "atmega328p").static_ram == 0


@pytest.mark.slow
def test_tables_beyond_the_reach_of_an_avrs_pointers_are_refused(tmp_path):
    """Each table is within avr-gcc's limit, and all fit the flash. The linker would let their addresses wrap."""
    rng = np.random.default_rng(0)
    circuit = spn.Categorical(rng.dirichlet([1] * 15000), 0) * spn.Poisson(4000, 1)
    options = {"name": "m", "precision": "fixed", "board": "atmega2560"}
    with pytest.raises(spn.DoesNotFitError, match=r"reach only 64512\. .*fewer queries"):
        spn.export(circuit, tmp_path, queries=FIXED_QUERIES[:2], **options)
    assert "with 62," in spn.export(circuit, tmp_path, **options).report
    assert spn.verify(circuit, [[at, 4000 + at % 99] for at in range(0, 15000, 999)], "c", "fixed", board="atmega2560")


@pytest.mark.slow
@pytest.mark.parametrize("file", model_files(main_only=True))
def test_the_bound_holds_on_the_corpus_under_ubsan(file, monkeypatch):
    circuit, (x, _) = file.load(), file.cases()
    if "MultivariateGaussian" not in circuit.leaf_counts:
        monkeypatch.setenv("CFLAGS", UBSAN)
        queries = FIXED_QUERIES[: 2 if circuit.edges < 20_000 and "zoo" not in str(file.path) else 1]
        assert (report := spn.verify(circuit, x, precision="fixed", queries=queries)), report


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_no_integers_cause_undefined_behaviour(seed, monkeypatch):
    monkeypatch.setenv("CFLAGS", UBSAN)
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 5, [FINITE, ("Poisson", "Geometric"), CONTINUOUS[:-1], CONTINUOUS[:-1]][seed % 4])
    options = {"max_error": [0.1, 1e-4][seed // 4 % 2], "optimize": FORMS[seed // 8]}
    assert spn.verify(circuit, random_rows(rng, circuit, 300), queries=FIXED_QUERIES[:2], **options)
    model = spn.compile(circuit, "c", **options)
    q = model.integers(random_rows(rng, circuit, 2000))
    low, high = np.iinfo(q.dtype).min, np.iinfo(q.dtype).max
    wild = np.where(rng.random(q.shape) < 0.5, rng.integers(low, high, q.shape), rng.choice([low + 1, high], q.shape))
    q = np.where(rng.random(q.shape) < 0.2, wild, q).astype(q.dtype)
    units, proof = model._batches_for("log_likelihood", q.dtype).run([q])[:, 0], model.proof()
    expected, is_flagged = spn.reference.log_likelihood(circuit, model._source.grid.values(q)), units == -(2**31)
    assert (expected[is_flagged] <= proof.floor).all()
    assert (abs(units * proof.format.unit - expected)[~is_flagged] <= proof.error).all()


@pytest.mark.slow
@pytest.mark.skipif(not ROOT, reason="SPNCOMPILE_CORPUS is not set")
@pytest.mark.parametrize("board", ["cortex-m0", "cortex-m4"])
def test_nltcs_fits_in_2_kb_of_flash_and_128_bytes_of_ram(tmp_path, board):
    (file,) = [p.values[0] for p in model_files(main_only=True) if p.id.startswith("spflow_nltcs_bernoulli")]
    result = spncompile(
        "compile", file.path, "-o", tmp_path, "--max-error", 0.01, "--board", board, "--flash", "2k", "--ram", 128
    )
    assert result.exit_code == 0 and re.search(r"flash: 1,\d+ of 2,048 bytes", result.output)


@pytest.mark.slow
def test_a_budget_that_is_missed_says_what_would_help(tmp_path):
    def attempt(*arguments):
        return spncompile("compile", WINE, "-o", tmp_path / "out", "--board", "cortex-m0", *arguments)

    assert "tables alone" in attempt("--flash", 100).output and "spncompile prune" in attempt("--ram", 10).output
    refusal = attempt("--flash", "4k", "--optimize", "speed")
    assert refusal.exit_code == 2 and not (tmp_path / "out").exists()
    advice = re.search(r"With (.*) it fits", refusal.output)[1].split()
    assert attempt("--flash", "4k", *advice).exit_code == 0


@pytest.mark.slow
def test_the_cmake_file_builds_in_a_firmware_tree(tmp_path):
    spn.export(spn.load(WINE), tmp_path / "generated", name="wine", optimize="size")
    score = Path(WINE).with_name("score.c").as_posix()
    project = "cmake_minimum_required(VERSION 3.13)\nproject(app C)\ninclude(generated/wine.cmake)\n"
    (tmp_path / "CMakeLists.txt").write_text(
        f'{project}add_executable(app "{score}")\ntarget_link_libraries(app wine)\n'
    )
    run("cmake", "-B", "build", "-DCMAKE_C_EXTENSIONS=OFF", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", cwd=tmp_path)
    commands = json.loads((tmp_path / "build/compile_commands.json").read_text())
    (flags,) = [entry["command"].split() for entry in commands if entry["file"].endswith("wine.c")]
    assert {"-Os", "-std=gnu99", "-ffreestanding", "-ffp-contract=off"} <= set(flags)  # those of the report
    run("cmake", "--build", "build", cwd=tmp_path)
    assert "without magnesium: -" in run(tmp_path / "build/app")


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "fixed"])
def test_the_arduino_library_builds_for_an_uno(tmp_path, precision):
    spn.export(spn.load(WINE), tmp_path / "libraries/wine", name="wine", precision=precision, layout="arduino")
    (tmp_path / "build").mkdir()
    output = run(
        *("arduino-builder", "-compile", "-fqbn", "arduino:avr:uno", "-tools", "/usr/bin"),
        *("-hardware", "/usr/share/arduino/hardware", "-hardware", "/usr/share/arduino-builder"),
        *("-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__"),  # Debian's core lacks it
        *("-libraries", tmp_path / "libraries", "-build-path", tmp_path / "build"),
        tmp_path / "libraries/wine/examples/score/score.ino",
    )
    assert int(re.search(r"Global variables use (\d+) bytes", output)[1]) < 600  # so the tables are in flash


@pytest.mark.slow
def test_the_anomaly_detector_survives_dead_sensors(capsys):
    runpy.run_path(Path(WINE).with_name("anomaly") / "run.py")
    results = re.findall(r"caught (\d+) of (\d+) anomalies, with (\d+) false alarms in (\d+)", capsys.readouterr().out)
    caught, anomalies, false, normal = np.array(results, float).T
    assert len(results) == 3 and (caught / anomalies > 0.7).all() and (false / normal < 0.1).all()
