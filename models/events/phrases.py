"""Chooses the phrases of a description: what names the cluster, then what sets it apart."""

from collections import Counter, defaultdict
from functools import lru_cache
from itertools import chain

from ..fields import Schema
from ..fields.key_sets import TOKEN_PREFIX
from ..fields.name_hints import ID_WORDS, split_name
from . import descriptions
from .field_profiles import FieldProfile, ScoredProfile
from .field_usage import list_field_usage
from .model import EventModel
from .redundancy import RedundantFieldFilter

MAX_DESCRIBED_FIELDS, MAX_DESCRIBED_KEYS = 3, 2
MAX_DESCRIPTION_CANDIDATES = 12
MIN_RELATIVE_IMPORTANCE = 0.5  # Of the most important field. A weaker one only lengthens the description.
MIN_SIGNIFICANT_IMPORTANCE = 0.2  # Not reached by chance in a sample of the reservoir's size.
MIN_NAMING_SPECIFICITY = 0.5  # A category value at this specificity can name its cluster.
TYPE_WORDS = frozenset({"type", "kind", "event", "action", "category", "operation", "method", "status"})
_WEAK_SUMMARIES = ("sometimes", "seldom", descriptions.VARIED)


class PhraseSelector:
    def __init__(self, schema: Schema, model: EventModel, redundancy_filter: RedundantFieldFilter) -> None:
        self._redundancy_filter, fields = redundancy_filter, schema.converted_fields
        # The values of these fields affect no mode.
        self.unread_names = {field.name for field in fields} - model.find_read_fields(fields)
        self._unused_names = {item.field.name for item in list_field_usage(schema, model) if not item.is_used}
        self._mode_ids = {
            cluster for item in model.types.values() if len(ids := item.list_ids()) > 1 for cluster in ids
        }
        required_keys = model.network.find_required_keys()
        type_counts = Counter(chain.from_iterable(required_keys.values()))
        self._keys: dict[int, list[str]] = {}  # Those that all of a cluster's events have, rarest first.
        names = sorted(
            (count, len(key), key) for key, count in type_counts.items() if key[:1] != TOKEN_PREFIX
        )
        ranks = {key: rank for rank, (_, _, key) in enumerate(names)}
        for number, keys in required_keys.items():
            ranked = sorted(filter(ranks.__contains__, keys), key=ranks.__getitem__)
            self._keys |= dict.fromkeys(model.types[number].list_ids(), ranked)
        self._rare_keys = {key for key, count in type_counts.items() if 2 * count <= len(required_keys)}

    def select_phrases(self, cluster: int, scored: list[ScoredProfile], text_phrase: str | None) -> list[str]:
        """`scored` is in descending order of importance. `text_phrase` is a template or keywords."""
        if text_phrase is None:
            keys = [key for key in self._keys.get(cluster, ()) if key in self._rare_keys]
            return self._select_field_phrases(scored, keys)
        described = [
            item
            for item in (scored if cluster in self._mode_ids else ())
            if item.profile.name not in self.unread_names
            and item.profile.distinction >= MIN_SIGNIFICANT_IMPORTANCE
        ]
        return [text_phrase, *self._select_field_phrases(described, [])]

    def add_distinctions(
        self, clusters: list[int], phrases: list[list[str]], fields: list[list[FieldProfile]]
    ) -> None:
        """Append a phrase to each list in `phrases` that equals another, where their `clusters` differ."""
        indices_by_phrases = defaultdict(list)
        for index, own_phrases in enumerate(phrases):
            indices_by_phrases[tuple(own_phrases)].append(index)
        for indices in (group for group in indices_by_phrases.values() if len(group) > 1):
            candidates = {
                index: [
                    *(
                        f"has {descriptions.sanitize_name(key)}"
                        for key in self._keys.get(clusters[index], ())
                    ),
                    *(_format_phrase(item) for item in fields[index] if item.summary.startswith("always")),
                ]
                for index in indices
            }
            counts = Counter(chain.from_iterable(map(set, candidates.values())))
            for index, own in candidates.items():
                if own and counts[phrase := min(own, key=counts.__getitem__)] < len(indices):
                    phrases[index].append(phrase)

    def _select_field_phrases(self, scored: list[ScoredProfile], keys: list[str]) -> list[str]:
        """Lead with the category that names the cluster, or else with its type's keys. Absences come last."""
        fields = [item.profile for item in scored]
        naming = [item for item in scored if _can_name_cluster(item)]
        max_importance = max((field.distinction for field in fields), default=0.0)
        limit = MAX_DESCRIBED_FIELDS
        if max_importance >= MIN_SIGNIFICANT_IMPORTANCE:
            threshold = max(MIN_RELATIVE_IMPORTANCE * max_importance, MIN_SIGNIFICANT_IMPORTANCE)
            # A field below the relative threshold is named only in place of a redundant one.
            limit = min(limit, sum(field.distinction >= threshold for field in fields))
            fields = [field for field in fields if field.distinction >= MIN_SIGNIFICANT_IMPORTANCE]
            fields.sort(key=lambda field: (field.distinction < threshold, _rank_as_phrase(field)))
        else:
            fields = _order_fallback_fields(
                [field for field in fields if field.name not in self.unread_names] or fields
            )
        if keys:  # They name a type better than a code does, or than the host that happened to send it.
            naming = [
                item
                for item in naming
                if not (_is_code(item.profile) or item.profile.name in self._unused_names)
            ]
        if naming:
            fields = [max(naming, key=_score_as_name).profile, *fields]
        if keys or naming:
            fields = [field for field in fields if not field.summary.startswith(_WEAK_SUMMARIES)]
        fields_by_name = {field.name: field for field in fields[:MAX_DESCRIPTION_CANDIDATES]}
        names = self._redundancy_filter.select_fields(fields_by_name, limit)
        phrases = [_format_phrase(fields_by_name[name]) for name in names]
        if keys and keys[0] not in names[: 1 + bool(naming)]:
            shown_keys = [key for key in keys if not (naming and key == names[0])][:MAX_DESCRIBED_KEYS]
            phrases.insert(
                int(bool(naming)), f"has {' and '.join(map(descriptions.sanitize_name, shown_keys))}"
            )
        return phrases[:MAX_DESCRIBED_FIELDS]


def _format_phrase(field: FieldProfile) -> str:
    return f"{descriptions.sanitize_name(field.name)} {field.summary}"


def _can_name_cluster(item: ScoredProfile) -> bool:
    profile = item.profile
    return (
        profile.role == "category"
        and profile.distinction >= MIN_SIGNIFICANT_IMPORTANCE
        and item.specificity >= MIN_NAMING_SPECIFICITY
        and profile.summary.startswith(("always", "mostly"))
    )


def _score_as_name(item: ScoredProfile) -> float:
    """A name is best in a field that other clusters have too, that is called a type, and that holds words."""
    is_type_field = _is_type_name(item.profile.name)
    return 2 * item.specificity + item.rest_rate + 0.25 * is_type_field - 0.5 * _is_code(item.profile)


def _is_code(field: FieldProfile) -> bool:
    return isinstance(field.typical, str) and _has_few_letters(field.typical)


@lru_cache(maxsize=4096)
def _has_few_letters(text: str) -> bool:
    return 2 * sum(map(str.isalpha, text)) <= len(text)


@lru_cache(maxsize=4096)
def _is_type_name(name: str) -> bool:
    return not TYPE_WORDS.isdisjoint(split_name((name,)))


@lru_cache(maxsize=4096)
def _is_id(name: str) -> bool:
    return split_name((name,))[-1] in ID_WORDS


def _rank_as_phrase(field: FieldProfile) -> int:
    if field.missing >= descriptions.MOSTLY:
        return 2
    is_constant = field.summary.startswith(("always", "length always"))
    return int(_is_id(field.name) or (is_constant and (field.role != "category" or _is_code(field))))


def _order_fallback_fields(fields: list[FieldProfile]) -> list[FieldProfile]:
    """When no field is important, prefer two numeric fields and a category with a dominant value."""
    fields = [field for field in fields if field.typical is not None]
    numeric = sorted((field for field in fields if not field.shares), key=lambda field: field.role == "count")
    categories = sorted(
        (field for field in fields if field.shares),
        key=lambda field: (field.missing - 1) * max(field.shares.values()),
    )
    if numeric:
        categories = [field for field in categories if max(field.shares.values()) >= descriptions.MOSTLY]
    return [*numeric[:2], *categories[:1], *numeric[2:], *categories[1:]]
