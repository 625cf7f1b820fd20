"""Extracts one field from many messages, such as the `--by` key, without decoding the other fields."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from ....models.fields.flattening import UnusableEventError, flatten_event
from ....models.fields.value_parsing import format_key
from .json_parser import DECODE_ERRORS, parse_event
from .message_buffer import CLOSE_BRACE, OPEN_BRACE, MessageBuffer
from .table_rows import TableRows

CHUNK_MESSAGES = 2048  # One malformed message makes its whole chunk take the slower path.
_INVALID_STRUCT_KEY = re.compile(r'["\\\x00-\x1f]')


def extract_keys(messages: Sequence[bytes], name: str) -> list[str]:
    """Return each message's value of the field `name` as text, or "" if it has none."""
    values = extract_field(messages, name)
    return [value if type(value) is str else format_key(value) or "" for value in values]


def extract_field(messages: Sequence[bytes], name: str) -> list[Any]:
    """Return each message's value of the field `name`, or None."""
    if isinstance(messages, TableRows):
        return messages.read_field(name)
    buffer, values = MessageBuffer.from_messages(messages), list[Any]()
    for start in range(0, len(buffer), CHUNK_MESSAGES):
        chunk = buffer[start : start + CHUNK_MESSAGES]
        chunk_values = _decode_as_lines(chunk, name) or _decode_individually(chunk, name)
        if None in chunk_values:
            chunk_values = [
                _parse_and_find(chunk[row], name) if value is None else value
                for row, value in enumerate(chunk_values)
            ]
        values += chunk_values
    return values


def _decode_as_lines(buffer: MessageBuffer, name: str) -> list[Any] | None:
    """No JSON value spans a closing and an opening brace, so a matching count proves one for each message."""
    data = np.frombuffer(buffer.data, np.uint8)
    decoder, get_value = _create_field_decoder(name)
    if (data[buffer.starts] == OPEN_BRACE).all() and (data[buffer.ends - 1] == CLOSE_BRACE).all():
        with suppress(*DECODE_ERRORS):
            events = decoder.decode_lines(buffer.to_contiguous())
            return list(map(get_value, events)) if len(events) == len(buffer) else None
    return None


def _decode_individually(buffer: MessageBuffer, name: str) -> list[Any]:
    decoder, get_value = _create_field_decoder(name)
    remaining, values = iter(buffer), list[Any]()
    while len(values) < len(buffer):
        try:
            values.extend(map(get_value, map(decoder.decode, remaining)))  # Keeps the items before an error.
        except DECODE_ERRORS:
            values.append(None)
    return values


@lru_cache(maxsize=8)
def _create_field_decoder(name: str) -> tuple[msgspec.json.Decoder[Any], Callable[[Any], Any]]:
    if _INVALID_STRUCT_KEY.search(name):
        return msgspec.json.Decoder(), lambda _: None  # Every message then goes to `_parse_and_find`.
    path = name.split(".")
    value_type: Any = float | int | str | bool | None
    for key in reversed(path):
        value_type = msgspec.defstruct("Event", [("value", value_type)], rename={"value": key}, gc=False)
    return msgspec.json.Decoder(value_type), attrgetter(".".join(["value"] * len(path)))


def _parse_and_find(message: bytes, name: str) -> Any:
    try:
        event = flatten_event(parse_event(message))
    except UnusableEventError:
        return None
    return next((value for path, value in event.items() if ".".join(path) == name), None)
