"""Converts the values of a schema's logical types to those from which the right role is inferred.

Decimals become numbers, durations become seconds, and times become objects that encode as ISO 8601.
"""

import base64
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from typing import Any

type Converter = Callable[[Any], Any]

MILLISECONDS, MICROSECONDS, NANOSECONDS = 10**3, 10**6, 10**9  # Ticks per second.
SECONDS_PER_DAY = 86_400
MAX_DECIMAL_SCALE = 1000  # PostgreSQL's limit. The scale is an exponent, so it must be bounded.
MAX_INTEGER_BITS = 128  # 38 digits, the widest decimal of most databases.
DECIMAL_NAMES = frozenset({"decimal", "org.apache.kafka.connect.data.Decimal"})

_UTC_EPOCH, _LOCAL_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)  # Multiplying it is faster than calling `timedelta`.


def convert_decimal(scale: int, unscaled: bytes | str | float) -> float | None:
    """Convert a big-endian two's-complement integer, or its Base64. Return None beyond a float's range.

    >>> convert_decimal(2, "BNI="), convert_decimal(0, b"\\xff"), convert_decimal(2, 12.34)
    (12.34, -1, 12.34)
    """
    if isinstance(unscaled, str):
        unscaled = base64.b64decode(unscaled, validate=True)
    elif not isinstance(unscaled, bytes):
        return unscaled  # Kafka Connect with `decimal.format=NUMERIC`.
    if abs(scale) > MAX_DECIMAL_SCALE:
        return None
    number = int.from_bytes(unscaled, signed=True)
    try:
        if scale > 0:
            return float(number / 10**scale)
        number *= 10**-scale
        return number if number.bit_length() <= MAX_INTEGER_BITS else float(number)
    except OverflowError:
        return None


def convert_timestamp(ticks_per_second: int, ticks: int, epoch: datetime = _UTC_EPOCH) -> datetime | None:
    """Return None outside the years 1 to 9999, as for PostgreSQL's `infinity`."""
    try:
        return epoch + _MICROSECOND * (ticks * MICROSECONDS // ticks_per_second)
    except OverflowError:
        return None


def convert_bytes(value: bytes) -> str:
    """UTF-8 is returned as text, where redaction can see it. Other bytes become Base64."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return base64.b64encode(value).decode()


def _convert_date(days: int) -> date | None:
    timestamp = convert_timestamp(1, days * SECONDS_PER_DAY)
    return timestamp.date() if timestamp else None


def _convert_time_of_day(ticks_per_second: int, ticks: int) -> time | None:
    timestamp = convert_timestamp(ticks_per_second, ticks)
    return timestamp.time() if timestamp else None


def _convert_variable_scale_decimal(value: Mapping[str, Any]) -> float | None:
    return convert_decimal(value["scale"], value["value"])


# By Avro's `logicalType`, and by the schema name in Kafka Connect and Debezium.
_CONVERTERS: dict[str, Converter] = {
    "date": _convert_date,
    "time-millis": partial(_convert_time_of_day, MILLISECONDS),
    "time-micros": partial(_convert_time_of_day, MICROSECONDS),
    "timestamp-millis": partial(convert_timestamp, MILLISECONDS),
    "timestamp-micros": partial(convert_timestamp, MICROSECONDS),
    "timestamp-nanos": partial(convert_timestamp, NANOSECONDS),
    "local-timestamp-millis": partial(convert_timestamp, MILLISECONDS, epoch=_LOCAL_EPOCH),
    "local-timestamp-micros": partial(convert_timestamp, MICROSECONDS, epoch=_LOCAL_EPOCH),
    "local-timestamp-nanos": partial(convert_timestamp, NANOSECONDS, epoch=_LOCAL_EPOCH),
    "org.apache.kafka.connect.data.Date": _convert_date,
    "org.apache.kafka.connect.data.Time": partial(_convert_time_of_day, MILLISECONDS),
    "org.apache.kafka.connect.data.Timestamp": partial(convert_timestamp, MILLISECONDS),
    "io.debezium.time.Date": _convert_date,
    "io.debezium.time.Time": partial(_convert_time_of_day, MILLISECONDS),
    "io.debezium.time.MicroTime": partial(_convert_time_of_day, MICROSECONDS),
    "io.debezium.time.NanoTime": partial(_convert_time_of_day, NANOSECONDS),
    "io.debezium.time.Timestamp": partial(convert_timestamp, MILLISECONDS),
    "io.debezium.time.MicroTimestamp": partial(convert_timestamp, MICROSECONDS),
    "io.debezium.time.NanoTimestamp": partial(convert_timestamp, NANOSECONDS),
    "io.debezium.time.MicroDuration": lambda ticks: ticks / MICROSECONDS,
    "io.debezium.data.VariableScaleDecimal": _convert_variable_scale_decimal,
}


def find_converter(type_name: Any, parameters: Mapping[str, Any]) -> Converter | None:
    """Return a logical type's converter, or None if it needs none. `parameters` has a decimal's scale."""
    if not isinstance(type_name, str):
        return None
    if type_name in DECIMAL_NAMES:
        return partial(convert_decimal, int(parameters.get("scale", 0)))
    return _CONVERTERS.get(type_name)


def create_object_converter(converters_by_name: Mapping[str, Converter | None]) -> Converter | None:
    """Return a function that converts an object's members in place, or None if no member needs it."""
    converters = [(name, convert) for name, convert in converters_by_name.items() if convert]

    def convert_members(members: dict[str, Any]) -> dict[str, Any]:
        for name, convert in converters:
            if (value := members.get(name)) is not None:
                members[name] = convert(value)
        return members

    return convert_members if converters else None


def create_collection_converter(convert: Converter | None) -> Converter | None:
    """Return a function that applies `convert` to a list's items or an object's values."""
    if convert is None:
        return None

    def convert_items(items: list[Any] | dict[str, Any]) -> list[Any] | dict[str, Any]:
        if isinstance(items, dict):
            return {key: None if item is None else convert(item) for key, item in items.items()}
        return [None if item is None else convert(item) for item in items]

    return convert_items
