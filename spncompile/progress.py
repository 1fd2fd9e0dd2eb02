"""Progress bars, which only a terminal sees."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(
    steps: Iterable[Any] | None, description: str, total: float | None = None, unit: str = "it", **options: Any
) -> tqdm[Any]:
    """Iterate over it or, without `steps`, use it in a `with` block and call `update`. Short work shows no bar."""
    return tqdm(steps, description, total, unit=unit, leave=False, disable=None, delay=0.5, **options)
