"""A failure here means that aiokafka has changed internally: adapt aiokafka_private.py."""

import asyncio
import re

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition

from drumlin.service.adapters.kafka.aiokafka_private import (
    RawRecordReader,
    commit_once,
    fill_batch,
    refresh_metadata,
    subscribe_pattern,
)

KEYS, VALUES = [b"a", b"b", b"c"], [b"1", b"2", b"3"]


async def test_filled_batch_equals_batch_from_public_api():
    producer = AIOKafkaProducer()
    filled, appended = producer.create_batch(), producer.create_batch()
    await producer.stop()
    fill_batch(filled, 7, KEYS, VALUES)
    for key, value in zip(KEYS, VALUES, strict=True):
        appended.append(timestamp=7, key=key, value=value)
    assert (filled.record_count(), filled._build()) == (appended.record_count(), appended._build())


async def test_raw_records_are_returned_only_on_request(kafka):
    topic = await kafka.create_topic()
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap) as producer:
        await producer.send_and_wait(topic, b"value", b"key")
    options = {"bootstrap_servers": kafka.bootstrap, "auto_offset_reset": "earliest"}
    for deserializer in (None, RawRecordReader()):
        async with AIOKafkaConsumer(topic, key_deserializer=deserializer, **options) as consumer:
            record = await consumer.getone()
        assert (record.offset, record.key, record.value) == (0, b"key", b"value")
        assert isinstance(record, ConsumerRecord) == (deserializer is None)


async def test_refresh_metadata_updates_partitions(kafka):
    async with AIOKafkaConsumer(bootstrap_servers=kafka.bootstrap) as consumer:
        topic = await kafka.create_topic(partitions=2)
        consumer.subscribe(pattern=topic)
        await refresh_metadata(consumer)
        assert consumer.partitions_for_topic(topic) == {0, 1}


async def test_single_commit_reaches_the_group(kafka):
    topic = await kafka.create_topic()
    options = {"bootstrap_servers": kafka.bootstrap, "group_id": topic, "enable_auto_commit": False}
    async with AIOKafkaConsumer(topic, **options) as consumer:
        await commit_once(consumer, {TopicPartition(topic, 0): 7})
        assert await consumer.committed(TopicPartition(topic, 0)) == 7


async def test_request_for_a_missing_topic_does_not_narrow_a_pattern(kafka):
    topic = await kafka.create_topic()
    async with AIOKafkaConsumer(bootstrap_servers=kafka.bootstrap) as consumer:
        subscribe_pattern(consumer, re.compile(topic), None)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(consumer.end_offsets([TopicPartition("deleted", 0)]), 0.3)
        await refresh_metadata(consumer)
        assert consumer.subscription() == {topic}
