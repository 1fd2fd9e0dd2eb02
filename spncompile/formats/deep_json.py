"""Deeply nested JSON. The standard parser recurses, and gives up at a circuit about 300 nodes deep."""

import json
import re
from typing import Any

from spncompile.errors import FormatError
from spncompile.formats.draft import line_and_column
from spncompile.formats.limits import check_nesting

_SPACE = re.compile(r"[ \t\n\r]*")
_DECODER = json.JSONDecoder()


def parse_json(text: str) -> Any:
    try:
        try:
            return json.loads(text)
        except RecursionError:
            return _parse_with_a_stack(text)
    except json.JSONDecodeError as error:
        problem = "the file ends too early" if error.pos >= len(text.rstrip()) else error.msg.removesuffix(" at")
        raise FormatError(f"{line_and_column(text, error.pos)}: invalid JSON: {problem}") from None
    except FormatError:
        raise
    except ValueError:
        raise FormatError("the JSON holds an integer with thousands of digits") from None


def _parse_with_a_stack(text: str) -> Any:
    """Handles the brackets here, and leaves strings and numbers to the standard parser."""
    position = 0

    def take(symbol: str) -> bool:
        nonlocal position
        position = _SPACE.match(text, position).end()  # type: ignore[union-attr]  # it matches everywhere
        found = text.startswith(symbol, position)
        position += len(symbol) * found
        return found

    def require(holds: bool, expected: str) -> None:
        if not holds:
            raise json.JSONDecodeError(f"Expecting {expected}", text, position)

    def value() -> Any:
        """A scalar, or a container that is yet to be filled."""
        nonlocal position
        if take("["):
            return []
        if take("{"):
            return {}
        scalar, position = _DECODER.raw_decode(text, position)
        return scalar

    opened = [document := value()]
    while opened:
        container = opened[-1]
        if take("]" if isinstance(container, list) else "}"):
            opened.pop()
            continue
        require(not container or take(","), "',' delimiter")
        item = value()
        if isinstance(container, list):
            container.append(item)
        else:
            require(isinstance(item, str) and take(":"), "a property name and ':'")
            key, item = item, value()
            container[key] = item
        if isinstance(item, list | dict):
            opened.append(item)
            check_nesting(len(opened))
    require(take("") and position == len(text), "the end of the file")
    return document
