"""Inference of every field's role, and of the id and time fields, from the warm-up and the options."""

import difflib
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import filterfalse, islice
from statistics import mode
from typing import Any

import numpy as np
lazy from scipy import stats

from ..arrays import FloatArray
from ..redaction import MARKER_PREFIX, REASONS_BY_MARKER
from ..redaction.names import NameKind
from ..redaction.text import REDACTED_CARD, is_card_number
from . import counter_detection
from .columns import MAX_MAGNITUDE
from .converters import CategoryConverter, Converter, NumberConverter, TimeConverter
from .field import CATEGORICAL_ROLES, Field, Role
from .flattening import Path
from .name_hints import DATE_WORDS, ID_WORDS, split_name
from .options import FieldOptions, includes_field
from .pending_fields import MIN_VALUES_FOR_ROLE, is_blank
from .role_inference import assign_role, infer_field
from .time_parsing import TimeUnit, find_time_unit
from .value_parsing import format_label
from .value_table import ValueTable

MAX_RECORD_KEYS = 100  # An object with more keys, all of them rare, is a map and not a record.
MAX_GROUPING_FIELDS = 8  # Fields that are tried as the grouping key of a counter.
MAX_SENTINEL_PREDICTORS = 32  # Fields that are tested for a dependence on a sentinel.
SENTINEL_ERROR_RATE = 1e-3  # The probability that a value which is missing at random is taken for a real one.
MAX_REDACTION_SAMPLE = 20
EVENT_WORDS = frozenset({"event", "message", "record", "request", "transaction"})  # As in `event_id`.
MIN_DISTINCT_ID_FRACTION = 0.9  # Of the events.
_ID_TYPES = frozenset({str, int, float})


class NoUsableFieldsError(ValueError):
    """The warm-up has no field to cluster on, or lacks a field that the options name."""


def decide_field(path: Path, values: Sequence[Any], options: FieldOptions) -> Field:
    name = ".".join(path)
    is_forced = name in options.features
    if name == options.by:
        return Field(path, Role.IGNORED, "chooses the model")
    if name == options.id_field and not is_forced:
        return Field(path, Role.IDENTIFIER, "the event's id, as you set it")
    if name == options.time_field and not is_forced:
        return Field(path, Role.TIMESTAMP, "the event's time, as you set it")
    if includes_field(options.ignore, name) and not is_forced:
        return Field(path, Role.IGNORED, "as you set it")
    if options.features and not includes_field(options.features, name):
        return Field(path, Role.IGNORED, "not among the features that you chose")
    if options.roles.get(name) != Role.SENSITIVE and (reason := find_sensitive_reason(path, values, options)):
        return Field(path, Role.SENSITIVE, reason)
    if name in options.roles:
        field = assign_role(path, values, Role(options.roles[name]))
    else:
        field = infer_field(path, values, is_forced=is_forced)
        if name in options.enum_names and field.assigned_role not in CATEGORICAL_ROLES:
            field = assign_role(path, values, Role.CATEGORY)
            field.evidence = "an enum in the schema"
    field.is_forced = is_forced
    if MARKER_PREFIX in "".join([value for value in values if type(value) is str]):
        field.evidence += "; sensitive parts of it are redacted"
    return field


def find_sensitive_reason(path: Path, values: Sequence[Any], options: FieldOptions) -> str | None:
    """Return why most of `values` are sensitive, or None. They may be redacted already."""
    name = ".".join(path)
    if includes_field(options.reveal, name):
        return None
    sample = list(islice(filterfalse(is_blank, values), MAX_REDACTION_SAMPLE))
    rule = options.redactor.get_rule(path)
    # One id in ten passes the Luhn check by chance, so only the field as a whole can show cards.
    ids = set(map(format_label, sample)) if rule.kind is NameKind.IDENTIFIER else set()
    if ids and all(map(is_card_number, ids - {REDACTED_CARD})):
        rule = rule._replace(kind=NameKind.ORDINARY)
    markers = list[str]()
    for tested_count, value in enumerate(sample, 1):
        redacted = options.redactor.redact_value(value, rule)
        item = redacted[0] if isinstance(redacted, list) else redacted
        if isinstance(item, str) and item in REASONS_BY_MARKER:
            markers.append(item)
        elif tested_count - len(markers) > len(sample) / 2:
            return None
    if not markers:
        return None
    return f"{REASONS_BY_MARKER[mode(markers)]}; redacted unless named in --reveal"


def decide_fields(values: ValueTable, options: FieldOptions) -> list[Field]:
    """Return the fields that have enough values in `events` for a role."""
    _check_names(values, options)
    min_values = min(MIN_VALUES_FOR_ROLE, math.ceil(values.event_count / 10))
    named_fields = {*options.features, *options.roles, options.id_field, options.time_field, options.by}
    ignored_objects = dict.fromkeys(_find_maps(values, min_values), "its keys differ from event to event")
    for name in options.ignore:
        if not any(includes_field([name], other) for other in named_fields if other):
            parents = (path[:depth] for path in values for depth in range(1, len(path)))
            ignored_objects |= {parent: "as you set it" for parent in parents if ".".join(parent) == name}
    fields = [Field(path, Role.IGNORED, reason) for path, reason in ignored_objects.items()]
    for path, column in values.items():
        non_blank_count = len(list(islice(filterfalse(is_blank, column), min_values)))
        is_decidable = non_blank_count >= min_values or (non_blank_count and ".".join(path) in named_fields)
        if is_decidable and not any(path[: len(parent)] == parent for parent in ignored_objects):
            fields.append(decide_field(path, [value for value in column if value is not None], options))
    fields = [_verify_sentinel(field, fields, values) for field in fields]
    _mark_group_counters(values, fields, options)
    return fields


def _check_names(values: ValueTable, options: FieldOptions) -> None:
    """Raise for a misspelled name in `options`, which would otherwise have no effect."""
    names = [".".join(path) for path in values]
    # A field in `ignore` or `roles` may be rare, so only a close match counts as a typo.
    required = [*options.features, *filter(None, (options.id_field, options.time_field, options.by))]
    for name in [*required, *options.ignore, *options.roles, *options.reveal]:
        if any(includes_field([name], field_name) for field_name in names):
            continue
        names_by_casefold = {field_name.casefold(): field_name for field_name in names}
        close_matches = difflib.get_close_matches(
            name.casefold(), names_by_casefold, n=1, cutoff=0.6 if name in required else 0.85
        )
        # A transposition takes a short name far below the cutoff.
        close_matches = close_matches or [
            field_name for field_name in names_by_casefold if sorted(field_name) == sorted(name.casefold())
        ]
        # A nested field's last key, such as `ip` for `client.ip`.
        close_matches = close_matches or [
            field_name for field_name in names_by_casefold if field_name.endswith(f".{name.casefold()}")
        ]
        if close_matches and (name in required or not name[-1:].isdigit()):
            raise NoUsableFieldsError(
                f"no event has a field {name!r}; did you mean {names_by_casefold[close_matches[0]]!r}?"
            )
        if name in required:
            raise NoUsableFieldsError(
                f"no event has a field {name!r}; the fields are {format_list(map(repr, names))}"
            )


def format_list(items: Iterable[str], limit: int = 12) -> str:
    items = list(items)
    return ", ".join(items[:limit]) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


def _find_maps(values: ValueTable, min_values: int) -> list[Path]:
    counts: dict[Path, dict[str, int]] = defaultdict(dict)
    for path, column in values.items():
        for depth in range(1, len(path)):
            keys = counts[path[:depth]]
            keys[path[depth]] = max(keys.get(path[depth], 0), len(column))
    maps: list[Path] = []
    for parent, keys in counts.items():
        is_map = len(keys) > MAX_RECORD_KEYS and max(keys.values()) < max(min_values, 2)
        if is_map and not any(parent[: len(ancestor)] == ancestor for ancestor in maps):
            maps.append(parent)
    return maps


def _verify_sentinel(field: Field, fields: list[Field], values: ValueTable) -> Field:
    """A positive sentinel that depends on another field marks a real group: infer `field` without it."""

    def convert_field(other: Field) -> FloatArray:
        assert other.converter
        return other.converter.convert_column(values.get_aligned_column(other.path), False).ravel()

    if field.missing_sentinel is None or field.missing_sentinel < 0:
        return field
    is_sentinel = convert_field(field) == field.missing_sentinel
    predictors = [
        item for item in fields if item is not field and item.converter and item.converter.width == 1
    ]
    for column in map(convert_field, predictors[:MAX_SENTINEL_PREDICTORS]):
        groups = [column[mask & np.isfinite(column)] for mask in (is_sentinel, ~is_sentinel)]
        if all(map(len, groups)) and stats.ks_2samp(*groups).pvalue < SENTINEL_ERROR_RATE / len(predictors):
            present_values = [value for value in values[field.path] if value is not None]
            real_field = infer_field(
                field.path, present_values, is_forced=field.is_forced, has_sentinel=False
            )
            real_field.is_forced = field.is_forced
            return real_field
    return field


def _mark_group_counters(values: ValueTable, fields: list[Field], options: FieldOptions) -> None:
    """Give the role `counter` to numbers that only increase for each device, user or similar key."""

    def convert_field(field: Field, converter: Converter, learning: bool) -> FloatArray:
        return converter.convert_column(values.get_aligned_column(field.path), learning)

    keys = [field for field in fields if field.assigned_role in (Role.CATEGORY, Role.IDENTIFIER)]
    keys.sort(key=lambda field: split_name(field.path)[-1] not in ID_WORDS)
    groupings = [(key, convert_field(key, CategoryConverter(), True)) for key in keys[:MAX_GROUPING_FIELDS]]
    for field in fields if groupings else ():
        if not isinstance(field.converter, NumberConverter) or field.is_forced or field.name in options.roles:
            continue
        numbers = convert_field(field, field.converter, False).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        for key, group_codes in groupings:
            if counter_detection.is_counter_per_group(numbers, group_codes):
                field.assigned_role, field.converter = Role.COUNTER, None
                field.evidence = f"climbs from event to event for each {key.name}"
                break


def find_id_field(values: ValueTable, options: FieldOptions) -> Path | None:
    """Return `options.id_field`, or else a field that is named like an id and is nearly unique."""
    if options.id_field:
        return resolve_path(options.id_field, values)
    candidates, min_count = [], MIN_DISTINCT_ID_FRACTION * values.event_count
    for path, column in values.items():
        words = split_name(path)
        is_candidate = words[-1] in ("id", "uuid", "guid") and len(column) >= min_count
        if is_candidate and not includes_field(options.ignore, ".".join(path)):
            distinct_count = len(
                set(map(format_label, {value for value in column if type(value) in _ID_TYPES}))
            )
            if distinct_count >= min_count and not find_sensitive_reason(path, column, options):
                is_event_id = len(words) == 1 or words[-2] in EVENT_WORDS
                candidates.append((len(path), not is_event_id, -distinct_count, path))
    return min(candidates)[-1] if candidates else None


def find_time_field(
    values: ValueTable, fields: list[Field], options: FieldOptions
) -> tuple[Path | None, TimeUnit]:
    """Return the time field (`options.time_field`, or the most monotonic) and the unit of its numbers."""
    if options.time_field:
        paths = [resolve_path(options.time_field, values)]
    else:
        paths = [field.path for field in fields if field.assigned_role is Role.TIMESTAMP]
    candidates = []
    for path in paths:
        candidate_numbers = [value for value in values[path] if type(value) is not str or ":" not in value]
        numbers = NumberConverter().convert_column(candidate_numbers, learning=False)
        numbers = numbers[np.isfinite(numbers)]
        unit = find_time_unit(numbers, split_name(path)[-1] in DATE_WORDS) if len(numbers) else 1.0
        times = TimeConverter(unit or 1.0).convert_column(values[path], learning=False)
        times = times[np.isfinite(times)]
        if len(times) > len(values[path]) / 2 and (unit or options.time_field):
            score = len(times) * max(counter_detection.compute_increasing_fraction(times), 0.5)
            candidates.append((-score, path, unit or 1.0))
    if options.time_field and not candidates:
        example = next((value for value in values[paths[0]] if value is not None), None)
        raise NoUsableFieldsError(
            f"the time field {options.time_field!r} holds {example!r:.60}, which names no single moment; "
            "give ISO 8601 or Unix times"
        )
    return min(candidates)[1:] if candidates else (None, 1.0)


def resolve_path(name: str, values: ValueTable) -> Path:
    for path in values:
        if ".".join(path) == name:
            return path
    raise NoUsableFieldsError(f"{name!r} is an object; name one of the fields in it")
