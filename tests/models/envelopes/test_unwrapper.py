import base64
import copy
import json

import pytest

from drumlin.models.envelopes import EnvelopeUnwrapper
from drumlin.models.fields import FieldOptions
from drumlin.models.fields.flattening import UnusableEventError

ROW = {"id": 7, "amount": 2.5}
TEXT = json.dumps(ROW)
SOURCE = {"table": "orders", "lsn": 99}
ATTRIBUTES = {"specversion": "1.0", "id": "e1", "type": "paid", "datacontenttype": "application/json"}
CLOUD_EVENT = {"ce_id": "e1", "ce_type": "paid"} | ROW


def create_change(operation, before, after):
    return {
        "before": before,
        "after": after,
        "source": SOURCE,
        "op": operation,
        "ts_ms": 5,
        "transaction": None,
    }


def create_feature(kind, coordinates):
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": ROW}


def create_pairs(**values):
    return [{"key": key, "value": value} for key, value in values.items()]


def locate_row(kind, longitude, latitude):
    return ROW | {"geometry": {"type": kind, "longitude": longitude, "latitude": latitude}}


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ({"log": TEXT + "\n"}, {"log": ROW}),
        ({"a": {"body": json.dumps({"Message": TEXT})}}, {"a": {"body": {"Message": ROW}}}),
        ({"tags": [{"Key": "env", "Value": "prod"}]}, {"tags": {"env": "prod"}}),
        (
            {"tags": [{"key": "n", "type": "int64", "value": 3}, {"key": "none"}]},
            {"tags": {"n": 3, "none": None}},
        ),
        (
            {
                "body": {"stringValue": TEXT},
                "attributes": create_pairs(
                    status={"intValue": "404"},
                    sizes={"arrayValue": {"values": [{"doubleValue": 1.5}]}},
                    user={"kvlistValue": {"values": create_pairs(admin={"boolValue": True})}},
                ),
            },
            {"body": ROW, "attributes": {"status": 404, "sizes": [1.5], "user": {"admin": True}}},
        ),
        (create_change("c", None, ROW), ROW | {"ts_ms": 5}),
        (create_change("u", {"id": 7, "amount": 0}, ROW), ROW | {"ts_ms": 5}),
        (create_change("d", ROW, None), ROW | {"ts_ms": 5}),
        (create_change("r", None, TEXT) | {"region": "eu"}, ROW | {"ts_ms": 5, "region": "eu"}),
        (create_change("t", None, None), {"ts_ms": 5}),
        (ATTRIBUTES | {"data": ROW}, CLOUD_EVENT),
        (ATTRIBUTES | {"data": TEXT}, CLOUD_EVENT),
        (ATTRIBUTES | {"data_base64": base64.b64encode(TEXT.encode()).decode()}, CLOUD_EVENT),
        (ATTRIBUTES | {"data": create_change("d", ROW, None)}, CLOUD_EVENT | {"ts_ms": 5}),
        (ATTRIBUTES | {"data": 3}, {"ce_id": "e1", "ce_type": "paid", "data": 3}),
        (create_feature("Point", [13.4, 52.5]), locate_row("Point", 13.4, 52.5)),
        (create_feature("Polygon", [[[0, 0], [4, 0], [4, 2], [0, 0]]]), locate_row("Polygon", 2, 1)),
        (create_feature("LineString", [[178, 0], [-176, 2]]), locate_row("LineString", -179, 1)),
        ({"type": "Feature", "geometry": None, "properties": ROW}, ROW | {"geometry": None}),
    ],
)
def test_envelope_is_unwrapped_once_without_mutation(event, expected):
    original, unwrapper = copy.deepcopy(event), EnvelopeUnwrapper()
    actual = unwrapper.unwrap_event(event)
    assert (actual, event) == (expected, original)
    assert unwrapper.unwrap_event(actual) is actual
    assert unwrapper.split_batch(event) is None


@pytest.mark.parametrize(
    "event",
    [
        {"guid": "{54849625-5478}", "template": "{name} left", "empty": "{}", "vector": "[1, 2]"},
        {"op": "update", "before": {"x": 1}, "after": {"x": 2}},
        {"op": "c", "before": 1, "after": 2},
        {"type": "click", "data": {"x": 1}, "properties": {"y": 2}},
        {"order": 1, "items": [{"name": "tea", "value": 3, "count": 2}]},
        {"order": 1, "records": [{"x": 1}]},
        {"embedding": [1.0, 2.0]},
    ],
)
def test_similar_plain_event_is_unchanged(event):
    assert EnvelopeUnwrapper().unwrap_event(event) is event
    assert EnvelopeUnwrapper().split_batch(event) is None


@pytest.mark.parametrize(
    ("options", "event", "expected"),
    [
        ({"by": "source.table"}, create_change("c", None, ROW), ROW | {"ts_ms": 5, "source": SOURCE}),
        ({"features": ["after.amount"]}, create_change("d", ROW, None), {"after": ROW, "ts_ms": 5}),
        ({"by": "type"}, ATTRIBUTES | {"data": ROW}, ROW | {"ce_id": "e1", "type": "paid"}),
        ({"roles": {"log": "category"}}, {"log": TEXT}, {"log": TEXT}),
        ({"features": ["log.amount"]}, {"log": TEXT}, {"log": ROW}),
        ({"ignore": ["tags.value"]}, {"tags": create_pairs(a=1)}, {"tags": create_pairs(a=1)}),
        (
            {"ignore": ["geometry.coordinates"]},
            create_feature("Point", [1, 2]),
            ROW | {"geometry": {"type": "Point", "coordinates": [1, 2]}},
        ),
    ],
)
def test_named_field_keeps_its_name(options, event, expected):
    assert EnvelopeUnwrapper(FieldOptions(**options)).unwrap_event(event) == expected


@pytest.mark.parametrize(
    ("explode", "message", "expected"),
    [
        (None, [ROW, 3, {"Records": [ROW, ROW]}], [ROW, 3, ROW, ROW]),
        (None, {"Records": []}, []),
        (None, {"events": [ROW]}, [ROW]),
        (None, {"type": "FeatureCollection", "bbox": [0, 1], "features": [ROW]}, [ROW]),
        (
            None,
            {
                "resourceSpans": [
                    {"resource": 1, "scopeSpans": [{"scope": 2, "spans": [ROW]}, {"spans": [ROW]}]}
                ]
            },
            [{"resource": 1, "scope": 2} | ROW, {"resource": 1} | ROW],
        ),
        (
            None,
            {
                "resourceMetrics": [
                    {"scopeMetrics": [{"metrics": [{"name": "n", "sum": {"dataPoints": [ROW]}}]}]}
                ]
            },
            [{"name": "n"} | ROW],
        ),
        (
            "items",
            {"id": 1, "shop": 2, "items": [ROW, 4]},
            [{"shop": 2} | ROW, {"id": 1, "shop": 2, "items": 4}],
        ),
        ("body.items", {"body": json.dumps({"items": [ROW]})}, [ROW]),
        ("a.b", {"a.b": [ROW]}, [ROW]),
        ("items", ATTRIBUTES | {"data": {"items": [ROW]}}, [CLOUD_EVENT]),
        ("data.items", ATTRIBUTES | {"data": {"items": [ROW]}}, [CLOUD_EVENT]),
    ],
)
def test_batch_is_split(explode, message, expected):
    assert list(EnvelopeUnwrapper(explode=explode).split_batch(message)) == expected


def test_named_list_keeps_its_name_or_stays_whole():
    message = {"Records": [ROW]}
    assert list(EnvelopeUnwrapper(FieldOptions(ignore=["Records.id"])).split_batch(message)) == [
        {"Records": ROW}
    ]
    assert EnvelopeUnwrapper(FieldOptions(roles={"Records": "count"})).split_batch(message) is None


def test_missing_list_is_an_error():
    with pytest.raises(UnusableEventError, match="no list 'itmes'"):
        EnvelopeUnwrapper(explode="itmes").split_batch({"items": [ROW]})
