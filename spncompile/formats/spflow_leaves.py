"""Leaves and weights as both of SPFlow's text formats spell them: `Gaussian(V3|mean=0.0;stdev=1.0)`."""

import re
import reprlib

from spncompile.circuit import Builder
from spncompile.errors import FormatError
from spncompile.formats.conventions import spflow_leaf
from spncompile.formats.draft import Features

# A name may hold anything but a bar; parameters may hold one level of brackets, as in `np.float64(0.5)`.
LEAF = r"[A-Za-z]+\([^|\n]*\|[^()]*(?:\([^()]*\)[^()]*)*\)"
WEIGHT = r"(?:np\.float\d+\()?(?P<weight>[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|nan|inf))\)?"

_NUMBERED = re.compile(r"V([0-9]{1,9})")
_UNNAMED_PARAMETERS = {
    "Histogram": ("breaks", "densities", "bin_repr_points"),
    "PiecewiseLinear": ("x_range", "y_range"),
}
_LOSSES = {
    "CLTREE": "has no list of parents",
    "MultivariateGaussian": "names only its first variable",
}


class LeafReader:
    """Reads the leaves of one file, whose variables are either all numbered (`V3`) or all among the features."""

    def __init__(self, features: Features) -> None:
        self._features = features
        self._columns = {name.strip(): column for column, name in enumerate(features or ())}
        self._by_name: bool | None = True if any(map(_NUMBERED.fullmatch, self._columns)) else None

    def add(self, builder: Builder, text: str) -> int:
        """`text` matches `LEAF`."""
        kind, _, rest = text.partition("(")
        name, _, body = rest[:-1].partition("|")
        if kind in _LOSSES:
            raise FormatError(
                f"information was lost when the file was written: as text, a {kind} {_LOSSES[kind]}; "
                "save the model with SPFlow's to_JSON, or pass the live model to spncompile.convert"
            )
        parts = body.split(";")
        if kind in _UNNAMED_PARAMETERS:
            parameters = dict(zip(_UNNAMED_PARAMETERS[kind], parts, strict=False))
        else:
            parameters = {key.strip(): value for key, _, value in (part.partition("=") for part in parts)}
        if len(parameters) < len(parts):
            raise FormatError(f"this {kind} has a parameter too many")
        return spflow_leaf(builder, kind, [self._column(name.strip())], parameters)

    def _column(self, name: str) -> int:
        """Only `V3` is known to mean column 3. A name such as `x1` comes from a list, where it may stand anywhere."""
        numbered = _NUMBERED.fullmatch(name)
        if self._by_name is None:
            self._by_name = not numbered
        if numbered and not self._by_name:
            return int(numbered[1])
        if self._features is None:
            raise FormatError(
                f"the variable {reprlib.repr(name)} has a name, and the file does not say which column that is: "
                "pass the names of all columns, in order, as features"
            )
        if not self._by_name:
            raise FormatError(f"the variable {reprlib.repr(name)} has a name, but those before it have numbers")
        if name not in self._columns:
            raise FormatError(f"the variable {reprlib.repr(name)} is not among the {len(self._features)} features")
        return self._columns[name]


def unexpected(text: str, offset: int, expected: str) -> FormatError:
    found = text[offset : offset + 30].partition("\n")[0]
    return FormatError(f"expected {expected}, but " + (f"found {found!r}" if found else "the file ends"))
