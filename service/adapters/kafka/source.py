"""Kafka topics as one source. The consumer group assigns partitions, and the store determines offsets."""

import asyncio
import logging
import time
from contextlib import suppress
from operator import attrgetter
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition, errors

from ...core.batch import EMPTY_BATCH, Batch
from ...core.errors import UnavailableError
from ...core.ports import PartitionRegistrar, PartitionsRevokedError, Position, SourceStatus
from ...core.records import TopicPartition as RegisteredPartition
from ...core.settings import parse_seconds
from .aiokafka_private import RawRecordReader, refresh_metadata, subscribe_pattern
from .client import KafkaAddress, stop_client
from .leader_epochs import fetch_epoch_end
from .metadata import MetadataClient, list_cached_partitions
from .offset_publisher import OffsetPublisher
from .partition_buffer import LogDivergedError, PartitionBuffer, take_proportionally
from .positions import PartitionPosition, validate_position
from .rebalance import RebalanceListener

log = logging.getLogger(__name__)

DEFAULT_SESSION_TIMEOUT = "10s"
REBALANCE_TIMEOUT_SECONDS = 10
PROBE_INTERVAL_SECONDS = 3.0  # A dead broker causes no error in aiokafka, so it is probed.
MAX_MISSED_PROBES = 4  # After a longer outage or pause, the topic may have been recreated.
METADATA_MAX_AGE_SECONDS = 10  # Added partitions and topics are noticed within this time.
STALL_TIMEOUT_SECONDS = 1.0  # How long the other partitions wait for one whose records do not arrive.
MAX_FETCH_RECORDS = 2048  # aiokafka's record objects then stay in the CPU cache.
# A producer flushes partition by partition. A burst of this size waits this long for the other partitions.
MIN_BURST_EVENTS, BURST_WAIT_SECONDS = 100, 0.03


class KafkaSource:
    """Implements `RemoteSource`, `ConsumerGroup` and `TimeIndexedSource`."""

    is_finite = False

    def __init__(self, address: KafkaAddress) -> None:
        self.identity = address.topics.identity
        self.has_several_topics = not address.topics.is_single
        self.topic_partitions: list[RegisteredPartition] = []
        self._partition_ids: dict[TopicPartition, int] = {}  # Of every partition that exists.
        self._register_partitions: PartitionRegistrar
        self._address = address
        session_timeout = address.options.get("session_timeout", DEFAULT_SESSION_TIMEOUT)
        self._session_seconds = parse_seconds("session_timeout", session_timeout)
        self._consumer: Any = None
        self._record_reader = RawRecordReader()
        self._metadata_client = MetadataClient(address)
        self._listener: RebalanceListener
        self._generation = -1
        self._assignment: list[TopicPartition] = []
        self._buffers: dict[TopicPartition, PartitionBuffer] = {}
        self._read_order: list[PartitionBuffer] = []  # Empty unless partitions are read one at a time.
        self._diverged_partitions: set[TopicPartition] = set()
        self._blocked_position: tuple[TopicPartition, int] | None = None  # The last that was logged.
        self._needs_seek = False  # Whether the positions must be validated before the next read.
        self._probe_task: asyncio.Task[None] | None = None
        self._last_probe_at = 0.0
        self._probe_error: Exception | None = None
        self._offset_publisher: OffsetPublisher

    @property
    def status(self) -> SourceStatus:
        return SourceStatus(self._probe_error is None, self._lag if self._buffers else None)

    @property
    def _lag(self) -> int:
        return sum(buffer.lag for buffer in self._buffers.values())

    async def connect(self) -> None:
        await self._metadata_client.connect()

    async def find_positions(self, start_time: float) -> dict[int, Position]:
        """The ids are those of a new model."""
        offsets = await self._metadata_client.find_offsets(start_time)
        partitions = sorted(offsets)
        self.topic_partitions = list(map(RegisteredPartition._make, partitions))
        return {index: PartitionPosition(offsets[tp]).to_state() for index, tp in enumerate(partitions)}

    async def join_group(self, group_id: str, register: PartitionRegistrar) -> None:
        self._register_partitions = register
        group_id = self._address.options.get("group", group_id)
        request_timeout = max(self._address.request_timeout, REBALANCE_TIMEOUT_SECONDS + 5)  # A join blocks.
        self._consumer = AIOKafkaConsumer(
            **self._address.get_client_options() | {"request_timeout_ms": int(request_timeout * 1000)},
            group_id=group_id,
            key_deserializer=self._record_reader,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            session_timeout_ms=int(self._session_seconds * 1000),
            rebalance_timeout_ms=REBALANCE_TIMEOUT_SECONDS * 1000,
            heartbeat_interval_ms=int(min(1, self._session_seconds / 4) * 1000),
            metadata_max_age_ms=METADATA_MAX_AGE_SECONDS * 1000,
            consumer_timeout_ms=2000,
            fetch_max_bytes=16 * 2**20,
        )
        self._listener = RebalanceListener(self._consumer)
        self._offset_publisher = OffsetPublisher(self._consumer)
        async with self._address.translate_errors():
            await self._consumer.start()
        if (topics := self._address.topics).pattern:
            subscribe_pattern(self._consumer, topics.compile_pattern(), self._listener)
        else:
            self._consumer.subscribe(topics.names, listener=self._listener)
        self._probe_task = asyncio.create_task(self._probe_broker())
        log.info(
            "reading %s at %s in the consumer group %s", self.identity, self._address.url.hosts, group_id
        )

    async def request_assignment(self) -> list[int] | None:
        listener = self._listener
        self._buffers, self._read_order = {}, []
        if listener.assignment is None and not self._probe_error:
            await self._offset_publisher.commit_offsets()
        self._offset_publisher.discard_offsets()
        listener.released.set()
        has_metadata = all(map(self._consumer.partitions_for_topic, self._address.topics.names))
        if listener.assignment is not None and not has_metadata:
            await self._metadata_client.check_topics_exist()
        if not listener.assignment or self._probe_error:
            await asyncio.sleep(0.2 if listener.assignment is not None else 0.02)
            if self._probe_error:
                raise self._probe_error
            if not listener.assignment:
                # Group errors surface only in a poll, and a member that never polls is evicted.
                with suppress(UnavailableError):
                    async with self._address.translate_errors(timeout=0.01):
                        await self._consumer.getmany()
            return [] if listener.assignment == [] else None
        generation, assignment = listener.generation, listener.assignment
        async with self._address.translate_errors():
            # With a stale partition count, this worker could conclude that it reads the whole topic.
            await refresh_metadata(self._consumer)
        existing = list_cached_partitions(self._consumer, self._consumer.subscription()).union(assignment)
        registered = await self._register_partitions(list(map(RegisteredPartition._make, existing)))
        if generation != listener.generation:
            return None
        self.topic_partitions = registered
        self._partition_ids = {
            tp: index for index, tp in enumerate(map(TopicPartition._make, registered)) if tp in existing
        }
        self._generation, self._assignment = generation, assignment
        listener.released.clear()
        owned_ids = {self._partition_ids[tp] for tp in assignment}
        existing_ids = set(self._partition_ids.values())
        if min(existing_ids) in owned_ids:
            # The keys, output and leadership of deleted partitions need an owner.
            owned_ids |= set(range(len(registered))) - existing_ids
        return sorted(owned_ids)

    def check_assignment(self) -> None:
        if self._generation != self._listener.generation:
            raise PartitionsRevokedError

    async def seek(self, positions: dict[int, Position | None], *, resync: bool) -> None:
        self.check_assignment()
        self._needs_seek = False
        async with self._address.translate_errors():
            starts = await self._consumer.beginning_offsets(self._assignment)
            ends = await self._consumer.end_offsets(self._assignment)
        validated = {}
        for tp in self._assignment:
            state = positions[self._partition_ids[tp]]
            validated[tp] = await validate_position(
                self._address,
                tp,
                PartitionPosition.from_state(state) if state else PartitionPosition(starts[tp]),
                range(starts[tp], ends[tp]),
                has_diverged=bool(state) and tp in self._diverged_partitions,
                resync=resync,
            )
        self.check_assignment()
        self._diverged_partitions.clear()
        self._record_reader.leader_epochs.clear()
        for tp, position in validated.items():
            buffer = PartitionBuffer(self._partition_ids[tp], position, ends[tp])
            self._buffers[tp] = buffer
            if buffer.unverified_record and buffer.unverified_record[0] < starts[tp]:
                buffer.unverified_record = None
            self._consumer.seek(
                tp, buffer.unverified_record[0] if buffer.unverified_record else position.offset
            )
        self._consumer.resume(*self._assignment)
        self._last_probe_at = time.monotonic()

    async def read(self, limit: int, timeout: float) -> Batch:
        self.check_assignment()
        if self._probe_error:
            raise self._probe_error
        if self._needs_seek or self._has_missed_probes(time.monotonic()):
            raise PartitionsRevokedError
        was_caught_up = not self._lag
        await self._fill_buffers(0)
        if not self._list_ready_buffers():
            await self._fill_buffers(timeout)
        if was_caught_up and self._lag > MIN_BURST_EVENTS and not all(map(len, self._buffers.values())):
            await asyncio.sleep(BURST_WAIT_SECONDS)
            await self._fill_buffers(0)
        buffers = self._list_ready_buffers()
        return take_proportionally(buffers, limit) if buffers else EMPTY_BATCH

    def set_read_order(self, *, by_partition: bool) -> None:
        self._read_order = (
            sorted(self._buffers.values(), key=attrgetter("last_taken_at")) if by_partition else []
        )

    def get_positions(self) -> dict[int, Position]:
        return {buffer.partition: buffer.position.to_state() for buffer in self._buffers.values()}

    async def fetch_end_offsets(self) -> dict[int, int]:
        ends = await self._metadata_client.fetch_end_offsets(self._partition_ids, PROBE_INTERVAL_SECONDS)
        return {self._partition_ids[tp]: end for tp, end in ends.items()}

    async def is_exhausted(self) -> bool:
        if self._lag or any(buffer.unverified_record for buffer in self._buffers.values()):
            return False
        ends = await self.fetch_end_offsets()
        self.check_assignment()
        is_at_end = all(
            buffer.position.offset >= ends[buffer.partition] and self._consumer.highwater(tp) is not None
            for tp, buffer in self._buffers.items()
        )
        return is_at_end and not self._has_open_transaction()

    def publish_offsets(self, positions: dict[int, Position]) -> None:
        partitions = self.topic_partitions
        offsets = {TopicPartition(*partitions[key]): item["offset"] for key, item in positions.items()}
        self._offset_publisher.publish_offsets(offsets)

    async def close(self) -> None:
        if self._probe_task:
            self._probe_task.cancel()
        if self._consumer is None:
            await self._metadata_client.close()
            return
        self._listener.released.set()
        if not self._probe_error:
            await self._offset_publisher.commit_offsets()
        self._offset_publisher.discard_offsets()
        await asyncio.gather(stop_client(self._consumer), self._metadata_client.close())

    def _has_open_transaction(self) -> bool:
        """Call it when all is read up to the last stable offset, which an open transaction holds back."""
        for tp, buffer in self._buffers.items():
            if (blocked_count := self._consumer.highwater(tp) - buffer.position.offset) > 0:
                if self._blocked_position != (tp, buffer.position.offset):
                    log.warning(
                        "waiting for an open transaction: it holds back %s offsets of partition %d of %s",
                        f"{blocked_count:,}",
                        tp.partition,
                        self._address.format_topic(tp.topic),
                    )
                self._blocked_position = tp, buffer.position.offset
                return True
        return False

    def _list_ready_buffers(self) -> list[PartitionBuffer]:
        """Return the buffers to take from. There are none while a lagging partition's fetch is awaited."""
        now, is_waiting = time.monotonic(), False
        for buffer in self._read_order or self._buffers.values():
            if buffer.unverified_record or (buffer.lag and not len(buffer)):
                buffer.stalled_since = buffer.stalled_since or now
                is_waiting |= now < buffer.stalled_since + STALL_TIMEOUT_SECONDS
            elif self._read_order and len(buffer) and not is_waiting:
                return [buffer]
        return [] if is_waiting else [buffer for buffer in self._buffers.values() if len(buffer)]

    def _list_partitions_to_fetch(self) -> list[TopicPartition]:
        """Later partitions in the read order fetch only when empty: unused records make aiokafka back off."""
        current = next((buffer for buffer in self._read_order if buffer.lag), None)
        return [
            tp
            for tp, buffer in self._buffers.items()
            if buffer.needs_fetch and (current in (None, buffer) or not len(buffer))
        ]

    async def _fill_buffers(self, timeout: float) -> None:
        """Move aiokafka's fetched records into the buffers, waiting up to `timeout` for the first."""
        consumer = self._consumer
        try:
            while partitions := self._list_partitions_to_fetch():
                fetched = await self._poll_records(partitions, timeout)
                self.check_assignment()
                await self._check_leader_epochs()
                for tp, records in fetched.items():
                    try:
                        self._buffers[tp].add_records(records)
                    except LogDivergedError:
                        self._diverged_partitions.add(tp)
                        raise PartitionsRevokedError from None
                timeout = 0
                if sum(map(len, fetched.values())) < MAX_FETCH_RECORDS:
                    break
            for tp, buffer in self._buffers.items():
                buffer.update_offsets(await consumer.position(tp), consumer.last_stable_offset(tp))
        except PartitionsRevokedError, UnavailableError:
            self._needs_seek = True  # The polled records are dropped.
            raise
        except errors.KafkaError as error:
            # aiokafka may have dropped other partitions' records after advancing their positions.
            self._needs_seek = True
            if isinstance(error, errors.OffsetOutOfRangeError):
                raise PartitionsRevokedError from None
            async with self._address.translate_errors():
                raise

    async def _check_leader_epochs(self) -> None:
        """A new leader may lack records that were fetched, and have others at their offsets."""
        for tp, epoch in list(self._record_reader.leader_epochs.items()):
            buffer = self._buffers.get(tp)
            if buffer is None or epoch == buffer.position.leader_epoch:
                continue
            async with self._address.translate_errors():
                end_offset = await fetch_epoch_end(self._consumer, tp, buffer.position.leader_epoch)
            self.check_assignment()
            if end_offset is not None and end_offset < buffer.fetch_offset:
                if end_offset < buffer.position.offset:
                    self._diverged_partitions.add(tp)
                raise PartitionsRevokedError
            buffer.position.leader_epoch = epoch

    async def _poll_records(
        self, partitions: list[TopicPartition], timeout: float
    ) -> dict[TopicPartition, list[Any]]:
        poll = self._consumer.getmany(*partitions, timeout_ms=timeout * 1000, max_records=MAX_FETCH_RECORDS)
        if not timeout:
            return dict(await poll)
        # During a rebalance the poll waits for the new assignment, which waits for our last checkpoint.
        task = asyncio.ensure_future(poll)
        try:
            await asyncio.wait([task, self._listener.revocation], return_when=asyncio.FIRST_COMPLETED)
            return task.result() if task.done() else {}
        finally:
            task.cancel()

    def _has_missed_probes(self, now: float) -> bool:
        return now > self._last_probe_at + MAX_MISSED_PROBES * PROBE_INTERVAL_SECONDS

    async def _probe_broker(self) -> None:
        """Ask the leader of every assigned partition."""
        while True:
            await asyncio.sleep(PROBE_INTERVAL_SECONDS / 6 if self._probe_error else PROBE_INTERVAL_SECONDS)
            start_time = time.monotonic()
            try:
                async with self._address.translate_errors(2 * PROBE_INTERVAL_SECONDS):
                    if partitions := self._listener.assignment:
                        await self._consumer.end_offsets(partitions)
                    else:
                        await refresh_metadata(self._consumer)
            except Exception as error:
                self._probe_error, self._needs_seek = error, True
            else:
                self._probe_error = None
                self._needs_seek |= self._has_missed_probes(start_time)
                self._last_probe_at = time.monotonic()
