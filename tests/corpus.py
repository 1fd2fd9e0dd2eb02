"""The corpus of models written by other libraries. It lives outside the repository, at $SPNCOMPILE_CORPUS."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import spncompile as spn

ROOT = os.environ.get("SPNCOMPILE_CORPUS")


class ModelFile(NamedTuple):
    path: Path
    features: list[str] | None
    answers: str | None  # the key in cases.npz; None if the file lost information when it was written

    def load(self):
        return spn.load(self.path, features=self.features)

    def cases(self):
        """Rows, and their log-likelihoods."""
        with np.load(self.path.parent / "cases.npz") as stored:
            return stored["x"], stored[self.answers]


def model_files(main_only=False, readable=True):
    """pytest parameters, one per file; without the corpus, one that skips."""
    if not ROOT:
        return [pytest.param(None, marks=pytest.mark.skip(reason="SPNCOMPILE_CORPUS is not set"))]
    files = []
    for description in sorted(Path(ROOT).glob("models/*/about.json")):
        about = json.loads(description.read_text())
        for entry in [about, *([] if main_only else about.get("other_files", []))]:
            file = ModelFile(
                description.parent / entry["file"], entry.get("features"), entry.get("loglik_key", "loglik")
            )
            if (file.answers is not None) == readable:
                files.append(pytest.param(file, id=f"{about['name']}/{entry['file']}"))
    assert files, f"no models under {ROOT}"
    return files
