"""Send the demo's payments to a Kafka topic, until stopped.

python examples/produce_demo.py 127.0.0.1:9092 events
"""

import argparse
import asyncio
import contextlib

from aiokafka import AIOKafkaProducer

from drumlin.service import demo


async def produce_events(bootstrap, topic, rate):
    async with AIOKafkaProducer(bootstrap_servers=bootstrap, enable_idempotence=True) as producer:
        async for messages in demo.paced(rate):
            await asyncio.gather(*[await producer.send(topic, message) for message in messages])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bootstrap", help="a broker, as HOST:PORT")
    parser.add_argument("topic")
    parser.add_argument("--rate", type=float, default=demo.DEFAULT_RATE, help="events a second")
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(produce_events(**vars(parser.parse_args())))
