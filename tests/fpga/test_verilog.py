"""The Verilog, in Verilator, Icarus and Yosys."""

import re

import numpy as np
import pytest
from corpus import model_files
from fpga.cases import HOSTILE, WINE, assert_same_bits, mixture, random_case
from tools import run

import spncompile as spn
from benchmarks import fpga as benchmark

SIMULATED = "spnc_nips5", "zoo_asia", "spflow_nltcs_bernoulli", "deeprob_wine_mixed", "spflow_plants_bernoulli"


def corpus(*names):
    return [file for file in model_files(main_only=True) if not file.id or file.id.partition("/")[0] in names]


def lint(path):
    run("verilator", "--lint-only", "-Wall", path)


def icarus(folder, top="model_log_likelihood"):
    run("iverilog", "-g2005", "-Wall", "-o", "bench", f"{top}_tb.v", f"{top}.v", cwd=folder)
    return run("vvp", "bench", cwd=folder)


def test_a_shorter_clock_takes_more_stages(tmp_path):
    reports = [spn.export(mixture(), tmp_path, "verilog", clock=clock).report for clock in (20, 8, 4)]
    depths = [int(re.search(r"depth: (\d+)", report)[1]) for report in reports]
    assert depths[0] < depths[1] < depths[2]


def test_only_leaves_with_a_formula_need_multipliers(tmp_path):
    for circuit, multiplies in (mixture(), False), (spn.Gaussian(0, 1.1, 0), True):
        module, _ = paths = spn.export(circuit, tmp_path, "verilog", max_error=1e-4)
        assert bool(re.search(r"^ +wire .* \* ", module.read_text(), re.MULTILINE)) == multiplies
        assert (" 0 DSP" in paths.report) != multiplies


def test_refusals(tmp_path, monkeypatch):
    with pytest.raises(spn.DoesNotFitError, match=r"--target hls --reuse \d+"):
        spn.export(spn.load(WINE), tmp_path, "verilog", part="xc7z020clg400-1")
    with pytest.raises(spn.Error, match="no precision 'float32'"):
        spn.export(mixture(), tmp_path, "verilog", precision="float32")
    with pytest.raises(spn.Error, match="no option 'reuse'"):
        spn.export(mixture(), tmp_path, "verilog", reuse=2)
    assert not any(tmp_path.iterdir())
    monkeypatch.setenv("VERILATOR", str(tmp_path / "absent"))
    with pytest.raises(spn.Error, match="Exporting does not need it"):
        spn.compile(mixture(), "verilog")


@pytest.mark.slow
@pytest.mark.parametrize("file", corpus(*SIMULATED))
def test_verilator_gives_the_bits_of_the_c_simulation(tmp_path, file):
    circuit, (x, _) = file.load(), file.cases()
    module, _ = paths = spn.export(circuit, tmp_path, "verilog")
    lint(module)
    model = spn.compile(circuit, "verilog")
    assert_same_bits(model, spn.compile(circuit, "hls"), x)

    (engine,), rows = model.engines("log_likelihood"), np.resize(model.integers(x), (1000, circuit.variables))
    steady, stalled = np.zeros((2, len(rows), 1), np.int32)
    latency = int(re.search(r"depth: (\d+)", paths.report)[1])
    assert engine.simulate(rows, steady, stalls=False) == len(rows) + latency
    assert engine.simulate(rows, stalled, stalls=True) > len(rows) + latency
    np.testing.assert_array_equal(steady, stalled)


@pytest.mark.slow
def test_classification_gives_the_same_bits():
    circuit, x, max_error, labels = random_case(7)
    assert labels
    assert_same_bits(*(spn.compile(circuit, target, max_error=max_error) for target in ("verilog", "c")), x, labels)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(9))
def test_random_circuits_are_clean_and_pass_their_bench(tmp_path, seed):
    circuit, _, max_error, _ = random_case(seed)
    lint(spn.export(circuit, tmp_path, "verilog", max_error=max_error, clock=(1, 5, 12)[seed // 3 % 3])[0])
    assert icarus(tmp_path).startswith("passed")


@pytest.mark.slow
def test_the_bench_fails_on_a_wrong_design(tmp_path):
    module, _ = spn.export(mixture(), tmp_path, "verilog")
    module.write_text(module.read_text().replace("assign result =", "assign result = 32'd64 +"))
    with pytest.raises(AssertionError):
        icarus(tmp_path)
    assert "FAILED: result 0 of row 0" in run("sh", "-c", "! vvp bench", cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["module", "verilator", "synopsys_"])
def test_names_stay_names(tmp_path, name):
    lint(spn.export(mixture(HOSTILE), tmp_path, "verilog", name)[0])
    top = f"{name}_log_likelihood"
    assert icarus(tmp_path, top).startswith("passed")
    run("yosys", "-q", "-p", f"read_verilog {top}.v; hierarchy -top {top}", cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("file", corpus("spnc_nips5"))
def test_the_estimate_is_within_twice_what_yosys_makes(file):
    run("yosys", "-V")
    circuit = file.load()
    counts, (estimate, _) = benchmark.synthesised(circuit, 0.01), benchmark.estimated(circuit, 0.01)
    assert all(count / 2 <= guess <= count * 2 for count, guess in zip(counts, estimate, strict=True))
    assert counts.luts > 0 and counts.dsps == 0
