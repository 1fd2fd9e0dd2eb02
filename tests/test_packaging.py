"""An installed copy works away from the checkout."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from tools import run

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_it_compiles_and_runs_once_installed(tmp_path, source):
    copy, environment = tmp_path / "copy", {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, copy)  # by way of the sdist
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for command in "init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test":
            run("git", *command.split(), cwd=copy)
        requirement = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", "--no-compile", requirement, env=environment)
    shutil.rmtree(copy)

    def spncompile(*arguments):
        return run(tmp_path / "venv/bin/spncompile", *arguments, cwd=tmp_path, env=environment)

    model, rows = ROOT / "examples/wine.json", ROOT / "examples/wine.csv"
    assert spncompile("compile", model, "-o", "out").split() == ["out/wine.h", "out/wine.c"]
    assert len(spncompile("run", model, rows).split()) == 12
    assert spncompile("verify", model, rows).startswith("passed")
    assert spncompile("verify", model, rows, "--target", "hls").startswith("passed")
    assert "rtl/wine_log_likelihood_tb.v" in spncompile("compile", model, "-o", "rtl", "--target", "verilog")
    assert list((tmp_path / "venv").rglob("spncompile/runtime/verilator/harness.cpp"))
    assert list((tmp_path / "venv").rglob("spncompile/formats/*.capnp"))
