"""Built code on disk, in a folder private to the user.

An entry is a zip file of arrays, so a checksum covers every part. It is written under another name and then renamed,
so two processes can build it at once. The cache only saves time: if it cannot be read or written, the work is redone.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from spncompile import __version__, resources
from spncompile.arrays import Array
from spncompile.files import replacing

CAPACITY = 2 << 30  # bytes; the entries that were used longest ago go first
LARGEST_ENTRY = CAPACITY // 8

Entry = dict[str, Array]


def cached(key: tuple[object, ...], build: Callable[[], Entry]) -> Entry:
    """The `repr` of `key` must cover everything that `build` depends on, apart from the compiler's own source."""
    folder = _folder()
    if folder is None:
        return build()
    digest = hashlib.sha256(repr((_compiler_identity(), key)).encode()).hexdigest()
    path = folder / f"{digest}.entry"
    with suppress(Exception), path.open("rb") as stream, np.load(stream) as stored:  # damage raises all sorts
        entry = dict(stored)
        if entry.pop("key").item() == " ".join([digest, *entry]):
            with suppress(OSError):
                path.touch()
            return entry
    entry = build()
    if sum(array.nbytes for array in entry.values()) <= LARGEST_ENTRY:
        with suppress(OSError):
            with replacing(path) as out:
                np.savez(out, key=" ".join([digest, *entry]), **entry)  # type: ignore[arg-type]
            _evict(folder)
    return entry


def _folder() -> Path | None:
    """None if caching is off, or if another user could plant code in the folder."""
    import platformdirs

    chosen = os.environ.get("SPNCOMPILE_CACHE")
    if chosen == "off":
        return None
    folder = Path(chosen) if chosen else platformdirs.user_cache_path("spncompile")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    is_private = os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
    return folder if is_private else None


@cache
def _compiler_identity() -> str:
    """A version number alone would go stale between releases."""
    digest = hashlib.sha256(__version__.encode())
    for path in sorted([*resources.PACKAGE.rglob("*.py"), *resources.folder("templates").rglob("*.j2")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _evict(folder: Path) -> None:
    room = CAPACITY
    for path, status in sorted(((p, p.stat()) for p in folder.glob("*.entry")), key=lambda item: -item[1].st_mtime):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
