"""`CategoricalClusterer`: River's interface, the ring buffer of recent events, and refit scheduling."""

from datetime import datetime, timedelta
from typing import Any, Self

import numpy as np

from .._features import Event, Features
from ..arrays import FloatArray, IntArray
from ..base import MAX_FEATURES, Columns
from ..clock import EventClock
from ..clusterer.tree import Granularity, TreeNode, validate_cut
from ..cuts import link_clusters
from ..persistence import FORMAT_VERSION, State, migrate_model_state, read_state
from ..registry import Cluster, IdRegistry
from ..sofm.peaks import Peak
from ..tracking import TrackingClusterer
from .classifier import LatentClassifier
from .one_hot import MISSING, OneHotLayout, binarize_rows
from .refit import CLUSTER_STATS_DTYPE, MIN_ACTIVE_SHARE, refit_classes
from .schedule import BUFFER_EVENTS, RefitSchedule

MAX_REFIT_HALF_LIVES = 6  # With a half-life, a refit uses no older events,
MIN_REFIT_EVENTS = 128  # unless that leaves fewer than this.
DEFAULT_HALF_LIFE = 256  # Of the shares, in events.


class CategoricalClusterer(TrackingClusterer):
    """Finds the clusters in a stream of categories, flags and tags, with no vigilance to tune.

    Periodically, ART1 proposes categories for the recent events. They initialize a latent class model,
    which is fitted by EM and pruned by penalised likelihood. Independent fields give one cluster.
    Ids are stable, and changes are reported, as with `PeakClusterer`, whose interface this shares.

    A feature is set when its value is above zero. Features that are never set together are taken as
    the values of one category.

    Parameters
    ----------
    seed
        The same events and seed give the same model. None is seed 0.
    half_life
        How soon events stop counting: a number of events, or a timedelta of event time.
    target_clusters, granularity
        As for `PeakClusterer`. `set_cut` changes them.

    Examples
    --------
    >>> model = CategoricalClusterer()
    >>> for _ in range(100):
    ...     model.learn_one({"via=pos": 1, "os=ios": 1})
    ...     model.learn_one({"via=api": 1, "os=linux": 1})
    >>> model.n_clusters
    2
    >>> cluster = model.predict_one({"via=api": 1, "os=linux": 1})
    >>> [feature for feature, rate in model.centers[cluster].items() if rate > 0.5]
    ['via=api', 'os=linux']
    """

    def __init__(
        self,
        seed: int | None = None,
        half_life: float | timedelta | None = None,
        target_clusters: int | None = None,
        granularity: Granularity = "auto",
    ) -> None:
        super().__init__(seed, half_life)
        self._cut = validate_cut(granularity, target_clusters)
        self.n_events = 0
        self._id_registry = IdRegistry()
        self._cluster_stats = np.zeros(0, CLUSTER_STATS_DTYPE)
        # These four arrays are ring buffers, indexed by event number.
        self._indicators = np.zeros((BUFFER_EVENTS, 0), np.int8)
        self._class_indices = np.zeros(BUFFER_EVENTS, np.int64)
        self._scores = np.zeros(BUFFER_EVENTS)
        self._clocks = np.zeros(BUFFER_EVENTS)
        self._classes = LatentClassifier(
            OneHotLayout.from_indicators(self._indicators, []), np.zeros((0, 0)), np.zeros(0), np.zeros(0)
        )
        self._schedule = RefitSchedule()

    def learn_one(self, x: Event, t: float | datetime | None = None) -> None:
        """Learn from one event. Only a half-life in time needs `t`: seconds, or a datetime."""
        self._label_and_learn(self._features.read_event(x, learning=True), None if t is None else [t])

    def label_and_learn_many(
        self, X: Any, *, columns: Columns = None, times: Any = None
    ) -> tuple[IntArray, FloatArray]:
        """Return each row's cluster and score, computed just before that row is learned."""
        return self._label_and_learn(self._features.read_matrix(X, columns, learning=True), times)

    def label_many(self, X: Any, *, columns: Columns = None) -> tuple[IntArray, FloatArray]:
        """Return each row's cluster and score. Does not modify the model."""
        return self._label(self._features.read_matrix(X, columns, learning=False))

    def score_one(self, x: Event) -> float:
        """Return the anomaly score of `x`, from 0 to 1."""
        return float(self._label(self._features.read_event(x, learning=False))[1][0])

    def fit_rows(self, X: Any, columns: Columns = None, times: Any = None) -> None:
        """Learn from the rows of `X`, with one refit at their end."""
        self._schedule.next_refit_at = self._schedule.suppress_alarms_until = self.n_events + len(X) + 1
        self.label_and_learn_many(X, columns=columns, times=times)
        self._refit(alarmed=False, is_forced=True)

    @property
    def granularity(self) -> Granularity:
        return self._cut.granularity

    @property
    def target_clusters(self) -> int | None:
        return self._cut.target_clusters

    def set_cut(self, granularity: Granularity, target_clusters: int | None) -> None:
        """The clusters split or merge at once, with no new events."""
        if (cut := validate_cut(granularity, target_clusters)) != self._cut:
            self._cut = cut
            if self.n_events:
                self._refit(alarmed=False, is_forced=True)

    @property
    def tree(self) -> TreeNode | None:
        """The average linkage of the clusters' centres, or None before there is a cluster."""
        live = self.clusters
        return link_clusters(list((live | self.dormant).values()), live)

    @property
    def n_clusters(self) -> int:
        return int((~self._cluster_stats["dormant"]).sum())

    @property
    def unused_features(self) -> list[Any]:
        used = set(self._classes.layout.columns.tolist())
        return [name for column, name in enumerate(self._features.names) if column not in used]

    @property
    def peaks(self) -> list[Peak]:
        """Empty: there is no map."""
        return []

    @property
    def responses(self) -> FloatArray:
        return np.zeros((0, 0))

    @property
    def _registry(self) -> IdRegistry:
        return self._id_registry

    def _learn(self, rows: FloatArray) -> None:
        self._label_and_learn(rows, None)

    def _predict(self, rows: FloatArray) -> IntArray:
        return self._label(rows)[0]

    def _label(self, rows: FloatArray) -> tuple[IntArray, FloatArray]:
        class_indices, scores = self._classes.classify_rows(binarize_rows(rows))
        return self._get_cluster_ids(class_indices), scores

    def _get_cluster_ids(self, class_indices: IntArray) -> IntArray:
        return np.append(self._cluster_stats["id"], -1)[class_indices]

    def _label_and_learn(self, rows: FloatArray, times: Any) -> tuple[IntArray, FloatArray]:
        clocks = self._read_clocks(len(rows), times)
        indicators = binarize_rows(rows)
        if (n_new_columns := indicators.shape[1] - self._indicators.shape[1]) > 0:
            self._indicators = np.pad(self._indicators, ((0, 0), (0, n_new_columns)), constant_values=MISSING)
        clusters, scores = np.empty(len(rows), np.int64), np.empty(len(rows))
        start = 0
        while start < len(rows):
            # The tick length divides the buffer length, so a chunk never wraps.
            tick = self._schedule.get_tick_length(self.n_events)
            chunk = slice(start, min(len(rows), start + tick - self.n_events % tick))
            class_indices, scores[chunk] = self._classes.classify_rows(indicators[chunk])
            clusters[chunk] = self._get_cluster_ids(class_indices)
            ring = slice(self.n_events % BUFFER_EVENTS, self.n_events % BUFFER_EVENTS + len(class_indices))
            self._indicators[ring], self._class_indices[ring] = indicators[chunk], class_indices
            self._scores[ring], self._clocks[ring] = scores[chunk], clocks[chunk]
            self._cluster_stats["count"] += np.bincount(
                class_indices + 1, minlength=len(self._cluster_stats) + 1
            )[1:]
            self.n_events += len(class_indices)
            start = chunk.stop
            if self.n_events % tick == 0:
                self._finish_tick(slice(ring.stop - tick, ring.stop))
        return clusters, scores

    def _read_clocks(self, n_rows: int, times: Any) -> FloatArray:
        """Return each event's time in the unit of the half-life. A late or missing time does not advance."""
        if not self._is_timed:
            return np.arange(self.n_events, self.n_events + n_rows, dtype=np.float64)
        return self._advance_clock(times, n_rows)

    def _finish_tick(self, ring: slice) -> None:
        schedule, stats, span = (
            self._schedule,
            self._cluster_stats,
            self._half_life_length or DEFAULT_HALF_LIFE,
        )
        clocks, scores = self._clocks[ring], self._scores[ring]
        weights = np.exp2((clocks - clocks[-1]) / span)
        stats["weight"] *= 2 ** (min(0.0, schedule.clock - clocks[-1]) / span)
        stats["weight"] += np.bincount(self._class_indices[ring] + 1, weights, len(stats) + 1)[1:]
        schedule.clock = float(clocks[-1])

        shares = stats["weight"] / max(stats["weight"].sum(), 1e-300)
        is_fading = ~stats["dormant"] & (shares < MIN_ACTIVE_SHARE)
        is_returning = stats["dormant"] & (shares > 10 * MIN_ACTIVE_SHARE)
        alarmed = schedule.has_fit_degraded(scores, self._class_indices) or bool(
            (is_fading | is_returning).any()
        )
        if schedule.is_due(self.n_events, alarmed):
            self._refit(alarmed)

    def _refit(self, alarmed: bool, is_forced: bool = False) -> None:
        now, schedule = self.n_events, self._schedule
        rows = np.arange(max(0, now - BUFFER_EVENTS), now) % BUFFER_EVENTS
        if self._half_life_length:
            recent_count = int(
                (self._clocks[rows] >= schedule.clock - MAX_REFIT_HALF_LIVES * self._half_life_length).sum()
            )
            rows = rows[-max(MIN_REFIT_EVENTS, recent_count) :]
        indicators, previous_ids = self._indicators[rows], self._get_active_ids()
        rng = np.random.default_rng([self._normalized_seed, now])
        layout = OneHotLayout.from_indicators(indicators, self._features.names)
        previous = self._classes, self._cluster_stats, self._id_registry
        has_half_life = bool(self._half_life_length)
        may_split = is_forced or has_half_life or schedule.is_split_confirmed(now)
        refitted = refit_classes(
            indicators,
            layout,
            *previous,
            now,
            rng,
            self._cut,
            has_half_life=has_half_life,
            may_split=may_split,
        )
        self._classes, self._cluster_stats = refitted or previous[:2]
        schedule.split_proposed_at = 0 if refitted else schedule.split_proposed_at or now
        changed = self._get_active_ids() != previous_ids
        class_indices, scores = self._classes.classify_rows(indicators)
        self._class_indices[rows] = class_indices
        schedule.plan_next_refit(now, class_indices, scores, alarmed, changed)

    def _get_active_ids(self) -> set[int]:
        return set(self._cluster_stats["id"][~self._cluster_stats["dormant"]].tolist())

    def _describe_clusters(self, is_dormant: bool) -> dict[int, Cluster]:
        columns = np.sort(self._classes.layout.columns)
        names = [self._features.names[column] for column in columns]
        total = max(float(self._cluster_stats["weight"].sum()), 1e-300)
        clusters = {}
        for index in np.argsort(self._cluster_stats["id"]):
            cluster, count, weight, dormant_flag = self._cluster_stats[index].tolist()
            if dormant_flag == is_dormant:
                rates = self._classes.rates[columns, index]
                center = dict(zip(names, rates.tolist(), strict=True))
                spread = dict(zip(names, np.sqrt(rates * (1 - rates)).tolist(), strict=True))
                clusters[cluster] = Cluster(
                    cluster, count, weight / total, center, spread, *self._id_registry.origins[cluster]
                )
        return clusters

    def to_state(self) -> State:
        """Serialize the model as arrays and scalars."""
        classes = self._classes
        return {
            "format": FORMAT_VERSION,
            "seed": None if self.seed is None else self._normalized_seed,
            "half_life": self._half_life_length,
            "timed": self._is_timed,
            "target_clusters": self.target_clusters,
            "granularity": self.granularity,
            "features": list(self._features.names),
            "n_events": self.n_events,
            "registry": self._id_registry.to_state(),
            "clock": self._clock.to_state(),
            "schedule": self._schedule.to_state(),
            "tracks": {name: self._cluster_stats[name].copy() for name in CLUSTER_STATS_DTYPE.names or ()},
            "ring": [
                array.copy() for array in (self._indicators, self._class_indices, self._scores, self._clocks)
            ],
            "levels": classes.layout.to_state(),
            "templates": [array.copy() for array in (classes.rates, classes.shares, classes.background)],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore a model from `to_state`."""
        with (
            read_state(migrate_model_state("categorical", state), "CategoricalClusterer") as stored,
            read_state(stored["tracks"], "cluster statistics") as stats,
        ):
            half_life = timedelta(seconds=stored["half_life"]) if stored["timed"] else stored["half_life"]
            model = cls(stored["seed"], half_life, stored["target_clusters"], stored["granularity"])
            model._features = Features(MAX_FEATURES, stored["features"])
            model.n_events = stored["n_events"]
            model._id_registry = IdRegistry.from_state(stored["registry"])
            model._clock = EventClock.from_state(stored["clock"])
            model._schedule = RefitSchedule.from_state(stored["schedule"])
            model._cluster_stats = np.zeros(len(stats["id"]), CLUSTER_STATS_DTYPE)
            for name in CLUSTER_STATS_DTYPE.names or ():
                model._cluster_stats[name] = stats[name]
            ring_buffers = map(np.array, stored["ring"])
            model._indicators, model._class_indices, model._scores, model._clocks = ring_buffers
            layout = OneHotLayout.from_state(stored["levels"])
            model._classes = LatentClassifier(layout, *map(np.array, stored["templates"]))
        return model
