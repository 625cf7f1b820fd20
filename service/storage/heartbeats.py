"""Worker heartbeats, and their summary for a run."""

from collections.abc import Collection, Iterable
from typing import Literal

import msgspec
from msgspec import Struct, field

from ..core.ports import Store, Table
from .serialization import deserialize

HEARTBEAT_INTERVAL_SECONDS = 1.0
HEARTBEAT_TIMEOUT_SECONDS = 10.0  # Kafka's session timeout, after which the group also drops the worker.

RunState = Literal["starting", "running", "idle", "stopped"]


class Heartbeat(Struct, forbid_unknown_fields=True):
    time: float = field(name="time")
    committed_at: float | None = field(name="committed_at")
    events_per_second: float = field(name="events_per_second")
    bytes_per_second: float = field(name="bytes_per_second")
    lag: int | None = field(name="lag")
    outbox_bytes: int = field(name="outbox")
    is_source_reachable: bool = field(name="source_ok")
    is_idle: bool = field(name="idle")
    is_stopped: bool = field(name="stopped")
    is_starting: bool = field(name="starting", default=False)  # Format 1 lacks it.

    def is_alive(self, now: float, timeout: float = HEARTBEAT_TIMEOUT_SECONDS) -> bool:
        return not self.is_stopped and now - self.time < timeout


class Activity(Struct):
    """The totals of all the workers of one run. `outbox` is in bytes, and `lag` in events."""

    state: RunState
    workers: int
    events_per_second: float
    lag: int | None
    outbox: int
    committed_at: float | None
    source_ok: bool


async def read_heartbeats(store: Store, model: str) -> dict[str, Heartbeat]:
    entries = (await store.read_tables(model, [Table.HEARTBEATS]))[Table.HEARTBEATS]
    return {
        worker_id: deserialize(model, data, lambda state: msgspec.convert(state, Heartbeat))
        for worker_id, data in entries.items()
    }


def is_any_alive(heartbeats: Iterable[Heartbeat], now: float) -> bool:
    return any(heartbeat.is_alive(now) for heartbeat in heartbeats)


def _classify_state(alive: Collection[Heartbeat]) -> RunState:
    if not alive:
        return "stopped"
    if all(heartbeat.is_starting for heartbeat in alive):
        return "starting"
    return "idle" if all(heartbeat.is_idle for heartbeat in alive) else "running"


def summarize_activity(heartbeats: Collection[Heartbeat], now: float) -> Activity:
    alive = [heartbeat for heartbeat in heartbeats if heartbeat.is_alive(now)]
    lags = [heartbeat.lag for heartbeat in alive if heartbeat.lag is not None]
    return Activity(
        state=_classify_state(alive),
        workers=len(alive),
        events_per_second=sum(heartbeat.events_per_second for heartbeat in alive),
        lag=sum(lags) if lags else None,
        outbox=sum(heartbeat.outbox_bytes for heartbeat in alive),
        committed_at=max((item.committed_at for item in heartbeats if item.committed_at), default=None),
        source_ok=all(heartbeat.is_source_reachable for heartbeat in alive),
    )
