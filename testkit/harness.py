"""Worker processes, generated messages, and access to Kafka topics and stored models."""

import asyncio
import re
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from drumlin.models.persistence import codec
from drumlin.service.adapters.stores import open_store
from drumlin.service.core.errors import UnavailableError
from drumlin.service.core.ports import Table

RECORDS_PER_BATCH = 2000
KEY_FIELD = "device"


class DrumlinProcess:
    """One `drumlin` command, with its output in a log file."""

    def __init__(self, arguments: Sequence[Any], log: Path, module: str = "drumlin.service.cli") -> None:
        self.log = log
        with log.open("ab") as file:
            command = [sys.executable, "-m", module, *map(str, arguments)]
            self.popen = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)

    @property
    def output(self) -> str:
        return self.log.read_text()

    def read_memory_mb(self, field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.popen.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024

    async def wait(self, timeout: float = 120) -> int:
        await wait_until(lambda: self.popen.poll() is not None, timeout, "a worker to exit")
        return self.popen.returncode

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()


async def wait_until(
    condition: Callable[[], Any | Awaitable[Any]], timeout: float = 90, description: str = ""
) -> Any:
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        result = condition()
        if result := (await result if asyncio.iscoroutine(result) else result):
            return result
        await asyncio.sleep(0.05)
    raise TimeoutError(f"timed out after {timeout:g} s waiting for {description or 'a condition'}")


def encode_points(points: np.ndarray) -> list[bytes]:
    row = msgspec.defstruct("Row", [f"x{column}" for column in range(points.shape[1])])
    return (
        msgspec.json.Encoder().encode_lines(map(row, *points.round(4).T.tolist(), strict=True)).splitlines()
    )


def add_keys(messages: list[bytes], keys: np.ndarray) -> list[bytes]:
    start = b'{"%s":"d%%d",%%s' % KEY_FIELD.encode()
    return [start % (key, message[1:]) for key, message in zip(keys.tolist(), messages, strict=True)]


def sample_blobs(
    rng: np.random.Generator, count: int, clusters: int = 5, width: int = 4
) -> tuple[np.ndarray, np.ndarray]:
    """Return points from well-separated blobs with fixed centers, and the label of each."""
    labels = rng.integers(clusters, size=count)
    centers = np.random.default_rng(0).permuted(np.tile(np.arange(clusters) * 12.0, (width, 1)), axis=1).T
    return centers[labels] + rng.normal(size=(count, width)), labels


async def produce_messages(
    bootstrap: str, topic: str, messages: Sequence[bytes | None], partitions: Any = 0, **options: Any
) -> None:
    """`partitions` is one partition for all the messages, or one for each."""
    partitions = np.broadcast_to(partitions, len(messages))
    producer = AIOKafkaProducer(
        bootstrap_servers=bootstrap, enable_idempotence=True, max_batch_size=2**20, **options
    )
    async with producer:
        futures = []
        for partition in np.unique(partitions).tolist():
            rows = np.flatnonzero(partitions == partition).tolist()
            for start in range(0, len(rows), RECORDS_PER_BATCH):
                batch = producer.create_batch()
                for row in rows[start : start + RECORDS_PER_BATCH]:
                    assert batch.append(timestamp=None, key=None, value=messages[row])
                futures.append(await producer.send_batch(batch, topic, partition=partition))
        await asyncio.gather(*futures)


async def consume_records(bootstrap: str, topic: str) -> AsyncIterator[list[Any]]:
    """Yield lists of the topic's records, up to its current end."""
    async with AIOKafkaConsumer(topic, bootstrap_servers=bootstrap, auto_offset_reset="earliest") as consumer:
        partitions = [TopicPartition(topic, partition) for partition in consumer.partitions_for_topic(topic)]
        for partition, end in (await consumer.end_offsets(partitions)).items():
            while await consumer.position(partition) < end:
                yield (await consumer.getmany(partition, timeout_ms=1000, max_records=20_000)).get(
                    partition, []
                )


async def read_table(state: str, name: str, table: Table) -> dict[str, Any]:
    """Return one decoded table of a model. It is empty while the store is unreachable."""
    try:
        store = await open_store(state, create=False)
        try:
            entries = (await store.read_tables(name, [table]))[table]
        finally:
            await store.close()
    except UnavailableError:
        return {}
    return {key: codec.loads(value) for key, value in entries.items()}


async def count_read_events(state: str, name: str) -> int:
    return sum(position["offset"] for position in (await read_table(state, name, Table.POSITIONS)).values())
