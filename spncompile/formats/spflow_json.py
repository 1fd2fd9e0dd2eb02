"""SPFlow's JSON: nested objects, each with one key, the node's class. A shared node is written once per path."""

import reprlib
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from spncompile.circuit import Circuit
from spncompile.errors import FormatError
from spncompile.formats.conventions import spflow_leaf
from spncompile.formats.draft import Draft, Features, faults_at
from spncompile.formats.fields import Record, columns, typed, vector

_Place = tuple[Any, int]  # a node's id, and how many nodes start before it in the file


class _Parent(NamedTuple):
    place: _Place
    kind: str
    body: Record
    unread: Iterator[Any]
    children: list[int]


def read(document: Any, features: Features) -> Circuit:
    draft: Draft[_Place] = Draft(_describe)
    by_id: dict[int, tuple[str, Record, int]] = {}

    def add(key: Any, kind: str, body: Record) -> int:
        """Ids need not be unique, so a node is one seen before only if its content is equal too."""
        if type(key) is int and key in by_id and _equal(by_id[key][:2], (kind, body)):
            return by_id[key][2]
        if kind == "Sum":
            node = draft.sum(body["children"], vector(body, "weights"))
        elif kind == "Product":
            node = draft.product(body["children"])
        else:
            node = spflow_leaf(draft, kind, columns(body), body)
        if type(key) is int:
            by_id[key] = kind, body, node
        return node

    positions = count()
    path = [top := _Parent((None, 0), "", {}, iter([document]), [])]
    with faults_at(draft.here):
        while not top.children:
            parent = path[-1]
            for wrapped in parent.unread:
                try:
                    ((kind, body),) = wrapped.items()
                    place = body.get("id"), next(positions)
                except (AttributeError, ValueError):
                    draft.at(parent.place)
                    raise FormatError(f'expected a node such as {{"Sum": {{}}}}, not {reprlib.repr(wrapped)}') from None
                draft.at(place)
                if kind in ("Sum", "Product"):
                    path.append(_Parent(place, kind, body, iter(typed(body, "children", list)), []))
                    break
                parent.children.append(add(place[0], kind, body))
            else:
                draft.at(path.pop().place)
                path[-1].children.append(
                    add(parent.place[0], parent.kind, {**parent.body, "children": parent.children})
                )
    return draft.finish(top.children[0], features)


def _equal(first: object, second: object) -> bool:
    try:
        return first == second
    except RecursionError:  # in a field that is nested too deeply; leaving the nodes apart is always right
        return False


def _describe(place: _Place) -> str:
    key, position = place
    if type(key) is int and (key or not position):
        return f"node {key}"
    return f"node number {position + 1} in the file" if position else "the root"  # a model built by hand has no ids
