"""The ceiling on aiokafka: fetch, decode to a matrix the fastest known way, and do nothing else."""

import asyncio
import gc
import itertools
import sys

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer

from benchmarks.speed.inputs import list_field_names


async def main(bootstrap, source, destination, events, _):
    decode = msgspec.json.Decoder(
        msgspec.defstruct("Event", [(name, float) for name in list_field_names()], gc=False)
    ).decode
    gc.freeze()
    gc.set_threshold(100_000)
    remaining_count = int(events)
    async with AIOKafkaConsumer(
        source, bootstrap_servers=bootstrap, auto_offset_reset="earliest"
    ) as consumer:
        while remaining_count:
            for records in (await consumer.getmany(timeout_ms=1000, max_records=2000)).values():
                rows = map(msgspec.structs.astuple, [decode(record.value) for record in records])
                np.fromiter(itertools.chain.from_iterable(rows), float).reshape(len(records), -1)
                remaining_count -= len(records)


asyncio.run(main(*sys.argv[1:]))
