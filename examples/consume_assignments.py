"""Read Drumlin's assignments from Kafka, and act on each event once.

drumlin run kafka://127.0.0.1:9092/events --assignments kafka://127.0.0.1:9092/assignments
python examples/consume_assignments.py 127.0.0.1:9092 assignments
"""

import argparse
import asyncio
import collections
import contextlib
import json

from aiokafka import AIOKafkaConsumer

MAX_SEEN_KEYS = 1_000_000


async def consume_assignments(bootstrap, topic):
    # After a crash Drumlin may deliver an assignment again, under the same message key. Offsets may
    # come out of order, so the keys themselves are kept. In a database, upsert on the key instead.
    seen_keys = collections.OrderedDict()
    async with AIOKafkaConsumer(topic, bootstrap_servers=bootstrap, auto_offset_reset="earliest") as consumer:
        async for message in consumer:
            if message.key in seen_keys:
                continue
            seen_keys[message.key] = None
            if len(seen_keys) > MAX_SEEN_KEYS:
                seen_keys.popitem(last=False)
            assignment = json.loads(message.value)
            event = assignment.get("id", message.key.decode())
            print(f"{event} is in cluster {assignment['cluster']}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bootstrap", help="a broker, as HOST:PORT")
    parser.add_argument("topic")
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(consume_assignments(**vars(parser.parse_args())))
