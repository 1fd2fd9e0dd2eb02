"""SPNC's binary files: one Cap'n Proto message, holding a model or a query about one. Its leaves are SPFlow's."""

import re
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from spncompile.circuit import Builder, Circuit
from spncompile.errors import FormatError
from spncompile.formats.conventions import spflow_leaf
from spncompile.formats.draft import Features, linked

START = re.compile(rb".[\0\1]\0\0", re.DOTALL)  # there is no magic number, but the count of segments is below 512


@cache
def schema() -> Any:
    import capnp

    return capnp.SchemaParser().load(str(Path(__file__).with_suffix(".capnp")))


def read(data: bytes, features: Features) -> Circuit:
    from capnp import KjException

    _check_length(data)
    try:
        # Each word is read about once, so this limit, eight times the size, stops only pointers that repeat content.
        with schema().Message.from_bytes(data, traversal_limit_in_words=len(data)) as message:
            model = message.query.joint.model if message.which() == "query" else message.model
            draft, root = linked(_definitions(model), model.root, _add)
            return draft.finish(root, features, model.columns)
    except KjException as error:
        raise FormatError(f"this Cap'n Proto message is not an SPNC model: {error.description}") from None


def _check_length(data: bytes) -> None:
    segments = int.from_bytes(data[:4], "little") + 1
    length = 8 * (segments // 2 + 1)
    if length <= len(data):
        length += 8 * sum(struct.unpack_from(f"<{segments}I", data, 4))
    if length != len(data):
        problem = "is cut" if length > len(data) else "holds more than one message"
        raise FormatError(f"this Cap'n Proto file {problem}: it has {len(data):,} bytes, and announces {length:,}")


def _definitions(model: Any) -> Iterator[tuple[int, list[int], tuple[str, Any]]]:
    for node in model.nodes:
        body = getattr(node, kind := node.which())
        yield node.id, list(body.children) if kind in ("sum", "product") else [], (kind, body)


def _add(builder: Builder, definition: tuple[str, Any], children: list[int]) -> int:
    kind, body = definition
    parameters: dict[str, Any]
    match kind:
        case "product":
            return builder.product(children)
        case "sum":
            return builder.sum(children, list(body.weights))
        case "gaussian":
            parameters = {"mean": body.mean, "stdev": body.stdev}
        case "categorical":
            parameters = {"p": list(body.p)}
        case _:
            breaks = list(body.breaks)
            if len(set(breaks)) < len(breaks):
                raise FormatError("information was lost when the file was written: breaks were truncated to integers")
            parameters = {"breaks": breaks, "densities": list(body.densities), "bin_repr_points": list(body.points)}
    return spflow_leaf(builder, kind.capitalize(), [body.column], parameters)
