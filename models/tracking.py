"""The base class of clusterers that follow a changing stream: a half-life, stable ids and their changes."""

import abc
import math
from dataclasses import replace
from datetime import timedelta
from typing import Any

from .arrays import FloatArray, IntArray
from .base import Columns, MatrixClusterer
from .clock import EventClock, convert_to_seconds
from .registry import Change, Cluster, IdRegistry
from .validation import is_number, normalize_seed


class TrackingClusterer(MatrixClusterer):
    def __init__(self, seed: int | None, half_life: float | timedelta | None) -> None:
        super().__init__()
        self.seed = seed
        self.half_life = half_life
        self._is_timed = isinstance(half_life, timedelta)
        self._half_life_length = half_life.total_seconds() if isinstance(half_life, timedelta) else half_life
        if self._half_life_length is not None and not (
            is_number(self._half_life_length) and 0 < self._half_life_length < math.inf
        ):
            raise ValueError(f"half_life must be positive, in events or as a timedelta, not {half_life!r}")
        self._normalized_seed = normalize_seed(seed)
        self._clock = EventClock()

    @property
    @abc.abstractmethod
    def _registry(self) -> IdRegistry: ...

    @abc.abstractmethod
    def _describe_clusters(self, is_dormant: bool) -> dict[int, Cluster]: ...

    @abc.abstractmethod
    def label_and_learn_many(
        self, X: Any, *, columns: Columns = None, times: Any = None
    ) -> tuple[IntArray, FloatArray]:
        """Each row's cluster and score just before it is learned."""

    def learn_many(self, X: Any, *, columns: Columns = None, times: Any = None) -> None:
        """Learn from the rows of a 2-D array or a dataframe, exactly as `learn_one` would in turn."""
        self.label_and_learn_many(X, columns=columns, times=times)

    def continue_from(self, earlier: TrackingClusterer, n_events: int) -> None:
        """Replace `earlier`, which has seen `n_events`. Its clusters vanish, and their ids are not reused."""
        registry = self._registry
        registry.next_id, registry.n_changes = earlier._registry.next_id, earlier.n_changes
        registry.changes.extend(replace(old, event=old.event - n_events) for old in earlier.changes)
        for cluster in earlier.clusters:
            registry.changes.append(Change("vanished", (cluster,), 0, registry.n_changes))
            registry.n_changes += 1

    def _advance_clock(self, times: Any, n_rows: int) -> FloatArray:
        """Return the clock at each of `n_rows` events, under a half-life in time."""
        return self._clock.advance(convert_to_seconds(times, n_rows), self._half_life_length or 0.0)

    def resolve(self, cluster: int) -> int:
        """Return the id that `cluster` has been merged into, or `cluster` itself."""
        return self._registry.resolve(cluster)

    @property
    def clusters(self) -> dict[int, Cluster]:
        return self._describe_clusters(is_dormant=False)

    def _compute_live_shares(self) -> dict[int, float]:
        """Return each live cluster's share. A subclass may avoid the cost of its centre and spread."""
        return {cluster.id: cluster.share for cluster in self.clusters.values()}

    @property
    def dormant(self) -> dict[int, Cluster]:
        """Clusters that have vanished, and get their ids back if they return."""
        return self._describe_clusters(is_dormant=True)

    @property
    def centers(self) -> dict[int, dict[Any, float]]:
        """Each cluster's mean. For a flag, that is the share of its events in which it is set."""
        return {cluster.id: cluster.center for cluster in self.clusters.values()}

    @property
    def changes(self) -> list[Change]:
        """The recent changes, oldest first."""
        return list(self._registry.changes)

    @property
    def n_changes(self) -> int:
        return self._registry.n_changes
