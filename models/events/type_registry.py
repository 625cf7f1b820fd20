"""The event types of a model, and the ids of their clusters through every change."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ..arrays import FloatArray, IntArray
from ..fields.columns import ColumnTransformer
from ..registry import Change
from .event_type import EventType
from .ledger import ClusterLedger
from .type_network import NO_TYPE

Labels = tuple[IntArray, FloatArray]  # Cluster ids and scores.


class TypeRegistry:
    """Each `event` argument is the number of events up to the one that caused the change."""

    def __init__(self) -> None:
        self.types: dict[int, EventType] = {}
        self.ledger = ClusterLedger()
        self.unsettled_changes: list[list[int]] = []  # The ids of each split or merge that the sample lacks.

    def label_rows(self, types: IntArray, matrix: FloatArray, transformer: ColumnTransformer) -> Labels:
        labels, scores = np.full(len(types), -1), np.ones(len(types))
        for number, rows in group_rows(types):
            event_type = self.types[number]
            if event_type.modes:
                labels[rows], scores[rows] = event_type.modes.label_rows(matrix[rows], transformer)
            else:
                labels[rows], scores[rows] = event_type.cluster, 0.0
        return labels, scores

    def compute_type_shares(self) -> dict[int, float]:
        """Return each type's share of the recent events."""
        weights = {
            number: 0.0 if event_type.is_dormant else event_type.weight + event_type.new_count
            for number, event_type in self.types.items()
        }
        total = sum(weights.values()) or 1.0
        return {number: weight / total for number, weight in weights.items()}

    def compute_cluster_shares(self) -> dict[int, float]:
        """Return each live cluster's share of the recent events."""
        shares: dict[int, float] = {}
        for number, share in self.compute_type_shares().items():
            event_type = self.types[number]
            if event_type.is_dormant:
                continue
            if modes := event_type.modes:
                shares |= {cluster: share * own for cluster, own in modes.compute_shares().items()}
            else:
                shares[event_type.cluster] = share
        return dict(sorted(shares.items()))

    def announce_type(self, event_type: EventType, event: int) -> None:
        event_type.cluster = self.ledger.add_cluster(event)
        self.announce_clusters([event_type.cluster], event)

    def announce_clusters(self, clusters: list[int], event: int) -> None:
        for cluster in clusters:
            self.ledger.record_change("appeared", [cluster], event)

    def retire_clusters(self, clusters: list[int], event: int) -> None:
        for cluster in clusters:
            self.ledger.record_change("vanished", [cluster], event)

    def apply_mode_change(self, event_type: EventType, change: Change, event: int) -> None:
        assert event_type.modes
        clusters = event_type.modes.apply_change(change, self.ledger, event)
        if change.kind in ("split", "merged"):
            self.unsettled_changes.append(clusters)

    def merge_types(self, survivor_number: int, merged_number: int, event: int) -> None:
        survivor, merged = self.types[survivor_number], self.types.pop(merged_number)
        if survivor.is_dormant and not merged.is_dormant:
            survivor.is_dormant = False
            self.announce_clusters(survivor.list_active_ids(), event)
        if targets := survivor.list_active_ids():
            self.ledger.merge_clusters([targets[0], *merged.list_ids()], event)
            self.unsettled_changes.append([*targets, *merged.list_ids()])
        elif not merged.is_dormant:
            self.retire_clusters(merged.list_active_ids(), event)
        survivor.count += merged.count
        survivor.weight += merged.weight + merged.new_count
        survivor.last_event = max(survivor.last_event, merged.last_event)
        survivor.last_clock = max(survivor.last_clock, merged.last_clock)

    def split_type(self, parent_number: int, number: int, count: int, event: int, clock: float) -> None:
        """Move `count` events of a type to the new type `number`."""
        parent = self.types[parent_number]
        parent_ids = [] if parent.is_dormant else parent.list_active_ids()[:1]
        cluster = self.ledger.add_cluster(event, parent_ids)
        self.ledger.record_change("split" if parent_ids else "appeared", [*parent_ids, cluster], event)
        self.unsettled_changes.append([*parent.list_ids(), cluster])
        weight = parent.weight * min(count / max(parent.count, 1), 1)
        self.types[number] = EventType(cluster, None, count, 0, weight, event, clock)
        parent.count, parent.weight = max(parent.count - count, 0), parent.weight - weight

    def evict_type(self, number: int, event: int) -> None:
        evicted = self.types.pop(number)
        self.retire_clusters([] if evicted.is_dormant else evicted.list_active_ids(), event)

    def list_ids(self) -> set[int]:
        """Return the ids of the live and the dormant clusters."""
        return {cluster for event_type in self.types.values() for cluster in event_type.list_ids()}

    def prune_ids(self) -> None:
        """Forget the clusters that no type has any more."""
        self.ledger.retain_origins(sorted(self.list_ids()))
        for event_type in self.types.values():
            if event_type.modes:
                event_type.modes.prune_ids()


def group_rows(types: IntArray) -> Iterator[tuple[int, slice | IntArray]]:
    """Yield each type and its rows, in the order of the type numbers."""
    if len(types) and types[0] != NO_TYPE and (types == types[0]).all():
        yield int(types[0]), slice(None)
    elif len(types):
        order = np.argsort(types, kind="stable")
        numbers, starts = np.unique(types[order], return_index=True)
        for number, (start, end) in zip(numbers.tolist(), pairwise([*starts.tolist(), None]), strict=True):
            if number != NO_TYPE:
                yield number, order[start:end]
