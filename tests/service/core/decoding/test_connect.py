import base64
import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drumlin.models.fields.flattening import UnusableEventError
from drumlin.service.core.decoding.connect import unwrap_connect_envelope
from drumlin.service.core.decoding.json_parser import parse_event

CONNECT, DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium."
CENTS = {"type": "bytes", "name": f"{CONNECT}Decimal", "parameters": {"scale": "2"}}


def create_struct(**schemas):
    return {"type": "struct", "fields": [schema | {"field": name} for name, schema in schemas.items()]}


def convert_value(schema, value):
    envelope = {"schema": create_struct(after=create_struct(x=schema)), "payload": {"after": {"x": value}}}
    return parse_event(unwrap_connect_envelope(json.dumps(envelope).encode()))["after"]["x"]


@given(st.integers(-(10**30), 10**30), st.integers(-3, 20))
def test_a_base64_decimal_becomes_the_nearest_number(unscaled, scale):
    encoded = base64.b64encode(unscaled.to_bytes(16, signed=True)).decode()
    expected = Decimal(f"{unscaled}e{-scale}")
    actual = convert_value(CENTS | {"parameters": {"scale": str(scale)}}, encoded)
    assert actual == (float(expected) if scale > 0 else int(expected))


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (CENTS, 12.5, 12.5),
        (CENTS, None, None),
        ({"type": "array", "items": CENTS}, ["BNI=", None], [12.34, None]),
        ({"type": "map", "keys": {"type": "string"}, "values": CENTS}, {"a": "/w=="}, {"a": -0.01}),
        ({"type": "int32", "name": f"{CONNECT}Date"}, 19_000, "2022-01-08"),
        ({"type": "int32", "name": f"{CONNECT}Time"}, 3_600_000, "01:00:00"),
        ({"type": "int64", "name": f"{CONNECT}Timestamp"}, 1_529_476_623_000, "2018-06-20T06:37:03Z"),
        ({"type": "int64", "name": f"{DEBEZIUM}time.MicroTimestamp"}, 9_223_372_036_825_200_000, None),
        ({"type": "int64", "name": f"{DEBEZIUM}time.MicroDuration"}, 1_500_000, 1.5),
        (
            {"type": "struct", "name": f"{DEBEZIUM}data.VariableScaleDecimal"},
            {"scale": 1, "value": "BNI="},
            123.4,
        ),
        (
            {"type": "struct", "name": f"{DEBEZIUM}data.VariableScaleDecimal"},
            {"scale": 2**31, "value": "AQ=="},
            None,
        ),
        ({"type": "string"}, "BNI=", "BNI="),
    ],
)
def test_logical_types_are_converted(schema, value, expected):
    assert convert_value(schema, value) == expected


def test_a_malformed_decimal_is_rejected_with_the_cause():
    with pytest.raises(UnusableEventError, match="does not fit its Kafka Connect schema"):
        convert_value(CENTS, "not Base64")


@pytest.mark.parametrize(
    "message",
    [
        b'{"schema": "v2", "payload": {"a": 1}}',
        b'{"schema": {"type": "order"}, "payload": {"a": 1}}',
        b'{"schema": null, "payload": {"a": 1}, "id": 7}',
        b'{"payload": {"a": 1}}',
        b'{"schema": null, "payload": ',
    ],
)
def test_other_messages_are_unchanged(message):
    assert unwrap_connect_envelope(message) is message
