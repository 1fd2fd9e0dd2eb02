"""Our own format. An `Archive` holds a circuit's arrays or, if its header names another kind of model, that one's."""

import os
import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spncompile.circuit import Circuit, as_circuit
from spncompile.circuit.builder import checked
from spncompile.circuit.conditioning import Input
from spncompile.circuit.validate import check_features
from spncompile.conditional import condition
from spncompile.errors import FormatError, InputError, UnsupportedError
from spncompile.files import replacing
from spncompile.formats.archive import HEADER, Archive
from spncompile.formats.draft import Features, faults_at
from spncompile.formats.fields import field, typed
from spncompile.hyper import HyperSPN, Regions
from spncompile.leaves import FAMILIES

START = b"PK\x03\x04"
VERSION = 1

_PER_NODE = {"kind": "u1", "link_start": "i8", "link_count": "i8", "parameter_start": "i8", "parameter_count": "i8"}
_TYPES = _PER_NODE | {"links": "i4", "parameters": "f8", "outputs": "i4", "log_partitions": "f8"}


class Kind(NamedTuple):
    """A model that is more, or less, than a circuit's arrays."""

    includes: Callable[[Any], bool]
    write: Callable[[Archive, Any], None]
    read: Callable[[Archive, Features], Any]


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Writes a circuit, an expression or a list of expressions. The same circuit always gives the same bytes."""
    path, archive = Path(path), Archive({"version": VERSION})
    if name := next((name for name, kind in KINDS.items() if kind.includes(model)), None):
        archive.header["kind"] = name
        KINDS[name].write(archive, model)
    else:
        _write_circuit(archive, as_circuit(model))
    if path.suffix != ".spnz":
        raise InputError(f"{path}: models are saved in one format only, so the name must end in .spnz")
    try:
        with replacing(path) as stream:
            archive.write(stream)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None


def read(data: bytes, features: Features) -> Circuit:
    archive = Archive.read(data)
    with faults_at(lambda: HEADER):
        if (version := typed(archive.header, "version", int)) != VERSION:
            advice = ": upgrade spncompile" * (version > VERSION)
            raise FormatError(
                f"the file has format version {version}, and this release reads version {VERSION}{advice}"
            )
        name = typed(archive.header, "kind", str) if "kind" in archive.header else None
        if name is not None and name not in KINDS:
            raise FormatError(f"{reprlib.repr(name)} is not a kind of model that this release knows")
    return (_read_circuit if name is None else KINDS[name].read)(archive, features)


def _write_circuit(archive: Archive, circuit: Circuit) -> None:
    for family in circuit.families:
        if FAMILIES.get(family.__name__) is not family:
            raise UnsupportedError(f"a .spnz file holds only built-in leaves, which {family.__qualname__} is not")
    _write_columns(archive, circuit)
    archive.header["families"] = [family.__name__ for family in circuit.families]
    for name, code in _TYPES.items():
        archive.put(name, code, getattr(circuit, name))


def _read_circuit(archive: Archive, features: Features) -> Circuit:
    with faults_at(lambda: HEADER):
        names = typed(archive.header, "families", list)
        if unknown := [name for name in names if not isinstance(name, str) or name not in FAMILIES]:
            raise FormatError(f"{reprlib.repr(unknown[0])} is not a leaf family that this release knows")
    columns = _read_columns(archive, features)
    arrays: dict[str, Any] = {name: archive.array(name, code) for name, code in _TYPES.items()}
    for group in (_PER_NODE, ("outputs", "log_partitions")):
        if len({len(arrays[name]) for name in group}) > 1:
            raise FormatError(f"the arrays {', '.join(group)} must be equally long")
    return checked(Circuit(**arrays, families=tuple(FAMILIES[name] for name in names), **columns))


def _write_columns(archive: Archive, circuit: Circuit) -> None:
    archive.header |= {"variables": int(circuit.variables), "features": circuit.features}
    if circuit.category_names:
        archive.header["category_names"] = sorted(circuit.category_names.items())


def _read_columns(archive: Archive, features: Features) -> dict[str, Any]:
    """The fields of a circuit that describe a row."""
    header = archive.header
    with faults_at(lambda: HEADER):
        variables = typed(header, "variables", int)
        if features is None and field(header, "features") is not None:
            features = typed(header, "features", list)
        entries = typed(header, "category_names", list) if "category_names" in header else []
        category_names = dict(map(_category_names, entries))
    return {"variables": variables, "features": check_features(features), "category_names": category_names}


def _category_names(entry: Any) -> tuple[int, tuple[str, ...]]:
    match entry:
        case [int(variable), list(names)]:
            return variable, tuple(names)
    raise FormatError(f"{reprlib.repr(entry)} is not a column's number and the names of its categories")


def _write_hyperspn(archive: Archive, circuit: Circuit) -> None:
    hyper: HyperSPN = circuit.compact
    _write_columns(archive, circuit)
    archive.header |= {"replicas": len(hyper.mixture), "units": hyper.regions.units}
    archive.put("orders", "i4", hyper.regions.orders)
    archive.put_reals("embeddings", hyper.embeddings)
    archive.put_reals("mixture", hyper.mixture)
    archive.put_network("decoder", hyper.decoder)


def _read_hyperspn(archive: Archive, features: Features) -> Circuit:
    with faults_at(lambda: HEADER):
        replicas, units = (typed(archive.header, key, int) for key in ("replicas", "units"))
    regions, decoder = Regions(archive.array("orders", "i4", (replicas, -1)), units), archive.network("decoder")
    embeddings, mixture = archive.reals("embeddings", (*regions.slots, -1)), archive.reals("mixture", (replicas,))
    return HyperSPN(regions, embeddings, decoder, mixture).circuit(**_read_columns(archive, features))


def _write_conditional(archive: Archive, circuit: Circuit) -> None:
    assert circuit.conditioning
    _write_circuit(archive, circuit)
    archive.header["inputs"] = circuit.conditioning.inputs
    archive.put_network("network", circuit.conditioning.network)
    archive.put("targets", "i8", circuit.conditioning.targets)


def _read_conditional(archive: Archive, features: Features) -> Circuit:
    circuit = _read_circuit(archive, features)
    if not np.array_equal(circuit.parameters, archive.array("parameters", "f8")):  # the targets would be misplaced
        raise FormatError("the weights and probabilities of a conditional circuit must add up to one")
    with faults_at(lambda: HEADER):
        inputs = list(map(_input, typed(archive.header, "inputs", list)))
    return condition(circuit, archive.network("network"), inputs, archive.array("targets", "i8"))


def _input(entry: Any) -> Input:
    match entry:
        case [int(column), centre, scale, list(values)]:
            return Input(column, centre, scale, tuple(values))
    raise FormatError(f"{reprlib.repr(entry)} is not an input's column, centre, scale and values")


KINDS: dict[str, Kind] = {
    "hyperspn": Kind(lambda model: isinstance(model, Circuit) and bool(model.compact), _write_hyperspn, _read_hyperspn),
    "conditional": Kind(
        lambda model: isinstance(model, Circuit) and bool(model.conditioning), _write_conditional, _read_conditional
    ),
}
