"""Whole runs on real Kafka and Redis, with the stand-in registry."""

import asyncio
import base64
import json
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import pairwise

import fastavro
import msgspec
import numpy as np
import pytest

from testkit.harness import (
    DrumlinProcess,
    count_read_events,
    produce_messages,
    sample_blobs,
    wait_until,
)
from testkit.serializers import (
    compile_protobuf,
    create_message_class,
    serialize_avro,
    serialize_json,
    serialize_protobuf,
)
from testkit.servers.schema_registry import SchemaRegistry
from tests.service.adapters.formats.support import create_record, encode_avro
from tests.service.support import read_records, read_view

EVENT_COUNT, CHANNELS, PASSWORD = 4000, ["WEB", "APP", "STORE"], "registry-s3cret"
AVRO_FIELDS = {
    "placed": {"type": "long", "logicalType": "timestamp-millis"},
    "price": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    "channel": {"type": "enum", "name": "Channel", "symbols": CHANNELS},
    "parcel": create_record("Parcel", weight="double", length="double"),
}
PROTOBUF_SOURCE = """
    import "google/protobuf/timestamp.proto";
    enum Channel { WEB = 0; APP = 1; STORE = 2; }
    message Order {
      message Parcel { double weight = 1; double length = 2; }
      google.protobuf.Timestamp placed = 1; double price = 2; Channel channel = 3; Parcel parcel = 4; %s
    }"""
POINT = create_record(x="double", y="double")


def generate_orders():
    """The second half, written with the second version of each schema, has another field."""
    points, labels = sample_blobs(np.random.default_rng(0), EVENT_COUNT, clusters=3)
    orders = [
        {
            "placed": datetime(2026, 3, 1, tzinfo=UTC) + timedelta(seconds=index),
            "price": round(price + 50, 2),
            "channel": CHANNELS[label],
            "parcel": {"weight": weight, "length": length},
        }
        | ({"distance": distance} if index >= EVENT_COUNT // 2 else {})
        for index, ((price, weight, length, distance), label) in enumerate(
            zip(points.tolist(), labels, strict=True)
        )
    ]
    return orders[: EVENT_COUNT // 2], orders[EVENT_COUNT // 2 :]


def serialize_orders(registry, orders, version):
    """Return the messages in each format."""
    avro_schema = create_record("Order", **AVRO_FIELDS, **({"distance": "double"} if version else {}))
    descriptor_set = compile_protobuf({"order.proto": PROTOBUF_SOURCE % ("double distance = 5;" * version)})
    json_schema = {"title": "Order", "type": "object", "required": list(orders[0])}
    decimal_orders = [order | {"price": Decimal(str(order["price"]))} for order in orders]
    return {
        "json": list(map(msgspec.json.encode, orders)),
        "json-schema": serialize_json(registry, "json", json_schema, msgspec.to_builtins(orders)),
        "avro": serialize_avro(registry, "avro", avro_schema, decimal_orders),
        "protobuf": serialize_protobuf(
            registry, "protobuf", create_message_class(descriptor_set, "Order"), orders
        ),
    }


def encode_points(header, count):
    points = sample_blobs(np.random.default_rng(0), count, clusters=3, width=2)[0].tolist()
    return [header + encode_avro(POINT, {"x": x, "y": y}) for x, y in points]


def test_every_format_gives_the_same_clusters_through_a_schema_change(kafka, registry, drumlin):
    old, new = (serialize_orders(registry, orders, index) for index, orders in enumerate(generate_orders()))
    expected_roles = {"placed": "timestamp", "channel": "category", "price": "number", "distance": "number"}
    assignments = {}
    for name in old:
        topic = asyncio.run(kafka.create_topic())
        asyncio.run(produce_messages(kafka.bootstrap, topic, old[name] + new[name]))
        options = [
            "--schema-registry",
            registry.url,
            "--assignments",
            "-",
            "--with-event",
            "--until-idle",
            "0.3",
        ]
        result = drumlin("run", kafka.url(topic), "--name", name, *options)
        assert result.exit_code == 0, result.stderr
        records = map(json.loads, result.stdout.splitlines())
        assignments[name] = [(record["cluster"], record["score"], record["event"]) for record in records]
        assert assignments[name] == assignments["json"]
        view = asyncio.run(read_view(".drumlin/state.db", name))
        assert (view.events, len(assignments[name]), view.n_clusters) == (EVENT_COUNT, EVENT_COUNT, 3)
        assert {field.name: field.role for field in view.fields}.items() >= expected_roles.items()


async def test_an_outage_pauses_the_worker_and_rejects_nothing(kafka, start_server, tmp_path):
    registry = start_server(SchemaRegistry, credentials=("key", PASSWORD))
    headers = [registry.register_schema("points", POINT | {"doc": str(version)}) for version in range(3)]
    topic, state = await kafka.create_topic(), tmp_path / "state.db"
    arguments = ["run", kafka.url(topic), "--name", "m", "--state", state, "--schema-registry", registry.url]
    arguments += ["--assignments", tmp_path / "assignments.jsonl", "--rejects", tmp_path / "rejects.jsonl"]

    async def wait_for_position(expected):
        async def has_position():
            return await count_read_events(str(state), "m") == expected

        await wait_until(has_position, 600)

    async def produce_during_outage(header, outage_count):
        await produce_messages(kafka.bootstrap, topic, encode_points(header, 1000))
        await wait_until(lambda: process.output.count("waiting until it is back") == outage_count)

    await produce_messages(kafka.bootstrap, topic, encode_points(headers[0], 1000))
    process = DrumlinProcess(arguments, tmp_path / "log")
    try:
        await wait_until(lambda: "in the consumer group" in process.output)
        await wait_for_position(1000)
        registry.fail_with(503)
        await produce_during_outage(headers[1], 1)
        registry.fail_with(None)
        await wait_for_position(2000)

        registry.kill()
        await produce_during_outage(headers[2], 2)
        process.popen.terminate()
        assert await process.wait() == 0
        assert await count_read_events(str(state), "m") == 2000

        process = DrumlinProcess([*arguments, "--until-idle", "0.1"], tmp_path / "log")
        await wait_until(lambda: process.output.count("waiting until it is back") == 3)
        await asyncio.sleep(1)
        registry.start()
        assert await process.wait() == 0
    finally:
        process.kill()

    assert [record["offset"] for record in read_records(tmp_path / "assignments.jsonl")] == list(range(3000))
    assert read_records(tmp_path / "rejects.jsonl") == []
    assert (await read_view(state)).events == 3000
    assert "Traceback" not in process.output
    assert not any(PASSWORD.encode() in path.read_bytes() for path in tmp_path.iterdir())


def test_a_reject_has_the_cause_and_the_message(redis_server, drumlin, tmp_path):
    (tmp_path / "point.avsc").write_text(json.dumps(POINT))
    messages = encode_points(b"", 300)
    messages[7] = messages[7][:-1]
    with redis_server.create_client() as client:
        for message in messages:
            client.xadd("points", {"data": message})
    source = f"{redis_server.url}?stream=points"
    result = drumlin("run", source, "--schema", "point.avsc", "--rejects", "-", "--until-idle", "0.2")
    reject = json.loads(result.stdout)
    assert (result.exit_code, reject["offset"], base64.b64decode(reject["record"])) == (0, 7, messages[7])
    assert reject["reason"].startswith("the event does not fit --schema: it is truncated")


@pytest.mark.parametrize("format_name", ["avro", "avro-file", "protobuf", "json-schema"])
def test_an_enum_is_a_category_however_its_values_look(
    redis_server, registry, drumlin, tmp_path, format_name
):
    """By its values, `shop.code` is an identifier or a count. `late` has a role only after a restart."""
    symbols = list(range(150)) if format_name == "json-schema" else [f"S{index}" for index in range(150)]
    rng, source, state = random.Random(0), f"{redis_server.url}?stream=in", tmp_path / "s.db"
    events = [
        {"x": rng.gauss(index % 2 * 20), "shop": {"code": rng.choice(symbols)}}
        | ({"late": rng.choice(symbols)} if index >= 1090 else {})
        for index in range(1200)
    ]
    enum = {"type": "enum", "name": "Code", "symbols": symbols}
    avro_schema = create_record(
        "Sale", x="double", shop=create_record("Shop", code=enum), late=["null", "Code"]
    )
    if format_name == "avro":
        messages = serialize_avro(registry, "in", avro_schema, events)
    elif format_name == "protobuf":
        values = " ".join(f"{symbol} = {index};" for index, symbol in enumerate(symbols))
        text = f"""message Sale {{ double x = 1; Shop shop = 2; optional Code late = 3; }}
            message Shop {{ Code code = 1; }} enum Code {{ {values} }}"""
        message_class = create_message_class(compile_protobuf({"sale.proto": text}), "Sale")
        messages = serialize_protobuf(registry, "in", message_class, events)
    elif format_name == "json-schema":
        code = {"$ref": "#/definitions/code"}
        properties = {"shop": {"properties": {"code": code}}, "late": {"oneOf": [{"type": "null"}, code]}}
        schema = {"title": "Sale", "definitions": {"code": {"enum": symbols}}, "properties": properties}
        messages = serialize_json(registry, "in", schema, events)
    for start, end in pairwise([0, 1100, 1200]):
        if format_name == "avro-file":
            with (source := tmp_path / "sales.avro").open("wb") as file:
                fastavro.writer(file, avro_schema, events[:end])
        else:
            for message in messages[start:end]:
                redis_server.create_client().xadd("in", {"data": message})
        result = drumlin(
            "run",
            source,
            "--name",
            "m",
            "--state",
            state,
            "--schema-registry",
            registry.url,
            "--until-idle",
            "0.2",
        )
        assert result.exit_code == 0, result.stderr
    roles = {field.name: field.role for field in asyncio.run(read_view(state)).fields}
    assert roles == {"x": "number", "shop.code": "category", "late": "category"}


def test_messages_that_were_rejected_for_lack_of_a_schema_are_read_again(redis_server, drumlin, tmp_path):
    client, rng = redis_server.create_client(), random.Random(0)
    for _ in range(60):
        client.xadd("in", {"data": encode_avro(POINT, {"x": rng.random(), "y": 0.5})})
    (tmp_path / "point.avsc").write_text(json.dumps(POINT))
    arguments = ["run", f"{redis_server.url}?stream=in", "--until-idle", "0.2"]
    exit_code, _, stderr = drumlin(*arguments)
    assert (exit_code, "give --schema" in stderr) == (1, True)
    assert "Read 60 events" in drumlin(*arguments, "--schema", "point.avsc").stderr
    assert "in 60 events" in drumlin(*arguments).stderr  # A model that has learned is kept.
