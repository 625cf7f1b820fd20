"""Tracks the consumer group's assignment, and delays a rebalance until the last checkpoint is committed."""

import asyncio
from contextlib import suppress
from typing import Any

from aiokafka import ConsumerRebalanceListener, TopicPartition

RELEASE_TIMEOUT_SECONDS = 6.0  # The part of a rebalance that may be spent waiting for the last checkpoint.


class RebalanceListener(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: Any) -> None:
        self.assignment: list[TopicPartition] | None = None
        self.generation = 0
        self.revocation: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.released = asyncio.Event()
        self.released.set()
        self._consumer = consumer

    async def on_partitions_revoked(self, revoked: Any) -> None:
        self.assignment = None
        self.generation += 1
        if not self.revocation.done():
            self.revocation.set_result(None)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.released.wait(), RELEASE_TIMEOUT_SECONDS)

    def on_partitions_assigned(self, assigned: Any) -> None:
        # Fetching starts as soon as this yields, so it is synchronous. `seek` sets the real offsets.
        for partition in assigned:
            self._consumer.pause(partition)
            self._consumer.seek(partition, 0)
        self.assignment = sorted(assigned)
        self.revocation = asyncio.get_running_loop().create_future()
