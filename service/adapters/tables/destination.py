"""A table of assignments with one row for each event, which is complete and valid at every moment.

A send is acknowledged once its records are in a spool directory beside the table. A merge writes a new table
with them and renames it over the old one. After a crash, the next run merges what the spool still holds.
"""

import asyncio
import csv
import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow

from ...core.errors import UnavailableError, UsageError
from ...core.ports import RecordBatch
from ..atomic_files import open_directory, write_atomically
from . import csv_table, parquet_table
from .rows import REQUIRED_COLUMNS, convert_records

log = logging.getLogger(__name__)

MIN_MERGE_INTERVAL_SECONDS = 2.0
MERGE_TIME_FRACTION = 0.1  # A merge copies the table, so a larger one is merged less often.
MAX_MERGE_BYTES = 128 * 2**20  # Of the spool. This bounds a merge's memory.
_TABLE_ERRORS = (ValueError, csv.Error, pyarrow.ArrowException)


class TableDestination:
    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._spool = self._path.with_name(f".{self._path.name}.spool")
        self._format = csv_table if path.suffix.lower() == ".csv" else parquet_table
        self._has_records = asyncio.Event()
        self._merge_task: asyncio.Task[None] | None = None

    def check_empty(self) -> None:
        """For a new model, whose rows would replace some of another model's and mix with the rest."""
        if self._has_table or self._list_segments():
            raise UsageError(
                f"{self._path if self._has_table else self._spool} has another model's assignments: "
                "delete it, or give --assignments another path"
            )

    async def open(self) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if self._path.exists() and not self._path.is_file():
                raise ValueError
            if self._has_table and not REQUIRED_COLUMNS.issubset(self._format.read_columns(self._path)):
                raise ValueError
            self._spool.mkdir(exist_ok=True)
        except _TABLE_ERRORS:
            raise UsageError(
                f"{self._path} exists and is not a table of assignments: choose another"
            ) from None
        except OSError as error:
            raise UsageError(f"cannot write to {self._path}: {error.strerror or error}") from None
        self._has_records.set()
        self._merge_task = asyncio.create_task(self._merge_periodically())

    async def send(self, records: RecordBatch) -> None:
        with self._translate_errors():
            await asyncio.to_thread(self._write_segment, records.lines)
        self._has_records.set()

    async def close(self) -> None:
        """Merge the remaining records. The time this takes grows with the table."""
        if self._merge_task:
            self._merge_task.cancel()
            self._merge_task = None
            with self._translate_errors():
                await asyncio.to_thread(self._merge_spool)
            with suppress(OSError):  # Another worker may be using it.
                self._spool.rmdir()

    @property
    def _has_table(self) -> bool:
        return self._path.exists() and self._path.stat().st_size > 0

    async def _merge_periodically(self) -> None:
        seconds = 0.0
        while True:
            await self._has_records.wait()
            await asyncio.sleep(max(MIN_MERGE_INTERVAL_SECONDS, seconds / MERGE_TIME_FRACTION))
            self._has_records.clear()
            start = time.monotonic()
            try:
                with self._translate_errors():
                    await asyncio.to_thread(self._merge_spool)
            except UnavailableError as error:
                log.warning("%s", error)
            seconds = time.monotonic() - start

    def _list_segments(self) -> list[Path]:
        return sorted(self._spool.glob("*.jsonl"))

    def _write_segment(self, lines: bytes) -> None:
        self._spool.mkdir(exist_ok=True)
        path = self._spool / f"{time.time_ns():020}-{os.getpid()}.jsonl"
        with write_atomically(path, path.with_suffix(".tmp")) as file:
            file.write(lines)

    def _merge_spool(self) -> None:
        with open_directory(self._path.parent) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)  # Workers may share a table.
            segments, byte_count = [], 0
            for segment in (remaining := self._list_segments()):
                segments.append(segment)
                byte_count += segment.stat().st_size
                if byte_count >= MAX_MERGE_BYTES or segment is remaining[-1]:
                    self._merge_segments(segments)
                    segments, byte_count = [], 0

    def _merge_segments(self, segments: list[Path]) -> None:
        old_path = self._path if self._has_table else None
        lines = (line for segment in segments for line in segment.read_bytes().splitlines())
        new_rows = convert_records(lines, self._format.read_columns(old_path) if old_path else ())
        with write_atomically(self._path, self._spool / "table.tmp") as file:
            self._format.merge_rows(old_path, new_rows, file)
        for segment in segments:
            segment.unlink()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, *_TABLE_ERRORS) as error:
            # Arrow's messages quote rows.
            cause = getattr(error, "strerror", None) or "it is damaged; move it away to start a new table"
            raise UnavailableError(
                f"cannot write to {self._path}: {cause}. Its new rows are kept for the next attempt"
            ) from None
