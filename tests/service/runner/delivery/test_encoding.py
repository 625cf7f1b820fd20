import json

import numpy as np
import pytest

from drumlin.service.core.batch import NO_INDEX, Batch
from drumlin.service.core.decoding.json_parser import DecodeFailure
from drumlin.service.core.output import LabeledRows, Output
from drumlin.service.core.records import Rejection, TopicPartition
from drumlin.service.runner.delivery.encoding import encode_assignments, encode_rejections


@pytest.mark.parametrize("ids", [None, [None, 'a"\n', 7, 2**70, 1.5, "é"]])
def test_assignments_are_json_lines_with_keys(ids):
    partitions, offsets = np.array([0, 0, 0, 3, 3, 120]), np.array([0, 9, 10, 99, 10**12, 2**63 - 1])
    clusters, scores = np.array([-1, 0, 10, 5, 123456, 1]), np.array([1, 0, 0.00012, 0.5, 0.99996, 0.1234])
    batch = Batch([b"{}"] * 6, partitions, offsets)
    records = encode_assignments(
        [LabeledRows(batch, np.arange(6), clusters, scores, ids)], with_event=False
    ).to_record_batch()
    assert list(map(json.loads, records.lines.splitlines())) == [
        {"partition": partition, "offset": offset, "cluster": cluster, "score": round(score, 4)}
        | ({} if event_id is None else {"id": event_id})
        for partition, offset, cluster, score, event_id in zip(
            partitions, offsets, clusters, scores, ids or [None] * 6, strict=True
        )
    ]
    assert records.keys.decode().split() == [
        f"{partition}:{offset}" for partition, offset in zip(partitions, offsets, strict=True)
    ]
    assert records.partition_runs == [(0, 3), (3, 2), (120, 1)]


def test_oversized_ids_and_keys_are_omitted():
    oversized = "\1" * 2_000_000
    batch = Batch.from_messages([b"{}", b"{}"], keys=[oversized.encode(), b"k"])
    labeled = LabeledRows(batch, np.arange(2), np.zeros(2, int), np.zeros(2), [oversized, "a"])
    first, second = map(json.loads, encode_assignments([labeled], False).to_record_batch().lines.splitlines())
    assert (first.keys() & {"id", "key", "key_base64"}, second["id"], second["key"]) == (set(), "a", "k")


def test_large_events_are_embedded_whole():
    event = {"text": "a" * 2_000_000}
    labeled = LabeledRows.create_unassigned(Batch.from_messages([json.dumps(event).encode()]), np.arange(1))
    assert json.loads(encode_assignments([labeled], True).to_record_batch().lines)["event"] == event
    rejection = Rejection(0, 0, "is not JSON", event["text"])
    assert json.loads(encode_rejections([rejection]).lines)["record"] == event["text"]


@pytest.mark.parametrize("indices", [None, [1, NO_INDEX, 0]])
@pytest.mark.parametrize("has_topics", [False, True])
@pytest.mark.parametrize("model_name", [None, "m/a"])
def test_topic_and_index_are_in_records_and_their_keys(indices, has_topics, model_name):
    topic_partitions = [TopicPartition("b", 4), TopicPartition("a.x", 0)]
    partitions, offsets = [1, 0, 1], [7, 9, 7 if indices else 5]
    batch = Batch([b"{}"] * 3, np.array(partitions), np.array(offsets), indices=indices and np.array(indices))
    output = Output.from_failures(batch, [DecodeFailure(row, "is bad", "") for row in range(3)])
    output.labeled = [LabeledRows.create_unassigned(batch, np.array(rows)) for rows in ([0], [1, 2])]
    output.set_model_name(model_name)
    if has_topics:
        output.set_topic_partitions(topic_partitions)
    expected = [
        [
            *(topic_partitions[partition] if has_topics else [partition]),
            offset,
            *[index] * (index != NO_INDEX),
        ]
        for partition, offset, index in zip(partitions, offsets, indices or [NO_INDEX] * 3, strict=True)
    ]
    assignments = encode_assignments(output.labeled, with_event=False).to_record_batch()
    for records in (assignments, encode_rejections(output.rejections)):
        lines = list(map(json.loads, records.lines.splitlines()))
        actual = [
            [line[key] for key in ("topic", "partition", "offset", "index") if key in line] for line in lines
        ]
        assert sorted(actual) == sorted(expected)
        assert records.keys.decode().split() == [":".join(map(str, parts)) for parts in actual]
        runs = [partition for partition, count in records.partition_runs for _ in range(count)]
        assert runs == [line["partition"] for line in lines]
    assert {json.loads(line).get("model") for line in assignments.lines.splitlines()} == {model_name}


def test_binary_keys_are_base64():
    keys = ["é\n".encode(), (5).to_bytes(4), b"\xff", None]
    batch = Batch.from_messages([b"{}"] * 4, keys=keys)
    lines = (
        encode_assignments([LabeledRows.create_unassigned(batch, np.arange(4))], False)
        .to_record_batch()
        .lines
    )
    assert [(line.get("key"), line.get("key_base64")) for line in map(json.loads, lines.splitlines())] == [
        ("é\n", None),
        (None, "AAAABQ=="),
        (None, "/w=="),
        (None, None),
    ]
