"""Limits on what a file may ask of memory. Each is well above real models and tables."""

from spncompile.errors import FormatError

MAX_ARCHIVE_BYTES = 1 << 34
MAX_FILE_BYTES = 1 << 30  # of any other format, whose parsed form takes many times as much
MAX_EXPANDED_BYTES = 1 << 29
MAX_TABLE_EXPANSION = 256  # Parquet stores a bit where float64 takes 64
MAX_NESTING = 250_000


def check_size(stored: int, is_archive: bool) -> None:
    if stored > (limit := MAX_ARCHIVE_BYTES if is_archive else MAX_FILE_BYTES):
        kind = "a .spnz file" if is_archive else "a model in any format but .spnz"
        raise FormatError(f"its {stored:,} bytes exceed the limit of {limit >> 30} GiB for {kind}")


def check_expansion(expanded: int, stored: int) -> None:
    if expanded > max(stored, MAX_EXPANDED_BYTES):
        raise FormatError(
            f"its content exceeds the limit of {MAX_EXPANDED_BYTES >> 20} MiB for a compressed file or a stream; "
            "an uncompressed file may be larger"
        )


def check_table_expansion(expanded: int, stored: int) -> None:
    """For a table that is held in memory."""
    if expanded > max(MAX_TABLE_EXPANSION * stored, MAX_EXPANDED_BYTES):
        raise FormatError(
            f"its content exceeds both {MAX_EXPANDED_BYTES >> 20} MiB and {MAX_TABLE_EXPANSION} times the file's size, "
            "which is the limit for a table that is read whole: save it without compression"
        )


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise FormatError(f"brackets are nested deeper than the limit of {MAX_NESTING:,}")
