"""Writing files so that a reader sees the old content or the new, never a part."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` if the block ends without an exception."""
    if path.exists() and not path.is_file():  # a pipe or a device is written to, not replaced
        with path.open("wb") as stream:
            yield stream
        return
    destination = path.resolve()
    draft = destination.with_name(f".{secrets.token_hex(8)}.part")
    try:
        stream = draft.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with stream:
            if destination.exists():
                draft.chmod(destination.stat().st_mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(destination)
    finally:
        draft.unlink(missing_ok=True)


def write_all(folder: Path, contents: Mapping[str, str | bytes]) -> list[Path]:
    """No file is replaced until all of them have been written."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        for name, content in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            stream = stack.enter_context(replacing(folder / name))
            stream.write(content.encode() if isinstance(content, str) else content)
            stream.flush()
    return [folder / name for name in contents]
