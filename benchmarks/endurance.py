"""A long run from Kafka to Redis, with the worker's memory and Redis's size measured as it goes."""

import argparse
import asyncio
import tempfile
from pathlib import Path

import numpy as np

from drumlin.service.core.ports import Table
from testkit.harness import (
    DrumlinProcess,
    count_read_events,
    encode_points,
    produce_messages,
    read_table,
    sample_blobs,
    wait_until,
)
from testkit.servers import Kafka, Redis

PARTITIONS = 6
BATCH_EVENTS = 500_000
MEASUREMENT_COUNT = 10
RETENTION = {"retention.bytes": 2**27, "segment.bytes": 2**26}  # For the output, which nobody reads.


async def measure_memory(kafka: Kafka, redis: Redis, directory: Path, events: int) -> None:
    topic, output = (
        await kafka.create_topic(partitions=PARTITIONS),
        await kafka.create_topic(config=RETENTION),
    )
    rng = np.random.default_rng(0)
    arguments = ["run", kafka.url(topic), "--name", "m", "--state", redis.url, "--report-every", "5s"]
    worker = DrumlinProcess(
        [*arguments, "--assignments", kafka.url(output), "--reports", kafka.url(output)], directory / "log"
    )
    print(f"{'events':>12} {'worker MB':>10} {'peak MB':>8} {'Redis MB':>9}")
    try:
        for measurement in range(1, MEASUREMENT_COUNT + 1):
            for start in range(0, events // MEASUREMENT_COUNT, BATCH_EVENTS):
                count = min(BATCH_EVENTS, events // MEASUREMENT_COUNT - start)
                messages = encode_points(sample_blobs(rng, count, clusters=8, width=8)[0])
                await produce_messages(kafka.bootstrap, topic, messages, rng.integers(PARTITIONS, size=count))
            sent_count = measurement * (events // MEASUREMENT_COUNT)

            async def is_done(sent_count: int = sent_count) -> bool:
                await asyncio.sleep(0.5)
                return await count_read_events(redis.url, "m") >= sent_count and not await read_table(
                    redis.url, "m", Table.OUTBOX
                )

            await wait_until(is_done, 900, "the worker to catch up")
            redis_mb = redis.create_client().info("memory")["used_memory"] / 2**20
            current_mb, peak_mb = worker.read_memory_mb(), worker.read_memory_mb("VmHWM")
            print(f"{sent_count:12,} {current_mb:10.0f} {peak_mb:8.0f} {redis_mb:9.1f}", flush=True)
        worker.popen.terminate()
        await worker.wait()
        print(f"{(await read_table(redis.url, 'm', Table.VIEWS))['']['events']:,} events learned")
    finally:
        worker.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000_000)
    with (
        tempfile.TemporaryDirectory() as kafka_directory,
        tempfile.TemporaryDirectory() as redis_directory,
        Kafka(Path(kafka_directory)) as kafka,
        Redis(Path(redis_directory)) as redis,
    ):
        asyncio.run(measure_memory(kafka, redis, Path(redis_directory), parser.parse_args().events))


if __name__ == "__main__":
    main()
