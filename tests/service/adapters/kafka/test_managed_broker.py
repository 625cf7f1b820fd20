"""Brokers that enforce ACLs, create topics on demand, limit requests, and lose the end of a log."""

import asyncio
import json
import time
import uuid

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.protocol.admin import CreateAclsRequest

from drumlin.service.core.errors import IncompatibleStateError, UsageError
from testkit.harness import produce_messages, wait_until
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
    write_lines,
)

# The protocol's codes.
TOPIC, GROUP = 2, 3
READ, WRITE, CREATE = 3, 4, 5
LITERAL, PREFIXED = 3, 4
ALLOW = 3


async def test_documented_acls_are_necessary_and_sufficient(managed_kafka, state_path):
    kafka, output = managed_kafka, f"out-{uuid.uuid4().hex[:8]}"
    topic = await create_filled_topic(kafka, generate_blobs(100))
    address = f"kafka://{kafka.USER}:{kafka.PASSWORD}@{kafka.listeners['SASL_PLAINTEXT']}"

    async def grant_permission(operation, resource_type, name, pattern_type=LITERAL):
        request = CreateAclsRequest(
            resource_type, name, pattern_type, f"User:{kafka.USER}", "*", operation, ALLOW
        )
        async with kafka.admin() as admin:
            assert (await admin._send_request(request)).creation_responses[0][0] == 0

    async def run_as_user(destination=output, **options):
        source, destination = (
            f"{address}/{name}?security_protocol=SASL_PLAINTEXT" for name in (topic, destination)
        )
        return await run_worker(source, state_path, assignments=destination, **UNTIL_IDLE, **options)

    async def wait_for_refusal(cause, **options):
        """An ACL takes effect a moment after it is acknowledged."""

        async def is_refused():
            with pytest.raises(UsageError) as raised:
                await run_as_user(**options)
            return cause in str(raised.value)

        await wait_until(is_refused, 30, cause)

    await wait_for_refusal("lacks the Read permission")
    await grant_permission(READ, TOPIC, topic)
    await wait_for_refusal(f"the Write permission on the topic {output}")
    await grant_permission(WRITE, TOPIC, output)
    await wait_for_refusal(f"the Create permission on the topic {output}")
    await grant_permission(CREATE, TOPIC, output)
    await wait_for_refusal("the Read permission on the consumer group drumlin-m-")
    await grant_permission(READ, GROUP, "drumlin-", PREFIXED)
    read_only = await kafka.create_topic()
    await grant_permission(READ, TOPIC, read_only)
    await wait_for_refusal(f"the Write permission on the topic {read_only}", destination=read_only)
    await run_as_user()
    assert len(await read_topic(kafka, output)) == 100


async def test_deleted_input_topic_is_an_error_and_is_not_created_again(managed_kafka, state_path):
    topic = await create_filled_topic(managed_kafka, generate_blobs(1000), partitions=2)
    task = asyncio.create_task(run_worker(managed_kafka.url(topic), state_path))
    await wait_for_event_count(state_path, 1000)
    await managed_kafka.delete_topic(topic)
    with pytest.raises(IncompatibleStateError, match=f"{topic} was deleted"):
        await asyncio.wait_for(task, 60)
    async with managed_kafka.admin() as admin:
        assert topic not in await admin.list_topics()


async def test_deleted_output_topic_is_created_again(managed_kafka, state_path):
    kafka = managed_kafka
    topic, output = await create_filled_topic(kafka, generate_blobs(1000)), await kafka.create_topic()

    async def has_assignments(expected_count):
        async with kafka.admin() as admin:
            exists = output in await admin.list_topics()
        return exists and len(await read_topic(kafka, output)) >= expected_count

    async with start_worker(
        kafka.url(topic), state_path, assignments=f"{kafka.url(output)}?request_timeout=2s"
    ):
        await wait_until(lambda: has_assignments(1000))
        await kafka.delete_topic(output)
        await produce_messages(kafka.bootstrap, topic, generate_blobs(5))
        await wait_until(lambda: has_assignments(5))


async def test_requests_stay_under_the_limit_with_several_partitions(managed_kafka, state_path, caplog):
    kafka = managed_kafka
    topic, output = await kafka.create_topic(partitions=6), await kafka.create_topic(partitions=6)
    messages = add_fields(generate_blobs(300), note=lambda index: "n" * 2000)
    for partition in range(6):
        await produce_messages(kafka.bootstrap, topic, messages, partition)
    await run_worker(
        kafka.url(topic), state_path, assignments=kafka.url(output), with_event=True, **UNTIL_IDLE
    )
    assert len(get_offsets(json.loads(record.value) for record in await read_topic(kafka, output))) == 1800
    assert "cannot reach" not in caplog.text


async def test_large_event_is_whole_unless_the_topic_refuses_it(kafka, managed_kafka, tmp_path):
    """The default topic answers with an error, and the managed broker closes the connection."""
    messages = add_fields(generate_blobs(50), note=lambda index: "n" * 1_500_000 * (index == 7))
    events = write_lines(tmp_path / "e.jsonl", [*messages, b"{" + b"\1" * 1_500_000 + b"}"])
    for server, config in [(kafka, {"max.message.bytes": 2**24}), (kafka, None), (managed_kafka, None)]:
        topics = {stream: await server.create_topic(config=config) for stream in ("assignments", "rejects")}
        addresses = {stream: f"{server.url(topic)}?request_timeout=2s" for stream, topic in topics.items()}
        await run_worker(events, tmp_path / f"{topics['rejects']}.db", with_event=True, **addresses)
        assignments, rejects = [
            {item["offset"]: item for item in (json.loads(r.value) for r in await read_topic(server, topic))}
            for topic in topics.values()
        ]
        expected_offsets = [] if config else [7, 50]
        assert len(assignments) == 50
        assert [offset for offset, item in assignments.items() if "event" not in item] == expected_offsets[:1]
        records = assignments | rejects
        assert [offset for offset, item in records.items() if item.get("truncated")] == expected_offsets
        assert len(rejects[50]["record"]) == (1_500_002 if config else 150_000)


async def produce_backdated_messages(kafka, topic, messages):
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap) as producer:
        for message in messages:
            await producer.send_and_wait(topic, message, timestamp_ms=int(time.time() - 3600) * 1000)


async def test_truncated_log_is_named_and_resumes_at_the_cut(managed_kafka, tmp_path):
    """After the cut, each topic gets another number of backdated records: none, fewer than it lost, and more.

    In the last topic they equal the lost ones, so that only the leader epoch shows the cut.
    """
    kafka, segment_sizes, new_counts = managed_kafka, {}, {}

    async def read_before_cut(new_count):
        topic = await create_filled_topic(kafka, generate_blobs(1000))
        segment = kafka.directory / "data" / f"{topic}-0" / f"{0:020d}.log"
        segment_sizes[segment], new_counts[topic] = segment.stat().st_size, new_count
        await produce_messages(kafka.bootstrap, topic, generate_blobs(25, 1)[:10])
        await run_worker(
            kafka.url(topic), tmp_path / f"{topic}.db", assignments=tmp_path / topic, **UNTIL_IDLE
        )

    await asyncio.gather(*map(read_before_cut, (0, 4, 25)))
    kafka.kill()
    for segment, size in segment_sizes.items():
        with segment.open("r+b") as file:
            file.truncate(size)
    kafka.start()

    async def read_after_cut(topic, new_count):
        source, state = kafka.url(topic), tmp_path / f"{topic}.db"
        await produce_backdated_messages(
            kafka, topic, generate_blobs(25, 1 if new_count > 10 else 2)[:new_count]
        )
        with pytest.raises(IncompatibleStateError, match=r"was truncated.* the last 10 offsets.*--resync"):
            await run_worker(source, state, **UNTIL_IDLE)
        await run_worker(source, state, assignments=tmp_path / topic, resync=True, **UNTIL_IDLE)
        assert (
            (await read_view(state)).events
            == len(get_offsets(read_records(tmp_path / topic)))
            == 1010 + new_count
        )

    await asyncio.gather(*map(read_after_cut, new_counts, new_counts.values(), strict=True))
