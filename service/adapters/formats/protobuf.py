"""Protobuf, parsed by Google's library with classes that are built from descriptors."""

import base64
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, Self

import msgspec
lazy from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, unknown_fields
lazy from google.protobuf.descriptor import Descriptor, FileDescriptor
lazy from google.protobuf.message import DecodeError

from ...core.errors import UsageError
from .base import ENUM, InvalidSchemaError, Mismatch, find_enum_names, require_extra
lazy from .protobuf_values import ConverterFactory

MAX_VARINT_BYTES = 5
_GOOGLE_IMPORT = re.compile(r"(google/(?:protobuf|type)/\w+)\.proto")
# Confluent's serializers import these without a reference.
_CONFLUENT_TYPES = {
    "decimal": {"value": "TYPE_BYTES", "precision": "TYPE_UINT32", "scale": "TYPE_INT32"},
    "variant": {"metadata": "TYPE_BYTES", "value": "TYPE_BYTES"},
}


class ProtobufDeserializer:
    """Reads one message type, with no header."""

    def __init__(self, descriptor: Descriptor) -> None:
        self.descriptor = descriptor
        self.enum_names = find_enum_names(descriptor, _list_members)
        self._parse = message_factory.GetMessageClass(descriptor).FromString
        self._convert = ConverterFactory().get_message_converter(descriptor)
        self._default_event = self._convert(self._parse(b""))

    @classmethod
    def from_descriptor_set(cls, data: bytes, message_name: str | None) -> Self:
        """Without `message_name`, use the only message of the last file that no other message contains."""
        require_extra("protobuf", "google.protobuf")
        try:
            files = descriptor_pb2.FileDescriptorSet.FromString(data).file
        except DecodeError:
            files = descriptor_pb2.FileDescriptorSet().file
        if not files:
            raise InvalidSchemaError(
                "it is neither JSON nor a descriptor set from `protoc --descriptor_set_out`"
            )
        file = _build_pool(files)
        if message_name:
            with suppress(KeyError):
                return cls(file.pool.FindMessageTypeByName(message_name))
        messages = list(file.message_types_by_name.values())
        contained = {field.message_type for item in messages for field in item.fields} - {None}
        roots = [item for item in messages if item not in contained] or messages
        matches = [item for item in messages if item.name == message_name] if message_name else roots
        if len(matches) == 1:
            return cls(matches[0])
        names = ", ".join(item.full_name for item in messages)
        raise InvalidSchemaError(f"name its message type as FILE#TYPE, with one of: {names}")

    def deserialize(self, payloads: Sequence[bytes]) -> list[bytes | Mismatch]:
        return list(map(self.read_message, payloads))

    def read_message(self, payload: bytes) -> bytes | Mismatch:
        try:
            message = self._parse(payload)
            event = self._convert(message)
            # Protobuf skips unknown fields, so a message of another type would be read as all defaults.
            if event == self._default_event and len(unknown_fields.UnknownFieldSet(message)):
                return Mismatch(f"it has only fields that {self.descriptor.full_name} does not define")
            if not message.IsInitialized():
                return Mismatch(f"a required field of {self.descriptor.full_name} is missing")
            return msgspec.json.encode(event)
        except DecodeError, ValueError, RecursionError:
            return Mismatch(f"it is truncated or malformed as the Protobuf type {self.descriptor.full_name}")


class IndexedProtobufDeserializer:
    """Reads Confluent's framing, in which a list of indexes selects one of the file's message types."""

    def __init__(self, file: FileDescriptor) -> None:
        self.enum_names = frozenset[str]()  # Of the message types that have been read.
        self._file = file
        self._readers: dict[tuple[int, ...], Callable[[bytes], bytes | Mismatch]] = {}

    @classmethod
    def from_registry(cls, schema_text: str, references: Mapping[str, str]) -> Self:
        require_extra("protobuf", "google.protobuf")
        documents = {**references, "drumlin-root.proto": schema_text}
        return cls(_build_pool(_parse_file(name, text) for name, text in documents.items()))

    def deserialize(self, payloads: Sequence[bytes]) -> list[bytes | Mismatch]:
        return list(map(self._read_message, payloads))

    def _read_message(self, payload: bytes) -> bytes | Mismatch:
        try:
            indexes, size = ((0,), 1) if payload[0] == 0 else _read_indexes(payload)
            read = self._readers.get(indexes) or self._readers.setdefault(
                indexes, self._create_reader(indexes)
            )
        except IndexError:
            return Mismatch("its header selects no message type of the Protobuf schema")
        return read(payload[size:])

    def _create_reader(self, indexes: Sequence[int]) -> Callable[[bytes], bytes | Mismatch]:
        """The indexes follow the order of the file, which `message_types_by_name` does not guarantee."""
        file = descriptor_pb2.FileDescriptorProto.FromString(self._file.serialized_pb)
        names, candidates = [file.package] if file.package else [], list(file.message_type)
        for index in indexes:
            names.append(candidates[index].name)
            candidates = list(candidates[index].nested_type)
        deserializer = ProtobufDeserializer(self._file.pool.FindMessageTypeByName(".".join(names)))
        self.enum_names |= deserializer.enum_names
        return deserializer.read_message


def _list_members(descriptor: Descriptor) -> list[tuple[str | None, Any]]:
    return [
        (field.name, field.message_type or ENUM)
        for field in descriptor.fields
        if (field.message_type or field.enum_type) and not field.is_repeated
    ]


def read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return an unsigned integer of a header, and the offset after it. Raises `IndexError`."""
    value = 0
    for index in range(MAX_VARINT_BYTES):
        value |= (data[offset + index] & 0x7F) << 7 * index
        if data[offset + index] < 0x80:
            return value, offset + index + 1
    raise IndexError


def _read_indexes(payload: bytes) -> tuple[tuple[int, ...], int]:
    """A count and then the indexes, each in zigzag encoding, where an odd number is negative."""
    numbers: list[int] = []
    offset = 0
    while not numbers or len(numbers) <= numbers[0]:
        number, offset = read_varint(payload, offset)
        if number % 2:
            raise IndexError
        numbers.append(number // 2)
    return tuple(numbers[1:]) or (0,), offset


def _parse_file(name: str, text: str) -> descriptor_pb2.FileDescriptorProto:
    try:
        file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    except ValueError, DecodeError:
        raise UsageError(
            "the schema registry does not return Protobuf schemas as descriptors (format=serialized): "
            "give a descriptor set to --schema instead"
        ) from None
    file.name = name
    return file


def _build_pool(files: Iterable[descriptor_pb2.FileDescriptorProto]) -> FileDescriptor:
    """Load `files` and their imports into a new pool. Return the last of them."""
    files_by_name = {file.name: file for file in files}
    pool, loaded_names = descriptor_pool.DescriptorPool(), set()

    def load_file(name: str) -> None:
        if name not in loaded_names:
            loaded_names.add(name)
            file = files_by_name.get(name) or _create_builtin_file(name)
            for dependency in file.dependency:
                load_file(dependency)
            pool.Add(file)

    try:
        for name in files_by_name:
            load_file(name)
    except TypeError as error:
        raise InvalidSchemaError(str(error)) from None
    result: Any = pool.FindFileByName(next(reversed(files_by_name)))
    return result  # type: ignore[no-any-return]


def _create_builtin_file(name: str) -> descriptor_pb2.FileDescriptorProto:
    if match := _GOOGLE_IMPORT.fullmatch(name):
        with suppress(ModuleNotFoundError):
            module = import_module(f"{match[1].replace('/', '.')}_pb2")
            return descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    if not name.startswith("confluent/"):
        raise InvalidSchemaError(f"the imported file {name} is missing (protoc needs --include_imports)")
    # `confluent/meta.proto` defines only options, so an empty file replaces it.
    file = descriptor_pb2.FileDescriptorProto(name=name, package="confluent.type", syntax="proto3")
    stem = name.rpartition("/")[2].removesuffix(".proto")
    if stem in _CONFLUENT_TYPES:
        message = file.message_type.add(name=stem.title())
        for number, (field_name, field_type) in enumerate(_CONFLUENT_TYPES[stem].items(), 1):
            message.field.add(name=field_name, number=number, type=field_type, label="LABEL_OPTIONAL")
    return file
