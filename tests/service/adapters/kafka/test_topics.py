"""Several topics as one stream, where a model begins, and the keys and timestamps of records."""

import asyncio
import json
import math
import uuid
from collections import Counter
from operator import attrgetter

import numpy as np
import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import NewPartitions

from drumlin.service.adapters.addresses import Url
from drumlin.service.adapters.kafka.topics import TopicSelector
from drumlin.service.core.errors import IncompatibleStateError, UsageError
from drumlin.service.core.model_names import join_model_name
from drumlin.service.core.ports import Table
from drumlin.service.core.settings import Interval, ModelSettings
from testkit.harness import produce_messages, read_table, wait_until
from tests.service.adapters.kafka.support import UNTIL_IDLE, create_filled_topic, read_topic
from tests.service.support import (
    add_fields,
    generate_blobs,
    read_records,
    read_view,
    run_worker,
    start_worker,
    wait_for_event_count,
)

START_SECONDS = 1_790_000_000
get_position = attrgetter("partition", "offset")


@pytest.fixture
def prefix(monkeypatch):
    monkeypatch.setattr("drumlin.service.adapters.kafka.source.METADATA_MAX_AGE_SECONDS", 0.3)
    return uuid.uuid4().hex[:8]


async def produce_timed_events(kafka, topic, messages, partition_count=1, interval_ms=1000):
    """Event n is n intervals after START_SECONDS. The partitions take turns."""
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap) as producer:
        for number, message in enumerate(messages):
            timestamp_ms = START_SECONDS * 1000 + number * interval_ms
            await producer.send(topic, message, partition=number % partition_count, timestamp_ms=timestamp_ms)


async def test_listed_topics_are_one_stream_and_one_can_be_added(kafka, state_path, prefix, tmp_path):
    a, b, c = (f"{prefix}-{name}" for name in "abc")
    await create_filled_topic(kafka, generate_blobs(600), 2, b)
    await create_filled_topic(kafka, [*generate_blobs(299, 1), b"{torn"], 3, c)
    await create_filled_topic(kafka, generate_blobs(50, 2), 1, a)
    options = {"assignments": kafka.url(f"{prefix}-out"), "rejects": tmp_path / "rejects", **UNTIL_IDLE}
    assert (await run_worker(kafka.url(f"{c},{b}"), state_path, **options)).labeled == 899
    with pytest.raises(IncompatibleStateError, match="--resync"):
        await run_worker(kafka.url(f"{a},{b},{c}"), state_path, **options)
    assert (await run_worker(kafka.url(f"{a},{b},{c}"), state_path, resync=True, **options)).labeled == 50

    records = await read_topic(kafka, f"{prefix}-out")
    positions = [
        (item["topic"], item["partition"], item["offset"]) for item in (json.loads(r.value) for r in records)
    ]
    assert [record.key.decode() for record in records] == [":".join(map(str, item)) for item in positions]
    (reject,) = read_records(tmp_path / "rejects")
    assert sorted([*positions, (reject["topic"], reject["partition"], reject["offset"])]) == [
        (topic, partition, offset)
        for topic, partition_count, end in ((a, 1, 50), (b, 2, 300), (c, 3, 100))
        for partition in range(partition_count)
        for offset in range(end)
    ]


@pytest.mark.parametrize("by", [None, "tenant"])
async def test_pattern_follows_created_and_deleted_topics(kafka, redis_server, prefix, tmp_path, by):
    """The first topic holds the leader's partition and the key's, so its deletion must hand them over."""
    state, messages = redis_server.url, add_fields(generate_blobs(1000), tenant=lambda index: "t")
    name = join_model_name("m", "t" if by else "")
    await create_filled_topic(kafka, messages, 2, f"{prefix}-5")
    await create_filled_topic(kafka, messages, 1, f"{prefix}-5-unrelated")
    source = f"kafka://{kafka.bootstrap}?pattern={prefix}-\\d+"
    options = {"assignments": tmp_path / "out", "model": ModelSettings(by=by)}
    async with start_worker(source, state, **options), start_worker(source, state, **options):
        await wait_for_event_count(state, 1000, name)
        await create_filled_topic(kafka, messages, 2, f"{prefix}-1")
        await wait_for_event_count(state, 2000, name)
        await kafka.delete_topic(f"{prefix}-5")
        await create_filled_topic(kafka, messages, 2, f"{prefix}-9")
        await wait_for_event_count(state, 3000, name)
    assert (await read_view(state, name)).events == 3000
    positions = {
        (item["topic"], item["partition"], item["offset"]) for item in read_records(tmp_path / "out")
    }
    assert Counter(topic for topic, *_ in positions) == {f"{prefix}-{number}": 1000 for number in (5, 1, 9)}


async def test_pattern_that_matches_nothing_is_an_error(kafka, state_path, prefix):
    await kafka.create_topic(f"{prefix}-eu")
    with pytest.raises(UsageError, match="whole name"):
        await run_worker(f"kafka://{kafka.bootstrap}/?pattern={prefix}", state_path)


@pytest.mark.parametrize(
    ("address", "expected"),
    [("/a.b", ["a.b"]), ("?pattern=a.b", ["a.b", "a-b"]), ("?pattern=^a-", ["a-b", "a-b-c"])],
)
def test_selector_matches_topics(address, expected):
    selector = TopicSelector.from_url(Url.parse(f"kafka://host:9092{address}"))
    assert list(filter(selector.includes_topic, ["a.b", "a-b", "a-b-c", "b-a-b"])) == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["?pattern=("], "not a regular expression"),
        (["/a?pattern=b"], "must name its topics"),
        (["/a,b", "--assignments", "/b"], "read as part of the input"),
        (["?pattern=a.*", "--reports", "/alerts"], "read as part of the input"),
        (["/a", "--assignments", "/b,c"], "must name one topic"),
        (["/a", "--assignments", "/b?key=input"], "together with --with-event"),
        (["/a", "--kafka", "key=input"], "not in --kafka"),
        (["/a", "--start", "yesterday"], "--start takes"),
    ],
)
def test_invalid_addresses_are_refused(drumlin, kafka, arguments, cause):
    result = drumlin(
        "run", *(f"kafka://{kafka.bootstrap}{item}" if item[0] in "/?" else item for item in arguments)
    )
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


async def test_start_time_applies_to_a_new_model_only(kafka, state_path, tmp_path):
    topic = await kafka.create_topic(partitions=3)
    await produce_timed_events(kafka, topic, generate_blobs(500), partition_count=2)
    options = {"assignments": tmp_path / "out", **UNTIL_IDLE}
    await run_worker(kafka.url(topic), state_path, start_time=START_SECONDS + 300.5, **options)
    assert sorted(2 * item["offset"] + item["partition"] for item in read_records(tmp_path / "out")) == list(
        range(301, 500)
    )
    await produce_messages(kafka.bootstrap, topic, generate_blobs(7), 2)
    assert (await run_worker(kafka.url(topic), state_path, start_time=math.inf, **options)).labeled == 7


async def test_latest_is_fixed_when_the_model_is_created(kafka, state_path, prefix):
    topics = [await create_filled_topic(kafka, generate_blobs(100), 2, f"{prefix}-{name}") for name in "ab"]
    source, options = kafka.url(",".join(topics)), {"start_time": math.inf, **UNTIL_IDLE}
    stop = asyncio.Event()
    stop.set()  # The first run ends before it is assigned a partition.
    await run_worker(source, state_path, stop=stop, **options)
    assert len(await read_table(str(state_path), "m", Table.POSITIONS)) == 4
    async with kafka.admin() as admin:
        await admin.create_partitions({topics[0]: NewPartitions(3)})

        async def has_new_partition():
            return len((await admin.describe_topics(topics[:1]))[0]["partitions"]) == 3

        await wait_until(has_new_partition)
    await produce_messages(kafka.bootstrap, topics[0], generate_blobs(60), np.arange(60) % 3)
    assert (await run_worker(source, state_path, **options)).labeled == 60


def test_start_needs_a_server(drumlin, tmp_path):
    (tmp_path / "in.jsonl").write_text("{}\n")
    result = drumlin("run", "in.jsonl", "--start", "latest")
    assert (result.exit_code, "--start needs" in result.stderr) == (2, True)


async def test_assignments_keep_input_keys_and_partitions(kafka, state_path):
    topic = await kafka.create_topic(partitions=3)
    output = await kafka.create_topic(partitions=3, config={"cleanup.policy": "compact"})
    keys = [b"ada@example.com", "é\n".encode(), (5).to_bytes(8), b"\xff", None]
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap) as producer:
        for number, message in enumerate(generate_blobs(50)):
            await producer.send(topic, message, keys[number % len(keys)])
    await run_worker(
        kafka.url(topic),
        state_path,
        assignments=f"{kafka.url(output)}?key=input",
        with_event=True,
        **UNTIL_IDLE,
    )
    assert [
        (record.partition, record.key) for record in sorted(await read_topic(kafka, output), key=get_position)
    ] == [
        (record.partition, record.key or b"%d:%d" % (record.partition, record.offset))
        for record in sorted(await read_topic(kafka, topic), key=get_position)
    ]


async def test_record_timestamp_is_the_time_of_an_event_without_one(kafka, tmp_path):
    async def read_labels(messages, interval_ms):
        topic, model = await kafka.create_topic(), ModelSettings(half_life=Interval(seconds=200))
        await produce_timed_events(kafka, topic, messages, interval_ms=interval_ms)
        options = {"assignments": tmp_path / topic, "model": model, **UNTIL_IDLE}
        await run_worker(kafka.url(topic), tmp_path / f"{topic}.db", **options)
        return [(item["cluster"], item["score"]) for item in read_records(tmp_path / topic)]

    messages = generate_blobs(1500) + generate_blobs(1500, 1, clusters=2)
    expected = await read_labels(
        add_fields(messages, time=lambda index: START_SECONDS + index), interval_ms=1
    )
    assert await read_labels(messages, interval_ms=1000) == expected
    assert await read_labels(messages, interval_ms=1) != expected


@pytest.mark.parametrize("has_time_field", [False, True])
async def test_event_time_is_the_time_field_or_else_the_record_timestamp(kafka, tmp_path, has_time_field):
    topic, messages, reports = await kafka.create_topic(), generate_blobs(1500), tmp_path / "reports.jsonl"
    if has_time_field:
        messages = add_fields(messages, time=lambda index: START_SECONDS + 2 * index)
    await produce_timed_events(kafka, topic, messages, interval_ms=1000)
    await run_worker(kafka.url(topic), tmp_path / "state.db", reports=reports, **UNTIL_IDLE)
    assert {report["event_time"] for report in read_records(reports) if report["events"] == 1500} == {
        START_SECONDS + (2 if has_time_field else 1) * 1499
    }
