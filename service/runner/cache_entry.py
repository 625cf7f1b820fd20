"""One key's engine, with the bookkeeping of its snapshot and journal.

Timers are not journaled, so their results (reports, views, warm-up labels) are committed only together
with a snapshot.
"""

import math
import time
from dataclasses import dataclass, field

from msgspec.structs import replace

from ...models.persistence import dumps
from ..core.batch import TrainingInput
from ..core.engine import Engine
from ..core.output import Output
from ..core.ports import Entry, Table
from ..core.records import AnyReport
from ..core.reporting.tendency_job import TendencyJob
from ..core.reporting.views import View
from ..core.settings import DEFAULT_CUT, CutSettings, Settings
from ..storage.lease import LeaseLostError
from ..storage.snapshots import (
    format_journal_key,
    restore_engine,
    serialize_cut,
    serialize_journal_entry,
    serialize_snapshot,
)

# A slow view is built less often, within these bounds.
MIN_VIEW_INTERVAL_SECONDS, MAX_VIEW_INTERVAL_SECONDS = 1.0, 5.0
VIEW_TIME_FRACTION = 0.05
SLOW_VIEW_SECONDS = 0.05  # Such a view is built in the background, and does not follow each report.
# A report is committed with a snapshot, so those of a large model wait for one another.
REPORT_SNAPSHOT_TIME_FRACTION, MAX_REPORT_DELAY_SECONDS = 0.03, 2.0
MAX_JOURNAL_RATIO = 2  # Journal bytes to snapshot bytes. A higher ratio saves CPU, and enlarges the store.
MIN_SNAPSHOT_BYTES = 48 * 2**10  # Also the estimate for an engine that has no snapshot yet.
ENGINE_OVERHEAD_BYTES = 32 * 2**10  # Measured: an engine's memory beyond the size of its snapshot.


@dataclass(slots=True)
class CacheEntry:
    """`engine` is None while it is evicted. All times are Unix timestamps."""

    key: str
    has_snapshot: bool
    engine: Engine | None = None
    snapshot_bytes: int = MIN_SNAPSHOT_BYTES
    snapshot_cut: CutSettings = DEFAULT_CUT
    journal_length: int = 0  # Committed entries.
    uncommitted_inputs: list[TrainingInput] = field(default_factory=list)
    journal_bytes: int = 0  # Of committed entries and `uncommitted_inputs`.
    is_view_stale: bool = False
    peaks_view: View | None = None  # Built while a peaks report was due. The timers make the report from it.
    has_unreported_events: bool = True
    snapshot_time: float = 0.0
    snapshot_seconds: float = 0.0  # The CPU time of the last snapshot.
    view_seconds: float = 0.0  # And of the last view.
    next_view_time: float = 0.0
    last_used_time: float = 0.0
    next_timer: float = math.inf

    @property
    def journal_keys(self) -> list[str]:
        return [format_journal_key(self.key, index) for index in range(self.journal_length)]

    @property
    def is_journal_full(self) -> bool:
        """Whether a snapshot cannot be deferred. An evicted engine would replay its journal at each use."""
        return self.journal_bytes > (MAX_JOURNAL_RATIO * self.snapshot_bytes if self.engine else 0)

    @property
    def started_tendency_job(self) -> TendencyJob | None:
        job = self.engine.monitor.tendency_job if self.engine else None
        return job if job and job.is_started else None

    @property
    def has_tendency_result(self) -> bool:
        return (job := self.started_tendency_job) is not None and job.result is not None

    @property
    def needs_tendency_job(self) -> bool:
        return bool(self.engine and self.engine.monitor.has_tendency_work and not self.started_tendency_job)

    @property
    def report_due_time(self) -> float:
        return self.snapshot_time if self.has_tendency_result or self.peaks_view else self.next_timer

    @property
    def earliest_snapshot_time(self) -> float:
        delay = self.snapshot_seconds / REPORT_SNAPSHOT_TIME_FRACTION
        return self.snapshot_time + min(delay, MAX_REPORT_DELAY_SECONDS)

    @property
    def view_cost_seconds(self) -> float:
        """Each view needs a snapshot."""
        return self.view_seconds + self.snapshot_seconds

    @property
    def has_slow_view(self) -> bool:
        return self.view_seconds > SLOW_VIEW_SECONDS

    @property
    def due_time(self) -> float:
        """When there is next a report or a view to commit."""
        return min(self.report_due_time, self.next_view_time if self.is_view_stale else math.inf)

    def estimate_memory(self, max_snapshot_bytes: int) -> int:
        """The engine may have grown since its snapshot, but hardly beyond `max_snapshot_bytes`."""
        return ENGINE_OVERHEAD_BYTES + min(self.snapshot_bytes + self.journal_bytes, max_snapshot_bytes)

    def load_engine(
        self, settings: Settings, snapshot: bytes | None, journal: list[bytes | None], names: dict[int, str]
    ) -> Engine:
        if None in journal or (self.has_snapshot and snapshot is None):
            raise LeaseLostError  # Only a takeover or a rollback removes them.
        engine, now = restore_engine(settings, self.key, snapshot, filter(None, journal)), time.time()
        engine.model.set_names(names)
        engine.set_cut(settings.select_cut(self.snapshot_cut), now)
        self.is_view_stale |= engine.set_frozen(settings.frozen)
        for training_input in self.uncommitted_inputs:
            engine.learn(training_input, now)
        self.engine, self.last_used_time = engine, now
        self.snapshot_bytes = max(len(snapshot or b""), MIN_SNAPSHOT_BYTES)
        self.journal_bytes = max(self.journal_bytes, sum(len(entry or b"") for entry in journal))
        return engine

    def learn(self, engine: Engine, training_input: TrainingInput) -> Output:
        self.last_used_time = time.time()
        output = engine.learn(training_input, self.last_used_time)
        unlabeled, sample = training_input.unlabeled, training_input.labeled_sample
        if engine.model.pipeline and (unlabeled.originals or sample.originals):
            # After the warm-up a replay publishes nothing, so the journal needs no unredacted event.
            training_input = TrainingInput(
                replace(unlabeled, originals=None), replace(sample, originals=None), training_input.counts
            )
        self.uncommitted_inputs.append(training_input)
        self.journal_bytes += training_input.byte_count
        self.is_view_stale = self.has_unreported_events = True
        return output

    def run_timers(
        self, engine: Engine, *, is_behind: bool, is_final: bool, is_live: bool
    ) -> tuple[Output, list[AnyReport]]:
        """Return the labels and reports that are due. The same checkpoint must snapshot the engine.

        A peaks report costs as much as a view, so if `is_live` it is made from the next slow view.
        """
        pipeline, now, defers_peaks = engine.model.pipeline, time.time(), is_live and self.has_slow_view
        if self.peaks_view and defers_peaks:
            engine.monitor.report_peaks_from_view(self.peaks_view, now)
        self.peaks_view = None
        output = engine.run_timers(now, is_behind=is_behind, is_final=is_final, defers_peaks=defers_peaks)
        reports = engine.monitor.reporter.take_pending()
        self.is_view_stale |= bool(reports or output) or engine.model.pipeline is not pipeline
        self.is_view_stale |= engine.monitor.is_peaks_report_due
        self.has_unreported_events = engine.has_unreported_events and not is_final
        return output, reports

    def update_next_timer(self, engine: Engine) -> None:
        next_timer = engine.get_next_timer(now := time.time())
        # Pending reports keep their earlier due time, so that a busy key cannot starve them.
        self.next_timer = (
            min(next_timer, self.next_timer) if next_timer == now and self.journal_bytes else next_timer
        )

    def create_view_entry(self, engine: Engine, learned_offsets: dict[int, int]) -> Entry:
        now, start_cpu_time = time.time(), time.thread_time()
        view = engine.monitor.build_view(now, learned_offsets)
        entry = Entry(Table.VIEWS, self.key, dumps(view))
        self.peaks_view = view if engine.monitor.is_peaks_report_due else None
        self.is_view_stale = False
        self.schedule_next_view(time.thread_time() - start_cpu_time)
        return entry

    def schedule_next_view(self, view_seconds: float) -> None:
        self.view_seconds = view_seconds
        interval = max(self.view_cost_seconds / VIEW_TIME_FRACTION, MIN_VIEW_INTERVAL_SECONDS)
        self.next_view_time = time.time() + min(interval, MAX_VIEW_INTERVAL_SECONDS)

    def create_snapshot_entries(self, engine: Engine, learned_offsets: dict[int, int]) -> list[Entry]:
        """Return the new snapshot, then the deletions that truncate the journal, and any change of cut."""
        start_cpu_time = time.thread_time()
        snapshot = serialize_snapshot(engine, learned_offsets)
        self.snapshot_seconds = time.thread_time() - start_cpu_time
        entries = [Entry(Table.JOURNAL, key, None) for key in self.journal_keys]
        if engine.cut != self.snapshot_cut:
            entries.append(Entry(Table.CUTS, self.key, serialize_cut(engine.cut)))
            self.snapshot_cut = engine.cut
        self.has_snapshot, self.snapshot_time = True, time.time()
        self.snapshot_bytes = max(len(snapshot), MIN_SNAPSHOT_BYTES)
        self.journal_length, self.journal_bytes, self.uncommitted_inputs = 0, 0, []
        return [Entry(Table.SNAPSHOTS, self.key, snapshot), *entries]

    def create_journal_entry(self, settings: Settings) -> Entry:
        cut, key = settings.select_cut(self.snapshot_cut), format_journal_key(self.key, self.journal_length)
        entry = Entry(
            Table.JOURNAL, key, serialize_journal_entry(self.uncommitted_inputs, cut, settings.frozen)
        )
        self.journal_length += 1
        self.uncommitted_inputs = []
        return entry
