"""The loop of one partition assignment: poll, route, learn, checkpoint.

Everything in memory here is disposable. After a rebalance or a lost lease, a new processor starts from
the store.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Self

from ..core.batch import EMPTY_BATCH, Batch, TrainingInput
from ..core.decoding.field_extraction import extract_keys
from ..core.envelopes import BatchPreprocessor
from ..core.model_names import DEFAULT_KEY
from ..core.ports import GrowingSource, Position, Table
from ..storage.heartbeats import HEARTBEAT_INTERVAL_SECONDS
from ..storage.id_fields import create_id_score_entries, read_id_scores
from ..storage.lease import Lease, LeaseLostError
from ..storage.offset_bases import OffsetBases
from ..storage.serialization import deserialize_position
from ..storage.topic_partitions import read_topic_partitions
from .checkpoint import Checkpoint, Trigger
from .context import PartitionAssignment, WorkerContext
from .engine_cache import EngineCache
from .executor import run_in_engine_thread
from .poller import BatchPoller
from .routing import Router, open_router
from .undo import UndoRecord, undo_revised_record

MAX_UNCOMMITTED_BYTES = 16 * 2**20  # Of events. With their output, they take about three times as much.
CHECKPOINT_INTERVAL_SECONDS = 0.04  # Assignments wait for their commit, and should be out within 250 ms.
LINGER_SECONDS = 0.02  # Yields to delivery. Polling again at once would spend a core on a slow stream.
TENDENCY_TIMEOUT_SECONDS = 0.5  # How long a rebalance or a shutdown waits for a running tendency job.


class PartitionProcessor:
    def __init__(
        self,
        context: WorkerContext,
        router: Router,
        lease: Lease,
        cache: EngineCache,
        offset_bases: OffsetBases,
        preprocessor: BatchPreprocessor,
    ) -> None:
        self._context = context
        self._router = router
        self._cache = cache
        self._checkpoint = Checkpoint(context, lease, cache, offset_bases)
        self._offset_bases = offset_bases
        self._poller = BatchPoller(context)
        self._preprocessor = preprocessor
        self._has_full_journal = False  # Whether the last checkpoint left out a snapshot that cannot wait.
        self._last_receive_at = self._next_timer_at = 0.0

    @classmethod
    async def open(
        cls, context: WorkerContext, assignment: PartitionAssignment, preprocessor: BatchPreprocessor
    ) -> Self:
        """Acquire the lease on `assignment`, and take over what its previous owners left in the store."""
        # Delivery needs no lease, and may be what frees a full store for the write that acquires one.
        await context.outbox.recover_entries(assignment.owns_partition)
        await context.heartbeats.refresh_peers()
        heartbeats = context.heartbeats.create_join_entries(is_exclusive=context.group is None)
        lease = await Lease.acquire(context.store, context.settings.name, assignment.partitions, heartbeats)
        if group := context.group:
            registered = await read_topic_partitions(context.store, context.settings.name)
            if registered[: len(group.topic_partitions)] != group.topic_partitions:
                raise LeaseLostError  # A rollback has removed the ids that the lease is for.
        await context.outbox.recover_entries(assignment.owns_partition)
        if isinstance(context.source, GrowingSource) and not context.settings.frozen:
            await undo_revised_record(context, context.source, lease)
        router = await open_router(context, assignment)
        cache = EngineCache(context.store, context.settings)
        await cache.load_index(router.owns_key)
        offset_bases = await OffsetBases.from_store(context.store, context.settings.name)
        preprocessor.card_detector.load_scores(await read_id_scores(context.store, context.settings.name))
        return cls(context, router, lease, cache, offset_bases, preprocessor)

    @property
    def is_drained(self) -> bool:
        """Whether every event read or received has been learned and committed."""
        return self._router.inbox.is_empty and not self._checkpoint.input_bytes

    async def read_stored_positions(self) -> dict[int, Position | None]:
        name, partitions = self._context.settings.name, self._router.assignment.partitions
        values = await self._context.store.read_values(name, Table.POSITIONS, list(map(str, partitions)))
        return {
            partition: deserialize_position(name, data) if data else None
            for partition, data in zip(partitions, values, strict=True)
        }

    async def process_batch(self) -> bool:
        """Poll once, and commit if a checkpoint is due. Return False at the end of the input."""
        context = self._context
        context.outbox.raise_failures(is_replayable=context.source.status.progress is not None)
        if self._has_full_journal or context.outbox.is_full or self._router.has_inbox_backlog:
            await self._apply_backpressure()
            return True
        self._offset_bases.track_offsets(context.get_read_offsets())
        batch = await self._poll_batch()
        if batch is None:
            self._preprocessor.check_finished_input()
            return await self._learn_provisional_record()
        if event_count := len(batch):
            await self._route_batch(batch)
        del batch  # Under `--by` it is large, and has been copied.
        if self._is_receive_due():
            await self._receive_inputs()
        await context.tendency_scheduler.poll_jobs(self._cache)
        max_bytes = 0 if self._router.inbox.is_full else MAX_UNCOMMITTED_BYTES
        if self._get_time_to_checkpoint() <= 0 or self._checkpoint.input_bytes > max_bytes:
            await self.commit_checkpoint()
        if event_count and not (self._poller.is_behind or self._router.has_ready_inputs):
            await asyncio.sleep(min(LINGER_SECONDS, self._get_time_to_checkpoint()))
        return True

    async def commit_checkpoint(self, trigger: Trigger = Trigger.INTERVAL) -> None:
        is_behind = self._poller.is_behind or self._router.has_inbox_backlog
        id_scores = self._preprocessor.card_detector.take_changed_scores()
        self._checkpoint.extra_writes += create_id_score_entries(id_scores)
        await self._checkpoint.commit(self._router, trigger, is_behind=is_behind)
        self._has_full_journal = self._cache.has_full_journal
        self._next_timer_at = time.monotonic() + self._cache.next_due_time - time.time()
        if self._router.assignment.is_shared:
            await self._context.heartbeats.refresh_peers()

    async def flush(self, trigger: Trigger, should_stop: Callable[[], bool]) -> None:
        """Commit until every view is current or `should_stop()`. Events are safe after the first commit."""
        is_final = trigger is Trigger.END_OF_INPUT
        if is_final:
            await self._receive_inputs(is_final=True)
        await self._context.tendency_scheduler.wait_for_job(None if is_final else TENDENCY_TIMEOUT_SECONDS)
        await self.commit_checkpoint(trigger)
        while self._cache.has_unpublished_work(is_final=is_final) and not should_stop():
            self._context.outbox.raise_failures()
            await self.commit_checkpoint(trigger)

    async def _poll_batch(self) -> Batch | None:
        router = self._router
        if router.inbox.is_full:
            self._context.check_assignment()  # A rebalance may make this worker the one that drains it.
            await asyncio.sleep(LINGER_SECONDS)
            return EMPTY_BATCH
        timeout = 0 if router.has_ready_inputs else max(0.0, self._get_time_to_checkpoint())
        if router.expects_messages:
            is_active = self._context.heartbeats.idle_seconds < HEARTBEAT_INTERVAL_SECONDS
            timeout = min(
                timeout, CHECKPOINT_INTERVAL_SECONDS if is_active else HEARTBEAT_INTERVAL_SECONDS / 2
            )
        return await self._poller.poll_batch(timeout, len(self._cache.entries), router.is_partitioned_by_key)

    async def _learn_provisional_record(self) -> bool:
        """Return whether the source had one. It is committed together with the means to undo it."""
        context, source = self._context, self._context.source
        if not (isinstance(source, GrowingSource) and (batch := source.peek_provisional())):
            return False
        await self.commit_checkpoint()
        if not self.is_drained:
            return True  # Deferred inputs are learned first.
        field_name = context.settings.model.by
        events = self._preprocessor.preprocess_batch(batch).messages
        keys = set(extract_keys(events, field_name)) if field_name else {DEFAULT_KEY}
        if len(keys) == 1:  # Otherwise a revision of the record rebuilds the model.
            undo = await UndoRecord.from_store(
                context.store, context.settings.name, int(batch.offsets[0]), *keys
            )
            self._checkpoint.extra_writes.append(undo.to_entry())
        source.accept_provisional()
        await self._route_batch(batch)
        return True

    async def _route_batch(self, batch: Batch) -> None:
        byte_count = batch.byte_count
        self._checkpoint.input_bytes += byte_count + len(batch)
        self._context.heartbeats.record_events(len(batch), byte_count)
        batch = await run_in_engine_thread(
            self._preprocessor.preprocess_batch, self._offset_bases.attach_bases(batch)
        )
        if not len(batch):
            return  # Every message was a batch without records.
        local_inputs, output = await self._router.route_batch(batch)
        self._checkpoint.output.extend(output)
        await self._learn_inputs(local_inputs)

    async def _receive_inputs(self, *, is_final: bool = False) -> None:
        self._last_receive_at = time.monotonic()
        inputs = await self._router.receive_inputs(is_final=is_final)
        self._router = self._router.get_successor()
        if inputs:
            self._context.heartbeats.record_events()
            self._checkpoint.input_bytes += sum(item.byte_count for item in inputs.values())
            await self._learn_inputs(inputs)

    async def _learn_inputs(self, inputs: dict[str, TrainingInput]) -> None:
        output, deferred_inputs = await self._cache.learn(inputs)
        self._checkpoint.output.extend(output)
        for key, training_input in deferred_inputs.items():
            self._router.forward_input(key, training_input)

    async def _apply_backpressure(self) -> None:
        """Instead of polling, do the work that must come before more is read."""
        self._context.check_assignment()
        if self._has_full_journal or self._checkpoint.input_bytes or self._get_time_to_checkpoint() <= 0:
            await self.commit_checkpoint()  # Deferred inputs reach the inbox only with a commit.
        if self._context.outbox.is_full:
            await asyncio.sleep(LINGER_SECONDS)
        elif self._router.has_inbox_backlog and not self._has_full_journal:
            await self._receive_inputs()

    def _is_receive_due(self) -> bool:
        router = self._router
        if router.has_inbox_backlog or not (router.expects_messages or router.inbox.is_full):
            return False
        return (
            router.has_ready_inputs or time.monotonic() >= self._last_receive_at + CHECKPOINT_INTERVAL_SECONDS
        )

    def _get_time_to_checkpoint(self) -> float:
        last_commit_at = self._checkpoint.last_commit_at
        if not self._checkpoint.has_changes:
            # An idle worker commits too, which is how it detects a lost lease.
            idle_interval = min(HEARTBEAT_INTERVAL_SECONDS, self._next_timer_at - last_commit_at)
            interval = max(CHECKPOINT_INTERVAL_SECONDS, idle_interval)
        elif self._poller.is_far_behind:
            interval = self._router.backlog_checkpoint_seconds
        else:
            interval = CHECKPOINT_INTERVAL_SECONDS
        return last_commit_at + interval - time.monotonic()
