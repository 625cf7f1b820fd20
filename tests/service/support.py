"""Generated events, and workers that run inside the test's own event loop."""

import asyncio
import contextlib
import json

import numpy as np

from drumlin.models.persistence import dumps
from drumlin.service.adapters.stores import open_store
from drumlin.service.cli.arguments import parse_destinations
from drumlin.service.cli.wiring import AdapterFactory
from drumlin.service.core.ports import Table
from drumlin.service.core.settings import Settings
from drumlin.service.runner import Worker
from drumlin.service.storage.repository import ModelRepository
from testkit.harness import encode_points, read_table, sample_blobs, wait_until

RUN_TIMEOUT_SECONDS = 180


def generate_blobs(count, seed=0, clusters=3):
    return encode_points(sample_blobs(np.random.default_rng(seed), count, clusters, width=3)[0])


def generate_noise(count, seed=0):
    return encode_points(np.random.default_rng(seed).normal(12, 8, (count, 3)))


def add_fields(messages, **fields):
    """Each of `fields` is a function of the event's index."""
    return [
        json.dumps(json.loads(message) | {name: compute(index) for name, compute in fields.items()}).encode()
        for index, message in enumerate(messages)
    ]


def write_lines(path, messages, mode="wb"):
    with path.open(mode) as file:
        file.write(b"".join(message + b"\n" for message in messages))
    return path


def read_records(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def get_offsets(records):
    return {(record["partition"], record["offset"]) for record in records}


async def run_worker(source, state, *, stop=None, wrap_store=lambda store: store, secret=None, **options):
    """Run one worker to its end. `assignments`, `reports` and `rejects` take an address or a list of them."""
    addresses = {}
    for stream in ("assignments", "reports", "rejects"):
        value = options.pop(stream, [])
        addresses[stream] = list(map(str, value if isinstance(value, list) else [value]))
    settings = Settings(
        name="m", destinations=parse_destinations(str(source), str(state), **addresses), **options
    )
    adapters = AdapterFactory(webhook_secret=secret)
    async with contextlib.AsyncExitStack() as stack:
        store, source = await open_store(str(state)), adapters.create_source(str(source))
        destinations = list(map(adapters.create_destination, settings.destinations))
        for adapter in (store, source, *destinations):
            stack.push_async_callback(adapter.close)
        await source.connect()
        for destination in destinations:
            await destination.open()
        worker = Worker(settings, wrap_store(store), source, destinations)
        async with asyncio.timeout(RUN_TIMEOUT_SECONDS):
            await worker.run(stop or asyncio.Event())
        return worker.statistics


@contextlib.asynccontextmanager
async def start_worker(source, state, **options):
    """Run a worker for the duration of the block, then stop it as SIGTERM does."""
    stop = asyncio.Event()
    task = asyncio.create_task(run_worker(source, state, stop=stop, **options))
    try:
        yield task
    finally:
        stop.set()
        await task


async def read_view(state, name="m"):
    store = await open_store(str(state), create="://" not in str(state))
    try:
        return await ModelRepository(store).get_view(name)
    finally:
        await store.close()


async def wait_for_event_count(state, event_count, name="m"):
    async def read_view_if_reached():
        view = await read_view(state, name)
        return view if view and view.events >= event_count else None

    return await wait_until(read_view_if_reached, description=f"{event_count} events")


async def serialize_model(state, key=""):
    """Return the part of the stored state that depends on the event sequence alone."""
    return dumps((await read_table(str(state), "m", Table.SNAPSHOTS))[key]["engine"]["model"])
