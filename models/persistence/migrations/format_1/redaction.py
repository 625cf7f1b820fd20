"""Removes the secrets and personal data that format 1 learned and published.

A sensitive field loses its slot and its columns. The clusterer keeps its clusters and their ids, and from
then on sees those features as missing. Buffered events are redacted by the service, which has the settings.
"""

import math
import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ....fields import Column, Field, FieldOptions, Role
from ....fields.converters import CategoryConverter
from ....fields.number_roles import is_plausible_sentinel
from ....fields.revision import RoleMonitor
from ....fields.schema_inference import find_sensitive_reason
from ....redaction import MARKER_PREFIX, REASONS_BY_MARKER, redact_text
from ....redaction.redactor import MIN_CARD_NUMBER
from ...schema import State

_REMOVED_PREFIX = f"{MARKER_PREFIX} column"
_NUMBER = re.compile(r"-?\d[\d.]*(?:e[-+]\d+)?")
_OPTIONS_BY_REASON = {"chooses the model": "by", "the event's id, as you set it": "id_field"}


class RedactedSchema(NamedTuple):
    state: State
    kept_slots: list[int]
    new_column_names: dict[str, str]  # For each column that was removed or renamed.
    sensitive_names: set[str]


def redact_schema(state: State, sampled_values: Any = None, examples: Iterable[Any] = ()) -> RedactedSchema:
    """Also convert the keys. `sampled_values` (rows x slots) and `examples` are from the reservoir."""
    options = FieldOptions.from_state(state["options"] | {"reveal": []})
    examples = list(examples)
    fields, kept_slots, sensitive_names = [], list[int](), set()
    new_labels: dict[str, str | None] = {}
    for field in (
        Field.from_state(stored | {"cycle": None, "start_path": None}) for stored in state["fields"]
    ):
        slots = range(field.slot, field.slot + field.converter.width) if field.converter else range(0)
        sampled = sampled_values[:, slots[0] : slots[0] + 1] if slots and sampled_values is not None else None
        values = _list_known_values(field, sampled) or [_get_value(item, field.path) for item in examples]
        reason = field.role is not Role.IGNORED and find_sensitive_reason(field.path, values, options)
        if reason or redact_text(field.name) != field.name:
            sensitive_names.add(field.name)
            field = Field(
                tuple(map(redact_text, field.path)), Role.SENSITIVE, reason or "has a sensitive name"
            )
        else:
            kept_slots += slots
            new_labels |= _redact_labels(field, options)
            missing_fraction = (
                float(np.isnan(sampled).mean()) if sampled is not None and sampled.size else 0.0
            )
            if not is_plausible_sentinel(field.path, field.missing_sentinel or -1, missing_fraction):
                field.missing_sentinel = None
        fields.append(field)

    columns, new_names, new_slots = [], {}, {slot: index for index, slot in enumerate(kept_slots)}
    for index, column in enumerate(map(Column.from_state, state["columns"])):
        name = None if column.field in sensitive_names else new_labels.get(column.name, column.name)
        if name != column.name:
            new_names[column.name] = name or f"{_REMOVED_PREFIX} {index}]"
        if name:
            columns.append(column._replace(name=name, slot=new_slots[column.slot]).to_state())
    monitor = RoleMonitor()
    for field in fields:
        field.slot = new_slots.get(field.slot, -1)
        monitor.add_field(field)

    migrated: State = {key: value for key, value in state.items() if key != "ticks_per_second"} | {
        "options": options.to_state(),
        "fields": [field.to_state() for field in fields],
        "columns": columns,
        "monitor": monitor.to_state(),
        "width": len(kept_slots),
        "freed_slots": [],
        "reusable_slots": [],
        "time_unit": state["ticks_per_second"],
        "paths": [[] if ".".join(path) in sensitive_names else path for path in state["paths"]],
        "late": [
            [list(map(redact_text, path)), [_redact_at(options, path, value) for value in values]]
            for path, values in state["late"]
        ],
    }
    if sensitive_names:  # The sample's columns are slots, which have moved.
        migrated["recent"] = state["recent"] | {"rows": np.empty((0, 0))}
    return RedactedSchema(migrated, kept_slots, new_names, sensitive_names)


def redact_snapshot(snapshot: State) -> State:
    """Return the format-1 `snapshot` redacted, with its schema already in format 2."""
    model = snapshot["model"]
    if not model["fields"]:
        return snapshot
    sample = model["sample"]
    values, examples = sample["values"], [item for stratum in sample["examples"] for item in stratum if item]
    schema = redact_schema(model["fields"], values[sample["numbers"] >= 0], map(_parse_example, examples))
    options = FieldOptions.from_state(schema.state["options"])

    def redact_example(example: bytes) -> bytes:
        event = _parse_example(example)
        redacted = options.redactor.redact_value(event)
        return b"" if event is None else example if redacted == event else msgspec.json.encode(redacted)

    sample = sample | {
        "values": np.ascontiguousarray(
            values[:, :, [slot for slot in schema.kept_slots if slot < values.shape[2]]]
        ),
        "examples": [list(map(redact_example, stratum)) for stratum in sample["examples"]],
    }
    parts = {key: snapshot[key] for key in ("window", "progress")} | {"clusterer": model["clusterer"]}
    if schema.new_column_names:
        has_cards = bool((np.delete(values, schema.kept_slots, axis=2) >= MIN_CARD_NUMBER).any())
        parts = _rename_columns(parts, schema.new_column_names, has_cards)
        parts["window"] = _drop_removed_columns(parts["window"])
        if job := parts["progress"]["case"]:
            job["period"] = _drop_removed_columns(job["period"])
    # A model that had only sensitive fields starts its warm-up again.
    fields = schema.state if schema.kept_slots else None
    return snapshot | {
        "model": model | {"fields": fields, "sample": sample, "clusterer": parts["clusterer"]},
        "window": parts["window"],
        "progress": parts["progress"],
        "reporter": _redact_published(snapshot["reporter"], options, schema.sensitive_names),
    }


def redact_view(view: State) -> State:
    named = {_OPTIONS_BY_REASON.get(field["reason"]): field["name"] for field in view["fields"]}
    options = FieldOptions(by=named.get("by"), id_field=named.get("id_field"))
    clusters = view["clusters"] + view["earlier_clusters"]
    fields, sensitive_names = [], set()
    for field in view["fields"]:
        name, path = field["name"], tuple(field["name"].split("."))
        profiles = [item for cluster in clusters for item in cluster["fields"] if item["name"] == name]
        values = [value for item in profiles for value in (*item["shares"], item["low"], item["high"])]
        values = values or [_get_value(item, path) for cluster in clusters for item in cluster["examples"]]
        if field["role"] != Role.IGNORED and (reason := find_sensitive_reason(path, values, options)):
            sensitive_names.add(name)
            field = {"name": name, "role": Role.SENSITIVE.value, "used": False, "reason": reason}
        fields.append(field | {"name": redact_text(name)})
    return dict(_redact_published(view, options, sensitive_names), fields=fields)


def redact_report_lines(lines: bytes) -> bytes:
    reports = msgspec.json.Decoder().decode_lines(lines)
    redacted = _redact_published(reports, FieldOptions(), ())
    return lines if redacted == reports else msgspec.json.Encoder().encode_lines(redacted)


def _redact_published(value: Any, options: FieldOptions, sensitive_names: Collection[str]) -> Any:
    """Redact every cluster and peak inside `value`."""
    if isinstance(value, list):
        return [_redact_published(item, options, sensitive_names) for item in value]
    if not isinstance(value, dict):
        return value
    if "center" not in value:
        return {key: _redact_published(item, options, sensitive_names) for key, item in value.items()}

    def is_safe(name: str, *values: Any) -> bool:
        field_name, *label = name.split("=", 1)  # A peak's centre has indicator columns.
        path = field_name.removesuffix(" is missing").split(".")
        values = (*label, *values[len(label) :])
        is_unchanged = all(_redact_at(options, path, item) == item for item in values)
        return is_unchanged and ".".join(path) not in sensitive_names and redact_text(name) == name

    def is_safe_center(name: str, center: Any) -> bool:
        # The centre of card numbers is no valid card number, but has the digits of one.
        return is_safe(name, center) and not (
            isinstance(center, float) and center >= 2e15 and "fields" not in value
        )

    cluster = value | {
        "center": {name: item for name, item in value["center"].items() if is_safe_center(name, item)}
    }
    unsafe_names = value["center"].keys() - cluster["center"].keys() | set(sensitive_names)
    if "fields" in value:
        unsafe_names |= {
            item["name"]
            for item in value["fields"]
            if not is_safe(item["name"], *item["shares"], item["low"], item["high"])
        }
        cluster["fields"] = [item for item in value["fields"] if item["name"] not in unsafe_names]
        cluster["examples"] = list(map(options.redactor.redact_value, value["examples"]))
    description = value.get("description", "")
    if any(name[:30] in description for name in unsafe_names) or redact_text(description) != description:
        share, _, summaries = description.partition(": ")
        safe_names = tuple(f"{name} " for name in cluster["center"].keys() - unsafe_names)
        kept = [text for text in summaries.split(", ") if text.startswith(safe_names) and "…" not in text]
        cluster["description"] = f"{share}: {redact_text(', '.join(kept))}" if kept else share
    return cluster


def _list_known_values(field: Field, sampled: Any) -> list[Any]:
    if isinstance(field.converter, CategoryConverter):
        return list(field.converter.labels)
    if sampled is not None:
        return [value for value in sampled.ravel().tolist() if not math.isnan(value)]
    return list(map(float, _NUMBER.findall(field.evidence))) if field.converter else []


def _redact_labels(field: Field, options: FieldOptions) -> dict[str, str | None]:
    """Redact the labels of `field` in place. Return the new column names, or None for those to remove."""
    labels = field.converter.labels if isinstance(field.converter, CategoryConverter) else []
    redacted_labels = [_redact_at(options, field.path, label) for label in labels]
    new_names = {}
    for code, (label, redacted) in enumerate(zip(labels, redacted_labels, strict=True)):
        if redacted != label:
            # Labels that differed only in a secret can no longer be told apart.
            is_distinct = redacted_labels.count(redacted) == 1 and redacted not in REASONS_BY_MARKER
            labels[code] = redacted if is_distinct else f"{redacted} ({code})"
            new_names[f"{field.name}={label}"] = f"{field.name}={redacted}" if is_distinct else None
    return new_names


def _drop_removed_columns(window: State) -> State:
    indices = [index for index, name in enumerate(window["columns"]) if name.startswith(_REMOVED_PREFIX)]
    rows = np.delete(window["rows"], [index for index in indices if index < window["rows"].shape[1]], axis=1)
    return window | {
        "columns": [name for name in window["columns"] if not name.startswith(_REMOVED_PREFIX)],
        "rows": rows,
    }


def _rename_columns(value: Any, new_names: dict[str, str], has_cards: bool) -> Any:
    """With `has_cards`, also round numbers of a card's length to the six digits that name its issuer."""
    if isinstance(value, str):
        return new_names.get(value, value)
    if isinstance(value, list):
        return [_rename_columns(item, new_names, has_cards) for item in value]
    if isinstance(value, dict):
        return {
            key if "=" not in str(key) else new_names.get(key, key): _rename_columns(
                item, new_names, has_cards
            )
            for key, item in value.items()
        }
    if has_cards and isinstance(value, np.ndarray) and value.dtype == np.float64:
        is_long, value = (value >= MIN_CARD_NUMBER) & (value < 1e19), value.copy()
        value[is_long] = [float(f"{number:.6g}") for number in value[is_long].tolist()]
    return value


def _redact_at(options: FieldOptions, path: Iterable[str], value: Any) -> Any:
    return options.redactor.redact_value(value, options.redactor.get_rule(tuple(path)))


def _parse_example(example: bytes) -> Any:
    """Return None for an example that is not strict JSON, which is then dropped."""
    try:
        return msgspec.json.decode(example)
    except msgspec.DecodeError, UnicodeError:
        return None


def _get_value(event: Any, path: Iterable[str]) -> Any:
    for key in path:
        event = event.get(key) if isinstance(event, dict) else None
    return event
