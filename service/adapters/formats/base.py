"""What the formats share."""

import base64
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

from ...core.errors import UsageError

ENUM = object()  # In place of a member's schema, for `find_enum_names`.
MAX_SCHEMA_NODES = 10_000  # A type may contain itself.
MAX_NAME_DEPTH = 8
DEBEZIUM_ROW_PREFIX = "after."  # The row's columns lose it when the envelope is unwrapped.


class SchemaDocument(NamedTuple):
    """A schema's text, and the text of each schema that it refers to by name, dependencies first."""

    schema_type: str
    text: str
    references: Mapping[str, str]


class InvalidSchemaError(ValueError):
    """A schema cannot be parsed."""


class Mismatch(NamedTuple):
    """A payload does not fit its schema. `cause` may name a field, but contains none of its values."""

    cause: str


class Deserializer(Protocol):
    @property
    def enum_names(self) -> frozenset[str]:
        """The dotted names of the fields that the schema declares as enums."""

    def deserialize(self, payloads: Sequence[bytes]) -> list[bytes | Mismatch]:
        """Return the JSON of each payload. The result for one does not depend on the others."""


def find_enum_names(
    root: Any, list_members: Callable[[Any], Iterable[tuple[str | None, Any]]]
) -> frozenset[str]:
    """`list_members` gives the name and schema of each member. A branch or a reference has no name."""
    names, pending = set(), deque[tuple[tuple[str, ...], Any]]([((), root)])
    for _ in range(MAX_SCHEMA_NODES):
        if not pending:
            break
        path, schema = pending.popleft()
        if schema is ENUM:
            names |= {name := ".".join(path), name.removeprefix(DEBEZIUM_ROW_PREFIX)}
        elif len(path) <= MAX_NAME_DEPTH and len(pending) < MAX_SCHEMA_NODES:
            pending += [(path if key is None else (*path, key), item) for key, item in list_members(schema)]
    return frozenset(names)


def format_record(message: bytes) -> bytes:
    """Return a binary `message` for a reject, in a form from which it can be replayed."""
    return base64.b64encode(message)


def require_extra(extra: str, module_name: str) -> None:
    try:
        is_installed = find_spec(module_name) is not None
    except ModuleNotFoundError:  # Its parent package is missing.
        is_installed = False
    if not is_installed:
        raise UsageError(f"reading {extra.title()} needs an extra: pip install 'drumlin[{extra}]'")
