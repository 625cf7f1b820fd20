"""One run under faults, and the audit of it."""

import asyncio
import itertools
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from drumlin.models.persistence import codec
from drumlin.service.core.ports import Table
from testkit.chaos.avro_encoder import AvroEncoder
from testkit.harness import (
    KEY_FIELD,
    DrumlinProcess,
    add_keys,
    consume_records,
    count_read_events,
    encode_points,
    produce_messages,
    read_table,
    sample_blobs,
    wait_until,
)
from testkit.servers import Kafka, Redis
from testkit.servers.kafka_cluster import KafkaCluster
from testkit.servers.redis_groups import RedisCluster, SentinelRedis
from testkit.servers.schema_registry import SchemaRegistry

MODEL_NAME = "chaos"
STREAM_KEY = f"{{{MODEL_NAME}}}:assignments"  # In the hash slot of the model's keys.
FEATURE_COUNT = 4
INITIAL_EVENTS = 2000  # A whole warm-up, so that no timeout ends it.
INVALID_EVENT_INTERVAL = 1009
SESSION_TIMEOUT_SECONDS = 3  # Shorter than the default, so that hundreds of takeovers fit in minutes.

Fault = Callable[["Trial"], Awaitable[None]]
type RedisService = Redis | SentinelRedis | RedisCluster


class Assignment(msgspec.Struct):
    partition: int
    offset: int
    cluster: int


@dataclass
class Audit:
    events: int
    faults: Counter[str]
    lost: int
    learned_twice: int
    miscounted_rejects: int
    missing_from_kafka: int
    missing_from_file: int
    missing_from_stream: int | None  # None without a Redis stream as a destination.
    partial_lines: int
    duplicates: int
    unexpected_exits: int
    state_identical: bool | None  # None with several partitions, whose merge order may vary.

    @property
    def passed(self) -> bool:
        error_counts = (
            self.lost,
            self.learned_twice,
            self.miscounted_rejects,
            self.missing_from_kafka,
            self.missing_from_file,
            self.missing_from_stream,
            self.partial_lines,
            self.unexpected_exits,
        )
        return not any(error_counts) and self.state_identical is not False


class Trial:
    def __init__(
        self,
        kafka: Kafka | KafkaCluster,
        redis: RedisService,
        directory: Path,
        seed: int,
        partitions: int,
        workers: int,
        non_atomic: bool = False,
        keys: int = 0,
        stream_redis: RedisService | None = None,
        registry: SchemaRegistry | None = None,
    ) -> None:
        """`redis` is the store. Assignments also go to `stream_redis`. With `registry`, events are Avro."""
        self.kafka, self.redis, self.stream_redis, self.registry = kafka, redis, stream_redis, registry
        self.avro_encoder = registry and AvroEncoder(registry, FEATURE_COUNT, has_keys=keys > 0)
        self.rng = np.random.default_rng(seed)
        self.workers: list[DrumlinProcess] = []
        self.output_file = directory / "assignments.jsonl"
        self._directory = directory
        self._partition_count, self._worker_count = partitions, workers
        self._key_count = keys
        self._module = "testkit.chaos.non_atomic_worker" if non_atomic else "drumlin.service.cli"
        self._log_numbers = itertools.count()
        self._is_valid: list[list[bool]] = [[] for _ in range(partitions)]
        self._batch_size = INITIAL_EVENTS
        self._sent_count = self._unexpected_exits = 0

    async def run_faults(
        self, faults: Sequence[Fault], events: int, log_progress: Callable[[str], None] = print
    ) -> Audit:
        self.topic = await self.kafka.create_topic(partitions=self._partition_count)
        self.output_topic = await self.kafka.create_topic(partitions=self._partition_count)
        try:
            await self.send_events()
            for _ in range(self._worker_count):
                self.start_worker()
            await self.wait_until_caught_up()
            for index, fault in enumerate(faults):
                started = time.monotonic()
                self._batch_size = max(
                    100, math.ceil((events - self._sent_count) / (len(faults) - index) / 1.6)
                )
                for worker in self.workers:
                    await self.wait_until_joined(worker)
                await fault(self)
                await self.wait_until_caught_up()
                log_progress(
                    f"{index + 1:4} {fault.__name__:22} {self._sent_count:10,} events "
                    f"{time.monotonic() - started:5.1f} s"
                )
            self._batch_size = max(100, events - self._sent_count)
            await self.send_events()
            await self.wait_until_caught_up()
            for worker in self.workers:
                await self.stop_worker(worker)
        finally:
            for worker in self.workers:
                worker.kill()
        await self._run_to_completion(self.redis.url, *self._get_output_options())
        return await self._audit_result(Counter(fault.__name__ for fault in faults))

    async def send_events(self) -> None:
        """Send a batch, and return at a random point of its processing."""
        points = sample_blobs(self.rng, self._batch_size, width=FEATURE_COUNT)[0]
        keys = self.rng.integers(self._key_count, size=len(points)) if self._key_count else None
        if self.avro_encoder:
            messages = self.avro_encoder.encode_points(points, keys)
        else:
            messages = encode_points(points) if keys is None else add_keys(encode_points(points), keys)
        partitions = self.rng.integers(self._partition_count, size=len(messages))
        for row, partition in enumerate(partitions.tolist()):
            self._is_valid[partition].append(
                is_valid := (self._sent_count + row + 1) % INVALID_EVENT_INTERVAL != 0
            )
            messages[row] = messages[row] if is_valid else messages[row][:-3]
        await produce_messages(self.kafka.bootstrap, self.topic, messages, partitions)
        self._sent_count += len(messages)
        await asyncio.sleep(self.rng.uniform(0, 0.15))

    async def wait_until_caught_up(self) -> None:
        async def is_done() -> bool:
            for worker in [worker for worker in self.workers if worker.popen.poll() is not None]:
                # Starting while a server is unreachable fails at once, by design. Any other exit is a fault.
                self._unexpected_exits += worker.popen.returncode != 3 or "consumer group" in worker.output
                self.replace_worker(worker)
            read_count = await count_read_events(self.redis.url, MODEL_NAME)
            return read_count >= self._sent_count and not await read_table(
                self.redis.url, MODEL_NAME, Table.INBOX
            )

        await wait_until(is_done, 180, "the workers to catch up")

    async def wait_until_joined(self, worker: DrumlinProcess) -> None:
        await wait_until(
            lambda: "consumer group" in worker.output or worker.popen.poll() is not None,
            180,
            "a worker to start",
        )

    def choose_worker(self) -> DrumlinProcess:
        return self.workers[self.rng.integers(len(self.workers))]

    async def choose_broker(self) -> Kafka:
        """In a cluster, return the leader of an input partition."""
        if isinstance(self.kafka, Kafka):
            return self.kafka
        leaders = await wait_until(self._list_leaders, description="a partition to have a leader")
        return self.kafka.brokers[self.rng.choice(leaders)]

    def find_store_primary(self) -> Redis:
        return _find_primary(self.redis)

    def get_redis_service[Service](self, service_type: type[Service]) -> Service:
        return next(item for item in (self.redis, self.stream_redis) if isinstance(item, service_type))

    def start_worker(self) -> DrumlinProcess:
        self.workers.append(
            self._start_process(self.redis.url, *self._get_output_options(), module=self._module)
        )
        return self.workers[-1]

    def replace_worker(self, worker: DrumlinProcess) -> None:
        worker.kill()
        self.workers.remove(worker)
        self.start_worker()

    async def stop_worker(self, worker: DrumlinProcess) -> None:
        await self.wait_until_joined(worker)
        worker.popen.terminate()
        self._unexpected_exits += await worker.wait(20) != 0

    async def _list_leaders(self) -> list[int]:
        return [node for node in (await self.kafka.get_leaders(self.topic)).values() if node >= 0]

    def _get_output_options(self) -> list[str]:
        addresses = [self.kafka.url(self.output_topic), self.output_file]
        addresses += [f"{self.stream_redis.url}?stream={STREAM_KEY}"] if self.stream_redis else []
        return [f"--assignments={address}" for address in addresses]

    def _start_process(
        self, state: str, *options: str, module: str = "drumlin.service.cli"
    ) -> DrumlinProcess:
        source = f"{self.kafka.url(self.topic)}?session_timeout={SESSION_TIMEOUT_SECONDS}s"
        arguments = ["run", source, "--name", MODEL_NAME, "--state", state, "--report-every", "2s", *options]
        arguments += ["--by", KEY_FIELD] if self._key_count else []
        arguments += ["--schema-registry", self.registry.url] if self.registry else []
        return DrumlinProcess(arguments, self._directory / f"worker-{next(self._log_numbers)}.log", module)

    async def _run_to_completion(self, state: str, *options: str) -> None:
        self._unexpected_exits += (
            await self._start_process(state, "--until-idle", "1s", *options).wait(600) != 0
        )

    async def _audit_result(self, faults: Counter[str]) -> Audit:
        is_valid = [np.array(mask, dtype=bool) for mask in self._is_valid]
        expected = int(sum(mask.sum() for mask in is_valid))
        states = await read_table(self.redis.url, MODEL_NAME, Table.SNAPSHOTS)
        counts = [state["engine"]["model"]["counts"] for state in states.values()]
        learned, rejected = (sum(item[name] for item in counts) for name in ("accepted", "rejected"))
        in_kafka, in_file, in_stream = (
            [np.zeros(len(mask), np.int64) for mask in is_valid] for _ in range(3)
        )
        decode, partial_count = msgspec.json.Decoder(Assignment).decode, 0
        async for records in consume_records(self.kafka.bootstrap, self.output_topic):
            for assignment in (decode(record.value) for record in records):
                in_kafka[assignment.partition][assignment.offset] += 1
        for assignment in map(decode, _read_stream(self.stream_redis) if self.stream_redis else ()):
            in_stream[assignment.partition][assignment.offset] += 1
        with self.output_file.open("rb") as file:
            for line in file:
                try:
                    assignment = decode(line)
                    in_file[assignment.partition][assignment.offset] += 1
                except msgspec.DecodeError:
                    partial_count += 1

        def count_missing(counts: list[np.ndarray]) -> int:
            return int(sum((mask & (count == 0)).sum() for mask, count in zip(is_valid, counts, strict=True)))

        identical = None
        if self._partition_count == 1 and not self._key_count:
            reference_state = str(self._directory / "reference.db")
            await self._run_to_completion(reference_state)
            identical = codec.dumps(states[""]["engine"]["model"]) == codec.dumps(
                (await read_table(reference_state, MODEL_NAME, Table.SNAPSHOTS))[""]["engine"]["model"]
            )
        return Audit(
            events=self._sent_count,
            faults=faults,
            lost=max(0, expected - learned),
            learned_twice=max(0, learned - expected),
            miscounted_rejects=abs(self._sent_count - expected - rejected),
            missing_from_kafka=count_missing(in_kafka),
            missing_from_file=count_missing(in_file),
            missing_from_stream=count_missing(in_stream) if self.stream_redis else None,
            partial_lines=partial_count,
            duplicates=int(sum(np.maximum(count - 1, 0).sum() for count in in_kafka)),
            unexpected_exits=self._unexpected_exits,
            state_identical=identical,
        )


def _find_primary(service: RedisService) -> Redis:
    if isinstance(service, RedisCluster):
        return service.find_primary(STREAM_KEY)
    return service.primary if isinstance(service, SentinelRedis) else service


def _read_stream(service: RedisService) -> Iterator[bytes]:
    client, start = _find_primary(service).create_client(), "-"
    while entries := client.xrange(STREAM_KEY, start, count=20_000):
        yield from (fields[b"data"] for _, fields in entries)
        start = b"(" + entries[-1][0]
