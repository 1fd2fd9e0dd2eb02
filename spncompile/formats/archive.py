"""The container of a .spnz file: a ZIP archive of a JSON header and flat arrays, as raw little-endian values."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from spncompile.arrays import Array, Floats
from spncompile.errors import FormatError
from spncompile.formats.deep_json import parse_json
from spncompile.formats.draft import faults_at
from spncompile.formats.fields import typed
from spncompile.formats.limits import check_expansion
from spncompile.network import Network

HEADER = "spnz.json"

_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, OSError, OverflowError, RuntimeError, ValueError


@dataclass
class Archive:
    """An array's member is named after it and its type, as in `links.i4`."""

    header: dict[str, Any]
    members: dict[str, bytes] = field(default_factory=dict)

    @staticmethod
    def read(data: bytes) -> Archive:
        members = _unpack(data)
        if HEADER not in members:
            raise FormatError(f"this ZIP archive is not a .spnz file: it has no {HEADER}")
        with faults_at(lambda: HEADER):
            return Archive(parse_json(members.pop(HEADER).decode(errors="replace")), members)

    def write(self, stream: IO[bytes]) -> None:
        with zipfile.ZipFile(stream, "w") as archive:
            for name, content in {HEADER: json.dumps(self.header).encode(), **self.members}.items():
                archive.writestr(_member(name), content)

    def put(self, name: str, code: str, values: ArrayLike) -> None:
        self.members[f"{name}.{code}"] = np.asarray(values, f"<{code}").tobytes()

    def array(self, name: str, code: str, shape: tuple[int, ...] | None = None) -> Array:
        content, stored = self.members.get(f"{name}.{code}"), np.dtype(f"<{code}")
        if content is None or len(content) % stored.itemsize:
            raise FormatError(f"the archive must hold {name}.{code}, an array of {stored.name}")
        values = np.frombuffer(content, stored).astype(code, copy=False)
        try:
            return values if shape is None else values.reshape(shape)
        except ValueError:
            raise FormatError(f"{name}.{code} has {len(values):,} values, which do not fit the shape {shape}") from None

    def put_reals(self, name: str, values: Floats) -> None:
        """As float32, if that loses nothing."""
        with np.errstate(over="ignore"):
            self.put(name, "f4" if (values.astype(np.float32) == values).all() else "f8", values)

    def reals(self, name: str, shape: tuple[int, ...]) -> Floats:
        with np.errstate(invalid="ignore"):  # a signalling NaN
            return self.array(name, "f4" if f"{name}.f4" in self.members else "f8", shape).astype(float)

    def put_network(self, name: str, network: Network) -> None:
        """The header has its widths, under its name."""
        self.header[name] = network.widths
        for at, (weights, biases) in enumerate(network.layers):
            self.put_reals(f"{name}_weights_{at}", weights)
            self.put_reals(f"{name}_biases_{at}", biases)

    def network(self, name: str) -> Network:
        with faults_at(lambda: HEADER):
            widths = typed(self.header, name, list)
            if not all(type(width) is int and width > 0 for width in widths):
                raise FormatError(f"{name!r} must list the widths of a network's layers")
        layers = [
            (self.reals(f"{name}_weights_{at}", (width, widths[at])), self.reals(f"{name}_biases_{at}", (width,)))
            for at, width in enumerate(widths[1:])
        ]
        return Network.of(layers)


def _member(name: str) -> zipfile.ZipInfo:
    """With a fixed date and system, and stored uncompressed, because builds of zlib differ in their output."""
    member = zipfile.ZipInfo(name)
    member.create_system, member.external_attr = 3, 0o644 << 16
    return member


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
