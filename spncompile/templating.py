"""Fills in the file skeletons of templates/."""

import re
from functools import cache
from typing import Any

import jinja2

from spncompile import __version__, resources


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values, version=__version__)


def comment_text(text: str) -> str:
    """A user's text as printable ASCII that cannot end, open or continue a C comment."""
    return re.sub(r"[^ -~]|[*?\\]", lambda match: f"<U+{ord(match[0]):04X}>", text)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(resources.folder("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["comment_text"] = comment_text
    return environment
