"""Fixture archives, and the operations that both their generator and their tests perform."""

import io
import json
import tarfile
from pathlib import Path

import msgspec
from aiokafka import AIOKafkaProducer

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
SOURCE_NAME = "stored-state-events"  # The topic or stream. The manifest records it.
PARTITION_COUNT = 2


def write_archive(path, files):
    with tarfile.open(path, "w:xz", preset=9) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def read_archive(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def dump_redis(client):
    """Serialize every key. RDB files are not portable between server versions."""
    return msgspec.msgpack.encode(
        {
            key: client.hgetall(key) if client.type(key) == b"hash" else sorted(client.smembers(key))
            for key in sorted(client.keys("drumlin:*"))
        }
    )


def restore_redis(client, dump):
    for key, value in msgspec.msgpack.decode(dump).items():
        if isinstance(value, dict):
            client.hset(key, mapping=value)
        else:
            client.sadd(key, *value)


def append_to_stream(client, lines):
    """Entry ids are sequential, so a stream that is built again matches a stored position."""
    first_id = client.xlen(SOURCE_NAME) + 1
    pipeline = client.pipeline(transaction=False)
    for entry_id, line in enumerate(lines, first_id):
        pipeline.xadd(SOURCE_NAME, {"data": line}, id=f"{entry_id}-0")
    pipeline.execute()


async def append_to_topic(kafka, lines):
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap, linger_ms=50) as producer:
        for index, line in enumerate(lines):
            await producer.send(SOURCE_NAME, line, partition=index % PARTITION_COUNT)


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def summarize_history(clusterer):
    """The ids and changes of a `PeakClusterer` or `CategoricalClusterer`, as JSON types."""
    changes = [[change.kind, list(change.clusters), change.event] for change in clusterer.changes]
    mentioned_ids = sorted({cluster for _, clusters, _ in changes for cluster in clusters})
    return {
        "clusters": sorted(clusterer.clusters),
        "dormant": sorted(clusterer.dormant),
        "changes": changes,
        "resolved": [[cluster, clusterer.resolve(cluster)] for cluster in mentioned_ids],
        "n_events": clusterer.n_events,
    }
