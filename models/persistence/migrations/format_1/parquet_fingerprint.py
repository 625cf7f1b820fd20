"""The format-1 fingerprint of a Parquet file's rows.

It cannot be converted without the file, so the reader verifies it once and then stores the current one.
"""

import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

import msgspec
lazy import pyarrow
lazy from pyarrow import parquet

PARQUET_FINGERPRINT = "json_rows"

_ENCODER = msgspec.json.Encoder(enc_hook=str, decimal_format="number")


def fingerprint_parquet_rows(file: BinaryIO, row_count: int) -> tuple[int, int]:
    """Return the length and CRC-32 of the first `row_count` rows as JSON objects."""
    length = checksum = 0
    for message in map(_ENCODER.encode, islice(_generate_rows(file, row_count), row_count)):
        length, checksum = length + len(message), zlib.crc32(message, checksum)
    return length, checksum


def _generate_rows(file: BinaryIO, row_count: int) -> Iterator[dict[str, Any]]:
    for batch in parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False).iter_batches(1024):
        batch, row_count = batch[:row_count], row_count - len(batch)
        for row in zip(*map(_convert_column, batch.columns), strict=True):
            yield dict(zip(batch.schema.names, row, strict=True))


def _convert_column(column: Any) -> list[Any]:
    if pyarrow.types.is_timestamp(column.type):
        column = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
    elif pyarrow.types.is_duration(column.type):
        ticks = column.cast(pyarrow.duration("us"), safe=False).cast(pyarrow.int64()).to_pylist()
        return [None if tick is None else tick / 1e6 for tick in ticks]
    return list(column.to_pylist(maps_as_pydicts="lossy"))
