"""Every command that makes a model, on degenerate tables and when it is interrupted."""

import signal
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import spncompile as spn
from spncompile.cli import main
from spncompile.compiled.flow_kernel import FlowKernel
from spncompile.learn.pruning import size_of
from spncompile.reference import log_likelihood

COMMANDS = {
    "hclt": "learn data.csv --method hclt --states 2 --epochs 2",
    "ratspn": "learn data.csv --method ratspn --units 2 --repetitions 2 --epochs 2",
    "classifier": "learn data.csv --method ratspn --units 2 --repetitions 2 --epochs 2 --label kind",
    "train": "train start.spnz data.csv --epochs 2",
    "grow": "grow start.spnz data.csv --epochs 2 --rounds 1",
    "prune": "prune start.spnz data.csv",
}
every_command = pytest.mark.parametrize("command", COMMANDS.values(), ids=list(COMMANDS))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parts = [spn.Gaussian(mean, 1, 0) * spn.Gaussian(0, 1, 1) * spn.Bernoulli(0.5, 2) for mean in (1, 3)]
    spn.save(spn.Sum([0.5, 0.5], parts), "start.spnz")
    spn.save(spn.load("start.spnz", features=["size", "age", "kind"]), "start.spnz")
    (tmp_path / "out.spnz").write_bytes(b"the previous model")
    return tmp_path


def invoke(command, rows):
    Path("data.csv").write_text("\n".join(["size,age,kind", *rows, ""]))
    return CliRunner().invoke(main, [*command.split(), "-o", "out.spnz"], catch_exceptions=False)


def two_kinds(count):
    rng = np.random.default_rng(0)
    return [f"{rng.normal(5 * kind, 0.5)},{rng.normal()},{kind}" for kind in rng.integers(2, size=count)]


@every_command
def test_an_empty_table_gets_a_message(command, folder):
    result = invoke(command, [])
    assert result.exit_code == 2 and "there are no rows" in result.output
    assert (folder / "out.spnz").read_bytes() == b"the previous model"


@every_command
@pytest.mark.parametrize("rows", [["1.5,0.5,1"], ["1.5,,1", "2.5,,0", "0.5,,1"]], ids=["one row", "empty column"])
def test_a_degenerate_table_gives_a_sound_model(command, rows):
    assert invoke(command, rows).exit_code == 0
    circuit = spn.load("out.spnz")
    other = int("--label" in command)  # a class that was never seen is impossible
    seen, unseen = ({"size": size, "age": 0.5, "kind": kind} for size, kind in ((1.5, 1), (4.0, other)))
    logs = log_likelihood(circuit, [[row[name] for name in circuit.features] for row in (seen, unseen)])
    assert np.isfinite(logs).all() and logs.max() < 20
    assert log_likelihood(circuit, np.full(circuit.variables, np.nan)) == pytest.approx(0, abs=1e-9)


@every_command
def test_an_interrupt_leaves_the_previous_model(command, folder, monkeypatch):
    monkeypatch.setattr(FlowKernel, "statistics", lambda *_: signal.raise_signal(signal.SIGINT))
    former = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    try:
        assert "Aborted" in invoke(command, two_kinds(40)).output
    finally:
        signal.signal(signal.SIGINT, former)
    assert (folder / "out.spnz").read_bytes() == b"the previous model"
    assert {path.name for path in folder.iterdir()} == {"data.csv", "start.spnz", "out.spnz"}


@pytest.mark.parametrize("command", [COMMANDS[name] for name in ("train", "grow", "prune")])
def test_a_failure_while_measuring_for_the_report_leaves_the_previous_model(command, folder, monkeypatch):
    monkeypatch.setattr(spn, "compile", lambda *_, **__: bytearray(1 << 62))
    assert "not enough memory" in invoke(command, two_kinds(40)).output
    assert (folder / "out.spnz").read_bytes() == b"the previous model"


def test_an_impossible_row_does_not_hide_the_gain():
    report = invoke("train start.spnz data.csv", [*two_kinds(20), "1,1,7"]).stdout
    assert "inf" not in report and "on the 20 possible rows" in report


@pytest.mark.parametrize("options", ["", "--hard", "--batch 50", "--online"])
def test_train_offers_every_kind_of_em(options):
    report = invoke(f"train start.spnz data.csv --epochs 8 {options}", two_kinds(400)).output.split()
    circuit = spn.load("out.spnz")
    truth = -np.log(2 * np.pi * np.e)  # the narrower Gaussian gains the bit that the kind costs
    measured = log_likelihood(circuit, np.loadtxt("data.csv", delimiter=",", skiprows=1)).mean()
    assert measured == pytest.approx(truth, abs=0.15) and float(report[5][:-1]) == pytest.approx(measured, abs=1e-4)
    assert circuit.features == ("size", "age", "kind")


def test_grow_adds_edges_if_it_prunes_less():
    assert invoke("grow start.spnz data.csv --fraction 0 --rounds 1 --epochs 3", two_kinds(100)).exit_code == 0
    assert size_of(circuit := spn.load("out.spnz")).weighted_edges == 4 and circuit.features[0] == "size"
