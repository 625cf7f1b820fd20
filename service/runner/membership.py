"""Writes this worker's heartbeat, and reads those of its peers."""

import asyncio
import secrets
import time
from collections.abc import Callable

from ...models.persistence import dumps
from ..core.ports import Entry, Source, Store, Table, Transaction
from ..core.settings import Settings
from ..storage.heartbeats import HEARTBEAT_INTERVAL_SECONDS, Heartbeat, is_any_alive, read_heartbeats
from .executor import is_engine_thread_busy

MIN_RATE_WINDOW_SECONDS = 0.5
ACTIVE_TIMEOUT_SECONDS = 3.0  # A peer that has been silent for this long is excluded from the total rate.


class HeartbeatTracker:
    def __init__(self, store: Store, settings: Settings, source: Source) -> None:
        self.worker_id = secrets.token_hex(4)
        self.is_joining = True  # Until the first assignment, even an empty one.
        self.last_event_at = time.monotonic()
        self.events_per_second = 0.0
        self._bytes_per_second = 0.0
        self._store = store
        self._settings = settings
        self._source = source
        self._committed_at: float | None = None
        self._outbox_bytes = 0
        self._peers: dict[str, Heartbeat] = {}
        self._window_start = time.monotonic()
        self._window_events = self._window_bytes = 0

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self.last_event_at

    @property
    def has_live_peers(self) -> bool:
        return is_any_alive(self._peers.values(), time.time())

    async def refresh_peers(self) -> None:
        self._peers = await read_heartbeats(self._store, self._settings.name)
        self._peers.pop(self.worker_id, None)

    def record_events(self, event_count: int = 0, byte_count: int = 0) -> None:
        self.last_event_at = time.monotonic()
        self._window_events += event_count
        self._window_bytes += byte_count

    def create_join_entries(self, *, is_exclusive: bool) -> list[Entry]:
        """Return a heartbeat, and deletions for those of dead peers, or if `is_exclusive` of all peers."""
        deletions = [
            Entry(Table.HEARTBEATS, worker_id, None)
            for worker_id, heartbeat in self._peers.items()
            if is_exclusive or not heartbeat.is_alive(time.time())
        ]
        return [self._encode_heartbeat(is_starting=self._committed_at is None), *deletions]

    async def keep_alive(self, has_labeled: Callable[[], bool]) -> None:
        """Write heartbeats while a group join or a long computation, such as compilation, delays commits."""
        while True:
            committed_at = self._committed_at
            await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
            if self._committed_at == committed_at and (self.is_joining or is_engine_thread_busy()):
                entry = self._encode_heartbeat(is_starting=not has_labeled())
                await self._store.commit(self._settings.name, Transaction(write=[entry]))

    def create_entry(self, outbox_bytes: int, is_stopped: bool = False) -> Entry:
        """Return the heartbeat of a checkpoint."""
        now, self._committed_at, self._outbox_bytes = time.monotonic(), time.time(), outbox_bytes
        if (elapsed := now - self._window_start) >= MIN_RATE_WINDOW_SECONDS:
            self.events_per_second = self._window_events / elapsed
            self._bytes_per_second = self._window_bytes / elapsed
            self._window_start, self._window_events, self._window_bytes = now, 0, 0
        return self._encode_heartbeat(is_stopped=is_stopped)

    def list_active_heartbeats(self) -> list[Heartbeat]:
        """Return the heartbeats of this worker and of the peers that have written one recently."""
        now = time.time()
        peers = [peer for peer in self._peers.values() if peer.is_alive(now, ACTIVE_TIMEOUT_SECONDS)]
        return [self._create_heartbeat(), *peers]

    def _encode_heartbeat(self, *, is_starting: bool = False, is_stopped: bool = False) -> Entry:
        return Entry(Table.HEARTBEATS, self.worker_id, dumps(self._create_heartbeat(is_starting, is_stopped)))

    def _create_heartbeat(self, is_starting: bool = False, is_stopped: bool = False) -> Heartbeat:
        now, status = time.time(), self._source.status
        return Heartbeat(
            time=now,
            committed_at=self._committed_at,
            events_per_second=self.events_per_second,
            bytes_per_second=self._bytes_per_second,
            lag=status.lag,
            outbox_bytes=self._outbox_bytes,
            is_source_reachable=status.is_reachable,
            is_idle=self.idle_seconds > self._settings.idle_after,
            is_stopped=is_stopped,
            is_starting=is_starting,
        )
