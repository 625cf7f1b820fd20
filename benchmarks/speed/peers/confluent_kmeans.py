"""A plain confluent-kafka consumer with the official deserializer and River's KMeans. It keeps no state."""

import json
import sys
from operator import attrgetter
from pathlib import Path

from confluent_kafka import Consumer, Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from benchmarks.speed.peers.river_models import create_kmeans
from testkit.serializers import create_message_class

bootstrap, source, destination, events, registry_url, feature_names, *descriptor_path = sys.argv[1:]
registry, names = SchemaRegistryClient({"url": registry_url}), feature_names.split(",")
if descriptor_path:
    message_class = create_message_class(Path(descriptor_path[0]).read_bytes(), "Event")
    deserialize, get_values = ProtobufDeserializer(message_class, None, registry), attrgetter(*names)
else:
    deserialize, get_values = AvroDeserializer(registry), lambda event: map(float, map(event.get, names))

model, context, remaining_count = (
    create_kmeans(),
    SerializationContext(source, MessageField.VALUE),
    int(events),
)
consumer = Consumer(
    {"bootstrap.servers": bootstrap, "group.id": destination, "auto.offset.reset": "earliest"}
)
producer = Producer({"bootstrap.servers": bootstrap, "linger.ms": 20})
consumer.subscribe([source])
while remaining_count:
    for message in consumer.consume(min(1000, remaining_count), 1):
        features = dict(zip(names, get_values(deserialize(message.value(), context)), strict=False))
        cluster = model.learn_predict_one(features)
        assignment = {"partition": message.partition(), "offset": message.offset(), "cluster": cluster}
        producer.produce(destination, json.dumps(assignment), partition=message.partition())
        remaining_count -= 1
    producer.poll(0)
producer.flush()
consumer.close()
