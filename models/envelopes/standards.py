"""The standard envelopes around one event: Debezium, CloudEvents and GeoJSON."""

import base64
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from .embedded import decode_json_text

Members = dict[str, Any]

_DEBEZIUM_OPERATIONS = ("c", "r", "u", "d", "t")  # Create, snapshot read, update, delete and truncate.
_DEBEZIUM_METADATA = frozenset(
    {"before", "op", "source", "transaction", "ts_us", "ts_ns", "updateDescription"}
)
_CLOUD_EVENT_ENCODING = frozenset({"specversion", "datacontenttype", "data_base64"})
_FEATURE_METADATA = frozenset({"type", "bbox"})
_MAX_COORDINATE_DEPTH = 4  # That of a MultiPolygon.


class Envelope(NamedTuple):
    payload_key: str
    payload: Any
    other_members: Members  # Those that stay in the event.


def find_envelope(members: Members, named_keys: Container[str]) -> Envelope | None:
    """`named_keys` are the members that an option names or reaches into. They stay as they are."""
    if "op" in members and (envelope := _read_change_event(members, named_keys)):
        return envelope
    if "specversion" in members and "type" in members:
        return _read_cloud_event(members, named_keys)
    if "geometry" in members and "type" in members and _is_text(members["type"], "Feature"):
        is_feature = isinstance(members["geometry"], dict) or isinstance(members.get("properties"), dict)
        return _read_feature(members, named_keys) if is_feature else None
    return None


def _read_change_event(members: Members, named_keys: Container[str]) -> Envelope | None:
    """The operation is dropped, so that a deleted row is in the cluster of the rows like it."""
    if not (_is_text(members["op"], *_DEBEZIUM_OPERATIONS) and ("after" in members or "before" in members)):
        return None
    row = members.get("after")  # From MongoDB, it is JSON text.
    row = decode_json_text(members.get("before") if row is None and members["op"] == "d" else row)
    if not isinstance(members.get("source") if row is None else row, dict):
        return None
    return Envelope("after", row, _drop_members(members, "after", _DEBEZIUM_METADATA, named_keys))


def _read_cloud_event(members: Members, named_keys: Container[str]) -> Envelope:
    """Attributes get the Kafka binding's prefix, since `id`, `type` and `time` are common in data too."""
    data = members.get("data")
    if isinstance(encoded := members.get("data_base64"), str) and "data_base64" not in named_keys:
        with suppress(ValueError):
            data = base64.b64decode(encoded).decode()
    attributes = _drop_members(members, "data", _CLOUD_EVENT_ENCODING, named_keys)
    renamed = {key if key in named_keys else f"ce_{key}": value for key, value in attributes.items()}
    return Envelope("data", decode_json_text(data), renamed)


def _read_feature(members: Members, named_keys: Container[str]) -> Envelope:
    others = _drop_members(members, "properties", _FEATURE_METADATA, named_keys)
    if isinstance(geometry := members["geometry"], dict) and "geometry.coordinates" not in named_keys:
        others["geometry"] = _locate_geometry(geometry)
    return Envelope("properties", members.get("properties"), others)


def _locate_geometry(geometry: Members) -> Members:
    """Replace the coordinates with the center of their bounding box."""
    parts = geometry.get("geometries")
    positions = [
        position
        for part in (parts if isinstance(parts, list) else [geometry])
        if isinstance(part, dict)
        for position in _list_positions(part.get("coordinates"), _MAX_COORDINATE_DEPTH)
    ]
    located = {"type": geometry.get("type")}
    for name, values in zip(
        ("longitude", "latitude", "altitude"), zip(*positions, strict=False), strict=False
    ):
        low, high = min(values), max(values)
        if name == "longitude" and low >= -180 and high <= 180 and high - low > 180:
            # The shape crosses the antimeridian.
            eastward = [value % 360 for value in values]
            located[name] = ((min(eastward) + max(eastward)) / 2 + 180) % 360 - 180
        else:
            located[name] = low if low == high else (low + high) / 2
    return located


def _list_positions(coordinates: Any, depth: int) -> Iterator[list[float]]:
    if not (depth and isinstance(coordinates, list | tuple) and coordinates):
        return
    if all(isinstance(value, int | float) and abs(value) < 1e100 for value in coordinates):
        yield list(coordinates)
    else:
        for item in coordinates:
            yield from _list_positions(item, depth - 1)


def _drop_members(
    members: Members, payload_key: str, metadata: frozenset[str], named_keys: Container[str]
) -> Members:
    return {
        key: value
        for key, value in members.items()
        if key != payload_key and (key not in metadata or key in named_keys)
    }


def _is_text(value: Any, *choices: str) -> bool:
    return isinstance(value, str) and value in choices
