"""The HLS project: its bits, its test bench, the rules of synthesis, and its refusals."""

import configparser
import re

import numpy as np
import pytest
from corpus import model_files
from fpga.cases import ENGINE, HOSTILE, WINE, assert_same_bits, mixture, random_case
from fpga.synthesis_rules import violations
from random_circuits import random_circuit, random_rows
from test_fixed import assert_within_bound
from tools import run

import spncompile as spn
from spncompile.hardware import parts

STRICT = "-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wno-unknown-pragmas"


def simulate(folder, name="model", *flags):
    run("cc", *STRICT, *flags, f"{name}.c", f"{name}_tb.c", "-o", "bench", cwd=folder)
    return run(folder / "bench")


def figure(report, label):
    return int(re.search(rf"([\d,]+) {label}", report)[1].replace(",", ""))


@pytest.mark.parametrize("seed", range(9))
def test_every_reuse_factor_gives_the_bits_of_fixed_point_c(seed):
    circuit, x, max_error, labels = random_case(seed)
    firmware = spn.compile(circuit, "c", max_error=max_error)
    for reuse in (1, 4, ENGINE):
        assert_same_bits(spn.compile(circuit, "hls", max_error=max_error, reuse=reuse), firmware, x, labels)


@pytest.mark.parametrize("reuse", [1, ENGINE])
@pytest.mark.parametrize("seed", range(3))
def test_float32_obeys_the_accuracy_rule(seed, reuse):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 4, outputs=2)
    queries = ["log_likelihood", "predict_proba"]
    assert (report := spn.verify(circuit, random_rows(rng, circuit, 100), "hls", "float32", queries, reuse=reuse)), (
        report
    )
    assert "C simulation, not synthesised" in repr(report)


@pytest.mark.parametrize("interface", ["axis", "m_axi"])
@pytest.mark.parametrize("reuse", [1, 8, ENGINE])
@pytest.mark.parametrize("precision", ["fixed", "float32"])
def test_the_project_obeys_the_rules_and_passes_its_bench(tmp_path, precision, reuse, interface):
    spn.export(spn.load(WINE), tmp_path, "hls", precision=precision, reuse=reuse, interface=interface)
    assert violations(tmp_path / "model.c", "model_log_likelihood") == []
    assert simulate(tmp_path) == "passed: 64 rows\n"
    source = (tmp_path / "model.c").read_text()
    assert f"mode={interface} " in source and (f"pipeline II={reuse}" in source) == (reuse != ENGINE)


@pytest.mark.parametrize(
    ("planted", "fault"),
    [
        ("void *malloc(int); malloc(4);", "a call of malloc"),
        ("model_log_likelihood(0, 0);", "recursion"),
        ("out[0] = ((int8_t *)x)[1];", "a pointer"),
        ("while (x[0]) {}", "while"),
        ("for (int i = 0; i < x[0]; i++) {}", "an unbounded loop"),
        ("for (int i = 0; i < 4; i++) { i = 0; }", "an unbounded loop"),
        ("int wide[x[0]];", "an array of unknown size"),
        ("static int count;", "the static local count"),
        ("\n#pragma HLS pipline\n", "the unknown pragma HLS pipline"),
        ("\n#pragma HLS aggregate variable=y\n", "a pragma for the unknown variable y"),
        ("\n#pragma HLS interface mode=axis port=x\n", "interface pragmas that do not match the ports"),
    ],
)
def test_the_rules_catch_what_is_planted(tmp_path, planted, fault):
    spn.export(spn.Bernoulli(0.3, 0), tmp_path, "hls")
    (path := tmp_path / "model.c").write_text(path.read_text().replace("    out[0] =", f"{planted} out[0] ="))
    assert fault in violations(path, "model_log_likelihood")


def test_the_bench_fails_on_a_wrong_design(tmp_path):
    spn.export(mixture(), tmp_path, "hls")
    path = tmp_path / "model.c"
    path.write_text(path.read_text().replace("    out[0] =", "    out[0] = model_LOG_LIKELIHOOD_ERROR * 2 +"))
    with pytest.raises(AssertionError):
        simulate(tmp_path)
    assert "FAILED: 64 rows" in run("sh", "-c", "! ./bench", cwd=tmp_path)


def test_the_bench_of_a_classifier_has_rows_of_every_class(tmp_path):
    classes = [spn.Gaussian(mean, 1, 0) for mean in (0, 10, 20)]
    spn.export(classes, tmp_path, "hls", precision="float32", queries=["predict_proba"])
    lowest = re.search(r"lowest\[.*?\{(.*?)\}", (tmp_path / "model_tb.c").read_text(), re.DOTALL)[1]
    shares = np.array(lowest.replace("f", "").split(",")[:-1], float).reshape(-1, 3)
    assert ((shares > 0.9).sum(axis=0) >= 10).all()


def test_the_scripts_name_the_top_the_part_and_the_clock(tmp_path):
    spn.export(mixture(), tmp_path, "hls", "mix", part="xc7z020clg400-1", clock=7.5)
    settings = configparser.ConfigParser()
    settings.read_string("[general]\n" + (tmp_path / "hls_config.cfg").read_text())
    assert settings["general"]["part"] == "xc7z020clg400-1"
    wanted = {"clock": "7.5", "syn.top": "mix_log_likelihood", "syn.file": "mix.c", "tb.file": "mix_tb.c"}
    assert wanted.items() <= settings["hls"].items()
    (tmp_path / "echo.tcl").write_text("proc unknown args { puts $args }\nsource mix.tcl\n")
    assert run("tclsh", "echo.tcl", cwd=tmp_path).splitlines() == [
        "open_project -reset mix_project",
        "set_top mix_log_likelihood",
        "add_files mix.c",
        "add_files -tb mix_tb.c",
        "open_solution -reset solution -flow_target vivado",
        "set_part xc7z020clg400-1",
        "create_clock -period 7.5",
        *("csim_design", "csynth_design", "cosim_design", "export_design -format ip_catalog"),
    ]


def test_each_query_gets_a_project(tmp_path):
    spn.export(spn.load(WINE), tmp_path, "hls", queries=["log_likelihood", "predict_proba"], label=13)
    for query, top in ("log_likelihood", "model_log_likelihood"), ("predict_proba", "model_predict_log_proba"):
        assert violations(tmp_path / query / "model.c", top) == []
        assert simulate(tmp_path / query).startswith("passed")


@pytest.mark.parametrize(("interface", "transfers"), [("axis", 2), ("m_axi", 5)])
def test_a_wide_row_takes_several_transfers(tmp_path, interface, transfers):
    circuit = spn.Product([spn.Bernoulli(0.3, v) for v in range(601)])
    report = spn.export(circuit, tmp_path, "hls", interface=interface).report
    assert figure(report, "clocks a row") == transfers
    assert simulate(tmp_path).startswith("passed")


@pytest.mark.parametrize("name", ["input", "int32", "x", "exit", "datapath_"])
def test_names_stay_names(tmp_path, name):
    spn.export(mixture(HOSTILE), tmp_path, "hls", name, reuse=ENGINE)
    assert simulate(tmp_path, name).startswith("passed")


def test_a_design_that_is_too_large_is_refused_with_the_least_reuse_that_fits(tmp_path):
    circuit, part = spn.load(WINE), "xczu3eg-sbva484-1-e"
    with pytest.raises(spn.DoesNotFitError, match="DSP slices of 360") as refusal:
        spn.export(circuit, tmp_path, "hls", part=part)
    reuse = int(re.search(r"--reuse (\d+)", str(refusal.value))[1])
    assert advised(circuit, tmp_path, part=part, reuse=reuse - 1) == reuse
    assert not any(tmp_path.iterdir())
    assert figure(spn.export(circuit, tmp_path, "hls", part=part, reuse=reuse).report, "DSP") <= 360


def advised(circuit, folder, **options):
    with pytest.raises(spn.DoesNotFitError) as refusal:
        spn.export(circuit, folder, "hls", **options)
    return int(re.search(r"--reuse (\d+)", str(refusal.value))[1])


def test_the_advised_factor_suits_every_query(tmp_path, monkeypatch):
    monkeypatch.setattr("spncompile.hardware.design.MOST_UNROLLED_EDGES", 1)
    options = {"queries": ["log_likelihood", "predict_proba"], "label": 0}
    reuse = advised(mixture(), tmp_path, **options)
    assert advised(mixture(), tmp_path, reuse=reuse - 1, **options) == reuse
    assert spn.export(mixture(), tmp_path, "hls", reuse=reuse, **options).report.count("engine") == 2


def test_a_smaller_factor_is_advised_if_sharing_costs_too_many_luts(tmp_path, monkeypatch):
    circuit = spn.Product([spn.Gaussian(0, 1 + v, v) for v in range(4)])
    few, more = (figure(spn.export(circuit, tmp_path, "hls", reuse=reuse).report, "LUTs") for reuse in (1, 8))
    assert few < more
    monkeypatch.setitem(parts.DEVICES, "tiny", parts.Area(few, 10**6, 10**6, 10**6))
    assert advised(circuit, tmp_path, part="tiny", reuse=8) == 1


def test_float32_classifies_by_a_label(tmp_path):
    circuit, x = mixture(), [[0, 1, 2, 0], [np.nan, np.nan, 1, 2]]
    expected = spn.reference.predict_proba(circuit, x, 1)
    np.testing.assert_allclose(spn.compile(circuit, "hls", "float32").predict_proba(x, label=1), expected, rtol=1e-5)
    spn.export(circuit, tmp_path, "hls", precision="float32", queries=["predict_proba"], label=1)
    assert simulate(tmp_path) == "passed: 64 rows\n"


def test_reuse_trades_clocks_for_area(tmp_path):
    reports = [spn.export(mixture(), tmp_path, "hls", reuse=reuse).report for reuse in (1, 2, 4)]
    assert [figure(report, "clocks? a row") for report in reports] == [1, 2, 4]
    luts = [figure(report, "LUTs") for report in reports]
    assert luts[0] > luts[1] > luts[2]


def test_an_unknown_part_is_said_to_be_unchecked(tmp_path):
    assert "the fit was not checked" in spn.export(mixture(), tmp_path, "hls", part="xc7s6-ftgb196-1").report


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"part": "xc7z020; exec ls"}, "not the name of a part"),
        ({"part": "xc7z020\n"}, "not the name of a part"),
        ({"name": "a[exit]"}, "cannot start a C symbol"),
        ({"clock": 200e6}, "period in nanoseconds"),
        ({"clock": float("nan")}, "period in nanoseconds"),
        ({"clock": "5"}, "period in nanoseconds"),
        ({"reuse": 0}, "reuse"),
        ({"reuse": 1.5}, "reuse"),
        ({"interface": "usb"}, "axis, m_axi"),
        ({"precision": "float64"}, "no precision 'float64'"),
        ({"precision": "float32", "changeable": True}, "cannot be changeable"),
        ({"queries": ["mpe"]}, "log_likelihood or predict_proba"),
        ({"queries": ["entropy"], "precision": "float32"}, "log_likelihood or predict_proba"),
        ({"board": "cortex-m0"}, "no option 'board'"),
    ],
)
def test_bad_options_write_nothing(tmp_path, options, message):
    with pytest.raises(spn.Error, match=message):
        spn.export(spn.Bernoulli(0.5, 0), tmp_path, "hls", **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20, 26))
@pytest.mark.parametrize("reuse", [1, ENGINE])
def test_nothing_is_undefined(tmp_path, seed, reuse):
    """A synthesiser may give other bits than a C compiler where the C is undefined."""
    circuit, _, max_error, _ = random_case(seed)
    spn.export(circuit, tmp_path, "hls", max_error=max_error, reuse=reuse)
    assert simulate(tmp_path, "model", "-fsanitize=address,undefined", "-fno-sanitize-recover").startswith("passed")


@pytest.mark.slow
@pytest.mark.parametrize("file", model_files(main_only=True))
def test_the_corpus_passes_c_simulation(tmp_path, file):
    circuit, (x, _) = file.load(), file.cases()
    if "MultivariateGaussian" in circuit.leaf_counts:
        assert spn.verify(circuit, x, "hls", "float32")
        return
    reuse = 1 if circuit.edges < 2000 else ENGINE
    model = spn.compile(circuit, "hls", reuse=reuse)
    assert_within_bound(model, x, 0.01)
    assert_same_bits(model, spn.compile(circuit, "c", precision="fixed"), x)
    spn.export(circuit, tmp_path, "hls", reuse=reuse)
    assert violations(tmp_path / "model.c", "model_log_likelihood") == []
    assert simulate(tmp_path).startswith("passed")
