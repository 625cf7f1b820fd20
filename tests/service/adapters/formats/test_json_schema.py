import json

import pytest
from confluent_kafka.schema_registry import SchemaReference

from testkit.serializers import serialize_json
from tests.service.adapters.formats.support import decode_messages

CUSTOMER = {"type": "object", "properties": {"age": {"type": "integer", "minimum": 0}}}


@pytest.mark.parametrize("name", ["customer.json", "types/customer.json", "https://shop.example/customer"])
async def test_messages_are_validated_through_references(registry, name):
    registry.register_schema("customer", CUSTOMER, "JSON")
    schema = {"title": "Order", "properties": {"customer": {"$ref": name}}, "required": ["customer"]}
    event = {"customer": {"age": 30}}
    (message,) = serialize_json(registry, "orders", schema, [event], [SchemaReference(name, "customer", 1)])
    invalid = [b'{"customer": {"age": "a private value"}}', b"{}", b'{"customer": ']
    results = await decode_messages([message, *(message[:5] + payload for payload in invalid)], registry.url)
    assert results[:3] == [
        event,
        "does not fit schema 2: it violates #/properties/age/type",
        "does not fit schema 2: the required property 'customer' is missing",
    ]
    assert "is not JSON" in results[3]


async def test_an_unregistered_reference_is_not_fetched(registry, tmp_path):
    (tmp_path / "local.json").write_text("{}")
    addresses = [(tmp_path / "local.json").as_uri(), f"{registry.url}/schemas/types"]
    messages = [registry.register_schema("s", {"$ref": address}, "JSON") + b"{}" for address in addresses]
    assert all("schema is invalid" in reason for reason in await decode_messages(messages, registry.url))
    assert "/schemas/types" not in registry.read_log()


async def test_connect_logical_types_are_converted(tmp_path):
    decimal = {
        "type": "number",
        "title": "org.apache.kafka.connect.data.Decimal",
        "connect.parameters": {"scale": "2"},
    }
    row = {
        "price": {"oneOf": [{"type": "null"}, decimal]},
        "day": {"type": "integer", "title": "io.debezium.time.Date"},
    }
    schema = {
        "properties": {"after": {"$ref": "#/definitions/Row"}},
        "definitions": {"Row": {"properties": row}},
    }
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    assert await decode_messages(
        [b'{"after": {"price": "BNI=", "day": 1}}'], schema_file=tmp_path / "schema.json"
    ) == [{"after": {"price": 12.34, "day": "1970-01-02"}}]
