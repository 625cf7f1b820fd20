"""All use of aiokafka's private API. Its version is capped for this file, which has tests of its own.

`RawRecordReader` and `fill_batch` bypass the Python code that it runs for each record, which is a third of a
worker's time. The rest corrects its behavior.
"""

import re
import struct
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import count, repeat
from typing import Any

import aiokafka.admin.client
import aiokafka.client
import aiokafka.consumer.fetcher
from aiokafka.conn import OAuthAuthenticator
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.errors import KafkaConnectionError, LeaderNotAvailableError
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record import MemoryRecords
from aiokafka.structs import OffsetAndMetadata, TopicPartition

NO_EPOCH = -1

_BATCH_HEADER = struct.Struct(">8xiib")  # After the base offset: the length, the leader epoch and the magic.
_BATCH_LENGTH_END = 12


class RawRecordReader:
    """As a consumer's `key_deserializer`, this requests the compiled parser's own record objects.

    They have `offset`, `timestamp`, `key` and `value`, and are not copied into a `ConsumerRecord` each.
    """

    def __init__(self) -> None:
        self.leader_epochs: dict[TopicPartition, int] = {}  # Of each partition's last fetched batch.


class _FetchedRecords:
    """`MemoryRecords` with its bytes, since the compiled parser discards each batch's leader epoch."""

    def __init__(self, data: bytes) -> None:
        self.data, records = data, MemoryRecords(data)
        self.has_next, self.next_batch = records.has_next, records.next_batch
        self.size_in_bytes = records.size_in_bytes

    def find_last_epoch(self) -> int:
        """A fetch may end in an incomplete batch, which is not read."""
        data, start, last_epoch = self.data, 0, NO_EPOCH
        while start + _BATCH_HEADER.size <= len(data):
            length, epoch, magic = _BATCH_HEADER.unpack_from(data, start)
            start += _BATCH_LENGTH_END + max(length, 0)
            if start <= len(data) and magic >= 2:
                last_epoch = epoch
        return last_epoch


def _patched_init(self: Any, *arguments: Any, **options: Any) -> None:
    _original_init(self, *arguments, **options)
    if isinstance(reader := self._key_deserializer, RawRecordReader):
        self._consumer_record = _return_raw_record
        reader.leader_epochs[self._tp] = self._records.find_last_epoch()


def _return_raw_record(partition: Any, record: Any) -> Any:
    return record


_original_init, PartitionRecords.__init__ = PartitionRecords.__init__, _patched_init
aiokafka.consumer.fetcher.MemoryRecords = _FetchedRecords

# aiokafka has no option for this, and its metadata requests would create a deleted topic again.
for _module in (aiokafka.client, aiokafka.admin.client):
    _module.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)


async def _acknowledge_oauth_error(self: Any, challenge: bytes | None) -> Any:
    """A broker fails a login once its error is acknowledged (RFC 7628). aiokafka takes it for success."""
    return (b"\x01", True) if challenge else await _original_step(self, challenge)


_original_step, OAuthAuthenticator.step = OAuthAuthenticator.step, _acknowledge_oauth_error


def fill_batch(batch: Any, timestamp: int, keys: list[bytes], values: list[bytes]) -> None:
    """Append records, which must fit, to an empty `BatchBuilder`."""
    all_appended = all(map(batch._builder.append, count(), repeat(timestamp), keys, values, repeat([])))
    assert all_appended
    batch._relative_offset = len(values)


async def refresh_metadata(consumer: Any) -> None:
    """Bring `partitions_for_topic` up to date. The public `topics` fetches a copy and leaves it stale."""
    if not await consumer._client.force_metadata_update():
        raise KafkaConnectionError("no broker answered")


async def commit_once(consumer: Any, offsets: Mapping[TopicPartition, int]) -> None:
    """The public `commit` retries in a shielded task, whose error is logged if the caller has timed out."""
    entries = {tp: OffsetAndMetadata(offset, "") for tp, offset in offsets.items()}
    await consumer._coordinator._do_commit_offsets(consumer._subscription.subscription.assignment, entries)


async def track_topics(consumer: Any, topics: Iterable[str]) -> None:
    """Load the metadata of `topics` at once. An offset request would load one topic with each retry."""
    await consumer._client.set_topics(list(topics))


def subscribe_pattern(consumer: Any, pattern: re.Pattern[str], listener: Any) -> None:
    """An offset request for a deleted topic would restrict the metadata and the matches to that topic."""
    consumer._client.add_topic = lambda topic: consumer._client.force_metadata_update()
    consumer.subscribe(pattern=pattern, listener=listener)


async def send_to_leader(consumer: Any, tp: TopicPartition, request: Any) -> Any:
    await refresh_metadata(consumer)
    if (leader := consumer._client.cluster.leader_for_partition(tp)) in (None, -1):
        raise LeaderNotAvailableError(tp)
    return await consumer._client.send(leader, request)
