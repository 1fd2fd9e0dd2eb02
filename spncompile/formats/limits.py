"""The bound on what a small compressed file may expand to."""

from spncompile.errors import FormatError

MAX_EXPANDED_BYTES = 1 << 29


def check_expansion(expanded: int, stored: int) -> None:
    """A file that is large as it is stored has no limit."""
    if expanded > max(stored, MAX_EXPANDED_BYTES):
        raise FormatError(
            f"its content exceeds the limit of {MAX_EXPANDED_BYTES >> 20} MiB for a compressed file or a stream; "
            "an uncompressed file may have any size"
        )
