"""A Kafka topic as a destination, written in whole batches."""

import asyncio
import logging
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
from aiokafka import AIOKafkaProducer, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from ...core.errors import DrumlinError, UsageError
from ...core.ports import RecordBatch
from .aiokafka_private import fill_batch
from .client import KafkaAddress, stop_client

log = logging.getLogger(__name__)

MAX_BATCH_BYTES = 480 * 2**10  # Under half of what a topic takes by default. Halved if the topic takes less.
# Event Hubs refuses a request of over 1,046,528 bytes, and aiokafka joins all pending batches into one.
MAX_PENDING_BYTES = 1_000_000
RECORD_OVERHEAD_BYTES = 16  # The framing of a record, at most.
BATCH_OVERHEAD_BYTES = 128  # Its header, its partition's header, and a codec's framing.
MAX_PORTABLE_RECORD_BYTES = 990_000  # A longer record needs a topic whose `max.message.bytes` was raised.
MAX_WHOLE_RETRIES = 3  # A broker may refuse a large request by closing the connection, as in an outage.
MAX_TRUNCATED_LENGTH = 150_000  # Characters of a reject's `record`. Escaping lengthens text up to 6 times.


class _InputKey(msgspec.Struct, gc=False):
    key: str | None = None
    key_base64: bytes | None = None


class _Batch(NamedTuple):
    partition: int
    keys: list[bytes]
    lines: list[bytes]
    byte_count: int


_decode_input_keys = msgspec.json.Decoder(_InputKey).decode_lines


class KafkaDestination:
    """Records of one input partition go to one partition. By default, their key identifies duplicates."""

    def __init__(self, address: KafkaAddress) -> None:
        self._address = address
        self._topic = address.url.path
        self._batch_bytes = MAX_BATCH_BYTES
        self._producer: Any = None
        self._has_failed = False  # Whether the last send failed.
        self._retry_count = 0  # Of that send, while the broker was answering other requests.

    async def open(self) -> None:
        address = self._address
        compression = address.options.get("compression", "none")
        # Not idempotent: the outbox may duplicate records anyway, and an idempotent producer never times out.
        self._producer = AIOKafkaProducer(
            **address.get_client_options(),
            acks="all",
            compression_type=None if compression == "none" else compression,
            max_batch_size=2**20,
        )
        async with address.translate_errors(is_first_request=True, operation="Write"):
            await self._producer.start()
            await self._ensure_topic()

    async def send(self, records: RecordBatch) -> None:
        try:
            async with self._address.translate_errors(self._address.request_timeout, operation="Write"):
                if self._has_failed:
                    await self._ensure_topic()
                    self._retry_count += 1
                if self._retry_count > MAX_WHOLE_RETRIES:
                    records = self._truncate_large_records(records)
                while not await self._try_send(records):
                    truncated = self._truncate_large_records(records)
                    if truncated is records:
                        self._reduce_batch_size(records)
                    records = truncated
                self._has_failed, self._retry_count = False, 0
        except DrumlinError:
            self._has_failed = True
            self._producer.client.force_metadata_update()
            raise

    async def close(self) -> None:
        if self._producer:
            await stop_client(self._producer)

    async def _try_send(self, records: RecordBatch) -> bool:
        """Return False if the broker rejects the batch size."""
        partition_count = len(await self._producer.partitions_for(self._topic))
        pending: list[_Batch] = []
        try:
            for batch in self._split_into_batches(records, partition_count):
                if sum(item.byte_count for item in pending) + batch.byte_count > MAX_PENDING_BYTES:
                    await self._send_batches(pending)
                    pending = []
                pending.append(batch)
            await self._send_batches(pending)
        except errors.MessageSizeTooLargeError, errors.RecordListTooLargeError:
            return False
        return True

    def _reduce_batch_size(self, records: RecordBatch) -> None:
        if self._batch_bytes < (max_length := max(map(len, records.lines.split(b"\n")))):
            raise UsageError(
                f"{self._address.url} rejects a record of {max_length:,} bytes: raise the topic's "
                "max.message.bytes, or name another destination"
            )
        self._batch_bytes //= 2

    def _truncate_large_records(self, records: RecordBatch) -> RecordBatch:
        """Return `records` itself if none is over MAX_PORTABLE_RECORD_BYTES."""
        lines = records.lines.split(b"\n")
        rows = [row for row, line in enumerate(lines) if len(line) > MAX_PORTABLE_RECORD_BYTES]
        replacements = {row: truncated for row in rows if (truncated := _truncate_event(lines[row]))}
        if not replacements:
            return records
        log.warning(
            "%s does not take records of over %s bytes: %d are marked as truncated, and lack their event. "
            "Raise the topic's max.message.bytes",
            self._address.url,
            f"{MAX_PORTABLE_RECORD_BYTES:,}",
            len(replacements),
        )
        lines = [replacements.get(row, line) for row, line in enumerate(lines)]
        return msgspec.structs.replace(records, lines=b"\n".join(lines))

    async def _send_batches(self, batches: list[_Batch]) -> None:
        """Batches for one partition are sent serially."""
        now, futures = int(time.time() * 1000), []
        for partition, keys, lines, _ in batches:
            builder = self._producer.create_batch()
            fill_batch(builder, now, keys, lines)
            futures.append(await self._producer.send_batch(builder, self._topic, partition=partition))
        for result in await asyncio.gather(*futures, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result

    def _split_into_batches(self, records: RecordBatch, partition_count: int) -> Iterator[_Batch]:
        """aiokafka's builder accepts more than the broker, so the sizes are limited here."""
        uses_input_keys = self._address.options.get("key") == "input"
        all_keys = _read_input_keys(records) if uses_input_keys else records.keys.split(b"\n")
        for partition, (keys, lines) in _group_by_partition(records, all_keys, partition_count).items():
            sizes = np.fromiter(map(len, lines), np.int64, len(lines)) + RECORD_OVERHEAD_BYTES
            sizes += np.fromiter(map(len, keys), np.int64, len(keys))
            bounds, start = np.concatenate([[0], np.cumsum(sizes)]), 0
            while start < len(lines):
                end = max(start + 1, int(bounds.searchsorted(bounds[start] + self._batch_bytes, "right")) - 1)
                byte_count = int(bounds[end] - bounds[start]) + BATCH_OVERHEAD_BYTES
                yield _Batch(partition, keys[start:end], lines[start:end], byte_count)
                start = end

    async def _ensure_topic(self) -> None:
        if self._topic not in (await self._producer.client.fetch_all_metadata()).topics():
            await self._create_topic()

    async def _create_topic(self) -> None:
        address = self._address
        admin = AIOKafkaAdminClient(**address.get_client_options())
        try:
            await admin.start()
            # -1 asks for the broker's defaults.
            topic = NewTopic(self._topic, num_partitions=1, replication_factor=1)
            topic.num_partitions = topic.replication_factor = -1
            _, code, *detail = (await admin.create_topics([topic])).topic_errors[0]
            is_denied = code == errors.TopicAuthorizationFailedError.errno
            # To a user with no permission on a topic, the broker does not say whether it exists.
            if is_denied and (await admin.describe_topics([self._topic]))[0]["error_code"] == code:
                raise address.create_permission_error(
                    "Write", f"the topic {self._topic}, and Create if it is new"
                )
        finally:
            await admin.close()
        if is_denied:
            raise address.create_permission_error("Create", f"the topic {self._topic}, which does not exist")
        if code == errors.NoError.errno:
            log.info("created the topic %s", self._topic)
        elif code != errors.TopicAlreadyExistsError.errno:
            cause = detail[0] if detail else errors.for_code(code).message
            raise UsageError(f"{address.url} does not exist, and cannot be created: {cause}")


def _truncate_event(line: bytes) -> bytes | None:
    """Drop an assignment's `event`, or shorten a reject's `record`. Return None for any other record."""
    members = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
    if "record" in members:
        text = msgspec.json.decode(members["record"])
        members["record"] = msgspec.Raw(msgspec.json.encode(text[:MAX_TRUNCATED_LENGTH]))
    elif members.pop("event", None) is None:
        return None
    return msgspec.json.encode(members | {"truncated": True})


def _read_input_keys(records: RecordBatch) -> list[bytes]:
    """An event without a key keeps the default one, since a compacted topic refuses a record with none."""
    pairs = zip(_decode_input_keys(records.lines), records.keys.splitlines(), strict=True)
    return [
        item.key_base64 or (default if item.key is None else item.key.encode()) for item, default in pairs
    ]


def _group_by_partition(
    records: RecordBatch, keys: list[bytes], partition_count: int
) -> dict[int, tuple[list[bytes], list[bytes]]]:
    """Return keys and lines by output partition."""
    lines = records.lines.split(b"\n")
    groups: dict[int, tuple[list[bytes], list[bytes]]] = {}
    start = 0
    for partition, count in records.partition_runs:
        partition_keys, partition_lines = groups.setdefault(partition % partition_count, ([], []))
        partition_keys += keys[start : start + count]
        partition_lines += lines[start : start + count]
        start += count
    return groups
