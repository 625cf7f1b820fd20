"""Reduces a view to what the dashboard polls. With 1,000 clusters, that is a tenth of its size."""

import heapq

from msgspec.structs import replace

from ..core.reporting.views import ClusterView, Moment, View

MAX_TIMELINE_CLUSTERS = 16
SAMPLED_MOMENTS = 16  # The largest clusters are chosen from about this many moments.
OTHER_CLUSTERS = -2  # In a moment's shares, the id of the sum of the remaining clusters.


def compact_view(view: View) -> View:
    """Drop what `/clusters/{id}` and `/history` give on demand, and sum the timeline's small clusters."""
    return replace(
        view,
        clusters=list(map(_drop_profile, view.clusters)),
        earlier_clusters=list(map(_drop_profile, view.earlier_clusters)),
        peaks=[replace(peak, center={}) for peak in view.peaks],
        last_peaks=None,
        changes=[replace(change, profiles=[]) for change in view.changes],
        timeline=_sum_small_clusters(view.timeline),
    )


def _drop_profile(cluster: ClusterView) -> ClusterView:
    return replace(cluster, center={}, fields=[], examples=[])


def _sum_small_clusters(timeline: list[Moment]) -> list[Moment]:
    max_shares: dict[int, float] = {}
    for moment in timeline[:: -(1 + len(timeline) // SAMPLED_MOMENTS)]:
        for cluster in heapq.nlargest(MAX_TIMELINE_CLUSTERS, moment.shares, moment.shares.__getitem__):
            max_shares[cluster] = max(max_shares.get(cluster, 0.0), moment.shares[cluster])
    largest = heapq.nlargest(MAX_TIMELINE_CLUSTERS, max_shares, max_shares.__getitem__)

    def sum_shares(shares: dict[int, float]) -> dict[int, float]:
        kept = {cluster: shares[cluster] for cluster in largest if cluster in shares}
        if len(kept) < len(shares):
            kept[OTHER_CLUSTERS] = round(sum(shares.values()) - sum(kept.values()), 4)
        return kept

    return [replace(moment, shares=sum_shares(moment.shares)) for moment in timeline]
