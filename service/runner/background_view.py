"""Builds a slow view from a snapshot on another thread, so that labeling continues meanwhile."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from ...models.persistence import dumps
from ..core.engine import Engine
from ..core.ports import Entry, Table
from ..core.reporting.views import View
from ..core.settings import Settings
from ..storage.snapshots import restore_engine
from .cache_entry import CacheEntry

_executor = ThreadPoolExecutor(1, "view")


class _Result(NamedTuple):
    encoded_view: bytes
    peaks_view: View | None
    cpu_seconds: float


class _Job(NamedTuple):
    entry: CacheEntry
    result: Future[_Result]


class BackgroundViewBuilder:
    """Has at most one job, since each holds a copy of a model."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._job: _Job | None = None

    @property
    def is_idle(self) -> bool:
        return self._job is None

    def is_building(self, entry: CacheEntry) -> bool:
        return self._job is not None and self._job.entry is entry

    def start_view(self, entry: CacheEntry, engine: Engine, learned_offsets: dict[int, int]) -> list[Entry]:
        """Return `entry.create_snapshot_entries`, and start the view of that snapshot."""
        engine.monitor.record_view(now := time.time())
        entries = entry.create_snapshot_entries(engine, learned_offsets)
        result = _executor.submit(self._build_view, entry.key, entries[0].value, now, learned_offsets)
        self._job, entry.is_view_stale, entry.next_view_time = _Job(entry, result), False, math.inf
        return entries

    def take_entries(self) -> list[Entry]:
        """Return the view if it is finished."""
        if not (self._job and self._job.result.done()):
            return []
        (entry, result), self._job = self._job, None
        view, entry.peaks_view, cpu_seconds = result.result()
        entry.schedule_next_view(cpu_seconds)
        return [Entry(Table.VIEWS, entry.key, view)]

    def discard_job(self) -> None:
        if self._job:
            self._job.entry.is_view_stale, self._job.entry.next_view_time, self._job = True, 0.0, None

    def _build_view(
        self, key: str, snapshot: bytes | None, now: float, learned_offsets: dict[int, int]
    ) -> _Result:
        start_cpu_time = time.thread_time()
        monitor = restore_engine(self._settings, key, snapshot, []).monitor
        view = monitor.build_view(now, learned_offsets)
        peaks_view = view if monitor.is_peaks_report_due else None
        return _Result(dumps(view), peaks_view, time.thread_time() - start_cpu_time)
