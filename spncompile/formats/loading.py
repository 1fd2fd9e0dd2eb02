"""From a path to a circuit: read the bytes, tell the format from them, and hand over to its reader."""

import gzip
import io
import os
import re
import zlib
from pathlib import Path
from typing import Any

from spncompile.circuit import Circuit
from spncompile.circuit.validate import check_features
from spncompile.errors import FormatError, InputError
from spncompile.formats import (
    deeprob_json,
    jpc,
    lines,
    psdd,
    sparc_json,
    spflow_json,
    spflow_refgraph,
    spflow_text,
    spnc,
    spnz,
)
from spncompile.formats.deep_json import parse_json
from spncompile.formats.draft import Features, faults_at
from spncompile.formats.limits import check_expansion, check_size
from spncompile.memory import collector_paused

_GZIP = b"\x1f\x8b"
_PICKLE = re.compile(rb"\x80[\x02-\x05]|c[\w.]+\n\w+\n[pq(]|\([dl]p[0-9]+\n|[\]}]q[\0\1]")
_TORCH_ARCHIVE = re.compile(rb"PK\x03\x04.{26}[^/]{0,255}/data\.pkl", re.DOTALL)
_JSON = re.compile(r"\s*[{\[]")
_UNKNOWN = (
    "not a model in a known format (.spnz, SPFlow's JSON or text, DeeProb's or sparc's JSON, SPNC's binary, "
    "PSDD, or Juice's .jpc)"
)


def load(path: str | os.PathLike[str], features: Features = None) -> Circuit:
    """Reads a model in any supported format, gzipped or not. `features` names the columns, in order."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"load takes a path, not a {type(path).__name__}; spncompile.convert takes live models")
    name, features = os.fspath(path), check_features(features)
    with faults_at(lambda: name), collector_paused():
        data, gzipped = content(Path(name))
        if _PICKLE.match(data):
            raise _refusal_to_unpickle(f'pickle.load({"gzip." * gzipped}open({name!r}, "rb"))')
        if _TORCH_ARCHIVE.match(data):
            raise _refusal_to_unpickle(f"torch.load({name!r}, weights_only=False)")
        if data.startswith(spnz.START):
            return spnz.read(data, features)
        if spnc.START.match(data):
            return spnc.read(data, features)
        return _read_text(decoded(data, _UNKNOWN), features)


def content(path: Path) -> tuple[bytes, bool]:
    """The file's bytes, and whether they had to be decompressed."""
    try:
        with path.open("rb") as file:
            gzipped, stored = file.peek(2).startswith(_GZIP), os.fstat(file.fileno()).st_size
            check_size(stored, is_archive=file.peek(4).startswith(spnz.START))
            stream, data = gzip.GzipFile(fileobj=file) if gzipped else file, io.BytesIO()
            while data.write(stream.read(1 << 22)):
                check_expansion(data.tell(), stored)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise FormatError(f"the gzip data is cut or damaged: {error}") from None
    except OSError as error:
        raise FormatError(f"cannot be read: {error.strerror}") from None
    return data.getvalue(), gzipped


def _refusal_to_unpickle(call: str) -> FormatError:
    return FormatError(
        "this is a Python pickle, which can run any code when it is opened. If you trust it, convert it where its "
        f'library is installed: spn.save(spn.convert({call}), "model.spnz")'
    )


def decoded(data: bytes, otherwise: str) -> str:
    """`otherwise` says what a file is if it is not text."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FormatError(f"line {line} is not UTF-8 text, so this is {otherwise}") from None


def _read_text(text: str, features: Features) -> Circuit:
    if not text or text.isspace():
        raise FormatError("the file is empty")
    if _JSON.match(text):
        return _read_json(parse_json(text), features)
    if spflow_refgraph.START.match(text):
        return spflow_refgraph.read(text, features)
    if spflow_text.START.match(text):
        return spflow_text.read(text, features)
    if header := lines.HEADER.match(text):
        if header["format"] == "vtree":
            raise FormatError("a vtree has no probabilities: load the .psdd or .jpc file that goes with it")
        return (
            psdd.read(text, features) if header["format"] == "psdd" else jpc.read(text, features, int(header["count"]))
        )
    if text.lstrip().startswith(("MARKOV", "BAYES")):
        raise FormatError("this is a graphical model, not a circuit: 'spncompile bound' fits a circuit to it")
    if text.startswith("version https://git-lfs"):
        raise FormatError("this is a Git LFS pointer, not the model: fetch the file with 'git lfs pull'")
    raise FormatError(f"{_UNKNOWN}: it starts with {text.lstrip()[:30]!r}")


def _read_json(document: Any, features: Features) -> Circuit:
    match document:
        case {"format": _, "nodes": _}:
            return sparc_json.read(document, features)
        case {"nodes": _}:
            return deeprob_json.read(document, features)
        case dict() if len(document) == 1:
            return spflow_json.read(document, features)
    raise FormatError(f"valid JSON, but {_UNKNOWN}")
