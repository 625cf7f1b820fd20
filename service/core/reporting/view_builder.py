"""Builds the views of a pipeline's clusters, peaks and fields, in the events' own units."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import msgspec

from ....models.events.descriptions import describe_cluster
from ....models.events.field_usage import list_field_usage
from ....models.events.model import EventModel
from ....models.events.profiles import Profile, profile_clusters
from ....models.fields.field import NUMERIC_ROLES
from ....models.sofm.peaks import Peak
from ..examples import decode_example
from ..frozen import classify_trend
from ..model_state import ModelState
from ..pipeline import ClusteringPipeline
from ..records import PeakView
from .views import ClusterView, FieldView, replace_phrases

MIN_DORMANT_SHARE = 0.01  # Of all events: the smallest group that Drumlin is designed to find.
MAX_CENTER_COLUMNS = 32  # Keeps a report on embeddings well under Kafka's default limit of 1 MB.


def build_cluster_views(state: ModelState, *, is_finished: bool) -> list[ClusterView]:
    """Return the live clusters, then the large dormant ones. If `is_finished`, they cover all events."""
    assert state.pipeline
    schema, model, counts = state.pipeline.schema, state.pipeline.model, state.counts
    totals = counts.sum_by_successor(model.ledger.resolve)
    # With replicas the model learns a sample.
    scale = max((counts.accepted - state.frozen_count) / model.n_events, 1)
    for cluster, count in model.get_settled_sample().compute_transfers(model.ledger.resolve).items():
        totals[cluster] = max(totals.get(cluster, 0) + round(scale * count), 0)
    if state.is_frozen:
        profiles = _profile_frozen_clusters(state, totals, is_finished)
    else:
        profiles = profile_clusters(
            schema, model, covers_all_events=is_finished, min_dormant_share=MIN_DORMANT_SHARE
        )
    return [
        create_cluster_view(model, cluster, totals.get(cluster, 0), profiles[cluster]) for cluster in profiles
    ]


def create_cluster_view(model: EventModel, cluster: int, count: int, profile: Profile) -> ClusterView:
    born, parents = model.ledger.origins[cluster]
    return ClusterView(
        id=cluster,
        count=count,
        share=profile.share,
        center=profile.center,
        description=profile.description,
        trend=profile.trend,
        born=born,
        parents=list(parents),
        fields=msgspec.to_builtins(profile.fields),
        examples=list(map(decode_example, profile.examples)),
    )


def truncate_center(center: dict[str, Any]) -> dict[str, Any]:
    return dict(islice(center.items(), MAX_CENTER_COLUMNS))


def _profile_frozen_clusters(
    state: ModelState, totals: dict[int, int], is_finished: bool
) -> dict[int, Profile]:
    """Describe the events that were learned, with the shares and trends of those labeled since."""
    assert state.pipeline
    schema, model = state.pipeline.schema, state.pipeline.model
    recent_shares, learned_shares, profiles = state.compute_shares(), model.compute_shares(), {}
    for cluster, profile in profile_clusters(schema, model, covers_all_events=True).items():
        recent_share, total_share = (
            recent_shares.get(cluster, 0.0),
            totals.get(cluster, 0) / state.counts.accepted,
        )
        if cluster in learned_shares or recent_share >= MIN_DORMANT_SHARE:
            profile.trend = classify_trend(recent_share, learned_shares.get(cluster, 0.0))
            profile.share, period = (
                (total_share, "all events") if is_finished else (recent_share, "recent events")
            )
        elif total_share >= MIN_DORMANT_SHARE:
            profile.share, period = total_share, "all events, none lately"
        else:
            continue
        profile.description = replace_phrases(
            describe_cluster(profile.share, [], period), profile.description
        )
        profiles[cluster] = profile
    return profiles


def build_peak_views(peaks: Sequence[Peak]) -> list[PeakView]:
    return [
        PeakView(
            peak.row,
            peak.column,
            peak.response,
            truncate_center(peak.center),
            peak.cluster,
        )
        for peak in peaks
    ]


def build_field_views(pipeline: ClusteringPipeline) -> list[FieldView]:
    return [
        FieldView(field.name, str(field.role), is_used, reason)
        for field, is_used, reason in list_field_usage(pipeline.schema, pipeline.model)
    ]


def count_missing_values(pipeline: ClusteringPipeline) -> int:
    """Among several types, a number is missing only from an event whose type has that field."""
    if len(pipeline.model.types) == 1:
        return pipeline.schema.n_missing
    fields = pipeline.schema.converted_fields
    return pipeline.model.network.count_missing_keys(
        {field.name for field in fields if field.assigned_role in NUMERIC_ROLES}
    )
