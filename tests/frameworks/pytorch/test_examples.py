"""The examples that need PyTorch."""

import runpy

import manual
import pytest
from manual import ROOT

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("page", ["frameworks", "hyperspn", "conditional"])
def test_the_manual(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.run_python(example for example in manual.blocks(page) if "tensorflow" not in example)
    assert (tmp_path / "out/model.c").exists()
    manual.run_commands(page)


def test_the_classifier():
    assert runpy.run_path(ROOT / "examples/layer.py")["accuracy"] > 0.9


def test_the_hyperspn():
    names = runpy.run_path(ROOT / "examples/hyperspn.py")
    assert names["report"] and names["score"] > -5.5  # the truth is -5.07
