"""Our own format: a ZIP archive of a JSON header and the circuit's arrays, as raw little-endian values."""

import io
import json
import os
import reprlib
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from spncompile.arrays import Array
from spncompile.circuit import Circuit, as_circuit
from spncompile.circuit.builder import checked
from spncompile.circuit.validate import check_features
from spncompile.errors import FormatError, InputError, UnsupportedError
from spncompile.files import replacing
from spncompile.formats.deep_json import parse_json
from spncompile.formats.draft import Features, faults_at
from spncompile.formats.fields import field, typed
from spncompile.formats.limits import check_expansion
from spncompile.leaves import FAMILIES

START = b"PK\x03\x04"
VERSION = 1

_HEADER = "spnz.json"
_PER_NODE = {"kind": "u1", "link_start": "i8", "link_count": "i8", "parameter_start": "i8", "parameter_count": "i8"}
_TYPES = _PER_NODE | {"links": "i4", "parameters": "f8", "outputs": "i4", "log_partitions": "f8"}
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, OSError, OverflowError, RuntimeError, ValueError


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Writes a circuit, an expression or a list of expressions. The same circuit always gives the same bytes."""
    path, circuit = Path(path), as_circuit(model)
    if path.suffix != ".spnz":
        raise InputError(f"{path}: models are saved in one format only, so the name must end in .spnz")
    for family in circuit.families:
        if FAMILIES.get(family.__name__) is not family:
            raise UnsupportedError(f"a .spnz file holds only built-in leaves, which {family.__qualname__} is not")
    header: dict[str, Any] = {
        "version": VERSION,
        "variables": int(circuit.variables),
        "features": circuit.features,
        "families": [family.__name__ for family in circuit.families],
    }
    if circuit.category_names:
        header["category_names"] = sorted(circuit.category_names.items())
    try:
        with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
            archive.writestr(_member(_HEADER), json.dumps(header))
            for name, code in _TYPES.items():
                archive.writestr(_member(f"{name}.{code}"), np.asarray(getattr(circuit, name), f"<{code}").tobytes())
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None


def _member(name: str) -> zipfile.ZipInfo:
    """With a fixed date and system, and stored uncompressed, because builds of zlib differ in their output."""
    member = zipfile.ZipInfo(name)
    member.create_system, member.external_attr = 3, 0o644 << 16
    return member


def read(data: bytes, features: Features) -> Circuit:
    members = _unpack(data)
    if _HEADER not in members:
        raise FormatError(f"this ZIP archive is not a .spnz file: it has no {_HEADER}")
    with faults_at(lambda: _HEADER):
        header = parse_json(members[_HEADER].decode(errors="replace"))
        if (version := typed(header, "version", int)) != VERSION:
            advice = ": upgrade spncompile" * (version > VERSION)
            raise FormatError(
                f"the file has format version {version}, and this release reads version {VERSION}{advice}"
            )
        names, variables = typed(header, "families", list), typed(header, "variables", int)
        if unknown := [name for name in names if not isinstance(name, str) or name not in FAMILIES]:
            raise FormatError(f"{reprlib.repr(unknown[0])} is not a leaf family that this release knows")
        if features is None and field(header, "features") is not None:
            features = typed(header, "features", list)
        entries = typed(header, "category_names", list) if "category_names" in header else []
        category_names = dict(map(_category_names, entries))
    arrays = {name: _array(members, name, code) for name, code in _TYPES.items()}
    for group in (_PER_NODE, ("outputs", "log_partitions")):
        if len({len(arrays[name]) for name in group}) > 1:
            raise FormatError(f"the arrays {', '.join(group)} must be equally long")
    families = tuple(FAMILIES[name] for name in names)
    features = check_features(features)
    return checked(
        Circuit(**arrays, families=families, variables=variables, features=features, category_names=category_names)
    )


def _category_names(entry: Any) -> tuple[int, tuple[str, ...]]:
    match entry:
        case [int(variable), list(names)]:
            return variable, tuple(names)
    raise FormatError(f"{reprlib.repr(entry)} is not a column's number and the names of its categories")


def _unpack(data: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            check_expansion(sum(member.file_size for member in members), len(data))
            if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
                raise FormatError("the archive uses a compression method other than deflate")
            return {member.filename: archive.open(member).read(member.file_size) for member in members}
    except FormatError:
        raise
    except _DAMAGE as error:
        raise FormatError(f"the archive is cut or damaged: {error}") from None


def _array(members: dict[str, bytes], name: str, code: str) -> Array:
    content, stored = members.get(f"{name}.{code}"), np.dtype(f"<{code}")
    if content is None or len(content) % stored.itemsize:
        raise FormatError(f"the archive must hold {name}.{code}, an array of {stored.name}")
    return np.frombuffer(content, stored).astype(code, copy=False)
