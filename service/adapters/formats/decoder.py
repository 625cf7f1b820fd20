"""The implementations of `MessageDecoder`: by a registry, by a schema file, or with no schema."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, cast

from ...core.decoding.json_parser import MAX_EVENT_BYTES, TOO_LARGE, mark_invalid
from ...core.decoding.plain_text import get_first_bytes
from ...core.errors import UnavailableError, UsageError
from .avro import AvroDeserializer
from .base import Deserializer, InvalidSchemaError, Mismatch, SchemaDocument, format_record
from .headers import GLUE_PREFIXES, MIN_TEXT_BYTE, get_confluent_header, parse_schema_id, read_glue_payload
from .json_schema import JsonSchemaDeserializer
from .protobuf import IndexedProtobufDeserializer
from .source import MessageDecoder
lazy from .registry import SchemaRegistryClient
lazy from .schema_file import SchemaFileDeserializer

MAX_CACHED_SCHEMAS = 1000  # The default of Confluent's clients.
REPLICATION_DELAY_SECONDS = 1.0  # A registry's follower may lack a new schema for about this long.
FAILURE_CACHE_SECONDS = 60.0  # After this time, a missing or invalid schema is requested again.


class HeaderDecoder:
    """Removes a registry's header from JSON, and rejects a binary message with the option that reads it."""

    allows_text = True

    def list_enum_names(self) -> frozenset[str]:
        return frozenset()

    def is_needed(self, messages: Sequence[bytes]) -> bool:
        return bool(get_first_bytes(messages).min() < MIN_TEXT_BYTE)

    async def connect(self) -> None:
        pass

    async def decode_messages(self, messages: Sequence[bytes]) -> Sequence[bytes]:
        return list(map(_unwrap_json, messages))

    async def close(self) -> None:
        pass


class SchemaFileDecoder(HeaderDecoder):
    allows_text = False

    def __init__(self, address: str) -> None:
        self._deserializer = SchemaFileDeserializer(address)

    def list_enum_names(self) -> frozenset[str]:
        return self._deserializer.enum_names

    def is_needed(self, messages: Sequence[bytes]) -> bool:
        return True

    async def decode_messages(self, messages: Sequence[bytes]) -> Sequence[bytes]:
        return await asyncio.to_thread(
            _deserialize_messages, self._deserializer, "--schema", list(messages), 0
        )


class _Failure(NamedTuple):
    reason: str
    expiry_time: float


class RegistryDecoder(HeaderDecoder):
    """Reads each message with the schema that wrote it, so versions and formats may mix in a stream."""

    allows_text = False

    def __init__(self, addresses: str) -> None:
        self._client = SchemaRegistryClient(addresses)
        self._schemas: dict[bytes, Deserializer | _Failure] = {}  # By header, least recently used first.

    def list_enum_names(self) -> frozenset[str]:
        schemas = (schema for schema in self._schemas.values() if not isinstance(schema, _Failure))
        return frozenset[str]().union(*(schema.enum_names for schema in schemas))

    async def connect(self) -> None:
        """Raise for a wrong URL or wrong credentials. An outage matters only once a schema is needed."""
        try:
            await self._client.check_access()
        except UnavailableError:
            return

    async def decode_messages(self, messages: Sequence[bytes]) -> Sequence[bytes]:
        messages = list(messages)  # Each pass over a `MessageBuffer` would copy them.
        header = get_confluent_header(min(messages))
        if header and max(messages).startswith(header):  # Usually one schema wrote the whole batch.
            schema = (await self._resolve_headers([header]))[header]
            return await asyncio.to_thread(_decode_group, header, schema, messages)
        rows_by_header = defaultdict(list)
        for row, header in enumerate(map(get_confluent_header, messages)):
            rows_by_header[header].append(row)
        decoded = list(messages)
        for row in rows_by_header.pop(b"", ()):
            decoded[row] = _unwrap_json(messages[row])
        schemas = await self._resolve_headers(list(rows_by_header))

        def decode_groups() -> list[bytes]:
            for header, rows in rows_by_header.items():
                results = _decode_group(header, schemas[header], [messages[row] for row in rows])
                for row, result in zip(rows, results, strict=True):
                    decoded[row] = result
            return decoded

        return await asyncio.to_thread(decode_groups)

    async def close(self) -> None:
        await self._client.close()

    async def _resolve_headers(self, headers: list[bytes]) -> dict[bytes, Deserializer | _Failure]:
        schemas, failed_headers = self._schemas, []
        for header in headers:
            schema = schemas.pop(header, None)
            if schema is None or (isinstance(schema, _Failure) and time.monotonic() > schema.expiry_time):
                schema = await self._load_schema(header)
            if isinstance(schema, _Failure) and schema.expiry_time == 0:
                failed_headers.append(header)
            schemas[header] = schema
        if failed_headers:
            await asyncio.sleep(REPLICATION_DELAY_SECONDS)
        for header in failed_headers:
            schemas[header] = await self._load_schema(header, time.monotonic() + FAILURE_CACHE_SECONDS)
        resolved = {header: schemas[header] for header in headers}
        for header in list(schemas)[:-MAX_CACHED_SCHEMAS]:
            del schemas[header]
        return resolved

    async def _load_schema(self, header: bytes, expiry_time: float = 0) -> Deserializer | _Failure:
        schema_id = parse_schema_id(header)
        try:
            if document := await self._client.fetch_schema(schema_id):
                return _create_deserializer(document)
            return _Failure(f"has the schema id {schema_id}, which is not in the registry", expiry_time)
        except InvalidSchemaError as error:
            return _Failure(f"has the schema id {schema_id}, whose schema is invalid: {error}", expiry_time)


def create_message_decoder(registry_addresses: str | None, schema_file: str | None) -> MessageDecoder:
    if registry_addresses and schema_file:
        raise UsageError("give either --schema-registry or --schema, not both")
    if registry_addresses:
        return RegistryDecoder(registry_addresses)
    return SchemaFileDecoder(schema_file) if schema_file else HeaderDecoder()


def _create_deserializer(document: SchemaDocument) -> Deserializer:
    match document.schema_type:
        case "AVRO":
            return AvroDeserializer(document.text, document.references.values())
        case "PROTOBUF":
            return IndexedProtobufDeserializer.from_registry(document.text, document.references)
        case "JSON":
            return JsonSchemaDeserializer(document.text, document.references)
    raise InvalidSchemaError(f"its type {document.schema_type!r} is not AVRO, PROTOBUF or JSON")


def _decode_group(header: bytes, schema: Deserializer | _Failure, messages: Sequence[bytes]) -> list[bytes]:
    if isinstance(schema, _Failure):
        return [mark_invalid(schema.reason, format_record(message)) for message in messages]
    return _deserialize_messages(schema, f"schema {parse_schema_id(header)}", messages, len(header))


def _deserialize_messages(
    deserializer: Deserializer, schema_name: str, messages: Sequence[bytes], header_size: int
) -> list[bytes]:
    payloads = [message[header_size:] if len(message) <= MAX_EVENT_BYTES else b"" for message in messages]
    results = deserializer.deserialize(payloads)
    if all(payloads) and Mismatch not in set(map(type, results)):
        return cast("list[bytes]", results)
    decoded = []
    for message, result in zip(messages, results, strict=True):
        if len(message) > MAX_EVENT_BYTES:
            result = mark_invalid(TOO_LARGE, b"")
        elif isinstance(result, Mismatch):
            payload = message[header_size:]
            record = payload if _is_json(payload) else format_record(message)
            result = mark_invalid(f"does not fit {schema_name}: {result.cause}", record)
        decoded.append(result)
    return decoded


def _is_json(payload: bytes) -> bool:
    stripped = payload.strip()
    return stripped[:1] + stripped[-1:] in (b"{}", b"[]")


def _unwrap_json(message: bytes) -> bytes:
    if header := get_confluent_header(message):
        payload: bytes | None = message[len(header) :]
        reason = "looks like Avro or Protobuf from a schema registry: give --schema-registry"
    elif message.startswith(GLUE_PREFIXES):
        payload = read_glue_payload(message)
        reason = "has AWS Glue's header, and is not JSON: give its Avro or Protobuf schema to --schema"
    else:
        return message
    return payload if payload and _is_json(payload) else mark_invalid(reason, format_record(message))
