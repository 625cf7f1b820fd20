"""Reads batches from the source, in a size that depends on the backlog."""

import asyncio

from ..core.batch import EMPTY_BATCH, Batch
from ..core.errors import UnavailableError
from ..core.ports import PartitionsRevokedError
from .context import WorkerContext

BATCH_EVENTS = 4096
BACKLOG_BATCH_FACTOR = 4  # In a backlog, since each read has the overhead of about 1,000 events.
# Under `--by`, reads of a backlog are joined until there are about this many events for each key,
TARGET_EVENTS_PER_KEY = 200
MAX_JOINED_BYTES = 16 * 2**20  # within this size,
MAX_JOINED_PARTITION_BYTES = 8 * 2**20  # or this one when partitions are read one at a time,
JOIN_TIMEOUT_SECONDS = 0.08  # and while each read completes in this time.
MAX_BACKLOG_SECONDS = 0.5  # With a longer backlog, throughput matters more than latency.
MIN_OUTAGE_WAIT_SECONDS = 0.2


class BatchPoller:
    def __init__(self, context: WorkerContext) -> None:
        self.is_behind = False  # Whether another full batch can be read at once.
        self._has_read_events = False  # Only a batch from all partitions shows how the keys are spread.
        self._context = context

    @property
    def is_far_behind(self) -> bool:
        lag, rate = self._context.source.status.lag, self._context.heartbeats.events_per_second
        return self.is_behind and (lag is None or lag > MAX_BACKLOG_SECONDS * rate)

    async def poll_batch(self, timeout: float, key_count: int, is_partitioned_by_key: bool) -> Batch | None:
        """Return the next batch, or None at the end of the input.

        If the topic `is_partitioned_by_key`, a batch from few partitions has more events for each model.
        """
        max_bytes = MAX_JOINED_BYTES
        if group := self._context.group:
            by_partition = is_partitioned_by_key and self.is_behind and self._has_read_events
            group.set_read_order(by_partition=by_partition)
            max_bytes = MAX_JOINED_PARTITION_BYTES if by_partition else MAX_JOINED_BYTES
        limit = BATCH_EVENTS * (BACKLOG_BATCH_FACTOR if self.is_behind else 1)
        batch = await self._read_source(limit, timeout)
        if batch is None:
            return None
        self.is_behind = self._has_backlog(batch)
        batches, byte_count, event_count = [batch], batch.byte_count, len(batch)
        target_count = TARGET_EVENTS_PER_KEY * key_count
        while event_count < target_count and byte_count < max_bytes and self._has_backlog(batches[-1]):
            try:
                batch = await self._read_source(limit, JOIN_TIMEOUT_SECONDS)
            except PartitionsRevokedError:
                break  # The positions already cover `batches`. The next read raises again.
            if not batch:
                break
            batches.append(batch)
            byte_count += batch.byte_count
            event_count += len(batch)
        self._has_read_events |= event_count > 0
        return Batch.concatenate(batches)

    async def _read_source(self, limit: int, timeout: float) -> Batch | None:
        """An outage gives an empty batch, so that checkpoints and heartbeats continue."""
        try:
            batch = await self._context.source.read(limit, timeout)
        except UnavailableError as error:
            self._context.source_retry.record_failure(error)
            await asyncio.sleep(max(timeout, MIN_OUTAGE_WAIT_SECONDS))
            return EMPTY_BATCH
        self._context.source_retry.record_success()
        return batch

    def _has_backlog(self, last_batch: Batch) -> bool:
        status = self._context.source.status
        if status.lag is not None:
            return status.lag > BATCH_EVENTS
        return status.progress is not None or len(last_batch) > BATCH_EVENTS // 4
