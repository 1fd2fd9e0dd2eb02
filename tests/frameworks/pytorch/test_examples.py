"""The examples that need PyTorch."""

import runpy

import pytest
from frameworks.cases import ROOT, run_example

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("page", ["frameworks", "hyperspn", "conditional"])
def test_the_manual(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_example(page, 0)
    assert (tmp_path / "out/model.c").exists()


def test_the_classifier():
    assert runpy.run_path(ROOT / "examples/layer.py")["accuracy"] > 0.9


def test_the_hyperspn():
    names = runpy.run_path(ROOT / "examples/hyperspn.py")
    assert names["report"] and names["score"] > -5.5  # the truth is -5.07
