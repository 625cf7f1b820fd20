"""Objects that are encoded as another type: as JSON text, or as a list of keys and values."""

import re
from typing import Any

import msgspec

from ..fields.flattening import MAX_DEPTH

# OpenTelemetry, Jaeger (which adds "type"), HTTP archives, Kubernetes variables and AWS tags.
_PAIR_SHAPES = [
    (name_key, value_key, {name_key, value_key, "type"})
    for name_key, value_key in (("key", "value"), ("name", "value"), ("Key", "Value"), ("Name", "Value"))
]
_INTEGER = re.compile(r"-?[0-9]{1,20}")
_ANY_VALUE_KINDS = {
    f"{kind}{suffix}": kind
    for kind in ("string", "bool", "int", "double", "bytes", "array", "kvlist")
    for suffix in ("Value", "_value")
}


def decode_json_text(value: Any) -> Any:
    """Return the object or list that the string `value` holds as JSON, or else `value` itself."""
    if not (isinstance(value, str) and value.startswith(("{", "["))):
        return value
    try:
        return msgspec.json.decode(value)
    except msgspec.DecodeError, RecursionError, UnicodeError:
        return value


def convert_pairs(items: list[Any], depth: int = 0) -> dict[str, Any] | None:
    """Return a list of keys and values as an object, or None if it is another list. The last duplicate wins.

    >>> convert_pairs([{"key": "http.status", "value": {"intValue": "404"}}])
    {'http.status': 404}
    """
    if not (items and isinstance(items[0], dict)):
        return None
    for name_key, value_key, allowed_keys in _PAIR_SHAPES:
        members, has_value = {}, False
        for item in items:
            if not (
                isinstance(item, dict)
                and isinstance(name := item.get(name_key), str)
                and allowed_keys.issuperset(item)
            ):
                break
            members[name] = convert_any_value(item.get(value_key), depth)
            has_value = has_value or value_key in item
        else:
            return members if has_value else None
    return None


def convert_any_value(value: Any, depth: int = 0) -> Any:
    """Convert OpenTelemetry's `AnyValue`, in which protobuf's JSON mapping writes integers as text."""
    if not isinstance(value, dict) or len(value) != 1 or depth >= MAX_DEPTH:
        return value
    (key,) = value
    match _ANY_VALUE_KINDS.get(key), value[key]:
        case "string" | "double" | "bool" | "bytes", content:
            return content
        case "int", content:
            return int(content) if isinstance(content, str) and _INTEGER.fullmatch(content) else content
        case "array", {"values": list(items)}:
            return [convert_any_value(item, depth + 1) for item in items]
        case "kvlist", {"values": list(items)}:
            return convert_pairs(items, depth + 1)
    return value
