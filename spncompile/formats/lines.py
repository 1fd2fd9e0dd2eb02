"""What PSDD and `.jpc` files share: a header, then a line `LETTER id vtree ...` per node, children first."""

import math
import re
from collections.abc import Callable, Iterable, Mapping

from spncompile.circuit import Circuit
from spncompile.circuit.normalise import ROUNDING
from spncompile.errors import Error, FormatError
from spncompile.formats.draft import Draft, Features, faults_at
from spncompile.leaves import Indicator

HEADER = re.compile(r"(?:\s*c(?:[ \t].*)?\n)*\s*(?P<format>psdd|jpc|vtree)[ \t]+(?P<count>[0-9]{1,18})[ \t]*$", re.M)

Rule = tuple[str, Callable[[list[str]], int]]  # the fields that follow `id vtree`, in words, and what adds their node


class LineReader:
    def __init__(self) -> None:
        self.draft: Draft[int] = Draft("line {}".format)
        self.nodes: dict[str, int] = {}  # by id
        self.variables = 0  # the highest that any line mentions
        self._weights: list[float] | None = None  # of the latest node

    def read(self, text: str, rules: Mapping[str, Rule]) -> int:
        """Adds every node and returns the last, which is the root."""
        header = HEADER.match(text)
        assert header
        draft, nodes = self.draft, self.nodes
        first = text.count("\n", 0, header.end()) + 1
        draft.at(first)
        with faults_at(draft.here):
            for line, fields in enumerate(map(str.split, text[header.end() :].split("\n")), first):
                if not fields or fields[0] == "c":
                    continue
                draft.at(line)
                if fields[0] not in rules:
                    raise FormatError(f"a line must start with c, {', '.join(rules)}, not with {fields[0][:30]!r}")
                syntax, add = rules[fields[0]]
                self._weights = None
                try:
                    if fields[1] in nodes:
                        raise FormatError(f"node {fields[1]} is defined twice")
                    nodes[fields[1]] = root = add(fields[3:])
                except Error:
                    raise
                except KeyError as child:
                    raise FormatError(f"the child {child} is not defined on an earlier line") from None
                except (IndexError, ValueError):
                    raise FormatError(f"expected '{fields[0]} id vtree {syntax}'") from None
                except OverflowError:
                    raise FormatError("a number is too large") from None
            if not nodes:
                raise FormatError("the file ends after its header")
            if text[-1] != "\n" and self._weights and abs(sum(self._weights) - 1) > ROUNDING:
                raise FormatError("the file seems cut: it ends without a newline, in weights that do not sum to one")
        return root

    def finish(self, root: int, features: Features) -> Circuit:
        return self.draft.finish(root, features, self.variables)

    def scope(self, variable: str) -> list[int]:
        if (number := int(variable)) < 1:
            raise FormatError(f"variables count from 1, so there is no variable {number}")
        self.variables = max(self.variables, number)
        return [number - 1]

    def literal(self, fields: list[str]) -> int:
        (literal,) = fields
        return self.draft.leaf(Indicator, self.scope(literal.removeprefix("-")), [literal[0] != "-"])

    def weights(self, logarithms: Iterable[str]) -> list[float]:
        self._weights = list(map(math.exp, map(float, logarithms)))
        return self._weights


def counted(fields: list[str], width: int) -> list[str]:
    """The fields that follow a count of items, each `width` fields long."""
    if int(fields[0]) * width != len(fields) - 1:
        raise ValueError
    return fields[1:]
