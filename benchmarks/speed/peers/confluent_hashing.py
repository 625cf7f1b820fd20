"""A plain confluent-kafka consumer with feature hashing and MiniBatchKMeans. It keeps no state."""

import json
import sys

from confluent_kafka import Consumer, Producer

from benchmarks.speed.peers.hashing import create_hashing_step

BATCH_SIZE = 1000

bootstrap, source, destination, event_count, cluster_count = sys.argv[1:]
step, remaining_count = create_hashing_step(int(cluster_count)), int(event_count)
consumer = Consumer(
    {"bootstrap.servers": bootstrap, "group.id": destination, "auto.offset.reset": "earliest"}
)
producer = Producer({"bootstrap.servers": bootstrap, "linger.ms": 20})
consumer.subscribe([source])
while remaining_count:
    messages = consumer.consume(min(BATCH_SIZE, remaining_count))
    for message, cluster in zip(messages, step([item.value() for item in messages]).tolist(), strict=True):
        assignment = {"partition": message.partition(), "offset": message.offset(), "cluster": cluster}
        producer.produce(destination, json.dumps(assignment), partition=message.partition())
    remaining_count -= len(messages)
    producer.poll(0)
producer.flush()
consumer.close()
