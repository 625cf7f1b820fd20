"""Converts parsed Protobuf messages to values that encode as JSON.

`json_format.MessageToDict` is several times slower, and writes 64-bit integers and durations as strings.
"""

from contextlib import suppress
from datetime import date
from operator import attrgetter
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from ...core.decoding.logical_types import (
    NANOSECONDS,
    Converter,
    convert_bytes,
    convert_decimal,
    convert_timestamp,
)


def _convert_date(message: Any) -> date | None:
    with suppress(ValueError):  # The year, the month and the day may each be 0, for unknown.
        return date(message.year, message.month, message.day)
    return None


_WELL_KNOWN_CONVERTERS: dict[str, Converter] = {
    "google.protobuf.Timestamp": lambda item: convert_timestamp(
        NANOSECONDS, item.seconds * NANOSECONDS + item.nanos
    ),
    "google.protobuf.Duration": lambda item: (item.seconds * NANOSECONDS + item.nanos) / NANOSECONDS,
    "google.protobuf.BytesValue": lambda item: convert_bytes(item.value),
    "google.protobuf.Struct": json_format.MessageToDict,
    "google.protobuf.Value": json_format.MessageToDict,
    "google.protobuf.ListValue": json_format.MessageToDict,
    "google.type.Date": _convert_date,
    "google.type.TimeOfDay": lambda item: f"{item.hours:02}:{item.minutes:02}:{item.seconds:02}",
    "google.type.Decimal": lambda item: float(item.value or 0),
    "google.type.Money": lambda item: {
        "currency_code": item.currency_code,
        "amount": (item.units * NANOSECONDS + item.nanos) / NANOSECONDS,
    },
    "confluent.type.Decimal": lambda item: convert_decimal(item.scale, item.value),
} | {
    f"google.protobuf.{name}Value": attrgetter("value")
    for name in ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String")
}


class ConverterFactory:
    def __init__(self) -> None:
        self._converters: dict[str, Converter] = _WELL_KNOWN_CONVERTERS | {
            "google.protobuf.Any": self._convert_any
        }

    def get_message_converter(self, descriptor: Descriptor) -> Converter:
        """A field that tracks presence is omitted when it is unset. Any other has its default, such as 0."""
        if descriptor.full_name in self._converters:
            return self._converters[descriptor.full_name]
        fields: list[tuple[str, bool, Converter | None]] = []

        def convert_message(message: Any) -> dict[str, Any]:
            event = {}
            for name, has_presence, convert in fields:
                if not has_presence or message.HasField(name):
                    event[name] = convert(getattr(message, name)) if convert else getattr(message, name)
            return event

        self._converters[descriptor.full_name] = convert_message  # First, since a type may contain itself.
        fields += [
            (item.name, item.has_presence, self._create_field_converter(item)) for item in descriptor.fields
        ]
        return convert_message

    def _create_field_converter(self, field: FieldDescriptor) -> Converter | None:
        if field.message_type and field.message_type.GetOptions().map_entry:
            convert_value = self._create_value_converter(field.message_type.fields_by_name["value"])
            # A map's order differs from process to process.
            return lambda items: {
                str(key): convert_value(items[key]) if convert_value else items[key] for key in sorted(items)
            }
        convert = self._create_value_converter(field)
        if field.is_repeated:
            return (lambda items: list(map(convert, items))) if convert else list
        return convert

    def _create_value_converter(self, field: FieldDescriptor) -> Converter | None:
        if field.message_type:
            return self.get_message_converter(field.message_type)
        if field.enum_type:
            names = {value.number: value.name for value in reversed(field.enum_type.values)}
            return lambda number: names.get(number) or f"UNKNOWN_{number}"
        return convert_bytes if field.type == FieldDescriptor.TYPE_BYTES else None

    def _convert_any(self, message: Any) -> dict[str, Any]:
        """The content is included if the schema defines its type."""
        type_name = message.type_url.rpartition("/")[2]
        try:
            descriptor = message.DESCRIPTOR.file.pool.FindMessageTypeByName(type_name)
        except KeyError:
            return {"@type": type_name}
        content = message_factory.GetMessageClass(descriptor).FromString(message.value)
        return {"@type": type_name, "value": self.get_message_converter(descriptor)(content)}
