"""Each cluster's share of recent events, and whether it is live or dormant."""

import numpy as np

from ..arrays import IntArray, RecordArray
from ..jit import inline_kernel, kernel
from .serial_dependence import TICK_EVENTS

SHARE_HORIZON_EVENTS = 2048
MIN_SILENCE_EVENTS = 250
MISSED_EVENTS = 30  # A cluster is dormant once this many of its events have failed to come.
SILENT_HALF_LIVES = 6
RETURN_EVENTS = 4


@inline_kernel
def get_silence_timeout(clusters: RecordArray, index: int, streams: RecordArray) -> float:
    cluster, stream = clusters[index], streams[0]
    if stream.half_life:
        return float(SILENT_HALF_LIVES * stream.half_life)
    # Once regimes are known to return, silence is counted in runs of one label, not in events.
    run_length = stream.weight / (stream.run_weight + 1) if stream.longest_silence else 1.0
    timeout = MISSED_EVENTS * run_length / max(cluster.share, 1e-6)
    return float(
        max(
            MIN_SILENCE_EVENTS,
            timeout,
            3 * cluster.longest_silence,
            min(stream.longest_silence, 16 * timeout),
        )
    )


@kernel
def find_activity_changes(clusters: RecordArray, streams: RecordArray) -> IntArray:
    """Return the indices of the live clusters that have fallen silent and the dormant ones that are back."""
    indices, count = np.empty(len(clusters), np.int64), 0
    for index in range(len(clusters)):
        if _has_changed_activity(clusters, index, streams):
            indices[count], count = index, count + 1
    return indices[:count]


@inline_kernel
def _has_changed_activity(clusters: RecordArray, index: int, streams: RecordArray) -> bool:
    if clusters[index].is_dormant:
        return bool(clusters[index].return_count >= RETURN_EVENTS)
    silence = streams[0].clock - clusters[index].last_seen
    return bool(silence > 0 and silence > get_silence_timeout(clusters, index, streams))


@inline_kernel
def update_clusters(clusters: RecordArray, streams: RecordArray) -> bool:
    """Add the tick's events to the clusters. Return whether one's activity has changed."""
    stream, has_change = streams[0], False
    decay = 1 - TICK_EVENTS / SHARE_HORIZON_EVENTS
    if stream.half_life:
        decay = 0.5 ** ((stream.clock - stream.tick_clock) / stream.half_life)
    stream.weight, stream.run_weight = stream.weight * decay + TICK_EVENTS, stream.run_weight * decay
    stream.tick_clock = stream.clock
    for index in range(len(clusters)):
        cluster = clusters[index]
        cluster.weight = cluster.weight * decay + cluster.tick_count
        if cluster.tick_count:
            cluster.longest_silence = max(cluster.longest_silence, stream.clock - cluster.last_seen)
            cluster.return_count += cluster.tick_count * cluster.is_dormant
            cluster.share, cluster.last_seen, cluster.tick_count = (
                cluster.weight / stream.weight,
                stream.clock,
                0,
            )
        has_change |= _has_changed_activity(clusters, index, streams)
    return has_change
