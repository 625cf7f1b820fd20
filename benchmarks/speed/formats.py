"""Avro and Protobuf through a schema registry, against a plain consumer with the official deserializer.

Each format is measured on flat numbers and on nested payments. The peer reads only the payments' numbers.
"""

import asyncio
import functools
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

import msgspec

from benchmarks.speed import commands, inputs
from benchmarks.speed.context import DRUMLIN, Comparison
from benchmarks.speed.processes import measure_command
from testkit import serializers
from testkit.servers.schema_registry import SchemaRegistry
from testkit.streams import generate

EVENTS, PEER_EVENTS = 1_000_000, 150_000
TARGET_RATIO = 2


def _create_record(name, **field_types):
    fields = [{"name": key, "type": field_type} for key, field_type in field_types.items()]
    return {"type": "record", "name": name, "fields": fields}


PAYMENT_AVRO = _create_record(
    "Event",
    id="string",
    created_at={"type": "long", "logicalType": "timestamp-millis"},
    schema_version="int",
    amount={"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
    currency="string",
    channel={"type": "enum", "name": "Channel", "symbols": ["pos", "app", "web", "api"]},
    session_length=["null", "double"],
    card=_create_record("Card", present="boolean", brand="string"),
    customer=_create_record(
        "Customer", id="long", country="string", account_age_days=["null", "int"], newsletter="boolean"
    ),
    gateway_ms="double",
    experiment_draw="double",
    memo=["null", "string"],
)
PAYMENT_PROTOBUF = """
    import "google/protobuf/timestamp.proto";
    message Event {
      enum Channel { pos = 0; app = 1; web = 2; api = 3; }
      message Card { bool present = 1; string brand = 2; }
      message Customer {
        int64 id = 1; string country = 2; optional int32 account_age_days = 3; bool newsletter = 4;
      }
      string id = 1; google.protobuf.Timestamp created_at = 2; int32 schema_version = 3; double amount = 4;
      string currency = 5; Channel channel = 6; optional double session_length = 7; Card card = 8;
      Customer customer = 9; double gateway_ms = 10; double experiment_draw = 11; optional string memo = 12;
    }"""


class Dataset(NamedTuple):
    name: str
    generate_events: Callable  # (seed, count) -> events and their groups.
    avro_schema: dict
    protobuf_source: str
    peer_features: list[str]


def _generate_numbers(seed, count):
    rows, groups = inputs.generate_blobs(seed, count)
    return inputs.to_dicts(rows), groups


def _generate_payments(seed, count):
    messages, groups = generate("payments", count, seed)
    events = list(map(msgspec.json.decode, messages))
    for event in events:
        event.update(created_at=datetime.fromisoformat(event["created_at"]), amount=Decimal(event["amount"]))
    return events, groups


_NAMES = inputs.list_field_names()
_NUMBER_FIELDS = " ".join(f"double {name} = {number};" for number, name in enumerate(_NAMES, 1))
DATASETS = [
    Dataset(
        "8 numbers",
        _generate_numbers,
        _create_record("Event", **dict.fromkeys(_NAMES, "double")),
        f"message Event {{ {_NUMBER_FIELDS} }}",
        _NAMES,
    ),
    Dataset(
        "nested payments",
        _generate_payments,
        PAYMENT_AVRO,
        PAYMENT_PROTOBUF,
        ["amount", "gateway_ms", "experiment_draw"],
    ),
]


def _compare_dataset(context, registry, format_name, dataset):
    events, groups = dataset.generate_events(context.seed, context.scale_count(EVENTS))
    subject, peer_arguments = context.generate_name(), [registry.url, ",".join(dataset.peer_features)]
    if format_name == "Avro":
        messages = serializers.serialize_avro(registry, subject, dataset.avro_schema, events)
    else:
        descriptor_set = serializers.compile_protobuf({"event.proto": dataset.protobuf_source})
        message_class = serializers.create_message_class(descriptor_set, "Event")
        messages = serializers.serialize_protobuf(registry, subject, message_class, events)
        peer_arguments.append(context.directory / f"{subject}.desc")
        peer_arguments[-1].write_bytes(descriptor_set)
    get_topic = functools.cache(lambda count: inputs.create_filled_topic(context.kafka, messages[:count]))

    def build_drumlin_command(source, destination, _):
        arguments = commands.build_worker_arguments(context, context.generate_name(), source, destination)
        return [DRUMLIN, *arguments, "--schema-registry", registry.url, "--until-idle", "2s"]

    def build_peer_command(*arguments):
        return commands.build_peer_command(
            "confluent_kmeans", context.kafka.bootstrap, *arguments, *peer_arguments
        )

    def run_command(build_command, count):
        destination = asyncio.run(context.kafka.create_topic(partitions=inputs.PARTITIONS))
        seconds, _ = measure_command(build_command(get_topic(count), destination, count), cwd=commands.ROOT)
        return seconds, asyncio.run(commands._read_labels(context.kafka, destination, count))

    results = [
        commands.measure_marginal_rate(name, functools.partial(run_command, build_command), groups[:count])
        for name, build_command, count in [
            ("Drumlin", build_drumlin_command, len(groups)),
            (
                f"confluent-kafka's {format_name}Deserializer + River's KMeans",
                build_peer_command,
                context.scale_count(PEER_EVENTS),
            ),
        ]
    ]
    return Comparison(f"{format_name} ({dataset.name}), Kafka to Kafka", *results, TARGET_RATIO)


def _compare_format(context, format_name):
    with SchemaRegistry(context.directory / context.generate_name()) as registry:
        return [_compare_dataset(context, registry, format_name, dataset) for dataset in DATASETS]


def compare_avro(context):
    return _compare_format(context, "Avro")


def compare_protobuf(context):
    return _compare_format(context, "Protobuf")
