"""The sampled events of the clusters in a change, as they were at that moment."""

import math

import numpy as np

from ..fields import Schema
from ..registry import Change
from .model import EventModel
from .profiles import Profile, RowGroup, profile_groups
from .sample import EMPTY_STRATUM, HORIZON_EVENTS, ClusterSample, SampledRows, Stratum, concatenate_rows

MAX_CLUSTERS_PER_CHANGE = 16
MIN_LAST_ROWS = 32
REST_ROWS = 256  # Of the unchanged clusters, with which the changed ones are compared.

type ChangeSamples = dict[int, list[RowGroup]]  # By the number of the change.


def sample_changes(model: EventModel, earlier_sample: ClusterSample, first_number: int) -> ChangeSamples:
    """Return the clusters of each change from `first_number` on.

    `earlier_sample` is the object that was `model.sample` before those changes. The model replaces it with a
    copy before it merges any strata, so it still has the clusters apart.
    """
    sample, shares, samples = model.get_settled_sample(), model.compute_shares(), {}
    outliers = sample.strata.get(-1, EMPTY_STRATUM)
    outlier_labels = model.label_sample(outliers.rows) if len(outliers.rows.values) else np.zeros(0)
    for change in model.ledger.changes:
        if change.number < first_number:
            continue
        groups = []
        for cluster in change.clusters[:MAX_CLUSTERS_PER_CHANGE]:
            if change.kind in ("merged", "vanished"):
                stratum = earlier_sample.strata.get(cluster, EMPTY_STRATUM)
                rows = _select_last_rows(stratum, sample.capacity, change)
                share, period = stratum.count / model.n_events, "all events"
            else:
                # The events from which a cluster was found had no cluster when they arrived.
                stratum = sample.strata.get(cluster) or earlier_sample.strata.get(cluster, EMPTY_STRATUM)
                if change.kind == "appeared" and (is_member := outlier_labels == cluster).any():
                    stratum = stratum.join(outliers.select_rows(is_member, 0), sample.capacity)
                rows = stratum.get_recent_rows(sample.capacity)
                share, period = shares.get(cluster, 0.0), "recent events"
            if len(rows.values):
                groups.append(RowGroup(cluster, stratum, rows, share, max(share, 1e-6), period))
        samples[change.number] = groups
    return samples


def profile_changed_clusters(schema: Schema, model: EventModel, groups: list[RowGroup]) -> list[Profile]:
    """Compare `groups` with each other, and with one pooled sample of the other live clusters."""
    groups = [group._replace(rows=_clear_retired_values(group.rows, model.cleared_at)) for group in groups]
    sample, changed_ids = (
        model.get_settled_sample(),
        {model.ledger.resolve(group.cluster) for group in groups},
    )
    shares = {
        cluster: share
        for cluster, share in model.compute_shares().items()
        if cluster not in changed_ids and cluster in sample.strata
    }
    total_share = sum(shares.values())
    if not total_share:
        return profile_groups(schema, model, groups)
    sizes = np.diff(np.rint(np.cumsum([0, *shares.values()]) * REST_ROWS / total_share)).astype(int).tolist()
    parts = [
        sample.strata[cluster].get_recent_rows(size)
        for cluster, size in zip(shares, sizes, strict=True)
        if size
    ]
    rows = concatenate_rows(parts)
    rest = [RowGroup(-1, EMPTY_STRATUM, rows, total_share, total_share, "")] if len(rows.values) else []
    return profile_groups(schema, model, [*groups, *rest])[: len(groups)]


def _clear_retired_values(rows: SampledRows, cleared_at: dict[int, int]) -> SampledRows:
    """Since `rows` were sampled, a slot may have passed to another field, whose codes differ."""
    if not (slots := [slot for slot in cleared_at if slot < rows.values.shape[1]]):
        return rows
    values, is_retired = (
        rows.values.copy(),
        rows.event_numbers[:, None] < [cleared_at[slot] for slot in slots],
    )
    values[:, slots] = np.where(is_retired, np.nan, values[:, slots])
    return rows._replace(values=values)


def _select_last_rows(stratum: Stratum, capacity: int, change: Change) -> SampledRows:
    """Return the recent rows, unless they arrived so slowly that they are strays of a cluster that had ended.

    Then return the later half of the uniform sample, in which strays have only their share of the events.
    """
    recent, uniform = stratum.get_recent_rows(capacity), stratum.get_uniform_rows()
    if len(uniform.values) < MIN_LAST_ROWS:
        return recent
    interval = 2 * (np.median(uniform.event_numbers) - uniform.event_numbers[0]) / stratum.count
    usual_age = math.hypot(math.log(2) * HORIZON_EVENTS, interval * len(recent.values) / 2)
    if change.event - np.median(recent.event_numbers) <= 2 * usual_age:
        return recent
    return uniform.take(np.arange(len(uniform.values))[-max(len(uniform.values) // 2, MIN_LAST_ROWS) :])
