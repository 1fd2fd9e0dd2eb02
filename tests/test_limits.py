"""Hostile files are refused by name, in a process whose memory is capped."""

import gzip
import json
import re
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from fuzz import targets
from pyarrow import parquet

import spncompile as spn
from benchmarks import model_files

CAPPED = """if True:
    import resource, sys
    from spncompile.cli import main
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    main(sys.argv[1:])"""


def sparse(start, size):
    def write(path):
        with path.open("wb") as file:
            file.write(start)
            file.truncate(size)

    return write


def bomb(start, repeated):
    """Members of a gzip file may follow one another. This one holds 16 GiB."""
    return gzip.compress(start) + gzip.compress(repeated * ((1 << 24) // len(repeated))) * 1024


def zip_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive, archive.open("a", "w") as member:
        for _ in range(33):
            member.write(bytes(1 << 24))


def parquet_bomb(path):
    table = pa.table({str(column): np.zeros(1 << 20) for column in range(4)})
    with parquet.ParquetWriter(path, table.schema, compression="zstd") as writer:
        for _ in range(80):
            writer.write_table(table)


def short_array(path):
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (1 << 36, 2)})


MODELS = {
    "large text": (sparse(b"{", 1 << 31), "limit of 1 GiB"),
    "large archive": (sparse(b"PK\x03\x04", 1 << 35), "limit of 16 GiB"),
    "gzip bomb": (lambda path: path.write_bytes(bomb(b"[", b" ")), "limit of 512 MiB"),
    "zip bomb": (zip_bomb, "limit of 512 MiB"),
    "deep JSON": (lambda path: path.write_text("[" * 50_000_000), "limit of 250,000"),
    "deep text": (lambda path: path.write_text("(" * 50_000_000), "limit of 250,000"),
    "many variables": (lambda path: path.write_text("Bernoulli(V999999999|p=0.5)"), "16,777,215"),
    "many nodes": (lambda path: path.write_text("jpc 999999999999\nL 0 0 1\n"), "the file is cut"),
    "many children": (lambda path: path.write_text("jpc 2\nL 0 0 1\nP 1 0 999999999999 0\n"), "expected"),
    "many trials": (lambda path: path.write_text("jpc 1\nB 0 0 1 999999999999 -1\n"), "100,?000"),
    "many segments": (lambda path: path.write_bytes(b"\0\0\0\0\xff\xff\xff\xff"), "is cut"),
    "many categories": (
        lambda path: path.write_text(
            json.dumps(
                {"format": "gcw-circuit-v1", "root": 0}
                | {"nodes": [{"id": 0, "kind": "discrete_logistic", "scope": [0], "mu": 0, "s": 1, "num_cats": 10**12}]}
            )
        ),
        "65,536",
    ),
}
TABLES = {
    "long.csv.gz": (lambda path: path.write_bytes(bomb(b"a,b\n", b"1" * 60_000 + b",2\n")[: 1 << 20]), "512 MiB"),
    "empty.csv.gz": (lambda path: path.write_bytes(bomb(b"a,b\n1,2\n", b",\n")), "empty cells"),
    "line.csv.gz": (lambda path: path.write_bytes(bomb(b"", b"1,")), "longer than 1 MiB"),
    "wide.csv": (lambda path: path.write_bytes(b"1," * 400_000), "32,768 columns"),
    "cell.csv.gz": (lambda path: path.write_bytes(bomb(b"a,b\n1,2\n3,", b"1")), "longer than 1 MiB"),
    "bomb.parquet": (parquet_bomb, "512 MiB"),
    "short.npy": (short_array, "greater than file size"),
}


def assert_refused(arguments, message):
    done = subprocess.run([sys.executable, "-c", CAPPED, *arguments], capture_output=True, text=True)
    assert done.returncode == 2, done.stderr[-2000:]
    assert re.search(message, done.stderr), done.stderr[:2000]


@pytest.mark.slow
@pytest.mark.parametrize("case", MODELS)
def test_a_model_past_a_limit(tmp_path, case):
    write, message = MODELS[case]
    write(path := tmp_path / "model")
    assert_refused(["inspect", path], message)


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLES)
def test_a_table_past_a_limit(tmp_path, name):
    write, message = TABLES[name]
    write(path := tmp_path / name)
    assert_refused(["learn", path, "-o", tmp_path / "model.spnz"], message)


@pytest.mark.parametrize("format", model_files.WRITERS)
def test_the_files_whose_loading_is_timed_hold_their_mixture(tmp_path, format):
    p = model_files.coins(100)
    model_files.write(path := tmp_path / "model", format, p)
    assert spn.reference.log_likelihood(spn.load(path), np.ones(16)) == pytest.approx(np.log(np.prod(p, 1).mean()))


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("path", sorted(targets.HERE.glob("found/*/*")), ids=lambda path: path.name)
def test_what_the_fuzzer_found(path):
    """The target asserts, and lets through any error that is not the product's own."""
    getattr(targets, path.parent.name)(path)
