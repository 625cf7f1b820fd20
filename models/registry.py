"""Cluster ids: which group inherits which id, and the log of changes. An id never names another cluster."""

from collections import deque
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .arrays import FloatArray, IntArray
from .persistence import State, read_state

ChangeKind = Literal["appeared", "vanished", "split", "merged"]

WARM_UP_EVENTS = 200  # Clusters found in the first events were there from the start, so they are no change.
MAX_CHANGES = 1024
MAX_SUCCESSORS = 4096


@dataclass(frozen=True, slots=True)
class Change:
    """`clusters` starts with the id that continues: a split's parent, or a merge's survivor."""

    kind: ChangeKind
    clusters: tuple[int, ...]
    event: int
    number: int


@dataclass(frozen=True, slots=True)
class Cluster:
    """`count` is of all events, `share` of recent ones. `center` and `spread` are in the input's units."""

    id: int
    count: int
    share: float
    center: dict[Any, float]
    spread: dict[Any, float]
    born: int
    parents: tuple[int, ...]


class IdRegistry:
    def __init__(self) -> None:
        self.next_id = 0
        self.n_changes = 0
        self.changes: deque[Change] = deque(maxlen=MAX_CHANGES)
        self.origins: dict[int, tuple[int, tuple[int, ...]]] = {}  # The first event and the parents.
        self._successors: dict[int, int] = {}

    def resolve(self, cluster: int) -> int:
        return self.list_successors(cluster)[-1]

    def list_successors(self, cluster: int) -> list[int]:
        """Return `cluster`, then each id that it has been merged into."""
        chain = [cluster]
        while chain[-1] in self._successors:
            chain.append(self._successors[chain[-1]])
        return chain

    def record_change(self, kind: ChangeKind, clusters: list[int], event: int) -> None:
        # A model that replaced another has changes already, and its first clusters are reported.
        if event > WARM_UP_EVENTS or self.n_changes:
            self.changes.append(Change(kind, tuple(clusters), event, self.n_changes))
            self.n_changes += 1

    def assign_ids(
        self,
        overlap: IntArray | FloatArray,
        previous_ids: list[int],
        returning_ids: dict[int, int],
        event: int,
    ) -> list[int]:
        """Return an id for each new group, and record the changes.

        `overlap` counts events by previous cluster (rows, in the order of `previous_ids`) and by new group
        (columns). Its last row and column are for outliers. `returning_ids` maps groups to dormant or merged
        ids, which they take if no previous cluster claims them.
        """
        group_count = overlap.shape[1] - 1
        claims: list[list[int]] = [[] for _ in range(group_count + 1)]
        targets = np.where(overlap.any(axis=1), overlap.argmax(axis=1), group_count).tolist()
        for index in np.argsort(-overlap[:-1, :-1].max(axis=1, initial=0), kind="stable").tolist():
            claims[targets[index]].append(previous_ids[index])
        for cluster in claims[group_count]:
            self.record_change("vanished", [cluster], event)

        ids: list[int] = []
        children: dict[int, list[int]] = {}
        for group, source in enumerate(overlap.argmax(axis=0).tolist()[:-1]):
            if claims[group]:
                ids.append(claims[group][0])
                if len(claims[group]) > 1:
                    self._merge_ids(claims[group], event)
                continue
            cluster = returning_ids.get(group, self.next_id)
            is_dormant = group in returning_ids and self._successors.pop(cluster, None) is None
            parents = (
                (self.resolve(previous_ids[source]),) if source < len(previous_ids) and not is_dormant else ()
            )
            self.origins.setdefault(cluster, (event, parents))
            self.next_id = max(self.next_id, cluster + 1)
            ids.append(cluster)
            if parents:
                children.setdefault(parents[0], []).append(cluster)
            else:
                self.record_change("appeared", [cluster], event)
        for parent, child_ids in children.items():
            self.record_change("split", [parent, *child_ids], event)
        return ids

    def retain_origins(self, clusters: list[int]) -> None:
        self.origins = {cluster: self.origins[cluster] for cluster in clusters}

    def _merge_ids(self, clusters: list[int], event: int) -> None:
        self.record_change("merged", clusters, event)
        self._successors.update(dict.fromkeys(clusters[1:], clusters[0]))
        while len(self._successors) > MAX_SUCCESSORS:
            del self._successors[next(iter(self._successors))]

    def to_state(self) -> State:
        return {
            "next_id": self.next_id,
            "n_changes": self.n_changes,
            "changes": [
                [change.kind, list(change.clusters), change.event, change.number] for change in self.changes
            ],
            "origins": [[cluster, born, list(parents)] for cluster, (born, parents) in self.origins.items()],
            "successors": [list(pair) for pair in self._successors.items()],
        }

    @classmethod
    def from_state(cls, state: State) -> IdRegistry:
        registry = cls()
        with read_state(state, "id registry") as stored:
            registry.next_id, registry.n_changes = stored["next_id"], stored["n_changes"]
            registry.changes.extend(
                Change(kind, tuple(ids), event, number) for kind, ids, event, number in stored["changes"]
            )
            registry.origins = {cluster: (born, tuple(ids)) for cluster, born, ids in stored["origins"]}
            registry._successors = dict(stored["successors"])
        return registry
