"""Values that resemble a sentinel, a number or a Unix time keep their real meaning."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from drumlin.models.fields import FieldOptions, Schema
from drumlin.models.fields.converters import NumberConverter
from drumlin.models.fields.time_parsing import parse_time


def infer_schema(options=None, **columns):
    events = [
        dict(zip([(name,) for name in columns], row, strict=True))
        for row in zip(*columns.values(), strict=True)
    ]
    return Schema.from_state(Schema.from_events(events, options or FieldOptions()).to_state())


@pytest.mark.parametrize(
    ("name", "value", "fraction", "shift", "is_missing"),
    [
        ("window", 65535, 0.3, 0, False),
        ("unit_price", 99999, 0.03, 0, False),
        ("refund", -9999, 0.03, 0, False),
        ("limit", 9999, 0.04, 5, False),
        ("depth", 9999, 0.04, 0, True),
        ("depth", -9999, 0.3, 0, True),
    ],
)
def test_sentinel_is_missing_only_where_a_real_value_is_implausible(name, value, fraction, shift, is_missing):
    rng = np.random.default_rng(0)
    has_value = rng.random(1000) < fraction
    column = np.where(has_value, value, rng.normal(80, 9, 1000).round(1))
    schema = infer_schema(**{name: column.tolist(), "other": rng.normal(shift * has_value).tolist()})
    assert schema.fields_by_path[name,].missing_sentinel == (value if is_missing else None)


@pytest.mark.parametrize("text", ["3_7", "1_000.5", "2024_01"])
def test_digits_with_underscores_are_not_a_number(text):
    converter = NumberConverter()
    assert np.isnan(
        [converter.convert_value(text, True), converter.convert_column(["1.5", text], True)[1]]
    ).all()
    assert np.isnan(parse_time(text, 1.0))


def test_codes_with_underscores_are_a_category():
    schema = infer_schema(cell=[f"{index % 4}_{index % 5}" for index in range(300)])
    assert schema.fields[0].role == "category"


@pytest.mark.parametrize("convert", [int, str])
@pytest.mark.parametrize("time_field", ["day", None])
@pytest.mark.parametrize(
    "time_format", ["%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "serial", "epoch"]
)
def test_dates_written_as_digits_give_their_real_time(time_format, time_field, convert):
    days = [datetime(2023, 12, 20, tzinfo=UTC) + timedelta(days=index // 4) for index in range(200)]
    formatters = {"serial": lambda day: day.toordinal() - 693_594, "epoch": lambda day: int(day.timestamp())}
    values = [
        convert(formatters.get(time_format, lambda day: day.strftime(time_format))(day)) for day in days
    ]
    schema = infer_schema(FieldOptions(time_field=time_field), day=values, x=np.sin(np.arange(200)).tolist())
    assert schema.time_path == ("day",)
    assert [parse_time(value, schema.time_unit) for value in values] == [day.timestamp() for day in days]
