import numpy as np

from testkit.harness import consume_records, produce_messages

UNTIL_IDLE = {"until_idle": 0.3}


async def create_filled_topic(kafka, messages, partitions=1, name=None, **options):
    topic = await kafka.create_topic(name, partitions)
    await produce_messages(kafka.bootstrap, topic, messages, np.arange(len(messages)) % partitions, **options)
    return topic


async def read_topic(kafka, topic):
    return [record async for records in consume_records(kafka.bootstrap, topic) for record in records]
