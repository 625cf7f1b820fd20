"""`EventClusterer`: River's interface over the field schema and the `EventModel` that the service uses."""

import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Self

import numpy as np

from .._features import Event
from ..arrays import FloatArray
from ..cluster_names import ClusterNames, validate_name
from ..clusterer import CutOptions, TreeNode
from ..clusterer.tree import Granularity, validate_cut
from ..envelopes import EnvelopeUnwrapper
from ..fields import WARMUP_EVENTS, Field, FieldOptions, NoUsableFieldsError, Schema
from ..fields.encoded_batch import EncodedBatch
from ..fields.encoder import convert_frame_to_events
from ..fields.flattening import FlatEvent, flatten_event
from ..fields.time_parsing import parse_time
from ..persistence import FORMAT_VERSION, State, read_state
from ..persistence.schema import check_version
from ..registry import Change, Cluster
from ..sofm.peaks import Peak
from ..tables import TableClusterer, shuffle_rows, wrap_labels
from ..validation import is_number, normalize_seed, require_positive_integer
from . import summaries
from .explanation import EventExplainer
from .model import EventModel, Labels
from .options import ModelOptions
from .profiles import Profile, profile_clusters

MAX_CHUNK_EVENTS = 4096
PROVISIONAL_GROWTH = 1.25  # `learn_one` extends the provisional model by this factor, so its cost is linear.


class EventClusterer(TableClusterer, CutOptions):
    """Clusters raw, nested events, as the service does.

    Each field's role is inferred. ART1 finds the event types from the keys and categories that go together.
    Within a type, a `PeakClusterer` finds the modes of its measurements, or a `CategoricalClusterer` the
    classes of its categories. Types and modes are levels of one tree, with one set of ids.

    Parameters
    ----------
    seed
        The same seed, events and order give the same model. None is the same as 0.
    half_life
        How fast to forget: a number of events, or a `timedelta` of the events' own time.
    features, ignore, roles, reveal
        As for `FieldEncoder`.
    time_field
        The events' time. By default it is the timestamp that is most nearly in order.
    warm_up
        The number of events from which the first model is fitted. Until then, the model and its ids are
        provisional.
    target_clusters
        Cut the cluster tree into this many clusters. It overrides `granularity`.
    granularity
        `"coarse"`, `"auto"` or `"fine"`. This and `target_clusters` may be assigned at any time.
    text_model
        The model2vec model that embeds free text: a Hugging Face name or a directory.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> model = EventClusterer(seed=0)
    >>> for _ in range(200):
    ...     model.learn_one({"path": "/cart", "ms": rng.normal(rng.choice([20, 900]), 2)})
    ...     model.learn_one({"user": f"u{rng.integers(10**6)}", "method": "key"})
    >>> model.n_clusters
    3
    >>> model.descriptions[model.predict_one({"user": "ada", "method": "key"})]
    '50% of all events: has user and method, method always key, ms always missing'
    >>> model.predict_one({"disk": "sda", "free": 0.2})
    -1
    """

    def __init__(
        self,
        seed: int | None = None,
        half_life: float | timedelta | None = None,
        features: Sequence[str] | None = None,
        ignore: Sequence[str] | None = None,
        roles: Mapping[str, str] | None = None,
        reveal: Sequence[str] | None = None,
        time_field: str | None = None,
        warm_up: int = WARMUP_EVENTS,
        target_clusters: int | None = None,
        granularity: Granularity = "auto",
        text_model: str | None = None,
    ) -> None:
        length = half_life.total_seconds() if isinstance(half_life, timedelta) else half_life
        if length is not None and not (is_number(length) and 0 < length < math.inf):
            raise ValueError(f"half_life must be positive, in events or as a timedelta, not {half_life!r}")
        self.seed = seed
        self.half_life = half_life
        self.features = features
        self.ignore = ignore
        self.roles = roles
        self.reveal = reveal
        self.time_field = time_field
        self.text_model = text_model
        self.warm_up = require_positive_integer("warm_up", warm_up)
        self._field_options = FieldOptions(
            features or (),
            ignore or (),
            roles or {},
            time_field=time_field,
            reveal=reveal or (),
            text_model=text_model,
        )
        self._unwrapper = EnvelopeUnwrapper(self._field_options)
        self._model_options = ModelOptions(normalize_seed(seed), half_life)
        self._cut = validate_cut(granularity, target_clusters)
        self._buffer: list[FlatEvent] | None = []  # None once the warm-up has ended.
        self._provisional_count = 0  # The buffered events that the provisional model is to cover.
        self._fitted: tuple[Schema, EventModel] | None = None
        self._names = ClusterNames()
        self._explainer: EventExplainer | None = None

    def learn_one(self, x: Event) -> None:
        """Learn from one event. Raises ValueError if `x` exceeds the limits, or if no field is usable."""
        self._learn_events([x], PROVISIONAL_GROWTH)

    def learn_many(self, X: Any) -> None:
        """Learn from a list of dicts or the rows of a dataframe, as `learn_one` would in turn."""
        self._learn_events(_read_events(X), 1.0)

    def predict_one(self, x: Event) -> int:
        """Return the cluster of `x`, or -1. Does not modify the model."""
        return int(self.label_many([x])[0][0])

    def score_one(self, x: Event) -> float:
        """Return 0 for a typical event of a cluster, rising to 1. An event of an unknown type scores 1."""
        return float(self.label_many([x])[1][0])

    def predict_many(self, X: Any) -> Any:
        """Return the cluster of each event, or -1, as a Series for a dataframe and else an array."""
        return wrap_labels(self.label_many(X)[0], X)

    def label_many(self, X: Any) -> Labels:
        """Return each event's cluster and score. Does not modify the model."""
        events, fitted = _read_events(X), self._get_fitted()
        labels, scores = np.full(len(events), -1), np.ones(len(events))
        for start in range(0, len(events) if fitted else 0, MAX_CHUNK_EVENTS):
            assert fitted
            (schema, model), rows = fitted, slice(start, start + MAX_CHUNK_EVENTS)
            batch = schema.build_batch([self._flatten_event(event, schema) for event in events[rows]])
            labels[rows], scores[rows] = model.label_batch(schema.encode_batch(batch, learning=False))
        return labels, scores

    def explain_one(self, x: Event) -> list[dict[str, Any]]:
        """Return the fields that put `x` in its cluster, or kept it out of the nearest, strongest first.

        Each item has the `field`, its `value`, and the `typical` value in that cluster. None means missing.
        """
        if (fitted := self._get_fitted()) is None:
            return []
        self._explainer = EventExplainer.reuse_or_create(self._explainer, *fitted)
        return self._explainer.explain_events([self._flatten_event(x, fitted[0])])[0].items

    def set_name(self, cluster: int, text: str | None) -> None:
        """Name a cluster, or with None remove its name. Raises ValueError for an invalid id or name."""
        if self._buffer is not None:
            raise ValueError(f"ids are provisional until the warm-up of {self.warm_up} events has ended")
        if (cluster := self.resolve(cluster)) not in self._get_model().ledger.origins:
            raise ValueError(f"the model has no cluster {cluster}")
        self._names.set_name(cluster, validate_name(text))

    def set_cut(self, granularity: Granularity, target_clusters: int | None) -> None:
        """Set both options as one change. The clusters split or merge at once, with no new events."""
        self._cut = validate_cut(granularity, target_clusters)
        if self._buffer is not None:
            self._fitted = None
        elif self._fitted:
            self._fitted[1].set_cut(self._cut)
            self._names.follow_merges(self._fitted[1].ledger)

    @property
    def n_events(self) -> int:
        return len(self._buffer) if self._buffer is not None else self._get_model().n_events

    @property
    def n_clusters(self) -> int:
        return self._get_model().n_clusters if self._get_fitted() else 0

    @property
    def clusters(self) -> dict[int, Cluster]:
        """The live clusters. Their centres are of the numeric fields, in those fields' units."""
        return summaries.describe_clusters(self._get_model())[0] if self._get_fitted() else {}

    @property
    def dormant(self) -> dict[int, Cluster]:
        """Clusters that have vanished, and get their ids back if they return."""
        return summaries.describe_clusters(self._get_model())[1] if self._get_fitted() else {}

    @property
    def centers(self) -> dict[int, dict[Any, float]]:
        return {cluster.id: cluster.center for cluster in self.clusters.values()}

    @property
    def profiles(self) -> dict[int, Profile]:
        """The statistics of each field over all events of each cluster, live or dormant."""
        fitted = self._get_fitted()
        return profile_clusters(*fitted, covers_all_events=True) if fitted else {}

    @property
    def descriptions(self) -> dict[int, str]:
        return {cluster: profile.description for cluster, profile in self.profiles.items()}

    @property
    def names(self) -> dict[int, str]:
        """The names from `set_name`. A cluster with none has that of a cluster that was merged into it."""
        return self._names.resolve_names()

    @property
    def tree(self) -> TreeNode | None:
        """The root of the cluster tree, or None before there is a cluster."""
        return summaries.build_tree(self._get_model()) if self._get_fitted() else None

    @property
    def peaks(self) -> list[Peak]:
        """The peaks of the map of the commonest type that has one."""
        return list(summaries.draw_map(self._get_model())[1]) if self._get_fitted() else []

    @property
    def responses(self) -> FloatArray:
        """That map's accumulated responses, as an image."""
        return summaries.draw_map(self._get_model())[0] if self._get_fitted() else np.zeros((0, 0))

    @property
    def fields(self) -> list[Field]:
        """Each field's `name`, `role` and `reason`."""
        fitted = self._get_fitted()
        return fitted[0].fields if fitted else []

    @property
    def changes(self) -> list[Change]:
        """The recent changes, oldest first."""
        return [] if self._buffer is not None else list(self._get_model().ledger.changes)

    @property
    def n_changes(self) -> int:
        return 0 if self._buffer is not None else self._get_model().ledger.n_changes

    def resolve(self, cluster: int) -> int:
        """Return the id that `cluster` has been merged into, or `cluster` itself."""
        return cluster if self._buffer is not None else self._get_model().ledger.resolve(cluster)

    def to_state(self) -> State:
        """Serialize the model as arrays and scalars. Raises ValueError during the warm-up."""
        if self._buffer is not None or not self._fitted:
            raise ValueError(
                f"the model is still warming up: it has {self.n_events} of {self.warm_up} events"
            )
        return {
            "format": FORMAT_VERSION,
            "fields": self._fitted[0].to_state(),
            "model": self._fitted[1].to_state(),
            "names": self._names.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore a model from `to_state`."""
        with read_state(state, "EventClusterer") as stored:
            check_version(stored["format"])
            schema, model = Schema.from_state(stored["fields"]), EventModel.from_state(stored["model"])
            cluster_names = ClusterNames.from_state(stored["names"])
        options = schema.options
        names = [value or None for value in (options.features, options.ignore, options.roles, options.reveal)]
        arguments: list[Any] = [model.options.seed, model.options.half_life, *names, options.time_field]
        clusterer = cls(*arguments)
        clusterer._field_options, clusterer._model_options, clusterer._cut = options, model.options, model.cut
        clusterer._buffer, clusterer._fitted = None, (schema, model)
        clusterer._names = cluster_names
        cluster_names.follow_merges(model.ledger)
        return clusterer

    def _get_fitted(self) -> tuple[Schema, EventModel] | None:
        if self._buffer and self._fitted is None:
            try:
                self._fitted = self._fit_events(self._buffer[: self._provisional_count])
            except NoUsableFieldsError:
                return None
        return self._fitted

    def _get_model(self) -> EventModel:
        assert self._get_fitted() and self._fitted
        return self._fitted[1]

    def _flatten_event(self, event: Event, schema: Schema | None) -> FlatEvent:
        if not isinstance(event, Mapping):
            raise TypeError(f"an event is a dict of fields, not {type(event).__name__}")
        if self._model_options.finds_types:  # A model from format 1 has learned the envelopes as fields.
            event = self._unwrapper.unwrap_event(dict(event))
        flat_event = schema.flatten_event(event) if schema else flatten_event(event)
        return self._field_options.redactor.redact_flat_event(flat_event)

    def _learn_events(self, events: Sequence[Event], provisional_growth: float) -> None:
        start = 0
        if self._buffer is not None:
            start = self.warm_up - len(self._buffer)
            self._buffer += [self._flatten_event(event, None) for event in events[:start]]
            if len(self._buffer) < self.warm_up:
                if len(self._buffer) >= provisional_growth * self._provisional_count:
                    self._provisional_count, self._fitted = len(self._buffer), None
                return
            self._end_warmup()
        assert self._fitted
        schema, model = self._fitted
        while start < len(events):
            chunk = events[start : start + min(schema.events_until_selection, MAX_CHUNK_EVENTS)]
            flat_events = [self._flatten_event(event, schema) for event in chunk]
            batch, times, consumed_count = self._encode_events(schema, flat_events)
            model.learn_batch(batch, times)
            model.sample.flush_full_buffer()
            start += consumed_count
        if self._names.assigned:
            self._names.follow_merges(model.ledger)

    def _learn_table(self, X: Any) -> None:
        events = _read_events(X)
        flat_events = (self._flatten_event(event, None) for event in events)
        texts = [repr(sorted(event.items(), key=lambda item: item[0])).encode() for event in flat_events]
        self.learn_many([events[row] for row in shuffle_rows(texts, self._model_options.seed).tolist()])
        if self._buffer:
            self._end_warmup()

    def _end_warmup(self) -> None:
        events, self._buffer, self._fitted = self._buffer or [], [], None
        self._fitted = self._fit_events(events)
        self._buffer = None

    def _fit_events(self, events: list[FlatEvent]) -> tuple[Schema, EventModel]:
        schema = Schema.from_events(events, self._field_options, reads_text=True)
        if self._model_options.is_timed and schema.time_path is None:
            raise NoUsableFieldsError("half_life is a timedelta, but the events have no time: set time_field")
        batch, times, start = self._encode_events(schema, events)
        model = EventModel.from_batch(batch, self._model_options, self._cut, times)[0]
        while start < len(events):
            batch, times, consumed_count = self._encode_events(schema, events[start:])
            model.learn_batch(batch, times)
            model.sample.flush_full_buffer()
            start += consumed_count
        return schema, model

    def _encode_events(
        self, schema: Schema, events: list[FlatEvent]
    ) -> tuple[EncodedBatch, FloatArray | None, int]:
        """Encode `events` up to the first change of `schema`. Also return their times and their number."""
        batch = schema.encode_batch(schema.build_batch(events), learning=True)
        rows = np.flatnonzero(~schema.find_empty_rows(batch))
        times = None
        if self._model_options.is_timed:
            values = [events[row].get(schema.time_path or ()) for row in rows.tolist()]
            times = np.array([parse_time(value, schema.time_unit) for value in values])
        return batch.take(rows), times, len(batch.values)


def _read_events(X: Any) -> Sequence[Event]:
    if isinstance(X, Mapping):
        raise TypeError("expected a list of dicts or a dataframe, not one dict: that goes to learn_one")
    if isinstance(X, np.ndarray) and X.ndim == 2:  # As from an earlier step of a scikit-learn pipeline.
        return [{f"x{column}": value for column, value in enumerate(row)} for row in X.tolist()]
    if hasattr(X, "tocsr"):
        return _read_events(X.toarray())
    return convert_frame_to_events(X) if hasattr(X, "columns") else list(X)
