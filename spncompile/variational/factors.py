"""A graphical model that is given in Python, as pairs of a scope and a table."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from spncompile.errors import InputError
from spncompile.formats.uai import LARGEST_SCOPE, MOST_ENTRIES, MOST_VARIABLES, Factor
from spncompile.rows import whole_number

Tables = Iterable[tuple[Sequence[int], ArrayLike]]


def checked(tables: Tables) -> tuple[int, list[Factor]]:
    """The number of variables, and the factors, within the same limits as a file's."""
    if not isinstance(tables, Iterable):
        raise InputError(f"a model is a UAI file's path or a list of (scope, table), not a {type(tables).__name__}")
    factors, entries = [], 0
    for number, pair in enumerate(tables):
        try:
            factors.append(_factor(*pair))
        except InputError as error:
            raise InputError(f"factor {number}: {error}") from None
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"factor {number} must be a pair of a list of variables and a table of numbers") from None
        if (entries := entries + factors[-1].logs.size) > MOST_ENTRIES:
            raise InputError(f"with factor {number}, the tables are over the limit of {MOST_ENTRIES:,} entries")
    variables = 1 + max((variable for factor in factors for variable in factor.scope), default=-1)
    if not 1 <= variables <= MOST_VARIABLES:
        raise InputError(f"a model must have from 1 to {MOST_VARIABLES:,} variables, not {variables:,}")
    return variables, factors


def _factor(variables: Sequence[int], table: ArrayLike) -> Factor:
    scope, entries = tuple(whole_number("a variable", variable) for variable in variables), np.asarray(table, float)
    if len(scope) > LARGEST_SCOPE:
        raise InputError(f"its {len(scope)} variables are over the limit of {LARGEST_SCOPE}")
    if len(set(scope)) < len(scope):
        raise InputError(f"its scope, {scope}, has a variable twice")
    if entries.shape not in (shape := (2,) * len(scope), (2 ** len(scope),)):
        raise InputError(f"the variables are binary, so its table must have the shape {shape}, not {entries.shape}")
    if len(bad := np.flatnonzero(~((entries > 0) & (entries < np.inf)))):
        raise InputError(f"entry {bad[0]} is {entries.flat[bad[0]]:g}, but every entry must be positive and finite")
    return Factor(scope, np.log(entries).reshape(shape))
