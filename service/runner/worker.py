"""One process's run: a partition processor for each assignment, until the input ends or a signal arrives."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial

from ...models.persistence import dumps
from ..core.envelopes import BatchPreprocessor
from ..core.errors import InvalidInputError, UnavailableError, UsageError
from ..core.ports import (
    ConsumerGroup,
    Destination,
    Entry,
    GrowingSource,
    PartitionsRevokedError,
    RemoteSource,
    Source,
    SourceWrapper,
    Store,
    Table,
    TimeIndexedSource,
)
from ..core.records import AnyReport, TopicPartition
from ..core.settings import Settings
from ..storage.heartbeats import HEARTBEAT_INTERVAL_SECONDS
from ..storage.lease import LeaseLostError
from ..storage.manifest import Manifest, ensure_manifest, has_learned, verify_manifest
from ..storage.serialization import translate_state_errors
from ..storage.topic_partitions import create_partition_entries, register_partitions
from ..storage.upgrade import upgrade_model
from .checkpoint import Trigger
from .context import PartitionAssignment, WorkerContext
from .delivery.outbox import Outbox
from .membership import HeartbeatTracker
from .partition_processor import PartitionProcessor
from .retry import RetryingStore, RetryPolicy
from .statistics import RunStatistics
from .tendency_scheduler import TendencyScheduler

log = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_SECONDS = 8.0  # Docker kills a container 10 s after SIGTERM.
FLUSH_TIMEOUT_SECONDS = 3.0  # The part of a shutdown or a rebalance that may go to updating views.
LEASE_LOST_WAIT_SECONDS = 2.0  # Two of Kafka's heartbeats, after which a worker knows its assignment.
MAX_REJECTED_FRACTION = 0.9  # At this fraction the run fails.
MIN_REJECTED_COUNT = 1000  # The fraction is checked only from this count, except for a new model's file.


class Worker:
    """Must be created inside the event loop. The source and the destinations must be open."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        source: Source,
        destinations: Sequence[Destination],
        on_report: Callable[[AnyReport], None] = lambda report: None,
    ) -> None:
        store = RetryingStore(store)
        inner = source.inner if isinstance(source, SourceWrapper) else source
        self.statistics = RunStatistics(on_report)
        self._context = WorkerContext(
            settings,
            store,
            source,
            inner if isinstance(inner, ConsumerGroup) else None,
            RetryPolicy("the source", "waiting until it is back"),
            Outbox(settings, destinations, store),
            HeartbeatTracker(store, settings, source),
            TendencyScheduler(),
            self.statistics,
        )
        self._time_index = inner if isinstance(inner, TimeIndexedSource) else None
        self._initial_entries: list[Entry] = []  # Where the model begins, if it is new.
        self._stop: asyncio.Event
        self._is_input_validated = False  # If so, a surge of rejects raises an alert and stops nothing.

    async def run(self, stop: asyncio.Event) -> None:
        """When `stop` is set: commit, deliver and return within SHUTDOWN_TIMEOUT_SECONDS."""
        self._stop = stop
        run_task, stop_task = asyncio.create_task(self._run_and_drain()), asyncio.create_task(stop.wait())
        try:
            await asyncio.wait([run_task, stop_task], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([run_task], timeout=SHUTDOWN_TIMEOUT_SECONDS)
            if not run_task.done():
                raise UnavailableError(
                    f"could not finish within {SHUTDOWN_TIMEOUT_SECONDS:g} s of the signal; "
                    "the next run resumes from the last checkpoint"
                )
            run_task.result()
        finally:
            run_task.cancel()
            stop_task.cancel()
            await asyncio.wait([run_task], timeout=HEARTBEAT_INTERVAL_SECONDS)

    async def _run_and_drain(self) -> None:
        context, name = self._context, self._context.settings.name
        with closing(context.outbox), closing(context.tendency_scheduler):
            await upgrade_model(context.store, context.settings)
            manifest = await self._open_model()
            context.heartbeats.record_events()
            keep_alive = asyncio.create_task(
                context.heartbeats.keep_alive(lambda: self.statistics.labeled > 0)
            )
            try:
                await self._process_assignments(manifest)
            except InvalidInputError:
                await context.outbox.drain_queues(webhook_timeout=0)
                if context.source.is_finite and not await has_learned(context.store, name):
                    await context.store.delete_model(name)  # Else the corrected file would count as replaced.
                raise
            finally:
                keep_alive.cancel()
            await context.outbox.finish_delivery(self._stop.is_set)

    async def _open_model(self) -> Manifest:
        """Find or create the stored model, and join its consumer group."""
        context, settings, group = self._context, self._context.settings, self._context.group
        if settings.start_time is not None:
            self._initial_entries = await self._create_start_entries(settings.start_time)
        manifest = await ensure_manifest(
            context.store,
            settings,
            context.source.identity,
            self._initial_entries,
            has_several_topics=bool(group and group.has_several_topics),
        )
        if group:
            await group.join_group(
                # The uid keeps workers with another store out of the group: they would take partitions.
                f"drumlin-{settings.name}-{manifest.uid}",
                partial(self._register_partitions, manifest),
            )
        return manifest

    async def _create_start_entries(self, start_time: float) -> list[Entry]:
        """They are committed with the manifest, so `latest` is one moment for all workers and restarts."""
        if self._time_index is None:
            raise UsageError(
                f"--start needs a Kafka topic or a Redis stream, not {self._context.source.identity}"
            )
        positions = await self._context.source_retry.call_with_retries(
            partial(self._time_index.find_positions, start_time)
        )
        entries = [Entry(Table.POSITIONS, str(key), dumps(position)) for key, position in positions.items()]
        group = self._context.group
        return entries + create_partition_entries(group.topic_partitions) if group else entries

    async def _register_partitions(
        self, manifest: Manifest, partitions: list[TopicPartition]
    ) -> list[TopicPartition]:
        await self._verify_manifest(manifest)
        return await register_partitions(self._context.store, self._context.settings.name, partitions)

    async def _verify_manifest(self, manifest: Manifest) -> None:
        await verify_manifest(self._context.store, self._context.settings, manifest, self._initial_entries)

    async def _process_assignments(self, manifest: Manifest) -> None:
        context, group = self._context, self._context.group
        preprocessor = BatchPreprocessor(manifest.apply_to(context.settings))
        while not (self._stop.is_set() or self.statistics.is_finished):
            try:
                partitions = await group.request_assignment() if group else [0]
            except UnavailableError as error:
                context.source_retry.record_failure(error)
                continue
            context.heartbeats.is_joining &= partitions is None
            if not partitions:
                # With more workers than partitions, this one is a standby.
                self.statistics.is_finished = partitions is not None and self._is_idle_timeout_reached()
                continue
            assignment = PartitionAssignment(
                partitions, len(group.topic_partitions) if group else 1, context.settings.resync
            )
            await self._verify_manifest(manifest)
            try:
                await self._process_assignment(
                    await PartitionProcessor.open(context, assignment, preprocessor)
                )
            except LeaseLostError:
                await self._wait_after_lost_lease()
            gc.collect()  # Reference cycles would keep the old engines in memory beside the new ones.

    async def _process_assignment(self, processor: PartitionProcessor) -> None:
        has_ended = False
        try:
            await self._seek_source(processor)
            while not (has_ended or self._stop.is_set()):
                has_ended = not await processor.process_batch() or (
                    processor.is_drained and await self._is_source_exhausted()
                )
                self._validate_live_input()
        except PartitionsRevokedError:
            await processor.flush(Trigger.REBALANCE, _start_timer(FLUSH_TIMEOUT_SECONDS / 2))
            with suppress(TimeoutError):  # The next owner sends whatever is not delivered now.
                await asyncio.wait_for(
                    self._context.outbox.drain_queues(webhook_timeout=0), FLUSH_TIMEOUT_SECONDS / 2
                )
            return
        if has_ended:
            # Ending the warm-up may fail for lack of usable fields, so the rejects are committed first.
            await processor.commit_checkpoint()
            await processor.flush(Trigger.END_OF_INPUT, self._stop.is_set)
        if self._stop.is_set():
            await processor.flush(Trigger.SHUTDOWN, _start_timer(FLUSH_TIMEOUT_SECONDS))
            return
        self.statistics.is_finished = True
        await self._validate_finished_input()

    async def _seek_source(self, processor: PartitionProcessor) -> None:
        context, positions = self._context, await processor.read_stored_positions()
        if not self.statistics.labeled:
            self._is_input_validated |= await has_learned(context.store, context.settings.name)
        # A frozen model may label any file, since it learns nothing twice.
        resync = context.settings.resync or (context.settings.frozen and context.source.is_finite)
        with translate_state_errors(context.settings.name):
            await context.source_retry.call_with_retries(
                lambda: context.source.seek(positions, resync=resync)
            )
        if isinstance(context.source, GrowingSource) and not self.statistics.labeled:
            self.statistics.resumed_at = context.source.resumed_count

    def _is_idle_timeout_reached(self) -> bool:
        timeout = self._context.settings.until_idle
        return timeout is not None and self._context.heartbeats.idle_seconds >= timeout

    async def _is_source_exhausted(self) -> bool:
        """`--until-idle` needs the server's confirmation, since an unreachable server also sends nothing."""
        source = self._context.source
        if not (self._is_idle_timeout_reached() and source.status.is_reachable):
            return False
        try:
            return not isinstance(source, RemoteSource) or await source.is_exhausted()
        except UnavailableError:
            return False

    async def _wait_after_lost_lease(self) -> None:
        heartbeats, group = self._context.heartbeats, self._context.group
        await heartbeats.refresh_peers()
        if group or not heartbeats.has_live_peers:
            log.warning("another worker took over, or the store was rolled back: resuming from the store")
            await self._sleep_unless_stopped(LEASE_LOST_WAIT_SECONDS if group else 0)
            return
        log.warning(
            "another run has taken over the model %r: waiting until it stops", self._context.settings.name
        )
        while heartbeats.has_live_peers and not self._stop.is_set():
            await self._sleep_unless_stopped(HEARTBEAT_INTERVAL_SECONDS / 2)
            await heartbeats.refresh_peers()

    async def _sleep_unless_stopped(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stop.wait(), seconds)

    def _validate_live_input(self) -> None:
        is_unchecked = not (self._is_input_validated or self._context.source.is_finite)
        if is_unchecked and self.statistics.rejected >= MIN_REJECTED_COUNT:
            self._is_input_validated = True
            self._check_rejected_fraction()

    async def _validate_finished_input(self) -> None:
        context = self._context
        is_empty = context.source.is_finite and not self.statistics.event_count
        if is_empty and not await has_learned(context.store, context.settings.name):
            raise InvalidInputError("the input holds no events")
        if self.statistics.rejected >= MIN_REJECTED_COUNT or not self._is_input_validated:
            self._check_rejected_fraction()

    def _check_rejected_fraction(self) -> None:
        statistics = self.statistics
        if statistics.rejected and statistics.rejected >= MAX_REJECTED_FRACTION * statistics.event_count:
            raise InvalidInputError(
                f"{statistics.rejected:,} of {statistics.event_count:,} events were rejected, "
                f"mostly because {statistics.top_rejection_reason}"
            )


def _start_timer(seconds: float) -> Callable[[], bool]:
    """Return a function that tells whether `seconds` have elapsed."""
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() >= deadline
