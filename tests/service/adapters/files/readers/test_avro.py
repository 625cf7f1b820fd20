import io
import json
import os
import threading
from decimal import Decimal

import fastavro
import pytest

from drumlin.service.adapters.files.readers import InputError, InputReplacedError, open_reader

PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
SCHEMA = {
    "type": "record",
    "name": "shop.Order",
    "fields": [
        {"name": "price", "type": PRICE},
        {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}},
        {"name": "previous_state", "type": ["null", "State"]},
    ],
}


def create_events(count):
    return [{"price": index / 4, "state": "PAID", "previous_state": "NEW"} for index in range(count)]


def encode_file(events, codec="null"):
    stream = io.BytesIO()
    records = (event | {"price": Decimal(event["price"])} for event in events)
    fastavro.writer(stream, SCHEMA, records, codec, sync_interval=200)
    return stream.getvalue()


def read_file(path, position=None):
    events = []
    with open_reader(path, position) as reader:
        while chunk := reader.read(70):
            events += map(json.loads, chunk.messages)
            position = chunk.position
    return events, position, reader.notes


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_every_codec_of_the_specification_is_read(tmp_path, codec):
    (tmp_path / "a").write_bytes(encode_file(create_events(300), codec))
    events, _, notes = read_file(tmp_path / "a")
    assert (events, notes) == (create_events(300), [])


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[encode_file(create_events(300))])
    writer.start()
    assert read_file(tmp_path / "pipe")[0] == create_events(300)
    writer.join()


def test_a_rewritten_file_resumes_only_if_it_starts_with_the_same_records(tmp_path):
    path = tmp_path / "a.avro"
    path.write_bytes(encode_file(create_events(100)))
    _, position, _ = read_file(path)
    path.write_bytes(encode_file(create_events(300), "deflate"))
    assert read_file(path, position)[0] == create_events(300)[100:]
    path.write_bytes(encode_file(create_events(300)[1:]))
    with pytest.raises(InputReplacedError):
        read_file(path, position)


@pytest.mark.parametrize("missing_bytes", [1, 16, 17, 40])
def test_an_incomplete_block_is_read_once_it_is_complete(tmp_path, missing_bytes):
    path, data = tmp_path / "a.avro", encode_file(create_events(300))
    path.write_bytes(data[:-missing_bytes])
    first_events, position, notes = read_file(path)
    assert "ends within an Avro block" in notes[0]
    path.write_bytes(data)
    assert first_events + read_file(path, position)[0] == create_events(300)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda data: data[:30], "Avro header"),
        (lambda data: data[:900] + data[901:], "Avro block at byte"),
        (lambda data: data.replace(b"\x08null", b"\x08lzo!", 1), "lzo!"),
    ],
)
def test_a_corrupt_file_is_an_error(tmp_path, corrupt, cause):
    (tmp_path / "a").write_bytes(corrupt(encode_file(create_events(300))))
    with pytest.raises(InputError, match=cause):
        read_file(tmp_path / "a")
