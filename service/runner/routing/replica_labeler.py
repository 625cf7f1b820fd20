"""Labels events with a replica of the leader's model, when they arrive too fast to forward them all.

A replica is trusted for as many events ahead of those it has learned as it has been stable behind them.
"""

import time
from typing import NamedTuple

import numpy as np

from ...core.batch import EMPTY_BATCH, Batch, TrainingInput
from ...core.counts import EventCounts
from ...core.model_names import DEFAULT_KEY
from ...core.output import Output
from ...core.pipeline import ClusteringPipeline
from ...core.ports import Store, Table
from ...storage.heartbeats import Heartbeat
from ...storage.snapshots import deserialize_model
from ..executor import run_in_engine_thread

REFRESH_INTERVAL_SECONDS = 0.5  # How often the leader writes a snapshot, and the replicas read it.
SAMPLE_BYTES_PER_SECOND = 2 * 2**20  # From all workers. It costs the leader about 5% of a core.
BACKLOG_EVENTS = 100_000  # About one second of work.
BACKLOG_SAMPLE_RATE = 0.05  # The rate that SAMPLE_BYTES_PER_SECOND gives at one core's throughput.
MAX_DISAGREEMENT = 0.01  # The fraction of labels that a replica may get wrong: at most about 0.02 of ARI.
OUTLIER_DECAY_EVENTS = 200_000  # The time constant of the baseline outlier rate.


class _Replica(NamedTuple):
    pipeline: ClusteringPipeline
    learned_offsets: dict[int, int]
    names: dict[int, str]


class ReplicaLabeler:
    def __init__(self, store: Store, model: str) -> None:
        self._store = store
        self._model = model
        self._latest: _Replica | None = None
        self._stable_since: _Replica | None = None  # The first of a run of replicas that agree.
        self._snapshot: bytes | None = None
        self._refreshed_at = 0.0
        self._baseline_outlier_rate = 0.0
        self._rng = np.random.default_rng()

    async def label_or_forward(
        self, batch: Batch, read_offsets: dict[int, int], sample_rate: float
    ) -> tuple[TrainingInput, Output]:
        """Return the input to forward to the leader, and the output of the events that were labeled here."""
        if sample_rate < 1 and (replica := await self._get_trusted_replica(read_offsets)):
            output, counts = await run_in_engine_thread(replica.pipeline.label_batch, batch), EventCounts()
            output.set_cluster_names(replica.names)
            counts.add_output(output)
            # A surge of outliers is something new, which the replica cannot know yet.
            if not self._detect_outlier_surge(counts):
                sample = batch.take(np.flatnonzero(self._rng.random(len(batch)) < sample_rate))
                sample.keys = None
                return TrainingInput(EMPTY_BATCH, sample, counts), output
        return TrainingInput.from_batch(batch), Output()

    async def _get_trusted_replica(self, read_offsets: dict[int, int]) -> _Replica | None:
        if time.monotonic() >= self._refreshed_at + REFRESH_INTERVAL_SECONDS:
            (snapshot,) = await self._store.read_values(self._model, Table.SNAPSHOTS, [DEFAULT_KEY])
            if snapshot and snapshot != self._snapshot:
                await run_in_engine_thread(self._load_replica, snapshot)
            self._snapshot, self._refreshed_at = snapshot, time.monotonic()
        latest, stable_since = self._latest, self._stable_since
        if not (latest and stable_since and read_offsets.keys() <= latest.learned_offsets.keys()):
            return None
        stable_start, learned_count, read_count = (
            sum(offsets[partition] for partition in read_offsets)
            for offsets in (stable_since.learned_offsets, latest.learned_offsets, read_offsets)
        )
        return latest if read_count - learned_count <= learned_count - stable_start else None

    def _load_replica(self, snapshot: bytes) -> None:
        model, learned_offsets = deserialize_model(self._model, snapshot)
        if model.pipeline is None:
            return
        stable_since = self._stable_since
        self._latest = _Replica(model.pipeline, learned_offsets, model.names.resolve_names())
        if (
            stable_since is None
            or stable_since.learned_offsets.keys() != learned_offsets.keys()
            or model.pipeline.compute_disagreement(stable_since.pipeline) > MAX_DISAGREEMENT
        ):
            self._stable_since = self._latest

    def _detect_outlier_surge(self, counts: EventCounts) -> bool:
        """Update the baseline, and return whether `counts` exceeds the previous one significantly."""
        expected_count = self._baseline_outlier_rate * counts.accepted
        excess_count = counts.unassigned - expected_count
        self._baseline_outlier_rate += excess_count / max(OUTLIER_DECAY_EVENTS, counts.accepted)
        return bool(excess_count > MAX_DISAGREEMENT * counts.accepted + 3 * expected_count**0.5)


def compute_sample_rate(heartbeats: list[Heartbeat]) -> float:
    """Return the fraction of events to forward when a replica labels them. At 1, no replica is used.

    A backlog also lowers it, since a leader that receives every event limits the measured rate.
    """
    bytes_per_second = sum(heartbeat.bytes_per_second for heartbeat in heartbeats)
    sample_rate = SAMPLE_BYTES_PER_SECOND / max(SAMPLE_BYTES_PER_SECOND, bytes_per_second)
    has_backlog = sum(heartbeat.lag or 0 for heartbeat in heartbeats) > BACKLOG_EVENTS
    return min(sample_rate, BACKLOG_SAMPLE_RATE) if has_backlog else sample_rate
