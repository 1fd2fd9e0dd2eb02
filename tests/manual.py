"""Runs the manual's examples, in the current folder."""

import re
import shlex
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from spncompile.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, languages="python"):
    return re.findall(rf"```(?:{languages})\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def commands(page):
    return re.findall(r"^(?:\$ )?spncompile (.*)", "".join(blocks(page, "sh|console")), re.MULTILINE)


def run_python(examples):
    """Each may go on from the one before."""
    _write_files()
    names = {}
    for example in examples:
        exec(example, names)


def run_commands(page):
    _write_files()
    printed = ""
    for command in commands(page):
        result = CliRunner().invoke(main, shlex.split(command, comments=True), catch_exceptions=False)
        assert result.exit_code == 0, f"{command}: {result.output}"
        printed += result.output
    # Other figures depend on the version of the cross compiler.
    for line in re.findall(r"^\w+: (?:proved|target) .*", "".join(blocks(page, "console")), re.MULTILINE):
        assert line in printed


def _write_files():
    """Those that the examples speak of."""
    if not Path("examples").exists():
        Path("examples").symlink_to(ROOT / "examples")
    random = np.random.default_rng(0)
    coins, noise = random.integers(2, size=(200, 4)), random.normal(size=200).round(2)
    pets = {"kind": np.where(coins[:, 0], "cat", "dog"), "weight": 20 - 16 * coins[:, 0] + noise}
    tables = dict.fromkeys(["pets", "data", "new"], pets) | {
        "rows": dict(zip("abcd", coins.T, strict=True)),
        "sensors": {"heat": noise, "hum": pets["weight"]},
        "days": {"warmth": noise, "sky": np.where(coins[:, 0], "clear", "grey"), "visits": coins.sum(axis=1)},
    }
    for name, columns in tables.items():
        np.savetxt(
            f"{name}.csv", np.column_stack([*columns.values()]), "%s", ",", header=",".join(columns), comments=""
        )
