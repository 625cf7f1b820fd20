"""Refits the latent classes to the recent events, and matches them to the previous cluster ids."""

import numpy as np

from ..arrays import IntArray
from ..clusterer.tree import Cut
from ..registry import IdRegistry
from ..statistics.bursts import compute_burst_keep_mask
from ..statistics.typed_columns import TypedColumns
from ..tendency import assess_tendency
from .classifier import LatentClassifier
from .levels import select_level
from .model_selection import LatentClassFit, LatentClassSelector
from .one_hot import MISSING, OneHotLayout, TernaryArray

# The field names are stored keys.
CLUSTER_STATS_DTYPE = np.dtype([("id", "i8"), ("count", "i8"), ("weight", "f8"), ("dormant", "?")])

# Below this share of recent events, a cluster that the refit did not find has vanished.
MIN_ACTIVE_SHARE = 0.002
MAX_MEMBER_SCORE = 0.4  # An event with a higher anomaly score does not count towards id matching.
MIN_URGENT_SHARE = 0.05  # New kinds of event at this share do not wait for a split to be confirmed.
MAX_DORMANT = 32  # Bounds the cost of matching, since dormant templates compete too.


def refit_classes(
    indicators: TernaryArray,
    layout: OneHotLayout,
    previous: LatentClassifier,
    stats: np.ndarray,
    registry: IdRegistry,
    event: int,
    rng: np.random.Generator,
    cut: Cut,
    *,
    has_half_life: bool,
    may_split: bool,
) -> tuple[LatentClassifier, np.ndarray] | None:
    """Return the new classes and their statistics: fitted classes, then retained, then dormant ones.

    Unless `may_split`, return None if a class would split.
    """
    if not len(layout.columns):
        return previous, stats
    classes, null_model = _find_classes(indicators, layout, previous, rng, cut)
    rates = np.zeros((indicators.shape[1], len(classes) + 1))
    rates[layout.columns] = np.hstack([classes.rates, null_model.rates])[layout.column_levels]
    fitted = LatentClassifier(layout, rates[:, :-1], classes.shares, rates[:, -1])
    groups = fitted.classify_rows(indicators)[0]
    overlap = np.zeros((len(stats) + 1, len(classes) + 1), np.int64)
    class_indices, scores = previous.classify_rows(indicators)
    np.add.at(overlap, (np.where(scores < MAX_MEMBER_SCORE, class_indices, -1), groups), 1)
    is_dormant = stats["dormant"]
    is_new_kind = 2 * overlap[np.append(is_dormant, True), :-1].sum(axis=0) > overlap[:, :-1].sum(axis=0)
    # Each class of known events comes mostly from one previous class. Two from the same one are a split.
    sources = overlap[:-1, :-1].argmax(axis=0)[~is_new_kind] if len(stats) else np.zeros(0)
    is_urgent = overlap[:, :-1][:, is_new_kind].sum() >= MIN_URGENT_SHARE * len(indicators)
    if not (may_split or is_urgent) and len(np.unique(sources)) < len(sources):
        return None
    new_stats, kept = _match_cluster_ids(overlap, stats, registry, event, has_half_life)
    old_rates = np.pad(previous.rates, ((0, len(rates) - len(previous.rates)), (0, 0)))
    shares = np.r_[classes.shares, np.full(len(kept), MIN_ACTIVE_SHARE)]
    all_rates = np.hstack([fitted.rates, old_rates[:, kept]])
    return LatentClassifier(layout, all_rates, shares, fitted.background), new_stats


def _find_classes(
    indicators: TernaryArray,
    layout: OneHotLayout,
    previous: LatentClassifier,
    rng: np.random.Generator,
    cut: Cut,
) -> tuple[LatentClassFit, LatentClassFit]:
    """Return the selected classes, and the one-class model."""
    rows = layout.encode_one_hot(indicators)
    values = np.where(layout.encode_levels(indicators)[:, layout.level_fields] == MISSING, np.nan, rows)[
        :, layout.column_levels
    ]
    selector = LatentClassSelector(rows[compute_burst_keep_mask(TypedColumns.from_matrix(values))], layout)
    current = selector.refine_classes(previous.compute_level_rates(layout), previous.shares)
    finest = selector.select_classes(current, rng)
    best = select_level(selector, finest, current, cut)
    if len(best) > 2 * len(current) > 2:  # The proposals may have run out, which looks like a level.
        best = select_level(selector, selector.select_classes(finest, rng), current, cut)
    # Likelihood alone would also split events that merely differ in how many flags they set.
    if len(best) > len(current) and assess_tendency(values, int(rng.integers(2**63))).verdict != "clustered":
        best = current
    return best, selector.null_model


def _match_cluster_ids(
    overlap: IntArray, stats: np.ndarray, registry: IdRegistry, event: int, has_half_life: bool
) -> tuple[np.ndarray, IntArray]:
    """Return the new statistics, and the indices of the previous clusters that have no successor."""
    n_groups = overlap.shape[1] - 1
    successors = overlap[:-1, :-1].argmax(axis=1)
    shared = overlap[np.arange(len(stats)), successors]
    is_dominant = (shared > 0) & (shared == overlap[:-1, :-1].max(axis=0, initial=0)[successors])
    sizes = overlap[:-1].sum(axis=1)
    # A cluster that is a small fraction of its successor was not merged: it is inactive, and matches only
    # outliers.
    is_inactive = ~is_dominant & (10 * sizes < overlap[:, :-1].sum(axis=0)[successors])
    # A cluster does not pass its id to a class that consists mostly of former outliers.
    is_inactive |= 2 * shared < overlap[-1, successors]
    # The half-life may exceed the buffer. An inactive cluster is then retained until its weight has decayed.
    is_retained = (
        has_half_life
        & is_inactive
        & ~stats["dormant"]
        & (stats["weight"] >= MIN_ACTIVE_SHARE * stats["weight"].sum())
    )
    is_matched = ~stats["dormant"] & ~is_retained
    sources = overlap[:, :-1].argmax(axis=0)
    returning = {
        int(successors[index]): int(stats["id"][index])
        for index in np.flatnonzero(stats["dormant"] & is_dominant)
        if sources[successors[index]] == index
    }
    claims = np.where(is_inactive[:, None], 0, overlap[:-1])[is_matched]
    unclaimed = overlap.sum(axis=0) - claims.sum(axis=0)
    ids = registry.assign_ids(
        np.vstack([claims, unclaimed]), stats["id"][is_matched].tolist(), returning, event
    )

    matched = np.zeros(n_groups, CLUSTER_STATS_DTYPE)
    matched["id"] = ids
    # Weights follow the events: a part that splits off takes its share of the parent's.
    successor_ids = np.array([registry.resolve(cluster) for cluster in stats["id"].tolist()], np.int64)
    has_successor = np.isin(successor_ids, ids)
    transferred = overlap[:-1, :-1][has_successor]
    fractions = transferred / np.maximum(transferred.sum(axis=1, keepdims=True), 1)
    outlier_weight = max(stats["weight"].sum(), 1) / overlap.sum()  # Outliers added weight to no cluster.
    matched["weight"] = stats["weight"][has_successor] @ fractions + overlap[-1, :-1] * outlier_weight
    matched["count"] = stats["count"][has_successor] @ (successor_ids[has_successor, None] == matched["id"])
    is_new = ~np.isin(matched["id"], stats["id"])
    matched["count"] += is_new * overlap[-1, :-1]

    dormant = np.flatnonzero(~has_successor & ~is_retained)[:MAX_DORMANT]
    kept = np.r_[np.flatnonzero(~has_successor & is_retained), dormant]
    others = stats[kept]
    others["dormant"] = ~is_retained[kept]
    new_stats = np.concatenate([matched, others])
    registry.retain_origins(new_stats["id"].tolist())
    return new_stats, kept
