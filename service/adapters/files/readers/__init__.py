"""Blocking readers that turn a file or a pipe into numbered messages."""

import contextlib
import sys
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path

from .avro import AvroReader
from .base import Chunk, EmptyInputError, InputError, InputReplacedError, Position, Reader
from .parquet import ParquetReader
from .text import TextReader

__all__ = [
    "Chunk",
    "EmptyInputError",
    "InputError",
    "InputReplacedError",
    "Position",
    "Reader",
    "open_reader",
]

_READERS_BY_MAGIC: dict[bytes, type[Reader]] = {b"PAR1": ParquetReader, b"Obj\1": AvroReader}


@contextlib.contextmanager
def open_reader(path: str | Path, position: Position | None = None) -> Iterator[Reader]:
    """Open `path`, or standard input for "-", at `position`. The format is detected from the content."""
    is_stdin = str(path) == "-"
    name = "standard input" if is_stdin else str(path)
    if is_stdin and sys.__stdin__ is None:
        raise InputError("standard input is closed")
    try:
        # Use a separate buffer: Python aborts at exit if a thread is blocked on that of sys.stdin.
        file: BufferedReader = open(sys.stdin.fileno() if is_stdin else path, "rb", closefd=not is_stdin)  # noqa: SIM115
        magic = file.peek(4)[:4]
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None
    try:
        reader_class = _READERS_BY_MAGIC.get(magic, TextReader)
        yield reader_class(
            file, name, position or Position(), resumable=not is_stdin and Path(path).is_file()
        )
    finally:
        file.raw.close()  # Unlike closing the buffer, this does not wait for a blocked read.
