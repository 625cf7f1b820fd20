"""`TemplateClusterer`: River's interface, the cache of shapes, and the ids of templates."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..arrays import IntArray
from ..persistence import State, read_state
from ..registry import Change, IdRegistry
from ..tables import TableClusterer, wrap_labels
from .masking import mask_messages
from .template import Template
from .template_index import TemplateIndex
from .words import Shape, parse_shape

MAX_TEMPLATES = 4096
EVICTED_TEMPLATES = MAX_TEMPLATES // 4  # At once, since each eviction empties the cache.
MAX_CACHED_SHAPES = 16_384
CHUNK_MESSAGES = 4096  # Masked at once, which bounds the memory that a long list takes.


class TemplateClusterer(TableClusterer):
    """Groups log messages by the template that printed them, online and with nothing to tune.

    Numbers, paths and addresses are masked at once. Another word becomes a wildcard when enough messages have
    differed in it alone; their templates then merge under the oldest id. Words that state an outcome, such as
    `started` and `failed`, never do. Secrets are masked like any variable. At most 4,096 templates are kept.

    Examples
    --------
    >>> model = TemplateClusterer()
    >>> model.learn_many(["job 17 ended", "job 18 failed", "job 19 ended"])
    >>> model.templates
    {0: 'job <*> ended', 1: 'job <*> failed'}
    >>> model.predict_one("job 20 failed"), model.predict_one("disk full")
    (1, -1)
    """

    def __init__(self) -> None:
        self.n_events = 0
        self._registry = IdRegistry()
        self._index = TemplateIndex()
        self._cache: dict[bytes, Template] = {}  # Learned shapes. It affects no result.

    def learn_one(self, x: str) -> None:  # type: ignore[override]
        self.label_and_learn_many([x])

    def predict_one(self, x: str) -> int:  # type: ignore[override]
        """Return the id of the template that matches `x`, or -1. Does not modify the model."""
        return int(self.predict_many([x])[0])

    def learn_many(self, X: Iterable[str]) -> None:
        """Learn from each message in turn, with the same result as `learn_one`."""
        self.label_and_learn_many(X)

    def label_and_learn_many(
        self, X: Iterable[str], merges: dict[int, tuple[int, ...]] | None = None
    ) -> IntArray:
        """Learn from each message in turn, and return the id that its template had then.

        `merges` receives the index of each message that merged templates, with the ids that it retired.
        """
        ids: list[int] = []
        get_cached = self._cache.get
        for event, shape in enumerate(_mask_all(X), self.n_events + 1):
            if (template := get_cached(shape)) is None:
                template, retired_ids = self._learn_shape(shape, event)
                if retired_ids and merges is not None:
                    merges[len(ids)] = retired_ids
            template.count += 1
            template.last_event = event
            ids.append(template.id)
        self.n_events += len(ids)
        return np.array(ids, np.int64)

    def predict_many(self, X: Iterable[str]) -> Any:
        """Return the id of the template that matches each message, or -1, as a Series for a Series."""
        shapes = _mask_all(X)
        ids = dict.fromkeys(shapes, -1)
        for shape in ids:
            if template := self._cache.get(shape) or self._index.find_match(parse_shape(shape).words):
                ids[shape] = template.id
        return wrap_labels(np.fromiter(map(ids.__getitem__, shapes), np.int64, len(shapes)), X)

    def fit_predict(self, X: Iterable[str], y: Any = None) -> Any:
        """Forget what was learned, learn `X` in any order, and return the final id of each message."""
        return wrap_labels(self.set_params()._learn_table(X), X)

    def _learn_table(self, X: Any) -> Any:
        """Return the ids, since a template may have been evicted by the end."""
        shapes = _mask_all(X)
        ids = {}
        for shape, count in sorted(Counter(shapes).items()):
            self.n_events += count
            template = self._learn_shape(shape, self.n_events)[0]
            template.count += count
            template.last_event = self.n_events
            ids[shape] = template.id
        for shape, first_id in ids.items():
            match = self._index.find_match(parse_shape(shape).words)
            ids[shape] = match.id if match else self.resolve(first_id)
        return np.fromiter(map(ids.__getitem__, shapes), np.int64, len(shapes))

    @property
    def templates(self) -> dict[int, str]:
        """The text of each template by its id, with `<*>` for each variable part."""
        return {cluster: template.text for cluster, template in sorted(self._index.by_id.items())}

    @property
    def counts(self) -> dict[int, int]:
        """The number of messages that each template has learned."""
        return {cluster: template.count for cluster, template in sorted(self._index.by_id.items())}

    @property
    def n_clusters(self) -> int:
        return len(self._index.by_id)

    @property
    def changes(self) -> list[Change]:
        """The recent changes, oldest first: templates that appeared, merged or were evicted."""
        return list(self._registry.changes)

    @property
    def n_changes(self) -> int:
        return self._registry.n_changes

    def resolve(self, cluster: int) -> int:
        """Return the id that `cluster` has been merged into, or `cluster` itself."""
        return self._registry.resolve(cluster)

    def _learn_shape(self, masked: bytes, event: int) -> tuple[Template, tuple[int, ...]]:
        shape = parse_shape(masked)
        template = self._index.find_match(shape.words)
        if template is None:
            return self._create_template(shape, event)
        if template.words == shape.words and (gaps := template.widen_gaps(shape.gaps)) != template.gaps:
            self._index.remove_template(template)
            self._index.add_template(template := replace(template, gaps=gaps))
            self._cache.clear()
        else:
            if len(self._cache) >= MAX_CACHED_SHAPES:
                self._cache.clear()
            self._cache[masked] = template
        return template, ()

    def _create_template(self, shape: Shape, event: int) -> tuple[Template, tuple[int, ...]]:
        """Return a new template for `shape`, or an older one that was generalized and the ids it retired."""
        index, registry = self._index, self._registry
        if len(index.by_id) >= MAX_TEMPLATES:
            self._evict_templates(event)
        index.add_template(template := Template(registry.next_id, *shape))
        merged_ids = set()
        while positions := index.find_variable_positions(template):
            template = Template(-1, *template.generalize_tokens(positions), last_event=event)
            instances = index.find_instances(template)
            for instance in instances:
                index.remove_template(instance)
                merged_ids.add(instance.id)
            template.id, template.count = min(merged_ids), sum(instance.count for instance in instances)
            index.add_template(template)
            self._cache.clear()
        merged_ids.discard(registry.next_id)
        if not merged_ids:
            registry.record_change("appeared", [template.id], event)
            registry.next_id += 1
        elif len(merged_ids) > 1:
            registry._merge_ids(sorted(merged_ids), event)
        return template, tuple(sorted(merged_ids)[1:])

    def _evict_templates(self, event: int) -> None:
        """Drop the least recently used templates, and first those that matched only one message."""
        templates = sorted(self._index.by_id.values(), key=lambda item: (item.count > 1, item.last_event))
        for template in templates[:EVICTED_TEMPLATES]:
            self._index.remove_template(template)
            self._registry.record_change("vanished", [template.id], event)
        self._cache.clear()

    def to_state(self) -> State:
        return {
            "n_events": self.n_events,
            "registry": self._registry.to_state(),
            "templates": [template.to_state() for template in self._index.by_id.values()],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = cls()
        with read_state(state, "template clusterer") as stored:
            model.n_events, model._registry = stored["n_events"], IdRegistry.from_state(stored["registry"])
            for template in stored["templates"]:
                model._index.add_template(Template.from_state(template))
        return model


def _mask_all(messages: Any) -> list[bytes]:
    if isinstance(messages, str | bytes | dict):
        raise TypeError(f"X must be a list of strings, not one {type(messages).__name__}")
    shape: tuple[int, ...] = getattr(messages, "shape", ())
    if len(shape) == 2:  # Iterating over a dataframe gives its names.
        if shape[1] != 1:
            raise TypeError(f"X must have one column of messages, not {shape[1]}")
        messages = np.asarray(messages, object)[:, 0]
    messages, shapes = messages if isinstance(messages, list) else list(messages), []
    for start in range(0, len(messages), CHUNK_MESSAGES):
        try:
            shapes += mask_messages(messages[start : start + CHUNK_MESSAGES])
        except TypeError:
            value = next(message for message in messages if not isinstance(message, str))
            raise TypeError(f"a message must be a string, not {type(value).__name__}") from None
    return shapes
