"""Writes messages with confluent-kafka's own serializers, and compiles Protobuf schemas with protoc."""

import json
import tempfile
from pathlib import Path

import google.type.money_pb2
import grpc_tools
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, message_factory
from grpc_tools import protoc

INCLUDE_DIRECTORIES = [
    Path(grpc_tools.__file__).with_name("_proto"),
    Path(google.type.__path__[0]).parents[1],
]


def compile_protobuf(sources):
    """Return the descriptor set of the last of `sources`, a map from file name to text, with its imports."""
    with tempfile.TemporaryDirectory() as directory:
        for name, text in sources.items():
            path = Path(directory, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f'syntax = "proto3";\n{text}' if "syntax" not in text else text)
        output = Path(directory, "descriptors")
        includes = [f"-I{path}" for path in (directory, *INCLUDE_DIRECTORIES)]
        assert not protoc.main(["protoc", *includes, "--include_imports", f"-o{output}", name])
        return output.read_bytes()


def create_message_class(descriptor_set, type_name):
    files = descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file
    return message_factory.GetMessages(files)[type_name]


def create_client(registry):
    config = {"url": registry.base_url}
    if registry.credentials:
        config["basic.auth.user.info"] = ":".join(registry.credentials)
    return SchemaRegistryClient(config)


def serialize_avro(registry, topic, schema, events, references=()):
    serializer = AvroSerializer(create_client(registry), Schema(json.dumps(schema), "AVRO", list(references)))
    return _serialize_all(serializer, topic, events)


def serialize_json(registry, topic, schema, events, references=()):
    serializer = JSONSerializer(Schema(json.dumps(schema), "JSON", list(references)), create_client(registry))
    return _serialize_all(serializer, topic, events)


def serialize_protobuf(registry, topic, message_class, events):
    serializer = ProtobufSerializer(message_class, create_client(registry))
    return _serialize_all(serializer, topic, (message_class(**event) for event in events))


def _serialize_all(serializer, topic, events):
    context = SerializationContext(topic, MessageField.VALUE)
    return [serializer(event, context) for event in events]
