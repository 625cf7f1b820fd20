"""Exact event counts by cluster."""

from collections.abc import Callable
from typing import Self

import numpy as np
from msgspec import Struct

from ...models.persistence import State, read_state
lazy from .output import Output


class EventCounts(Struct):
    """`by_cluster` counts every accepted event under the label that it received, including -1."""

    by_cluster: dict[int, int] = {}
    accepted: int = 0
    rejected: int = 0

    @property
    def unassigned(self) -> int:
        return self.by_cluster.get(-1, 0)

    def add_output(self, output: Output) -> None:
        self.rejected += len(output.rejections)
        for rows in output.labeled:
            if len(rows.clusters):
                min_label = int(rows.clusters.min())
                for cluster, count in enumerate(np.bincount(rows.clusters - min_label).tolist(), min_label):
                    if count:
                        self.by_cluster[cluster] = self.by_cluster.get(cluster, 0) + count
                self.accepted += len(rows.clusters)

    def add_counts(self, other: EventCounts) -> None:
        for cluster, count in other.by_cluster.items():
            self.by_cluster[cluster] = self.by_cluster.get(cluster, 0) + count
        self.accepted += other.accepted
        self.rejected += other.rejected

    def sum_by_successor(self, resolve: Callable[[int], int]) -> dict[int, int]:
        """Return the counts with each merged cluster's added to those of `resolve(cluster)`."""
        totals: dict[int, int] = {}
        for cluster, count in self.by_cluster.items():
            successor = resolve(cluster)
            totals[successor] = totals.get(successor, 0) + count
        return totals

    def to_state(self) -> State:
        by_cluster = sorted(self.by_cluster.items())
        return {"by_cluster": by_cluster, "accepted": self.accepted, "rejected": self.rejected}

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "event counts") as stored:
            return cls(dict(stored["by_cluster"]), stored["accepted"], stored["rejected"])
