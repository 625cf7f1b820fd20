"""Several workers against one: agreement, CPU for each event, takeover, and many keys."""

import argparse
import asyncio
import itertools
import os
import signal
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

import msgspec
import numpy as np
from sklearn.metrics import adjusted_rand_score

from drumlin.service.core.ports import Table
from testkit.chaos.trial import Assignment
from testkit.harness import (
    KEY_FIELD,
    DrumlinProcess,
    add_keys,
    count_read_events,
    encode_points,
    produce_messages,
    sample_blobs,
    wait_until,
)
from testkit.servers import Kafka, Redis

PARTITIONS = 12
TICK_SECONDS = 0.1
BACKLOG_EVENTS = 2_000_000  # Events sent at a time where CPU is measured.
REDIS_LOAD = 0.7  # Of its one core. Past that, commits would queue.
BANDWIDTH = 0.5
SHUFFLE_WINDOW_ROWS = 100  # Copies of a row are spread over this many rows, so that they do not form a burst.


def read_cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def suspend_workers(workers: list[DrumlinProcess]) -> Iterator[None]:
    """Events sent inside the block reach the workers as one backlog."""
    for worker in workers:
        worker.popen.send_signal(signal.SIGSTOP)
    yield
    for worker in workers:
        worker.popen.send_signal(signal.SIGCONT)


@dataclass
class Testbed:
    kafka: Kafka
    redis: Redis
    directory: Path

    @asynccontextmanager
    async def start_workers(
        self, topic: str, worker_count: int, *options: object, session: str = "10s"
    ) -> AsyncIterator[list[DrumlinProcess]]:
        """Workers on a new model named after the topic, once each has its partitions."""
        arguments = [
            "run",
            f"{self.kafka.url(topic)}?session_timeout={session}",
            "--state",
            self.redis.url,
            *options,
        ]
        workers = [
            DrumlinProcess(arguments, self.directory / f"{topic}-{number}.log")
            for number in range(worker_count)
        ]
        try:
            await wait_until(
                lambda: len(self.read_lease_tokens(topic)) == worker_count,
                180,
                "the workers to share the partitions",
            )
            yield workers
        finally:
            for worker in workers:
                worker.kill()

    def read_lease_tokens(self, topic: str) -> set[bytes]:
        return {
            owner.split(b".")[0] for owner in self.redis.create_client().hvals(f"drumlin:{{{topic}}}:owners")
        }

    async def wait_until_finished(
        self, topic: str, events: int, workers: Sequence[DrumlinProcess] = ()
    ) -> None:
        async def is_done() -> bool:
            for worker in workers:
                assert worker.popen.poll() is None, f"exit code {worker.popen.returncode}:\n{worker.output}"
            pending_tables = [f"drumlin:{{{topic}}}:{table}" for table in (Table.INBOX, Table.OUTBOX)]
            await asyncio.sleep(0.2)
            return await count_read_events(
                self.redis.url, topic
            ) >= events and not self.redis.create_client().exists(*pending_tables)

        await wait_until(is_done, 1800, "the workers to finish")


def generate_drift(
    rng: np.random.Generator, count: int, turns: float, slide: float
) -> tuple[np.ndarray, np.ndarray]:
    """Four clusters that circle a centre, which itself slides."""
    labels, progress = rng.integers(4, size=count), np.linspace(0, 1, count)
    angles = 2 * np.pi * (labels / 4 + turns * progress)
    centers = 8 * np.column_stack([np.cos(angles), np.sin(angles)]) + slide * progress[:, None]
    return centers + rng.normal(size=(count, 2)), labels


def read_labeled_csv(
    path: Path, count: int, rng: np.random.Generator, ordered: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A CSV whose last column is the label, lengthened by drawing rows again with noise.

    The noise is scaled to each cluster's own spread. With less, copies of a row would be a cluster.
    """
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    points, labels = table[:, :-1], table[:, -1].astype(int)
    spreads = np.zeros_like(points)
    for label in np.unique(labels):
        # Differences between neighbours leave drift out.
        spreads[labels == label] = np.diff(points[labels == label], axis=0).std(axis=0) / np.sqrt(2)
    rows = rng.integers(len(table), size=count)
    if ordered:
        rows = rows[np.argsort(rows + rng.uniform(0, SHUFFLE_WINDOW_ROWS, count))]
    return points[rows] + BANDWIDTH * spreads[rows] * rng.normal(size=(count, points.shape[1])), labels[rows]


async def measure_agreement(testbed: Testbed, options: argparse.Namespace) -> None:
    rng, count = np.random.default_rng(options.seed), options.events or 100_000
    streams = {path.name: read_labeled_csv(path, count, rng, False) for path in options.blobs}
    streams |= {path.name: read_labeled_csv(path, count, rng, True) for path in options.drift}
    streams = streams or {
        "5 blobs": sample_blobs(rng, count),
        "15 blobs": sample_blobs(rng, count, clusters=15, width=2),
        "circling": generate_drift(rng, count, turns=0.5, slide=0),
        "sliding": generate_drift(rng, count, turns=0, slide=20),
    }
    print(f"{'stream':28} {'partitioning':13} {'1 worker':>9} {'3 workers':>10}")
    for name, (points, labels) in streams.items():
        for partitioning, partitions in (
            ("random", rng.integers(PARTITIONS, size=count)),
            ("by cluster", labels % PARTITIONS),
        ):
            one, three = await _score_worker_counts(
                testbed, encode_points(points), labels, partitions, options.rate
            )
            print(f"{name:28} {partitioning:13} {one:9.3f} {three:10.3f}", flush=True)


async def _score_worker_counts(
    testbed: Testbed, messages: list[bytes], labels: np.ndarray, partitions: np.ndarray, rate: int
) -> list[float]:
    """The ARI of one worker and of three, each with a topic of its own that is fed at `rate`."""
    topics = [await testbed.kafka.create_topic(partitions=PARTITIONS) for _ in range(2)]
    files = [testbed.directory / f"{topic}.jsonl" for topic in topics]
    async with (
        testbed.start_workers(topics[0], 1, "--assignments", files[0]) as one,
        testbed.start_workers(topics[1], 3, "--assignments", files[1]) as three,
    ):
        step = int(rate * TICK_SECONDS) or len(messages)
        with suspend_workers([] if rate else one + three):
            for start in range(0, len(messages), step):
                rows = slice(start, start + step)
                sending = (
                    produce_messages(testbed.kafka.bootstrap, topic, messages[rows], partitions[rows])
                    for topic in topics
                )
                await asyncio.gather(asyncio.sleep(TICK_SECONDS), *sending)
        for topic in topics:
            await testbed.wait_until_finished(topic, len(messages))
    rows, scores = [np.flatnonzero(partitions == partition) for partition in range(PARTITIONS)], []
    for file in files:
        predicted = np.full(len(labels), -2)
        for assignment in msgspec.json.Decoder(Assignment).decode_lines(file.read_bytes()):
            predicted[rows[assignment.partition][assignment.offset]] = assignment.cluster
        assert predicted.min() >= -1, "an event has no assignment"
        scores.append(adjusted_rand_score(labels[labels >= 0], predicted[labels >= 0]))
    return scores


@dataclass
class CpuUsage:
    """CPU seconds over some events. The leader is the busiest worker."""

    events: int
    seconds: float
    workers: np.ndarray
    redis: float

    @property
    def event_cost_us(self) -> float:
        """Microseconds for an event, in all the workers."""
        return self.workers.sum() / self.events * 1e6

    def __add__(self, other: CpuUsage) -> CpuUsage:
        return CpuUsage(*(left + right for left, right in zip(astuple(self), astuple(other), strict=True)))


EventGenerator = Callable[[int], tuple[list[bytes], np.ndarray]]


async def _measure_intervals(
    testbed: Testbed, generate_events: EventGenerator, lengths: list[int], worker_count: int, *options: object
) -> AsyncIterator[tuple[CpuUsage, float, float]]:
    """For the interval up to each length: its cost, a worker's peak memory, and Redis's size, in MB.

    Events come as backlogs, so that workers run at full speed. Starting the processes is not counted.
    """
    topic, output = (
        await testbed.kafka.create_topic(partitions=PARTITIONS),
        await testbed.kafka.create_topic(),
    )
    async with testbed.start_workers(
        topic, worker_count, "--assignments", testbed.kafka.url(output), *options, session="90s"
    ) as workers:
        pids = [testbed.redis.pid, *(worker.popen.pid for worker in workers)]
        for first, last in itertools.pairwise([0, *lengths]):
            usage = CpuUsage(0, 0, np.zeros(worker_count), 0)
            for start in range(first, last, BACKLOG_EVENTS):
                count, before = min(BACKLOG_EVENTS, last - start), np.array(list(map(read_cpu_seconds, pids)))
                events = generate_events(count)
                with suspend_workers(workers):
                    await produce_messages(testbed.kafka.bootstrap, topic, *events)
                start_time = time.monotonic()
                await testbed.wait_until_finished(topic, start + count, workers)
                cpu = np.array(list(map(read_cpu_seconds, pids))) - before
                usage += CpuUsage(count, time.monotonic() - start_time, cpu[1:], cpu[0])
            redis_mb = testbed.redis.create_client().info("memory")["used_memory"] / 2**20
            yield usage, max(worker.read_memory_mb("VmHWM") for worker in workers), redis_mb
    testbed.redis.create_client().flushall()


async def _measure_steady_state(
    testbed: Testbed, generate_events: EventGenerator, events: int, worker_count: int, *options: object
) -> CpuUsage:
    """The cost of the last two thirds. The first loads the kernels, and lets the model converge."""
    return [
        usage
        async for usage, _, _ in _measure_intervals(
            testbed, generate_events, [events // 3, events], worker_count, *options
        )
    ][1]


async def measure_cost(testbed: Testbed, options: argparse.Namespace) -> None:
    rng, count = np.random.default_rng(options.seed), options.events or 6_000_000

    def generate_events(count: int) -> tuple[list[bytes], np.ndarray]:
        return encode_points(sample_blobs(rng, count, clusters=8, width=8)[0]), rng.integers(
            PARTITIONS, size=count
        )

    one, four = [
        await _measure_steady_state(testbed, generate_events, count, worker_count) for worker_count in (1, 4)
    ]
    others = np.sort(four.workers)[:-1].mean()
    worker_cost, redis = 4 * others / four.events * 1e6, four.redis / four.events * 1e6
    rate = REDIS_LOAD / redis * 1e6
    print(
        f"One worker: {one.event_cost_us:.2f} us of CPU an event, "
        f"and {one.redis / one.events * 1e6:.2f} in Redis"
    )
    print(
        f"Four workers: {four.event_cost_us:.2f} us, "
        f"or {four.event_cost_us / one.event_cost_us:.2f} times as much"
    )
    print(f"  Together: {four.events / four.seconds:,.0f} events a second")
    print(f"  A worker's own part: {worker_cost:.2f} us an event")
    print(f"  Shared, in the leader: {(four.workers.max() - others) / four.seconds:.0%} of a core")
    print(f"  Shared, in Redis: {redis:.2f} us an event")
    print(f"Estimate for one model: {rate:,.0f} events a second, from {rate * worker_cost / 1e6:.0f} workers")


async def measure_keys(testbed: Testbed, options: argparse.Namespace) -> None:
    rng = np.random.default_rng(options.seed)
    lengths = [count * options.keys for count in options.events_per_key]

    def generate_events(count: int) -> tuple[list[bytes], np.ndarray]:
        key, points = (
            rng.integers(options.keys, size=count),
            sample_blobs(rng, count, clusters=3, width=8)[0],
        )
        partitions = rng.integers(PARTITIONS, size=count) if options.spread else key % PARTITIONS
        return add_keys(encode_points(points), key), partitions

    single = (
        await _measure_steady_state(
            testbed, generate_events, options.events or 6_000_000, 1, "--ignore", KEY_FIELD
        )
    ).event_cost_us
    print(f"One model: {single:.2f} us of CPU an event. {options.keys:,} keys, as shares of its rate:")
    print("events a key   since the start   since the row above   worker's peak   Redis", flush=True)
    total = CpuUsage(0, 0, np.zeros(1), 0)
    async for usage, peak, redis_mb in _measure_intervals(
        testbed, generate_events, lengths, 1, "--by", KEY_FIELD
    ):
        total += usage
        shares = (
            f"{value:5.1f} us, {single / value:.2f}" for value in (total.event_cost_us, usage.event_cost_us)
        )
        row = f"{total.events // options.keys:12,}    {'        '.join(shares)}"
        print(f"{row}   {peak:10.0f} MB {redis_mb:4.0f} MB", flush=True)


async def measure_takeover(testbed: Testbed, options: argparse.Namespace) -> None:
    rng, topic = np.random.default_rng(options.seed), await testbed.kafka.create_topic(partitions=PARTITIONS)

    async def send_batch(batch_number: int) -> None:
        messages = encode_points(sample_blobs(rng, 1200)[0])
        await produce_messages(testbed.kafka.bootstrap, topic, messages, np.arange(1200) % PARTITIONS)
        await testbed.wait_until_finished(topic, batch_number * 1200)

    async with testbed.start_workers(topic, 3) as workers:
        await send_batch(1)  # Loading the kernels is no part of a takeover.
        for batch_number, worker in enumerate(workers[:2], start=2):
            worker.kill()
            started = time.monotonic()
            await send_batch(batch_number)
            print(f"all events were learned {time.monotonic() - started:.1f} s after a kill (time-out: 10 s)")


def main() -> None:
    measures = {
        measure.__name__.removeprefix("measure_"): measure
        for measure in (measure_agreement, measure_cost, measure_keys, measure_takeover)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--events", type=int)
    parser.add_argument(
        "--rate", type=int, default=10_000, help="events a second for `agreement`; 0 sends all at once"
    )
    parser.add_argument(
        "--blobs", type=Path, nargs="*", default=[], help="labelled CSV files for `agreement`"
    )
    parser.add_argument("--drift", type=Path, nargs="*", default=[], help="the same, whose order is kept")
    parser.add_argument("--keys", type=int, default=2000)
    parser.add_argument("--spread", action="store_true", help="send each key's events to all partitions")
    parser.add_argument("--events-per-key", type=int, nargs="+", default=[500, 2000, 5000, 10_000])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as kafka_directory,
        tempfile.TemporaryDirectory() as directory,
        Kafka(Path(kafka_directory)) as kafka,
        Redis(Path(directory)) as redis,
    ):
        asyncio.run(measures[options.measure](Testbed(kafka, redis, Path(directory)), options))


if __name__ == "__main__":
    main()
