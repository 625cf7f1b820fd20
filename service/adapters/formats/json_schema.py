"""JSON with a JSON Schema, validated by jsonschema-rs."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote, urljoin

import msgspec
lazy import jsonschema_rs

from ....models.fields.flattening import UnusableEventError
from ...core.decoding.json_parser import DECODE_ERRORS, parse_value
from ...core.decoding.logical_types import (
    DECIMAL_NAMES,
    Converter,
    create_collection_converter,
    create_object_converter,
    find_converter,
)
from .base import ENUM, InvalidSchemaError, Mismatch, find_enum_names

DEFAULT_DIALECT = "http://json-schema.org/draft-07/schema#"  # As in Confluent's serializers.
_CONNECT_PREFIXES = ("org.apache.kafka.connect.", "io.debezium.")


class JsonSchemaDeserializer:
    def __init__(self, schema_text: str | bytes, references: Mapping[str, str] | None = None) -> None:
        """A `$ref` is resolved among `references` only, and never from the network or a file."""
        try:
            schema = _parse_schema(schema_text)
            documents = {name: _parse_schema(text) for name, text in (references or {}).items()}
            self._validator = jsonschema_rs.validator_for(
                schema, validate_formats=False, retriever=lambda uri: _find_reference(documents, uri)
            )
            has_connect_types = any(prefix in str(schema) for prefix in _CONNECT_PREFIXES)
            self._convert = _create_converter(schema, schema, ()) if has_connect_types else None
            self.enum_names = find_enum_names((schema, schema), partial(_list_members, documents))
        except (*DECODE_ERRORS, jsonschema_rs.ReferencingError, TypeError, AttributeError) as error:
            raise InvalidSchemaError(str(error).partition("\n")[0]) from None

    def deserialize(self, payloads: Sequence[bytes]) -> list[bytes | Mismatch]:
        return list(map(self._read_message, payloads))

    def _read_message(self, payload: bytes) -> bytes | Mismatch:
        try:
            event = parse_value(payload)
            self._validator.validate(event)
            return msgspec.json.encode(self._convert(event)) if self._convert else payload
        except UnusableEventError as error:
            return Mismatch(f"it {error}")
        except jsonschema_rs.ValidationError as error:
            return Mismatch(_describe_violation(error))
        except (*DECODE_ERRORS, TypeError, KeyError, AttributeError):
            return Mismatch("a decimal or a time is malformed, or it is nested too deeply")


def _describe_violation(error: jsonschema_rs.ValidationError) -> str:
    """Use the schema's words alone, since the event's keys and values may be sensitive."""
    path = error.schema_path
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Required):
        return f"the required property {error.kind.property!r} is missing"
    return f"it violates #/{'/'.join(map(str, path))}"


def _parse_schema(text: str | bytes) -> Any:
    schema = msgspec.json.decode(text)
    _allow_base64_decimals(schema)
    return {"$schema": DEFAULT_DIALECT} | schema if isinstance(schema, dict) else schema


def _allow_base64_decimals(node: Any) -> None:
    """Kafka Connect declares a decimal as a number, but by default writes it as a Base64 string."""
    if isinstance(node, dict):
        if _get_connect_name(node) in DECIMAL_NAMES:
            node["type"] = ["number", "string"]
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        _allow_base64_decimals(child)


def _get_connect_name(schema: dict[str, Any]) -> str | None:
    title = schema.get("title")
    return title if isinstance(title, str) and title.startswith(_CONNECT_PREFIXES) else None


def _find_reference(documents: Mapping[str, Any], uri: str) -> Any:
    """`uri` is absolute, while a reference is registered under the text of its `$ref`."""
    names = [name for name in documents if uri == name or unquote(uri).endswith(urljoin("/", name))]
    if not names:
        raise LookupError("it is not among the schema's registered references")
    return documents[max(names, key=len)]


def _list_members(documents: Mapping[str, Any], node: tuple[Any, Any]) -> list[tuple[str | None, Any]]:
    """A `node` is a schema and the document that holds it."""
    schema, root = node
    match schema:
        case {"enum": list()}:
            return [(None, ENUM)]
        case {"$ref": str(reference)}:
            name, _, pointer = reference.partition("#")
            target = root = documents.get(name) if name else root
            for key in pointer.split("/")[1:]:
                target = target.get(key) if isinstance(target, dict) else None
            return [(None, (target, root))]
        case dict():
            branches = [(None, item) for key in ("oneOf", "anyOf", "allOf") for item in schema.get(key, ())]
            return [(name, (item, root)) for name, item in [*branches, *schema.get("properties", {}).items()]]
    return []


def _create_converter(schema: Any, root: Any, references: tuple[str, ...]) -> Converter | None:
    """Convert the logical types of Kafka Connect's schemas, which refer only to their own definitions."""
    if not isinstance(schema, dict):
        return None
    if convert := find_converter(_get_connect_name(schema), schema.get("connect.parameters", {})):
        return convert
    match schema:
        case {"$ref": str(reference)} if reference not in references:
            target = root.get("definitions", {}).get(reference.removeprefix("#/definitions/"))
            return _create_converter(target, root, (*references, reference))
        case {"oneOf": [{"type": "null"}, optional]}:
            return _create_converter(optional, root, references)
        case {"properties": dict(properties)}:
            return create_object_converter(
                {name: _create_converter(child, root, references) for name, child in properties.items()}
            )
        case {"items": child} | {"additionalProperties": child}:
            return create_collection_converter(_create_converter(child, root, references))
    return None
