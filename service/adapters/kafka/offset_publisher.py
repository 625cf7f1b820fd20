"""Commits offsets to the consumer group, for monitoring tools. They are never read back."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from aiokafka import TopicPartition, errors

from .aiokafka_private import commit_once

COMMIT_INTERVAL_SECONDS = 1.0


class OffsetPublisher:
    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._task: asyncio.Task[None] | None = None
        self._pending_offsets: dict[TopicPartition, int] = {}
        self._committed_offsets: dict[TopicPartition, int] = {}
        self._last_commit_at = 0.0

    def publish_offsets(self, offsets: dict[TopicPartition, int]) -> None:
        """Commit in the background, at most once in COMMIT_INTERVAL_SECONDS."""
        self._pending_offsets = offsets
        is_due = time.monotonic() > self._last_commit_at + COMMIT_INTERVAL_SECONDS
        if is_due and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self.commit_offsets())

    async def commit_offsets(self) -> None:
        """A failure is ignored: the next checkpoint publishes its offsets again."""
        if (offsets := self._pending_offsets) and offsets != self._committed_offsets:
            with suppress(TimeoutError, errors.KafkaError):
                await asyncio.wait_for(commit_once(self._consumer, offsets), COMMIT_INTERVAL_SECONDS)
                self._committed_offsets, self._last_commit_at = offsets, time.monotonic()

    def discard_offsets(self) -> None:
        """Call it when the partitions are released."""
        self._pending_offsets = {}
        if self._task:
            self._task.cancel()
