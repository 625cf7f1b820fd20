"""Applies `EnvelopeUnwrapper` to batches. Only the messages that the prefilter selects are parsed."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from ....models.envelopes import EnvelopeUnwrapper
from ....models.fields import FieldOptions
from ....models.fields.flattening import UnusableEventError, flatten_event
from ..batch import NO_INDEX, Batch
from ..decoding.connect import unwrap_connect_envelope
from ..decoding.json_parser import MAX_EVENT_BYTES, mark_invalid, parse_value
from ..decoding.message_buffer import MessageBuffer
from ..decoding.table_rows import TableRows
from .prefilter import find_wrapped_messages

MAX_EXPANDED_BYTES = (
    64 * 2**20
)  # Of one message's records, each of which repeats the members beside its list.

_encode_json = msgspec.json.Encoder().encode


class _Record(msgspec.Struct, gc=False):
    event: bytes
    original: bytes  # Before unwrapping.
    record_index: int = NO_INDEX


class BatchUnwrapper:
    def __init__(
        self, options: FieldOptions, explode: str | None = None, *, keeps_originals: bool = False
    ) -> None:
        self._unwrapper = EnvelopeUnwrapper(options, explode)
        self._parses_all = explode is not None
        self._keeps_originals = keeps_originals

    def unwrap_batch(self, batch: Batch) -> Batch:
        """Return a batch with a row for each event. The records of one message share its offset."""
        is_table = isinstance(batch.messages, TableRows)
        if isinstance(batch.messages, TableRows) and not (
            self._parses_all or _may_be_wrapped(batch.messages)
        ):
            return batch
        messages = MessageBuffer.from_messages(batch.messages)
        rows = np.flatnonzero(find_wrapped_messages(messages) | self._parses_all)
        changes = {
            row: records
            for row, message in zip(rows.tolist(), messages[rows], strict=True)
            if (records := self._unwrap_message(message)) is not None
        }
        if not changes:
            return batch if is_table else replace(batch, messages=messages)  # Redaction needs the buffer too.
        groups = [
            changes[row] if row in changes else [_Record(item, item)] for row, item in enumerate(messages)
        ]
        records = [record for group in groups for record in group]
        indices = np.array([record.record_index for record in records], np.int64)
        return replace(
            replace(batch, messages=messages).take(np.arange(len(batch)).repeat(list(map(len, groups)))),
            messages=[record.event for record in records],
            originals=[record.original for record in records] if self._keeps_originals else None,
            indices=indices if (indices != NO_INDEX).any() else None,
        )

    def unwrap_query(self, messages: list[bytes], is_list: bool) -> tuple[list[bytes], bool]:
        """Return the events of a request, and whether they are a list. A lone message may be a batch."""
        if not is_list:
            batch = self.unwrap_batch(Batch.from_messages(messages))
            if batch.indices is not None or not len(batch):
                return list(batch.messages), True
        return list(map(self._unwrap_event, messages)), is_list

    def _unwrap_event(self, message: bytes) -> bytes:
        payload = self._remove_connect_schema(message)
        value = _parse_or_none(payload)
        event = self._unwrap_value(value)
        return payload if event is value else _encode_json(event)

    def _unwrap_message(self, message: bytes) -> list[_Record] | None:
        """Return None if `message` needs no change."""
        payload = self._remove_connect_schema(message)
        value = _parse_or_none(payload)
        opened = self._unwrapper.open_envelope(value)
        try:
            if (records := self._unwrapper.split_batch(opened)) is not None:
                return list(self._encode_records(records))
        except UnusableEventError as error:
            return [_Record(mark_invalid(str(error), message), message)]
        if (event := self._unwrap_value(opened)) is not value:
            return [_Record(_encode_json(event), message)]
        return None if payload is message else [_Record(payload, message)]

    def _encode_records(self, records: Iterator[Any]) -> Iterator[_Record]:
        byte_count = 0
        for index, record in enumerate(records):
            encoded = _encode_json(event := self._unwrap_value(record))
            original = _encode_json(record) if self._keeps_originals and event is not record else encoded
            byte_count += max(len(encoded), len(original))
            if byte_count > MAX_EXPANDED_BYTES:
                raise UnusableEventError(f"is a batch whose records exceed {MAX_EXPANDED_BYTES // 2**20} MiB")
            yield _Record(encoded, original, index)

    def _unwrap_value(self, value: Any) -> Any:
        return self._unwrapper.unwrap_event(value) if isinstance(value, dict) else value

    def _remove_connect_schema(self, message: bytes) -> bytes:
        if b'"payload"' not in message or (payload := unwrap_connect_envelope(message)) is message:
            return message
        if not payload.startswith((b"{", b"[", b"\0")):  # A zero byte begins the mark of an invalid message.
            return message
        stays_nested = self._unwrapper.is_named("payload") and payload.startswith(b"{")
        return b'{"payload":%b}' % payload if stays_nested else payload


def find_list_member(message: bytes) -> str | None:
    """Return the dotted name of the longest list of several objects in `message`."""
    event = _parse_or_none(message)
    with suppress(UnusableEventError):
        lengths = {
            ".".join(path): len(value)
            for path, value in flatten_event(event if isinstance(event, dict) else {}).items()
            if isinstance(value, list) and len(value) > 1 and isinstance(value[0], dict)
        }
        return max(lengths, key=lengths.__getitem__, default=None)
    return None


def _parse_or_none(message: bytes) -> Any:
    """The decoder rejects a message that cannot be parsed, and gives the reason."""
    try:
        return parse_value(message) if len(message) <= MAX_EVENT_BYTES else None
    except UnusableEventError:
        return None


def _may_be_wrapped(table: TableRows) -> bool:
    """Test the column names and the distinct cells together, as if they were one message."""
    cells = table.dictionary.tolist()
    if len(table.paths) == 1 and list in map(type, cells):
        return True
    summary = _encode_json({"width": len(table.paths), "paths": table.paths, "cells": cells})
    return bool(find_wrapped_messages(MessageBuffer.from_messages([summary]))[0])
