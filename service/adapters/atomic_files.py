"""Replaces a file so that a reader, or a crash, sees either its old or its new content."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

OWNER_ONLY = 0o600


@contextmanager
def open_directory(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def write_atomically(path: Path, temporary_path: Path, *, is_private: bool = False) -> Iterator[BinaryIO]:
    """The file has the mode OWNER_ONLY if it `is_private`, and otherwise that of the file it replaces."""
    try:
        if is_private:
            temporary_path.touch(OWNER_ONLY, exist_ok=False)
        with temporary_path.open("wb") as file:
            if not is_private:
                with suppress(FileNotFoundError):
                    shutil.copymode(path, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    with open_directory(path.parent) as descriptor:
        os.fsync(descriptor)
