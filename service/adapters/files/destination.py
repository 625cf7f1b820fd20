"""An append-only JSON Lines file, a pipe or standard output as a destination."""

import asyncio
import fcntl
import mmap
import os
import re
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from ...core.errors import OutputClosedError, UnavailableError, UsageError
from ...core.ports import RecordBatch
from ..addresses import COMPRESSION_SUFFIX, expand_path

_RECORD_PREFIXES = (b'{"partition":', b'{"kind":')
_UNSUPPORTED_SUFFIX = re.compile(rf"\.(?:csv|tsv|xlsx|parquet|avro)|{COMPRESSION_SUFFIX}")
_pipe_executor = ThreadPoolExecutor(1, "stdout")  # One thread, so that two streams' lines never interleave.


def _write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


class PipeDestination:
    """Standard output, a named pipe or a device: a partial write cannot be undone."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._descriptor: int | None = None if path else sys.stdout.fileno()

    async def open(self) -> None:
        if not self._path and sys.__stdout__ is None:
            raise UsageError("standard output is closed")

    async def send(self, records: RecordBatch) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(_pipe_executor, self._write_lines, records.lines)
        except BrokenPipeError:
            raise OutputClosedError(
                "the output was closed; what it did not take is sent on the next run"
            ) from None
        except OSError as error:
            raise UnavailableError(
                f"cannot write to {self._path or 'standard output'}: {error.strerror}"
            ) from None

    async def close(self) -> None:
        if self._path and self._descriptor is not None:
            os.close(self._descriptor)

    def _write_lines(self, lines: bytes) -> None:
        if self._descriptor is None:
            self._descriptor = os.open(str(self._path), os.O_WRONLY)
        _write_all(self._descriptor, lines)


class FileDestination:
    """Reopened for each write, so that it may be rotated, and locked, so that workers may share it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    async def open(self) -> None:
        if _UNSUPPORTED_SUFFIX.fullmatch(suffix := self._path.suffix.lower()):
            raise UsageError(
                f"cannot write {suffix} to {self._path}: output is JSON Lines, so name a .jsonl file. "
                "--assignments also takes .csv and .parquet"
            )
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a+b") as file:
                file.seek(0)
                if b"\0" in file.read(4096):
                    raise UsageError(f"{self._path} is not text, and appending JSON Lines would corrupt it")
            await asyncio.to_thread(self._append_lines, b"")
        except OSError as error:
            raise UsageError(f"cannot write to {self._path}: {error.strerror}") from None

    async def send(self, records: RecordBatch) -> None:
        try:
            await asyncio.to_thread(self._append_lines, records.lines)
        except OSError as error:
            raise UnavailableError(f"cannot write to {self._path}: {error.strerror}") from None

    async def close(self) -> None:
        pass

    def _append_lines(self, lines: bytes) -> None:
        with self._path.open("a+b", buffering=0) as file:
            descriptor = file.fileno()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            size, missing_newline = _repair_last_line(descriptor)
            if not lines:
                return
            try:
                _write_all(descriptor, missing_newline + lines)
                os.fsync(descriptor)
            except OSError:
                os.ftruncate(descriptor, size)
                raise


def _repair_last_line(descriptor: int) -> tuple[int, bytes]:
    """Truncate a partial record left by a crash, which the outbox still holds. Keep any other last line.

    Return the file's size, and the line ending that it lacks.
    """
    size = os.fstat(descriptor).st_size
    if not size or os.pread(descriptor, 1, size - 1) == b"\n":
        return size, b""
    with mmap.mmap(descriptor, size, access=mmap.ACCESS_READ) as content:
        start = content.rfind(b"\n") + 1
        line = content[start:]
    if any(line.startswith(prefix) or prefix.startswith(line) for prefix in _RECORD_PREFIXES):
        try:
            msgspec.json.decode(line, type=msgspec.Raw)
        except msgspec.DecodeError:
            os.ftruncate(descriptor, start)
            return start, b""
    return size, b"\n"


def create_file_destination(address: str) -> FileDestination | PipeDestination:
    if address in ("-", "/dev/stdout"):
        return PipeDestination()
    path = expand_path(address)
    if path.exists() and stat.S_IFMT(path.stat().st_mode) in (stat.S_IFIFO, stat.S_IFCHR):
        return PipeDestination(path)
    return FileDestination(path)
