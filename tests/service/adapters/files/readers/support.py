"""Helpers for the reader tests."""

import numpy as np

from drumlin.models.fields import FieldOptions
from drumlin.models.fields.flattening import UnusableEventError
from drumlin.models.persistence import dumps
from drumlin.service.adapters.files.readers import Position, open_reader
from drumlin.service.core.decoding.decoder import Decoder
from drumlin.service.core.decoding.field_extraction import extract_keys
from drumlin.service.core.decoding.json_parser import parse_event
from drumlin.service.core.decoding.table_rows import TableRows

EVENTS = [
    {"city": "Zürich", "amount": 1234.5, "n": 3},
    {"city": "São Paulo", "amount": -0.25, "n": 12},
    {"city": "Köln", "amount": None, "n": 7},
    {"city": "Málaga", "amount": 8.75, "n": 1},
]


def parse_or_get_reason(message):
    try:
        return parse_event(message)
    except UnusableEventError as error:
        return str(error)


def read_events(path, position=None, size=3):
    events = []
    with open_reader(path, position) as reader:
        while chunk := reader.read(size):
            assert chunk.first == (position.records if position else 0)
            assert len(chunk.messages) <= size
            events += map(parse_or_get_reason, chunk.messages)
            position = Position.from_state(chunk.position.to_state())
        return events, position, reader.notes


def write_file(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def assert_columns_decode_like_json(path, key_fields, **options):
    """A journal replays rows as JSON, so both forms must give the same model."""
    with open_reader(path) as reader:
        rows = reader.read(10_000).messages
    assert isinstance(rows, TableRows)
    rows = TableRows.concatenate([rows[:77], rows[np.arange(77, len(rows))]])
    outcomes = []
    for messages in (rows, list(rows)):
        decoder = Decoder.from_messages(messages[:100], FieldOptions(**options))
        blocks, rejects = decoder.decode(messages)
        arrays = [[block.rows, block.matrix, block.values, block.times] for block in blocks]
        ids = [repr(block.ids) for block in blocks]
        keys = [extract_keys(messages, name) for name in key_fields]
        outcomes.append(
            (
                dumps(arrays),
                ids,
                rejects,
                keys,
                decoder.schema.to_state()["fields"],
                dumps(decoder.schema.to_state()),
            )
        )
    assert outcomes[0] == outcomes[1]
    assert rows[5] == list(rows)[5]
