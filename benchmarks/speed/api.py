"""The API's latency, and what an open dashboard costs, while a worker ingests as fast as it can."""

import contextlib
import subprocess
import threading
import time

import numpy as np

from benchmarks.speed import inputs
from benchmarks.speed.context import format_rounded, format_table
from benchmarks.speed.processes import create_http_client, start_drumlin, wait_for_events

QUERY_PAUSE_SECONDS = 0.02
WARMUP_EVENTS = 100_000
# What an open page requests once a second. It requests the last two less often.
DASHBOARD_PATHS = (
    "/overview?compact=true",
    "/history?limit=50",
    "/scatter",
    "/unassigned",
    "/tree?levels=false",
)
ROUNDS = 4


@contextlib.contextmanager
def _start_saturated_worker(context, name, *options):
    """Run a worker whose standard input always has events."""
    lines = inputs.join_lines(
        inputs.to_messages(inputs.generate_blobs(context.seed, context.scale_count(200_000))[0])
    )

    def write_forever(pipe):
        with contextlib.suppress(BrokenPipeError), pipe:
            while True:
                pipe.write(lines)

    arguments = ["run", "-", "--name", name, "--state", context.redis.url, *options]
    with start_drumlin(context, *arguments, stdin=subprocess.PIPE, pipesize=1 << 20) as worker:
        threading.Thread(target=write_forever, args=[worker.stdin], daemon=True).start()
        yield


def _measure_queries(context):
    name = context.generate_name()
    address, client = create_http_client(name)
    (event,) = inputs.to_dicts(inputs.generate_blobs(context.seed, 1)[0])
    queries = {
        "GET /clusters": lambda: client.get("/clusters"),
        "POST /predict": lambda: client.post("/predict", json=event),
    }
    with (
        _start_saturated_worker(context, name),
        start_drumlin(context, "serve", "--state", context.redis.url, "--http", address),
        client,
    ):
        wait_for_events(client, WARMUP_EVENTS)
        for description, query in queries.items():
            query()
            latencies, end = [], time.monotonic() + context.scale_seconds(20)
            while (start := time.monotonic()) < end:
                query().raise_for_status()
                latencies.append(1000 * (time.monotonic() - start))
                time.sleep(QUERY_PAUSE_SECONDS)
            median, p99 = np.quantile(latencies, [0.5, 0.99])
            yield [
                f"`{description}` from `drumlin serve`",
                f"median {median:.1f} ms, 99th percentile {p99:.1f} ms",
                "20 ms",
            ]


def _measure_dashboard(context):
    name = context.generate_name()
    address, client = create_http_client(name)

    def measure_rate(paths):
        before = client.get("/clusters").json()
        for _ in range(round(context.scale_seconds(6))):
            start = time.monotonic()
            for path in paths:
                client.get(path).raise_for_status()
            time.sleep(max(0, start + 1 - time.monotonic()))
        after = client.get("/clusters").json()
        return (after["events"] - before["events"]) / (after["time"] - before["time"])

    with _start_saturated_worker(context, name, "--http", address), client:
        wait_for_events(client, WARMUP_EVENTS)
        measure_rate(DASHBOARD_PATHS)
        rate_without, rate_with = np.mean(
            [(measure_rate([]), measure_rate(DASHBOARD_PATHS)) for _ in range(ROUNDS)], axis=0
        )
    rates = f"{format_rounded(rate_without)} to {format_rounded(rate_with)} events a second"
    measured = f"{1 - rate_with / rate_without:.1%} ({rates})"
    return ["Ingestion lost to an open dashboard, in `drumlin run --http`", measured, "10%"]


def measure_table(context):
    return format_table(
        ["At full speed", "Measured", "Target"], [*_measure_queries(context), _measure_dashboard(context)]
    )
