"""Parses one JSON message into Python values, or gives the reason why it is unusable."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import msgspec

from ....models.fields.flattening import UnusableEventError, flatten_event, may_exceed_limits

MAX_EVENT_BYTES = 8 * 2**20  # Eight times the largest message that Kafka accepts by default.
TOO_LARGE = f"is larger than {MAX_EVENT_BYTES // 2**20} MiB"
REGISTRY_HEADER_BYTES = 5  # Confluent's serializers put a zero byte and a schema id before the JSON.
DECODE_ERRORS = (ValueError, RecursionError, msgspec.MsgspecError)
BINARY_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a]")

_INVALID_MARKER = b"\0refused: "  # Journals store messages, so this is part of the stored format.
_LENIENT_DECODER = msgspec.json.Decoder(float_hook=float)  # The hook reads 1e999 as infinity.
_STRING_OR_NON_FINITE = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|-?(?:NaN|Infinity)', re.DOTALL)
_ESCAPE_OR_LONE_SURROGATE = re.compile(
    rb"(\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F][0-9a-fA-F]{2}"
)


class DecodeFailure(NamedTuple):
    """Why the message at index `row` is unusable. `reason` is a predicate, such as "is not JSON"."""

    row: int
    reason: str
    record: str

    @classmethod
    def from_message(cls, row: int, reason: str, message: bytes) -> Self:
        return cls(row, reason, get_record(message)[:MAX_EVENT_BYTES].decode(errors="backslashreplace"))

    @property
    def message(self) -> str:
        return f"the event {self.reason}"


def mark_invalid(reason: str, record: bytes) -> bytes:
    """Wrap a `record` that its reader cannot use in a message that the decoder rejects for `reason`."""
    return _INVALID_MARKER + reason.encode() + b"\0" + record


def get_record(message: bytes) -> bytes:
    """Return `message` without the wrapper of `mark_invalid`, if it has one."""
    return message.split(b"\0", 2)[-1] if message.startswith(_INVALID_MARKER) else message


def normalize_json(message: bytes) -> bytes:
    """Remove a registry header and a BOM, and replace NaN, Infinity and lone surrogates."""
    if message.startswith(b"\0") and message.startswith(b"{", REGISTRY_HEADER_BYTES):
        message = message[REGISTRY_HEADER_BYTES:]
    message = message.removeprefix(b"\xef\xbb\xbf")
    if b"\\u" in message:  # JavaScript and Java leave a lone surrogate when they truncate a string.
        message = _ESCAPE_OR_LONE_SURROGATE.sub(lambda match: match[1] or rb"\ufffd", message)
    if b"NaN" in message or b"Infinity" in message:
        return _STRING_OR_NON_FINITE.sub(lambda match: match[1] or b"null", message)
    return message


def parse_event(message: bytes) -> dict[str, Any]:
    """Parse a JSON object. Raises `UnusableEventError`."""
    if message.startswith(_INVALID_MARKER):
        reason = message[len(_INVALID_MARKER) : 200].split(b"\0")[0]
        raise UnusableEventError(reason.decode(errors="replace"))
    if len(message) > MAX_EVENT_BYTES:
        raise UnusableEventError(TOO_LARGE)
    event = parse_value(message)
    if not isinstance(event, dict):
        raise UnusableEventError(
            f"is not a JSON object but {'a list' if isinstance(event, list) else 'a lone value'}"
        )
    return event


def parse_value(text: bytes) -> Any:
    """Parse any JSON value. Raises `UnusableEventError`."""
    try:
        return msgspec.json.decode(text)
    except DECODE_ERRORS:
        pass  # Lenient parsing takes twice as long, so it is the fallback.
    try:
        return _LENIENT_DECODER.decode(normalize_json(text))
    except RecursionError:
        raise UnusableEventError("is nested too deeply") from None
    except DECODE_ERRORS as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        if text.startswith(b"\0"):
            cause = "it looks like Avro or Protobuf from a schema registry"
        elif not text.startswith(b"{") and BINARY_BYTE.search(text):
            cause = "it is binary. For Avro or Protobuf without a registry's header, give --schema"
        raise UnusableEventError(f"is not JSON: {cause}") from None


def find_parse_failures(messages: Sequence[bytes]) -> list[DecodeFailure]:
    """Return the failures that hold under any schema: not a JSON object, or beyond a size limit."""
    failures = []
    for row, message in enumerate(messages):
        try:
            event = parse_event(message)
            if may_exceed_limits(message):
                flatten_event(event)
        except UnusableEventError as error:
            failures.append(DecodeFailure.from_message(row, str(error), message))
    return failures
