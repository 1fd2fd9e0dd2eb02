"""Fuzzes a reader with atheris: python tests/fuzz/run.py TARGET FOLDER [libFuzzer's options].

FOLDER collects the inputs that reach new code. Once a crash is fixed, keep its file in tests/fuzz/found/TARGET.
"""

import sys
import tempfile
import zipfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["spncompile"]):
    import targets

    import spncompile.reference  # noqa: F401

zipfile.ZipExtFile._update_crc = lambda *_: None  # or no change would get past a checksum
program, name, folder, *options = sys.argv
target = getattr(targets, name)
with tempfile.TemporaryDirectory() as scratch:
    file = Path(scratch) / "input"

    def feed(data):
        file.write_bytes(data)
        target(file)

    Path(folder).mkdir(parents=True, exist_ok=True)
    limits = ["-max_len=4096", "-timeout=10", "-rss_limit_mb=2048", f"-artifact_prefix={folder}/"]
    seeds = [str(targets.SEEDS[target]), f"-dict={targets.HERE}/words.txt"]
    atheris.Setup([program, folder, *seeds, *limits, *options], feed)
    atheris.Fuzz()
