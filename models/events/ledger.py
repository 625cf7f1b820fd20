"""One set of cluster ids for all event types and their modes."""

from collections.abc import Sequence

from ..persistence import State
from ..registry import IdRegistry


class ClusterLedger(IdRegistry):
    def load_state(self, state: State) -> None:
        vars(self).update(vars(IdRegistry.from_state(state)))

    def add_cluster(self, event: int, parents: Sequence[int] = ()) -> int:
        """Return a new id. The caller records the change."""
        self.origins[self.next_id] = event, tuple(parents)
        self.next_id += 1
        return self.next_id - 1

    def restore_cluster(self, cluster: int, event: int, parents: Sequence[int]) -> None:
        """Make `cluster` an id of its own again, if it was merged."""
        self._successors.pop(cluster, None)
        self.origins.setdefault(cluster, (event, tuple(parents)))

    def merge_clusters(self, clusters: list[int], event: int) -> None:
        """The first of `clusters` keeps its id."""
        if len(clusters) > 1:
            self._merge_ids(clusters, event)
