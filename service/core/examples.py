"""Example events for cluster profiles: truncated, and without the fields in `--ignore`."""

from collections.abc import Sequence
from typing import Any

import msgspec

from ...models.fields.options import includes_field
from .decoding.json_parser import parse_event

MAX_VERBATIM_BYTES = 4096  # A longer message is truncated before it is stored.
MAX_STORED_BYTES = 16_384
MAX_WHOLE_EVENT_BYTES = 65_536  # Enough for an embedding of 3,072 numbers.
MAX_DEPTH, MAX_LIST_LENGTH, MAX_TEXT_LENGTH = 8, 16, 300


def encode_example(message: bytes, ignored: Sequence[str]) -> bytes:
    """Return the bytes to store for `message`. They are empty if it is too large even when truncated."""
    if ignored or len(message) > MAX_VERBATIM_BYTES:
        message = msgspec.json.encode(_remove_fields(decode_example(message), ignored))
    return message if len(message) <= MAX_STORED_BYTES else b""


def encode_whole_event(message: bytes, ignored: Sequence[str]) -> bytes:
    """Like `encode_example`, for an event that is to be explained: a truncated vector would be missing."""
    if len(message) > MAX_WHOLE_EVENT_BYTES:
        return encode_example(message, ignored)
    return msgspec.json.encode(_remove_fields(parse_event(message), ignored)) if ignored else message


def decode_example(message: bytes) -> dict[str, Any]:
    return _truncate_members(parse_event(message), MAX_DEPTH)


def _remove_fields(value: Any, names: Sequence[str], prefix: str = "") -> Any:
    if isinstance(value, list):
        return [_remove_fields(item, names, prefix) for item in value]
    if not isinstance(value, dict):
        return value
    keys = [key for key in value if not includes_field(names, prefix + key)]
    return {key: _remove_fields(value[key], names, f"{prefix}{key}.") for key in keys}


def _truncate_members(members: dict[str, Any], depth: int) -> dict[str, Any]:
    return {
        key: value if type(value) is str and len(value) <= MAX_TEXT_LENGTH else _truncate_value(value, depth)
        for key, value in members.items()
    }


def _truncate_value(value: Any, depth: int) -> Any:
    if isinstance(value, dict | list) and not depth:
        return "…"
    if isinstance(value, dict):
        return _truncate_members(value, depth - 1)
    if isinstance(value, list):
        items = [_truncate_value(item, depth - 1) for item in value[:MAX_LIST_LENGTH]]
        return [*items, "…"] if len(value) > MAX_LIST_LENGTH else items
    if isinstance(value, int) and abs(value) >= 2**63:  # MessagePack cannot hold it.
        value = str(value)
    return f"{value[:MAX_TEXT_LENGTH]}…" if isinstance(value, str) and len(value) > MAX_TEXT_LENGTH else value
