"""Entries of the input stream `in`, and a source that reads them without a worker."""

import json
from contextlib import asynccontextmanager

from drumlin.service.adapters.addresses import Url
from drumlin.service.adapters.redis.stream_source import RedisStreamSource

UNTIL_IDLE = {"until_idle": 0.1}


def append_entries(server, messages):
    pipeline = server.create_client().pipeline(transaction=False)
    for index, message in enumerate(messages):
        pipeline.xadd("in", {"json": message} if index % 2 else json.loads(message))
    return pipeline.execute()


def read_stream_records(server, key="out"):
    return [json.loads(fields[b"data"]) for _, fields in server.create_client().xrange(key)]


@asynccontextmanager
async def open_source(url, position=None):
    source = RedisStreamSource(Url.parse(f"{url}?stream=in"))
    try:
        await source.connect()
        await source.seek({0: position}, resync=False)
        yield source
    finally:
        await source.close()


async def read_ids(source, limit=2000):
    return (await source.read(limit, 0.001)).keys or []
