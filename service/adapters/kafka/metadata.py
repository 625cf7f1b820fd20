"""Questions about topics and offsets, on a connection where they do not wait behind a fetch."""

import difflib
import math
from collections.abc import Collection, Iterable
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition

from ...core.errors import IncompatibleStateError, UsageError
from .aiokafka_private import refresh_metadata, track_topics
from .client import KafkaAddress, stop_client


def list_cached_partitions(consumer: Any, topics: Iterable[str]) -> set[TopicPartition]:
    return {
        TopicPartition(topic, index)
        for topic in topics
        for index in consumer.partitions_for_topic(topic) or ()
    }


class MetadataClient:
    def __init__(self, address: KafkaAddress) -> None:
        self._address = address
        self._consumer: Any = None

    async def connect(self) -> None:
        """Raise unless the address's topics exist."""
        address = self._address
        self._consumer = AIOKafkaConsumer(**address.get_client_options(), isolation_level="read_committed")
        async with address.translate_errors(is_first_request=True):
            await self._consumer.start()
            topics = await self._consumer.topics()
        for name in sorted(set(address.topics.names) - topics):
            similar = difflib.get_close_matches(name, topics, 1)
            hint = f"; did you mean {similar[0]!r}?" if similar else ""
            raise UsageError(
                f"there is no topic {name!r} at {address.url.hosts}, "
                f"or this user lacks the Read permission on it{hint}"
            )
        if not any(map(address.topics.includes_topic, topics)):
            raise UsageError(
                f"no topic at {address.url.hosts} that this user may see matches {address.topics.pattern}. "
                "A pattern must match the whole name, unless it starts with ^"
            )

    async def check_topics_exist(self) -> None:
        """A named topic must still exist. One that only matched the pattern may go."""
        async with self._address.translate_errors():
            topics = await self._consumer.topics()
        for name in sorted(set(self._address.topics.names) - topics):
            raise IncompatibleStateError(
                f"{self._address.format_topic(name)} was deleted while it was being read, or its ACL was. "
                "If the topic is recreated, run again with --resync to keep the model"
            )

    async def find_offsets(self, start_time: float) -> dict[TopicPartition, int]:
        """Return each partition's first offset at or after `start_time`, or else its end."""
        consumer = self._consumer
        async with self._address.translate_errors():
            topics = list(filter(self._address.topics.includes_topic, await consumer.topics()))
            await track_topics(consumer, topics)
            await refresh_metadata(consumer)
            partitions = list(list_cached_partitions(consumer, topics))
            # The ends are read first, so that no record that arrives meanwhile is skipped.
            offsets: dict[TopicPartition, int] = await consumer.end_offsets(partitions)
            if start_time < math.inf:
                timestamp = max(0, math.ceil(start_time * 1000))
                found = await consumer.offsets_for_times(dict.fromkeys(partitions, timestamp))
                offsets |= {tp: item.offset for tp, item in found.items() if item}
        return offsets

    async def fetch_end_offsets(
        self, partitions: Collection[TopicPartition], timeout: float
    ) -> dict[TopicPartition, int]:
        """Return the last stable offsets: an open transaction holds back the records after them."""
        async with self._address.translate_errors(timeout):
            await track_topics(self._consumer, {tp.topic for tp in partitions})
            return dict(await self._consumer.end_offsets(list(partitions)))

    async def close(self) -> None:
        if self._consumer:
            await stop_client(self._consumer)
