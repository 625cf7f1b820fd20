"""PeakClusterer: River's interface over the stream kernel and the refits."""

import math
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from .._features import Event, Features
from ..arrays import FloatArray, IntArray
from ..base import MAX_FEATURES, Columns
from ..clock import EventClock
from ..persistence import FORMAT_VERSION, State, migrate_model_state, read_state
from ..registry import Cluster, IdRegistry
from ..sofm.peaks import Peak
from ..tables import TableClusterer, shuffle_rows, wrap_labels
from ..tracking import TrackingClusterer
from ..validation import is_positive_integer, require_positive_integer
from . import description
from .cut_options import CutOptions
from .explanation import Attribution, attribute_label
from .labeling import label_rows
from .memory import DEFAULT_CAPACITY, MIN_CAPACITY
from .refit import MAX_MODES
from .schedule import add_features, change_cut, run_refit, update_activity
from .serial_dependence import TICK_EVENTS
from .state import ClustererState
from .stream import process_rows
from .tree import Cut, Granularity, TreeNode, validate_cut

MAX_GRID_UNITS = 4096
SPARSE_CHUNK_ROWS = 256
_NO_CLOCKS = np.zeros(0)


class PeakClusterer(TrackingClusterer, TableClusterer, CutOptions):
    """Finds how many clusters a stream has, and keeps their ids as they drift.

    A growing self-organizing map summarises the stream, and its connections propose quadratic neurons. The
    neurons are fitted as ellipsoids, and those with no valley in the density between them form one cluster.
    The neurons label each event. Refits are local to what has changed, and are paid from a budget that is
    counted in events. The model scales its own input, and takes NaN or None as a missing value.

    Parameters
    ----------
    seed
        The same seed, events and order give the same model. None is the same as 0.
    half_life
        How fast to forget: a number of events, or a `timedelta` of event time. By default, memory is
        long while a cluster is steady and short where it changes, and moving clusters are followed.
    shape
        The rows and columns of the image `responses`.
    memory
        How many events to remember. The memory grows past this if the clusters need it.
    first_review
        How many events to see before the first fit. It is also the shortest interval between refits
        while nothing changes. Early fits are most of a short stream's cost.
    target_clusters
        Cut the cluster tree into this many clusters, live or dormant. It overrides `granularity`.
    granularity
        `"coarse"`, `"auto"` or `"fine"`. This and `target_clusters` may be assigned at any time.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> model = PeakClusterer(seed=0)
    >>> for x, y in rng.normal(rng.choice([0, 10, 60], size=(500, 1)), 1.0, size=(500, 2)):
    ...     model.learn_one({"x": x, "y": y})
    >>> sorted(round(center["x"]) for center in model.centers.values())
    [0, 10, 60]
    >>> model.predict_one({"x": 0, "y": 10})
    -1
    >>> model.granularity = "coarse"
    >>> sorted(round(center["x"]) for center in model.centers.values())
    [5, 60]

    References
    ----------
    Su, DeClaris and Liu. Application of neural networks in cluster analysis.
    """

    def __init__(
        self,
        seed: int | None = None,
        half_life: float | timedelta | None = None,
        shape: tuple[int, int] = (16, 16),
        memory: int = DEFAULT_CAPACITY,
        first_review: int = 2 * TICK_EVENTS,
        target_clusters: int | None = None,
        granularity: Granularity = "auto",
    ) -> None:
        super().__init__(seed, half_life)
        if (
            np.shape(shape) != (2,)
            or not all(map(is_positive_integer, shape))
            or math.prod(shape) > MAX_GRID_UNITS
        ):
            raise ValueError(f"shape must be (rows, columns) with 1 to {MAX_GRID_UNITS} units, not {shape!r}")
        self.shape = int(shape[0]), int(shape[1])
        self.memory = require_positive_integer("memory", memory)
        if memory < MIN_CAPACITY:
            raise ValueError(f"memory must be at least {MIN_CAPACITY}, not {memory}")
        self.first_review = require_positive_integer("first_review", first_review)
        self._cut = _validate_bounded_cut(granularity, target_clusters)
        self._state = ClustererState.create_empty(self.memory, self._half_life_length or 0.0)
        self._state.stream["next_refit_event"] = self._state.stream["next_flood_event"] = first_review
        self._state.memory.reset_pending(first_review + TICK_EVENTS, 0)
        # Labels change only at a tick, so `learn_one` can buffer events until the next.
        self._buffer: list[bytes] = []
        self._events_until_tick = TICK_EVENTS
        self._map: tuple[FloatArray, list[Peak]] | None = None

    def learn_one(self, x: Event, t: float | datetime | None = None) -> None:
        """Learn from one event. Its time `t`, in seconds or as a datetime, is for a half-life in time."""
        packed = self._features.pack_event(x)
        if packed is None or self._is_timed:
            self._flush_buffer()
            self._process_rows(self._features.read_event(x, learning=True), None if t is None else [t])
        else:
            self._buffer.append(packed)
            if len(self._buffer) == self._events_until_tick:
                self._flush_buffer()

    def predict_one(self, x: Event) -> int:
        """Return the cluster of `x`, or -1 for an outlier. Does not modify the model."""
        packed = self._features.pack_event(x) or self._features.read_event(x, learning=False).tobytes()
        return (self._state.label_row or self._state.bind_label_row())(packed)[0]

    def score_one(self, x: Event) -> float:
        """Return 0 at a cluster's centre, rising to 1. An outlier scores above 0.9."""
        packed = self._features.read_event(x, learning=False).tobytes()
        return (self._state.label_row or self._state.bind_label_row())(packed)[1]

    def explain_one(self, x: Event) -> list[dict[str, Any]]:
        """Return the features that put `x` in its cluster, or kept it out of the nearest, strongest first.

        Each item has the `field`, its `value`, and the `typical` value in that cluster.
        """
        if (attribution := self.attribute_label(x)) is None:
            return []
        center, names = (self.clusters | self.dormant)[attribution.cluster].center, self._features.names
        importances = attribution.importances[: len(names)]
        return [
            {"field": names[column], "value": x[names[column]], "typical": center.get(names[column])}
            for column in np.argsort(-importances, kind="stable").tolist()
            if not math.isnan(importances[column]) and names[column] in x
        ]

    def attribute_label(self, x: Event) -> Attribution | None:
        """Return the cluster and the importances behind `explain_one`, in the features' order of arrival."""
        self._flush_buffer()
        return attribute_label(self._state, self._features.read_event(x, learning=False))

    def predict_many(self, X: Any, *, columns: Columns = None) -> Any:
        """Return the cluster of each row of `X`, or -1, as a Series for a dataframe and else an array."""
        return wrap_labels(self.label_many(X, columns=columns)[0], X)

    def label_many(self, X: Any, *, columns: Columns = None) -> tuple[IntArray, FloatArray]:
        """Return each row's cluster and score. Does not modify the model."""
        if hasattr(X, "tocsr"):
            return _concatenate_results(
                [self.label_many(chunk, columns=columns) for _, chunk in _densify_chunks(X)]
            )
        rows = self._features.read_matrix(X, columns, learning=False)
        return label_rows(rows, self._state.neuron_ids, self._state.labeler_handle)

    def label_and_learn_many(
        self, X: Any, *, columns: Columns = None, times: Any = None
    ) -> tuple[IntArray, FloatArray]:
        """Return each row's cluster and score just before it is learned."""
        if hasattr(X, "tocsr"):
            return _concatenate_results(
                [
                    self.label_and_learn_many(
                        chunk, columns=columns, times=None if times is None else times[rows]
                    )
                    for rows, chunk in _densify_chunks(X)
                ]
            )
        self._flush_buffer()
        return self._process_rows(self._features.read_matrix(X, columns, learning=True), times)

    def set_cut(self, granularity: Granularity, target_clusters: int | None) -> None:
        """Set both options as one change. The clusters split or merge at once, with no new events."""
        if (cut := _validate_bounded_cut(granularity, target_clusters)) != self._cut:
            self._flush_buffer()
            self._cut, self._map = cut, None
            change_cut(self._state, self._features, cut, self._normalized_seed)

    @property
    def n_events(self) -> int:
        return int(self._state.stream["event_count"]) + len(self._buffer)

    @property
    def n_clusters(self) -> int:
        return int((self._state.clusters["is_dormant"] == 0).sum())

    @property
    def is_at_limit(self) -> bool:
        """Whether groups were left as outliers because the model holds as many clusters as it can."""
        return self._state.is_at_limit

    @property
    def tree(self) -> TreeNode | None:
        """The root of the cluster tree, or None before there is a cluster."""
        self._flush_buffer()
        return description.build_tree(self._state, self._features.names)

    @property
    def responses(self) -> FloatArray:
        """The map's accumulated responses, as an image."""
        return self._get_map()[0].copy()

    @property
    def peaks(self) -> list[Peak]:
        """The brightest unit of the image in each live cluster, brightest first."""
        return list(self._get_map()[1])

    @property
    def unused_features(self) -> list[Any]:
        """Features that are constant, or too rarely present to have a scale yet."""
        used = set(self._state.transform.axes["column"].tolist())
        return [name for column, name in enumerate(self._features.names) if column not in used]

    def to_state(self) -> State:
        self._flush_buffer()
        return {
            "format": FORMAT_VERSION,
            "seed": None if self.seed is None else self._normalized_seed,
            "half_life": float(self._state.stream["half_life"]) or None,
            "timed": self._is_timed,
            "shape": list(self.shape),
            "memory": self.memory,
            "first_review": self.first_review,
            "target_clusters": self.target_clusters,
            "granularity": self.granularity,
            "features": list(self._features.names),
            "clock": self._clock.to_state(),
            "learned": self._state.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> PeakClusterer:
        with read_state(migrate_model_state("peak", state), "PeakClusterer") as stored:
            half_life = timedelta(seconds=stored["half_life"]) if stored["timed"] else stored["half_life"]
            options = stored["shape"], stored["memory"], stored["first_review"]
            model = cls(stored["seed"], half_life, *options, stored["target_clusters"], stored["granularity"])
            model._features = Features(MAX_FEATURES, stored["features"])
            model._clock = EventClock.from_state(stored["clock"])
            model._state = ClustererState.from_state(stored["learned"])
        model._events_until_tick = TICK_EVENTS - model.n_events % TICK_EVENTS
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self.to_state(),)

    @property
    def _registry(self) -> IdRegistry:
        return self._state.registry

    def _compute_live_shares(self) -> dict[int, float]:
        self._flush_buffer()
        return description.compute_live_shares(self._state)

    def _describe_clusters(self, is_dormant: bool) -> dict[int, Cluster]:
        self._flush_buffer()
        return description.describe_clusters(self._state, self._features.names, is_dormant)

    def _get_map(self) -> tuple[FloatArray, list[Peak]]:
        if self._map is None or self._state.network.modes["window"].any():
            self._map = description.draw_map(self._state, self._features.names, self.shape)
        return self._map

    def _learn_table(self, X: Any) -> None:
        if self._is_timed:
            raise ValueError("a table has no event times, so half_life must not be a timedelta")
        if hasattr(X, "tocsr"):
            X = X.tocsr().sorted_indices()
            bounds = map(slice, X.indptr[:-1], X.indptr[1:], strict=True)
            keys = [X.indices[span].tobytes() + X.data[span].tobytes() for span in bounds]
        else:
            X = self._features.read_matrix(X, learning=True)
            keys = [row.tobytes() for row in X]
        self.learn_many(X[shuffle_rows(keys, self._normalized_seed)])
        self._state.stream["next_refit_event"] = self.n_events
        run_refit(self._state, self._features, self._cut, self._normalized_seed, TICK_EVENTS)

    def _learn(self, rows: FloatArray) -> None:
        self._process_rows(rows, None)

    def _predict(self, rows: FloatArray) -> IntArray:
        return label_rows(rows, self._state.neuron_ids, self._state.labeler_handle)[0]

    def _flush_buffer(self) -> None:
        if self._buffer:
            rows = np.frombuffer(bytearray().join(self._buffer)).reshape(len(self._buffer), -1)
            self._buffer = []
            self._process_rows(rows, None)

    def _process_rows(self, rows: FloatArray, times: Any) -> tuple[IntArray, FloatArray]:
        state, memory = self._state, self._state.memory
        clocks = self._advance_clock(times, len(rows)) if self._is_timed else _NO_CLOCKS
        if rows.shape[1] != memory.width:
            if rows.shape[1] > memory.width:
                add_features(state, rows.shape[1])
            rows = np.hstack([rows, np.full((len(rows), memory.width - rows.shape[1]), np.nan)])
        ids, scores, start = np.empty(len(rows), np.int64), np.empty(len(rows)), 0
        while start < len(rows):
            handle = state.stream_handle or state.bind_stream_handle()
            start, needs_work = process_rows(rows, clocks, start, ids, scores, handle)
            if needs_work:
                self._map = None
                min_interval = self.first_review if self.first_review > 2 * TICK_EVENTS else TICK_EVENTS
                update_activity(state, self._normalized_seed)
                run_refit(state, self._features, self._cut, self._normalized_seed, min_interval)
        self._events_until_tick = (self._events_until_tick - len(rows) - 1) % TICK_EVENTS + 1
        return ids, scores


def _validate_bounded_cut(granularity: Granularity, target_clusters: int | None) -> Cut:
    cut = validate_cut(granularity, target_clusters)
    if (cut.target_clusters or 0) > MAX_MODES:
        raise ValueError(f"target_clusters must be at most {MAX_MODES}, not {target_clusters}")
    return cut


def _densify_chunks(matrix: Any) -> Iterator[tuple[slice, FloatArray]]:
    """Yield a SciPy sparse matrix in dense chunks. Columns past `MAX_FEATURES` wrap around."""
    matrix, width = matrix.tocsr(), min(matrix.shape[1], MAX_FEATURES)
    for start in range(0, max(matrix.shape[0], 1), SPARSE_CHUNK_ROWS):
        rows = slice(start, start + SPARSE_CHUNK_ROWS)
        entries = matrix[rows].tocoo()
        chunk = np.zeros((entries.shape[0], width))
        np.add.at(chunk, (entries.row, entries.col % width), entries.data)
        yield rows, chunk


def _concatenate_results(results: list[tuple[IntArray, FloatArray]]) -> tuple[IntArray, FloatArray]:
    return np.concatenate([ids for ids, _ in results]), np.concatenate([scores for _, scores in results])
