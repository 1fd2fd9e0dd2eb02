"""Numbers, lists and dictionaries as Python and NumPy print them, which is how SPFlow writes many values."""

import re
import reprlib
from typing import Any

from spncompile.errors import FormatError
from spncompile.formats.limits import check_nesting

_WRAPPER = re.compile(r"\b(?:np\.\w+|array)\(|(?:dtype=\w+)?\)")
_TOKEN = re.compile(r"[\[\]{}]|[^\s,:\[\]{}]+")


def printed_value(text: str) -> Any:
    """Reads `0.5`, `[0.2 0.8]`, `[np.float64(0.2), np.float64(0.8)]`, `{10.0: 1.0}` and nested lists."""
    if "..." in text:
        raise FormatError("information was lost when the file was written: NumPy put '...' for part of a long list")
    opened: list[tuple[str, list[Any]]] = [("", [])]
    try:
        for token in _TOKEN.findall(_WRAPPER.sub(" ", text)):
            if token in "[{":
                opened.append((token, []))
                check_nesting(len(opened))
            elif (brackets := opened[-1][0] + token) in ("[]", "{}"):
                items = opened.pop()[1]
                opened[-1][1].append(items if brackets == "[]" else dict(zip(items[::2], items[1::2], strict=True)))
            else:
                opened[-1][1].append(float(token))
        ((_, (value,)),) = opened
    except (TypeError, ValueError):
        raise FormatError(f"{reprlib.repr(text)} is not a number or a list of numbers") from None
    return value
