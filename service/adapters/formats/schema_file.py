"""`--schema FILE`: an Avro schema, a JSON Schema or a Protobuf descriptor set."""

from collections.abc import Sequence

import msgspec

from ...core.errors import UsageError
from ..addresses import expand_path
from .avro import AvroDeserializer
from .base import Deserializer, InvalidSchemaError, Mismatch
from .headers import SINGLE_OBJECT_HEADER_SIZE, SINGLE_OBJECT_PREFIX, get_confluent_header, read_glue_payload
from .json_schema import JsonSchemaDeserializer
from .protobuf import IndexedProtobufDeserializer, ProtobufDeserializer, read_varint


class SchemaFileDeserializer:
    """A message that does not fit as it is, and starts like a known header, is tried again without it."""

    def __init__(self, address: str) -> None:
        """`address` is a path, or `PATH#TYPE` to select a descriptor set's message type."""
        path, message_name = expand_path(address), None
        if "#" in address and not path.exists():
            path, message_name = expand_path(address.rpartition("#")[0]), address.rpartition("#")[2]
        if path.suffix == ".proto":
            raise UsageError(
                f"--schema takes a descriptor set, not the source {path}: "
                f"run `protoc --include_imports --descriptor_set_out={path.stem}.desc {path.name}`"
            )
        try:
            self._plain = self._framed = _parse_schema(path.read_bytes(), path.suffix, message_name)
        except OSError as error:
            raise UsageError(f"cannot read the schema {path}: {error.strerror}") from None
        except InvalidSchemaError as error:
            raise UsageError(f"cannot use the schema {path}: {error}") from None
        self._single_object_header = SINGLE_OBJECT_PREFIX
        if isinstance(self._plain, AvroDeserializer):
            self._single_object_header += self._plain.compute_fingerprint()
        if isinstance(self._plain, ProtobufDeserializer):
            self._framed = IndexedProtobufDeserializer(self._plain.descriptor.file)

    @property
    def enum_names(self) -> frozenset[str]:
        return self._plain.enum_names | self._framed.enum_names

    def deserialize(self, payloads: Sequence[bytes]) -> list[bytes | Mismatch]:
        results = self._plain.deserialize(payloads)
        retries: dict[Deserializer, dict[int, bytes]] = {}
        for row, result in enumerate(results):
            if not isinstance(result, Mismatch):
                continue
            if stripped := self._strip_header(payloads[row]):
                retries.setdefault(stripped[0], {})[row] = stripped[1]
            elif payloads[row].startswith(SINGLE_OBJECT_PREFIX):
                results[row] = Mismatch("its single-object header has the fingerprint of another schema")
        for deserializer, bodies in retries.items():
            for row, result in zip(bodies, deserializer.deserialize(list(bodies.values())), strict=True):
                results[row] = results[row] if isinstance(result, Mismatch) else result
        return results

    def _strip_header(self, message: bytes) -> tuple[Deserializer, bytes] | None:
        if header := get_confluent_header(message):
            return self._framed, message[len(header) :]
        if message.startswith(self._single_object_header):
            return self._plain, message[SINGLE_OBJECT_HEADER_SIZE:]
        if (payload := read_glue_payload(message)) is None:
            return None
        try:  # Glue puts the index of the message type before Protobuf.
            return self._plain, payload[0 if self._framed is self._plain else read_varint(payload, 0)[1] :]
        except IndexError:
            return None


def _parse_schema(data: bytes, suffix: str, message_name: str | None) -> Deserializer:
    text = data.removeprefix(b"\xef\xbb\xbf")
    try:
        schema = msgspec.json.decode(text)
    except ValueError as error:
        if suffix in (".avsc", ".json"):
            raise InvalidSchemaError(str(error)) from None
        return ProtobufDeserializer.from_descriptor_set(data, message_name)
    is_avro = suffix == ".avsc" or not isinstance(schema, dict) or schema.get("type") == "record"
    return AvroDeserializer(text) if is_avro else JsonSchemaDeserializer(text)
