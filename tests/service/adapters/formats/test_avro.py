import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest
from confluent_kafka.schema_registry import SchemaReference
from hypothesis import given
from hypothesis import strategies as st

from drumlin.service.adapters.formats.avro import AvroDeserializer
from drumlin.service.adapters.formats.base import InvalidSchemaError, Mismatch
from testkit.serializers import serialize_avro
from tests.service.adapters.formats.support import create_record, decode_messages, encode_avro

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
CENTS = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
MILLISECONDS = {"type": "long", "logicalType": "timestamp-millis"}
VARIABLE_DECIMAL = create_record("Variable", scale="int", value="bytes") | {
    "connect.name": "io.debezium.data.VariableScaleDecimal"
}
MIXED = create_record(name_="string", size=["null", "long"], scores={"type": "array", "items": "int"})


def deserialize(schema, payloads):
    results = AvroDeserializer(json.dumps(schema)).deserialize(payloads)
    return [result if isinstance(result, Mismatch) else json.loads(result) for result in results]


@pytest.mark.parametrize(
    ("field_type", "value", "expected"),
    [
        (CENTS, Decimal("-12.34"), -12.34),
        (["null", "string", CENTS], Decimal("0.05"), 0.05),
        ({"type": "map", "values": CENTS}, {"a": Decimal("1.50")}, {"a": 1.5}),
        (CENTS | {"type": "fixed", "name": "Whole", "size": 8, "scale": 0}, Decimal(7), 7),
        (VARIABLE_DECIMAL, {"scale": 1, "value": b"12"}, 1259.4),
        (VARIABLE_DECIMAL, {"scale": 1, "value": b"\xff"}, -0.1),
        ({"type": "bytes", "logicalType": "big-decimal"}, b"\x04\x04\xd2\x04", 12.34),
        (MILLISECONDS, NOON, "2026-03-01T12:00:00Z"),
        (MILLISECONDS, 2**63 - 1, None),
        ({"type": "long", "logicalType": "local-timestamp-micros"}, 1, "1970-01-01T00:00:00.000001"),
        ({"type": "long", "connect.name": "io.debezium.time.NanoTimestamp"}, 10**9, "1970-01-01T00:00:01Z"),
        ({"type": "int", "logicalType": "date"}, date(2026, 3, 1), "2026-03-01"),
        ({"type": "int", "logicalType": "time-millis"}, time(9, 30), "09:30:00"),
        ({"type": "string", "logicalType": "date"}, "soon", "soon"),
        ({"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"}, UUID(int=1), str(UUID(int=1))),
        ({"type": "enum", "name": "Color", "symbols": ["RED", "BLUE"]}, "BLUE", "BLUE"),
        ("bytes", b"text", "text"),
        ("bytes", b"\xff\xfe", "//4="),
        ("double", float("nan"), None),
    ],
)
def test_types_become_values_that_show_their_role(field_type, value, expected):
    schema = create_record(x=field_type)
    assert deserialize(schema, [encode_avro(schema, {"x": value})]) == [{"x": expected}]


@given(st.data())
def test_a_malformed_message_does_not_affect_its_neighbors(data):
    events = st.fixed_dictionaries(
        {"name_": st.text(max_size=4), "size": st.none() | st.integers(0, 999), "scores": st.just([1, 2])}
    )
    payloads = [encode_avro(MIXED, event) for event in data.draw(st.lists(events, min_size=2, max_size=5))]
    # Moving a boundary keeps the concatenation valid.
    joined, cut = payloads[0] + payloads[1], data.draw(st.integers(0, len(payloads[0]) + len(payloads[1])))
    payloads[:2] = joined[:cut], joined[cut:]
    payloads += data.draw(st.lists(st.binary(max_size=12), max_size=1))
    assert deserialize(MIXED, payloads) == [deserialize(MIXED, [payload])[0] for payload in payloads]


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"\x0aab", "truncated"),
        (b"\x02\xff\x00\x00", "not UTF-8"),
        (b"\x00\x08\x00", "index of a union"),
        (b"\x00\x00\x00\x00\x00", "2 bytes follow"),
    ],
)
def test_a_mismatch_names_its_cause(payload, cause):
    assert cause in deserialize(MIXED, [payload])[0].cause


def test_a_recursive_schema_is_read_up_to_the_depth_limit():
    schema = create_record("Node", next=["null", "Node"])
    shallow, deep = deserialize(schema, [b"\2\0", b"\2" * 500_000 + b"\0"])
    assert shallow == {"next": {"next": None}}
    assert "nested too deeply" in deep.cause


def test_an_array_of_empty_items_is_refused():
    with pytest.raises(InvalidSchemaError, match="array"):
        AvroDeserializer(json.dumps(create_record(x={"type": "array", "items": create_record("Empty")})))


async def test_references_are_resolved_transitively(registry):
    money = create_record("shop.Money", amount=CENTS)
    line = create_record("shop.Line", price="Money")
    order = create_record("shop.Order", first="Line", total=["null", "shop.Money"])
    registry.register_schema("money", money)
    money_reference = {"name": "shop.Money", "subject": "money", "version": 1}
    registry.register_schema("shop/line", line, references=[money_reference])
    references = [SchemaReference("shop.Line", "shop/line", 1), SchemaReference(**money_reference)]
    event = {"first": {"price": {"amount": Decimal("1.25")}}, "total": {"amount": Decimal("2.50")}}
    messages = serialize_avro(registry, "orders", order, [event], references)
    assert await decode_messages(messages, registry.url) == [
        {"first": {"price": {"amount": 1.25}}, "total": {"amount": 2.5}}
    ]


async def test_a_top_level_union_selects_among_references(registry):
    click, view = create_record("Click", x="int"), create_record("View", page="string")
    references = []
    for schema in (click, view):
        registry.register_schema(schema["name"], schema)
        references.append({"name": schema["name"], "subject": schema["name"], "version": 1})
    header = registry.register_schema("all", '["Click", "View"]', references=references)
    events = [{"x": 1}, {"page": "home"}]
    messages = [header + encode_avro([click, view], event) for event in events]
    assert await decode_messages(messages, registry.url) == events


@pytest.mark.parametrize("field_count", [1, 2000])
def test_nested_records_keep_their_structure_in_any_number_of_messages(field_count):
    wide = create_record("Wide", **{f"x{index}": "int" for index in range(field_count)})
    quoted = create_record("Quoted", **{'a "b"': "int"})
    price = create_record("Price", amount=CENTS, empty=create_record("Empty"), quoted=quoted)
    schema = create_record(price=price, wide=wide, repeated="Price")
    events = [
        {
            "price": {"amount": Decimal(row), "empty": {}, "quoted": {'a "b"': row}},
            "wide": {f"x{index}": row + index for index in range(field_count)},
            "repeated": {"amount": Decimal(-row), "empty": {}, "quoted": {'a "b"': -row}},
        }
        for row in range(70)
    ]
    assert deserialize(schema, [encode_avro(schema, event) for event in events]) == events
