"""Time from producing an event to reading its assignment, and what an idle worker costs."""

import asyncio
import gc
import itertools
import math
import time

import numpy as np
import psutil
from aiokafka import AIOKafkaConsumer

from benchmarks.speed import datasets, inputs
from benchmarks.speed.commands import build_worker_arguments, decode_assignment
from benchmarks.speed.context import format_rounded, format_table
from benchmarks.speed.processes import start_drumlin
from drumlin.service.adapters.kafka.aiokafka_private import RawRecordReader, fill_batch

LOW_RATE = 50
TICK_SECONDS = 0.02
WARMUP_RATE = 5000
WARMUP_SECONDS = 3
BACKLOG_BYTES, BACKLOG_SECONDS = 150 * 2**20, 0.1
MAX_BATCH_BYTES = 400 * 2**10  # Of messages. The producer allows 512 KiB, with their framing.
LAST_REPORT_SECONDS = 33  # The last events get their report within the default period. That is not idling.
TIMEOUT_SECONDS = 180


class LatencyProbe:
    """Sends to one partition after another, and times the assignments that come back.

    It shares the cores with the worker, so it minimizes the work for each event: batches are built
    beforehand and sent repeatedly, and only the ends of a fetch are decoded.
    """

    def __init__(self, producer, consumer, topic, messages):
        self._producer, self._consumer, self._topic = producer, consumer, topic
        self._messages = messages
        self._max_batch_size, byte_offsets = inputs.MESSAGES_PER_BATCH, np.cumsum([0, *map(len, messages)])
        while (size := self._max_batch_size) > 1 and any(
            byte_offsets[size:] - byte_offsets[:-size] > MAX_BATCH_BYTES
        ):
            self._max_batch_size //= 2
        self._partitions = itertools.cycle(range(inputs.PARTITIONS))
        self._sent = [[] for _ in range(inputs.PARTITIONS)]  # (time, events), in the order of offsets.
        self._received = [[] for _ in range(inputs.PARTITIONS)]

    async def measure_latencies(self, rate, seconds):
        per_tick = max(1, int(rate * TICK_SECONDS))
        batches_per_tick = math.ceil(per_tick / self._max_batch_size)
        ticks, size = int(seconds / TICK_SECONDS), per_tick // batches_per_tick
        batches = self._build_batches(size, min(ticks * batches_per_tick, len(self._messages) // size))
        async with asyncio.timeout(seconds + TIMEOUT_SECONDS):
            await asyncio.gather(
                self._send_batches(itertools.cycle(batches), ticks, batches_per_tick),
                self._receive_assignments(ticks * batches_per_tick * size),
            )
        return _take_event_times(self._received) - _take_event_times(self._sent)

    def _build_batches(self, size, count):
        batches = [self._producer.create_batch() for _ in range(count)]
        for number, batch in enumerate(batches):
            fill_batch(batch, None, [None] * size, self._messages[number * size : (number + 1) * size])
        return batches

    async def _send_batches(self, batches, ticks, batches_per_tick):
        start = time.monotonic()
        for tick in range(ticks):
            # Timed from when it was due, so that falling behind counts as latency.
            due = start + tick * TICK_SECONDS
            await asyncio.sleep(due - time.monotonic())
            for batch in itertools.islice(batches, batches_per_tick):
                partition = next(self._partitions)
                self._sent[partition].append((due, batch.record_count()))
                await self._producer.send_batch(batch, self._topic, partition=partition)

    async def _receive_assignments(self, events):
        while events > 0:
            fetched = await self._consumer.getmany(timeout_ms=1000)
            now = time.monotonic()
            for (_, partition), records in fetched.items():
                for record in (records[0], records[-1]):
                    assignment = decode_assignment(record.value)
                    assert (assignment.partition, assignment.offset) == (partition, record.offset), (
                        "input and output offsets differ"
                    )
                self._received[partition].append((now, len(records)))
                events -= len(records)


def _take_event_times(runs_by_partition):
    """Return one time for each event, and clear the lists."""
    times, counts = zip(*itertools.chain(*runs_by_partition), strict=True)
    for runs in runs_by_partition:
        runs.clear()
    return np.repeat(times, counts)


async def _measure_full_rate(context, probe, process, messages):
    """Return the worker's events per CPU-second on a backlog."""
    event_count = context.scale_count(BACKLOG_BYTES / np.mean(list(map(len, messages))))
    start = sum(process.cpu_times()[:2])
    latencies = await probe.measure_latencies(event_count / BACKLOG_SECONDS, BACKLOG_SECONDS)
    return len(latencies) / (sum(process.cpu_times()[:2]) - start)


async def _measure_idle_row(context, process):
    await asyncio.sleep(LAST_REPORT_SECONDS)
    process.cpu_percent()
    await asyncio.sleep(context.scale_seconds(20))
    return ["An idle worker", f"{process.cpu_percent():.1f}% of a core", "1%"]


async def _measure_rows(context, dataset, process, source, destination, measures_low_load):
    async with (
        inputs.create_producer(context.kafka) as producer,
        AIOKafkaConsumer(
            destination,
            bootstrap_servers=context.kafka.bootstrap,
            auto_offset_reset="earliest",
            key_deserializer=RawRecordReader(),
        ) as consumer,
    ):
        probe = LatencyProbe(producer, consumer, source, dataset.events)
        await probe.measure_latencies(WARMUP_RATE, WARMUP_SECONDS)
        rates = {"half of full speed": await _measure_full_rate(context, probe, process, dataset.events) / 2}
        rates |= {"a low rate": LOW_RATE} if measures_low_load else {}
        gc.disable()  # A collection here would be timed as the worker's delay.
        rows = []
        for name, rate in rates.items():
            latencies = await probe.measure_latencies(rate, context.scale_seconds(20))
            median, p99 = np.quantile(latencies, [0.5, 0.99]) * 1000
            description = f"Produce to assignment, {dataset.name}, {name} ({format_rounded(rate)} a second)"
            rows.append([description, f"median {median:.0f} ms, 99th percentile {p99:.0f} ms", "250 ms"])
        gc.enable()
    return [*rows, await _measure_idle_row(context, process)] if measures_low_load else rows


def _measure_dataset(context, dataset, measures_low_load=False):
    topics = [asyncio.run(context.kafka.create_topic(partitions=inputs.PARTITIONS)) for _ in range(2)]
    with start_drumlin(context, *build_worker_arguments(context, context.generate_name(), *topics)) as worker:
        process = psutil.Process(worker.pid)
        return asyncio.run(_measure_rows(context, dataset, process, *topics, measures_low_load))


def measure_table(context):
    """Each input is sent in a loop. With `--data`, only its JSON logs are measured."""
    rows = []
    if not context.data_directory:
        messages = inputs.to_messages(inputs.generate_blobs(context.seed, context.scale_count(200_000))[0])
        rows += _measure_dataset(context, datasets.Dataset("8 numbers", messages), measures_low_load=True)
    for dataset in datasets.load_json_logs(context, 100_000):
        rows += _measure_dataset(context, dataset)
    return format_table(["Latency and idling", "Measured", "Target"], rows)
