"""The dashboard's load time and the API's latency with 1,000 clusters, and with 10,000 keys.

A worker keeps learning during each measurement, so that views and snapshots change under `drumlin serve`.
"""

import asyncio
import contextlib
import itertools
import random
import subprocess
import threading
import time

import msgspec
import numpy as np

from benchmarks.speed import inputs
from benchmarks.speed.context import DRUMLIN, format_table
from benchmarks.speed.processes import (
    START_TIMEOUT_SECONDS,
    create_http_client,
    measure_command,
    start_drumlin,
    wait_for_events,
)
from drumlin.models.persistence import dumps, loads
from drumlin.service import demo
from drumlin.service.adapters.stores import open_store
from drumlin.service.core.model_names import join_model_name
from drumlin.service.core.ports import Entry, Table, Transaction
from testkit.browser import launch_chromium

CLUSTER_COUNT, EVENTS_PER_CLUSTER = 1000, 50
KEY_COUNT, LEARNED_KEY_COUNT, EVENTS_PER_KEY = 10_000, 10, 2000
LIVE_BATCH_EVENTS, LIVE_BATCH_SECONDS = 20, 0.1
QUERY_SECONDS, QUERY_PAUSE_SECONDS = 15, 0.005
PAGE_LOAD_COUNT = 3
DRAWN_PAGE_SELECTORS = ("#clusters tr", "#history li", "#scatter .dots", "#tree .node")
MODEL_ROUTES = (
    "/overview?compact=true",
    "/clusters",
    "/history?limit=50",
    "/scatter?dormant=false",
    "/tree?levels=false",
    "/unassigned",
)


@contextlib.contextmanager
def _serve_live_model(context, run_name, model_name, messages, *options):
    """Learn `messages`, and yield a client for `model_name` while a worker reads them again slowly."""

    def write_messages(pipe):
        with contextlib.suppress(BrokenPipeError), pipe:
            for batch in itertools.batched(itertools.cycle(messages), LIVE_BATCH_EVENTS, strict=True):
                pipe.write(inputs.join_lines(batch))
                pipe.flush()
                time.sleep(LIVE_BATCH_SECONDS)

    source, state = context.directory / f"{run_name}.jsonl", ("--state", context.redis.url)
    options = "--name", run_name, *state, *options
    source.write_bytes(inputs.join_lines(messages))
    measure_command([DRUMLIN, "run", source, *options])
    address, client = create_http_client(model_name)
    with (
        start_drumlin(context, "run", "-", "--resync", *options, stdin=subprocess.PIPE) as worker,
        start_drumlin(context, "serve", *state, "--http", address),
        client,
    ):
        threading.Thread(target=write_messages, args=[worker.stdin], daemon=True).start()
        yield client


def _measure_page_loads(url):
    """Return the seconds until every panel is drawn, for each load. No load has a browser cache."""
    durations = []
    with launch_chromium() as browser:
        for _ in range(PAGE_LOAD_COUNT):
            with browser.new_page() as page:
                start = time.monotonic()
                page.goto(url, wait_until="commit")
                page.wait_for_function(
                    "(selectors) => selectors.every((selector) => document.querySelector(selector))",
                    arg=DRAWN_PAGE_SELECTORS,
                    timeout=START_TIMEOUT_SECONDS * 1000,
                )
                durations.append(time.monotonic() - start)
    return durations


def _measure_latencies(context, queries):
    """Send the queries in turn, and return the milliseconds of each by its description."""
    for query in queries.values():
        query().raise_for_status()
    latencies = {description: [] for description in queries}
    end = time.monotonic() + context.scale_seconds(QUERY_SECONDS)
    while time.monotonic() < end:
        for description, query in queries.items():
            start = time.monotonic()
            query().raise_for_status()
            latencies[description].append(1000 * (time.monotonic() - start))
            time.sleep(QUERY_PAUSE_SECONDS)
    return latencies


def _measure_store(context, label, client, message, extra_queries):
    origin = client.base_url.copy_with(path="/")
    cluster_path = f"/clusters/{client.get('/clusters').json()['clusters'][0]['id']}"
    first_load, *later_loads = _measure_page_loads(str(origin))
    queries = {
        f"GET {route.partition('?')[0]}": lambda route=route: client.get(route) for route in MODEL_ROUTES
    }
    queries |= {
        "GET /clusters/{id}": lambda: client.get(cluster_path),
        "POST /predict": lambda: client.post("/predict", content=message),
        "GET /v1/models": lambda: client.get(origin.join("/v1/models")),
    }
    latencies = _measure_latencies(context, queries | extra_queries)
    latencies["all of them"] = list(itertools.chain(*latencies.values()))
    start = time.monotonic()
    client.get(origin.join("/metrics")).raise_for_status()
    scrape_seconds = time.monotonic() - start

    yield [f"{label}: page load, the server's first", f"{first_load:.2f} s", "2 s"]
    yield [f"{label}: page load, the slowest later one", f"{max(later_loads):.2f} s", "2 s"]
    for description, values in latencies.items():
        median, p99 = np.quantile(values, [0.5, 0.99])
        measured = f"median {median:.1f} ms, 99th percentile {p99:.1f} ms, of {len(values)}"
        yield [f"{label}: {description}", measured, "50 ms"]
    yield [f"{label}: one scrape of /metrics", f"{scrape_seconds:.2f} s", "-"]


def _measure_clusters(context):
    rng, name = np.random.default_rng(context.seed), context.generate_name()
    centers = rng.uniform(0, 1000, (round(CLUSTER_COUNT * context.scale), 6))
    rows = rng.normal(rng.permutation(np.repeat(centers, EVENTS_PER_CLUSTER, axis=0))).round(2)
    messages = inputs.to_messages(rows)
    with _serve_live_model(context, name, name, messages) as client:
        wait_for_events(client, len(messages) + 1)
        label = f"{client.get('/clusters').json()['n_clusters']:,} clusters"
        yield from _measure_store(context, label, client, messages[0], {})


async def _copy_views(state, run_name, keys):
    """Give each of `keys` a copy of a learned key's view, since learning them all takes minutes."""
    store = await open_store(state)
    try:
        views = list(map(loads, (await store.read_tables(run_name, [Table.VIEWS]))[Table.VIEWS].values()))
        for batch in itertools.batched(zip(keys, itertools.cycle(views)), 500, strict=False):
            entries = [
                Entry(Table.VIEWS, key, dumps(view | {"key": key, "model": join_model_name(run_name, key)}))
                for key, view in batch
            ]
            await store.commit(run_name, Transaction(write=entries))
    finally:
        await store.close()


def _measure_keys(context):
    rng, name = random.Random(context.seed), context.generate_name()
    keys = [f"shop-{index:05}" for index in range(round(KEY_COUNT * context.scale))]
    learned_keys = keys[:LEARNED_KEY_COUNT]
    messages = [
        msgspec.json.encode(event | {"shop": key})
        for key, event in zip(learned_keys * EVENTS_PER_KEY, demo.events(context.seed), strict=False)
    ]
    model_name = join_model_name(name, learned_keys[-1])
    with _serve_live_model(context, name, model_name, messages, "--by", "shop") as client:
        wait_for_events(client, EVENTS_PER_KEY + 1)
        asyncio.run(_copy_views(context.redis.url, name, keys[LEARNED_KEY_COUNT:]))
        models_url = client.base_url.copy_with(path="/v1/models")
        queries = {
            "GET /v1/models?search": lambda: client.get(models_url, params={"search": rng.randrange(1000)}),
            "GET /clusters of any key": lambda: client.get(
                f"{models_url}/{name}:{rng.choice(keys)}/clusters"
            ),
        }
        yield from _measure_store(context, f"{len(keys):,} keys", client, messages[0], queries)


def measure_table(context):
    return format_table(
        ["Live model", "Measured", "Target"], [*_measure_clusters(context), *_measure_keys(context)]
    )
