"""Avro, read by fastavro with the writer's schema."""

import io
import secrets
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import batched, chain
from typing import Any
from uuid import UUID

import msgspec
lazy import fastavro
lazy from fastavro.read import LOGICAL_READERS
lazy from fastavro.schema import SchemaParseException

from ...core.decoding.logical_types import (
    DECIMAL_NAMES,
    SECONDS_PER_DAY,
    Converter,
    convert_bytes,
    convert_decimal,
    find_converter,
)
from .base import ENUM, InvalidSchemaError, Mismatch, find_enum_names, require_extra

# One call of fastavro costs as much as several messages, so several are read as one flat record. If any of
# them is malformed, they are read one by one.
MAX_MESSAGES_PER_CALL = 64
MAX_FIELDS_PER_CALL = 1024  # Bounds the memory of each cached schema.
DAYS_PER_MONTH = 365.25 / 12
READ_ERRORS = (EOFError, ValueError, LookupError, TypeError, OverflowError, RecursionError, MemoryError)

_LOGICAL_TYPE = "drumlin"  # A schema with this `logicalType` has its converter under the same key.
_BINARY_TYPES = ("bytes", "fixed")
_CONVERTED_TYPES = (*_BINARY_TYPES, "int", "long", "double", "record")
# It follows each message in the flat record, and shows that the message ended exactly there.
_SEPARATOR = secrets.token_bytes(8)

# Takes the columns of its fields from the iterator, and returns a value for each message.
type _ColumnAssembler = Callable[[Iterator[list[Any]]], Iterable[Any]]


class AvroDeserializer:
    def __init__(self, schema_text: str | bytes, references: Iterable[str] = ()) -> None:
        """`references` define the named types that the schema uses, dependencies first."""
        require_extra("avro", "fastavro")
        LOGICAL_READERS.update({f"{name}-{_LOGICAL_TYPE}": _convert_value for name in _CONVERTED_TYPES})
        named: dict[str, Any] = {}
        try:
            for text in references:
                fastavro.parse_schema(_prepare_schema(msgspec.json.decode(text)), named)
            schema = _prepare_schema(msgspec.json.decode(schema_text))
            self._schema: Any = fastavro.parse_schema(
                _create_record_schema("DrumlinItem", event=schema), named
            )
            _check_array_items(schema, named)
            self.enum_names = find_enum_names(self._get_event_schema(), partial(_list_members, named))
            column_types, self._assemble_events = _flatten_schema(self._get_event_schema())
        except (SchemaParseException, msgspec.MsgspecError, AttributeError, *READ_ERRORS) as error:
            raise InvalidSchemaError(f"{type(error).__name__}: {error}") from None
        column_types.append({"type": "fixed", "size": len(_SEPARATOR)})
        self._column_count = len(column_types)
        message_count = min(max(MAX_FIELDS_PER_CALL // len(column_types), 1), MAX_MESSAGES_PER_CALL)
        self._flat_fields = [
            {"name": str(index), "type": item} for index, item in enumerate(column_types * message_count)
        ]

    def compute_fingerprint(self) -> bytes:
        """Return the bytes by which single-object encoding names the writer's schema."""
        canonical_form = fastavro.schema.to_parsing_canonical_form(self._get_event_schema())
        return bytes.fromhex(fastavro.schema.fingerprint(canonical_form, "CRC-64-AVRO"))

    def deserialize(self, payloads: Sequence[bytes]) -> list[bytes | Mismatch]:
        results: list[bytes | Mismatch] = []
        for chunk in batched(payloads, len(self._flat_fields) // self._column_count, strict=False):
            results += self._read_flat_record(chunk) or map(self._read_message, chunk)
        return results

    def read_block(self, data: bytes, record_count: int) -> list[bytes]:
        """Return the JSON of the records in a container file's block. Raises one of `READ_ERRORS`."""
        stream = io.BytesIO(_encode_long(record_count) + data + b"\0")
        event_schema = self._get_event_schema()
        schema = self._schema | {
            "fields": [{"name": "event", "type": {"type": "array", "items": event_schema}}]
        }
        events = _read_datum(stream, schema)["event"]
        if len(events) != record_count or stream.read(1):
            raise ValueError(f"a block does not hold the {record_count:,} records that it declares")
        return list(map(msgspec.json.encode, events))

    def _get_event_schema(self) -> Any:
        return self._schema["fields"][0]["type"]

    def _read_flat_record(self, payloads: Sequence[bytes]) -> list[bytes] | None:
        stream, width = io.BytesIO(_SEPARATOR.join([*payloads, b""])), self._column_count
        schema = self._schema | {"fields": self._flat_fields[: len(payloads) * width]}
        try:
            values = list(_read_datum(stream, schema).values())
            *columns, separators = (values[index::width] for index in range(width))
            if separators == [_SEPARATOR] * len(payloads):
                return list(map(msgspec.json.encode, self._assemble_events(iter(columns))))
        except READ_ERRORS:
            pass
        return None

    def _read_message(self, payload: bytes) -> bytes | Mismatch:
        stream = io.BytesIO(payload)
        try:
            message = msgspec.json.encode(_read_datum(stream, self._schema)["event"])
        except READ_ERRORS as error:
            return Mismatch(f"{describe_read_error(error)} (Avro, byte {stream.tell()} of {len(payload)})")
        if unread_count := len(payload) - stream.tell():
            return Mismatch(f"{unread_count} bytes follow the end of the Avro record")
        return message


def describe_read_error(error: Exception) -> str:
    """fastavro's own messages may quote values."""
    match error:
        case EOFError():
            return "it is truncated"
        case UnicodeDecodeError():
            return "a string is not UTF-8"
        case IndexError():
            return "it is truncated, or the index of a union or an enum is out of range"
        case RecursionError():
            return "it is nested too deeply"
    return "a value or a length is malformed"


def _read_datum(stream: io.BytesIO, schema: Any) -> Any:
    return fastavro.schemaless_reader(stream, schema, None)


def _encode_long(value: int) -> bytes:
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, "long", value)
    return stream.getvalue()


def _create_record_schema(name: str, **field_types: Any) -> dict[str, Any]:
    fields = [{"name": key, "type": field_type} for key, field_type in field_types.items()]
    return {"type": "record", "name": name, "fields": fields}


def _convert_value(value: Any, writer_schema: Any, reader_schema: Any) -> Any:
    return writer_schema[_LOGICAL_TYPE](value)


def _flatten_schema(schema: Any) -> tuple[list[Any], _ColumnAssembler]:
    """Return the types of the leaf fields of a parsed `schema`, and the function that nests their values.

    A record is encoded as its fields in order. fastavro takes several times as long for a nested record or a
    logical type as for a plain field, so those are built from columns.
    """
    match schema:
        case {"type": "bytes" | "int" | "long" | "double" as base_type, "logicalType": _}:
            return [base_type], lambda columns: map(schema[_LOGICAL_TYPE], next(columns))
        case {"fields": [_, *_] as fields} if "logicalType" not in schema:
            names = {f"field_{index}": field["name"] for index, field in enumerate(fields)}
            if len(set(names.values())) == len(fields) and all(map(str.isidentifier, names.values())):
                record_type = msgspec.defstruct("Record", list(names), rename=names, gc=False)
                types, assemblers = zip(*(_flatten_schema(field["type"]) for field in fields), strict=True)
                return list(chain(*types)), lambda columns: map(
                    record_type, *(assemble(columns) for assemble in assemblers), strict=True
                )
    return [schema], next


def _prepare_schema(schema: Any) -> Any:
    """Attach this project's converters, since fastavro's raise for a date such as `infinity`.

    Defaults are dropped: only a reader's schema uses them, and fastavro refuses some that Java accepts.
    """
    if isinstance(schema, list):
        return list(map(_prepare_schema, schema))
    if not isinstance(schema, dict):
        return _prepare_schema({"type": schema}) if schema == "bytes" else schema
    if not isinstance(schema["type"], str):
        return _prepare_schema(schema["type"])
    prepared = {key: schema[key] for key in ("type", "name", "namespace", "symbols", "size") if key in schema}
    prepared |= {key: _prepare_schema(schema[key]) for key in ("items", "values") if key in schema}
    convert = _find_avro_converter(schema)
    if "fields" in schema:  # A record's converter takes the raw values of its fields.
        prepared["fields"] = [
            {"name": field["name"], "type": field["type"] if convert else _prepare_schema(field["type"])}
            for field in schema["fields"]
        ]
    if convert:
        return prepared | {"logicalType": _LOGICAL_TYPE, _LOGICAL_TYPE: convert}
    return prepared if len(prepared) > 1 else schema["type"]


def _find_avro_converter(schema: dict[str, Any]) -> Converter | None:
    """As the specification requires, a logical type on the wrong underlying type is ignored."""
    name = schema.get("logicalType") or schema.get("connect.name")
    parameters = schema.get("connect.parameters", {}) | schema
    if schema["type"] not in _BINARY_TYPES:
        is_convertible = schema["type"] in _CONVERTED_TYPES and name not in DECIMAL_NAMES
        return find_converter(name, parameters) if is_convertible else None
    match name, schema.get("size"):
        case "uuid", 16:
            return lambda value: UUID(bytes=value)
        case "duration", 12:
            return _convert_duration
        case "big-decimal", None:
            return _convert_big_decimal
    return find_converter(name, parameters) if name in DECIMAL_NAMES else convert_bytes


def _convert_duration(value: bytes) -> float:
    months, days, milliseconds = struct.unpack("<3I", value)
    return float((months * DAYS_PER_MONTH + days) * SECONDS_PER_DAY + milliseconds / 1000)


def _convert_big_decimal(value: bytes) -> float | None:
    stream = io.BytesIO(value)
    unscaled = _read_datum(stream, "bytes")
    return convert_decimal(_read_datum(stream, "int"), unscaled)


def _list_members(named_schemas: dict[str, Any], schema: Any) -> list[tuple[str | None, Any]]:
    match named_schemas.get(schema) if isinstance(schema, str) else schema:
        case list() as branches:
            return [(None, branch) for branch in branches]
        case {"type": "enum"}:
            return [(None, ENUM)]
        case {"fields": fields}:
            return [(field["name"], field["type"]) for field in fields]
    return []


def _check_array_items(schema: Any, named_schemas: dict[str, Any]) -> None:
    """Refuse an array of items that take no bytes: one corrupt count would fill the memory with them."""

    def is_empty(item: Any) -> bool:
        item = named_schemas.get(item, item) if isinstance(item, str) else item
        if isinstance(item, dict) and item["type"] == "record":
            return all(is_empty(field["type"]) for field in item["fields"])
        return bool(item == "null")

    pending = [schema, *named_schemas.values()]
    while pending:
        match pending.pop():
            case list() as branches:
                pending += branches
            case {"type": "array", "items": items} if is_empty(items):
                raise ValueError("an array's items are null or a record without fields")
            case {"items": child} | {"values": child}:
                pending.append(child)
            case {"fields": fields}:
                pending += [field["type"] for field in fields]
