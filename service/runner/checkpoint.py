"""The one owner of commit order.

Input positions, learned state, forwarded events and output are committed in one fenced transaction.
Output is released to its destinations only afterwards. Events are therefore learned exactly once, and
output is delivered at least once.
"""

import math
import time
from dataclasses import dataclass, field
from enum import Enum, auto

from ...models.persistence import dumps
from ..core.engine import Engine
from ..core.output import Output
from ..core.ports import Entry, Position, Table, Transaction
from ..core.records import AnyReport
from ..storage.heartbeats import HEARTBEAT_INTERVAL_SECONDS
from ..storage.lease import Lease
from ..storage.offset_bases import OffsetBases
from .background_view import BackgroundViewBuilder
from .cache_entry import CacheEntry
from .context import WorkerContext
from .engine_cache import EngineCache
from .executor import run_in_engine_thread
from .routing.base import Router

MAX_SNAPSHOT_BYTES = 8 * 2**20  # In one transaction. Redis serves no other client while it applies them.
# The fraction of time that may go to snapshots and views that could be deferred.
SNAPSHOT_TIME_FRACTION, BACKLOG_SNAPSHOT_TIME_FRACTION = 0.3, 0.1
# In a backlog, a view is out of date at once, and one of many event types costs as much as 5,000 events.
BACKLOG_VIEW_TIME_FRACTION, FIRST_BACKLOG_VIEW_SECONDS = 0.03, 2.0
MAX_BACKLOG_VIEW_SECONDS = 10.0  # The first view may include compilation.


class Trigger(Enum):
    """Why a checkpoint is committed. Any trigger but INTERVAL brings every view up to date."""

    INTERVAL = auto()
    REBALANCE = auto()
    SHUTDOWN = auto()
    END_OF_INPUT = auto()  # Also ends every warm-up and reporting period.


@dataclass
class _Snapshots:
    """The entries of the engines that were snapshotted, and what their timers produced."""

    entries: list[Entry] = field(default_factory=list)
    output: Output = field(default_factory=Output)
    reports: list[AnyReport] = field(default_factory=list)
    byte_count: int = 0


class Checkpoint:
    """Accumulates the work since the last commit."""

    def __init__(
        self, context: WorkerContext, lease: Lease, cache: EngineCache, offset_bases: OffsetBases
    ) -> None:
        self.output = Output()
        self.input_bytes = 0  # Of events read or received.
        self.extra_writes: list[Entry] = []
        self.last_commit_at = time.monotonic()
        self._context = context
        self._lease = lease
        self._cache = cache
        self._offset_bases = offset_bases
        self._view_builder = BackgroundViewBuilder(context.settings)
        self._committed_positions: dict[int, Position] = {}
        self._next_backlog_view_at = self.last_commit_at + FIRST_BACKLOG_VIEW_SECONDS

    @property
    def has_changes(self) -> bool:
        return bool(self.input_bytes) or self._context.source.get_positions() != self._committed_positions

    async def commit(self, router: Router, trigger: Trigger, *, is_behind: bool) -> None:
        """Commit everything since the last commit. Raises `LeaseLostError`."""
        context, commit_id = self._context, self._lease.next_commit_id

        # 1. Record how far the input has been read.
        positions = context.source.get_positions()
        self._offset_bases.track_offsets(context.get_read_offsets())
        writes = self.extra_writes + self._offset_bases.take_entries()
        writes += [
            Entry(Table.POSITIONS, str(partition), dumps(position))
            for partition, position in positions.items()
            if position != self._committed_positions.get(partition)
        ]

        # 2. Run the timers of the engines that are due, and snapshot those engines.
        writes += self._view_builder.take_entries()
        if trigger is not Trigger.INTERVAL:
            self._view_builder.discard_job()
        snapshots = await self._snapshot_due_engines(router, trigger, is_behind)
        output, reports = Output.concatenate([self.output, snapshots.output]), snapshots.reports
        writes += snapshots.entries

        # 3. Journal the events that the other engines have learned.
        writes += [
            item.create_journal_entry(context.settings)
            for item in self._cache.entries.values()
            if item.uncommitted_inputs
        ]

        # 4. Encode assignments, rejects and reports for the outbox.
        staged = []
        if output or reports:
            partition = router.assignment.partitions[0]
            output.mark_revised(positions.get(0, {}).get("revised_before", 0))
            if context.group and context.group.has_several_topics:
                output.set_topic_partitions(context.group.topic_partitions)
            staged = await run_in_engine_thread(
                context.outbox.stage_output, output, reports, partition, commit_id
            )
        writes += [item.entry for item in staged]

        # 5. Consume the inbox messages that were learned, and write those that are forwarded.
        consumed, forwarded = router.inbox.take_changes(commit_id)
        writes += forwarded

        # 6. Commit all of it atomically under the lease, with a heartbeat.
        is_stopped = trigger in (Trigger.SHUTDOWN, Trigger.END_OF_INPUT)
        writes.append(context.heartbeats.create_entry(context.outbox.byte_count, is_stopped))
        await self._lease.commit(
            Transaction(expect=router.take_preconditions(), consume=consumed, write=writes)
        )

        # 7. Only now make anything visible outside the store.
        context.outbox.release_output(staged)
        if context.group:
            context.group.publish_offsets(positions)
        context.statistics.record_commit(output, reports)
        self.output, self.input_bytes, self.extra_writes = Output(), 0, []
        self._committed_positions, self.last_commit_at = positions, time.monotonic()

    async def _snapshot_due_engines(self, router: Router, trigger: Trigger, is_behind: bool) -> _Snapshots:
        """Snapshot the engines in order of due time, until the time or size budget is spent."""
        is_closing, is_final = trigger is not Trigger.INTERVAL, trigger is Trigger.END_OF_INPUT
        is_live = not (is_closing or self._context.source.is_finite)
        learned_offsets = dict(sorted(router.get_learned_offsets().items()))
        max_snapshot_age = router.get_max_snapshot_age()
        time_fraction = BACKLOG_SNAPSHOT_TIME_FRACTION if is_behind else SNAPSHOT_TIME_FRACTION
        budget = time_fraction * (time.monotonic() - self.last_commit_at)
        deadline = time.monotonic() + (HEARTBEAT_INTERVAL_SECONDS if is_closing else budget)
        snapshots = _Snapshots()
        defers_views = is_behind and time.monotonic() < self._next_backlog_view_at

        def get_due_time(entry: CacheEntry) -> float:
            is_required = (is_closing and entry.is_view_stale) or (is_final and entry.has_unreported_events)
            if is_required or entry.is_journal_full:
                return -math.inf
            due_time = entry.report_due_time if defers_views else entry.due_time
            if not is_closing and now < entry.earliest_snapshot_time:
                due_time = max(due_time, entry.earliest_snapshot_time)
            return min(due_time, entry.snapshot_time + max_snapshot_age if entry.journal_bytes else math.inf)

        def is_within_budget(entry: CacheEntry) -> bool:
            has_time = time.monotonic() < deadline or entry.is_journal_full
            return not snapshots.entries or (snapshots.byte_count < MAX_SNAPSHOT_BYTES and has_time)

        def snapshot_engine(entry: CacheEntry, engine: Engine) -> None:
            is_late = bool(snapshots.entries) and time.monotonic() > deadline
            is_view_recent = time.time() < entry.next_view_time
            can_defer_view = defers_views or is_late or (entry.uncommitted_inputs and is_view_recent)
            output, reports = entry.run_timers(
                engine, is_behind=is_behind, is_final=is_final, is_live=is_live
            )
            is_view_urgent = is_closing or (reports and not (defers_views or entry.has_slow_view))
            if entry.is_view_stale and (is_view_urgent or not can_defer_view):
                entries = self._snapshot_with_view(entry, engine, learned_offsets, is_live)
            else:
                entries = entry.create_snapshot_entries(engine, learned_offsets)
            snapshots.entries += entries
            snapshots.byte_count += sum(len(item.value or b"") for item in entries)
            snapshots.output.extend(output)
            snapshots.reports += reports

        now = time.time()
        due_entries = [entry for entry in self._cache.entries.values() if get_due_time(entry) <= now]
        if due_entries:
            await self._cache.map_engines(
                sorted(due_entries, key=get_due_time), snapshot_engine, is_within_budget
            )
        else:
            self._cache.evict_engines()
        return snapshots

    def _snapshot_with_view(
        self, entry: CacheEntry, engine: Engine, learned_offsets: dict[int, int], is_live: bool
    ) -> list[Entry]:
        """A slow view of a live stream is left to a later checkpoint."""
        if self._view_builder.is_building(entry):
            return entry.create_snapshot_entries(engine, learned_offsets)
        if is_live and entry.has_slow_view and self._view_builder.is_idle:
            entries = self._view_builder.start_view(entry, engine, learned_offsets)
        else:
            entries = [entry.create_view_entry(engine, learned_offsets)]
            entries += entry.create_snapshot_entries(engine, learned_offsets)
        pause = min(entry.view_cost_seconds / BACKLOG_VIEW_TIME_FRACTION, MAX_BACKLOG_VIEW_SECONDS)
        self._next_backlog_view_at = time.monotonic() + pause
        return entries
