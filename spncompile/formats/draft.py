"""What all readers share: a builder that remembers where in the file each node came from."""

import reprlib
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from spncompile.circuit import Builder, Circuit, post_order
from spncompile.errors import CircuitError, FormatError

Features = Sequence[str] | None
Place = TypeVar("Place")
Definition = TypeVar("Definition")


@contextmanager
def faults_at(place: Callable[[], str]) -> Iterator[None]:
    """Puts a place in front of the message of any fault found inside the block."""
    try:
        yield
    except (CircuitError, FormatError) as error:
        raise type(error)(f"{place()}: {error}") from None


def line_and_column(text: str, offset: int) -> str:
    line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
    return f"line {line}, column {column}"


class Draft(Builder, Generic[Place]):
    """A place is anything cheap, such as an offset; `describe` puts it into words only if a message needs it."""

    def __init__(self, describe: Callable[[Place], str]) -> None:
        super().__init__()
        self._describe = describe
        self._places: list[Place] = []
        self._first_nodes: list[int] = []

    def at(self, place: Place) -> None:
        """The nodes added and the faults found from now on belong to this place."""
        self._places.append(place)
        self._first_nodes.append(self._count)

    def here(self) -> str:
        return self._describe(self._places[-1])

    def finish(self, root: int, features: Features, variables: int = 0) -> Circuit:
        def locate(node: int) -> str:
            return self._describe(self._places[bisect_right(self._first_nodes, node) - 1])

        return self.build([root], features=features, variables=variables, locate=locate)


def linked(
    definitions: Iterable[tuple[Hashable, Sequence[Any], Definition]],
    root: Hashable,
    add: Callable[[Builder, Definition, list[int]], int],
) -> tuple[Draft[Hashable], int]:
    """Adds nodes that are listed in any order as (id, children's ids, definition). Returns the root's number too."""
    children: dict[Hashable, Sequence[Any]] = {}
    definition_of: dict[Hashable, Definition] = {}
    for key, below, definition in definitions:
        if key in children:
            raise FormatError(f"node {key} is defined twice")
        children[key], definition_of[key] = below, definition
    if root not in children:
        raise FormatError(f"the root, node {root}, is not defined")
    for key, below in children.items():
        for child in below:
            if type(child) is not type(root) or child not in children:
                raise FormatError(f"node {key} has a child that is not defined, {reprlib.repr(child)}")

    draft: Draft[Hashable] = Draft("node {}".format)
    added: dict[Hashable, int] = {}
    order = list(post_order([root], children.__getitem__))
    with faults_at(draft.here):
        for key in order:
            draft.at(key)
            added[key] = add(draft, definition_of[key], [added[child] for child in children[key]])
    return draft, added[root]
