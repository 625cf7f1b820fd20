"""The headers that schema registries put before a message."""

import zlib
from uuid import UUID

from ...core.decoding.json_parser import MAX_EVENT_BYTES

# Confluent: a zero byte and a 32-bit id, or a one byte and a 128-bit GUID.
CONFLUENT_HEADER_SIZES = {b"\0": 5, b"\1": 17}
# AWS Glue: the version 3, a byte for the compression, and a 128-bit UUID.
GLUE_PLAIN_PREFIX, GLUE_ZLIB_PREFIX, GLUE_HEADER_SIZE = b"\3\0", b"\3\5", 18
GLUE_PREFIXES = (GLUE_PLAIN_PREFIX, GLUE_ZLIB_PREFIX)
# Avro's single-object encoding: two marker bytes and a 64-bit fingerprint.
SINGLE_OBJECT_PREFIX, SINGLE_OBJECT_HEADER_SIZE = b"\xc3\1", 10
MIN_TEXT_BYTE = 4  # A message that starts with a lower byte may have a registry's header.


def get_confluent_header(message: bytes) -> bytes:
    """Return the header of `message`, or b"" if it has none."""
    size = CONFLUENT_HEADER_SIZES.get(message[:1], 0)
    return message[:size] if len(message) >= size else b""


def parse_schema_id(header: bytes) -> int | UUID:
    return UUID(bytes=header[1:]) if header[0] else int.from_bytes(header[1:])


def read_glue_payload(message: bytes) -> bytes | None:
    """Return None if `message` has no Glue header, or its payload cannot be decompressed."""
    if not message.startswith(GLUE_PREFIXES) or len(message) < GLUE_HEADER_SIZE:
        return None
    if message.startswith(GLUE_PLAIN_PREFIX):
        return message[GLUE_HEADER_SIZE:]
    decompressor = zlib.decompressobj()
    try:
        payload = decompressor.decompress(message[GLUE_HEADER_SIZE:], MAX_EVENT_BYTES)
    except zlib.error:
        return None
    return payload if decompressor.eof else None
