"""A partition's stored position, and where to resume if the partition no longer matches it."""

import logging
import zlib
from dataclasses import dataclass, replace
from typing import Any, Self

from aiokafka import AIOKafkaConsumer, TopicPartition

from ....models.persistence import read_state
from ...core.errors import RESYNC_HINT, IncompatibleStateError
from ...core.ports import Position
from .aiokafka_private import NO_EPOCH
from .client import KafkaAddress, stop_client
from .leader_epochs import fetch_epoch_end

log = logging.getLogger(__name__)

Fingerprint = list[int]  # A record's offset, and the CRC-32 of its value.


def create_fingerprint(offset: int, value: bytes | None) -> Fingerprint:
    return [offset, zlib.crc32(value or b"")]


def contradicts_fingerprint(record: Any, fingerprint: Fingerprint) -> bool:
    """`record` was fetched at the fingerprint's offset. If compaction has removed that, it is a later one."""
    return record.offset == fingerprint[0] and create_fingerprint(record.offset, record.value) != fingerprint


@dataclass
class PartitionPosition:
    offset: int  # Of the next record.
    last_record: Fingerprint | None = None
    tombstone_count: int = 0
    skipped_count: int = 0  # Offsets skipped by `--resync`.
    first_record: Fingerprint | None = None
    leader_epoch: int = NO_EPOCH  # Of the last batch that was fetched.

    def to_state(self) -> Position:
        return {
            "offset": self.offset,
            "last": self.last_record,
            "tombstones": self.tombstone_count,
            "skipped": self.skipped_count,
            "first": self.first_record,
            "epoch": self.leader_epoch,
        }

    @classmethod
    def from_state(cls, state: Position) -> Self:
        with read_state(state, "partition position") as stored:
            counts = stored["tombstones"], stored["skipped"]
            return cls(stored["offset"], stored["last"], *counts, stored["first"], stored["epoch"])


async def validate_position(
    address: KafkaAddress,
    tp: TopicPartition,
    position: PartitionPosition,
    offsets: range,
    *,
    has_diverged: bool,
    resync: bool,
) -> PartitionPosition:
    """Return the position to resume from, given the `offsets` that the partition now holds.

    It `has_diverged` if a fetch has shown that the last record that was read is no longer in the log.
    """
    location = f"partition {tp.partition} of {address.format_topic(tp.topic)}"
    if has_diverged or position.offset > offsets.stop:
        if truncation_offset := await _find_truncation_offset(address, tp, position, offsets):
            problem = (
                f"{location} was truncated, as by an unclean leader election: it has lost the last "
                f"{position.offset - truncation_offset:,} offsets that were read."
            )
            resumed = replace(position, offset=truncation_offset, last_record=None)
        else:
            problem = (
                f"{location} no longer holds the events that were read from it: was the topic recreated?"
            )
            resumed = PartitionPosition(offsets.start, None, position.tombstone_count, position.skipped_count)
    elif (expired_count := offsets.start - position.offset) > 0:
        problem = f"{expired_count:,} offsets of {location} expired before they were read."
        skipped_count = position.skipped_count + expired_count
        resumed = replace(position, offset=offsets.start, last_record=None, skipped_count=skipped_count)
    else:
        return position
    if not resync:
        raise IncompatibleStateError(f"{problem} {RESYNC_HINT}")
    log.warning("%s Continuing from offset %d", problem, resumed.offset)
    return resumed


async def _find_truncation_offset(
    address: KafkaAddress, tp: TopicPartition, position: PartitionPosition, offsets: range
) -> int | None:
    """Return the offset at which the log was cut, or None if it holds nothing that was read.

    The first record that was read identifies the log. The cut is where the last leader epoch that was read
    ends in it.
    """
    if position.first_record is None or position.first_record[0] >= offsets.stop:
        return None
    first_offset = position.first_record[0]
    consumer = AIOKafkaConsumer(**address.get_client_options(), auto_offset_reset="none")
    try:
        async with address.translate_errors():
            await consumer.start()
            consumer.assign([tp])
            if first_offset in offsets:
                consumer.seek(tp, first_offset)
                if contradicts_fingerprint(await consumer.getone(), position.first_record):
                    return None
            offset = await fetch_epoch_end(consumer, tp, position.leader_epoch)
    finally:
        await stop_client(consumer)
    is_cut = offset is not None and max(first_offset, offsets.start) < offset < position.offset
    return offset if is_cut else None
