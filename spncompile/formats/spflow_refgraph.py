"""SPFlow's reference-graph text, which SPNC's `.spn` files use: one labelled entry per node, the root first."""

import re
from typing import NamedTuple

from spncompile.circuit import Builder, Circuit
from spncompile.errors import FormatError
from spncompile.formats.draft import Features, faults_at, line_and_column, linked
from spncompile.formats.spflow_leaves import LEAF, WEIGHT, LeafReader, unexpected

_LABEL = r"[A-Za-z]+Node_[0-9]+"

START = re.compile(rf"\s*{_LABEL}\s")

_ENTRY = re.compile(
    rf"(?P<label>{_LABEL})\s+"
    rf"(?:(?P<kind>Sum|Product)Node\((?P<terms>[^{{}}]*)\)\s*\{{|(?P<leaf>{LEAF}))(?P<closing>[\s}}]*)"
)
_TERM = re.compile(rf"\s*(?:{WEIGHT}\s*\*\s*)?(?P<child>{_LABEL})\s*")


class _Entry(NamedTuple):
    children: list[str]
    weights: list[float]  # none for a product
    leaf: str | None


def read(text: str, features: Features) -> Circuit:
    body, _, last_line = text.rstrip().rpartition("\n")
    if last_line.lstrip().startswith("#"):  # the names of the columns
        text, features = body, features or [name.strip() for name in last_line.partition("#")[2].split(";")]
    leaves = LeafReader(features)

    def add(builder: Builder, entry: _Entry, children: list[int]) -> int:
        if entry.leaf:
            return leaves.add(builder, entry.leaf)
        return builder.sum(children, entry.weights) if entry.weights else builder.product(children)

    entries = _entries(text)
    draft, root = linked(((label, e.children, e) for label, e in entries.items()), next(iter(entries)), add)
    return draft.finish(root, features)


def _entries(text: str) -> dict[str, _Entry]:
    """By label. A shared node is repeated once per path."""
    entries: dict[str, _Entry] = {}
    offset, depth = len(text) - len(text.lstrip()), 0
    with faults_at(lambda: line_and_column(text, offset)):
        while offset < len(text) or depth or not entries:
            if not (found := _ENTRY.match(text, offset)):
                raise unexpected(text, offset, "a complete node" + " or '}'" * bool(depth))
            entry = _Entry([], [], found["leaf"]) if found["leaf"] else _inner_node(found)
            if _without_layout(entries.setdefault(found["label"], entry)) != _without_layout(entry):
                raise FormatError(
                    f"the label {found['label']} is given to different nodes: call SPFlow's assign_ids before writing"
                )
            if (depth := depth + bool(found["kind"]) - found["closing"].count("}")) < 0:
                raise FormatError("this node is followed by a '}' too many")
            offset = found.end()
    return entries


def _inner_node(found: re.Match[str]) -> _Entry:
    entry, is_sum = _Entry([], [], None), found["kind"] == "Sum"
    for text in found["terms"].split(","):
        if not (term := _TERM.fullmatch(text)) or bool(term["weight"]) != is_sum:
            raise FormatError(f"expected {'a weight, * and ' * is_sum}a child's label, but found {text.strip()[:30]!r}")
        entry.children.append(term["child"])
        if is_sum:
            entry.weights.append(float(term["weight"]))
    return entry


def _without_layout(entry: _Entry) -> tuple[list[str], list[float], list[str]]:
    """A list that wraps is indented by the depth at which its leaf is repeated."""
    return entry.children, entry.weights, (entry.leaf or "").split()
