"""Binary graphical models in the format of the UAI competitions: a header, the factors' scopes, then their tables."""

import math
import os
import re
import sys
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spncompile.arrays import Floats
from spncompile.errors import FormatError
from spncompile.formats.draft import faults_at, line_and_column
from spncompile.formats.loading import content, decoded

MOST_VARIABLES = 100_000
MOST_ENTRIES = 1 << 20  # of all tables together
LARGEST_SCOPE = 12

_WORD = re.compile(r"#.*|([^\s#]+)")
_COUNT = re.compile(r"[0-9]+")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?")


class Factor(NamedTuple):
    scope: tuple[int, ...]
    logs: Floats  # of its table, with an axis per variable of the scope


def load(path: str | os.PathLike[str]) -> tuple[int, list[Factor]]:
    """The number of variables, and the factors. The file may be gzipped."""
    with faults_at(lambda: os.fspath(path)):
        words = _Words(decoded(content(Path(path))[0], "not a UAI model"))
        with faults_at(words.here):
            return _read(words)


class _Words:
    def __init__(self, text: str) -> None:
        self._text, self._offset = text, 0
        self._matches = (match for match in _WORD.finditer(text) if match[1])

    def here(self) -> str:
        return line_and_column(self._text, self._offset)

    def next(self) -> str | None:
        if match := next(self._matches, None):
            self._offset = match.start()
        return match and match[1]

    def expect(self, what: str, pattern: re.Pattern[str]) -> str:
        if (word := self.next()) is None:
            raise FormatError(f"the file ends here, without {what}")
        if not pattern.fullmatch(word):
            hint = "; the decimal mark is a point, and spaces separate numbers" * ("," in word)
            raise FormatError(f"expected {what}, not {word[:30]!r}{hint}")
        return word

    def count(self, what: str, most: int = sys.maxsize) -> int:
        word = self.expect(what, _COUNT)
        if float(word) > most:
            raise FormatError(f"{what} is {word[:30]}, which is over the limit of {most:,}")
        return int(float(word))


def _read(words: _Words) -> tuple[int, list[Factor]]:
    words.expect("MARKOV or BAYES", re.compile("MARKOV|BAYES", re.IGNORECASE))
    if not (variables := words.count("the number of variables", MOST_VARIABLES)):
        raise FormatError("the model has no variables")
    for variable in range(variables):
        if (states := words.count(f"the number of states of variable {variable}")) != 2:
            raise FormatError(f"variable {variable} is not binary: its number of states is {states}")
    scopes, entries = [], 0
    for factor in range(words.count("the number of factors", MOST_ENTRIES)):
        scopes.append(_scope(words, factor, variables))
        if (entries := entries + 2 ** len(scopes[-1])) > MOST_ENTRIES:
            raise FormatError(f"with factor {factor}, the tables are over the limit of {MOST_ENTRIES:,} entries")
    factors = [Factor(scope, _table(words, factor, len(scope))) for factor, scope in enumerate(scopes)]
    if word := words.next():
        raise FormatError(f"expected the end of the file after {len(factors)} tables, not {word[:30]!r}")
    return variables, factors


def _scope(words: _Words, factor: int, variables: int) -> tuple[int, ...]:
    scope: list[int] = []
    for _ in range(words.count(f"the number of variables of factor {factor}", LARGEST_SCOPE)):
        if (variable := words.count(f"a variable of factor {factor}")) >= variables:
            raise FormatError(f"factor {factor} has variable {variable}, but they count from 0 to {variables - 1}")
        if variable in scope:
            raise FormatError(f"factor {factor} has variable {variable} twice")
        scope.append(variable)
    return tuple(scope)


def _table(words: _Words, factor: int, arity: int) -> Floats:
    """The last variable changes fastest."""
    if (entries := words.count(f"the number of entries of factor {factor}")) != 2**arity:
        raise FormatError(f"the scope of factor {factor} calls for {2**arity} entries, not {entries}")
    return np.reshape([_log(words, f"entry {entry} of factor {factor}") for entry in range(entries)], (2,) * arity)


def _log(words: _Words, what: str) -> float:
    word = words.expect(f"a number for {what}", _NUMBER)
    if sys.float_info.min <= (entry := float(word)) < math.inf:
        return math.log(entry)
    if (exact := Decimal(word)) <= 0:
        raise FormatError(f"{what} is {'negative' if exact else 'zero'}, but every entry must be positive")
    return float(exact.ln())  # beyond the range in which floats have all their digits
