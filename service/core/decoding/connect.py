"""Kafka Connect's JSON envelope, `{"schema": ..., "payload": ...}`, which `schemas.enable` turns on."""

from functools import lru_cache
from typing import Any

import msgspec

from .json_parser import DECODE_ERRORS, mark_invalid
from .logical_types import Converter, create_collection_converter, create_object_converter, find_converter

MAX_CACHED_SCHEMAS = 256
_CONVERSION_ERRORS = (*DECODE_ERRORS, TypeError, KeyError, AttributeError)


class _Envelope(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    schema: msgspec.Raw
    payload: msgspec.Raw


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def unwrap_connect_envelope(message: bytes) -> bytes:
    """Return the payload with its logical types converted, or `message` itself if it is no such envelope."""
    try:
        envelope = _decode_envelope(message)
    except DECODE_ERRORS:
        return message
    is_connect_schema, convert = _parse_schema(bytes(envelope.schema))
    if not is_connect_schema:
        return message
    if convert is None:
        return bytes(envelope.payload)
    try:
        payload = msgspec.json.decode(envelope.payload)
        return msgspec.json.encode(payload and convert(payload))
    except _CONVERSION_ERRORS:
        return mark_invalid(
            "does not fit its Kafka Connect schema: a decimal or a time is malformed", message
        )


@lru_cache(MAX_CACHED_SCHEMAS)
def _parse_schema(text: bytes) -> tuple[bool, Converter | None]:
    """Return whether `text` is a Connect schema, and its converter. That of schemaless data is null."""
    try:
        schema = msgspec.json.decode(text)
        if schema is None:
            return True, None
        return schema["type"] == "struct" and "fields" in schema, _create_converter(schema)
    except _CONVERSION_ERRORS:
        return False, None


def _create_converter(schema: dict[str, Any]) -> Converter | None:
    if convert := find_converter(schema.get("name"), schema.get("parameters") or {}):
        return convert
    match schema:
        case {"type": "struct", "fields": fields}:
            return create_object_converter({field["field"]: _create_converter(field) for field in fields})
        case {"type": "array", "items": items} | {"type": "map", "keys": {"type": "string"}, "values": items}:
            return create_collection_converter(_create_converter(items))
    return None
