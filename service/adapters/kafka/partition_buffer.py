"""The prefetched records of one partition, and its position."""

import math
import time
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ...core.batch import Batch
from .positions import PartitionPosition, contradicts_fingerprint, create_fingerprint

MAX_BUFFERED_EVENTS, MAX_BUFFERED_BYTES = 8192, 2 * 2**20  # At either, the partition is not fetched.

_get_value, _get_key, _get_offset = attrgetter("value"), attrgetter("key"), attrgetter("offset")
_get_timestamp = attrgetter("timestamp")


class LogDivergedError(Exception):
    """The record before the position differs from the one that was read there."""


class PartitionBuffer:
    def __init__(self, partition: int, position: PartitionPosition, end_offset: int) -> None:
        self.partition = partition  # Its id.
        self.position = position
        self.unverified_record = position.last_record  # It is fetched again, to detect a replaced log.
        self.stalled_since: float | None = None
        self.last_taken_at = 0.0
        self.deficit = 0.0  # The fractional events that `take_proportionally` owes this partition.
        self._end_offset = end_offset
        self.fetch_offset = position.offset  # Of the next record to be buffered.
        self._values: list[bytes] = []
        self._keys: list[bytes | None] = []
        self._offsets = np.empty(0, np.int64)
        self._timestamps: list[int | None] = []
        self._typical_record_bytes = 1.0

    def __len__(self) -> int:
        return len(self._values)

    @property
    def needs_fetch(self) -> bool:
        return len(self) < MAX_BUFFERED_EVENTS and len(self) * self._typical_record_bytes < MAX_BUFFERED_BYTES

    @property
    def lag(self) -> int:
        return len(self) + max(0, self._end_offset - self.fetch_offset)

    def add_records(self, records: list[Any]) -> None:
        if self.unverified_record:
            fingerprint, self.unverified_record = self.unverified_record, None
            if contradicts_fingerprint(records[0], fingerprint):
                raise LogDivergedError
        if records[0].offset < self.fetch_offset:
            records = [record for record in records if record.offset >= self.fetch_offset]
        values = list(map(_get_value, records))
        if None in values:
            records = [record for record in records if record.value is not None]
            self.position.tombstone_count += len(values) - len(records)
            values = list(map(_get_value, records))
        if not records:
            return
        first, last = records[0].offset, records[-1].offset
        is_contiguous = last - first + 1 == len(records)  # Transaction markers and compaction leave gaps.
        offsets = np.arange(first, last + 1) if is_contiguous else np.array(list(map(_get_offset, records)))
        self._values += values
        self._keys += map(_get_key, records)
        self._offsets = np.concatenate([self._offsets, offsets])
        self._timestamps += map(_get_timestamp, records)
        self._typical_record_bytes = (len(values[0]) + len(values[-1])) / 2
        self.fetch_offset, self.stalled_since = last + 1, None

    def update_offsets(self, consumer_offset: int, end_offset: int | None) -> None:
        """`consumer_offset` is the consumer's position, which also skips markers and aborted records."""
        self.fetch_offset = max(self.fetch_offset, consumer_offset)
        self._end_offset = self._end_offset if end_offset is None else end_offset
        if not self._values:
            self.position.offset = self.fetch_offset
        if self.unverified_record and consumer_offset > self.unverified_record[0]:
            self.unverified_record = None

    def take_batch(self, count: int) -> Batch:
        values, keys, offsets = self._values[:count], self._keys[:count], self._offsets[:count]
        milliseconds = np.array(self._timestamps[:count], float)
        del self._values[:count], self._keys[:count], self._timestamps[:count]
        self._offsets = self._offsets[count:]
        self.position.offset = int(self._offsets[0]) if self._values else self.fetch_offset
        self.position.last_record = create_fingerprint(int(offsets[-1]), values[-1])
        self.position.first_record = self.position.first_record or create_fingerprint(
            int(offsets[0]), values[0]
        )
        self.last_taken_at = time.monotonic()
        batch = Batch(values, np.full(len(values), self.partition), offsets, keys if any(keys) else None)
        batch.timestamps = np.where(milliseconds >= 0, milliseconds / 1000, np.nan)
        return batch


def take_proportionally(buffers: Sequence[PartitionBuffer], limit: int) -> Batch:
    """Take the same fraction of each partition's lag, so that all reach their ends together.

    Partitions may carry different clusters, which would appear and vanish if they were read in turn.
    """
    total_lag = sum(buffer.lag for buffer in buffers)
    fraction = min(limit / total_lag, *(len(buffer) / buffer.lag for buffer in buffers))
    batches = []
    for buffer in buffers:
        buffer.deficit += fraction * buffer.lag
        if count := min(len(buffer), math.floor(buffer.deficit + 1e-6)):
            buffer.deficit -= count
            batches.append(buffer.take_batch(count))
    return Batch.interleave(batches)
