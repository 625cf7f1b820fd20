"""Flattening of nested events, with limits on depth and field count."""

from collections.abc import Container, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import repeat
from numbers import Real
from typing import Any

MAX_DEPTH = 32  # Real events nest under 10 levels; Elasticsearch stops at 20.
MAX_EVENT_FIELDS = 10_000  # Ten times Elasticsearch's limit on the fields of an index.

Path = tuple[str, ...]
FlatEvent = dict[Path, Any]

_SCALAR_TYPES = frozenset({float, int, str, bool, type(None)})


class UnusableEventError(ValueError):
    """An event that cannot be decoded. The message is the reason for its rejection."""


def flatten_event(event: Mapping[Any, Any], opaque_paths: Container[Path] = ()) -> FlatEvent:
    """Map each path of keys to its scalar or list. Values at `opaque_paths` are not inspected."""
    flat: FlatEvent = {}
    _flatten_mapping(event, (), opaque_paths, flat)
    return flat


def may_exceed_limits(text: bytes) -> bool:
    """A fast check on JSON `text`. If it is False, `flatten_event` cannot raise for that event."""
    has_many_fields = len(text) > MAX_EVENT_FIELDS and text.count(b":") > MAX_EVENT_FIELDS
    return has_many_fields or text.count(b"{") + text.count(b"[") >= MAX_DEPTH


def _flatten_mapping(
    mapping: Mapping[Any, Any], parent: Path, opaque_paths: Container[Path], flat: FlatEvent
) -> None:
    _check_depth(len(parent))
    if len(flat) + len(mapping) > MAX_EVENT_FIELDS:
        raise UnusableEventError(f"has more than {MAX_EVENT_FIELDS:,} fields")
    paths = zip(*map(repeat, parent), map(str, mapping), strict=False)
    if _SCALAR_TYPES.issuperset(map(type, mapping.values())):
        flat.update(zip(paths, mapping.values(), strict=False))
        return
    for path, value in zip(paths, mapping.values(), strict=False):
        if type(value) in _SCALAR_TYPES or path in opaque_paths:
            flat[path] = value
        elif type(value) is not dict and not isinstance(value, Mapping):
            flat[path] = _to_json_value(value, len(path))
        elif value:
            _flatten_mapping(value, path, opaque_paths, flat)
        else:
            flat[path] = None


def _check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise UnusableEventError(f"is nested more than {MAX_DEPTH} levels deep")


def _to_json_value(value: Any, depth: int) -> Any:
    """Convert a Python `value` to what a round trip through JSON would give."""
    if type(value) in _SCALAR_TYPES:
        return value
    if isinstance(value, Mapping):
        _check_depth(depth)
        return {str(key): _to_json_value(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        _check_depth(depth)
        return [_to_json_value(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if hasattr(value, "tolist"):
        return _to_json_value(value.tolist(), depth)
    return float(value) if isinstance(value, Real | Decimal) else str(value)
