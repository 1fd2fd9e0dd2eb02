"""The manual's examples run, and its tables and links are current."""

import re
import runpy

import manual
import pytest
from manual import PAGES, ROOT

from spncompile import leaves, support

NEED_A_FRAMEWORK = {"conditional", "frameworks", "hyperspn"}  # tests/frameworks runs these
NEED_A_GPU = {"cuda"}


@pytest.mark.parametrize("page", sorted(filter(manual.blocks, PAGES.keys() - NEED_A_FRAMEWORK - NEED_A_GPU)))
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.run_python(manual.blocks(page))


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(filter(manual.commands, PAGES.keys() - NEED_A_FRAMEWORK)))
def test_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.run_commands(page)


def test_the_example_script_runs(capsys):
    runpy.run_path(ROOT / "examples/queries.py")
    assert "most probable cultivar" in capsys.readouterr().out


def test_the_tables_are_current():
    assert support.matrix() in (ROOT / "docs/queries.md").read_text()
    assert all(f"| `{name}(" in (ROOT / "docs/circuits.md").read_text() for name in leaves.FAMILIES)


def test_the_readme_lists_every_page():
    assert all(f"(docs/{name}.md)" in PAGES["README"].read_text() for name in PAGES.keys() - {"README"})


@pytest.mark.parametrize("page", PAGES.values(), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / path if path else page).read_text()
        titles = re.findall(r"^#+ (.*)", text.lower().replace(".", ""), re.MULTILINE)
        assert not anchor or anchor in [title.replace(" ", "-") for title in titles]
