"""The part of an engine's state that depends on the events and the user's choices, and not on the clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from ...models.cluster_names import ClusterNames
from ...models.persistence import State, read_state
from .counts import EventCounts
from .frozen import FrozenShares
from .pipeline import ClusteringPipeline
from .warmup import WarmupBuffer

MAX_COUNTED_IDS = 2048  # Above this, the counts of ids that the clusterer has forgotten are dropped.


@dataclass
class ModelState:
    pipeline: ClusteringPipeline | None = None  # None until the warm-up ends.
    warmup: WarmupBuffer = field(default_factory=WarmupBuffer)
    counts: EventCounts = field(default_factory=EventCounts)
    names: ClusterNames = field(default_factory=ClusterNames)
    recent_unassigned: list[bytes] = field(default_factory=list)  # Redacted messages, oldest first.
    frozen_shares: FrozenShares | None = None  # None unless the model is frozen.
    frozen_count: int = 0  # The events of `counts` that arrived while it was frozen.

    @property
    def is_frozen(self) -> bool:
        return self.frozen_shares is not None

    def compute_shares(self) -> dict[int, float]:
        """Return each cluster's share of the recent events."""
        if self.frozen_shares:
            return self.frozen_shares.compute_shares()
        return self.pipeline.model.compute_shares() if self.pipeline else {}

    def add_counts(self, counts: EventCounts) -> None:
        self.counts.add_counts(counts)
        self.frozen_count += counts.accepted if self.is_frozen else 0

    def set_names(self, assigned: Mapping[int, str]) -> None:
        if assigned != self.names.assigned and self.pipeline:
            self.names.assigned = assigned
            self.names.follow_merges(self.pipeline.model.ledger)

    def prune_counts(self) -> None:
        if self.pipeline and len(self.counts.by_cluster) > MAX_COUNTED_IDS:
            ledger = self.pipeline.model.ledger
            known_ids, totals = {-1, *ledger.origins}, self.counts.sum_by_successor(ledger.resolve)
            self.counts.by_cluster = {cluster: totals[cluster] for cluster in known_ids & totals.keys()}

    def to_state(self) -> State:
        return {
            "pipeline": self.pipeline and self.pipeline.to_state(),
            "warmup": self.warmup.to_state(),
            "counts": self.counts.to_state(),
            "names": self.names.to_state(),
            "recent_unassigned": self.recent_unassigned,
            "frozen_shares": self.frozen_shares and self.frozen_shares.to_state(),
            "frozen_count": self.frozen_count,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "model") as stored:
            return cls(
                stored["pipeline"] and ClusteringPipeline.from_state(stored["pipeline"]),
                WarmupBuffer.from_state(stored["warmup"]),
                EventCounts.from_state(stored["counts"]),
                ClusterNames.from_state(stored["names"]),
                list(stored["recent_unassigned"]),
                stored["frozen_shares"] and FrozenShares.from_state(stored["frozen_shares"]),
                stored["frozen_count"],
            )
