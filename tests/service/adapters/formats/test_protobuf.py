from datetime import UTC, datetime, timedelta

import pytest

from drumlin.service.core.errors import UsageError
from testkit.serializers import compile_protobuf, create_message_class, serialize_protobuf
from tests.service.adapters.formats.support import decode_messages

SOURCES = {
    "confluent/type/decimal.proto": """
        package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "shop/customer.proto": "package shop; message Customer { int64 id = 1; Customer referrer = 2; }",
    "shop/order.proto": """
        package shop;
        import "confluent/type/decimal.proto";
        import "google/protobuf/any.proto";
        import "google/protobuf/duration.proto";
        import "google/protobuf/struct.proto";
        import "google/protobuf/timestamp.proto";
        import "google/protobuf/wrappers.proto";
        import "google/type/money.proto";
        import "shop/customer.proto";
        message Refund { string cause = 1; }
        message Order {
          enum State { NEW = 0; PAID = 1; }
          message Line { sint32 quantity = 1; }
          State state = 1;
          double weight = 2;
          optional int32 floor = 3;
          oneof payment { string voucher = 4; bool cash = 5; }
          repeated Line lines = 6;
          map<int32, State> history = 7;
          Customer customer = 8;
          google.protobuf.Timestamp placed = 9;
          google.protobuf.Duration wait = 10;
          google.protobuf.DoubleValue tip = 11;
          google.protobuf.Struct extra = 12;
          google.protobuf.Any detail = 13;
          google.type.Money total = 14;
          confluent.type.Decimal tax = 15;
          bytes note = 16;
        }""",
}
DEFAULTS = {"state": "NEW", "weight": 0, "lines": [], "history": {}, "note": ""}


@pytest.fixture(scope="module")
def descriptor_set():
    return compile_protobuf(SOURCES)


@pytest.fixture(scope="module")
def order_class(descriptor_set):
    return create_message_class(descriptor_set, "shop.Order")


async def test_types_become_values_that_show_their_role(registry, order_class):
    plain = {"state": "PAID", "weight": 1.5, "floor": 0, "cash": False, "lines": [{"quantity": -2}]}
    plain |= {"customer": {"id": 2**60, "referrer": {"id": 0}}, "extra": {"gift": True}}
    event = plain | {
        "history": {2: 1, 1: 9},
        "placed": datetime(2026, 3, 1, 12, tzinfo=UTC),
        "wait": timedelta(seconds=-1.5),
        "tip": {"value": 0},
        "detail": {"type_url": "type.googleapis.com/shop.Refund", "value": b"\n\4late"},
        "total": {"currency_code": "EUR", "units": 12, "nanos": 340_000_000},
        "tax": {"value": b"\4\xd2", "scale": 3},
        "note": b"\xff",
    }
    expected = plain | {
        "history": {"1": "UNKNOWN_9", "2": "PAID"},
        "placed": "2026-03-01T12:00:00Z",
        "wait": -1.5,
        "tip": 0,
        "detail": {"@type": "shop.Refund", "value": {"cause": "late"}},
        "total": {"currency_code": "EUR", "amount": 12.34},
        "tax": 1.234,
        "note": "/w==",
    }
    messages = serialize_protobuf(registry, "orders", order_class, [event, {}])
    assert await decode_messages(messages, registry.url) == [expected, DEFAULTS]


async def test_the_header_selects_the_message_type(registry, descriptor_set, order_class):
    refund_class = create_message_class(descriptor_set, "shop.Refund")
    messages = serialize_protobuf(registry, "orders", refund_class, [{"cause": "late"}])
    messages += serialize_protobuf(registry, "orders", order_class.Line, [{"quantity": 3}])
    assert await decode_messages(messages, registry.url) == [{"cause": "late"}, {"quantity": 3}]


async def test_a_mismatch_names_its_cause(registry, order_class):
    (message,) = serialize_protobuf(registry, "orders", order_class, [{"weight": 1.5}])
    header = message[:5]
    malformed = [message[:-1], header, header + b"\2\x12", header + b"\2\1", header + b"\2\2\xf8\7\1"]
    reasons = await decode_messages(malformed, registry.url)
    assert "truncated or malformed as the Protobuf type shop.Order" in reasons[0]
    assert all("selects no message type" in reason for reason in reasons[1:4])
    assert "only fields that shop.Order does not define" in reasons[4]


async def test_a_descriptor_set_reads_messages_with_any_header(
    registry, descriptor_set, order_class, tmp_path
):
    path = tmp_path / "order.desc"
    path.write_bytes(descriptor_set)
    payload = order_class(weight=1.5).SerializeToString()
    messages = [payload, b"\3\0" + bytes(16) + b"\0" + payload]
    messages += serialize_protobuf(registry, "orders", order_class, [{"weight": 1.5}])
    for type_name in ("shop.Order", "Order"):
        assert (
            await decode_messages(messages, schema_file=f"{path}#{type_name}")
            == [DEFAULTS | {"weight": 1.5}] * 3
        )
    with pytest.raises(UsageError, match=r"FILE#TYPE, with one of: shop\.Refund, shop\.Order"):
        await decode_messages(messages, schema_file=path)


async def test_the_only_root_message_needs_no_name(tmp_path):
    source = (
        'syntax = "proto2"; message Inner { optional int32 a = 1; } message Outer { required Inner b = 1; }'
    )
    (tmp_path / "outer.desc").write_bytes(compile_protobuf({"outer.proto": source}))
    event, reason = await decode_messages([b"\n\2\x08\7", b""], schema_file=tmp_path / "outer.desc")
    assert event == {"b": {"a": 7}}
    assert "a required field of Outer is missing" in reason


async def test_a_registry_that_returns_source_text_is_named(registry):
    header = registry.register_schema("orders", 'syntax = "proto3"; message A {}', "PROTOBUF")
    with pytest.raises(UsageError, match="format=serialized"):
        await decode_messages([header + b"\0"], registry.url)
