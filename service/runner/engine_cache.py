"""An LRU cache of one assignment's engines, one for each key, backed by the store."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..core.batch import TrainingInput
from ..core.engine import Engine
from ..core.output import Output
from ..core.ports import Store, Table
from ..core.reporting.tendency_job import TendencyJob
from ..core.settings import DEFAULT_CUT, Settings
from ..storage.snapshots import parse_journal_key, read_cuts
from .cache_entry import CacheEntry
from .executor import run_in_engine_thread
from .name_cache import NameCache

log = logging.getLogger(__name__)

MAX_RESIDENT_BYTES = 500 * 2**20  # With the rest of a worker, this stays under 1 GB.
MAX_LEARNING_SECONDS = 1.5  # For one call of `learn`. A rebalance or a signal waits for it.
LOAD_BATCH_SIZE = 64  # Engines read from the store in one request.
IDLE_EVICTION_SECONDS = 300.0

type _StoredEngine = tuple[bytes | None, list[bytes | None]]  # A snapshot and its journal.


class LearnResult(NamedTuple):
    output: Output
    deferred_inputs: dict[str, TrainingInput]


class EngineCache:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.entries: dict[str, CacheEntry] = {}
        self._store = store
        self._settings = settings
        self._names = NameCache(store, settings.name)
        self._created_time = time.time()
        self._resident: dict[str, CacheEntry] = {}  # Least recently used first.
        self._tendency_queue: dict[str, None] = {}  # An ordered set of keys.

    @property
    def next_due_time(self) -> float:
        return min((entry.due_time for entry in self.entries.values()), default=math.inf)

    @property
    def has_full_journal(self) -> bool:
        return any(entry.is_journal_full for entry in self.entries.values())

    def has_unpublished_work(self, *, is_final: bool) -> bool:
        return any(
            entry.is_view_stale or entry.has_tendency_result or (is_final and entry.has_unreported_events)
            for entry in self.entries.values()
        )

    async def load_index(self, owns_key: Callable[[str], bool]) -> None:
        """Create an entry for each stored key that this worker owns."""
        name, now = self._settings.name, time.time()
        cuts = await read_cuts(self._store, name)
        for key in filter(owns_key, await self._store.list_keys(name, Table.SNAPSHOTS)):
            cut = cuts.get(key, DEFAULT_CUT)
            self.entries[key] = CacheEntry(
                key,
                has_snapshot=True,
                snapshot_cut=cut,
                is_view_stale=cut != self._settings.select_cut(cut),
                # The timer loads an engine that receives no events, which may have to raise the idle alert.
                next_timer=now + self._settings.idle_after,
            )
        for journal_key in await self._store.list_keys(name, Table.JOURNAL):
            if owns_key(key := parse_journal_key(journal_key)):
                entry = self.entries.setdefault(key, CacheEntry(key, has_snapshot=False))
                entry.journal_length += 1
                entry.is_view_stale = True
        if len(self.entries) == 1:
            # Load it now, so that an unreadable snapshot stops the run before anything is written.
            await self.map_engines(list(self.entries.values()), lambda entry, engine: None)

    async def learn(self, inputs: dict[str, TrainingInput]) -> LearnResult:
        """Learn for up to MAX_LEARNING_SECONDS. Inputs are deferred when thousands of keys start at once."""
        remaining, deadline = dict(inputs), time.monotonic() + MAX_LEARNING_SECONDS
        for key in inputs.keys() - self.entries.keys():
            self.entries[key] = CacheEntry(key, has_snapshot=False)
        outputs = await self.map_engines(
            # Resident engines go first, before loading the others evicts them.
            sorted((self.entries[key] for key in inputs), key=lambda entry: entry.engine is None),
            lambda entry, engine: entry.learn(engine, remaining.pop(entry.key)),
            should_visit=lambda entry: len(remaining) == len(inputs) or time.monotonic() < deadline,
        )
        return LearnResult(Output.concatenate(outputs), remaining)

    async def start_tendency_job(self) -> TendencyJob | None:
        """Start the job of the key that has waited longest. Its engine is pinned until it is published."""
        if not self._tendency_queue:
            return None
        key = next(iter(self._tendency_queue))
        (job,) = await self.map_engines(
            [self.entries[key]],
            lambda entry, engine: engine.monitor.start_tendency_job() if entry.needs_tendency_job else None,
        )
        del self._tendency_queue[key]
        return job

    async def map_engines[Result](
        self,
        entries: Sequence[CacheEntry],
        function: Callable[[CacheEntry, Engine], Result],
        should_visit: Callable[[CacheEntry], bool] = lambda entry: True,
    ) -> list[Result]:
        """Call `function` on the engine thread for each entry, loading its engine if necessary.

        `should_visit` is evaluated again just before each call, so it can enforce a budget.
        """

        def visit_group(group: list[CacheEntry], stored: dict[str, _StoredEngine]) -> list[Result]:
            return [self._visit_entry(entry, function, stored) for entry in filter(should_visit, group)]

        await self._names.refresh_if_due()
        results = []
        for group in _split_by_load_count(entries):
            if group := list(filter(should_visit, group)):
                self.evict_engines(keep=group)
                stored = await self._read_engines([entry for entry in group if entry.engine is None])
                results += await run_in_engine_thread(visit_group, group, stored)
        return results

    def evict_engines(self, keep: Sequence[CacheEntry] = ()) -> None:
        """Evict idle engines, and as many others as MAX_RESIDENT_BYTES requires."""
        if len(self._resident) <= 1:
            return
        resident = self._resident.values()
        max_snapshot_bytes = max(entry.snapshot_bytes for entry in resident)
        excess_bytes = (
            sum(entry.estimate_memory(max_snapshot_bytes) for entry in resident) - MAX_RESIDENT_BYTES
        )
        idle_cutoff = time.time() - IDLE_EVICTION_SECONDS
        if excess_bytes <= 0 and all(entry.last_used_time >= idle_cutoff for entry in resident):
            return
        kept_keys = {entry.key for entry in keep}
        # Engines without a journal go first, since the others must be replayed.
        for entry in sorted(resident, key=lambda entry: entry.journal_bytes > 0):
            is_pinned = entry.key in kept_keys or entry.started_tendency_job
            if not is_pinned and (excess_bytes > 0 or entry.last_used_time < idle_cutoff):
                excess_bytes -= entry.estimate_memory(max_snapshot_bytes)
                entry.engine = None
                del self._resident[entry.key]

    def _visit_entry[Result](
        self,
        entry: CacheEntry,
        function: Callable[[CacheEntry, Engine], Result],
        stored: dict[str, _StoredEngine],
    ) -> Result:
        names = self._names.get_names(entry.key)
        if (engine := entry.engine) is None:
            engine = entry.load_engine(self._settings, *stored[entry.key], names)
            engine.skip_downtime(self._created_time)
        self._resident[entry.key] = self._resident.pop(entry.key, entry)
        engine.model.set_names(names)
        result = function(entry, engine)
        entry.update_next_timer(engine)
        if entry.needs_tendency_job:
            self._tendency_queue[entry.key] = None
        return result

    async def _read_engines(self, entries: list[CacheEntry]) -> dict[str, _StoredEngine]:
        if not entries:
            return {}
        name = self._settings.name
        snapshots = await self._store.read_values(name, Table.SNAPSHOTS, [entry.key for entry in entries])
        journal_keys = [key for entry in entries for key in entry.journal_keys]
        journal = iter(await self._store.read_values(name, Table.JOURNAL, journal_keys))
        return {
            entry.key: (snapshot, [next(journal) for _ in range(entry.journal_length)])
            for entry, snapshot in zip(entries, snapshots, strict=True)
        }


def _split_by_load_count(entries: Sequence[CacheEntry]) -> Iterator[list[CacheEntry]]:
    """Split `entries` into consecutive groups with at most LOAD_BATCH_SIZE evicted engines each."""
    group: list[CacheEntry] = []
    load_count = 0
    for entry in entries:
        group.append(entry)
        load_count += entry.engine is None
        if load_count == LOAD_BATCH_SIZE:
            yield group
            group, load_count = [], 0
    yield group
