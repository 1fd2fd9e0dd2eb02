"""The manual's examples run, and its tables and links are current."""

import re
import runpy
from pathlib import Path

import pytest

from spncompile import leaves, support

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SELF_CONTAINED = [
    ROOT / "README.md",
    *(
        ROOT / f"docs/{name}.md"
        for name in (
            "circuits",
            "learning",
            "training",
            "online",
            "queries",
            "accuracy",
            "fixed-point",
            "variational",
            "fpga",
        )
    ),
]


@pytest.mark.parametrize("page", SELF_CONTAINED, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})


def test_the_example_script_runs(capsys):
    runpy.run_path(ROOT / "examples/queries.py")
    assert "most probable cultivar" in capsys.readouterr().out


def test_the_tables_are_current():
    assert support.matrix() in (ROOT / "docs/queries.md").read_text()
    assert all(f"| `{name}(" in (ROOT / "docs/circuits.md").read_text() for name in leaves.FAMILIES)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / path if path else page).read_text()
        titles = re.findall(r"^#+ (.*)", text.lower().replace(".", ""), re.MULTILINE)
        assert not anchor or anchor in [title.replace(" ", "-") for title in titles]
