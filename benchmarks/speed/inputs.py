"""Generated events with known groups, as arrays, dicts, messages and topics."""

import asyncio

import msgspec
import numpy as np
from aiokafka import AIOKafkaProducer

FEATURES = 8
CLUSTERS = 8
PARTITIONS = 6
CENTER_SPREAD = 5.0
MIN_GAP = 8.0  # Between centres, in standard deviations: every method here can be right.
MESSAGES_PER_BATCH = 500


def generate_blobs(seed, events, features=FEATURES, clusters=CLUSTERS, drift=0.0):
    """Rows and their groups. Each centre travels `drift` standard deviations in 100,000 events."""
    rng = np.random.default_rng(seed)
    centers, spread = [], CENTER_SPREAD
    while len(centers) < clusters:
        center = rng.normal(0, spread, features)
        if all(np.linalg.norm(center - other) >= MIN_GAP for other in centers):
            centers.append(center)
        else:
            spread *= 1.02
    velocity = rng.normal(size=features)
    velocity *= drift / 100_000 / np.linalg.norm(velocity)
    groups_rng, noise_rng = rng.spawn(2)
    groups = groups_rng.integers(clusters, size=events)
    rows = noise_rng.standard_normal((events, features))
    rows += np.array(centers)[groups]
    if drift:
        rows += np.arange(events)[:, None] * velocity
    return rows.round(6, out=rows), groups


def list_field_names(features=FEATURES):
    return [f"field_{index}" for index in range(features)]


def to_dicts(rows):
    keys = list_field_names(rows.shape[1])
    return [dict(zip(keys, row, strict=True)) for row in rows.tolist()]


def to_messages(rows):
    starts = range(0, len(rows), 10_000)
    return [
        msgspec.json.encode(event) for start in starts for event in to_dicts(rows[start : start + 10_000])
    ]


def join_lines(messages):
    return b"\n".join([*messages, b""])


def create_producer(kafka):
    return AIOKafkaProducer(bootstrap_servers=kafka.bootstrap, max_batch_size=512 << 10)


async def send_batch(client, topic, partition, messages):
    """Queue one batch, and return the future of its delivery."""
    batch = client.create_batch()
    for message in messages:
        assert batch.append(key=None, value=message, timestamp=None), "the batch is full"
    return await client.send_batch(batch, topic, partition=partition)


def create_filled_topic(kafka, messages):
    """Create a topic in which each event's index is `offset * PARTITIONS + partition`."""

    async def fill_topic():
        topic = await kafka.create_topic(partitions=PARTITIONS)
        stride = MESSAGES_PER_BATCH * PARTITIONS
        async with create_producer(kafka) as client:
            deliveries = [
                await send_batch(
                    client, topic, partition, messages[start + partition : start + stride : PARTITIONS]
                )
                for start in range(0, len(messages), stride)
                for partition in range(PARTITIONS)
            ]
            await asyncio.gather(*deliveries)
        return topic

    return asyncio.run(fill_topic())
