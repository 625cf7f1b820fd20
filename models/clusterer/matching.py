"""Carries ids, counts and activity from one cut of the tree to the next."""

import numpy as np

from ..arrays import IntArray, RecordArray
from ..jit import kernel
from .activity import SHARE_HORIZON_EVENTS
from .dtypes import CLUSTER
from .label_arrays import find_majorities, map_labels
from .state import ClustererState

MERGED_ROW_WEIGHT = 0.01  # An id follows its own rows, not those that it gained in a merge.


def match_clusters(state: ClustererState, previous: IntArray, current: IntArray, cluster_count: int) -> None:
    """Replace `state.clusters`, given each remembered row's index in the old and the new table, or -1."""
    old, registry, stream, merged_ids = (
        state.clusters,
        state.registry,
        state.stream,
        state.memory.rows["merged_id"],
    )
    shape = len(old) + 1, cluster_count + 1
    cells = previous % shape[0] * shape[1] + current % shape[1]
    overlap = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
    claims = np.bincount(cells, np.where(merged_ids < 0, 1.0, MERGED_ROW_WEIGHT), overlap.size).reshape(shape)
    # In a merge, the id that has labelled more events survives. Outliers count as an average cluster's rows.
    event_counts, row_counts = np.concatenate((old["count"], [old["count"].sum()])) + 1, claims.sum(axis=1)
    row_counts[-1] = len(cells)
    events_per_row = event_counts / np.maximum(row_counts, 1)
    claims[:-1, -1] *= overlap[:-1, :-1].sum(axis=1) == 0
    old_ids, is_found = old["id"].tolist(), (previous < 0) & (current >= 0)
    ids = registry.assign_ids(
        claims * events_per_row[:, None],
        old_ids,
        _find_returning_ids(state, current),
        int(stream["event_count"]),
    )

    state.clusters = _carry_records(
        state, ids, overlap, current[is_found], state.memory.rows["event"][is_found]
    )
    if merged_ids.max(initial=-1) >= 0:
        merged_ids[np.isin(merged_ids, ids, kind="table")] = -1
    if retired_ids := {
        cluster for cluster in set(old_ids) - set(ids) if registry.resolve(cluster) != cluster
    }:
        row_ids = map_labels(
            np.array([cluster if cluster in retired_ids else -1 for cluster in old_ids]), previous
        )
        np.copyto(merged_ids, row_ids, where=merged_ids < 0)
    registry.retain_origins(ids)


def _carry_records(
    state: ClustererState, ids: list[int], overlap: IntArray, found_clusters: IntArray, found_events: IntArray
) -> RecordArray:
    """Return the new clusters' records. The found rows were outliers, and now have a cluster."""
    old, stream, indices = state.clusters, state.stream, {cluster: index for index, cluster in enumerate(ids)}
    blank = np.zeros(1, CLUSTER)
    blank["last_seen"] = stream["clock"]
    new = np.concatenate((old, blank), dtype=CLUSTER)[overlap[:, :-1].argmax(axis=0)]
    new["id"], new["return_count"], new["tick_count"], new["count"] = ids, 0, 0, overlap[-1, :-1]
    old_ids = old["id"].tolist()
    successors = np.array([indices.get(state.registry.resolve(cluster), -1) for cluster in old_ids], np.int64)
    _add_predecessors(new, old, successors)
    # Weights follow the rows: a part that splits off takes its share of the parent's.
    fractions = overlap[:-1, :-1] / np.maximum(overlap[:-1].sum(axis=1, keepdims=True), 1)
    decays = np.exp((found_events - stream["event_count"]) / SHARE_HORIZON_EVENTS)
    found_weights = np.bincount(found_clusters, decays, len(ids))
    new["weight"] = np.einsum("o,on->n", old["weight"], fractions) + found_weights
    new["share"] = np.einsum("o,on->n", old["share"], fractions) + found_weights / max(stream["weight"], 1)
    return new


@kernel
def _add_predecessors(new: RecordArray, old: RecordArray, successors: IntArray) -> None:
    """Combine each old record with its successor's. Only a new id counts the outliers that formed it."""
    for index, successor in enumerate(successors):
        if successor >= 0 and new[successor].id == old[index].id:
            new[successor].count = 0
    for index, successor in enumerate(successors):
        if successor >= 0:
            target, source = new[successor], old[index]
            target.count += source.count
            target.return_count += source.return_count
            target.tick_count += source.tick_count
            target.is_dormant = min(target.is_dormant, source.is_dormant)
            target.last_seen = max(target.last_seen, source.last_seen)
            target.longest_silence = max(target.longest_silence, source.longest_silence)


def _find_returning_ids(state: ClustererState, current: IntArray) -> dict[int, int]:
    """Map new clusters to merged ids whose rows they hold. Of several, the last to be merged is taken."""
    merged_ids = state.memory.rows["merged_id"]
    is_merged = merged_ids >= 0
    if not is_merged.any():
        return {}
    candidates, indices, counts = np.unique(merged_ids[is_merged], return_inverse=True, return_counts=True)
    targets = find_majorities(indices, current[is_merged], len(candidates))
    depths = [len(state.registry.list_successors(cluster)) for cluster in candidates.tolist()]
    return {
        int(targets[index]): int(candidates[index])
        for index in np.lexsort((counts, -np.array(depths)))
        if depths[index] > 1
    }
