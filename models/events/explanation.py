"""Which fields put an event in its cluster, or kept it out of the nearest one."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import batched
from typing import Any, NamedTuple, Self

import numpy as np

from ..arrays import BoolArray, FloatArray, IntArray
from ..fields import Field, Role, Schema
from ..fields.converters import CategoryConverter, TagConverter
from ..fields.encoded_batch import EncodedBatch
from ..fields.flattening import FlatEvent
from ..fields.key_sets import KeySet
from ..fields.options import includes_field
from ..redaction.text import REDACTED
from .descriptions import OTHER_VALUES
from .field_distributions import CategoryDistributions, ClusterRows, KeyDistributions, NumberDistributions
from .model import EventModel
from .profiles import restore_json_type
from .text_profiles import TextProfile, profile_texts

MAX_ITEMS = 10
MAX_TEXT_LENGTH, MAX_LIST_LENGTH = 300, 16
MAX_CHUNK_COSTS = 2**20  # Events times clusters times variables, which bounds memory.
MIN_ANOMALY_NATS = 7.0  # About one event in 1,000. Such a value is listed before those that are typical.
MIN_KEY_EVIDENCE_NATS = 0.1  # Below it, other clusters have the key too, so its presence says nothing.
PRIORITY = 1e6  # Exceeds any sum of costs, so that one criterion takes precedence over them.
MAX_MISSING_FRACTION = 1 / 3  # An event that lacks more of its cluster's keys is a partial query.
MIN_TYPICAL_RATE = 0.1  # A field that fewer of a cluster's events have is typically missing.
ANY_VALUE = "(any value)"  # The typical value of a field, such as an identifier, that has none.


class Explanation(NamedTuple):
    """`items` compare the event with `cluster`: its own or, if it has none, the nearest."""

    cluster: int | None
    items: list[dict[str, Any]]


class EventExplainer:
    """Compares events with a sample of each cluster, one field at a time. Invalid once `model` learns.

    An unassigned event's fields are ranked by their surprise in the nearest cluster. A member's are ranked
    by the likelihood ratio of its cluster to the others, after any that are anomalous.
    """

    def __init__(self, schema: Schema, model: EventModel) -> None:
        self._schema, self._model, self._version = schema, model, _get_version(model)
        self._sample = sample = ClusterRows(schema, model)
        self._numbers = NumberDistributions(schema, sample)
        self._categories = CategoryDistributions(schema, sample)
        self._keys = KeyDistributions(schema, sample)
        self._names = [*self._numbers.names, *self._categories.names, *self._keys.names]
        self._first_key = len(self._names) - len(self._keys.names)
        self._fields_by_name = {field.name: field for field in schema.fields_by_path.values()}
        constant_names = {field.name for field in schema.converted_fields if field.is_constant}
        self._is_constant = np.array(
            [name in constant_names for name in self._names[: self._first_key]], np.bool_
        )
        self._hidden_names = schema.hidden_names

    @classmethod
    def reuse_or_create(cls, previous: Self | None, schema: Schema, model: EventModel) -> Self:
        """Return `previous` if it is of `model`, and that has not changed."""
        return previous if previous and previous._version == _get_version(model) else cls(schema, model)

    def explain_events(self, events: Sequence[FlatEvent]) -> list[Explanation]:
        """`events` must have been redacted."""
        if not self._sample.ids:
            return [Explanation(None, [])] * len(events)
        chunk_size = max(MAX_CHUNK_COSTS // (len(self._sample.ids) * (len(self._names) + 1)), 1)
        return [
            item for chunk in batched(events, chunk_size, strict=False) for item in self._explain_chunk(chunk)
        ]

    def _explain_chunk(self, events: Sequence[FlatEvent]) -> list[Explanation]:
        batch = self._schema.encode_batch(self._schema.build_batch(events), learning=False)
        labels, rows = self._model.label_batch(batch)[0], np.arange(len(events))
        has_key = self._keys.find_present_keys(batch.values, batch.key_sets)
        parts = (
            self._numbers.compute_costs(batch.values),
            self._categories.compute_costs(batch.values),
            self._keys.compute_costs(has_key),
        )
        costs, surprises = (np.concatenate(arrays, axis=2) for arrays in zip(*parts, strict=True))
        indices = self._select_clusters(events, batch, labels, costs)
        evidence = self._compute_evidence(costs, indices)
        scores = self._score_variables(surprises[rows, indices], evidence, has_key, indices, labels < 0)
        explanations = []
        for row, (event, index) in enumerate(zip(events, indices.tolist(), strict=True)):
            names = self._rank_fields(
                scores[row], batch.key_sets.distinct[batch.key_sets.indices[row]], index
            )
            raw_values = {".".join(path): value for path, value in event.items()}
            items = [self._create_item(name, raw_values, batch.values[row], index) for name in names]
            explanations.append(Explanation(self._sample.ids[index], items))
        return explanations

    def _score_variables(
        self,
        surprises: FloatArray,
        evidence: FloatArray,
        has_key: BoolArray,
        indices: IntArray,
        is_unassigned: BoolArray,
    ) -> FloatArray:
        """Return events x variables, with NaN for each variable that is not to be listed."""
        values, keys = slice(self._first_key), slice(self._first_key, None)
        is_expected = self._keys.rates[indices] >= 0.5
        is_missing = is_expected & ~has_key
        is_partial = is_missing.sum(axis=1) > MAX_MISSING_FRACTION * is_expected.sum(axis=1)
        is_anomalous = surprises + np.maximum(-evidence, 0) >= MIN_ANOMALY_NATS
        is_anomalous[:, keys] &= ~(is_missing & is_partial[:, None])
        # A model with one cluster has no evidence, so the surprise breaks ties.
        scores = np.where(
            is_anomalous | is_unassigned[:, None], PRIORITY + surprises, evidence + surprises / PRIORITY
        )
        scores[:, values][self._is_constant & ~is_anomalous[:, values]] = np.nan
        is_common = evidence[:, keys] < MIN_KEY_EVIDENCE_NATS
        scores[:, keys][np.where(has_key, is_expected & is_common, ~is_expected)] = np.nan
        return scores

    def _rank_fields(self, scores: FloatArray, keys: KeySet, index: int) -> list[str]:
        """A field has up to two variables, its value and its key, and ranks by the higher score."""
        best = np.argsort(-scores, kind="stable")[: 2 * MAX_ITEMS].tolist()
        ranked = [(scores[item], self._names[item]) for item in best if not math.isnan(scores[item])]
        unknown_score = PRIORITY + self._keys.get_unknown_surprise(index)
        ranked += [(unknown_score, name) for name in self._keys.list_unknown_keys(keys, index)]
        return list(dict.fromkeys(name for _, name in sorted(ranked, key=lambda item: -item[0])))[:MAX_ITEMS]

    def _select_clusters(
        self, events: Sequence[FlatEvent], batch: EncodedBatch, labels: IntArray, costs: FloatArray
    ) -> IntArray:
        """Return the index of each event's cluster, or else of the likeliest one of its type."""
        totals, sample = np.nansum(costs, axis=2) - np.log(self._sample.shares), self._sample
        if self._model.options.finds_types and (labels < 0).any():
            types = self._model.network.assign_types(batch.key_sets, batch.values)
            totals += PRIORITY * (types[:, None] != sample.types)
        for field in self._schema.converted_fields:
            if field.assigned_role is Role.TEMPLATE:
                for row in np.flatnonzero(labels < 0).tolist():
                    totals[row] -= PRIORITY * self._compare_with_templates(events[row].get(field.path))
        totals[:, sample.sizes == 0] = np.inf
        return np.where(labels < 0, totals.argmin(axis=1), np.searchsorted(sample.ids, labels))

    def _compare_with_templates(self, message: Any) -> FloatArray:
        """Return the Jaccard similarity of the words of `message` to those of each cluster's template."""
        words = set(str(message or "").split())
        return np.array([len(words & other) / (len(words | other) or 1) for other in self._template_words])

    def _compute_evidence(self, costs: FloatArray, indices: IntArray) -> FloatArray:
        """Return each variable's log likelihood ratio of the cluster in `indices` to the other clusters."""
        own_costs = costs[np.arange(len(costs)), indices]
        is_rival: BoolArray = np.arange(costs.shape[1]) != indices[:, None]
        weights = self._sample.shares * is_rival
        if not weights.any():
            return own_costs * 0
        ratios = np.exp(np.clip(own_costs[:, None] - costs, -50, 50))
        return np.asarray(-np.log(np.einsum("ec,ecv->ev", weights / weights.sum(axis=1)[:, None], ratios)))

    def _create_item(
        self, name: str, raw_values: dict[str, Any], values: FloatArray, index: int
    ) -> dict[str, Any]:
        field = self._fields_by_name.get(self._numbers.get_field_name(name))
        value, typical = _truncate_value(raw_values.get(name)), None
        if (field and field.assigned_role is Role.SENSITIVE) or includes_field(self._hidden_names, name):
            value, field = None if value is None else REDACTED, None
        if field and field.role in (Role.TEXT, Role.TEMPLATE) and field.converter:
            profile = self._text_profiles.get(self._sample.ids[index])
            if profile and profile.field.name == name:
                typical = profile.field.typical or profile.field.summary
        elif field and (column := self._numbers.get_column(name)):
            typical = _convert_number(field, self._numbers.get_median(column, index))
            if not math.isnan(values[column.slot]):
                value, name = _convert_number(field, float(values[column.slot])), column.name
        elif field and isinstance(field.converter, CategoryConverter):
            typical = _convert_code(field.converter, self._categories.get_mode(name, index), value)
        rate = self._keys.get_rate(field.name if field else name, index)
        if rate < MIN_TYPICAL_RATE:
            typical = None
        elif typical is None:
            typical = ANY_VALUE
        return {"field": name, "value": value, "typical": typical}

    @cached_property
    def _text_profiles(self) -> dict[int, TextProfile]:
        return profile_texts(self._schema, self._model, self._sample.rows_by_cluster)

    @cached_property
    def _template_words(self) -> list[set[str]]:
        profiles = map(self._text_profiles.get, self._sample.ids)
        return [set(str(profile.field.typical).split()) if profile else set() for profile in profiles]


def _get_version(model: EventModel) -> tuple[object, ...]:
    return model, model.n_events, model.cut, model.ledger.n_changes


def _convert_number(field: Field, value: float) -> float | None:
    if math.isnan(value):
        return None
    value = field.cycle.wrap_value(value) if field.cycle else value
    return int(value) if field.is_integer and value.is_integer() and abs(value) < 2**53 else value


def _convert_code(converter: CategoryConverter, code: float, value: Any) -> Any:
    """A label is text if the event's `value` is."""
    if math.isnan(code):
        return None
    if isinstance(converter, TagConverter):
        return [label for bit, label in enumerate(converter.labels) if int(code) >> bit & 1]
    label = converter.labels[int(code)] if code >= 0 else OTHER_VALUES
    return label if isinstance(value, str) else restore_json_type(label)


def _truncate_value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [*map(_truncate_value, value[:MAX_LIST_LENGTH]), *["…"] * (len(value) > MAX_LIST_LENGTH)]
    if isinstance(value, dict):
        return "{…}"
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return f"{value[:MAX_TEXT_LENGTH]}…" if isinstance(value, str) and len(value) > MAX_TEXT_LENGTH else value
