"""Reads Parquet files."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader
from typing import Any

import msgspec
import numpy as np
lazy import pyarrow
lazy from pyarrow import parquet

from .....models.persistence.migrations.format_1 import parquet_fingerprint as format_1
from ....core.decoding.table_rows import TableRows
from .base import InputError, Position, Reader
from .parquet_columns import convert_batch, has_map_column

MAX_BATCH_VALUES = 2**20
MAX_BATCH_ROWS = 16_384
FINGERPRINT = "cell_checksums"  # Stored as the position's `file_format`.


class ParquetReader(Reader):
    """The fingerprint covers cells and not bytes, since appending rows rewrites a Parquet file."""

    def __init__(self, file: BufferedReader, name: str, position: Position, resumable: bool) -> None:
        super().__init__(file, name, position, resumable)
        if not file.seekable():
            raise InputError(f"{name} is Parquet, which cannot be read from a pipe; give the file's path")
        self._file_format = FINGERPRINT
        self._tables = self._generate_tables()
        self._pending: TableRows | None = None
        self._has_maps = False
        if position.length and resumable:
            self._seek_position(position)

    def _seek_position(self, position: Position) -> None:
        if position.file_format == format_1.PARQUET_FINGERPRINT:
            with self._translate_errors():
                fingerprint = format_1.fingerprint_parquet_rows(self._file, position.records)
            self._check_unchanged(position, fingerprint)
        remaining = position.records
        while remaining and (skipped := self._take_rows(remaining)):
            remaining -= len(skipped)
        if position.file_format != format_1.PARQUET_FINGERPRINT:
            self._check_unchanged(position, (self._length, self._checksum))

    def _read_messages(self, max_records: int) -> Sequence[bytes]:
        rows = self._take_rows(max_records)
        if rows is None:
            return []
        # The keys of a map are fields that vary by row, which only the JSON scanner handles.
        return list(rows) if self._has_maps else rows

    def _take_rows(self, max_records: int) -> TableRows | None:
        table = self._pending or next(self._tables, None)
        if table is None:
            return None
        rows, self._pending = table[:max_records], table[max_records:]
        checksums = _compute_cell_checksums(rows)
        self._length += checksums.nbytes
        self._checksum = zlib.crc32(checksums, self._checksum)
        return rows

    def _generate_tables(self) -> Iterator[TableRows]:
        with self._translate_errors():
            # In nanoseconds, the default, an INT96 timestamp after the year 2262 overflows silently.
            source = parquet.ParquetFile(
                self._file, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
            self._has_maps = has_map_column(source.schema_arrow)
            row_count = 0
            for batch in source.iter_batches(_choose_batch_size(source.metadata), use_threads=False):
                row_count += len(batch)
                self.bytes_read = (self.size or 0) * row_count // max(source.metadata.num_rows, 1)
                if len(batch) and batch.num_columns:
                    yield convert_batch(batch)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise InputError(f"cannot read {self.name} as Parquet: {error}") from None


def _choose_batch_size(metadata: Any) -> int:
    """Return a row count with about MAX_BATCH_VALUES values, list items included."""
    if not metadata.num_row_groups:
        return MAX_BATCH_ROWS
    group = metadata.row_group(0)
    value_count = sum(group.column(index).num_values for index in range(group.num_columns))
    return int(np.clip(MAX_BATCH_VALUES * group.num_rows // max(value_count, 1), 64, MAX_BATCH_ROWS))


def _compute_cell_checksums(rows: TableRows) -> np.ndarray:
    """Return a rows x columns matrix that depends on each cell's value and column name alone."""
    is_used = np.zeros(len(rows.dictionary), np.bool_)
    is_used[rows.codes] = True
    value_checksums = np.zeros(len(is_used), np.uint64)
    value_checksums[is_used] = list(map(zlib.crc32, map(msgspec.json.encode, rows.dictionary[is_used])))
    name_checksums = np.array([zlib.crc32(".".join(path).encode()) for path in rows.paths], np.uint64)
    cells = np.where(np.isnan(rows.numbers), value_checksums[rows.codes], rows.numbers.view(np.uint64))
    return np.ascontiguousarray(cells.T ^ name_checksums, "<u8")
