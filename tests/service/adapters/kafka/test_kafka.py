"""Edge cases of Kafka and aiokafka, each on a real broker."""

import asyncio
import base64
import json
import time

import numpy as np
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import NewPartitions, RecordsToDelete

from drumlin.service.adapters.addresses import Url
from drumlin.service.adapters.kafka.client import KafkaAddress
from drumlin.service.core.engine import Engine
from drumlin.service.core.errors import DrumlinError, IncompatibleStateError, UsageError
from drumlin.service.core.ports import Table
from testkit.harness import (
    encode_points,
    produce_messages,
    read_table,
    sample_blobs,
    wait_until,
)
from tests.service.adapters.kafka.support import UNTIL_IDLE, create_filled_topic, read_topic
from tests.service.support import (
    add_fields,
    generate_blobs,
    get_offsets,
    read_records,
    read_view,
    run_worker,
    start_worker,
    wait_for_event_count,
)


async def test_partitions_with_different_clusters_give_stable_clustering(kafka, redis_server, tmp_path):
    points, labels = sample_blobs(np.random.default_rng(0), 60_000, clusters=6)
    topic = await kafka.create_topic(partitions=6)
    await produce_messages(kafka.bootstrap, topic, encode_points(points), labels)
    await run_worker(
        kafka.url(topic),
        redis_server.url,
        assignments=kafka.url(f"{topic}-out"),
        reports=kafka.url(f"{topic}-reports"),
        **UNTIL_IDLE,
    )

    view = await read_view(redis_server.url)
    assert (view.events, view.n_clusters, view.changes) == (60_000, 6, [])
    records = await read_topic(kafka, f"{topic}-out")
    assignments = [json.loads(record.value) for record in records]
    assert len(assignments) == len(get_offsets(assignments)) == 60_000
    assert [record.key.decode() for record in records] == [
        f"{assignment['partition']}:{assignment['offset']}" for assignment in assignments
    ]
    assert (
        len(
            {
                (assignment["partition"], assignment["cluster"])
                for assignment in assignments
                if assignment["cluster"] >= 0
            }
        )
        == 6
    )
    assert all(
        record.key.decode() == json.loads(record.value)["id"]
        for record in await read_topic(kafka, f"{topic}-reports")
    )

    uid = (await read_table(redis_server.url, "m", Table.MANIFEST))["manifest"]["uid"]
    async with kafka.admin() as admin:
        committed = await admin.list_consumer_group_offsets(f"drumlin-m-{uid}")
    assert {tp.partition: meta.offset for tp, meta in committed.items()} == dict(
        enumerate(np.bincount(labels))
    )


async def test_compression_codecs_tombstones_and_keys(kafka, state_path, tmp_path):
    topic = await kafka.create_topic()
    for seed, codec in enumerate(("gzip", "snappy", "lz4", "zstd")):
        await produce_messages(
            kafka.bootstrap, topic, [*generate_blobs(300, seed), None], compression_type=codec
        )
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap) as producer:
        await producer.send_and_wait(topic, generate_blobs(1)[0], key=b"user-\xff")
    await run_worker(kafka.url(topic), state_path, assignments=tmp_path / "out", **UNTIL_IDLE)
    assignments = read_records(tmp_path / "out")
    assert [assignment["offset"] for assignment in assignments] == [
        index for index in range(1205) if index % 301 != 300
    ]
    assert base64.b64decode(assignments[-1]["key_base64"]) == b"user-\xff"
    assert (await read_table(str(state_path), "m", Table.POSITIONS))["0"]["tombstones"] == 4


async def test_json_behind_aws_glue_header_is_read(kafka, state_path):
    header = b"\3\0" + bytes(range(16))  # The version, no compression, and the schema version's UUID.
    topic = await create_filled_topic(kafka, [header + message for message in generate_blobs(100)])
    assert (await run_worker(kafka.url(topic), state_path, **UNTIL_IDLE)).labeled == 100


async def test_aborted_transactions_are_skipped_and_open_ones_are_awaited(kafka, state_path, caplog):
    topic = await kafka.create_topic()
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap, transactional_id=topic) as producer:
        for end_transaction in (
            producer.commit_transaction,
            producer.abort_transaction,
            producer.commit_transaction,
            None,
        ):
            await producer.begin_transaction()
            await asyncio.gather(*[await producer.send(topic, message) for message in generate_blobs(100)])
            if end_transaction:
                await end_transaction()
        await produce_messages(kafka.bootstrap, topic, generate_blobs(7))
        task = asyncio.create_task(run_worker(kafka.url(topic), state_path, **UNTIL_IDLE))
        await wait_until(lambda: "open transaction: it holds back 107 offsets" in caplog.text)
        await asyncio.wait([task], timeout=1)
        assert not task.done()
        await producer.abort_transaction()
    assert (await task).labeled == 207
    assert caplog.text.count("open transaction") == 1


async def test_expired_offsets_require_resync_and_are_counted(kafka, state_path):
    topic = await create_filled_topic(kafka, generate_blobs(500))
    await run_worker(kafka.url(topic), state_path, **UNTIL_IDLE)
    await produce_messages(kafka.bootstrap, topic, generate_blobs(300, 1))
    async with kafka.admin() as admin:
        await admin.delete_records({TopicPartition(topic, 0): RecordsToDelete(before_offset=620)})
    with pytest.raises(IncompatibleStateError, match=r"120 offsets .* expired .* --resync"):
        await run_worker(kafka.url(topic), state_path, **UNTIL_IDLE)
    assert (await run_worker(kafka.url(topic), state_path, resync=True, **UNTIL_IDLE)).labeled == 180
    assert (await read_table(str(state_path), "m", Table.POSITIONS))["0"]["skipped"] == 120


@pytest.mark.parametrize("count", [200, 900], ids=["shorter", "longer"])
async def test_recreated_topic_is_detected(kafka, state_path, count, tmp_path):
    topic, output = await create_filled_topic(kafka, generate_blobs(500)), tmp_path / "assignments.jsonl"
    await run_worker(kafka.url(topic), state_path, assignments=output, **UNTIL_IDLE)
    await kafka.delete_topic(topic)
    await kafka.create_topic(topic)
    await produce_messages(kafka.bootstrap, topic, generate_blobs(count, 1))
    with pytest.raises(IncompatibleStateError, match="recreated"):
        await run_worker(kafka.url(topic), state_path, **UNTIL_IDLE)
    assert (await read_view(state_path)).events == 500
    await run_worker(kafka.url(topic), state_path, assignments=output, resync=True, **UNTIL_IDLE)
    assert len(get_offsets(read_records(output))) == len(read_records(output)) == 500 + count


async def test_topic_recreated_during_run_is_detected(kafka, state_path):
    topic = await create_filled_topic(kafka, generate_blobs(1000))
    task = asyncio.create_task(run_worker(kafka.url(topic), state_path))
    await wait_for_event_count(state_path, 1000)
    await kafka.delete_topic(topic)
    await kafka.create_topic(topic)
    await produce_messages(kafka.bootstrap, topic, generate_blobs(3000, 1))
    with pytest.raises(IncompatibleStateError, match="recreated"):
        await asyncio.wait_for(task, 40)
    assert (await read_view(state_path)).events == 1000


async def test_added_partitions_are_read_from_their_start(kafka, state_path, monkeypatch):
    monkeypatch.setattr("drumlin.service.adapters.kafka.source.METADATA_MAX_AGE_SECONDS", 0.3)
    topic = await create_filled_topic(kafka, generate_blobs(1000))
    async with start_worker(kafka.url(topic), state_path):
        await wait_for_event_count(state_path, 1000)
        async with kafka.admin() as admin:
            await admin.create_partitions({topic: NewPartitions(2)})

            async def has_two():
                return len((await admin.describe_topics([topic]))[0]["partitions"]) == 2

            await wait_until(has_two)
        await produce_messages(kafka.bootstrap, topic, generate_blobs(50, 1), 1)
        assert (await wait_for_event_count(state_path, 1050)).positions == {0: 1000, 1: 50}


async def test_records_dropped_by_failed_fetch_are_read_again(kafka, state_path, monkeypatch):
    getmany, dropped = AIOKafkaConsumer.getmany, []

    async def drop_once(self, *partitions, **options):
        records = await getmany(self, *partitions, **options)
        if records and not dropped:
            dropped.append(records)
            raise errors.CorruptRecordException
        return records

    topic = await create_filled_topic(kafka, generate_blobs(3000), partitions=3)
    monkeypatch.setattr(AIOKafkaConsumer, "getmany", drop_once)
    assert (await run_worker(kafka.url(topic), state_path, **UNTIL_IDLE)).labeled == 3000
    assert dropped


async def test_slow_learning_does_not_expire_session(kafka, state_path, monkeypatch, caplog):
    learn, generations = Engine.learn, []

    def learn_slowly(self, *arguments):
        time.sleep(0 if self.model.pipeline else 4)
        return learn(self, *arguments)

    topic = await create_filled_topic(kafka, generate_blobs(1200))
    monkeypatch.setattr(Engine, "learn", learn_slowly)
    monkeypatch.setattr(
        "drumlin.service.runner.membership.HeartbeatTracker.create_join_entries",
        lambda self, is_exclusive: generations.append(1) or [],
    )
    assert (
        await run_worker(f"{kafka.url(topic)}?session_timeout=3s", state_path, **UNTIL_IDLE)
    ).labeled == 1200
    assert len(generations) == 1


async def test_output_is_split_to_topic_size_limit(kafka, state_path):
    topic = await create_filled_topic(
        kafka, add_fields(generate_blobs(1500), note=lambda index: f"{index} " + "word " * 40)
    )
    small_topic = await kafka.create_topic(config={"max.message.bytes": "20000"})
    await run_worker(
        kafka.url(topic), state_path, assignments=kafka.url(small_topic), with_event=True, **UNTIL_IDLE
    )
    assert (
        len(get_offsets(json.loads(record.value) for record in await read_topic(kafka, small_topic))) == 1500
    )


async def test_unknown_topic_is_reported_and_not_created(kafka, state_path):
    topic = await kafka.create_topic("payments-eu")
    with pytest.raises(UsageError, match=f"did you mean '{topic}'"):
        await run_worker(kafka.url("paymnets-eu"), state_path)


@pytest.mark.parametrize(
    ("protocol", "mechanism"), [("SSL", None), ("SASL_PLAINTEXT", "PLAIN"), ("SASL_SSL", "SCRAM-SHA-512")]
)
async def test_sasl_and_tls(kafka, certificates, state_path, protocol, mechanism):
    topic = await create_filled_topic(kafka, generate_blobs(100))
    options = (
        f"security_protocol={protocol}&ssl_cafile={certificates.ca}&sasl_mechanism={mechanism or 'plain'}"
    )

    def format_address(name, password=kafka.PASSWORD):
        credentials = f"{kafka.USER}:{password}@" if mechanism else ""
        return f"kafka://{credentials}{kafka.listeners[protocol]}/{name}?{options}"

    await run_worker(
        format_address(topic),
        state_path,
        assignments=format_address(f"{topic}-out") + "&compression=zstd",
        **UNTIL_IDLE,
    )
    assert len(await read_topic(kafka, f"{topic}-out")) == 100
    assert kafka.PASSWORD.encode() not in state_path.read_bytes()
    if mechanism:
        with pytest.raises(DrumlinError, match="credentials") as raised:
            await run_worker(format_address(topic, "hunter2"), state_path)
        assert "hunter2" not in str(raised.value)


async def test_probe_covers_every_assigned_partition(kafka, state_path, monkeypatch, caplog):
    end_offsets = AIOKafkaConsumer.end_offsets

    async def fail_for_last_partition(self, partitions):
        if any(tp.partition == 2 for tp in partitions):
            raise errors.LeaderNotAvailableError
        return await end_offsets(self, partitions)

    monkeypatch.setattr("drumlin.service.adapters.kafka.source.PROBE_INTERVAL_SECONDS", 1.0)
    topic = await create_filled_topic(kafka, generate_blobs(1000), partitions=3)
    async with start_worker(kafka.url(topic), state_path):
        await wait_for_event_count(state_path, 1000)
        with monkeypatch.context() as patch:
            patch.setattr(AIOKafkaConsumer, "end_offsets", fail_for_last_partition)
            await wait_until(lambda: "LeaderNotAvailable" in caplog.text)
        await produce_messages(kafka.bootstrap, topic, generate_blobs(5), 2)
        await wait_for_event_count(state_path, 1005)


@pytest.mark.parametrize(("query", "expected_ms"), [("", 30_000), ("?request_timeout=1m", 60_000)])
def test_request_timeout_is_above_event_hubs_minimum(query, expected_ms):
    address = KafkaAddress.parse(Url.parse(f"kafka://host:9093/topic{query}"), {})
    assert address.get_client_options()["request_timeout_ms"] == expected_ms


async def test_unresponsive_broker_is_logged_once_and_is_not_idle(kafka, state_path, monkeypatch, caplog):
    async def is_reported_unreachable():
        return [
            heartbeat["source_ok"]
            for heartbeat in (await read_table(str(state_path), "m", Table.HEARTBEATS)).values()
        ] == [False]

    is_idle = False
    monkeypatch.setattr("drumlin.service.adapters.kafka.source.PROBE_INTERVAL_SECONDS", 1.0)
    monkeypatch.setattr("drumlin.service.runner.Worker._is_idle_timeout_reached", lambda self: is_idle)
    task = asyncio.create_task(
        run_worker(kafka.url(await create_filled_topic(kafka, generate_blobs(1000))), state_path)
    )
    await wait_for_event_count(state_path, 1000)
    caplog.clear()
    kafka.pause()
    try:
        await wait_until(lambda: "cannot reach" in caplog.text)
        is_idle = True
        await wait_until(is_reported_unreachable)
        await asyncio.wait([task], timeout=1)
        assert not task.done()
        assert caplog.text.count("cannot reach") == 1
    finally:
        kafka.resume()
    assert (await task).labeled == 1000
