"""SPFlow's equation text, such as `(0.4*(Bernoulli(V0|p=0.1) * ...) + 0.6*(...))`.

The text has no ids and repeats a shared node once per path, so equal nodes are merged.
"""

import re
from dataclasses import dataclass, field
from functools import cache, partial

from spncompile.circuit import Circuit
from spncompile.errors import FormatError
from spncompile.formats.draft import Draft, Features, faults_at, line_and_column
from spncompile.formats.limits import check_nesting
from spncompile.formats.spflow_leaves import LEAF, WEIGHT, LeafReader, unexpected

START = re.compile(r"\s*(?:\(|[A-Za-z]+\(|[0-9.][-+0-9.eE]*\s*\*)")

_OPERAND = re.compile(rf"(?:{WEIGHT}\s*\*\s*)?(?:\(\s*|(?P<leaf>{LEAF})\s*)")
_OPERATOR = re.compile(r"([*+)]|\Z)\s*")


@dataclass(slots=True)
class _Bracket:
    """A sum of terms, each a weight and a product. Either level may be trivial."""

    offset: int
    weights: list[float] = field(default_factory=list)
    terms: list[list[int]] = field(default_factory=lambda: [[]])


class _Parser:
    def __init__(self, text: str, features: Features) -> None:
        self.draft: Draft[int] = Draft(partial(line_and_column, text))
        self._text = text
        self._offset = len(text) - len(text.lstrip())
        self._opened = [_Bracket(self._offset)]
        self.draft.at(self._offset)
        self._leaf = cache(partial(LeafReader(features).add, self.draft))
        self._product, self._sum = cache(self.draft.product), cache(self.draft.sum)

    def parse(self) -> int:
        while True:
            self._read_up_to_a_leaf()
            while (operator := self._read_operator()) == ")":
                node = self._close()
                self._opened[-1].terms[-1].append(node)
            if operator == "+":
                self._opened[-1].terms.append([])
            elif not operator:
                return self._close()

    def _read_up_to_a_leaf(self) -> None:
        while True:
            if not (operand := _OPERAND.match(self._text, self._offset)):
                raise self._unexpected("a weight, a bracket or a complete leaf")
            bracket, (weight, leaf) = self._opened[-1], operand.groups()
            if weight:
                if bracket.terms[-1]:
                    raise self._unexpected("a bracket or a leaf")
                bracket.weights.append(float(weight))
            self._offset = operand.end()
            if leaf:
                self.draft.at(operand.start("leaf"))
                bracket.terms[-1].append(self._leaf(leaf))
                return
            self._opened.append(_Bracket(self._text.rindex("(", 0, self._offset)))
            check_nesting(len(self._opened))

    def _read_operator(self) -> str:
        """Empty at the end of the file."""
        operator, nested = _OPERATOR.match(self._text, self._offset), len(self._opened) > 1
        if not operator or operator[1] == ("" if nested else ")"):
            raise self._unexpected("'*', '+' or " + ("')'" if nested else "the end of the file"))
        self._offset = operator.end()
        return operator[1]

    def _close(self) -> int:
        bracket = self._opened.pop()
        self.draft.at(bracket.offset)
        terms = tuple(term[0] if len(term) == 1 else self._product(tuple(term)) for term in bracket.terms)
        if len(terms) == 1 and not bracket.weights:
            return terms[0]
        if len(terms) != len(bracket.weights):
            raise FormatError(f"each term of a sum needs a weight, but {len(terms)} terms have {len(bracket.weights)}")
        return self._sum(terms, tuple(bracket.weights))

    def _unexpected(self, expected: str) -> FormatError:
        self.draft.at(self._offset)
        return unexpected(self._text, self._offset, expected)


def read(text: str, features: Features) -> Circuit:
    parser = _Parser(text, features)
    with faults_at(parser.draft.here):
        root = parser.parse()
    return parser.draft.finish(root, features)
